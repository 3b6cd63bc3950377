"""A LocalSource in a child process, since a process can attach to only one rig."""

import base64
import pickle
import sys

import pytest

from tests import starts
from tests.helpers import eventually

_SERVER = """
import base64, os, pickle, sys
from gputop.errors import GputopError
from gputop.sources.local import LocalSource, list_gpus
for line in sys.stdin:
    code, names = pickle.loads(base64.b64decode(line))
    globals().update(names, result=None)
    try:
        exec(code)
    except GputopError as error:
        result = error
    print(base64.b64encode(pickle.dumps(result)).decode(), flush=True)
"""


class Child:
    def __init__(self, process):
        self._process = process

    def run(self, code, **names):
        """Gives what the code leaves in `result`, and raises its GputopError here."""
        print(base64.b64encode(pickle.dumps((code, names))).decode(), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, self._process.stderr.read()
        result = pickle.loads(base64.b64decode(line))
        if isinstance(result, Exception):
            raise result
        return result

    def get(self, expression, **names):
        return self.run(f"result = {expression}", **names)

    def start(self, **options):
        self.run("source = LocalSource(**options)", options=options)
        return self

    def hurried(self):
        """Shortens the waits of the driver's thread."""
        self.run("from gputop.sources.local.nvidia import driver; driver._COUNT_EVERY_S = 0.05")
        return self

    def gpus(self):
        return self.get("source.sample()").gpus

    def gpu(self, index=0, until=lambda gpu: gpu.power_w):
        """The first sample of this GPU that meets the condition."""
        return eventually(lambda: until(gpu := self.gpus()[index]) and gpu)

    def process(self, pid, until=lambda process: process.command):
        def listed():
            found = (process for gpu in self.gpus() for process in gpu.processes if process.pid == pid)
            return next(filter(until, found), None)

        return eventually(listed)


@pytest.fixture
def child(cleanup):
    def start(rig, wrapper=()):
        process = cleanup.enter_context(starts.start([*wrapper, sys.executable, "-c", _SERVER], rig.env))
        cleanup.callback(process.kill)
        return Child(process)

    return start


@pytest.fixture
def source(child):
    return lambda rig, **options: child(rig).start(**options)
