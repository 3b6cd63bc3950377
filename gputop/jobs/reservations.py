"""Keeps one user's picks off each other's GPUs, with file locks that end with their holders."""

import contextlib
import fcntl
import os
import zlib
from collections.abc import Iterable, Iterator

from gputop.control import journal
from gputop.errors import GputopError


class Reservations:
    """The GPUs that one `pick` has reserved. Its command inherits them, and keeps them if we are killed."""

    def __init__(self) -> None:
        # Not TMPDIR or XDG_RUNTIME_DIR, which differ between one user's logins, cron jobs and Slurm jobs.
        self._path = f"/tmp/gputop-picks-{os.geteuid()}"
        self._scope = f"{zlib.crc32(os.fsencode(journal.folder())):08x}"  # one journal is one set of GPUs
        self._held: dict[str, int] = {}

    @contextlib.contextmanager
    def choosing(self, uuids: Iterable[str]) -> Iterator[set[str]]:
        """Yields those of `uuids` that are reserved. No other pick chooses until the block ends."""
        with self._exclusive():
            yield {uuid for uuid in uuids if self._is_taken(uuid)}

    def reserve(self, uuid: str) -> None:
        """Reserves a GPU. Call it inside `choosing`."""
        descriptor = self._held[uuid] = os.open(self._file(uuid), os.O_RDONLY | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.set_inheritable(descriptor, True)

    def release(self) -> None:
        """Ends the reservations. The files go too, as a daemon that the command left may hold them."""
        while self._held:
            uuid, descriptor = self._held.popitem()
            with contextlib.suppress(OSError):  # a cleaner of /tmp may have been there first
                if os.fstat(descriptor).st_nlink:
                    os.unlink(self._file(uuid))
            os.close(descriptor)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._path, 0o700)
            folder = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(folder)
                if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                    raise GputopError(f"{self._path} is not private to you. Have it removed, and try again.")
                fcntl.flock(folder, fcntl.LOCK_EX)
                yield
            finally:
                os.close(folder)
        except OSError as error:
            raise GputopError(
                f"cannot keep reservations in {self._path}: {error.strerror}. Check that /tmp can be written."
            ) from None

    def _is_taken(self, uuid: str) -> bool:
        try:
            with open(self._file(uuid), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _file(self, uuid: str) -> str:
        return os.path.join(self._path, f"{self._scope}-{uuid.replace('/', '_')}")
