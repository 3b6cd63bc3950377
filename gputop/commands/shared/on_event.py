"""The hook that `--on-event` asks for."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gputop.formatting.terminal import warn
from gputop.formatting.text import count

if TYPE_CHECKING:
    from gputop.output.hook import Hook


@contextlib.contextmanager
def event_hook(command: str | None, *, on_screen: bool = False) -> Iterator["Hook | None"]:
    """With `on_screen`, nothing is printed until the end, since a dashboard has the terminal."""
    if command is None:
        yield None
        return
    from gputop.output.hook import Hook

    hook = Hook(command, None if on_screen else warn)
    try:
        yield hook
    finally:
        hook.close()
        if on_screen and hook.problem:
            warn(f"{hook.problem}. To see its output, try it with `gputop status --watch`.")
        if hook.missed:
            warn(f"the --on-event command was not run for {count(hook.missed, 'event')}.")
