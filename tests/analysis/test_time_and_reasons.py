"""States, their seconds and their reasons follow the readings."""

import itertools
import re

import pytest

from gputop.model import changed
from tests.analysis.feed import EMPTY, HUNG, IDLE, JOB, NO_GPM, STARVED, TRAINING, Feed, load

SOURCES = pytest.mark.parametrize("hidden", [{}, NO_GPM], ids=["gpm", "no gpm"])
_MEANS = ("sm_activity", "tensor_activity", "dram_activity")


def play(phases, interval=1.0, hidden=None):
    """Samples a timeline of (readings, seconds) as a card does: its activity is a mean over the interval."""
    ticks = [readings for readings, seconds in phases for _ in range(round(100 * seconds))]
    feed, step = Feed(interval, hidden), round(100 * interval)
    for end in range(1, len(ticks), step):
        past = ticks[max(0, end - step) : end]
        feed.add(past[-1] | {name: sum(tick[name] for tick in past) / len(past) for name in _MEANS})
    return feed


@SOURCES
@pytest.mark.parametrize("interval", [0.2, 1])
@pytest.mark.parametrize("offset", [0.05, 0.5, 0.95])
@pytest.mark.parametrize(
    ("phases", "seconds"),
    [
        ([(TRAINING, 4), (IDLE, 7)], dict(busy=4, parked=10)),
        ([(TRAINING, 2), (IDLE, 2)] * 5, dict(busy=10, parked=13)),
        ([(TRAINING, 2), (EMPTY, 2), (TRAINING, 2), (EMPTY, 3)], dict(busy=4, free=5, parked=3)),
        ([(TRAINING, 12), (STARVED, 2), (TRAINING, 2), (STARVED, 20)], dict(busy=14, light=22, parked=3)),
        ([(TRAINING, 5), (HUNG, 15), (TRAINING, 5)], dict(busy=10, stalled=15, parked=3)),
        ([(TRAINING, 4), (IDLE, 0.8)] * 5, dict(busy=24, parked=3)),  # the gaps between steps are no rest
    ],
)
def test_seconds_by_state_are_right_to_about_a_second(phases, seconds, offset, interval, hidden):
    feed = play([(IDLE, 3 + offset), *phases, (phases[-1][0], 0.1)], interval, hidden)
    seconds = seconds | dict(parked=seconds["parked"] + offset)
    found = feed.summary.seconds_by_state
    assert dict.fromkeys(seconds, 0) | found == pytest.approx(dict.fromkeys(found, 0) | seconds, abs=1.2)


def test_a_change_between_busy_and_light_is_dated_from_the_readings():
    feed = play([(TRAINING, 30), (STARVED, 20)])
    assert (feed.states, feed.age) == (["busy", "light"], pytest.approx(19, abs=1))


@SOURCES
@pytest.mark.parametrize("rest", [EMPTY, IDLE])
@pytest.mark.parametrize("offset", [0.02, 0.5, 0.98])
@pytest.mark.parametrize("ramp_s", [0, 1, 3])
def test_a_job_that_starts_is_never_light_on_its_way_to_busy(rest, offset, ramp_s, hidden):
    feed = play([(rest, 12 + offset), (STARVED, ramp_s), (TRAINING, 6), (EMPTY, 6)], hidden=hidden)
    assert "light" not in feed.states
    assert feed.states[-2:] == ["busy", "free"]
    assert ramp_s == 3 or "light" not in feed.summary.seconds_by_state


def test_a_light_job_takes_its_gpu_at_once_and_is_soon_called_light():
    feed = Feed()
    feed.add(EMPTY, 12)
    gpu = feed.add(STARVED)
    assert (gpu.state, gpu.reason) == ("parked", "work is just starting")
    assert (feed.add(STARVED, 4).state, feed.age) == ("light", 4)


