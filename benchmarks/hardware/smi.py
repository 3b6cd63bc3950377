"""nvidia-smi, the witness that gputop is compared with."""

import csv
import subprocess

from benchmarks.hardware.check import Check


def command(check: Check, subject: str, fields: list[str]) -> list[str]:
    query = f"--query-{subject}={','.join(fields)}"
    return ["nvidia-smi", f"--id={check.uuid}", query, "--format=csv,noheader,nounits"]


def parse(text: str, fields: list[str]) -> list[dict[str, str]]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


def ask(check: Check, name: str, subject: str, fields: list[str]) -> list[dict[str, str]]:
    output = check.finish(f"{name}.csv", command(check, subject, fields), check.args.timeout)
    return parse(output.read_text("utf-8"), fields)


def known(check: Check, fields: list[str]) -> list[str]:
    """Those that its version has. One that it lacks fails a whole query, so the list is halved."""
    query = command(check, "gpu", fields)
    if subprocess.run(query, capture_output=True, timeout=check.args.timeout).returncode == 0:
        return fields
    half = len(fields) // 2
    return known(check, fields[:half]) + known(check, fields[half:]) if half else []


def number(text: str | None) -> float | None:
    """None for `[N/A]` and the like. A P-state reads `P0`."""
    try:
        return float((text or "").removeprefix("P"))
    except ValueError:
        return None
