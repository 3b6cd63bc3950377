"""The question that comes before a GPU is changed."""

from collections.abc import Callable, Sequence

from textual.app import ComposeResult

from gputop.analysis.availability import job_processes
from gputop.analysis.neighbours import others_processes, unlisted_user
from gputop.control.settings import Settings
from gputop.formatting.locks import describe, describe_lock
from gputop.formatting.text import count, short_name
from gputop.formatting.units import format_time
from gputop.model import Gpu
from gputop.ui import theme
from gputop.ui.dialogs.dialog import Paragraphs, Question, process_line
from gputop.ui.dialogs.sudo import sudo_is_at_hand
from gputop.ui.holdings import Holdings
from gputop.ui.lines import Line, wrap

_MOST_ROWS_OF_PROCESSES = 5
_QUESTIONS_OWN_ROWS = 8  # its border, answer and keys, and the two lines at the foot of the page


def name_gpus(gpus: Sequence[Gpu]) -> str:
    return ("GPU " if len(gpus) == 1 else "GPUs ") + ",".join(str(gpu.index) for gpu in gpus)


def name_cards(gpus: Sequence[Gpu]) -> str:
    names = {short_name(gpu.name) for gpu in gpus if gpu.name}
    return name_gpus(gpus) + (f", {names.pop()}" if len(names) == 1 else "")


def ending_lines(holdings: Holdings, expiry_s: float | None, how_to_expire: str, width: int) -> list[Line]:
    """When the lock will end, and that it may be made through sudo."""
    from gputop.jobs.terminals import own_multiplexer  # psutil, which the first frame need not wait for

    multiplexer, pen = own_multiplexer(), theme.FAINT
    expiry = f"in {format_time(expiry_s)}, or " if expiry_s else ""
    if not multiplexer:
        text = f"Everything is put back {expiry}when you quit or the connection drops."
    elif expiry:
        text = f"Everything is put back {expiry}when you quit."
    else:
        text = f"Inside {multiplexer} a lock outlives your connection. {how_to_expire}"
        pen = theme.WARNING
    may_use_sudo = not holdings.node.snapshot.demo and sudo_is_at_hand()
    sudo = "If it needs root, the controller alone is started through sudo." if may_use_sudo else ""
    return [*wrap(text, width, pen), *wrap(sudo, width, theme.FAINT)]


def affected_lines(holdings: Holdings, gpus: Sequence[Gpu], width: int, height: int) -> list[Line]:
    """Other users' processes come first, and every owner is named. The list shrinks to fit `height`."""
    others = {process.pid: process for gpu in gpus for process in others_processes(gpu, holdings.user or "")}
    processes = list(
        (others | {process.pid: process for gpu in gpus for process in job_processes(gpu)}).values()
    )
    lines = wrap(holdings.outside_our_job(gpus) or "", width, theme.WARNING)
    if unlisted := [gpu for gpu in gpus if not gpu.processes_listed]:
        lines += wrap(
            f"No process list for {name_gpus(unlisted)}: another user may be on it.", width, theme.WARNING
        )
    for sentence in filter(None, (unlisted_user(gpu) for gpu in gpus if gpu.processes_listed)):
        lines += wrap(sentence, width, theme.WARNING)
    if not processes:
        return lines or wrap("No compute process is listed on it.", width)
    lines += wrap(f"Affects {count(len(processes), 'process')}{'' if others else ', yours'}:", width)
    rows = max(min(height - len(lines), _MOST_ROWS_OF_PROCESSES), 2)
    named = rows if len(processes) <= rows else rows - 1
    for process in processes[:named]:
        lines.append(
            [("  ", theme.PLAIN), *process_line(process, width - 2, is_anothers=process.pid in others)]
        )
    if rest := processes[named:]:
        owners = ", ".join(sorted({process.user or "an unknown user" for process in rest}))
        lines += wrap(f"and {len(rest)} more, of {owners}", width, indent="  ")
    return lines


class ChangeQuestion(Question):
    """With no `settings` yet it waits for `offer`, since asking the driver takes a moment."""

    def __init__(
        self,
        holdings: Holdings,
        gpus: Sequence[Gpu],
        apply: Callable[[Sequence[Gpu], Settings], None],
        settings: Settings | None = None,
        expiry_s: float | None = None,
    ) -> None:
        super().__init__()
        self._text = Paragraphs()
        self._holdings, self._gpus, self._apply, self._settings = holdings, gpus, apply, settings
        self._expiry_s, self._confirmed_early = expiry_s, False

    def offer(self, settings: Settings) -> None:
        self._settings = settings
        if self._confirmed_early:
            self.action_confirm()

    def fields(self) -> ComposeResult:
        self.set_title(f"Lock {name_cards(self._gpus)}")
        yield self._text

    def redraw(self) -> None:
        super().redraw()
        self._text.show(self._lines(self.text_width))

    def _lines(self, width: int) -> list[Line]:
        gpus = self._holdings.current(self._gpus)
        if self._settings is None:
            question = "Asking the driver which clocks it offers…"
        else:
            question = f"Lock {name_gpus(gpus)} at {describe(self._settings)}?"
        left = " ".join(
            f"GPU {gpu.index} is at {describe_lock(gpu.lock)}. That is put back first."
            for gpu in gpus
            if gpu.lock and gpu.lock.status == "left_behind"
        )
        above = [*wrap(question, width, theme.STRONG), *wrap(left, width, theme.LOCKED)]
        below = ending_lines(
            self._holdings, self._expiry_s, "For an expiry, use the clock dialog (c).", width
        )
        room = self.app.size.height - _QUESTIONS_OWN_ROWS - len(above) - len(below)
        return [*above, *affected_lines(self._holdings, gpus, width, room), *below]

    def needs_yes(self) -> bool:
        return self._holdings.needs_yes(self._gpus)

    def action_confirm(self) -> None:
        self._confirmed_early = self._settings is None
        if self._settings is not None:
            super().action_confirm()

    def agreed(self) -> None:
        assert self._settings
        self._apply(self._gpus, self._settings)
