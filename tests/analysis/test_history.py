import pickle

from gputop.analysis.history import History
from gputop.model import Gpu, Process, Snapshot

GPU = Gpu(0, "GPU-a")


def history_of(times, interval=1, **readings):
    """Each reading is a function of the time."""
    history = History()
    for now in times:
        gpu = Gpu(0, "GPU-a", processes_listed=True, **{name: at(now) for name, at in readings.items()})
        history.add(Snapshot("host", now, now, interval, gpus=(gpu,)))
    return history


def test_a_column_is_a_mean_but_memory_keeps_its_peak():
    history = history_of(
        range(60), power_w=lambda t: 100 * (t % 2), memory_used_mib=lambda t: 900 if t == 13 else 5
    )
    assert history.series(GPU, "power_w", 60, 6) == [50] * 6
    assert history.series(GPU, "memory_used_mib", 60, 6) == [5, 900, 5, 5, 5, 5]
    assert history.series(GPU, "memory_used_mib", 86400, 3) == [None, None, 900]


def test_only_the_last_column_changes_between_scrolls():
    early, late = (history_of(range(end), power_w=float).series(GPU, "power_w", 60, 6) for end in (62, 69))
    assert early[:-1] == late[:-1] and early[-1] != late[-1]


def test_a_missing_reading_and_a_pause_are_gaps_but_a_slow_interval_is_not():
    paused = history_of([*range(20), *range(40, 60)], power_w=lambda t: None if t < 10 else 7)
    assert paused.series(GPU, "power_w", 60, 6) == [None, 7, None, None, 7, 7]
    assert history_of(range(0, 66, 5), 5, power_w=lambda _: 7).series(GPU, "power_w", 60, 60) == [7] * 60


def test_energy_survives_a_counter_that_restarts_or_is_missing():
    assert history_of(range(6), energy_j=lambda t: 100 * (t % 3)).energy_j(GPU) == 400
    assert history_of(range(6), power_w=lambda _: 50).energy_j(GPU) == 250


def test_a_reused_pid_starts_a_new_chart_and_a_long_life_keeps_its_peak():
    def process(now):
        return Process(7, 1 if now < 10 else 2, memory_mib=9000 if now in (5, 300) else now)

    points = history_of(range(2000), processes=lambda t: (process(t),)).process_memory(GPU, process(1999))
    assert points[0] == (1989, 10) and points[-1] == (0, 1999) and (1699, 9000) in points
    assert len(points) < 130


def test_it_stops_growing_after_a_day():
    def size(days):
        times = range(0, days * 86400 + 600, 120)
        history = history_of(times, 120, power_w=float, processes=lambda t: (Process(t, memory_mib=1),))
        return len(pickle.dumps(history))

    assert size(3) < 1.5 * size(1)  # who held the memory is thinned only now and then
