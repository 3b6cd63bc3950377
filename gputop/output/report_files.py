"""Writes results and reports so that no failure, and no slip of the keyboard, costs a file that exists."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

from gputop.errors import GputopError, UsageError
from gputop.recording.database import explain, is_recording, shown


def check_output(flag: str, path: str) -> None:
    """Finds out before a long wait whether `output_file` would work. It changes nothing."""
    if path == "-":
        return
    place = os.path.realpath(path)
    if is_recording(path):
        raise UsageError(f"{flag} {shown(path)} would overwrite a recording. Choose another name.")
    if os.path.isdir(place):
        raise UsageError(f"{flag} names the folder {shown(place)}. Name a file.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise _cannot_write(path, "it is read-only")
    if (os.path.isfile(path) and not _is_stdout(path)) or not os.path.exists(path):
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(place)).close()
        except OSError as error:
            raise _cannot_write(path, explain(error)) from None


def check_outputs(sources: list[str], outputs: dict[str, str]) -> None:
    """Checks all of a report's outputs. `outputs` has the path that each flag was given."""
    for flag, path in outputs.items():
        if path != "-" and os.path.isfile(path) and any(_is_source(path, source) for source in sources):
            raise UsageError(
                f"{flag} {shown(path)} would overwrite the file being read. Choose another name."
            )
        check_output(flag, path)
    places = [path if path == "-" else os.path.realpath(path) for path in outputs.values()]
    if len(set(places)) < len(places):
        raise UsageError(f"{' and '.join(outputs)} would write to the same place. Give each its own file.")


@contextlib.contextmanager
def output_file(path: str, *, private: bool) -> Iterator[IO[str]]:
    """`-` is stdout. A plain file takes its name only once it is complete."""
    try:
        if path == "-" or _is_stdout(path):
            with open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as file:
                yield file
        elif os.path.exists(path) and not os.path.isfile(path):
            with open(path, "w", encoding="utf-8") as file:
                yield file
        else:
            with _replacing(os.path.realpath(path), private) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _cannot_write(path, explain(error)) from None


def _cannot_write(path: str, cause: str) -> GputopError:
    return GputopError(f"cannot write {shown(path)}: {cause}. Choose another file.")


@contextlib.contextmanager
def _replacing(path: str, private: bool) -> Iterator[IO[str]]:
    descriptor, draft = tempfile.mkstemp(prefix=".gputop-", dir=os.path.dirname(path))
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            yield file
        if not private:
            os.umask(umask := os.umask(0o077))
            os.chmod(draft, os.stat(path).st_mode & 0o777 if os.path.exists(path) else 0o666 & ~umask)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _is_source(path: str, source: str) -> bool:
    return _same(path, 0 if source == "-" else source)


def _is_stdout(path: str) -> bool:
    return _same(path, 1)


def _same(path: str, other: str | int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.stat(other))
    except OSError:
        return False


def check_result_file(path: str, recording: str | None = None) -> None:
    """Checks the `--output` of `run` or `tune` before the long wait. An earlier result there survives."""
    if recording and os.path.realpath(path) == os.path.realpath(recording):
        raise UsageError(f"--output {shown(path)} would overwrite a recording. Choose another name.")
    check_output("--output", path)


def can_be_rewritten(path: str) -> bool:
    """Whether a later `output_file` replaces what an earlier one wrote."""
    return path != "-" and not _is_stdout(path) and (os.path.isfile(path) or not os.path.exists(path))


def write_result_file(path: str, line: str) -> None:
    with output_file(path, private=False) as file:
        print(line, file=file)
