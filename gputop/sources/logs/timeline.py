"""Turns one host's rounds of readings into snapshots, on a clock that never goes back."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from gputop.model import Gpu, Snapshot, build
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.times import LogTime, TimeReader

# A round's interval is the median of this many steps on each side, so it follows a change and ignores a gap.
_NEIGHBOURS = 4
_WINDOW = 2 * _NEIGHBOURS + 1
_HALF_HOUR_S = 1800

# The fields of a Snapshot, with the fields of each Gpu in place of it. Plain data crosses a pipe cheaply.
Draft = dict[str, Any]


class Round(NamedTuple):
    """One reading of each GPU of a host."""

    line: int  # where it starts
    time: LogTime
    driver: str | None
    gpus: dict[int, dict[str, Any]]  # the fields of each Gpu, by index
    cuda: str | None = None


class HostTimeline:
    """Gives each of a host's rounds its elapsed time and its interval."""

    def __init__(self, host: str, notes: Notes) -> None:
        self.times: TimeReader | None = None
        self._host, self._notes = host, notes
        self._waiting: deque[Draft] = deque()  # for their interval
        self._steps: deque[float] = deque(maxlen=_WINDOW)
        self.last: LogTime | None = None
        self._elapsed_s = self._usual_s = 0.0
        self._wrapped_s = 0.0  # what an undated clock has lost by starting again, as at midnight
        self._interval_s: float | None = None
        self._indexes: set[int] = set()
        self._rounds = self._reversals = 0
        self._unsettled = _WINDOW  # rounds until the median can be trusted to stay as it is

    def add(self, round: Round) -> Draft | None:
        """Returns an earlier round's snapshot, once enough rounds have followed it."""
        if self.last:
            self._advance(round, self.last)
        self.last = round.time
        self._indexes.update(round.gpus)
        if self._wrapped_s:
            for values in round.gpus.values():
                values["sampled_at"] += self._wrapped_s
        self._waiting.append(
            {
                "host": self._host,
                "time": round.time.unix + self._wrapped_s,
                "monotonic_s": self._elapsed_s,
                "driver": round.driver,
                "cuda": round.cuda,
                "gpus": [round.gpus[index] for index in sorted(round.gpus)],
            }
        )
        return self._oldest() if len(self._waiting) > _NEIGHBOURS + 1 else None

    def finish(self) -> Iterator[Draft]:
        if self._reversals > 1 and self._reversals * 2 >= self._rounds:
            raise _out_of_order()
        while self._waiting:
            yield self._oldest()

    def _oldest(self) -> Draft:
        self._waiting[0]["interval_s"] = self._interval_s
        return self._waiting.popleft()

    def _advance(self, round: Round, last: LogTime) -> None:
        step = round.time.wall - last.wall
        if not 0 <= step <= _HALF_HOUR_S:
            step = self._jump(round, last)
        self._rounds += 1
        self._elapsed_s += step
        self._steps.append(step)
        if not 0.9 * step <= self._usual_s <= 1.1 * step:
            self._unsettled = _WINDOW
        if self._unsettled:
            self._unsettled -= 1
            self._usual_s = sorted(self._steps)[(len(self._steps) - 1) // 2]
            self._interval_s = max(self._usual_s, self.times.resolution_s if self.times else 0) or 1.0

    def _jump(self, round: Round, last: LogTime) -> float:
        """The time that really passed, where the clock on the wall leapt or went back."""
        step = round.time.wall - last.wall
        if forward := [seconds for seconds in (step, round.time.unix - last.unix) if seconds >= 0]:
            return min(forward)
        usual, period_s = self._usual_s, self.times.period_s if self.times else 0
        if step < -period_s / 2 < 0:
            self._wrapped_s += period_s
            return step + period_s
        self._reversals += 1
        sorted_by_gpu = self._indexes.isdisjoint(round.gpus) and -step > 2 * usual > 0
        if sorted_by_gpu or self._reversals > 10 + self._rounds / 4:
            raise _out_of_order()
        self._notes.tally("The clock went back {}; the log is taken to run on", "time", round.line)
        after_zone_change = step % _HALF_HOUR_S
        return after_zone_change if abs(after_zone_change - usual) < usual / 2 else usual


def built(draft: Draft) -> Snapshot:
    draft["gpus"] = tuple([build(Gpu, values) for values in draft["gpus"]])
    return build(Snapshot, draft)


def _out_of_order() -> LogError:
    return LogError("its rows are not in order of time. Sort them, oldest first.")
