"""Host lists such as `node[01-16],other` or `@FILE`."""

import itertools
import math
import os
import re

import webencodings

from gputop.errors import UsageError
from gputop.formatting.text import clean

MOST_HOSTS = 1000
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)
# No leading dash, and nothing that a shell reads: ssh pastes the name into a ProxyCommand.
_WORD = r"\w[\w.+-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%\w+)?"
_NAME = re.compile(rf"(?:{_WORD}@)*(?:{_WORD}|{_IPV6})|ssh://(?:{_WORD}@)?{_WORD}(?::\d+)?", re.ASCII)
_LONGEST_NAME = 255
_LARGEST_FILE = 2**20
_ITEM_IN_A_FILE = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])+")


def expand_hosts(text: str) -> list[str]:
    """The names in order, each once. Every one is safe to hand to ssh."""
    names: dict[str, None] = {}
    for item in _COMMA_OUTSIDE_BRACKETS.split(text):
        item = item.strip()
        names.update(_from_file(item[1:]) if item.startswith("@") else _names(item))
        _check_count(len(names))
    return list(names)


def _names(item: str) -> dict[str, None]:
    return dict.fromkeys(map(_checked, _expand(item)))


def _from_file(path: str) -> dict[str, None]:
    """Names and ranges, apart by lines, spaces or commas. Comments and MPI's `slots=8` are passed over."""
    shown = clean(path, 200)
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read hosts from {shown!r}: {error.strerror}. Check the path.") from None
    if len(content) > _LARGEST_FILE:
        raise UsageError(f"{shown} is larger than the limit of 1 MiB. Check that it is a list of hosts.")
    names: dict[str, None] = {}
    for number, line in enumerate(webencodings.decode(content, "utf-8")[0].splitlines(), 1):
        try:
            for item in _ITEM_IN_A_FILE.findall(line.partition("#")[0]):
                if not re.match(r"\w+=", item):
                    names.update(_names(item))
                    _check_count(len(names))
        except UsageError as error:
            raise UsageError(f"{shown}, line {number:,}: {error}") from None
    if not names:
        raise UsageError(f"{shown} names no host. Write one on each line.")
    return names


def _expand(item: str) -> list[str]:
    parts = _BRACKETS.split(item)  # plain text and the insides of brackets, in turn
    choices = [_numbers(part) if position % 2 else [part] for position, part in enumerate(parts)]
    _check_count(math.prod(map(len, choices)))
    return ["".join(pieces) for pieces in itertools.product(*choices)]


def _numbers(spans: str) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        match = _SPAN.fullmatch(span.strip())
        if not match:
            raise UsageError(f"[{clean(spans, 60)}] is not a range of hosts. Write it like node[01-16,20].")
        first, last = match[1], match[2] or match[1]
        if int(last) < int(first):
            raise UsageError(f"the host range {match[0]} is reversed. Write {last}-{first}.")
        _check_count(len(numbers) + int(last) - int(first) + 1)
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    return numbers


def _checked(name: str) -> str:
    if len(name) <= _LONGEST_NAME and _NAME.fullmatch(name):
        return name
    raise UsageError(
        f"{clean(name, 60)!r} is not a host name. "
        "Write --ssh like node[01-16],me@other,ssh://third:2222, and put options in ~/.ssh/config."
    )


def _check_count(hosts: int) -> None:
    if hosts > MOST_HOSTS:
        raise UsageError(f"--ssh names more than {MOST_HOSTS:,} hosts. Name fewer, or use --prometheus.")
