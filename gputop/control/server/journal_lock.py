"""The sole right to change one GPU, and the writing side of its journal file.

A reader must not be able to block a holder or pass for one. So controllers exclude each other with a file
that only they can open, and each version of the journal is locked before anyone else can read it.
"""

import contextlib
import errno
import fcntl
import os
import threading
import time

from gputop.control import journal
from gputop.control.settings import Refusal
from gputop.formatting.locks import describe_lock

# Never through a link, and never waiting on a FIFO: the folder may be a user's while we are root.
_OPEN = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
_TRIES, _PAUSE_S = 25, 0.02
_REPAIR_EVERY_S = 0.5


class JournalLock:
    """An exclusive lock on one GPU's journal. Raises a Refusal if it is held, or cannot be written.

    Until `release`, a thread writes the files again if they are removed or damaged, as by a cleaner of /run.
    """

    def __init__(self, uuid: str, name: str) -> None:
        self._uuid, self._name = uuid, name
        self._place = journal.folder()
        self._path = os.path.join(self._place, uuid + journal.SUFFIX)
        self._guard_path = os.path.join(self._place, uuid + ".lock")
        self._version: int | None = None
        self._written: journal.JournalEntry | None = None
        self._mutex, self._released = threading.RLock(), threading.Event()
        self._guard = self._take_guard()
        threading.Thread(target=self._repair_until_released, daemon=True).start()

    def read(self) -> journal.JournalFile | None:
        return journal.read(self._place, self._uuid)

    def write(self, entry: journal.JournalEntry) -> None:
        with self._mutex:
            self._renew_guard()
            try:
                version = self._publish(entry)
            except OSError as error:
                raise self._unwritable(error) from None
            self._let_go_of_version()
            self._version, self._written = version, entry

    def erase(self) -> None:
        with self._mutex:
            self._written = None
            try:
                if os.path.lexists(self._path):
                    self._renew_guard()  # or the file may be a newer holder's
                    os.unlink(self._path)
            except OSError as error:
                raise self._unwritable(error) from None

    def release(self) -> None:
        """Gives up the lock. The journal file, if any, stays without a holder."""
        with self._mutex:
            self._repair()
            self._released.set()
            self._written = None
            self._let_go_of_version()
            if _is_at(self._guard, self._guard_path):
                with contextlib.suppress(OSError):
                    os.unlink(self._guard_path)
            os.close(self._guard)

    def _publish(self, entry: journal.JournalEntry) -> int:
        """Replaces the journal file with one that is locked already, and returns its descriptor."""
        draft = os.path.join(self._place, self._uuid + ".new")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
        with contextlib.ExitStack() as on_failure:
            version = os.open(draft, _OPEN | os.O_EXCL, 0o600)
            on_failure.callback(os.close, version)
            on_failure.callback(os.unlink, draft)
            _lock(version)
            with open(version, "wb", closefd=False) as file:
                file.write(journal.encode(entry))
            os.fchmod(version, 0o644)
            os.rename(draft, self._path)
            on_failure.pop_all()
        return version

    def _repair_until_released(self) -> None:
        while not self._released.wait(_REPAIR_EVERY_S):
            self._repair()

    def _repair(self) -> None:
        with self._mutex, contextlib.suppress(Refusal):  # the next try may succeed
            if self._written:
                self._renew_guard()
                if self.read() != journal.JournalFile(self._written, held=True):
                    self.write(self._written)

    def _renew_guard(self) -> None:
        """Makes a new guard file if ours was removed. Raises a Refusal if another controller has one."""
        if not _is_at(self._guard, self._guard_path):
            removed, self._guard = self._guard, self._take_guard()
            os.close(removed)

    def _take_guard(self) -> int:
        try:
            os.makedirs(self._place, 0o755, exist_ok=True)
            return self._exclude_others()
        except OSError as error:
            self._refuse_if_held()
            raise self._unwritable(error) from None

    def _let_go_of_version(self) -> None:
        if self._version is not None:
            os.close(self._version)
            self._version = None

    def _exclude_others(self) -> int:
        """Locks the guard file. It waits a moment for a controller that is only checking the GPU."""
        for _ in range(_TRIES):
            guard = os.open(self._guard_path, _OPEN, 0o600)
            with contextlib.suppress(BlockingIOError):
                _lock(guard)
                if os.fstat(guard).st_nlink:  # or its last holder removed it after we opened it
                    return guard
            os.close(guard)
            self._refuse_if_held()
            time.sleep(_PAUSE_S)
        raise Refusal(f"another gputop is changing {self._name}. Try again in a moment.", "held")

    def _refuse_if_held(self) -> None:
        file = self.read()
        if file and (lock := journal.as_lock(file)) and lock.status == "held":
            raise Refusal(f"{self._name} is at {describe_lock(lock)}. Wait until that process ends.", "held")

    def _unwritable(self, error: OSError) -> Refusal:
        if error.errno in (errno.EACCES, errno.EPERM) and os.geteuid() != 0:
            return Refusal(
                f"changing {self._name} needs root: you have no permission to write in {self._place!r}.",
                "permission",
            )
        return Refusal(
            f"cannot write the lock journal in {self._place!r}: {error.strerror}. "
            f"It needs a writable folder in {journal.FOLDER_VARIABLE}."
        )


def _lock(descriptor: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, journal.whole_file(fcntl.F_WRLCK))


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except OSError:
        return False
