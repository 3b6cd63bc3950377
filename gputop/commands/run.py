"""Run a command, then print its GPU memory, power, energy and activity, as `time` does for the CPU."""

import argparse
import contextlib
import gc
import json
import signal
from dataclasses import replace
from typing import TYPE_CHECKING

from gputop.analysis.budgets import budget_status, judged
from gputop.analysis.summary import Summary, summary_json
from gputop.commands.shared.budget_flags import add_budget_flags
from gputop.commands.shared.lock_flags import add_lock_flags, asks_for_a_lock, check_lock_flags
from gputop.commands.shared.options import add_flags, checked, with_job_fields
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import say, stderr_width, warn
from gputop.formatting.units import parse_time
from gputop.output.budgets import budget_lines
from gputop.output.summary import run_lines
from gputop.selection.visible import visible_gpus

if TYPE_CHECKING:
    from gputop.analysis.account import Account
    from gputop.commands.shared.holding import HeldGpus
    from gputop.measuring.command import Outcome
    from gputop.measuring.lock_proof import LockProof
    from gputop.recording.writer import Recorder

EXAMPLES = """\
  gputop run -- python train.py                         the summary goes to stderr
  gputop run --output run.json -- python train.py       and as JSON to a file
  gputop run --stall-timeout 10m -- torchrun train.py   a deadlock ends it, with status 124
  gputop run --max memory_peak_mib=70000 -- pytest      a broken budget is status 123
  gputop run --gpu 0 --clock 1410 -- ./benchmark        locks as `gputop lock` does
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND"
    parser.add_argument(
        "--output", metavar="FILE.json", type=with_job_fields, help="also write the summary as JSON"
    )
    parser.add_argument(
        "--stall-timeout",
        metavar="TIME",
        type=checked(parse_time),
        help="when for this long one of its GPUs is stalled and none is working, say why and end the command",
    )
    add_flags(parser, "--gpu", "--record", "--interval", "--no-gpm", "--vendor", "--sudo", "--force")
    add_lock_flags(parser)
    add_budget_flags(parser)


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    gc.disable()  # or a sixth of the time that we add goes on searching our modules for garbage
    from gputop.measuring.command import CommandRun
    from gputop.measuring.pace import memory_note

    gc.freeze()
    gc.enable()
    if args.output is not None:
        from gputop.output.report_files import check_result_file

        check_result_file(args.output, args.record)
    with contextlib.ExitStack() as cleanup:
        recorder = None if args.record is None else cleanup.enter_context(_open_recorder(args.record))
        holding = cleanup.enter_context(_hold(args)) if asks_for_a_lock(args) else None
        measured = CommandRun(
            args.gpu,
            confine_to=holding.gpus if holding else None,
            interval=args.interval or 1.0,
            gpm=not args.no_gpm,
            vendor=args.vendor,
            stall_timeout=args.stall_timeout,
            record=recorder.add if recorder else None,
        )
        with holding.watching() if holding else contextlib.nullcontext():
            outcome = measured.run(
                args.command, warn, at_end=_ignore_signals, on_term=lambda so_far: _write_so_far(args, so_far)
            )
        summary = outcome.summary if args.gpu else _of_the_command(outcome)
        summary = _with_proofs(summary, holding.proofs if holding else [])
        summary = judged(summary, args.budgets, incomplete=bool(outcome.problem))
        paces = outcome.memory_paces
        pace = memory_note(paces[gpu.index] for gpu in summary.gpus if gpu.index in paces)
        say("\n".join(["", *run_lines(summary, stderr_width(), pace, outcome.timeout_was_blind)]))
    if outcome.problem:
        warn(f"the figures are incomplete, because measuring stopped early: {outcome.problem}")
    if recorder and (recorder.problem or recorder.lost):
        warn(f"the recording is incomplete: {recorder.problem or 'some samples could not be written'}.")
    for line in budget_lines(summary.budgets):
        say(line)
    if args.output is not None:
        _write(args.output, summary, outcome.why)
    if holding:
        holding.conclude(summary.exit_status or 0)
    return summary.exit_status or budget_status(summary.budgets)


def _write_so_far(args: argparse.Namespace, outcome: "Outcome") -> None:
    """Gives the figures so far. KILL may follow TERM, and leave no time for the summary."""
    summary = outcome.summary if args.gpu else _of_the_command(outcome)
    if args.output is not None:
        from gputop.output.report_files import can_be_rewritten

        if can_be_rewritten(args.output):  # a pipe's reader expects one summary
            try:
                _write(args.output, summary, None)
            except GputopError as error:  # the command goes on, and the final summary may fare better
                warn(str(error))
    say("\n".join(["", *run_lines(summary, stderr_width(), "", outcome.timeout_was_blind)]))


def _check_usage(args: argparse.Namespace) -> None:
    if not args.command:
        raise UsageError("say what to measure, as in `gputop run -- python train.py`.")
    if asks_for_a_lock(args):
        check_lock_flags(args)
        return
    for flag in ("strict", "sudo", "force"):
        if getattr(args, flag):
            raise UsageError(f"--{flag} is about a lock. Add --clock, or leave it out.")


def _hold(args: argparse.Namespace) -> "HeldGpus":
    from gputop.commands.shared.holding import HeldGpus

    return HeldGpus(args)


def _with_proofs(summary: Summary, proofs: "list[LockProof]") -> Summary:
    """Takes a locked GPU's clock figures from its proof, which had ten times the readings."""
    figures = {proof.gpu_index: proof.figures() for proof in proofs}
    return replace(summary, gpus=tuple(replace(gpu, **figures.get(gpu.index, {})) for gpu in summary.gpus))


def _open_recorder(path: str) -> "Recorder":
    from gputop.recording.writer import Recorder

    return Recorder(path)


def _ignore_signals() -> None:
    """Ignores the signals that would end us.

    What is left is short, and a second Ctrl-C must not lose the summary.
    """
    for number in (
        signal.SIGINT,
        signal.SIGTERM,
        signal.SIGHUP,
        signal.SIGQUIT,
        signal.SIGUSR1,
        signal.SIGUSR2,
    ):
        signal.signal(number, signal.SIG_IGN)


def _of_the_command(outcome: "Outcome") -> Summary:
    """Only the GPUs that it used or, where that is unknown, those that it could have."""
    gpus = outcome.summary.gpus
    visible = {gpu.index for gpu in visible_gpus(outcome.before.gpus)}
    chosen = [gpu for gpu in gpus if gpu.processes] or [gpu for gpu in gpus if gpu.index in visible] or gpus
    return replace(outcome.summary, gpus=tuple(chosen))


def _write(path: str, summary: Summary, why: "Account | None") -> None:
    """Writes --output. If the command failed, a failure here only warns, so that its status stands."""
    from gputop.output.account import account_json
    from gputop.output.report_files import write_result_file

    result = json.loads(summary_json(summary)) | {"why": account_json(why) if why else None}
    try:
        write_result_file(path, json.dumps(result))
    except GputopError as error:
        if not summary.exit_status:
            raise
        warn(str(error))
