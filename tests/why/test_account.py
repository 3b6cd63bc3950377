"""The account of a job, from made-up samples of its stacks."""

import pytest

from gputop.analysis.account import Observation, explain, needs_a_longer_look
from gputop.analysis.diagnosis import Worker
from gputop.analysis.stacks import StackFrame, top_lines
from gputop.formatting.secrets import mask_source
from gputop.model import Gpu, Process
from gputop.output.account import account_json, account_text


def own(line, function="train"):
    return StackFrame(function, "/work/train.py", line, "train.py", f"line_{line}()")


def library(file, function):
    return StackFrame(function, f"/env/lib/python3.12/site-packages/{file}", 7, file)


MAIN = own(90, "<module>")
REDUCE = (library("torch/c10d.py", "all_reduce"), library("torch/logger.py", "wrapper"), own(40), MAIN)
SAVE = (own(22, "save"), own(44), MAIN)
FETCH = (library("torch/utils/data/dataloader.py", "_BaseDataLoaderIter.__next__"), own(31), MAIN)
FORWARD = (own(35), MAIN)


def account(*samples, states=(), cpu=0, loader=(), woken=(), status=None):
    """One list of samples, and perhaps a GPU's state, for each rank."""
    gpus = [Gpu(n, state=state, utilization=30) for n, state in enumerate(states)] or [None] * len(samples)
    workers = tuple(
        Worker(Process(10 + n, rank=n, cpu_percent=cpu, status=status), gpu) for n, gpu in enumerate(gpus)
    )
    found = {10 + n: some for n, some in enumerate(samples)} | {99: loader}
    loaders = (Process(99, parent_pid=10, cpu_percent=100),) if loader else ()
    pids = frozenset(10 + rank for rank in woken)
    return explain(Observation("key", "train.py", (10,), workers, (), loaders, found, 5, woken=pids))


def summary(found):
    return found.diagnosis.verdict, found.diagnosis.odd_ranks


def test_the_odd_rank_comes_first_and_own_frames_come_before_the_libraries():
    found = account([REDUCE] * 9, [REDUCE] * 9, [SAVE] * 9, [REDUCE] * 9)
    assert summary(found) == ("ranks_differ", [2])
    assert account_text(found, 80).split("\n")[1:] == [
        "3 of 4 ranks wait in all_reduce, called at train.py:40.",
        "Rank 2 differs: it is in save (train.py:22).",
        "",
        "Rank 2 differs  PID 12  CPU 0%",
        "  train.py:22  save      line_22()",
        "  train.py:44  train     line_44()",
        "  train.py:90  <module>  line_90()",
        "",
        "Ranks 0, 1, 3  CPU 0%",
        "  train.py:40  train     line_40()",
        "  train.py:90  <module>  line_90()",
        "  inside all_reduce  torch/c10d.py:7",
        "  inside wrapper  torch/logger.py:7",
    ]
    assert not needs_a_longer_look(found)


@pytest.mark.parametrize(
    "places", [(REDUCE, SAVE), (REDUCE, REDUCE, SAVE, SAVE), (REDUCE, REDUCE, SAVE, FORWARD)]
)
def test_without_a_majority_no_rank_is_named(places):
    found = account(*([place] * 9 for place in places))
    assert summary(found) == ("ranks_differ", [])
    assert "no majority" in found.diagnosis.text


def test_the_gpus_break_a_tie_and_that_is_said():
    found = account([SAVE] * 9, [REDUCE] * 9, states=("parked", "stalled"))
    assert summary(found) == ("ranks_differ", [0])
    assert "no majority, so this goes by which GPUs are stalled" in found.diagnosis.text


def test_the_gpus_name_a_rank_whose_stack_agrees():
    assert summary(account(*[[REDUCE] * 9] * 3, states=("stalled", "parked", "stalled"))) == (
        "ranks_differ",
        [1],
    )


def test_without_stacks_the_odd_rank_still_comes_first():
    lines = account_text(account([], [], [], states=("stalled", "stalled", "parked")), 80).split("\n")
    assert [line.partition("  ")[0] for line in lines[3:]] == ["Rank 2 differs", "Rank 0", "Rank 1"]


def test_no_frame_is_cut_off_in_a_narrow_terminal():
    deep = (library("torch/distributed/c10d_logger.py", "_exception_logger.<locals>.wrapper"), MAIN)
    assert max(map(len, account_text(account([deep] * 9), 60).split("\n"))) <= 60


def test_a_stack_seen_once_is_never_shown():
    cut = REDUCE[:2]
    found = account([REDUCE] * 9, [cut, *[REDUCE] * 8], [SAVE], states=["stalled"] * 3)
    assert summary(found) == ("waiting", [])
    assert found.diagnosis.text.endswith("; no stack from rank 2")
    assert [stack["ranks"] for stack in account_json(found)["stacks"]] == [[0, 1]]
    assert "train.py:22" not in account_text(account([FORWARD, FETCH] * 9 + [SAVE]), 80)


