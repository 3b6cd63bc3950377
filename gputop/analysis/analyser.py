"""Turns a stream of readings into states, with their reasons and ages, and events."""

import math
from typing import Any

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.activity import Activity
from gputop.analysis.availability import why_unusable
from gputop.analysis.cross_checks import CrossCheck
from gputop.analysis.health import Health
from gputop.analysis.heuristics import Scale
from gputop.analysis.locks import LockWatch
from gputop.analysis.outages import OutageWatch
from gputop.analysis.processes import PendingEvent, ProcessWatch
from gputop.analysis.reasons import Reason, explain_allocation
from gputop.analysis.xids import describe_xid
from gputop.formatting.units import format_time
from gputop.model import Allocation, ErrorKind, Event, Gpu, Snapshot, changed, error_cause, is_gap

_CLOCK_JUMP_S = 2
_FORGET_S = 3600
_MOST_ABSENT = 64  # hosts, or GPUs of a host, that are gone before we bother to forget any
_EMPTY = (states.FREE, states.ALLOCATED)
_ASLEEP = states.ASLEEP, "powered down; reading it would wake it"
_LEFT_ALONE = states.UNKNOWN, "it was idle, and is left unread so that it can sleep"


class Analyser:
    """Adds states and events to the snapshots of any number of hosts, each host's in order.

    With `mark_short_samples`, a reason says so when it rests on only a few seconds of readings.
    """

    def __init__(self, *, mark_short_samples: bool = True) -> None:
        self._short_mark = " (short sample)" if mark_short_samples else ""
        self._hosts: dict[str, _HostAnalyser] = {}
        self._forget_at = _MOST_ABSENT
        self._outages = OutageWatch()

    def add(self, snapshot: Snapshot) -> Snapshot:
        """A copy with states and events. A GPU that has a state, from a recording or a peer, keeps it."""
        snapshot = self._outages.add(snapshot)
        for gpu in snapshot.gpus:
            if gpu.reason is None and gpu.state == states.UNKNOWN:
                return self.complete(changed(snapshot, gpus=tuple(map(changed, snapshot.gpus))))
        return snapshot

    def complete(self, snapshot: Snapshot) -> Snapshot:
        """Does what `add` does, in place. Only for a new snapshot that nobody else holds."""
        (self._hosts.get(snapshot.host) or self._add_host(snapshot)).complete(snapshot)
        return snapshot

    def _add_host(self, snapshot: Snapshot) -> "_HostAnalyser":
        if len(self._hosts) >= self._forget_at:
            oldest = snapshot.time - _FORGET_S
            self._hosts = {name: host for name, host in self._hosts.items() if host.last.time > oldest}
            self._forget_at = 2 * len(self._hosts) + _MOST_ABSENT
        host = self._hosts[snapshot.host] = _HostAnalyser(snapshot, self._short_mark)
        return host


class _HostAnalyser:
    """The analysis of one host: its GPUs, and the gaps between its snapshots."""

    __slots__ = ("_epoch", "_gpus", "_short_mark", "last")

    def __init__(self, first: Snapshot, short_mark: str) -> None:
        self.last, self._short_mark = first, short_mark
        self._gpus: dict[str | int, _GpuAnalyser] = {}
        self._epoch = first.time - first.monotonic_s  # turns monotonic seconds into Unix ones

    def complete(self, snapshot: Snapshot) -> None:
        now, analysers, gpus = snapshot.monotonic_s, self._gpus, snapshot.gpus
        if is_gap(self.last, snapshot):
            for known in analysers.values():
                known.interrupt(clock_restarted=now < self.last.monotonic_s)
        self.last = snapshot
        if not -_CLOCK_JUMP_S < snapshot.time - now - self._epoch < _CLOCK_JUMP_S:
            self._epoch = snapshot.time - now
        events: list[PendingEvent] = []
        for gpu in gpus:
            if gpu.reason is not None or gpu.state != states.UNKNOWN:
                continue
            key = gpu.uuid or gpu.index
            analyser = analysers.get(key) or analysers.setdefault(key, _GpuAnalyser(self._short_mark))
            analyser.complete(gpu, now, self._epoch, events)
            if events:
                vars(snapshot)["events"] = snapshot.events + _events(events, gpu, snapshot.time)
                events.clear()
        if len(analysers) > len(gpus) + _MOST_ABSENT:
            self._forget_all_but(gpus)

    def _forget_all_but(self, gpus: tuple[Gpu, ...]) -> None:
        present = {gpu.uuid or gpu.index for gpu in gpus}
        self._gpus = {key: watch for key, watch in self._gpus.items() if key in present}


def _events(events: list[PendingEvent], gpu: Gpu, time: float) -> tuple[Event, ...]:
    return tuple(
        Event(time, n.kind, n.text, gpu.index, gpu.uuid, n.pid, n.user, n.state, n.while_full) for n in events
    )


