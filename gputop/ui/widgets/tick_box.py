"""A checkbox whose state shows without colour. Textual's has an X either way."""

from textual.content import Content
from textual.widgets import Checkbox


def tick(on: bool) -> str:
    return "[x]" if on else "[ ]"


class TickBox(Checkbox):
    """A checkbox drawn as `[x]` or `[ ]`."""

    DEFAULT_CSS = """
    TickBox.-textual-compact { background: $background; }
    TickBox.-textual-compact:focus { text-style: reverse; }
    """

    def __init__(self, label: str, value: bool = False, id: str | None = None) -> None:
        super().__init__(Content(label), value, id=id, compact=True)

    def render(self) -> Content:
        return Content.assemble((tick(self.value), "bold $pen-accent"), " ", self.label)
