"""What the tests of the controller share."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import psutil

from gputop.control import journal
from gputop.control.client.connection import command_line
from gputop.control.settings import Settings
from tests.helpers import PATIENCE_S, eventually
from tests.rig import GPUTOP

FOREVER_MS = 1e7


def uuid(gpu):
    return f"GPU-{0xA1000000 + gpu * 0x1010101:08x}-5eed-4c0c-8a11-{gpu:012x}"


def state(rig, gpu=0):
    """The clock lock's two ends, the memory lock and the power limit. 0 is unlocked."""
    return tuple(rig.get(gpu, key) for key in ("lock_min", "lock_max", "mem_lock_min", "limit_w"))


def folder(rig):
    return Path(rig.env["GPUTOP_RUNTIME_DIR"])


def locks(rig):
    with mock.patch.dict(os.environ, GPUTOP_RUNTIME_DIR=str(folder(rig))):
        return journal.read_locks()


def plant_entry(rig, gpu, user="admin", *, clock=None, watts=None, **keys):
    """A GPU as another user's gputop left it."""
    settings = Settings(clock, clock, None, watts)
    found = rig.get(gpu, "limit_w") if watts else None
    entry = journal.JournalEntry(
        uuid(gpu), 4321, user, 4242, 1766649000.0, settings, found_power_limit_w=found, **keys
    )
    rig.set(gpu, lock_min=clock or 0, lock_max=clock or 0, limit_w=watts or rig.get(gpu, "limit_w"))
    folder(rig).mkdir(exist_ok=True)
    (folder(rig) / f"{uuid(gpu)}.json").write_bytes(journal.encode(entry))


def controller_of(pid):
    """The controller itself, and not the sudo around it."""
    family = psutil.Process(pid).children(recursive=True)
    return next(p for p in family if p.status() != "zombie" and p.cmdline()[1:3] == ["-I", "-B"])


def has_ended(process):
    try:
        return process.status() == "zombie" and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def kill_both(pid):
    """As the end of a cgroup does: neither can act on the other's death."""
    owner = psutil.Process(pid)
    both = [owner, *owner.children(recursive=True)]  # and any sudo between them
    for process in both:
        process.suspend()
    eventually(lambda: all(process.status() == "stopped" for process in both))
    for process in both:
        process.kill()
    eventually(lambda: all(map(has_ended, both)))


@contextlib.contextmanager
def started(rig, *command, **options):
    """A process in a session of its own, with pipes. Its whole group is killed at the end."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    options = {"env": rig.env, **pipes, **options}
    with subprocess.Popen(list(map(str, command)), text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()


def script(rig, text):
    return started(rig, sys.executable, "-u", "-c", textwrap.dedent(text))


@contextlib.contextmanager
def holding(rig, *flags):
    """`gputop lock`, once it has said that it holds."""
    with started(rig, GPUTOP, "lock", *flags) as process:
        assert any(("held at" if "--" in flags else "Ctrl-C") in line for line in process.stderr)
        yield process


def tell(process, line=""):
    process.stdin.write(line + "\n")
    process.stdin.flush()


class Wire:
    """Talks to a controller process directly."""

    def __init__(self, process):
        self.process = process
        self._count = 0

    def send(self, *requests):
        """Sends them in one piece, and returns their ids."""
        first, self._count = self._count, self._count + len(requests)
        tell(self.process, "\n".join(json.dumps({"id": n, **r}) for n, r in enumerate(requests, first)))
        return list(range(first, self._count))

    def reply(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, request):
        self.send(request)
        return self.reply()

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE_S)


@contextlib.contextmanager
def wire(rig, **options):
    with started(rig, *command_line(), **options) as process:
        yield Wire(process)


def apply(*gpus, clock=None, keep=False, **settings):
    bounds = {"clock_min_mhz": clock, "clock_max_mhz": clock}
    return {"op": "apply", "gpus": [uuid(gpu) for gpu in gpus], "settings": bounds | settings, "keep": keep}
