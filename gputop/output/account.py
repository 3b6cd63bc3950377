"""A job's account, as lines of text and as JSON."""

import textwrap
from collections.abc import Sequence
from typing import Any

from gputop.analysis.account import Account, Profile, StackGroup
from gputop.analysis.diagnosis import Worker
from gputop.analysis.stacks import LineShare, Stack, StackFrame
from gputop.formatting.processes import name_processes
from gputop.formatting.text import capitalised, count
from gputop.formatting.units import format_pid

# Pieces of text, each with a style that both Rich and the dashboard know.
StyledLine = list[tuple[str, str]]

_MOST_OWN_FRAMES = 6
_MOST_LIBRARY_FRAMES = 2
_MOST_GROUPS = 8
_BAR_CELLS = 10
_NARROWEST = 20


def account_json(account: Account) -> dict[str, Any]:
    seen, diagnosis, profile = account.observation, account.diagnosis, account.profile
    return {
        "job_key": seen.job_key,
        "label": seen.label,
        "pids": list(seen.pids),
        "verdict": diagnosis.verdict,
        "text": diagnosis.text,
        "odd_ranks": diagnosis.odd_ranks,
        "stacks": [_group_json(group) for group in account.groups if group.stack],
        "data_wait_ratio": round(profile.data_share, 3) if profile else None,
        "top_lines": _shares_json(profile.lines) if profile else None,
        "loader_lines": _shares_json(profile.loader_lines) if profile else None,
        "sampled_s": seen.seconds or None,
        "problem": seen.obstacle.text if seen.obstacle else None,
    }


def _group_json(group: StackGroup) -> dict[str, Any]:
    return {
        "pids": [process.pid for process in group.processes],
        "ranks": [process.rank for process in group.processes if process.rank is not None],
        "running": group.is_running,
        "frames": [frame._asdict() for frame in group.stack],
    }


def _shares_json(shares: Sequence[LineShare]) -> list[dict[str, Any]]:
    return [frame._asdict() | {"ratio": round(share, 3)} for frame, share in shares]


def account_text(account: Account, width: int, *, colour: bool = False) -> str:
    lines = [[(account_title(account), "bold")], *account_lines(account, width)]
    if remedy := obstacle_sentence(account):
        lines += [[], [(remedy, "yellow")]]  # unwrapped, so that its command can be copied
    if not colour:
        return "\n".join("".join(text for text, _ in line) for line in lines)
    from rich.style import Style

    return "\n".join("".join(Style.parse(style).render(text) for text, style in line) for line in lines)


def account_title(account: Account) -> str:
    seen = account.observation
    first = f"PID {format_pid(seen.workers[0].process.pid)}"
    # It counts what the verdict counts, so not the launcher or the loaders.
    noun = "process" if seen.workers[0].process.rank is None else "rank"
    size = f", {count(len(seen.workers) + len(seen.gone_ranks), noun)}" if len(seen.workers) > 1 else ""
    return f"{seen.label} ({first}{size})" if seen.label else first + size


def account_lines(account: Account, width: int) -> list[StyledLine]:
    """All between the title and the obstacle. It is wrapped to `width`, but never within a word or a path."""
    seen, diagnosis, profile = account.observation, account.diagnosis, account.profile
    style = "bold yellow" if diagnosis.is_trouble else "bold"
    parts = diagnosis.text.split("; ") if len(diagnosis.text) >= width else [diagnosis.text]
    lines = [line for part in parts for line in _wrapped(_sentence(part), width, style)]
    # Where all are running, the shares say more than any one stack.
    if not (profile and all(group.is_running for group in account.groups)):
        for group in account.groups[:_MOST_GROUPS]:
            is_odd = any(process in diagnosis.odd for process in group.processes)
            lines += [[], *_heading(group.workers, is_odd, width), *_stack_lines(group, width)]
        if more := account.groups[_MOST_GROUPS:]:
            lines += [[], [(f"{count(len(more), 'more place')}: `gputop why --json` has all.", "dim")]]
    grouped = [worker for group in account.groups for worker in group.workers]
    if unread := [worker for worker in seen.workers if worker not in grouped]:
        lines.append([])
        for worker in sorted(unread, key=lambda one: one.process not in diagnosis.odd):
            lines += _heading([worker], worker.process in diagnosis.odd, width)
    if profile:
        lines += _profile_lines(account, profile, width)
    return lines


def obstacle_sentence(account: Account) -> str | None:
    obstacle = account.observation.obstacle
    return _sentence(obstacle.text, end="") if obstacle else None


def _sentence(text: str, end: str = ".") -> str:
    return (text if text.startswith(("py-spy", "kernel.")) else capitalised(text)) + end


def _wrapped(text: str, width: int, style: str) -> list[StyledLine]:
    parts = textwrap.wrap(text, max(width, _NARROWEST), break_long_words=False, break_on_hyphens=False)
    return [[(part, style)] for part in parts]


