"""Runs a generator in a child process, so that a second core reads a long log while the first analyses it.

On a modest server, a million rows take about 50 s in one process. This saves a third of that.
"""

import contextlib
import marshal
import os
import signal
import threading
from collections.abc import Generator, Iterator
from typing import IO, Any, NoReturn

from gputop.formatting.crash import crash_report
from gputop.sources.logs.notes import LogError

_LENGTH_BYTES = 4


def run_ahead(items: Iterator[Any], *, after: int | None) -> Generator[Any, None, None]:
    """The same items. A child makes those, plain data only, that follow the first `after`, if given."""
    for number, item in enumerate(items, 1):
        yield item
        if number == after:
            yield from _in_child(items)
            return


def _in_child(items: Iterator[Any]) -> Iterator[Any]:
    if threading.active_count() > 1:  # a fork could inherit a lock that no thread will release
        yield from items
        return
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as reader, open(write_end, "wb") as writer:
        try:
            child = os.fork()
        except OSError:
            yield from items
            return
        if child == 0:
            reader.close()
            _send(items, writer)
        try:
            writer.close()
            yield from _receive(reader)
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # if SIGCHLD is ignored
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _send(items: Iterator[Any], pipe: IO[bytes]) -> NoReturn:
    def write(kind: str, content: Any) -> None:
        data = marshal.dumps((kind, content))
        pipe.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)
        pipe.flush()

    try:
        for item in items:
            write("item", item)
        write("end", None)
    except Exception as error:
        write("error", str(error) if isinstance(error, LogError) else crash_report(error))
    finally:
        os._exit(0)  # the parent's files and handlers are not ours to close or run


def _receive(pipe: IO[bytes]) -> Iterator[Any]:
    while True:
        try:
            kind, content = marshal.loads(pipe.read(int.from_bytes(pipe.read(_LENGTH_BYTES), "big")))
        except EOFError:
            raise LogError("the process that was reading it was killed. Try again.") from None
        if kind == "error":
            raise LogError(content)
        if kind == "end":
            return
        yield content
