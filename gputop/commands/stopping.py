"""The signals that ask a command to stop."""

import contextlib
import signal
from collections.abc import Iterable, Iterator


class _Stopped(BaseException):
    """Raised by the handler of the signal `number`."""

    def __init__(self, number: int) -> None:
        self.number = number


def on_stop(action: "signal._HANDLER", numbers: Iterable[int]) -> None:
    """A signal that nohup or a shell told us to ignore stays ignored."""
    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, action)


@contextlib.contextmanager
def cleaning_up_on_stop() -> Iterator[None]:
    """On TERM or HUP the body is unwound and the driver shut down, and then that signal ends the process."""

    def stop(number: int, _: object) -> None:
        raise _Stopped(number)

    handlers = {
        number: signal.getsignal(number) for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")
    }
    try:
        on_stop(stop, handlers)
        yield
    except _Stopped as stopped:
        from gputop.sources.local.driver import wait_for_shutdown

        on_stop(signal.SIG_DFL, handlers)
        wait_for_shutdown()
        signal.raise_signal(stopped.number)
        raise SystemExit(128 + stopped.number) from None  # PID 1 of a container outlives such a signal
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
