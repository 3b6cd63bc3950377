"""The dashboard of this host, or of the demo: it follows a source, and can lock and signal."""

from collections.abc import Iterable

from gputop.control.client.interface import Control
from gputop.model import Gpu, Process, Snapshot
from gputop.sources import HostSource
from gputop.ui import keys, theme
from gputop.ui.dialogs.clocks import ClockDialog
from gputop.ui.dialogs.signals import SignalQuestion
from gputop.ui.holdings import Holdings
from gputop.ui.locking import Locking
from gputop.ui.node import Node
from gputop.ui.screens.dashboard import Dashboard


class LiveDashboard(Dashboard):
    source: HostSource
    why_read_only = "This dashboard was started with --read-only."

    def __init__(
        self,
        source: HostSource,
        snapshots: Iterable[Snapshot],
        *,
        read_only: bool = False,
        only_user: str | None = None,
    ) -> None:
        super().__init__(Node(), only_user=only_user, source=source)
        self._snapshots, self._read_only = snapshots, read_only
        self._control: Control | None = None
        self._holdings = Holdings(self.live)

    def opened(self) -> None:
        self._locking = Locking(self.app, self._holdings, self._started_control)
        self.app.in_background(self.source.viewer, self._know_user)
        self.app.follow(self._snapshots, self.add)

    def release(self) -> list[str]:
        """Puts back what this dashboard changed, and says what it could not."""
        return self._control.close() if self._control else []

    def _started_control(self) -> Control:
        if self._control is None:
            self._control = self.source.control(lambda story: self.app.post(self._locking.lost, story))
        return self._control

    def _know_user(self, user: str) -> None:
        self.user = self._holdings.user = user

    def add(self, snapshot: Snapshot) -> None:
        self.live.add(self._holdings.with_confirmed(snapshot))
        for event in snapshot.events:
            if event.kind == "xid":
                self.app.say(f"GPU {event.gpu_index}: {event.text}", theme.ALARM)

    def holds(self, gpu: Gpu) -> bool:
        return bool(self._holdings.held(gpu).given())

    def allows(self, key: keys.Key) -> bool:
        return not self._read_only if key.changes else super().allows(key)

    def toggle_lock(self) -> None:
        if self.gpu:
            self._locking.toggle(self.gpu)

    def step_lock(self, step: int) -> None:
        if self.gpu:
            self._locking.step(self.gpu, step)

    def show_clocks(self) -> None:
        if self.gpu:
            self.app.open_view(ClockDialog(self._locking, self.gpu))

    def signal(self, process: Process | None = None) -> None:
        selected = self.processes.selected
        chosen = [process] if process else list(self.processes.tagged.values())
        chosen = chosen or ([selected.process] if selected else [])
        if not chosen:
            self.app.say("Select a process first, with the up and down keys, or tag some with Space.")
        elif foreign := next((process for process in chosen if process.foreign), None):
            self.app.say(
                f"PID {foreign.pid} may belong to another PID namespace, so it takes no signal from here.",
                theme.WARNING,
            )
        else:
            self.app.open_view(SignalQuestion(self.source, self.live.snapshot.gpus, self.user, chosen))
