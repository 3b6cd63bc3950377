"""The twelve loads that were measured on an H200 keep their states."""

import pytest

from tests.analysis.feed import H200, H200_LOADS, NO_GPM, Feed

SOURCES = pytest.mark.parametrize("hidden", [{}, NO_GPM], ids=["gpm", "no gpm"])


@SOURCES
@pytest.mark.parametrize("name", H200_LOADS)
def test_from_the_first_look(name, hidden):
    readings, state = H200_LOADS[name]
    feed = Feed(hidden=hidden)
    feed.add(readings | H200, 31)
    assert feed.states == [state]
    assert (feed.summary.seconds_by_state, feed.summary.warnings) == ({state: 30}, ())


@SOURCES
@pytest.mark.parametrize("name", H200_LOADS)
def test_within_16_s_of_any_other(name, hidden):
    readings, state = H200_LOADS[name]
    # Without SM activity only its power shows the arithmetic, which is between the two thresholds.
    allowed = {state, "light"} if hidden and name == "arithmetic" else {state}
    for other, (before, _) in H200_LOADS.items():
        feed = Feed(hidden=hidden)
        feed.add(before | H200, 16)
        assert feed.add(readings | H200, 16).state in allowed, other
        assert not any(gpu.dropped for gpu in feed.seen), other
