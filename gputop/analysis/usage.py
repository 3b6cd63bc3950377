"""Who used what: each GPU's time and energy, split evenly among those who held it.

It takes its times and its energy from the GPU's own summary, so the rows add up to that summary.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop.analysis.accumulators import StateTimes, rounded
from gputop.analysis.energy import Energy
from gputop.analysis.holders import is_held_unseen, is_holder, job_id, slurm_id
from gputop.analysis.job_choice import JobChoice
from gputop.analysis.jobs import process_name
from gputop.formatting.secrets import mask
from gputop.model import Allocation, Gpu, Process

_MOST_HOLDINGS = 256  # of one GPU, kept in case a change of state is dated back into them


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """What one user or job used. The fields are the keys of its JSON."""

    user: str | None
    job: str | None
    gpu_seconds: float
    seconds_by_state: Mapping[str, float]
    energy_j: float | None
    memory_peak_mib: float | None  # the most at one moment, over all the GPUs of a host
    held: bool | None  # False for the time that nobody held, and None where that is unknown
    host: str | None  # of a job that cannot span hosts
    label: str | None  # what a job's first process is, or else its command


@dataclass(eq=False)
class _UsageTotals:
    """The running totals behind one row."""

    user: str | None = None
    job: str | None = None
    host: str | None = None
    label: str | None = None
    held: bool | None = True
    is_chosen: bool = False
    memory_peak_mib: float | None = None
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class _Holding(NamedTuple):
    """A time in which a GPU's holders stayed the same. It lasts until the next begins."""

    start: float
    holders: frozenset[_UsageTotals]


class Usage:
    """The accounts of all users, or of all jobs. A Summariser feeds it."""

    def __init__(self, *, by_job: bool, choice: JobChoice | None = None) -> None:
        self._by_job, self._choice = by_job, choice
        self.nobody, self.unknown = _UsageTotals(held=False), _UsageTotals(held=None)
        self._accounts: dict[Hashable, _UsageTotals] = {}
        self._gpus: dict[str, list[GpuUsage]] = {}

    def follow(self, host: str, times: StateTimes, energy: Energy) -> "GpuUsage":
        """Starts to share out one GPU's totals."""
        gpu = GpuUsage(self, host, times, energy)
        self._gpus.setdefault(host, []).append(gpu)
        return gpu

    def account_of(self, host: str, process: Process, so_far: _UsageTotals | None) -> _UsageTotals:
        """The account that a process is charged to.

        `so_far` is the account that the process had a sample ago.
        """
        if process.user is None and so_far and so_far.held:  # one that is ending loses its name first
            return so_far
        if process.user is None and not (self._by_job and (process.job or process.command)):
            return self.unknown
        if not self._by_job:
            return self._account(process.user)
        number = slurm_id(process)
        identity = process.job or process.job_key or (process.pid, process.start_time)
        key = (process.user, number or (host, process.namespace, identity))
        if key not in self._accounts:
            # A job's key can change as more is learnt of it, and it is still the same job.
            is_same = so_far and so_far.held and so_far.user == process.user
            account = self._accounts[key] = so_far if so_far and is_same else _UsageTotals(process.user)
            if number or process.job or not account.job:
                account.job, account.host = job_id(process), None if number else host
        account = self._accounts[key]
        account.label = account.label or process_name(process)
        account.is_chosen |= self._choice is not None and self._choice.has(process)
        return account

    def account_of_allocation(self, allocation: Allocation) -> _UsageTotals:
        """The account of a job that Slurm gave a GPU to. Its processes have the same one."""
        if allocation.user is None:
            return self.unknown
        account = self._account(allocation.user, allocation.job if self._by_job else None)
        account.is_chosen |= self._choice is not None and self._choice.has_slurm_id(allocation.job)
        return account

    def add_memory(self, host: str) -> None:
        """Notes what each account holds on a host, once all of a snapshot's GPUs are in."""
        gpus = self._gpus.get(host, ())
        if not any(gpu.memory_is_new for gpu in gpus):
            return
        totals: defaultdict[_UsageTotals, float] = defaultdict(float)
        for gpu in gpus:
            for account, mib in gpu.take_memory().items():
                totals[account] += mib
        for account, mib in totals.items():
            account.memory_peak_mib = max(mib, account.memory_peak_mib or 0)

    def rows(self) -> list[UsageRow]:
        """Largest first. Call it once, after the last snapshot."""
        joules: defaultdict[_UsageTotals, float] = defaultdict(float)
        for gpu in itertools.chain(*self._gpus.values()):
            for account, share in gpu.finish().items():
                joules[account] += share
        accounts = [self.nobody, self.unknown, *dict.fromkeys(self._accounts.values())]
        rows = (_row(one, joules.get(one)) for one in accounts if one.is_chosen or not self._choice)
        return sorted((row for row in rows if row.gpu_seconds), key=lambda row: -row.gpu_seconds)

    def _account(self, user: str | None, job: str | None = None) -> _UsageTotals:
        return self._accounts.get((user, job)) or self._accounts.setdefault(
            (user, job), _UsageTotals(user, job)
        )


