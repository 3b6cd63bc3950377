"""The signals that ask a command to stop."""

import signal
from collections.abc import Iterable


def on_stop(action: "signal._HANDLER", numbers: Iterable[int]) -> None:
    """A signal that nohup or a shell told us to ignore stays ignored."""
    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, action)
