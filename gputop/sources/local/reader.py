"""Collects a reading from every GPU's thread by a deadline, and says which GPUs do not answer."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from gputop.formatting.units import format_time
from gputop.model import ErrorKind
from gputop.sources.local.backend import DeviceReading
from gputop.sources.local.worker import GpuWorker

SILENT_S = 2.0  # one call that takes this long is a hang
_LONGEST_ROUND_S = 3.0
_RELAY_S = 0.0025  # for each GPU: enough for the dashboard's reading of an H200
_SECOND_CHANCE_S = 0.3
_INTERRUPTED_ROUND_S = _LONGEST_ROUND_S + _SECOND_CHANCE_S + 1
_STARVED_S = 5  # without figures, from a GPU whose calls each return too soon to count as a hang


class GpuReader:
    """The sampler's side of one GPU: it takes the worker's readings, or gives an error for their lack."""

    def __init__(self, worker: GpuWorker) -> None:
        self.worker = worker
        self._taken: DeviceReading | None = None
        self._silent = False
        self._starved_since: float | None = None

    def wait_before_alarm(self, deadline: float) -> None:
        """Gives a silent GPU a second chance, since it may be we who were stopped, as by Ctrl-Z."""
        if not self._silent and self.worker.blocked_s() >= SILENT_S:
            self.worker.wait(deadline)

    def take(self) -> DeviceReading:
        """What has been read since the last time. Old figures are never given twice."""
        now, blocked_s = time.monotonic(), self.worker.blocked_s()
        latest, taken, values = self.worker.latest, self._taken, self.worker.identity.copy()
        self._taken, self._silent = latest, blocked_s >= SILENT_S
        if xids := self.worker.device.take_xids():
            values["xids"] = xids
        if not self._silent and latest and (latest is not taken or "error" in latest.values):
            self._starved_since = None
            return DeviceReading(values | latest.values, latest.listing, latest.sm_shares)
        self._starved_since = self._starved_since or now
        if self._silent:
            values["error"] = f"not answering for {format_time(blocked_s)}"
        elif (starved_s := now - self._starved_since) >= _STARVED_S:
            values["error"] = f"not answering in time: no figures for {format_time(starved_s)}"
        if "error" in values:
            values["error_kind"] = ErrorKind.SILENT
        return DeviceReading(values, {})


class HostReadings(NamedTuple):
    """A reading of each GPU, and when they were asked for."""

    began: float
    wall_time: float
    readings: list[DeviceReading]


def read_all(readers: Sequence[GpuReader], patience_s: float) -> HostReadings:
    """Reads every GPU afresh, and gives what has arrived by the deadline."""
    began, wall_time = _ask_all(readers, patience_s)
    if time.monotonic() - began > _INTERRUPTED_ROUND_S:  # we were stopped, so its figures are of two moments
        began, wall_time = _ask_all(readers, patience_s)
    return HostReadings(began, wall_time, [reader.take() for reader in readers])


def _ask_all(readers: Sequence[GpuReader], patience_s: float) -> tuple[float, float]:
    """Returns when it began, by the monotonic clock and by the wall clock."""
    began, wall_time = time.monotonic(), time.time()
    workers = [reader.worker for reader in readers]
    # Threads that run side by side pass the GIL to and fro at each call, at several times the cost. So they
    # run as a relay, and all at once only if that is slow.
    for worker, successor in zip(workers, [*workers[1:], None], strict=True):
        worker.ask(successor)
    workers[0].wake()
    workers[-1].wait(began + _RELAY_S * len(workers), patience_s)
    for worker in workers:
        worker.wake()
    for worker in workers:
        worker.wait(began + _LONGEST_ROUND_S, patience_s)
    deadline = time.monotonic() + _SECOND_CHANCE_S
    for reader in readers:
        reader.wait_before_alarm(deadline)
    return began, wall_time
