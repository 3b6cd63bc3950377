"""Starts Python programs by forking an interpreter that has imported gputop already.

Importing takes most of a short test's time. A forked program is still a process of its own, with its own
environment, streams and driver, and it ends as any other does. The marker `fresh` turns this off for a test,
and `pytest --fresh-starts` for all.
"""

import contextlib
import subprocess
import sys

from tests.rig import GPUTOP, Terminal
from tests.rig.terminal import in_a_terminal
from tests.starts.forked import ForkedTerminal, ForkedWithPipes, ForkServer

_servers = {}


@contextlib.contextmanager
def servers(env):
    """Runs one server for programs with pipes, and one that has loaded the dashboard too."""
    with ForkServer(env) as pipes, ForkServer(in_a_terminal(env), "--dashboard") as terminal:
        yield {"pipes": pipes, "terminal": terminal}


@contextlib.contextmanager
def forking(running_servers):
    _servers.update(running_servers)
    try:
        yield
    finally:
        _servers.clear()


def start(command, env):
    """As `subprocess.Popen` with three text pipes."""
    command = list(map(str, command))
    if server := _server_for("pipes", command, env):
        return ForkedWithPipes(server, command, env)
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


def terminal(command, env, columns, rows):
    if server := _server_for("terminal", command, in_a_terminal(env)):
        return ForkedTerminal(server, command, env, columns, rows)
    return Terminal(command, env, columns, rows)


def _server_for(kind, command, env):
    is_python = command[0] == GPUTOP or command[:2] == [sys.executable, "-c"]
    server = _servers.get(kind)
    return server if is_python and server and server.suits(env) else None
