"""`gputop why` on a real torchrun job of three ranks on gloo, on a host with no GPU."""

import contextlib
import os
import signal
import statistics

import psutil
import pytest

from tests.why.support import Training, why

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Training(cleanup, tmp_path_factory.mktemp("training"))


def functions(stack):
    return [frame["function"] for frame in stack["frames"]]


@pytest.mark.parametrize(
    ("scene", "odd_one_is_in", "others_are_in"),
    [
        ("sleeps", "save_checkpoint", "all_reduce"),
        ("leaves_early", "barrier", "all_reduce"),
        ("has_a_batch_fewer", "barrier", "backward"),
    ],
)
def test_the_rank_that_differs_is_named_and_comes_first(training, scene, odd_one_is_in, others_are_in):
    pids = training.play(scene)
    job = why(pids[0])
    odd, others = job["stacks"]
    assert (job["verdict"], job["odd_ranks"], job["label"].split()[0]) == ("ranks_differ", [1], "torchrun")
    assert (odd["pids"], others["pids"], others["ranks"]) == ([pids[1]], [pids[0], pids[2]], [0, 2])
    assert odd_one_is_in in functions(odd)
    assert f"2 of 3 ranks wait in {others_are_in}, called at " in job["text"]
    assert "rank 1 differs" in job["text"]


def test_no_rank_is_named_when_all_are_on_one_line(training):
    training.play("one_line")
    job = why(training.pid)
    assert (job["verdict"], job["odd_ranks"]) == ("waiting", [])
    assert [stack["ranks"] for stack in job["stacks"]] == [[0, 1, 2]]
    assert "their stacks agree" in job["text"]


def test_the_share_of_a_starving_job_is_near_its_own_timing(training):
    training.play("starves")
    job = why(training.pid)
    timed = statistics.mean(float(words[2]) for words in training.reports())
    print(f"timed {timed:.1%}, sampled {job['data_wait_ratio']:.1%}")
    assert job["verdict"] == "waiting_for_data"
    assert job["data_wait_ratio"] == pytest.approx(timed, abs=0.1)
    assert "next(batches)" in [line["source"] for line in job["top_lines"][:2]]
    assert job["loader_lines"][0]["source"] == "time.sleep(self.seconds)  # decode"


def test_a_healthy_job_raises_no_alarm(training):
    job = why(training.play("healthy")[2])
    assert (job["verdict"], job["odd_ranks"]) == ("working", [])


def test_a_stopped_rank_is_named_and_stays_stopped(training, cleanup):
    pids = training.play("healthy")
    os.kill(pids[1], signal.SIGSTOP)
    cleanup.callback(os.kill, pids[1], signal.SIGCONT)
    job = why(training.pid)
    assert (job["verdict"], job["odd_ranks"], job["text"]) == ("stopped", [1], "rank 1 is stopped")
    assert job["stacks"][0]["ranks"] == [1]
    assert psutil.Process(pids[1]).status() == psutil.STATUS_STOPPED
