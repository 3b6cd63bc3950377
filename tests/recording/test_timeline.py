"""Seeking must give what reading from the start gives."""

import random

import pytest

from gputop.analysis.history import History
from gputop.model import Process, changed
from gputop.recording import past
from gputop.recording.past import Past
from gputop.recording.reader import Recording
from gputop.recording.timeline import Timeline
from tests.recording.samples import second


def two_hosts():
    rng, held = random.Random(1), {"a": {}, "b": {}}
    for n in [*range(400), *range(1000, 1300)]:
        for host, memory in held.items():
            if rng.random() < 0.3:
                memory[rng.randrange(4)] = rng.choice([None, 10, 20])
            processes = tuple(Process(pid, memory_mib=mib) for pid, mib in memory.items() if mib)
            events = [f"Xid {n}"] * (n % 90 == 5)
            yield second(n, host, rng.randrange(5000), events, processes, power_w=None if n % 7 else 100)


@pytest.fixture(scope="module")
def timeline():
    with Recording("two hosts", two_hosts()) as recording:
        yield Timeline(recording)


def caught_up(timeline, moment, ask):
    backlog = []
    charts = Past(timeline, moment, lambda: backlog.append(True))
    while True:
        answer = ask(charts)
        if not backlog:
            return answer
        backlog.clear()
        while not charts.catch_up():
            pass


def test_any_moment_is_what_reading_from_the_start_gives(timeline):
    snapshots = list(timeline.recording)
    for position in random.Random(2).sample(range(1400), 60):
        own = [s for s in snapshots if s.host == "b" and s.monotonic_s <= position]
        moment = timeline.nearest(position, "b")
        assert timeline.snapshot(moment) == own[-1]
        assert timeline.events(moment, 3) == [event for s in own for event in s.events][-3:]


@pytest.mark.parametrize("position", [0, 299, 300, 399, 1100, 1299])
def test_charts_are_those_of_a_dashboard_that_watched_until_then(timeline, position, monkeypatch):
    monkeypatch.setattr(past, "_READING_S", 1e-9)  # one stretch at a time
    live = History()
    for snapshot in two_hosts():
        if snapshot.host == "b" and snapshot.monotonic_s <= position:
            live.add(snapshot)
            (gpu,) = snapshot.gpus

    def ask(history):
        names, shapes = ("memory_used_mib", "utilization"), ((60, 60), (300, 30), (900, 9))
        return [history.series(gpu, name, *shape) for name in names for shape in shapes]

    replayed = caught_up(timeline, timeline.nearest(position, "b"), ask)
    assert replayed == [pytest.approx(series) for series in ask(live)]


def test_a_sample_fills_the_time_before_it_but_never_a_gap():
    snapshots = [changed(second(n, memory=n), interval_s=5) for n in (0, 5, 10, 40, 45, 50)]
    timeline = Timeline(Recording("slow", snapshots))
    (gpu,) = snapshots[0].gpus
    series = caught_up(
        timeline, timeline.nearest(47, "node"), lambda p: p.series(gpu, "memory_used_mib", 50, 50)
    )
    assert series == [None] * 4 + [0] + [5] * 5 + [10] * 5 + [None] * 29 + [40] + [45] * 5


def test_energy_and_process_memory_stop_at_the_cursor_and_skip_gaps():
    snapshots = [second(n, memory=n // 500, energy_j=101.0 * n) for n in [*range(700), *range(9000, 9100)]]
    timeline = Timeline(Recording("gap", snapshots))
    (gpu,), moment = snapshots[0].gpus, timeline.nearest(9010, "node")
    assert caught_up(timeline, moment, lambda p: p.energy_j(gpu)) == 101 * (699 + 10)
    early = timeline.nearest(600, "node")
    assert caught_up(timeline, early, lambda p: p.process_memory(gpu, gpu.processes[0])) == [
        (600, 0),
        (100, 1),
    ]


def test_the_peak_is_the_first_highest_reading_or_spike():
    snapshots = [second(n, host, memory) for n, memory in enumerate([1, 5, 5, 2]) for host in "ab"]
    snapshots.append(second(4, "b", 1, memory_spike_mib=9))
    timeline = Timeline(Recording("peaks", snapshots))
    assert timeline.memory_peak() == ((9, 4, "b"), 0, 9)
    assert timeline.memory_peak(("a", 0)) == ((3, 1, "a"), 0, 5)
    assert timeline.memory_peak(("a", 1)) is None


def test_a_restless_process_is_charted_with_few_points_and_its_peak():
    snapshots = [second(n, memory=9999 if n == 777 else n) for n in range(1000)]
    timeline, (gpu,) = Timeline(Recording("restless", snapshots)), snapshots[0].gpus
    points = caught_up(
        timeline, timeline.nearest(900, "node"), lambda p: p.process_memory(gpu, gpu.processes[0])
    )
    assert len(points) < 130
    assert {(900, 0), (123, 9999), (0, 900)} <= set(points)
