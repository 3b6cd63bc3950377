"""The diagnosis of a job from readings alone."""

from dataclasses import replace

import pytest

from gputop.analysis.analyser import Analyser
from gputop.analysis.diagnosis import diagnose
from gputop.analysis.jobs import jobs
from gputop.formatting.processes import name_ranks
from gputop.model import Gpu, Process, Snapshot
from tests.analysis.feed import EPOCH, H100, HUNG, IDLE, STARVED, TRAINING, load


def rank(number, size=4, **more):
    facts = dict(rank=number, cpu_percent=0, memory_mib=60_000)
    return Process(100 + number, 1.0, "ml", "python train.py", "compute", job_key="job", **facts | more)


def diagnosis(*cards):
    """Each card is its readings and then its processes, held for long enough to have a state."""
    analyser = Analyser()
    for second in range(20):
        gpus = tuple(
            Gpu(index, **H100 | readings | dict(uuid=f"GPU-{index}", processes=tuple(processes)))
            for index, (readings, *processes) in enumerate(cards)
        )
        snapshot = analyser.add(Snapshot("node", EPOCH + second, second, 1, gpus=gpus))
    return diagnose(jobs(snapshot.gpus)[0], snapshot.gpus)


@pytest.mark.parametrize(
    ("card", "verdict", "words"),
    [
        ((IDLE, rank(2)), "ranks_differ", "is idle"),
        ((IDLE, rank(2, cpu_percent=99)), "ranks_differ", "is busy on the CPU"),
        ((IDLE, rank(2, status="disk_sleep")), "ranks_differ", "is blocked on disk"),
        ((IDLE, rank(2, status="zombie")), "ranks_differ", "is gone"),
        ((IDLE,), "ranks_differ", "is gone"),
        ((IDLE, rank(2, status="stopped")), "stopped", "is stopped"),
        ((HUNG, rank(2, status="stopped")), "stopped", "is stopped"),  # its last kernel spins on
    ],
)
def test_the_rank_that_does_not_wait_is_named(card, verdict, words):
    found = diagnosis((HUNG, rank(0)), (HUNG, rank(1)), card, (HUNG, rank(3)))
    assert (found.verdict, found.text, found.odd_ranks) == (
        verdict,
        f"3 of 4 ranks wait; rank 2 {words}",
        [2],
    )
    assert found.is_trouble


def started_here(number, first=0):
    return replace(rank(first + number), local_rank=number, local_world_size=4)


@pytest.mark.parametrize(("gone", "first"), [(0, 0), (3, 0), (3, 8)])
def test_the_first_or_last_rank_is_missed_too(gone, first):
    found = diagnosis(*((IDLE,) if n == gone else (HUNG, started_here(n, first)) for n in range(4)))
    assert found.text == f"3 of 4 ranks wait; rank {first + gone} is gone"


def test_a_rank_is_not_gone_if_only_some_other_gpu_is_shown():
    assert diagnosis((IDLE,), *((HUNG, started_here(n)) for n in range(3))).text == "all 3 ranks wait"


def test_ranks_on_gpus_that_are_not_shown_are_not_gone():
    found = diagnosis((HUNG, rank(0)), (HUNG, rank(1)))
    assert (found.verdict, found.text, found.odd_ranks) == ("waiting", "both ranks wait", [])


def test_a_stray_context_on_a_stalled_gpu_does_not_make_a_rank_wait():
    cards = [(HUNG, rank(0, 3), rank(2, 3, memory_mib=520)), (HUNG, rank(1, 3)), (IDLE, rank(2, 3))]
    assert diagnosis(*cards).text == "2 of 3 ranks wait; rank 2 is idle"


def test_ranks_that_share_a_gpu_are_told_apart_by_their_kernels():
    found = diagnosis((HUNG, rank(0, 2, sm_percent=100), rank(1, 2, sm_percent=0)))
    assert found.text == "1 of 2 ranks waits; rank 1 is idle"


def test_another_users_processes_are_named_by_pid():
    unranked = [replace(rank(n), rank=None) for n in range(3)]
    found = diagnosis((HUNG, unranked[0]), (IDLE, unranked[1]), (HUNG, unranked[2]))
    assert (found.text, found.odd_ranks) == ("2 of 3 processes wait; PID 101 is idle", [])


def test_a_child_that_inherited_a_rank_is_not_counted():
    child = replace(rank(1, 3), pid=900, parent_pid=101, memory_mib=400, sm_percent=0)
    cards = [(HUNG, rank(0, 3)), (HUNG, rank(1, 3, sm_percent=100), child), (HUNG, rank(2, 3))]
    assert diagnosis(*cards).text == "all 3 ranks wait"


def test_a_rank_whose_gpu_hides_its_work_is_not_blamed():
    hot = HUNG | dict(throttle_reasons=("hardware_thermal",), temperature_c=92)
    found = diagnosis((HUNG, rank(0, 2)), (hot, rank(1, 2)))
    assert (found.verdict, found.odd_ranks) == ("waiting", [])


@pytest.mark.parametrize(
    ("figures", "evidence"),
    [
        (dict(cpu_percent=20, tree_cpu_percent=412, loaders=4), "4 loaders at 98% CPU"),
        (dict(cpu_percent=101, tree_cpu_percent=101, loaders=0), "main thread at 101% CPU"),
        (dict(cpu_percent=700), "main process at 700% CPU"),
    ],
)
def test_a_light_job_that_is_pegged_probably_waits_for_data(figures, evidence):
    found = diagnosis((STARVED, rank(0, 1, **figures)))
    assert found[:2] == ("waiting_for_data", f"probably waits for data: {evidence}, GPU at 24%")


@pytest.mark.parametrize(
    "cards",
    [
        [(TRAINING, rank(n, cpu_percent=100, tree_cpu_percent=500, loaders=4)) for n in range(4)],
        [(STARVED, rank(0, 1, cpu_percent=20, tree_cpu_percent=100, loaders=4))],
        [(STARVED, rank(0, 1, cpu_percent=None))],
        [(load(100, 9, 12, 3, 8, 260), rank(0, 1, cpu_percent=100))],  # small kernels, and a spinning wait
        [(TRAINING, rank(0)), (IDLE, rank(1)), (IDLE,), (IDLE,)],  # ranks start at different times
        [(IDLE, rank(0, 1))],
    ],
)
def test_no_trouble_without_evidence(cards):
    assert not diagnosis(*cards).is_trouble


def test_many_ranks_are_named_in_few_words():
    assert name_ranks([0, 1, 2, 3, 4, 6, 7]) == "ranks 0-4, 6, 7"
    assert name_ranks(range(0, 64, 2)) == "ranks 0, 2, 4, 6, 8, 10 and more"
