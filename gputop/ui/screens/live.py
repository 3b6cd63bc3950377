"""The dashboard of this host, or of the demo: it follows a source, and can lock and signal."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gputop.config import ConfigFile
from gputop.jobs.own_job import own_job
from gputop.model import Gpu, Snapshot
from gputop.sources import HostSource
from gputop.ui import theme
from gputop.ui.app import Sampled
from gputop.ui.holdings import Holdings
from gputop.ui.locking import Locking
from gputop.ui.node import Node
from gputop.ui.screens.dashboard import Dashboard
from gputop.ui.shown_host import ShownHost

if TYPE_CHECKING:
    from gputop.control.client.interface import Control

_READ_ONLY = "This dashboard was started with --read-only."


class LiveDashboard(Dashboard):
    """The dashboard of a running source, and the only one that can lock and signal."""

    def __init__(
        self,
        source: HostSource,
        snapshots: Iterable[Snapshot],
        config_file: ConfigFile,
        *,
        read_only: bool = False,
        only_user: str | None = None,
    ) -> None:
        super().__init__(ShownHost(Node(), config_file, only_user, _READ_ONLY if read_only else None))
        self._source = self.host.source = source
        self._snapshots = snapshots
        self._control: Control | None = None
        self._holdings = Holdings(self.host.live)

    def on_mount(self) -> None:
        self._locking = self.host.locking = Locking(self.app, self._holdings, self._started_control)
        self.app.in_background(self._source.viewer, self._know_user)
        if own_job():
            self.app.in_background(self._source.real_gpus, self._know_all_gpus, lambda _: None)
        self.app.follow(self._snapshots, self)

    def release(self) -> list[str]:
        """Puts back what this dashboard changed, and says what it could not."""
        return self._control.close() if self._control else []

    def _started_control(self) -> "Control":
        if self._control is None:
            app = self.app
            self._control = self._source.control(lambda message: app.post(self._locking.lost, message))
        return self._control

    def _know_user(self, user: str) -> None:
        self.host.user = self._holdings.user = user

    def _know_all_gpus(self, gpus: list[Gpu]) -> None:
        self._holdings.all_gpus = gpus

    def on_sampled(self, message: Sampled) -> None:
        snapshot: Snapshot = message.item
        self.host.live.add(self._holdings.with_confirmed(snapshot))
        self._locking.presets.add(snapshot)
        self.app.notifier.watch(snapshot, self.host.user)
        for event in snapshot.events:
            if event.kind == "xid":
                self.app.say(f"GPU {event.gpu_index}: {event.text}", theme.ALARM)
            elif event.kind == "memory_full":
                self.app.say(f"Memory is full on GPU {event.gpu_index}. e says who holds it.", theme.WARNING)
        self.app.redraw()