def test_a_line_that_would_read_0_percent_is_left_out():
    assert [share.frame for share in top_lines([(own(1),)] * 498 + [(own(2),)] * 2, 5)] == [own(1)]


def test_a_rank_stopped_on_the_others_line_stands_alone():
    statuses = enumerate(["sleeping", "stopped", "sleeping"])
    workers = tuple(Worker(Process(10 + n, rank=n, status=status)) for n, status in statuses)
    samples = {worker.process.pid: [(own(1),)] * 25 for worker in workers}
    found = explain(Observation("1", "train.py", tuple(samples), workers, samples=samples))
    assert [stack["ranks"] for stack in account_json(found)["stacks"]] == [[1], [0, 2]]


def test_a_rank_that_loops_while_the_others_wait_differs():
    found = account([REDUCE] * 9, [SAVE, FORWARD] * 5, [REDUCE] * 9)
    assert summary(found) == ("ranks_differ", [1])
    assert needs_a_longer_look(found)


@pytest.mark.parametrize(
    ("evidence", "looks_longer"),
    [
        (dict(woken=[0, 1, 2]), True),
        (dict(woken=[1]), False),
        (dict(woken=[0, 1, 2], states=["stalled"] * 3), False),
    ],
)
def test_one_line_is_not_yet_a_hang_if_every_rank_woke(evidence, looks_longer):
    assert needs_a_longer_look(account(*[[FORWARD] * 25] * 3, **evidence)) == looks_longer


@pytest.mark.parametrize(
    ("seen_elsewhere", "woken", "expected"),
    [
        ((0, 20, 12), (0, 1, 2), ("working", [])),
        ((0, 6, 0), (0, 1, 2), ("waiting", [])),
        ((0, 100, 0), (0, 1, 2), ("ranks_differ", [1])),
        ((0, 20, 0), (1,), ("ranks_differ", [1])),
    ],
)
def test_ranks_that_wake_on_one_line_are_judged_together(seen_elsewhere, woken, expected):
    samples = ([FORWARD] * (400 - n) + [REDUCE] * n for n in seen_elsewhere)
    assert summary(account(*samples, woken=woken)) == expected


@pytest.mark.parametrize(("woken", "verdict"), [([0], "waiting"), ([], "working")])
def test_a_thread_found_running_works_only_if_it_never_waited(woken, verdict):
    assert summary(account([SAVE] * 400, status="running", woken=woken)) == (verdict, [])


@pytest.mark.parametrize("evidence", [dict(cpu=100), dict(states=["busy"] * 3)])
def test_one_long_call_that_works_is_no_hang(evidence):
    assert summary(account([REDUCE] * 9, [FORWARD] * 9, [REDUCE] * 9, **evidence)) == ("working", [])


@pytest.mark.parametrize(("state", "verdict"), [("light", "waiting_for_data"), ("busy", "working")])
def test_a_wait_for_data_counts_only_beside_a_gpu_with_time_to_spare(state, verdict):
    found = account([FETCH] * 30 + [FORWARD] * 10, states=[state])
    assert (found.diagnosis.verdict, account_json(found)["data_wait_ratio"]) == (verdict, 0.75)


def test_one_starving_rank_is_named():
    others = [REDUCE] * 8 + [FORWARD] * 2
    found = account(others, [FETCH] * 8 + [FORWARD] * 2, others)
    assert found.diagnosis.text == "rank 1 waits for its DataLoader 80% of the time"


def test_a_loader_is_not_shown_on_the_line_that_forked_it():
    idle = (library("multiprocessing/queues.py", "get"), library("torch/worker.py", "_worker_loop"), own(31))
    found = account([FETCH] * 9, loader=[idle] * 3 + [(own(12, "decode"), *idle[1:])] * 7)
    lines = account_json(found)["loader_lines"]
    assert [(line["function"], line["ratio"]) for line in lines] == [("decode", 0.7), ("get", 0.3)]


@pytest.mark.parametrize(
    "line",
    [
        'api_key = "hunter2"',
        "token: str = f'hunter2'",
        'login(token="hunter2")',
        'os.environ["HF_TOKEN"] = "hunter2"',
        'os.getenv("WANDB_API_KEY", "hunter2")',
        'get(url, headers={"Authorization": "Bearer hunter2"})',
        'connect("postgres://me:hunter2@db/x")',
        'login("hf_hunter2hunter2hunter2")',
        'os.system("serve --password hunter2")',
    ],
)
def test_secrets_in_source_lines_are_masked(line):
    assert "hunter2" not in mask_source(line)


def test_ordinary_source_is_left_alone():
    for line in (
        "token = logits.argmax(-1)",
        'tokenizer = load("gpt2")',
        "out = attention(query, key, value)",
    ):
        assert mask_source(line) == line
