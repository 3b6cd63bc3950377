"""The model as JSON, and back. What comes back is from outside, so it is checked and cleaned."""

import dataclasses
import functools
import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.model import GROUP, ErrorKind, Event, Process, Snapshot, build, group_key, quantities

VERSION = 1
_LATEST_TIME = 10**11  # the year 5138; it bounds every number that has no Quantity
_SIGNED = ("clock_jump_s",)
_Record = TypeVar("_Record")
_Decoder = Callable[[Any], Any]  # gives None for a value that does not fit


class FormatError(GputopError):
    """The text is not a snapshot that this release can read."""


class NewerFormatError(FormatError):
    """It is a snapshot, from a release that changed the format."""


def to_plain(value: Any) -> Any:
    """A dataclass as dicts and lists, with every field."""
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        plain = {name: to_plain(getattr(value, name)) for name in value.__dataclass_fields__}
        return plain | {"pid": None} if plain.get("kind") == GROUP else plain
    return value


def to_json(snapshot: Snapshot) -> str:
    return json.dumps({"version": VERSION, **to_plain(snapshot)})


def from_json(line: str | bytes) -> Snapshot:
    try:
        plain = json.loads(line)
    except (ValueError, RecursionError):
        raise FormatError("it is not JSON") from None
    version = plain.get("version") if isinstance(plain, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise NewerFormatError(
            f"it is JSON version {version}, and this gputop reads {VERSION}. Upgrade gputop here"
        )
    if version != VERSION or (snapshot := from_plain(Snapshot, plain)) is None:
        raise FormatError("it is not a gputop snapshot")
    return snapshot


def from_plain(record: type[_Record], plain: Any) -> _Record | None:
    """Ignores unknown keys, and drops values that cannot be true. None if a required field is missing."""
    if not isinstance(plain, dict):
        return None
    ranges, decoders, required = _layout(typing.cast(type, record))
    values: dict[str, Any] = {}
    for name, raw in plain.items():
        if raw is None:
            continue
        if name in ranges:  # most fields, so they are checked without a call
            low, high = ranges[name]
            if (type(raw) is int or type(raw) is float) and low <= raw <= high:
                values[name] = raw
        elif name in decoders and (value := decoders[name](raw)) is not None:
            values[name] = value
    if record is Process and values.get("kind") == GROUP:
        values["pid"] = group_key(values.get("user"), values.get("job"), values.get("namespace"))
    elif record is Event or "error" in values:
        _add_kinds(values)
    return build(record, values) if required <= values.keys() else None


def _add_kinds(values: dict[str, Any]) -> None:
    """Migrates what the first release stored or sends. It had these facts only as the start of a text."""
    for kind in (ErrorKind.LOST, ErrorKind.STALE):
        if values.get("error", "").startswith(kind):
            values.setdefault("error_kind", kind)
    if values.get("kind") == "state" and (entered := re.match(r"Now (\w+),", values.get("text", ""))):
        values.setdefault("state", entered[1])


@functools.cache
def _layout(record: type) -> tuple[dict[str, tuple[float, float]], dict[str, _Decoder], set[str]]:
    """The range of each Quantity, a decoder for each other field, and the names that must be there."""
    fields = dataclasses.fields(record)
    ranges = {name: (q.low, min(q.high, 2**63)) for name, q in quantities(record).items()}
    ranges |= {field.name: (-_LATEST_TIME, _LATEST_TIME) for field in fields if field.name in _SIGNED}
    decoders = {field.name: _decoder(field.type) for field in fields if field.name not in ranges}
    return ranges, decoders, {field.name for field in fields if field.default is dataclasses.MISSING}


def _decoder(kind: Any) -> _Decoder:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _decoder(parts[0])
    if origin is tuple:
        item = _decoder(parts[0])
        return lambda raw: tuple([v for v in map(item, raw) if v is not None]) if type(raw) is list else None
    if kind is str:
        return lambda raw: clean(raw) if type(raw) is str else None
    if kind is bool:
        return lambda raw: raw if type(raw) is bool else None
    if kind is int:
        return lambda raw: raw if type(raw) is int and 0 <= raw < 2**32 else None
    if kind is float:
        return lambda raw: raw if type(raw) in (int, float) and 0 <= raw <= _LATEST_TIME else None
    return functools.partial(from_plain, kind)
