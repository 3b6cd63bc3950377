"""Where in a recording we are, and how that moves on."""

import time
from collections import deque
from collections.abc import Callable

from gputop.recording.past import Past
from gputop.recording.problems import ProblemIndex
from gputop.recording.timeline import Moment, Timeline
from gputop.ui.node import Node

SPEEDS = (0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800)
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.1, 1.0


class Player:
    """The position in a recording. It keeps `node` as the dashboard would have had it at `moment`."""

    def __init__(self, timeline: Timeline, on_backlog: Callable[[], object]) -> None:
        self.timeline, self._on_backlog = timeline, on_backlog
        self.problems = ProblemIndex(timeline)
        self.node = Node()
        self.playing = True
        self.speed: float = 1
        self.moment = timeline.moment(timeline.first)
        self.past = self.node.history = Past(timeline, self.moment, on_backlog)
        self._playhead_s, self._played_at = self.moment.position_s, time.monotonic()
        self._show(self.moment, events_changed=True)

    def following(self) -> Moment | None:
        return self.timeline.after(self.moment.row, self.moment.host)

    def go(self, moment: Moment | None) -> None:
        """None, for somewhere that does not exist, stays put."""
        if moment:
            self._playhead_s, self._played_at = moment.position_s, time.monotonic()
            self._move(moment)

    def step(self, direction: int) -> None:
        self.go(
            self.following() if direction > 0 else self.timeline.before(self.moment.row, self.moment.host)
        )

    def seek(self, position_s: float) -> None:
        """Going forward always gets somewhere, even if only a gap or a long interval lies ahead."""
        target = self.timeline.nearest(position_s, self.moment.host)
        stuck = target == self.moment and position_s > self.moment.position_s
        self.go(self.following() if stuck else target)

    def play(self) -> float:
        """Moves on by the time that has passed, if playing. Returns the seconds until it is next needed."""
        now = time.monotonic()
        passed_s, self._played_at = now - self._played_at, now
        self.timeline.refresh()
        following = self.following() if self.playing else None
        if following is None:
            return _LONGEST_WAIT_S
        # Time spent suspended with Ctrl-Z does not count.
        self._playhead_s += min(passed_s, 2 * _LONGEST_WAIT_S) * self.speed
        if self.timeline.is_gap(self.moment, following):
            self._playhead_s = max(self._playhead_s, following.position_s)
        if self._playhead_s >= following.position_s:
            self._move(self.timeline.nearest(self._playhead_s, self.moment.host) or following)
            following = self.following()
        if following is None:
            self._playhead_s = self.moment.position_s
            return _LONGEST_WAIT_S
        wait_s = (following.position_s - self._playhead_s) / self.speed
        return max(_SHORTEST_WAIT_S, min(wait_s, _LONGEST_WAIT_S))

    def _move(self, moment: Moment) -> None:
        before, self.moment = self.moment, moment
        if moment.host != before.host:
            self.past = self.node.history = Past(self.timeline, moment, self._on_backlog)
        events_changed = moment.host != before.host or self.timeline.has_event(
            *sorted((before.row, moment.row))
        )
        self._show(moment, events_changed=events_changed)

    def _show(self, moment: Moment, *, events_changed: bool) -> None:
        self.past.move_to(moment)
        self.node.snapshot = self.timeline.snapshot(moment)
        if events_changed:
            kept = self.node.events.maxlen or 0
            self.node.events = deque(self.timeline.events(moment, kept), kept)
