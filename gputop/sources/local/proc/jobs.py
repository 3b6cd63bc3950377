"""Which Slurm job, pod or container a process belongs to."""

import re
from collections.abc import Mapping

from gputop.formatting.text import clean

_SLURM = re.compile(rb"[/_]slurm[^/\n]*/(?:[^\n]*/)?job_(\d+)")
_POD = re.compile(rb"kubepods[^\n]*pod([0-9a-f]{8})[-_0-9a-f]{24,28}")
_ID = rb"([0-9a-f]{12})[0-9a-f]{52}\b"
_CONTAINERS = (
    ("docker", re.compile(rb"(?:docker[-/:]|/moby/)" + _ID)),
    ("podman", re.compile(rb"libpod-" + _ID)),
    ("containerd", re.compile(rb"(?:containerd[-/:]|nerdctl[-:]|/default/|/k8s\.io/)" + _ID)),
    ("cri-o", re.compile(rb"crio[-:]" + _ID)),
    ("container", re.compile(rb"kubepods[^\n]*/" + _ID)),  # the cgroupfs driver does not name the runtime
)
_LONGEST_NAME = 253  # of a pod


def job_and_container(cgroups: bytes, environment: Mapping[bytes, bytes]) -> tuple[str | None, str | None]:
    """The outermost owner, and the container inside it. The cgroup wins: anyone can set a variable."""
    container = next(
        (
            f"{runtime}:{found[1].decode()}"
            for runtime, pattern in _CONTAINERS
            if (found := pattern.search(cgroups))
        ),
        None,
    )
    job = _slurm_job(cgroups, environment) or _pod(cgroups, environment)
    return (job, container) if job else (container, None)


def _slurm_job(cgroups: bytes, environment: Mapping[bytes, bytes]) -> str | None:
    found = _SLURM.search(cgroups)
    number = found[1] if found else environment.get(b"SLURM_JOB_ID") or environment.get(b"SLURM_JOBID", b"")
    return f"slurm:{number.decode()}" if number.isdigit() and len(number) <= 20 else None


def _pod(cgroups: bytes, environment: Mapping[bytes, bytes]) -> str | None:
    found = _POD.search(cgroups)
    if not found and b"KUBERNETES_SERVICE_HOST" not in environment:
        return None
    name = environment.get(b"POD_NAME") or environment.get(b"HOSTNAME") or (found and found[1])
    return f"pod:{clean(name, _LONGEST_NAME)}" if name else None
