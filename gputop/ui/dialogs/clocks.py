"""The clock dialog: GPU clock, memory clock and power limit, for any set of GPUs, with an expiry."""

import math
from collections.abc import Sequence

from textual import events, on
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Input

from gputop.analysis.locks import is_working, slowed_by
from gputop.control.settings import UNCHANGED, Capabilities, Refusal, Settings, fit, stepped
from gputop.errors import GputopError, UsageError
from gputop.formatting.locks import describe_throttle
from gputop.formatting.units import format_reading, format_time, parse_time
from gputop.model import Gpu, Process, gpu_key
from gputop.selection import select_gpus
from gputop.ui import keys, theme
from gputop.ui.dialogs.changes import affected_lines, ending_lines, name_cards, name_gpus
from gputop.ui.dialogs.choice_row import ChoiceRow, Choices, choice_line, name_of_value, next_choice
from gputop.ui.dialogs.dialog import Dialog, Paragraphs
from gputop.ui.dialogs.knobs import KnobRow, knobs_of, numbers_in, parse
from gputop.ui.lines import Line, wrap
from gputop.ui.lock_text import lock_sentence
from gputop.ui.locking import Locking
from gputop.ui.widgets.panel import TextPanel

_THIS, _JOB, _ALL = "this one", "this job's (j)", "all (a)"
_EXPIRIES = {"never": "", "15m": "15m", "1h": "1h", "4h": "4h"}
_OWN_ROWS = 13  # its border, form and keys, and the page's header and two lines at the foot


