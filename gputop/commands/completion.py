"""Print a script with which your shell completes gputop's commands and flags."""

import argparse
import importlib

import shtab

from gputop.commands import ONCE_FLAGS, SUBCOMMANDS

EXAMPLES = """\
  eval "$(gputop completion bash)"     in ~/.bashrc
  eval "$(gputop completion zsh)"      in ~/.zshrc, after compinit
  gputop completion fish > ~/.config/fish/completions/gputop.fish
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to write it for")


def run(args: argparse.Namespace) -> int:
    parser = argparse.ArgumentParser(prog="gputop")
    _add_command(parser, "dashboard")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument(*ONCE_FLAGS, action="store_true", help="the same as `gputop status`")
    commands = parser.add_subparsers()
    for name, summary in SUBCOMMANDS.items():
        _add_command(commands.add_parser(name, help=summary, description=summary), name)
    print(shtab.complete(parser, args.shell))
    return 0


def _add_command(parser: argparse.ArgumentParser, name: str) -> None:
    importlib.import_module(f"gputop.commands.{name}").add_arguments(parser)
    for action in parser._actions:  # argparse has no public list of them
        if str(action.metavar).startswith("FILE"):
            vars(action)["complete"] = shtab.FILE
