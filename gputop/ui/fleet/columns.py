"""The columns of the fleet's table. A node's row has a cell for each GPU."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gputop import states
from gputop.analysis.fleet import OddMember
from gputop.formatting.jobs import allocation_text, job_text
from gputop.formatting.text import count, model_name, short_command
from gputop.formatting.units import format_power
from gputop.model import Gpu, Process, error_cause
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.fleet.overview import CONNECTING, LEFT_BEHIND, Row
from gputop.ui.lines import Line, Run, clip, crop, squeeze
from gputop.ui.widgets.columns import MISSING, Column, figure, fit, row_line
from gputop.ui.widgets.graphs import bar


class NodeRow(NamedTuple):
    """All that a row's text depends on."""

    row: Row
    selected: bool
    odd: tuple[OddMember, ...]
    words: tuple[str, ...]
    down_for: str


def legend() -> Line:
    known = [state for state in states.STATES.values() if state.name != states.UNKNOWN]
    pairs = [((state.letter, state.style.replace("reverse ", "")), state.name) for state in known]
    return [run for letter, name in pairs for run in (letter, (f" {name} ", theme.FAINT))]


def odd_part(member: OddMember) -> str:
    """`GPU 2 is lost`, or `is down` for a whole node."""
    numbers = ",".join(map(str, member.gpu_indices))
    return f"GPU {numbers} {member.difference}" if numbers else member.difference


def troubles(row: Row) -> list[Run]:
    """What is wrong on a node that answers, worst first."""
    snapshot = row.snapshot
    found = [(snapshot.error, "red")] if snapshot.error else []
    for state in states.PROBLEMS:
        if gpus := [gpu for gpu in snapshot.gpus if gpu.state == state]:
            numbers = ",".join(str(gpu.index) for gpu in gpus)
            which = count(len(gpus), "GPU") if len(gpus) > 3 else f"GPU {numbers}"
            what = f"{which} {state} {state_age(gpus[0], snapshot.time)}".rstrip()
            found.append((f"{what}: {gpus[0].reason}" if gpus[0].reason else what, "red"))
    if LEFT_BEHIND in row.words:
        found.append(("a lock was left behind. Run `gputop unlock` there", theme.WARNING))
    return found


def work(row: Row, gpus: Sequence[Gpu] | None = None) -> str:
    """Who runs what, the largest first. One that leaves all of its GPUs here idle says for how long."""
    mib: Counter[str] = Counter()
    held: dict[str, list[Gpu]] = {}
    for gpu in row.snapshot.gpus if gpus is None else gpus:
        for process in row.processes(gpu):
            name = f"{process.user or ''} {job_text(process) or _first_words(process)}".strip()
            mib[name] += round(process.memory_mib or 0)
            held.setdefault(name, []).append(gpu)
        if gpu.state == states.ALLOCATED and (given := row.allocation(gpu)):
            held.setdefault(allocation_text(given), []).append(gpu)
    names = sorted(filter(None, held), key=lambda name: -mib[name])
    return ", ".join(name + _idleness(held[name], row.snapshot.time) for name in names)


def _first_words(process: Process) -> str:
    """Three words of its command, or two where the third is a flag that would lose its value."""
    words = short_command(process.command or "").split()[:3]
    return " ".join(words[:2] if len(words) > 2 and words[2].startswith("-") else words)


def _idleness(gpus: Sequence[Gpu], now: float) -> str:
    if any(gpu.state not in (states.PARKED, states.ALLOCATED) for gpu in gpus):
        return ""
    return f" idle {state_age(max(gpus, key=lambda gpu: gpu.state_since or 0), now)}".rstrip()


def _name(shown: NodeRow, width: int) -> Run:
    name = squeeze(shown.row.snapshot.host, width - 2)
    return (f"▸ {name}", theme.ACCENT) if shown.selected else (f"  {name}", theme.PLAIN)


def _cells(shown: NodeRow, width: int) -> Line:
    gpus = shown.row.snapshot.gpus
    odd = {index for member in shown.odd for index in member.gpu_indices}
    found = shown.row.matching_gpus(shown.words)
    line: Line = []
    for gpu, is_found in zip(gpus, found, strict=False):
        pen = theme.state_pen(gpu.state) if is_found else theme.FAINT
        if gpu.index in odd and "reverse" not in pen:
            pen = f"reverse {pen}"
        line.append((states.named(gpu.state).letter, pen))
    if 2 * len(gpus) - 1 <= width:
        line = [run for cell in line for run in (cell, (" ", theme.PLAIN))]
    elif len(gpus) > width:
        line[width - 1 :] = [("…", theme.FAINT)]
    return crop(line, 0, width)


def _readings(shown: NodeRow, name: str) -> list[float]:
    return [value for gpu in shown.row.snapshot.gpus if (value := getattr(gpu, name)) is not None]


def _free(shown: NodeRow, _: int) -> Run:
    free = shown.row.words.count(states.FREE)
    if not free and set(shown.row.words) == {states.UNKNOWN}:
        return MISSING
    return str(free), theme.state_pen(states.FREE) if free else theme.FAINT


