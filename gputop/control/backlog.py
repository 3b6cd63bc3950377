"""Requests that wait for their GPUs. Of several for one setting, only the newest is carried out."""

from collections.abc import Callable
from typing import Any

from gputop.control.protocol import Request
from gputop.control.settings import Refusal

Answer = Callable[[Any], None]  # takes a result, or a Refusal


class Turn:
    """A request, with the older ones that it overtook. They all get its answer."""

    def __init__(self, request: Request, answer: Answer) -> None:
        self.askers = [(request, answer)]
        self.gpus = frozenset(request.gpus)
        self.knobs = request.settings.knobs() if request.op == "apply" and not request.keep else None

    @property
    def request(self) -> Request:
        return self.askers[-1][0]


class Backlog:
    """Each GPU's requests run one at a time and in order, and never wait for another GPU's. One thread's."""

    def __init__(self) -> None:
        self._waiting: list[Turn] = []
        self._running: list[Turn] = []

    def add(self, request: Request, answer: Answer) -> None:
        new = Turn(request, answer)
        for turn in reversed(self._waiting):
            if turn.gpus.isdisjoint(new.gpus):
                continue
            if new.knobs and (turn.gpus, turn.knobs) == (new.gpus, new.knobs):
                turn.askers += new.askers
                return
            if not (new.knobs and turn.knobs and set(new.knobs).isdisjoint(turn.knobs)):
                break  # it must stay behind this one
        self._waiting.append(new)

    def start(self) -> list[Turn]:
        """The turns that can run now. Each must be given to `finish`."""
        taken = {uuid for turn in self._running for uuid in turn.gpus}
        ready: list[Turn] = []
        blocked: list[Turn] = []
        for turn in self._waiting:
            (ready if taken.isdisjoint(turn.gpus) else blocked).append(turn)
            taken |= turn.gpus
        self._waiting = blocked
        self._running += ready
        return ready

    def finish(self, turn: Turn, outcome: Any) -> None:
        self._running.remove(turn)
        if isinstance(outcome, Refusal) and outcome.cause == "value" and len(turn.askers) > 1:
            turn.askers.pop()[1](outcome)  # a bad value overtakes nothing
            self._waiting.insert(0, turn)
        else:
            for _, answer in turn.askers:
                answer(outcome)

    def abandon(self, refusal: Refusal) -> None:
        """Refuses everything that has no answer yet."""
        turns, self._running, self._waiting = self._running + self._waiting, [], []
        for turn in turns:
            for _, answer in turn.askers:
                answer(refusal)
