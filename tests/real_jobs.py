"""Real PyTorch and Jupyter for the system tests, from the environment that `make system-test` installs."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

_BIN = Path(__file__).parent.parent / ".venv-jobs" / "bin"
START_PATIENCE_S = 170  # they load slowly, having no cached bytecode
# torchrun's store listens on every interface, whatever address it is given.
OWN_NETWORK = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def program(name):
    """The path of `python`, `torchrun` or `jupyter-server`. Skips the test if it is not installed."""
    if not (_BIN / name).exists():
        pytest.skip("needs `make .venv-jobs/ready`")
    return str(_BIN / name)


def start(cleanup, command, **options):
    """Starts a command, and kills it with all its descendants when the test ends."""
    process = subprocess.Popen(list(map(str, command)), **options)
    cleanup.callback(_kill_tree, process)
    return process


def torchrun(cleanup, script, *arguments, ranks=3, wrapper=(), **options):
    """Starts `script` on the CPU, in a network namespace. Without a `wrapper`, the PID is torchrun's own."""
    if not shutil.which("ip") or subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("needs root and iproute2, for a network namespace")
    env = dict(options.pop("env", os.environ), OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    launch = [program("torchrun"), f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", script, *arguments]
    return start(cleanup, [*OWN_NETWORK, *wrapper, *launch], env=env, **options)


def _kill_tree(process):
    if process.poll() is None:
        root = psutil.Process(process.pid)
        for one in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                one.kill()
    process.wait()
