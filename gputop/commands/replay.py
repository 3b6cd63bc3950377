"""Open recordings, or a log of nvidia-smi or dcgmi, in the dashboard. Press ? inside it for the keys."""

import argparse
import contextlib
import os

from gputop.commands.shared.file_flags import add_file_flags, named_period, open_named_file
from gputop.commands.shared.options import LOOK_FLAGS, add_flags
from gputop.config import ConfigFile
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import warn
from gputop.formatting.text import clean
from gputop.output.progress import with_progress
from gputop.recording.database import is_recording
from gputop.recording.files import without_side_files
from gputop.recording.period import EVERYTHING
from gputop.recording.reader import Recording
from gputop.recording.timeline import Timeline
from gputop.selection import only_gpus
from gputop.ui import start
from gputop.ui.replay.origin import Origin
from gputop.ui.terminal.environment import is_interactive

EXAMPLES = """\
  gputop replay night.db
  gputop replay node*.db --since 'yesterday 22:00' --until 06:00
  gputop replay gpu_usage.csv
  gputop replay noheader.csv --columns timestamp,utilization.gpu,memory.used
"""
_UNTIMED = (
    "This log has no times, so each sample counts as a second. --interval gives them their real length."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "--gpu", "--user", "--read-only", *LOOK_FLAGS)
    add_file_flags(parser)


def run(args: argparse.Namespace) -> int:
    # One recording needs no reading beforehand, unless only some of it is wanted.
    path, *more = without_side_files(args.files)
    is_whole = not more and args.gpu is None and named_period(args) == EVERYTHING
    as_it_is = is_whole and path != "-" and is_recording(path)
    recording, origin = (Recording(path), Origin()) if as_it_is else _convert(args)
    with recording:
        timeline = Timeline(recording)
        if not timeline.hosts:
            name = clean(path, 200)
            raise GputopError(f"{name} holds no sample yet. Check the command that writes it.")
        _take_terminal(path)
        start.prepare()
        from gputop.ui.replay.app import ReplayApp

        status = start.show(ReplayApp(timeline, origin, ConfigFile(), args.user), args)
    for note in origin.notes:
        warn(note)
    return status


def _convert(args: argparse.Namespace) -> tuple[Recording, Origin]:
    file = open_named_file(args)
    _need_terminal(os.isatty(1))
    with contextlib.closing(with_progress(file)) as snapshots:
        recording = Recording(file.name, snapshots if args.gpu is None else only_gpus(snapshots, args.gpu))
    notes = tuple(file.notes) if file.timed else (_UNTIMED, *file.notes)
    return recording, Origin(file.timed, file.dated, notes)


def _take_terminal(file: str) -> None:
    if file == "-":  # the log has used up standard input, and the keys need it
        with contextlib.suppress(OSError), open("/dev/tty", "r+b", buffering=0) as terminal:
            os.dup2(terminal.fileno(), 0)
    _need_terminal(is_interactive())


def _need_terminal(present: bool) -> None:
    if not present:
        raise UsageError("replay needs a terminal. Over SSH use `ssh -t`; for text, use `gputop report`.")
