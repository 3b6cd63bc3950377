"""`report --by` and `--job`."""

import csv
import random
from collections import Counter

import pytest

from gputop.analysis.summariser import Summariser
from gputop.analysis.usage import Usage
from gputop.commands import main
from gputop.model import Allocation, Gpu, Process, Snapshot, changed
from tests.recording.samples import START, record

ANN = Process(1, 1.0, "ann", "python a.py --token hunter2", job="slurm:41", job_key="a", memory_mib=1000)
BOB = Process(2, 2.0, "=bob", "torchrun <b>.py", job_key="b", memory_mib=300)
BOB_TOO = changed(BOB, pid=3)
DESKTOP = Process(9, 9.0, "gdm", "Xorg", "graphics", memory_mib=200)


def card(index, *processes, **values):
    state = "busy" if set(processes) - {DESKTOP} else "free"
    values = dict(state=state, reason="so", power_w=100, processes_listed=True) | values
    return Gpu(index, f"GPU-{index}", "H100", processes=processes, **values)


def at(second, *gpus):
    return Snapshot("node", START + second, second, 1, gpus=gpus)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """ann has GPU 0 for 200 s. For the last 100 s of them bob shares it, and has GPU 1 too."""

    def snapshot(second):
        bobs = 100 <= second < 200
        first = card(0, *[ANN] * (second < 200), *[BOB] * bobs)
        return at(second, first, card(1, DESKTOP, *[BOB_TOO] * bobs))

    return str(record(tmp_path_factory.mktemp("usage") / "a.db", map(snapshot, range(241))))


