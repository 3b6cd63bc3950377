"""Carries out requests with a thread for each GPU, so that one that hangs holds up no other."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from gputop.control.protocol import DIRECT_VARIABLE, Request
from gputop.control.reader import ANSWER_WITHIN_S, no_answer
from gputop.control.server.transaction import GpuTransaction
from gputop.control.settings import Refusal
from gputop.control.users import caller
from gputop.formatting.locks import describe

ENDING = "the controller is ending."
_MAX_GPUS = 1024
_Step = Callable[[GpuTransaction], Any]
_Jobs = dict[GpuTransaction, "Future[Any]"]


class Dispatcher:
    """Gives each GPU a transaction and a thread, and makes a change to several GPUs all or nothing."""

    def __init__(self) -> None:
        self.owner_pid = os.getppid()
        self._user = caller()
        self._owner_is_root = os.geteuid() == 0 and DIRECT_VARIABLE in os.environ
        self._workers: dict[str, tuple[GpuTransaction, ThreadPoolExecutor]] = {}
        self._lock = threading.Lock()
        self._restoring: _Jobs | None = None

    def carry_out(self, request: Request) -> Any:
        """Runs a request and returns its result, or raises a Refusal. Two at once must not share a GPU."""
        if request.op == "apply":
            return self._apply(request)
        steps: dict[str, _Step] = {
            "check": GpuTransaction.check,
            "restore": GpuTransaction.restore,
            "unlock": lambda gpu: gpu.unlock(request.clear, request.force),
            "after_job": lambda gpu: gpu.clean_up_after(request.user or ""),
        }
        results = _results(self._start(request.gpus, steps[request.op]))
        return [note for notes in results for note in notes or ()]

    def restore_all(self, seconds: float) -> list[str]:
        """Restores every GPU, and takes no more work. Returns what is not back after `seconds`."""
        with self._lock:
            if self._restoring is None:
                workers = self._workers.values()
                self._restoring = {gpu: thread.submit(gpu.restore) for gpu, thread in workers}
        wait(self._restoring.values(), seconds)
        problems: list[str] = []
        for gpu, job in self._restoring.items():
            if job.done():
                problems += [str(job.exception())] if job.exception() else job.result()
            elif gpu.maybe_in_force.given():
                problems.append(
                    f"{gpu.name} is not answering, and may still be at {describe(gpu.maybe_in_force)}. "
                    "Run `gputop unlock` when it is back."
                )
        return problems

    def _apply(self, request: Request) -> dict[str, Any]:
        jobs = self._start(
            request.gpus, lambda gpu: gpu.prepare(request.settings_for(gpu.uuid), request.keep)
        )
        try:
            _results(jobs)
            held = _results(jobs := self._start(request.gpus, GpuTransaction.change))
            if request.keep:
                _results(jobs := self._start(request.gpus, GpuTransaction.keep))
                _results(jobs := self._start(request.gpus, GpuTransaction.restore))
        except Refusal as refusal:
            hung = [gpu for gpu, job in jobs.items() if not job.done()]
            undoing = self._start(request.gpus, GpuTransaction.undo)  # a hung GPU does it when it comes back
            try:
                _results({gpu: job for gpu, job in undoing.items() if gpu not in hung})
            except Refusal as second:
                raise Refusal(f"{refusal} Undoing the rest failed too: {second}") from None
            raise
        return {uuid: settings.given() for uuid, settings in zip(request.gpus, held, strict=True)}

    def _start(self, uuids: Iterable[str], step: _Step) -> _Jobs:
        with self._lock:
            if self._restoring is not None:
                raise Refusal(ENDING)
            workers = [self._worker(uuid) for uuid in uuids]
            return {gpu: thread.submit(step, gpu) for gpu, thread in workers}

    def _worker(self, uuid: str) -> tuple[GpuTransaction, ThreadPoolExecutor]:
        if uuid not in self._workers:
            if len(self._workers) >= _MAX_GPUS:
                raise Refusal("no machine has that many GPUs.", "value")
            gpu = GpuTransaction(uuid, self._user, self.owner_pid, self._owner_is_root)
            self._workers[uuid] = gpu, ThreadPoolExecutor(1)
        return self._workers[uuid]


def _results(jobs: _Jobs) -> list[Any]:
    """Waits for every GPU's result, and then raises the first refusal, if any."""
    wait(jobs.values(), ANSWER_WITHIN_S)
    for gpu, job in jobs.items():
        if not job.done():
            raise no_answer(gpu.name)
    return [job.result() for job in jobs.values()]
