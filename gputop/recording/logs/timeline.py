"""Turns one host's rounds into snapshots, on a clock that never goes back."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gputop.model import Gpu, Snapshot, build
from gputop.recording.logs.notes import LogError, Notes
from gputop.recording.logs.times import Moment, TimeReader

# A round's interval is the median of this many steps on each side, so it follows a change and ignores a gap.
_NEIGHBOURS = 4
_HALF_HOUR_S = 1800


@dataclass(slots=True)
class Round:
    """One row of each GPU."""

    line: int
    moment: Moment
    driver: str | None
    gpus: dict[int, dict[str, Any]]


class Timeline:
    def __init__(self, host: str, notes: Notes) -> None:
        self._host, self._notes = host, notes
        self._waiting: deque[dict[str, Any]] = deque()
        self._steps: deque[float] = deque(maxlen=2 * _NEIGHBOURS + 1)
        self._last: Moment | None = None
        self._elapsed_s = self._turned_s = self._resolution_s = 0.0
        self._seen: set[int] = set()
        self._rounds = self._reversals = 0

    def add(self, round: Round, times: TimeReader | None) -> Snapshot | None:
        """Gives back an earlier round, once enough have followed it."""
        if self._last is not None:
            step = round.moment[1] - self._last[1]
            if step < 0 or step > _HALF_HOUR_S:
                step = self._jump(round, times.period_s if times else 0)
            self._elapsed_s += step
            self._steps.append(step)
        self._last = round.moment
        self._resolution_s = times.resolution_s if times else 0
        self._rounds += 1
        self._seen.update(round.gpus)
        if self._turned_s:
            for values in round.gpus.values():
                values["sampled_at"] += self._turned_s
        self._waiting.append(
            {
                "host": self._host,
                "time": round.moment[0] + self._turned_s,
                "monotonic_s": self._elapsed_s,
                "driver": round.driver,
                "gpus": tuple([build(Gpu, round.gpus[index]) for index in sorted(round.gpus)]),
            }
        )
        return self._release() if len(self._waiting) > _NEIGHBOURS + 1 else None

    def finish(self) -> Iterator[Snapshot]:
        if self._reversals > 1 and self._reversals * 2 >= self._rounds:
            raise _out_of_order()
        while self._waiting:
            yield self._release()

    def _release(self) -> Snapshot:
        values = self._waiting.popleft()
        values["interval_s"] = max(self._usual_step(), self._resolution_s) or None
        return build(Snapshot, values)

    def _usual_step(self) -> float:
        return sorted(self._steps)[(len(self._steps) - 1) // 2] if self._steps else 0

    def _jump(self, round: Round, period_s: float) -> float:
        """The time that really passed, where the clock on the wall leapt or went back."""
        assert self._last is not None
        steps = [now - before for now, before in zip(round.moment, self._last, strict=True)]
        if max(steps) >= 0:
            return min(step for step in steps if step >= 0)
        step, usual = steps[1], self._usual_step()
        if step < -period_s / 2 < 0:
            self._turned_s += period_s
            return step + period_s
        self._reversals += 1
        if self._seen.isdisjoint(round.gpus) or self._reversals > 10 + self._rounds / 4:
            raise _out_of_order()
        self._notes.tally("The clock went back {}; the log is taken to run on", "time", round.line)
        after_zone_change = step % _HALF_HOUR_S
        return after_zone_change if abs(after_zone_change - usual) < usual / 2 else usual


def _out_of_order() -> LogError:
    return LogError("its rows are not in order of time. Sort them, oldest first.")
