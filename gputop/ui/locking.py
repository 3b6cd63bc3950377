"""The dashboard's side of a lock: ask, hand the request to the controller, and say what came of it."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gputop.control.interface import Control
from gputop.control.settings import (
    UNCHANGED,
    Capabilities,
    Refusal,
    Settings,
    describe_rounding,
    nearest,
    stepped,
)
from gputop.control.users import others_processes
from gputop.errors import GputopError
from gputop.lock_text import describe, describe_lock
from gputop.model import Gpu, Lock, Snapshot, changed, gpu_key
from gputop.ui import theme
from gputop.ui.dialogs.changes import ChangeQuestion, SudoQuestion, name_gpus
from gputop.ui.node import Node
from gputop.units import format_reading

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_WORKING_UTILISATION = 10
_UNLISTED = -1  # stands for the processes of a GPU that does not list them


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
    def __init__(self, app: "GputopApp", node: Node, control: Callable[[], Control]) -> None:
        self.node = node
        self.user: str | None = None  # until it is known, every process counts as another user's
        self._app, self._control = app, control
        self._held: dict[str, Settings] = {}
        self._asked: dict[str, Settings] = {}  # requests on their way, so that quick steps add up
        self._cards: dict[str, Capabilities] = {}
        self._accepted: set[tuple[str | None, int]] = set()
        self._last_clock: int | None = None
        self._confirmed: dict[str, tuple[Lock | None, float]] = {}

    def current(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """The same GPUs as they are now, even while the picture is paused."""
        return [self.node.gpu(gpu_key(gpu)) or gpu for gpu in gpus]

    def held(self, gpu: Gpu) -> Settings:
        """What this dashboard holds on it."""
        lock = self.current([gpu])[0].lock
        return self._held.get(gpu_key(gpu), UNCHANGED) if lock and lock.status == "held" else UNCHANGED

    def strangers(self, gpus: Sequence[Gpu]) -> set[tuple[str | None, int]]:
        """Other users' processes that the user has not yet agreed to slow."""
        found: set[tuple[str | None, int]] = set()
        for gpu in self.current(gpus):
            found.update((gpu.uuid, process.pid) for process in others_processes(gpu, self.user or ""))
            if not gpu.processes_listed:
                found.add((gpu.uuid, _UNLISTED))
        return found - self._accepted

    def accept_strangers(self, gpus: Sequence[Gpu]) -> None:
        self._accepted |= self.strangers(gpus)

    def with_confirmed(self, snapshot: Snapshot) -> Snapshot:
        """A snapshot taken before the controller answered gets its answer."""
        self._confirmed = {uuid: news for uuid, news in self._confirmed.items() if snapshot.time < news[1]}
        return self._patched(snapshot)

    def _patched(self, snapshot: Snapshot) -> Snapshot:
        if not self._confirmed:
            return snapshot
        news = self._confirmed
        gpus = (changed(gpu, lock=news[gpu.uuid][0]) if gpu.uuid in news else gpu for gpu in snapshot.gpus)
        return changed(snapshot, gpus=tuple(gpus))

    def read_card(
        self, gpu: Gpu, done: Callable[[Capabilities], object], failed: Callable[[GputopError], object]
    ) -> None:
        def keep(card: Capabilities) -> None:
            self._cards[gpu_key(gpu)] = card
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

    # ---- Keys ----

    def toggle(self, gpu: Gpu) -> None:
        gpu = self.current([gpu])[0]
        if self.held(gpu) != UNCHANGED or gpu_key(gpu) in self._asked:
            return self.restore([gpu])
        if gpu.lock and gpu.lock.status == "held":
            return self._app.say(
                f"GPU {gpu.index} is {lock_sentence(gpu)} Only its holder can change it.", theme.WARNING
            )
        question = ChangeQuestion(self, [gpu])

        def failed(error: GputopError) -> None:
            question.close()
            self._app.complain(error)

        def offer(card: Capabilities) -> None:
            if card.no_clock or not card.clocks_mhz:
                failed(GputopError(f"The clock of GPU {gpu.index} cannot be locked: {card.no_clock}."))
            else:
                clock = self.suggested_clock(gpu, card)
                question.offer(Settings(clock, clock))

        self._app.open_view(question)
        return self.read_card(gpu, offer, failed)

    def step(self, gpu: Gpu, by: int) -> None:
        key = gpu_key(gpu)
        now = self.held(gpu) | self._asked.get(key, UNCHANGED)
        if now.clock_min_mhz is None or now.clock_max_mhz is None:
            self._app.say(f"+ and - step a clock that you have locked. Lock GPU {gpu.index} with L first.")
        elif key not in self._cards:  # it was locked along with another GPU
            self.read_card(gpu, lambda _: self.step(gpu, by), self._app.complain)
        else:
            steps = self._cards[key].clocks_mhz
            self.change(
                [gpu], Settings(stepped(steps, now.clock_min_mhz, by), stepped(steps, now.clock_max_mhz, by))
            )

    def change(self, gpus: Sequence[Gpu], settings: Settings) -> None:
        """Asks first if that would slow another user."""
        if self.strangers(gpus):
            self._app.open_view(ChangeQuestion(self, gpus, settings))
        else:
            self.apply(gpus, settings)

    # ---- Requests ----

    def apply(self, gpus: Sequence[Gpu], settings: Settings, may_offer_sudo: bool = True) -> None:
        uuids = [gpu_key(gpu) for gpu in gpus]
        if silent := [gpu for gpu in gpus if gpu.uuid is None]:
            return self._app.say(f"Nothing was changed: {name_gpus(silent)} has never answered.", theme.ALARM)
        self._asked.update(dict.fromkeys(uuids, settings))

        def forget_request() -> None:
            self._asked = {uuid: asked for uuid, asked in self._asked.items() if asked is not settings}

        def done(held: dict[str, Settings]) -> None:
            superseded = self._asked.get(uuids[0]) is not settings
            forget_request()
            self._confirm(held)
            applied = held.get(uuids[0], settings)
            self._last_clock = applied.clock_max_mhz or self._last_clock
            self._app.say("" if superseded else describe_rounding(settings, applied) or "", theme.WARNING)

        def failed(error: GputopError) -> None:
            forget_request()
            if (
                may_offer_sudo
                and isinstance(error, Refusal)
                and error.cause == "permission"
                and _sudo_may_help()
            ):
                self._app.say("")
                self._app.open_view(
                    SudoQuestion(error, lambda: self._sudo(lambda: self.apply(gpus, settings, False)))
                )
            else:
                self._app.complain(error)

        self._app.say(f"Setting {name_gpus(gpus)} to {describe(settings)}…")
        return self._app.when_done(self._control().apply(uuids, settings), done, failed)

    def restore(self, gpus: Sequence[Gpu]) -> None:
        ours = [gpu for gpu in gpus if self.held(gpu) != UNCHANGED or gpu_key(gpu) in self._asked]
        uuids = [gpu_key(gpu) for gpu in ours]
        if not ours:
            return self._app.say(
                f"Nothing is held here on {name_gpus(gpus)}. For what was left, run `gputop unlock`."
            )

        def done(_: None) -> None:
            self._confirm(dict.fromkeys(uuids, UNCHANGED))
            self._accepted = {(uuid, pid) for uuid, pid in self._accepted if uuid not in uuids}
            self._app.say(f"{name_gpus(ours)} unlocked: back as found.", theme.GOOD)

        self._app.say(f"Putting {name_gpus(ours)} back…")
        return self._app.when_done(self._control().restore(uuids), done)

    def lost(self, story: str) -> None:
        """The controller died, so nothing is held."""
        self._held, self._confirmed, self._accepted = {}, {}, set()
        self._app.complain(GputopError(story))

    def _confirm(self, held: dict[str, Settings]) -> None:
        snapshot = self.node.snapshot
        # The next snapshot may have been begun before the change; the one after it cannot have been.
        trust_until = snapshot.time + 1.5 * (snapshot.interval_s or 1)
        for uuid, settings in held.items():
            lock = Lock("held", self.user, os.getpid(), **settings.given()) if settings.given() else None
            self._held[uuid], self._confirmed[uuid] = settings, (lock, trust_until)
        self.node.snapshot = self._patched(snapshot)

    def _sudo(self, then: Callable[[], None]) -> None:
        control = self._control()

        def with_password(error: GputopError) -> None:
            if not isinstance(error, Refusal) or error.cause != "password":
                return self._app.complain(error)
            with self._app.handing_over():
                print("gputop: starting the controller through sudo. Ctrl-C cancels.", file=sys.stderr)
                try:
                    control.use_sudo(prompt=True)
                except GputopError as refusal:
                    return self._app.complain(refusal)
            return then()

        self._app.say("Asking sudo…")
        self._app.in_background(lambda: control.use_sudo(prompt=False), lambda _: then(), with_password)


def _sudo_may_help() -> bool:
    return os.geteuid() != 0 and shutil.which("sudo") is not None
