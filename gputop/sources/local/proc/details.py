"""Looks into one process, for what is too costly to read for all of them."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import psutil

from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.model import Process
from gputop.sources import ProcessDetails
from gputop.sources.local.proc.nodes import ProcessNodes
from gputop.sources.local.proc.signals import require_same_process

# Named one by one where a prefix could take in a secret.
_VARIABLES = re.compile(
    r"CUDA_(VISIBLE_DEVICES|DEVICE_\w+|LAUNCH_BLOCKING|MPS_\w+|MODULE_LOADING|VERSION)|NVIDIA_VISIBLE_DEVICES"
    r"|(ROCR|HIP)_VISIBLE_DEVICES"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|(LOCAL_|GROUP_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)"
    r"|SLURM_(JOB_ID|PROCID|LOCALID|NODEID|NTASKS)|OMPI_COMM_WORLD_(LOCAL_)?(RANK|SIZE)|PMIX?_(RANK|SIZE)"
)
_LONGEST_COMMAND = 2**17
_CPU_SPAN_S = 0.25
_Fact = TypeVar("_Fact")


def details(process: Process) -> ProcessDetails:
    require_same_process(process)
    try:
        found = _describe(psutil.Process(process.pid))
    except (psutil.Error, OSError):
        require_same_process(process)  # which knows the usual cause
        raise GputopError(f"process {process.pid} cannot be read. Try as its owner, or as root.") from None
    require_same_process(process)
    return found


def _describe(root: psutil.Process) -> ProcessDetails:
    facts = root.as_dict(["cmdline", "cwd"])
    node = ProcessNodes().get(root.pid)
    statuses = _read_each([root, *root.children(recursive=True)], psutil.Process.status)
    tree = [one for one, status in statuses.items() if one is root or status != psutil.STATUS_ZOMBIE]
    _read_each(tree, psutil.Process.cpu_percent)  # the start of the span
    time.sleep(_CPU_SPAN_S)
    return ProcessDetails(
        command=clean(" ".join(facts["cmdline"] or ()).rstrip(), _LONGEST_COMMAND) or None,
        directory=clean(facts["cwd"] or "") or None,
        parents=_parents(root),
        children=max(len(tree) - 1, 0),
        tree_cpu_percent=round(sum(_read_each(tree, psutil.Process.cpu_percent).values()), 1),
        tree_ram_mib=round(sum(_read_each(tree, lambda one: one.memory_info().rss / 2**20).values()), 1),
        variables=None if node is None or node.environment is None else _variables(node.environment),
    )


def _read_each(
    processes: Iterable[psutil.Process], read: Callable[[psutil.Process], _Fact]
) -> dict[psutil.Process, _Fact]:
    """One fact about each process, without those that have ended or are hidden."""
    facts = {}
    for one in processes:
        with contextlib.suppress(psutil.Error):
            facts[one] = read(one)
    return facts


def _parents(process: psutil.Process) -> tuple[tuple[int, str], ...]:
    """As far up as we may look, where Process.parents would give none."""
    parents = []
    with contextlib.suppress(psutil.Error):
        while parent := process.parent():
            parents.append((parent.pid, clean(parent.name())))
            process = parent
    return tuple(parents)


def _variables(environment: dict[bytes, bytes]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (clean(name), clean(value))
        for name, value in sorted(environment.items())
        if _VARIABLES.fullmatch(clean(name))
    )
