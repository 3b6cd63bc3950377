"""Say why a job is stuck or slow: which rank differs, on what line, and what it waits for."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Sequence

from gputop import states
from gputop.analysis.account import Account, living_pid
from gputop.analysis.analyser import Analyser
from gputop.analysis.diagnosis import diagnose, workers_of
from gputop.analysis.jobs import Job, jobs, title
from gputop.commands.shared.consent import agrees
from gputop.commands.shared.options import add_flags, checked
from gputop.commands.shared.source import open_source, warmed_up
from gputop.errors import GputopError, NoGpuError, UsageError
from gputop.formatting.terminal import wants_colour, warn
from gputop.formatting.units import UNKNOWN, whole_number
from gputop.model import Gpu
from gputop.output.account import account_json, account_text
from gputop.selection import select_gpus
from gputop.sources import HostSource

EXAMPLES = """\
  gputop why                 your jobs that are stalled or light
  gputop why 31337           the job of this process, on a GPU or not
  gputop why 31337 --sudo    where only root may read stacks
  gputop why --json | jq '.jobs[].odd_ranks'
"""
_WATCH_S, _INTERVAL_S = 2, 0.25  # one reading of a job that works in bursts shows it busy, or parked
_LARGEST_PID = 2**22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pid", nargs="?", metavar="PID", type=checked(_parse_pid), help="any process of the job"
    )
    add_flags(parser, "--gpu", "--user", "--demo", "--no-gpm", "--vendor")
    parser.add_argument("--ssh", help=argparse.SUPPRESS)  # only to say what to run instead
    parser.add_argument("--sudo", action="store_true", help="run py-spy, and nothing else, through sudo")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def _parse_pid(text: str) -> int:
    if not 1 <= (whole_number(text) or 0) <= _LARGEST_PID:
        raise UsageError(f"{text!r} is not a PID. `gputop ps` lists those on the GPUs.")
    return int(text)


def run(args: argparse.Namespace) -> int:
    if args.ssh is not None:
        raise UsageError("stacks can be read only on the job's host. Run: ssh -t HOST gputop why")
    if args.pid and (args.gpu or args.user):
        raise UsageError(
            "a PID names one job, and --gpu and --user choose among several. Give one or the other."
        )
    if sys.platform != "linux" and not args.demo:
        raise GputopError("`gputop why` reads /proc, so it needs Linux. Run it on the job's host.")
    try:
        # A job's other ranks may be on any GPU, so all are read.
        source = open_source(argparse.Namespace(**vars(args) | {"gpu": None, "interval": _INTERVAL_S}))
        assert isinstance(source, HostSource)
        with source:
            gpus, pids = _choose(source, args)
            accounts = _explain(source, pids, gpus, sudo=args.sudo)
    except NoGpuError as error:
        if not args.pid:
            raise NoGpuError(f"{error} To look inside a job all the same, give its PID.") from None
        accounts = _explain(None, [args.pid], (), sudo=args.sudo)
    if args.json:
        print(json.dumps({"version": 1, "jobs": list(map(account_json, accounts))}))
    elif accounts:
        width = shutil.get_terminal_size().columns
        print("\n\n".join(account_text(account, width, colour=wants_colour()) for account in accounts))
    else:
        print(_nothing_to_explain(args, gpus))
    return 0


def _nothing_to_explain(args: argparse.Namespace, gpus: Sequence[Gpu]) -> str:
    whose, where = f"{args.user}'s" if args.user else "your", f" on GPU {args.gpu}" if args.gpu else ""
    lines = [f"None of {whose} jobs{where} is stalled or light. To look inside any job, run: gputop why PID"]
    for job in jobs(gpus):
        if (found := diagnose(job, gpus)).is_trouble:
            lines.append(
                f"  PID {living_pid(job)}  {job.first.user or UNKNOWN}  {title(job.first)}: {found.text}"
            )
    return "\n".join(lines)


def _choose(source: HostSource, args: argparse.Namespace) -> tuple[Sequence[Gpu], list[int]]:
    """The GPUs with their states, and a process of each job to explain."""
    analyser, user, began = Analyser(), args.user or source.viewer(), None
    for snapshot in map(analyser.add, warmed_up(source)):
        gpus, began = snapshot.gpus, snapshot.monotonic_s if began is None else began
        indices = {gpu.index for gpu in select_gpus(args.gpu or "all", gpus)}
        candidates = [job for job in jobs(gpus) if indices.intersection(job.gpu_indices)]
        if not args.pid:
            candidates = [job for job in candidates if job.first.user == user]
        # A stall is steady, and the stacks will bear it out.
        is_steady = all(states.STALLED in _states(job) for job in candidates if _may_be_meant(job, args.pid))
        if is_steady or snapshot.monotonic_s - began >= _WATCH_S:
            break
    if args.pid:
        return gpus, [args.pid]
    return gpus, [living_pid(job) for job in candidates if _wants_explaining(job, gpus)]


def _may_be_meant(job: Job, pid: int | None) -> bool:
    return pid is None or any(pid in (one.process.pid, one.process.parent_pid) for one in job.placements)


def _states(job: Job) -> set[str]:
    return {worker.gpu.state for worker in workers_of(job) if worker.gpu}


def _wants_explaining(job: Job, gpus: Sequence[Gpu]) -> bool:
    is_desktop = all(one.process.kind == "graphics" for one in job.placements)
    return not is_desktop and (
        bool(_states(job) & {states.STALLED, states.LIGHT}) or diagnose(job, gpus).is_trouble
    )


def _explain(source: HostSource | None, pids: list[int], gpus: Sequence[Gpu], *, sudo: bool) -> list[Account]:
    from gputop.jobs.py_spy import find_py_spy

    if source and (simulated := [one for pid in pids if (one := source.simulated_account(pid, gpus))]):
        return simulated
    sudo = sudo and bool(pids) and os.geteuid() != 0 and find_py_spy() is not None and _get_sudo()
    accounts = _inspect(pids, gpus, sudo=sudo)
    barred = [n for n, one in enumerate(accounts) if one.observation.sudo_would_help]
    question = "Only root may read the stacks. Run py-spy, and nothing else, through sudo?"
    if barred and shutil.which("sudo") and agrees(question) and _get_sudo():
        for n, account in zip(barred, _inspect([pids[n] for n in barred], gpus, sudo=True), strict=True):
            accounts[n] = account
    return accounts


def _get_sudo() -> bool:
    from gputop.jobs.py_spy import ask_for_sudo

    if refusal := ask_for_sudo(prompt=True):
        warn(refusal)
    return not refusal


def _inspect(pids: list[int], gpus: Sequence[Gpu], *, sudo: bool) -> list[Account]:
    """Looks at all the jobs at once."""
    from gputop.jobs.inspection import Inspection
    from gputop.jobs.py_spy import PySpy
    from gputop.output.progress import progress_bar

    inspections = [Inspection(pid, gpus, PySpy(sudo=sudo)) for pid in pids]
    try:
        with progress_bar("Looking inside") as show:
            return [inspection.result(show) for inspection in inspections]
    finally:
        for inspection in inspections:
            inspection.cancel()
