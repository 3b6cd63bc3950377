import random

import pytest

from gputop.model import Gpu, Snapshot, build
from gputop.output.report_overview import Overview


def test_thinning_is_bounded_and_keeps_means_peaks_gaps_and_stalls():
    noise, overview, given = random.Random(7), Overview(), []
    peaks = {noise.randrange(2000): 900 + number for number in range(5)} | {4321: 0}
    others = tuple(build(Gpu, {"index": index}) for index in range(1, 64))
    for second in (*range(6000), *range(7000, 13_000)):
        state = "stalled" if second == 5000 else ("busy", "light")[second // 20 % 2]
        watts = None if second % 97 == 96 else peaks.get(second, noise.uniform(100, 200))
        given += [] if watts is None else [watts]
        gpus = (build(Gpu, {"index": 0, "power_w": watts, "state": state}), *(() if second else others))
        overview.add(Snapshot("node", second, second, 1, gpus=gpus))
    track = overview.tracks()[0]
    assert len(track.spans()) < 100 and (1, 5000, "stalled") in track.spans()
    assert not any(span.start < 6500 < span.start + span.length for span in track.spans())
    assert track.points("clock_mhz") == []

    for points, most in (track.points("power_w"), 200), (track.points("power_w", 600), 24):
        known = [point for point in points if point.samples]
        assert most / 3 < len(points) < most
        assert [point.at for point in points if not point.samples] == [6499.5]
        assert (min(point.low for point in known), max(point.high for point in known)) == (0, 904)
        assert sum(point.mean * point.samples for point in known) == pytest.approx(sum(given))
        assert all(130 < point.mean < 180 for point in known)
