"""Where a lock's holder runs, and whether a dropped connection would end it."""

import contextlib
import functools
import os
import time

import psutil

from gputop.formatting.secrets import mask
from gputop.formatting.text import clean
from gputop.formatting.units import format_time
from gputop.model import Lock

_BY_VARIABLE = {"TMUX": "tmux", "STY": "screen", "ZELLIJ": "zellij"}
_COMMAND_LENGTH = 60
_START_TIME_ERROR_S = 2  # a process's start time comes from the boot time, which is in whole seconds


@functools.cache
def own_multiplexer() -> str | None:
    """The name of the program, such as tmux, that keeps this process alive when the connection drops."""
    named = next((name for variable, name in _BY_VARIABLE.items() if os.environ.get(variable)), None)
    # sudo drops those variables.
    return named or (_multiplexer_above(psutil.Process()) if "SUDO_UID" in os.environ else None)


def describe_holder(lock: Lock) -> str:
    """Sentences that say where a living holder is, since when, and how to end it."""
    age = f" for {format_time(time.time() - lock.since)}" if lock.since else ""
    if lock.pid and lock.since:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(lock.pid)
            if process.create_time() <= lock.since + _START_TIME_ERROR_S and _has_controller(process):
                return _describe(process, age)
    return (
        f"It has been held{age}, by a process that cannot be seen from here, as in a container. "
        f"Ask {lock.user or 'its user'} to end it."
    )


def _has_controller(process: psutil.Process) -> bool:
    """Whether the PID is really the holder's. One written in a container may be anybody's out here."""
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(word.endswith("control/process.py") for word in child.cmdline()):
                return True
    return False


def _describe(process: psutil.Process, age: str) -> str:
    words = process.cmdline()
    words[:2] = map(os.path.basename, words[:2])  # the interpreter and its script
    command = clean(mask(" ".join(words)), _COMMAND_LENGTH)
    terminal, multiplexer = process.terminal(), _multiplexer_above(process)
    place = f"on {terminal.removeprefix('/dev/')}" if terminal else "with no terminal"
    inside = f" inside {multiplexer}" if multiplexer else ""
    there = "quit it there, or " if terminal else ""
    return (
        f"PID {process.pid} ({command}) has held it{age}, {place}{inside}. "
        f"To end that program and its lock, {there}run `kill {process.pid}` as {clean(process.username())}."
    )


def _multiplexer_above(process: psutil.Process) -> str | None:
    with contextlib.suppress(psutil.Error):
        for parent in process.parents():
            if (name := parent.name().partition(":")[0].lower()) in _BY_VARIABLE.values():
                return name
    return None
