"""A stand-in for the `ssh` program, where each host is a shell script."""

import shlex

import psutil

from gputop.codec import to_json
from gputop.model import Gpu, Process, Snapshot

_SSH = """#!/bin/sh
cd {folder}
arguments=$(printf '%s\\n' "$@")
while [ "$1" != -- ]; do shift; done
printf '%s\\n' "$arguments" > "$2.arguments"
echo $$ >> "$2.pids"
[ -e "$2.sh" ] || {{ echo "ssh: Could not resolve hostname $2: Name or service not known" >&2; exit 255; }}
. "./$2.sh"
"""
FOR_EVER = "exec sleep 600"


def gpu(index, state="busy", command=None, user="ml", job=None, **fields):
    processes = (Process(100 + index, 1.0, user, command, job=job, memory_mib=7100),) if command else ()
    readings = dict(utilization=90, power_w=300, power_limit_w=700, memory_used_mib=7100) | fields
    name = "NVIDIA H100 80GB HBM3"
    return Gpu(
        index, f"GPU-{index}", name, state=state, processes=processes, memory_total_mib=81559, **readings
    )


def snapshot(*gpus, **fields):
    return Snapshot(**{"host": "its-own-name", "time": 1.8e9, "gpus": gpus or (gpu(0),)} | fields)


def says(*snapshots):
    """A script that prints these."""
    return "".join(f"printf '%s\\n' {shlex.quote(to_json(one))}\n" for one in snapshots)


class StandInSsh:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "ssh").write_text(_SSH.format(folder=shlex.quote(str(folder))))
        (folder / "ssh").chmod(0o755)

    def host(self, name, script):
        """What the next connection to `name` does. The remote command is "$3"."""
        self._put(f"{name}.sh", script + "\n")

    def node(self, name, *gpus):
        """A host that keeps sending these GPUs. Call again to change them."""
        self._put(f"{name}.json", to_json(snapshot(*gpus)) + "\n")
        self.host(name, f"while cat {name}.json; do sleep 0.3; done; exit 255")

    def cut(self, name):
        (self.folder / f"{name}.sh").unlink()
        (self.folder / f"{name}.json").unlink()

    def arguments(self, name):
        return (self.folder / f"{name}.arguments").read_text().splitlines()

    def pids(self, name):
        """One for each connection so far."""
        path = self.folder / f"{name}.pids"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def _put(self, name, text):
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").rename(self.folder / name)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def first(stream, condition):
    return next(filter(condition, stream))
