"""Why a job is stuck or slow, from the readings of its GPUs and processes alone. It needs no permission."""

import enum
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.jobs import Job
from gputop.formatting.processes import name_everyone, name_processes, name_ranks, plural_noun
from gputop.formatting.text import count
from gputop.model import Gpu, Process

BUSY_CPU_PERCENT: Final = 25  # the threads that watch over a blocked process use a few percent
_PEGGED_PERCENT = 85  # of a core. A loader that keeps up sleeps for part of each step
_ONE_THREAD_PERCENT = 150  # helper threads add a little to the main thread's 100
_MOST_RANKS_ON_A_HOST = 1024  # the number comes from the process, which may claim any


class Verdict:
    """The values of `verdict` in `gputop why --json`."""

    RANKS_DIFFER: Final = "ranks_differ"
    WAITING: Final = "waiting"  # all wait in one place
    WAITING_FOR_DATA: Final = "waiting_for_data"
    STOPPED: Final = "stopped"
    WORKING: Final = "working"
    IDLE: Final = "idle"
    UNKNOWN: Final = "unknown"


class Diagnosis(NamedTuple):
    """What a job is doing, as a verdict and as a clause for people. `odd` are the processes that differ."""

    verdict: str
    text: str
    odd: tuple[Process, ...] = ()
    gone_ranks: tuple[int, ...] = ()
    brief: str | None = None  # for a row that has no room for `text`

    @property
    def odd_ranks(self) -> list[int]:
        return sorted({process.rank for process in self.odd if process.rank is not None} | {*self.gone_ranks})

    @property
    def is_trouble(self) -> bool:
        return self.verdict not in (Verdict.WORKING, Verdict.IDLE, Verdict.UNKNOWN)


class Condition(enum.Enum):
    """What the readings show of one process. A value is the words for one process, and for several."""

    STOPPED = "is stopped", "are stopped"
    GONE = "is gone", "are gone"
    GPU_LOST = "has lost its GPU", "have lost their GPUs"
    ON_DISK = "is blocked on disk", "are blocked on disk"
    IDLE = "is idle", "are idle"
    ON_CPU = "is busy on the CPU", "are busy on the CPU"
    WORKS = "is working", "are working"
    WAITS = "waits", "wait"
    UNKNOWN = "cannot be judged", "cannot be judged"


class Worker(NamedTuple):
    """One of a job's main processes, with the GPU on which it holds most, if it is on any."""

    process: Process
    gpu: Gpu | None = None

    @property
    def condition(self) -> Condition:
        process, gpu = self
        if process.status in ("zombie", "ended"):
            return Condition.GONE
        if process.status == "stopped":
            return Condition.STOPPED
        if gpu and (on_gpu := _condition_on(gpu, process)):
            return on_gpu
        if process.status == "disk_sleep":
            return Condition.ON_DISK
        if process.cpu_percent is None:
            return Condition.IDLE if gpu else Condition.UNKNOWN
        return Condition.ON_CPU if process.cpu_percent >= BUSY_CPU_PERCENT else Condition.IDLE


def _condition_on(gpu: Gpu, process: Process) -> Condition | None:
    """None if the process runs nothing on the GPU."""
    if gpu.state == states.LOST:
        return Condition.GPU_LOST
    is_shared = any(other.pid != process.pid and other.sm_percent for other in gpu.processes)
    if gpu.state == states.PARKED or (is_shared and process.sm_percent == 0):
        return None
    if gpu.state == states.STALLED:
        return Condition.WAITS
    # `hot` and `fault` hide whether the kernels work or spin.
    return Condition.WORKS if gpu.state in states.WORKING else Condition.UNKNOWN


def diagnose(job: Job, gpus: Sequence[Gpu]) -> Diagnosis:
    """The diagnosis of one job of an analysed snapshot. `gpus` are all of that snapshot's."""
    return diagnose_workers(workers_of(job), gone_ranks_of(job, gpus))


def gone_ranks_of(job: Job, gpus: Sequence[Gpu]) -> tuple[int, ...]:
    """The job's ranks that have ended, which is shown by an unused GPU for each.

    A missing rank without one may only be on a GPU that we were not shown.
    """
    ranked = [member for member in job.members if member.process.rank is not None]
    absent = absent_ranks([member.process for member in ranked])
    if len(absent) > len(gpus) - len(job.gpu_indices):
        return ()
    offsets = {member.gpu.index - (member.process.rank or 0) for member in ranked}
    if len(offsets) != 1:
        return absent
    shown = {gpu.index - min(offsets) for gpu in gpus}  # the ranks take the GPUs in order
    return tuple(rank for rank in absent if rank in shown)


def workers_of(job: Job) -> list[Worker]:
    gpus = {member.process.pid: member.gpu for member in job.members}
    return [Worker(one, gpus[one.pid]) for one in main_processes(member.process for member in job.members)]


def main_processes(processes: Iterable[Process]) -> list[Process]:
    """The ranks, without the children that inherited their numbers. Where there are no ranks, all of them."""
    everyone = list(processes)
    ranks = {process.pid: process.rank for process in everyone if process.rank is not None}
    return [p for p in everyone if p.pid in ranks and ranks.get(p.parent_pid or 0) != p.rank] or everyone


def absent_ranks(processes: Sequence[Process]) -> tuple[int, ...]:
    """The ranks that should be among these, and are not."""
    ranks = {process.rank for process in processes if process.rank is not None}
    if started := _ranks_started_here(processes):
        return tuple(rank for rank in started if rank not in ranks)
    # Several gaps may be ranks that were dealt out to the nodes in turn.
    if len(ranks) >= 3 and max(ranks) - min(ranks) == len(ranks):
        return tuple(set(range(min(ranks), max(ranks))) - ranks)
    return ()


