"""The page of events, newest first."""

import functools

from textual.app import ComposeResult

from gputop import states
from gputop.formatting.text import count
from gputop.formatting.units import format_recent_moment
from gputop.model import Event
from gputop.ui import keys, theme
from gputop.ui.lines import Line, wrap
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import Scroller
from gputop.ui.widgets.panel import TextPanel

_PENS = {"xid": theme.ALARM, "memory_full": theme.WARNING, "lock": theme.LOCKED, "process_end": "yellow"}


class EventsPage(HostPage):
    """The page that lists a host's events, newest first."""

    BINDINGS = keys.bindings(keys.BACK, keys.closing(keys.EVENTS))
    _newest: Event | None = None  # when it was last drawn

    def body(self) -> ComposeResult:
        with Scroller(classes="boxed padded"):
            yield TextPanel(self._lines, id="events")

    def redraw(self) -> None:
        events, scroller = self.host.node.events, self.query_one(Scroller)
        if scroller.border_title != (title := f"{count(len(events), 'event')}, newest first"):
            scroller.border_title = title
        # A reader who has scrolled keeps their place.
        if scroller.scroll_y and self._newest and self._newest in events:
            width = self.query_one("#events").size.width
            newer = list(events)[events.index(self._newest) + 1 :]
            scroller.move(sum(len(self._event_lines(event, width)) for event in newer))
        self._newest = events[-1] if events else None
        super().redraw()

    def _lines(self, width: int) -> list[Line]:
        lines = [
            line for event in reversed(self.host.node.events) for line in self._event_lines(event, width)
        ]
        return lines or wrap("Nothing has happened yet.", width, theme.FAINT)

    def _event_lines(self, event: Event, width: int) -> list[Line]:
        when = self.host.undated(self.host.snapshot.time - event.time) or _date(event.time)
        return _event_lines(event, when, width)


_date = functools.lru_cache(maxsize=2048)(format_recent_moment)


@functools.lru_cache(maxsize=4096)
def _event_lines(event: Event, when: str, width: int) -> list[Line]:
    where = "" if event.gpu_index is None else f"GPU {event.gpu_index}"
    margin = f"{when}  {where:<7}"
    is_problem = event.state in states.PROBLEMS
    pen = theme.ALARM if is_problem else _PENS.get(event.kind, theme.PLAIN)
    lines = wrap(event.text, width - len(margin), pen)
    return [[(" " * len(margin) if n else margin, theme.FAINT), *line] for n, line in enumerate(lines)]
