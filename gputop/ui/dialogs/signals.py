"""The question before a signal. Its list is fixed when it opens, so moving rows cannot change it."""

import signal
from collections.abc import Sequence

from textual.app import ComposeResult
from textual.widgets import Checkbox

from gputop.analysis.jobs import title
from gputop.errors import GputopError
from gputop.formatting.text import count
from gputop.model import Gpu, Process
from gputop.sources import HostSource
from gputop.ui import keys, theme
from gputop.ui.dialogs.dialog import Paragraphs, Question, process_line
from gputop.ui.lines import Line, clip
from gputop.ui.screens.page import Scroller
from gputop.ui.widgets.tick_box import TickBox

_OTHER_ROWS = 10  # of the box, besides the list
_MEANINGS = {
    "TERM": "asks it to end",
    "INT": "as Ctrl-C does",
    "KILL": "ends it at once",
    "USR1": "ends it, unless handled",
    "USR2": "ends it, unless handled",
    "STOP": "pauses; it keeps its memory",
    "CONT": "continues after STOP",
}
_SIGNALS = [
    (name, number, meaning)
    for name, meaning in _MEANINGS.items()
    if (number := getattr(signal, f"SIG{name}", None))  # the demo also runs where some are missing
]


class SignalQuestion(Question):
    """The dialog that chooses a signal, and sends it to the listed processes or their whole job."""

    BINDINGS = keys.bindings(*keys.SIGNAL_QUESTION, *(key._replace(footer="") for key in keys.MOVES))
    DEFAULT_CSS = "SignalQuestion Scroller { height: auto; margin-bottom: 1; }"

    def __init__(
        self, source: HostSource, gpus: Sequence[Gpu], user: str | None, chosen: Sequence[Process]
    ) -> None:
        super().__init__()
        self._source, self._user, self._chosen = source, user, list(chosen)
        jobs, pids = {p.job_key: title(p) for p in chosen if p.job_key}, {process.pid for process in chosen}
        mates = {p.pid: p for gpu in gpus for p in gpu.processes if p.job_key in jobs and p.pid not in pids}
        self._mates = list(mates.values())
        names = sorted({jobs[mate.job_key or ""] for mate in self._mates})
        more = f"{count(len(mates), 'more GPU process')} of {clip(', '.join(names), 80)}"
        self._whole_job = TickBox(f"The whole job: {more}")
        self._whole_job.can_focus, self._whole_job.display = False, bool(mates)
        self._signal = 0
        self._list, self._choice = Paragraphs(), Paragraphs()
        self._scroller = Scroller(self._list)

    def fields(self) -> ComposeResult:
        yield self._scroller

    def foot(self) -> ComposeResult:
        yield from (self._choice, self._whole_job, *super().foot())

    def _targets(self) -> list[Process]:
        return self._chosen + self._mates * self._whole_job.value

    def redraw(self) -> None:
        super().redraw()
        targets, (name, _, meaning) = self._targets(), _SIGNALS[self._signal]
        self.set_title(f"Send {name} to {count(len(targets), 'process')}?")
        self._list.show([self._row(process, self.text_width - 1) for process in targets])
        names = [(f" {one} ", theme.SELECTED if one == name else theme.PLAIN) for one, _, _ in _SIGNALS]
        self._choice.show([[*names, (f"  {meaning}", theme.FAINT)]])

    def on_resize(self) -> None:
        self._scroller.styles.max_height = max(self.app.size.height - _OTHER_ROWS, 1)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "toggle_job" or bool(self._mates)

    def _row(self, process: Process, width: int) -> Line:
        return process_line(process, width, is_anothers=self._is_anothers(process))

    def _is_anothers(self, process: Process) -> bool:
        return process.user is None or process.user != self._user

    def needs_yes(self) -> bool:
        return any(map(self._is_anothers, self._targets()))

    def action_move(self, step: int) -> None:
        self._scroller.move(step)

    def action_page(self, direction: int) -> None:
        self._scroller.move(direction * self._scroller.size.height)

    def action_step_signal(self, step: int) -> None:
        self._signal = (self._signal + step) % len(_SIGNALS)
        self.redraw()

    def action_toggle_job(self) -> None:
        with self.prevent(Checkbox.Changed):  # or the message could come after the next key
            self._whole_job.toggle()
        self.on_checkbox_changed()

    def on_checkbox_changed(self) -> None:
        self.answer.clear()  # a yes was for the list as it stood
        self.redraw()

    def agreed(self) -> None:
        self.app.in_background(self._send, self.app.say)

    def _send(self) -> str:
        name, number, _ = _SIGNALS[self._signal]
        targets, failures = self._targets(), []
        for process in targets:
            try:
                self._source.signal(process, number)
            except GputopError as error:
                failures.append(str(error))
        if failures:
            raise GputopError(
                f"Sent {name} to {len(targets) - len(failures)} of {len(targets)}: {' '.join(failures)}"
            )
        return f"Sent {name} to {count(len(targets), 'process')}."
