"""Locks the simulated cards."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from gputop.control.interface import Control
from gputop.control.settings import Capabilities, Refusal, Settings
from gputop.model import Lock, changed
from gputop.sources.demo.card import CLOCKS_MHZ, POWER_RANGE_W, Card
from gputop.sources.demo.node import Node
from gputop.sources.demo.workloads import VIEWER

_NO_MEMORY_CLOCK = "this card has one memory clock"


class DemoControl(Control):
    def __init__(self, node: Node) -> None:
        self._node = node
        self._worker = ThreadPoolExecutor(1, "gputop-demo")

    def capabilities(self, uuid: str) -> "Future[Capabilities]":
        return self._worker.submit(self._capabilities, uuid)

    def apply(self, uuids: Sequence[str], settings: Settings) -> "Future[dict[str, Settings]]":
        return self._worker.submit(self._apply, uuids, settings)

    def restore(self, uuids: Sequence[str]) -> "Future[None]":
        return self._worker.submit(self._restore, uuids)

    def use_sudo(self, *, prompt: bool) -> None:
        """The simulation refuses nobody, so there is nothing to start."""

    def close(self) -> list[str]:
        self._worker.submit(self._restore, [gpu.uuid or "" for gpu in self._node.identities()]).result()
        return []

    def _card(self, uuid: str) -> Card:
        for card in self._node.cards:
            if card.identity.uuid == uuid:
                return card
        raise Refusal(f"the demo has no GPU {uuid}.", "value")

    def _capabilities(self, uuid: str) -> Capabilities:
        return Capabilities(
            clocks_mhz=CLOCKS_MHZ,
            no_memory_clock=_NO_MEMORY_CLOCK,
            power_range_w=POWER_RANGE_W,
            power_limit_w=self._card(uuid).power_limit_w,
            persistence=True,
        )

    def _apply(self, uuids: Sequence[str], settings: Settings) -> dict[str, Settings]:
        cards = {uuid: self._card(uuid) for uuid in uuids}
        values = _accepted(settings)
        held = {}
        with self._node.mutex:
            for uuid, card in cards.items():
                lock = changed(card.lock or Lock("held", VIEWER, os.getpid(), self._node.time), **values)
                held[uuid] = Settings(lock.clock_min_mhz, lock.clock_max_mhz, None, lock.power_limit_w)
                card.lock = lock
        return held

    def _restore(self, uuids: Sequence[str]) -> None:
        with self._node.mutex:
            for uuid in uuids:
                self._card(uuid).lock = None


def _accepted(settings: Settings) -> dict[str, float]:
    """The settings that are given, with clocks moved to the nearest step."""
    if settings.memory_clock_mhz is not None:
        raise Refusal(f"{_NO_MEMORY_CLOCK}.", "unsupported")
    values = {}
    for name, value in dataclasses.asdict(settings).items():
        if value is None:
            continue
        steps, unit = (POWER_RANGE_W, "W") if name == "power_limit_w" else (CLOCKS_MHZ, "MHz")
        if not steps[0] <= value <= steps[-1]:
            raise Refusal(
                f"{value:g} {unit} is out of range. Use {steps[0]:g}-{steps[-1]:g} {unit}.", "value"
            )
        values[name] = value if unit == "W" else min((abs(step - value), step) for step in steps)[1]
    return values
