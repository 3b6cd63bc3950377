"""Puts the snapshots of any hosts and any number of recorder runs on one timeline that never goes back."""

import sqlite3
from typing import NamedTuple

from gputop.model import Snapshot, changed

_SLACK_S = 60


class Stamped(NamedTuple):
    """A snapshot with its place in a recording."""

    snapshot: Snapshot
    position_ms: int  # on the recording's timeline
    lag_ms: int  # how far its host's own clock is behind that, as when another host's snapshot overtook it


class Clock:
    """The writer's position on a recording's timeline. It goes on from the file's last snapshot."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        query = "SELECT position_ms / 1e3, time_ms / 1e3 FROM snapshot ORDER BY id DESC LIMIT 1"
        position, time = connection.execute(query).fetchone() or (None, None)
        self._head: float = position or 0.0
        self.stopped_at: float | None = time  # the Unix time of the file's last snapshot so far
        self._hosts: dict[str, tuple[Snapshot, float]] = {}

    def stamp(self, snapshot: Snapshot) -> Stamped:
        if snapshot.host in self._hosts:
            own, resumed = _follow(*self._hosts[snapshot.host], snapshot)
        elif self.stopped_at is None:
            own, resumed = self._head, False
        else:
            away = 0 if self._hosts else max(0, snapshot.time - self.stopped_at)
            own, resumed = self._head + away, True
        self._hosts[snapshot.host] = snapshot, own
        self._head = max(self._head, own)
        position_ms = round(self._head * 1000)
        kept = changed(snapshot, resumed=True) if resumed else snapshot
        return Stamped(kept, position_ms, position_ms - round(own * 1000))


def _follow(earlier: Snapshot, own: float, later: Snapshot) -> tuple[float, bool]:
    """The host's new place, and whether its clock was replaced by another, as after a reboot."""
    step, by_the_wall = later.monotonic_s - earlier.monotonic_s, later.time - earlier.time
    if 0 <= step <= abs(by_the_wall) + (earlier.interval_s or 0) + _SLACK_S:
        return own + step, False
    return own + max(0, by_the_wall), True
