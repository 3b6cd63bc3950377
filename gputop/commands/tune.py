"""Run a command at several clocks or power limits, and find the one at which it uses least energy."""

import argparse
import re
import shlex
import shutil
import signal

from gputop.analysis.search import Search
from gputop.commands.shared.consent import confirm_others, with_privilege
from gputop.commands.shared.options import add_flags, checked, with_job_fields
from gputop.commands.shared.stopping import on_stop
from gputop.commands.shared.targets import gpus_to_lock
from gputop.control.client.controller import ControllerClient
from gputop.errors import GputopError, UsageError
from gputop.formatting.locks import describe_lock
from gputop.formatting.secrets import mask
from gputop.formatting.terminal import say, wants_colour, warn
from gputop.formatting.text import clean
from gputop.formatting.units import whole_number
from gputop.measuring.knobs import TuningKnob, find_knob
from gputop.measuring.sweep import Sweep
from gputop.model import Gpu, is_baseline
from gputop.output.report_files import check_result_file, write_result_file
from gputop.output.summary import ENERGY_METHODS
from gputop.output.tune import chart_lines, table_lines, tune_json, verdict_lines

EXAMPLES = """\
  gputop tune --gpu 0 -- python train.py --steps 200    about ten runs
  gputop tune --gpu 0-3 --knob power --max-slowdown 10 --repeat 3 -- ./benchmark
"""
_MOST_REPEATS = 100
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --gpu LIST [options] -- COMMAND"
    parser.add_argument(
        "--knob", choices=("clock", "power"), default="clock", help="what to vary (default: clock)"
    )
    parser.add_argument(
        "--max-slowdown",
        metavar="PERCENT",
        type=checked(_parse_percent),
        default=0.05,
        help="how much longer the command may take (default: 5)",
    )
    parser.add_argument(
        "--repeat",
        metavar="N",
        type=checked(_parse_repeat),
        default=1,
        help="runs at each setting (default: 1)",
    )
    parser.add_argument(
        "--output", metavar="FILE.json", type=with_job_fields, help="also write the results as JSON"
    )
    add_flags(parser, "--gpu", "--vendor", "--sudo", "--force")


def run(args: argparse.Namespace) -> int:
    if args.gpu is None or not args.command:
        raise UsageError("say which GPUs and which command, as in `gputop tune --gpu 0 -- python train.py`.")
    if args.output is not None:
        check_result_file(args.output)
    gpus = _choose(args)
    sweep: Sweep | None = None

    def on_lost(message: str) -> None:
        if sweep:
            sweep.spoilt = message

    controller = ControllerClient(on_lost=on_lost)
    on_stop(signal.default_int_handler, _STOPS)
    try:
        knob = _prepare(controller, gpus, args)
        sweep = Sweep(
            args.command, gpus, knob, controller, max_slowdown=args.max_slowdown, repeat=args.repeat, say=say
        )
        sweep.run()
    finally:
        on_stop(signal.SIG_IGN, _STOPS)  # the rest is short, and a second Ctrl-C must not lose the results
        for problem in (problems := controller.close()):
            warn(problem)
        if sweep and sweep.search:
            _report(sweep, sweep.search, knob, gpus, args)
    return 1 if problems else 0


def _choose(args: argparse.Namespace) -> list[Gpu]:
    gpus = gpus_to_lock(args)
    for gpu in gpus:
        if gpu.lock and not is_baseline(gpu.lock):
            is_held = gpu.lock.status == "held"
            remedy = (
                "Wait for it to end" if is_held else f"To end that, run `gputop unlock --gpu {gpu.index}`"
            )
            raise GputopError(f"GPU {gpu.index} is already locked: {describe_lock(gpu.lock)}. {remedy}.")
        if gpu.energy_j is None and gpu.power_w is None:
            raise GputopError(f"GPU {gpu.index} reports neither energy nor power. Leave it out.")
    return gpus


def _prepare(controller: ControllerClient, gpus: list[Gpu], args: argparse.Namespace) -> TuningKnob:
    """Makes a harmless change and undoes it, since only the driver can say whether we may."""
    uuids = [gpu.uuid or "" for gpu in gpus]
    asked = {gpu.index: controller.capabilities(uuid) for gpu, uuid in zip(gpus, uuids, strict=True)}
    knob = find_knob(args.knob, {index: card.result() for index, card in asked.items()})
    confirm_others(gpus, force=args.force)
    with_privilege(
        controller, lambda: controller.apply(uuids, knob.at(knob.settings[-2])).result(), sudo=args.sudo
    )
    controller.restore(uuids).result()
    return knob


def _report(
    sweep: Sweep, search: Search, knob: TuningKnob, gpus: list[Gpu], args: argparse.Namespace
) -> None:
    def lock_line(setting: int) -> str:
        numbers = ",".join(str(gpu.index) for gpu in gpus)
        sudo = " --sudo" if args.sudo else ""
        command = clean(mask(shlex.join(args.command)))
        return f"gputop lock --gpu {numbers} --{knob.name} {setting}{sudo} -- {command}"

    lines = [
        "",
        *table_lines(search, knob.label),
        f"Energy is {ENERGY_METHODS[sweep.energy_method or '']}.",
        "",
    ]
    if search.trials:
        width = shutil.get_terminal_size().columns
        lines += [*chart_lines(search, width, colour=wants_colour()), ""]
    lines += [f"Warning: {doubt}" for doubt in sweep.doubts]
    if not sweep.finished:
        lines.append("The search was cut short, so these are the results so far.")
    lines += verdict_lines(search, knob.label, lock_line)
    text = "\n".join(lines)
    try:
        print(text, flush=True)
    finally:
        if args.output is not None:
            uuids = [gpu.uuid or "" for gpu in gpus]
            write_result_file(args.output, tune_json(search, uuids, knob.name, sweep.energy_method))


def _parse_percent(text: str) -> float:
    match = re.fullmatch(r"(\d{1,4}(?:\.\d{0,6})?|\.\d{1,6}) ?%?", text.strip())
    if not match:
        raise UsageError(f"{text!r} is not a percentage of zero or more. Write it like 5 or 2.5.")
    return float(match[1]) / 100


def _parse_repeat(text: str) -> int:
    if not 1 <= (whole_number(text) or 0) <= _MOST_REPEATS:
        raise UsageError(f"{text!r} is not a number of runs. Give one from 1 to {_MOST_REPEATS}.")
    return int(text)
