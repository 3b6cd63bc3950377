"""Sets one GPU's clocks from a program that cannot wait for the driver."""

import atexit
import math
import numbers
import os
import threading
import time
import warnings
from collections import deque
from queue import SimpleQueue
from typing import Any

from gputop.analysis.neighbours import others_affected
from gputop.control.client.controller import ControllerClient
from gputop.control.settings import KNOBS, UNCHANGED, Refusal, Settings, describe_rounding, fit
from gputop.control.users import caller
from gputop.errors import GputopError, GputopWarning, UsageError
from gputop.formatting.crash import crash_report
from gputop.formatting.terminal import warn
from gputop.library.warning import OneWarning
from gputop.measuring.lock_monitor import LockMonitor
from gputop.selection.visible import cuda_gpus
from gputop.sources.local import LocalSource, list_gpus
from gputop.vendors import check_changeable

_LAST_ANSWERS_S = 5
_LOOK_LASTS_S = 1  # in a notebook, hours may pass between the constructor and the first change
# A knob and its value; an event to set once all before it is done; or None, to stop.
_Order = tuple[str, float] | threading.Event | None


class FrequencyController:
    """Holds a GPU's clocks and power limit, and puts them back however this process ends.

    `device_id` counts within CUDA_VISIBLE_DEVICES, like `cuda:0`, or is a UUID. Nothing changes until a
    setter is called. With `sudo`, a small controller process, and nothing else, runs through sudo. With
    `force`, the GPU is changed even if it runs a compute process that is not known to be yours.

    The setters return at once; 0 does nothing, and neither does a repeat. A bad value raises GputopError
    there and then. A refusal that comes later is raised by the next setter, by `wait` or by `end`.
    If the readings show that something else has cleared the settings, it warns once.

    With `strict=False` it never raises. It warns of the first failure, and skips what is refused.
    """

    def __init__(
        self, device_id: int | str = 0, *, sudo: bool = False, force: bool = False, strict: bool = True
    ) -> None:
        self._strict, self._force, self._pid = strict, force, os.getpid()
        self._orders: SimpleQueue[_Order] = SimpleQueue()
        self._failures: deque[GputopError] = deque(maxlen=1)
        self._held = UNCHANGED
        self._in_doubt: set[str] = set()  # knobs that may not be as held, so that a repeat sets them again
        self._ended = self._told_of_steps = self._given_up = False
        self._warn_of_failure, self._warn_of_clearing = OneWarning(), OneWarning()
        try:
            self._start(device_id, sudo)
        except (GputopError, GputopWarning) as error:  # the caller may have made warnings errors
            self._ended = self._given_up = True
            self._fail(error)

    def _start(self, device_id: int | str, sudo: bool) -> None:
        gpu = cuda_gpus([device_id], list_gpus())[0]
        check_changeable([gpu])
        if gpu.error or not gpu.uuid:
            raise GputopError(f"GPU {gpu.index} cannot be changed: {gpu.error}. See `gputop status`.")
        self._uuid, self._index, self._name = gpu.uuid, gpu.index, f"GPU {gpu.index}"
        self._controller = ControllerClient(on_lost=self._lose)
        try:
            self._prepare(sudo)
        except BaseException:
            self._controller.close()
            raise
        self._monitor = LockMonitor(self._uuid, self._note_cleared)
        threading.Thread(target=self._carry_out_orders, name="gputop-frequency", daemon=True).start()
        atexit.register(self._end_quietly)

    def set_frequency(self, frequency: float) -> None:
        """Locks the GPU clock, in MHz, at the card's nearest step."""
        self._order("clock", frequency)

    def set_memory_frequency(self, frequency: float) -> None:
        """Locks the memory clock, in MHz, at the card's nearest step."""
        self._order("memory clock", frequency)

    def set_power_limit(self, watts: float) -> None:
        """Sets the power limit, in W."""
        self._order("power limit", watts)

    @property
    def frequency(self) -> int | None:
        """The GPU clock that the driver last accepted, or None if it is not locked."""
        return self._held.clock_min_mhz

    @property
    def memory_frequency(self) -> int | None:
        """The memory clock that the driver last accepted, or None if it is not locked."""
        return self._held.memory_clock_mhz

    @property
    def power_limit(self) -> float | None:
        """The power limit that the driver last accepted, or None if we have set none."""
        return self._held.power_limit_w

    def wait(self, timeout: float | None = None) -> None:
        """Returns once everything asked for is in force. Raises GputopError if it is refused, or late."""
        try:
            self._check_usable()
            if not self._caught_up(timeout):
                raise GputopError(
                    f"{self._name} has not answered within {timeout} s. The request still stands."
                )
            self._raise_failure()
        except GputopError as error:
            self._fail(error)

    def end(self) -> None:
        """Puts back what was found, and returns once it is back. Raises GputopError if it could not."""
        if self._ended or os.getpid() != self._pid:
            return
        self._ended = True
        atexit.unregister(self._end_quietly)
        try:
            self._caught_up(_LAST_ANSWERS_S)  # or a refusal would go unheard
            problems = list(map(str, self._failures))
        finally:
            self._orders.put(None)
            self._monitor.stop()
            unrestored = self._controller.close()
            self._held = UNCHANGED
        if self._strict and (problems or unrestored):
            raise GputopError(" ".join(problems + unrestored))
        if unrestored:  # whatever was warned of before, a GPU that is not back must be heard of
            OneWarning()(" ".join(unrestored))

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
            warn(str(error))

    def _prepare(self, sudo: bool) -> None:
        self._card = card = self._controller.capabilities(self._uuid).result()
        self._usable: dict[str, dict[float, float]] = {  # a value, and what it comes to
            "clock": {mhz: mhz for mhz in card.clocks_mhz},
            "memory clock": {mhz: mhz for mhz in card.memory_clocks_mhz},
            "power limit": {},
        }
        self._refuse_others()
        if sudo:
            self._controller.use_sudo(prompt=True)
        try:
            self._controller.check([self._uuid]).result()
        except Refusal as refusal:
            raise _with_remedy(refusal) from None

    def _order(self, knob: str, value: Any) -> None:
        """Queues a value for a knob. It runs in training loops, so the usual case does next to nothing."""
        if self._given_up:
            return
        try:
            if self._ended or self._failures or os.getpid() != self._pid:
                self._check_usable()
            if step := (type(value) is int and self._usable[knob].get(value)) or self._fit(knob, value):
                self._orders.put((knob, step))
        except GputopError as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if self._strict:
            raise error
        self._warn_of_failure(f"a GPU setting is not applied, and the program goes on: {error}")

    def _fail_later(self, error: GputopError) -> None:
        """Takes a failure from another thread, which has nobody to raise it to."""
        (self._failures.append if self._strict else self._fail)(error)

    def _fit(self, knob: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
            raise UsageError(f"{value!r} is not a number, so it cannot be a {knob}.")
        if not value:
            return 0
        asked = _settings(knob, value)
        fitted = fit(asked, self._card, self._name)
        step: float = getattr(fitted, KNOBS[knob][0])
        if isinstance(value, numbers.Integral):
            self._usable[knob][int(value)] = step
        if fitted != asked and not self._told_of_steps:
            self._told_of_steps = True
            note = f"{self._name}: {describe_rounding(asked, fitted)}"
            if self._strict:
                warnings.warn(note, stacklevel=4)
            else:
                OneWarning()(note)
        return step

    def _check_usable(self) -> None:
        if os.getpid() != self._pid:
            raise GputopError("this FrequencyController belongs to the parent process. Use it there.")
        if self._ended:
            raise GputopError("this FrequencyController has ended. Create a new one.")
        self._raise_failure()

    def _raise_failure(self) -> None:
        try:
            failure = self._failures.pop()
        except IndexError:
            return
        raise failure

    def _caught_up(self, timeout: float | None) -> bool:
        self._orders.put(done := threading.Event())
        return done.wait(timeout)

    def _carry_out_orders(self) -> None:
        while True:
            orders = [self._orders.get()]
            while not self._orders.empty():
                orders.append(self._orders.get())
            newest = dict(order for order in orders if isinstance(order, tuple))
            for knob, value in newest.items():
                try:
                    self._apply(knob, _settings(knob, value))
                except GputopError as error:
                    self._fail_later(_with_remedy(error))
                    # Or each step of a training loop would ask again. One knob may fail while another holds.
                    self._given_up = not self._strict and self._held == UNCHANGED
                except Exception as error:  # or `wait` would never return
                    self._fail_later(GputopError(crash_report(error)))
            for order in orders:
                if isinstance(order, threading.Event):
                    order.set()
            if None in orders:
                return

    def _apply(self, knob: str, settings: Settings) -> None:
        if settings == self._held.only([knob]) and knob not in self._in_doubt:
            return
        if self._held == UNCHANGED and time.monotonic() - self._looked_at > _LOOK_LASTS_S:
            if self._ended and not threading.main_thread().is_alive():
                return  # Python is exiting, and can start no thread to look with
            self._refuse_others()
        self._monitor.expect(UNCHANGED)
        self._in_doubt.add(knob)
        try:
            self._held = self._controller.apply([self._uuid], settings).result()[self._uuid]
            self._in_doubt.discard(knob)
            self._given_up = False
        finally:
            self._monitor.expect(self._held.only(KNOBS.keys() - self._in_doubt))

    def _note_cleared(self, message: str) -> None:
        self._in_doubt.update(self._held.knobs())
        if self._held != UNCHANGED:
            self._warn_of_clearing(message)

    def _refuse_others(self) -> None:
        if self._force:
            self._looked_at = math.inf
            return
        with LocalSource(gpus=str(self._index), gpm=False, host="never") as source:
            affected = others_affected(source.sample().gpus, caller().name)
        if affected:
            raise GputopError(f"{affected[0]} To change it all the same, pass force=True.")
        self._looked_at = time.monotonic()

    def _lose(self, message: str) -> None:
        self._fail_later(GputopError(message))
        self._held = UNCHANGED


def _settings(knob: str, value: Any) -> Settings:
    return Settings(**dict.fromkeys(KNOBS[knob], value))


def _with_remedy(error: GputopError) -> GputopError:
    if isinstance(error, Refusal) and error.cause == "permission":
        return GputopError(f"{error} To start the controller alone as root, pass sudo=True.")
    return error
