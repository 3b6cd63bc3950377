"""Turns one host's rounds into snapshots, on a clock that never goes back."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.times import Moment, TimeReader

# A round's interval is the median of this many steps on each side, so it follows a change and ignores a gap.
_NEIGHBOURS = 4
_WINDOW = 2 * _NEIGHBOURS + 1
_HALF_HOUR_S = 1800

# One row of each GPU: the first one's line, time and driver, and the fields of each Gpu by index.
Round = tuple[int, Moment, str | None, dict[int, dict[str, Any]]]
Draft = dict[str, Any]  # the fields of a Snapshot, with the fields of each Gpu in place of it


class Timeline:
    def __init__(self, host: str, notes: Notes) -> None:
        self.times: TimeReader | None = None
        self._host, self._notes = host, notes
        self._waiting: deque[Draft] = deque()
        self._steps: deque[float] = deque(maxlen=_WINDOW)
        self._last: Moment | None = None
        self._elapsed_s = self._turned_s = self._usual_s = 0.0
        self._interval_s: float | None = None
        self._indexes: set[int] = set()
        self._rounds = self._reversals = 0
        self._unsettled = _WINDOW  # rounds until the median can be trusted to stay as it is

    def add(self, rounds: Iterable[Round]) -> list[Draft]:
        """Gives back earlier rounds, once enough have followed them."""
        done, waiting = [], self._waiting
        for round in rounds:
            _, moment, driver, gpus = round
            if self._last:
                self._advance(round, moment[1] - self._last[1])
            self._last = moment
            self._indexes.update(gpus)
            readings = [*gpus.values()] if len(gpus) == 1 else [gpus[index] for index in sorted(gpus)]
            if self._turned_s:
                for values in readings:
                    values["sampled_at"] += self._turned_s
            waiting.append(
                {
                    "host": self._host,
                    "time": moment[0] + self._turned_s,
                    "monotonic_s": self._elapsed_s,
                    "driver": driver,
                    "gpus": readings,
                }
            )
            if len(waiting) > _NEIGHBOURS + 1:
                waiting[0]["interval_s"] = self._interval_s
                done.append(waiting.popleft())
        return done

    def finish(self) -> Iterator[Draft]:
        if self._reversals > 1 and self._reversals * 2 >= self._rounds:
            raise _out_of_order()
        for values in self._waiting:
            yield values | {"interval_s": self._interval_s}

    def _advance(self, round: Round, step: float) -> None:
        if not 0 <= step <= _HALF_HOUR_S:
            step = self._jump(round)
        self._rounds += 1
        self._elapsed_s += step
        self._steps.append(step)
        if not 0.9 * step <= self._usual_s <= 1.1 * step:
            self._unsettled = _WINDOW
        if self._unsettled:
            self._unsettled -= 1
            self._usual_s = sorted(self._steps)[(len(self._steps) - 1) // 2]
            self._interval_s = max(self._usual_s, self.times.resolution_s if self.times else 0) or 1.0

    def _jump(self, round: Round) -> float:
        """The time that really passed, where the clock on the wall leapt or went back."""
        assert self._last is not None
        line, moment, _, gpus = round
        steps = [now - before for now, before in zip(moment, self._last, strict=True)]
        if max(steps) >= 0:
            return min(step for step in steps if step >= 0)
        step, usual, period_s = steps[1], self._usual_s, self.times.period_s if self.times else 0
        if step < -period_s / 2 < 0:
            self._turned_s += period_s
            return step + period_s
        self._reversals += 1
        if (
            self._indexes.isdisjoint(gpus) and -step > 2 * usual > 0
        ) or self._reversals > 10 + self._rounds / 4:
            raise _out_of_order()
        self._notes.tally("The clock went back {}; the log is taken to run on", "time", line)
        after_zone_change = step % _HALF_HOUR_S
        return after_zone_change if abs(after_zone_change - usual) < usual / 2 else usual


def _out_of_order() -> LogError:
    return LogError("its rows are not in order of time. Sort them, oldest first.")
