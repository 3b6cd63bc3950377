"""What to tell the user about a bug of ours."""

import os
import traceback

from gputop.formatting.text import clean
from gputop.version import __version__

_FRAMES = 4


def crash_report(error: BaseException) -> str:
    """A short traceback, without local variables: those can hold other users' command lines."""
    frames = traceback.extract_tb(error.__traceback__)[-_FRAMES:]
    places = (f"  {os.sep.join(f.filename.split(os.sep)[-2:])}:{f.lineno} in {f.name}" for f in frames)
    return "\n".join(
        [
            f"unexpected {type(error).__name__}: {clean(str(error), 300)}",
            *places,
            f"This is a bug in gputop {__version__}. Please report it with these lines.",
        ]
    )
