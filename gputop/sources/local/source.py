"""Puts the GPUs' readings, their processes and the host's figures together into snapshots."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, Literal

from gputop.control import journal
from gputop.errors import GputopError, UsageError
from gputop.formatting.text import clean
from gputop.loading.imports import import_late
from gputop.model import Gpu, Lock, Process, Snapshot, build
from gputop.selection import check_list, names_a_uuid, select_gpus
from gputop.sources import HostSource, ProcessDetails
from gputop.sources.local.backend import Backend, Device, DeviceReading, Listing, ReadOptions
from gputop.sources.local.host import HostReader
from gputop.sources.local.memory_watch import MemoryPace, MemoryWatch
from gputop.sources.local.proc.processes import UPDATES_PER_S, ProcessTracker
from gputop.sources.local.proc.procfs import clock_jump_s
from gputop.sources.local.proc.signals import send_signal
from gputop.sources.local.reader import SILENT_S, GpuReader, read_all
from gputop.sources.local.slurm.configuration import configuration_folder
from gputop.sources.local.threads import ThreadGroup
from gputop.sources.local.vendors import open_backends
from gputop.sources.local.worker import GpuWorker
from gputop.vendors import AUTO

if TYPE_CHECKING:
    from gputop.control.client.interface import Control
    from gputop.sources.local.slurm.watch import AllocationWatch

_LEAST_PATIENCE_S = 0.5
_FIRST_READING_S = 0.25
_FIRST_FRAME_S = 0.3


def list_gpus(*, wake: bool = True, vendor: str | None = None) -> list[Gpu]:
    """Each GPU's index, vendor, UUID, name and MIG instances, or its error."""
    threads = ThreadGroup()
    try:
        options = ReadOptions(identity_only=True, wake=wake, vendor=vendor or AUTO)
        devices = _devices(open_backends(threads, options))
        readers = [GpuReader(GpuWorker(device, threads)) for device in devices.values()]
        readings = zip(devices, read_all(readers, SILENT_S).readings, strict=True)
        threads.check()
        return [build(Gpu, reading.values | {"index": index}) for index, reading in readings]
    finally:
        threads.stop()


