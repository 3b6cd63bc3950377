"""The timeline: one line that says where we are, with the problems, the events and the gaps along it."""

import itertools

from textual import events

from gputop.formatting.units import format_recent_moment
from gputop.recording.problems import ProblemIndex
from gputop.recording.timeline import Timeline
from gputop.ui import theme
from gputop.ui.lines import Line, Run, line_width
from gputop.ui.replay.player import Player
from gputop.ui.widgets.panel import Panel

_PROBLEM: Run = ("!", theme.ALARM)
_EVENT: Run = ("┼", theme.WARNING)
_WATCHED: Run = ("─", theme.FAINT)
_GAP: Run = (" ", theme.PLAIN)
_LEAST_CELLS = 8


class Bar:
    """The layout of the timeline. All pages share one, since its track is slow to work out."""

    def __init__(self, player: Player, *, timed: bool, dated: bool) -> None:
        self._player, self._timed, self._dated = player, timed, dated
        self._track: list[Run] = []
        self._track_for: tuple[int, int] | None = None  # its width, and the last row that it covers
        self._left = 0

    def line(self, width: int) -> Line:
        player, timeline = self._player, self._player.timeline
        state = "paused" if not player.playing else "playing" if player.following() else "end"
        left = [(f" {state:<7}", theme.ACCENT), (f"{player.speed:>5g}× ", theme.PLAIN)]
        if self._dated:
            when = format_recent_moment(player.node.snapshot.time)
            left.append((f" {when} ", theme.STRONG))
        right = [
            (f" {self._name(player.moment.position_s)} of {self._figure(timeline.length_s)} ", theme.PLAIN)
        ]
        self._left = line_width(left)
        cells = width - self._left - line_width(right)
        if cells < _LEAST_CELLS:
            self._track, self._track_for = [], None
            return left + right
        if self._track_for != (cells, timeline.last):
            self._track, self._track_for = _track(timeline, player.problems, cells), (cells, timeline.last)
        track = self._track
        at = min(int(player.moment.position_s / (timeline.length_s or 1) * cells), cells - 1)
        behind = [("━", theme.ACCENT) if run is _WATCHED else run for run in track[:at]]
        return [*left, *behind, ("●", theme.STRONG), *track[at + 1 :], *right]

    def position_at(self, x: int) -> float | None:
        """What a click at that column points to."""
        cell, cells = x - self._left, len(self._track)
        return self._player.timeline.length_s * cell / (cells - 1) if 0 <= cell < cells else None

    def undated(self, ago_s: float) -> str | None:
        """For a log with no dates, a moment's place in it."""
        return None if self._dated else self._name(self._player.moment.position_s - ago_s)

    def _name(self, position_s: float) -> str:
        """`0:12:45` or `sample 766`, of one width all along the file."""
        figure = self._figure(position_s).rjust(len(self._figure(self._player.timeline.length_s)))
        return figure if self._timed else f"sample {figure}"

    def _figure(self, position_s: float) -> str:
        minutes, second = divmod(seconds := max(round(position_s), 0), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if self._timed else f"{seconds + 1:,}"


class TimelinePanel(Panel):
    """The row that shows the timeline on one page. A click on it seeks."""

    DEFAULT_CSS = "TimelinePanel { height: 1; }"

    def __init__(self, bar: Bar, player: Player) -> None:
        super().__init__()
        self._bar, self._player = bar, player

    def draw(self, width: int, height: int) -> list[Line]:
        return [self._bar.line(width)]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if (position_s := self._bar.position_at(event.x)) is not None:
            self._player.seek(position_s)
            self.app.redraw()


def _track(timeline: Timeline, problems: ProblemIndex, cells: int) -> list[Run]:
    inner = (timeline.row_before(timeline.length_s * cell / cells) for cell in range(1, cells))
    return [
        _cell(timeline, problems, *rows)
        for rows in itertools.pairwise([timeline.first - 1, *inner, timeline.last])
    ]


def _cell(timeline: Timeline, problems: ProblemIndex, before: int, last: int) -> Run:
    """The mark for the rows after `before`, up to `last`."""
    if problems.has_any(before, last):
        return _PROBLEM
    if last > before:
        return _EVENT if timeline.has_event(before, last) else _WATCHED
    if last < timeline.first or timeline.is_gap(timeline.moment(last), timeline.moment(last + 1)):
        return _GAP
    return _WATCHED
