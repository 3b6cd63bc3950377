"""Hold GPU clocks or a power limit while a command runs, or until Ctrl-C, then put back what was there."""

import argparse
import contextlib
import math
import shlex
import signal
import threading
import time

from gputop.commands.shared.holding import STOPS, HeldGpus
from gputop.commands.shared.lock_flags import add_lock_flags, asks_for_a_lock, check_lock_flags
from gputop.commands.shared.options import add_flags, checked
from gputop.commands.shared.stopping import on_stop
from gputop.control import journal
from gputop.control.client.connection import command_line
from gputop.errors import UsageError
from gputop.formatting.locks import describe
from gputop.formatting.terminal import warn
from gputop.formatting.units import format_time, parse_time
from gputop.jobs.launch import RunningCommand

EXAMPLES = f"""\
  gputop lock --gpu 0 --clock 1410 -- ./benchmark           the command sees only GPU 0
  gputop lock --gpu 0 --clock 75% --strict -- ./benchmark   fails unless the clock held
  gputop lock --gpu 0-3 --clock 900-1410 --for 30m          until then, or Ctrl-C
  gputop lock --gpu all --power 300 --keep                  until gputop unlock

the only command that gputop ever gives to sudo:
  {shlex.join(command_line())}
"""
_LOOK_EVERY_S = 0.25  # a signal that another thread takes does not end an endless wait


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --gpu LIST [options] [--keep | --for TIME | -- COMMAND]"
    add_flags(parser, "--gpu", "--vendor", "--sudo", "--force")
    add_lock_flags(parser)
    parser.add_argument("--keep", action="store_true", help="leave the settings in force, and exit")
    parser.add_argument(
        "--for",
        dest="expiry_s",
        metavar="TIME",
        type=checked(parse_time),
        help="put everything back after this long, such as 30m",
    )


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    status = 0
    with HeldGpus(args, keep=args.keep) as holding:
        if args.keep:
            _report_kept(holding)
        else:
            with holding.watching():
                if args.command:
                    status = RunningCommand(args.command, holding.gpus).wait() or 0
                else:
                    _hold(holding.lost, args.expiry_s)
    holding.conclude(status)
    return status


def _check_usage(args: argparse.Namespace) -> None:
    check_lock_flags(args)
    if not asks_for_a_lock(args):
        raise UsageError("say what to hold: --clock MHZ, --memory-clock MHZ or --power W.")
    if args.keep and args.command:
        raise UsageError("--keep leaves the settings, and a command puts them back. Choose one.")
    if args.expiry_s and (args.keep or args.command):
        other = "--keep" if args.keep else "a command"
        raise UsageError(f"--for and {other} each say when the lock ends. Choose one.")


def _report_kept(holding: HeldGpus) -> None:
    for gpu, (uuid, card) in zip(holding.gpus, holding.cards.items(), strict=True):
        held = holding.held[uuid]
        is_sites = held.power_limit_w and journal.baseline_w(uuid) == held.power_limit_w
        baseline = " That limit is the site's baseline: users may lock beneath it." if is_sites else ""
        print(f"GPU {gpu.index} is kept at {describe(held)}, until `gputop unlock`.{baseline}")
        if card.persistence is False:
            warn(
                f"persistence mode is off on GPU {gpu.index}, so the driver forgets this when the GPU's last "
                f"process ends. To turn it on: sudo nvidia-smi -i {gpu.index} -pm 1"
            )


def _hold(lost: threading.Event, expiry_s: float | None) -> None:
    """Waits for a signal, which is the normal way to end this, or for the expiry."""
    from gputop.jobs.terminals import own_multiplexer  # psutil, which a command need not wait for

    deadline = time.monotonic() + (expiry_s or math.inf)
    with contextlib.suppress(KeyboardInterrupt):
        on_stop(signal.default_int_handler, STOPS)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` has it ignored
        if not expiry_s and (multiplexer := own_multiplexer()):
            warn(
                f"inside {multiplexer} this lock outlives your connection. --for 30m would end it by itself."
            )
        expires = f", and so does the expiry in {format_time(expiry_s)}" if expiry_s else ""
        warn(f"Ctrl-C puts everything back{expires}.")
        while (left := deadline - time.monotonic()) > 0:
            if lost.wait(min(left, _LOOK_EVERY_S)):
                return
        warn("the lock has expired.")
