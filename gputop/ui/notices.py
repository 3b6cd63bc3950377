"""Tells the user when a job of theirs ends or stalls, or a GPU fails: a toast, the bell and the title."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputop import states
from gputop.analysis.alerts import Alerts
from gputop.analysis.jobs import job_key, jobs
from gputop.formatting.text import clean, number_ranges
from gputop.model import Gpu, Process, Snapshot
from gputop.output.process_text import age_s
from gputop.ui.lines import clip
from gputop.ui.process_list import name_of

if TYPE_CHECKING:
    from textual.timer import Timer

    from gputop.ui.app import GputopApp

_JOB_S = 60  # nobody waits for a process that is younger
_FAILED = (states.LOST, states.FAULT)
QUIET_S, _LONGEST_BURST_S = 2.5, 10  # a job's ranks end over a few samples
_TOAST_S, _TOAST_ROWS = 20, 4


class Notice(NamedTuple):
    """One message to the user, and whether it is bad news."""

    text: str
    alarm: bool


class NoticeFinder:
    """Chooses, among one host's alerts, those that concern the viewer. The first snapshot is not news."""

    def __init__(self) -> None:
        self._alerts = Alerts()
        self._gpus: dict[int, Gpu] = {}  # each as it was when it last listed its processes

    def add(self, snapshot: Snapshot, user: str | None) -> list[Notice]:
        alerts, before = self._alerts.add(snapshot), self._gpus
        self._gpus = before | {
            gpu.index: gpu for gpu in snapshot.gpus if not gpu.error or gpu.index not in before
        }
        now = {gpu.index: gpu for gpu in snapshot.gpus}
        notices = []
        for event in alerts:
            if event.gpu_index not in before or (gpu := now.get(event.gpu_index)) is None:
                continue
            mine = [process for process in before[gpu.index].processes if _is_job_of(user, process, snapshot)]
            if event.state in _FAILED:
                notices.append(Notice(f"GPU {gpu.index} {event.state}: {gpu.reason or gpu.error}", True))
            elif event.state == states.STALLED:
                notices += _stall_notices(mine, before.values())
            elif event.kind == "process_end":
                notices += [Notice(f"Ended: {name_of(one)}", False) for one in mine if one.pid == event.pid]
        return notices


def _stall_notices(on_the_gpu: Sequence[Process], gpus: Iterable[Gpu]) -> list[Notice]:
    """Each GPU of a job gives the same words, so they are said once. An idle neighbour is not stalled."""
    keys = {job_key(process) for process in on_the_gpu if process.idle_since is None}
    return [
        Notice(f"Stalled on GPU {number_ranges(job.gpu_indices)}: {name_of(job.first)}", True)
        for job in jobs(gpus)
        if job.key in keys
    ]


def _is_job_of(user: str | None, process: Process, host: Snapshot) -> bool:
    if user is None or process.user != user or process.kind == "graphics":
        return False
    return (age_s(process, host) or 0) >= _JOB_S


class Notifier:
    """Gathers a burst of notices into one."""

    def __init__(self, app: "GputopApp") -> None:
        self._app = app
        self._finders: dict[str, NoticeFinder] = {}
        self._burst: list[Notice] = []
        self._burst_began = 0.0
        self._timer: Timer | None = None

    def watch(self, snapshot: Snapshot, user: str | None, *, name_host: bool = False) -> None:
        if snapshot.host not in self._finders:
            self._finders[snapshot.host] = NoticeFinder()
        for text, alarm in self._finders[snapshot.host].add(snapshot, user):
            self._add(Notice(f"{snapshot.host}: {text}" if name_host else text, alarm))

    def seen(self) -> None:
        """The user has pressed a key, so the title need not call them any more."""
        if self._app.terminal:
            self._app.terminal.set_title(None)

    def _add(self, notice: Notice) -> None:
        if not self._burst:
            self._burst_began = time.monotonic()
        self._burst.append(notice)
        if time.monotonic() - self._burst_began < _LONGEST_BURST_S or not self._timer:
            if self._timer:
                self._timer.stop()
            self._timer = self._app.set_timer(QUIET_S, self._tell)

    def _tell(self) -> None:
        app, burst, self._burst = self._app, self._burst, []
        if not burst:
            return
        texts = list(dict.fromkeys(notice.text for notice in sorted(burst, key=lambda one: not one.alarm)))
        if app.config.toast:
            rows = [clip(text, 160) for text in texts[:_TOAST_ROWS]]
            if len(texts) > len(rows):
                rows.append(f"and {len(texts) - len(rows)} more")
            alarm = any(notice.alarm for notice in burst)
            app.notify(
                "\n".join(rows), severity="error" if alarm else "warning", timeout=_TOAST_S, markup=False
            )
        if app.config.bell:
            app.bell()
        if app.config.title and app.terminal:
            more = f" (+{len(texts) - 1})" if len(texts) > 1 else ""
            app.terminal.set_title(f"gputop: {clean(texts[0], 80)}{more}")
