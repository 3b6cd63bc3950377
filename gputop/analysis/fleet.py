"""Jobs that span nodes: when one stalls, which member is the rest waiting for?"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gputop import states
from gputop.analysis.holders import slurm_id
from gputop.formatting.text import short_command
from gputop.model import Gpu, Process, Snapshot

# A member that left longer than this before the stall began did not cause it.
_RELATED_S = 600
_RANK = re.compile(r"\s--?(?:[a-z]+[-_])?rank[= ]\d+")
_ODD_STATES = {
    states.LOST: "is lost",
    states.FAULT: "has a fault",
    states.PARKED: "is idle",
    states.ALLOCATED: "is idle",
    states.FREE: "is idle",
}


class LastJobs(NamedTuple):
    """The jobs that a GPU last ran, and when they were last seen there."""

    jobs: tuple[str, ...]
    seen_at: float


LastJobsByGpu = Mapping[int, LastJobs]  # by GPU index


class OddMember(NamedTuple):
    """The GPUs of one host that differ from the rest of a stalled job."""

    job: str
    host: str
    gpu_indices: tuple[int, ...]
    difference: str  # such as "is lost"
    stalled_gpus: int  # how many of the job's GPUs wait


def last_jobs_after(before: LastJobsByGpu, snapshot: Snapshot) -> LastJobsByGpu:
    """Each GPU's last jobs. They are kept, as a dead worker, a lost GPU or a down node lists no process."""
    now = {gpu.index: LastJobs(jobs, snapshot.time) for gpu in snapshot.gpus if (jobs := _jobs(gpu))}
    return {**before, **now}


def odd_members(nodes: Mapping[str, Snapshot], last_jobs: Mapping[str, LastJobsByGpu]) -> list[OddMember]:
    """The lost, faulty, idle or unreachable members of stalled jobs that span nodes. Both are by host."""
    stalls: dict[str, list[float]] = defaultdict(list)
    for node in nodes.values():
        for gpu in node.gpus:
            if gpu.state == states.STALLED:
                for job in _jobs(gpu):
                    stalls[job].append(gpu.state_since or node.time)
    if not stalls:
        return []
    earliest = {job: min(times) - _RELATED_S for job, times in stalls.items()}
    members: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for host in nodes:
        for index, last in last_jobs.get(host, {}).items():
            for job in last.jobs:
                if job in earliest and last.seen_at >= earliest[job]:
                    members[job][host].add(index)
    return [
        OddMember(job, host, indices, difference, len(stalls[job]))
        for job, hosts in members.items()
        if len(hosts) > 1
        for host, difference, indices in _differences(hosts, nodes)
    ]


def _differences(
    members: Mapping[str, set[int]], nodes: Mapping[str, Snapshot]
) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    sizes = Counter(map(len, members.values()))
    usual_size = max(sizes, key=lambda size: (sizes[size], size))
    for host, indices in members.items():
        node = nodes[host]
        if node.error:
            yield host, "is down", ()
            continue
        gpus = [gpu for gpu in node.gpus if gpu.index in indices]
        gpus += _unseen_members(node, indices, usual_size - len(indices))
        by_difference = defaultdict(list)
        for gpu in gpus:
            if gpu.state in _ODD_STATES:
                by_difference[_ODD_STATES[gpu.state]].append(gpu.index)
        for difference, odd in by_difference.items():
            yield host, difference, tuple(sorted(odd))


def _unseen_members(node: Snapshot, members: set[int], missing: int) -> list[Gpu]:
    """The empty GPUs that would make up the number, where a job has fewer than on its other nodes."""
    if missing <= 0:
        return []
    empty = [gpu for gpu in node.gpus if gpu.index not in members and not _jobs(gpu)]
    broken = [gpu for gpu in empty if gpu.state in (states.LOST, states.FAULT)]
    return broken or (empty if len(empty) == missing else [])


def _jobs(gpu: Gpu) -> tuple[str, ...]:
    return tuple({job: None for process in gpu.processes if (job := _name_across_hosts(process))})


def _name_across_hosts(process: Process) -> str | None:
    """What the members of one job have in common. A container's or a pod's name differs on each node."""
    if (number := slurm_id(process)) is not None:
        return f"slurm:{number}"
    if process.command and process.kind != "graphics":
        return _without_rank(process.user, process.command)
    return process.job


@functools.lru_cache(maxsize=4096)
def _without_rank(user: str | None, command: str) -> str:
    shared = _RANK.sub("", short_command(command))
    return f"{user}'s {shared}" if user else shared
