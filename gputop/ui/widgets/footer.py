"""Textual's footer, less the keys that a narrow terminal has no room for."""

from typing import Any

from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Footer, Input

from gputop.ui import keys


class KeyFooter(Footer):
    """The footer of keys. Where they do not all fit, those of the highest rank go first."""

    DEFAULT_CSS = """
    KeyFooter.-compact { padding-left: 1; background: $background; }
    KeyFooter.-compact FooterKey {
        margin-right: 2;
        .footer-key--key { color: $pen-accent; background: transparent; }
        .footer-key--description { color: $foreground; background: transparent; }
    }
    """

    def __init__(self) -> None:
        super().__init__(show_command_palette=False, compact=True)
        self._listed: list[str] = []

    def _fitting(self) -> list[str]:
        """The keys to list, in order. A text field takes most of a page's keys for itself."""
        active, typing = self.screen.active_bindings, isinstance(self.screen.focused, Input)
        hints = [
            (key, pressed[0])
            for key, _, pressed in keys.offered(self.screen)
            if active[pressed[0]].binding.show and (key.fixed or key.priority or not typing)
        ]
        widths = {
            name: len(self.app.get_key_display(active[name].binding) + active[name].binding.description) + 3
            for _, name in hints
        }
        while hints and sum(widths[name] for _, name in hints) - 1 > self.outer_size.width:
            hints.remove(max(hints, key=lambda hint: hint[0].rank))
        return [name for _, name in hints]

    def compose(self) -> ComposeResult:
        hints = {getattr(hint, "key", None): hint for hint in super().compose()}
        # Each would add this class to itself once mounted, and have its styles worked out twice.
        return [hints[name].add_class("-compact", update=False) for name in self._listed if name in hints]

    def bindings_changed(self, screen: Screen[Any]) -> None:
        """Textual calls this at each change of screen or focus, and composing again takes 50 ms."""
        if self.is_attached and (fitting := self._fitting()) != self._listed:
            self._listed = fitting
            super().bindings_changed(screen)

    def on_resize(self) -> None:
        self.bindings_changed(self.screen)
