"""Which Slurm job and step a process is in, by what /proc says."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gputop.sources.local.pci import read_text
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.jobs import slurm_job
from gputop.sources.local.proc.nodes import ProcessNode

CGROUPS = "/sys/fs/cgroup"
_STEP = re.compile(rb"slurm[^\n]*/step_(\w+)")
# From Slurm 26.05 a job's cgroup is named by its SLUID, from which its number does not follow.
_BY_SLUID = re.compile(rb":(/[^\n]*slurmstepd\.scope/(s[0-9A-Z]+)/step_[^/\n]+)")
_TITLE = re.compile(r"slurmstepd: \[(\d{1,20})\.(\w+)")


class SlurmStep(NamedTuple):
    """Where in Slurm a process runs."""

    job: str | None  # slurm:NUMBER, as `Process.job` has it
    key: str  # the same for all of the job's processes, even for one whose `job` is unknown
    step: str | None


def slurm_step(node: ProcessNode) -> SlurmStep | None:
    """The cgroup wins, then the step's daemon, and only then the environment, which only its owner reads."""
    by_sluid = _BY_SLUID.search(node.cgroups)
    title = next(filter(None, map(_TITLE.match, _daemons(node, by_sluid))), None)
    job = slurm_job(node.cgroups, {b"SLURM_JOB_ID": title[1].encode()} if title else node.environment or {})
    key = f"slurm:{by_sluid[2].decode()}" if by_sluid else job
    if key is None:
        return None
    if in_cgroup := _STEP.search(node.cgroups):
        return SlurmStep(job, key, in_cgroup[1].decode())
    return SlurmStep(job, key, title[2] if title else node.variable("SLURM_STEP_ID"))


def is_step_daemon(node: ProcessNode) -> bool:
    return _TITLE.match(node.command or "") is not None


def named_by_environment(node: ProcessNode, job: str | None) -> dict[str, str | None]:
    """`slurm_id` and `job_name`, until the controller gives them. A bare number could be a whole array's."""
    number = node.variable("SLURM_JOB_ID") or node.variable("SLURM_JOBID")
    if job != f"slurm:{number}" or node.variable("SLURM_HET_SIZE"):
        return {"slurm_id": None, "job_name": None}
    array, task = (node.variable(f"SLURM_ARRAY_{name}_ID") or "" for name in ("JOB", "TASK"))
    slurm_id = f"{array}_{task}" if array.isdecimal() and task.isdecimal() else number
    return {"slurm_id": slurm_id, "job_name": node.variable("SLURM_JOB_NAME")}


def _daemons(node: ProcessNode, by_sluid: re.Match[bytes] | None) -> Iterator[str]:
    """The command lines that may be its slurmstepd's. An orphan's is found beside it in the step's cgroup."""
    yield from (one.command for one in node.lineage() if one.uid == 0 and one.command)
    if by_sluid:
        pids = read_text(f"{CGROUPS}{by_sluid[1].decode(errors='replace')}/slurm/cgroup.procs") or ""
        yield from (procfs.command(int(pid)) or "" for pid in pids.split())
