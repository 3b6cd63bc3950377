"""The dashboard's side of a lock: ask, hand the request to the controller, and say what came of it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gputop.control.client.interface import Control
from gputop.control.settings import UNCHANGED, Capabilities, Settings, describe_rounding, nearest, stepped
from gputop.errors import GputopError
from gputop.formatting.locks import describe, describe_lock
from gputop.formatting.units import format_reading
from gputop.model import Gpu, gpu_key
from gputop.ui import theme
from gputop.ui.dialogs.changes import ChangeQuestion, name_gpus
from gputop.ui.dialogs.sudo import SudoQuestion, sudo_may_help
from gputop.ui.holdings import Holdings

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_WORKING_UTILISATION = 10


def lock_sentence(gpu: Gpu, ours: bool = False) -> str:
    """What follows `GPU 1` or `It is`: the settings asked for, beside the clock that it runs at."""
    lock = gpu.lock
    assert lock
    text = f"locked at {describe(lock) if ours else describe_lock(lock)}"
    if lock.problem:
        return f"{text}, but the lock is in doubt: {lock.problem.rstrip('.')}."
    if lock.status == "left_behind":
        return f"{text}. `gputop unlock` restores it."
    runs = f"; runs at {format_reading(gpu.clock_mhz, 'MHz')}" if gpu.clock_mhz else ""
    return f"{text}{runs}." + " It unlocks when you quit." * ours


class Locking:
    def __init__(self, app: "GputopApp", holdings: Holdings, control: Callable[[], Control]) -> None:
        self.holdings = holdings
        self.cards: dict[str, Capabilities] = {}  # those that `read_card` has read
        self._app, self._control = app, control
        self._last_clock: int | None = None

    def read_card(
        self, gpu: Gpu, done: Callable[[Capabilities], object], failed: Callable[[GputopError], object]
    ) -> None:
        def keep(card: Capabilities) -> None:
            self.cards[gpu_key(gpu)] = card
            done(card)

        if gpu.error or gpu.uuid is None:
            failed(GputopError(f"GPU {gpu.index} cannot be changed: {gpu.error or 'its UUID is unknown'}."))
        else:
            self._app.when_done(self._control().capabilities(gpu.uuid), keep, failed)

    def suggested_clock(self, gpu: Gpu, card: Capabilities) -> int:
        working = (gpu.utilization or 0) >= _WORKING_UTILISATION
        return nearest(
            card.clocks_mhz, self._last_clock or (working and gpu.clock_mhz) or card.clocks_mhz[-1]
        )

    def obstacle(self, gpus: Sequence[Gpu]) -> str | None:
        """Why the controller is sure to refuse, so that nobody types a yes or a password for nothing."""
        for gpu in self.holdings.current(gpus):
            if gpu.lock and gpu.lock.status != "left_behind" and not self.holdings.is_ours(gpu):
                force = " --force" * (gpu.lock.user != self.holdings.user)
                remedy = f"To end that, run `gputop unlock --gpu {gpu.index}{force}`."
                return f"GPU {gpu.index} is locked at {describe_lock(gpu.lock)}. " + (
                    remedy if gpu.lock.status == "kept" else "Only its holder can change it."
                )
        return None

    # ---- Keys ----

    def toggle(self, gpu: Gpu) -> None:
        gpu = self.holdings.current([gpu])[0]
        if self.holdings.wanted(gpu).given():
            return self.restore([gpu])
        if obstacle := self.obstacle([gpu]):
            return self._app.say(obstacle, theme.WARNING)
        question = ChangeQuestion(self.holdings, [gpu], self._apply)

        def failed(error: GputopError) -> None:
            question.action_close()
            self._app.complain(error)

        def offer(card: Capabilities) -> None:
            if card.no_clock:
                failed(GputopError(f"The clock of GPU {gpu.index} cannot be locked: {card.no_clock}."))
            else:
                clock = self.suggested_clock(gpu, card)
                question.offer(Settings(clock, clock))

        self._app.push_screen(question)
        return self.read_card(gpu, offer, failed)

    def step(self, gpu: Gpu, by: int) -> None:
        now = self.holdings.wanted(gpu)
        if now.clock_min_mhz is None or now.clock_max_mhz is None:
            self._app.say(f"+ and - step a clock that you have locked. Lock GPU {gpu.index} with L first.")
        elif card := self.cards.get(gpu_key(gpu)):
            low, high = (stepped(card.clocks_mhz, end, by) for end in (now.clock_min_mhz, now.clock_max_mhz))
            self.change([gpu], Settings(low, high))
        else:  # it was locked along with another GPU
            self.read_card(gpu, lambda _: self.step(gpu, by), self._app.complain)

    # ---- Requests ----

    def change(self, gpus: Sequence[Gpu], settings: Settings) -> None:
        """Asks first if that would slow another user."""
        if self.holdings.needs_yes(gpus):
            self._app.push_screen(ChangeQuestion(self.holdings, gpus, self._apply, settings))
        else:
            self._apply(gpus, settings)

    def _apply(self, gpus: Sequence[Gpu], settings: Settings) -> None:
        request, agreed_to = self.holdings.ask(gpus, settings), self.holdings.others(gpus)

        def done(held: dict[str, Settings]) -> None:
            self.holdings.confirm(held)
            self._last_clock = held[gpu_key(gpus[0])].clock_max_mhz or self._last_clock
            if self.holdings.answered(request):
                notes = dict.fromkeys(describe_rounding(settings, applied) for applied in held.values())
                self._app.say(" ".join(filter(None, notes)), theme.WARNING)

        def try_again() -> None:
            (self._apply if self.holdings.others(gpus) <= agreed_to else self.change)(gpus, settings)

        def failed(error: GputopError) -> None:
            is_newest = self.holdings.answered(request)
            if not sudo_may_help(error):
                self._app.complain(error)
            elif is_newest:
                self._app.say("")
                self._app.push_screen(SudoQuestion(self._control(), error, try_again))

        self._app.say(f"Setting {name_gpus(gpus)} to {describe(settings)}…")
        self._app.when_done(self._control().apply(list(request), settings), done, failed)

    def restore(self, gpus: Sequence[Gpu]) -> None:
        ours = [gpu for gpu in gpus if self.holdings.is_ours(gpu)]
        if not ours:
            return self._app.say(
                f"Nothing is held here on {name_gpus(gpus)}. For what was left, run `gputop unlock`."
            )
        request = self.holdings.ask(ours, None)

        def done(_: None) -> None:
            self.holdings.confirm(dict.fromkeys(request, UNCHANGED))
            if self.holdings.answered(request):
                self._app.say(f"{name_gpus(ours)} unlocked: back as found.", theme.GOOD)

        def failed(error: GputopError) -> None:
            self.holdings.answered(request)
            self.holdings.lose(request)  # the controller lets go even then
            self._app.complain(error)

        self._app.say(f"Putting {name_gpus(ours)} back…")
        return self._app.when_done(self._control().restore(list(request)), done, failed)

    def lost(self, story: str) -> None:
        """The controller died, so nothing is held."""
        self.holdings.lose()
        self._app.complain(GputopError(story))
