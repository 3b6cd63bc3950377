"""What a replay knows about where its file came from."""

from typing import NamedTuple


class Origin(NamedTuple):
    """What a log leaves unsaid. A recording has all of it."""

    timed: bool = True
    dated: bool = True
    notes: tuple[str, ...] = ()