def _heading(workers: Sequence[Worker], is_odd: bool, width: int) -> list[StyledLine]:
    processes = [worker.process for worker in workers]
    name = _sentence(name_processes(processes), end="")
    if is_odd:
        name += " differ" if len(workers) > 1 else " differs"
    facts = [f"PID {processes[0].pid}"] if len(workers) == 1 and processes[0].rank is not None else []
    for state in dict.fromkeys(worker.gpu.state for worker in workers if worker.gpu):
        indices = sorted({worker.gpu.index for worker in workers if worker.gpu and worker.gpu.state == state})
        facts.append(f"GPU {','.join(map(str, indices))} {state}")
    if percents := sorted({round(one.cpu_percent) for one in processes if one.cpu_percent is not None}):
        facts.append(f"CPU {percents[0]}{f'-{percents[-1]}' if len(percents) > 1 else ''}%")
    facts += sorted({_STATUSES[one.status] for one in processes if one.status in _STATUSES})
    return _beside([(name, "bold red" if is_odd else "bold")], ("  ".join(facts), "dim"), width, 2)


_STATUSES: dict[str | None, str] = {
    "stopped": "stopped",
    "disk_sleep": "blocked on disk",
    "zombie": "ended",
    "ended": "ended",
}


def _beside(line: StyledLine, piece: tuple[str, str], width: int, indent: int) -> list[StyledLine]:
    """The line with the piece after it, or below it where it would not fit."""
    if not piece[0]:
        return [line]
    if sum(len(text) for text, _ in line) + 2 + len(piece[0]) <= width:
        return [[*line, ("  ", ""), piece]]
    return [line, *([(" " * indent, ""), *row] for row in _wrapped(piece[0], width - indent, piece[1]))]


def _stack_lines(group: StackGroup, width: int) -> list[StyledLine]:
    """The lines of a stack: the user's frames, and then the innermost library frames that they called."""
    if not group.stack:
        return [[("  running, and never seen twice in one place", "dim")]]
    own = [frame for frame in group.stack if frame.is_own]
    lines = _frame_lines([([("  ", "")], frame) for frame in own[:_MOST_OWN_FRAMES]], width)
    if len(own) > _MOST_OWN_FRAMES:
        lines.append([(f"  and {count(len(own) - _MOST_OWN_FRAMES, 'more caller')}", "dim")])
    for frame in _called(group.stack)[: _MOST_LIBRARY_FRAMES if own else _MOST_OWN_FRAMES]:
        lines += _beside(
            [(f"  inside {frame.function}", "dim")], (f"{frame.file}:{frame.line}", "dim"), width, 6
        )
    return lines


def _called(stack: Stack) -> Stack:
    return stack[: next((n for n, frame in enumerate(stack) if frame.is_own), len(stack))]


def _frame_lines(rows: Sequence[tuple[StyledLine, StackFrame]], width: int) -> list[StyledLine]:
    """Aligned columns: what is given for each row, the place, the function and the source."""
    places = [f"{frame.file}:{frame.line}" for _, frame in rows]
    place_width = max(map(len, places), default=0)
    function_width = max((len(frame.function) for _, frame in rows), default=0)
    lines = []
    for (start, frame), place in zip(rows, places, strict=True):
        indent = sum(len(text) for text, _ in start)
        fits = frame.source and indent + place_width + function_width + 4 + len(frame.source) <= width
        function = frame.function.ljust(function_width) if fits else frame.function
        line = [*start, (place.ljust(place_width), "cyan"), ("  ", ""), (function, "")]
        lines += _beside(line, (frame.source or "", "bold"), width, indent + 4)
    return lines


def _profile_lines(account: Account, profile: Profile, width: int) -> list[StyledLine]:
    seen = account.observation
    lines: list[StyledLine] = []
    if any(group.is_running for group in account.groups):
        threads = "Main threads" if len(seen.workers) > 1 else "Main thread"
        waits = f", {profile.data_share:.0%} of it in the DataLoader" if profile.data_share else ""
        lines += [[], [(threads, "bold"), (f"  sampled for {seen.seconds:.0f} s{waits}", "dim")]]
        lines += _share_lines(profile.lines, width)
    if profile.loader_lines:
        percents = [one.cpu_percent for one in seen.loaders if one.cpu_percent is not None]
        usage = f"  CPU {sum(percents) / len(percents):.0f}% each" if percents else ""
        lines += [[], [(count(len(seen.loaders), "DataLoader worker"), "bold"), (usage, "dim")]]
        lines += _share_lines(profile.loader_lines, width)
    return lines


def _share_lines(shares: Sequence[LineShare], width: int) -> list[StyledLine]:
    def start(share: float) -> StyledLine:
        return [(f"  {share:4.0%} ", ""), (("█" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS + 1), "green")]

    return _frame_lines([(start(share), frame) for frame, share in shares], width)
