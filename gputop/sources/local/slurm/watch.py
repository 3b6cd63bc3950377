"""Keeps Slurm's allocations fresh on a thread of its own, and adds them to the GPUs of a snapshot."""

import math
import random
import threading
import time

from gputop.model import Gpu, Process, changed
from gputop.sources import SLURM_WAIT_S
from gputop.sources.local.slurm.client import NodeJobs, SlurmClient, SlurmError, SlurmJob
from gputop.sources.local.slurm.configuration import slurm_numbers
from gputop.sources.local.threads import ThreadGroup

EVERY_S = 30
SOONEST_S = 5  # when a job has come to a GPU or left one
BELIEVED_S = 120


class AllocationWatch:
    """The latest answer of Slurm's controller. Only the first `wait` can block."""

    def __init__(self, threads: ThreadGroup, first_wait_s: float) -> None:
        self._problem: str | None = "slurmctld has not answered"
        self._threads, self._client = threads, SlurmClient()
        self._answer, self._answered_at = NodeJobs({}, {}, []), -math.inf
        self._tried = threading.Event()
        self._wait_until = time.monotonic() + first_wait_s
        # A caller that does not wait is not told of a first answer that is merely on its way.
        self._quiet_until = time.monotonic() + (0 if first_wait_s else SLURM_WAIT_S)
        self._stopped, self._jobs_changed = threads.wakeup(), threads.wakeup()
        self._on_gpus: dict[str, SlurmJob | None] | None = None  # the jobs of the last snapshot's processes
        threads.start("slurm", self._run, uses_driver=False)

    def wait(self) -> None:
        """Waits for the first answer, until `first_wait_s` after the start."""
        self._tried.wait(self._wait_until - time.monotonic())

    def close(self) -> None:
        self._tried.set()
        self._client.close()

    def add_to(self, gpus: tuple[Gpu, ...]) -> tuple[tuple[Gpu, ...], str | None]:
        """Copies with `allocation`, and with each process's `slurm_id` and `job_name`.

        The second result says why the allocations are unknown, if they are.
        """
        now, problem = time.monotonic(), self._problem  # in this order, since `_run` writes in the opposite
        is_fresh, answer, before = now - self._answered_at < BELIEVED_S, self._answer, self._on_gpus
        numbers = {number for gpu in gpus for process in gpu.processes if (number := _number(process))}
        # A process may outlive its job, and keeps its name.
        jobs = self._on_gpus = {n: answer.jobs.get(n) or (before or {}).get(n) for n in numbers}
        if before is not None and before.keys() != numbers:
            self._jobs_changed.set()
        is_believed = is_fresh and not any(gpu.mig for gpu in gpus)
        numbered = slurm_numbers(gpus, answer.device_order) if is_believed else {}
        allocations = {gpu.index: answer.allocations.get(number) for number, gpu in numbered.items()}
        gpus = tuple(
            changed(
                gpu,
                allocation=allocations.get(gpu.index),
                processes=tuple(_named(process, jobs.get(_number(process))) for process in gpu.processes),
            )
            for gpu in gpus
        )
        return gpus, None if is_fresh or now < self._quiet_until else problem

    def _run(self) -> None:
        while not self._threads.stopped:
            try:
                self._answer = self._client.ask()
                self._answered_at, self._problem = time.monotonic(), None
            except SlurmError as error:
                self._problem = str(error)
            self._tried.set()
            # The nodes of a cluster often start together, and should not go on asking together.
            pause_s = EVERY_S * random.uniform(0.9, 1.1)
            self._stopped.wait(pause_s if self._problem else SOONEST_S)
            if not (self._problem or self._threads.stopped):
                self._jobs_changed.wait(pause_s - SOONEST_S)


def _number(process: Process) -> str:
    return process.job.removeprefix("slurm:") if process.job and process.job.startswith("slurm:") else ""


def _named(process: Process, job: SlurmJob | None) -> Process:
    if job is None or (process.slurm_id, process.job_name) == (job.allocation.job, job.name):
        return process
    return changed(process, slurm_id=job.allocation.job, job_name=job.name)
