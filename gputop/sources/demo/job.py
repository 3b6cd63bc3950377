"""One workload as it runs, ends and runs again."""

import zlib

from gputop.model import Process, build
from gputop.sources import ProcessDetails
from gputop.sources.demo.workloads import HUNG, IDLE, Load, Workload

_FIRST_RUN = 17
_PARENTS = {"slurm": ("bash", "slurmstepd"), "docker": ("tini", "containerd-shim"), "shell": ("bash", "tmux")}
_WORKER_CPU_PERCENT, _WORKER_RAM_MIB = 62, 1450


class SimulatedJob:
    """A workload's current run. Times are simulated seconds."""

    def __init__(self, workload: Workload, number: int, start_time: float) -> None:
        self.workload = workload
        self._number, self._start_time = number, start_time
        self._run = _FIRST_RUN
        self.stopped = set(range(len(workload.gpus)) if workload.stopped else ())  # ranks
        self._began = -workload.age_s
        self._ends = self._began + workload.lasts_s

    def advance(self, before: float, now: float) -> bool:
        """Tells whether a run came to its natural end in this time."""
        ended = before < self._ends <= now
        while now >= self._ends + self.workload.pause_s:
            self._run += 1
            self.stopped = set()
            self._began = self._ends + self.workload.pause_s
            self._ends = self._began + self.workload.lasts_s
        return ended

    def is_running(self, now: float) -> bool:
        return self._began <= now < self._ends

    def end(self, now: float) -> None:
        self._ends = now

    def on_gpu(self, index: int, now: float, noise: float) -> list[tuple[Load, Process]]:
        """Each of its processes on this GPU, with what that asks of the GPU."""
        workload, found = self.workload, []
        if index in workload.gpus:
            rank = workload.gpus.index(index)
            load, mib = self._demand(rank, now)
            found.append((load, self._process(rank, load, round(mib) - 250 * rank, load.utilization, noise)))
        if index == workload.gpus[0] and workload.stray_mib:
            found += [
                (IDLE, self._process(rank, self._demand(rank, now)[0], workload.stray_mib, 0, noise))
                for rank in range(1, len(workload.gpus))
            ]
        return found

    def rank_of(self, process: Process) -> int | None:
        rank = process.pid - self._pid(0)
        return rank if 0 <= rank < len(self.workload.gpus) else None

    def _demand(self, rank: int, now: float) -> tuple[Load, float]:
        load, mib = self.workload.behaviour(now - self._began)
        if rank in self.stopped or (load == HUNG and rank == self.workload.odd_rank):
            return IDLE, mib
        return HUNG if self.stopped else load, mib  # the other ranks wait for one that is stopped

    def _process(self, rank: int, load: Load, mib: float, utilization: float, noise: float) -> Process:
        workload = self.workload
        cpu_percent = round(workload.cpu_percent * noise) if load != IDLE else 0
        loading = workload.workers * _WORKER_CPU_PERCENT * noise if load not in (IDLE, HUNG) else 0
        values = {
            "pid": self._pid(rank),
            "start_time": self._start_time + self._began,
            "user": workload.user,
            "command": self._command(),
            "kind": "compute",
            "job": self._owner(),
            "slurm_id": self._slurm_id(),
            "label": workload.label,
            "job_key": f"demo-{self._pid(0)}",
            "rank": rank if len(workload.gpus) > 1 else None,
            "parent_pid": self._pid(-3),
            "status": "stopped" if rank in self.stopped else "running" if cpu_percent else "sleeping",
            "memory_mib": mib,
            "sm_percent": min(100, round(utilization)),
            "cpu_percent": cpu_percent,
            "tree_cpu_percent": cpu_percent + round(loading),
            "ram_mib": workload.ram_mib,
            "loaders": workload.workers,
        }
        return build(Process, values)

    def details(self, rank: int) -> ProcessDetails:
        workload = self.workload
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, workload.gpus))}
        if len(workload.gpus) > 1:
            variables |= {"LOCAL_RANK": str(rank), "RANK": str(rank), "WORLD_SIZE": str(len(workload.gpus))}
        parents = [(self._pid(-3 * n), name) for n, name in enumerate(_PARENTS[workload.launcher], 1)]
        return ProcessDetails(
            command=self._command(),
            directory=workload.directory,
            parents=(*parents, (1, "systemd")),
            children=workload.workers,
            tree_cpu_percent=workload.cpu_percent + workload.workers * _WORKER_CPU_PERCENT,
            tree_ram_mib=workload.ram_mib + workload.workers * _WORKER_RAM_MIB,
            variables=tuple(variables.items()),
        )

    def _pid(self, rank: int) -> int:
        # Each workload has its own remainders modulo 100, so no two PIDs ever meet.
        return 20_037 + 3_110 * self._number + 100 * ((self._run - _FIRST_RUN) % 30_000) + rank

    def _command(self) -> str:
        return self.workload.command.format(run=self._run)

    def _slurm_id(self) -> str | None:
        number = 4101 + self._number + 10 * (self._run - _FIRST_RUN)
        return str(number) if self.workload.launcher == "slurm" else None

    def _owner(self) -> str | None:
        if number := self._slurm_id():
            return f"slurm:{number}"
        if self.workload.launcher == "docker":
            return f"docker:{zlib.crc32(self.workload.command.encode()):08x}{self._run % 2**16:04x}"
        return None
