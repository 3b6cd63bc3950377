"""The verdicts on budgets, as text."""

from collections.abc import Sequence

from gputop.analysis.summary import BudgetVerdict

_WORDS = {"max": "at most", "min": "at least"}


def budget_lines(verdicts: Sequence[BudgetVerdict]) -> list[str]:
    """A line for each verdict, after a blank one. None if there were no budgets."""
    several_hosts = len({verdict.host for verdict in verdicts}) > 1
    lines = []
    for verdict in verdicts:
        host = f"{verdict.host} " if several_hosts else ""
        value = "unknown" if verdict.value is None else f"{verdict.value:.12g}"
        why = f" ({verdict.why_unknown})" if verdict.why_unknown else ""
        lines.append(
            f"Budget {'passed' if verdict.passed else 'FAILED'}  {host}GPU {verdict.index} {verdict.key} is "
            f"{value}{why}, and must be {_WORDS[verdict.bound]} {verdict.limit:.12g}"
        )
    return ["", *lines] if lines else []
