"""A warning for a program that must go on."""

import warnings

from gputop.formatting.terminal import warn


class OneWarning:
    """Warns the first time that it is called, and never raises, even where warnings are errors."""

    def __init__(self) -> None:
        self._given = False

    def __call__(self, text: str) -> None:
        if self._given:
            return
        self._given = True
        try:
            warnings.warn(text, stacklevel=2)
        except UserWarning:
            warn(text)
