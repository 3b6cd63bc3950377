"""Unknown is neither work nor rest, so a missing reading changes no verdict."""

import pytest

from gputop.model import Lock, Process
from tests.analysis.feed import EMPTY, HUNG, IDLE, NO_GPM, STARVED, TRAINING, Feed, load

# What goes missing when one of the driver's calls fails.
CALLS = {
    "utilisation": dict(utilization=None, memory_utilization=None),
    "power": dict(power_w=None),
    "limit": dict(power_limit_w=None),
    "clock": dict(clock_mhz=None),
    "temperature": dict(temperature_c=None),
    "throttle": dict(throttle_reasons=None),
    "gpm": NO_GPM | dict(pcie_rx_mib_s=None),
    "fields": dict(ecc_uncorrected=None, remap_failed=None),
    "memory": dict(memory_used_mib=None),
    "processes": dict(processes=(), processes_listed=False),
}
CALLS["all"] = {name: value for missing in CALLS.values() for name, value in missing.items()}
LOADS = {
    "training": TRAINING,
    "training at 91°C, unthrottled": TRAINING | dict(temperature_c=91),
    "arithmetic": load(100, 0, 99, 0, 0, 190),
    "arithmetic at a low clock": load(100, 0, 99, 0, 0, 75, clock_mhz=345),
    "starved": STARVED,
    "few SMs": load(100, 9, 4, 1, 8, 300),
    "a slow collective": HUNG | dict(pcie_rx_mib_s=9000),
    "a hang": HUNG,
    "a hang without SM activity": HUNG | NO_GPM,
    "a hang at a low clock": HUNG | dict(clock_mhz=705, power_w=76),
    "a small holder": IDLE | dict(processes=(Process(7),), memory_used_mib=420),
    "an unseen holder": IDLE | dict(processes=()),
    "nothing": EMPTY,
    "a false thermal flag": EMPTY | dict(throttle_reasons=("software_thermal",), temperature_c=38),
    "uncorrected ECC": TRAINING | dict(ecc_uncorrected=2),
    "a failed remap": EMPTY | dict(remap_failed=True),
}


@pytest.mark.parametrize("name", LOADS)
def test_a_call_that_fails_now_and_then_changes_no_state(name):
    sound = Feed()
    sound.add(LOADS[name], 30)
    for call, missing in CALLS.items():
        for period in (2, 8):
            feed = Feed()
            for second in range(30):
                gpu = feed.add(LOADS[name] | (missing if second % period == period - 1 else {}))
            assert (feed.states, gpu.state_unconfirmed) == (sound.states, False), (call, period)
            assert feed.summary.seconds_by_state == sound.summary.seconds_by_state, (call, period)


@pytest.mark.parametrize("hidden", [{}, NO_GPM])
@pytest.mark.parametrize("period", [2, 3, 5, 8])
def test_nor_does_it_hide_a_deadlock(hidden, period):
    for call, missing in CALLS.items():
        feed = Feed(hidden=hidden)
        feed.add(TRAINING, 4)
        for second in range(14):
            feed.add(HUNG | (missing if second % period == period - 1 else {}))
        assert feed.states == ["busy", "stalled"], call


def test_nor_does_a_sample_in_which_every_call_fails():
    feed = Feed()
    feed.add(TRAINING, 4)
    for _ in range(4):
        feed.add(dict(error="every call fails with: Unknown Error", error_kind="unreadable"))
        gpu = feed.add(HUNG, 4)
    assert (gpu.state, gpu.state_unconfirmed) == ("stalled", False)


@pytest.mark.parametrize(
    ("readings", "call", "reason"),
    [
        (HUNG | NO_GPM, "power", "working or stalled: its power is missing"),
        (LOADS["a slow collective"], "gpm", "working or stalled: a reading is missing"),
        (LOADS["arithmetic at a low clock"], "clock", "working or stalled: a reading is missing"),
        (LOADS["a small holder"], "processes", "idle, but its processes cannot be listed"),
    ],
)
def test_a_state_that_rests_on_a_reading_becomes_unknown_once_that_is_gone(readings, call, reason):
    feed = Feed()
    before = feed.add(readings, 20).state
    gpu = feed.add(readings | CALLS[call], 20)
    assert (feed.states, gpu.reason) == ([before, "unknown"], reason)
    assert feed.add(readings, 12).state == before


def test_a_lock_that_does_not_hold_stays_so():
    locked = TRAINING | dict(lock=Lock("held", "ml", 9, None, 1410, 1410))
    feed = Feed()
    for _ in range(10):
        feed.add(locked, 2)
        feed.add(locked | CALLS["clock"])
    assert {gpu.lock.problem for gpu in feed.seen[6:]} == {"the GPU runs at 1980 MHz"}


def test_a_reason_does_not_outlive_its_figures_while_utilisation_is_missing():
    feed = Feed()
    reason = feed.add(TRAINING, 15).reason
    assert feed.add(TRAINING | CALLS["utilisation"]).reason == reason
    assert feed.add(HUNG | CALLS["utilisation"]).reason == "a reading is missing just now"
