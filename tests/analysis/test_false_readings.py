"""Readings check each other, and a summary says why it is not to be trusted."""

import pytest

from tests.analysis.feed import EMPTY, HUNG, IDLE, NO_GPM, STARVED, TRAINING, Feed, load

LAPTOP = NO_GPM | dict(name="A laptop's card", power_limit_w=160)
ZEROS = dict(sm_activity=0, sm_occupancy=0, tensor_activity=0, dram_activity=0)


def warned(feed):
    return " ".join(feed.summary.warnings)


def counted(readings, counter, seconds, interval=1.0):
    """Holds some readings while the energy counter reads `counter(time)`."""
    feed = Feed(interval)
    for _ in range(round(seconds / interval) + 1):
        feed.add(readings | dict(energy_j=counter(feed.now)))
    return feed


@pytest.mark.parametrize(
    ("readings", "watts"),
    [
        (EMPTY | LAPTOP | dict(power_w=593), None),
        (TRAINING | LAPTOP | dict(power_w=205), None),
        (TRAINING | LAPTOP | dict(power_w=593, throttle_reasons=("power_limit",)), None),
        (TRAINING | LAPTOP | dict(power_w=200), 200),
        (TRAINING | dict(name="NVIDIA GB10", power_limit_w=None, power_w=593), None),
        (TRAINING | dict(power_w=0), None),
    ],
)
def test_power_against_its_limit(readings, watts):
    feed = Feed()
    feed.add(readings, 20)
    assert {gpu.power_w for gpu in feed.seen} == {watts}
    assert feed.summary.power_max_w == watts
    assert ("Power is left out of 20 of 20 samples" in warned(feed)) == (watts is None)


def test_power_may_pass_a_limit_that_has_just_been_lowered_or_that_the_card_cannot_reach():
    feed = Feed()
    feed.add(TRAINING, 5)
    assert feed.add(TRAINING | dict(power_limit_w=200), 2).power_w == 616
    held_down = dict(power_limit_w=200, power_w=262, throttle_reasons=("power_limit",))
    assert feed.add(TRAINING | held_down, 9).power_w == 262
    assert feed.add(TRAINING | dict(power_limit_w=200)).power_w is None


@pytest.mark.parametrize(("readings", "said", "true"), [(EMPTY, 150, 9), (TRAINING, 46, 140)])
def test_power_that_is_stuck_within_the_limit_gives_way_to_the_counter(readings, said, true):
    feed = counted(readings | LAPTOP | dict(power_w=said), lambda time: true * time, 10)
    assert feed.seen[-1].power_w is feed.summary.power_mean_w is None
    assert "Power is left out of 11 of 11 samples" in warned(feed)
    assert (feed.summary.energy_j, feed.summary.energy_method) == (10 * true, "counter")
    assert "the energy counter contradicts" in warned(feed)


def test_true_power_from_before_it_stuck_is_kept():
    feed = Feed()
    for second in range(20):
        feed.add(TRAINING | dict(power_w=616 if second < 10 else 46, energy_j=616 * second))
    assert (feed.seen[-1].power_w, feed.summary.power_max_w) == (None, 616)


@pytest.mark.parametrize("lasts_s", [1, 4])
@pytest.mark.parametrize("then", [700, None])
def test_a_limit_that_is_too_high_for_a_moment_makes_no_stall_of_work(lasts_s, then):
    arithmetic, feed = load(100, 0, 100, 0, 0, 260), Feed()
    feed.add(arithmetic, 5)
    feed.add(arithmetic | dict(power_limit_w=3000), lasts_s)
    feed.add(arithmetic | dict(power_limit_w=then), 30)
    assert feed.states == ["busy"]


def test_a_limit_that_is_raised_for_good_becomes_the_cards_full_power():
    feed = Feed(hidden=NO_GPM | dict(name="An unrated card"))
    feed.add(TRAINING | dict(power_limit_w=200, power_w=200), 20)
    assert feed.add(HUNG, 20).state == "stalled"


@pytest.mark.parametrize(("dip", "is_warned_of"), [(TRAINING | dict(power_w=72), True), (IDLE, False)])
def test_lone_power_readings_are_warned_of_unless_the_work_explains_them(dip, is_warned_of):
    feed = Feed()
    for _ in range(50):
        feed.add(TRAINING, 11)
        feed.add(dip)
    assert ("the energy may be out by" in warned(feed)) == is_warned_of


@pytest.mark.parametrize("late_s", [0, 2])
def test_so_is_power_that_follows_the_work_late(late_s):
    feed = Feed()
    feed.add(TRAINING, 5)
    for _ in range(late_s):
        feed.add(IDLE | dict(power_w=616))
    feed.add(IDLE, 150)
    assert ("the energy may be out by" in warned(feed)) == bool(late_s)


