"""Keeps track of the settings that a dashboard has locked, and of whose work the user has agreed to slow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gputop.analysis.availability import job_processes
from gputop.analysis.neighbours import given_to_another, others_processes, unlisted_user
from gputop.control.settings import UNCHANGED, Settings
from gputop.jobs.own_job import own_job
from gputop.model import Gpu, Lock, Process, Snapshot, changed, gpu_key
from gputop.ui.node import Node

_UNLISTED = -1  # stands for the processes that a GPU may run and does not list
_OUTSIDE = -2  # and for whomever Slurm gives a GPU that is not our job's


class _Confirmed(NamedTuple):
    """What the controller has said of a GPU, and until when that overrules the snapshots."""

    lock: Lock | None
    until_s: float


class Holdings:
    """One dashboard's locks and requests, and the other users' processes that it may slow."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.user: str | None = None  # until it is known, every process counts as another user's
        self.all_gpus: Sequence[Gpu] = ()  # in a Slurm job: the host's, whichever of them --gpu shows
        self._held: dict[str, Settings] = {}
        self._asked: dict[str, Settings] = {}
        self._accepted: dict[str, set[int]] = {}
        self._confirmed: dict[str, _Confirmed] = {}

    def current(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """The same GPUs as they are now, even while the picture is paused."""
        return [self.node.gpu(gpu_key(gpu)) or gpu for gpu in gpus]

    def held(self, gpu: Gpu) -> Settings:
        """What the controller has confirmed."""
        return self._held.get(gpu_key(gpu), UNCHANGED)

    def wanted(self, gpu: Gpu) -> Settings:
        """What is held once the requests on their way are granted, so that quick keys add up."""
        return self._asked.get(gpu_key(gpu), self.held(gpu))

    def is_ours(self, gpu: Gpu) -> bool:
        return gpu_key(gpu) in self._asked or self.held(gpu) != UNCHANGED

    def job_gpus(self, gpu: Gpu, selected: Process | None) -> list[Gpu]:
        """The GPUs of the selected process's job, or of the one on `gpu`, or else of our own Slurm job."""
        gpus, listed = self.node.snapshot.gpus, job_processes(gpu)
        largest = max(listed, key=lambda one: (one.user == self.user, one.memory_mib or 0), default=None)
        if process := selected or largest:
            return [other for other in gpus if any(_same_job(process, one) for one in other.processes)]
        return [other for other in gpus if not self.outside_our_job([other])] if own_job() else []

    # ---- Other users ----

    def outside_our_job(self, gpus: Sequence[Gpu]) -> str | None:
        """A sentence if one of these GPUs may not be our Slurm job's, or outside a job, is another user's."""
        if own_job() and not self.node.snapshot.demo:
            from gputop.jobs.slurm_gpus import outside_the_job  # it reads /proc, and the demo needs no Unix

            return outside_the_job(gpus, self.all_gpus)
        return next(filter(None, (given_to_another(gpu, self.user or "") for gpu in gpus)), None)

    def others(self, gpus: Sequence[Gpu]) -> set[tuple[str, int]]:
        """The GPU and PID of each process that may be another user's."""
        return {(gpu_key(gpu), pid) for gpu in self.current(gpus) for pid in self._others_pids(gpu)}

    def needs_yes(self, gpus: Sequence[Gpu]) -> bool:
        """A yes lasts as long as the lock that it was given for, and covers no newcomer."""
        return any(
            self._others_pids(gpu) - (self._accepted[gpu_key(gpu)] if self.wanted(gpu).given() else set())
            for gpu in self.current(gpus)
        )

    def _others_pids(self, gpu: Gpu) -> set[int]:
        pids = {process.pid for process in others_processes(gpu, self.user or "")}
        unnamed = {_UNLISTED: unlisted_user(gpu), _OUTSIDE: self.outside_our_job([gpu])}
        return pids | {stand_in for stand_in, sentence in unnamed.items() if sentence}

    # ---- Requests ----

    def ask(self, gpus: Sequence[Gpu], settings: Settings | None) -> dict[str, Settings]:
        """Notes a change that the user has agreed to, or with None a restore. Give it to `answered`."""
        request = {gpu_key(gpu): self.wanted(gpu) | settings if settings else Settings() for gpu in gpus}
        self._asked |= request
        self._accepted |= {gpu_key(gpu): self._others_pids(gpu) for gpu in self.current(gpus)}
        return request

    def answered(self, request: Mapping[str, Settings]) -> bool:
        """False if newer requests have overtaken it."""
        newest = [uuid for uuid, settings in request.items() if self._asked.get(uuid) is settings]
        for uuid in newest:
            del self._asked[uuid]
        return bool(newest)

    def confirm(self, held: Mapping[str, Settings]) -> None:
        snapshot = self.node.snapshot
        # The next snapshot may have been begun before the change; the one after it cannot have been.
        trust_until = snapshot.monotonic_s + 1.5 * (snapshot.interval_s or 1)
        for uuid, settings in held.items():
            lock = Lock("held", self.user, os.getpid(), **settings.given()) if settings.given() else None
            self._held[uuid], self._confirmed[uuid] = settings, _Confirmed(lock, trust_until)
        self.node.snapshot = self.with_confirmed(snapshot)

    def lose(self, uuids: Iterable[str] | None = None) -> None:
        """These GPUs, or all, are no longer ours, and only the journal knows how they stand."""
        for uuid in list(self._held if uuids is None else uuids):
            self._held.pop(uuid, None)
            self._confirmed.pop(uuid, None)

    def with_confirmed(self, snapshot: Snapshot) -> Snapshot:
        """A snapshot taken before the controller answered gets its answer."""
        news = self._confirmed = {
            u: said for u, said in self._confirmed.items() if snapshot.monotonic_s < said.until_s
        }
        if not news:
            return snapshot
        gpus = (changed(gpu, lock=news[gpu.uuid].lock) if gpu.uuid in news else gpu for gpu in snapshot.gpus)
        return changed(snapshot, gpus=tuple(gpus))


def _same_job(one: Process, other: Process) -> bool:
    return one.pid == other.pid or (one.job_key is not None and one.job_key == other.job_key)
