"""Starts one controller process, directly or through sudo, and exchanges lines with it."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from collections import deque
from typing import Any

from gputop.control import journal
from gputop.control.protocol import (
    DIRECT_VARIABLE,
    MAX_LINE,
    LineSplitter,
    Request,
    outcome_of,
    parse_line,
    request_line,
)
from gputop.control.settings import Refusal
from gputop.formatting.text import clean

_SILENT_FOR_S = 30
# In the words of both sudo and sudo-rs.
_WANTS_PASSWORD = re.compile("(password|authentication) (is )?required|terminal is required", re.IGNORECASE)
_WRONG_PASSWORD = re.compile("password|incorrect authentication|authentication failed", re.IGNORECASE)


def command_line() -> list[str]:
    """Exactly what sudo is asked to run. Python has one name, whichever started us, so one rule fits."""
    python = os.path.join(os.path.dirname(sys.executable), "python3")
    if os.path.realpath(python) != os.path.realpath(sys.executable):
        python = sys.executable
    control = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    return [python, "-I", "-B", os.path.join(control, "process.py")]


class ControllerConnection:
    """The pipes to one controller process. The constructor waits for its greeting, or raises a Refusal."""

    def __init__(self, *, sudo: bool, prompt: bool) -> None:
        self._sudo, self._prompt = sudo and os.geteuid() != 0, prompt
        self._lines = LineSplitter()
        self._replies: deque[dict[str, Any]] = deque()
        self._last_error_line: deque[str] = deque(maxlen=1)
        self._process = self._start()
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        try:
            self._greet()
        except BaseException:
            self.hang_up()
            raise

    def send(self, number: int, request: Request) -> None:
        """Sends a request. If the controller is gone, `receive` will say so."""
        with contextlib.suppress(OSError, ValueError):
            self._input.write(request_line(number, request))

    def receive(self, seconds: float | None = None) -> tuple[int, Any] | None:
        """The next reply's number and outcome. None if the controller has ended, or stays silent."""
        if self._output.closed:
            return None
        poller = select.poll()
        poller.register(self._output, select.POLLIN)
        while not self._replies:
            if not poller.poll(seconds and seconds * 1000):
                return None
            if not (chunk := os.read(self._output.fileno(), MAX_LINE)):
                self._output.close()
                self._process.wait()  # only then are its locks on the journal surely gone
                return None
            for line in self._lines.feed(chunk):
                if (reply := parse_line(line)) and "id" in reply:
                    self._replies.append(reply)
                elif line.strip():
                    self._last_error_line.append(clean(line, 300).strip())
        reply = self._replies.popleft()
        return reply["id"], outcome_of(reply)

    def ask(self, request: Request, seconds: float | None = _SILENT_FOR_S) -> Any:
        """Sends a request and waits for its result, or raises a Refusal. No other may be under way."""
        self.send(0, request)
        reply = self.receive(seconds)
        outcome = reply[1] if reply else self._why_silent()
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    @property
    def was_killed(self) -> bool:
        """Whether the controller has ended without putting everything back."""
        return bool(self._process.returncode)

    def hang_up(self) -> None:
        """Tells the controller to restore what it holds, and to end."""
        self.send(0, Request("end"))  # a forked child may have the pipe open too
        self._input.close()

    def close(self) -> None:
        """Hangs up, and waits for the controller to end. Call it on the thread that receives."""
        self.hang_up()
        while self.receive(_SILENT_FOR_S):
            pass
        self._output.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        command, environment = command_line(), os.environ | {DIRECT_VARIABLE: "1"}
        if self._sudo:
            del environment[DIRECT_VARIABLE]
            command = ["sudo", *([] if self._prompt else ["-n"]), "--", *command]
            if not self._prompt:
                environment["LC_ALL"] = "C"  # we read its answer
        try:
            return subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                start_new_session=not self._sudo,  # sudo needs our terminal, to ask and to remember
            )
        except OSError as error:
            remedy = "Run gputop as root instead." if self._sudo else "Check the installation."
            raise Refusal(f"cannot run {command[0]}: {error.strerror}. {remedy}") from None

    def _greet(self) -> None:
        seconds = None if self._sudo and self._prompt else _SILENT_FOR_S
        theirs, ours = self.ask(Request("hello", pid=os.getpid()), seconds)["journal"], journal.folder()
        if os.path.realpath(theirs) != os.path.realpath(ours):
            raise Refusal(
                f"under sudo the lock journal is in {theirs!r}, but here it is in {ours!r}, so the lock "
                f"would not show. Set {journal.FOLDER_VARIABLE} to the first, or make that a link to ours."
            )

    def _why_silent(self) -> Refusal:
        said = re.sub("^sudo(-rs)?: ", "", "".join(self._last_error_line)).rstrip(".") or "no answer"
        if not self._sudo:
            return Refusal(f"the controller did not start: {said}. Check the installation.")
        wants_password = _WANTS_PASSWORD.search(said)
        if self._process.returncode == -signal.SIGINT or (wants_password and self._prompt and os.isatty(0)):
            return Refusal("sudo was cancelled, so nothing was changed.")
        if wants_password:
            cause = "failed" if self._prompt else "password"
            return Refusal("sudo needs a password, and got none. Try again in a terminal.", cause)
        if _WRONG_PASSWORD.search(said):
            return Refusal(f"sudo refused: {said}. Try again.")
        return Refusal(
            f"sudo did not start the controller: {said}. "
            f"An administrator can allow this command: {shlex.join(command_line())}"
        )
