"""Starts Python programs by forking an interpreter that has imported gputop's commands already.

Importing takes most of a short command's time. A forked program is still a process of its own, with its own
environment, streams and driver, and it ends as any other does. `pytest --fresh-starts` turns this off.
"""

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

from tests.rig import GPUTOP

# The loader and the interpreter read these only as they start.
_READ_AT_START = ("LD_", "PYTHON", "LANG", "LC_", "TZ")
_server = None


def start(command, env):
    """As `subprocess.Popen` with three text pipes. It forks for `gputop ...` and `python -c ...` only."""
    command = list(map(str, command))
    if _server and _server.suits(env):
        if command[0] == GPUTOP:
            return ForkedProgram(_server.requests, command, env)
        if command[:2] == [sys.executable, "-c"]:
            return ForkedProgram(_server.requests, command[1:], env)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=env, text=True, **pipes)


def run(command, env, input="", timeout=120):
    """As `subprocess.run` with captured text."""
    with start(command, env) as program:
        try:
            stdout, stderr = program.communicate(input, timeout)
        finally:
            program.kill()
    return subprocess.CompletedProcess(command, program.returncode, stdout, stderr)


class ForkServer:
    """The interpreter that is forked. It ends when `requests` closes."""

    def __init__(self, env):
        self._started_with = _read_at_start(env)
        self.requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, Path(__file__).with_name("server.py")]
            # Its stdout must be a pipe too, or `sys.stdout` would take itself for a file that can seek.
            self._process = subprocess.Popen(
                command, env=env, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )

    def suits(self, env):
        assert self._process.poll() is None, self._process.stdout.read()
        return _read_at_start(env) == self._started_with

    @contextlib.contextmanager
    def in_use(self):
        global _server
        _server = self
        try:
            yield
        finally:
            _server = None

    def close(self):
        with self._process:
            self.requests.close()


class ForkedProgram:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, requests, arguments, env):
        request = json.dumps({"arguments": arguments, "env": dict(env), "cwd": os.getcwd()})
        pipes = os.pipe()[::-1], os.pipe(), os.pipe(), os.pipe()
        ours, theirs = zip(*pipes, strict=True)
        socket.send_fds(requests, [request.encode()], theirs)
        for end in theirs:
            os.close(end)
        self.stdin, self.stdout, self.stderr = map(open, ours, "wrr")
        self._report = os.fdopen(ours[3], "rb", buffering=0)
        self.args, self.pid, self.returncode = arguments, int(self._report.readline()), None

    def poll(self, timeout=0):
        poller = select.poll()
        poller.register(self._report, select.POLLIN)
        if self.returncode is None and poller.poll(timeout and 1000 * timeout):
            self.returncode = int(self._report.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def communicate(self, input, timeout):
        with ThreadPoolExecutor() as pool:
            outputs = [pool.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                with contextlib.suppress(BrokenPipeError), self.stdin:
                    self.stdin.write(input)
                self.wait(timeout)
            finally:
                self.kill()
            return [output.result() for output in outputs]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._report, self.stdout, self.stderr:
            with contextlib.suppress(BrokenPipeError):
                self.stdin.close()
            self.wait()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
