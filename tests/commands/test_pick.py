import contextlib
import json
import os
import signal
import subprocess

import pytest

from gputop.analysis.choice import objection
from gputop.model import Gpu, Snapshot
from tests.helpers import PATIENCE_S, eventually, gputop
from tests.rig import GPUTOP

HOLD = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read line")


@pytest.fixture
def pick(cleanup):
    """Starts a pick in the background. Its command ends when its input closes."""

    def start(rig, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [GPUTOP, "pick", "--index", *arguments]
        child = cleanup.enter_context(subprocess.Popen(command, env=rig.env, text=True, **pipes))
        cleanup.callback(child.terminate)
        return child

    return start


def picked(rig, *arguments, **variables):
    return gputop(rig, "pick", "--index", *arguments, **variables).stdout.strip()


def test_it_prints_the_free_gpus_uuid(machine):
    rig = machine("mixed")
    free = json.loads(gputop(rig, "status", "--json").stdout)["gpus"][7]
    assert gputop(rig, "pick").stdout == free["uuid"] + "\n"
    script = "echo $CUDA_VISIBLE_DEVICES; exit 7"
    result = gputop(rig, "pick", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (7, free["uuid"] + "\n")


def test_numbers_are_given_to_cuda_in_nvidia_smis_order(machine):
    script = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"
    assert picked(machine("h100"), "--", "sh", "-c", script) == "0 PCI_BUS_ID"


def test_unified_memory_has_only_the_room_that_the_host_leaves():
    gpu = Gpu(0, "GPU-0", state="free", memory_shared=True, memory_used_mib=0, memory_total_mib=128_000)
    host = Snapshot("spark", 0, ram_used_mib=120_000, ram_total_mib=128_000)
    assert [objection(gpu, host, mib, ()) for mib in (8000, 8001)] == [None, "too full"]


def test_too_few_prints_nothing_and_says_why(machine):
    result = gputop(machine("mixed"), "pick", "--count", "2")
    assert (result.returncode, result.stdout) == (1, "")
    assert "only 1 of 2 GPUs free: GPU 0,1,3 busy; 2 stalled; 4 light; 5 parked; 6 hot." in result.stderr


def test_memory_shares_healthy_gpus_with_the_most_room(machine):
    rig = machine("mixed")
    assert picked(rig, "--memory", "20G", "--count", "3") == "7,4,5"
    assert "0,1,3 too full" in gputop(rig, "pick", "--memory", "20G", "--count", "4").stderr


def test_it_passes_over_faulty_split_locked_and_invisible_gpus(machine):
    rig = machine(*["a100"] * 6)
    rig.set(0, ecc_errors=1)
    rig.set(1, mig_count=2)
    assert gputop(rig, "lock", "--gpu", "2", "--clock", "900", "--keep").returncode == 0
    assert picked(rig, "--count", "2", CUDA_VISIBLE_DEVICES="0,1,2,5,4") == "5,4"
    assert picked(rig, "--gpu", "0-4", CUDA_VISIBLE_DEVICES="5,4") == "4"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--count", "0"), 2, "1 or more"),
        (("--count", "2", "--wait"), 1, "there is 1 on this host"),
        (("--memory", "81200M", "--wait"), 1, "can hold 81,200 MiB"),  # the driver reserves the rest
        (("--count", "2", "--", "true"), 125, "you asked for 2 GPUs"),
        (("--", "no-such-program"), 127, "not found"),
    ],
)
def test_errors(machine, arguments, status, message):
    result = gputop(machine("h100"), "pick", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_simultaneous_picks_share_nothing_and_the_odd_one_waits(machine, pick):
    rig = machine("h100", "h100", "h100")
    children = [pick(rig, *HOLD) for _ in range(4)]
    got = {child.stdout.readline().strip(): child for child in children}
    assert sorted(got) == ["", "0", "1", "2"]
    assert got[""].wait(PATIENCE_S) == 125
    waiter = pick(rig, "--wait", "--interval", "0.1")
    assert "0,1,2 held by another pick of yours. Waiting." in waiter.stderr.readline()
    got["1"].send_signal(signal.SIGTERM)
    assert waiter.stdout.read() == "1\n"


def test_a_killed_pick_keeps_its_gpu_exactly_as_long_as_its_command_lives(machine, pick):
    rig = machine("h100")
    child = pick(rig, *HOLD)
    child.stdout.readline()
    child.kill()
    child.wait()
    assert picked(rig) == ""
    child.stdin.close()
    eventually(lambda: picked(rig, "--", "echo", "ran") == "ran")


def test_a_daemon_left_by_the_command_keeps_nothing(machine):
    rig = machine("h100")
    daemon = int(picked(rig, "--", "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $!"))
    try:
        assert picked(rig) == "0"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(daemon, signal.SIGKILL)


def test_an_empty_command_is_not_taken_for_none(machine):
    result = gputop(machine("h100"), "pick", "--")
    assert (result.returncode, result.stdout) == (2, "") and "nothing follows --" in result.stderr
