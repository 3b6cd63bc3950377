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
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from gputop.jobs import witness_process

_SAME_SIGNAL_S = 0.5  # Slurm signals a step's processes one after another
_ANSWER_S = 3
_MOST_REPORTS = 64


class _SignalReport(NamedTuple):
    """A signal that the witness got, and its monotonic time."""

    number: int
    at: float


class SignalWitness:
    """A started witness. Create it after the command, so that whatever reaches it reached the command."""

    def __init__(self, numbers: Collection[int]) -> None:
        self._reports: deque[_SignalReport] = deque(maxlen=_MOST_REPORTS)
        numbers = (*numbers, signal.SIGRTMIN)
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
        # Another signal may have waited behind this one's predecessor, so old reports are kept a while.
        since = time.monotonic() - 4 * _SAME_SIGNAL_S
        if self._take_report(number, since, _SAME_SIGNAL_S):
            return True
        # On a loaded node the witness may not have run yet. Its answer follows whatever it had to report.
        asked_at = time.monotonic()
        self._process.send_signal(signal.SIGRTMIN)
        self._take_report(signal.SIGRTMIN, asked_at, _ANSWER_S)
        return self._take_report(number, since, 0)

    def _take_report(self, number: int, since: float, wait_s: float) -> bool:
        """Uses up one report of this signal from `since` on, waiting for it if need be."""
        assert self._process.stdout
        deadline, poll = time.monotonic() + wait_s, select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        while True:
            reports = tuple(self._reports)  # another signal's handler may add to them meanwhile
            if found := next((one for one in reports if one.number == number and one.at >= since), None):
                self._reports.remove(found)
                return True
            if not poll.poll(1000 * max(deadline - time.monotonic(), 0)):
                return False
            if not (lines := os.read(self._process.stdout.fileno(), 2**16).splitlines()):
                return False
            self._reports += [_SignalReport(int(got), float(at)) for got, at in map(bytes.split, lines)]
