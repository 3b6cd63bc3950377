"""Locks the simulated cards."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from gputop.control.client.interface import Control
from gputop.control.settings import Capabilities, Refusal, Settings, fit
from gputop.model import Lock, changed
from gputop.sources.demo.card import CLOCKS_MHZ, POWER_RANGE_W, Card
from gputop.sources.demo.node import DemoNode
from gputop.sources.demo.workloads import VIEWER


class DemoControl(Control):
    """The `Control` of the demo's simulated GPUs."""

    def __init__(self, node: DemoNode) -> None:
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
            no_memory_clock="this card has one memory clock",
            power_range_w=POWER_RANGE_W,
            power_limit_w=self._card(uuid).power_limit_w,
            persistence=True,
        )

    def _apply(self, uuids: Sequence[str], settings: Settings) -> dict[str, Settings]:
        cards = {uuid: self._card(uuid) for uuid in uuids}
        fitted = {
            uuid: fit(settings, self._capabilities(uuid), f"GPU {card.identity.index}").given()
            for uuid, card in cards.items()
        }
        held = {}
        with self._node.mutex:
            for uuid, card in cards.items():
                lock = changed(
                    card.lock or Lock("held", VIEWER, os.getpid(), self._node.time), **fitted[uuid]
                )
                held[uuid] = Settings(lock.clock_min_mhz, lock.clock_max_mhz, None, lock.power_limit_w)
                card.lock = lock
        return held

    def _restore(self, uuids: Sequence[str]) -> None:
        with self._node.mutex:
            for uuid in uuids:
                self._card(uuid).lock = None
