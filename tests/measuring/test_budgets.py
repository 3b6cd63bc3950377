"""`--max` and `--min`."""

import json

import pytest

from gputop.analysis.budgets import parse_budget
from gputop.errors import UsageError
from tests.helpers import gputop
from tests.rig import JOB

LOG = """\
timestamp, index, utilization.gpu [%], memory.used [MiB]
2025/01/01 10:00:00.000, 0, 90 %, 100 MiB
2025/01/01 10:00:00.001, 1, 10 %, 200 MiB
2025/01/01 10:00:01.000, 0, 90 %, 100 MiB
2025/01/01 10:00:01.001, 1, 10 %, 200 MiB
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
        ("--max seconds_by_state.stalled=0 --gpu 0", [True]),
    ],
)
def test_a_report_holds_every_gpu_to_it(tmp_path, flags, passed):
    (log := tmp_path / "log.csv").write_text(LOG)
    result = gputop(None, "report", log, "--json", *flags.split())
    assert [verdict["passed"] for verdict in json.loads(result.stdout)["budgets"]] == passed
    assert (result.returncode, result.stderr.count("Budget")) == (0 if all(passed) else 123, len(passed))


def test_a_misspelt_key_stops_the_command_from_starting(machine):
    result = gputop(machine("h100"), "run", "--max", "peak_memory_mib=1", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and "nearest is memory_peak_mib" in result.stderr


@pytest.mark.parametrize(
    "text", ["energy_j", "energy_j=nan", "memory_peak_mib=70G", "name=1", "=1", "lock_held_ratio=99"]
)
def test_a_bad_budget_is_refused(text):
    with pytest.raises(UsageError):
        parse_budget("min", text)
