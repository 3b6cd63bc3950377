"""The instances of a GPU that MIG has cut up. Asking them needs no privilege, unlike asking the GPU."""

import math
from typing import Any

import pynvml as nvml

from gputop.formatting.text import clean
from gputop.model import MigInstance, changed
from gputop.sources.local.backend import Listing
from gputop.sources.local.nvidia.calls import NvmlCalls
from gputop.sources.local.nvidia.figures import read_memory
from gputop.sources.local.nvidia.process_lists import ProcessLists

_WALK_EVERY_S = 10
_MOST_INSTANCES = 64


class _MigState:
    """One instance's handle, and what was last read from it."""

    def __init__(self, calls: NvmlCalls, identity: MigInstance, handle: Any) -> None:
        self.identity = self.figures = identity
        self.handle, self.lists = handle, ProcessLists(calls, handle, identity.uuid)
        self.listing: Listing = {}
        self.complete = self.is_empty = False


class MigReader:
    """Finds and reads the MIG instances of one GPU."""

    def __init__(self, calls: NvmlCalls, handle: Any) -> None:
        self._calls, self._handle = calls, handle
        self.enabled: bool | None = None
        self._instances: list[_MigState] = []
        self._walk_at = -math.inf
        self._rest_mib: float | None = None  # the GPU's memory in use, less that of its instances

    def instances(self, now: float) -> tuple[MigInstance, ...]:
        """The instances, without their memory. They are found anew at times, since handles go stale."""
        if now >= self._walk_at:
            mode = self._calls.ask(nvml.nvmlDeviceGetMigMode, self._handle)
            if mode or not self._calls.supports(nvml.nvmlDeviceGetMigMode):
                self._walk_at = now + _WALK_EVERY_S
                self.enabled = mode[0] == nvml.NVML_DEVICE_MIG_ENABLE if mode else None
                self._instances = self._walk() if self.enabled else []
        return tuple(instance.identity for instance in self._instances)

    def read(self, now: float, gpu_used_mib: float | None) -> tuple[tuple[MigInstance, ...], Listing, bool]:
        """The instances, their processes, and whether that is all of them.

        Empty ones are left alone for as long as the others explain every change in the GPU's memory.
        """
        empty = [instance for instance in self._instances if instance.is_empty]
        for instance in self._instances:
            if not instance.is_empty:
                self._read(instance, now)
        if self._rest_mib is None or self._rest_mib != self._unexplained(gpu_used_mib):
            for instance in empty:
                self._read(instance, now)
        self._rest_mib = self._unexplained(gpu_used_mib)
        return (
            tuple(instance.figures for instance in self._instances),
            {key: record for instance in self._instances for key, record in instance.listing.items()},
            all(instance.complete for instance in self._instances),
        )

    def _unexplained(self, gpu_used_mib: float | None) -> float | None:
        parts = [instance.figures.memory_used_mib or 0 for instance in self._instances]
        return None if gpu_used_mib is None else gpu_used_mib - sum(parts)

    def _read(self, instance: _MigState, now: float) -> None:
        used, total = read_memory(self._calls, instance.handle)
        if total is None:
            self._walk_at = min(self._walk_at, now + 1)
        instance.figures = changed(instance.identity, memory_used_mib=used, memory_total_mib=total)
        instance.listing, instance.complete = instance.lists.read(now, used)
        instance.is_empty = used is not None and instance.complete and not instance.listing

    def handles(self) -> list[Any]:
        return [instance.handle for instance in self._instances]

    def _walk(self) -> list[_MigState]:
        ask = self._calls.ask
        known = {instance.identity.uuid: instance.identity.name for instance in self._instances}
        found = []
        for index in range(min(ask(nvml.nvmlDeviceGetMaxMigDeviceCount, self._handle) or 0, _MOST_INSTANCES)):
            handle = ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, index)
            if handle and (uuid := clean(ask(nvml.nvmlDeviceGetUUID, handle) or "")):
                name = known.get(uuid) or clean(ask(nvml.nvmlDeviceGetName, handle) or "") or None
                found.append(_MigState(self._calls, MigInstance(index, uuid, name), handle))
        return found
