"""Which processes are one job. It takes positive evidence: a shared shell, parent or container is none."""

import re
from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from gputop.formatting.units import whole_number
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.nodes import ProcessNode
from gputop.sources.local.proc.programs import Role
from gputop.sources.local.proc.slurm import is_step_daemon, slurm_step

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
_STARTERS = (Role.LAUNCHER, Role.SERVER)
_PARTS = (Role.WORKER, Role.LOADER, Role.SERVER_WORKER)
# These draw on the GPU, and start applications that are no work of theirs.
_DESKTOP = re.compile(
    r"gnome-\S*|kwin\S*|plasmashell|cinnamon|xf\w+|mate-\w+|Xorg|Xwayland|sway|Hyprland|cosmic-\w+|nautilus"
    r"|dolphin|steam\S*|code|cursor|zed\S*|kitty|alacritty|wezterm\S*|ghostty|konsole|ptyxis"
)


class JobEvidence(NamedTuple):
    """What one process's own lineage says about its job. `job_keys` puts several together."""

    own_key: str  # names the process itself
    key: str  # its job, unless it is a part of a rendezvous or the child of a process on a GPU
    starters: tuple[str, ...]  # the `own_key` of each ancestor that could be in its job, outermost first
    rendezvous: str | None = None
    rank: int | None = None


def job_lineage(node: ProcessNode) -> list[ProcessNode]:
    """The process, and those of its ancestors that could be in one job with it, nearest first."""
    lineage = [node]
    while (above := node.starter) and above.uid == node.uid and above.program.role is not Role.INTERACTIVE:
        if node.program.role is Role.KERNEL and above.command != node.command:  # a fork has the same one
            break
        lineage.append(node := above)
    return lineage


def job_evidence(node: ProcessNode) -> JobEvidence:
    lineage = job_lineage(node)
    root = _root(lineage)
    starters = tuple(
        _own_key(one)
        for one in reversed(lineage[1:])
        if not _DESKTOP.fullmatch(" ".join(one.program.words[:1]))
    )
    if key := _slurm_key(lineage):
        return JobEvidence(_own_key(node), key, starters)
    return JobEvidence(_own_key(node), _own_key(root), starters, _rendezvous(lineage), rank(node))


def job_keys(evidence: Mapping[int, JobEvidence], on_gpus: Container[int]) -> dict[int, str]:
    """The `job_key` of each of a host's processes, by PID."""
    by_key = {one.own_key: one for pid, one in evidence.items() if pid in on_gpus}
    leaders = {
        pid: next((by_key[key] for key in one.starters if key in by_key), one)
        for pid, one in evidence.items()
    }
    # Two claims to one rank are two jobs that happen to have the same settings.
    ranks = {(one.rendezvous, one.rank, one.key) for pid, one in leaders.items() if pid in on_gpus}
    claims = Counter(claim[:2] for claim in ranks)
    disputed = {rendezvous for (rendezvous, _), number in claims.items() if number > 1}
    return {
        pid: one.rendezvous if one.rendezvous and one.rendezvous not in disputed else one.key
        for pid, one in leaders.items()
    }


def rank(node: ProcessNode) -> int | None:
    """Its rank among all the job's processes, on all nodes."""
    lineage = job_lineage(node)
    if node.environment is None:
        return _rank_in_the_command(lineage)
    source = next((one for one in lineage if not one.renamed), None)
    if source is None or source.program.role is Role.LAUNCHER:
        return _rank_in_the_command(lineage)  # a launcher's RANK is its node's
    if source is not node and source.program.role is Role.SERVER:
        return None
    in_a_step = (whole_number(node.variable("SLURM_STEP_NUM_TASKS")) or 0) > 1
    names = (*_RANK_VARIABLES, "SLURM_PROCID") if in_a_step else _RANK_VARIABLES
    return whole_number(next(filter(None, map(node.variable, names)), None))


