"""Every way in which an owner can end, for the tests and the benchmark."""

import contextlib
import os
import signal

from tests.control.support import controller_of, script, state, tell

FOUND, HELD = (0, 0, 0, 400), (1410, 1410, 810, 250)  # an administrator has lowered the limit from 450 W
_OWNER = """
    import os, signal, sys, time, gputop
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    clocks = gputop.FrequencyController(0)
    clocks.set_frequency(1410)
    clocks.set_memory_frequency(810)
    clocks.set_power_limit(250)
    clocks.wait()
    print("held")
    exec(input())
"""
ENDINGS = {
    "normal exit": lambda owner: tell(owner, "pass"),
    "exception": lambda owner: tell(owner, "1 / 0"),
    "SIGINT": lambda owner: owner.send_signal(signal.SIGINT),
    "SIGTERM": lambda owner: owner.terminate(),
    "SIGHUP": lambda owner: owner.send_signal(signal.SIGHUP),
    "SIGKILL": lambda owner: owner.kill(),
    "SIGKILL of the group": lambda owner: os.killpg(owner.pid, signal.SIGKILL),
    "forked child lives": lambda owner: tell(owner, "os._exit(0) if os.fork() else time.sleep(600)"),
    "SIGKILL of the controller": lambda owner: controller_of(owner.pid).kill(),
    "SIGTERM of the controller": lambda owner: controller_of(owner.pid).terminate(),
}


@contextlib.contextmanager
def owner_on(rig):
    """A script that holds all three settings of an RTX 4090."""
    rig.set(0, limit_w=FOUND[-1])
    with script(rig, _OWNER) as owner:
        assert owner.stdout.readline() == "held\n", owner.stderr.read()
        assert state(rig) == HELD
        yield owner
