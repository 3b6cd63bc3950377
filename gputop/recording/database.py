"""Opens a recording's file: safely on any file system, and never one that is not ours."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
import sqlite3
import stat
import struct
import tempfile
from pathlib import Path

from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.recording import schema

StrPath = str | os.PathLike[str]

_HEADER = struct.Struct(">16s2xB41xI4xI")  # magic, 2 for WAL, user_version, application_id
_MAGIC = b"SQLite format 3\0"
# WAL needs memory that all users of the file share, so it is only for file systems known to be local.
_LOCAL = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_MOUNTS = Path("/proc/self/mounts")
# Just past the bytes that SQLite locks. On NFS, flock would cover those too and shut out readers.
_WRITER_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 2**30 + 1024, 1, 0)
_SIDE_FILES = ("-wal", "-journal")
_BUSY_S = 5


def is_recording(path: StrPath) -> bool:
    """Whether it is one of ours, of any version. Takes nothing from a pipe."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return _version(file.read(_HEADER.size)) is not None
    except OSError:
        return False


def explain(error: Exception) -> str:
    """The cause, as part of a sentence."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    text = clean(str(error), 200)
    return {
        "database or disk is full": "the disk is full",
        "disk I/O error": "the disk failed or is full, or a quota or size limit was reached",
        "database is locked": "another program has locked it",
        "database disk image is malformed": "it is damaged or cut short",
        "attempt to write a readonly database": "it or its folder is read-only",
    }.get(text, text)


def shown(path: StrPath) -> str:
    return clean(os.fspath(path))


def open_to_write(path: StrPath, cleanup: contextlib.ExitStack) -> tuple[sqlite3.Connection, int]:
    """A connection, and a descriptor that keeps other writers out, until `cleanup` closes."""
    try:
        descriptor = _claim(path, cleanup)
        connection = _connect(path, "mode=rw", cleanup)
        connection.execute("PRAGMA synchronous = FULL")
        local = _is_local(path)
        if not local:
            connection.execute("PRAGMA journal_mode = DELETE")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            schema.prepare(connection)
        if local:
            _use_wal(connection, cleanup)
    except (OSError, sqlite3.Error) as error:
        raise GputopError(f"cannot record to {shown(path)}: {explain(error)}. Choose another file.") from None
    return connection, descriptor


def open_to_read(path: StrPath, cleanup: contextlib.ExitStack) -> sqlite3.Connection:
    """Opens it to read. Changes nothing in the file, even one that a crash left in the middle of a write."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise GputopError(f"{shown(path)} is not a file. Name one that `gputop record` wrote.")
    with open(path, "rb") as file:
        header = file.read(_HEADER.size)
    if not _is_ours(header, path):
        raise GputopError(f"{shown(path)} is not a gputop recording. Name one that `gputop record` wrote.")
    real = os.path.realpath(path)
    side_files = [suffix for suffix in _SIDE_FILES if os.path.exists(real + suffix)]
    in_wal = _HEADER.unpack(header)[1] == 2
    if not in_wal or _is_local(path):
        # It fails where SQLite must write to read: to share memory, or to undo half a commit.
        with contextlib.suppress(sqlite3.OperationalError):
            return _connect(path, "mode=ro", cleanup)
    if not side_files:
        return _connect(path, "immutable=1" if in_wal else "mode=ro", cleanup)
    copy = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gputop-")), "copy")
    for suffix in ("", *side_files):
        shutil.copyfile(real + suffix, copy + suffix)
    return _connect(copy, "mode=rw", cleanup)


def _connect(path: StrPath, options: str, cleanup: contextlib.ExitStack) -> sqlite3.Connection:
    address = f"{Path(path).resolve().as_uri()}?{options}"
    connection = sqlite3.connect(
        address, timeout=_BUSY_S, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    except UnicodeDecodeError:  # SQLite's complaint quotes the damaged bytes
        connection.close()
        raise sqlite3.DatabaseError("it is damaged") from None
    cleanup.callback(connection.close)
    return connection


def _claim(path: StrPath, cleanup: contextlib.ExitStack) -> int:
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise GputopError(f"cannot record to {shown(path)}: it is not a plain file. Name a new file.")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    cleanup.callback(os.close, descriptor)  # last of all: closing it drops SQLite's locks too
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WRITER_LOCK)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        raise GputopError(
            f"another gputop is recording to {shown(path)}. Stop that one, or choose another file."
        ) from None
    header = os.pread(descriptor, _HEADER.size, 0)
    if not header:
        os.fchmod(descriptor, 0o600)
    elif not _is_ours(header, path):
        raise GputopError(
            f"{shown(path)} exists and is not a gputop recording, so it was left alone. Choose another file."
        )
    return descriptor


def _use_wal(connection: sqlite3.Connection, cleanup: contextlib.ExitStack) -> None:
    """Turns WAL on until `cleanup` closes.

    With WAL no reader can hold up the writer. At rest the recording goes back to being one file.
    """

    def switch(mode: str) -> None:
        with contextlib.suppress(sqlite3.Error):  # a reader is in the way, and either mode is safe here
            connection.execute(f"PRAGMA journal_mode = {mode}")

    switch("WAL")
    connection.execute("PRAGMA wal_autocheckpoint = 1")  # so that a copy of the main file alone is fresh
    connection.execute("PRAGMA journal_size_limit = 1000000")
    cleanup.callback(switch, "DELETE")


def _version(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    magic, _, version, application = _HEADER.unpack(header)
    return version if (magic, application) == (_MAGIC, schema.APPLICATION_ID) else None


def _is_ours(header: bytes, path: StrPath) -> bool:
    """Whether the header is a recording's. Raises if it is ours but too new."""
    version = _version(header)
    if version and version > schema.VERSION:
        raise GputopError(
            f"{shown(path)} is a version {version} recording, and this gputop knows version "
            f"{schema.VERSION}. Upgrade gputop to open it."
        )
    return version is not None


def _is_local(path: StrPath) -> bool:
    try:
        mounts = [line.split() for line in _MOUNTS.read_bytes().splitlines()]
    except OSError:
        return False
    kinds = {
        Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place))): kind
        for _, place, kind, *_ in mounts
    }
    real = Path(path).resolve()
    return next((kinds[place].decode() in _LOCAL for place in (real, *real.parents) if place in kinds), False)
