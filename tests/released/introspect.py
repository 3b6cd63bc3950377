"""A script that prints the flags and the library of whichever gputop it imports, as one flat JSON object."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
from importlib.metadata import entry_points
from unittest import mock

import gputop

COMMANDS = ("", "status", "pick", "lock", "unlock", "run", "tune", "record", "replay", "report", "serve")
SPECIAL_METHODS = ("__call__", "__enter__", "__exit__")
# Some attributes exist only on an instance. These classes make theirs from no more than these arguments.
INSTANCES = {"GPUMemoryMonitor": (), "NvidiaGPUPowerUtilization": ("power",), "Window": ()}


def parser_of(command):
    """The parser whose help `gputop COMMAND --help` prints."""
    (script,) = entry_points(group="console_scripts", name="gputop")
    with (
        mock.patch.object(argparse.ArgumentParser, "format_help", autospec=True, return_value="") as spy,
        mock.patch("sys.argv", ["gputop", *command.split(), "--help"]),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        script.load()()
    return spy.call_args.args[0]


def flag_facts(command):
    """A default of None, False or [] all mean that the flag was not given."""
    program = f"gputop {command}".strip()
    actions = parser_of(command)._actions
    for action in actions:
        for flag in action.option_strings:
            yield f"{program} {flag}: takes a value", action.nargs != 0
            yield f"{program} {flag}: default", action.default or None
            for choice in action.choices or ():
                yield f"{program} {flag} {choice}", True
    required = [action for action in actions if action.required]
    yield f"{program}: required", [next(iter(action.option_strings), "an argument") for action in required]


def call_facts(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{name}(): required", sorted(p.name for p in named if p.default is p.empty)
    for position, parameter in enumerate(named):
        label = f"{name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{label}: position", position
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{label}: by keyword", True
        if parameter.default is not parameter.empty:
            yield f"{label}: default", repr(parameter.default)


def class_facts(name, cls):
    for base in cls.__mro__[1:]:
        if base.__module__ == "builtins":
            yield f"{name}: is a {base.__name__}", True
    if issubclass(cls, Exception):
        return
    yield from call_facts(name, cls)
    members = dir(cls(*INSTANCES[name]) if name in INSTANCES else cls)
    if dataclasses.is_dataclass(cls):
        yield f"{name}: is a dataclass", True
        members += [field.name for field in dataclasses.fields(cls)]
    for member in members:
        if member in SPECIAL_METHODS or not member.startswith("_"):
            is_method = inspect.isroutine(getattr(cls, member, None))
            yield f"{name}.{member}", "method" if is_method else "attribute"
            if is_method and member != "__exit__":
                yield from call_facts(f"{name}.{member}", getattr(cls, member))


def facts():
    for command in COMMANDS:
        yield from flag_facts(command)
    yield "gputop.__version__", type(gputop.__version__).__name__
    for name in gputop.__all__:
        value = getattr(gputop, name)
        yield from class_facts(name, value) if inspect.isclass(value) else call_facts(name, value)


if __name__ == "__main__":
    print(json.dumps(dict(facts())))
