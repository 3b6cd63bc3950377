"""A line to type in, for a search or a place to go."""

from collections.abc import Callable

from textual.containers import HorizontalGroup
from textual.widgets import Input, Label

from gputop.ui import keys

_LONGEST = 200


def text_field(**options: object) -> Input:
    """A field of one line. Its cursor does not blink, which would redraw twice a second."""
    field = Input(compact=True, max_length=_LONGEST, select_on_focus=False, **options)  # type: ignore[arg-type]
    field.cursor_blink = False
    return field


class Prompt(HorizontalGroup):
    """Hidden until `ask`. Enter submits the text, and Esc empties it."""

    DEFAULT_CSS = """
    Prompt {
        display: none;
        Label { padding: 0 1; color: $pen-accent; text-style: bold; }
        Input { width: 1fr; }
    }
    """
    BINDINGS = keys.bindings(keys.CANCEL)

    def __init__(
        self,
        label: str,
        *,
        changed: Callable[[str], object] = lambda _: None,
        submitted: Callable[[str], object] = lambda _: None,
        placeholder: str = "",
    ) -> None:
        super().__init__()
        self._label, self._changed, self._submitted = label, changed, submitted
        self._field = text_field(placeholder=placeholder)

    async def ask(self, text: str = "") -> None:
        if not self.children:  # only now, since a field's styles would slow the start
            await self.mount(Label(self._label), self._field)
        self.display = True
        self._field.value = text
        self._field.cursor_position = len(text)
        self.screen.set_focus(self._field, scroll_visible=False)

    def _hide(self) -> None:
        self.screen.set_focus(None)
        self.display = False

    def on_input_changed(self, event: Input.Changed) -> None:
        if self.display:
            self._changed(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._hide()
        self._submitted(event.value)

    def action_close(self) -> None:
        self._hide()
        self._changed("")
