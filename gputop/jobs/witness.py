"""Tells a signal that Slurm sent to a whole step from one that it sent to gputop alone.

`scancel` and `scancel --batch` look the same to us: one sender, one signal. Only the first also reaches an
idle child of ours, the witness. See witness_process.py.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Collection

from gputop.jobs import witness_process

_SAME_SIGNAL_S = 0.5  # Slurm signals a step's processes one after another


class SignalWitness:
    """A started witness. Create it after the command, so that whatever reaches it reached the command."""

    def __init__(self, numbers: Collection[int]) -> None:
        self._reports: list[tuple[int, float]] = []
        libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # the child inherits it
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", witness_process.__file__, *(str(int(n)) for n in numbers)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=libraries,  # a Python from an environment module needs them
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def also_reached(self, pid: int, number: int) -> bool:
        """Whether Slurm has just sent this signal to the command `pid` too. False in doubt."""
        if not self._has_reported(number):
            return False
        try:
            return os.getpgid(pid) == os.getpgrp()  # `scancel --full` signals only our process group
        except OSError:
            return False

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _has_reported(self, number: int) -> bool:
        assert self._process.stdout
        now, poll = time.monotonic(), select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        while True:
            # Another signal may have waited behind this one's predecessor, so old reports are kept a while.
            self._reports = [report for report in self._reports if report[1] > now - 4 * _SAME_SIGNAL_S]
            if found := next((report for report in self._reports if report[0] == number), None):
                self._reports.remove(found)
                return True
            if not poll.poll(1000 * max(now + _SAME_SIGNAL_S - time.monotonic(), 0)):
                return False
            if not (lines := os.read(self._process.stdout.fileno(), 2**16).splitlines()):
                return False
            self._reports += [(int(signalled), float(at)) for signalled, at in map(bytes.split, lines)]
