"""The signals that ask a command to stop."""

import atexit
import contextlib
import signal
from collections.abc import Iterable, Iterator


def on_stop(action: "signal._HANDLER", numbers: Iterable[int]) -> None:
    """Sets the handler of these signals. One that nohup or a shell told us to ignore stays ignored."""
    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, action)


@contextlib.contextmanager
def cleaning_up_on_stop() -> Iterator[None]:
    """On TERM or HUP the body is unwound and exit hooks run, and then the signal ends the process."""
    stops = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    handlers = {number: signal.getsignal(number) for number in stops}
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    def end_by_signal() -> None:
        if received:
            signal.raise_signal(received[0])

    atexit.register(end_by_signal)  # before the driver's own hook, so that it runs after it
    try:
        on_stop(stop, stops)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
