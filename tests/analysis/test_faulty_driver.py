"""Known loads, through a driver that drops, repeats and corrupts its readings at random."""

import random

import pytest

from tests.analysis.feed import H200, H200_LOADS, HUNG, NO_GPM, TRAINING, Feed, load

SEEDS = range(8)
HEALTHY = [
    *([readings] for readings, state in H200_LOADS.values() if state != "stalled"),
    [load(100, 0, 99, 0, 0, 75, clock_mhz=345)],
    [HUNG | dict(pcie_rx_mib_s=9000)],  # a slow collective
    [TRAINING] * 6 + [HUNG] * 2,  # it waits for a peer at each step
]
DEADLOCKS = [[readings] for readings, state in H200_LOADS.values() if state == "stalled"]
CARDS = [{}, NO_GPM, NO_GPM | dict(energy_j=None)]
# The readings that one call gives, which therefore fail together.
CALLS = [
    ("utilization", "memory_utilization"),
    ("sm_activity", "tensor_activity", "dram_activity"),
    *((name,) for name in ("power_w", "power_limit_w", "energy_j", "clock_mhz", "pcie_rx_mib_s")),
]
_HIGHEST = dict(power_w=3000, power_limit_w=5000, energy_j=2e6, clock_mhz=4000, pcie_rx_mib_s=60_000)


def drop(noise, name, before):
    return None


def repeat(noise, name, before):
    return before.get(name)


def corrupt(noise, name, before):
    return noise.choice([0, noise.uniform(0, _HIGHEST.get(name, 100))])


def exceed(noise, name, before):
    """Power or energy that cannot be true. Such a reading is lost too, once gputop has seen through it."""
    return dict(power_w=noise.uniform(900, 3000), energy_j=noise.uniform(2e6, 1e12)).get(name)


def watch(cycle, seconds, faults, hidden, seed, rate=0.2):
    """Five seconds of training, then the load, with each call going wrong in `rate` of the samples."""
    noise, feed = random.Random(seed), Feed(hidden=hidden)
    joules, before = 0.0, {}
    for second in range(-5, seconds):
        readings = dict(power_limit_w=700, clock_mhz=1980) | H200
        readings |= cycle[second % len(cycle)] if second >= 0 else TRAINING
        watts = readings["power_w"] = readings["power_w"] * noise.uniform(0.98, 1.02)
        joules += (watts + before.get("true_w", watts)) / 2 if before else 0
        readings["energy_j"] = 1e6 + joules
        for names in CALLS:
            if second >= 0 and noise.random() < rate:
                fault = noise.choice(faults)
                readings |= {name: fault(noise, name, before) for name in names}
        feed.add(readings)
        before = readings | dict(true_w=watts)
    return feed, joules


@pytest.mark.parametrize("hidden", CARDS)
def test_no_healthy_load_is_stalled_and_its_energy_is_right_or_warned_of(hidden):
    unwarned = 0
    for number, cycle in enumerate(HEALTHY):
        for seed in SEEDS:
            faults = [drop, repeat, corrupt] if seed % 4 else [drop, repeat]
            # Many faults nearly always bring a warning, so a few are the harder test of the energy.
            feed, joules = watch(cycle, 60, faults, hidden, f"{number} {seed}", 0.05 if seed % 2 else 0.2)
            assert "stalled" not in feed.states, (number, seed)
            if not any("energy" in warning or "Power" in warning for warning in feed.summary.warnings):
                assert feed.summary.energy_j == pytest.approx(joules, rel=0.05), (number, seed)
                unwarned += 1
    assert unwarned >= len(HEALTHY)  # or a warning on everything would pass


@pytest.mark.parametrize("hidden", CARDS)
def test_a_deadlock_is_named_within_30_s_and_stays_so(hidden):
    for number, cycle in enumerate(DEADLOCKS):
        for seed in SEEDS:
            feed, _ = watch(
                cycle, 60, [drop, repeat, exceed] if seed % 2 else [drop], hidden, f"{number} {seed}"
            )
            assert {gpu.state for gpu in feed.seen[5 + 30 :]} == {"stalled"}, (number, seed)
