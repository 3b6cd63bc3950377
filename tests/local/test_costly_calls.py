"""Costly readings are taken only for what needs them, and no state is named later for it."""

import time

import pytest

from gputop.analysis.analyser import Analyser
from tests.helpers import eventually, gputop
from tests.rig.machine import GPU_IS_LOST, UNKNOWN

# Each `step()` is a sample exactly one second later, however long the machine takes.
CLOCK = """
import time
began, skipped = time.monotonic() // 1 + 1, [0]  # whole, so that no rounding tips a threshold
time.monotonic = lambda: began + skipped[0]
def step():
    skipped[0] += 1
    return source.sample()
"""


@pytest.fixture
def stepped(source):
    def start(rig, **options):
        local = source(rig, **options)
        local.gpu()
        local.run(CLOCK)
        return local

    return start


def _share(local):
    return [process.sm_percent for process in local.get("step()").gpus[0].processes]


def test_only_what_keeps_the_energy_asks_for_it(machine, terminal):
    rig = machine("gtx1080")  # it has no such field, so whoever wants energy makes the call
    rig.fault(0, "nvmlDeviceGetTotalEnergyConsumption", GPU_IS_LOST)
    assert "lost" in gputop(rig, "status", "--json").stdout
    assert "free" in gputop(rig, "status").stdout
    terminal(rig).see("free")


def test_the_energy_field_is_left_out_too(machine, source):
    gpu = source(machine("h100"), energy=False).gpu()
    assert (gpu.energy_j, gpu.power_limit_w) == (None, 700)


def test_unless_an_idle_gpu_keeps_saying_that_it_draws_the_power_of_work(machine, stepped):
    rig = machine("h100")
    local = stepped(rig, energy=False)
    assert [local.get("step()").gpus[0].energy_j for _ in range(2)] == [None, None]
    rig.set(0, false_w=593)
    assert [local.get("step()").gpus[0].energy_j is None for _ in range(2)] == [True, False]


def test_a_working_gpus_shares_are_read_every_five_seconds_and_its_memory_each_time(machine, stepped):
    rig = machine("a100")
    rig.load(0, "train")
    rig.process(0, pid := rig.spawn("job"), 100, sm=10)
    local, lags = stepped(rig), []
    for second in range(11, 26):
        rig.process(0, pid, second, sm=second)
        (process,) = local.get("step()").gpus[0].processes
        assert process.memory_mib == second
        lags.append(second - process.sm_percent)
    assert max(lags) <= 4 and lags.count(0) <= 5


def test_shares_are_read_at_once_for_a_newcomer_and_when_work_stops(machine, stepped):
    rig = machine("h100")
    rig.load(0, "train")
    rig.process(0, first := rig.spawn("first"), 100, sm=90)
    local = stepped(rig)
    rig.process(0, second := rig.spawn("second"), 100, sm=5)
    assert _share(local) == [90, 5]
    rig.load(0, "idle")
    for pid in (first, second):
        rig.process(0, pid, 100)
    assert _share(local) == [0, 0]


def test_pcie_is_read_at_once_when_a_hang_may_have_begun(machine, stepped):
    rig = machine("a100")
    rig.load(0, "train")
    local = stepped(rig)
    rig.load(0, "hung")
    gpu = local.get("step()").gpus[0]
    assert (gpu.pcie_tx_mib_s, gpu.pcie_rx_mib_s) == (0, 0)


def test_a_pcie_rate_from_an_earlier_failure_of_gpm_does_not_come_back(machine, stepped):
    rig = machine("h100")
    local = stepped(rig)
    for rate in (420, 7):
        rig.set(0, pcie_mibs=rate)
        rig.fault(calls="nvmlGpmMetricsGet", code=UNKNOWN)
        assert local.get("step()").gpus[0].pcie_rx_mib_s == rate
        rig.heal()
        time.sleep(0.15)  # the driver computes nothing from samples that are closer, by the real clock
        assert local.get("step()").gpus[0].sm_activity is not None


def test_fresh_shares_are_read_each_time(machine, stepped):
    rig = machine("h100")
    rig.load(0, "train")
    rig.process(0, pid := rig.spawn("job"), 100, sm=90)
    local = stepped(rig, fresh_shares=True)
    rig.process(0, pid, 100, sm=7)
    assert _share(local) == [7]


def test_every_state_is_named_in_the_same_second_as_with_every_reading(machine, stepped):
    """An A100 has no SM activity, so work that its utilisation misses shows only in the shares."""
    rig = machine("a100", jitter=0)
    pid = rig.spawn("job")
    sources = [stepped(rig, energy=False), stepped(rig, fresh_shares=True)]
    analysers, named = [Analyser(), Analyser()], [[], []]
    story = [("train", 96, 7), ("idle", 0, 14), ("idle", 40, 8), ("idle", 0, 13), ("hung", 100, 14)]
    for load, share, seconds in story:
        rig.load(0, load)
        rig.process(0, pid, 5000, sm=share)
        for _ in range(seconds):
            for local, analyser, states in zip(sources, analysers, named, strict=True):
                states.append(analyser.add(local.get("step()")).gpus[0].state)
    assert named[0] == named[1]
    assert {"busy", "parked", "light", "stalled"} <= set(named[0])


@pytest.mark.fresh
def test_the_hosts_figures_can_wait_until_after_the_first_snapshot(machine, source):
    local = source(machine("h100"), interval=0.1, host="later")
    local.run("stream = iter(source); next(stream)")
    assert not local.get("'psutil' in sys.modules")
    assert eventually(lambda: local.get("next(stream)").ram_total_mib)
