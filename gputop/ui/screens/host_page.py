"""A page about one host: the dashboard, or one that opens from it."""

from collections.abc import Sequence

from gputop.analysis.history import SPANS_S
from gputop.formatting.units import format_time
from gputop.model import Process
from gputop.ui import keys, theme
from gputop.ui.lines import Line
from gputop.ui.screens.page import Page
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.header import header


class HostPage(Page):
    """The base of the pages about one host. It has their header, and the keys that they share."""

    BINDINGS = keys.bindings(*keys.MOVES, keys.HELP)

    def __init__(self, host: ShownHost) -> None:
        super().__init__()
        self.host = host

    @property
    def read_only(self) -> str | None:
        """With a reason here, the footer, the help and the palette leave out the keys that change things."""
        return self.host.read_only

    def heading(self, width: int) -> list[Line]:
        host = self.host
        badges = list(host.badges)
        if host.snapshot.demo:
            badges.append("DEMO")
        if host.paused:
            badges.append("PAUSED")
        return [header(host.snapshot, badges, width, clock=host.undated(0) is None)]

    def action_step_gpu(self, step: int) -> None:
        self.host.step_gpu(step)
        self.redraw()

    def action_type_digit(self, digit: int) -> None:
        self.host.type_digit(digit)
        self.redraw()

    def action_step_span(self, step: int) -> None:
        place = max(0, min(SPANS_S.index(self.host.span_s) + step, len(SPANS_S) - 1))
        self.app.choose(span=format_time(SPANS_S[place]))
        self.app.say(f"Charts show the last {self.app.config.span}.")

    def may_change(self) -> bool:
        """If not, it says why."""
        if self.read_only:
            self.app.say(self.read_only, theme.WARNING)
        return not self.read_only

    def ask_to_signal(self, chosen: Sequence[Process]) -> None:
        from gputop.ui.dialogs.signals import SignalQuestion

        host = self.host
        if not self.may_change() or host.source is None:
            return
        if not chosen:
            self.app.say("Select a process first, with the up and down keys, or tag some with Space.")
        elif foreign := next((process for process in chosen if process.foreign), None):
            self.app.say(
                f"PID {foreign.pid} may belong to another PID namespace, so it takes no signal from here.",
                theme.WARNING,
            )
        else:
            self.app.push_screen(SignalQuestion(host.source, host.live.snapshot.gpus, host.user, chosen))
