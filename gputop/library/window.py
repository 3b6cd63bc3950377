"""The library's look at one moment, and its measurement of a stretch of code."""

import os
import time
from collections.abc import Iterable

from gputop.analysis.analyser import Analyser
from gputop.analysis.summariser import Summariser
from gputop.analysis.summary import Summary
from gputop.errors import GputopError, NoGpuError, UsageError
from gputop.measuring.meter import Meter
from gputop.model import Snapshot
from gputop.selection.visible import cuda_gpus, visible_gpus, why_none_visible
from gputop.sources import SLURM_WAIT_S
from gputop.sources.local import LocalSource, list_gpus

_ACTIVITY_SPAN_S = 0.12  # the driver computes SM activity from two samples over 0.1 s apart


def snapshot() -> Snapshot:
    """Every GPU of this host and its processes, now: what `gputop status --json` prints."""
    with LocalSource(slurm_wait_s=SLURM_WAIT_S) as source:
        source.sample()
        time.sleep(_ACTIVITY_SPAN_S)
        return Analyser().add(source.sample())


class Window:
    """A measurement of the body of one `with` statement. `gputop.measure` returns it."""

    def __init__(self, gpus: int | str | Iterable[int | str] | None = None) -> None:
        self._gpus = _choose(gpus)
        self._summariser = Summariser(unbroken=True, own_pid=os.getpid())
        self._meter: Meter | None = None
        self._summary: Summary | None = None

    @property
    def summary(self) -> Summary:
        """The figures, once the `with` statement has ended, even by an exception."""
        if self._summary is not None:
            return self._summary
        if self._meter and self._meter.inherited:
            raise GputopError("this window belongs to the parent process. Open another in the child.")
        if self._meter and self._meter.problem:
            raise GputopError(f"the measurement failed: {self._meter.problem}")
        raise UsageError("the window has not ended yet. Read its summary after the `with` statement.")

    def __enter__(self) -> "Window":
        if self._meter:
            raise UsageError("a window measures only once. Call gputop.measure() again.")
        self._meter = Meter(self._summariser, self._gpus)
        return self

    def __exit__(self, *_: object) -> None:
        if self._meter and not self._meter.inherited:
            self._meter.stop()
            if not self._meter.problem:
                self._summary = self._summariser.summary()


def measure(gpus: int | str | Iterable[int | str] | None = None) -> Window:
    """Measures memory, power, energy and activity during a `with` statement.

    Numbers count within CUDA_VISIBLE_DEVICES, like `cuda:0`; strings are UUIDs. The default is every
    visible GPU. Kernels run asynchronously, so synchronise CUDA before the window and as its last line.
    """
    return Window(gpus)


def _choose(devices: int | str | Iterable[int | str] | None) -> str:
    """The GPUs that `devices` names, as a LIST of nvidia-smi's numbers."""
    if devices is None:
        chosen = visible_gpus(gpus := list_gpus())
        if not chosen:
            raise NoGpuError(why_none_visible(gpus))
    else:
        named = devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
        chosen = cuda_gpus(named, list_gpus())
        if not chosen:
            raise UsageError("`gpus` is empty. Name a GPU, or leave it out to measure every visible one.")
    return ",".join(str(gpu.index) for gpu in chosen)