def _ranks_started_here(processes: Sequence[Process]) -> range | None:
    """None unless all the ranks tell of the same run of numbers."""
    claims = {
        None if one.local_rank is None else (one.rank - one.local_rank, one.local_world_size)
        for one in processes
        if one.rank is not None
    }
    first, size = (claims.pop() if len(claims) == 1 else None) or (0, None)
    return range(first, first + size) if size and size <= _MOST_RANKS_ON_A_HOST and first >= 0 else None


def diagnose_workers(workers: Sequence[Worker], gone_ranks: Sequence[int] = ()) -> Diagnosis:
    """The diagnosis from their conditions.

    `gone_ranks` count only if the others wait, since ranks start and end at different times.
    """
    groups: dict[Condition, list[Process]] = {condition: [] for condition in Condition}
    for worker in workers:
        groups[worker.condition].append(worker.process)
    if groups[Condition.WAITS] and not groups[Condition.WORKS]:
        return _of_a_stall(groups, len(workers) + len(gone_ranks), gone_ranks)
    if stopped := groups[Condition.STOPPED]:
        if len(stopped) == len(workers):
            return Diagnosis(Verdict.STOPPED, "stopped")
        return Diagnosis(Verdict.STOPPED, clause(stopped, Condition.STOPPED), tuple(stopped))
    if waiting := groups[Condition.WAITS]:
        text = f"{clause(waiting, Condition.WAITS)}; {clause(groups[Condition.WORKS], Condition.WORKS)}"
        return Diagnosis(Verdict.RANKS_DIFFER, text, _minority(waiting, groups[Condition.WORKS]))
    if groups[Condition.WORKS]:
        return _of_work(workers)
    if gone := groups[Condition.GONE]:
        return Diagnosis(Verdict.UNKNOWN, clause(gone, Condition.GONE))
    if groups[Condition.UNKNOWN] or groups[Condition.GPU_LOST] or not workers:
        return Diagnosis(Verdict.UNKNOWN, "the readings do not show what it does")
    if on_disk := groups[Condition.ON_DISK]:
        return Diagnosis(Verdict.UNKNOWN, clause(on_disk, Condition.ON_DISK))  # one reading may be chance
    if groups[Condition.ON_CPU]:
        return Diagnosis(Verdict.WORKING, "busy on the CPU")
    return Diagnosis(Verdict.IDLE, "idle")


def _of_a_stall(groups: dict[Condition, list[Process]], total: int, gone_ranks: Sequence[int]) -> Diagnosis:
    waiting = groups[Condition.WAITS]
    if len(waiting) == total:
        text = f"{name_everyone(waiting)} wait" if total > 1 else "waits: its kernels spin, and do no work"
        return Diagnosis(Verdict.WAITING, text)
    others = {kind: group for kind, group in groups.items() if group and kind is not Condition.WAITS}
    clauses = [some_wait(waiting, total), *([gone_clause(gone_ranks)] if gone_ranks else [])]
    clauses += [clause(group, kind) for kind, group in others.items()]
    odd = tuple(one for kind, group in others.items() if kind is not Condition.UNKNOWN for one in group)
    verdict = Verdict.RANKS_DIFFER if odd or gone_ranks else Verdict.WAITING
    if Condition.STOPPED in others:
        verdict = Verdict.STOPPED
    return Diagnosis(verdict, "; ".join(clauses), odd, tuple(gone_ranks), clauses[1])


def _minority(some: list[Process], others: list[Process]) -> tuple[Process, ...]:
    if len(some) == len(others):
        return ()
    return tuple(some if len(some) < len(others) else others)


def _of_work(workers: Sequence[Worker]) -> Diagnosis:
    for process, gpu in workers:
        # At full utilisation a pegged main thread is only spinning in a wait for its kernels.
        if not gpu or gpu.state != states.LIGHT or gpu.utilization is None:
            continue
        if gpu.utilization < limits.LIGHT_UTILIZATION_TO_STAY and (pegged := _pegged(process)):
            whose = f"{name_processes([process])} has " if len(workers) > 1 else ""
            text = f"probably waits for data: {whose}{pegged}, GPU at {gpu.utilization:.0f}%"
            return Diagnosis(Verdict.WAITING_FOR_DATA, text, brief="waits for data?")
    return Diagnosis(Verdict.WORKING, "working")


def _pegged(process: Process) -> str | None:
    """What of a process uses all the CPU that it can, with the figure."""
    own, loaders = process.cpu_percent, round(process.loaders or 0)
    if own is None:
        return None
    if loaders and process.tree_cpu_percent is not None:
        each = (process.tree_cpu_percent - own) / loaders
        if each >= _PEGGED_PERCENT:
            return f"{count(loaders, 'loader')} at {each:.0f}% CPU"
    if own < _PEGGED_PERCENT:
        return None
    return f"{'main thread' if own <= _ONE_THREAD_PERCENT else 'main process'} at {own:.0f}% CPU"


def clause(processes: Sequence[Process], condition: Condition) -> str:
    """`rank 2 is idle`."""
    return f"{name_processes(processes)} {condition.value[len(processes) > 1]}"


def gone_clause(ranks: Sequence[int]) -> str:
    return f"{name_ranks(ranks)} {Condition.GONE.value[len(ranks) > 1]}"


def some_wait(waiting: Sequence[Process], total: int) -> str:
    """`3 of 4 ranks wait`."""
    return f"{len(waiting)} of {total} {plural_noun(waiting)} {Condition.WAITS.value[len(waiting) > 1]}"