class _GpuAnalyser:
    """The analysis of one GPU: its activity, health, lock and processes. Times are monotonic seconds."""

    __slots__ = (
        "_activity", "_allocation", "_began_earlier", "_cross_check", "_failed_at", "_health", "_interrupted",
        "_locks", "_processes", "_reason", "_scale", "_short_mark", "_since", "_state", "_unconfirmed",
    )  # fmt: skip

    def __init__(self, short_mark: str) -> None:
        self._short_mark = short_mark
        self._state = ""
        self._since = self._failed_at = -math.inf
        self._began_earlier = self._interrupted = True
        self._unconfirmed = False
        self._activity: Activity | None = None
        self._allocation: Allocation | None = None
        self._scale = Scale()
        self._cross_check = CrossCheck(self._scale)
        self._reason = Reason()
        self._health = Health()
        self._locks = LockWatch()
        self._processes = ProcessWatch()

    def interrupt(self, *, clock_restarted: bool) -> None:
        """Notes a gap in the snapshots, across which no state is known to have lasted."""
        self._activity, self._interrupted = None, True
        self._processes.interrupt()
        if clock_restarted:
            self._health.forget()
            self._processes.restart_growth()

    def complete(self, gpu: Gpu, now: float, epoch: float, events: list[PendingEvent]) -> None:
        values = gpu.__dict__
        self._cross_check.apply(gpu, now, values)
        for number in gpu.xids:
            self._health.add_xid(number, now)
            events.append(PendingEvent("xid", describe_xid(number)))
        if gpu.lock or self._locks.lock:
            values["lock"] = self._locks.add(gpu, now, now + epoch, events if self._state else None)
        values["processes"] = self._processes.add(gpu, now, epoch, events)

        state, reason, since = self._judge(gpu, now, values)
        is_reallocated = False
        if allocation := gpu.allocation:
            if gpu.momentary_state == states.FREE:
                values["momentary_state"] = states.ALLOCATED
            if state == states.FREE:
                state, reason = states.ALLOCATED, explain_allocation(allocation)
                is_reallocated = self._state == state and allocation != self._allocation
                was_so_at_first = self._began_earlier and (allocation.since or 0) <= self._since + epoch
                if self._state == states.FREE and was_so_at_first:
                    self._state = state  # Slurm answered after our first look, and nothing has happened
        self._allocation = allocation
        if state != self._state or self._interrupted or is_reallocated:
            self._change(state, reason, since, now, events)
        self._unconfirmed = values.get("state_unconfirmed", False)
        values["state"] = state
        values["reason"] = reason
        values["state_since"] = self._since + epoch
        values["state_began_earlier"] = self._began_earlier

    def _judge(self, gpu: Gpu, now: float, values: dict[str, Any]) -> tuple[str, str, float]:
        """The state, its reason, and when it began. An alarm that is not yet sure is marked in `values`."""
        if gpu.error is not None:
            if self._state != states.LOST:
                self._failed_at = now
            if now - self._failed_at >= limits.CLEAR_S:  # a shorter failure is only a missing sample
                self._activity = None
            return states.LOST, error_cause(gpu) if gpu.error_kind == ErrorKind.LOST else gpu.error, now
        if gpu.asleep or gpu.left_alone:
            self._activity = None
            return *(_ASLEEP if gpu.asleep else _LEFT_ALONE), now
        activity = self._activity
        if activity is None:
            presume = self._state in ("", states.STALLED)
            activity = self._activity = Activity(now, self._scale, may_presume_stall=presume)
            self._reason = Reason()
        activity.add(gpu, now)
        self._reason.add(gpu, activity, now)
        short = now - activity.started_at < limits.WINDOW_S
        if trouble := self._health.trouble(gpu, now, not self._state):
            state, reason = trouble
            if state == states.HOT and not self._health.heat.confirmed:
                values["state_unconfirmed"] = True
            return state, reason + self._short_mark if short and state == states.HOT else reason, now
        if activity.state in (states.FREE, states.UNKNOWN) and (setting := why_unusable(gpu)):
            return states.UNUSABLE, setting, now
        if not activity.confirmed:
            values["state_unconfirmed"] = short = True
        elif activity.state == states.STALLED:
            short = False
        if activity.momentary != activity.state and activity.state != states.STALLED:
            values["momentary_state"] = activity.momentary
        reason = self._reason.text
        return activity.state, reason + self._short_mark if short else reason, activity.since

    def _change(self, state: str, reason: str, since: float, now: float, events: list[PendingEvent]) -> None:
        before, self._state = self._state, state
        if self._interrupted:
            if before and before != state:
                events.append(PendingEvent("state", f"Now {state}, was {before}: {reason}", state=state))
            self._since, self._began_earlier, self._interrupted = now, True, False
            return
        is_first_guess = self._began_earlier and now - self._since < limits.SETTLE_S
        if state in states.WORKING and (self._unconfirmed or (is_first_guess and before in states.WORKING)):
            return  # a first look was wrong, and nothing has happened
        if before in (states.LOST, states.FAULT, states.HOT, states.UNUSABLE):
            since = now  # whatever the GPU did beneath that state, this one is new
        elif before in _EMPTY and state in _EMPTY:
            since = now  # only its owner has changed
        since = max(since, self._since)
        lasted = f"{'at least ' if self._began_earlier else ''}{format_time(since - self._since)}"
        events.append(PendingEvent("state", f"Now {state}, after {lasted} {before}: {reason}", state=state))
        self._since, self._began_earlier = since, False
