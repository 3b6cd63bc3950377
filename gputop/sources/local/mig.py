"""The instances of a GPU that MIG has cut up. Asking them needs no privilege, unlike asking the GPU."""

import math
from typing import Any, NamedTuple

import pynvml as nvml

from gputop.model import MigInstance, changed
from gputop.sources.local.calls import Calls
from gputop.sources.local.figures import read_memory
from gputop.sources.local.process_lists import Listing, ProcessLists
from gputop.text import clean

_WALK_EVERY_S = 10
_MOST_INSTANCES = 64


class _Instance(NamedTuple):
    identity: MigInstance
    handle: Any
    lists: ProcessLists


class Mig:
    def __init__(self, calls: Calls, handle: Any) -> None:
        self._calls, self._handle = calls, handle
        self._instances: list[_Instance] = []
        self._walk_at = -math.inf

    def instances(self, now: float) -> tuple[MigInstance, ...]:
        """Without their memory. Handles go stale when the GPU is cut up anew, so they are fetched again."""
        if now >= self._walk_at:
            mode = self._calls.ask(nvml.nvmlDeviceGetMigMode, self._handle)
            if mode or not self._calls.supports(nvml.nvmlDeviceGetMigMode):
                self._walk_at = now + _WALK_EVERY_S
                self._instances = self._walk() if mode and mode[0] == nvml.NVML_DEVICE_MIG_ENABLE else []
        return tuple(instance.identity for instance in self._instances)

    def read(self, now: float) -> tuple[tuple[MigInstance, ...], Listing, bool]:
        """The instances, their processes, and whether that is all of them."""
        instances, listing, complete = [], {}, True
        for identity, handle, lists in self._instances:
            used, total = read_memory(self._calls, handle)
            if total is None:
                self._walk_at = min(self._walk_at, now + 1)
            instances.append(changed(identity, memory_used_mib=used, memory_total_mib=total))
            processes, listed = lists.read(now, used)
            listing.update(processes)
            complete &= listed
        return tuple(instances), listing, complete

    def handles(self) -> list[Any]:
        return [instance.handle for instance in self._instances]

    def _walk(self) -> list[_Instance]:
        ask = self._calls.ask
        known = {instance.identity.uuid: instance.identity.name for instance in self._instances}
        found = []
        for index in range(min(ask(nvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0, _MOST_INSTANCES)):
            handle = ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, index)
            if handle and (uuid := clean(ask(nvml.nvmlDeviceGetUUID, handle) or "")):
                name = known.get(uuid) or clean(ask(nvml.nvmlDeviceGetName, handle) or "") or None
                found.append(
                    _Instance(MigInstance(index, uuid, name), handle, ProcessLists(self._calls, handle, uuid))
                )
        return found
