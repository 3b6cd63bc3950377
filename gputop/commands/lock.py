"""Hold GPU clocks or a power limit while a command runs, or until Ctrl-C, then put back what was there."""

import argparse
import contextlib
import os
import re
import shlex
import signal
import sys
import threading
from dataclasses import replace

from gputop.commands.shared.consent import check_allocation, confirm_others, with_privilege
from gputop.commands.shared.options import add_flags, checked, warn
from gputop.commands.shared.stopping import on_stop
from gputop.control.client.connection import command_line
from gputop.control.client.controller import ControllerClient
from gputop.control.settings import Capabilities, Refusal, Settings, describe_rounding, fit
from gputop.control.users import caller
from gputop.errors import GputopError, UsageError
from gputop.formatting.locks import describe
from gputop.jobs.launch import RunningCommand, check_visible
from gputop.measuring.lock_monitor import monitoring
from gputop.model import Gpu
from gputop.selection import select_gpus
from gputop.sources.local import LocalSource

EXAMPLES = f"""\
  gputop lock --gpu 0 --clock 1410 -- ./benchmark   the command sees only GPU 0
  gputop lock --gpu 0-3 --clock 900-1410            until Ctrl-C
  gputop lock --gpu all --power 300 --keep          until gputop unlock

the only command that gputop ever gives to sudo:
  {shlex.join(command_line())}
"""
_MHZ = r"(-?\d{1,12}) ?(?:MHz)?"
_STOPS = (signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --gpu LIST [options] [--keep | -- COMMAND]"
    add_flags(parser, "--gpu", "--sudo", "--force")
    parser.add_argument(
        "--clock", metavar="MHZ[-MHZ]", type=checked(_parse_clock), help="the GPU clock, or a range for it"
    )
    parser.add_argument("--memory-clock", metavar="MHZ", type=checked(_parse_mhz), help="the memory clock")
    parser.add_argument("--power", metavar="W", type=checked(_parse_watts), help="the power limit")
    parser.add_argument("--keep", action="store_true", help="leave the settings in force, and exit")


def run(args: argparse.Namespace) -> int:
    low, high = args.clock or (None, None)
    asked = Settings(low, high, args.memory_clock, args.power)
    _check_usage(args, asked)
    gpus = _choose(args)
    lost = threading.Event()

    def on_lost(story: str) -> None:
        warn(story)
        lost.set()

    def on_cleared(story: str) -> None:
        if not lost.is_set():  # or we have said why already
            on_lost(story)

    # Through `finally`, which says what it could not do.
    on_stop(lambda number, _: sys.exit(128 + number), _STOPS)
    controller = ControllerClient(on_lost=on_lost)
    try:
        held, status = _apply(controller, gpus, asked, args), 0
        if not args.keep:
            with monitoring(held, on_cleared):
                status = _run_command(args.command, gpus) if args.command else _hold(lost)
    finally:
        for problem in (problems := controller.close()):
            warn(problem)
    if (problems or lost.is_set()) and not status:
        raise GputopError("the settings did not hold from start to end, or are not all back as they were.")
    return status


def _check_usage(args: argparse.Namespace, asked: Settings) -> None:
    if args.gpu is None:
        raise UsageError("say which GPUs to lock, as in --gpu 0 or --gpu all.")
    if not asked.given():
        raise UsageError("say what to hold: --clock MHZ, --memory-clock MHZ or --power W.")
    if args.keep and args.command:
        raise UsageError("--keep leaves the settings, and a command puts them back. Choose one.")


def _choose(args: argparse.Namespace) -> list[Gpu]:
    with LocalSource(gpm=False, host="never") as source:
        everything = source.sample().gpus
    gpus = select_gpus(args.gpu, everything)
    for gpu in gpus:
        if gpu.error or not gpu.uuid:
            raise GputopError(f"GPU {gpu.index} cannot be locked: {gpu.error or 'no UUID'}. Leave it out.")
    if args.command:
        check_visible(gpus, everything)
    check_allocation(gpus, everything, force=args.force)
    return gpus


def _apply(
    controller: ControllerClient, gpus: list[Gpu], asked: Settings, args: argparse.Namespace
) -> dict[str, Settings]:
    """Returns what is in force on each GPU. A bad value is refused before any question is asked."""
    uuids = [gpu.uuid or "" for gpu in gpus]
    cards = [reading.result() for reading in [controller.capabilities(uuid) for uuid in uuids]]
    for gpu, card in zip(gpus, cards, strict=True):
        sets_baseline = args.keep and os.geteuid() == 0
        _check_values(asked, replace(card, baseline_w=None) if sets_baseline else card, gpu)
    confirm_others(gpus, force=args.force)
    held = with_privilege(
        controller, lambda: controller.apply(uuids, asked, keep=args.keep).result(), sudo=args.sudo
    )
    for note in dict.fromkeys(describe_rounding(asked, settings) for settings in held.values()):
        if note:
            warn(note)
    for gpu, uuid, card in zip(gpus, uuids, cards, strict=True):
        if not args.keep:
            warn(f"GPU {gpu.index} is held at {describe(held[uuid])}.")
            continue
        print(f"GPU {gpu.index} is kept at {describe(held[uuid])}, until `gputop unlock`.")
        if card.persistence is False:
            warn(
                f"persistence mode is off on GPU {gpu.index}, so the driver forgets this when the GPU's last "
                f"process ends. To turn it on: sudo nvidia-smi -i {gpu.index} -pm 1"
            )
    return held


def _check_values(asked: Settings, card: Capabilities, gpu: Gpu) -> None:
    try:
        fit(asked, card, f"GPU {gpu.index}")
    except Refusal as refusal:
        raise (UsageError if refusal.cause == "value" else GputopError)(str(refusal)) from None


def _run_command(command: list[str], gpus: list[Gpu]) -> int:
    if caller().uid != os.geteuid():
        warn("under sudo, the command runs as root. To run it as yourself, use `gputop lock --sudo` instead.")
    return RunningCommand(command, gpus).wait() or 0


def _hold(lost: threading.Event) -> int:
    """A signal is the normal way to end this."""
    with contextlib.suppress(KeyboardInterrupt):
        on_stop(signal.default_int_handler, _STOPS)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` has it ignored
        warn("Ctrl-C puts everything back.")
        while not lost.wait(0.25):  # a signal that another thread takes does not end an endless wait
            pass
    return 0


def _parse_clock(text: str) -> tuple[int, int]:
    match = re.fullmatch(f"{_MHZ}(?:-{_MHZ})?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a clock in whole MHz. Write it like 1410, or 900-1410.")
    return int(match[1]), int(match[2] or match[1])


def _parse_mhz(text: str) -> int:
    match = re.fullmatch(_MHZ, text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a clock in whole MHz. Write it like 5001.")
    return int(match[1])


def _parse_watts(text: str) -> float:
    match = re.fullmatch(r"(-?\d{1,12}(?:\.\d{1,3})?) ?W?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a number of watts. Write it like 300.")
    return float(match[1])
