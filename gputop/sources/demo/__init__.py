"""A simulated 8-GPU node. It is pure Python, and touches no driver and no process."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from gputop.model import Gpu, Process, Snapshot
from gputop.selection import select_gpus
from gputop.sources import HostSource, ProcessDetails
from gputop.sources.demo.node import DemoNode
from gputop.sources.demo.workloads import VIEWER

if TYPE_CHECKING:
    from gputop.analysis.account import Account
    from gputop.control.client.interface import Control


class DemoSource(HostSource):
    """The demo's node as a source. Given `start_time`, the Unix time of second 0, every run is the same."""

    user = VIEWER  # whom the person watching plays

    def __init__(
        self, interval: float = 1.0, *, gpus: str | None = None, start_time: float | None = None
    ) -> None:
        self._interval = interval
        self._began = time.monotonic()
        self._closed = threading.Event()
        self._node = DemoNode(time.time() if start_time is None else start_time)
        self._shown = {gpu.index for gpu in select_gpus(gpus or "all", self._node.identities())}

    def sample_at(self, seconds: float) -> Snapshot:
        """Runs the simulation up to this second, without waiting. It never runs backwards."""
        return self._node.snapshot(seconds, self._interval, self._shown)

    def sample(self) -> Snapshot:
        return self.sample_at(time.monotonic() - self._began)

    def __iter__(self) -> Iterator[Snapshot]:
        while not self._closed.is_set():
            yield self.sample()
            self._closed.wait(self._interval - (time.monotonic() - self._began) % self._interval)

    def close(self) -> None:
        self._closed.set()

    def viewer(self) -> str:
        return self.user

    def control(self, on_lost: Callable[[str], None] | None = None) -> "Control":
        from gputop.sources.demo.control import DemoControl

        return DemoControl(self._node)

    def prefer(self, pids: Collection[int]) -> None:
        """Every simulated process is read at every sample."""

    def details(self, process: Process) -> ProcessDetails:
        return self._node.details(process)

    def simulated_account(self, pid: int, gpus: Sequence[Gpu]) -> "Account":
        from gputop.sources.demo.stacks import simulated_account

        return simulated_account(pid, gpus)

    def signal(self, process: Process, number: int) -> None:
        self._node.signal(process, next((one.name for one in signal.Signals if one == number), ""))