class ClockDialog(Dialog):
    """It opens on `gpu`. `process` is the selected one, whose job is then "this job"."""

    BINDINGS = keys.bindings(
        *keys.CLOCK_DIALOG,
        keys.CONFIRM._replace(footer="apply"),
        keys.QUIT._replace(footer="", priority=True),
    )

    def __init__(self, locking: Locking, gpu: Gpu, process: Process | None) -> None:
        super().__init__()
        self._locking, self._holdings, self._gpu = locking, locking.holdings, gpu
        self._job = self._holdings.job_gpus(gpu, process)
        self._knobs: list[KnobRow] = []
        self._starts: dict[str, float | None] = {}
        self._note = "Asking the driver what the card supports…"
        self._form, self._text = VerticalGroup(), Paragraphs()
        self._which = ChoiceRow("GPUs", self._sets_of_gpus, "0123456789,-", str(gpu.index))
        left_s = locking.time_left(gpu)
        left = f"{math.ceil(left_s / 60)}m" if left_s else ""
        self._expiry = ChoiceRow("Expires", lambda: _EXPIRIES, "0123456789.smhd", left)
        self._preset_row = TextPanel(self._preset_lines)
        self._preset: str | None = None

    def fields(self) -> ComposeResult:
        yield from (self._form, self._text)

    def on_mount(self) -> None:
        self._locking.read_card(self._gpu, lambda card: self.call_later(self._offer, card), self._fail)

    async def _offer(self, card: Capabilities) -> None:
        gpu, held = self._holdings.current([self._gpu])[0], self._holdings.held(self._gpu)
        self._starts = {
            "clock": held.clock_max_mhz
            or (self._locking.presets.suggested(gpu, card.clocks_mhz) if card.clocks_mhz else None),
            "memory clock": held.memory_clock_mhz,
            "power limit": card.power_limit_w,
        }
        with self.app.batch_update():
            clock, *others = rows = [KnobRow(knob) for knob in knobs_of(card)]
            await self._form.mount_all([self._which, clock, self._preset_row, *others, self._expiry])
            self._knobs, self._note = rows, ""
            self._narrow_to_chosen()

    def _fail(self, error: GputopError) -> None:
        self.action_close()
        self.app.complain(error)

    # ---- Which GPUs ----

    def _sets_of_gpus(self) -> Choices:
        sets = {_THIS: [self._gpu], _JOB: self._job, _ALL: self._holdings.node.snapshot.gpus}
        return {name: ",".join(str(gpu.index) for gpu in gpus) for name, gpus in sets.items() if gpus}

    def _named(self) -> list[Gpu]:
        """The GPUs that the field names. Raises UsageError if it names none."""
        if not self._which.field.value:
            raise UsageError("Say which GPUs, as in 0 or 0,2-3.")
        return select_gpus(self._which.field.value, self._holdings.node.snapshot.gpus)

    def _chosen(self) -> list[Gpu]:
        """The GPUs to show: while the field is half typed, the one that the dialog opened on."""
        try:
            return self._named()
        except UsageError:
            return self._holdings.current([self._gpu])

    def _gpus(self) -> list[Gpu]:
        """A change is all or nothing, so one that does not answer would stop the rest."""
        chosen = self._chosen()
        return [gpu for gpu in chosen if gpu.uuid and not gpu.error] or chosen

    def _narrow_to_chosen(self) -> None:
        """Offers what every chosen card supports, of those that have been read so far."""
        if not self._knobs or self.closed:
            return
        cards = self._locking.cards
        read = [gpu for gpu in self._gpus() if gpu_key(gpu) in cards]
        first = next((gpu for gpu in read if gpu.index == self._gpu.index), read[0] if read else self._gpu)
        knobs = knobs_of(cards[gpu_key(first)])
        for gpu in read:
            theirs = knobs_of(cards[gpu_key(gpu)])
            knobs = [knob.shared_with(other, gpu) for knob, other in zip(knobs, theirs, strict=True)]
        for row, knob in zip(self._knobs, knobs, strict=True):
            row.offer(knob, self._starts[knob.name])
        if self._row is None:
            self.set_focus(next(iter(self._usable()), self._which).field)
        self.redraw()

    # ---- Rows ----

    def _usable(self) -> list[KnobRow]:
        return [row for row in self._knobs if not row.knob.impossible]

    def _rows(self) -> list[KnobRow | ChoiceRow]:
        return [self._which, *self._usable(), self._expiry] if self._knobs else []

    @property
    def _row(self) -> KnobRow | ChoiceRow | None:
        """The one that is being set."""
        return next((row for row in self._rows() if row.field is self.focused), None)

    def _presets(self) -> Choices:
        if not self._knobs or self._knobs[0].knob.impossible:
            return {}
        named = self._locking.presets.named(self._gpus(), self._knobs[0].knob.steps)
        return {f"{name} {mhz}": str(mhz) for name, mhz in named.items()}

    def _expiry_s(self) -> float | None:
        return parse_time(self._expiry.field.value) if self._expiry.field.value else None

    # ---- Text ----

    @on(events.DescendantFocus)
    def redraw(self) -> None:
        self.set_title(f"Clocks: {name_cards(self._gpus())}")
        self._text.show(self._lines(self.text_width))
        if self._knobs:
            self._preset_row.redraw()
            rows: list[KnobRow | ChoiceRow] = [self._which, *self._knobs, self._expiry]
            for row in rows:
                row.redraw()

    def _preset_lines(self, _: int) -> list[Line]:
        if not (presets := self._presets()):
            return [[]]
        return [
            [("  preset (p) ", theme.FAINT), *choice_line(presets, self._knobs[0].field.value, self._preset)]
        ]

    def _hint(self) -> str:
        row = self._row
        if isinstance(row, KnobRow):
            return row.knob.hint()
        if row is self._which:
            return "Or type any set of GPUs, such as 0,2-3."
        return "Or type a time, such as 90m." if row else ""

    def _lines(self, width: int) -> list[Line]:
        gpus = self._gpus()
        gpu = next((gpu for gpu in gpus if gpu.index == self._gpu.index), gpus[0])
        now = (
            f"GPU {gpu.index} now runs at {format_reading(gpu.clock_mhz, 'MHz')}, "
            f"memory {format_reading(gpu.memory_clock_mhz, 'MHz')}, {format_reading(gpu.power_w, 'W')}."
        )
        silent = [gpu for gpu in self._chosen() if gpu not in gpus]
        try:
            expiry_s = self._expiry_s()
        except UsageError:
            expiry_s = None
        lines = [
            *(wrap(self._note, width, theme.WARNING) or wrap(self._hint(), width, theme.FAINT)),
            [],
            *(wrap(self._why_it_may_not_hold(gpus), width, theme.WARNING) or wrap(now, width)),
            *wrap(f"It is {lock_sentence(gpu)}" if gpu.lock else "", width, theme.LOCKED),
            *wrap(
                f"Left out, for not answering: {name_gpus(silent)}." if silent else "", width, theme.WARNING
            ),
            *ending_lines(self._holdings, expiry_s, "Set an expiry.", width),
        ]
        room = self.app.size.height - _OWN_ROWS - len(lines)
        return [*lines, *affected_lines(self._holdings, gpus, width, room)]

    def _why_it_may_not_hold(self, gpus: Sequence[Gpu]) -> str:
        """A sentence if the clock in the field is above what a card is throttled to, and no lock says so."""
        asked = numbers_in(self._knobs[0].field.value) if self._knobs else ()
        for gpu in gpus:
            if not (asked and gpu.clock_mhz and is_working(gpu)) or (gpu.lock and gpu.lock.held_back):
                continue
            if asked[0] > gpu.clock_mhz and (cause := slowed_by(gpu)):
                return (
                    f"That may not hold: GPU {gpu.index} is {describe_throttle(cause)}, "
                    f"at {format_reading(gpu.clock_mhz, 'MHz')}."
                )
        return ""

    # ---- Keys ----

    @on(Input.Changed)
    def _field_changed(self, event: Input.Changed) -> None:
        self._note = ""
        if event.input is self._which.field:
            self._narrow_to_chosen()
            for gpu in self._gpus():  # the controller checks any that has not been read by the time of Enter
                if gpu_key(gpu) not in self._locking.cards:
                    self._locking.read_card(gpu, lambda _: self._narrow_to_chosen(), lambda _: None)
        self.redraw()

    def action_move(self, step: int) -> None:
        if row := self._row:
            rows = self._rows()
            self.set_focus(rows[(rows.index(row) + step) % len(rows)].field)

    def action_step(self, by: int) -> None:
        row, self._note = self._row, ""
        if isinstance(row, KnobRow):
            numbers = numbers_in(row.field.value) or [row.knob.steps[-1]]
            row.step_to("-".join(str(stepped(row.knob.steps, number, by)) for number in numbers))
        elif row:
            row.step(by)
        self.redraw()

    def action_next_preset(self) -> None:
        if presets := self._presets():
            clock, self._note = self._knobs[0], ""
            self._preset = next_choice(presets, name_of_value(presets, clock.field.value, self._preset), 1)
            clock.step_to(presets[self._preset])
            self.redraw()

    def action_toggle_all(self) -> None:
        self._toggle(_ALL)

    def action_toggle_job(self) -> None:
        if self._job:
            return self._toggle(_JOB)
        self._note = f"No job is known to run on GPU {self._gpu.index}."
        return self.redraw()

    def _toggle(self, name: str) -> None:
        if self._knobs:
            self._which.choose(_THIS if self._which.current == name else name)
            self.redraw()

    def action_confirm(self) -> None:
        if (row := self._row) is None:
            return
        try:
            self._named()
            gpus, expiry_s = self._gpus(), self._expiry_s()
            settings = self._settings(gpus)
        except (Refusal, UsageError) as error:
            self._note = str(error)
            row.field.select_all()
            self.redraw()
            return
        self.action_close()
        if settings.given():
            self._locking.change(gpus, settings, expiry_s or math.inf)
        else:
            self._locking.expire(gpus, expiry_s or math.inf)
            ends = f"in {format_time(expiry_s)}" if expiry_s else "when you quit"
            self.app.say(f"{name_gpus(gpus)} will be put back {ends}.")

    def _settings(self, gpus: Sequence[Gpu]) -> Settings:
        """What was touched, or else the setting in focus, or else the first if a GPU is not yet held."""
        rows = [row for row in self._usable() if row.touched and row.field.value]
        rows = rows or [row for row in self._usable() if row is self._row]
        if not rows and not all(map(self._holdings.is_ours, gpus)) and not (rows := self._usable()[:1]):
            raise Refusal(f"Nothing can be set on {name_gpus(gpus)}.", "unsupported")
        settings = UNCHANGED
        for row in rows:
            settings |= parse(row.knob, row.field.value)
        if obstacle := self._locking.obstacle(gpus):
            raise Refusal(obstacle, "held")
        for gpu in gpus:
            if card := self._locking.cards.get(gpu_key(gpu)):
                fit(settings, card, f"GPU {gpu.index}")
        return settings

    def action_restore(self) -> None:
        self.action_close()
        self._locking.restore(self._chosen())
