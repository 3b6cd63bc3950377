"""The flags that several commands share, each declared once."""

import argparse
import os
from collections.abc import Callable
from typing import Any, TypeVar

from gputop import vendors
from gputop.errors import UsageError
from gputop.formatting.units import parse_interval
from gputop.jobs.own_job import own_job
from gputop.selection import check_list

_Value = TypeVar("_Value")


def checked(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """An argparse `type` that keeps the message of `parse`'s UsageError."""

    def convert(text: str) -> _Value:
        try:
            return parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


class ListFlag(argparse.Action):
    """The action of a flag that takes a comma-separated list. Repeats add up, and replace any default."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        text: Any,
        flag: str | None = None,
    ) -> None:
        given = vars(namespace).setdefault("lists_given", set())
        if self.dest in given:
            text = f"{getattr(namespace, self.dest)},{text}"
        given.add(self.dest)
        setattr(namespace, self.dest, text)


def with_job_fields(name: str) -> str:
    """A file's name. In a Slurm job, %j is the job's number and %t the task's, as in `srun --output`."""
    if not (job := own_job()):
        return name
    return name.replace("%j", job).replace("%t", os.environ.get("SLURM_PROCID") or "0")


def _check_command(text: str) -> str:
    if not text.strip():
        raise UsageError("the command is empty. Give one, such as 'cat >> events.jsonl'.")
    return text


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "default": False, "help": help}


_FLAGS: dict[str, dict[str, Any]] = {
    "--demo": _switch("show a simulated 8-GPU node; no driver is touched"),
    "--interval": {"metavar": "S", "type": checked(parse_interval), "help": "seconds between samples"},
    "--gpu": {
        "metavar": "LIST",
        "action": ListFlag,
        "type": checked(check_list),
        "help": "these GPUs: 0, 0,2-3, UUIDs, all, or visible (CUDA_VISIBLE_DEVICES)",
    },
    "--user": {"metavar": "NAME", "help": "only this user's processes"},
    "--no-gpm": _switch("leave the SM activity counters to a profiler"),
    "--vendor": {
        "metavar": "NAME",
        "choices": vendors.CHOICES,
        "help": "nvidia, amd or all (default: NVIDIA's, or else AMD's)",
    },
    "--ssh": {
        "metavar": "HOST,...",
        "action": ListFlag,
        "help": "watch hosts over SSH: node[01-16],other, or @FILE",
    },
    "--remote-command": {"metavar": "TEXT", "help": "how to start gputop on those hosts (default: gputop)"},
    "--prometheus": {"metavar": "URL", "help": "watch the nodes that this Prometheus server scrapes"},
    "--record": {
        "metavar": "FILE",
        "type": with_job_fields,
        "help": "also record to FILE, for replay and report",
    },
    "--on-event": {
        "metavar": "COMMAND",
        "type": checked(_check_command),
        "help": "run this for each problem, outage or end of a job, with the event as JSON on stdin",
    },
    "--read-only": _switch("turn off every key that changes anything"),
    "--mouse": _switch("select and scroll with the mouse"),
    "--ascii": _switch("draw with ASCII only"),
    "--theme": {"metavar": "NAME", "help": "the colours, such as terminal or nord"},
    "--sort": {"metavar": "COLUMN", "help": "order the processes by memory, sm, cpu, time, user..."},
    "--sudo": _switch("start the controller, and nothing else, through sudo"),
    "--force": _switch("go ahead even where another user is affected"),
}
_SHORT_FLAGS = {"--interval": "-i", "--gpu": "-g", "--user": "-u"}


def spellings(flag: str) -> tuple[str, ...]:
    """A flag's short form, if it has one, and the flag."""
    return (_SHORT_FLAGS[flag], flag) if flag in _SHORT_FLAGS else (flag,)


FLAGS_WITH_VALUES = frozenset(
    spelling for flag, keys in _FLAGS.items() if "metavar" in keys for spelling in spellings(flag)
)
SOURCE_FLAGS = ("--demo", "--interval", "--gpu", "--user", "--no-gpm", "--vendor")
LOOK_FLAGS = ("--mouse", "--ascii", "--theme", "--sort")
FLEET_FLAGS = ("--ssh", "--remote-command", "--prometheus")


def add_flags(parser: argparse.ArgumentParser, *flags: str) -> None:
    """Offers these shared flags. The others read as not given."""
    for flag, keys in _FLAGS.items():
        parser.set_defaults(**{flag[2:].replace("-", "_"): keys.get("default")})
    for flag in flags:
        parser.add_argument(*spellings(flag), **_FLAGS[flag])
