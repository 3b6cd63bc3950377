"""The bottom line: the keys that work here."""

from gputop.ui.keys import Key
from gputop.ui.lines import Line
from gputop.ui.theme import ACCENT, PLAIN
from gputop.ui.view import View

_ASCII_LABELS = {"↑↓": "Up/Dn", "←→": "Lt/Rt", "⏎": "Enter"}


def key_label(key: Key, ascii_only: bool) -> str:
    return _ASCII_LABELS.get(key.label, key.label) if ascii_only else key.label


def footer(view: View, width: int) -> Line:
    hints = [
        (key.rank, key_label(key, view.app.ascii_only), key.footer)
        for key in view.bindings
        if key.footer and view.allows(key)
    ]
    while hints and sum(len(label) + len(word) + 3 for _, label, word in hints) - 1 > width:
        hints.remove(max(hints, key=lambda hint: hint[0]))
    return [run for _, label, word in hints for run in ((f" {label}", ACCENT), (f" {word} ", PLAIN))]
