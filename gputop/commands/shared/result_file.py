"""The `--output` of `run` and `tune`: checked before the long wait, and written after it."""

import os

from gputop.errors import UsageError
from gputop.output.report_files import check_output, output_file
from gputop.recording.database import shown


def check_result_file(path: str, recording: str | None = None) -> None:
    """Changes nothing, so an earlier result survives a command that never starts."""
    if recording and os.path.realpath(path) == os.path.realpath(recording):
        raise UsageError(f"--output {shown(path)} would overwrite a recording. Choose another name.")
    check_output("--output", path)


def write_result_file(path: str, line: str) -> None:
    with output_file(path, private=False) as file:
        print(line, file=file)
