"""Makes an event of each host that goes down or comes back."""

from gputop.formatting.units import format_time
from gputop.model import Event, Snapshot, changed, error_cause

_MOST_DOWN = 65_536  # hosts that go down and leave the fleet are never heard of again


class OutageWatch:
    """Follows which hosts are down. An outage is one event, however its cause changes."""

    def __init__(self) -> None:
        self._down_since: dict[str, float] = {}

    def add(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with a `host` event if it begins or ends an outage."""
        if (snapshot.error is not None) == (snapshot.host in self._down_since):
            return snapshot
        if snapshot.error is None:
            lasted_s = max(0.0, snapshot.time - self._down_since.pop(snapshot.host))
            text = f"Host is back, after {format_time(lasted_s)}"
        else:
            if len(self._down_since) >= _MOST_DOWN:
                del self._down_since[next(iter(self._down_since))]
            self._down_since[snapshot.host] = snapshot.time
            text = f"Host is down: {error_cause(snapshot)}"
        if any(event.kind == "host" for event in snapshot.events):  # it comes from a recording
            return snapshot
        return changed(snapshot, events=(Event(snapshot.time, "host", text), *snapshot.events))
