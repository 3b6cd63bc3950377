"""Takes GPUs for `lock` and `run`, holds their settings, and says whether those held."""

import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace

from gputop.commands.shared.consent import confirm_others, with_privilege
from gputop.commands.shared.lock_flags import asked_settings
from gputop.commands.shared.stopping import on_stop
from gputop.commands.shared.targets import gpus_to_lock
from gputop.control.client.controller import ControllerClient
from gputop.control.settings import Capabilities, Refusal, Settings, describe_rounding, fit
from gputop.control.users import caller
from gputop.errors import GputopError, UsageError
from gputop.formatting.locks import describe
from gputop.formatting.terminal import warn
from gputop.measuring.lock_monitor import monitoring
from gputop.measuring.lock_proof import ENOUGH, LockProof, proving

STOPS = (signal.SIGTERM, signal.SIGHUP)


class HeldGpus:
    """A context manager that changes the GPUs which the flags name, and puts them back at its end.

    `args` has the flags of `add_lock_flags`, and `gpu`, `vendor`, `sudo`, `force` and `command`.
    """

    def __init__(self, args: argparse.Namespace, *, keep: bool = False) -> None:
        self.lost = threading.Event()  # the settings ended early, and the user has been told why
        self.proofs: list[LockProof] = []
        self.gpus = gpus_to_lock(args)
        self.cards: dict[str, Capabilities] = {}  # by UUID, as `held` is
        self.held: dict[str, Settings] = {}
        self._args, self._keep = args, keep
        self._indexes = {gpu.uuid or "": gpu.index for gpu in self.gpus}
        self._problems: list[str] = []

    def __enter__(self) -> "HeldGpus":
        on_stop(lambda number, _: sys.exit(128 + number), STOPS)  # through __exit__, which reports
        self._controller = ControllerClient(on_lost=self._lose)
        try:
            self._apply()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._problems = self._controller.close()
        for problem in self._problems:
            warn(problem)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notices if the settings are cleared. Around a command, it also fills `proofs`."""
        measured = self.held if self._args.command else {}
        with monitoring(self.held, self._note_cleared), proving(measured, self._indexes) as self.proofs:
            yield

    def conclude(self, status: int) -> None:
        """Says whether the clocks held. Raises GputopError if a `status` of 0 must not stand."""
        for proof in self.proofs:
            warn(proof.sentence())
        if status:
            return
        if self._problems or self.lost.is_set():
            raise GputopError(
                "the settings did not hold from start to end, or are not all back as they were."
            )
        if not self._args.strict:
            return
        if not any(proof.totals.locked_work for proof in self.proofs):
            raise GputopError("--strict needs work to judge the lock by. Check --gpu, or give it more work.")
        if failed := [proof for proof in self.proofs if not proof.held]:
            lows = [proof.totals.missed.low for proof in failed if proof.cause]
            remedy = f"Lock a lower clock, such as {min(lows):.0f} MHz." if lows else "See `gputop status`."
            raise GputopError(
                f"the clock was not seen to hold for {ENOUGH:.0%} of the work (--strict). {remedy}"
            )

    def _apply(self) -> None:
        """Checks the values, asks for consent, and sets them.

        A bad value is refused before any question is asked.
        """
        controller, args = self._controller, self._args
        readings = {uuid: controller.capabilities(uuid) for uuid in self._indexes}
        self.cards = {uuid: reading.result() for uuid, reading in readings.items()}
        asked = {uuid: self._checked(card, self._indexes[uuid]) for uuid, card in self.cards.items()}
        confirm_others(self.gpus, force=args.force)
        self.held = with_privilege(
            controller, lambda: controller.apply_each(asked, keep=self._keep).result(), sudo=args.sudo
        )
        for note in dict.fromkeys(describe_rounding(asked[uuid], self.held[uuid]) for uuid in asked):
            if note:
                warn(note)
        if not self._keep:
            for uuid, settings in self.held.items():
                warn(f"GPU {self._indexes[uuid]} is held at {describe(settings)}.")
        if args.command and caller().uid != os.geteuid():
            warn("under sudo, the command runs as root. To run it as yourself, use gputop's --sudo instead.")

    def _checked(self, card: Capabilities, index: int) -> Settings:
        asked = asked_settings(self._args, card)
        sets_baseline = self._keep and os.geteuid() == 0
        try:
            fit(asked, replace(card, baseline_w=None) if sets_baseline else card, f"GPU {index}")
        except Refusal as refusal:
            raise (UsageError if refusal.cause == "value" else GputopError)(str(refusal)) from None
        return asked

    def _lose(self, message: str) -> None:
        warn(message)
        self.lost.set()

    def _note_cleared(self, message: str) -> None:
        if not self.lost.is_set():  # or we have said why already
            self._lose(message)
