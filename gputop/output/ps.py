"""The process table as text or JSON, for `gputop ps`."""

import json
from collections.abc import Iterator, Sequence

from gputop.analysis.jobs import Job, Placement, jobs, process_name, total
from gputop.codec import VERSION, to_plain
from gputop.formatting.jobs import job_text
from gputop.formatting.text import aligned, clean, number_ranges
from gputop.formatting.units import UNKNOWN, format_pid, format_time
from gputop.model import Snapshot
from gputop.output import process_text as words

_HEADINGS = ("HOST", "GPU", "PID", "USER", "JOB", "RANK", "MiB", "SM", "CPU", "CPU+", "TIME", "COMMAND")
_LEFT = ("HOST", "USER", "JOB", "COMMAND")
_OPTIONAL = ("HOST", "JOB", "RANK", "CPU+")  # shown only where some row has one
_LEAST_COMMAND = 24
_Row = dict[str, str | None]


def ps_json(snapshot: Snapshot, *, tree: bool) -> str:
    """`unlisted_gpus` are those whose processes could not be read, so that `processes` may lack some."""
    processes = [
        {"gpu_index": gpu.index, **to_plain(process)} for gpu, process in _placements(snapshot, tree=tree)
    ]
    head = {"version": VERSION, "host": snapshot.host, "time": snapshot.time, "error": snapshot.error}
    return json.dumps(head | {"unlisted_gpus": unlisted_gpus(snapshot), "processes": processes})


def unlisted_gpus(snapshot: Snapshot) -> list[int]:
    return [gpu.index for gpu in snapshot.gpus if not gpu.processes_listed]


def ps_lines(snapshots: Sequence[Snapshot], *, tree: bool, hosts: bool, width: int | None) -> list[str]:
    """A heading, and a row for each process or job. With a `width`, commands are cut to fit it."""
    rows = [
        row | {"HOST": snapshot.host if hosts else None}
        for snapshot in snapshots
        for row in (_tree(snapshot) if tree else _flat(snapshot))
    ]
    shown = [name for name in _HEADINGS if name not in _OPTIONAL or any(row[name] for row in rows)]
    if "CPU+" in shown and all(row["CPU+"] in (None, row["CPU"]) for row in rows):
        shown.remove("CPU+")
    table = [shown[:-1], *([row[name] or UNKNOWN for name in shown[:-1]] for row in rows)]
    left = [column for column, name in enumerate(shown) if name in _LEFT]
    starts = ["  ".join(cells) for cells in aligned(table, left)]
    room = width and width - len(starts[0]) - 2
    commands = ["COMMAND", *(_command(row, room) for row in rows)]
    return [f"{start}  {command}" for start, command in zip(starts, commands, strict=True)]


def _command(row: _Row, room: int | None) -> str:
    name, remark = row["COMMAND"] or "", f"  ({row['remark']})" if row["remark"] else ""
    return (name if room is None else clean(name, max(room - len(remark), _LEAST_COMMAND))) + remark


def _placements(snapshot: Snapshot, *, tree: bool) -> list[Placement]:
    if tree:
        return [placement for job in _largest_first(snapshot) for placement in job.placements]
    return [
        Placement(gpu, process)
        for gpu in snapshot.gpus
        for process in sorted(gpu.processes, key=lambda process: -(process.memory_mib or 0))
    ]


def _largest_first(snapshot: Snapshot) -> list[Job]:
    return sorted(jobs(snapshot.gpus), key=lambda job: -(job.gpu_total("memory_mib") or 0))


def _flat(snapshot: Snapshot) -> Iterator[_Row]:
    strays = {key: text for job in jobs(snapshot.gpus) for key, text in words.strays(job).items()}
    for placement in _placements(snapshot, tree=False):
        yield _member([placement], snapshot, strays.get((placement.gpu.index, placement.process.pid)))


def _tree(snapshot: Snapshot) -> Iterator[_Row]:
    for job in _largest_first(snapshot):
        if len(job.members) > 1:
            yield _job(job, snapshot)
        for member in job.members:
            remarks = words.loaders(member.process), words.strays_of(member.placements, job)
            row = _member(member.placements, snapshot, *remarks)
            if len(job.members) > 1:
                branch = "└" if member is job.members[-1] else "├"
                row["COMMAND"] = f"{branch} {words.member_name(member.process, job)}"
            yield row


def _job(job: Job, snapshot: Snapshot) -> _Row:
    ages = [words.age_s(member.process, snapshot) for member in job.members]
    return {
        "GPU": number_ranges(job.gpu_indices),
        "PID": None,
        "USER": job.first.user,
        "JOB": job_text(job.first),
        "RANK": None,
        "MiB": _figure(job.gpu_total("memory_mib")),
        "SM": _figure(job.sm_percent, "%"),
        "CPU": _figure(job.host_total("cpu_percent"), "%"),
        "CPU+": _figure(job.host_total("tree_cpu_percent"), "%"),
        "TIME": _time(max(filter(None, ages), default=None)),
        "COMMAND": job.name or words.unnamed(job.first),
        "remark": words.job_trouble(job, snapshot),
    }


def _member(placements: Sequence[Placement], snapshot: Snapshot, *remarks: str | None) -> _Row:
    process = placements[0].process
    idle = words.idle_time([one.process for one in placements], snapshot.time)
    return {
        "GPU": ",".join(dict.fromkeys(str(one.gpu.index) for one in placements)),
        "PID": format_pid(process.pid),
        "USER": process.user,
        "JOB": job_text(process),
        "RANK": _figure(process.rank),
        "MiB": _figure(total(one.process.memory_mib for one in placements)),
        "SM": _figure(process.sm_percent, "%"),
        "CPU": _figure(process.cpu_percent, "%"),
        "CPU+": _figure(process.tree_cpu_percent, "%"),
        "TIME": _time(words.age_s(process, snapshot)),
        "COMMAND": process_name(process) or words.unnamed(process),
        "remark": ", ".join(filter(None, (words.halted(process), idle and f"idle {idle}", *remarks))),
    }


def _figure(value: float | None, unit: str = "") -> str | None:
    return None if value is None else f"{value:.0f}{unit}"


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)
