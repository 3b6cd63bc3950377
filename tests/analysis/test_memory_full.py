"""Running out of memory, who held it, and how long a process has been idle."""

import pytest

from gputop.analysis.history import History
from gputop.analysis.owners import bands
from gputop.analysis.summariser import Summariser
from gputop.model import MigInstance, Process, changed
from gputop.output.summary import run_lines
from tests.analysis.feed import EPOCH, IDLE, TRAINING, Feed

ANA = Process(11, 1.0, "ana", "/env/bin/python -u train.py --token abc", "compute", job_key="a")
BO = Process(12, 1.0, "bo", "python -m ipykernel", "compute", job_key="b", label="notebook x.ipynb")
SERVER = Process(13, 1.0, "serve", "VLLM::EngineCore", "compute", job_key="s", label="vllm phi")


def holding(*pairs, unlisted=0):
    processes = tuple(changed(process, memory_mib=mib) for process, mib in pairs)
    return TRAINING | dict(processes=processes, memory_used_mib=unlisted + sum(mib for _, mib in pairs))


def test_one_event_names_the_holders_and_who_grew_and_the_death_says_so():
    feed = Feed()
    feed.add(holding((BO, 4000)), 5)
    feed.add(holding((ANA, 45_000), (BO, 4000)), 5)
    for mib in (34_000, 31_000, 35_000):  # it dips below 95%, but not far
        feed.add(holding((ANA, 45_000), (BO, mib)), 20)
    feed.add(holding((BO, 35_000)), 20)
    feed.add(holding())
    assert feed.texts("memory_full", "process_end") == [
        "Memory is 97% full: ana's train.py (PID 11) holds 45,000 MiB, bo's notebook x.ipynb (PID 12) holds "
        "34,000 MiB. bo's notebook x.ipynb grew by 30,000 MiB in 1s",
        "PID 11 (ana) ended while the GPU was full, peak 45,000 MiB: python -u train.py --token abc",
        "PID 12 (bo) ended, peak 35,000 MiB: notebook x.ipynb",
    ]
    feed.add(holding((ANA, 10), unlisted=80_000))
    assert "no listed process explains 80,000 MiB" in feed.texts("memory_full")[1]


def test_a_newcomer_has_grown_only_since_it_started():
    feed, newcomer = Feed(), changed(BO, start_time=EPOCH + 50)
    feed.add(holding((ANA, 50_000)), 52)
    for mib in (10_000, 20_000, 30_000):
        feed.add(holding((ANA, 50_000), (newcomer, mib)))
    assert feed.texts("memory_full")[0].endswith("grew by 30,000 MiB in 4s")


def test_a_slow_leak_is_blamed_on_the_job_and_not_on_one_of_its_processes():
    feed, mate = Feed(), changed(ANA, pid=14)
    for second in range(200):
        feed.add(holding((BO, 40_000), (ANA, 10_000 + 50 * second), (mate, 10_000 + 50 * second)))
    (text,) = feed.texts("memory_full")
    assert text.endswith("ana's train.py grew by 5,500 MiB in 55s")


@pytest.mark.parametrize("starts_while_we_watch", [False, True])
def test_a_server_that_is_full_from_its_start_is_no_news_but_a_newcomers_death_is(starts_while_we_watch):
    feed = Feed()
    if starts_while_we_watch:
        feed.add(holding(), 5)
        feed.add(holding((SERVER, 30_000)), 90)
    for listed in ([], [(ANA, 500)], []):
        feed.add(holding((SERVER, 78_000), *listed), 20)
    feed.add(holding())
    assert not feed.texts("memory_full")
    assert ["while the GPU was full" in text for text in feed.texts("process_end")] == [True, False]


def test_an_unknown_reading_neither_fills_nor_empties_and_a_gap_forgets():
    feed, full = Feed(), holding((ANA, 40_000), (BO, 40_000))
    feed.add(holding((ANA, 40_000)))
    for readings in (full, full | {"memory_used_mib": None}, {"error": "lost"}, full):
        feed.add(readings)
    feed.now += 3600
    feed.add(holding())
    assert len(feed.texts("memory_full")) == 1
    assert not any("full" in text for text in feed.texts("process_end"))


def test_a_mig_instance_fills_by_itself():
    feed, inside = Feed(), changed(ANA, mig_uuid="MIG-1")
    for mib in (100, 9700):
        feed.add(holding((inside, mib), (BO, 9000)) | {"mig": (MigInstance(1, "MIG-1", None, mib, 9856),)})
    assert feed.texts("memory_full")[0].startswith("The memory of MIG instance 1 is 98% full: ana's train.py")


def test_a_commands_summary_says_who_else_held_how_much_at_a_peak_between_samples():
    feed, summariser = Feed(), Summariser(owns=lambda process: process.user == "ana")
    spike = holding((changed(ANA, memory_peak_mib=50_000), 20_000), (BO, 30_000)) | {
        "memory_spike_mib": 80_000
    }
    for readings in (
        holding((BO, 60_000)),
        holding((ANA, 20_000), (BO, 30_000)),
        spike,
        holding((BO, 30_000)),
    ):
        feed.add(readings)
        summariser.add(feed.snapshot)
    text = " ".join(run_lines(changed(summariser.summary(), exit_status=1), 200, "", False))
    assert "At the peak  bo's notebook x.ipynb (PID 12) held 30,000 MiB" in text
    assert "ended while the GPU was full" in text
    assert "ana's train.py (PID 11) holds 50,000 MiB" in feed.texts("memory_full")[0]


def test_the_history_keeps_who_held_each_peak_for_a_day():
    feed, history = Feed(interval=20), History()
    for step in range(4000):
        feed.add(holding((ANA, 1000 + step), (BO, 50_000 if step == 99 else 10), unlisted=500))
        history.add(feed.snapshot)
    gpu = feed.snapshot.gpus[0]
    columns = zip(
        history.splits(gpu, 86_400, 50), history.series(gpu, "memory_used_mib", 86_400, 50), strict=True
    )
    stacks = [bands(split, ["a"], used) for split, used in columns if used]
    assert max(stacks, key=sum) == [1099, 50_000, 500]
    assert stacks[-1] == [4999, 10, 500]


def test_idle_time_is_counted_only_while_it_is_known():
    def add(ana, bo, load=TRAINING, seconds=20):
        shares = ((changed(ANA, sm_percent=ana), 100), (changed(BO, sm_percent=bo), 100))
        process = feed.add(holding(*shares) | load, seconds).processes[0]
        return process.idle_since and process.idle_since - EPOCH, process.idle_began_earlier

    feed = Feed()
    assert add(0, 90) == (0, True)
    assert add(None, None, IDLE) == (0, True)
    assert add(50, 40) == (None, False)
    assert add(0, 90) == (60, False)
    assert add(0, 0) == (None, False)  # the GPU works, so the shares are wrong
    assert add(0, 90) == (100, True)
    feed.now += 3600
    assert add(0, 90) == (3720, True)
