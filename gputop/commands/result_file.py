"""The `--output` of `run` and `tune`: checked before the long wait, and written after it."""

import os
import tempfile

from gputop.errors import GputopError, UsageError
from gputop.output.report_files import output_file
from gputop.recording.database import explain, is_recording, shown


def check_result_file(path: str, recording: str | None = None) -> None:
    """Changes nothing, so an earlier result survives a command that never starts."""
    place = os.path.realpath(path)
    if is_recording(path) or (recording and place == os.path.realpath(recording)):
        raise UsageError(f"--output {shown(path)} would overwrite a recording. Choose another name.")
    if os.path.isdir(place):
        raise UsageError(f"--output names the folder {shown(place)}. Name a file.")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise GputopError(f"cannot write {shown(path)}: it is read-only. Choose another file.")
    if path != "-" and (os.path.isfile(path) or not os.path.exists(path)):
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(place)).close()
        except OSError as error:
            raise GputopError(f"cannot write {shown(path)}: {explain(error)}. Choose another file.") from None


def write_result_file(path: str, line: str) -> None:
    with output_file(path, private=False) as file:
        print(line, file=file)
