"""The usual dashboard, for one node of a fleet."""

import contextlib
import functools
import getpass

from gputop.errors import GputopError
from gputop.sources import FleetSource
from gputop.ui import keys
from gputop.ui.node import Node
from gputop.ui.process_list import matches
from gputop.ui.screens.dashboard import Dashboard


class NodeDashboard(Dashboard):
    bindings = keys.FLEET_NODE
    why_read_only = "Remote nodes are read-only. To change something, run gputop on the node itself."

    def __init__(self, node: Node, fleet: FleetSource, query: str, only_user: str | None) -> None:
        super().__init__(node, only_user=only_user)
        with contextlib.suppress(KeyError, OSError):  # we have no name
            self.user = getpass.getuser()
        self._fleet = fleet
        self._asking = False
        found = any(matches(process, query) for gpu in node.snapshot.gpus for process in gpu.processes)
        self._fleets_query = self.processes.search.query = query if found else ""

    def opened(self) -> None:
        self._fill_charts()

    def clear(self) -> None:
        """The search that led here is the fleet's, so it does not stand between Esc and the way back."""
        processes = self.processes
        if processes.search.query == self._fleets_query and not (processes.selected or processes.tagged):
            self.app.say("")
            self.close()
        else:
            super().clear()

    def step_span(self, step: int) -> None:
        super().step_span(step)
        self._fill_charts()

    def _fill_charts(self) -> None:
        """One question at a time, however fast the keys come."""
        if not self._asking:
            self._asking, span_s = True, self.window.span_s
            work = functools.partial(self._read_past, self.live.snapshot.host, span_s)
            self.app.in_background(work, functools.partial(self._take_past, span_s), self._no_past)

    def _read_past(self, host: str, span_s: float) -> Node:
        past = Node()
        for snapshot in self._fleet.past(host, span_s):
            past.add(snapshot)
        return past

    def _take_past(self, span_s: float, past: Node) -> None:
        self._asking, live = False, self.live
        if past.snapshot.host:
            if live.snapshot.monotonic_s > past.snapshot.monotonic_s:
                past.history.add(live.snapshot)
            live.history = past.history
            live.events = live.events or past.events
        if span_s != self.window.span_s:
            self._fill_charts()

    def _no_past(self, error: GputopError) -> None:
        self._asking = False
        self.app.complain(error)
