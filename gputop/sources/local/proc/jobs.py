"""Which Slurm job, pod or container a process belongs to."""

import re
from collections.abc import Mapping

from gputop.sources.local.proc.pods import pod_name

_SLURM = re.compile(rb"[/_]slurm[^/\n]*/(?:[^\n]*/)?job_(\d+)")
_ID = rb"([0-9a-f]{12})[0-9a-f]{52}\b"
_CONTAINERS = (
    ("docker", re.compile(rb"(?:docker[-/:]|/moby/)" + _ID)),
    ("podman", re.compile(rb"libpod-" + _ID)),
    ("containerd", re.compile(rb"(?:containerd[-/:]|nerdctl[-:]|/default/|/k8s\.io/)" + _ID)),
    ("cri-o", re.compile(rb"crio[-:]" + _ID)),
    ("container", re.compile(rb"kubepods[^\n]*/" + _ID)),  # the cgroupfs driver does not name the runtime
)


def job_and_container(
    cgroups: bytes, environment: Mapping[bytes, bytes], in_slurm: str | None = None
) -> tuple[str | None, str | None]:
    """The outermost owner, and the container inside it. `in_slurm` is its Slurm job, if that is known."""
    container = next(
        (
            f"{runtime}:{found[1].decode()}"
            for runtime, pattern in _CONTAINERS
            if (found := pattern.search(cgroups))
        ),
        None,
    )
    job = in_slurm or slurm_job(cgroups, environment)
    if job is None and (pod := pod_name(cgroups, environment)):
        job = f"pod:{pod}"
    return (job, container) if job else (container, None)


def slurm_job(cgroups: bytes, environment: Mapping[bytes, bytes]) -> str | None:
    """Its job, as `slurm:NUMBER`. The cgroup wins over the environment, which anyone can set."""
    found = _SLURM.search(cgroups)
    number = found[1] if found else environment.get(b"SLURM_JOB_ID") or environment.get(b"SLURM_JOBID", b"")
    return f"slurm:{number.decode()}" if number.isdigit() and len(number) <= 20 else None
