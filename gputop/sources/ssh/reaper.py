"""Starts ssh clients away from our terminal, and sees that none outlives us."""

import contextlib
import os
import signal
import subprocess
import threading

# Each line lists the process groups that are alive. The input ends when we do, even by kill -9.
_WATCHER = 'while read -r line; do groups=$line; done; for g in $groups; do kill -s KILL -- "-$g"; done'


class Reaper:
    """The ssh clients that we have started, and a process that ends them if we die."""

    def __init__(self) -> None:
        self.closed = False
        self._groups: set[int] = set()
        self._watcher: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()  # a signal handler may close us in the middle of `start`

    def start(self, command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a client with no terminal and no askpass.

        So nothing can prompt, not even a jump host's ssh, which BatchMode does not reach.
        """
        env = os.environ | {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}
        pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
        with self._lock:
            if self._watcher is None and not self.closed:
                self._watcher = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHER],
                    bufsize=0,
                    stdin=pipe,
                    stdout=nothing,
                    stderr=nothing,
                    start_new_session=True,
                )
            client = subprocess.Popen(
                command, bufsize=0, stdin=nothing, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
            self._groups.add(client.pid)
            self._tell_watcher()
            if self.closed:
                self.close()
        return client

    def end(self, group: int) -> None:
        """Kills a client, with its jump hosts' clients and proxy commands."""
        with self._lock:
            if group in self._groups:
                self._groups.discard(group)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)
                self._tell_watcher()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for group in list(self._groups):
                self.end(group)
            watcher, self._watcher = self._watcher, None
            if watcher:
                watcher.kill()
                watcher.communicate()

    def _tell_watcher(self) -> None:
        if (watcher := self._watcher) and watcher.stdin:
            with contextlib.suppress(OSError, ValueError):  # without it, clients still end on a broken pipe
                watcher.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")
