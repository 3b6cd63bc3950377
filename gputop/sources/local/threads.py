"""Threads for work that may never return."""

import threading
import time
from collections import deque
from collections.abc import Callable

_STUCK_S = 0.5


class Bell:
    """Wakes one waiter. Far cheaper than an Event, and safe to ring from a signal handler."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def ring(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # it has rung already
            return

    def wait(self, seconds: float | None = None) -> bool:
        return self._lock.acquire(
            True, -1 if seconds is None else min(max(seconds, 0), threading.TIMEOUT_MAX)
        )


class Crew:
    """The threads of one source. They never delay an exit, and a bug in one surfaces in `check`."""

    def __init__(self) -> None:
        self.stopped = False
        self._bells: list[Bell] = []
        self._failure: Exception | None = None

    def bell(self) -> Bell:
        """One that also rings at `stop`."""
        self._bells.append(bell := Bell())
        return bell

    def start(self, name: str, work: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(work,), name=f"gputop {name}", daemon=True).start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._failure = error
            self.stop()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self.stopped = True
        for bell in self._bells:
            bell.ring()


class Errands:
    """Runs small jobs in order on one thread. When one blocks, a new thread takes over the rest."""

    def __init__(self, crew: Crew, name: str) -> None:
        self._crew, self._name = crew, name
        self._queue: deque[Callable[[], None]] = deque()
        self._work, self._idle = crew.bell(), crew.bell()
        self._worker = 0
        self._busy_since: float | None = None
        self._started = 0
        self._hire()

    def add(self, errands: list[Callable[[], None]]) -> None:
        if errands:
            self._queue.extend(errands)
            self._work.ring()

    def finish(self, deadline: float, at_most: int | None = None) -> None:
        """Waits for the errands that do not block, or only until `at_most` have ever been run."""
        while (self._queue or self._busy_since is not None) and not self._crew.stopped:
            now, since = time.monotonic(), self._busy_since
            if since is not None and now - since > _STUCK_S:
                self._hire()
            elif now >= deadline or (at_most is not None and self._started > at_most):
                return
            else:
                self._idle.wait(0.02)

    def _hire(self) -> None:
        self._worker = worker = self._worker + 1
        self._busy_since = None
        self._crew.start(self._name, lambda: self._serve(worker))

    def _serve(self, worker: int) -> None:
        while worker == self._worker and not self._crew.stopped:
            self._busy_since = time.monotonic()
            try:
                errand = self._queue.popleft()
            except IndexError:
                self._busy_since = None
                self._idle.ring()
                self._work.wait()
                continue
            self._started += 1
            errand()
        self._work.ring()  # in case it took a call that was meant for its successor
