import pytest

from gputop.analysis.fleet import OddMember, last_jobs_after, odd_members
from gputop.model import Gpu, Process, Snapshot


def node(host, *states, time=1000.0, job="slurm:7", command=None):
    """GPUs that are lost or free list no process."""
    process = Process(1, user="ml", job=job, command=command)
    gpus = tuple(
        Gpu(index, state=state, state_since=time, processes=() if state in ("lost", "free") else (process,))
        for index, state in enumerate(states)
    )
    return Snapshot(host, time, gpus=gpus)


def judge(*snapshots):
    nodes, last_jobs = {}, {}
    for snapshot in snapshots:
        nodes[snapshot.host] = snapshot
        last_jobs[snapshot.host] = last_jobs_after(last_jobs.get(snapshot.host, {}), snapshot)
    return odd_members(nodes, last_jobs)


@pytest.mark.parametrize("seen_before", [True, False])
@pytest.mark.parametrize(
    ("state", "difference"),
    [("lost", "is lost"), ("fault", "has a fault"), ("parked", "is idle"), ("free", "is idle")],
)
def test_the_member_that_differs_is_named(state, difference, seen_before):
    before = [node("b", "busy", "busy", time=990)] * seen_before
    found = judge(*before, node("a", "stalled", "stalled"), node("b", "stalled", state))
    assert found == [OddMember("slurm:7", "b", (1,), difference, 3)]


def test_a_node_that_went_down_is_named_however_long_the_stall_lasts():
    stalled = node("a", "stalled")
    next_day = Snapshot("a", 90_000, gpus=stalled.gpus)
    found = judge(
        node("b", "busy"), next_day, Snapshot("b", 90_000, error="gone"), Snapshot("c", 1, error="off")
    )
    assert found == [OddMember("slurm:7", "b", (), "is down", 1)]


def test_without_slurm_members_share_a_user_and_a_command():
    found = judge(
        node("a", "stalled", job="docker:1", command="/a/python t.py --node_rank=0 --lr 1"),
        node("b", "parked", job="docker:2", command="/b/python t.py --node_rank=1 --lr 1"),
        node("c", "parked", job=None, command="python t.py --node_rank=1 --lr 2"),
    )
    assert found == [OddMember("ml's python t.py --lr 1", "b", (0,), "is idle", 1)]


@pytest.mark.parametrize(
    "snapshots",
    [
        [node("a", "busy"), node("b", "parked")],
        [node("a", "stalled", "parked")],
        [node("a", "stalled"), node("b", "stalled")],
        [node("a", "stalled"), node("b", "parked", job="slurm:8")],
        [node("a", "stalled", "free"), node("b", "stalled", "lost")],
        [node("a", "stalled", "stalled"), node("b", "stalled", "free", "free")],
        [node("b", "busy", time=1), node("b", "free"), node("a", "stalled")],
    ],
    ids=["no stall", "one node", "all alike", "another job", "never members", "cannot tell", "left long ago"],
)
def test_nobody_is_blamed_without_cause(snapshots):
    assert judge(*snapshots) == []
