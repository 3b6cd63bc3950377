"""Sets one GPU's clocks from a program that cannot wait for the driver."""

import atexit
import math
import numbers
import os
import sys
import threading
import warnings
from collections import deque
from concurrent import futures
from typing import Any

from gputop.control.client import Controller
from gputop.control.settings import UNCHANGED, Refusal, Settings, describe_rounding, fit
from gputop.control.users import caller, others_affected
from gputop.errors import GputopError, UsageError
from gputop.model import Gpu
from gputop.selection import cuda_gpus
from gputop.sources.local import LocalSource, list_gpus

_LAST_ANSWERS_S = 5


class FrequencyController:
    """Holds a GPU's clocks and power limit, and puts them back however this process ends.

    `device_id` counts within CUDA_VISIBLE_DEVICES, like `cuda:0`, or is a UUID. Nothing changes until a
    setter is called. With `sudo`, a small controller process, and nothing else, runs through sudo. With
    `force`, the GPU is changed even if it runs a compute process that is not known to be yours.

    The setters return at once; 0 does nothing, and neither does a repeat. A bad value raises GputopError
    there and then. A refusal that comes later is raised by the next setter, by `wait` or by `end`.
    """

    def __init__(self, device_id: int | str = 0, *, sudo: bool = False, force: bool = False) -> None:
        gpu = cuda_gpus([device_id], list_gpus())[0]
        if gpu.error or not gpu.uuid:
            raise GputopError(f"GPU {gpu.index} cannot be changed: {gpu.error}. See `gputop status`.")
        self._uuids, self._name, self._pid = (gpu.uuid,), f"GPU {gpu.index}", os.getpid()
        self._mutex = threading.RLock()
        self._answers: deque[futures.Future[dict[str, Settings]]] = deque()
        self._asked: dict[str, Settings] = {}
        self._held = UNCHANGED
        self._failure: BaseException | None = None
        self._ended = self._told_of_steps = False
        guard = None if force else lambda: _refuse_others(gpu)
        self._controller = Controller(on_lost=self._lose, guard=guard)
        try:
            self._card = self._controller.capabilities(gpu.uuid).result()
            if guard:
                guard()
            if sudo:
                self._controller.use_sudo(prompt=True)
            if refusal := self._controller.check(self._uuids).exception():
                raise _with_remedy(refusal)
        except BaseException:
            self._controller.close()
            raise
        atexit.register(self._end_quietly)

    def set_frequency(self, frequency: float) -> None:
        """Locks the GPU clock, in MHz, at the card's nearest step."""
        mhz = _number(frequency, "MHz")
        self._set("clock", mhz and Settings(mhz, mhz))

    def set_memory_frequency(self, frequency: float) -> None:
        """Locks the memory clock, in MHz, at the card's nearest step."""
        mhz = _number(frequency, "MHz")
        self._set("memory clock", mhz and Settings(memory_clock_mhz=mhz))

    def set_power_limit(self, watts: float) -> None:
        """Sets the power limit, in W."""
        watts = _number(watts, "W")
        self._set("power limit", Settings(power_limit_w=watts) if watts else None)

    @property
    def frequency(self) -> int | None:
        """The GPU clock that the driver last accepted, or None if it is not locked."""
        return self._take_answers().clock_min_mhz

    @property
    def memory_frequency(self) -> int | None:
        """The memory clock that the driver last accepted, or None if it is not locked."""
        return self._take_answers().memory_clock_mhz

    @property
    def power_limit(self) -> float | None:
        """The power limit that the driver last accepted, or None if we have set none."""
        return self._take_answers().power_limit_w

    def wait(self, timeout: float | None = None) -> None:
        """Returns once everything asked for is in force. Raises GputopError if it is refused, or late."""
        self._check_process()
        late = futures.wait(list(self._answers), timeout).not_done
        self._raise_failure()
        if late:
            raise GputopError(f"{self._name} has not answered within {timeout} s. The request still stands.")

    def end(self) -> None:
        """Puts back what was found, and returns once it is back. Raises GputopError if it could not."""
        if self._ended or os.getpid() != self._pid:
            return
        self._ended = True
        atexit.unregister(self._end_quietly)
        try:
            futures.wait(list(self._answers), _LAST_ANSWERS_S)  # or a refusal would go unheard
            self._take_answers()
        finally:
            problems = self._controller.close()
            self._answers.clear()
            self._held = UNCHANGED
        if problems:
            raise GputopError(" ".join(problems))
        self._raise_failure()

    def __enter__(self) -> "FrequencyController":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.end()
        else:
            self._end_quietly()  # the caller's own exception matters more

    def _end_quietly(self) -> None:
        try:
            self.end()
        except GputopError as error:
            print(f"gputop: {error}", file=sys.stderr)

    def _set(self, knob: str, asked: Settings | None) -> None:
        self._check_process()
        if self._ended:
            raise GputopError("this FrequencyController has ended. Create a new one.")
        with self._mutex:
            self._raise_failure()
            if not asked:
                return
            settings = fit(asked, self._card, self._name)
            if settings != asked and not self._told_of_steps:
                self._told_of_steps = True
                warnings.warn(f"{self._name}: {describe_rounding(asked, settings)}", stacklevel=3)
            if self._asked.get(knob) != settings:
                self._asked[knob] = settings
                self._answers.append(self._controller.apply(self._uuids, settings))

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise GputopError("this FrequencyController belongs to the parent process. Use it there.")

    def _take_answers(self) -> Settings:
        with self._mutex:
            while self._answers and self._answers[0].done():
                answer = self._answers.popleft()
                if refusal := answer.exception():
                    self._failure = self._failure or _with_remedy(refusal)
                    self._asked.clear()  # so that asking again is no repeat
                else:
                    self._held = answer.result()[self._uuids[0]]
            return self._held

    def _raise_failure(self) -> None:
        with self._mutex:
            self._take_answers()
            failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _lose(self, story: str) -> None:
        with self._mutex:
            self._take_answers()
            self._asked.clear()
            self._held, self._failure = UNCHANGED, GputopError(story)


def _number(value: Any, unit: str) -> Any:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
        raise UsageError(f"{value!r} is not a number of {unit}.")
    return float(value)


def _with_remedy(refusal: BaseException) -> BaseException:
    if isinstance(refusal, Refusal) and refusal.cause == "permission":
        return GputopError(f"{refusal} To start the controller alone as root, pass sudo=True.")
    return refusal


def _refuse_others(gpu: Gpu) -> None:
    with LocalSource(gpus=str(gpu.index), gpm=False) as source:
        affected = others_affected(source.sample().gpus, caller().name)
    if affected:
        raise Refusal(f"{affected[0]} To change it all the same, pass force=True.")
