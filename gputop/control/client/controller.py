"""The owner's side of the controller. Callers only post to a queue; one thread does all the waiting."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from typing import Any

from gputop.control.client.connection import Connection
from gputop.control.client.interface import Control
from gputop.control.client.manager import CLOSED, Manager
from gputop.control.protocol import Request
from gputop.control.settings import Capabilities, Refusal, Settings

_CLOSE_WITHIN_S = 10


class Controller(Control):
    """The process starts with the first request. `on_lost` hears, on another thread, that it died holding."""

    def __init__(self, sudo: bool = False, on_lost: Callable[[str], None] | None = None) -> None:
        self._owner = os.getpid()
        self._closed = False
        self._manager = Manager(sudo, on_lost)
        atexit.register(self._close_at_exit)

    def capabilities(self, uuid: str) -> "Future[Capabilities]":
        future: Future[Capabilities] = Future()
        threading.Thread(target=_read_capabilities, args=(uuid, future), daemon=True).start()
        return future

    def check(self, uuids: Sequence[str]) -> "Future[list[str]]":
        """Fails if the journal already shows that a change would be refused."""
        return self._submit(Request("check", tuple(uuids)))

    def apply(
        self, uuids: Sequence[str], settings: Settings, *, keep: bool = False
    ) -> "Future[dict[str, Settings]]":
        """With `keep`, the settings are left on purpose, and the GPUs let go of."""
        return self._submit(Request("apply", tuple(uuids), settings, keep))

    def restore(self, uuids: Sequence[str]) -> "Future[None]":
        return self._submit(Request("restore", tuple(uuids)))

    def unlock(self, uuid: str, *, clear: bool = False, force: bool = False) -> "Future[list[str]]":
        """Restores what was left behind, or kept by the caller. Gives a sentence for each thing it left.

        `clear` also unlocks another tool's clock lock, and `force` what another user kept.
        """
        return self._submit(Request("unlock", (uuid,), clear=clear, force=force))

    def use_sudo(self, *, prompt: bool) -> None:
        if not self._manager.runs_through_sudo():
            self._submit(Connection(sudo=True, prompt=prompt)).result()

    def close(self) -> list[str]:
        if self._closed or os.getpid() != self._owner:
            return []
        self._closed = True
        atexit.unregister(self._close_at_exit)
        self._manager.post(self._manager.end)
        if wait([self._manager.ended], _CLOSE_WITHIN_S).done:
            return self._manager.ended.result()
        return ["the controller is not answering. Check `gputop status` for settings left behind."]

    def _close_at_exit(self) -> None:
        for problem in self.close():
            print(f"gputop: {problem}", file=sys.stderr)

    def _submit(self, work: Request | Connection) -> "Future[Any]":
        future: Future[Any] = Future()
        if os.getpid() != self._owner:
            future.set_exception(Refusal("this controller is the parent process's. Start one in this child."))
        elif self._closed:
            future.set_exception(Refusal(CLOSED))
        else:
            self._manager.post(self._manager.take, work, functools.partial(_settle, future))
            if self._closed:  # meanwhile, so the manager may be gone
                _settle(future, Refusal(CLOSED))
        return future


def _settle(future: "Future[Any]", outcome: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # cancelled, or answered already
        if isinstance(outcome, Refusal):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _read_capabilities(uuid: str, future: "Future[Capabilities]") -> None:
    from gputop.control.server.device import ANSWER_WITHIN_S, Card, no_answer  # loads NVML

    timer = threading.Timer(ANSWER_WITHIN_S, _settle, (future, no_answer(uuid)))
    timer.start()
    try:
        _settle(future, Card(uuid).capabilities())
    except Refusal as refusal:
        _settle(future, refusal)
    timer.cancel()
