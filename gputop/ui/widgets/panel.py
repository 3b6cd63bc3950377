"""The Line-API widgets that everything which changes each second is built on."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from gputop.ui import theme
from gputop.ui.colours import Inks, content
from gputop.ui.lines import Line, crop, line_width, merged

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

TITLE_MARGIN = 6  # cells of a border that its title cannot have


class Panel(Widget):
    """Draws the lines that `draw` gives. `redraw` refreshes the rows that differ, and lays nothing out."""

    DEFAULT_CSS = """
    Panel {
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        border-subtitle-align: left;
        &.framed { border: round $pen-frame; }
    }
    """
    app: "GputopApp"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._drawn: Sequence[Line] = ()
        self._drawn_size: Size | None = None
        self._drawn_from: object = None
        self._titles: tuple[Line, Line] = ([], [])
        self._inks: Inks | None = None

    def draw(self, width: int, height: int) -> Sequence[Line]:
        """The content, inside the border. What does not fit is cut."""
        raise NotImplementedError

    def inputs(self) -> object:
        """All that `draw` depends on, so that it is skipped while that stays equal. None always draws."""
        return None

    def set_titles(self, title: Line, subtitle: Line | None = None, note: Line | None = None) -> None:
        """Text in the top and bottom borders. `note` goes at the top right, if there is room."""
        if note and (room := self.outer_size.width - TITLE_MARGIN - line_width(title + note) - 2) > 0:
            title = [*title, (f" {'─' * room} ", theme.FRAME), *note]
        before, self._titles = self._titles, (title, subtitle or [])
        if title != before[0]:
            self.border_title = content([title]) if title else None
        if self._titles[1] != before[1]:
            self.border_subtitle = content([subtitle]) if subtitle else None

    def redraw(self) -> None:
        size, inputs = self.size, self.inputs()
        if not size or (inputs is not None and inputs == self._drawn_from):
            return
        before, self._drawn_size, self._drawn_from = self._drawn, size, inputs
        lines = self._drawn = self.draw(*size)
        rows = range(min(max(len(lines), len(before)), size.height))
        if changed := [y for y in rows if lines[y : y + 1] != before[y : y + 1]]:
            # With their borders, or the compositor would have to cut each row.
            left, width = -self.content_offset.x, self.outer_size.width
            self.refresh(*(Region(left, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawn_size != (size := self.size):
            self._drawn_size, self._drawn_from = size, None
            self._drawn = self.draw(*size) if size else ()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        if self._inks is None:
            self._inks = Inks(self.app.theme_variables, self.rich_style)
        inks, width = self._inks, (self._drawn_size or self.size).width
        line = crop(merged(self._drawn[y]) if y < len(self._drawn) else [], 0, width)
        return Strip([Segment(text, inks[pen]) for text, pen in line if text], width)

    def notify_style_update(self) -> None:
        self._inks = None
        super().notify_style_update()


class TextPanel(Panel):
    """A panel as tall as the lines that `text` gives for its width."""

    DEFAULT_CSS = "TextPanel { height: auto; }"

    def __init__(self, text: Callable[[int], Sequence[Line]], title: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._text = text
        self._laid_out = (0, 0)  # the width, and the number of lines at that width
        if title:
            self.add_class("framed", update=False)
            self.set_titles([(title, theme.ACCENT)])

    def draw(self, width: int, height: int) -> Sequence[Line]:
        return self._text(width)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._laid_out = (width, len(self._text(width)))
        return self._laid_out[1]

    def redraw(self) -> None:
        super().redraw()
        width, height = self._laid_out
        if len(self._drawn if self.size else self._text(width)) != height:
            self.refresh(layout=True)


def scrolled(top: int, cursor: int | None, rows: int, total: int) -> int:
    """The first visible row of a table, moved as little as it takes to show the cursor."""
    if cursor is not None:
        top = max(min(top, cursor), cursor - rows + 1)
    return max(0, min(top, total - rows))
