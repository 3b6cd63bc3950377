import random

import pytest

from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, Lock, MigInstance, Process, Snapshot
from tests.analysis.feed import DCGM, EMPTY, HUNG, IDLE, LOG, NO_GPM, STARVED, TRAINING, Feed, load

XORG = Process(7, kind="graphics", memory_mib=1400)
H100_PCIE = dict(name="NVIDIA H100 PCIe", power_limit_w=350, clock_mhz=1755, clock_max_mhz=1755)
GB10 = NO_GPM | dict(name="NVIDIA GB10", power_limit_w=None, clock_mhz=None, memory_shared=True)
SOURCES = {"gpm": (1, {}), "no gpm": (1, NO_GPM), "log": (5, LOG), "dcgm": (30, DCGM)}
# The state with SM activity, and without.
SITUATIONS = {
    "training": (TRAINING, "busy", "busy"),
    "decoding at low power": (load(95, 60, 35, 4, 55, 140), "busy", "busy"),
    "arithmetic with no memory traffic": (load(100, 0, 99, 0, 0, 420), "busy", "busy"),
    "the same at the lowest clock": (load(100, 0, 99, 0, 0, 75, clock_mhz=345), "busy", "busy"),
    "the same at a middling clock": (load(100, 0, 99, 0, 0, 150, clock_mhz=1200), "busy", "busy"),
    "training at a locked clock": (load(99, 20, 90, 55, 15, 110, clock_mhz=705), "busy", "busy"),
    "one SM at work": (load(100, 3, 1, 0, 2, 125), "light", "light"),
    "a slow collective": (HUNG | dict(pcie_rx_mib_s=9000), "light", "light"),
    "starved by its loader": (STARVED, "light", "light"),
    "transcoding": (IDLE | dict(encoder_utilization=85), "busy", "busy"),
    "a deadlock": (HUNG, "stalled", "stalled"),
    "an all-gather hang": (load(100, 1, 24, 0, 0.1, 152), "stalled", "stalled"),
    "a training hang": (load(100, 0, 0.8, 0, 0.1, 100), "stalled", "stalled"),
    "the idle peer of a hang": (IDLE | dict(power_w=137), "parked", "parked"),
    "a hang under a lowered limit": (HUNG | dict(power_limit_w=200), "stalled", "stalled"),
    "a hang at a locked clock": (HUNG | dict(clock_mhz=705, power_w=76), "stalled", "busy"),
    "a forgotten notebook": (IDLE, "parked", "parked"),
    "a holder in another container": (IDLE | dict(processes=()), "parked", "parked"),
    "nothing": (EMPTY, "free", "free"),
    "an old driver's reserve": (EMPTY | dict(memory_used_mib=912), "free", "free"),
    "too hot": (TRAINING | dict(throttle_reasons=("software_thermal",), temperature_c=91), "hot", "hot"),
    "at its power limit": (TRAINING | dict(throttle_reasons=("power_limit",), power_w=700), "busy", "busy"),
    "uncorrected ECC": (TRAINING | dict(ecc_uncorrected=2, temperature_c=95), "fault", "fault"),
    "a failed remap": (EMPTY | dict(remap_failed=True), "fault", "fault"),
    "corrected ECC": (TRAINING | dict(ecc_corrected=40, remapped_rows=1), "busy", "busy"),
    "off the bus": (dict(error="lost: it has fallen off the bus", error_kind="lost"), "lost", "lost"),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("situation", SITUATIONS)
def test_situation(situation, source):
    readings, with_gpm, without = SITUATIONS[situation]
    expected = with_gpm if source == "gpm" else without
    from_the_start, after_training = Feed(*SOURCES[source]), Feed(*SOURCES[source])
    from_the_start.add(readings, 120)
    after_training.add(TRAINING, 60)
    after_training.add(readings, max(20, 4 * after_training.interval))
    assert from_the_start.states == [expected]
    assert from_the_start.events == []
    assert after_training.states == list(dict.fromkeys(["busy", expected]))
    if expected not in ("stalled", "fault"):  # their evidence comes first, and then causes or advice
        assert all(0 < len(f"GPU 0  {gpu.state}: {gpu.reason}") <= 80 for gpu in from_the_start.seen)


@pytest.mark.parametrize(
    ("readings", "state", "reason"),
    [
        (EMPTY | dict(utilization=6, processes=(XORG,), memory_used_mib=1700), "free", "only graphics"),
        (TRAINING | dict(processes=(XORG,), memory_used_mib=1700), "busy", "SMs 86%"),
        (EMPTY | dict(processes=(XORG,), memory_used_mib=9000), "parked", "8.8 GiB"),
        (IDLE | dict(processes=(Process(7),), memory_used_mib=420), "parked", "1 process holds 420 MiB"),
        (IDLE | dict(processes=()), "parked", "unseen"),
        (EMPTY | dict(memory_used_mib=None), "unknown", "memory use is not reported"),
        (STARVED, "light", "idle between kernels"),
        (load(100, 9, 4, 1, 8, 150), "light", "fill few SMs"),
        (TRAINING | NO_GPM, "busy", "memory traffic 48%, 88% of its power limit"),
        (HUNG | NO_GPM | dict(memory_utilization=None), "busy", "utilisation 100%"),
        (HUNG | NO_GPM | dict(power_w=None), "busy", "utilisation 100%"),
        (load(100, 3, 1, 0, 2, 125) | NO_GPM, "light", "100% utilised, but only 125 W and 3% memory traffic"),
        (load(100, 0, 0.8, 0.6, 0, 110), "light", "fill few SMs: 1% are active"),
        (load(100, 1, 0.8, 0, 0.4, 110), "light", "fill few SMs: 1% are active"),
        (load(99, 12, 0, 0, 0, 198, power_limit_w=200) | NO_GPM, "busy", "99% of its power limit"),
        (load(100, 0, 3, 0, 0, 72) | H100_PCIE, "stalled", "100% use, 72 W"),
        (load(100, 0, 3, 0, 0, 72) | H100_PCIE | NO_GPM, "stalled", "100% use, 72 W"),
        (HUNG | NO_GPM | dict(power_w=195), "light", "100% utilised, but only 195 W"),
        (load(95, 0, 0, 0, 0, 45) | GB10, "busy", "45 W"),
        (load(95, 0, 0, 0, 0, 27) | GB10, "light", "95% utilised, but only 27 W"),
        (load(95, 0, 0, 0, 0, 16) | GB10 | dict(memory_shared=False), "light", "only 16 W"),
        (dict(mig=(MigInstance(0, "MIG-0"),), power_w=400), "busy", "by power alone"),
        (dict(mig=(MigInstance(0, "MIG-0"),), power_w=90), "unknown", "MIG hides"),
        (
            dict(mig=(MigInstance(0, "MIG-0"),), power_w=70, processes=(), memory_used_mib=90),
            "free",
            "no job",
        ),
        (TRAINING | dict(throttle_reasons=("power_brake",)), "hot", "power supply"),
    ],
)
def test_reason(readings, state, reason):
    gpu = Feed().add(readings, 30)
    assert gpu.state == state
    assert reason in gpu.reason


@pytest.mark.parametrize("source", ["gpm", "no gpm"])
@pytest.mark.parametrize(("share", "state"), [(21, "light"), (1, "parked")])
def test_work_that_falls_between_the_readings_of_utilisation_is_still_work(source, share, state):
    feed = Feed(*SOURCES[source])
    job = Process(7, sm_percent=None if source == "gpm" else share)
    feed.add(load(0, 0, share, 0, 0, 275, processes=(job,)), 60)
    assert feed.states == [state]


@pytest.mark.parametrize("source", ["gpm", "no gpm"])
@pytest.mark.parametrize("utilization", [0, 2])
def test_a_gpu_that_reads_idle_is_never_stalled(source, utilization):
    feed = Feed(*SOURCES[source])
    feed.add(load(utilization, 0, 100, 0, 0, 126, processes=(Process(7, sm_percent=100),)), 60)
    assert "stalled" not in feed.states


def test_housekeeping_at_the_first_look_does_not_take_an_empty_gpu():
    assert Feed().add(EMPTY | dict(utilization=2)).state == "free"


def test_the_activity_of_a_job_that_has_left_does_not_keep_its_gpu():
    assert Feed().add(EMPTY | dict(sm_activity=40)).state == "free"


def test_a_short_look_says_so_until_it_is_long():
    feed = Feed()
    first = feed.add(HUNG)
    assert (first.state, first.state_unconfirmed, first.state_began_earlier) == ("stalled", True, True)
    assert first.reason.endswith("(short sample)")
    later = feed.add(HUNG, 10)
    assert (later.state_unconfirmed, later.state_since) == (False, first.state_since)
    assert "short" not in later.reason


def test_a_first_look_at_a_pause_is_taken_back_at_once():
    feed = Feed()
    feed.add(HUNG, 2)
    assert feed.add(TRAINING).state == "busy"
    assert feed.events == []


def test_unified_memory_can_stall_once_it_has_shown_traffic():
    feed = Feed(hidden=GB10)
    feed.add(load(95, 40, 0, 0, 0, 45), 10)
    assert feed.add(load(95, 0, 0, 0, 0, 27), 15).state == "stalled"


@pytest.mark.parametrize("hidden", [{}, NO_GPM])
@pytest.mark.parametrize("interval", [0.1, 1, 2])
def test_a_hang_is_dated_from_its_start(hidden, interval):
    feed = Feed(interval, hidden)
    feed.add(TRAINING, 60)
    gpu = feed.add(HUNG, 14)
    assert (gpu.state, gpu.state_unconfirmed, gpu.state_began_earlier) == ("stalled", False, False)
    assert feed.age == pytest.approx(14 - interval)
    assert feed.texts("state") == [f"Now stalled, after at least 1m busy: {gpu.reason}"]
    feed.add(TRAINING, 6)
    assert feed.states == ["busy", "stalled", "busy"]


@pytest.mark.parametrize("pause", [HUNG, IDLE])
@pytest.mark.parametrize("source", SOURCES)
def test_pauses_are_no_state(pause, source):
    feed = Feed(*SOURCES[source])
    for _ in range(20):
        feed.add(TRAINING, max(8, 2 * feed.interval))
        feed.add(pause, 2)
    assert feed.states == ["busy"]


def test_an_exporters_repeats_are_one_sample():
    feed = Feed(5, DCGM)
    feed.add(TRAINING | dict(energy_j=1000), 30)
    assert feed.add(HUNG | dict(energy_j=2000), 30).state == "busy"
    assert feed.add(HUNG | dict(energy_j=3000), 30).state == "busy"
    assert feed.add(HUNG | dict(energy_j=4000)).state == "stalled"


def test_an_unlisted_card_is_judged_by_what_it_has_drawn():
    card = dict(name="Some new card")
    assert Feed(30, DCGM).add(HUNG | card, 300).state == "busy"
    feed = Feed(30, DCGM)
    feed.add(TRAINING | card)
    assert feed.add(HUNG | card, 90).state == "stalled"


@pytest.mark.parametrize(
    ("readings", "field", "low", "high"),
    [
        (TRAINING, "utilization", 40, 60),
        (TRAINING, "utilization", 50, 70),
        (TRAINING | dict(dram_activity=5), "sm_activity", 25, 35),
        (HUNG, "power_w", 165, 185),
        (TRAINING | NO_GPM | dict(memory_utilization=5), "power_w", 180, 240),
        (IDLE, "utilization", 0, 2),
        (EMPTY, "memory_used_mib", 1100, 1300),
    ],
)
def test_noise_at_a_threshold_does_not_flicker(readings, field, low, high):
    feed, noise = Feed(), random.Random(1)
    for _ in range(600):
        feed.add(readings | {field: noise.uniform(low, high)})
    assert len(feed.states) <= 3


def test_throttling_on_and_off_stays_hot_and_a_blink_is_not():
    feed = Feed()
    feed.add(TRAINING, 5)
    feed.add(TRAINING | dict(throttle_reasons=("hardware_slowdown",)), 2)
    feed.add(TRAINING, 5)
    assert feed.states == ["busy"]
    for _ in range(10):
        feed.add(TRAINING | dict(throttle_reasons=("software_thermal",)))
        feed.add(TRAINING, 4)
    feed.add(TRAINING, 10)
    feed.add(TRAINING | dict(throttle_reasons=("hardware_slowdown",)), 5)
    assert feed.states == ["busy", "hot", "busy", "hot"]


def test_a_jobs_life():
    feed = Feed()
    feed.add(EMPTY, 20)
    assert feed.add(IDLE).state == "parked"
    feed.add(IDLE, 20)
    feed.add(TRAINING)  # one cell of a notebook
    feed.add(IDLE, 20)
    for readings in (TRAINING, STARVED, TRAINING, IDLE, TRAINING, HUNG, EMPTY):
        feed.add(readings, 15)
    assert feed.states == ["free", "parked", "busy", "light", "busy", "parked", "busy", "stalled", "free"]


def test_only_a_hardware_xid_is_a_fault_and_only_for_a_while():
    feed = Feed()
    assert feed.add(TRAINING | dict(xids=(31, 777))).state == "busy"
    feed.add(TRAINING | dict(xids=(119,)))
    gpu = feed.add(TRAINING, 500)
    assert gpu.state == "fault" and gpu.reason.startswith("Xid 119: GSP firmware timeout. Reset the GPU")
    assert [text.split(":")[0] for text in feed.texts("xid")] == ["Xid 31", "Xid 777", "Xid 119"]
    assert feed.add(TRAINING, 110).state == "busy"
    assert feed.age == 10


def test_readings_that_come_late_neither_end_nor_delay_a_stall():
    feed = Feed()
    feed.add(TRAINING, 20)
    for _ in range(10):
        feed.add(HUNG)
        feed.add(dict(memory_used_mib=None, processes=(), processes_listed=False))
    assert feed.states == ["busy", "stalled"]


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_gap_proves_nothing(jump):
    feed = Feed()
    feed.add(TRAINING, 20)
    feed.add(HUNG, 3)
    feed.now += jump
    gpu = feed.add(HUNG, 3)
    assert "stalled" not in feed.states
    assert gpu.state_began_earlier
    assert feed.age == 2
    assert feed.add(HUNG, 10).state == "stalled"


def test_the_wall_clock_jumping_changes_no_age():
    feed = Feed()
    feed.add(TRAINING, 20)
    feed.clock_error = -86_400
    feed.add(HUNG)
    assert (feed.states, feed.age) == (["busy"], 20)


def test_hosts_are_judged_apart_and_given_states_are_kept():
    analyser = Analyser()
    for second in range(20):
        busy, hung = (
            analyser.add(Snapshot(host, second, second, gpus=(Gpu(0, power_limit_w=700, **readings),)))
            for host, readings in (("a", TRAINING), ("b", HUNG))
        )
    assert (busy.gpus[0].state, hung.gpus[0].state) == ("busy", "stalled")
    assert Analyser().add(hung) is hung


LOCK = Lock("held", "ml", 9, None, 1410, 1410)


def test_locks_are_events_unless_they_were_there():
    feed = Feed()
    feed.add(TRAINING | dict(lock=LOCK, clock_mhz=1410), 9)
    feed.add(dict(error="not answering"))
    feed.add(TRAINING | dict(lock=Lock("left_behind", "ml", 9, None, 1410, 1410), clock_mhz=1410), 9)
    feed.add(TRAINING, 9)
    assert feed.texts("lock") == ["Locked at 1410 MHz, left behind by ml", "Unlocked, from 1410 MHz"]


@pytest.mark.parametrize(
    ("readings", "problem"),
    [
        (dict(clock_mhz=1980), "the GPU runs at 1980 MHz"),
        (dict(clock_mhz=900), "the GPU runs at 900 MHz"),
        (dict(clock_mhz=1425), None),
        (dict(clock_mhz=None), None),
        (dict(clock_mhz=900, throttle_reasons=("power_limit",)), None),
        (IDLE | dict(clock_mhz=345), None),
        (dict(lock=Lock("kept", power_limit_w=300)), "the power limit is 700 W"),
        (dict(lock=Lock("kept", memory_clock_mhz=810), memory_clock_mhz=1593), "the memory runs at 1593 MHz"),
    ],
)
def test_a_lock_that_does_not_hold(readings, problem):
    feed = Feed()
    feed.add(TRAINING)
    assert feed.add(TRAINING | dict(lock=LOCK) | readings, 3).lock.problem is None  # it may yet take effect
    assert feed.add(TRAINING | dict(lock=LOCK) | readings, 9).lock.problem == problem
    assert sum("does not hold" in text for text in feed.texts("lock")) == bool(problem)


def test_one_look_is_enough_for_an_old_lock():
    assert Feed().add(TRAINING | dict(lock=Lock("kept", "ml", 9, 1e9, 1410, 1410))).lock.problem
