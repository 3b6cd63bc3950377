"""The settings page. Each setting gets the control that suits its declaration, and applies at once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Horizontal, HorizontalGroup
from textual.content import Content
from textual.widgets import Checkbox, Input, Label, OptionList, Select

from gputop.config import SETTINGS
from gputop.errors import UsageError
from gputop.ui import keys, theme
from gputop.ui.choices import CHOICES, COLUMNS
from gputop.ui.colours import content
from gputop.ui.lines import Line, clip
from gputop.ui.screens.page import Page, Scroller
from gputop.ui.widgets.prompt import text_field
from gputop.ui.widgets.tick_box import TickBox, tick

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_LEAST_WIDTH_FOR_HELP = 56


class ColumnList(OptionList):
    """The columns of a table, in their order, with those that are shown ticked."""

    BINDINGS = keys.bindings(*keys.COLUMN_LIST)
    app: "GputopApp"
    _explained = False  # there is room to say what each column is

    def __init__(self, setting: str, names: Sequence[str]) -> None:
        self._setting, self._usual = setting, list(CHOICES[setting])
        self._ticked = set(names or self._usual)
        self.names = [*names, *(name for name in self._usual if name not in names)]
        super().__init__(*map(self._prompt, self.names), id=setting, classes="boxed")
        self.border_title = SETTINGS[setting].label

    def _prompt(self, name: str) -> Content:
        line = [(tick(name in self._ticked), theme.ACCENT), (f" {name.replace('_', ' ')}", theme.PLAIN)]
        if self._explained:
            gap = " " * (max(map(len, self.names)) - len(name) + 2)
            line.append((gap + self.help(name).partition(". ")[0], theme.FAINT))
        return content([line])

    def help(self, name: str) -> str:
        return next(column.help for column in COLUMNS[self._setting] if column.name == name)

    def on_resize(self) -> None:
        if self._explained != (explained := self.size.width >= _LEAST_WIDTH_FOR_HELP):
            self._explained = explained
            self._relabel()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if ticked := self._ticked ^ {self.names[event.option_index]}:
            self._ticked = ticked
            self._apply()
        else:
            self.app.say("A table needs at least one column.", theme.WARNING)

    def action_shift(self, by: int) -> None:
        if (at := self.highlighted) is not None and 0 <= at + by < len(self.names):
            self.names.insert(at + by, self.names.pop(at))
            self.highlighted = at + by
            self._apply()

    def _relabel(self) -> None:
        for index, name in enumerate(self.names):
            self.replace_option_prompt_at_index(index, self._prompt(name))

    def _apply(self) -> None:
        self._relabel()
        shown = [name for name in self.names if name in self._ticked]
        # The usual columns are saved as none, so that those of a later release show too.
        self.app.choose(**{self._setting: () if shown == self._usual else tuple(shown)})


class SettingsPage(Page):
    """The page with a control for each setting, and the lists of the two tables' columns."""

    AUTO_FOCUS = "Select"
    BINDINGS = keys.bindings(*keys.SETTINGS_FORM, keys.BACK, keys.closing(keys.SETTINGS))
    DEFAULT_CSS = """
    SettingsPage {
        #form { width: 32; padding: 0 1; }
        #form Label { width: 10; }
        #form HorizontalGroup { margin-bottom: 1; }
        #form HorizontalGroup:focus-within Label { color: $pen-accent; text-style: bold; }
        #form Input { width: 1fr; }
        Horizontal { height: 1fr; overflow-x: auto; scrollbar-size-horizontal: 0; }
        SelectCurrent { height: 1; }
        ColumnList { text-wrap: nowrap; text-overflow: ellipsis; width: 1fr; height: 1fr; }
        ColumnList { min-width: 22; background: $background; }
        ColumnList:blur > .option-list--option-highlighted { background: transparent; }
        ColumnList.boxed:focus { border: round $pen-accent; }
    }
    """

    def __init__(self, subject: Page) -> None:
        super().__init__()
        self._subject = subject

    def heading(self, width: int) -> Sequence[Line]:
        return self._subject.heading(width)[:1]

    def body(self) -> ComposeResult:
        with Horizontal():
            with Scroller(id="form", classes="boxed") as form:
                form.border_title = "Settings"
                for name in SETTINGS:
                    yield from self._control(name, getattr(self.app.config, name))
            for name in COLUMNS:
                yield ColumnList(name, getattr(self.app.config, name))

    def _control(self, name: str, value: Any) -> ComposeResult:
        label = SETTINGS[name].label
        if isinstance(value, bool):
            yield TickBox(label, value, name)
        elif isinstance(value, str):
            choices = Select.from_values(CHOICES[name], allow_blank=False, value=value, id=name, compact=True)
            yield HorizontalGroup(Label(label), choices)
        elif isinstance(value, int | float):
            yield HorizontalGroup(Label(label), text_field(value=f"{value:g}", id=name))

    def standing_fact(self, width: int) -> Line | None:
        file, focused = self.app.config_file, self.focused
        if file.problem:
            return [(clip(f" Not saved, until this is mended: {file.problem}", width), theme.WARNING)]
        if isinstance(focused, ColumnList):
            help = focused.help(focused.names[focused.highlighted or 0])
        else:
            setting = SETTINGS.get((focused and focused.id) or "")
            help = f"{setting.help if setting else 'Settings'}. Kept in {file.name}"
        return [(clip(f" {help}", width), theme.FAINT)]

    @on(events.DescendantFocus)
    @on(OptionList.OptionHighlighted)
    def _explain(self) -> None:
        self.redraw()

    def on_select_changed(self, event: Select.Changed) -> None:
        if event.select.id:
            self.app.choose(**{event.select.id: event.value})

    def on_checkbox_changed(self, event: Checkbox.Changed) -> None:
        self.app.choose(**{event.checkbox.id or "": event.value})

    def on_input_changed(self, event: Input.Changed) -> None:
        name = event.input.id or ""
        try:
            self.app.choose(**{name: SETTINGS[name].parse(event.value)})
            self.app.say("")
        except UsageError as error:
            self.app.say(f"{SETTINGS[name].label}: {error}", theme.WARNING)