def _utilisation(shown: NodeRow, _: int) -> Run:
    values = _readings(shown, "utilization")
    return figure(sum(values) / len(values) if values else None, "%")


def _memory_share(shown: NodeRow) -> float | None:
    pairs = [(gpu.memory_used_mib, gpu.memory_total_mib) for gpu in shown.row.snapshot.gpus]
    known = [(used, total) for used, total in pairs if used is not None and total]
    return 100 * sum(used for used, _ in known) / sum(total for _, total in known) if known else None


def _memory(shown: NodeRow, width: int) -> Line:
    share = _memory_share(shown)
    text, pen = figure(share, "%")
    return [
        *([] if share is None or width < 9 else bar(share / 100, width - 5, theme.MEMORY)),
        (f"{text:>5}", pen),
    ]


def _power(shown: NodeRow, _: int) -> Run:
    watts, gpus = shown.row.watts, shown.row.snapshot.gpus
    at_least = "≥" if len(watts) < len(gpus) else ""
    return (at_least + format_power(sum(watts)), theme.PLAIN) if watts else MISSING


def _temperature(shown: NodeRow, _: int) -> Run:
    return figure(max(_readings(shown, "temperature_c"), default=None), "°C")


def _card(shown: NodeRow, _: int) -> Run:
    names = {gpu.name for gpu in shown.row.snapshot.gpus if gpu.name}
    return (model_name(names.pop()) if len(names) == 1 else "mixed", theme.PLAIN) if names else MISSING


def _note(shown: NodeRow, width: int) -> Line:
    snapshot = shown.row.snapshot
    caveat = "no answer from Slurm" if snapshot.slurm_error else snapshot.read_by
    label = f"[{caveat}] " if caveat else ""
    text, pen = _remark(shown)
    return [(clip(label, width), theme.FAINT), (clip(text, max(width - len(label), 0)), pen)]


def _remark(shown: NodeRow) -> Run:
    row = shown.row
    if shown.odd:
        return f"← {odd_part(shown.odd[0])}; job stalled", theme.ALARM
    if shown.words:
        found = zip(row.snapshot.gpus, row.matching_gpus(shown.words), strict=False)
        return work(row, [gpu for gpu, is_found in found if is_found]), theme.PLAIN
    return next(iter(troubles(row)), None) or (work(row) if row.snapshot.gpus else "no GPUs", theme.PLAIN)


_CELLS_HELP = (
    "A letter for each GPU: the first of its state, and a capital for a problem; ? is unknown. "
    "A search dims the GPUs that do not match"
)
_NOTE_HELP = (
    "The worst problem, or else who runs what. ← marks the member that differs in a stalled job. "
    "[nvidia-smi]: the node has no gputop, so less is known"
)
_NODE_HELP = "down: it cannot be read. stale: its figures have stopped"
FLEET_COLUMNS: list[Column[NodeRow]] = [
    Column("node", "NODE", 6, 0, _name, _NODE_HELP, left=True, gap=0),
    Column("gpus", "GPUS", 4, 0, _cells, _CELLS_HELP, left=True, gap=2),
    Column("free", "FREE", 4, 2, _free, "GPUs with no job or allocation, and next to no memory in use"),
    Column("card", "CARD", 8, 7, _card, "The model of its GPUs", left=True, gap=2),
    Column("util", "UTIL", 4, 3, _utilisation, "Mean utilisation"),
    Column("memory", "MEMORY", 6, 4, _memory, "Share of GPU memory in use", left=True, gap=3, most=18),
    Column("power", "POWER", 7, 3, _power, "Power of all its GPUs; ≥ where one does not report it"),
    Column("temp", "TEMP", 5, 5, _temperature, "The hottest GPU"),
    Column("note", "NOTE", 26, 1, _note, _NOTE_HELP, left=True, gap=2, most=1000),
]


@functools.lru_cache(maxsize=4)
def layout(longest_name: int, most_gpus: int, width: int) -> list[Column[NodeRow]]:
    name, cells, *rest, note = FLEET_COLUMNS
    spaced = 2 * most_gpus - 1
    name = replace(
        name, heading=f"  {name.heading}", width=max(name.width, min(longest_name + 2, width // 3))
    )
    cells = replace(
        cells, width=max(cells.width, spaced if spaced <= width // 5 else min(most_gpus, width // 3))
    )
    note = replace(note, width=min(note.width, width // 3))
    return fit([name, cells, *rest, note], max(width, name.width + cells.gap + cells.width))


def node_line(shown: NodeRow, columns: Sequence[Column[NodeRow]], width: int) -> Line:
    row = shown.row
    if not row.absence:
        return row_line(columns, shown)
    (name,) = row_line(columns[:1], shown)
    if row.absence == CONNECTING:
        return [name, ("  connecting…", theme.FAINT)]
    word = f"  {row.absence} {shown.down_for:<4} " + ("← " if shown.odd else "")
    error = error_cause(row.snapshot)
    return [name, (word, theme.ALARM), (clip(error, max(width - columns[0].width - len(word), 0)), "red")]
