"""The dashboard's side of a lock: ask, hand the request to the controller, and say what came of it."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from textual.timer import Timer

from gputop.control.client.interface import Control
from gputop.control.settings import UNCHANGED, Capabilities, Settings, describe_rounding, stepped
from gputop.errors import GputopError
from gputop.formatting.locks import describe, describe_lock
from gputop.model import Gpu, gpu_key, is_baseline
from gputop.ui import theme
from gputop.ui.clock_presets import ClockPresets
from gputop.ui.dialogs.changes import ChangeQuestion, name_gpus
from gputop.ui.dialogs.sudo import SudoQuestion, sudo_may_help, wants_password
from gputop.ui.holdings import Holdings
from gputop.vendors import why_unchangeable

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp


class _Expiry(NamedTuple):
    """When a lock is to be put back, and the timer that will do it."""

    at: float  # monotonic
    timer: Timer


class Locking:
    """What the lock keys do. An `expiry_s` of infinity is never, and None leaves the expiry as it is."""

    def __init__(self, app: "GputopApp", holdings: Holdings, control: Callable[[], Control]) -> None:
        self.holdings = holdings
        self.cards: dict[str, Capabilities] = {}  # those that `read_card` has read
        self._app, self._control = app, control
        self.presets = ClockPresets()
        self._expiries: dict[str, _Expiry] = {}

    def read_card(
        self, gpu: Gpu, done: Callable[[Capabilities], object], failed: Callable[[GputopError], object]
    ) -> None:
        def keep(card: Capabilities) -> None:
            self.cards[gpu_key(gpu)] = card
            done(card)

        if refusal := why_unchangeable([gpu]):
            failed(GputopError(refusal))
        elif gpu.asleep and gpu.uuid is None:
            failed(GputopError(f"GPU {gpu.index} is asleep. Start a job on it, or use gputop lock."))
        elif gpu.error or gpu.uuid is None:
            failed(GputopError(f"GPU {gpu.index} cannot be changed: {gpu.error or 'its UUID is unknown'}."))
        else:
            self._app.when_done(self._control().capabilities(gpu.uuid), keep, failed)

    def obstacle(self, gpus: Sequence[Gpu]) -> str | None:
        """Why the controller is sure to refuse, so that nobody types a yes or a password for nothing."""
        if refusal := why_unchangeable(gpus):
            return refusal
        for gpu in self.holdings.current(gpus):
            if gpu.lock is None or is_baseline(gpu.lock):
                continue
            if gpu.lock.status != "left_behind" and not self.holdings.is_ours(gpu):
                force = "" if gpu.lock.user == self.holdings.user else " --force"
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
                clock = self.presets.suggested(gpu, card.clocks_mhz)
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

    def change(self, gpus: Sequence[Gpu], settings: Settings, expiry_s: float | None = None) -> None:
        """Asks first if that would slow another user."""
        if self.holdings.needs_yes(gpus):
            apply = functools.partial(self._apply, expiry_s=expiry_s)
            shown_s = None if expiry_s == math.inf else expiry_s or self.time_left(gpus[0])
            self._app.push_screen(ChangeQuestion(self.holdings, gpus, apply, settings, shown_s))
        else:
            self._apply(gpus, settings, expiry_s)

    def _apply(
        self, gpus: Sequence[Gpu], settings: Settings, expiry_s: float | None = None, as_root: bool = False
    ) -> None:
        request, agreed_to = self.holdings.ask(gpus, settings), self.holdings.others(gpus)

        def done(held: dict[str, Settings]) -> None:
            self.holdings.confirm(held)
            self.presets.last_used = held[gpu_key(gpus[0])].clock_max_mhz or self.presets.last_used
            if expiry_s:
                self.expire(gpus, expiry_s)
            if self.holdings.answered(request):
                notes = dict.fromkeys(describe_rounding(settings, applied) for applied in held.values())
                self._app.say(" ".join(filter(None, notes)), theme.WARNING)

        def try_again() -> None:
            if self.holdings.others(gpus) <= agreed_to:
                self._apply(gpus, settings, expiry_s, as_root=True)
            else:
                self.change(gpus, settings, expiry_s)

        def failed(error: GputopError) -> None:
            is_newest = self.holdings.answered(request)
            if as_root or not sudo_may_help(error):
                self._app.complain(error)
            elif is_newest:
                self._through_sudo(error, try_again)

        self._app.say(f"Setting {name_gpus(gpus)} to {describe(settings)}…")
        self._app.when_done(self._control().apply(list(request), settings), done, failed)

    def _through_sudo(self, refusal: GputopError, try_again: Callable[[], None]) -> None:
        """The user has agreed to that already, so it asks again only if sudo wants a password."""
        control = self._control()

        def failed(error: GputopError) -> None:
            if wants_password(error):
                self._app.say("")
                self._app.push_screen(SudoQuestion(control, refusal, try_again))
            else:
                self._app.complain(error)

        self._app.in_background(lambda: control.use_sudo(prompt=False), lambda _: try_again(), failed)

    def restore(self, gpus: Sequence[Gpu], because: str = "") -> None:
        ours = [gpu for gpu in gpus if self.holdings.is_ours(gpu)]
        if not ours:
            return self._app.say(
                f"Nothing is held here on {name_gpus(gpus)}. For what was left, run `gputop unlock`."
            )
        request = self.holdings.ask(ours, None)

        def done(_: None) -> None:
            self.expire(ours, math.inf)
            self.holdings.confirm(dict.fromkeys(request, UNCHANGED))
            if self.holdings.answered(request):
                self._app.say(f"{name_gpus(ours)} unlocked{because}: back as found.", theme.GOOD)

        def failed(error: GputopError) -> None:
            self.holdings.answered(request)
            self.holdings.lose(request)  # the controller lets go even then
            self.expire(ours, math.inf)
            self._app.complain(error)

        self._app.say(f"Putting {name_gpus(ours)} back…")
        return self._app.when_done(self._control().restore(list(request)), done, failed)

    def lost(self, message: str) -> None:
        """The controller died, so nothing is held."""
        self.holdings.lose()
        while self._expiries:
            self._expiries.popitem()[1].timer.stop()
        self._app.complain(GputopError(message))

    # ---- Expiry ----

    def expire(self, gpus: Sequence[Gpu], seconds: float) -> None:
        """Has these GPUs put back after `seconds`, in place of any earlier expiry."""
        for gpu in gpus:
            if earlier := self._expiries.pop(gpu_key(gpu), None):
                earlier.timer.stop()
            if seconds != math.inf:
                timer = self._app.set_timer(seconds, functools.partial(self.restore, [gpu], " on expiry"))
                self._expiries[gpu_key(gpu)] = _Expiry(time.monotonic() + seconds, timer)

    def time_left(self, gpu: Gpu) -> float | None:
        expiry = self._expiries.get(gpu_key(gpu))
        return max(expiry.at - time.monotonic(), 1) if expiry else None
