"""What is checked before a change: whose GPU it is, whom it may slow, and whether we may use sudo."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gputop.analysis.neighbours import others_affected
from gputop.control.client.interface import Control
from gputop.control.settings import Refusal
from gputop.control.users import caller
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import warn
from gputop.jobs.slurm_gpus import outside_the_job
from gputop.model import Gpu
from gputop.selection.visible import visible_gpus

_Result = TypeVar("_Result")


def check_allocation(gpus: Iterable[Gpu], all_gpus: Sequence[Gpu], *, force: bool) -> None:
    """Inside a Slurm job, refuses a GPU that is not known to be the job's."""
    if not force and (objection := outside_the_job(gpus, all_gpus)):
        visible = visible_gpus(all_gpus)
        is_a_way = visible and not outside_the_job(visible, all_gpus)
        own = " For the job's own, use --gpu visible." if is_a_way else ""
        raise UsageError(f"{objection} To change it all the same, add --force.{own}")


def confirm_others(gpus: Iterable[Gpu], *, force: bool) -> None:
    """Returns if the change may go ahead. The GPUs must come from a sample, with their processes."""
    affected = others_affected(gpus, caller().name)
    for sentence in affected:
        warn(sentence)
    if not affected or force:
        return
    if not _can_ask():
        raise GputopError("nothing was changed, as that affects another user. To go ahead, add --force.")
    if _ask("This affects another user's work. Type yes to go ahead: ") != "yes":
        raise GputopError("nothing was changed.")


def with_privilege(control: Control, change: Callable[[], _Result], *, sudo: bool) -> _Result:
    """Calls `change`, which waits for its result. Where only root may make it, offers sudo and calls again.

    With `sudo`, the user has asked for it already.
    """
    if not sudo:
        try:
            return change()
        except Refusal as refusal:
            if refusal.cause != "permission":
                raise
            _offer_sudo(refusal)
    control.use_sudo(prompt=True)
    return change()


def _offer_sudo(refusal: Refusal) -> None:
    if not _can_ask():
        raise GputopError(f"{refusal} To start the controller alone as root, add --sudo.")
    warn(str(refusal))
    if not agrees("Start the controller, and nothing else, through sudo?"):
        raise GputopError("nothing was changed.")


def agrees(question: str) -> bool:
    """Whether the user answers yes. Without a terminal nobody is asked, and the answer is no."""
    return _can_ask() and _ask(f"{question} [y/N] ") in ("y", "yes")


def _can_ask() -> bool:
    return os.isatty(0) and os.isatty(2)


def _ask(question: str) -> str:
    import termios  # only on Unix, and the demo runs anywhere

    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    print(question, end="", file=sys.stderr, flush=True)
    answer = os.read(0, 1024)  # one line; a buffer would swallow what is typed ahead for the command
    if not answer.endswith(b"\n"):
        print(file=sys.stderr)
    return answer.decode(errors="replace").strip().lower()
