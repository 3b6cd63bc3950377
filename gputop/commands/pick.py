"""Print the UUIDs of free, healthy, unlocked GPUs, or run a command on them."""

import argparse
import os

from gputop.analysis.analyser import Analyser
from gputop.analysis.choice import best_first, could_hold, objection
from gputop.commands.shared.options import add_flags, checked
from gputop.commands.shared.source import open_source, warmed_up
from gputop.commands.shared.stopping import cleaning_up_on_stop
from gputop.errors import GputopError, UsageError
from gputop.formatting.jobs import without_slurm
from gputop.formatting.terminal import warn
from gputop.formatting.text import count
from gputop.formatting.units import format_reading, parse_gpu_count, parse_size
from gputop.jobs.launch import RunningCommand
from gputop.jobs.own_job import own_job
from gputop.jobs.reservations import Reservations
from gputop.jobs.slurm_gpus import as_seen_by_own_job
from gputop.model import Gpu, Snapshot, changed, gpu_key
from gputop.selection import select_gpus
from gputop.selection.visible import confining_variable, not_offered, runtime_names, visible_gpus
from gputop.sources import SLURM_LONG_WAIT_S
from gputop.vendors import by_vendor

EXAMPLES = """\
  gputop pick -- python train.py                    run on a free GPU
  gputop pick --count 2 --wait -- python train.py   as soon as two are free
  gputop pick --memory 20G --index                  the number of a GPU with that much room
"""


class _TooFew(GputopError):
    """Too few GPUs fit at this moment, so waiting may help."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [-- COMMAND]"
    parser.add_argument(
        "--count", metavar="N", type=checked(parse_gpu_count), default=1, help="how many GPUs (default: 1)"
    )
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        type=checked(parse_size),
        help="accept a shared GPU with this much room, such as 20G or 512M",
    )
    parser.add_argument("--wait", action="store_true", help="wait until enough GPUs fit")
    parser.add_argument("--index", action="store_true", help="give nvidia-smi's numbers instead of UUIDs")
    add_flags(parser, "--gpu", "--interval", "--no-gpm", "--vendor", "--demo")


def run(args: argparse.Namespace) -> int:
    if args.demo and args.command:
        raise UsageError("a command cannot run on the demo's GPUs. Leave out --demo, or the command.")
    reservations = Reservations()
    try:
        with cleaning_up_on_stop():
            gpus = _pick(args, reservations)
        if not args.command:
            print(",".join(str(gpu.index) if args.index else ",".join(runtime_names(gpu)) for gpu in gpus))
            return 0
        if args.index:
            os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # or CUDA would number them fastest first
            gpus = [changed(gpu, uuid=None) for gpu in gpus]
        return RunningCommand(args.command, gpus).wait() or 0
    finally:
        reservations.release()


def _pick(args: argparse.Namespace, reservations: Reservations) -> list[Gpu]:
    analyser, has_said = Analyser(), False
    # Every GPU is read, since CUDA_VISIBLE_DEVICES ends at the first entry that names none.
    every_gpu = argparse.Namespace(**vars(args) | {"gpu": None})
    with open_source(every_gpu, screen_only=True, wake=True, slurm_wait_s=SLURM_LONG_WAIT_S) as source:
        for snapshot in warmed_up(source):
            try:
                host = analyser.add(changed(snapshot, gpus=as_seen_by_own_job(snapshot.gpus)))
                chosen = _choose(host, args, reservations)
            except _TooFew as shortage:
                if not args.wait:
                    raise GputopError(f"{shortage}\n{_advice(host, args)}") from None
                if not has_said:
                    warn(f"{shortage} Waiting.")
                has_said = True
            else:
                if host.slurm_error and not own_job():
                    warn(without_slurm(host.slurm_error))
                return chosen
    raise GputopError("the GPUs could no longer be read. Try again.")


def _choose(host: Snapshot, args: argparse.Namespace, reservations: Reservations) -> list[Gpu]:
    candidates = _candidates(host, args)
    with reservations.choosing(map(gpu_key, candidates)) as taken:
        objections = {gpu.index: objection(gpu, host, args.memory, taken) for gpu in candidates}
        fitting = best_first([gpu for gpu in candidates if not objections[gpu.index]], host)
        # No program runs on two vendors' GPUs at once.
        chosen = max((own[: args.count] for own in by_vendor(fitting).values()), key=len, default=[])
        if len(chosen) < args.count:
            raise _TooFew(_shortage(len(chosen), args, objections))
        if args.command:
            for gpu in chosen:
                reservations.reserve(gpu_key(gpu))
    return chosen


def _candidates(host: Snapshot, args: argparse.Namespace) -> list[Gpu]:
    """The GPUs to choose among. Raises if no amount of waiting could help."""
    gpus = visible_gpus(host.gpus)
    where = f"within {name}" if (name := confining_variable(host.gpus)) else "on this host"
    if args.gpu:
        named = {gpu.index for gpu in select_gpus(args.gpu, host.gpus)}
        gpus, where = [gpu for gpu in gpus if gpu.index in named], f"in --gpu {args.gpu} {where}"
    possible = [gpu for gpu in gpus if could_hold(gpu, args.memory or 0)]
    groups = by_vendor(possible).values()
    if (most := max(map(len, groups), default=0)) < args.count:
        size = f" that can hold {format_reading(args.memory, 'MiB')}" if len(possible) < len(gpus) else ""
        of_one_vendor = " of one vendor" if len(groups) > 1 else ""
        there = f"{'is' if most == 1 else 'are'} {most}{of_one_vendor}"
        raise GputopError(
            f"you asked for {count(args.count, 'GPU')}{size}, and there {there} {where}. "
            f"Ask for less, or allow more GPUs. {not_offered(host.gpus) or ''}".rstrip()
        )
    return gpus


def _shortage(found: int, args: argparse.Namespace, objections: dict[int, str | None]) -> str:
    groups: dict[str, list[str]] = {}
    for index, why in objections.items():
        if why:
            groups.setdefault(why, []).append(str(index))
    fits = f"with {format_reading(args.memory, 'MiB')} of room" if args.memory else "free"
    head = f"only {found} of {args.count} GPUs {fits}" if found else f"no GPU {fits}"
    others = "; ".join(f"{','.join(indices)} {why}" for why, indices in groups.items())
    return f"{head}: GPU {others}."


def _advice(host: Snapshot, args: argparse.Namespace) -> str:
    shareable = sum(not objection(gpu, host, 0, ()) for gpu in _candidates(host, args))
    could_share = not args.memory and shareable >= args.count
    return "Add --wait to wait" + (", or --memory SIZE to share one." if could_share else ".")
