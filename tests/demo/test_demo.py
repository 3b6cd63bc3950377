import dataclasses
import json
import re
import signal

import pytest

from gputop.analysis.analyser import Analyser
from gputop.codec import from_json, to_json
from gputop.control.settings import Refusal, Settings
from gputop.errors import GputopError, UsageError
from gputop.sources.demo import DemoSource
from tests.helpers import python


def watch(seconds):
    demo, analyser = DemoSource(start_time=1.7e9), Analyser()
    return [analyser.add(demo.sample_at(second)) for second in range(seconds)]


def test_it_is_worth_watching_from_the_first_second_on():
    snapshots = watch(420)
    assert {gpu.state for gpu in snapshots[0].gpus} == {"busy", "stalled", "light", "parked", "hot", "free"}
    events = [event for snapshot in snapshots for event in snapshot.events]
    assert {event.kind for event in events} == {"state", "xid", "process_start", "process_end", "memory_full"}
    assert any(event.text.startswith("Now stalled") for event in events)
    processes = [process for gpu in snapshots[30].gpus for process in gpu.processes]
    assert [process.user for process in processes if process.memory_growth_mib_s] == ["vision"]
    assert DemoSource.user in {process.user for process in processes}
    assert snapshots[:20] == watch(20)


def test_a_neighbour_fills_a_gpu_and_the_job_that_leaks_there_dies():
    full, end = [e.text for snapshot in watch(70) for e in snapshot.events if "full" in e.text]
    assert re.match(r"Memory is 9\d% full: vision's train_vit.py .*\. intern's sample.py grew by", full)
    assert re.match(r"PID \d+ \(vision\) ended while the GPU was full", end)


def test_a_rank_that_is_stopped_stalls_the_other_until_it_continues():
    demo = DemoSource(gpus="0-1")
    rank = demo.sample_at(0).gpus[1].processes[0]
    demo.signal(rank, signal.SIGUSR1)
    demo.signal(rank, signal.SIGSTOP)
    waiting, stopped = demo.sample_at(1).gpus
    assert (waiting.tensor_activity, stopped.utilization, stopped.processes[0].status) == (0, 0, "stopped")
    demo.signal(rank, signal.SIGCONT)
    assert all(gpu.tensor_activity > 40 for gpu in demo.sample_at(2).gpus)


def test_its_figures_are_possible_and_complete_for_days():
    demo = DemoSource()
    for second in range(0, 7 * 86_400, 6007):
        snapshot = demo.sample_at(second)
        assert from_json(to_json(snapshot)) == snapshot  # which drops what cannot be true
        assert all(gpu.memory_used_mib + 480 <= gpu.memory_total_mib for gpu in snapshot.gpus)
    gpu = Analyser().add(snapshot).gpus[0]
    unknown = {name for name, value in dataclasses.asdict(gpu).items() if value is None}
    unknown -= {"momentary_state", "allocation"}
    assert unknown == {
        "error",
        "error_kind",
        "fan_percent",
        "lock",
        "memory_spike_mib",
        "minor_number",
        "borrowed_ram_mib",
        "borrowable_ram_mib",
        "hotspot_temperature_c",
        "temperature_limit_c",
    }


def test_a_lock_lowers_the_clock_and_the_power_until_it_is_closed():
    demo = DemoSource()
    control, before = demo.control(), demo.sample_at(0).gpus
    uuids = [gpu.uuid for gpu in before]
    assert control.apply(uuids[:1], Settings(1207, 1207)).result() == {uuids[0]: Settings(1200, 1200)}
    control.apply(uuids[1:2], Settings(power_limit_w=250)).result()
    locked, capped, *_ = demo.sample_at(1).gpus
    assert (locked.clock_mhz, locked.lock.status, locked.lock.user) == (1200, "held", demo.user)
    assert locked.power_w < 0.6 * before[0].power_w
    assert capped.power_w <= capped.power_limit_w == 250
    assert capped.clock_mhz < 1980
    assert control.close() == []
    assert [(gpu.lock, gpu.clock_mhz) for gpu in demo.sample_at(2).gpus[:2]] == [(None, 1980)] * 2


@pytest.mark.parametrize(
    "settings", [Settings(100, 100), Settings(1200, 1200, 810), Settings(900, 900, None, 5)]
)
def test_a_refusal_changes_nothing(settings):
    demo = DemoSource()
    with pytest.raises(Refusal):
        demo.control().apply([demo.sample_at(0).gpus[0].uuid], settings).result()
    assert demo.sample_at(1).gpus[0].lock is None


def test_a_signal_ends_the_simulated_job_which_comes_back_as_another():
    demo = DemoSource(gpus="0-1")
    process = demo.sample_at(0).gpus[1].processes[0]
    assert ("RANK", "1") in demo.details(process).variables
    demo.signal(process, signal.SIGTERM)
    assert [[one.rank for one in gpu.processes] for gpu in demo.sample_at(1).gpus] == [[None], [None]]
    assert demo.sample_at(60).gpus[1].processes[0].pid != process.pid
    with pytest.raises(GputopError, match="ended"):
        demo.signal(process, signal.SIGKILL)
    with pytest.raises(UsageError, match="no GPU 8"):
        DemoSource(gpus="8")


def test_it_needs_no_driver_and_no_unix():
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["pynvml", "psutil", "fcntl", "pwd", "termios", "textual"]))
        from gputop.commands import main
        sys.exit(main(["status", "--demo"]) or main(["status", "--demo", "--json"]))
    """
    result = python(None, script)
    lines = result.stdout.splitlines()
    assert "DEMO" in lines[0], result.stderr
    assert json.loads(lines[-1])["demo"] is True
