import json
import pickle
import random

import pytest

from gputop.analysis.accumulators import MAX_PROCESSES
from gputop.analysis.summariser import Summariser
from gputop.analysis.summary import summary_json
from gputop.model import Gpu, Process, Snapshot
from gputop.output.summary import summary_lines


def at(second, host="a", clock=None, **readings):
    gpu = Gpu(**{"index": 0, "uuid": "GPU-0", "state": "busy"} | readings)
    return Snapshot(host, 1e9 + second, second if clock is None else clock, interval_s=1, gpus=(gpu,))


def summarise(snapshots, **options):
    summariser = Summariser(**options)
    for snapshot in snapshots:
        summariser.add(snapshot)
    return summariser.summary()


def test_means_are_over_the_readable_samples_and_unknown_is_null():
    summary = summarise([at(0, utilization=10, power_w=100), at(1), at(3, utilization=40, power_w=300)])
    plain = json.loads(summary_json(summary))
    (gpu,) = plain["gpus"]
    assert (plain["version"], plain["start_time"], plain["duration_s"]) == (1, 1e9, 3)
    assert (gpu["samples"], gpu["utilization_mean"], gpu["utilization_max"]) == (3, 25, 40)
    assert (gpu["power_min_w"], gpu["power_mean_w"], gpu["power_max_w"]) == (100, 200, 300)
    assert gpu["sm_activity_mean"] is gpu["memory_peak_mib"] is None
    assert summarise([at(0, power_w=100), at(1)]).gpus[0].energy_j is None
    assert "  Peak memory  –" in summary_lines(summary)


@pytest.mark.parametrize("method", ["counter", "samples"])
def test_a_gap_counts_for_neither_energy_nor_states(method):
    seconds = (0, 1, 2, 100, 101)
    (gpu,) = summarise(
        at(s, power_w=50, energy_j=50 * s if method == "counter" else None) for s in seconds
    ).gpus
    assert (gpu.energy_j, gpu.energy_method) == (150, method)
    assert (gpu.duration_s, gpu.gap_s, gpu.seconds_by_state) == (101, 98, {"busy": 3})


def test_within_one_measurement_the_counter_spans_a_gap():
    assert (
        summarise((at(s, power_w=50, energy_j=50 * s) for s in (0, 100)), unbroken=True).gpus[0].energy_j
        == 5000
    )


@pytest.mark.parametrize(
    ("counter", "expected"),
    [
        ((0, None, 200, 300), (300, "counter")),
        ((900, 1000, 0, 100), (30, "samples")),  # the driver was reloaded
        ((0, 100, None, None), (30, "samples")),
        ((7, 7, 7, 7), (30, "samples")),
    ],
)
def test_energy_comes_from_one_method(counter, expected):
    (gpu,) = summarise(at(s, power_w=10, energy_j=joules) for s, joules in enumerate(counter)).gpus
    assert (gpu.energy_j, gpu.energy_method) == expected


def test_one_jump_of_the_counter_is_not_charged_to_a_shorter_window():
    (gpu,) = summarise([at(0, power_w=700, energy_j=0), at(0.02, power_w=700, energy_j=70)]).gpus
    assert (gpu.energy_j, gpu.energy_method) == (14, "samples")
    (unsampled,) = summarise([at(0, energy_j=0), at(0.15, energy_j=70)]).gpus
    assert (unsampled.energy_j, unsampled.energy_method) == (70, "counter")


def test_a_state_counts_from_when_it_began_but_never_from_before_a_gap():
    def stalled(second):
        return at(second, state="stalled", state_since=1e9 + 5)

    noticed_late = [*map(at, range(15)), stalled(15), stalled(16)]
    assert summarise(noticed_late).gpus[0].seconds_by_state == {"busy": 5, "stalled": 11}
    across_a_gap = [at(0), at(1), at(50), at(51), stalled(52)]
    assert summarise(across_a_gap).gpus[0].seconds_by_state == {"busy": 1, "stalled": 2}


def test_a_reboot_between_two_recordings_keeps_the_duration():
    summary = summarise([at(0, clock=500), at(1, clock=501), at(60, clock=3), at(61, clock=4)])
    assert (summary.duration_s, summary.gpus[0].seconds_by_state) == (61, {"busy": 2})


def test_each_gpu_has_its_own_timestamps():
    assert summarise([at(0, sampled_at=1e9 + 0.25), at(2, sampled_at=1e9 + 2)]).gpus[0].duration_s == 1.75


def test_a_log_without_times_has_no_figure_that_needs_them():
    summary = summarise((at(s, power_w=50) for s in range(3)), timed=False)
    (gpu,) = summary.gpus
    assert summary.duration_s is gpu.duration_s is gpu.energy_j is gpu.seconds_by_state is None
    assert gpu.power_mean_w == 50


def test_hosts_are_apart_and_a_gpu_that_answers_late_is_one_gpu():
    lost = at(0, "b", uuid=None, error="lost", state="lost")
    summary = summarise([lost, at(0), at(1, "b"), at(2, "b"), at(3, "b", uuid=None, error="lost")])
    assert [(gpu.host, gpu.uuid, gpu.samples) for gpu in summary.gpus] == [
        ("a", "GPU-0", 1),
        ("b", "GPU-0", 2),
    ]
    assert summary.gpus[1].seconds_by_state == {"lost": 1, "busy": 2}


def test_the_energy_of_a_gpu_that_was_lost_is_only_a_floor():
    lost = [at(second, error="lost", state="lost") for second in (2, 3)]
    assert "at least 50 J" in "".join(summary_lines(summarise([at(0, power_w=50), at(1, power_w=50), *lost])))


def test_a_process_is_named_late_and_its_pid_is_reused():
    rows = [Process(7, memory_mib=9), Process(7, 1, command="a", memory_mib=5), Process(7, 2, command="b")]
    (gpu,) = summarise(at(s, processes=(row,)) for s, row in enumerate(rows)).gpus
    assert [(one.command, one.memory_peak_mib) for one in gpu.processes] == [("a", 9), ("b", None)]


def test_under_churn_the_largest_processes_are_kept_in_bounded_memory():
    sizes, summariser, held = random.Random(6).sample(range(10**6), 10_000), Summariser(), []
    for second, mib in enumerate(sizes):
        summariser.add(at(second, processes=(Process(second % 700, second, memory_mib=mib),)))
        if second % 1000 == 0:
            held.append(len(pickle.dumps(summariser)))
    peaks = [process.memory_peak_mib for process in summariser.summary().gpus[0].processes]
    assert peaks == sorted(sizes, reverse=True)[:MAX_PROCESSES]
    assert max(held) < 200_000
