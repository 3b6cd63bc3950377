"""Textual's footer, less the keys that a narrow terminal has no room for."""

from textual.app import ComposeResult
from textual.widgets import Footer

from gputop.ui import keys


class KeyFooter(Footer):
    DEFAULT_CSS = """
    KeyFooter.-compact { padding-left: 1; }
    KeyFooter.-compact FooterKey { margin-right: 2; }
    """

    def __init__(self) -> None:
        super().__init__(show_command_palette=False, compact=True)
        self._fitted_to = 0

    def compose(self) -> ComposeResult:
        self._fitted_to = self.outer_size.width
        hints = {getattr(hint, "key", None): hint for hint in super().compose()}
        shown = [
            (key, name) for key, _, pressed in keys.offered(self.screen) for name in pressed if name in hints
        ]
        widths = {
            name: len(getattr(hints[name], "key_display", "")) + len(key.footer) + 3 for key, name in shown
        }
        while shown and sum(widths[name] for _, name in shown) - 1 > self._fitted_to:
            shown.remove(max(shown, key=lambda hint: hint[0].rank))
        return [hints[name] for _, name in shown]

    def on_resize(self) -> None:
        if self._fitted_to != self.outer_size.width:
            self.bindings_changed(self.screen)
