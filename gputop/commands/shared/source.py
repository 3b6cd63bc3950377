"""Opens the source that the shared flags ask for."""

import argparse
import time
from collections.abc import Iterable, Iterator

from gputop.analysis.analyser import Analyser
from gputop.errors import UsageError
from gputop.model import Snapshot, changed
from gputop.sources import SLURM_WAIT_S, HostSource, Source

_DEFAULT_INTERVAL_S = 1.0
_COUNTER_SPAN_S = 0.102  # the driver gives activity only between two readings over 0.1 s apart


def open_source(
    args: argparse.Namespace,
    *,
    screen_only: bool = False,
    wake: bool = False,
    slurm_wait_s: float = SLURM_WAIT_S,
) -> Source:
    """The source that the flags ask for. Only that one is imported, since start-up time counts."""
    _check_flags(args)
    interval = args.interval or _DEFAULT_INTERVAL_S
    if args.demo:
        from gputop.sources.demo import DemoSource

        return DemoSource(interval, gpus=args.gpu)
    if args.ssh is not None:
        from gputop.sources.ssh import SshSource

        return SshSource(
            args.ssh,
            remote_command=args.remote_command,
            interval=args.interval,
            gpus=args.gpu,
            gpm=not args.no_gpm,
            vendor=args.vendor,
        )
    if args.prometheus is not None:
        from gputop.sources.prometheus import PrometheusSource

        return PrometheusSource(args.prometheus, interval=args.interval, gpus=args.gpu)
    from gputop.sources.local import LocalSource

    return LocalSource(
        interval,
        gpus=args.gpu,
        gpm=not args.no_gpm,
        energy=not screen_only,
        wake=wake,
        vendor=args.vendor,
        host="later" if screen_only else "now",
        slurm_wait_s=slurm_wait_s,
    )


def warmed_up(source: Source) -> Iterator[Snapshot]:
    """The stream, begun late enough for its first snapshot to have true activity and every process's name."""
    if isinstance(source, HostSource):
        read_at = max((gpu.sampled_at or 0 for gpu in source.sample().gpus), default=0)
        time.sleep(min(max(read_at + _COUNTER_SPAN_S - time.time(), 0), _COUNTER_SPAN_S))
    return iter(source)


def analysed(source: Iterable[Snapshot], args: argparse.Namespace) -> Iterator[Snapshot]:
    """The snapshots with their states. These come before `--user`, so it cannot make a GPU look free."""
    analyser = Analyser()
    for snapshot in source:
        yield for_user(analyser.add(snapshot), args.user)


def for_user(snapshot: Snapshot, user: str | None) -> Snapshot:
    """A copy without other users' processes, and without the events about them."""
    if user is None:
        return snapshot
    gpus = tuple(
        changed(gpu, processes=tuple(process for process in gpu.processes if process.user == user))
        for gpu in snapshot.gpus
    )
    events = tuple(
        event for event in snapshot.events if not event.kind.startswith("process_") or event.user == user
    )
    return changed(snapshot, gpus=gpus, events=events)


def _check_flags(args: argparse.Namespace) -> None:
    given = {"--demo": args.demo, "--ssh": args.ssh is not None, "--prometheus": args.prometheus is not None}
    if len(sources := [flag for flag, is_given in given.items() if is_given]) > 1:
        raise UsageError(f"{' and '.join(sources)} cannot be used together. Choose one.")
    if args.remote_command is not None and args.ssh is None:
        raise UsageError("--remote-command is only for --ssh. Add --ssh HOST, or leave it out.")


def check_gpus_found(snapshots: Iterable[Snapshot], wanted: str | None) -> None:
    """Refuses a --gpu list that leaves nothing of a fleet, whose hosts each ignore what they lack."""
    if wanted and not any(snapshot.gpus or snapshot.error for snapshot in snapshots):
        raise UsageError(f"--gpu {wanted} names no GPU of these hosts. Correct it, or leave it out.")
