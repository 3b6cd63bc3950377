"""Locks say whether they held, under a load that reaches the power limit."""

import json
import re

import pytest

from gputop.analysis.analyser import Analyser
from gputop.analysis.clock_totals import ClockTotals
from gputop.analysis.search import Search, Trial
from gputop.analysis.summariser import Summariser
from gputop.errors import UsageError
from gputop.formatting.units import parse_time
from gputop.measuring.lock_proof import LockProof
from gputop.model import Gpu, Lock, Snapshot
from tests.control.support import holding, locks, started, state
from tests.helpers import gputop, python
from tests.rig import GPUTOP, JOB

IDLE = (0, 0, 0, 700)
SUSTAINED = 1500  # what the stand-in H100 runs at under HUNGRY
HUNGRY = (*JOB, "--watts", 1100, "--work", 0.5)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (
            "--gpu 0 --clock 1980",
            0,
            f"at 1980 MHz for 0% of .* as low as {SUSTAINED} MHz, at its power limit",
        ),
        ("--gpu all --clock 100% --strict", 125, "not seen to hold for 99%.*a lower clock, such as 1500 MHz"),
        ("--gpu all --clock 75% --strict", 0, r"at 1485 MHz for 100% of its \S+ s of work\.\n"),
    ],
)
def test_lock_ends_by_saying_whether_the_clock_held(machine, flags, status, words):
    rig = machine("h100", "a100")  # the second stays idle, which fails nothing
    result = gputop(rig, "lock", *flags.split(), "--", *HUNGRY)
    assert (result.returncode, state(rig)) == (status, IDLE) and re.search(words, result.stderr)
    if "75%" in flags:
        assert "GPU 1 is held at 1050 MHz" in result.stderr


def test_strict_fails_without_work_and_yields_to_the_commands_own_failure(machine):
    rig = machine("h100")
    strict = ("lock", "--gpu", 0, "--clock", 900, "--strict", "--")
    idle = gputop(rig, *strict, "true")
    assert idle.returncode == 125 and "not seen to work" in idle.stderr
    assert gputop(rig, *strict, "sh", "-c", "exit 7").returncode == 7


def test_time_that_could_not_be_read_counts_against_a_lock():
    lock, totals = Lock("held", clock_min_mhz=900, clock_max_mhz=900), ClockTotals()
    totals.add(Gpu(0, utilization=90, clock_mhz=900, lock=lock), 100)
    assert [LockProof(0, lock, totals, unread_s).held for unread_s in (1, 2)] == [True, False]
    assert LockProof(0, lock, totals, 25).figures()["lock_held_ratio"] == 0.8
    assert LockProof(0, lock, ClockTotals(), 25).figures() == {}  # so the summary's own figures stand


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5 m", 90), ("1h30m", 5400), ("1d2s", 86402)])
def test_an_expiry_is_read_as_times_are_shown(text, seconds):
    assert parse_time(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "0h0m", "-1", "nan", "1h30", "30m1h", "1m1m", "m"])
def test_an_expiry_that_is_no_time_is_refused(text):
    with pytest.raises(UsageError):
        parse_time(text)


def test_run_locks_and_measures_in_one(machine, tmp_path):
    rig, output = machine("h100"), tmp_path / "run.json"
    result = gputop(rig, "run", "--gpu", 0, "--clock", 1980, "--strict", "--output", output, "--", *HUNGRY)
    (gpu,) = json.loads(output.read_text())["gpus"]
    assert (result.returncode, state(rig), locks(rig)) == (125, IDLE, {})
    assert (gpu["clock_min_mhz"], gpu["clock_max_mhz"], gpu["lock_held_ratio"]) == (SUSTAINED, SUSTAINED, 0)
    assert list(gpu["throttled_s"]) == ["power_limit"] and gpu["temperature_max_c"] == 33
    assert "Throttled    at its power limit" in result.stderr and "under a lock" not in result.stderr


