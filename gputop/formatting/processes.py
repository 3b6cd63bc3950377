"""Several processes of one job in words: by rank where that is known, or else by PID."""

from collections.abc import Sequence

from gputop.formatting.text import consecutive_runs
from gputop.formatting.units import format_pid
from gputop.model import Process

_MOST_NAMED = 6


def name_everyone(processes: Sequence[Process]) -> str:
    """`all 4 ranks`, or `both ranks`."""
    return f"{f'all {len(processes)}' if len(processes) > 2 else 'both'} {plural_noun(processes)}"


def plural_noun(processes: Sequence[Process]) -> str:
    return "processes" if processes[0].rank is None else "ranks"


def name_processes(processes: Sequence[Process]) -> str:
    """`ranks 0, 1, 3`, or `PID 812` where ranks are not known."""
    ranks = [process.rank for process in processes if process.rank is not None]
    if len(set(ranks)) == len(processes):
        return name_ranks(ranks)
    return _named("PID", [format_pid(process.pid) for process in processes], len(processes))


def name_ranks(ranks: Sequence[int]) -> str:
    """`rank 2`, or `ranks 0-4, 6, 7`."""
    runs = consecutive_runs(sorted(ranks))
    words = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return _named("rank", words, len(ranks))


def _named(noun: str, words: list[str], number: int) -> str:
    more = " and more" if len(words) > _MOST_NAMED else ""
    return f"{noun}{'s' if number > 1 else ''} {', '.join(words[:_MOST_NAMED])}{more}"
