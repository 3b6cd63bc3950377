"""The sole right to change one GPU, and the writing side of its journal file.

A reader must not be able to block a holder or pass for one. So controllers exclude each other with a file
that only they can open, and each version of the journal is locked before anyone else can read it.
"""

import contextlib
import errno
import fcntl
import os
import time

from gputop import journal
from gputop.control.settings import Refusal
from gputop.lock_text import describe_lock

# Never through a link, and never waiting on a FIFO: the folder may be a user's while we are root.
_OPEN = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
_TRIES, _PAUSE_S = 25, 0.02


class Claim:
    """Raises a Refusal if the GPU is held, or if the journal cannot be written."""

    def __init__(self, uuid: str, name: str) -> None:
        self._uuid, self._name = uuid, name
        self._place = journal.folder()
        self._path = os.path.join(self._place, uuid + journal.SUFFIX)
        self._guard_path = os.path.join(self._place, uuid + ".lock")
        self._version: int | None = None
        try:
            os.makedirs(self._place, 0o755, exist_ok=True)
            self._guard = self._exclude_others()
        except OSError as error:
            self._refuse_if_held()
            raise self._unwritable(error) from None

    def read(self) -> journal.Finding | None:
        return journal.read(self._place, self._uuid)

    def write(self, entry: journal.Entry) -> None:
        draft = os.path.join(self._place, self._uuid + ".new")
        try:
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
        except OSError as error:
            raise self._unwritable(error) from None
        self._let_go_of_version()
        self._version = version

    def erase(self) -> None:
        try:
            os.unlink(self._path)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._unwritable(error) from None

    def release(self) -> None:
        """Whatever the journal file says stays, without a holder."""
        self._let_go_of_version()
        with contextlib.suppress(OSError):
            os.unlink(self._guard_path)
        os.close(self._guard)

    def _let_go_of_version(self) -> None:
        if self._version is not None:
            os.close(self._version)
            self._version = None

    def _exclude_others(self) -> int:
        """Waits a moment for a controller that has no file in the journal: it is only looking."""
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
        finding = self.read()
        if finding and finding.held and (lock := journal.as_lock(finding)):
            raise Refusal(f"{self._name} is at {describe_lock(lock)}. Wait until that process ends.", "held")

    def _unwritable(self, error: OSError) -> Refusal:
        root_could = error.errno in (errno.EACCES, errno.EPERM) and os.geteuid() != 0
        return Refusal(
            f"cannot write the lock journal in {self._place!r}: {error.strerror}. "
            f"It needs {'root, or ' if root_could else ''}a writable folder in {journal.FOLDER_VARIABLE}.",
            "permission" if root_could else "failed",
        )


def _lock(descriptor: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, journal.whole_file(fcntl.F_WRLCK))
