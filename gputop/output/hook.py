"""Runs the user's command for each alert, on a thread of its own, so that the command delays nothing."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from gputop.analysis.alerts import Alerts
from gputop.codec import VERSION, to_plain
from gputop.formatting.secrets import mask
from gputop.formatting.text import count
from gputop.formatting.units import format_time
from gputop.model import Snapshot

MOST_WAITING = 1000
MOST_RUNNING = 8
HEAD_START_S = 0.5  # a quick command finishes before the next starts, so it sees the events in order
PATIENCE_S = 60.0  # after this a command is killed, but only if another needs its place
_CLOSE_WAIT_S = 2.0
_POLL_S = 0.1


class Hook:
    """A shell command that gets each alert as a line of JSON on its stdin.

    With `say`, problems are told as they come and the command's output goes to our stderr. Without it, as
    under a dashboard, the output is dropped.
    """

    def __init__(self, command: str, say: Callable[[str], None] | None = None) -> None:
        self.problem: str | None = None  # why the latest run failed
        self.missed = 0  # events that the command was never started for
        self._command, self._say = command, say
        self._alerts = Alerts()
        self._waiting: queue.Queue[bytes | None] = queue.Queue()
        self._running: dict[subprocess.Popen[bytes], float] = {}  # when each started, oldest first
        self._added = self._started = 0
        self._is_closed = False
        self._output = _pipe_to_stderr() if say else subprocess.DEVNULL
        self._thread = threading.Thread(target=self._work, name="gputop-hook", daemon=True)
        self._thread.start()

    def add(self, snapshot: Snapshot) -> None:
        """Takes an analysed snapshot. Never waits for the command."""
        for event in self._alerts.add(snapshot):
            self._added += 1
            if self._waiting.qsize() >= MOST_WAITING:
                self._fail(f"is too slow: {count(MOST_WAITING, 'event')} wait, and later ones are dropped")
                continue
            line = {"version": VERSION, "host": snapshot.host, **to_plain(event), "text": mask(event.text)}
            self._waiting.put(f"{json.dumps(line)}\n".encode())

    def close(self) -> None:
        """Gives the events that wait a moment to start. Commands that have started are left to finish."""
        self._waiting.put(None)
        self._thread.join(_CLOSE_WAIT_S)
        self._is_closed = True
        self.missed = self._added - self._started

    def _work(self) -> None:
        while not self._is_closed:
            self._collect()
            if len(self._running) >= MOST_RUNNING:
                self._make_room()
                continue
            with contextlib.suppress(queue.Empty):
                line = self._waiting.get(timeout=_POLL_S if self._running else None)
                if line is None or self._is_closed:
                    break
                self._start(line)
        if self._say:
            os.close(self._output)

    def _start(self, line: bytes) -> None:
        try:
            # In its own session it cannot read the dashboard's keys, and Ctrl-C does not cut it short.
            child = subprocess.Popen(
                self._command,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        except OSError as error:
            self._fail(f"could not be started: {error.strerror}")
            return
        self._started += 1
        self._running[child] = time.monotonic()
        assert child.stdin
        with contextlib.suppress(OSError), child.stdin:  # it need not read the event
            child.stdin.write(line)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(HEAD_START_S)

    def _collect(self) -> None:
        for child in [child for child in self._running if child.poll() is not None]:
            del self._running[child]
            if child.returncode > 0:
                self._fail(f"exited with status {child.returncode}")
            elif child.returncode < 0:
                self._fail(f"was ended by signal {-child.returncode}")
            else:
                self.problem = None

    def _make_room(self) -> None:
        oldest, started_at = next(iter(self._running.items()))
        if self._waiting.empty() or time.monotonic() - started_at < PATIENCE_S:
            time.sleep(_POLL_S)
            return
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                oldest.kill()
            else:
                os.killpg(oldest.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            oldest.wait(HEAD_START_S)
            del self._running[oldest]
            self._fail(f"ran for over {format_time(PATIENCE_S)}, and was killed to make room for the next")

    def _fail(self, what: str) -> None:
        problem = f"the --on-event command {what}"
        if self._say and problem != self.problem:
            self._say(f"{problem}.")
        self.problem = problem


def _pipe_to_stderr() -> int:
    """A descriptor to write to. Given our own stderr, a slow command would keep its reader waiting."""
    source, sink = os.pipe()

    def copy() -> None:
        while data := os.read(source, 4096):
            with contextlib.suppress(OSError):
                os.write(2, data)
        os.close(source)

    threading.Thread(target=copy, name="gputop-hook-output", daemon=True).start()
    return sink
