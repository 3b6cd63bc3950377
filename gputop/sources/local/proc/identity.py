"""Who a process is, and which processes are in its job, whether or not they are on a GPU."""

from collections.abc import Collection
from typing import Any, NamedTuple

from gputop.formatting.text import clean
from gputop.model import Process, build
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.grouping import job_evidence, job_keys, local_ranks, rank
from gputop.sources.local.proc.jobs import job_and_container
from gputop.sources.local.proc.labels import label
from gputop.sources.local.proc.nodes import ProcessNode, ProcessNodes
from gputop.sources.local.proc.pods import pod_namespace
from gputop.sources.local.proc.programs import Role
from gputop.sources.local.proc.slurm import named_by_environment, slurm_step


class JobMember(NamedTuple):
    """One process of a job. Its `process` has what /proc says at one look, but for the user's name."""

    process: Process
    role: Role  # LAUNCHER, LOADER and so on; a rank is PLAIN, or WORKER if multiprocessing started it
    python: bool


def describe(node: ProcessNode) -> dict[str, Any]:
    """The fields of Process that last as long as the process keeps its name."""
    environment = node.environment or {}
    step = slurm_step(node)
    job, container = job_and_container(node.cgroups, environment, step.job if step else None)
    return {
        "command": node.command or clean(node.stat.name),
        "label": label(node),
        "rank": rank(node),
        **local_ranks(node),
        "job": job,
        "container": container,
        "namespace": pod_namespace(node.pid, node.cgroups, environment),
        **named_by_environment(node, job),
    }


def job_members(pid: int, on_gpus: Collection[int] = ()) -> list[JobMember]:
    """The living processes of `pid`'s job, in order of PID; none if it has ended or is hidden. May block.

    `pid` counts as being on a GPU, so its children are among them. Given the PIDs that the driver lists,
    their `job_key` is the one that a snapshot has.
    """
    reader = ProcessNodes()
    start = reader.get(pid)
    if start is None or start.stat.ended:
        return []
    alike = (other for other in procfs.pids() if procfs.leader_and_uid(other) == (other, start.uid))
    nodes = {node.pid: node for node in map(reader.get, alike) if node and not node.stat.kernel}
    nodes[pid] = start
    evidence = {other: job_evidence(node) for other, node in nodes.items() if not node.stat.ended}
    # A loader or worker stands for the program that started it.
    roots = [other for other, one in evidence.items() if one.own_key == evidence[pid].key]
    keys = job_keys(evidence, {pid, *roots, *on_gpus})
    return [_member(nodes[other], key) for other, key in sorted(keys.items()) if key == keys[pid]]


def _member(node: ProcessNode, job_key: str) -> JobMember:
    stat = node.stat
    facts = describe(node) | {"job_key": job_key, "parent_pid": stat.parent, "status": stat.status}
    process = build(Process, facts | {"pid": node.pid, "start_time": stat.start_time})
    return JobMember(process, node.program.role, node.program.python)
