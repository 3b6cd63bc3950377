"""Record GPUs, processes, states, locks and events to a file, until stopped. An existing recording grows."""

import argparse
import contextlib
import signal
import threading
from collections.abc import Iterator

from gputop.commands.shared.on_event import event_hook
from gputop.commands.shared.options import FLEET_FLAGS, SOURCE_FLAGS, add_flags, checked, with_job_fields
from gputop.commands.shared.source import analysed, open_source
from gputop.commands.shared.stopping import on_stop
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import warn
from gputop.formatting.text import count
from gputop.formatting.units import parse_time
from gputop.model import Snapshot
from gputop.output.hook import Hook
from gputop.recording.database import shown
from gputop.recording.rotation import Rotation
from gputop.recording.writer import Recorder
from gputop.sources import FleetSource, Source

EXAMPLES = """\
  gputop record node.db --duration 2h         then: gputop replay node.db, or gputop report node.db
  nohup gputop record node.db &               until it is killed
  gputop record node.db --rotate 1d --keep 30d
  gputop record rack.db --ssh 'node[01-08]'   several hosts in one file
"""
_SHORTEST_PERIOD_S = 1
_DAY_S = 86_400
_LAST_SAMPLE_S = 0.08  # lets in the sample that is due just as the time is up


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=with_job_fields, help="the recording to create, or to append to"
    )
    parser.add_argument(
        "--duration", metavar="TIME", type=checked(parse_time), help="stop after this long: 90, 10m, 2h or 7d"
    )
    parser.add_argument(
        "--rotate",
        metavar="TIME",
        type=checked(parse_time),
        help="this often, rename FILE after its date and start it again: 1d is each midnight",
    )
    parser.add_argument(
        "--keep", metavar="TIME", help="delete the files that it rotated longer ago than this"
    )
    add_flags(parser, *SOURCE_FLAGS, "--on-event", *FLEET_FLAGS)


def run(args: argparse.Namespace) -> int:
    rotation = _rotation(args)
    with (
        event_hook(args.on_event) as hook,
        open_source(args) as source,
        Recorder(args.file, rotation) as recorder,
        _until_stopped(source, args.duration),
    ):
        warn(f"recording to {shown(args.file)}. Ctrl-C stops it.")
        _record(analysed(source, args), recorder, source, hook)
    for news in recorder.restarts + recorder.warnings:
        if news != recorder.problem:
            warn(f"{news}.")
    outcome = f"{count(recorder.rotated + recorder.written, 'snapshot')} written"
    if recorder.problem or recorder.lost:
        cause = recorder.problem or f"could not always write to {shown(args.file)}"
        raise GputopError(f"{cause}. {outcome}, {recorder.lost:,} lost.")
    warn(f"{outcome} to {shown(args.file)}{' and its rotated files' if recorder.rotated else ''}.")
    return 0


def _rotation(args: argparse.Namespace) -> Rotation | None:
    if args.rotate is None:
        if args.keep is not None:
            raise UsageError("--keep deletes only rotated recordings. Add --rotate, such as --rotate 1d.")
        return None
    if args.rotate < _SHORTEST_PERIOD_S:
        raise UsageError(f"--rotate is too short. Use {_SHORTEST_PERIOD_S}s or more.")
    keep_s = None if args.keep is None else parse_time(args.keep)
    if keep_s and keep_s < args.rotate and args.keep.strip().isdecimal():
        raise UsageError(f"--keep {args.keep} would be seconds, not files. Give a unit, as in {args.keep}d.")
    if keep_s and keep_s < _DAY_S <= args.rotate and args.keep.strip().endswith("m"):
        raise UsageError(f"--keep {args.keep} would be minutes, not months. Give days, as in 90d.")
    return Rotation(args.file, args.rotate, keep_s)


def _record(snapshots: Iterator[Snapshot], recorder: Recorder, source: Source, hook: Hook | None) -> None:
    """Says what goes wrong and what recovers, once each, since nobody may look for days."""
    said: dict[str | None, str | None] = {}

    def tell(subject: str | None, trouble: str | None, recovery: str) -> None:
        if trouble != said.get(subject):
            said[subject] = trouble
            warn(trouble or recovery)

    for snapshot in snapshots:
        recorder.add(snapshot)
        if hook:
            hook.add(snapshot)
        while recorder.restarts:
            warn(f"{recorder.restarts.pop(0)}. Starting it again.")
        while recorder.warnings:
            warn(f"{recorder.warnings.pop(0)}.")
        tell(None, recorder.problem and f"{recorder.problem}. Still trying.", "recording again.")
        host = snapshot.host
        tell(host, snapshot.error and f"{host}: {snapshot.error}", f"{host} answers again.")
        if isinstance(source, FleetSource):
            tell("", source.problem, "the source answers again.")


@contextlib.contextmanager
def _until_stopped(source: Source, duration: float | None) -> Iterator[None]:
    """Ends the body at a signal, or after `duration`. A signal is the normal way to end a recording."""
    stops = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    on_stop(signal.default_int_handler, stops)
    if duration:
        timer = threading.Timer(min(duration + _LAST_SAMPLE_S, threading.TIMEOUT_MAX), source.close)
        timer.daemon = True
        timer.start()
    with contextlib.suppress(KeyboardInterrupt):
        yield
    on_stop(signal.SIG_IGN, stops)  # the last write is short, and a second Ctrl-C must not lose it
