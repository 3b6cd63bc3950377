"""One host over time: connects, notices silence, backs off, and keeps one clock across connections."""

import math
import random
import selectors
import time
from typing import NamedTuple

from gputop.formatting.units import format_time
from gputop.model import ErrorKind, Snapshot, changed
from gputop.sources.ssh.connection import Connection
from gputop.sources.ssh.diagnosis import Failure, diagnose, not_json
from gputop.sources.ssh.nvidia_smi import SmiOutput
from gputop.sources.ssh.reaper import Reaper

SLOW_S = 15.0  # with no first snapshot by then, the row says so
GIVE_UP_S = 60.0  # and by then, we start again
SILENT_S = 8.0  # beyond two intervals
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 15.0
FIRST_LOGIN_WAIT_S, LONGEST_LOGIN_WAIT_S = 5.0, 300.0
_STEADY_S = 30.0  # a connection that lasted this long resets the back-off
_QUIET_TRIES = 2
_MOST_DRIFT_S = 60.0


class Fallback(NamedTuple):
    """How to read a host that has no gputop."""

    command: list[str]
    interval: float


class Host:
    """One host's connections. Each try starts with gputop, and goes on to nvidia-smi if that is not found."""

    def __init__(self, name: str, command: list[str], interval: float, fallback: Fallback) -> None:
        self._name, self._command, self._interval, self._fallback = name, command, interval, fallback
        self._falls_back = False
        self._connection: Connection | None = None
        self.connect_at = -math.inf  # never, while it is connected
        self._failures = 0
        self._error: Failure | None = None
        self._error_due = -math.inf
        self._clock = -math.inf  # `monotonic_s` of the last snapshot that we gave out
        self._offset: float | None = None  # from the host's monotonic clock to ours

    def connect(self, selector: selectors.BaseSelector, reaper: Reaper) -> None:
        self._offset, self.connect_at = None, math.inf
        smi = SmiOutput(self._fallback.interval) if self._falls_back else None
        try:
            self._connection = Connection(
                self._fallback.command if smi else self._command, selector, reaper, smi
            )
        except OSError as error:
            self._fail(Failure(f"ssh could not be started: {error.strerror}"), time.monotonic())

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def collect(self, now: float) -> list[Snapshot]:
        """What has arrived since the last call. While the host is down: its error, once an interval."""
        snapshots = []
        if connection := self._connection:
            snapshots = [self._adopt(*arrival) for arrival in connection.snapshots]
            if snapshots:
                connection.snapshots.clear()
                self._error = None
                if now - connection.started > _STEADY_S:
                    self._failures = 0
            elif failure := self._judge(connection, now):
                self._fail(failure, now)
        if self._error and now >= self._error_due:
            self._error_due = now + self._interval
            self._clock = max(self._clock, now)
            bare = Snapshot(self._name, time.time(), self._clock, self._interval)
            snapshots.append(changed(bare, error=self._error.text, error_kind=self._error.kind))
        return snapshots

    def _adopt(self, arrived: float, snapshot: Snapshot) -> Snapshot:
        """The snapshot under our name for the host, and on our clock.

        The host's own spacing is the true one, but its clock starts anew when it reboots.
        """
        clock = snapshot.monotonic_s + (self._offset or 0)
        if self._offset is None or clock <= self._clock or clock > arrived + _MOST_DRIFT_S:
            clock = max(arrived, self._clock)
            self._offset = clock - snapshot.monotonic_s
        self._clock = clock
        interval = snapshot.interval_s or self._interval
        return changed(snapshot, host=self._name, monotonic_s=clock, interval_s=interval)

    def _judge(self, connection: Connection, now: float) -> Failure | None:
        status, stray_line, heard = connection.exit_status(), connection.stray_line, connection.heard
        if connection.problem:
            return Failure(connection.problem)
        if status is not None:
            return diagnose(self._name, status, connection.stderr, stray_line, was_up=heard is not None)
        if connection.smi and connection.smi.has_begun:
            # ssh itself notices a dead link. A new connection would only leave one more nvidia-smi hanging.
            patience = SLOW_S if heard is None else 2 * connection.smi.round_s + SILENT_S
            if now - (heard or connection.started) > patience:
                self._say(Failure("stale: nvidia-smi gives no answer there", kind=ErrorKind.STALE))
            return None
        if heard is not None:
            patience = 2 * self._interval + SILENT_S
            if now - heard < patience:
                return None
            silence = f"stale: no answer for {format_time(patience)}; reconnecting"
            return Failure(not_json(stray_line)) if stray_line else Failure(silence, kind=ErrorKind.STALE)
        if now - connection.started < SLOW_S:
            return None
        slow = not_json(stray_line) if stray_line else f"no answer in {format_time(SLOW_S)}; still trying"
        self._say(Failure(slow))
        return Failure(slow) if now - connection.started > GIVE_UP_S else None

    def _fail(self, failure: Failure, now: float) -> None:
        self.disconnect()
        self._falls_back = failure.not_found and not self._falls_back
        if self._falls_back:
            self.connect_at = now
            return
        first, longest = FIRST_WAIT_S, LONGEST_WAIT_S
        if failure.login_refused:
            first, longest = FIRST_LOGIN_WAIT_S, LONGEST_LOGIN_WAIT_S
        wait = min(longest, first * 2 ** min(self._failures, 10))
        self.connect_at = now + wait * random.uniform(0.75, 1)  # or a fleet comes back all at once
        self._failures += 1
        if not (failure.turned_away and self._error is None and self._failures <= _QUIET_TRIES):
            self._say(failure)

    def _say(self, error: Failure) -> None:
        if error != self._error:
            self._error, self._error_due = error, -math.inf
