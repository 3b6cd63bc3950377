"""What a client and the controller say to each other: one JSON object a line.

A request has an `id` and an `op`. Its reply has that `id`, and a `result` or a `refusal` and its `cause`.
"""

import json
from dataclasses import dataclass
from typing import Any

from gputop.codec import to_plain
from gputop.control.journal import UUID
from gputop.control.settings import UNCHANGED, Refusal, Settings, settings_from_plain

MAX_LINE = 65536
# Set for a controller that its owner starts itself. sudo drops it, so root's rights are then the owner's own.
DIRECT_VARIABLE = "GPUTOP_STARTED_WITHOUT_SUDO"
_MAX_GPUS = 256
_ON_GPUS = ("check", "apply", "restore", "unlock", "after_job")
_SWITCHES = ("keep", "clear", "force")


@dataclass(frozen=True)
class Request:
    """A message to the controller.

    `hello` names the owner's `pid`, and `end` restores everything. The other ops name `gpus`.
    """

    op: str
    gpus: tuple[str, ...] = ()
    settings: Settings = UNCHANGED
    keep: bool = False
    clear: bool = False
    force: bool = False
    pid: int | None = None
    each: tuple[Settings, ...] = ()  # if the GPUs get different values: those of each, in place of `settings`
    user: str | None = None  # for `after_job`: whose job it was

    def settings_for(self, uuid: str) -> Settings:
        return self.each[self.gpus.index(uuid)] if self.each else self.settings


class LineSplitter:
    """Cuts a stream of bytes into lines. A line that is too long is replaced by one that is not JSON."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[: MAX_LINE + 1]
        return [line if len(line) <= MAX_LINE else b"(a line that is too long)" for line in lines]


def parse_line(line: bytes) -> dict[str, Any] | None:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) else None


def request_line(number: int, request: Request) -> bytes:
    return _line({"id": number, **to_plain(request)})


def reply_line(number: int | None, outcome: Any) -> bytes:
    if isinstance(outcome, Refusal):
        return _line({"id": number, "refusal": str(outcome), "cause": outcome.cause})
    return _line({"id": number, "result": outcome})


def outcome_of(reply: dict[str, Any]) -> Any:
    """The result, or a Refusal."""
    return Refusal(reply["refusal"], reply["cause"]) if "refusal" in reply else reply["result"]


def parse_request(message: dict[str, Any] | None) -> Request:
    """Checks every part of a message, since the controller may be root and its client not."""
    if message is None:
        raise Refusal(f"a request is one JSON object on a line of at most {MAX_LINE} bytes.", "value")
    op, gpus, pid = message.get("op"), message.get("gpus"), message.get("pid")
    if op == "end":
        return Request(op)
    if op == "hello" and type(pid) is int and 0 < pid < 2**31:
        return Request(op, pid=pid)
    if op not in _ON_GPUS:
        raise Refusal(f"a request is hello with a pid, end, or one of {', '.join(_ON_GPUS)}.", "value")
    if not (type(gpus) is list and 0 < len(gpus) <= _MAX_GPUS and all(map(_is_uuid, gpus))):
        raise Refusal("a request names whole GPUs, by their full UUIDs.", "value")
    uuids, each, user = tuple(dict.fromkeys(gpus)), message.get("each", []), message.get("user")
    if not (type(each) is list and len(each) in (0, len(uuids))):
        raise Refusal("give the same settings for all GPUs, or one set for each.", "value")
    if op == "after_job" and type(user) is not str:
        raise Refusal("say whose job it was.", "value")
    settings, *own = (_settings(plain, op) for plain in (message.get("settings", {}), *each))
    keep, clear, force = (message.get(switch) is True for switch in _SWITCHES)
    return Request(op, uuids, settings, keep, clear, force, each=tuple(own), user=user)


def _settings(plain: Any, op: str) -> Settings:
    settings = settings_from_plain(plain)
    if settings is None or (op == "apply" and not settings.given()):
        raise Refusal("give a clock range or a memory clock in whole MHz, or a power limit in W.", "value")
    return settings


def _is_uuid(name: Any) -> bool:
    return isinstance(name, str) and bool(UUID.fullmatch(name))


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
