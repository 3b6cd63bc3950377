"""Runs a user's command as `timeout` does: with our terminal, our signals and its own exit status."""

import contextlib
import errno
import math
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gputop.errors import GputopError, UsageError
from gputop.jobs.own_job import own_job
from gputop.jobs.witness import SignalWitness
from gputop.jobs.witness_process import may_be_slurm
from gputop.model import Gpu
from gputop.selection.visible import runtime_names, visible_gpus
from gputop.vendors import vendor_of

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_FROM_KEYS = ("SIGINT", "SIGQUIT")
_SI_KERNEL = 0x80
_QUICK_END_S = 0.2
_NUDGE_S = 0.5  # a signal that came just before we slept has its handler run by then


class NotExecutableError(GputopError):
    """The user's command exists and cannot be run. The status is the shell's."""

    _exit_status = 126


class NotFoundError(GputopError):
    """The user's command does not exist. The status is the shell's."""

    _exit_status = 127


def check_visible(gpus: Sequence[Gpu], all_gpus: Sequence[Gpu]) -> None:
    """Refuses a GPU outside CUDA_VISIBLE_DEVICES, which a scheduler or the user has ruled out."""
    allowed = {gpu.index for gpu in visible_gpus(all_gpus)}
    for gpu in gpus:
        if gpu.index not in allowed:
            raise UsageError(
                f"GPU {gpu.index} is outside {_VISIBLE}={os.environ[_VISIBLE]!r}. "
                "Use --gpu visible, or unset the variable."
            )


class Child(Protocol):
    """What RunningCommand needs of a started command. `subprocess.Popen` has it."""

    pid: int

    def wait(self) -> int: ...

    def send_signal(self, number: int, /) -> None: ...


Spawner = Callable[[list[str], dict[str, str]], Child]  # from a command and its environment; raises OSError


def spawn_directly(command: list[str], environment: dict[str, str]) -> Child:
    # Our own files close on exec. Those that the shell gave us, such as <(...), are the command's.
    return subprocess.Popen(command, env=environment, close_fds=False)


class RunningCommand:
    """A started command. Until `wait` has seen it end, signals meant to end us go to it instead.

    Create it and wait for it on the main thread. `received` is the last such signal, if any.
    `on_term` is called, once, if the command is still running a moment after we got TERM.
    """

    def __init__(
        self,
        command: Sequence[str],
        gpus: Sequence[Gpu] | None = None,
        spawn: Spawner = spawn_directly,
        on_term: Callable[[], None] | None = None,
    ) -> None:
        self._on_term = on_term
        self._witness: SignalWitness | None = None
        self.received: int | None = None
        self._process: Child | None = None
        self._status = 0
        self._ended = threading.Event()
        self._handlers: dict[int, Any] = {}
        self._catch_signals()
        try:
            process = _start(list(command), _environment(gpus), spawn)
        except BaseException:
            self._release_signals()
            raise
        early, self._process = self.received, process
        self.pid = process.pid
        threading.Thread(target=self._reap, args=(process,), name="gputop-job", daemon=True).start()
        if early:
            self.signal(early)
        if own_job() and self._handlers:
            with contextlib.suppress(OSError):  # without a witness, every signal is passed on
                self._witness = SignalWitness(self._handlers)

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit status, 128+N after signal N, or None if it still runs after `timeout` seconds."""
        if hasattr(signal, "sigwaitinfo") and self._handlers:
            self._wait_and_relay(timeout)
        else:
            self._ended.wait(timeout)
        if self._process is None or not self._ended.is_set():
            return None
        if witness := self._witness:
            self._witness = None
            witness.close()
        self._release_signals()
        return 128 - self._status if self._status < 0 else self._status

    def signal(self, number: int) -> None:
        """Sends the command a signal, unless it has ended."""
        if self._process:
            self._process.send_signal(number)

    def _reap(self, process: Child) -> None:
        self._status = process.wait()
        self._ended.set()

    def _wait_and_relay(self, timeout: float | None) -> None:
        """Waits, and passes signals on. Unlike a handler, `sigwaitinfo` can tell a key from a `kill`.

        A thread ends the wait, because `sigtimedwait` can return garbage after Ctrl-Z.
        """
        waiter, over = threading.get_ident(), threading.Event()
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def wake() -> None:
            while not over.is_set():
                left = deadline - time.monotonic()
                if self._ended.wait(min(left, _NUDGE_S)) or left <= _NUDGE_S:
                    over.set()
                signal.pthread_kill(waiter, signal.SIGURG)

        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGURG})
        try:
            threading.Thread(target=wake, name="gputop-job-wait", daemon=True).start()
            while not over.is_set():
                info = signal.sigwaitinfo({*self._handlers, signal.SIGURG})
                if info.si_signo != signal.SIGURG:
                    from_slurm = bool(self._witness) and may_be_slurm(info.si_pid, info.si_uid)
                    self._relay(info.si_signo, info.si_code == _SI_KERNEL, from_slurm)
        finally:
            over.set()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _relay(self, number: int, from_terminal: bool, may_be_from_slurm: bool = True) -> None:
        self.received = number
        # The terminal has sent Ctrl-C to the command too, and many programs take a second one as "abort".
        has_it = from_terminal and signal.Signals(number).name in _FROM_KEYS
        if self._witness and may_be_from_slurm and not has_it:
            has_it = self._witness.also_reached(self.pid, number)
        if not has_it:
            self.signal(number)
        if number == signal.SIGTERM and self._process and (on_term := self._on_term):
            self._on_term = None
            if not self._ended.wait(_QUICK_END_S):
                on_term()

    def _catch_signals(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for name in _PASSED_ON:
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._handlers[number] = signal.signal(number, lambda n, _: self._relay(n, _in_foreground()))

    def _release_signals(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _environment(gpus: Sequence[Gpu] | None) -> dict[str, str]:
    if gpus is None:
        return dict(os.environ)
    vendor = vendor_of(gpus[0])
    # The inner variables count within the outer one, so their numbers would now mean other GPUs.
    kept = {name: value for name, value in os.environ.items() if name not in vendor.inner_variables}
    return kept | {vendor.variable: ",".join(name for gpu in gpus for name in runtime_names(gpu))}


def _start(command: list[str], environment: dict[str, str], spawn: Spawner) -> Child:
    program = command[0]
    try:
        return spawn(command, environment)
    except OSError as error:
        path = shutil.which(program)
        if error.errno == errno.ENOEXEC and path:  # a script with no #! line
            return _start(["/bin/sh", path, *command[1:]], environment, spawn)
        if error.errno == errno.ENOENT or not program:
            what = "the interpreter on its #! line was not found" if path else "command not found"
            raise NotFoundError(f"cannot run {program!r}: {what}. Check the name, and PATH.") from None
        raise NotExecutableError(
            f"cannot run {program!r}: {error.strerror}. Check that it is an executable file."
        ) from None
