"""Chooses the events that someone who is away should hear of."""

from collections.abc import Hashable, Iterator

from gputop import states
from gputop.analysis.availability import is_job
from gputop.model import ErrorKind, Event, Gpu, Process, Snapshot, gpu_key

ERROR_EVENTS = ("xid", "memory_full")  # the kinds that are always bad news
_MOST_HOSTS = 65_536


class Alerts:
    """Problem states, Xids, full memory, outages and ends of jobs, from analysed snapshots of any hosts."""

    def __init__(self) -> None:
        self._hosts: dict[str, tuple[ProblemWatch, _JobWatch]] = {}

    def add(self, snapshot: Snapshot) -> list[Event]:
        if snapshot.host not in self._hosts:
            if len(self._hosts) >= _MOST_HOSTS:
                del self._hosts[next(iter(self._hosts))]
            self._hosts[snapshot.host] = ProblemWatch(), _JobWatch()
        if snapshot.error is not None:
            return [event for event in snapshot.events if event.kind == "host"]
        problems, jobs = self._hosts[snapshot.host]
        errors = [event for event in snapshot.events if event.kind in ERROR_EVENTS]
        return [*errors, *problems.add(snapshot), *jobs.add(snapshot)]


class ProblemWatch:
    """Notices when one of a host's GPUs is sure to have entered a problem state."""

    def __init__(self) -> None:
        self._states: dict[int, str] = {}

    def add(self, snapshot: Snapshot) -> Iterator[Event]:
        """Goes by the states, as a problem that was there at the first look has no event."""
        for gpu in snapshot.gpus:
            if gpu.state_unconfirmed or gpu.state == self._states.get(gpu.index):
                continue
            is_first = gpu.index not in self._states
            self._states[gpu.index] = gpu.state
            if gpu.state in states.PROBLEMS:
                yield _state_event(gpu, snapshot, is_first or gpu.state_began_earlier)


class _JobWatch:
    """Remembers which jobs were on each of a host's GPUs."""

    def __init__(self) -> None:
        self._processes: dict[str, tuple[Process, ...]] = {}

    def add(self, snapshot: Snapshot) -> Iterator[Event]:
        """For each job that has left all of the host's GPUs, the end of one of its last processes."""
        before = self._processes
        self._processes = {
            gpu_key(gpu): gpu.processes if _is_known(gpu) else before.get(gpu_key(gpu), ())
            for gpu in snapshot.gpus
        }
        ends = [event for event in snapshot.events if event.kind == "process_end"]
        if not ends:
            return
        jobs = {p.pid: _job(p) for listed in before.values() for p in listed if is_job(p)}
        running = {_job(process) for listed in self._processes.values() for process in listed}
        over = set(jobs.values()) - running
        for event in ends:
            if event.pid in jobs and jobs[event.pid] in over:
                over.remove(jobs[event.pid])
                yield event


def _is_known(gpu: Gpu) -> bool:
    """Whether its list of processes can be trusted to show that one has left."""
    return gpu.processes_listed or gpu.error_kind == ErrorKind.LOST


def _job(process: Process) -> Hashable:
    return process.job_key or process.job or process.pid


def _state_event(gpu: Gpu, snapshot: Snapshot, began_earlier: bool) -> Event:
    for event in snapshot.events:
        if event.kind == "state" and event.gpu_index == gpu.index:
            return event
    text = f"{'Already' if began_earlier else 'Now'} {gpu.state}" + (f": {gpu.reason}" if gpu.reason else "")
    return Event(snapshot.time, "state", text, gpu.index, gpu.uuid, state=gpu.state)
