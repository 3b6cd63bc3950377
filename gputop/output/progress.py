"""Progress bars on stderr."""

import contextlib
import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING

from gputop.model import Snapshot

if TYPE_CHECKING:
    from gputop.recording.files import SnapshotFile

_PROGRESS_S = 0.2


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. The bar shows only in a terminal, and is then erased."""
    if not os.isatty(2):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(title), BarColumn(30)
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        task = progress.add_task(title, total=1)
        yield lambda share: progress.update(task, completed=share, refresh=True)


def with_progress(file: "SnapshotFile") -> Generator[Snapshot, None, None]:
    """The file's snapshots, with a progress bar on stderr if they are slow to come."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = "Reading:", BarColumn(), TaskProgressColumn(), "{task.fields[samples]:,} samples"
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    task, due = progress.add_task("", total=None), time.monotonic() + _PROGRESS_S
    try:
        for number, snapshot in enumerate(file, 1):
            if time.monotonic() >= due:
                due, total = time.monotonic() + _PROGRESS_S, None if file.progress is None else 1
                progress.update(task, completed=file.progress, total=total, samples=number, refresh=True)
                if not progress.live.is_started:
                    progress.start()
                    progress.console.show_cursor()  # or a signal that ends us would leave it hidden
            yield snapshot
    finally:
        if progress.live.is_started:
            progress.stop()
