"""True activity, from the performance counters of Hopper and later cards."""

import contextlib
import math
import time
from typing import Any

import pynvml as nvml

from gputop.sources.local.nvidia.calls import NvmlCalls
from gputop.sources.local.nvidia.readings import GPM_METRICS

_SHORTEST_SPAN_S = 0.1  # the driver computes nothing from samples that are closer
_UNKNOWN: dict[str, float | None] = dict.fromkeys(GPM_METRICS)
# The binding's structures run Python code on each attribute access. Their descriptors do not.
_status = nvml.c_nvmlGpmMetric_t.nvmlReturn.__get__
_value = nvml.c_nvmlGpmMetric_t.value.__get__


class GpmReader:
    """Reads one GPU's counters. Its two sample buffers swap at each reading, so that nothing sleeps."""

    def __init__(self, calls: NvmlCalls, handle: Any) -> None:
        self._calls, self._handle = calls, handle
        self._supported: bool | None = None
        self._buffers: list[Any] = []
        self._sampled_at: float | None = None
        self._figures = _UNKNOWN

    def usable(self) -> bool:
        if self._supported is None:
            if support := self._calls.ask(nvml.nvmlGpmQueryDeviceSupport, self._handle):
                self._supported = bool(support.isSupportedDevice)
            if self._supported:
                self._prepare_request()
        return bool(self._supported) and self._calls.supports(nvml.nvmlGpmSampleGet)

    def read(self) -> dict[str, float | None]:
        """Means since the reading before: None while they are still to come, and left out if they failed."""
        before = self._sampled_at
        if before is not None and time.monotonic() - before < _SHORTEST_SPAN_S:
            return self._figures
        has_failed, self._figures, self._sampled_at = not self._figures, {}, None
        if self._allocate() and self._calls.ask(nvml.nvmlGpmSampleGet, self._handle, self._buffers[1]):
            self._sampled_at = time.monotonic()
            if before is not None:
                self._figures = self._compare()
            elif not has_failed:
                self._figures = _UNKNOWN
            self._buffers.reverse()
        return self._figures

    def close(self) -> None:
        while self._buffers:
            with contextlib.suppress(nvml.NVMLError):
                nvml.nvmlGpmSampleFree(self._buffers.pop())

    def _prepare_request(self) -> None:
        self._request = nvml.c_nvmlGpmMetricsGet_t()
        self._request.version = nvml.NVML_GPM_METRICS_GET_VERSION
        self._request.numMetrics = len(GPM_METRICS)
        self._metrics = dict(zip(GPM_METRICS, self._request.metrics, strict=False))
        for name, metric in self._metrics.items():
            metric.metricId = GPM_METRICS[name]

    def _allocate(self) -> bool:
        while len(self._buffers) < 2 and (buffer := self._calls.ask(nvml.nvmlGpmSampleAlloc)):
            self._buffers.append(buffer)
        return len(self._buffers) == 2

    def _compare(self) -> dict[str, float | None]:
        self._request.sample1, self._request.sample2 = self._buffers
        if not self._calls.ask(nvml.nvmlGpmMetricsGet, self._request):
            return {}
        values = ((name, _value(metric)) for name, metric in self._metrics.items() if not _status(metric))
        return {name: round(value, 1) for name, value in values if math.isfinite(value)}
