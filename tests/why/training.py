"""A real distributed job that plays whichever scene FOLDER/scene names, so that PyTorch starts only once.

A rank writes FOLDER/RANK when it reaches its place. When the scene changes, a thread makes the missing call.
"""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER = Path(sys.argv[1])
dist.init_process_group("gloo")
RANK, IS_ODD = dist.get_rank(), dist.get_rank() == 1
GROUP, OTHER_GROUP = dist.new_group(), dist.new_group()
MODEL = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64), process_group=GROUP)


def report(*words):
    (FOLDER / f"{RANK}.new").write_text(" ".join(map(str, (scene, os.getpid(), *words))))
    (FOLDER / f"{RANK}.new").rename(FOLDER / str(RANK))


def is_over():
    return (FOLDER / "scene").read_text() != scene


def all_agree_that_it_is_over():
    votes = torch.tensor(int(is_over()))
    dist.all_reduce(votes, group=GROUP)
    return bool(votes)


@contextlib.contextmanager
def released_by(call):
    def release():
        while not is_over():
            time.sleep(0.1)
        call()

    thread = threading.Thread(target=release)
    thread.start()
    report()
    yield
    thread.join()


def synchronise(group=GROUP):
    dist.all_reduce(torch.ones(8), group=group)


def step():
    MODEL(torch.ones(32, 64)).sum().backward()


def save_checkpoint():
    while not is_over():
        time.sleep(0.5)


def sleeps():
    report()
    if IS_ODD:
        save_checkpoint()
    synchronise()


def runs_short(work):
    for _ in range(3):
        work()
    with released_by(work if IS_ODD else lambda: None):
        if not IS_ODD:
            work()
        dist.barrier()


def leaves_early():
    runs_short(synchronise)


def has_a_batch_fewer():
    runs_short(step)


def one_line():
    joined, missed = (OTHER_GROUP, GROUP) if IS_ODD else (GROUP, OTHER_GROUP)
    with released_by(lambda: synchronise(missed)):
        synchronise(joined)


class Images(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(self.seconds)  # decode
        return torch.ones(64)


def train(loading_s):
    batches = iter(torch.utils.data.DataLoader(Images(loading_s), num_workers=1))
    next(batches)
    began, waited = time.monotonic(), 0
    while not all_agree_that_it_is_over():
        asked = time.monotonic()
        next(batches)
        waited += time.monotonic() - asked
        time.sleep(0.01)  # stands for the GPU's work, forward
        step()
        time.sleep(0.14)  # and backward: a short look may see no other line
        report(waited / (time.monotonic() - began))


def starves():
    train(0.5)


def healthy():
    train(0)


scene = None
while True:
    while not is_over():
        time.sleep(0.05)
    scene = (FOLDER / "scene").read_text()
    globals()[scene]()
