"""Print each GPU's state, figures and processes, as text or as a line of JSON for each host."""

import argparse
import select
import sys
import threading
import time
from collections.abc import Iterator

from gputop import states
from gputop.analysis.analyser import Analyser
from gputop.analysis.health_check import Check, is_in_doubt, shortfalls
from gputop.codec import to_json
from gputop.commands.shared.on_event import event_hook
from gputop.commands.shared.options import FLEET_FLAGS, SOURCE_FLAGS, ListFlag, add_flags, checked
from gputop.commands.shared.source import check_gpus_found, for_user, open_source, warmed_up
from gputop.commands.shared.stopping import cleaning_up_on_stop
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import stdout_width, wants_colour, warn
from gputop.formatting.text import clean
from gputop.formatting.units import parse_gpu_count
from gputop.model import Snapshot
from gputop.sources import FleetSource, Source

EXAMPLES = """\
  gputop status                               one line a GPU
  gputop status --json --watch | jq .gpus     one line of JSON each second
  gputop status --check || echo trouble       for cron
  gputop status --check --fail-on lost,fault --expect-gpus 8   for a Slurm health check
  gputop status --ssh 'node[01-16]' --check   a host that is down fails it too
"""
_FIRST_READINGS_S = 10  # how long a check waits for a GPU's readings
_LONGEST_CHECK_S = 180  # samples that keep being interrupted never settle a suspicion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each host")
    parser.add_argument("--watch", action="store_true", help="print again each interval, until stopped")
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit 1 if a GPU is lost, fault, hot or stalled, or gives no readings; "
        "watches a suspected stall until it is sure",
    )
    parser.add_argument(
        "--fail-on",
        metavar="STATE,...",
        action=ListFlag,
        type=checked(_check_states),
        help="with --check, only these states fail it, such as lost,fault",
    )
    parser.add_argument(
        "--expect-gpus",
        metavar="N",
        type=checked(parse_gpu_count),
        help="with --check, a host with fewer GPUs fails it",
    )
    add_flags(parser, *SOURCE_FLAGS, "--on-event", *FLEET_FLAGS)


def run(args: argparse.Namespace) -> int:
    if args.watch and args.check:
        raise UsageError("--watch never ends, so --check would have no exit status to give. Choose one.")
    if args.on_event and not args.watch:
        raise UsageError("--on-event needs --watch, since one look sees nothing happen. Add it.")
    if not args.check and (args.fail_on or args.expect_gpus):
        raise UsageError(f"{'--fail-on' if args.fail_on else '--expect-gpus'} needs --check. Add it.")
    if args.watch:
        return _watch(args)
    failing = frozenset(_states_in(args.fail_on) if args.fail_on else states.PROBLEMS)
    return print_status(
        args, as_json=args.json, check=Check(failing, args.expect_gpus) if args.check else None
    )


def _states_in(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _check_states(text: str) -> str:
    for name in _states_in(text):
        if name not in states.STATES:
            raise UsageError(
                f"there is no state {clean(name, 40)!r}. Choose from: {', '.join(states.STATES)}."
            )
    return text


def print_status(args: argparse.Namespace, *, as_json: bool = False, check: Check | None = None) -> int:
    """Prints each host once. Of `args` it needs only the shared flags."""
    with cleaning_up_on_stop(), open_source(args, screen_only=not as_json) as source:
        snapshots = _look(source, check)
    check_gpus_found(snapshots, args.gpu)
    _print([for_user(snapshot, args.user) for snapshot in snapshots], as_json)
    if problem := _problem(source):
        warn(problem)
    down = [snapshot.error is not None for snapshot in snapshots]
    if check is None:
        return int(all(down))
    unwell = any(gpu.state in check.failing for snapshot in snapshots for gpu in snapshot.gpus)
    causes = [text for snapshot in snapshots for text in shortfalls(snapshot, check)]
    for text in causes:
        warn(f"{text}, so the check fails.")
    return int(all(down) or any(down) or unwell or bool(causes))


def _look(source: Source, check: Check | None) -> list[Snapshot]:
    """The latest snapshot of every host, by name."""
    analyser, deadline = Analyser(), time.monotonic() + _LONGEST_CHECK_S
    hosts: dict[str, Snapshot] = {}
    first_at: dict[str, float] = {}
    settled: set[str] = set()  # or each host's wait could end just as another's begins
    for batch in _batches(source):
        for raw in batch:
            if raw.host in settled:
                continue
            snapshot = hosts[raw.host] = analyser.add(raw)
            is_early = raw.monotonic_s - first_at.setdefault(raw.host, raw.monotonic_s) < _FIRST_READINGS_S
            if not (check and any(is_in_doubt(gpu, check, is_early) for gpu in snapshot.gpus)):
                settled.add(raw.host)
        if not batch and not hosts and (problem := _problem(source)):
            raise GputopError(problem)
        everyone = not isinstance(source, FleetSource) or source.all_reported()
        if everyone and (len(settled) == len(hosts) or time.monotonic() > deadline):
            break
    return [hosts[name] for name in sorted(hosts)]


def _batches(source: Source) -> Iterator[list[Snapshot]]:
    if isinstance(source, FleetSource):
        return source.rounds()
    return ([snapshot] for snapshot in warmed_up(source))


def _problem(source: Source) -> str | None:
    return source.problem if isinstance(source, FleetSource) else None


def _watch(args: argparse.Namespace) -> int:
    analyser, said = Analyser(), None
    with (
        cleaning_up_on_stop(),
        event_hook(args.on_event) as hook,
        open_source(args, screen_only=not args.json) as source,
    ):
        threading.Thread(target=_close_with_stdout, args=(source,), name="gputop-stdout", daemon=True).start()
        for batch in _batches(source):
            snapshots = [for_user(analyser.add(snapshot), args.user) for snapshot in batch]
            if hook:
                for snapshot in snapshots:
                    hook.add(snapshot)
            _print(snapshots, args.json, spaced=True)
            if (problem := _problem(source)) and problem != said:
                warn(problem)
            said = problem
    raise BrokenPipeError  # nothing else closes the source


def _close_with_stdout(source: Source) -> None:
    """Closes the source once stdout's reader has gone, without waiting for the next write to fail."""
    if sys.platform == "linux":
        poll = select.poll()
        poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
        poll.poll()
        source.close()


def _print(snapshots: list[Snapshot], as_json: bool, *, spaced: bool = False) -> None:
    if as_json:
        text = "".join(to_json(snapshot) + "\n" for snapshot in snapshots)
    else:
        text = "".join(_as_text(snapshot) + "\n\n" for snapshot in snapshots)
        text = text if spaced else text[:-1]
    print(text, end="", flush=True)


def _as_text(snapshot: Snapshot) -> str:
    from gputop.output.status import status_lines

    return "\n".join(status_lines(snapshot, colour=wants_colour(), width=stdout_width()))
