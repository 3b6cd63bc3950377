"""A snapshot as text: a header, a line for each GPU, then what needs explaining."""

from collections.abc import Callable

from gputop import states
from gputop.analysis.heuristics import has_slow_clock
from gputop.formatting.jobs import job_text, jobs_age, without_slurm
from gputop.formatting.locks import describe_lock, describe_throttle
from gputop.formatting.text import aligned, model_name, short_name
from gputop.formatting.units import UNKNOWN, format_moment, format_reading, format_time
from gputop.model import ErrorKind, Gpu, Lock, Process, Snapshot, error_cause
from gputop.vendors import lists_only_some, vendor_of

# The words of a state's style that plain text uses. Loading Rich for them would slow `status` down.
_ANSI = {"bold": "1", "red": "31", "green": "32", "yellow": "33", "blue": "34", "magenta": "35", "cyan": "36"}
_PLAIN_TO_SEE = (states.BUSY, states.FREE)  # their reasons would only repeat the figures
_STATE, _FIRST_FIGURE = 2, 3  # columns


def status_lines(snapshot: Snapshot, *, colour: bool = False, width: int | None = None) -> list[str]:
    """Where a GPU's line would be wider than `width`, the cards get their shortest names."""
    if snapshot.error is not None:
        kind = _paint(snapshot.error_kind or ErrorKind.DOWN, states.LOST, colour)
        return [f"{snapshot.host}  {kind}: {error_cause(snapshot)}"]
    wraps = width and any(len(line) > width for line in _table(snapshot.gpus, short_name, colour=False))
    table = _table(snapshot.gpus, model_name if wraps else short_name, colour)
    return [_header(snapshot), *table, *_notes(snapshot, colour)]


def _header(snapshot: Snapshot) -> str:
    parts = (
        snapshot.host,
        "DEMO" if snapshot.demo else "",
        f"on {snapshot.read_by}" if snapshot.read_by else "",
        format_moment(snapshot.time),
        f"driver {snapshot.driver or UNKNOWN}",
        f"CUDA {snapshot.cuda or UNKNOWN}" if any(vendor_of(gpu).has_cuda for gpu in snapshot.gpus) else "",
    )
    return "  ".join(part for part in parts if part)


def _table(gpus: tuple[Gpu, ...], name: Callable[[str], str], colour: bool) -> list[str]:
    has_sm = any(gpu.sm_activity is not None for gpu in gpus)
    rows = [_cells(gpu, name(gpu.name or UNKNOWN), has_sm) for gpu in gpus]
    lines = []
    for gpu, cells in zip(gpus, aligned(rows, left=range(_FIRST_FIGURE)), strict=True):
        cells[_STATE] = _paint(cells[_STATE], gpu.state, colour)
        lines.append("  ".join([*cells, " ".join(map(_holder, gpu.processes))]).rstrip())
    return lines


def _cells(gpu: Gpu, name: str, has_sm: bool) -> list[str]:
    return [
        f"[{gpu.index}]",
        name,
        gpu.state,
        format_reading(gpu.temperature_c, "°C"),
        format_reading(gpu.utilization, "%"),
        *([f"SM {format_reading(gpu.sm_activity, '%'):>3}"] if has_sm else []),
        _part_of(gpu.power_w, gpu.power_limit_w, "W"),
        _part_of(gpu.memory_used_mib, gpu.memory_total_mib, "MiB shared" if gpu.memory_shared else "MiB"),
    ]


def _part_of(part: float | None, whole: float | None, unit: str) -> str:
    if whole is None:
        return UNKNOWN if part is None else f"{part:.0f} {unit}"
    return f"{UNKNOWN if part is None else round(part)}/{whole:.0f} {unit}"


def _holder(process: Process) -> str:
    memory = UNKNOWN if process.memory_mib is None else f"{process.memory_mib:.0f}M"
    return f"{process.user or job_text(process) or UNKNOWN}({memory})"


def _notes(snapshot: Snapshot, colour: bool) -> list[str]:
    notes = []
    for gpu in snapshot.gpus:
        if gpu.reason and (gpu.state not in _PLAIN_TO_SEE or _is_held_down(gpu)):
            state = f"{_paint(gpu.state, gpu.state, colour)} {state_age(gpu, snapshot.time)}".rstrip()
            notes.append(f"GPU {gpu.index} {state}: {gpu.reason}{_jobs_age(gpu, snapshot.time)}")
        if gpu.lock:
            notes.append(f"GPU {gpu.index} lock: {_lock(gpu.lock, gpu.index)}")
    if snapshot.slurm_error:
        notes.append(without_slurm(snapshot.slurm_error))
    if any(map(lists_only_some, snapshot.gpus)):
        notes.append("Other users' processes may be missing. Root, outside a container, sees them all.")
    return notes


def _is_held_down(gpu: Gpu) -> bool:
    """Whether a slow clock, which its line does not show, has no lock of ours to explain it."""
    return not gpu.lock and has_slow_clock(gpu, gpu.clock_max_mhz)


def _jobs_age(gpu: Gpu, now: float) -> str:
    """One look cannot tell how long an allocated GPU has been idle, but the job's age bounds it."""
    began = gpu.state == states.ALLOCATED and gpu.allocation and jobs_age(gpu.allocation, now)
    return f", and {began}" if began else ""


def state_age(gpu: Gpu, now: float) -> str:
    if gpu.state_since is None or (gpu.state_began_earlier and now - gpu.state_since < 1):
        return ""
    return ("≥" if gpu.state_began_earlier else "") + format_time(now - gpu.state_since)


def _lock(lock: Lock, index: int) -> str:
    problem = f", but {lock.problem}" if lock.problem else ""
    if lock.held_back and not problem:
        problem = f", but held back: {describe_throttle(lock.held_back)}"
    remedy = f". Run: gputop unlock --gpu {index}" if lock.status == "left_behind" else ""
    return describe_lock(lock) + problem + remedy


def _paint(text: str, state: str, colour: bool) -> str:
    codes = ";".join(_ANSI[word] for word in states.named(state).style.split() if word in _ANSI)
    return f"\x1b[{codes}m{text}\x1b[0m" if colour and codes else text
