"""Reads one GPU's figures, each as often as it deserves, and drops those that cannot be true."""

import math
from collections.abc import Iterable
from typing import Any

from gputop.model import Gpu, quantities
from gputop.sources.local.calls import Calls
from gputop.sources.local.fields import FieldBatch
from gputop.sources.local.gpm import Gpm
from gputop.sources.local.readings import FIELDS, GPM_METRICS, MEMORY, QUERIES, ZERO_IS_UNKNOWN, Query

_ALLOWS = {name: quantity.allows for name, quantity in quantities(Gpu).items()}
_COUNTERS = [name for name, quantity in quantities(Gpu).items() if quantity.counter]
_EACH_TIME = [(query, query.names.split()) for query in QUERIES if not query.every_s]
_NOW_AND_THEN = [(query, query.names.split()) for query in QUERIES if query.every_s]
_EARLY_S = 0.2  # so that a period of whole intervals does not slip by one


def ask(calls: Calls, query: Query, handle: Any) -> Any:
    result = calls.ask(query.read, handle)
    if result is None and query.older and not calls.supports(query.read):
        return calls.ask(query.older, handle)
    return result


def possible(figures: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Those that a Gpu can really have."""
    return {
        name: value
        for name, value in figures
        if value is not None
        and (name not in _ALLOWS or _ALLOWS[name](value))
        and (value or name not in ZERO_IS_UNKNOWN)
    }


class Figures:
    def __init__(self, calls: Calls, handle: Any, gpm: bool) -> None:
        self._calls, self._handle = calls, handle
        self._gpm = Gpm(calls, handle) if gpm else None
        self._batches: dict[bool, FieldBatch] = {}
        self._due = [-math.inf] * len(_NOW_AND_THEN)
        self._kept: dict[str, Any] = {}
        self._counters: dict[str, float] = {}

    def read(self, now: float) -> dict[str, Any]:
        """Fields of Gpu. Those that are unknown are left out."""
        gpm = self._gpm if self._gpm and self._gpm.usable() else None
        raw: dict[str, Any] = self._batch(gpm is not None).read()
        if gpm:
            raw |= gpm.read()
        for query, names in _EACH_TIME:
            if names[0] not in raw:
                self._ask(query, names, raw)
        self._refresh_kept(now, raw)
        figures = self._kept | possible(raw.items())
        self._drop_counters_that_fell(figures)
        return figures

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()

    def _batch(self, with_gpm: bool) -> FieldBatch:
        if with_gpm not in self._batches:
            fields = (field for field in FIELDS if not (with_gpm and field.name in GPM_METRICS))
            self._batches[with_gpm] = FieldBatch(self._calls, self._handle, fields)
        return self._batches[with_gpm]

    def _ask(self, query: Query, names: list[str], figures: dict[str, Any]) -> bool:
        result = ask(self._calls, query, self._handle)
        if len(names) == 1:
            figures[names[0]] = result
        elif result is not None:
            figures.update(zip(names, result, strict=True))
        return result is not None

    def _refresh_kept(self, now: float, given: dict[str, Any]) -> None:
        for position, (query, names) in enumerate(_NOW_AND_THEN):
            if now >= self._due[position]:
                for name in names:
                    self._kept.pop(name, None)
                fresh: dict[str, Any] = {}
                if (
                    names[0] in given
                    or self._ask(query, names, fresh)
                    or not self._calls.supports(query.read)
                ):
                    self._due[position] = now + query.every_s - _EARLY_S
                self._kept |= possible(fresh.items())

    def _drop_counters_that_fell(self, figures: dict[str, Any]) -> None:
        """The next reading counts again, because a counter also falls when the GPU is reset."""
        for name in _COUNTERS:
            if (value := figures.get(name)) is not None:
                if value < self._counters.get(name, 0):
                    del figures[name]
                self._counters[name] = value


def read_memory(calls: Calls, handle: Any) -> tuple[float | None, float | None]:
    """Used and total MiB, of a GPU or a MIG instance."""
    used, total, _ = ask(calls, MEMORY, handle) or (None, None, None)
    return (used, total) if total and _ALLOWS["memory_total_mib"](total) else (None, None)
