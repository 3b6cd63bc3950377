"""What happened while you were away, newest first."""

import functools
import time

from gputop.formatting.text import count
from gputop.model import PROBLEM_STATES, Event
from gputop.ui import keys, theme
from gputop.ui.lines import Line, wrap
from gputop.ui.screens.host_page import HostPage

_PENS = {"xid": theme.ALARM, "lock": theme.LOCKED, "process_end": "yellow"}
_PROBLEMS = tuple(f"Now {state}," for state in PROBLEM_STATES)


class Events(HostPage):
    bindings = keys.EVENTS
    _newest: Event | None = None  # at the draw before

    def title(self) -> Line:
        return [
            (count(len(self.dashboard.node.events), "event"), theme.STRONG),
            (", newest first", theme.PLAIN),
        ]

    def body(self, width: int, rows: int) -> list[Line]:
        events = self.dashboard.node.events
        if not events:
            return wrap("Nothing has happened yet.", width, theme.FAINT, " ")
        lines: list[Line] = []
        for event in reversed(events):
            if self._top and event == self._newest:  # a reader who has scrolled keeps their place
                self._top, self._newest = self._top + len(lines), None
            lines += _event_lines(event, self.when(event), width)
        self._newest = events[-1]
        return lines

    def when(self, event: Event) -> str:
        return _date(event.time)


@functools.lru_cache(maxsize=2048)
def _date(seconds: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(seconds))


@functools.lru_cache(maxsize=2048)
def _event_lines(event: Event, when: str, width: int) -> list[Line]:
    where = "" if event.gpu_index is None else f"GPU {event.gpu_index}"
    margin = f" {when}  {where:<7}"
    is_problem = event.kind == "state" and event.text.startswith(_PROBLEMS)
    lines = wrap(
        event.text, width - len(margin), theme.ALARM if is_problem else _PENS.get(event.kind, theme.PLAIN)
    )
    return [[(" " * len(margin) if n else margin, theme.FAINT), *line] for n, line in enumerate(lines)]
