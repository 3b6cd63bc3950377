"""Notices that settings which we hold were cleared, as by another tool, a suspend or a driver reload.

The driver cannot report a clock lock. A card may run below its lock for many reasons, but never above it, so
only a higher clock is evidence. The power limit can be read back.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gputop.analysis import thresholds as limits
from gputop.control.settings import UNCHANGED, Refusal, Settings
from gputop.formatting.locks import describe
from gputop.loading.imports import import_late
from gputop.model import Gpu, quantities

if TYPE_CHECKING:  # it loads pynvml, which must first have been found usable
    from gputop.control.reader import SettingsReader

_SETTLE_S = 1  # a clock takes up to about half a second to switch
_LOOK_EVERY_S = 0.5
_CONFIRM_AFTER_S = 0.05  # one odd reading proves nothing
_LAST_LOOK_WITHIN_S = 1
_CLOCK = quantities(Gpu)["clock_mhz"]


class _Expectation(NamedTuple):
    """The settings that a GPU should be at, and the monotonic time at which they were set."""

    settings: Settings
    since: float


class LockMonitor:
    """A thread that compares one GPU's readings with the settings that were last given to `expect`.

    It reads only what those settings need. If they were cleared, it gives a sentence to `on_cleared`, and
    then expects nothing.
    """

    def __init__(self, uuid: str, on_cleared: Callable[[str], object]) -> None:
        self._uuid, self._on_cleared = uuid, on_cleared
        self._card: SettingsReader | None = None
        self._expected = _Expectation(UNCHANGED, 0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gputop-lock-monitor", daemon=True)
        self._thread.start()

    def expect(self, settings: Settings) -> None:
        """Call it with UNCHANGED before a change, and with what the driver accepted after it."""
        self._expected = _Expectation(settings, time.monotonic())

    def stop(self) -> None:
        """Takes a last look, without waiting long for a GPU that hangs."""
        self._stopping.set()
        self._thread.join(_LAST_LOOK_WITHIN_S)
        self.expect(UNCHANGED)

    def _run(self) -> None:
        stopping = False
        while not stopping:
            stopping = self._stopping.wait(_LOOK_EVERY_S)
            with contextlib.suppress(Refusal):  # no reading is no evidence
                self._look(self._expected)

    def _look(self, expected: _Expectation) -> None:
        if not expected.settings.given():
            return
        card = self._card = self._card or import_late("gputop.control.reader").SettingsReader(self._uuid)
        if _evidence(card, expected):
            time.sleep(_CONFIRM_AFTER_S)
            if (evidence := _evidence(card, expected)) and expected is self._expected:
                self.expect(UNCHANGED)
                self._on_cleared(
                    f"{card.name} is no longer held at {describe(expected.settings)}: {evidence}. "
                    "Another tool, a suspend or a driver reload has changed it."
                )


@contextlib.contextmanager
def monitoring(held: Mapping[str, Settings], on_cleared: Callable[[str], object]) -> Iterator[None]:
    """Monitors each GPU in `held`, which is by UUID, until the block ends."""
    with contextlib.ExitStack() as stack:
        for uuid, settings in held.items():
            monitor = LockMonitor(uuid, on_cleared)
            stack.callback(monitor.stop)
            monitor.expect(settings)
        yield


def _evidence(card: "SettingsReader", expected: _Expectation) -> str | None:
    held, settled = expected.settings, time.monotonic() - expected.since >= _SETTLE_S
    if (
        held.power_limit_w
        and (watts := card.power_limit())
        and abs(watts - held.power_limit_w) > limits.LOCK_W
    ):
        return f"the power limit is {watts:g} W"
    for part, top, read in (
        ("GPU", held.clock_max_mhz, card.clock),
        ("memory", held.memory_clock_mhz, card.memory_clock),
    ):
        if settled and top and (mhz := read()) and _CLOCK.allows(mhz) and mhz > top + limits.LOCK_MHZ:
            return f"the {part} runs at {mhz} MHz"
    return None
