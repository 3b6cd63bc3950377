"""Keeps every test away from a real driver, and offers the stand-in."""

import contextlib
import ctypes
import gc
import os
import signal
import time

import pytest
from hypothesis import HealthCheck, settings

from tests import starts
from tests.rig import GPUTOP, SCENES, Rig
from tests.rig.machine import build

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fresh-starts", action="store_true", help="start a new interpreter for every command")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is made now lives to the end, so searching it for garbage would only cost each worker seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _children_hear_signals():
    """Under nohup or `&` some are ignored, which children would inherit. A handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def stand_in_library():
    """Once it is loaded, this process gets the stand-in whenever it asks for NVML by name."""
    folder = build()
    ctypes.CDLL(str(folder / "libnvidia-ml.so.1"))
    return folder


@pytest.fixture(autouse=True)
def no_real_driver(stand_in_library, monkeypatch, tmp_path):
    """Children load the stand-in too. Without a rig's environment, it says that no driver is loaded."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_library))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GPUTOP_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "no-slurm.conf"))  # nor may a test ask a real Slurm
    for name in ("CUDA_VISIBLE_DEVICES", "GPUTOP_OPTIONS", "NVRIG_STATE", "SLURM_JOB_ID", "SLURM_JOBID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def fork_servers(_children_hear_signals, stand_in_library):
    with starts.servers(os.environ | {"LD_LIBRARY_PATH": str(stand_in_library)}) as servers:
        yield servers


@pytest.fixture(autouse=True)
def _forked_starts(request, fork_servers):
    is_marked = any(map(request.node.get_closest_marker, ("fresh", "system")))
    with starts.forking({} if is_marked or request.config.getoption("--fresh-starts") else fork_servers):
        yield


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def zone():
    """`zone("UTC")` sets the local time zone until the test ends."""
    with pytest.MonkeyPatch.context() as patch:

        def change(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield change
    time.tzset()


@pytest.fixture
def machine(cleanup):
    """`machine("mixed")` is a scene, and `machine("h100", "a100")` idle cards. Anyone may change them."""

    def make(*names, **options):
        is_scene = names[0] in SCENES
        rig = cleanup.enter_context(SCENES[names[0]]() if is_scene else Rig(*names, **options))
        if not rig.get(-1, "may_write"):
            rig.set(-1, may_write=1)
        return rig

    return make


@pytest.fixture
def terminal(cleanup):
    """Starts gputop in a pseudo-terminal, on a rig or with no driver."""

    def start(rig, *arguments, size=(80, 24), wrapper=()):
        command = [*wrapper, GPUTOP, *map(str, arguments)]
        return cleanup.enter_context(starts.terminal(command, rig.env if rig else os.environ, *size))

    return start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs all that the system tests need, so there a skip would hide a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("system"):
        report.outcome = "failed"
    return report