def figures(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_a_shared_gpu_is_split_evenly_and_a_desktop_holds_nothing(shared, report):
    rows = report(shared, "--by", "user", "--json")["usage"]
    assert figures(rows, "user", "held", "seconds_by_state", "energy_j", "memory_peak_mib") == [
        (None, False, {"free": 180}, 18_000, None),
        ("ann", True, {"busy": 150}, 15_000, 1000),
        ("=bob", True, {"busy": 150}, 15_000, 600),
    ]


def test_jobs_as_text_csv_and_page(shared, report, tmp_path):
    text = report(shared, "--by", "job", "--csv", tmp_path / "a.csv", "--html", tmp_path / "a.html")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "41 ann 0.0417 0.0417 0 4.2 Wh 1,000 MiB python a.py --token ***" in lines
    assert "Total 0.1333 0.0833 0.0500 13.3 Wh" in lines and "split evenly" in text
    with open(tmp_path / "a.csv") as file:
        rows = figures(csv.DictReader(file), "job", "user", "busy_s")
    assert rows == [("", "", "0"), ("41", "ann", "150.0"), ("pid:2", "'=bob", "150.0")]
    page = (tmp_path / "a.html").read_text()
    assert "Use by job" in page and "torchrun &lt;b&gt;.py" in page and "hunter2" not in page


def test_one_users_share_stays_a_share_and_the_text_says_whose_the_totals_are(shared, report):
    summary = report(shared, "--by", "user", "--user", "ann", "--json")
    assert figures(summary["usage"], "user", "gpu_seconds") == [("ann", 150)] and "bob" not in str(summary)
    assert "totals are still everyone's" in report(shared, "--user", "ann")


@pytest.mark.parametrize(
    ("job", "pids", "seconds"), [("41", [[1]], 200), ("slurm:41", [[1]], 200), ("pid:2", [[2], [3]], 100)]
)
def test_one_job_is_its_gpus_while_it_held_them(job, pids, seconds, shared, report):
    summary = report(shared, "--job", job, "--json")
    assert [[process["pid"] for process in gpu["processes"]] for gpu in summary["gpus"]] == pids
    assert {(gpu["duration_s"], gpu["energy_j"]) for gpu in summary["gpus"]} == {(seconds, 100 * seconds)}
    assert figures(summary["usage"], "gpu_seconds") == [(150,)]


def test_a_job_that_is_not_there_is_an_error(shared, capfd):
    assert main(["report", shared, "--job", "4"]) == 2
    assert "no job 4 held a GPU" in capfd.readouterr().err


def add_up(snapshots, by_job=False):
    usage = Usage(by_job=by_job)
    summariser = Summariser(usage=usage)
    for snapshot in snapshots:
        summariser.add(snapshot)
    return summariser.summary(), usage.rows()


def test_a_process_that_is_named_late_or_dies_unnamed_is_still_its_owners():
    unnamed = Process(1, memory_mib=5)
    _, rows = add_up(
        at(n, card(0, process)) for n, process in enumerate([unnamed, ANN, ANN, unnamed, unnamed])
    )
    assert [(row.user, row.gpu_seconds) for row in rows] == [("ann", 4)]


def test_a_job_whose_key_changes_is_still_one_row():
    stages = [(changed(BOB, job_key=None),), (changed(BOB, job_key="alone"),), (BOB, BOB_TOO), (BOB_TOO,), ()]
    _, rows = add_up((at(n, card(0, *listed)) for n, listed in enumerate(stages)), by_job=True)
    assert [(row.job, row.gpu_seconds) for row in rows] == [("pid:2", 4)]


def test_a_gpu_whose_holder_cannot_be_seen_is_not_nobodys():
    hidden = card(0, state="busy", memory_used_mib=50_000), card(1, state="lost", processes_listed=False)
    _, rows = add_up(at(second, *hidden) for second in range(3))
    assert [(row.held, row.gpu_seconds) for row in rows] == [(None, 4)]


@pytest.mark.parametrize("seed", range(6))
def test_the_rows_add_up_through_gaps_restarts_and_states_that_are_dated_back(seed):
    def story(noise):
        second, joules, values, listed = 0, 0, {}, ()
        for _ in range(1500):
            second += 1 if noise.random() < 0.99 else 30
            joules = joules + noise.uniform(50, 700) if noise.random() < 0.998 else 0
            if noise.random() < 0.1:
                listed = noise.sample([ANN, BOB, BOB_TOO, Process(7)], noise.randrange(4))
            if noise.random() < 0.05:
                state = noise.choice(["busy", "stalled", "parked"])
                values = dict(state=state, state_since=START + second - noise.randrange(20))
            counter = dict(energy_j=joules) if seed % 2 else {}
            yield at(second, card(0, *listed, power_w=noise.uniform(50, 700), **counter, **values))

    summary, rows = add_up(story(random.Random(seed)), by_job=seed > 2)
    (gpu,) = summary.gpus
    by_state = sum((Counter(row.seconds_by_state) for row in rows), Counter())
    assert len(rows) == 4 and dict(by_state) == pytest.approx(gpu.seconds_by_state, abs=0.01)
    assert sum(row.energy_j for row in rows) == pytest.approx(gpu.energy_j)


def test_an_array_tasks_idle_allocation_and_its_work_are_one_row(report, tmp_path):
    def snapshot(second):
        processes = [changed(ANN, slurm_id="41_8")] * (second >= 30)
        state = "busy" if processes else "allocated"
        return at(second, card(0, *processes, state=state, allocation=Allocation("41_8", "ann", START)))

    path = record(tmp_path / "a.db", map(snapshot, range(101)))
    for words in (("--by", "job"), ("--job", "41_8"), ("--job", "41")):
        rows = report(path, *words, "--json")["usage"]
        assert figures(rows, "job", "user", "seconds_by_state") == [
            ("41_8", "ann", {"allocated": 30, "busy": 70})
        ]


def test_a_job_is_taken_as_the_table_names_it_with_its_host(tmp_path, report):
    hosts = (changed(at(n, card(0, BOB)), host=host) for n in range(9) for host in ("one", "two"))
    path = record(tmp_path / "a.db", hosts)
    assert "two pid:2 " in report(path, "--by", "job")
    summary = report(path, "--job", "two pid:2", "--json")
    assert figures(summary["usage"], "host", "gpu_seconds") == [("two", 8)] and len(summary["gpus"]) == 1


def test_the_text_says_whose_a_problem_or_process_is_and_what_the_accounts_leave_out(tmp_path, report):
    def snapshot(n):
        lost = Gpu(1, "GPU-1", error="off the bus", state="lost", reason="so")
        return at(n, card(0, ANN, BOB, DESKTOP, state="stalled"), lost if n > 5 else card(1))

    path = record(tmp_path / "a.db", map(snapshot, [*range(10), *range(1809, 1819)]))
    text = " ".join(report(path).split())
    assert "Already stalled: so. Held by ann (job 41), =bob" in text and "PID 1 ann's python a.py" in text
    assert "gdm" not in text.partition("worst first")[2]
    text = " ".join(report(path, "--by", "user").split())
    assert "while it was lost is unknown" in text and "1.0000 GPU-hours have no samples" in text
