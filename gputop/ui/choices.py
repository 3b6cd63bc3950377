"""The words that each setting may take, and the checks of the file and the flags against them."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from textual.theme import BUILTIN_THEMES

from gputop import vendors
from gputop.config import ConfigFile, check_choice
from gputop.errors import UsageError
from gputop.ui.colours import TERMINAL
from gputop.ui.keymap import check_keymap
from gputop.ui.shown_host import SPANS
from gputop.ui.widgets.columns import Column
from gputop.ui.widgets.gpu_columns import GPU_COLUMNS
from gputop.ui.widgets.middle import VIEWS
from gputop.ui.widgets.process_columns import PROCESS_COLUMNS, SORTABLE

COLUMNS: dict[str, Sequence[Column[Any]]] = {"gpu_columns": GPU_COLUMNS, "process_columns": PROCESS_COLUMNS}
CHOICES: dict[str, Collection[str]] = {
    "theme": [TERMINAL.name, *sorted(BUILTIN_THEMES)],
    "view": VIEWS,
    "span": ["auto", *SPANS],
    "sort": SORTABLE,
    "vendor": vendors.CHOICES,
    "gpu_columns": [column.name for column in GPU_COLUMNS],
    "process_columns": [column.name for column in PROCESS_COLUMNS],
}


def check_file(file: ConfigFile) -> None:
    for name, choices in CHOICES.items():
        file.check(name, functools.partial(check_choice, choices=choices))
    file.check("keys", check_keymap)


def apply_flags(file: ConfigFile, theme: str | None, sort: str | None) -> None:
    """A flag beats the file, and is not saved. A column may also be named by its heading."""
    by_heading = {column.heading.strip().lower(): name for name, column in SORTABLE.items()}
    flags = {"theme": theme, "sort": sort and by_heading.get(sort.lower(), sort.lower())}
    for name, word in flags.items():
        if word is not None:
            try:
                check_choice(word, CHOICES[name])
            except UsageError as error:
                raise UsageError(f"--{name}: {error}") from None
            file.override(**{name: word})
    if sort:
        file.override(sort_reversed=False)
