"""One AMD GPU."""

import time
from collections.abc import Callable
from typing import Any

from gputop.model import ErrorKind
from gputop.sources.local.amd import cards, kfd, sensors
from gputop.sources.local.amd.processes import CardProcesses
from gputop.sources.local.amd.search import ProcessSearch
from gputop.sources.local.backend import Device, DeviceFailure, DeviceReading, ReadOptions
from gputop.sources.local.sleep import SleepWatch
from gputop.vendors import AMD


class AmdDevice(Device):
    """A GPU by its PCI address. It is never woken, whatever the options say."""

    vendor = AMD.name

    def __init__(
        self, card: cards.AmdCard, options: ReadOptions, search: ProcessSearch, place: Callable[[], int]
    ) -> None:
        self.card = card  # replaced when it comes back under another number
        self._options, self._search, self._place = options, search, place
        self._identity: dict[str, Any] = {}
        self._rest: dict[str, Any] | None = None  # stands in for a reading while it must be left alone
        self._has_slept = False

    def identify(self) -> dict[str, Any]:
        facts = cards.uevent(self.card.folder)
        if (facts.get("DRIVER"), facts.get("PCI_SLOT_NAME")) != ("amdgpu", self.card.address):
            raise DeviceFailure("lost: the kernel no longer has it", ErrorKind.LOST)
        if not self._identity:
            self._open(self.card)
        self._rest = self._sleep.rest(time.monotonic())
        return self._identity

    def read(self, now: float) -> DeviceReading:
        if self._options.identity_only:
            return DeviceReading({}, {})
        if self._rest:
            self._has_slept = True
            return DeviceReading(self._rest, {})
        # An APU with no total would be given the host's, which is not what its use is a part of.
        values: dict[str, Any] = {"memory_total_mib": None} | self._sensors.read(now)
        listed = self.list_processes(now, values.get("memory_used_mib"))
        reading = listed._replace(values=values | listed.values)
        # On older kernels our reads keep it awake. A desktop card may never sleep, so we wait for proof.
        if self._has_slept and not self._options.wake:
            self._sleep.add(now, reading)
        return reading

    def list_processes(self, now: float, used_mib: float | None) -> DeviceReading:
        listing, shares, complete = self._processes.read()
        return DeviceReading({"memory_used_mib": used_mib, "processes_listed": complete}, listing, shares)

    def memory_used(self) -> float | None:
        return None if self._rest else sensors.memory_used(self.card)

    def close(self) -> None:
        self._identity = {}

    def _open(self, card: cards.AmdCard) -> None:
        everyone = kfd.rocm_nodes()
        nodes = [node for node in everyone or () if node.bus == card.address.rpartition(".")[0]]
        self._sensors, self._sleep = sensors.SensorReader(card), SleepWatch(card.folder)
        self._processes = CardProcesses(card, [node.gpu_id for node in nodes], self._search)
        self._identity = {
            "name": cards.name_of(card),
            "uuid": cards.uuid_of(card),
            "memory_shared": card.integrated,
            "runtime_numbers": (self._place(),) if everyone is None else tuple(node.number for node in nodes),
        }