@SOURCES
@pytest.mark.parametrize("spin", [HUNG, load(100, 0, 100, 0, 0, 144)])
@pytest.mark.parametrize(("works_s", "waits_s"), [(1, 8), (1, 2), (1, 4), (2, 7), (3, 6), (4, 8)])
def test_a_rank_that_mostly_waits_is_light(works_s, waits_s, spin, hidden):
    feed = play([(TRAINING, 20), *[(spin, waits_s), (TRAINING, works_s)] * (60 // waits_s)], hidden=hidden)
    assert feed.states == ["busy", "light"]
    assert feed.seen[45].state == "light"


@pytest.mark.parametrize("pause", [HUNG, IDLE])
def test_one_long_wait_in_much_work_is_not(pause):
    assert play([(TRAINING, 20), (pause, 8)] * 3).states == ["busy"]


@SOURCES
@pytest.mark.parametrize("before", [TRAINING, STARVED, IDLE, EMPTY])
def test_a_suspected_stall_says_so_and_a_stall_allows_for_a_server(before, hidden):
    feed = Feed(hidden=hidden)
    feed.add(before, 15)
    for _ in range(10):
        assert feed.add(HUNG).reason == "may be stalled: 100% utilised, but 133 W and no memory traffic"
    assert feed.add(HUNG).reason == "a hang or an idle multi-GPU server: 100% use, 133 W, no memory traffic"


QUOTES = {
    r"SMs:? (\d+)%": lambda gpu: gpu.sm_activity,
    r"tensor (\d+)%": lambda gpu: gpu.tensor_activity,
    r"(\d+)% (?:utilised|use)": lambda gpu: gpu.utilization,
    r"(\d+)% of the time": lambda gpu: 100 - gpu.utilization,
    r"traffic (\d+)%": lambda gpu: gpu.memory_utilization,
    r"(\d+)% of its power limit": lambda gpu: 100 * gpu.power_w / gpu.power_limit_w,
    r"(\d+) W": lambda gpu: gpu.power_w,
    r"(\d+)°C": lambda gpu: gpu.temperature_c,
    r"([\d.]+) GiB": lambda gpu: gpu.memory_used_mib / 1024,
    r"nothing runs()": lambda gpu: gpu.utilization,
}


@SOURCES
def test_a_reason_never_quotes_figures_that_its_row_contradicts(hidden):
    loads = [
        *(TRAINING, STARVED, HUNG, IDLE, EMPTY, load(93, 78, 62, 9, 71, 400), load(100, 9, 4, 1, 8, 150)),
        IDLE | dict(memory_used_mib=20_000),
        HUNG | dict(dram_activity=20, power_w=300),  # it has begun to wait within the interval
        TRAINING | dict(throttle_reasons=("software_thermal",), temperature_c=91),
    ]
    checked = set()
    for first, second in itertools.permutations(loads, 2):
        feed = Feed(hidden=hidden)
        feed.add(first, 12)
        feed.add(second, 12)
        for gpu, (pattern, reading) in itertools.product(feed.seen[11:], QUOTES.items()):
            if quoted := re.search(pattern, gpu.reason):
                assert float(quoted[1] or 0) == pytest.approx(reading(gpu), abs=1), gpu.reason
                checked.add(pattern)
    assert len(checked) >= 8


NO_UTILIZATION = dict(utilization=None, memory_utilization=None)
HOT = TRAINING | dict(throttle_reasons=("software_thermal",), temperature_c=91)
BRAKED = TRAINING | dict(throttle_reasons=("power_brake",))


@SOURCES
@pytest.mark.parametrize(
    ("before", "after", "untrue"),
    [
        (HOT, TRAINING, "^slowed"),
        (BRAKED, EMPTY, "^slowed"),
        (STARVED, EMPTY, "between kernels"),
        (STARVED, TRAINING | NO_UTILIZATION, "utilised"),
        (TRAINING, HUNG | NO_UTILIZATION, "idle"),
        (HUNG, HUNG | NO_UTILIZATION, "is idle"),
        (IDLE, EMPTY | NO_UTILIZATION, "holds"),
        (HUNG | NO_UTILIZATION, IDLE, "memory use has just changed"),
    ],
)
def test_nor_does_it_claim_what_is_over_or_unseen(before, after, untrue, hidden):
    feed = Feed(hidden=hidden)
    feed.add(before, 12)
    for _ in range(16):
        assert not re.search(untrue, feed.add(after).reason)


def test_heat_outlasts_its_flag_only_while_the_card_may_throttle_again():
    feed = Feed()
    feed.add(HOT, 12)
    gpu = feed.add(TRAINING | dict(temperature_c=85), 5)
    assert (gpu.state, gpu.reason) == ("hot", "it was slowed by heat a moment ago, now at 85°C")
    assert feed.add(EMPTY | dict(temperature_c=70)).state == "hot"
    assert feed.add(EMPTY | dict(temperature_c=53)).state != "hot"


@pytest.mark.parametrize(
    "sign", [dict(power_w=300), dict(pcie_rx_mib_s=900), dict(memory_utilization=3), dict(utilization=70)]
)
def test_one_reading_of_work_between_waits_is_enough_to_be_no_stall(sign):
    assert "stalled" not in play([(TRAINING, 12), *[(HUNG, 8), (HUNG | sign, 1)] * 5]).states


@SOURCES
@pytest.mark.parametrize(
    ("readings", "is_named"),
    [
        (TRAINING | dict(clock_mhz=345, power_w=110), True),
        (load(100, 9, 4, 1, 8, 80, clock_mhz=345), True),
        (TRAINING | dict(clock_mhz=1500), False),
        (STARVED | dict(clock_mhz=345), False),
        (IDLE | dict(clock_mhz=345), False),
    ],
)
def test_a_clock_far_below_its_top_under_load_is_named(readings, is_named, hidden):
    feed = Feed(hidden=hidden)
    feed.add(TRAINING, 12)
    assert ("clock only" in feed.add(readings).reason) == is_named
    assert ("clock only 345 of 1980 MHz" in feed.add(readings, 20).reason) == is_named


def test_work_that_only_a_share_shows_blames_no_idle_clock():
    between_kernels = IDLE | dict(clock_mhz=345, processes=(changed(JOB, sm_percent=85),))
    gpu = Feed(hidden=NO_GPM).add(between_kernels | dict(power_w=400), 15)
    assert (gpu.state, gpu.reason) == ("busy", "a process's SM share shows work between the readings")


@pytest.mark.parametrize(
    ("readings", "state"),
    [
        (EMPTY | dict(temperature_c=38), "free"),
        (TRAINING | dict(temperature_c=55), "busy"),
        (TRAINING | dict(temperature_c=55, memory_temperature_c=95), "hot"),
        (TRAINING | dict(temperature_c=None), "hot"),
        (TRAINING | dict(temperature_c=83), "hot"),
    ],
)
def test_the_software_thermal_flag_on_a_cool_card_is_not_heat(readings, state):
    assert Feed().add(readings | dict(throttle_reasons=("software_thermal",)), 5).state == state


@SOURCES
@pytest.mark.parametrize("loading_s", [1, 2, 3, 4])
def test_a_job_that_was_never_shown_as_light_goes_straight_to_busy(loading_s, hidden):
    feed = Feed(hidden=hidden)
    feed.add(EMPTY, 12)
    feed.add(load(9, 3, 7, 0, 2, 120), loading_s)
    feed.add(TRAINING, 12)
    assert feed.states == ["free", "parked", "busy"]