class LocalSource(HostSource):
    """This host's GPUs, or those that the LIST `gpus` names. `ReadOptions` explains the flags.

    With `memory_interval`, memory is also read that often between snapshots. `Gpu.memory_spike_mib` and
    `Process.memory_peak_mib` are then the most seen since the snapshot before.

    `host` says when to begin reading the host's CPU and RAM; "later" is after the stream's first snapshot.

    With `slurm_wait_s`, Slurm is asked for its allocations, and the first snapshot waits that long for them.
    """

    def __init__(
        self,
        interval: float = 1.0,
        *,
        gpus: str | None = None,
        gpm: bool = True,
        energy: bool = True,
        fresh_shares: bool = False,
        wake: bool = True,
        vendor: str | None = None,
        memory_interval: float | None = None,
        host: Literal["now", "later", "never"] = "now",
        slurm_wait_s: float | None = None,
    ) -> None:
        for seconds in (interval, memory_interval):
            if seconds is not None and not 0 < seconds < math.inf:
                raise UsageError(f"{seconds} is not an interval. Give a number of seconds above zero.")
        self._interval, self._read_host = interval, host
        self._pid = os.getpid()
        self._name = clean(os.uname().nodename)
        self._threads = ThreadGroup()
        self._closed = self._threads.wakeup()
        self._sampling = threading.Lock()
        self._readers: dict[Device, GpuReader] = {}
        self._slurm: AllocationWatch | None = None
        try:
            if slurm_wait_s is not None and configuration_folder():
                watch = import_late("gputop.sources.local.slurm.watch")  # few hosts need to pay for it
                self._slurm = watch.AllocationWatch(self._threads, slurm_wait_s)
            options = ReadOptions(
                gpm=gpm, energy=energy, fresh_shares=fresh_shares, wake=wake, vendor=vendor or AUTO
            )
            self._start(None if gpus in (None, "all") else gpus, options, memory_interval)
        except BaseException:
            self.close()
            raise

    def _start(self, gpus: str | None, options: ReadOptions, memory_interval: float | None) -> None:
        if gpus is not None:
            check_list(gpus)
        self._backends = open_backends(self._threads, options)
        self._chosen = None if gpus is None else _choose(gpus, _devices(self._backends), options)
        self._watch = MemoryWatch(self._threads, memory_interval) if memory_interval else None
        device_files = tuple(path for backend in self._backends for path in backend.device_files)
        self._processes = ProcessTracker(self._threads, device_files)
        self._host = HostReader(self._processes.tasks)
        if self._read_host == "now":
            self._host.ask()
        for reader in self._current_readers().values():
            reader.worker.ask()
            reader.worker.wake()
        self._first_reading_by = time.monotonic() + _FIRST_READING_S

    def __iter__(self) -> Iterator[Snapshot]:
        due, first = time.monotonic(), True
        # A slow call is not waited for where the next snapshot will soon say what became of it.
        patience_s = min(max(self._interval / 2, _LEAST_PATIENCE_S), SILENT_S)
        while not self._threads.stopped:
            snapshot = self._sample(SILENT_S, UPDATES_PER_S) if first else self._sample(patience_s)
            if self._threads.stopped:
                break
            yield snapshot
            due, first = due + self._interval, False
            if due < time.monotonic():  # beats that were missed are not made up for
                due = time.monotonic() + self._interval / 2
            if self._read_host == "later":
                if self._closed.wait(min(_FIRST_FRAME_S, due - time.monotonic())):
                    break
                self._read_host = "now"
                self._host.ask()
            self._closed.wait(due - time.monotonic())
        self._threads.check()

    def sample(self) -> Snapshot:
        """A fresh snapshot, from any thread. A GPU that does not answer delays it by a few seconds, once."""
        self._threads.check()
        if self._threads.stopped:
            raise GputopError("this GPU monitor has been stopped. Start another.")
        return self._sample(SILENT_S)

    def memory_paces(self) -> dict[int, MemoryPace]:
        """How often each GPU's memory has really been read, by its index, given a `memory_interval`."""
        peaks = {index: reader.worker.peaks for index, reader in self._current_readers().items()}
        return {index: pace for index, own in peaks.items() if own and (pace := own.pace())}

    def close(self) -> None:
        self._threads.stop()
        if self._slurm:
            self._slurm.close()

    def real_gpus(self) -> list[Gpu]:
        return list_gpus()

    def viewer(self) -> str:
        from gputop.control.users import caller

        return caller().name

    def control(self, on_lost: Callable[[str], None] | None = None) -> "Control":
        from gputop.control.client.controller import ControllerClient

        return ControllerClient(on_lost=on_lost)

    def prefer(self, pids: Collection[int]) -> None:
        self._processes.preferred = frozenset(pids)

    def details(self, process: Process) -> ProcessDetails:
        from gputop.sources.local.proc.details import details  # loads psutil

        return details(process)

    def signal(self, process: Process, number: int) -> None:
        send_signal(process, number)

    def _current_readers(self) -> dict[int, GpuReader]:
        """A reader for each chosen GPU, by its index."""
        current = {}
        for index, device in _devices(self._backends).items():
            if self._chosen is None or device in self._chosen:
                if device not in self._readers:
                    worker = GpuWorker(device, self._threads, self._processes.notice, self._watch)
                    self._readers[device] = GpuReader(worker)
                current[index] = self._readers[device]
        return current

    def _sample(self, patience_s: float, most_names: int | None = None) -> Snapshot:
        if os.getpid() != self._pid:
            raise GputopError("this GPU monitor was started before a fork. Start another in this process.")
        if self._slurm:
            self._slurm.wait()
        with self._sampling:
            readers = self._current_readers()
            # The first reading is a long one, and a snapshot's time must be that of its energy counters.
            for reader in readers.values():
                reader.worker.wait(self._first_reading_by, SILENT_S)
            for backend in self._backends:
                backend.before_sample()
            began, wall_time, readings = read_all(list(readers.values()), patience_s)
            peaks = list(map(_take_peaks, readers.values(), readings))
            if self._read_host == "now" or any(reading.values.get("memory_shared") for reading in readings):
                self._host.ask()
            listed = [key for reading in readings for key in reading.listing]
            passed = [key for _, listing in peaks for key in listing]
            self._processes.update(listed, passed, began, most_names)
            self._threads.check()
            host, locks = self._host.figures(), journal.read_locks()
            if not locks and (problem := journal.obstacle()):
                unseen = Lock("left_behind", problem=problem)  # as for one file that cannot be read
                locks = {reading.values.get("uuid", ""): unseen for reading in readings}
            gpus = tuple(
                self._gpu(index, reading, *peak, host, locks)
                for index, reading, peak in zip(readers, readings, peaks, strict=True)
            )
            gpus, slurm_error = self._slurm.add_to(gpus) if self._slurm else (gpus, None)
        values = {"host": self._name, "time": wall_time, "monotonic_s": began, "interval_s": self._interval}
        values["slurm_error"] = slurm_error
        for backend in self._backends:
            values = backend.versions | values
        return build(Snapshot, values | host | {"clock_jump_s": clock_jump_s(), "gpus": gpus})

    def _gpu(
        self,
        index: int,
        reading: DeviceReading,
        spike_mib: float | None,
        peaks: Listing,
        host: dict[str, Any],
        locks: dict[str, Any],
    ) -> Gpu:
        values = reading.values
        values["index"], values["memory_spike_mib"] = index, spike_mib
        values["lock"] = locks.get(values.get("uuid", ""))
        values["processes"] = self._processes.rows(index, reading, peaks)
        if values.get("memory_shared") and not values.keys() & {"error", "asleep", "left_alone"}:
            values.setdefault("memory_total_mib", host.get("ram_total_mib"))
        return build(Gpu, values)


def _devices(backends: list[Backend]) -> dict[int, Device]:
    """Every GPU, by its index."""
    return dict(
        enumerate((device for backend in backends for device in backend.devices), backends[0].first_index)
    )


def _take_peaks(reader: GpuReader, reading: DeviceReading) -> tuple[float | None, Listing]:
    peaks = reader.worker.peaks
    return peaks.take() if peaks and "error" not in reading.values else (None, {})


def _choose(text: str, devices: dict[int, Device], options: ReadOptions) -> list[Device]:
    """The GPUs that a LIST names. Plain numbers need no word from them, so one that hangs delays no other."""
    if names_a_uuid(text) or "visible" in text:
        gpus = list_gpus(wake=options.wake or names_a_uuid(text), vendor=options.vendor)
    else:
        gpus = [Gpu(index, vendor=one.vendor) for index, one in devices.items()]
    return [devices[gpu.index] for gpu in select_gpus(text, [gpu for gpu in gpus if gpu.index in devices])]
