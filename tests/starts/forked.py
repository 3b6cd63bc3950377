"""The tests' side of server.py."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig import Terminal

# The loader, the interpreter and Textual read these only as they start.
_READ_AT_START = ("LD_", "PYTHON", "LANG", "LC_", "TZ", "ESCDELAY", "NO_COLOR", "TEXTUAL")


class ForkServer:
    """The interpreter that is forked. It ends when `requests` closes."""

    def __init__(self, env, *flags):
        self._started_with = _read_at_start(env)
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, Path(__file__).with_name("server.py"), *flags]
            # Its stdout must be a pipe too, or `sys.stdout` would take itself for a file that can seek.
            self._process = subprocess.Popen(
                command, env=env, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )

    def suits(self, env):
        return _read_at_start(env) == self._started_with

    def fork(self, command, env, streams):
        """Returns the program's PID, and a pipe that will give its exit status."""
        request = json.dumps({"command": command, "env": dict(env), "cwd": os.getcwd()})
        ours, theirs = os.pipe()
        with contextlib.suppress(ConnectionError):  # it has crashed, and says why below
            socket.send_fds(self.requests, [request.encode()], [*streams, theirs])
        for descriptor in {*streams, theirs}:
            os.close(descriptor)
        report = os.fdopen(ours, "rb", buffering=0)
        pid = report.readline()
        assert pid, self._process.stdout.read()
        return int(pid), report

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self.requests.close()


class ForkedProgram:
    """As much of `subprocess.Popen` as the tests use, on three descriptors that it takes over."""

    def __init__(self, server, command, env, streams):
        self.args, self.returncode = command, None
        self.pid, self._report = server.fork(command, env, streams)

    def poll(self, timeout=0):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._report, select.POLLIN)
            if poller.poll(timeout and 1000 * timeout):
                with self._report:
                    self.returncode = int(self._report.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedWithPipes(ForkedProgram):
    def __init__(self, server, command, env):
        ours, theirs = zip(os.pipe()[::-1], os.pipe(), os.pipe(), strict=True)
        super().__init__(server, command, env, theirs)
        self.stdin, self.stdout, self.stderr = map(open, ours, "wrr")

    def communicate(self, input="", timeout=None):
        with ThreadPoolExecutor() as pool:
            outputs = [pool.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                with contextlib.suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(input)
                self.wait(timeout)
            finally:
                self.kill()
            return tuple(output.result() for output in outputs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in (self.stdout, self.stderr, self.stdin):
            with contextlib.suppress(BrokenPipeError):
                stream.close()
        self.wait()


class ForkedTerminal(Terminal):
    def __init__(self, server, *arguments):
        self._server = server
        super().__init__(*arguments)

    def _start(self, command, env):
        ours, theirs = os.openpty()
        self._tell_size(ours)
        self._program = ForkedProgram(self._server, command, env, [theirs] * 3)
        return self._program.pid, ours

    def _wait(self, *, block):
        return self._program.wait() if block else self._program.poll()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
