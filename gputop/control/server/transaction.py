"""Changes one GPU and puts it back, with the journal always a step ahead of the driver."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gputop.control.journal import JournalEntry
from gputop.control.reader import UnclearFailure
from gputop.control.server.journal_lock import JournalLock
from gputop.control.server.writer import SettingsWriter
from gputop.control.settings import KNOBS, UNCHANGED, Refusal, Settings, fit
from gputop.control.users import User
from gputop.formatting.locks import describe

_POWER = "power limit"
_SAME_WITHIN_W = 1  # a card may round its limit


class GpuTransaction:
    """The changes that this controller has made to one GPU. It is not thread-safe.

    A change is `prepare` and `change`, and then perhaps `undo` or `keep`. The site's baseline is set apart
    when the GPU is taken, so that only `keep` by root, and `unlock`, can change it.
    """

    def __init__(self, uuid: str, user: User, pid: int, owner_is_root: bool) -> None:
        self.uuid = self.name = uuid
        self._owner_is_root = owner_is_root
        self._blank = JournalEntry(uuid, user.uid, user.name, pid, 0, UNCHANGED)
        self._entry = self._inherited = self._blank
        self._opened: SettingsWriter | None = None
        self._journal: JournalLock | None = None
        self._wanted = UNCHANGED
        self._before: JournalEntry | None = None

    @property
    def maybe_in_force(self) -> Settings:
        """The settings of ours that may be in force. Any thread may read this."""
        return self._entry.possible

    def check(self) -> None:
        """Raises what `prepare` would, as far as can be known without a change."""
        if self._journal is None:
            with self._take_gpu():
                self._inherit()
                self._refuse_kept(self._entry.above_baseline(), may_take_own=False)

    def prepare(self, settings: Settings, keep: bool) -> None:
        """Checks the values, and takes the GPU."""
        self._before = None
        card = self._card().capabilities()
        self._wanted = fit(settings, card, self.name)
        if self._journal is None:
            with self._take_gpu() as stay:
                self._inherit()
                self._entry = self._entry.above_baseline()
                self._refuse_kept(self._entry, may_take_own=keep)
                if not self._entry.kept:
                    self._put_back(KNOBS)  # or what was left behind would pass for what we found
                    self._entry = replace(self._blank, returns_to=self._entry.returns_to)
                stay.pop_all()
        self._before = self._entry
        if (site := self._entry.returns_to) and not (keep and self._owner_is_root):
            fit(settings, replace(card, baseline_w=site.power_limit_w), self.name)

    def change(self) -> Settings:
        entry = self._entry
        if self._wanted.power_limit_w is not None and entry.possible.power_limit_w is None:
            entry = replace(entry, found_power_limit_w=self._card().power_limit())
        if entry.kept or not entry.since:
            entry = replace(entry, pid=self._blank.pid, since=time.time())
        self._set(entry, self._wanted)
        return self._entry.settings

    def undo(self) -> None:
        """Returns to how things stood at `prepare`."""
        before, self._before = self._before, None
        if before is None or self._journal is None:
            return
        self._entry = replace(self._entry, kept=before.kept)
        now, then = self._entry.possible, before.settings
        try:
            self._put_back(knob for knob in now.knobs() if knob not in then.knobs())
            if moved := [knob for knob in then.knobs() if then.only([knob]) != now.only([knob])]:
                self._set(self._entry, then.only(moved))
            if before.kept:  # to the letter, with the baseline as a part of it if it was
                self._write(self._inherited)
        finally:
            self._show_pending()
            if before.kept or not self._entry.possible.given():
                self._leave()

    def keep(self) -> None:
        """Marks the settings as left on purpose, so that `restore` only gives up the GPU."""
        entry, site = replace(self._entry, kept=True), self._entry.returns_to
        adds_to_own = site is not None and site.uid == entry.uid and entry.settings.power_limit_w is None
        is_sites = self._owner_is_root and (self._wanted.power_limit_w is not None or adds_to_own)
        self._locked_journal().write(entry.as_baseline() if is_sites else entry)
        self._entry = entry

    def restore(self) -> list[str]:
        """Puts back what we hold, and lets go even if that fails. Returns what it chose to leave."""
        if self._journal is None:
            return []
        try:
            return [] if self._entry.kept else self._put_back(KNOBS)
        finally:
            self._leave()

    def unlock(self, clear: bool, force: bool) -> list[str]:
        """Restores what has no holder. `clear` also unlocks clocks that the journal knows nothing of.

        A lock that stands on the site's baseline returns to it. The baseline itself goes only for the user
        who kept it, or with `force`.
        """
        with self._take_gpu():
            self._inherit(distrust_ok=clear)
            if not force:
                if self._entry.uid != self._blank.uid:
                    self._entry = self._entry.above_baseline()
                self._refuse_kept(self._entry, may_take_own=True)
            known = self._entry.possible.knobs()
            try:
                notes = self._put_back(known)
            except Refusal as refusal:
                if not (clear and refusal.cause == "value"):  # a limit that the card can never take
                    raise
                notes = [str(refusal)]
            if clear:
                self._clear(knob for knob in KNOBS if knob != _POWER and knob not in known)
            self._record_no_lock()
            return notes

    def clean_up_after(self, user: str) -> list[str]:
        """Restores what was left behind, or kept by `user`, as far as the site's baseline."""
        with self._take_gpu():
            self._inherit()
            self._entry = self._entry.above_baseline()
            if self._entry.user != user:
                self._refuse_kept(self._entry, may_take_own=False)
            return self._put_back(KNOBS)

    def _card(self) -> SettingsWriter:
        if self._opened is None:
            self._opened = SettingsWriter(self.uuid)
            self.name = self._opened.name
        return self._opened

    def _locked_journal(self) -> JournalLock:
        assert self._journal
        return self._journal

    @contextlib.contextmanager
    def _take_gpu(self) -> Iterator[contextlib.ExitStack]:
        """Locks the GPU's journal, and releases it at the end unless the stack is emptied."""
        if self._journal:
            raise Refusal(f"{self.name} is held by this very process.", "held")
        self._journal = JournalLock(self.uuid, self._card().name)
        with contextlib.ExitStack() as stack:
            stack.callback(self._leave)
            yield stack

    def _leave(self) -> None:
        self._locked_journal().release()
        self._journal, self._entry = None, self._blank

    def _inherit(self, distrust_ok: bool = False) -> None:
        """Takes on what an earlier controller kept or left behind."""
        file = self._locked_journal().read()
        if file and file.held:  # its guard file was removed, but it lives
            raise Refusal(f"{self.name} is held by another process. Wait until it ends.", "held")
        if file and file.problem and not distrust_ok:
            raise Refusal(
                f"{self.name} may be locked: {file.problem}. "
                f"`gputop unlock --gpu {self._card().index}` unlocks its clocks and removes the file."
            )
        self._entry = self._inherited = (file and file.entry) or self._blank

    def _refuse_kept(self, entry: JournalEntry, may_take_own: bool) -> None:
        if entry.kept and not (may_take_own and entry.uid == self._blank.uid):
            force = "" if entry.uid == self._blank.uid else " --force"
            raise Refusal(
                f"{self.name} is at {describe(entry.possible)}, kept by {entry.user}. "
                f"To end that, run `gputop unlock --gpu {self._card().index}{force}`.",
                "held",
            )

    def _set(self, entry: JournalEntry, settings: Settings) -> None:
        """Writes the journal and then sets. A value whose call failed unclearly stays pending."""
        unclear = entry.pending
        self._write(replace(entry, pending=unclear | settings))
        try:
            for knob in settings.knobs():
                try:
                    self._card().set(knob, settings)
                except UnclearFailure:
                    unclear = settings.only([knob]) | unclear
                    raise
                unclear = unclear.without(knob)
                self._entry = replace(self._entry, settings=self._entry.settings | settings.only([knob]))
        finally:
            self._entry = replace(self._entry, pending=unclear)
            self._bring_journal_up_to_date()

    def _show_pending(self) -> None:
        """Records as set what could not be undone, since readers skip a holder's pending values."""
        if (shown := self._entry.pending | self._entry.settings) != self._entry.settings:
            self._entry = replace(self._entry, settings=shown)
            self._bring_journal_up_to_date()

    def _put_back(self, knobs: Iterable[str]) -> list[str]:
        """Restores each of these knobs that we changed, and then raises the first failure."""
        notes, failures, start = [], [], self._entry
        for knob in (knob for knob in knobs if knob in start.possible.knobs()):
            try:
                if knob == _POWER:
                    notes += self._put_back_power_limit()
                elif knob in start.settings.knobs():
                    self._card().unlock(knob)
                else:  # it was only asked for, perhaps of a card that cannot lock
                    self._clear([knob])
            except Refusal as refusal:
                failures.append(refusal)
            else:
                settings, pending = self._entry.settings.without(knob), self._entry.pending.without(knob)
                self._entry = replace(self._entry, settings=settings, pending=pending)
        if self._entry != start:
            self._bring_journal_up_to_date()
        if failures:
            left = f"{self.name} is still at {describe(self._entry.possible)}"
            raise Refusal(f"{left}: {failures[0]}", failures[0].cause)
        return notes

    def _put_back_power_limit(self) -> list[str]:
        card, entry = self._card(), self._entry
        now, found = card.power_limit(), Settings(power_limit_w=entry.found_power_limit_w)
        if now == found.power_limit_w:
            return []
        # The default comes from a reset. Any other limit was somebody's choice, and a later one than ours.
        expected = (entry.settings.power_limit_w, entry.pending.power_limit_w, card.default_power_limit())
        if now and not any(watts and abs(now - watts) <= _SAME_WITHIN_W for watts in expected):
            return [f"something else has set the power limit of {self.name} to {now:g} W, so that stays."]
        card.set(_POWER, fit(found, card.capabilities(), self.name))
        return []

    def _clear(self, knobs: Iterable[str]) -> None:
        for knob in knobs:
            try:
                self._card().unlock(knob)
            except Refusal as refusal:
                if refusal.cause != "unsupported":  # then nobody has locked it
                    raise

    def _write(self, entry: JournalEntry) -> None:
        self._locked_journal().write(entry)
        self._entry = entry

    def _bring_journal_up_to_date(self) -> None:
        with contextlib.suppress(Refusal):  # the version that stays claims more than is true, which is safe
            if self._entry.possible.given():
                self._write(self._entry)
            else:
                self._record_no_lock()

    def _record_no_lock(self) -> None:
        if site := self._entry.returns_to:
            self._locked_journal().write(site.entry(self.uuid))
        else:
            self._locked_journal().erase()
