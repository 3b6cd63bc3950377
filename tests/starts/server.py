"""A script that imports gputop once, and forks itself for each program that a test asks for.

Its stdin is a socket. A request is a JSON message with four descriptors: the program's three streams, and
one on which its PID and then its exit status are written.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import termios

from gputop.commands import SUBCOMMANDS
from gputop.ui.terminal.environment import prepare_for_textual

MODULES = (
    *(f"gputop.commands.{name}" for name in SUBCOMMANDS if name != "serve"),
    "gputop.control.client.controller",
    "gputop.measuring.command",
    "gputop.sources.local.nvidia.driver",
    "gputop.sources.local.source",
    "pkgutil",  # for runpy
)
DASHBOARD_MODULES = (
    "gputop.commands.dashboard",
    "gputop.ui.app",
    "gputop.ui.screens.live",
    "gputop.ui.terminal.driver",
)


def serve():
    """Returns only in a forked program, with its request."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while (received := socket.recv_fds(requests, 2**20, 4))[0]:
            message, descriptors, *_ = received
            if not os.fork():
                fork_and_report(*descriptors)
                return json.loads(message)
            for descriptor in descriptors:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def fork_and_report(stdin, stdout, stderr, report):
    """Returns only in the child. The parent stands in for the test, which cannot wait for a grandchild."""
    pid = os.fork()
    for number, stream in enumerate((stdin, stdout, stderr)):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if not pid:
        os.close(report)
        return
    try:
        os.write(report, b"%d\n" % pid)
        os.write(report, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def become(command, env, cwd):
    """Does what starting `command` would: a Python script, or `python -c`."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if os.isatty(0):
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        sys.stdout.reconfigure(line_buffering=True)
    if command[:2] == [sys.executable, "-c"]:
        sys.argv, sys.path[0] = ["-c", *command[3:]], ""
        exec(command[2], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = command, os.path.dirname(command[0])
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if with_dashboard := "--dashboard" in sys.argv:
        prepare_for_textual()
    for name in MODULES + DASHBOARD_MODULES if with_dashboard else MODULES:
        importlib.import_module(name)
    gc.freeze()
    become(**serve())
