"""Starts a command under a small parent process, the keeper, which can later turn into py-spy.

py-spy is then an ancestor of the command, and may read it. See keeper_process.py.
"""

import contextlib
import errno
import json
import os
import select
import subprocess
import sys
import threading
from collections.abc import Sequence

from gputop.jobs.py_spy import PySpy, SpyProcess, SpyResult

_PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "keeper_process.py")
_CHUNK = 2**16


class KeptCommand:
    """A command beneath a keeper. It has what RunningCommand uses of a `Popen`, and fails as one does."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        (their_requests, self._requests), (self._replies, their_replies) = os.pipe(), os.pipe()
        theirs = (their_requests, their_replies)
        try:
            for descriptor in theirs:
                os.set_inheritable(descriptor, True)
            start = [sys.executable, "-I", "-S", _PROGRAM, *map(str, theirs), *command]
            self.keeper = subprocess.Popen(start, env=environment, close_fds=False)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.pid = int(os.read(self._replies, _CHUNK) or -errno.ECHILD)
        if self.pid < 0:
            self.keeper.wait()
            os.close(self._requests)
            os.close(self._replies)
            raise OSError(-self.pid, os.strerror(-self.pid))

    def wait(self) -> int:
        return self.keeper.wait()

    def send_signal(self, number: int) -> None:
        if self.keeper.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def become(self, command: list[str]) -> SpyProcess:
        """The keeper executes this. From then on, the command's own exit status is out of reach."""
        os.write(self._requests, f"{json.dumps(command)}\n".encode())
        return _KeeperAsSpy(self.keeper, self._replies)


class _KeeperAsSpy:
    """A keeper that has become py-spy."""

    def __init__(self, keeper: "subprocess.Popen[bytes]", replies: int) -> None:
        self._keeper, self._replies = keeper, replies
        self._output = b""

    def communicate(self, *, timeout: float | None = None) -> tuple[bytes, None]:
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        while poller.poll(timeout and timeout * 1000):
            if not (chunk := os.read(self._replies, _CHUNK)):
                return self._output, None
            self._output += chunk
        raise subprocess.TimeoutExpired("py-spy", timeout or 0)

    def send_signal(self, sig: int, /) -> None:
        self._keeper.send_signal(sig)


class AncestorPySpy(PySpy):
    """Runs py-spy in the place of a command's keeper. Use it once, on a command that is to be ended."""

    is_ancestor = True
    _command: KeptCommand

    def spawn(self, command: list[str], environment: dict[str, str]) -> KeptCommand:
        """Starts the command that is to be read."""
        self._command = KeptCommand(command, environment)
        return self._command

    def record(self, roots: Sequence[int], seconds: int, rate: int, stop: threading.Event) -> SpyResult:
        return super().record([self._command.pid], seconds, rate, stop)

    def start(self, command: list[str]) -> SpyProcess:
        return self._command.become(command)
