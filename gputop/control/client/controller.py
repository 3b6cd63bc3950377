"""The client of the controller process. Callers never wait for it: the supervisor's thread does."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from dataclasses import replace
from typing import Any

from gputop.control import journal
from gputop.control.client.connection import ControllerConnection
from gputop.control.client.interface import Control
from gputop.control.client.supervisor import CLOSED, ControllerSupervisor
from gputop.control.protocol import Request
from gputop.control.settings import Capabilities, Refusal, Settings
from gputop.formatting.terminal import warn

_CLOSE_WITHIN_S = 10


class ControllerClient(Control):
    """The `Control` of real GPUs. It starts a controller process with the first request.

    If that process dies while it holds a GPU, `on_lost` gets a sentence, on another thread.
    """

    def __init__(self, on_lost: Callable[[str], None] | None = None) -> None:
        self._owner = os.getpid()
        self._closed = False
        self._supervisor = ControllerSupervisor(on_lost)
        atexit.register(self._close_at_exit)

    def capabilities(self, uuid: str) -> "Future[Capabilities]":
        future: Future[Capabilities] = Future()
        threading.Thread(target=_read_capabilities, args=(uuid, future), daemon=True).start()
        return future

    def check(self, uuids: Sequence[str]) -> "Future[list[str]]":
        """Fails if the journal already shows that a change would be refused."""
        return self._submit(Request("check", tuple(uuids)))

    def apply(self, uuids: Sequence[str], settings: Settings) -> "Future[dict[str, Settings]]":
        return self._submit(Request("apply", tuple(uuids), settings))

    def apply_each(self, settings: Mapping[str, Settings], *, keep: bool) -> "Future[dict[str, Settings]]":
        """`apply`, with each GPU's own values for the same knobs. `keep` makes them outlast us."""
        each = tuple(settings.values())
        return self._submit(Request("apply", tuple(settings), each[0], keep, each=each))

    def restore(self, uuids: Sequence[str]) -> "Future[None]":
        return self._submit(Request("restore", tuple(uuids)))

    def unlock(self, uuid: str, *, clear: bool = False, force: bool = False) -> "Future[list[str]]":
        """Restores what was left behind, or kept by the caller. Gives a sentence for each thing it left.

        `clear` also unlocks another tool's clock lock, and `force` what another user kept.
        """
        return self._submit(Request("unlock", (uuid,), clear=clear, force=force))

    def clean_up_after(self, uuid: str, user: str) -> "Future[list[str]]":
        """Restores what was left behind, or kept by `user`, and never the site's baseline."""
        return self._submit(Request("after_job", (uuid,), user=user))

    def use_sudo(self, *, prompt: bool) -> None:
        if not self._supervisor.runs_through_sudo():
            self._submit(ControllerConnection(sudo=True, prompt=prompt)).result()

    def close(self) -> list[str]:
        if self._closed or os.getpid() != self._owner:
            return []
        self._closed = True
        atexit.unregister(self._close_at_exit)
        self._supervisor.post(self._supervisor.end)
        if wait([self._supervisor.ended], _CLOSE_WITHIN_S).done:
            return self._supervisor.ended.result()
        return ["the controller is not answering. Check `gputop status` for settings left behind."]

    def _close_at_exit(self) -> None:
        for problem in self.close():
            warn(problem)

    def _submit(self, work: Request | ControllerConnection) -> "Future[Any]":
        future: Future[Any] = Future()
        if os.getpid() != self._owner:
            future.set_exception(Refusal("this controller is the parent process's. Start one in this child."))
        elif self._closed:
            future.set_exception(Refusal(CLOSED))
        else:
            self._supervisor.post(self._supervisor.take, work, functools.partial(_settle, future))
            if self._closed:  # meanwhile, so the supervisor may be gone
                _settle(future, Refusal(CLOSED))
        return future


def _settle(future: "Future[Any]", outcome: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # cancelled, or answered already
        if isinstance(outcome, Refusal):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def _read_capabilities(uuid: str, future: "Future[Capabilities]") -> None:
    from gputop.control.reader import ANSWER_WITHIN_S, SettingsReader, no_answer  # loads NVML

    timer = threading.Timer(ANSWER_WITHIN_S, _settle, (future, no_answer(uuid)))
    timer.start()
    try:
        _settle(future, replace(SettingsReader(uuid).capabilities(), baseline_w=journal.baseline_w(uuid)))
    except Refusal as refusal:
        _settle(future, refusal)
    timer.cancel()
