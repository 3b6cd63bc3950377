"""The site's baseline, and the epilog that leaves it alone."""

import json
import os

import pytest

from gputop.control import journal
from gputop.control.users import caller
from gputop.model import is_baseline
from tests.control.support import apply, folder, holding, kill_both, locks, plant_entry, state, uuid, wire
from tests.helpers import eventually, gputop

CAPPED = (0, 0, 0, 500)


@pytest.fixture
def rig(machine):
    made = machine("h100")
    plant_entry(made, 0, watts=500, kept=True, baseline=True)
    return made


def test_pick_accepts_it_and_unlock_leaves_it(rig):
    assert gputop(rig, "pick").stdout.strip() == uuid(0)
    plain = gputop(rig, "unlock").stdout
    assert "kept by admin as the site's baseline" in plain and "--force" not in plain
    rig.set(0, lock_min=900, lock_max=900)  # another tool's
    assert (gputop(rig, "unlock", "--gpu", 0).returncode, state(rig)) == (0, CAPPED)
    assert is_baseline(locks(rig)[uuid(0)])
    forced = gputop(rig, "unlock", "--gpu", 0, "--force")
    assert forced.returncode == 0 and "baseline is removed" in forced.stdout
    assert (state(rig), locks(rig)) == ((0, 0, 0, 700), {})


@pytest.mark.parametrize("ending", ["term", "kill", "kill both"])
def test_a_lock_goes_beneath_it_and_returns_to_it(rig, ending):
    before = locks(rig)
    with holding(rig, "--gpu", 0, "--clock", 1410, "--power", 300) as owner:
        lock = locks(rig)[uuid(0)]
        assert (state(rig), lock.status, lock.baseline_w) == ((1410, 1410, 0, 300), "held", 500)
        if ending == "kill both":
            kill_both(owner.pid)
            assert "baseline of 500 W stays" in gputop(rig, "unlock").stdout
        else:
            owner.terminate() if ending == "term" else owner.kill()
        eventually(lambda: (state(rig), locks(rig)) == (CAPPED, before))


def test_no_lock_goes_above_it(rig):
    before = locks(rig)
    refused = gputop(rig, "lock", "--gpu", 0, "--power", 600)
    assert refused.returncode == 2 and "Choose 500 W or less" in refused.stderr
    with wire(rig) as controller:  # as through sudo: the controller may be root, but its owner is not
        assert controller.ask(apply(0, power_limit_w=600, keep=True))["cause"] == "value"
        assert (rig.writes(), locks(rig)) == ([], before)
        controller.ask(apply(0, power_limit_w=400, keep=True))
    assert not is_baseline(locks(rig)[uuid(0)])
    assert (gputop(rig, "unlock").returncode, state(rig), locks(rig)) == (0, CAPPED, before)


@pytest.mark.system
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_sets_raises_and_removes_it(machine):
    rig = machine("h100")
    for watts in (400, 500):
        assert gputop(rig, "lock", "--gpu", 0, "--power", watts, "--keep").returncode == 0
    assert json.loads((folder(rig) / f"{uuid(0)}.json").read_text())["baseline"] is True
    assert gputop(rig, "lock", "--gpu", 0, "--clock", 900, "--keep").returncode == 0
    gputop(rig, "unlock", "--after-job", SLURM_JOB_USER="root", SLURM_JOB_GPUS="0")
    assert state(rig) == CAPPED and is_baseline(locks(rig)[uuid(0)])
    assert (gputop(rig, "unlock").returncode, state(rig), locks(rig)) == (0, (0, 0, 0, 700), {})


def test_the_epilog_restores_only_what_the_job_left_on_its_gpus(machine):
    rig = machine(*["h100"] * 6)
    rig.set(0, minor_shift=5, limit_w=500)  # Slurm's 5 is GPU 0, and its 0 is GPU 5
    rig.set(5, minor_shift=-5)
    site = journal.Baseline(0, "root", 1, 1766640000.0, 500, 700)
    plant_entry(rig, 0, "ml", clock=900, watts=300, kept=True, returns_to=site)
    plant_entry(rig, 1, "zoe", clock=900)
    plant_entry(rig, 2, "zoe", clock=900, kept=True)
    plant_entry(rig, 3, "ml", watts=500, kept=True, baseline=True)
    plant_entry(rig, 4, "ml", clock=900, watts=500, kept=True, baseline=True)
    plant_entry(rig, 5, "ml", clock=900, kept=True)
    result = gputop(rig, "unlock", "--after-job", SLURM_JOB_USER="ml", SLURM_JOB_GPUS="1,2,3,4,5")
    locked = (900, 900, 0, 700)
    assert result.returncode == 0, result.stderr
    assert [state(rig, gpu) for gpu in range(6)] == [CAPPED, (0, 0, 0, 700), locked, CAPPED, CAPPED, locked]
    assert [gpu for gpu in range(6) if (lock := locks(rig).get(uuid(gpu))) and is_baseline(lock)] == [0, 3, 4]


def test_the_epilog_needs_a_job_and_does_nothing_for_one_without_gpus(machine):
    rig = machine("h100")
    plant_entry(rig, 0, caller().name, clock=900)
    outside = gputop(rig, "unlock", "--after-job")
    assert outside.returncode == 2 and "SLURM_JOB_USER" in outside.stderr
    assert (gputop(rig, "unlock", "--after-job", SLURM_JOB_USER="ml").returncode, rig.writes()) == (0, [])


def test_after_a_service_only_what_was_left_behind_is_restored(machine):
    rig, me = machine("h100", "h100", "h100"), caller().name
    plant_entry(rig, 0, me, watts=500, kept=True, baseline=True)
    plant_entry(rig, 1, me, clock=900, kept=True)
    plant_entry(rig, 2, me, clock=900)
    assert gputop(rig, "unlock", "--after-job", "--gpu", "all").returncode == 0
    assert [state(rig, gpu) for gpu in range(3)] == [CAPPED, (900, 900, 0, 700), (0, 0, 0, 700)]
