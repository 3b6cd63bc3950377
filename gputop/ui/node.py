"""What the dashboard knows about one host."""

import copy
from collections import deque

from gputop.analysis.history import History
from gputop.model import Event, Gpu, Snapshot, gpu_key

_EVENTS_KEPT = 2000


class Node:
    """One host's latest snapshot, with its history and its events."""

    def __init__(self) -> None:
        self.snapshot = Snapshot(host="", time=0)  # until the first arrives
        self.history = History()
        self.history_reads = 0  # goes up when more of the past has been read into `history`
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)

    def add(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.history.add(snapshot)
        self.events.extend(snapshot.events)

    def gpu(self, key: str | None) -> Gpu | None:
        return next((gpu for gpu in self.snapshot.gpus if gpu_key(gpu) == key), None)

    def frozen(self) -> "Node":
        """A copy that stays as it is now."""
        still = copy.copy(self)
        still.history, still.events = self.history.frozen(), self.events.copy()
        return still
