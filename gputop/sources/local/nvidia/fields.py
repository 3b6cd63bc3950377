"""Reads several of a GPU's figures in one call."""

import struct
import time
from collections.abc import Iterable
from typing import Any

import pynvml as nvml

from gputop.sources.local.nvidia.calls import NvmlCalls, check, symbol
from gputop.sources.local.nvidia.readings import NvmlField

_RESULT = struct.Struct("24xII8s")  # of an nvmlFieldValue_t: valueType, nvmlReturn and value
_VALUE_TYPES = dict(enumerate(map(struct.Struct, "dILQqiH")))
_SHORTEST_SPAN_S = 0.1  # a rate over less than this is mostly noise


class FieldBatch:
    """A reusable request for nvmlDeviceGetFieldValues. It turns running totals into rates."""

    def __init__(self, calls: NvmlCalls, handle: Any, fields: Iterable[NvmlField]) -> None:
        self._calls, self._handle = calls, handle
        self._fields = tuple(fields)
        self._entries = (nvml.c_nvmlFieldValue_t * len(self._fields))()
        for entry, field in zip(self._entries, self._fields, strict=True):
            entry.fieldId, entry.scopeId = field.id, field.scope
        self._totals: dict[str, tuple[float, float, float | None]] = {}  # when, the total, and the rate

    def read(self) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        results = self._calls.ask(self._call) or ()
        for field, (kind, status, raw) in zip(self._fields, results, strict=False):
            if not status and kind in _VALUE_TYPES:
                value = _VALUE_TYPES[kind].unpack_from(raw)[0]
                if field.divisor != 1:
                    value /= field.divisor
                elif field.words:
                    value = field.words[int(value)] if 0 <= value < len(field.words) else "other"
                figures[field.name] = self._rate(field.name, value) if field.rate else value
        return figures

    def _call(self) -> Iterable[tuple[int, int, bytes]]:
        check(symbol("nvmlDeviceGetFieldValues")(self._handle, len(self._fields), self._entries))
        return _RESULT.iter_unpack(bytes(self._entries))

    def _rate(self, name: str, total: float) -> float | None:
        now, rate = time.monotonic(), None
        if name in self._totals:
            then, earlier, last_rate = self._totals[name]
            if now - then < _SHORTEST_SPAN_S:
                return last_rate
            if total >= earlier:
                rate = round((total - earlier) / (now - then), 1)
        self._totals[name] = (now, total, rate)
        return rate
