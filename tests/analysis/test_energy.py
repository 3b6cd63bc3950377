"""A summary, the dashboard and a replay agree on the energy."""

import pytest

from gputop.analysis.history import History
from gputop.analysis.summariser import Summariser
from gputop.model import Gpu, Snapshot
from gputop.recording.past import Past
from gputop.recording.reader import Recording
from gputop.recording.timeline import Timeline


@pytest.mark.parametrize(
    ("samples", "joules"),
    [
        ([(70, None), (70, None), (700, None)], 27_300),
        ([(70, None)] * 5 + [(700, None)] * 2, 81_900),  # replay reads five minutes at a time
        ([(70, 4e9), (70, 4e9 + 4001), (700, 4e9 + 30_001)], 30_001),
        ([(70, None), (70, 1000), (700, 2000)], 27_300),  # the counter missed half of the time
        ([(700, 1000 * 60 * n) for n in range(7)], 252_000),  # the counter gives more than the limit allows
        ([(100, None)] * 4 + [(None, None)] + [(100, None)] * 4, 48_000),  # missing where a stretch ends
        ([(100, None if n == 4 else 6060 * n) for n in range(9)], 48_480),
    ],
)
def test_samples_a_minute_apart(samples, joules):
    gpus = [Gpu(0, "GPU-0", power_w=watts, energy_j=total, power_limit_w=700) for watts, total in samples]
    snapshots = [Snapshot("a", 1e9 + 60 * n, 60 * n, 60, gpus=(gpu,)) for n, gpu in enumerate(gpus)]
    gpu, summariser, history = snapshots[0].gpus[0], Summariser(), History()
    for snapshot in snapshots:
        summariser.add(snapshot)
        history.add(snapshot)
    with Recording("log", snapshots) as recording:
        timeline = Timeline(recording)
        past = Past(timeline, timeline.before(timeline.last + 1, "a"), lambda: None)
        while (replayed := past.energy_j(gpu)) is None:
            past.catch_up()
    assert [summariser.summary().gpus[0].energy_j, history.energy_j(gpu), replayed] == [joules] * 3
