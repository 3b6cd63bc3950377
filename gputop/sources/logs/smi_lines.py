"""Separates a line of nvidia-smi's table from what a launcher or a logger has put before it."""

import re

_HOST_LABEL = re.compile(
    r"\s*(?!\d{9})([\w.@-]{1,64}):(?: |$)"  # pdsh, clush and srun --label
    r"|\[([\w.@-]{1,64},\d{1,6})\]<stdout>:"  # mpirun --tag-output
    r"|\[pod/([\w./-]{1,200})\](?: |$)"  # kubectl logs --prefix
    r"|([a-z][\w.-]{0,63}) +\|(?: |$)"  # docker compose
)
_BOX = re.compile(r"\||\+-")
_LOGGERS_BAR = re.compile(r"\| (?=\||\+-)")


def without_label(line: str) -> tuple[str, str]:
    """The host or task that the line is labelled with, if any, and the rest of it."""
    match = _HOST_LABEL.match(line)
    return (match[match.lastindex or 0], line[match.end() :]) if match else ("", line)


def row_of_a_box(line: str) -> str:
    """The line from the box's left edge on. Empty if it is not in a box."""
    line = line.rstrip()
    edge = _BOX.search(line) if line.endswith(("|", "+")) else None
    if edge and line[: edge.start()].strip() and (bar := _LOGGERS_BAR.search(line)):
        return line[bar.end() :]
    return line[edge.start() :] if edge else ""
