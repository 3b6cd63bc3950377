"""The top line: the host, its totals, and what is wrong."""

import time
from collections import Counter
from collections.abc import Sequence

from gputop import states
from gputop.formatting.text import model_name
from gputop.formatting.units import format_power, format_reading
from gputop.model import Gpu, Snapshot
from gputop.ui import theme
from gputop.ui.lines import Line, line_width, spread

_LEAST_WIDTH_FOR_CLOCK = 70


def header(snapshot: Snapshot, badges: Sequence[str], width: int, *, clock: bool) -> Line:
    """The time of day is the snapshot's, so it stops when the figures do."""
    right = _problems(snapshot.gpus)
    if snapshot.slurm_error:
        right.append((" no answer from Slurm ", theme.WARNING))
    if clock and snapshot.time and width >= _LEAST_WIDTH_FOR_CLOCK:
        right.append((time.strftime(" %H:%M:%S ", time.localtime(snapshot.time)), theme.FAINT))
    return top_line(badges, _facts(snapshot), right, width)


def top_line(badges: Sequence[str], facts: list[tuple[int, Line]], problems: Line, width: int) -> Line:
    start = [(" gputop", theme.ACCENT)]
    for badge in badges:
        start += [(" ", theme.PLAIN), (f" {badge} ", theme.BADGE)]
    room = width - line_width(start + problems)
    while len(facts) > 1 and sum(line_width(fact) for _, fact in facts) > room:
        facts.remove(max(facts))
    if room < 0:  # the badges must stay
        problems = []
    return spread(start + [run for _, fact in facts for run in fact], problems, width)


def _facts(snapshot: Snapshot) -> list[tuple[int, Line]]:
    """Each with its rank: a narrow header drops the highest first."""
    watts = [gpu.power_w for gpu in snapshot.gpus if gpu.power_w is not None]
    at_least = "≥" if len(watts) < len(snapshot.gpus) else ""
    facts = [
        (1, "", _cards(snapshot.gpus)),
        (1, "on ", snapshot.read_by),
        (2, "", at_least + format_power(sum(watts)) if watts else None),
        (3, "CPU ", _percent(snapshot.cpu_percent, 100)),
        (4, "RAM ", _percent(snapshot.ram_used_mib, snapshot.ram_total_mib)),
        (6, "swap ", _percent(snapshot.swap_used_mib, snapshot.swap_total_mib)),
        (5, "load ", None if snapshot.load is None else f"{snapshot.load:.1f}"),
        (7, "driver ", snapshot.driver),
        (8, "CUDA ", snapshot.cuda),
    ]
    return [(0, [(f"  {snapshot.host}", theme.STRONG)])] + [
        (rank, [(f"  {label}", theme.FAINT), (value, theme.PLAIN)]) for rank, label, value in facts if value
    ]


def _percent(part: float | None, whole: float | None) -> str | None:
    # Padded, so that what follows stays still and need not be sent again.
    return None if part is None or not whole else format_reading(100 * part / whole, "%").rjust(3)


def _cards(gpus: Sequence[Gpu]) -> str | None:
    names = {gpu.name for gpu in gpus if gpu.name}
    if len(names) != 1:
        return f"{len(gpus)} GPUs" if len(gpus) > 1 else None
    name = model_name(names.pop())
    return f"{len(gpus)}× {name}" if len(gpus) > 1 else name


def _problems(gpus: Sequence[Gpu]) -> Line:
    counts = Counter(gpu.state for gpu in gpus)
    line: Line = []
    for state in states.PROBLEMS:
        if counts[state]:
            line += [
                (" ", theme.PLAIN),
                (f"{counts[state]} {state}", theme.state_pen(state)),
                (" ", theme.PLAIN),
            ]
    if left := sum(gpu.lock is not None and gpu.lock.status == "left_behind" for gpu in gpus):
        line.append((f" {left} left behind ", theme.WARNING))
    return line
