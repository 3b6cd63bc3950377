"""One NVIDIA GPU."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

import pynvml as nvml

from gputop.analysis.jobs import total
from gputop.formatting.text import clean
from gputop.model import ErrorKind
from gputop.sources.local.backend import Device, DeviceFailure, DeviceReading, Listing, ReadOptions
from gputop.sources.local.nvidia.calls import NvmlCalls, StaleSession
from gputop.sources.local.nvidia.figures import FigureReader, read_memory
from gputop.sources.local.nvidia.laptop import listed_name
from gputop.sources.local.nvidia.mig import MigReader
from gputop.sources.local.nvidia.process_lists import ProcessLists
from gputop.sources.local.nvidia.readings import UTILIZATION
from gputop.sources.local.nvidia.shared import SharedDriver
from gputop.sources.local.nvidia.shares import ShareReader
from gputop.sources.local.nvidia.xids import XidQueue
from gputop.sources.local.sleep import SleepWatch
from gputop.vendors import NVIDIA

# By name, since a memory call that fails proves nothing.
_SHARES_HOST_MEMORY = re.compile(r"\b(GB10|Thor|Orin|Xavier|Tegra|nvgpu)\b")
_ON_NVGPU = re.compile(r"\b(nvgpu|Orin|Xavier|Tegra)\b")
# Such a card has no memory or PCIe link of its own, whatever it answers.
_NOT_WHEN_SHARED = re.compile(r"pcie_|memory_(used|total|reserved)_mib")


class NvidiaDevice(Device):
    """A GPU by its NVML index. After a failure it is opened afresh, as it may support other things."""

    vendor = NVIDIA.name

    def __init__(
        self, index: int, options: ReadOptions, driver: SharedDriver, sleep: SleepWatch | None
    ) -> None:
        self.failure: DeviceFailure | None = None  # of its last reading
        self._index, self._options, self._driver, self._sleep = index, options, driver, sleep
        self._xids = XidQueue()
        self._calls, self._watch_calls = NvmlCalls(), NvmlCalls()
        self._handle: Any = None
        self._identity: dict[str, Any] = {}
        self._rest: dict[str, Any] | None = None  # stands in for a reading while it must be left alone
        self._lost_in: int | None = None  # the session that reported it lost
        self._resets = 0

    def identify(self) -> dict[str, Any]:
        self._rest = self._sleep.rest(time.monotonic()) if self._sleep else None
        if self._sleep and self._rest:
            self.close()
            self._driver.release(self)
            return {"name": self._identity.get("name") or listed_name(self._sleep.folder)}
        self._driver.readers.add(self)
        self._calls.begin()
        with self._opened():
            self._complete_identity()
            return self._identity

    def read(self, now: float) -> DeviceReading:
        if self._rest:
            self.failure = None
            return DeviceReading(self._rest, {})
        with self._opened():
            reading, self.failure = self._read(now), None
        if self._sleep:
            self._sleep.add(now, reading)
        return reading

    def list_processes(self, now: float, used_mib: float | None) -> DeviceReading:
        if self._rest:
            return DeviceReading({}, {})
        with self._opened():
            return self._list_processes(now, used_mib)

    def memory_used(self) -> float | None:
        with self._driver.session.use(opening=False):
            handle = self._handle
            if handle is None or self._identity.get("memory_shared"):
                return None
            # Another thread's calls must not pass for progress of ours.
            calls = self._calls if threading.get_ident() == self._own_thread else self._watch_calls
            used, _ = read_memory(calls, handle)
            if used is None and (instances := self._mig.handles()):
                return total([read_memory(calls, instance)[0] for instance in instances])
            return used

    def close(self) -> None:
        with self._driver.session.use(opening=False):
            self.forget_handle()

    def forget_handle(self) -> None:
        """On its own thread, or on any while no thread is using NVML."""
        if self._handle is not None:
            self._figures.close()
        self._handle, self._calls = None, NvmlCalls()

    def progress_at(self) -> float:
        return self._calls.progress_at

    def take_xids(self) -> tuple[int, ...]:
        return self._xids.take()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        with self._driver.session.use():
            try:
                if self._handle is None:
                    self._open()
                yield
            except DeviceFailure as failure:
                self.failure = failure
                if isinstance(failure, StaleSession):
                    self._driver.session.close(is_stale=True)
                elif failure.kind == ErrorKind.LOST:
                    self._lost_in = self._driver.session.openings
                raise

    def _open(self) -> None:
        handle = self._driver.find(self._calls, self._index)
        self._figures = FigureReader(self._calls, handle, self._options)
        self._lists = ProcessLists(self._calls, handle)
        self._shares = ShareReader(self._calls, handle, each_time=self._options.fresh_shares)
        self._mig = MigReader(self._calls, handle)
        self._own_thread = threading.get_ident()
        self._handle, self._identity, self._registered = handle, {}, False
        self._calls.begin()  # a handle alone is no sign of life
        self._complete_identity()

    def _complete_identity(self) -> None:
        identity = self._identity
        for name, function in (("uuid", nvml.nvmlDeviceGetUUID), ("name", nvml.nvmlDeviceGetName)):
            if name not in identity and (text := self._calls.ask(function, self._handle)):
                identity[name] = clean(text)
                identity["memory_shared"] = bool(_SHARES_HOST_MEMORY.search(identity.get("name", "")))
        if identity.get("minor_number") is None:
            identity["minor_number"] = self._calls.ask(nvml.nvmlDeviceGetMinorNumber, self._handle)
        if uuid := identity.get("uuid"):
            self._xids.uuid = self._driver.uuids[self._index] = uuid

    def _read(self, now: float) -> DeviceReading:
        if self._options.identity_only:
            instances = self._mig.instances(now)
            self._calls.require_an_answer()
            return DeviceReading({"mig": instances}, {})
        values = self._figures.read(now)
        if self._identity.get("memory_shared"):
            values = {name: value for name, value in values.items() if not _NOT_WHEN_SHARED.match(name)}
        if values.get("nvlink_count") == 0:
            values.pop("nvlink_tx_mib_s", None)
            values.pop("nvlink_rx_mib_s", None)
        listed = self._list_processes(now, values.get("memory_used_mib"))
        values |= listed.values
        has_shares = listed.listing and "mig" not in values
        shares = self._shares.read(now, values, listed.listing) if has_shares else None
        self._calls.require_an_answer()
        if not self._registered:
            self._registered = bool(self._calls.ask(self._driver.xids.register, self._handle, self._xids))
        if now < self._xids.unavailable_until and values.get("recovery_action", "none") == "none":
            values["recovery_action"] = "reset"
        values["mig_enabled"], values["restarts"] = self._mig.enabled, self._count_restarts()
        if self._mig.enabled and "failed" in values:  # MIG has no utilisation, however the driver says so
            values["failed"] = tuple(name for name in values["failed"] if "utilization" not in name)
        return DeviceReading(values, listed.listing, shares)

    def _count_restarts(self) -> int:
        """For when it has answered. A lost GPU that answers only a new session has been reset."""
        session = self._driver.session
        if self._lost_in not in (None, session.openings):
            self._resets += 1
        self._lost_in = None
        return session.reloads + self._resets

    def _list_processes(self, now: float, used_mib: float | None) -> DeviceReading:
        values: dict[str, Any] = {}
        if self._mig.instances(now):
            values["mig"], listing, complete = self._mig.read(now, used_mib)
            if used_mib is None:
                used_mib = total([instance.memory_used_mib for instance in values["mig"]])
        else:
            listing, complete = self._lists.read(now, used_mib)
            complete = complete and not self._may_hide_processes(listing)
        if self._identity.get("memory_shared") and complete:
            used_mib = total([listed.memory_mib for listed in listing.values()])
        return DeviceReading(values | {"memory_used_mib": used_mib, "processes_listed": complete}, listing)

    def _may_hide_processes(self, listing: Listing) -> bool:
        """Whether an empty list may be false.

        Jetsons on the nvgpu driver give an empty list, whatever runs, and refuse even utilisation.
        """
        if _ON_NVGPU.search(self._identity.get("name", "")):
            return True
        says_nothing = not listing and not self._calls.supports(UTILIZATION.read)
        return says_nothing and bool(self._identity.get("memory_shared"))
