"""The one Textual widget. It fills the screen, so nothing ever needs laying out."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from gputop.ui.lines import Line, crop


class Canvas(Widget):
    """Draws lines through the Line API, wherever Textual's own drivers are in use."""

    DEFAULT_CSS = "Canvas { width: 100%; height: 100%; }"

    def __init__(self) -> None:
        super().__init__()
        self._lines: Sequence[Line] = ()

    def show(self, lines: Sequence[Line], width: int) -> None:
        before, self._lines = self._lines, lines
        rows = [y for y, line in enumerate(lines) if y >= len(before) or line != before[y]]
        if rows:
            self.refresh(*(Region(0, y, width, 1) for y in rows))

    def render_line(self, y: int) -> Strip:
        line = crop(self._lines[y] if y < len(self._lines) else [], 0, self.size.width)
        return Strip([Segment(text, Style.parse(pen or "none")) for text, pen in line], self.size.width)
