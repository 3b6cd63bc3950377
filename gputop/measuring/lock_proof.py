"""Measures for how much of its working time a GPU really ran at the clock that it is locked at."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gputop.analysis.accumulators import rounded
from gputop.analysis.clock_totals import ClockTotals
from gputop.control.settings import Refusal, Settings
from gputop.formatting.locks import describe, describe_throttle
from gputop.formatting.units import format_share
from gputop.loading.imports import import_late
from gputop.model import Gpu, Lock, quantities, throttle_reasons

ENOUGH = 0.99  # the share of the working time for which a lock must hold
_READ_EVERY_S = 0.1  # three cheap calls; a summary's one sample a second is too few to tell 99% from 90%
_READING_COVERS_S = 2  # at most, so that one missing reading changes no verdict and a silence does
_STOP_WITHIN_S = 1
_RANGES = quantities(Gpu)


class LockProof(NamedTuple):
    """What one GPU's clock did while it was locked."""

    gpu_index: int
    lock: Lock
    totals: ClockTotals  # weighted in seconds
    unread_s: float

    @property
    def held(self) -> bool:
        """Whether it held for long enough, even if it failed whenever it could not be read."""
        return self.totals.held_work >= ENOUGH * (self.totals.locked_work + self.unread_s)

    def figures(self) -> dict[str, Any]:
        """The fields of a GPU's summary that it knows. As in `held`, unread time counts against the lock."""
        totals = self.totals
        figures = {key: value for key, value in totals.figures()._asdict().items() if value is not None}
        if totals.locked_work:
            figures["lock_held_ratio"] = rounded(totals.held_work / (totals.locked_work + self.unread_s))
        return figures

    @property
    def cause(self) -> str | None:
        """The throttle reason that most often kept it below the lock."""
        causes = self.totals.causes
        return max(causes, key=causes.__getitem__, default=None)

    def sentence(self) -> str:
        totals, name, clock = self.totals, f"GPU {self.gpu_index}", describe(self.lock)
        unread = f" It could not be read for {self.unread_s:.1f} s." if self.unread_s else ""
        if not totals.locked_work:
            return f"{name} was not seen to work, so nothing shows whether {clock} held.{unread}"
        share = format_share(totals.held_work / totals.locked_work)
        text = f"{name} ran at {clock} for {share} of its {totals.locked_work:.1f} s of work"
        if totals.missed.low < (self.lock.clock_min_mhz or 0):
            why = describe_throttle(self.cause) if self.cause else "for no reason that the driver gave"
            text += f", and as low as {totals.missed.low:.0f} MHz, {why}"
        if totals.missed.high > (self.lock.clock_max_mhz or 0):
            text += f", and as high as {totals.missed.high:.0f} MHz"
        return f"{text}.{unread}"


@contextlib.contextmanager
def proving(held: Mapping[str, Settings], indexes: Mapping[str, int]) -> Iterator[list[LockProof]]:
    """Reads each GPU whose clock is `held` until the block ends, and then fills the list. Keys are UUIDs."""
    locks = {
        uuid: Lock("held", **settings.only(["clock"]).given())
        for uuid, settings in held.items()
        if settings.clock_max_mhz
    }
    stopping = threading.Event()
    samplers = [_ClockSampler(uuid, indexes[uuid], lock, stopping) for uuid, lock in locks.items()]
    proofs: list[LockProof] = []
    try:
        yield proofs
    finally:
        stopping.set()
        ended = time.monotonic()
        proofs += (sampler.result(ended) for sampler in samplers)


class _ClockSampler:
    """A thread that reads one GPU until `stopping` is set. It takes no last reading: the work is over."""

    def __init__(self, uuid: str, index: int, lock: Lock, stopping: threading.Event) -> None:
        self._uuid, self._index, self._lock, self._stopping = uuid, index, lock, stopping
        self._totals, self._unread_s = ClockTotals(), 0.0
        self._began = self._read_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="gputop-lock-proof", daemon=True)
        self._thread.start()

    def result(self, ended: float) -> LockProof:
        self._thread.join(max(0, ended + _STOP_WITHIN_S - time.monotonic()))
        silence = ended - self._read_at
        unread_s = silence if self._read_at == self._began else max(0, silence - _READING_COVERS_S)
        return LockProof(self._index, self._lock, self._totals, round(self._unread_s + unread_s, 1))

    def _run(self) -> None:
        card = None
        while not self._stopping.is_set():
            with contextlib.suppress(Refusal):
                card = card or import_late("gputop.control.reader").SettingsReader(self._uuid)
                utilization, mhz, mask = card.utilization(), card.clock(), card.throttle_mask()
                if mhz and utilization is not None and not self._stopping.is_set():
                    self._add(utilization, mhz, mask)
            self._stopping.wait(_READ_EVERY_S)

    def _add(self, utilization: int, mhz: int, mask: int | None) -> None:
        if not (_RANGES["clock_mhz"].allows(mhz) and _RANGES["utilization"].allows(utilization)):
            return
        now = time.monotonic()
        seconds = min(now - self._read_at, _READING_COVERS_S)
        self._unread_s += now - self._read_at - seconds
        self._read_at = now
        reasons = None if mask is None else throttle_reasons(mask)
        gpu = Gpu(
            self._index, utilization=utilization, clock_mhz=mhz, throttle_reasons=reasons, lock=self._lock
        )
        self._totals.add_time(seconds)
        self._totals.add(gpu, seconds)
