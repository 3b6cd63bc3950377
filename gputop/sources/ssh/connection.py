"""One run of ssh: turns what it prints into snapshots, in bounded memory."""

import functools
import os
import selectors
import time
from typing import IO

from gputop.codec import FormatError, NewerFormatError, from_json
from gputop.formatting.text import clean
from gputop.model import Snapshot
from gputop.sources.ssh.nvidia_smi import SmiOutput
from gputop.sources.ssh.reaper import Reaper

_LONGEST_SNAPSHOT = 8 * 2**20  # a thousand processes, with the longest commands that we keep
_MOST_NOISE = 2**18  # bytes of banners and warnings between two snapshots
_MOST_GPUS = 256  # each costs its reader a history
_KEPT_STDERR = 4096
_CHUNK = 2**16
_JSON_START = b'{"'


class Connection:
    """A running ssh client. With `smi`, it carries nvidia-smi's output and not gputop's JSON."""

    def __init__(
        self, command: list[str], selector: selectors.BaseSelector, reaper: Reaper, smi: SmiOutput | None
    ) -> None:
        self.smi = smi
        self.snapshots: list[tuple[float, Snapshot]] = []  # with when each arrived; the caller empties it
        self.started = time.monotonic()
        self.heard: float | None = None  # when the last snapshot arrived
        self.stray_line = ""  # the last line since then that was not one
        self.stderr = b""  # its end
        self.problem: str | None = None  # why it is no use to read on

        self._noise = 0
        self._line = bytearray()
        self._selector, self._reaper = selector, reaper
        self._client = reaper.start(command)
        self._pipes = [pipe for pipe in (self._client.stdout, self._client.stderr) if pipe]
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
            selector.register(pipe, selectors.EVENT_READ, functools.partial(self._read, pipe))

    def exit_status(self) -> int | None:
        """None until ssh has ended and all that it printed is read."""
        if self._client.stdout in self._pipes or (status := self._client.poll()) is None:
            return None
        for pipe in list(self._pipes):  # a proxy command may keep stderr open
            self._read(pipe)
        return status

    def close(self) -> None:
        self._reaper.end(self._client.pid)
        self._close_pipes(*self._pipes)
        self._client.wait()

    def _read(self, pipe: IO[bytes]) -> None:
        if pipe not in self._pipes:
            return
        try:
            chunk = os.read(pipe.fileno(), _CHUNK)
        except BlockingIOError:
            return
        if pipe is self._client.stdout:
            self._take_output(chunk or b"\n")
        else:
            self.stderr = (self.stderr + chunk)[-_KEPT_STDERR:]
            self._count_noise(chunk)
        if self.problem:
            self._close_pipes(*self._pipes)
        elif not chunk:
            self._close_pipes(pipe)

    def _take_output(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line) + end, bytearray()
            self._take_line(line)
            if self.problem:
                return
        self._line += rest
        may_be_snapshot = self._line.find(_JSON_START, 0, _MOST_NOISE) >= 0
        if len(self._line) > (_LONGEST_SNAPSHOT if may_be_snapshot else _MOST_NOISE):
            self.problem = "sent a line too long to be a snapshot. Check --remote-command"

    def _take_line(self, line: bytes) -> None:
        if self.smi and self.smi.take(line.decode(errors="replace")):
            if finished := self.smi.finished_round():
                self._take_snapshot(finished)
            return
        try:  # a login script may print something without a newline first
            snapshot = from_json(line[max(0, line.find(_JSON_START)) :])
        except NewerFormatError as error:
            self.problem = f"runs a newer gputop: {error}"
        except FormatError:
            self.stray_line = clean(line.strip()[:60]) or self.stray_line
            self._count_noise(line + b"\n")
        else:
            self._take_snapshot(snapshot)

    def _take_snapshot(self, snapshot: Snapshot) -> None:
        if len(snapshot.gpus) > _MOST_GPUS:
            self.problem = f"sent {len(snapshot.gpus):,} GPUs, which no host has. Check --remote-command"
            return
        self.heard = time.monotonic()
        self.snapshots.append((self.heard, snapshot))
        self._noise, self.stray_line = 0, ""

    def _count_noise(self, text: bytes) -> None:
        self._noise += len(text)
        if self._noise > _MOST_NOISE:
            self.problem = "sent a flood of text that is not gputop's JSON. Check --remote-command"

    def _close_pipes(self, *pipes: IO[bytes]) -> None:
        for pipe in pipes:
            self._pipes.remove(pipe)
            self._selector.unregister(pipe)
            pipe.close()