def _row(account: _UsageTotals, joules: float | None) -> UsageRow:
    spells = sorted(account.seconds.items(), key=lambda item: -item[1])
    return UsageRow(
        user=account.user,
        job=account.job,
        gpu_seconds=rounded(sum(account.seconds.values())),
        seconds_by_state={state: rounded(seconds) for state, seconds in spells if rounded(seconds)},
        energy_j=None if joules is None else rounded(joules),
        memory_peak_mib=account.memory_peak_mib,
        held=account.held,
        host=account.host,
        label=account.label and mask(account.label),
    )


class GpuUsage:
    """Shares out one GPU's seconds by state, and its energy by both methods, until one is chosen."""

    def __init__(self, usage: Usage, host: str, times: StateTimes, energy: Energy) -> None:
        self._usage, self._host, self._times, self._energy = usage, host, times, energy
        times.on_spell = self._end_spell
        self._holdings: deque[_Holding] = deque()
        self._shared_until = self._now = 0.0
        self._listed: tuple[Process, ...] = ()
        self._by_pid: dict[int, _UsageTotals] = {}
        self._memory: dict[_UsageTotals, float] = {}
        self.memory_is_new = False
        self._counted: dict[_UsageTotals, float] = {}
        self._sampled: dict[_UsageTotals, float] = {}
        self._energy_shared = Energy()

    def add(self, gpu: Gpu, now: float) -> None:
        """Takes a sample that the GPU's times and energy have just taken."""
        self._now, before = now, self._by_pid
        if gpu.processes is not self._listed:  # a recording gives the same tuple until something changes
            self._listed = gpu.processes
            self._read_processes()
        elif before:
            return
        holders = frozenset(self._by_pid.values() or [self._holder_of_empty(gpu)])
        if not self._holdings:
            self._shared_until = now
        elif holders == self._holdings[-1].holders:
            return
        elif before and before.keys() == self._by_pid.keys() and self._is_named_late(before):
            now = self._holdings.pop().start
        else:
            self._share_energy()
        self._holdings.append(_Holding(now, holders))
        if len(self._holdings) > _MOST_HOLDINGS:
            self._end_spell(self._times.current, self._holdings[1].start, self._holdings[1].start)

    def take_memory(self) -> dict[_UsageTotals, float]:
        self.memory_is_new = False
        return self._memory

    def finish(self) -> dict[_UsageTotals, float]:
        """Shares out what is left, and returns each account's joules."""
        self._end_spell(self._times.current, self._now, self._now)
        self._share_energy()
        used = self._energy.used()
        return {} if used is None else self._counted if used.method == "counter" else self._sampled

    def _holder_of_empty(self, gpu: Gpu) -> _UsageTotals:
        if gpu.allocation:
            return self._usage.account_of_allocation(gpu.allocation)
        return self._usage.unknown if is_held_unseen(gpu) else self._usage.nobody

    def _is_named_late(self, before: dict[int, _UsageTotals]) -> bool:
        """Whether all that changed is that owners became known. They are read after the PIDs."""
        return all(before[pid] in (account, self._usage.unknown) for pid, account in self._by_pid.items())

    def _read_processes(self) -> None:
        before, self._by_pid = self._by_pid, {}
        memory: dict[_UsageTotals, float] = {}
        for process in filter(is_holder, self._listed):
            account = self._usage.account_of(self._host, process, before.get(process.pid))
            self._by_pid[process.pid] = account
            if process.memory_mib is not None:
                memory[account] = memory.get(account, 0) + process.memory_mib
            if (process.memory_peak_mib or 0) > (account.memory_peak_mib or 0):
                account.memory_peak_mib = process.memory_peak_mib
        if memory != self._memory:
            self._memory, self.memory_is_new = memory, True

    def _end_spell(self, state: str, until: float, next_from: float) -> None:
        """Shares out the time up to `until` as `state`. Any time from then to `next_from` is a gap."""
        holdings = self._holdings
        while holdings:
            end = holdings[1].start if len(holdings) > 1 else math.inf
            if (seconds := min(end, until) - max(holdings[0].start, self._shared_until)) > 0:
                for account in holdings[0].holders:
                    account.seconds[state] += seconds / len(holdings[0].holders)
            if end > until:
                break
            holdings.popleft()
        self._shared_until = max(self._shared_until, next_from)

    def _share_energy(self) -> None:
        now, then, holders = self._energy, self._energy_shared, self._holdings[-1].holders
        for shares, joules, seconds in (
            (self._counted, now.counted_j - then.counted_j, now.counted_s - then.counted_s),
            (self._sampled, now.sampled_j - then.sampled_j, now.sampled_s - then.sampled_s),
        ):
            if joules or seconds:
                for account in holders:
                    shares[account] = shares.get(account, 0) + joules / len(holders)
        self._energy_shared = now + Energy()  # a copy of the totals
