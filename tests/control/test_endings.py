import json
import signal

import pytest

from tests.control.endings import ENDINGS, FOUND, HELD, owner_on
from tests.control.support import (
    FOREVER_MS,
    controller_of,
    folder,
    has_ended,
    holding,
    kill_both,
    locks,
    state,
    tell,
    uuid,
)
from tests.helpers import eventually, gputop
from tests.rig.machine import GPU_IS_LOST


@pytest.mark.parametrize("ending", ENDINGS)
def test_everything_is_put_back(machine, ending):
    rig = machine("rtx4090")
    with owner_on(rig) as owner:
        controller = controller_of(owner.pid)
        ENDINGS[ending](owner)
        eventually(lambda: state(rig) == FOUND and not list(folder(rig).iterdir()))
        eventually(lambda: has_ended(controller))


def test_with_both_killed_it_shows_as_left_behind_until_unlock(machine):
    rig = machine("rtx4090")
    with owner_on(rig) as owner:
        kill_both(owner.pid)
    assert state(rig) == HELD
    lock = json.loads(gputop(rig, "status", "--json").stdout)["gpus"][0]["lock"]
    assert (lock["status"], lock["pid"], lock["power_limit_w"]) == ("left_behind", owner.pid, 250)
    result = gputop(rig, "unlock")
    assert (result.returncode, state(rig), locks(rig)) == (0, FOUND, {})
    assert "GPU 0: restored, from 1410 MHz, memory 810 MHz, power limit 250 W" in result.stdout


def test_the_owner_hears_that_its_controller_died_and_can_go_on(machine):
    rig = machine("rtx4090")
    with owner_on(rig) as owner:
        controller_of(owner.pid).kill()
        eventually(lambda: state(rig) == FOUND)
        steps = (
            "while clocks.frequency: time.sleep(0.01)\n"
            "try: clocks.wait()\n"
            "except gputop.GputopError as error: print(error)\n"
            "clocks.set_frequency(1410); clocks.wait(); print('again'); input()"
        )
        tell(owner, f"exec({steps!r})")
        assert "put back early" in owner.stdout.readline()
        assert owner.stdout.readline() == "again\n"
        assert state(rig) == (1410, 1410, 0, 400)


def test_when_the_second_controller_fails_too_the_user_is_told(machine):
    rig = machine("h100")
    with holding(rig, "--gpu", 0, "--clock", 1410) as owner:
        rig.fault(0, "nvmlDeviceReset", GPU_IS_LOST)
        controller_of(owner.pid).kill()
        assert "left behind: run `gputop unlock`" in owner.stderr.read()
        assert owner.wait() == 1
    assert locks(rig)[uuid(0)].status == "left_behind"


def test_one_hung_gpu_does_not_stop_the_others_from_being_restored(machine):
    rig = machine("h100", "h100", "h100")
    with holding(rig, "--gpu", "all", "--clock", 1410) as owner:
        rig.fault(0, delay_ms=FOREVER_MS)
        owner.send_signal(signal.SIGTERM)
        assert "GPU 0 is not answering, and may still be at 1410 MHz" in owner.stderr.read()
        assert owner.wait() == 1
    eventually(lambda: list(locks(rig)) == [uuid(0)])
    assert [state(rig, gpu)[0] for gpu in range(3)] == [1410, 0, 0]
    rig.heal()


def test_a_failed_reset_leaves_only_that_setting_behind(machine):
    rig = machine("rtx4090")
    with owner_on(rig) as owner:
        rig.fault(0, "nvmlDeviceResetGpu", GPU_IS_LOST)
        tell(owner, "pass")
        assert "GPU 0 is still at 1410 MHz: cannot unlock the clock" in owner.stderr.read()
    lock = locks(rig)[uuid(0)]
    assert (lock.status, lock.clock_min_mhz, lock.power_limit_w) == ("left_behind", 1410, None)
    assert state(rig) == (1410, 1410, 0, 400)
