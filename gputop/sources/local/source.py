"""Puts the GPUs' readings, their processes and the host's figures together into snapshots."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from gputop.control import journal
from gputop.errors import GputopError, UsageError
from gputop.formatting.text import clean
from gputop.model import Gpu, Process, Snapshot, build
from gputop.selection import check_list, select_gpus
from gputop.sources import HostSource, ProcessDetails
from gputop.sources.local.card import Reading
from gputop.sources.local.details import details, send_signal
from gputop.sources.local.driver import Driver
from gputop.sources.local.host import Host
from gputop.sources.local.process_lists import Listing
from gputop.sources.local.processes import UPDATES_PER_S, Processes
from gputop.sources.local.procfs import clock_jump_s
from gputop.sources.local.reader import SILENT_S, Reader, read_all
from gputop.sources.local.threads import Crew
from gputop.sources.local.watch import MemoryWatch

if TYPE_CHECKING:
    from gputop.control.client.interface import Control

_LEAST_PATIENCE_S = 0.5
_FIRST_READING_S = 0.25


def list_gpus() -> list[Gpu]:
    """Each GPU's index, UUID, name and MIG instances, or its error."""
    crew = Crew()
    try:
        driver = Driver(crew)
        driver.open(listen=False)
        readers = [Reader(index, crew, driver) for index in range(driver.count)]
        readings = read_all(readers, SILENT_S).readings
        crew.check()
        return [build(Gpu, reading.values) for reading in readings]
    finally:
        crew.stop()


class LocalSource(HostSource):
    """This host's GPUs, or those that the LIST `gpus` names.

    With `memory_interval`, memory is also read that often between snapshots. `Gpu.memory_spike_mib` and
    `Process.memory_peak_mib` are then the most seen since the snapshot before.
    """

    def __init__(
        self,
        interval: float = 1.0,
        *,
        gpus: str | None = None,
        gpm: bool = True,
        memory_interval: float | None = None,
    ) -> None:
        for seconds in (interval, memory_interval):
            if seconds is not None and not 0 < seconds < math.inf:
                raise UsageError(f"{seconds} is not an interval. Give a number of seconds above zero.")
        self._interval, self._gpm = interval, gpm
        self._pid = os.getpid()
        self._name = clean(os.uname().nodename)
        self._crew = Crew()
        self._closed = self._crew.bell()
        self._sampling = threading.Lock()
        self._readers: dict[int, Reader] = {}
        try:
            self._start(None if gpus in (None, "all") else gpus, memory_interval)
        except BaseException:
            self.close()
            raise

    def _start(self, gpus: str | None, memory_interval: float | None) -> None:
        if gpus is not None:
            check_list(gpus)
        self._driver = Driver(self._crew)
        self._driver.open(listen=True)
        self._chosen = None if gpus is None else _choose(gpus, self._driver.count)
        self._watch = MemoryWatch(self._crew, self._driver, memory_interval) if memory_interval else None
        self._processes = Processes(self._crew)
        self._host = Host(self._processes.errands)
        self._host.ask()
        for reader in self._current_readers():
            reader.ask()
            reader.wake()
        self._first_reading_by = time.monotonic() + _FIRST_READING_S

    def __iter__(self) -> Iterator[Snapshot]:
        due, first = time.monotonic(), True
        # A slow call is not waited for where the next snapshot will soon say what became of it.
        patience_s = min(max(self._interval / 2, _LEAST_PATIENCE_S), SILENT_S)
        while not self._crew.stopped:
            snapshot = self._sample(SILENT_S, UPDATES_PER_S) if first else self._sample(patience_s)
            if self._crew.stopped:
                break
            yield snapshot
            due, first = due + self._interval, False
            if due < time.monotonic():  # beats that were missed are not made up for
                due = time.monotonic() + self._interval / 2
            self._closed.wait(due - time.monotonic())
        self._crew.check()

    def sample(self) -> Snapshot:
        """A fresh snapshot, from any thread. A GPU that does not answer delays it by a few seconds, once."""
        self._crew.check()
        if self._crew.stopped:
            raise GputopError("this GPU monitor has been stopped. Start another.")
        return self._sample(SILENT_S)

    def close(self) -> None:
        self._crew.stop()

    def viewer(self) -> str:
        from gputop.control.users import caller

        return caller().name

    def control(self, on_lost: Callable[[str], None] | None = None) -> "Control":
        from gputop.control.client.controller import Controller

        return Controller(on_lost=on_lost)

    def prefer(self, pids: Collection[int]) -> None:
        self._processes.preferred = frozenset(pids)

    def details(self, process: Process) -> ProcessDetails:
        return details(process)

    def signal(self, process: Process, number: int) -> None:
        send_signal(process, number)

    def _current_readers(self) -> list[Reader]:
        for index in range(self._driver.count) if self._chosen is None else self._chosen:
            if index not in self._readers:
                self._readers[index] = Reader(
                    index, self._crew, self._driver, self._processes.notice, self._gpm, self._watch
                )
        return list(self._readers.values())

    def _sample(self, patience_s: float, most_names: int | None = None) -> Snapshot:
        if os.getpid() != self._pid:
            raise GputopError("this GPU monitor was started before a fork. Start another in this process.")
        with self._sampling:
            readers = self._current_readers()
            self._let_first_reading_end(readers)
            self._driver.collect_xids()
            began, wall_time, readings = read_all(readers, patience_s)
            peaks = [
                (None, {}) if "error" in reading.values else reader.peaks.take()
                for reader, reading in zip(readers, readings, strict=True)
            ]
            self._host.ask()
            listed = [key for reading in readings for key in reading.listing]
            passed = [key for _, listing in peaks for key in listing]
            self._processes.update(listed, passed, began, most_names)
            self._crew.check()
            host, locks = self._host.figures(), journal.read_locks()
            gpus = tuple(
                self._gpu(reading, *peak, host, locks) for reading, peak in zip(readings, peaks, strict=True)
            )
        values = {"host": self._name, "time": wall_time, "monotonic_s": began, "interval_s": self._interval}
        versions = {"driver": self._driver.version, "cuda": self._driver.cuda}
        return build(Snapshot, values | host | versions | {"clock_jump_s": clock_jump_s(), "gpus": gpus})

    def _let_first_reading_end(self, readers: list[Reader]) -> None:
        """It is a long one, and a snapshot's time must be that of its energy counters."""
        for reader in readers:
            reader.wait(self._first_reading_by, SILENT_S)

    def _gpu(
        self,
        reading: Reading,
        spike_mib: float | None,
        peaks: Listing,
        host: dict[str, Any],
        locks: dict[str, Any],
    ) -> Gpu:
        values = reading.values
        values["memory_spike_mib"] = spike_mib
        values["lock"] = locks.get(values.get("uuid", ""))
        values["processes"] = self._processes.rows(values["index"], reading, peaks)
        if values.get("memory_shared") and "error" not in values:
            values["memory_total_mib"] = host.get("ram_total_mib")
        return build(Gpu, values)


def _choose(text: str, count: int) -> list[int]:
    """Plain numbers need no word from the GPUs, so one that hangs delays no other."""
    by_name = any(word in text for word in ("GPU-", "MIG-", "visible"))
    gpus = list_gpus() if by_name else [Gpu(index) for index in range(count)]
    return sorted(gpu.index for gpu in select_gpus(text, gpus))
