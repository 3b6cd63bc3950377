"""The `gputop` command. Each subcommand is a module here, with `EXAMPLES`, `add_arguments` and `run`."""

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from gputop.commands.shared.options import FLAGS_WITH_VALUES
from gputop.errors import GputopError, NoGpuError, UsageError
from gputop.formatting.terminal import use_stand_ins, warn
from gputop.version import __version__

SUBCOMMANDS = {
    "status": "print each GPU's state and processes once, as text or JSON",
    "ps": "list the processes on the GPUs, or their jobs as a tree",
    "why": "say why a job is stuck or slow: which rank, on what line",
    "pick": "choose free GPUs, and run a command on them",
    "lock": "hold clocks or a power limit, and put them back",
    "unlock": "restore settings that were kept or left behind",
    "run": "measure a command's GPU memory, power and energy",
    "tune": "find the clock or power limit that saves a command most energy",
    "record": "record to a file, for as long as you like",
    "replay": "open a recording or an nvidia-smi log in the dashboard",
    "report": "summarise a recording or a log as text, JSON, CSV or HTML",
    "serve": "export metrics for Prometheus",
    "completion": "print a completion script for bash, zsh or fish",
}
ONCE_FLAGS = ("-1", "--once")  # other monitors' name for `status`
_TAKE_A_COMMAND = ("pick", "lock", "run", "tune")
# These pass on their command's exit status, so a failure of ours needs one that stands apart.
_WRAP_A_COMMAND = ("pick", "lock", "run")
_OUR_FAILURE = 125
_INTERRUPTED, _BROKEN_PIPE = 130, 141
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class _Parser(argparse.ArgumentParser):
    """A parser that raises UsageError where argparse would print and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    cut = words.index("--") if "--" in words else len(words)
    flags, command = words[:cut], words[cut + 1 :]
    name = None
    atexit.register(gc.freeze)  # or a fifth of a short command's time goes on freeing our modules as it ends
    if sys.stdout is None:  # it was closed, as by `>&-`
        sys.stdout = io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    if sys.stderr is None:  # or `print` would take stdout instead
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace")
    use_stand_ins(sys.stdout)
    use_stand_ins(sys.stderr)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or the kernel discards our children's exit statuses
    try:
        name = _take_subcommand(flags)
        if name in (None, "status") and _take_once(flags):
            name = "status"
        if "--" in words and not command:  # as when a script's "$@" is empty
            raise UsageError("nothing follows --. Give a command there, or leave -- out.")
        status = _run(name, flags, command)
        sys.stdout.flush()
        return status
    except GputopError as error:
        warn(str(error))
        if isinstance(error, NoGpuError):
            print("To look around without a GPU, run: gputop --demo", file=sys.stderr)
        failure = error._exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_output()
        return _BROKEN_PIPE
    except Exception as error:
        warn(_explain(error))
        failure = 1
    # A command that could not be started ends as 126 or 127.
    return max(failure, _OUR_FAILURE) if command and name in _WRAP_A_COMMAND else failure


def _drop_output() -> None:
    """Points stdout at /dev/null, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        _drop_output()
        return (
            f"cannot write {error.filename or 'the output'}: {error.strerror}. Make room, or write elsewhere."
        )
    from gputop.formatting.crash import crash_report

    return crash_report(error)


def _take_subcommand(flags: list[str]) -> str | None:
    """Removes the subcommand from `flags`, wherever it stands among them."""
    for position, word in enumerate(flags):
        if word.startswith("-") or (position and flags[position - 1] in FLAGS_WITH_VALUES):
            continue
        if word in SUBCOMMANDS:
            return flags.pop(position)
        if position and flags[position - 1].startswith("-"):
            continue  # perhaps the value of a misspelt flag, which the parser will name
        raise UsageError(f"there is no command {word!r}. Choose from: {', '.join(SUBCOMMANDS)}.")
    return None


def _take_once(flags: list[str]) -> bool:
    """Removes -1 from `flags`, and says whether it was there. As a word, argparse takes it for a number."""
    for position, word in enumerate(flags):
        if word in ONCE_FLAGS and not (position and flags[position - 1] in FLAGS_WITH_VALUES):
            if "--watch" in flags:
                raise UsageError(f"{word} prints once, and --watch prints until stopped. Choose one.")
            del flags[position]
            return True
    return False


def _run(name: str | None, flags: list[str], command: list[str]) -> int:
    module = importlib.import_module(f"{__name__}.{name or 'dashboard'}")
    program = f"gputop {name}" if name else "gputop"
    parser = _Parser(prog=program, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)
    module.add_arguments(parser)
    if name:
        parser.description, parser.epilog = module.__doc__, f"examples:\n{module.EXAMPLES}"
    else:  # a newcomer's first page, so the flags come last
        parser.usage = "gputop [COMMAND] [options]"
        parser.description = f"{module.__doc__}\n{module.EXAMPLES}\n{_list_subcommands()}"
        parser.add_argument("--version", action="version", version=f"gputop {__version__}")
    args, strays = parser.parse_known_args(flags, None if name else _default_flags(parser))
    if strays and name in _TAKE_A_COMMAND and not strays[0].startswith("-"):
        parser.error(f"put -- before the command, as in `{program} ... -- {shlex.join(strays)}`")
    if strays or (command and name not in _TAKE_A_COMMAND):
        parser.error(f"unrecognized arguments: {shlex.join(strays or command)}")
    args.command = command
    status: int = module.run(args)
    return status


def _default_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    try:
        defaults = parser.parse_args(shlex.split(os.environ.get("GPUTOP_OPTIONS", "")))
    except ValueError as error:
        raise UsageError(f"in GPUTOP_OPTIONS: {error}") from None
    defaults.lists_given = set()  # so that a list on the command line replaces this one
    return defaults


def _list_subcommands() -> str:
    lines = "".join(f"  {name:12}{summary}\n" for name, summary in SUBCOMMANDS.items())
    return f"commands (each has its own --help; -1 is short for status):\n{lines}"
