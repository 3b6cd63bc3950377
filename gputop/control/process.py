"""The controller, started as `PYTHON -I -B /absolute/path/process.py`, and perhaps as root.

It takes no arguments. Nothing in the current folder is imported, and under sudo nothing that the
environment names.
"""

import contextlib
import importlib.util
import os
import pwd
import signal
import sys
import sysconfig


def _ignore_the_terminal() -> None:
    """Ignores the terminal's signals, so that a Ctrl-C which the owner survives changes nothing."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(PermissionError):  # we lead a process group already
        os.setsid()


def _find_modules() -> None:
    """Puts gputop and pynvml on the path, since isolated mode hides a `pip install --user`."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sites = [position for position, path in enumerate(sys.path) if path.endswith("-packages")]
    sys.path.insert(min(sites, default=len(sys.path)), home)
    if importlib.util.find_spec("pynvml"):
        return
    if "SUDO_UID" not in os.environ:  # we have no more rights than whoever set these
        sys.path += filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        sys.path.append(sysconfig.get_path("purelib", "posix_user"))
    # An editable install with --user. Whoever owns this file decides what we run in any case.
    with contextlib.suppress(KeyError):
        base = os.path.join(pwd.getpwuid(os.stat(__file__).st_uid).pw_dir, ".local")
        sys.path.append(sysconfig.get_path("purelib", "posix_user", {"userbase": base}))


def _main() -> None:
    _ignore_the_terminal()
    os.umask(0o022)  # everyone must be able to read the journal
    _find_modules()
    from gputop.errors import GputopError
    from gputop.loading.imports import require_binding

    try:
        require_binding()
    except GputopError as error:
        sys.exit(str(error))
    from gputop.control.server.main_loop import ControllerServer

    try:
        ControllerServer().serve()
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # without waiting for a thread that hangs in the driver


if __name__ == "__main__":
    _main()
