"""Samples of a thread's Python stack, and what can be trusted in them.

A process is read while it runs, so one sample may be cut or torn. Only what was seen twice is reported.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LEAST_SIGHTINGS = 2
_LEAST_SHARE = 0.01  # less is noise, and would read 0%
_LIBRARY = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/(?:python|pypy)3[\d.]*t?)/")
_DATA_LOADER = "torch/utils/data/dataloader.py"
_FETCHES = ("__next__", "__iter__")  # the second starts the workers, at each epoch


class StackFrame(NamedTuple):
    """One call on a stack. All its text has been cleaned and masked."""

    function: str
    path: str
    line: int
    file: str  # the path without the folder of the environment or the project
    source: str | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is in the user's code, and not in Python or an installed package."""
        return library_file(self.path) is None


Stack = tuple[StackFrame, ...]  # innermost first


class LineShare(NamedTuple):
    """The share of all samples in which a thread was on a line, or in what that line called."""

    frame: StackFrame
    share: float


def library_file(path: str) -> str | None:
    """The path within its environment, such as `torch/nn/module.py`. None for the user's own file."""
    if library := _LIBRARY.match(path):
        return path[library.end() :]
    return path if path.startswith("<frozen ") else None


def usual_stack(samples: Sequence[Stack]) -> tuple[Stack, float]:
    """The most common stack and its share of the samples. It is empty if no stack was seen twice."""
    for stack, sightings in Counter(samples).most_common(1):
        if sightings >= _LEAST_SIGHTINGS:
            return stack, sightings / len(samples)
    return (), 0.0


def own_frame(stack: Stack) -> StackFrame:
    """The innermost of the user's frames, or else the innermost of all."""
    return next((frame for frame in stack if frame.is_own), stack[0])


def top_lines(samples: Sequence[Stack], most: int) -> tuple[LineShare, ...]:
    """The user's lines that take most of the time, longest first."""
    counts = Counter(map(own_frame, samples)).most_common(most)
    least = max(_LEAST_SIGHTINGS, _LEAST_SHARE * len(samples))
    return tuple(LineShare(frame, n / len(samples)) for frame, n in counts if n >= least)


def data_share(samples: Sequence[Stack]) -> float:
    """The share of the samples in which the thread was getting a batch from a PyTorch DataLoader."""
    sightings = sum(map(is_getting_data, samples))
    return sightings / len(samples) if sightings >= _LEAST_SIGHTINGS else 0.0


def is_getting_data(stack: Stack) -> bool:
    return any(frame.path.endswith(_DATA_LOADER) and frame.function.endswith(_FETCHES) for frame in stack)


def in_worker_loop(samples: Iterable[Stack]) -> list[Stack]:
    """A loader's stacks without the frames that it inherited from the process that forked it."""
    return [_up_to_the_loop(stack) for stack in samples]


def _up_to_the_loop(stack: Stack) -> Stack:
    place = next((n for n, frame in enumerate(stack) if frame.function == "_worker_loop"), len(stack))
    return stack[: place + 1]


def describe_place(stack: Stack) -> str:
    """`save (train.py:22)`, or `all_reduce, called at train.py:40`."""
    frame = own_frame(stack)
    place, where = stack.index(frame), f"{frame.file}:{frame.line}"
    if place == 0:
        return f"{frame.function} ({where})"
    if is_getting_data(stack[:place]):
        return f"the DataLoader, called at {where}"
    # Libraries wrap their public functions in decorators, whose names say nothing.
    names = [one.function.rpartition(".")[2] for one in reversed(stack[:place])]
    called = next((name for name in names if not re.match("_|<|wrap|decorate|inner", name)), names[-1])
    return f"{called}, called at {where}"
