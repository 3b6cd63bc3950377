"""Runs a user's command with a meter on its GPUs."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gputop.analysis.stall import JobStall
from gputop.analysis.summariser import Summariser
from gputop.analysis.summary import Summary, mask_summary
from gputop.formatting.units import format_time
from gputop.jobs.family import ProcessFamily
from gputop.jobs.launch import RunningCommand, spawn_directly
from gputop.measuring.meter import Meter
from gputop.model import Gpu, Snapshot
from gputop.selection import narrowed, select_gpus
from gputop.sources.local import list_gpus
from gputop.sources.local.memory_watch import MemoryPace
from gputop.vendors import by_vendor

if TYPE_CHECKING:
    from gputop.analysis.account import Account
    from gputop.measuring.stall_account import StallExplainer

STALLED_STATUS = 124
_LOOK_EVERY_S = 0.5
_LONGEST_START_S = 60  # after which a command with no GPU process is worth a warning
_LONGEST_DOUBT_S = 10  # after which a GPU that holds up the timeout is too


class Outcome(NamedTuple):
    """What came of one run of a command."""

    summary: Summary
    before: Snapshot
    interrupted_by: int | None  # a signal that we got, and the command with us
    problem: str | None  # why the measurement is incomplete
    timeout_was_blind: bool  # there was a stall timeout, and no GPU process for it to watch
    memory_paces: dict[int, MemoryPace]  # by GPU
    why: "Account | None" = None  # where the stall timeout ended it


class CommandRun:
    """One measured run of a command, on the main thread.

    `gpus` is the LIST to report, and `confine_to` the GPUs that the command sees.
    """

    def __init__(
        self,
        gpus: str | None,
        *,
        confine_to: Sequence[Gpu] | None = None,
        interval: float = 1.0,
        gpm: bool = True,
        vendor: str | None = None,
        use_counter: bool = True,
        stall_timeout: float | None = None,
        record: Callable[[Snapshot], None] | None = None,
    ) -> None:
        self._confine_to, self._stall_timeout = confine_to, stall_timeout
        self._family = ProcessFamily()
        self._stall = JobStall(self._family.owns)
        self._explainer = _stall_explainer() if stall_timeout else None
        self._why: Account | None = None
        self._summariser = Summariser(
            use_counter=use_counter, unbroken=True, owns=self._family.owns, own_pid=os.getpid()
        )
        # A GPU that we do not report may be the one that still works, so a timeout watches them all.
        self._only = (
            {gpu.index for gpu in select_gpus(gpus, list_gpus(vendor=vendor))}
            if gpus and stall_timeout
            else None
        )
        listeners = [self._stall.add]
        if record:
            only = ",".join(map(str, self._only)) if self._only else None
            listeners.append(lambda snapshot: record(narrowed(snapshot, only)))
        watched = None if self._only else gpus
        self._meter = Meter(
            self._summariser,
            watched,
            interval,
            gpm=gpm,
            vendor=vendor,
            with_host=record is not None,
            fresh_shares=bool(stall_timeout),  # a job is never ended on an old figure
            listeners=listeners,
        )

    def run(
        self,
        command: Sequence[str],
        warn: Callable[[str], None],
        at_end: Callable[[], None] = lambda: None,
        on_term: Callable[[Outcome], None] | None = None,
    ) -> Outcome:
        """Runs the command to its end. `at_end` is called just then, when signals are ours again.

        If the command outlives a TERM, `on_term` gets the outcome so far, which has no exit status.
        """

        def tell_so_far() -> None:
            if on_term:
                on_term(self._outcome(start_time, round(time.monotonic() - began, 4), None, signal.SIGTERM))

        try:
            start_time, began = time.time(), time.monotonic()
            spawn = self._explainer.spawn if self._explainer else spawn_directly
            job = RunningCommand(command, self._confine_to, spawn, tell_so_far)
            self._family.root = job.pid
            status = self._supervise(job, self._stall_timeout, warn) if self._stall_timeout else job.wait()
            duration_s = round(time.monotonic() - began, 4)
            at_end()
        finally:
            self._meter.stop(work_has_ended=True)
        return self._outcome(start_time, duration_s, status, job.received)

    def _outcome(
        self, start_time: float, duration_s: float, status: int | None, received: int | None
    ) -> Outcome:
        gpus = (gpu for gpu in self._meter.summary().gpus if not self._only or gpu.index in self._only)
        return Outcome(
            summary=Summary(
                start_time=start_time,
                duration_s=duration_s,
                exit_status=status,
                gpus=tuple(map(mask_summary, gpus)),
            ),
            before=self._meter.first,
            interrupted_by=received,
            problem=self._meter.problem,
            timeout_was_blind=bool(self._stall_timeout) and not self._stall.has_seen_the_job,
            memory_paces=self._meter.memory_paces,
            why=self._why,
        )

    def _supervise(self, job: RunningCommand, timeout: float, warn: Callable[[str], None]) -> int | None:
        from gputop.jobs.ending import end_processes  # psutil loads while the command runs

        for vendor in by_vendor(self._meter.first.gpus):
            if not vendor.stalls_are_known:
                warn(
                    f"--stall-timeout cannot work on {vendor.label} GPUs, where gputop does not judge stalls."
                )
        doubt_at: float | None = time.monotonic() + min(timeout, _LONGEST_START_S)
        read_at, has_warned = time.monotonic(), False
        while (status := job.wait(_LOOK_EVERY_S)) is None:
            if self._meter.problem:
                warn("measuring has failed, so --stall-timeout cannot work. The command goes on.")
                return job.wait()
            if doubt_at and time.monotonic() > doubt_at and not self._stall.has_seen_the_job:
                warn("--stall-timeout cannot work until a GPU process belongs to the command. None does yet.")
                doubt_at = None
            if not (unread := self._stall.unread):
                read_at = time.monotonic()
            elif not has_warned and time.monotonic() - read_at > _LONGEST_DOUBT_S:
                warn(f"the job may be stalled, but --stall-timeout waits until GPU {unread[0]} can be read.")
                has_warned = True
            if (stalled := self._stall.stalled) and self._stall.seconds >= timeout:
                gpu, lasted = stalled[0], format_time(self._stall.seconds)
                warn(f"ending the command: GPU {gpu.index} has been stalled for {lasted} ({gpu.reason}).")
                self._why = self._explain(gpu, warn)
                for pid in end_processes(self._family.includes):
                    warn(f"PID {pid} could not be ended. It is stuck in the driver, or another user's.")
                job.wait(_LOOK_EVERY_S)
                return STALLED_STATUS
        return status

    def _explain(self, stalled: Gpu, warn: Callable[[str], None]) -> "Account | None":
        pid = next((process.pid for process in stalled.processes if self._family.owns(process)), None)
        return (
            self._explainer.explain(pid, self._meter.latest.gpus, warn) if self._explainer and pid else None
        )


def _stall_explainer() -> "StallExplainer":
    from gputop.measuring.stall_account import StallExplainer  # only a run with a timeout pays for it

    return StallExplainer()
