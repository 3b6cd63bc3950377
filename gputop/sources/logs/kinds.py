"""Tells a log's kind from its first lines: chooses its reader, or refuses it by name."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from gputop.formatting.text import clean
from gputop.sources.logs.csv_log import CsvLog
from gputop.sources.logs.headers import is_data, separator_of, split
from gputop.sources.logs.lines import LogLine
from gputop.sources.logs.notes import HOW_TO_LOG, LogError, Notes
from gputop.sources.logs.process_log import ProcessLog
from gputop.sources.logs.reader import LogInput, LogReader
from gputop.sources.logs.rows import LogRow, RowReader
from gputop.sources.logs.smi_table import SmiTableLog, count_gpu_rows, without_tables

_HEAD_LINES, _HEAD_CHARACTERS = 5000, 2**21
_NOT_READ = {
    r"<nvidia_smi_log>|<!DOCTYPE nvidia_smi_log": "nvidia-smi's XML (-q -x)",
    r"=NVSMI LOG=": "nvidia-smi's long report (-q)",
    r"^\[\d+\] [^|]+\| *(?:\d+|\?+) ?['°]?C,": "gpustat's text",
    r'"query_time":|"utilization\.gpu":': "JSON, as gpustat writes it",
    r"NVITOP \d": "nvitop's display",
    r"ROCm System Management Interface|^GPU\[\d+\]\s+:|^device,.*GPU use": "rocm-smi's output",
    r"GR3D_FREQ": "tegrastats' output",
    r"^DCGM_FI_\w+\{": "a scrape of dcgm-exporter",
    r"^GPU \d+: .*\(UUID: ": "nvidia-smi's list of GPUs (-L)",
    r'^ *"cell_type":': "a notebook",
    r"NVIDIA-SMI.*Persistence-M": "nvidia-smi's table on one line, as `echo $(nvidia-smi)` leaves it",
    r"\|\s*\d+MiB */ *\d+MiB *\||^\|\s*\d+\s.*\dMiB *\|": (
        "lines cut out of nvidia-smi's table, without its headings"
    ),
    r"\| *NVIDIA-SMI": "a piece of nvidia-smi's display with no GPU in it",
}
_FAILURE = re.compile(
    r"NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found"
    r"|nvidia-smi: (?:command )?not found|is not a valid field to query|Unable to determine the device handle"
)
_ONE_GPUS_COLUMN = re.compile(r"(?:gpu|cuda|card)[ _.:/\[]?(\d{1,2})(?!\d)", re.IGNORECASE)


def reader_for(log: LogInput) -> LogReader:
    head = _head(log.lines)
    lines = itertools.chain(head, log.lines)
    rows = _rows(head, log.hints.columns)
    counts = Counter(row.header.lists_processes for row in rows)
    gpu_rows, process_rows, table_rows = counts[False], counts[True], count_gpu_rows(head)
    # A job script may print either form once and then log the other, so the one with more rows is the log.
    if table_rows and table_rows >= (gpu_rows or process_rows):
        return SmiTableLog(log._replace(lines=lines))
    if not log.hints.columns:
        _refuse_columns_by_gpu(head, rows)
    if not rows:
        _refuse_by_name(head)
    elif any(column.name.startswith("max_memory_usage") for column in rows[0].header.columns):
        raise _not_read("nvidia-smi's totals for each process (--query-accounted-apps)")
    reader = ProcessLog if process_rows and not gpu_rows else CsvLog
    return reader(log._replace(lines=without_tables(lines)))


def _head(lines: Iterator[LogLine]) -> list[LogLine]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line.text)
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    return head


def _rows(head: Sequence[LogLine], columns: str | None) -> list[LogRow]:
    """The rows of figures under a header that we know."""
    rows = []
    with contextlib.suppress(LogError):  # the reader will meet it again, and say so
        for row in RowReader(without_tables(head), columns, Notes()):
            if any(map(is_data, row.cells)):
                rows.append(row)
    return rows


def _refuse_by_name(head: Sequence[LogLine]) -> None:
    text = "\n".join(line.text[:500] for line in head)
    for signature, name in _NOT_READ.items():
        if re.search(signature, text, re.MULTILINE):
            raise _not_read(name)
    failure = next((line for line in head if _FAILURE.search(line.text)), None)
    if failure and not any(is_data(line.text) for line in head):
        raise LogError(
            f"it has no sample, because nvidia-smi failed: '{clean(failure.text.strip(), 200)}'. "
            "Get nvidia-smi to work, and log again."
        )


def _not_read(name: str) -> LogError:
    return LogError(f"it is {name}, which gputop does not read. {HOW_TO_LOG}")


def _refuse_columns_by_gpu(head: Sequence[LogLine], rows: Sequence[LogRow]) -> None:
    """In such a file, a column such as `memory_used` beside `gpu0_util` is the host's."""
    if rows:
        columns = rows[0].header.columns
        if any(column.field and re.search(r"gpu|\.", column.name.lower()) for column in columns):
            return
        headers = [[column.name for column in columns]]
    else:
        lines = [line.text for line in head[:20] if line.text.strip()]
        cut = [(split(text, separator_of(text)), is_data(text)) for text in lines]
        headers = [
            names
            for (names, is_row), (below, is_row_below) in itertools.pairwise(cut)
            if not is_row and is_row_below and len(names) == len(below)
        ]
    for names in headers:
        numbers = {match[1] for name in names if (match := _ONE_GPUS_COLUMN.search(name))}
        if len(numbers) > 1:
            raise LogError(
                "it has separate columns for each GPU, which gputop does not read. "
                "Reshape it to one row for each GPU at each time, with an index column."
            )
