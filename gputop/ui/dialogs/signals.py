"""The question before a signal. Its list is fixed when it opens, so moving rows cannot change it."""

from collections.abc import Sequence

from gputop.errors import GputopError
from gputop.formatting.text import count
from gputop.model import Gpu, Process
from gputop.sources import HostSource
from gputop.ui import keys, theme
from gputop.ui.dialogs.dialog import Question
from gputop.ui.lines import Line, clip, wrap
from gputop.ui.view import moved
from gputop.ui.widgets.process_table import fitted_name, name_of

_SIGNALS = (("TERM", 15, "asks it to end"), ("INT", 2, "as Ctrl-C does"), ("KILL", 9, "ends it at once"))


def _job(process: Process) -> str | None:
    """Only Slurm or a container proves it: two unrelated servers can have one command line."""
    return process.job


class SignalQuestion(Question):
    bindings = keys.SIGNAL_QUESTION

    def __init__(
        self, source: HostSource, gpus: Sequence[Gpu], user: str | None, chosen: Sequence[Process]
    ) -> None:
        self._source, self._user, self._chosen = source, user, list(chosen)
        jobs, pids = {job for job in map(_job, chosen) if job}, {process.pid for process in chosen}
        mates = {p.pid: p for gpu in gpus for p in gpu.processes if _job(p) in jobs and p.pid not in pids}
        self._jobs, self._mates = clip(", ".join(sorted(jobs)), 80), list(mates.values())
        self._whole_job = False
        self._signal = 0
        self._top = self._rows = 0

    def _targets(self) -> list[Process]:
        return self._chosen + self._mates * self._whole_job

    def allows(self, key: keys.Key) -> bool:
        if key.action == "move":
            return len(self._targets()) > self._rows
        return key.action != "toggle_job" or bool(self._mates)

    def title(self) -> str:
        return f"Send {_SIGNALS[self._signal][0]} to {count(len(self._targets()), 'process')}?"

    def body(self, width: int, rows: int) -> list[Line]:
        choice: Line = []
        for number, (name, _, _) in enumerate(_SIGNALS):
            choice += [
                (f" {name} ", theme.SELECTED if number == self._signal else theme.PLAIN),
                (" ", theme.PLAIN),
            ]
        below = [[], [*choice, (_SIGNALS[self._signal][2], theme.FAINT)]]
        if self._mates:
            more = f"{count(len(self._mates), 'more GPU process')} of {self._jobs}"
            below += wrap(f"[{'x' if self._whole_job else ' '}] The whole job: {more}", width)
        below += self.prompt()
        targets = self._targets()
        self._rows = max(rows - len(below) - 1, 1)
        self._top = max(0, min(self._top, len(targets) - self._rows))
        lines = [self._row(process, width) for process in targets[self._top : self._top + self._rows]]
        if len(targets) > self._rows:
            lines += wrap(f"{self._top + 1}-{self._top + self._rows} of {len(targets)}", width, theme.WARNING)
        return lines + below

    def _row(self, process: Process, width: int) -> Line:
        start = f"{process.pid:>7}  {process.user or 'unknown user'}  "
        pen = theme.WARNING if self._is_anothers(process) else theme.PLAIN
        return [(start, pen), (fitted_name(name_of(process), max(width - len(start), 1)), theme.PLAIN)]

    def _is_anothers(self, process: Process) -> bool:
        return process.user is None or process.user != self._user

    def needs_yes(self) -> bool:
        return any(map(self._is_anothers, self._targets()))

    def move(self, step: int) -> None:
        self._top = moved(self._top, step, self._rows, len(self._targets()))

    def step_signal(self, step: int) -> None:
        self._signal = (self._signal + step) % len(_SIGNALS)

    def toggle_job(self) -> None:
        self._whole_job ^= True
        self._answer = ""  # a yes was for the list as it stood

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
