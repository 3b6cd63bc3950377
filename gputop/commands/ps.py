"""List the processes on the GPUs: what each is, whose job it is, and the memory that it holds."""

import argparse
import time

from gputop.analysis.analyser import Analyser
from gputop.commands.shared.options import FLEET_FLAGS, SOURCE_FLAGS, add_flags
from gputop.commands.shared.source import check_gpus_found, for_user, open_source
from gputop.commands.shared.stopping import cleaning_up_on_stop
from gputop.errors import GputopError
from gputop.formatting.terminal import stdout_width, warn
from gputop.formatting.text import number_ranges
from gputop.model import Snapshot, error_cause
from gputop.output.ps import ps_json, ps_lines, unlisted_gpus
from gputop.sources import FleetSource, HostSource, Source

EXAMPLES = """\
  gputop ps                                  a row for each process on each GPU
  gputop ps --tree --user ana                one user's jobs, with their ranks
  gputop ps --json | jq '.processes[].label'
  gputop ps --ssh 'node[01-16]' | grep notebook
"""
# CPU use lies between two looks, and a process's children are found only at the second.
_PAUSES_S = (0.11, 0.25)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tree", action="store_true", help="group the processes by job, with its totals")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each host")
    add_flags(parser, *SOURCE_FLAGS, *FLEET_FLAGS)


def run(args: argparse.Namespace) -> int:
    with cleaning_up_on_stop(), open_source(args, screen_only=True) as source:
        analyser = Analyser()
        snapshots = [for_user(analyser.add(snapshot), args.user) for snapshot in _look(source)]
    check_gpus_found(snapshots, args.gpu)
    if args.json:
        lines = [ps_json(snapshot, tree=args.tree) for snapshot in snapshots]
    else:
        lines = ps_lines(
            snapshots, tree=args.tree, hosts=isinstance(source, FleetSource), width=stdout_width()
        )
    print("\n".join(lines), flush=True)
    for snapshot in snapshots:
        _say_what_is_missing(snapshot)
    return int(all(snapshot.error is not None for snapshot in snapshots))


def _look(source: Source) -> list[Snapshot]:
    """A snapshot of every host, by name."""
    if isinstance(source, HostSource):
        snapshot = source.sample()
        for pause_s in _PAUSES_S:
            if all(p.tree_cpu_percent is not None for gpu in snapshot.gpus for p in gpu.processes):
                break
            time.sleep(pause_s)
            snapshot = source.sample()
        return [snapshot]
    assert isinstance(source, FleetSource)
    hosts: dict[str, Snapshot] = {}
    for batch in source.rounds():
        hosts |= {snapshot.host: snapshot for snapshot in batch}
        if source.problem and not hosts:
            raise GputopError(source.problem)
        if source.all_reported():
            break
    if source.problem:
        warn(source.problem)
    return [hosts[name] for name in sorted(hosts)]


def _say_what_is_missing(snapshot: Snapshot) -> None:
    if snapshot.demo:
        warn("this is the demo, so the processes are simulated.")
    if snapshot.error is not None:
        warn(f"{snapshot.host} cannot be read: {error_cause(snapshot)}")
    elif unlisted := number_ranges(unlisted_gpus(snapshot)):
        warn(f"GPU {unlisted} of {snapshot.host} may run processes that are not listed. See `gputop status`.")
