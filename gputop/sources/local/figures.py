"""Reads one GPU's figures, each as often as it deserves, and drops those that cannot be true."""

from typing import Any

from gputop.model import Gpu, quantities
from gputop.sources.local.calls import Calls
from gputop.sources.local.fields import FieldBatch
from gputop.sources.local.gpm import Gpm
from gputop.sources.local.readings import FIELDS, GPM_METRICS, QUERIES, ZERO_IS_UNKNOWN, Query

_QUANTITIES = quantities(Gpu)
_COUNTERS = [name for name, quantity in _QUANTITIES.items() if quantity.counter]
_NAMES = {query: query.names.split() for query in QUERIES}
_EARLY_S = 0.2  # so that a period of whole intervals does not slip by one


def ask(calls: Calls, query: Query, handle: Any) -> Any:
    result = calls.ask(query.read, handle)
    if result is None and query.older and not calls.supports(query.read):
        return calls.ask(query.older, handle)
    return result


def possible(name: str, value: Any) -> bool:
    """Whether a field of Gpu can really hold this value."""
    quantity = _QUANTITIES.get(name)
    if value is None or quantity is None:
        return value is not None
    return quantity.allows(value) and (value != 0 or name not in ZERO_IS_UNKNOWN)


class Figures:
    def __init__(self, calls: Calls, handle: Any, gpm: bool) -> None:
        self._calls, self._handle = calls, handle
        self._gpm = Gpm(calls, handle) if gpm else None
        self._batches: dict[bool, FieldBatch] = {}
        self._kept: dict[str, tuple[float, Any]] = {}  # slow queries: when each is due, and its result
        self._counters: dict[str, float] = {}

    def read(self, now: float) -> dict[str, Any]:
        """Fields of Gpu. Those that are unknown are left out."""
        gpm = self._gpm if self._gpm and self._gpm.usable() else None
        raw: dict[str, Any] = dict.fromkeys(GPM_METRICS) | gpm.read() if gpm else {}
        raw |= self._batch(gpm is not None).read()
        for query, names in _NAMES.items():
            if names[0] not in raw and (result := self._result(query, now)) is not None:
                if len(names) == 1:
                    raw[names[0]] = result
                else:
                    raw.update(zip(names, result, strict=True))
        figures = {name: value for name, value in raw.items() if possible(name, value)}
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

    def _result(self, query: Query, now: float) -> Any:
        kept = self._kept.get(query.names)
        if kept and now < kept[0]:
            return kept[1]
        result = ask(self._calls, query, self._handle)
        if query.every_s and result is not None:
            self._kept[query.names] = (now + query.every_s - _EARLY_S, result)
        return result

    def _drop_counters_that_fell(self, figures: dict[str, Any]) -> None:
        """The next reading counts again, because a counter also falls when the GPU is reset."""
        for name in _COUNTERS:
            if (value := figures.get(name)) is not None:
                if value < self._counters.get(name, 0):
                    del figures[name]
                self._counters[name] = value
