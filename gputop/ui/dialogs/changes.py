"""The questions that come before a GPU is changed."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gputop.control.settings import Refusal, Settings
from gputop.control.users import affected, others_processes
from gputop.lock_text import describe
from gputop.model import Gpu
from gputop.text import count, short_name
from gputop.ui import theme
from gputop.ui.dialogs.dialog import Question
from gputop.ui.lines import Line, wrap
from gputop.ui.widgets.process_table import fitted_name, name_of

if TYPE_CHECKING:
    from gputop.ui.locking import Locking

PUT_BACK = "Everything is put back when you quit or the connection drops."
_NAMED = 4


def name_gpus(gpus: Sequence[Gpu]) -> str:
    return ("GPU " if len(gpus) == 1 else "GPUs ") + ",".join(str(gpu.index) for gpu in gpus)


def name_cards(gpus: Sequence[Gpu]) -> str:
    names = {short_name(gpu.name) for gpu in gpus if gpu.name}
    return name_gpus(gpus) + (f", {names.pop()}" if len(names) == 1 else "")


def affected_lines(gpus: Sequence[Gpu], user: str | None, width: int) -> list[Line]:
    """Other users' processes come first, and every owner is named."""
    others = {process.pid: process for gpu in gpus for process in others_processes(gpu, user or "")}
    processes = list((others | {process.pid: process for gpu in gpus for process in affected(gpu)}).values())
    lines = []
    if unlisted := [gpu for gpu in gpus if not gpu.processes_listed]:
        lines = wrap(
            f"No process list for {name_gpus(unlisted)}: another user may be on it.", width, theme.WARNING
        )
    if not processes:
        return lines or wrap("No compute process is listed on it.", width)
    lines += wrap(f"Affects {count(len(processes), 'process')}{'' if others else ', yours'}:", width)
    for process in processes[:_NAMED]:
        start = f"  {process.pid:>7}  {process.user or 'unknown user'}  "
        pen = theme.WARNING if process.pid in others else theme.PLAIN
        lines.append([(start, pen), (fitted_name(name_of(process), max(width - len(start), 1)), theme.PLAIN)])
    if rest := processes[_NAMED:]:
        owners = ", ".join(sorted({process.user or "an unknown user" for process in rest}))
        lines += wrap(f"and {len(rest)} more, of {owners}", width, indent="  ")
    return lines


class ChangeQuestion(Question):
    """With no `settings` yet it waits for `offer`, since asking the driver takes a moment."""

    def __init__(self, locking: "Locking", gpus: Sequence[Gpu], settings: Settings | None = None) -> None:
        self._locking, self._gpus, self._settings = locking, gpus, settings
        self._confirmed_early = False

    def offer(self, settings: Settings) -> None:
        self._settings = settings
        if self._confirmed_early and self in self.app.views:
            self.confirm()

    def title(self) -> str:
        return f"Lock {name_cards(self._gpus)}"

    def body(self, width: int, rows: int) -> list[Line]:
        gpus = self._locking.current(self._gpus)
        if self._settings is None:
            question = "Asking the driver which clocks it offers…"
        else:
            question = f"Lock {name_gpus(gpus)} at {describe(self._settings)}?"
        return [
            *wrap(question, width, theme.STRONG),
            *affected_lines(gpus, self._locking.user, width),
            *wrap(PUT_BACK, width, theme.FAINT),
            *self.prompt(),
        ]

    def needs_yes(self) -> bool:
        return bool(self._locking.strangers(self._gpus))

    def confirm(self) -> None:
        self._confirmed_early = self._settings is None
        if self._settings is not None:
            super().confirm()

    def agreed(self) -> None:
        assert self._settings
        self._locking.accept_strangers(self._gpus)
        self._locking.apply(self._gpus, self._settings)


class SudoQuestion(Question):
    def __init__(self, refusal: Refusal, go_ahead: Callable[[], None]) -> None:
        self._refusal, self._go_ahead = refusal, go_ahead

    def title(self) -> str:
        return "No permission"

    def body(self, width: int, rows: int) -> list[Line]:
        why = str(self._refusal)
        return [
            *wrap(why[:1].upper() + why[1:], width),
            [],
            *wrap("Start the controller, and nothing else, through sudo?", width, theme.STRONG),
            *wrap("If sudo wants your password, it asks for it itself.", width, theme.FAINT),
        ]

    def agreed(self) -> None:
        self._go_ahead()
