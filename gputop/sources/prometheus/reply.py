"""Reads the JSON that Prometheus answers a query with, a piece at a time."""

import json
import re
from collections.abc import Iterator
from math import inf
from typing import Any, NamedTuple

from gputop.errors import GputopError

LAST_TIME = 1e11  # the year 5138
# A quote inside a string is escaped, so this can only be where a series begins.
_SERIES = re.compile(rb'([\[,])\s*(?=\{\s*"metric"\s*:)')
# json.loads keeps the GIL until it is done, and keys wait for as long.
_PIECE_BYTES = 2**14
_LONGEST_PIECE_BYTES = 2**22


class ServerError(GputopError):
    """Prometheus gave no answer that can be used."""


class _Piece(NamedTuple):
    """A run of whole series in a reply's bytes, without the comma that follows it."""

    start: int
    end: int


class QueryReply:
    """The answer to one query. A bad body raises ServerError, at once or as its points are read."""

    def __init__(self, body: bytearray) -> None:
        self._body = body
        self._pieces = list(_cut(body))
        # Without the pieces, what remains is a whole document with the last few series in it.
        start, end = (self._pieces[0].start, self._pieces[-1].end + 1) if self._pieces else (0, 0)
        document = _parse(body[:start] + body[end:])
        if not isinstance(document, dict) or document.get("status") not in ("success", "error"):
            raise _not_an_answer()
        self.error = str(document.get("error", "no cause")) if document["status"] == "error" else None
        warnings = document.get("warnings")
        self.warnings = [str(warning) for warning in warnings] if isinstance(warnings, list) else []
        self._data = document.get("data")

    def points(self) -> Iterator[tuple[dict[str, str], float, float]]:
        """Each point's labels, time and value. NaN and infinity are unknown, so they are left out.

        The labels are not cleaned yet, and the points of one series share them.
        """
        try:
            for piece in self._parsed():
                for series in piece:
                    labels = series["metric"]
                    "".join(labels.values())  # fails unless all are text
                    for at, text in series.get("values") or (series["value"],):
                        if -inf < (value := float(text)) < inf and 0 <= at < LAST_TIME:
                            yield labels, at, value
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            raise _not_an_answer() from None

    def _parsed(self) -> Iterator[Any]:
        for start, end in self._pieces:
            yield _parse(b"[" + self._body[start:end] + b"]")
        yield self._data["result"] or ()  # type: ignore[index]  # `points` reports a wrong shape


def _cut(body: bytearray) -> Iterator[_Piece]:
    here = _SERIES.search(body, 0, _PIECE_BYTES)
    while here and (
        ahead := _SERIES.search(body, here.end() + _PIECE_BYTES, here.end() + _LONGEST_PIECE_BYTES)
    ):
        yield _Piece(here.end(1), ahead.start())
        here = ahead


def _parse(text: bytes | bytearray) -> Any:
    if len(text) > 2 * _LONGEST_PIECE_BYTES:
        raise _not_an_answer()
    try:
        return json.loads(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise _not_an_answer() from None


def _not_an_answer() -> ServerError:
    return ServerError("the reply is cut short, or is not from Prometheus's query API. Check the URL.")
