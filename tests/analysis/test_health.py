"""Faults by NVIDIA's catalogue and the recovery action, and what a card's name tells."""

import pytest

from gputop.analysis.ratings import rating
from tests.analysis.feed import IDLE, TRAINING, Feed


@pytest.mark.parametrize("number", [46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_an_xid_that_needs_a_reset_is_a_fault_and_says_to_stop_monitors(number):
    gpu = Feed().add(TRAINING | dict(xids=(number,), recovery_action="none"))
    assert gpu.state == "fault" and "Reset the GPU (stop all monitors first, gputop too)" in gpu.reason


@pytest.mark.parametrize("number", [13, 31, 43, 45, 63, 92, 94, 137, *range(144, 151), 154, 157, 999])
def test_any_other_is_only_an_event(number):
    feed = Feed()
    assert feed.add(TRAINING | dict(xids=(number,))).state == "busy"
    assert len(feed.texts("xid")) == 1


def test_a_fault_lasts_exactly_as_long_as_the_driver_asks_for_recovery():
    feed = Feed(interval=10)
    feed.add(TRAINING | dict(xids=(119,), recovery_action="reset"))
    feed.add(TRAINING | dict(recovery_action="reset"), 3600)
    assert feed.add(TRAINING).state == "fault"  # one reading failed
    feed.add(TRAINING | dict(xids=(119,), recovery_action="reset"))
    feed.add(TRAINING | dict(recovery_action="none"))
    assert feed.states == ["fault", "busy"]


@pytest.mark.parametrize(
    ("name", "may_be_kept"), [("NVIDIA GH200 480GB", True), ("NVIDIA GB200", True), ("NVIDIA H200", False)]
)
def test_memory_without_a_process_may_only_be_kept_on_a_superchip(name, may_be_kept):
    gpu = Feed().add(IDLE | dict(name=name, processes=()))
    assert (gpu.state, "ended process" in gpu.reason) == ("parked", may_be_kept)


@pytest.mark.parametrize(
    ("name", "watts"),
    [
        ("NVIDIA GB300", 1400),
        ("NVIDIA GB200", 1200),
        ("NVIDIA B300 SXM6 AC", 1100),
        ("NVIDIA GH200 144G HBM3e", 700),
        ("NVIDIA H20-3e", 400),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 300),
        ("NVIDIA GeForce RTX 5090", 575),
        ("NVIDIA GeForce RTX 5090 Laptop GPU", 0),
        ("NVIDIA L4", 72),
        ("NVIDIA L40S", 300),
    ],
)
def test_ratings(name, watts):
    assert rating(name).power_w == watts
