"""The clock dialog's sets of GPUs, presets and expiry, and what the dashboard says of a lock."""

import pytest

from gputop.analysis.sustained import SustainedClock
from gputop.model import Gpu, Snapshot
from gputop.ui.clock_presets import ClockPresets
from tests.control.support import plant_entry, state
from tests.helpers import eventually

UP, DOWN, PAGE_DOWN = "\x1b[A", "\x1b[B", "\x1b[6~"


@pytest.fixture
def rig(machine):
    """One job on GPUs 0 and 2, which it takes to their power limit at 1500 MHz, and another on GPU 1."""
    rig = machine("h100", "h100", "h100", "h100")
    pids = [rig.spawn("job-a"), rig.spawn("job-b", SLURM_JOB_ID="2")]
    for gpu in range(3):
        rig.load(gpu, "train")
        rig.process(gpu, pids[gpu % 2], 2000, 90)
    for gpu in (0, 2):
        rig.set(gpu, load_w=1100)
    for name in ("TMUX", "STY", "ZELLIJ"):
        rig.env.pop(name, None)
    return rig


def opened(terminal, rig, *flags):
    screen = terminal(rig, "--interval", 0.25, *flags)
    screen.see("job-b")
    return screen


def clocks(rig):
    return [state(rig, gpu)[1] for gpu in range(4)]


def test_sets_of_gpus_presets_the_coarse_step_and_an_expiry(rig, terminal):
    screen = opened(terminal, rig)
    screen.type("c")
    screen.see(r"(?s)GPU clock.* 1500 +MHz.*75% 1485 +50% 990.*PgUp and PgDn move 150 MHz.*connection drops")
    screen.type("j")
    screen.see(r"(?s)GPUs 0,2.*\[this job's")
    screen.type("1485p")
    screen.see(r"\[50% 990\]")
    screen.type(f"{PAGE_DOWN}\r")
    screen.see("locked at 840 MHz")
    assert clocks(rig) == [840, 0, 840, 0]
    screen.type("c")
    screen.see(r"\[last 840\]")
    screen.type(f"{UP}7\r")
    screen.see("there is no GPU 7")
    screen.type(f"1,3{UP}1s")
    screen.see(r"(?s)GPUs 1,3.*put back in 1s")
    screen.type("\r")
    screen.see("GPU 3 unlocked on expiry|GPU 1 unlocked on expiry")
    eventually(lambda: clocks(rig) == [840, 0, 840, 0])
    assert sorted(write.gpu for write in rig.writes() if write.what == "unlock") == [1, 3]


def test_this_job_is_the_selected_one_and_the_dashboard_says_when_its_lock_expires(rig, terminal):
    smallest = rig.spawn("job-c")
    rig.process(1, smallest, 500)
    rig.process(3, smallest, 600)
    screen = opened(terminal, rig)
    screen.see("(?s)job-c.*job-c")
    screen.type(f"{'j' * 5}c")
    screen.see("GPU clock")
    screen.type("j")
    screen.see("GPUs 1,3")
    screen.type(f"900{UP}{UP}2h\r")
    screen.see(r"GPU 1 locked at 900 MHz.*It unlocks in 1h5\dm")


def test_a_lock_that_is_held_back_shows_why_and_is_not_suggested_again(rig, terminal):
    rig.env["STY"] = "1.pts-0.host"
    screen = opened(terminal, rig)
    screen.type("c")
    screen.see(r"(?s)GPU clock.*Inside screen a lock outlives your connection.*expiry")
    screen.type("1980")
    screen.see("That may not hold: GPU 0 is at its power limit, at 1500 MHz")
    screen.type("\r")
    screen.see(r"(?s)1500 (lock )?<cap.*locked at 1980 MHz, but held back to 1500 MHz: at its power limit")
    screen.type("c")
    screen.see(r"\[last 1980\]")
    screen.type(f"{UP}{UP}1h30m\r")
    screen.see("GPU 0 will be put back in 1h30m")
    screen.type("L")
    screen.see("unlocked")
    screen.type("L")
    screen.see(r"(?s)Lock GPU 0 at 1500 MHz\?.*outlives")


def test_in_a_slurm_job_another_gpu_takes_a_typed_yes_and_a_baseline_is_no_obstacle(rig, terminal):
    rig.env |= {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1,2"}
    plant_entry(rig, 1, watts=650, kept=True, baseline=True)
    screen = opened(terminal, rig, "--gpu", "1,3")
    screen.type("3L")
    screen.see(r"(?s)MHz\?.*GPU 3 is not known to belong to Slurm job 7.*1, 2.*Type yes")
    screen.type("\ryes\r")
    screen.see("It unlocks when you quit")
    screen.type("1c")
    screen.see(r"Power limit +200 .* 650 +650")
    screen.type("900\r")
    screen.see("900 lock")
    assert [(write.gpu, write.what) for write in rig.writes()] == [(3, "lock"), (1, "lock")]


def test_the_sustained_clock_is_the_highest_kept_up_since_the_card_was_throttled():
    card, seen = SustainedClock(), []
    phases = [
        (95, 1800, ()),
        (0, 345, ("idle",)),
        (95, 900, ()),
        (95, 1500, ("power_limit",)),
        (95, 1600, ()),
    ]
    for phase, (utilization, mhz, reasons) in enumerate(phases):
        for second in range(10):
            card.add(
                Gpu(0, utilization=utilization, clock_mhz=mhz, throttle_reasons=reasons), 10 * phase + second
            )
        seen.append((card.mhz, card.ceiling_mhz))
    assert seen == [(1800, None), (1800, None), (1800, None), (1500, 1500), (1600, None)]


def test_bursts_with_rest_between_them_are_no_sustained_clock():
    card = SustainedClock()
    for second in range(61):
        card.add(Gpu(0, utilization=0 if second % 30 else 95, clock_mhz=1980, throttle_reasons=()), second)
    assert card.mhz is None


def test_no_clock_is_called_sustained_for_a_card_that_has_not_worked():
    presets, steps = ClockPresets(), range(345, 1981, 15)
    gpus = (Gpu(0, utilization=95, clock_mhz=1800), Gpu(1, utilization=0, clock_mhz=345))
    for second in range(10):
        presets.add(Snapshot("host", second, second, 1, gpus=gpus))
    assert presets.named(gpus[:1], steps)["sustained"] == 1800
    assert "sustained" not in presets.named(gpus, steps)


def test_on_a_small_screen_the_list_of_processes_shrinks_and_still_counts_them_all(rig, terminal):
    for number in range(8):
        rig.process(0, rig.spawn(f"worker-{number}"), 100, 1)
    screen = terminal(rig, size=(80, 20))
    screen.see("job-a")
    screen.type("c")
    found = screen.see(r"(?s)Expires.*Affects 9 processes(.*)and (\d) more.*apply")
    assert found[1].count("\n") - 1 + int(found[2]) == 9
