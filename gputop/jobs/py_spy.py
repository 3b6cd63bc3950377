"""Samples the Python stacks of processes with py-spy, without pausing them or reading their variables."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from gputop.formatting.text import clean

SPARE_S = 4  # for py-spy to start and attach, on top of the time for which it samples
_STOP_S = 1  # for it to write what it has, once interrupted
_POLL_S = 0.1
_THREAD = re.compile(r'Process (\d+) Thread (\w+) "(.*)"', re.DOTALL)


class RawFrame(NamedTuple):
    """A frame as the process names it. The text is not yet safe to show."""

    function: str
    path: str
    line: int


RawStack = tuple[RawFrame, ...]  # innermost first


class SpyResult(NamedTuple):
    """The samples of each process's main thread, by PID, and what py-spy or sudo said if it failed."""

    samples: dict[int, list[RawStack]]
    complaint: str | None = None


class SpyProcess(Protocol):
    """What we need of a started py-spy. `subprocess.Popen` has it."""

    def communicate(self, *, timeout: float | None = None) -> tuple[bytes, Any]: ...

    def send_signal(self, sig: int, /) -> None: ...


def find_py_spy() -> str | None:
    """The one installed beside us comes first, since pipx and uv leave it out of PATH."""
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


class PySpy:
    """Runs py-spy as our child, or with `sudo` as root. It asks for no password: see `ask_for_sudo`."""

    is_ancestor = False  # of the processes that it reads. Then it can run only once

    def __init__(self, *, sudo: bool = False) -> None:
        self.program = find_py_spy()
        self.sudo = sudo and os.geteuid() != 0

    def record(self, roots: Sequence[int], seconds: int, rate: int, stop: threading.Event) -> SpyResult:
        """Samples these processes and all their descendants, `rate` times a second, until `stop` is set."""
        deadline = time.monotonic() + seconds + SPARE_S

        def record_one(root: int) -> SpyResult:
            try:
                process = self.start([self.program or "py-spy", *_arguments(root, seconds, rate)])
            except OSError as error:
                return SpyResult({}, f"cannot run {error.filename}: {error.strerror}")
            return _parse(_output(process, deadline, stop))

        with ThreadPoolExecutor(len(roots) or 1) as pool:
            parts = list(pool.map(record_one, roots))
        samples = {pid: stacks for part in parts for pid, stacks in part.samples.items()}
        return SpyResult(samples, next((part.complaint for part in parts if part.complaint), None))

    def start(self, command: list[str]) -> SpyProcess:
        return subprocess.Popen(
            ["sudo", "-n", "--", *command] if self.sudo else command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )


def ask_for_sudo(*, prompt: bool) -> str | None:
    """Why sudo will not run py-spy, or None. With `prompt` it may ask for a password, which it remembers."""
    program = find_py_spy() or "py-spy"
    command = ["sudo", *([] if prompt else ["-n"]), "--", program, "--version"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return f"cannot run sudo: {error.strerror}. Run gputop as root instead."
    said = clean(done.stderr.strip().rpartition(b"\n")[2], 200).removeprefix("sudo: ").rstrip(".")
    return f"sudo did not run {program}: {said or 'it was cancelled'}." if done.returncode else None


def _arguments(root: int, seconds: int, rate: int) -> list[str]:
    # `record` reads a whole tree in one run, which `dump --json` does not. Without --idle it skips waits.
    flags = f"--nonblocking --idle --subprocesses --rate {rate} --duration {seconds} --pid {root}"
    return ["record", *flags.split(), "--format", "speedscope", "--output", "/dev/stdout"]


def _output(process: SpyProcess, deadline: float, stop: threading.Event) -> bytes:
    """All that py-spy printed. If it is late it is interrupted, upon which it prints the samples so far."""
    while time.monotonic() < deadline and not stop.is_set():
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_S)[0]
    for number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(PermissionError):  # as root, it ends by itself after its duration
            process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if output := process.communicate(timeout=_STOP_S)[0]:
                return output
    return b""


def _parse(output: bytes) -> SpyResult:
    """The speedscope document is one line among py-spy's messages."""
    lines = [line for line in output.split(b"\n") if line.strip()]
    document = next((line for line in lines if line.startswith(b"{")), None)
    if document is None:
        said = next((line for line in lines if not line.startswith(b"py-spy>")), b"no answer in time")
        return SpyResult({}, clean(said, 200).removeprefix("Error: ").rstrip("."))
    try:
        return SpyResult(_main_threads(json.loads(document)))
    except (ValueError, LookupError, TypeError):
        return SpyResult({}, "its output could not be read")


def _main_threads(document: Any) -> dict[int, list[RawStack]]:
    frames = [
        RawFrame(one["name"], one["file"] or "", one["line"] or 0) for one in document["shared"]["frames"]
    ]
    threads: dict[int, list[tuple[bool, list[list[int]]]]] = {}
    for profile in document["profiles"]:
        if name := _THREAD.fullmatch(profile["name"]):
            is_main = name[2] == name[1] or name[3] == "MainThread"
            threads.setdefault(int(name[1]), []).append((is_main, profile["samples"]))
    found = {}
    for pid, candidates in threads.items():
        samples = [
            sample for is_main, some in candidates if is_main or len(candidates) == 1 for sample in some
        ]
        # The frames without a file stand for the process's ancestors.
        stacks = (tuple(frames[n] for n in reversed(sample) if frames[n].path) for sample in samples)
        found[pid] = [stack for stack in stacks if stack]
    return found
