"""Whose stall it is. PID 1 and PID 2 are the job's."""

import pytest

from gputop.analysis.analyser import Analyser
from gputop.analysis.stall import JobStall
from gputop.model import Gpu, Process, Snapshot

LOADS = {
    "hung": dict(utilization=100, memory_utilization=0, power_w=130),
    "idle": dict(utilization=0, memory_utilization=0, power_w=75),
    "busy": dict(utilization=96, memory_utilization=48, power_w=600),
    "hot": dict(utilization=96, memory_utilization=48, power_w=600, throttle_reasons=("software_thermal",)),
    "hung and hot": dict(utilization=100, memory_utilization=0, power_w=130, temperature_c=95),
    "hung and faulty": dict(utilization=100, memory_utilization=0, power_w=130, ecc_uncorrected=1),
    "no power": dict(utilization=100, memory_utilization=0),
    "uploading": dict(utilization=100, memory_utilization=0, power_w=130, pcie_rx_mib_s=9000),
    "late": {},
    "silent": dict(error="not answering for 5s", error_kind="silent"),
    "lost": dict(error="lost: it has fallen off the bus", error_kind="lost"),
}


def stalled_for(*phases):
    """Each phase is its seconds, then for each GPU its load and each PID's share of the SMs, if listed."""
    analyser, stall, now = Analyser(), JobStall(lambda process: process.pid <= 2), 0
    for seconds, *cards in phases:
        gpus = tuple(
            Gpu(
                index,
                f"GPU-{index}",
                power_limit_w=700,
                memory_used_mib=4000,
                processes=tuple(
                    Process(pid, kind="compute", sm_percent=sm) for pid, sm in (shares or {}).items()
                ),
                processes_listed=shares is not None,
                **LOADS[load],
            )
            for index, (load, shares) in enumerate(cards)
        )
        for now in range(now + 1, now + seconds + 1):  # noqa: B020
            if gpus:
                stall.add(analyser.add(Snapshot("a", 1e9 + now, now, interval_s=1, gpus=gpus)))
    return stall.seconds


HUNG, BUSY = ("hung", {1: 100}), ("busy", {1: 96})


@pytest.mark.parametrize(
    ("cards", "is_stalled"),
    [
        ([HUNG], True),
        ([HUNG, ("idle", {2: 0})], True),
        ([HUNG, ("busy", {9: 96})], True),
        ([HUNG, ("busy", {2: 0, 9: 96})], True),
        ([("hung", {1: 100, 9: 0})], True),
        ([("hung and hot", {1: 100})], True),
        ([("hung and faulty", {1: 100})], True),
        ([HUNG, ("silent", None)], True),
        ([HUNG, ("busy", None)], False),
        ([HUNG, ("busy", {2: 96})], False),
        ([HUNG, ("hot", {2: 96})], False),
        ([HUNG, ("busy", {2: None, 9: None})], False),
        ([("idle", {1: 0})], False),
        ([("idle", {1: 0}), ("hung", {9: 100})], False),
        ([("hung", {1: 0, 9: 100})], False),
        ([("hung", {1: None, 9: None})], False),
    ],
)
def test_only_the_jobs_own_stall_counts(cards, is_stalled):
    assert stalled_for((60, *cards)) == (59 if is_stalled else 0)


def test_it_is_timed_from_when_the_work_stopped():
    assert stalled_for((30, BUSY), (20, HUNG)) == 19
    assert stalled_for((30, BUSY), (5, HUNG)) == 0


def test_work_or_a_pause_in_watching_starts_the_count_again():
    assert stalled_for((60, HUNG), (10, BUSY), (20, HUNG)) == 19
    assert stalled_for((60, HUNG), (100,), (20, HUNG)) == 19


def test_it_does_not_inherit_the_stall_of_the_job_before():
    assert stalled_for((60, ("hung", {9: 100})), (5, HUNG)) == 4


@pytest.mark.parametrize(
    ("peer", "seconds"), [("busy", 0), ("silent", 0), ("late", 0), ("lost", 59), ("hung", 59), ("idle", 59)]
)
def test_a_peer_whose_processes_cannot_be_listed_is_still_the_jobs(peer, seconds):
    assert stalled_for((30, BUSY, BUSY), (60, HUNG, (peer, None))) == seconds


@pytest.mark.parametrize(
    "missing", [("hung", None), ("late", None), ("silent", None), ("no power", {1: 100})]
)
def test_a_missing_sample_neither_counts_nor_restarts_the_count(missing):
    assert stalled_for((30, HUNG), (20, missing), (30, HUNG)) == 59


def test_a_sample_missing_before_the_stall_is_sure_does_not_count_either():
    assert stalled_for((30, BUSY), (5, HUNG), (2, ("late", None)), (25, HUNG)) == 29


def test_a_short_pause_in_watching_does_not_count():
    assert stalled_for((30, HUNG), (20,), (31, HUNG)) == 59


def test_a_peer_whose_work_can_no_longer_be_read_may_still_be_working():
    assert stalled_for((30, HUNG, ("uploading", {2: 100})), (60, HUNG, ("hung", {2: 100}))) == 0