def local_ranks(node: ProcessNode) -> dict[str, int | None]:
    """`local_rank` and `local_world_size`, as torchrun and Open MPI give them.

    Only ranks beneath a launcher are sure to be seen as one job. Any other would seem to have lost the rest.
    """
    is_launched = any(one.program.role is Role.LAUNCHER for one in job_lineage(node)[1:])
    for prefix, size_name in (("", "LOCAL_WORLD_SIZE"), ("OMPI_COMM_WORLD_", "LOCAL_SIZE")):
        place, size = (whole_number(node.variable(prefix + name)) for name in ("LOCAL_RANK", size_name))
        if is_launched and place is not None and size and place < size and rank(node) is not None:
            return {"local_rank": place, "local_world_size": size}
    return {"local_rank": None, "local_world_size": None}


def _rank_in_the_command(lineage: list[ProcessNode]) -> int | None:
    """A launcher may pass the rank within the node, which on the first node is the rank."""
    launcher = next((one.program for one in lineage[1:] if one.program.role is Role.LAUNCHER), None)
    if launcher is None:
        return None
    node_rank = launcher.flag("--node-rank")
    is_first = node_rank == "0" or (node_rank is None and launcher.flag("--nnodes") in (None, "1"))
    return whole_number(lineage[0].program.flag("--local-rank")) if is_first else None


def _own_key(node: ProcessNode) -> str:
    return f"{node.pid}@{node.stat.start_time:.2f}"


def _root(lineage: list[ProcessNode]) -> ProcessNode:
    """The outermost launcher or server, or else the program whose worker it is, or else the process."""
    starter = next((one for one in reversed(lineage) if one.program.role in _STARTERS), None)
    place = 0
    while place + 1 < len(lineage) and _is_part_of(lineage[place], lineage[place + 1]):
        place += 1
    return starter or lineage[place]


def _is_part_of(node: ProcessNode, parent: ProcessNode) -> bool:
    if node.program.role is Role.KERNEL:
        return True  # `job_lineage` goes past a kernel only if it is a fork of one
    # An orphan is handed to init or systemd, which started none of it.
    return node.program.role in _PARTS and (parent.program.python or parent.program.role in _PARTS)


def _typed_in(lineage: list[ProcessNode]) -> ProcessNode | None:
    """The notebook, shell or session from which a person started it."""
    top = lineage[-1]
    if top.program.role is Role.KERNEL:
        return top
    return top.starter if top.starter and top.starter.program.role is Role.INTERACTIVE else None


def _orphan(lineage: list[ProcessNode]) -> ProcessNode | None:
    """The outermost of these, if nothing shows what started it. That may be a shell, since closed."""
    top = lineage[-1]
    return top if top.adopted and not top.starter and not is_step_daemon(top) else None


def _slurm_key(lineage: list[ProcessNode]) -> str | None:
    """A batch job is one job, and so is a step of `srun`. What a person starts inside either is not."""
    node, place = lineage[0], _typed_in(lineage) or _orphan(lineage)
    found, around = slurm_step(node), place and slurm_step(place)
    if found is None or (around and around.key == found.key) or node.variable("SLURM_PTY_PORT"):
        return None
    job, step = found.key, found.step
    if step in (None, "batch") or node.variable("ENVIRONMENT") == "BATCH":
        return f"{job}/{node.uid}"
    # Other steps have names, or numbers of ten digits: an interactive allocation, or a login by SSH.
    return None if whole_number(step) is None else f"{job}.{step}/{node.uid}"


def _rendezvous(lineage: list[ProcessNode]) -> str | None:
    """Where its ranks meet, if some may have been started by hand or by another launcher."""
    node, place = lineage[0], _typed_in(lineage)
    address, port, size = (node.variable(name) for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"))
    if not (address and port and node.variable("RANK") and (whole_number(size) or 0) > 1):
        return None
    if any(one.program.role is Role.LAUNCHER for one in lineage):
        if node.variable("LOCAL_WORLD_SIZE") in (None, size):
            return None
    elif place and place.variable("RANK"):  # as in a pod, where every process inherits these
        return None
    return f"{address}:{port}/{size}/{node.uid}/{procfs.link(node.pid, 'ns/net')}"
