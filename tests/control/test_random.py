"""Random requests, refusals and kills: the GPU is as found, or the journal says how it differs."""

import contextlib
import random
import signal
import time

import pytest

from gputop.control import journal
from tests.control.support import apply, folder, locks, state, uuid, wire
from tests.rig.machine import ALL, GPU_IS_LOST, NO_PERMISSION, SEGFAULT, UNKNOWN

FOUND = {0: (0, 0, 0, 400), 1: (0, 0, 0, 700)}
FIELDS = ("clock_min_mhz", "clock_max_mhz", "memory_clock_mhz", "power_limit_w")
CALLS = ("Set", "SetGpu", "SetPower", "SetMemory", "Reset", "ResetGpu", "GetPowerManagementLimit")


def random_request(dice):
    gpus = dice.choice([(0,), (0,), (1,), (0, 1), (1, 0)])
    if dice.random() < 0.2:
        return {"op": dice.choice(["restore", "unlock", "check"]), "gpus": [uuid(gpu) for gpu in gpus]}
    return apply(
        *gpus,
        keep=dice.random() < 0.1,
        clock=dice.choice([None, dice.randrange(300, 2100)]),
        memory_clock_mhz=dice.choice([None] * 4 + [405, 810]),
        power_limit_w=dice.choice([None, dice.randrange(180, 470)]),
    )


def live_one_life(rig, dice):
    with wire(rig) as controller:
        controller.ask({"op": "check", "gpus": [uuid(0), uuid(1)]})
        for _ in range(dice.randrange(1, 8)):
            rig.heal()
            if dice.random() < 0.3:
                code = dice.choice([NO_PERMISSION, GPU_IS_LOST, UNKNOWN])
                rig.fault(dice.randrange(2), "nvmlDevice" + dice.choice(CALLS), code)
            for _ in controller.send(*(random_request(dice) for _ in range(dice.randrange(1, 4)))):
                assert "unexpected" not in controller.reply().get("refusal", "")
        ending = dice.choice(
            [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, "crash", "crash", "end of input"]
        )
        if ending == "crash":  # between two settings, which a timed kill seldom hits
            rig.heal()
            rig.fault(0, "nvmlDevice" + dice.choice(["SetMemory", "SetPower", "ResetMemory"]), SEGFAULT)
            whole = apply(0, clock=dice.randrange(300, 2100), memory_clock_mhz=810, power_limit_w=200)
            controller.send(whole, {"op": "restore", "gpus": [uuid(0)]})
            with contextlib.suppress(ValueError):  # it has crashed
                controller.reply(), controller.reply()
            controller.finish()
            return
        controller.send(*(random_request(dice) for _ in range(4)))
        time.sleep(dice.random() * 0.02)
        if isinstance(ending, signal.Signals):
            controller.process.send_signal(ending)
        controller.finish()


@pytest.mark.parametrize("seed", range(3))
def test_no_change_escapes_the_journal(machine, seed):
    dice, rig = random.Random(seed), machine("rtx4090", "h100")
    rig.set(ALL, write_ms=2)
    rig.set(0, limit_w=FOUND[0][-1])
    for _ in range(6):
        live_one_life(rig, dice)
        rig.heal()
        for gpu, found in FOUND.items():
            lock = locks(rig).get(uuid(gpu))
            assert not lock or (lock.status != "held" and not lock.problem)
            entry = lock and journal.read(str(folder(rig)), uuid(gpu)).entry
            for now, before, field in zip(state(rig, gpu), found, FIELDS, strict=True):
                said = [getattr(part, field) for part in (entry.settings, entry.pending)] if entry else []
                assert now in (before, *said), f"{field} of GPU {gpu}"
    assert rig.writes()
    with wire(rig) as controller:
        assert controller.ask({"op": "unlock", "gpus": [uuid(0), uuid(1)]})["result"] == []
    assert ({gpu: state(rig, gpu) for gpu in FOUND}, locks(rig)) == (FOUND, {})
