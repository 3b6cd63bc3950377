"""Samples this host in the background, from one moment to another, and sums the samples up."""

import os
import threading
import time
from collections.abc import Callable, Sequence

from gputop.analysis.analyser import Analyser
from gputop.analysis.summariser import Summariser
from gputop.analysis.summary import Summary
from gputop.errors import GputopError
from gputop.formatting.crash import crash_report
from gputop.measuring.pace import MEMORY_INTERVAL_S, memory_warning, sampling_warning
from gputop.model import Snapshot
from gputop.sources.local import LocalSource
from gputop.sources.local.memory_watch import MemoryPace

# A short job needs more samples than a long one. Each pace is the shortest wait, and its share of the time
# so far. Without a counter, the energy can be out by half a wait at each end of the job.
_PACE = (0.2, 1 / 2)
_PACE_WITHOUT_COUNTER = (0.05, 1 / 60)
_LAST_SAMPLE_WITHIN_S = 10


class Meter:
    """A thread that samples this host into a summariser, from its creation until `stop`.

    `listeners` get each analysed snapshot, once the summariser has it. A `detailed` meter watches memory
    between samples, reads SM activity unless `gpm` is off, and samples more often at first.
    """

    def __init__(
        self,
        summariser: Summariser,
        gpus: str | None = None,
        interval: float = 1.0,
        *,
        detailed: bool = True,
        gpm: bool = True,
        vendor: str | None = None,
        with_host: bool = False,
        fresh_shares: bool = False,
        listeners: Sequence[Callable[[Snapshot], None]] = (),
    ) -> None:
        self.problem: str | None = None  # why it stopped measuring early
        self.memory_paces: dict[int, MemoryPace] = {}  # by GPU, once it has stopped
        self._samples = 0
        self._summariser, self._listeners, self._analyser = summariser, listeners, Analyser()
        self._interval, self._detailed = interval, detailed
        self._pid = os.getpid()
        self._adding = threading.Lock()
        self._stopping = threading.Event()
        self._work_has_ended = False
        memory_interval = MEMORY_INTERVAL_S if detailed else None
        self._source = LocalSource(
            interval,
            gpus=gpus,
            gpm=gpm and detailed,
            vendor=vendor,
            fresh_shares=fresh_shares,
            memory_interval=memory_interval,
            host="now" if with_host else "never",
        )
        try:
            # Readings describe the moment just gone, so the first ones are not about the work.
            self.first = self._last = self._add(self._source.sample(), weight=0)
            self.thread = threading.Thread(target=self._run, name="gputop meter", daemon=True)
            self.thread.start()
        except BaseException:
            self._source.close()
            raise

    @property
    def latest(self) -> Snapshot:
        return self._last

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which has no thread and must leave the driver alone."""
        return os.getpid() != self._pid

    def summary(self) -> Summary:
        """The figures so far. Any thread may ask, at any time."""
        with self._adding:
            return self._summariser.summary()

    def stop(self, *, work_has_ended: bool = False) -> None:
        """Takes the last sample. If the work has ended, the GPU is idle, so it stays out of the means."""
        if self.inherited or self._stopping.is_set():
            return
        self._work_has_ended = work_has_ended
        self._stopping.set()
        self.thread.join(_LAST_SAMPLE_WITHIN_S)
        if self.thread.is_alive():
            self.problem = "the last sample never came."
            self._source.close()

    def _run(self) -> None:
        try:
            while not self._stopping.wait(self._time_to_next()):
                self._sample(counts=True)
            self._sample(counts=not self._work_has_ended or self._last is self.first)
            self._note_pace()
        except GputopError as error:
            self.problem = str(error)
        except Exception as error:  # a bug of ours must not disturb the work that we measure
            self.problem = crash_report(error)
        finally:
            self._source.close()

    def _note_pace(self) -> None:
        """Warns where a slow driver or a busy host has kept us from reading as often as we meant to."""
        self.memory_paces = self._source.memory_paces()
        step_s = (self._last.monotonic_s - self.first.monotonic_s) / self._samples
        for gpu in self._last.gpus:
            pace = self.memory_paces.get(gpu.index)
            for warning in (sampling_warning(step_s, self._interval), pace and memory_warning(pace)):
                if warning:
                    self._summariser.warn(self._last.host, gpu, warning)

    def _time_to_next(self) -> float:
        wait = self._interval
        if self._detailed:
            uncounted = any(gpu.energy_j is None and gpu.power_w is not None for gpu in self._last.gpus)
            shortest, share = _PACE_WITHOUT_COUNTER if uncounted else _PACE
            wait = min(wait, max(shortest, share * (self._last.monotonic_s - self.first.monotonic_s)))
        # A slow driver is never asked without a pause.
        return min(max(wait / 2, self._last.monotonic_s + wait - time.monotonic()), threading.TIMEOUT_MAX)

    def _sample(self, counts: bool) -> None:
        snapshot = self._source.sample()
        self._samples += 1
        covers_s = min(snapshot.monotonic_s - self._last.monotonic_s, 2 * self._interval)
        self._last = self._add(snapshot, covers_s if counts else 0)

    def _add(self, snapshot: Snapshot, weight: float) -> Snapshot:
        snapshot = self._analyser.add(snapshot)
        with self._adding:
            self._summariser.add(snapshot, weight)
        for listener in self._listeners:
            listener(snapshot)
        return snapshot