@pytest.mark.parametrize("interval", [0.05, 0.25, 1, 30])
def test_a_sound_counter_that_moves_in_jumps_is_not_warned_of(interval):
    feed = counted(
        TRAINING, lambda time: 4e9 + 61.6 * int(10 * time + 0.3), 10 * max(interval, 0.3), interval
    )
    assert (feed.summary.energy_method, feed.summary.warnings) == ("counter", ())


@pytest.mark.parametrize("readings", [IDLE, TRAINING])
@pytest.mark.parametrize("share", [0.85, 0.57, 0.1, 0.01, 0.0001, 0])
def test_a_counter_that_loses_energy_gives_way_to_the_samples(readings, share):
    feed = counted(readings, lambda time: 1000 + share * readings["power_w"] * time, 10)
    assert (feed.summary.energy_j, feed.summary.energy_method) == (10 * readings["power_w"], "samples")
    assert "The energy counter" in warned(feed)


def test_a_counter_that_gives_more_than_the_samples_is_kept_since_they_can_miss_a_burst():
    feed = counted(STARVED, lambda time: 300 * time, 10)
    assert (feed.summary.energy_j, feed.summary.energy_method) == (3000, "counter")
    assert "gave 143% of what the power samples add up to" in warned(feed)


@pytest.mark.parametrize("interval", [0.2, 1, 5])
@pytest.mark.parametrize("counted_w", [1100, 1700, 6000])
def test_unless_the_card_cannot_draw_so_much(interval, counted_w):
    feed = counted(TRAINING, lambda time: counted_w * time, 20, interval)
    assert (feed.summary.energy_j, feed.summary.energy_method) == (20 * 616, "samples")
    assert "The energy counter" in warned(feed)


@pytest.mark.parametrize("interval", [0.1, 1])
@pytest.mark.parametrize("lifetime_j", [500, 2e6])
@pytest.mark.parametrize("false_j", [0, 2, 2**54])
@pytest.mark.parametrize(("start", "end"), [(0, 0.05), (5, 5.45), (5, 12), (29.95, 31)])
def test_a_glitch_of_the_counter_is_not_the_jobs_energy(interval, lifetime_j, false_j, start, end):
    feed = counted(
        TRAINING,
        lambda time: false_j if start <= time + 0.01 < end else lifetime_j + 616 * time,
        30,
        interval,
    )
    assert feed.summary.energy_j == pytest.approx(30 * 616, rel=0.03)
    assert feed.summary.warnings or lifetime_j == 500  # which one step could really have used


def test_a_counter_that_restarts_loses_one_step():
    feed = counted(TRAINING, lambda time: 616 * (time + 1e4 if time < 50 else time - 50), 100)
    assert (feed.summary.energy_j, feed.summary.energy_method) == (99 * 616, "counter")
    assert "restarted" in warned(feed)


def test_missing_power_is_bridged_for_a_few_seconds_and_then_warned_of():
    feed = Feed()
    for missing_s, joules in ((3, 12 * 616), (20, 21 * 616)):
        feed.add(TRAINING, 5)
        feed.add(TRAINING | dict(power_w=None), missing_s)
        feed.add(TRAINING, 5)
        assert feed.summary.energy_j == joules
        assert ("covers only 21.0 s of 42.0 s" in warned(feed)) == (missing_s == 20)


@pytest.mark.parametrize(
    ("readings", "state"), [(TRAINING, "busy"), (load(100, 0, 99, 0, 0, 420), "busy"), (STARVED, "light")]
)
def test_activity_counters_that_stay_at_zero_under_load_are_unknown(readings, state):
    feed = Feed()
    feed.add(readings | ZEROS, 15)
    assert feed.states == [state]
    assert feed.summary.sm_activity_mean is feed.seen[-1].sm_occupancy is None
    assert "SM activity is left out of 15 of 15 samples" in warned(feed)
    assert feed.add(HUNG | ZEROS, 12).state == "stalled"
    assert feed.add(TRAINING).sm_activity == 86


def test_sm_activity_cannot_be_zero_while_the_tensor_cores_work():
    gpu = Feed().add(TRAINING | dict(sm_activity=0), 5)
    assert (gpu.state, gpu.sm_activity, gpu.dropped) == ("busy", None, ("activity_zero",))


def test_activity_counters_that_stay_high_at_rest_are_unknown():
    feed = Feed()
    feed.add(TRAINING, 15)
    gpu = feed.add(TRAINING | dict(utilization=0, memory_utilization=0, power_w=72), 15)
    assert (gpu.state, gpu.sm_activity) == ("parked", None)
