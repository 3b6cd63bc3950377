"""The lines above the nodes: totals, counts of problems, and the odd members of stalled jobs."""

import time

from gputop import states
from gputop.analysis.fleet import OddMember
from gputop.formatting.text import count
from gputop.formatting.units import format_power
from gputop.ui import theme
from gputop.ui.fleet.columns import odd_part
from gputop.ui.fleet.overview import PROBLEMS, FleetOverview
from gputop.ui.lines import Line, line_width, squeeze, wrap
from gputop.ui.widgets.header import top_line

_MOST_ODD = _MOST_PROBLEM_ROWS = 3
_NAME_WIDTH, _BADGE_WIDTH = len(" gputop"), len("  DEMO ")


def banner(overview: FleetOverview, problem: str, width: int) -> list[Line]:
    """`problem` concerns the whole source. Counts that would crowd out a total get a line of their own."""
    badges = ["DEMO"] if overview.demo else []
    totals, counts = _totals(overview), _counts(overview)
    clock = [(time.strftime(" %H:%M:%S "), theme.FAINT)]
    needed = _NAME_WIDTH + _BADGE_WIDTH * overview.demo + sum(line_width(total) for _, total in totals)
    if not counts or needed + line_width(counts + clock) < width:
        lines = [top_line(badges, totals, counts + clock, width)]
    else:
        lines = [top_line(badges, totals, clock, width), counts]
    if problem:
        lines += wrap(problem, width - 1, theme.ALARM, " ")[:_MOST_PROBLEM_ROWS]
    members = [member for members in overview.odd.values() for member in members]
    return lines + [_odd_line(member, width) for member in members[:_MOST_ODD]]


def _totals(overview: FleetOverview) -> list[tuple[int, Line]]:
    totals = [(0, count(len(overview.rows), "node"), theme.STRONG)]
    if overview.gpus:
        totals.append((3, count(overview.gpus, "GPU"), theme.PLAIN))
    if overview.gpus > overview.counts[states.UNKNOWN]:
        totals.append((1, f"{overview.counts[states.FREE]:,} free", theme.state_pen(states.FREE)))
    if overview.watts is not None:
        at_least = "" if overview.all_watts_known else "≥"
        totals.append((2, at_least + format_power(overview.watts), theme.PLAIN))
    return [(rank, [(f"  {text}", pen)]) for rank, text, pen in totals]


def _counts(overview: FleetOverview) -> Line:
    line: Line = []
    for word in PROBLEMS:
        if number := overview.counts[word]:
            pen = theme.state_pen(word) if word in states.PROBLEMS else theme.ALARM
            line += [(" ", theme.PLAIN), (f"{number:,} {word}", pen), (" ", theme.PLAIN)]
    return line


def _odd_line(member: OddMember, width: int) -> Line:
    who = f" {member.host} {odd_part(member)}"
    stall = f", with {count(member.stalled_gpus, 'GPU')} stalled in "
    return [(who, theme.ALARM), (stall + squeeze(member.job, max(width - len(who) - len(stall), 1)), "red")]
