"""Reads one GPU's figures, each at its own rate, and drops those that cannot be true."""

import math
from typing import Any

from gputop.analysis.cross_checks import is_high_for_idle, is_steady
from gputop.analysis.thresholds import (
    POWER_OVER_LIMIT,
    STALL_LINK_MIB_S,
    STALL_MEMORY_TRAFFIC,
    STALL_UTILIZATION,
)
from gputop.model import Gpu, quantities
from gputop.sources.local.backend import ReadOptions, possible
from gputop.sources.local.nvidia.calls import NvmlCalls
from gputop.sources.local.nvidia.fields import FieldBatch
from gputop.sources.local.nvidia.gpm import GpmReader
from gputop.sources.local.nvidia.readings import (
    ENERGY,
    FIELDS,
    GPM_METRICS,
    MEMORY,
    QUERIES,
    ZERO_IS_UNKNOWN,
    NvmlQuery,
)

_MEMORY = quantities(Gpu)["memory_total_mib"]
_COUNTERS = [name for name, quantity in quantities(Gpu).items() if quantity.counter]
_EACH_TIME = [(query, query.names.split()) for query in QUERIES if not query.every_s]
_NOW_AND_THEN = [(query, query.names.split()) for query in QUERIES if query.every_s]
_PCIE_RATES = ("pcie_tx_mib_s", "pcie_rx_mib_s")
_EARLY_S = 0.2  # so that a period of whole intervals does not slip by one


def ask(calls: NvmlCalls, query: NvmlQuery, handle: Any) -> Any:
    result = calls.ask(query.read, handle)
    if result is None and query.older and not calls.supports(query.read):
        return calls.ask(query.older, handle)
    return result


def _believable(figures: dict[str, Any]) -> dict[str, Any]:
    return possible((name, value) for name, value in figures.items() if value or name not in ZERO_IS_UNKNOWN)


class FigureReader:
    """Reads the figures of one open GPU, and keeps those that are read only now and then."""

    def __init__(self, calls: NvmlCalls, handle: Any, options: ReadOptions) -> None:
        self._calls, self._handle = calls, handle
        self._gpm = GpmReader(calls, handle) if options.gpm else None
        self._unwanted = () if options.energy else ("energy_j",)
        self._batch: tuple[bool, FieldBatch] | None = None
        self._due = [-math.inf] * len(_NOW_AND_THEN)
        self._kept: dict[str, Any] = {}
        self._power_w, self._has_traffic = 0.0, False
        self._counters: dict[str, float] = {}

    def read(self, now: float) -> dict[str, Any]:
        """Fields of Gpu. Those that are unknown are left out."""
        from_gpm = self._gpm.read() if self._gpm and self._gpm.usable() else {}
        raw = self._fields(without_links="nvlink_tx_mib_s" in from_gpm).read() | from_gpm
        for query, names in _EACH_TIME:
            if names[0] not in raw and names[0] not in self._unwanted:
                self._ask(query, names, raw)
        if self._unwanted and self._power_needs_checking(raw):
            self._ask(ENERGY, ["energy_j"], raw)
        self._refresh_kept(now, raw)
        figures = self._kept | _believable(raw)
        self._drop_counters_that_fell(figures)
        if failed := self._calls.failed:
            lacking = (names for query, names in _EACH_TIME if query.read in failed or query.older in failed)
            figures["failed"] = tuple(name for names in lacking for name in names)
        return figures

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()

    def _power_needs_checking(self, raw: dict[str, Any]) -> bool:
        """Whether to read the energy counter this once.

        Only the costly energy counter can tell whether an idle GPU's steady, high power is true.
        """
        earlier_w, power_w, limit_w = self._power_w, raw.get("power_w") or 0, raw.get("power_limit_w")
        self._power_w = power_w
        is_possible = power_w <= POWER_OVER_LIMIT * (limit_w or 0)
        is_high = is_high_for_idle(power_w, raw.get("utilization"), limit_w)
        return is_possible and is_high and is_steady(earlier_w, power_w)

    def _fields(self, *, without_links: bool) -> FieldBatch:
        """Made anew at a change, so that no rate spans the time in which GPM gave it."""
        if not self._batch or self._batch[0] != without_links:
            left_out = (*self._unwanted, *GPM_METRICS) if without_links else self._unwanted
            fields = (field for field in FIELDS if field.name not in left_out)
            self._batch = without_links, FieldBatch(self._calls, self._handle, fields)
        return self._batch[1]

    def _ask(self, query: NvmlQuery, names: list[str], figures: dict[str, Any]) -> bool:
        result = ask(self._calls, query, self._handle)
        if len(names) == 1:
            figures[names[0]] = result
        elif result is not None:
            figures.update(zip(names, result, strict=True))
        return result is not None

    def _refresh_kept(self, now: float, given: dict[str, Any]) -> None:
        outdated = self._outdated_links(given)
        for position, (query, names) in enumerate(_NOW_AND_THEN):
            if now >= self._due[position] or names[0] in outdated:
                self._due[position] = now
                for name in names:
                    self._kept.pop(name, None)
                if names[0] in given:  # it stays due, for when GPM fails
                    continue
                fresh: dict[str, Any] = {}
                if self._ask(query, names, fresh) or not self._calls.supports(query.read):
                    self._due[position] = now + query.every_s - _EARLY_S
                self._kept |= _believable(fresh)

    def _outdated_links(self, given: dict[str, Any]) -> list[str]:
        """The kept PCIe rates that GPM has replaced, or that would hide a hang which has just begun."""
        had_traffic, traffic = self._has_traffic, given.get("memory_utilization")
        if traffic is not None:
            self._has_traffic = traffic > STALL_MEMORY_TRAFFIC
        may_hang = had_traffic and not self._has_traffic and given["utilization"] >= STALL_UTILIZATION
        return [
            name
            for name in _PCIE_RATES
            if name in self._kept and (name in given or (may_hang and self._kept[name] > STALL_LINK_MIB_S))
        ]

    def _drop_counters_that_fell(self, figures: dict[str, Any]) -> None:
        """Drops a reading that is below the last. Only that one, since a reset lowers a counter too."""
        for name in _COUNTERS:
            if (value := figures.get(name)) is not None:
                if value < self._counters.get(name, 0):
                    del figures[name]
                self._counters[name] = value


def read_memory(calls: NvmlCalls, handle: Any) -> tuple[float | None, float | None]:
    """Used and total MiB, of a GPU or a MIG instance."""
    used, total, _ = ask(calls, MEMORY, handle) or (None, None, None)
    return (used, total) if total and _MEMORY.allows(total) else (None, None)
