"""The usual dashboard, for one node of a fleet."""

import functools

from gputop.config import ConfigFile
from gputop.errors import GputopError
from gputop.sources import FleetSource
from gputop.ui import keys
from gputop.ui.node import Node
from gputop.ui.process_list import matches
from gputop.ui.screens.dashboard import Dashboard
from gputop.ui.shown_host import ShownHost, login_name

_READ_ONLY = "Remote nodes are read-only. To change something, run gputop on the node itself."


class NodeDashboard(Dashboard):
    """The read-only dashboard of one node. Its charts begin with what the source kept of its past."""

    BINDINGS = keys.bindings(keys.BACK)

    def __init__(
        self, node: Node, fleet: FleetSource, config_file: ConfigFile, query: str, only_user: str | None
    ) -> None:
        super().__init__(ShownHost(node, config_file, only_user, _READ_ONLY))
        self.host.user = login_name()
        self._fleet = fleet
        self._asking = False
        found = any(matches(process, query) for gpu in node.snapshot.gpus for process in gpu.processes)
        self._fleets_query = self.host.processes.query = query if found else ""

    def on_mount(self) -> None:
        self._fill_charts()

    def action_close(self) -> None:
        """Esc first clears what was chosen here. The search that led here is the fleet's, and stays."""
        processes = self.host.processes
        if processes.query == self._fleets_query and not (processes.selected or processes.tagged):
            self.app.say("")
            super().action_close()
        else:
            self._fleets_query = ""
            self.action_clear()

    def action_step_span(self, step: int) -> None:
        super().action_step_span(step)
        self._fill_charts()

    def _fill_charts(self) -> None:
        """One question at a time, however fast the keys come."""
        if not self._asking:
            self._asking, span_s = True, self.host.span_s
            work = functools.partial(self._read_past, self.host.live.snapshot.host, span_s)
            self.app.in_background(work, functools.partial(self._take_past, span_s), self._no_past)

    def _read_past(self, host: str, span_s: float) -> Node:
        past = Node()
        for snapshot in self._fleet.past(host, span_s):
            past.add(snapshot)
        return past

    def _take_past(self, span_s: float, past: Node) -> None:
        self._asking, live = False, self.host.live
        if past.snapshot.host:
            if live.snapshot.monotonic_s > past.snapshot.monotonic_s:
                past.history.add(live.snapshot)
            live.history = past.history
            live.events = live.events or past.events
        if span_s != self.host.span_s:
            self._fill_charts()

    def _no_past(self, error: GputopError) -> None:
        self._asking = False
        self.app.complain(error)
