import gc
import random
from dataclasses import replace

import pytest

from gputop.analysis.analyser import Analyser
from gputop.analysis.holders import UserTotal, totals_by_user
from gputop.codec import from_json, to_json
from gputop.commands.shared.source import for_user
from gputop.model import Gpu, Process, Snapshot
from tests.analysis.feed import JOB, TRAINING, Feed

KINDS = ("process_start", "process_end")
NEWCOMER = Process(200, 50.0, "nlp", "/usr/bin/python eval.py", memory_mib=900)


def running(*processes):
    return TRAINING | dict(processes=processes)


def test_starts_and_ends_are_told_with_the_peak():
    feed = Feed()
    feed.add(running(JOB))
    feed.add(running(JOB, NEWCOMER))
    feed.add(running(JOB, replace(NEWCOMER, memory_mib=7000, memory_peak_mib=12_500)))
    assert feed.add(running(JOB, NEWCOMER)).processes[1].memory_peak_mib == 12_500
    feed.add(running(JOB), 3)
    assert feed.texts(*KINDS) == [
        "PID 200 (nlp) started: python eval.py",
        "PID 200 (nlp) ended, peak 12,500 MiB: python eval.py",
    ]
    assert {(event.pid, event.gpu_index, event.gpu_uuid) for event in feed.events} == {(200, 0, "GPU-0")}


@pytest.mark.parametrize("outage", [running() | dict(processes_listed=False), dict(error="not answering")])
def test_an_unread_list_neither_ends_nor_starts_anything(outage):
    feed = Feed()
    for readings in (outage, running(JOB), outage, running(replace(JOB, memory_mib=5))):
        gpu = feed.add(readings, 5)
    assert feed.texts(*KINDS) == []
    assert gpu.processes[0].memory_peak_mib == JOB.memory_mib


def test_a_name_that_comes_late_or_goes_early_is_the_same_process():
    feed, nameless = Feed(), Process(200, memory_mib=900)
    for processes in ((), (nameless,), (NEWCOMER,), (nameless,), ()):
        feed.add(running(*processes))
    assert feed.texts(*KINDS) == [
        "PID 200 (nlp) started: python eval.py",
        "PID 200 (nlp) ended, peak 900 MiB: python eval.py",
    ]


@pytest.mark.parametrize("seconds", [1, 9])
def test_a_process_that_is_never_named_is_still_told(seconds):
    feed = Feed()
    feed.add(running())
    assert feed.add(running(Process(200)), seconds).processes[0].memory_peak_mib is None
    feed.add(running())
    assert feed.texts(*KINDS) == ["PID 200 started", "PID 200 ended"]


def test_a_reused_pid_is_a_new_process():
    feed = Feed()
    feed.add(running(JOB))
    assert feed.add(running(replace(NEWCOMER, pid=JOB.pid))).processes[0].memory_peak_mib == 900
    assert [event.kind for event in feed.events] == ["process_end", "process_start"]


def test_the_user_filter_covers_events():
    feed = Feed()
    feed.add(running(JOB))
    feed.add(running(NEWCOMER) | dict(xids=(13,)))
    received = from_json(to_json(feed.snapshot))
    kinds = {user: [event.kind for event in for_user(received, user).events] for user in ("ml", "nlp")}
    assert kinds == {"ml": ["xid", "process_end"], "nlp": ["xid", "process_start"]}


def growth(memory_at, seconds, interval=1):
    feed = Feed(interval)
    gpus = (feed.add(running(replace(JOB, memory_mib=memory_at(t)))) for t in range(0, seconds, interval))
    return [gpu.processes[0].memory_growth_mib_s for gpu in gpus]


@pytest.mark.parametrize(
    ("memory_at", "seconds", "interval", "rate"),
    [
        (lambda t: 1000 + 50 * t, 25, 1, 50),
        (lambda t: 1000 + 50 * t, 200, 30, 50),
        (lambda t: 1000 + 600 * (t // 60), 300, 1, 10),
        (lambda t: 1000 + 2 * (t // 600), 3300, 5, 2 / 600),
        (lambda t: 500 + 40_000 * (t > 12) + 10 * t, 30, 1, 10),
        (lambda t: 1000 + 20 * max(0, t - 3000), 3030, 1, 20),
        (lambda t: 9000 + 20 * t + 300 * (t % 2), 200, 1, 20),
        (lambda t: 500 + 50_000 * (5 < t < 9) + 20 * t, 40, 1, 20),
    ],
    ids=[
        "steady",
        "sparse",
        "each epoch",
        "slow",
        "beside a big allocation",
        "late",
        "sawtooth",
        "after a spike",
    ],
)
def test_a_leak_is_growth(memory_at, seconds, interval, rate):
    assert growth(memory_at, seconds, interval)[-1] == pytest.approx(rate, rel=0.25)


@pytest.mark.parametrize(
    "memory_at",
    [
        lambda t: 500 if t < 30 else 60_000,
        lambda t: min(60_000, 5000 * t),
        lambda t: 500 + 20_000 * sum(t > step for step in (5, 12, 20, 500)),
        lambda t: 9000 + random.Random(t).randrange(2000),
        lambda t: 9000 + 400 * (t % 10),
        lambda t: 60_000 - 20 * t,
    ],
    ids=["once", "loading", "phases", "noise", "sawtooth", "shrinking"],
)
def test_these_are_never_growth(memory_at):
    rates = growth(memory_at, 1500)
    assert (rates[0], rates[-1]) == (None, 0)
    assert not any(rates)


def test_growth_ends_when_it_stops_even_if_the_process_object_is_the_same():
    feed = Feed()
    for second in range(60):
        process = replace(JOB, memory_mib=1000 + 50 * second)
        gpu = feed.add(running(process))
    assert gpu.processes[0].memory_growth_mib_s == 50
    assert feed.add(running(process), 15).processes[0].memory_growth_mib_s == 0


def test_churn_of_processes_gpus_and_hosts_is_forgotten():
    analyser, sizes = Analyser(), []
    for step in range(3000):
        gpus = (Gpu(0, "GPU-0", processes=(Process(step),), processes_listed=True), Gpu(1, f"GPU-{step + 1}"))
        for host in ("node", f"pod-{step}"):
            analyser.add(Snapshot(host, 600.0 * step, 600.0 * step, gpus=gpus))
        if step in (500, 2999):
            gc.collect()
            sizes.append(len(gc.get_objects()))
    assert sizes[1] - sizes[0] < 2500  # fewer than one object a step


def test_totals_by_user():
    gpus = [Gpu(0, processes=(NEWCOMER, JOB, Process(3))), Gpu(4, processes=(JOB,))]
    assert totals_by_user(gpus) == [
        UserTotal("ml", 120_000),
        UserTotal("nlp", 900),
        UserTotal(None, None),
    ]
