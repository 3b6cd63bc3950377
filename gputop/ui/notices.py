"""Tells the user when a job of theirs ends or stalls, or a GPU fails: a toast, the bell and the title."""

import time
from typing import TYPE_CHECKING, NamedTuple

from gputop.formatting.text import clean
from gputop.model import Process, Snapshot, gpu_key
from gputop.ui.lines import clip
from gputop.ui.process_list import name_of

if TYPE_CHECKING:
    from textual.timer import Timer

    from gputop.ui.app import GputopApp

_JOB_S = 60  # nobody waits for a process that is younger
_FAILED = ("lost", "fault")
QUIET_S, _LONGEST_BURST_S = 2.5, 10  # a job's ranks end over a few samples
_TOAST_S, _TOAST_ROWS = 20, 4


class Notice(NamedTuple):
    text: str
    alarm: bool


class NoticeFinder:
    """Finds the notices in one host's snapshots. What was already so at the first one is not news."""

    def __init__(self) -> None:
        self._states: dict[str, str] = {}
        self._jobs: dict[int, tuple[Process, float]] = {}  # mine, by PID, and when each was last listed

    def add(self, snapshot: Snapshot, user: str | None) -> list[Notice]:
        now, notices = snapshot.time - snapshot.clock_jump_s, []
        for gpu in snapshot.gpus:
            mine = [
                process
                for process in gpu.processes
                if user and process.user == user and process.kind != "graphics"
                if process.start_time is not None and now - process.start_time >= _JOB_S
            ]
            self._jobs.update({process.pid: (process, now) for process in mine})
            state = "unknown" if gpu.state_unconfirmed else gpu.state
            before, self._states[gpu_key(gpu)] = self._states.get(gpu_key(gpu), state), state
            if state in _FAILED and before not in _FAILED:
                notices.append(Notice(f"GPU {gpu.index} {state}: {gpu.reason or gpu.error}", True))
            elif state == "stalled" and before != state and mine:
                notices.append(Notice(f"Stalled on GPU {gpu.index}: {name_of(mine[0])}", True))
        for event in snapshot.events:
            known = self._jobs.get(event.pid or 0) if event.kind == "process_end" else None
            if known and known[1] < now:  # it is on no other GPU either
                notices.append(Notice(f"Ended: {name_of(self._jobs.pop(known[0].pid)[0])}", False))
        forget_before = now - _JOB_S - 3 * (snapshot.interval_s or 0)
        self._jobs = {pid: known for pid, known in self._jobs.items() if known[1] > forget_before}
        return notices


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
            rows += [f"and {len(texts) - len(rows)} more"] * (len(texts) > len(rows))
            alarm = any(notice.alarm for notice in burst)
            app.notify(
                "\n".join(rows), severity="error" if alarm else "warning", timeout=_TOAST_S, markup=False
            )
        if app.config.bell:
            app.bell()
        if app.config.title and app.terminal:
            more = f" (+{len(texts) - 1})" * (len(texts) > 1)
            app.terminal.set_title(f"gputop: {clean(texts[0], 80)}{more}")
