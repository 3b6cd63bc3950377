"""The queue of requests that wait for their GPUs, used by both client and server."""

from collections.abc import Callable
from typing import Any

from gputop.control.protocol import Request
from gputop.control.settings import Refusal

Answer = Callable[[Any], None]  # takes a result, or a Refusal


class QueuedRequest:
    """A request in the queue, with the older ones that it replaced. They all get its answer."""

    def __init__(self, request: Request, answer: Answer) -> None:
        self.requests = [(request, answer)]
        self.gpus = frozenset(request.gpus)
        self.knobs = request.settings.knobs() if request.op == "apply" and not request.keep else None

    @property
    def request(self) -> Request:
        newest, _ = self.requests[-1]
        return newest


class RequestQueue:
    """A queue in which each GPU's requests run in order, and never wait for another GPU's.

    Of several waiting changes to one setting, only the newest is carried out. It is not thread-safe.
    """

    def __init__(self) -> None:
        self._waiting: list[QueuedRequest] = []
        self._running: list[QueuedRequest] = []

    def add(self, request: Request, answer: Answer) -> None:
        new = QueuedRequest(request, answer)
        for queued in reversed(self._waiting):
            if queued.gpus.isdisjoint(new.gpus):
                continue
            if new.knobs and (queued.gpus, queued.knobs) == (new.gpus, new.knobs):
                queued.requests += new.requests
                return
            if not (new.knobs and queued.knobs and set(new.knobs).isdisjoint(queued.knobs)):
                break  # it must stay behind this one
        self._waiting.append(new)

    def start(self) -> list[QueuedRequest]:
        """Takes the requests that can run now. Each must later be given to `finish`."""
        taken = {uuid for queued in self._running for uuid in queued.gpus}
        ready: list[QueuedRequest] = []
        blocked: list[QueuedRequest] = []
        for queued in self._waiting:
            (ready if taken.isdisjoint(queued.gpus) else blocked).append(queued)
            taken |= queued.gpus
        self._waiting = blocked
        self._running += ready
        return ready

    def finish(self, queued: QueuedRequest, outcome: Any) -> None:
        self._running.remove(queued)
        if isinstance(outcome, Refusal) and outcome.cause == "value" and len(queued.requests) > 1:
            _, answer = queued.requests.pop()  # a bad value replaces no older request
            answer(outcome)
            self._waiting.insert(0, queued)
        else:
            for _, answer in queued.requests:
                answer(outcome)

    def abandon(self, refusal: Refusal) -> None:
        """Refuses everything that has no answer yet."""
        batch, self._running, self._waiting = self._running + self._waiting, [], []
        for queued in batch:
            for _, answer in queued.requests:
                answer(refusal)
