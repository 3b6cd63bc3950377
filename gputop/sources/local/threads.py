"""Threads for work that may never return."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable

_STUCK_S = 0.5
_CLEANUP_S = 0.3  # how long a driver that hangs may delay our exit


class Wakeup:
    """A signal for one waiter, which clears it. Far cheaper than an Event, and safe in a signal handler."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # it is set already
            return

    def wait(self, seconds: float | None = None) -> bool:
        return self._lock.acquire(
            True, -1 if seconds is None else min(max(seconds, 0), threading.TIMEOUT_MAX)
        )


class ThreadGroup:
    """The threads of one source. They are daemons, and a bug in one is raised by `check`."""

    def __init__(self) -> None:
        self.stopped = False
        self._cleanups: list[Callable[[], None]] = []
        self._cleaned_up = Wakeup()
        self._wakeups: list[Wakeup] = []
        self._failure: Exception | None = None
        self._driver_users = 0
        self._lock = threading.Lock()

    def wakeup(self) -> Wakeup:
        """A Wakeup that `stop` also sets."""
        self._wakeups.append(wakeup := Wakeup())
        return wakeup

    def start(self, name: str, work: Callable[[], None], *, uses_driver: bool = True) -> None:
        with self._lock:
            if self.stopped:
                return
            if uses_driver:
                self._driver_users += 1
        threading.Thread(
            target=self._run, args=(work, uses_driver), name=f"gputop {name}", daemon=True
        ).start()

    def clean_up_with(self, cleanup: Callable[[], None]) -> None:
        """Has the last thread that uses a driver run this as it ends."""
        self._cleanups.append(cleanup)
        atexit.register(self._wait_for_cleanup)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self.stopped = True
        for wakeup in self._wakeups:
            wakeup.set()

    def _run(self, work: Callable[[], None], uses_driver: bool) -> None:
        try:
            work()
        except Exception as error:
            self._failure = error
            self.stop()
        if uses_driver:
            with self._lock:
                self._driver_users -= 1
                last = not self._driver_users
            if last and self._cleanups:
                while self._cleanups:
                    self._cleanups.pop()()
                atexit.unregister(self._wait_for_cleanup)
                self._cleaned_up.set()

    def _wait_for_cleanup(self) -> None:
        """Runs at exit, which would not wait for a daemon thread to close the driver."""
        if self.stopped:
            self._cleaned_up.wait(_CLEANUP_S)


class TaskQueue:
    """A thread that runs small tasks in order. When one blocks, a new thread takes over the rest."""

    def __init__(self, threads: ThreadGroup, name: str) -> None:
        self._threads, self._name = threads, name
        self._queue: deque[Callable[[], None]] = deque()
        self._work, self._idle = threads.wakeup(), threads.wakeup()
        self._worker = 0
        self._busy_since: float | None = None
        self._started = 0
        self._start_worker()

    def add(self, tasks: list[Callable[[], None]]) -> None:
        if tasks:
            self._queue.extend(tasks)
            self._work.set()

    def finish(self, deadline: float, at_most: int | None = None) -> None:
        """Waits for the tasks that do not block, or only until `at_most` have ever been run."""
        while (self._queue or self._busy_since is not None) and not self._threads.stopped:
            now, since = time.monotonic(), self._busy_since
            if since is not None and now - since > _STUCK_S:
                self._start_worker()
            elif now >= deadline or (at_most is not None and self._started > at_most):
                return
            else:
                self._idle.wait(0.02)

    def _start_worker(self) -> None:
        self._worker = worker = self._worker + 1
        self._busy_since = None
        self._threads.start(self._name, lambda: self._serve(worker), uses_driver=False)

    def _serve(self, worker: int) -> None:
        while worker == self._worker and not self._threads.stopped:
            self._busy_since = time.monotonic()
            try:
                task = self._queue.popleft()
            except IndexError:
                self._busy_since = None
                self._idle.set()
                self._work.wait()
                continue
            self._started += 1
            task()
        self._work.set()  # in case it took a wakeup that was meant for its successor
