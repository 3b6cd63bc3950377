"""The dashboard, fed by a player."""

import asyncio
import contextlib
import getpass
from typing import NamedTuple

from gputop.errors import GputopError
from gputop.formatting.units import format_reading
from gputop.recording.timeline import Moment, Timeline
from gputop.ui import keys, theme
from gputop.ui.lines import Line
from gputop.ui.replay import destination
from gputop.ui.replay.bar import Bar
from gputop.ui.replay.pages import ReplayedEvents, ReplayedGpu, ReplayedProcess
from gputop.ui.replay.player import SPEEDS, Player
from gputop.ui.screens.dashboard import Dashboard
from gputop.ui.view import edited, moved

_LEAPS = 20
_TO_DRAW_S = 0.02  # a search of many days takes seconds, so its message goes out first


class Origin(NamedTuple):
    """What a log leaves unsaid. A recording has all of it."""

    timed: bool = True
    dated: bool = True
    notes: tuple[str, ...] = ()


class Replay(Dashboard):
    bindings = keys.REPLAY
    why_read_only = "This is a replay: nothing can be locked or signalled."
    events_page, gpu_page, process_page = ReplayedEvents, ReplayedGpu, ReplayedProcess

    def __init__(self, timeline: Timeline, origin: Origin, *, only_user: str | None) -> None:
        self._timeline, self._origin = timeline, origin
        self._player = Player(timeline, self._read_more)
        super().__init__(self._player.node, only_user=only_user)
        with contextlib.suppress(KeyError, OSError):  # we have no name
            self.user = getpass.getuser()
        self.bar = Bar(self._player, timed=origin.timed, dated=origin.dated)
        self.readings = 0  # how often the charts have been completed after they were drawn
        self._reading = False
        self._timer: asyncio.TimerHandle | None = None
        self._destination: str | None = None  # while it is being typed
        self._bar_row = 0

    def opened(self) -> None:
        self.app.say(" ".join(self._origin.notes), theme.WARNING)
        self._play()

    # ---- What is shown ----

    def badges(self) -> list[str]:
        return ["REPLAY", *super().badges()]

    def bottom(self, width: int) -> list[Line]:
        notice, footer = super().bottom(width)
        if self._destination is not None:
            notice = [(" Go to: ", theme.ACCENT), (self._destination, theme.PLAIN), (" ", theme.SELECTED)]
            notice.append((f"  such as {destination.EXAMPLES}", theme.FAINT))
        elif self._reading:
            notice = [(" Reading further back for the charts…", theme.FAINT)]
        return [notice, self.bar.line(width), footer]

    def draw(self, width: int, height: int) -> list[Line]:
        self._bar_row = height - 2
        return super().draw(width, height)

    def _play(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._player.play(), self.app.post, self._play)

    def _read_more(self) -> None:
        if not self._reading:
            self._reading = True
            self.app.post(self._catch_up)

    def _catch_up(self) -> None:
        if self._player.past.catch_up():
            self._reading = False
            self.readings += 1
            self._player.redraw_charts()
        else:
            self.app.post(self._catch_up)

    # ---- Input ----

    def allows(self, key: keys.Key) -> bool:
        return len(self._timeline.hosts) > 1 if key.action == "step_host" else super().allows(key)

    def typed(self, name: str) -> bool:
        text = self._destination
        if text is None:
            return super().typed(name)
        if name in ("enter", "escape"):
            self._destination = None
        elif (longer := edited(text, name)) is not None:
            self._destination = longer
        if name == "enter" and text.strip():
            self._go_to(text.strip())
        return True

    def _go_to(self, text: str) -> None:
        try:
            self._jump(destination.find(text, self._timeline, self._player.moment, dated=self._origin.dated))
        except GputopError as error:
            self.app.complain(error)

    def clicked(self, x: int, y: int) -> None:
        if y != self._bar_row:
            super().clicked(x, y)
        elif (position_s := self.bar.position_at(x)) is not None:
            self._player.seek(position_s)

    def toggle_pause(self) -> None:
        self._player.play()
        self._player.playing ^= True
        if self._player.playing and not self._player.following():
            self._player.seek(0)
        self._play()

    def step_sample(self, direction: int) -> None:
        self._player.playing = False
        self._player.step(direction)

    def step_speed(self, step: int) -> None:
        self._player.play()
        self._player.speed = SPEEDS[moved(SPEEDS.index(self._player.speed), step, 0, len(SPEEDS) - 1)]
        self._play()

    def seek(self, seconds: float) -> None:
        self._player.seek(self._player.moment.position_s + seconds)

    def leap(self, direction: int) -> None:
        self.seek(direction * self._timeline.length_s / _LEAPS)

    def ask_where(self) -> None:
        self.app.say("")
        self._destination = ""

    def step_host(self, step: int) -> None:
        hosts, here = self._timeline.hosts, self._player.moment
        host = hosts[(hosts.index(here.host) + step) % len(hosts)]
        self._player.go(self._timeline.nearest(here.position_s, host))

    def step_event(self, direction: int) -> None:
        moment = self._timeline.event_beside(self._player.moment.row, direction)
        if moment is None:
            self.app.say(f"There is no {'later' if direction > 0 else 'earlier'} event.")
            return
        self._jump(moment)
        for event in self.node.snapshot.events[:1]:
            others = len(self.node.snapshot.events) - 1
            where = "" if event.gpu_index is None else f"GPU {event.gpu_index}: "
            self.app.say(where + event.text + (f" (and {others} more: e lists them)" if others else ""))
            self._select(event.gpu_index)

    def find_peak(self, of_selected: bool) -> None:
        gpu = (self._player.moment.host, self.gpu.index) if of_selected and self.gpu else None
        self._player.playing = False
        self.app.say("Looking for the memory peak…")
        asyncio.get_running_loop().call_later(_TO_DRAW_S, self.app.post, self._go_to_peak, gpu)

    def _go_to_peak(self, gpu: tuple[str, int] | None) -> None:
        peak = self._timeline.memory_peak(gpu)
        if peak is None:
            self.app.say("This file has no readings of memory.")
            return
        self._timeline.refresh()
        self._jump(peak.moment)
        self._select(peak.gpu_index)
        self.app.say(f"Memory peak: {format_reading(peak.memory_mib, 'MiB')} on GPU {peak.gpu_index}.")

    def _jump(self, moment: Moment | None) -> None:
        self.app.say("")
        self._player.playing = False
        self._player.go(moment)

    def _select(self, gpu_index: int | None) -> None:
        if gpu_index is not None:
            self.select_gpu(gpu_index)
