"""The client's thread, which starts the controller, sends it requests, and restores if it dies."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from gputop.control import journal
from gputop.control.client.connection import ControllerConnection
from gputop.control.protocol import Request
from gputop.control.request_queue import Answer, QueuedRequest, RequestQueue
from gputop.control.settings import Refusal, Settings
from gputop.formatting.locks import describe

CLOSED = "the controller has ended, and has put everything back. Start a new one."
_END = -1  # the number of the last request


class ControllerSupervisor:
    """An event loop on its own thread.

    Other threads may use only `post`, `runs_through_sudo` and `ended`, and reach the rest through `post`.
    """

    def __init__(self, on_lost: Callable[[str], None] | None) -> None:
        self.ended: Future[list[str]] = Future()
        self._sudo, self._on_lost = False, on_lost
        self._events: SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]] = SimpleQueue()
        self._queue = RequestQueue()
        self._connection: ControllerConnection | None = None
        self._numbers = itertools.count(1)
        self._sent: dict[int, QueuedRequest] = {}
        self._touched: set[str] = set()
        self._held: set[str] = set()
        self._ending = False
        threading.Thread(target=self._run, name="gputop-control", daemon=True).start()

    def post(self, handler: Callable[..., None], *arguments: Any) -> None:
        self._events.put((handler, arguments))

    def runs_through_sudo(self) -> bool:
        return self._sudo and self._connection is not None

    def take(self, work: Request | ControllerConnection, answer: Answer) -> None:
        """Queues a request, or changes over to a controller that was started through sudo."""
        if isinstance(work, Request):
            self._queue.add(work, answer)
            return
        if self._held or self._sent:  # the present controller would put those back
            work.close()
            answer(Refusal("restore the GPUs that are held without sudo first."))
            return
        self._sudo = True
        self._use(work)
        answer(None)

    def end(self) -> None:
        self._ending = True
        if self._connection:
            self._connection.send(_END, Request("end"))
        else:
            self._finish([])

    def _run(self) -> None:
        while not self.ended.done():
            handler, arguments = self._events.get()
            handler(*arguments)
            while self._events.empty() and not self._ending and (batch := self._queue.start()):
                self._send(batch)

    def _send(self, batch: list[QueuedRequest]) -> None:
        for queued in batch:
            if not queued.gpus or (queued.request.op == "restore" and not self._connection):
                self._conclude(queued, {})
                continue
            try:
                connection = self._connection or self._use(
                    ControllerConnection(sudo=self._sudo, prompt=False)
                )
            except Refusal as refusal:
                self._queue.finish(queued, refusal)
                continue
            self._sent[number := next(self._numbers)] = queued
            if queued.request.op == "apply":
                self._touched |= queued.gpus
            connection.send(number, queued.request)

    def _use(self, connection: ControllerConnection) -> ControllerConnection:
        if self._connection:
            self._connection.hang_up()
        self._connection = connection
        threading.Thread(target=self._listen, args=(connection,), name="gputop-replies", daemon=True).start()
        return connection

    def _listen(self, connection: ControllerConnection) -> None:
        while reply := connection.receive():
            self.post(self._on_reply, *reply)
        self.post(self._on_death, connection)

    def _on_reply(self, number: int, outcome: Any) -> None:
        if number == _END:
            self._finish(outcome)
        elif queued := self._sent.pop(number, None):
            self._conclude(queued, outcome)

    def _conclude(self, queued: QueuedRequest, outcome: Any) -> None:
        request, refused = queued.request, isinstance(outcome, Refusal)
        if request.op == "restore":
            self._held -= queued.gpus
            outcome = outcome if refused else None
        elif request.op == "apply" and not refused:
            self._held = self._held - queued.gpus if request.keep else self._held | queued.gpus
            outcome = {uuid: Settings(**values) for uuid, values in outcome.items()}
        self._queue.finish(queued, outcome)

    def _on_death(self, connection: ControllerConnection) -> None:
        connection.close()
        if connection is not self._connection:
            return
        self._connection = None
        unrecorded = self._held - journal.read_locks().keys() if connection.was_killed else set()
        problem = self._restore_with_another()
        if not problem and unrecorded.difference(*(queued.gpus for queued in self._sent.values())):
            problem = "its journal is gone. The settings may still be in force: run `gputop unlock --gpu N`."
        message = f"the controller was stopped, and {problem or 'the settings were put back early.'}"
        was_holding, self._held, self._sent = self._held, set(), {}
        if self._ending:
            self._finish([message] if problem else [])
            return
        self._queue.abandon(Refusal(message))
        if self._on_lost and (was_holding or problem):
            self._on_lost(message)

    def _restore_with_another(self) -> str | None:
        """Starts a second controller, without a prompt, to restore. Returns what is still wrong."""
        if uuids := tuple(self._left_behind()):
            try:
                with contextlib.closing(ControllerConnection(sudo=self._sudo, prompt=False)) as connection:
                    connection.ask(Request("unlock", uuids))
            except Refusal as refusal:
                if self._left_behind():
                    return f"settings are left behind: run `gputop unlock`. Restoring failed: {refusal}"
        return None

    def _left_behind(self) -> dict[str, str]:
        return {
            uuid: describe(lock)
            for uuid, lock in journal.read_locks().items()
            if uuid in self._touched and lock.status == "left_behind" and lock.pid == os.getpid()
        }

    def _finish(self, problems: list[str]) -> None:
        self._queue.abandon(Refusal(CLOSED))
        if self._connection:
            self._connection.hang_up()
        if left := self._left_behind():
            problems.append(
                f"left behind: {'; '.join(left.values())}. To put that back, run `gputop unlock`."
            )
        self.ended.set_result(problems)
