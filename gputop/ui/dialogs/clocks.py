"""The clock dialog: GPU clock, memory clock and power limit, for one GPU or all."""

from collections.abc import Sequence

from textual import events, on
from textual.app import ComposeResult
from textual.containers import VerticalGroup
from textual.widgets import Input

from gputop.control.settings import UNCHANGED, Capabilities, Refusal, Settings, fit, stepped
from gputop.errors import GputopError
from gputop.formatting.units import format_reading
from gputop.model import Gpu, gpu_key
from gputop.ui import keys, theme
from gputop.ui.dialogs.changes import PUT_BACK, affected_lines, name_cards, name_gpus
from gputop.ui.dialogs.dialog import Dialog, Paragraphs
from gputop.ui.dialogs.knobs import KnobRow, knobs_of, numbers_in, parse
from gputop.ui.lines import Line, wrap
from gputop.ui.locking import Locking, lock_sentence


class ClockDialog(Dialog):
    BINDINGS = keys.bindings(*keys.CLOCK_DIALOG, keys.CONFIRM._replace(footer="apply"))

    def __init__(self, locking: Locking, gpu: Gpu) -> None:
        super().__init__()
        self._locking, self._holdings, self._gpu = locking, locking.holdings, gpu
        self._rows: list[KnobRow] = []
        self._starts: dict[str, float | None] = {}
        self._all = False
        self._note = "Asking the driver what the card supports…"
        self._form, self._text = VerticalGroup(), Paragraphs()

    def fields(self) -> ComposeResult:
        yield from (self._form, self._text)

    def on_mount(self) -> None:
        self._locking.read_card(self._gpu, lambda card: self.call_later(self._offer, card), self._fail)

    async def _offer(self, card: Capabilities) -> None:
        gpu, held = self._holdings.current([self._gpu])[0], self._holdings.held(self._gpu)
        self._starts = {
            "clock": held.clock_max_mhz
            or (self._locking.suggested_clock(gpu, card) if card.clocks_mhz else None),
            "memory clock": held.memory_clock_mhz,
            "power limit": card.power_limit_w,
        }
        with self.app.batch_update():
            rows = [KnobRow(knob) for knob in knobs_of(card)]
            await self._form.mount_all(rows)
            self._rows, self._note = rows, ""
            self._narrow_to_chosen()

    def _narrow_to_chosen(self) -> None:
        """Offers what every chosen card supports, of those that have been read so far."""
        if not self._rows or self.closed:
            return
        cards = self._locking.cards
        knobs = knobs_of(cards[gpu_key(self._gpu)])
        for gpu in self._gpus():
            if card := cards.get(gpu_key(gpu)):
                knobs = [
                    knob.shared_with(theirs, gpu) for knob, theirs in zip(knobs, knobs_of(card), strict=True)
                ]
        for row, knob in zip(self._rows, knobs, strict=True):
            row.offer(knob, self._starts[knob.name])
        if self._row is None:
            self.set_focus(next((row.field for row in self._usable()), None))
        self.redraw()

    def _fail(self, error: GputopError) -> None:
        self.action_close()
        self.app.complain(error)

    def _usable(self) -> list[KnobRow]:
        return [row for row in self._rows if not row.knob.impossible]

    @property
    def _row(self) -> KnobRow | None:
        """The one that is being set."""
        return next((row for row in self._usable() if row.field is self.focused), None)

    def _chosen(self) -> list[Gpu]:
        return list(self._holdings.node.snapshot.gpus) if self._all else self._holdings.current([self._gpu])

    def _gpus(self) -> list[Gpu]:
        """A change is all or nothing, so one that does not answer would stop the rest."""
        answering = [gpu for gpu in self._chosen() if gpu.uuid and not gpu.error]
        return answering or self._holdings.current([self._gpu])

    @on(events.DescendantFocus)
    def redraw(self) -> None:
        self.set_title(f"Clocks: {name_cards(self._gpus())}")
        self._text.show(self._lines(self.text_width))
        for row in self._rows:
            row.redraw()

    def _lines(self, width: int) -> list[Line]:
        gpu = self._holdings.current([self._gpu])[0]
        now = (
            f"GPU {gpu.index} now runs at {format_reading(gpu.clock_mhz, 'MHz')}, "
            f"memory {format_reading(gpu.memory_clock_mhz, 'MHz')}, {format_reading(gpu.power_w, 'W')}."
        )
        hint = "Type a number, or a range of GPU clocks such as 900-1410." if self._row else ""
        gpus = self._gpus()
        silent = [gpu for gpu in self._chosen() if gpu not in gpus]
        return [
            *(wrap(self._note, width, theme.WARNING) or wrap(hint, width, theme.FAINT)),
            [],
            *wrap(now, width),
            *wrap(f"It is {lock_sentence(gpu)}" if gpu.lock else "", width, theme.LOCKED),
            *wrap(f"Left out, for not answering: {name_gpus(silent)}." * bool(silent), width, theme.WARNING),
            *affected_lines(gpus, self._holdings.user, width),
            *wrap(PUT_BACK, width, theme.FAINT),
        ]

    @on(Input.Changed)
    def _drop_note(self) -> None:
        self._note = ""
        self.redraw()

    def action_move(self, step: int) -> None:
        if row := self._row:
            usable = self._usable()
            self.set_focus(usable[(usable.index(row) + step) % len(usable)].field)

    def action_step(self, by: int) -> None:
        if row := self._row:
            numbers = numbers_in(row.field.value) or [row.knob.steps[-1]]
            row.step_to("-".join(str(stepped(row.knob.steps, number, by)) for number in numbers))
            self._drop_note()

    def action_toggle_all(self) -> None:
        self._all ^= True
        self._narrow_to_chosen()
        for gpu in self._gpus():  # the controller checks any that has not been read by the time of Enter
            if gpu_key(gpu) not in self._locking.cards:
                self._locking.read_card(gpu, lambda _: self._narrow_to_chosen(), lambda _: None)

    def action_confirm(self) -> None:
        """Applies the settings that were touched; with none, the one that is chosen."""
        if (chosen := self._row) is None:
            return
        touched = [row for row in self._usable() if row.touched and row.field.value]
        gpus, settings = self._gpus(), UNCHANGED
        try:
            for row in touched or [chosen]:
                settings |= parse(row.knob, row.field.value)
            self._check(gpus, settings)
        except Refusal as refusal:
            self._note = str(refusal)
            chosen.field.select_all()
            self.redraw()
            return
        self.action_close()
        self._locking.change(gpus, settings)

    def _check(self, gpus: Sequence[Gpu], settings: Settings) -> None:
        if obstacle := self._locking.obstacle(gpus):
            raise Refusal(obstacle, "held")
        for gpu in gpus:
            if card := self._locking.cards.get(gpu_key(gpu)):
                fit(settings, card, f"GPU {gpu.index}")

    def action_restore(self) -> None:
        self.action_close()
        self._locking.restore(self._chosen())
