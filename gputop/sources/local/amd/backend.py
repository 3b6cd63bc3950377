"""The AMD back end: it finds the cards, and has their processes searched for."""

import functools
import os
import time

from gputop.errors import NoGpuError
from gputop.formatting.text import clean
from gputop.sources.local import pci
from gputop.sources.local.amd.cards import AmdCard, card_at, card_folders
from gputop.sources.local.amd.device import AmdDevice
from gputop.sources.local.amd.search import ProcessSearch
from gputop.sources.local.backend import Backend, ReadOptions
from gputop.sources.local.threads import TaskQueue, ThreadGroup

_FIND_WAIT_S = 2
_FIND_EVERY_S = 4


class AmdBackend(Backend):
    """The cards that amdgpu drives, in bus order. Integrated GPUs come last, and only with `integrated`."""

    device_files = ("/dev/dri/", "/dev/kfd")

    def __init__(self, threads: ThreadGroup, options: ReadOptions, *, integrated: bool) -> None:
        self.devices: list[AmdDevice] = []
        self._options, self._integrated = options, integrated
        self._tasks, self._search = TaskQueue(threads, "DRM cards"), ProcessSearch(threads)
        self._cards: dict[str, AmdCard] = {}  # by address
        self._being_read: set[str] = set()
        self._find_cards(_FIND_WAIT_S)
        if not self.devices:
            raise NoGpuError(
                "the only AMD GPU here is an integrated one. To see it, add --vendor amd."
                if self._cards
                else "no AMD GPU was found in /sys/class/drm. Check that the amdgpu driver is loaded."
            )
        version = pci.read_text(f"{pci.SYSFS}/module/amdgpu/version") or os.uname().release.partition("-")[0]
        self.versions = {"driver": clean(f"amdgpu {version}")}

    def before_sample(self) -> None:
        if time.monotonic() >= self._find_at:
            self._find_cards(0.05)
        self._search.update()

    def _find_cards(self, wait_s: float) -> None:
        self._find_at = time.monotonic() + _FIND_EVERY_S
        folders = [folder for folder in card_folders() if folder not in self._being_read]
        self._being_read.update(folders)
        self._tasks.add([functools.partial(self._look_at, folder) for folder in folders])
        self._tasks.finish(time.monotonic() + wait_s)
        known = {device.card.address: device for device in self.devices}
        for card in sorted(self._cards.copy().values()):
            if card.address in known:
                known[card.address].card = card
            elif self._integrated or not card.integrated:
                place = functools.partial(self._place, card.address)
                self.devices.append(AmdDevice(card, self._options, self._search, place))

    def _look_at(self, folder: str) -> None:
        if card := card_at(folder):
            self._cards[card.address] = card
        self._being_read.discard(folder)

    def _place(self, address: str) -> int:
        """A card's place on the bus among all of AMD's, which is ROCm's usual order."""
        return sorted(self._cards).index(address)
