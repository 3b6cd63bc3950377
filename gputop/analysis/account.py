"""What `gputop why` says about a job: its diagnosis, with its Python stacks where we have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gputop import states
from gputop.analysis import stacks
from gputop.analysis.diagnosis import (
    Condition,
    Diagnosis,
    Verdict,
    Worker,
    clause,
    diagnose_workers,
    gone_clause,
    gone_ranks_of,
    some_wait,
    workers_of,
)
from gputop.analysis.jobs import Job, jobs
from gputop.analysis.stacks import LineShare, Stack
from gputop.formatting.processes import name_everyone, name_processes
from gputop.formatting.secrets import mask
from gputop.model import Gpu, Process

_STARVED_SHARE = 0.25  # a loader that keeps up costs a few percent of each step
_UNEVEN_SHARE = 0.2  # sampling alone puts ranks up to this far apart
_POLLING_SHARE = 0.5  # a loop that polls is mostly, but not always, on one line
_STILL_SHARE = 0.99  # a thread that wakes only to look at a file or a queue leaves its line for less
_NEARLY_STILL_SHARE = 0.9  # chance does not put a rank this far from the others of its loop
_TOP_LINES = 5


class Obstacle(NamedTuple):
    """Why some stacks are missing. `text` is one line, with the remedy."""

    text: str
    sudo_would_help: bool = False


@dataclass(frozen=True)
class Observation:
    """All that one look at a job found."""

    job_key: str
    label: str | None
    pids: tuple[int, ...]
    workers: tuple[Worker, ...]
    gone_ranks: tuple[int, ...] = ()
    loaders: tuple[Process, ...] = ()
    samples: Mapping[int, Sequence[Stack]] = field(default_factory=dict)  # of each main thread, by PID
    seconds: float = 0.0
    obstacle: Obstacle | None = None
    woken: frozenset[int] = frozenset()  # the PIDs whose main thread did not stay blocked throughout

    @property
    def sudo_would_help(self) -> bool:
        return self.obstacle is not None and self.obstacle.sudo_would_help

    def samples_of(self, worker: Worker) -> Sequence[Stack]:
        return self.samples.get(worker.process.pid, ())

    def has_stacks(self, worker: Worker) -> bool:
        """One sample is too few, since it may be torn."""
        return len(self.samples_of(worker)) > 1

    def may_move(self, worker: Worker) -> bool:
        """Whether it may be at work between the samples, even if they all found it on one line."""
        is_held = worker.condition in (Condition.WAITS, Condition.STOPPED)
        return worker.process.pid in self.woken and not is_held


class StackGroup(NamedTuple):
    """The processes that are in one place. Those that run are where they were seen most."""

    workers: tuple[Worker, ...]
    stack: Stack
    is_running: bool

    @property
    def processes(self) -> tuple[Process, ...]:
        return tuple(worker.process for worker in self.workers)


class Profile(NamedTuple):
    """Where the time of a running job goes. Shares are from 0 to 1, over all its ranks."""

    data_share: float
    lines: tuple[LineShare, ...]
    loader_lines: tuple[LineShare, ...]


class Account(NamedTuple):
    """What we say about one job. The groups that differ come first."""

    observation: Observation
    diagnosis: Diagnosis
    groups: tuple[StackGroup, ...] = ()
    profile: Profile | None = None

    def with_obstacle(self, text: str) -> "Account":
        return self._replace(observation=replace(self.observation, obstacle=Obstacle(text)))


def job_of(pid: int, gpus: Sequence[Gpu]) -> Job | None:
    """The job that has this process on a GPU."""
    return next((job for job in jobs(gpus) if any(one.process.pid == pid for one in job.placements)), None)


def living_pid(job: Job) -> int:
    """The PID by which to look the job up. The driver may still list a rank that has ended."""
    processes = (member.process for member in job.members)
    return next((one for one in processes if Worker(one).condition is not Condition.GONE), job.first).pid


def observe_readings(job: Job, gpus: Sequence[Gpu]) -> Observation:
    """What an analysed snapshot alone shows of one of its jobs."""
    workers = workers_of(job)
    pids = tuple(member.process.pid for member in job.members)
    return Observation(job.key, job.name and mask(job.name), pids, tuple(workers), gone_ranks_of(job, gpus))


def explain(seen: Observation) -> Account:
    readings = diagnose_workers(seen.workers, seen.gone_ranks)
    read = [worker for worker in seen.workers if seen.has_stacks(worker)]
    if not read:
        return Account(seen, readings)
    groups = _groups(seen, read)
    still = [group for group in groups if not group.is_running]
    if readings.verdict == Verdict.STOPPED:
        return Account(seen, readings, _odd_first(groups, readings))
    is_fetching = all(stacks.is_getting_data(group.stack) for group in still)
    if not still or (is_fetching and len(still) == len(groups) and not _has_stall(seen)):
        profile = _profile(seen, read)
        diagnosis = _of_a_profile(seen, read, profile, readings)
        return Account(seen, diagnosis, _odd_first(groups, diagnosis), profile)
    diagnosis = _of_places(seen, groups, readings)
    fetching = [worker for group in still if stacks.is_getting_data(group.stack) for worker in group.workers]
    return Account(
        seen, diagnosis, _odd_first(groups, diagnosis), _profile(seen, fetching) if fetching else None
    )


def needs_a_longer_look(account: Account) -> bool:
    """Whether the job may move. A moment shows where a stuck job is, but gives no shares for a slow one."""
    seen, groups = account.observation, account.groups
    if not groups or _has_stall(seen) or account.diagnosis.verdict == Verdict.STOPPED:
        return False
    if account.profile is not None or any(group.is_running for group in groups):
        return True
    return all(seen.may_move(worker) for group in groups for worker in group.workers)


def _has_stall(seen: Observation) -> bool:
    return any(map(_is_surely_stalled, seen.workers))


def _is_surely_stalled(worker: Worker) -> bool:
    return worker.condition is Condition.WAITS and not (worker.gpu and worker.gpu.state_unconfirmed)


def _groups(seen: Observation, read: Sequence[Worker]) -> list[StackGroup]:
    found: dict[tuple[Stack, bool, bool], list[Worker]] = {}
    for worker, (stack, share) in zip(read, _usual_stacks(seen, read), strict=True):
        is_stopped = worker.condition is Condition.STOPPED  # it differs, even on the line where others wait
        found.setdefault((stack, not _is_still(seen, worker, share), is_stopped), []).append(worker)
    return [StackGroup(tuple(workers), stack, running) for (stack, running, _), workers in found.items()]


def _usual_stacks(seen: Observation, read: Sequence[Worker]) -> list[tuple[Stack, float]]:
    """The most common stack of each, and its share.

    Those that wake, and are nearly always in the same place, get their mean share: chance decides which of
    them are seen elsewhere.
    """
    usual = [stacks.usual_stack(seen.samples_of(worker)) for worker in read]
    alike: dict[Stack, dict[int, float]] = {}
    for n, (stack, share) in enumerate(usual):
        if share >= _NEARLY_STILL_SHARE and seen.may_move(read[n]):
            alike.setdefault(stack, {})[n] = share
    for stack, shares in alike.items():
        for n in shares:
            usual[n] = stack, sum(shares.values()) / len(shares)
    return usual


def _is_still(seen: Observation, worker: Worker, share: float) -> bool:
    """Whether it waits in one place. One long call on the CPU, or on the GPU, is on one line too."""
    if _is_surely_stalled(worker):
        return share >= _POLLING_SHARE
    if worker.condition in (Condition.WAITS, Condition.STOPPED):
        return share >= _STILL_SHARE
    never_waited = worker.process.status == "running" and not seen.may_move(worker)
    is_busy = never_waited or worker.condition in (Condition.WORKS, Condition.ON_CPU)
    return share >= _STILL_SHARE and not is_busy


def _odd_first(groups: Sequence[StackGroup], diagnosis: Diagnosis) -> tuple[StackGroup, ...]:
    def order(group: StackGroup) -> tuple[bool, int]:
        return not any(process in diagnosis.odd for process in group.processes), len(group.workers)

    return tuple(sorted(groups, key=order))


def _of_places(seen: Observation, groups: Sequence[StackGroup], readings: Diagnosis) -> Diagnosis:
    """The diagnosis of a job of which at least one process stays where it is."""
    living = [worker.process for worker in seen.workers if worker.condition is not Condition.GONE]
    ended = [worker.process for worker in seen.workers if worker.condition is Condition.GONE]
    unread = [one for one in living if not any(one in group.processes for group in groups)]
    still = [group for group in groups if not group.is_running]
    usual = max(still, key=lambda group: len(group.workers))
    total = len(seen.workers) + len(seen.gone_ranks)
    tail = [gone_clause(seen.gone_ranks)] if seen.gone_ranks else []
    tail += [clause(ended, Condition.GONE)] if ended else []
    tail += [f"no stack from {name_processes(unread)}"] if unread else []
    if len(groups) == 1 and not ended and not seen.gone_ranks:
        return _of_one_place(usual, total, tail, readings)

    if 2 * len(usual.workers) <= len(living):
        spinning = [group for group in still if any(w.condition is Condition.WAITS for w in group.workers)]
        if len(spinning) != 1 or not readings.odd:
            clauses = [*map(_is_in, groups), *tail, "they differ, and there is no majority"]
            return Diagnosis(
                Verdict.RANKS_DIFFER, "; ".join(clauses), (*readings.odd, *ended), seen.gone_ranks
            )
        usual = spinning[0]
        tail.append("there is no majority, so this goes by which GPUs are stalled")
    others = [group for group in groups if group is not usual]
    odd = (*(one for group in others for one in group.processes), *ended)
    waits = f"{some_wait(usual.processes, total)} in {stacks.describe_place(usual.stack)}"
    return Diagnosis(
        Verdict.RANKS_DIFFER, "; ".join([waits, *map(_differs, others), *tail]), odd, seen.gone_ranks
    )


def _of_one_place(group: StackGroup, total: int, tail: list[str], readings: Diagnosis) -> Diagnosis:
    place = stacks.describe_place(group.stack)
    if readings.odd:
        return readings._replace(text="; ".join([readings.text, _is_in(group), *tail]))
    if total == 1:
        gpu = group.workers[0].gpu
        is_idle = gpu.state == states.PARKED if gpu else not any(frame.is_own for frame in group.stack)
        if is_idle:
            return Diagnosis(Verdict.IDLE, f"idle in {place}")
        return Diagnosis(Verdict.WAITING, f"waits in {place}")
    if tail:
        return Diagnosis(
            Verdict.WAITING, "; ".join([f"{some_wait(group.processes, total)} in {place}", *tail])
        )
    text = f"{name_everyone(group.processes)} wait in {place}; their stacks agree, so none here stands out"
    return Diagnosis(Verdict.WAITING, text)


def _differs(group: StackGroup) -> str:
    verbs = "differ: they are" if len(group.workers) > 1 else "differs: it is"
    return f"{name_processes(group.processes)} {verbs} {_doing(group)}"


def _is_in(group: StackGroup) -> str:
    return f"{name_processes(group.processes)} {'are' if len(group.workers) > 1 else 'is'} {_doing(group)}"


def _doing(group: StackGroup) -> str:
    if not group.stack:
        return "running"
    return f"{'running, often ' if group.is_running else ''}in {stacks.describe_place(group.stack)}"


def _profile(seen: Observation, read: Sequence[Worker]) -> Profile:
    samples = [stack for worker in read for stack in seen.samples_of(worker)]
    parents = {worker.process.pid for worker in read}
    # Under a fork server, a loader's parent is not its rank.
    loaders = [one for one in seen.loaders if one.parent_pid in parents] or seen.loaders
    of_loaders = stacks.in_worker_loop(stack for one in loaders for stack in seen.samples.get(one.pid, ()))
    return Profile(
        stacks.data_share(samples),
        stacks.top_lines(samples, _TOP_LINES),
        stacks.top_lines(of_loaders, _TOP_LINES),
    )


def _of_a_profile(
    seen: Observation, read: Sequence[Worker], profile: Profile, readings: Diagnosis
) -> Diagnosis:
    if _has_stall(seen):
        return readings
    # Beside a busy GPU the wait overlaps with queued kernels, and costs nothing.
    shares = {
        worker.process: stacks.data_share(seen.samples_of(worker))
        for worker in read
        if not (worker.gpu and worker.gpu.state == states.BUSY)
    }
    if shares and (most := max(shares.values())) >= _STARVED_SHARE:
        if most - profile.data_share < _UNEVEN_SHARE:
            text = f"waits for its DataLoader {profile.data_share:.0%} of the time"
        else:
            slowest = max(shares, key=shares.__getitem__)
            text = f"{name_processes([slowest])} waits for its DataLoader {most:.0%} of the time"
        return Diagnosis(Verdict.WAITING_FOR_DATA, text)
    has_data_loader = seen.loaders or profile.data_share
    if readings.verdict == Verdict.WAITING_FOR_DATA and not has_data_loader:
        return readings  # it gets its data in a way that we cannot see on a stack
    if any(worker.gpu and worker.gpu.state == states.LIGHT for worker in read):
        return Diagnosis(Verdict.WORKING, "working lightly, and not held up by a DataLoader")
    return Diagnosis(Verdict.WORKING, "working")
