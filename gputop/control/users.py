"""Who is asking for a change, and whose work it would slow."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from gputop.model import Gpu, Process
from gputop.text import clean, count, short_command

_NAMED = 3
_COMMAND_LENGTH = 60


class User(NamedTuple):
    uid: int
    name: str


def caller() -> User:
    """The person behind this process. Under sudo, that is whoever ran sudo."""
    import pwd  # not on every system

    uid, behind_sudo = os.geteuid(), os.environ.get("SUDO_UID", "")
    if uid == 0 and behind_sudo.isdecimal():
        uid = int(behind_sudo)
    try:
        return User(uid, clean(pwd.getpwuid(uid).pw_name))
    except KeyError:
        return User(uid, str(uid))


def affected(gpu: Gpu) -> list[Process]:
    """Its compute processes. A desktop's drawing does not count."""
    return [process for process in gpu.processes if process.kind != "graphics"]


def others_processes(gpu: Gpu, user: str) -> list[Process]:
    """Its compute processes that are not known to be `user`'s, or to be this very process."""
    return [p for p in affected(gpu) if p.foreign or (p.user != user and p.pid != os.getpid())]


def others_affected(gpus: Iterable[Gpu], user: str) -> list[str]:
    """A sentence for each GPU on which a change needs `user` to type yes."""
    sentences = []
    for gpu in gpus:
        if others := others_processes(gpu, user):
            sentences.append(f"GPU {gpu.index} runs {_describe(others)}.")
        elif not gpu.processes_listed:
            sentences.append(f"GPU {gpu.index} does not list its processes, so it may run another user's.")
    return sentences


def _describe(processes: list[Process]) -> str:
    """Every owner is named, but only the first few processes."""
    named = ", ".join(
        f"{process.user or 'an unknown user'}'s "
        f"{clean(short_command(process.command or 'process'), _COMMAND_LENGTH)} (PID {process.pid})"
        for process in processes[:_NAMED]
    )
    if rest := processes[_NAMED:]:
        owners = sorted({process.user or "an unknown user" for process in rest})
        return f"{named} and {count(len(rest), 'more process')} of {', '.join(owners)}"
    return named
