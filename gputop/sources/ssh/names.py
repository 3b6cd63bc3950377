"""Host lists such as `node[01-16],other`."""

import itertools
import math
import re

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


def expand_hosts(text: str) -> list[str]:
    """The names in order, each once. Every one is safe to hand to ssh."""
    names: dict[str, None] = {}
    for item in _COMMA_OUTSIDE_BRACKETS.split(text):
        names.update(dict.fromkeys(map(_checked, _expand(item.strip()))))
        _check_count(len(names))
    return list(names)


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
