"""The tables of a report's page."""

from collections.abc import Iterable, Sequence
from html import escape

from gputop.formatting.text import clean
from gputop.formatting.units import UNKNOWN

_TEXT_LENGTH = 300


def shortened(text: str) -> str:
    """Outside text as markup."""
    return escape(clean(text, _TEXT_LENGTH))


def table(
    title: str,
    name: str,
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    numbers: Sequence[str],
    note: str = "",
) -> str:
    """A section with a table, from cells that are markup.

    A column that is unknown throughout is left out, and so is an empty table.
    """
    cells = list(rows)
    shown = [position for position in range(len(headings)) if any(row[position] != UNKNOWN for row in cells)]

    def line(tag: str, row: Sequence[str]) -> str:
        kinds = {position: ' class="number"' if headings[position] in numbers else "" for position in shown}
        inner = "".join(f"<{tag}{kind}>{row[position]}</{tag}>" for position, kind in kinds.items())
        return f"<tr>{inner}</tr>\n"

    grid = f"<table><thead>{line('th', headings)}</thead>{''.join(line('td', row) for row in cells)}</table>"
    heading = f"<h2>{title} <small>{note}</small></h2>" if note else f"<h2>{title}</h2>"
    return f'<section id="{name}">{heading}<div>{grid}</div></section>\n' if cells else ""
