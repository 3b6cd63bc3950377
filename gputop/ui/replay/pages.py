"""The dashboard's other pages, with the timeline and its keys."""

from typing import TYPE_CHECKING

from gputop.model import Event
from gputop.ui import keys
from gputop.ui.lines import Line
from gputop.ui.screens.events import Events
from gputop.ui.screens.gpu_details import GpuDetails
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.process_details import ProcessPage

if TYPE_CHECKING:
    from gputop.ui.replay.screen import Replay


class _WithTimeline(HostPage):
    dashboard: "Replay"

    def opened(self) -> None:
        self.bindings = (*keys.TIMELINE, *self.bindings)

    def draw(self, width: int, height: int) -> list[Line]:
        *lines, footer = super().draw(width, height - 1)
        return [*lines, self.dashboard.bar.line(width), footer]

    def typed(self, name: str) -> bool:
        if moves_time := any(name in key.names for key in keys.TIMELINE):
            self.dashboard.press(name)
        return moves_time


class ReplayedEvents(_WithTimeline, Events):
    def when(self, event: Event) -> str:
        ago_s = self.dashboard.node.snapshot.time - event.time
        return self.dashboard.bar.undated(ago_s) or super().when(event)


class ReplayedProcess(_WithTimeline, ProcessPage):
    """A process as it was at the cursor."""


class ReplayedGpu(_WithTimeline, GpuDetails):
    """A GPU as it was at the cursor. Its charts are drawn again once more of the past has been read."""

    _readings = 0

    def draw(self, width: int, height: int) -> list[Line]:
        if self._readings != self.dashboard.readings:
            self._readings, self._plotted = self.dashboard.readings, None
        return super().draw(width, height)
