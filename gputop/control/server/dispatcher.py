"""Carries out requests with a thread for each GPU, so that one that hangs holds up no other."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from gputop.control.protocol import Request
from gputop.control.server.device import ANSWER_WITHIN_S, no_answer
from gputop.control.server.transaction import Keeper
from gputop.control.settings import Refusal
from gputop.control.users import caller
from gputop.formatting.locks import describe

ENDING = "the controller is ending."
_MAX_GPUS = 1024
_Step = Callable[[Keeper], Any]
_Jobs = dict[Keeper, "Future[Any]"]


class Crew:
    def __init__(self) -> None:
        self.owner_pid = os.getppid()
        self._user = caller()
        self._posts: dict[str, tuple[Keeper, ThreadPoolExecutor]] = {}
        self._lock = threading.Lock()
        self._restoring: _Jobs | None = None

    def carry_out(self, request: Request) -> Any:
        """Waits for the result, or raises a Refusal. Two at once must not share a GPU."""
        if request.op == "apply":
            return self._apply(request)
        steps: dict[str, _Step] = {
            "check": Keeper.check,
            "restore": Keeper.restore,
            "unlock": lambda keeper: keeper.unlock(request.clear, request.force),
        }
        results = _results(self._start(request.gpus, steps[request.op]))
        return [note for notes in results for note in notes or ()]

    def restore_all(self, seconds: float) -> list[str]:
        """Takes no more work. Returns a sentence for each thing that is not back after `seconds`."""
        with self._lock:
            if self._restoring is None:
                posts = self._posts.values()
                self._restoring = {keeper: thread.submit(keeper.restore) for keeper, thread in posts}
        wait(self._restoring.values(), seconds)
        problems: list[str] = []
        for keeper, job in self._restoring.items():
            if job.done():
                problems += [str(job.exception())] if job.exception() else job.result()
            elif keeper.at_stake.given():
                problems.append(
                    f"{keeper.name} is not answering, and may still be at {describe(keeper.at_stake)}. "
                    "Run `gputop unlock` when it is back."
                )
        return problems

    def _apply(self, request: Request) -> dict[str, Any]:
        jobs = self._start(request.gpus, lambda keeper: keeper.prepare(request.settings, request.keep))
        try:
            _results(jobs)
            held = _results(jobs := self._start(request.gpus, Keeper.change))
            if request.keep:
                _results(jobs := self._start(request.gpus, Keeper.keep))
                _results(jobs := self._start(request.gpus, Keeper.restore))
        except Refusal as refusal:
            hung = [keeper for keeper, job in jobs.items() if not job.done()]
            undoing = self._start(request.gpus, Keeper.undo)  # a hung GPU does it when it comes back
            try:
                _results({keeper: job for keeper, job in undoing.items() if keeper not in hung})
            except Refusal as second:
                raise Refusal(f"{refusal} Undoing the rest failed too: {second}") from None
            raise
        return {uuid: settings.given() for uuid, settings in zip(request.gpus, held, strict=True)}

    def _start(self, uuids: Iterable[str], step: _Step) -> _Jobs:
        with self._lock:
            if self._restoring is not None:
                raise Refusal(ENDING)
            posts = [self._post(uuid) for uuid in uuids]
            return {keeper: thread.submit(step, keeper) for keeper, thread in posts}

    def _post(self, uuid: str) -> tuple[Keeper, ThreadPoolExecutor]:
        if uuid not in self._posts:
            if len(self._posts) >= _MAX_GPUS:
                raise Refusal("no machine has that many GPUs.", "value")
            self._posts[uuid] = Keeper(uuid, self._user, self.owner_pid), ThreadPoolExecutor(1)
        return self._posts[uuid]


def _results(jobs: _Jobs) -> list[Any]:
    """Raises the first GPU's refusal, once all have had their time."""
    wait(jobs.values(), ANSWER_WITHIN_S)
    for keeper, job in jobs.items():
        if not job.done():
            raise no_answer(keeper.name)
    return [job.result() for job in jobs.values()]
