"""Joins the driver's process lists to what /proc says."""

import heapq
import operator
import time
from collections.abc import Collection, Iterable
from typing import Any

from gputop.model import Process, build
from gputop.sources.local.backend import DeviceReading, ListedProcess, Listing, ProcessKey
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.children import ProcessTree
from gputop.sources.local.proc.grouping import JobEvidence, job_keys
from gputop.sources.local.proc.nodes import ProcessNodes
from gputop.sources.local.proc.tracked import ProcReaders, TrackedProcess, UserNames
from gputop.sources.local.threads import TaskQueue, ThreadGroup

UPDATES_PER_S = 64
_SHARE_FOR_PREFERRED = 7 / 8  # the rest keeps the others from starving
_SHORTEST_UPDATE_S = 1.8  # every other sample, at the usual interval
_COST_OF_A_CHILD = 1 / 4  # of an update
_NAMES_WAIT_S = 1.5
_FOREIGN = {"foreign": True}
_LAST_UPDATE = operator.attrgetter("updated_at")


class ProcessTracker:
    """Keeps what /proc says about each listed PID fresh, at a bounded cost, and builds their rows."""

    def __init__(self, threads: ThreadGroup, device_files: tuple[str, ...]) -> None:
        self.tasks = TaskQueue(threads, "/proc")
        self.preferred: Collection[int] = ()
        self._users = UserNames(threads)
        self._in_namespace = procfs.in_pid_namespace()
        self._host_pids = False
        self._tracked: dict[int, TrackedProcess] = {}
        tree = ProcessTree(self._tracked)
        self._readers = ProcReaders(self._users, ProcessNodes(), tree, self._in_namespace, device_files)
        self._evidence: dict[int, JobEvidence] = {}
        self._job_keys: dict[int, str] = {}
        self._rows: dict[int, dict[ProcessKey, tuple[tuple[Any, ...], Process]]] = {}
        self._allowance, self._allowed_at = float(UPDATES_PER_S), time.monotonic()

    def notice(self, keys: Iterable[ProcessKey]) -> None:
        """Has new PIDs looked up at once, while they live. Any thread may call it."""
        tracked = self._tracked
        new = [TrackedProcess(pid, self._readers) for pid, _ in keys if pid not in tracked]
        self.tasks.add([one.update for one in new if tracked.setdefault(one.pid, one) is one])

    def update(
        self, listed: list[ProcessKey], passed: list[ProcessKey], began: float, at_most: int | None
    ) -> None:
        """Forgets all but these, and waits a little for the /proc thread. See `TaskQueue.finish`.

        The driver has given `listed` since `began`, and `passed` at some time since the update before.
        """
        deadline, keys = time.monotonic() + _NAMES_WAIT_S, listed + passed
        self.notice(keys)
        pids = {pid for pid, _ in keys}
        for pid in self._tracked.keys() - pids:
            if self._tracked[pid].noticed_at < began:
                del self._tracked[pid]
        current = [self._tracked[pid] for pid in pids]
        self.tasks.add([one.update for one in self._due(current)])
        self.tasks.finish(deadline, at_most)
        self._users.tasks.finish(deadline)
        if missing := [one for one in current if one.missing_at is not None and not one.foreign]:
            self._judge_missing(missing, {pid for pid, _ in listed}, began)
        self._group(current)
        # One PID that is not ours casts doubt on all that are not verified.
        self._host_pids = self._in_namespace and any(one.foreign for one in current)

    def rows(self, gpu: int, reading: DeviceReading, peaks: Listing) -> tuple[Process, ...]:
        """A GPU's processes. An unchanged one is the same object; one that came and went has only a peak."""
        listing, shares, names = reading.listing, reading.sm_shares, self._users.names
        if peaks:
            gone = {key: ListedProcess(peak.kind, None) for key, peak in peaks.items() if key not in listing}
            listing = listing | gone
        before = self._rows.get(gpu, {})
        rows = self._rows[gpu] = {}
        for key, record in listing.items():
            pid, _ = key
            one = self._tracked[pid]
            foreign = one.foreign or (self._host_pids and not one.verified)
            inputs = (
                record,
                None if shares is None else shares.get(pid, 0),
                peaks[key].memory_mib if key in peaks else None,
                None if foreign else names.get(one.uid),
                None if foreign else self._job_keys.get(pid),
                _FOREIGN if foreign else one.facts,
            )
            row = before.get(key)
            rows[key] = row if row and row[0] == inputs else (inputs, _process(key, *inputs))
        return tuple([process for _, process in rows.values()])

    def _group(self, current: list[TrackedProcess]) -> None:
        evidence = {one.pid: one.evidence for one in current if one.evidence and not one.foreign}
        if evidence != self._evidence:
            self._evidence, self._job_keys = evidence, job_keys(evidence, evidence)

    def _judge_missing(self, missing: list[TrackedProcess], listed: set[int], began: float) -> None:
        """Marks a PID that we have never seen as foreign, if the driver goes on listing it.

        In a container there is no waiting for that, or a bystander could be named meanwhile.
        """
        doubted = self._in_namespace and not any(one.verified for one in list(self._tracked.values()))
        for one in missing:
            found_earlier = one.missing_at is not None and one.missing_at < began
            one.foreign = one.pid in listed and (found_earlier or doubted)

    def _due(self, current: list[TrackedProcess]) -> list[TrackedProcess]:
        now = time.monotonic()
        self._allowance = min(UPDATES_PER_S, self._allowance + (now - self._allowed_at) * UPDATES_PER_S)
        self._allowed_at, room = now, max(int(self._allowance), 0)
        waiting = [one for one in current if not (one.queued or one.foreign)]
        due = [one for one in waiting if one.measured and now - one.updated_at > _SHORTEST_UPDATE_S]
        if len(due) > room:
            preferred = self.preferred
            first = [one for one in due if one.pid in preferred]
            first = heapq.nsmallest(int(room * _SHARE_FOR_PREFERRED), first, _LAST_UPDATE)
            due = first + sorted(set(due).difference(first), key=_LAST_UPDATE)[: room - len(first)]
        self._allowance -= sum(1 + one.children.count * _COST_OF_A_CHILD for one in due)
        # A first figure costs less than finding out who the process is, so it does not wait its turn.
        due += [one for one in waiting if not one.measured]
        for one in due:
            one.queued = True
        return due


def _process(
    key: ProcessKey,
    record: ListedProcess,
    share: int | None,
    peak_mib: float | None,
    user: str | None,
    job_key: str | None,
    facts: dict[str, Any],
) -> Process:
    pid, mig_uuid = key
    values = {
        "pid": pid,
        "mig_uuid": mig_uuid,
        "kind": record.kind,
        "memory_mib": record.memory_mib,
        "memory_peak_mib": peak_mib,
        "sm_percent": share,
        "user": user,
        "job_key": job_key,
    }
    return build(Process, values | facts)
