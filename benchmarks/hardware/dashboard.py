"""Opens the dashboard in a pseudo-terminal: what it shows of a load, what it costs, and how it leaves."""

import contextlib
import fcntl
import importlib.util
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Iterator

import psutil

from benchmarks.hardware.check import GPUTOP, CannotRun, Check, Json

_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_REDRAW, _QUIT = b"\x0c", b"q"
_WARM_UP_S = 2


class PseudoTerminal:
    """A running program's terminal. It keeps the bytes, and emulates no screen."""

    def __init__(self, descriptor: int, child: subprocess.Popen[bytes]) -> None:
        self.descriptor, self.child = descriptor, child
        self.output = b""

    def read(self, seconds: float, until: str | None = None) -> str:
        """The text that arrives in that time, or up to the word `until`."""
        start, deadline, text = len(self.output), time.monotonic() + seconds, ""
        while time.monotonic() < deadline and self.child.poll() is None and not (until and until in text):
            if select.select([self.descriptor], [], [], 0.02)[0]:
                self.output += os.read(self.descriptor, 1 << 16)
                text = _ESCAPE.sub(" ", self.output[start:].decode(errors="replace"))
        return text

    def cost(self, seconds: float) -> str:
        self.read(_WARM_UP_S)
        if self.child.poll() is not None:
            raise CannotRun(f"it exited with {self.child.returncode}: {self.output[-500:]!r}")
        process = psutil.Process(self.child.pid)
        before = sum(process.cpu_times()[:2])
        self.read(seconds)
        cpu_ms = (sum(process.cpu_times()[:2]) - before) * 1000 / seconds
        return f"{cpu_ms:.1f} ms of CPU a second, {process.memory_info().rss / 2**20:.0f} MiB"


@contextlib.contextmanager
def _in_terminal(check: Check, name: str, command: list[str]) -> Iterator[PseudoTerminal]:
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
    env = {key: value for key, value in check.env.items() if key not in ("COLUMNS", "LINES")}
    env |= {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8", "XDG_CONFIG_HOME": str(check.file("settings"))}
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    try:
        with check.running(name, command, env=env, start_new_session=True, **ends) as child:
            terminal = PseudoTerminal(ours, child)
            try:
                yield terminal
            finally:
                check.file(name).write_bytes(terminal.output)
    finally:
        os.close(ours)
        os.close(theirs)


def show(check: Check) -> None:
    with check.under_load("matmul"):
        processes = check.gpu_in(check.status("status"))["processes"]
        began = time.monotonic()
        with _in_terminal(check, "gputop.ansi", [*GPUTOP, "--read-only", "--gpu", check.uuid]) as terminal:
            shown = "busy" in terminal.read(check.args.timeout, until="busy")
            check.expect(shown, f"{'' if shown else 'no '}`busy` after {time.monotonic() - began:.2f} s")
            check.say(f"  gputop takes {terminal.cost(check.args.seconds)}")
            os.write(terminal.descriptor, _REDRAW)
            numbers = re.findall(r"\d+", terminal.read(_WARM_UP_S))
            largest: Json = max(processes, key=lambda process: process["memory_mib"] or 0, default={})
            pid, mib = largest.get("pid"), round(largest.get("memory_mib") or -1)
            check.expect(
                {str(pid), str(mib)} <= set(numbers), f"process {pid} and its {mib} MiB on the screen"
            )
            os.write(terminal.descriptor, _QUIT)
            terminal.read(check.args.timeout)
            echoes = bool(termios.tcgetattr(terminal.descriptor)[3] & termios.ECHO)
            status = terminal.child.poll()
            check.expect(status == 0 and echoes, f"q: status {status}, echo {'on' if echoes else 'off'}")
        if importlib.util.find_spec("nvitop"):
            nvitop = [
                sys.executable,
                "-m",
                "nvitop",
                "--readonly",
                "--interval",
                "1",
                "-o",
                str(check.args.gpu),
            ]
            with _in_terminal(check, "nvitop.ansi", nvitop) as terminal:
                check.say(f"  nvitop takes {terminal.cost(check.args.seconds)}")
