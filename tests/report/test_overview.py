import random

from gputop.model import Gpu, Snapshot, build
from gputop.output.report_overview import Overview, thin


def test_thinning_is_bounded_and_keeps_peaks_gaps_and_stalls():
    noise, overview = random.Random(7), Overview()
    peaks = {noise.randrange(2000): 900 + number for number in range(5)} | {4321: 0}
    others = tuple(build(Gpu, {"index": index}) for index in range(1, 64))
    for second in (*range(6000), *range(7000, 13_000)):
        state = "stalled" if second == 5000 else ("busy", "light")[second // 20 % 2]
        watts = None if second % 97 == 96 else peaks.get(second, noise.uniform(100, 200))
        gpus = (build(Gpu, {"index": 0, "power_w": watts, "state": state}), *(() if second else others))
        overview.add(Snapshot("node", second, second, 1, gpus=gpus))
    track = overview.tracks()[0]
    points = track.points("power_w")
    assert 100 < len(points) < 400 and set(peaks.items()) <= set(points)
    assert [at for at, value in points if value is None] == [6499.5]
    assert len(track.spans()) < 100 and (1, 5000, "stalled") in track.spans()
    assert not any(span.start < 6500 < span.start + span.length for span in track.spans())
    assert track.points("clock_mhz") == []

    few = thin(points, 20)
    values = [value for _, value in few if value is not None]
    assert len(few) < 30 and (min(values), max(values)) == (0, 904) and (6499.5, None) in few
