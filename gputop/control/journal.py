"""The lock journal: one file a GPU, saying what gputop found there and what it set.

This is the format and the reading side, which needs no privilege. `server.journal_lock` writes it.
"""

import json
import os
import re
import stat
import struct
import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gputop.codec import from_plain, to_plain
from gputop.control.settings import UNCHANGED, Settings, settings_from_plain
from gputop.model import Lock

VERSION = 1
FOLDER_VARIABLE = "GPUTOP_RUNTIME_DIR"
SUFFIX = ".json"
UUID = re.compile(r"GPU-[0-9A-Za-z-]{1,80}")
_DEFAULT_FOLDER = "/run/gputop"
_MAX_BYTES = 16384
_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid
_TRIES = 5


@dataclass(frozen=True)
class Baseline:
    """The site's power limit while another lock stands on it: what the file says again afterwards."""

    uid: int
    user: str
    pid: int
    since: float
    power_limit_w: float
    found_power_limit_w: float

    def entry(self, uuid: str) -> "JournalEntry":
        return JournalEntry(
            uuid,
            self.uid,
            self.user,
            self.pid,
            self.since,
            Settings(power_limit_w=self.power_limit_w),
            found_power_limit_w=self.found_power_limit_w,
            kept=True,
            baseline=True,
        )


@dataclass(frozen=True)
class JournalEntry:
    """The contents of one GPU's file. The fields are its keys, which may be added to but never changed."""

    uuid: str
    uid: int
    user: str
    pid: int
    since: float
    settings: Settings  # what the driver has accepted
    pending: Settings = UNCHANGED  # what it was about to be asked for, and may have accepted
    found_power_limit_w: float | None = None
    kept: bool = False
    baseline: bool = False  # its power limit was kept by a gputop that itself ran as root
    returns_to: Baseline | None = None

    @property
    def possible(self) -> Settings:
        """Everything that may be in force."""
        return self.settings | self.pending

    def above_baseline(self) -> "JournalEntry":
        """The same state with the site's limit set apart in `returns_to`, where putting back leaves it."""
        watts, found = self.settings.power_limit_w, self.found_power_limit_w
        if not (self.baseline and watts and found):
            return self
        rest = self.settings.without("power limit")
        return replace(
            self,
            settings=rest,
            found_power_limit_w=None,
            kept=bool(rest.given()),
            baseline=False,
            returns_to=Baseline(self.uid, self.user, self.pid, self.since, watts, found),
        )

    def as_baseline(self) -> "JournalEntry":
        """The reverse: this entry's power limit, or else the one that it returns to, is the site's."""
        entry = replace(self, kept=True, baseline=True, returns_to=None)
        if old := self.returns_to:
            settings = Settings(power_limit_w=old.power_limit_w) | self.settings
            return replace(entry, settings=settings, found_power_limit_w=old.found_power_limit_w)
        return entry


class JournalFile(NamedTuple):
    """A GPU's file as it was read, and whether a controller holds it. One with a `problem` is not obeyed."""

    entry: JournalEntry | None
    held: bool = False
    problem: str | None = None


def folder() -> str:
    return os.path.abspath(os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER)


def encode(entry: JournalEntry) -> bytes:
    return json.dumps({"version": VERSION, **to_plain(entry)}).encode() + b"\n"


def whole_file(lock_type: int) -> bytes:
    """The argument of an `F_OFD_` call that covers a whole file."""
    return _FLOCK.pack(lock_type, os.SEEK_SET, 0, 0, 0)


def read_locks() -> dict[str, Lock]:
    """Every GPU in the journal, by UUID. Never raises, and never waits for a holder."""
    if sys.platform != "linux":
        return {}
    try:
        place = folder()
        names = os.listdir(place)
    except OSError:
        return {}
    uuids = (name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX))
    files = ((uuid, read(place, uuid)) for uuid in uuids if UUID.fullmatch(uuid))
    return {uuid: lock for uuid, file in files if file and (lock := as_lock(file))}


def obstacle() -> str | None:
    """Why no lock can be seen, though one may be held: a file has taken the folder's place."""
    return f"the journal's folder {folder()!r} is a file. Remove it" if os.path.isfile(folder()) else None


def baseline_w(uuid: str) -> float | None:
    """The site's power limit for a GPU, if it has one."""
    lock = read_locks().get(uuid)
    return lock.baseline_w if lock else None


def read(place: str, uuid: str) -> JournalFile | None:
    """Reads a GPU's file. None if it has none."""
    for _ in range(_TRIES):
        try:
            descriptor = os.open(
                os.path.join(place, uuid + SUFFIX), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
            )
            try:
                file = _examine(descriptor, uuid, os.stat(place).st_uid)
                # A holder lets go of a version only once it has replaced or removed it.
                if file.held or os.fstat(descriptor).st_nlink:
                    return file
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return None
        except OSError as error:
            return JournalFile(None, problem=f"its journal file cannot be read ({error.strerror})")
    return file._replace(held=True)  # only a living holder keeps replacing it


def _examine(descriptor: int, uuid: str, folder_uid: int) -> JournalFile:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return JournalFile(None, problem="its journal file is not a plain file")
    held = _has_holder(descriptor)
    try:
        plain = json.loads(os.read(descriptor, _MAX_BYTES))
    except (ValueError, RecursionError):
        return JournalFile(None, held, "its journal file is torn")
    entry = _decode(plain, uuid)
    if entry is None:
        version = plain.get("version") if isinstance(plain, dict) else None
        newer = isinstance(version, int) and version > VERSION
        origin = "from a newer gputop" if newer else "not ours"
        return JournalFile(None, held, f"its journal file is {origin}")
    # In a folder that others can write, they speak only for themselves, and only while they hold the GPU.
    if status.st_uid in (0, folder_uid, os.geteuid()) or (held and status.st_uid == entry.uid):
        return JournalFile(entry, held)
    return JournalFile(None, held, f"its journal file belongs to user {status.st_uid}, not to root")


def _decode(plain: Any, uuid: str) -> JournalEntry | None:
    entry = from_plain(JournalEntry, plain)
    if entry is None or plain.get("version") != VERSION or entry.uuid != uuid:
        return None
    for key, settings in (("settings", entry.settings), ("pending", entry.pending)):
        if settings_from_plain(plain.get(key, {})) != settings:
            return None
    if plain.get("returns_to") is not None and entry.returns_to is None:
        return None
    restorable = entry.possible.power_limit_w is None or entry.found_power_limit_w is not None
    return entry if restorable else None


def _has_holder(descriptor: int) -> bool:
    """Whether a controller has a write lock on the file. A mere reader cannot take one."""
    import fcntl  # not on every system, and neither is the journal

    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, whole_file(fcntl.F_RDLCK))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def as_lock(file: JournalFile) -> Lock | None:
    """The lock that users see. A living holder's change shows only once the driver has accepted it."""
    entry = file.entry
    status = "held" if file.held else "kept" if entry and entry.kept else "left_behind"
    if entry is None:
        return Lock(status, problem=file.problem)
    above = entry.above_baseline()
    site = above.returns_to
    watts = site.power_limit_w if site else None
    if site and not (above.settings if file.held else above.possible).given():
        return Lock("kept", site.user, site.pid, site.since, power_limit_w=watts, baseline_w=watts)
    if not (given := (entry.settings if file.held else entry.possible).given()):
        return None
    return Lock(status, entry.user, entry.pid, entry.since, **given, baseline_w=watts)
