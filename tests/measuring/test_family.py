"""Processes that /proc cannot vouch for."""

import os
import pwd
import subprocess
import time

import pytest

from gputop.jobs.family import ProcessFamily
from gputop.model import Process


@pytest.fixture
def family(monkeypatch):
    monkeypatch.setenv("GPUTOP_RUN", "")  # so that the mark goes with the test
    made = ProcessFamily()
    made.root = os.getppid()
    return made


def test_a_pid_from_another_namespace_is_never_the_commands(family):
    assert not family.owns(Process(family.root, foreign=True))
    assert family.owns(Process(family.root))


@pytest.mark.parametrize(
    ("user", "is_new", "owned"), [(None, True, True), ("someone else", True, False), (None, False, False)]
)
def test_a_process_that_has_gone_is_the_commands_if_it_is_new_and_ours(family, user, is_new, owned):
    with subprocess.Popen(["true"]) as gone:
        pass
    start_time = time.time() if is_new else 1.0
    assert (
        family.owns(Process(gone.pid, start_time=start_time, user=user or pwd.getpwuid(os.getuid()).pw_name))
        is owned
    )
