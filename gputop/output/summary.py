"""A summary as text, for `run` and `report`."""

import textwrap
from collections.abc import Iterator, Sequence

from gputop import states
from gputop.analysis.summary import GpuSummary, ProcessSummary, Summary, was_shared
from gputop.formatting.locks import describe_throttle
from gputop.formatting.text import clean, count, short_command
from gputop.formatting.units import UNKNOWN, format_energy, format_pid, format_reading, format_share

_PROCESSES_SHOWN = 8
_LABEL_WIDTH = 13
ENERGY_METHODS = {"counter": "by the energy counter", "samples": "from power samples"}


def summary_lines(summary: Summary, width: int = 100) -> list[str]:
    """A block for each GPU, then the total. Only command lines are cut to `width`."""
    several_hosts = len({gpu.host for gpu in summary.gpus}) > 1
    several_users = (
        len({p.user for g in summary.gpus for p in (*g.processes, *g.other_processes)} - {None}) > 1
    )
    lines = []
    for gpu in summary.gpus:
        host = f"{gpu.host} " if several_hosts else ""
        lines.append(f"{host}GPU {gpu.index}  {gpu.name or ''}".rstrip())
        rows = _rows(gpu, width - _LABEL_WIDTH - 2, several_users)
        lines += (f"  {label:{_LABEL_WIDTH}}{text}" for label, text in rows)
        lines.append("")
    measured = [gpu.energy_j for gpu in summary.gpus if gpu.energy_j is not None]
    if len(measured) > 1:
        gpus = count(len(measured), "GPU")
        lines += [f"Total energy   {at_least(*summary.gpus)}{format_energy(sum(measured))} on {gpus}", ""]
    return lines[:-1]


def run_lines(summary: Summary, width: int, memory_note: str, timeout_was_blind: bool) -> list[str]:
    """A command's summary, with what its reader should know about the figures."""
    notes = []
    if not any(gpu.processes for gpu in summary.gpus):
        timeout = " and --stall-timeout cannot work" if timeout_was_blind else ""
        notes.append(
            f"No GPU process belongs to the command, so its own memory is unknown{timeout}. Either it used "
            "no GPU, or its processes are out of sight, as with docker run. The figures are for whole cards."
        )
    elif shared := [str(gpu.index) for gpu in summary.gpus if was_shared(gpu)]:
        notes.append(
            f"Another job shared GPU {', '.join(shared)}. Energy, power and the GPU's peak memory are for "
            "the whole card, so they include it."
        )
    if summary.exit_status and (full := [str(gpu.index) for gpu in summary.gpus if gpu.ended_while_full]):
        notes.append(
            f"The command ended while the GPU was full (GPU {', '.join(full)}), so it may have run out."
        )
    notes.append(memory_note)
    ending = (
        "so far: it runs on after TERM"
        if summary.exit_status is None
        else f"exit status {summary.exit_status}"
    )
    return [
        f"Duration       {format_duration(summary.duration_s)}, {ending}",
        "",
        *summary_lines(summary, width),
        "",
        *(line for note in notes for line in textwrap.wrap(note, max(40, width), break_on_hyphens=False)),
    ]


def format_duration(seconds: float | None) -> str:
    """To the precision of a measurement: `3.04 s`, `12m 05s`, `4h 12m 05s`."""
    if seconds is None:
        return UNKNOWN
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}h {minute:02}m {second:02}s" if hours else f"{minute}m {second:02}s"


def at_least(*gpus: GpuSummary) -> str:
    """Goes before their energy if one of them could not be read for a while."""
    return "at least " if any(states.LOST in (gpu.seconds_by_state or ()) for gpu in gpus) else ""


def _rows(gpu: GpuSummary, width: int, with_users: bool) -> Iterator[tuple[str, str]]:
    yield "Peak memory", _memory(gpu)
    for place, other in enumerate(gpu.others_at_peak[:_PROCESSES_SHOWN]):
        owner = f"{other.user}'s {other.name}" if other.user else other.name
        held = format_reading(other.memory_mib, "MiB")
        yield "" if place else "At the peak", f"{owner} (PID {format_pid(other.pid)}) held {held}"
    yield "Power", _figures("W", min=gpu.power_min_w, mean=gpu.power_mean_w, max=gpu.power_max_w)
    method = ENERGY_METHODS.get(gpu.energy_method or "")
    energy = None if gpu.energy_j is None else f"{at_least(gpu)}{format_energy(gpu.energy_j)}, {method}"
    yield "Energy", energy or UNKNOWN
    yield "Utilisation", _figures("%", mean=gpu.utilization_mean, max=gpu.utilization_max)
    yield "SM activity", _figures("%", mean=gpu.sm_activity_mean)
    yield from _clock_rows(gpu)
    states = sorted((gpu.seconds_by_state or {}).items(), key=lambda item: -item[1])
    yield "States", ", ".join(f"{state} {format_duration(seconds)}" for state, seconds in states) or UNKNOWN
    if gpu.gap_s:
        yield "Gaps", f"{format_duration(gpu.gap_s)} without samples"
    yield from _process_rows("Processes", gpu.processes, width, with_users)
    yield from _process_rows("Others", gpu.other_processes, width, with_users)
    for warning in gpu.warnings:
        lines = textwrap.wrap(warning, max(25, width), break_on_hyphens=False)
        yield from zip(["Warning", *[""] * (len(lines) - 1)], lines, strict=True)


def _clock_rows(gpu: GpuSummary) -> Iterator[tuple[str, str]]:
    if gpu.clock_mean_mhz is not None:
        yield "Clock", _figures("MHz", min=gpu.clock_min_mhz, mean=gpu.clock_mean_mhz, max=gpu.clock_max_mhz)
    if gpu.lock_held_ratio is not None:
        yield "Lock", f"held for {format_share(gpu.lock_held_ratio)} of the working time"
    if gpu.throttled_s:
        longest = sorted(gpu.throttled_s.items(), key=lambda item: -item[1])
        yield "Throttled", ", ".join(f"{describe_throttle(why)} {format_duration(s)}" for why, s in longest)
    if gpu.temperature_max_c is not None:
        yield "Temperature", _figures("°C", max=gpu.temperature_max_c)


def _memory(gpu: GpuSummary) -> str:
    text = format_reading(gpu.memory_peak_mib, "MiB")
    if gpu.memory_peak_mib is not None and gpu.memory_total_mib is not None:
        text += f" of {format_reading(gpu.memory_total_mib, 'MiB')}"
    if gpu.memory_headroom_mib is not None:
        text += f", headroom {format_reading(gpu.memory_headroom_mib, 'MiB')}"
    return text


def _figures(unit: str, **values: float | None) -> str:
    known = (f"{name} {format_reading(value, unit)}" for name, value in values.items() if value is not None)
    return ", ".join(known) or UNKNOWN


def _process_rows(
    label: str, processes: Sequence[ProcessSummary], width: int, with_users: bool
) -> Iterator[tuple[str, str]]:
    shown = processes[:_PROCESSES_SHOWN]
    peaks = [format_reading(process.memory_peak_mib, "MiB") for process in shown]
    for process, peak in zip(shown, peaks, strict=True):
        start = f"peak {peak:>{max(map(len, peaks))}}  PID {format_pid(process.pid)}  "
        name = process.label or short_command(process.command or UNKNOWN)
        if with_users and process.user:
            name = f"{process.user}'s {name}"
        yield label, start + clean(name, max(20, width - len(start)))
        label = ""
    if len(processes) > len(shown):
        yield "", "and smaller ones; the JSON lists more"
