"""A log file's lines, whatever its compression, encoding and line ends."""

import contextlib
import gzip
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import NamedTuple, cast

import webencodings

from gputop.sources.logs.notes import LogError, Notes

MAX_LINE = 65_536
_CHUNK = 2**16
_MAX_HOLE = 2**30  # of NULs, which a power cut or logrotate's copytruncate leaves
_MAX_BLANK = 2**20
_OTHER_FORMATS = {
    b"SQLite format 3": "it is a database, which must be a plain file. Unpack or save it, and give its path.",
    b"PK\x03\x04": "it is a zip archive or a workbook. Unpack it, or save it as CSV.",
    b"\xd0\xcf\x11\xe0": "it is a workbook. Save it as CSV.",
    b"BZh9": "it is packed with bzip2. Pipe it in: bzcat FILE | gputop report -.",
    b"\xfd7zXZ": "it is packed with xz. Pipe it in: xzcat FILE | gputop report -.",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Pipe it in: zstdcat FILE | gputop report -.",
}
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class LogLine(NamedTuple):
    """One line of a log, with its number for messages."""

    number: int
    text: str
    unfinished: bool = False  # it is the last, and has no line end


class LogFile:
    """One pass over the lines of a file, or of stdin for `-`."""

    def __init__(self, path: str, notes: Notes) -> None:
        self._path, self._notes = path, notes
        self.progress: float | None = None  # from 0 to 1, or None for a pipe

    def __iter__(self) -> Iterator[LogLine]:
        rest, number = "", 0
        for text in self._texts():
            *whole, rest = _COLOURS.sub("", rest + text).split("\n")
            for line in whole:
                number += 1
                if len(line) > MAX_LINE:
                    raise _too_long(number)
                yield LogLine(number, line)
            if len(rest) > MAX_LINE:
                raise _too_long(number + 1)
        if rest:
            yield LogLine(number + 1, rest, unfinished=True)

    def _texts(self) -> Iterator[str]:
        """The text in pieces, with plain line ends and without what a crash or joining files leaves in it."""
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        hole = blank = 0
        for piece in webencodings.iter_decode(self._chunks(), "utf-8")[0]:
            text = piece.replace("\0", "").replace("\ufffd", "").replace("\ufeff", "")
            hole = 0 if text else hole + len(piece)
            if hole > _MAX_HOLE:
                raise LogError("it holds over 1 GiB of NUL bytes. Check that this is a GPU log.")
            blank = 0 if text.strip() else blank + len(text)
            if blank > _MAX_BLANK:
                raise LogError("it holds over 1 MiB of blank lines in a row. Check that this is a GPU log.")
            yield line_ends.decode(text.replace("\xa0", " "))  # as text copied from a web page has
        yield line_ends.decode("", final=True)

    def _chunks(self) -> Iterator[bytes]:
        try:
            with self._open() as file:
                status = os.fstat(file.fileno())
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                stream = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(b"\x1f") else file
                chunk = stream.read(16)  # enough to tell the format, however slowly a pipe fills
                for magic, advice in _OTHER_FORMATS.items():
                    if chunk.startswith(magic):
                        raise LogError(advice)
                while chunk:
                    self.progress = min(1, file.tell() / size) if size else None
                    yield chunk
                    chunk = stream.read1(_CHUNK)
        except EOFError:
            self._notes.say("The gzip data stops early, so the end of the log is missing.")
        except (zlib.error, gzip.BadGzipFile) as error:
            raise LogError(f"its gzip data is damaged ({error}). Copy it again.") from None
        except OSError as error:
            raise LogError(f"{error.strerror}. Give the path of a recording or a log.") from None

    def _open(self) -> contextlib.AbstractContextManager[io.BufferedReader]:
        if self._path != "-":
            return open(self._path, "rb")
        if sys.stdin is None or sys.stdin.isatty():
            raise LogError("nothing is piped in. Pipe a log in, or give its path.")
        return contextlib.nullcontext(cast(io.BufferedReader, sys.stdin.buffer))


def _too_long(number: int) -> LogError:
    return LogError(
        f"line {number:,} is longer than the limit of {MAX_LINE:,} characters. Check that this is a GPU log."
    )
