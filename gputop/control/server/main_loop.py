"""The controller's main loop. However its owner ends, it ends by putting everything back."""

import contextlib
import functools
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from gputop.control import journal
from gputop.control.protocol import MAX_LINE, LineSplitter, parse_line, parse_request, reply_line
from gputop.control.reader import ANSWER_WITHIN_S
from gputop.control.request_queue import QueuedRequest, RequestQueue
from gputop.control.server.dispatcher import ENDING, Dispatcher
from gputop.control.settings import Refusal
from gputop.formatting.crash import crash_report

_REPORT_WITHIN_S = 3  # after `end`; a slow GPU gets longer, but the client need not wait for it
_POLL_S = 0.1
_STDIN, _STDOUT = 0, 1
_STOPS = (signal.SIGTERM, signal.SIGHUP)


class ControllerServer:
    """Reads requests on stdin and replies on stdout, until its input closes or its owner ends."""

    def __init__(self) -> None:
        self._dispatcher, self._queue = Dispatcher(), RequestQueue()
        self._events: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None ends the loop
        self._replier = ThreadPoolExecutor(1)  # a client that stops reading must not stop us
        self._end_id: list[int | None] = []
        self._greeted = False

    def serve(self) -> None:
        # Before any thread starts, so that all inherit it. A handler would not do: Python runs one only
        # when the main thread wakes, and a signal that comes just as it goes to sleep does not wake it.
        signal.pthread_sigmask(signal.SIG_SETMASK, _STOPS)
        _in_background(self._await_stop)
        _in_background(self._listen)
        try:
            while event := self._events.get():
                event()
                if self._events.empty():
                    for queued in self._queue.start():
                        _in_background(self._carry_out, queued)
        finally:
            self._end()

    def _end(self) -> None:
        problems = self._dispatcher.restore_all(_REPORT_WITHIN_S)
        self._queue.abandon(Refusal(ENDING))
        for number in self._end_id:
            self._reply(number, problems)
        self._dispatcher.restore_all(ANSWER_WITHIN_S)
        with contextlib.suppress(Exception):
            self._replier.submit(int).result(1)

    def _await_stop(self) -> None:
        signal.sigwait(_STOPS)
        self._events.put(None)

    def _listen(self) -> None:
        lines = LineSplitter()
        with contextlib.suppress(OSError):
            while chunk := os.read(_STDIN, MAX_LINE):
                self._events.put(functools.partial(self._take, lines.feed(chunk)))
        self._events.put(None)

    def _take(self, lines: list[bytes]) -> None:
        for message in map(parse_line, lines):
            number = message["id"] if message and type(message.get("id")) is int else None
            try:
                request = parse_request(message)
            except Refusal as refusal:
                self._reply(number, refusal)
                continue
            if request.op == "end":
                self._end_id.append(number)
                self._events.put(None)
            elif request.pid:
                self._reply(number, self._greet(request.pid))
            else:
                self._queue.add(request, functools.partial(self._reply, number))

    def _greet(self, owner: int) -> Any:
        """Accepts one owner only: each costs a thread and a file, and restoring needs files."""
        if self._greeted:
            return Refusal("the controller has an owner already.", "value")
        self._greeted, self._dispatcher.owner_pid = True, owner
        _in_background(self._watch, owner)
        return {"journal": journal.folder()}

    def _carry_out(self, queued: QueuedRequest) -> None:
        try:
            outcome = self._dispatcher.carry_out(queued.request)
        except Refusal as refusal:
            outcome = refusal
        except Exception as error:
            outcome = Refusal(crash_report(error))
        self._events.put(functools.partial(self._queue.finish, queued, outcome))

    def _watch(self, pid: int) -> None:
        """Waits for the owner to end. Our input may stay open in its forked child."""
        try:
            select.select([os.pidfd_open(pid)], [], [])
        except (AttributeError, OSError):  # Linux before 5.3, a strict sandbox, or it has ended already
            started = _start_time(pid)
            while started and _start_time(pid) == started:
                time.sleep(_POLL_S)
        self._events.put(None)

    def _reply(self, number: int | None, outcome: Any) -> None:
        self._replier.submit(_write_reply, reply_line(number, outcome))


def _write_reply(line: bytes) -> None:
    while line:
        line = line[os.write(_STDOUT, line) :]


def _start_time(pid: int) -> bytes | None:
    """The start time of a living process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return fields[19] if fields and fields[0] not in b"ZX" else None


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()
