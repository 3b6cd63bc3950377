"""Where in a recording something went wrong: a problem state, an Xid, full memory or an outage."""

import bisect

from gputop import states
from gputop.analysis.alerts import ERROR_EVENTS, ProblemWatch
from gputop.analysis.outages import OutageWatch
from gputop.model import Event
from gputop.recording.timeline import SNAPSHOTS, Moment, Timeline

_SURE_AFTER_S = 30  # by then a stall that was suspected at the first look has been confirmed
_OUTAGE = f"EXISTS (SELECT 1 FROM {SNAPSHOTS} WHERE snapshot.id = snapshot_id AND error IS NOT NULL)"


class ProblemIndex:
    """The rows in which a problem begins, on any host. It keeps up with a growing timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._events: dict[int, Event] = {}
        self._rows: list[int] = []
        self._read_until = 0
        self._settled_hosts: set[str] = set()

    def beside(self, row: int, direction: int) -> tuple[Moment, Event] | None:
        """The nearest problem after `row`, or before it for -1."""
        rows = self._current_rows()
        at = bisect.bisect_right(rows, row) if direction > 0 else bisect.bisect_left(rows, row) - 1
        return (self._timeline.moment(rows[at]), self._events[rows[at]]) if 0 <= at < len(rows) else None

    def has_any(self, start_row: int, stop_row: int) -> bool:
        """In the rows after `start_row`, up to `stop_row`."""
        rows = self._current_rows()
        return bisect.bisect_right(rows, start_row) < bisect.bisect_right(rows, stop_row)

    def _current_rows(self) -> list[int]:
        if self._read_until != self._timeline.last:
            self._read_events()
            for host in set(self._timeline.hosts) - self._settled_hosts:
                self._read_start(host)
            self._rows, self._read_until = sorted(self._events), self._timeline.last
        return self._rows

    def _read_events(self) -> None:
        recording = self._timeline.recording
        # The first release kept no column for the state, so all of its changes of state are decoded.
        state = "state" if any(c.name == "state" for c in recording.decoder.columns["event"]) else "NULL"
        problems = ", ".join("?" * len(states.PROBLEMS))
        with recording.explained():
            found = recording.decoder.events(
                f"snapshot_id > ? AND snapshot_id <= ? AND (kind IN {ERROR_EVENTS} OR kind = 'host' AND "
                f"{_OUTAGE} OR kind = 'state' AND ({state} IS NULL OR {state} IN ({problems})))",
                *(self._read_until, self._timeline.last, *states.PROBLEMS),
            )
        for row, events in found.items():
            for event in events:
                if event.kind != "state" or event.state in states.PROBLEMS:
                    self._events.setdefault(row, event)

    def _read_start(self, host: str) -> None:
        """Notes the problems that a host had from the start.

        A problem that began before the file has no event in it.
        """
        timeline, watch = self._timeline, ProblemWatch()
        if (first := timeline.after(timeline.first - 1, host)) is None:
            return
        start = OutageWatch().add(timeline.snapshot(first))
        for event in start.events[:1] if start.error else watch.add(start):
            self._events.setdefault(first.row, event)
        sure_at = first.position_s + _SURE_AFTER_S
        if sure_at <= timeline.length_s:
            self._settled_hosts.add(host)
        later = timeline.snapshot(timeline.nearest(sure_at, host) or first)
        earlier = {gpu.index for gpu in later.gpus if gpu.state_began_earlier}
        for event in watch.add(later):
            if event.gpu_index in earlier:
                self._events.setdefault(first.row, event)
