"""What a report draws and lists, for any length of snapshots, in bounded memory."""

from gputop.model import Gpu, Snapshot
from gputop.output.report_problems import EventLog
from gputop.output.report_track import PAGE_POINTS, Track

MAX_GPUS = 64


class Overview:
    """A report's tracks and events. Times are the file's, but run on where its clock went back."""

    def __init__(self, *, points: int = PAGE_POINTS) -> None:
        """`points` is the most to keep of each line. With none, there are no charts."""
        self._points = points
        self._tracks: dict[tuple[str, int], Track] = {}
        self._clocks: dict[str, tuple[Snapshot, float]] = {}
        self.events = EventLog()
        self.start, self.end = float("inf"), float("-inf")
        self.clock_went_back = self.demo = False

    def add(self, snapshot: Snapshot) -> None:
        host = snapshot.host
        last, shift = self._clocks.get(host) or (snapshot, 0.0)
        if snapshot.time < last.time:
            shift += last.time - snapshot.time + (last.interval_s or 0)
            self.clock_went_back = True
        self._clocks[host] = snapshot, shift
        now = snapshot.time + shift
        if now < self.start:
            self.start, self.demo = now, snapshot.demo
        if now > self.end:
            self.end = now
        self.events.add(snapshot, now, self.start)
        for gpu in snapshot.gpus if self._points else ():
            if track := self._tracks.get((host, gpu.index)) or self._admit(snapshot, gpu):
                track.add(gpu, snapshot, now, len(self._tracks))

    def tracks(self) -> list[Track]:
        return [self._tracks[key] for key in sorted(self._tracks)]

    def _admit(self, snapshot: Snapshot, gpu: Gpu) -> Track | None:
        if len(self._tracks) >= MAX_GPUS:
            return None
        return self._tracks.setdefault(
            (snapshot.host, gpu.index), Track(snapshot.host, gpu.index, self._points)
        )
