"""Text for stderr that is no warning: a summary, or progress."""

import contextlib
import sys

from gputop.output.plain import encoded_as


def say(text: str) -> None:
    if sys.stderr is None:  # it was closed, and `print` would take the command's stdout instead
        return
    encoding = sys.stderr.encoding
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(text if "utf" in encoding.lower() else encoded_as(encoding, text), file=sys.stderr, flush=True)
