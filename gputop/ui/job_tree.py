"""The rows of the process table when it shows jobs: each job, and beneath it its processes."""

from collections.abc import Container, Iterator, Sequence

from gputop.analysis.jobs import Job, JobProcess, Placement, group, job_key, total
from gputop.model import Gpu, Process, changed

_ON_EACH_GPU = ("memory_mib", "memory_peak_mib", "memory_growth_mib_s")
_ON_THE_HOST = ("cpu_percent", "tree_cpu_percent", "ram_mib")


class TreeRow(Placement):
    """A job, or one process on all its GPUs. Its `process` has the totals, for the columns to read."""

    job: Job
    placements: Sequence[Placement]  # all that it stands for
    is_job: bool
    prefix: str

    def __new__(
        cls, gpu: Gpu, process: Process, job: Job, placements: Sequence[Placement], prefix: str
    ) -> "TreeRow":
        row = tuple.__new__(cls, (gpu, process))
        row.job, row.placements, row.prefix, row.is_job = job, placements, prefix, False
        return row


def top_rows(placements: Sequence[Placement], folded: Container[str]) -> list[Placement]:
    """A row for each job. A lone process, of which there may be thousands, waits for `as_tree_row`."""
    by_job: dict[str, list[Placement]] = {}
    for placement in placements:
        by_job.setdefault(job_key(placement.process), []).append(placement)
    return [its[0] if len(its) == 1 else _top_row(group(its)[0], folded) for its in by_job.values()]


def as_tree_row(row: Placement) -> TreeRow:
    return row if isinstance(row, TreeRow) else _top_row(group([row])[0], ())


def _top_row(job: Job, folded: Container[str]) -> TreeRow:
    """A job of one process is that process's row."""
    if len(job.members) == 1:
        return _member_row(job, job.members[0], "")
    placements = job.placements
    process = changed(
        _summed(placements),
        **{field: job.host_total(field) for field in _ON_THE_HOST},
        sm_percent=job.sm_percent,
        start_time=min(filter(None, (member.process.start_time for member in job.members)), default=None),
        rank=None,
        memory_peak_mib=None,  # its processes had theirs at different times
    )
    row = TreeRow(placements[0].gpu, process, job, placements, "▸ " if job.key in folded else "▾ ")
    row.is_job = True
    return row


def with_members(rows: Sequence[Placement], folded: Container[str]) -> Iterator[Placement]:
    for row in rows:
        yield row
        if isinstance(row, TreeRow) and row.is_job and row.job.key not in folded:
            for member in row.job.members:
                yield _member_row(row.job, member, "└ " if member is row.job.members[-1] else "├ ")


def _member_row(job: Job, member: JobProcess, prefix: str) -> TreeRow:
    gpu, process, placements = member
    return TreeRow(gpu, _summed(placements) if len(placements) > 1 else process, job, placements, prefix)


def _summed(placements: Sequence[Placement]) -> Process:
    processes = [placement.process for placement in placements]
    starts = [process.idle_since for process in processes if process.idle_since is not None]
    return changed(
        processes[0],
        **{field: total(getattr(process, field) for process in processes) for field in _ON_EACH_GPU},
        idle_since=max(starts) if len(starts) == len(processes) else None,
        idle_began_earlier=all(process.idle_began_earlier for process in processes),
    )
