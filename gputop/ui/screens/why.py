"""The page that says why a job is stuck or slow. It looks inside the job once, when it opens."""

import sys
import time

from textual.app import ComposeResult
from textual.widgets import ProgressBar

from gputop import states
from gputop.analysis.account import Account, explain, living_pid, observe_readings
from gputop.analysis.diagnosis import diagnose
from gputop.analysis.jobs import Job, job_key, job_with_key, jobs
from gputop.errors import GputopError
from gputop.formatting.units import format_time
from gputop.jobs.inspection import Inspection
from gputop.jobs.py_spy import PySpy, ask_for_sudo
from gputop.model import GROUP, gpu_key
from gputop.output.account import account_lines, account_title, obstacle_sentence
from gputop.ui import keys, theme
from gputop.ui.dialogs.sudo import sudo_is_at_hand
from gputop.ui.lines import Line, wrap
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import Scroller
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.panel import TextPanel


def job_in_question(host: ShownHost) -> Job | None:
    """The selected process's job, or else the one most in trouble: on the GPU that was chosen, or on any."""
    gpus, chosen = host.snapshot.gpus, host.gpu
    candidates = jobs(gpus)
    if selected := host.processes.selected:
        return job_with_key(job_key(selected.process), gpus)
    if chosen and host.has_chosen_gpu:
        candidates = [
            job for job in candidates if gpu_key(chosen) in (gpu_key(p.gpu) for p in job.placements)
        ]

    def urgency(job: Job) -> tuple[bool, bool, bool, float]:
        is_trouble = diagnose(job, gpus).is_trouble
        is_stuck = is_trouble and any(one.gpu.state == states.STALLED for one in job.placements)
        return is_stuck, is_trouble, job.first.user == host.user, job.gpu_total("memory_mib") or 0

    return max(candidates, key=urgency, default=None)


class WhyPage(HostPage):
    """The page of one job's account: what the readings say at once, and the stacks once they are read.

    Another host and a replay have no stacks to give, so there it follows the readings.
    """

    BINDINGS = keys.bindings(keys.LOOK_AGAIN, keys.LOOK_WITH_SUDO, keys.BACK, keys.closing(keys.WHY))
    DEFAULT_CSS = """
    WhyPage ProgressBar { padding: 0 1; }
    WhyPage Bar { width: 1fr; }
    """

    def __init__(self, host: ShownHost, job: Job) -> None:
        super().__init__(host)
        self._job, self._is_listed = job, True
        self._account = explain(observe_readings(job, host.snapshot.gpus))
        self._inspection: Inspection | None = None
        self._sudo, self._seen_at = False, time.monotonic()
        self._text = TextPanel(self._lines, "Why", classes="padded")
        self._bar = ProgressBar(total=1, show_percentage=False, show_eta=False)
        self._bar.display = False

    def body(self) -> ComposeResult:
        yield Scroller(self._text)
        yield self._bar

    def on_mount(self) -> None:
        self.action_look_again()

    def on_unmount(self) -> None:
        if self._inspection:
            self._inspection.cancel()

    def redraw(self) -> None:
        if self.host.source is None:
            self._follow_readings()
        self._text.set_titles([(f"Why: {account_title(self._account)}", theme.ACCENT)], self._when())
        super().redraw()

    def _follow_readings(self) -> None:
        gpus = self.host.snapshot.gpus
        if job := job_with_key(self._job.key, gpus):
            command = "gputop why" if job.first.kind == GROUP else f"gputop why {living_pid(job)}"
            remedy = f"stacks are read from the running job. On its host, run: {command}"
            self._account = explain(observe_readings(job, gpus)).with_obstacle(remedy)
        self._is_listed = job is not None

    def standing_fact(self, width: int) -> Line | None:
        return [(" Looking inside. The job is not paused.", theme.FAINT)] if self._inspection else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "look_with_sudo":
            return self._offers_sudo
        return action != "look_again" or (self.host.source is not None and self._inspection is None)

    @property
    def _offers_sudo(self) -> bool:
        return self._inspection is None and self._account.observation.sudo_would_help and sudo_is_at_hand()

    def _when(self) -> Line | None:
        """The page does not follow the job, so it says how old it is."""
        if self._inspection or self.host.source is None:
            return None
        return [(f"seen {format_time(time.monotonic() - self._seen_at)} ago", theme.FAINT)]

    def _lines(self, width: int) -> list[Line]:
        if not self._is_listed:
            return wrap("No GPU lists this job at this moment.", width)
        lines = account_lines(self._account, width)
        if remedy := obstacle_sentence(self._account):
            lines += [[], *wrap(remedy, width, "yellow")]
        if self._offers_sudo:
            lines += wrap("Or press S to run py-spy, and nothing else, through sudo.", width)
        return lines

    def action_look_again(self) -> None:
        source, gpus = self.host.source, self.host.live.snapshot.gpus
        if source is None:
            return
        pid = living_pid(job_with_key(self._job.key, gpus) or self._job)
        try:
            if simulated := source.simulated_account(pid, gpus):
                self._show(simulated)
            else:
                inspection = self._inspection = Inspection(pid, gpus, PySpy(sudo=self._sudo))
                self._bar.display = True
                self.refresh_bindings()
                self.app.in_background(lambda: inspection.result(self._progress), self._show, self._failed)
        except GputopError as error:
            self._failed(error)

    def _progress(self, share: float) -> None:
        """From the thread that waits."""
        self.app.post(lambda: self._bar.update(progress=share))

    def _show(self, account: Account) -> None:
        self._account, self._inspection, self._seen_at = account, None, time.monotonic()
        if self.is_attached:
            self._bar.display = False
            self.refresh_bindings()
            self.redraw()

    def _failed(self, error: GputopError) -> None:
        self._show(self._account.with_obstacle(str(error)))

    def action_look_with_sudo(self) -> None:
        self.app.in_background(lambda: ask_for_sudo(prompt=False), self._sudo_answered)

    def _sudo_answered(self, refusal: str | None) -> None:
        if not self.is_active or self._inspection:
            return
        if refusal:  # as a rule, it wants a password
            with self.app.suspend():
                print("gputop: running py-spy through sudo. Ctrl-C cancels.", file=sys.stderr)
                refusal = ask_for_sudo(prompt=True)
        if refusal:
            self.app.say(refusal, theme.ALARM)
        else:
            self._sudo = True
            self.app.say("")  # an earlier refusal
            self.action_look_again()
