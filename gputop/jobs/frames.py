"""Turns the frames that py-spy read into ones that are safe to show, with the user's source lines."""

import os
import posixpath
import stat
import tokenize

from gputop.analysis.stacks import Stack, StackFrame, library_file
from gputop.formatting.secrets import mask, mask_source
from gputop.formatting.text import clean
from gputop.jobs.py_spy import RawFrame, RawStack
from gputop.model import Process
from gputop.sources.local.proc import procfs

_LONGEST_NAME = 120
_LONGEST_SOURCE = 240
_LONGEST_LINE = 4096  # a longer one is generated code, and too costly to search for secrets
_LARGEST_FILE = 4 * 2**20
_START_TIME_ERROR_S = 1  # a start time is up to this much too early


class FrameReader:
    """Reads frames for the processes of one job. Any call may block, on a file system that hangs."""

    def __init__(self) -> None:
        self._frames: dict[RawFrame, StackFrame] = {}  # shared, so that ranks on one line have equal frames
        self._files: dict[str, list[str]] = {}

    def stack(self, raw: RawStack, process: Process) -> Stack:
        for frame in raw:
            if frame not in self._frames:
                self._frames[frame] = self._read(frame, process)
        return tuple(map(self._frames.__getitem__, raw))

    def _read(self, raw: RawFrame, process: Process) -> StackFrame:
        file, source = library_file(raw.path), None
        if file is None:
            folder = (procfs.link(process.pid, "cwd") or "").rstrip("/")
            is_inside = folder and raw.path.startswith(folder + "/")
            file = raw.path[len(folder) + 1 :] if is_inside else posixpath.basename(raw.path)
            source = self._source(raw, process)
        return StackFrame(_shown(raw.function), mask(clean(raw.path)), raw.line, _shown(file), source)

    def _source(self, raw: RawFrame, process: Process) -> str | None:
        if raw.path not in self._files:
            self._files[raw.path] = _lines(raw.path, process)
        lines = self._files[raw.path]
        if not 0 < raw.line <= len(lines) or len(lines[raw.line - 1]) > _LONGEST_LINE:
            return None
        return clean(mask_source(clean(lines[raw.line - 1].strip())), _LONGEST_SOURCE) or None


def _shown(name: str) -> str:
    return clean(mask(clean(name)), _LONGEST_NAME)


def _lines(path: str, process: Process) -> list[str]:
    """The file as the process sees it. None of it if it was saved since, as its lines may have moved."""
    if not path.endswith(".py") or process.start_time is None:  # the process may give any name at all
        return []
    seen = f"/proc/{process.pid}/{'root' if path.startswith('/') else 'cwd/'}{path}"
    started = process.start_time + procfs.clock_jump_s() + _START_TIME_ERROR_S
    # Through sudo we get the stacks of a process whose root we may not enter.
    is_hidden = procfs.link(process.pid, "root") is None
    if (
        is_hidden
        and path.startswith("/")
        and procfs.read(process.pid, "mounts") == procfs.read(os.getpid(), "mounts")
    ):
        seen = path
    try:
        facts = os.stat(seen)
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _LARGEST_FILE or facts.st_mtime > started:
            return []
        with tokenize.open(seen) as file:
            return file.readlines()
    except (OSError, SyntaxError, ValueError):
        return []
