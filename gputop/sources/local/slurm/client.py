"""Asks Slurm's controller about this node's jobs, through `scontrol` and `squeue`."""

import contextlib
import os
import re
import signal
import subprocess
import time
from typing import NamedTuple

from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.model import Allocation
from gputop.sources.local.slurm.configuration import device_order, expand

DEADLINE_S = 10
# A user's settings that would hide jobs, or show another cluster's.
_FILTERS = ("SQUEUE_", "SCONTROL_", "SLURM_CLUSTERS")
_LONGEST_NAME = 200
_GPU_NUMBERS = re.compile(r"(?:^|,)gpu(?::[^(,]*)?\((?:[^()]*,)?IDX:([\d,-]+)\)")
_NODE_LINES = re.compile(r"(?:^ +Nodes=\S+ CPU_IDs=.*\n)+", re.M)
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


class SlurmError(GputopError):
    """One of Slurm's commands failed, or did not end in time."""


class SlurmJob(NamedTuple):
    """One job on this node."""

    name: str
    allocation: Allocation
    gpu_numbers: frozenset[int]  # as Slurm counts them


class NodeJobs(NamedTuple):
    """One answer about this node."""

    jobs: dict[str, SlurmJob]  # by the job's own number, as `Process.job` has it
    allocations: dict[int, Allocation]  # by Slurm's number for a GPU
    device_order: list[int]


class SlurmClient:
    """Runs Slurm's commands, from one thread. Any thread may `close` it."""

    def __init__(self) -> None:
        self._node = ""
        self._jobs: dict[str, SlurmJob] = {}
        self._deadline = 0.0
        self._closed = False
        self._running: subprocess.Popen[bytes] | None = None

    def ask(self) -> NodeJobs:
        """Takes DEADLINE_S at most. An empty node costs the controller one small request."""
        self._deadline = time.monotonic() + DEADLINE_S
        self._node = self._node or self._node_name()
        node = self._show_node()
        self._jobs = self._list_jobs() if re.search(r"\bCPUAlloc=[1-9]", node) else {}
        allocations = {
            number: job.allocation
            for job in sorted(self._jobs.values(), key=lambda job: job.allocation.since or 0)
            for number in job.gpu_numbers
        }
        # With PrivateData=jobs we see only our own jobs. The second look rules out one that has just ended.
        if hidden := _used_gpus(node) - allocations.keys():
            allocations |= dict.fromkeys(hidden & _used_gpus(self._show_node()), Allocation())
        if _MIG_PROFILE.search(_gres(node, "Gres")):  # the numbers are then those of instances
            allocations = {}
        return NodeJobs(dict(self._jobs), allocations, device_order(self._node))

    def close(self) -> None:
        self._closed = True
        self._kill_running()

    def _kill_running(self) -> None:
        if (running := self._running) and running.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(running.pid, signal.SIGKILL)  # a site's wrapper script has children

    def _node_name(self) -> str:
        """Slurm's name for this host, which need not be its host name."""
        aliases = self._run("scontrol", "show", "aliases", may_fail=True).split()
        named = os.environ.get("SLURMD_NODENAME")
        return named or (aliases[0] if aliases else os.uname().nodename.partition(".")[0])

    def _show_node(self) -> str:
        return self._run("scontrol", "--details", "show", "node", self._node)

    def _list_jobs(self) -> dict[str, SlurmJob]:
        # A job's name is its user's text, and may hold line breaks. It cannot hold a mark made just now.
        mark = os.urandom(8).hex()
        listing = self._run(
            "squeue", "--noheader", "--all", f"--nodelist={self._node}", f"--format={mark}%A %i %S %u %j"
        )
        jobs = {}
        for row in listing.split(mark)[1:]:
            if found := re.fullmatch(r"(\d+) (\d[\d_+]*) (\S+) (\S+) (.*)\n", row, re.S):
                number, slurm_id, start, user, name = found.groups()
                allocation = Allocation(slurm_id, clean(user), float(start) if start.isdecimal() else None)
                known = self._jobs.get(number)
                is_same = known and known.allocation == allocation  # a requeued job has a new start
                gpus = known.gpu_numbers if known and is_same else self._gpus_of(slurm_id, name)
                job = SlurmJob(clean(name, _LONGEST_NAME), allocation, gpus)
                jobs[number] = self._jobs[number] = job  # so that a round that runs out of time is not lost
        return jobs

    def _gpus_of(self, slurm_id: str, name: str) -> frozenset[int]:
        text = self._run("scontrol", "--details", "show", "job", slurm_id)
        # Only the name comes before these lines. The job's comment and paths, also its user's, follow them.
        found = _NODE_LINES.search(text.replace(f"JobName={name}", "", 1))
        for line in found[0].splitlines() if found else ():
            if self._node in expand(line.split()[0].removeprefix("Nodes=")):
                return _gpu_numbers(line.partition(" GRES=")[2])
        return frozenset()

    def _run(self, *command: str, may_fail: bool = False) -> str:
        if self._closed:
            raise SlurmError("gputop is closing")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
        try:
            self._running = running = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment | {"SLURM_TIME_FORMAT": "%s"},
                start_new_session=True,
            )
        except OSError as error:
            raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None
        with running:
            try:
                output, errors = running.communicate(timeout=self._deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                self._kill_running()
                raise SlurmError(f"{command[0]} did not answer in {DEADLINE_S} s") from None
        if running.returncode == 0:
            return output.decode(errors="replace")
        if may_fail or re.search(rb"Node \S+ not found|Invalid job id", output + errors):
            return ""  # this host is no compute node, or the job has just ended
        raise SlurmError(f"{command[0]} failed: {clean((errors or output).strip(), _LONGEST_NAME)}")


def _gres(node: str, key: str) -> str:
    found = re.search(rf"^ +{key}=(\S+)", node, re.M)
    return found[1] if found else ""


def _used_gpus(node: str) -> frozenset[int]:
    """Slurm names them here only if they have a type, as in `gpu:h100:2(IDX:0-1)`."""
    return _gpu_numbers(_gres(node, "GresUsed"))


def _gpu_numbers(gres: str) -> frozenset[int]:
    names = (name for spans in _GPU_NUMBERS.findall(gres) for name in expand(f"[{spans}]"))
    return frozenset(int(name) for name in names if name.isdecimal())