def test_run_locks_a_shared_gpu_only_by_force_and_its_recording_tells_of_the_lock(machine, tmp_path):
    rig, recording = machine("h100"), tmp_path / "run.db"
    rig.process(0, 2**22 + 1, 2000)  # no such PID, so its user is unknown
    lock = ("run", "--gpu", 0, "--clock", 1980)
    refused = gputop(rig, *lock, "--", "true")
    assert (refused.returncode, rig.writes()) == (125, []) and "--force" in refused.stderr
    assert gputop(rig, *lock, "--force", "--record", recording, "--", *HUNGRY[:-1], 2).returncode == 0
    (gpu,) = json.loads(gputop(None, "report", recording, "--json").stdout)["gpus"]
    assert (gpu["lock_held_ratio"], gpu["clock_max_mhz"], state(rig)) == (0, SUSTAINED, IDLE)
    assert any("under a lock" in warning for warning in gpu["warnings"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run --clock 900 -- true", "say which GPUs to lock"),
        ("run --gpu 0 --strict -- true", "Add --clock"),
        ("lock --gpu 0 --clock 900 --for 1m -- true", "Choose one"),
        ("lock --gpu 0 --power 300 --strict -- true", "Give --clock"),
        ("lock --gpu 0 --clock 150% -- true", "Choose from 345 to 1980"),
    ],
)
def test_flags_that_make_no_sense_change_nothing(machine, words, said):
    rig = machine("h100")
    result = gputop(rig, *words.split())
    assert (result.returncode, rig.writes()) == (125, []) and said in result.stderr


def test_a_window_and_status_tell_of_someones_lock(machine):
    rig = machine("h100")
    rig.set(0, util=96, load_w=1100)
    text = """
        import gputop, time
        with gputop.measure() as window:
            time.sleep(0.3)
        print(window.summary.gpus[0].lock_held_ratio, window.summary.gpus[0].warnings)
    """
    with holding(rig, "--gpu", 0, "--clock", 1980) as owner:
        assert re.match(
            rf"0\.0 .*under a lock.*1980 MHz, held by \w+ \(PID {owner.pid}", python(rig, text).stdout
        )
        assert "but held back: at its power limit" in gputop(rig, "status").stdout


def test_a_lock_expires_and_under_tmux_an_expiry_is_suggested(machine):
    rig = machine("h100")
    result = gputop(rig, "lock", "--gpu", 0, "--clock", 900, "--for", "0.2s", TMUX="/tmp/tmux-0/default,1,0")
    assert (result.returncode, state(rig)) == (0, IDLE) and "expired" in result.stderr
    assert "outlives" not in result.stderr
    rig.env["STY"] = "1.pts-0.host"
    with started(rig, GPUTOP, "lock", "--gpu", 0, "--clock", 900) as owner:
        assert any(re.search("outlives your connection.*--for", line) for line in owner.stderr)


def test_a_summary_counts_only_work_and_the_row_keeps_a_cause_that_blinks():
    lock = Lock("held", "ml", 7, 0, 1980, 1980)
    readings = [
        *[(0, 345, ("idle",))] * 2,
        *[(95, 1980, ())] * 5,
        (95, 1965, ("power_limit",)),  # one step is no rounding when the driver gives a cause
        (95, 1500, ("power_limit", "software_thermal")),
        (None, None, None),
        *[(95, 1980, ())] * 3,
    ]
    analyser, summariser, causes = Analyser(), Summariser(), []
    for second, (utilization, mhz, reasons) in enumerate(readings):
        gpu = Gpu(0, utilization=utilization, clock_mhz=mhz, throttle_reasons=reasons, lock=lock)
        summariser.add(snapshot := analyser.add(Snapshot("host", second, second, 1, gpus=(gpu,))))
        causes.append(snapshot.gpus[0].lock.held_back)
    (gpu,) = summariser.summary().gpus
    assert (gpu.lock_held_ratio, gpu.clock_min_mhz, gpu.clock_mean_mhz) == (0.8, 1500, 1930.5)
    assert gpu.throttled_s == {"power_limit": 2, "software_thermal": 1}
    assert causes[6:] == [None, "power_limit", *["software_thermal"] * 3, None, None]


def test_a_trial_that_was_held_back_is_never_best_and_the_search_goes_on_below_it():
    search = Search(Trial(None, (1,), (700,)), 0.05, (Trial(1680, (1,), (600,), "power_limit"),))
    assert search.best() is search.baseline
    assert search.next_setting(range(345, 1981, 15), 1980) == 1425


def test_tune_marks_a_run_that_power_held_back(machine, tmp_path):
    rig, output = machine("h100"), tmp_path / "tune.json"
    result = gputop(rig, "tune", "--gpu", 0, "--output", output, "--", *HUNGRY[:-1], 0.3)
    results = json.loads(output.read_text())
    assert re.search(r"1680 MHz .* held back: at its power limit", result.stdout)
    for run in results["runs"]:
        assert run["held_back"] == ("power_limit" if run["clock_mhz"] > SUSTAINED else None)
    assert results["best"]["held_back"] is None
