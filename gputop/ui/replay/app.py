"""The app for a replay. Its keys for moving in time, and the timeline, are on every page."""

from collections.abc import Iterable

from textual.timer import Timer
from textual.widget import Widget

from gputop.config import ConfigFile
from gputop.errors import GputopError
from gputop.formatting.units import format_reading
from gputop.model import Event
from gputop.recording.timeline import Moment, Timeline
from gputop.ui import keys, theme
from gputop.ui.app import GputopApp
from gputop.ui.replay import destination
from gputop.ui.replay.bar import Bar, TimelinePanel
from gputop.ui.replay.origin import Origin
from gputop.ui.replay.player import SPEEDS, Player
from gputop.ui.replay.screen import ReplayDashboard
from gputop.ui.shown_host import ShownHost, login_name

_LEAPS = 20
_TO_DRAW_S = 0.05  # a search of many days takes seconds, so its message goes out first
_READ_ONLY = "This is a replay: nothing can be locked or signalled."


class ReplayApp(GputopApp):
    """The app that plays a recording, and has the keys that move in time."""

    BINDINGS = keys.bindings(*keys.TIMELINE)
    bar_rows = 1

    def __init__(
        self, timeline: Timeline, origin: Origin, config_file: ConfigFile, only_user: str | None
    ) -> None:
        self._timeline, self._origin = timeline, origin
        self.reading = False  # more of the past, for the charts
        self.player = Player(timeline, self._read_more)
        self._bar = Bar(self.player, timed=origin.timed, dated=origin.dated)
        self._play_timer: Timer | None = None
        host = self._host = ShownHost(self.player.node, config_file, only_user, _READ_ONLY)
        host.user, host.badges, host.undated = login_name(), ("REPLAY",), self._bar.undated
        super().__init__(ReplayDashboard(host), config_file)

    def bars(self) -> Iterable[Widget]:
        yield TimelinePanel(self._bar, self.player)

    def on_ready(self) -> None:
        if self._origin.notes:
            self.say(" ".join(self._origin.notes), theme.WARNING)
        self._play()

    def _play(self) -> None:
        if self._play_timer:
            self._play_timer.stop()
        self._play_timer = self.set_timer(self.player.play(), self._play)
        self.redraw()

    def _read_more(self) -> None:
        if not self.reading:
            self.reading = True
            self.post(self._catch_up)

    def _catch_up(self) -> None:
        if self.player.past.catch_up():
            self.reading = False
            self.player.node.history_reads += 1
        else:
            self.set_timer(0.001, lambda: self.post(self._catch_up))  # lets keys and frames in between

    def action_toggle_play(self) -> None:
        self.player.play()
        self.player.playing ^= True
        if self.player.playing and not self.player.following():
            self.player.seek(0)
        self._play()

    def action_step_sample(self, direction: int) -> None:
        self.player.playing = False
        self.player.step(direction)
        self.redraw()

    def action_step_speed(self, step: int) -> None:
        self.player.play()
        self.player.speed = SPEEDS[max(0, min(SPEEDS.index(self.player.speed) + step, len(SPEEDS) - 1))]
        self._play()

    def action_seek(self, seconds: float) -> None:
        self.player.seek(self.player.moment.position_s + seconds)
        self.redraw()

    def action_leap(self, direction: int) -> None:
        self.action_seek(direction * self._timeline.length_s / _LEAPS)

    def go_to(self, text: str) -> None:
        try:
            self._jump(destination.find(text, self._timeline, self.player.moment, dated=self._origin.dated))
        except GputopError as error:
            self.complain(error)

    def action_step_event(self, direction: int) -> None:
        moment = self._timeline.event_beside(self.player.moment.row, direction)
        if moment is None:
            self.say(f"There is no {'later' if direction > 0 else 'earlier'} event.")
            return
        self._jump(moment)
        for event in self._host.snapshot.events[:1]:
            self._show_event(event)

    def action_step_problem(self, direction: int) -> None:
        found = self.player.problems.beside(self.player.moment.row, direction)
        if found is None:
            self.say(f"There is no {'later' if direction > 0 else 'earlier'} problem.")
            return
        moment, event = found
        self._jump(moment)
        self._show_event(event)

    def _show_event(self, event: Event) -> None:
        self._host.select_number(event.gpu_index)
        where = "" if event.gpu_index is None else f"GPU {event.gpu_index}: "
        others = len(self._host.snapshot.events) - 1
        self.say(where + event.text + (f" (and {others} more: e lists them)" if others > 0 else ""))

    def action_find_peak(self, of_selected: bool) -> None:
        selected = self._host.gpu
        gpu = (self.player.moment.host, selected.index) if of_selected and selected else None
        self.player.playing = False
        self.say("Looking for the memory peak…")
        self.set_timer(_TO_DRAW_S, lambda: self._go_to_peak(gpu))

    def _go_to_peak(self, gpu: tuple[str, int] | None) -> None:
        peak = self._timeline.memory_peak(gpu)
        if peak is None:
            self.say("This file has no readings of memory.")
            return
        self._timeline.refresh()
        self._jump(peak.moment)
        self._host.select_number(peak.gpu_index)
        self.say(f"Memory peak: {format_reading(peak.memory_mib, 'MiB')} on GPU {peak.gpu_index}.")

    def _jump(self, moment: Moment | None) -> None:
        self.player.playing = False
        self.player.go(moment)
        self.say("")
