"""`--max` and `--min`."""

import json
import sys
from dataclasses import replace

import pytest

from gputop.analysis.budgets import judged, parse_budget
from gputop.analysis.summariser import Summariser
from gputop.errors import UsageError
from gputop.model import Gpu, Snapshot
from tests.helpers import gputop
from tests.rig import JOB

LOG = """\
timestamp, index, utilization.gpu [%], memory.used [MiB]
2025/01/01 10:00:00.000, 0, 90 %, 100 MiB
2025/01/01 10:00:00.001, 1, 10 %, 200 MiB
2025/01/01 10:00:01.000, 0, 90 %, 100 MiB
2025/01/01 10:00:01.001, 1, 10 %, 200 MiB
"""
LOSE_THE_GPU = """
import ctypes, os, time
driver = ctypes.CDLL("libnvidia-ml.so.1")
driver.rig_attach(os.environ["NVRIG_STATE"].encode())
driver.rig_fault(0, b"nvml", 15, ctypes.c_double(0))
time.sleep(3)
"""


@pytest.mark.parametrize(("exit", "status"), [(0, 123), (7, 7)])
def test_run_prints_and_writes_each_verdict(machine, tmp_path, exit, status):
    flags = (
        "--max",
        "memory_peak_mib=3000",
        "--min",
        "utilization_max=80",
        "--output",
        tmp_path / "run.json",
    )
    result = gputop(machine("h100"), "run", *flags, "--", *JOB, "--work", 0.5, "--exit", exit)
    summary = json.loads((tmp_path / "run.json").read_text())
    assert (result.returncode, summary["exit_status"]) == (status, exit)
    assert [(one["value"], one["passed"]) for one in summary["budgets"]] == [(4000, False), (96, True)]
    assert "Budget FAILED  GPU 0 memory_peak_mib is 4000, and must be at most 3000" in result.stderr
    assert "Budget passed  GPU 0 utilization_max" in result.stderr


@pytest.mark.parametrize(
    ("flags", "passed"),
    [
        ("--max memory_peak_mib=200", [True, True]),
        ("--min utilization_mean=80", [True, False]),
        ("--max power_max_w=9000 --gpu 0", [False]),  # unknown
        ("--max seconds_by_state.parked=0 --gpu 0", [True]),
        ("--max seconds_by_state.stalled=0 --gpu 0", [False]),  # it takes power to tell
        ("--max seconds_by_state.hot=0 --gpu 0", [False]),
    ],
)
def test_a_report_holds_every_gpu_to_it(tmp_path, flags, passed):
    (log := tmp_path / "log.csv").write_text(LOG)
    result = gputop(None, "report", log, "--json", *flags.split())
    assert [verdict["passed"] for verdict in json.loads(result.stdout)["budgets"]] == passed
    assert (result.returncode, result.stderr.count("Budget")) == (0 if all(passed) else 123, len(passed))


def test_a_gpu_that_is_lost_passes_no_budget_on_what_was_seen_before(machine, tmp_path):
    rig, output = machine("h100"), tmp_path / "run.json"
    flags = ("--max", "memory_peak_mib=5000", "--max", "memory_total_mib=1", "--min", "samples=1")
    result = gputop(rig, "run", *flags, "--output", output, "--", sys.executable, "-c", LOSE_THE_GPU)
    verdicts = [(one["value"], one["passed"]) for one in json.loads(output.read_text())["budgets"]]
    assert result.returncode == 123 and verdicts[:2] == [(None, False), (81559, False)] and verdicts[2][1]
    assert "memory_peak_mib is unknown (the GPU was lost for" in result.stderr


@pytest.mark.parametrize(
    ("seconds", "text", "passed"),
    [
        ({"lost": 1}, "utilization_max=100", True),
        ({"lost": 3}, "utilization_max=100", False),
        ({"lost": 1}, "energy_j=1e9", False),
        ({"lost": 3}, "seconds_by_state.lost=5", True),
        ({"unknown": 1}, "seconds_by_state.stalled=0", True),
        ({"unknown": 3}, "seconds_by_state.stalled=0", False),
        ({"unknown": 3}, "seconds_by_state.unknown=5", True),
        ({"unknown": 3}, "power_max_w=700", True),
    ],
)
def test_a_moment_unseen_changes_no_verdict_and_a_stretch_does(seconds, text, passed):
    summariser, budgets = Summariser(), [parse_budget("max", text)]
    for second in range(60):
        summariser.add(Snapshot("host", second, second, 1, gpus=(Gpu(0, utilization=90, power_w=500),)))
    summary = summariser.summary()
    summary = replace(summary, gpus=(replace(summary.gpus[0], seconds_by_state=seconds),))
    assert judged(summary, budgets).budgets[0].passed is passed
    assert not judged(summary, budgets, incomplete=True).budgets[0].passed


READINGS = dict(
    utilization=90, sm_activity=80, memory_used_mib=100, power_w=500, temperature_c=60, clock_mhz=1980,
    throttle_reasons=(),
)  # fmt: skip


@pytest.mark.parametrize(("missing", "passed"), [(1, True), (6, True), (50, False)])
@pytest.mark.parametrize(
    ("reading", "key"),
    [
        ("memory_used_mib", "memory_peak_mib"),
        ("utilization", "utilization_mean"),
        ("sm_activity", "sm_activity_mean"),
        ("power_w", "power_max_w"),
        ("power_w", "energy_j"),
        ("temperature_c", "temperature_max_c"),
        ("clock_mhz", "clock_max_mhz"),
        ("throttle_reasons", "throttled_s.power_limit"),
    ],
)
def test_a_reading_that_mostly_fails_fails_its_own_budgets_only(reading, key, missing, passed):
    summariser = Summariser()
    for second in range(60):
        gpu = Gpu(0, **READINGS | ({reading: None} if second >= 60 - missing else {}))
        summariser.add(Snapshot("host", second, second, 1, gpus=(gpu,)))
    other = "utilization_max" if reading == "memory_used_mib" else "memory_peak_mib"
    summary = judged(summariser.summary(), [parse_budget("max", f"{name}=1e9") for name in (key, other)])
    assert [verdict.passed for verdict in summary.budgets] == [passed, True]
    if not passed:
        assert summary.budgets[0].why_unknown.startswith("50 of 60 samples had no reading of")
        assert summary.gpus[0].warnings[0].startswith("50 of 60 samples had no reading of")


def test_a_key_of_several_figures_is_answered_with_their_names():
    with pytest.raises(UsageError, match=r"Name one: .*throttled_s\.power_limit"):
        parse_budget("max", "throttled_s=0")


def test_a_misspelt_key_stops_the_command_from_starting(machine):
    result = gputop(machine("h100"), "run", "--max", "peak_memory_mib=1", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and "nearest is memory_peak_mib" in result.stderr


@pytest.mark.parametrize(
    "text", ["energy_j", "energy_j=nan", "memory_peak_mib=70G", "name=1", "=1", "lock_held_ratio=99"]
)
def test_a_bad_budget_is_refused(text):
    with pytest.raises(UsageError):
        parse_budget("min", text)
