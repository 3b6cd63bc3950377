"""One GPU, from the moment that it is opened until it fails."""

import re
from typing import Any, NamedTuple

import pynvml as nvml

from gputop.formatting.text import clean
from gputop.sources.local.calls import Calls, GpuFailure
from gputop.sources.local.figures import Figures, read_memory
from gputop.sources.local.mig import Mig
from gputop.sources.local.process_lists import Listing, ProcessLists

# By name, since a memory call that fails proves nothing.
_SHARES_HOST_MEMORY = re.compile(r"\b(GB10|Thor|Orin|Xavier)\b")
# Such a card has no memory or PCIe link of its own, whatever it answers.
_NOT_WHEN_SHARED = re.compile(r"pcie_|memory_(used|total|reserved)_mib")


class Reading(NamedTuple):
    values: dict[str, Any]  # fields of Gpu
    listing: Listing
    sm_shares: dict[int, int | None] | None = None


class Card:
    def __init__(self, calls: Calls, index: int, gpm: bool) -> None:
        self._calls = calls
        self.handle = calls.ask(nvml.nvmlDeviceGetHandleByIndex, index)
        if self.handle is None:
            calls.require_an_answer()
            raise GpuFailure("the driver cannot open it")
        self._identity: dict[str, Any] = {}
        self._figures = Figures(calls, self.handle, gpm)
        self._lists = ProcessLists(calls, self.handle)
        self._mig = Mig(calls, self.handle)

    def identify(self) -> dict[str, Any]:
        """The fields of Gpu that never change. One that could not be read is asked for again."""
        identity = self._identity
        for name, function in (("uuid", nvml.nvmlDeviceGetUUID), ("name", nvml.nvmlDeviceGetName)):
            if name not in identity and (text := self._calls.ask(function, self.handle)):
                identity[name] = clean(text)
                identity["memory_shared"] = bool(_SHARES_HOST_MEMORY.search(identity.get("name", "")))
        return identity

    def describe(self, now: float) -> Reading:
        return Reading({"mig": self._mig.instances(now)}, {})

    def read(self, now: float) -> Reading:
        values = self._figures.read(now)
        if self._identity.get("memory_shared"):
            values = {name: value for name, value in values.items() if not _NOT_WHEN_SHARED.match(name)}
        if values.get("nvlink_count") == 0:
            values = {
                name: value
                for name, value in values.items()
                if not name.startswith(("nvlink_tx", "nvlink_rx"))
            }
        listing = self.list_processes(now, values)
        shares = self._lists.sm_shares() if listing and "mig" not in values else None
        return Reading(values, listing, shares)

    def memory_used(self, calls: Calls) -> float | None:
        """From any thread, through its own `calls`."""
        if self._identity.get("memory_shared"):
            return None
        used, _ = read_memory(calls, self.handle)
        if used is None and (instances := self._mig.handles()):
            return _sum([read_memory(calls, handle)[0] for handle in instances])
        return used

    def list_processes(self, now: float, values: dict[str, Any]) -> Listing:
        """Also adds to `values` what follows from the processes and the MIG instances."""
        if self._mig.instances(now):
            values["mig"], listing, complete = self._mig.read(now, values.get("memory_used_mib"))
            if values.get("memory_used_mib") is None:
                values["memory_used_mib"] = _sum([instance.memory_used_mib for instance in values["mig"]])
        else:
            listing, complete = self._lists.read(now, values.get("memory_used_mib"))
        values["processes_listed"] = complete
        if self._identity.get("memory_shared") and complete:
            values["memory_used_mib"] = _sum([mib for _, mib in listing.values()])
        return listing

    def close(self) -> None:
        self._figures.close()


def _sum(parts: list[float | None]) -> float | None:
    return None if None in parts else sum(filter(None, parts))
