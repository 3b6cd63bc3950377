"""The driver's word on a GPU's health, and on whether a job could start there."""

import json

import pytest

from gputop.analysis.analyser import Analyser
from tests.helpers import eventually, gputop
from tests.rig import ALL
from tests.rig.machine import MPS, NOT_SUPPORTED, UNKNOWN

UNAVAILABLE, RECOVERY = 0x4000, 0x8000


def judged(local):
    return Analyser().add(local.get("source.sample()")).gpus


def test_a_fault_from_before_the_start_fails_a_check_and_is_not_picked(machine):
    rig = machine("h100", "h100")
    rig.set(0, recovery=1)
    done = gputop(rig, "status", "--check")
    assert done.returncode == 1 and "asks for a reset" in done.stdout and "gputop too" in done.stdout
    assert gputop(rig, "pick", "--index").stdout == "1\n"


def test_every_recovery_action_is_a_fault_even_one_that_is_new(machine, source):
    rig = machine(*["h100"] * 9)
    for action in range(9):
        rig.set(action, recovery=action)
    gpus = judged(source(rig))
    assert [gpu.state for gpu in gpus] == ["free"] + ["fault"] * 8
    assert [gpus[n].recovery_action for n in (0, 1, 2, 8)] == ["none", "reset", "reboot", "other"]
    assert len({gpu.reason for gpu in gpus}) == 9


def test_the_two_other_kinds_of_event_are_heard(machine, source):
    rig = machine("h100", "h100", "h100")
    local = source(rig)
    local.gpu(2)
    for gpu, (kind, data) in enumerate([(UNAVAILABLE, 119), (UNAVAILABLE, 0), (RECOVERY, 1)]):
        rig.set(gpu, event_type=kind)
        rig.xid(gpu, data)
    analyser, heard = Analyser(), [(), (), ()]

    def all_heard():
        gpus = analyser.add(local.get("source.sample()")).gpus
        heard[:] = [earlier + gpu.xids for earlier, gpu in zip(heard, gpus, strict=True)]
        return heard == [(119,), (), (154,)] and [gpu.state for gpu in gpus] == ["fault", "fault", "free"]

    eventually(all_heard)


def test_a_driver_without_those_kinds_still_gives_xids(machine, source):
    rig = machine("a100", branch=535)
    local = source(rig)
    assert local.gpu().recovery_action is None
    rig.xid(0, 31)
    assert local.gpu(until=lambda gpu: gpu.xids).xids == (31,)


@pytest.mark.parametrize(("watched", "expected"), [("0,1", [(31,), (79,)]), ("0", [(31,)])])
def test_an_event_belongs_to_the_gpu_that_it_names(machine, child, watched, expected):
    rig = machine("h100", "h100")
    local = child(rig)
    local.run("from gputop.sources.local.nvidia import driver; driver._COLLECT_S = 30")
    local.start(gpus=watched).gpu()
    rig.set(0, event_names=1)
    rig.xid(0, 79)
    first = local.gpus()
    rig.set(0, event_names=0)
    rig.xid(0, 31)
    assert [one.xids + other.xids for one, other in zip(first, local.gpus(), strict=True)] == expected


def test_gpus_that_cannot_take_a_job_are_not_picked_and_fail_no_check(machine):
    rig = machine(*["a100"] * 6)
    rig.set(0, mig_mode=1)
    for gpu, mode, mib in ((1, 2, 0), (2, 3, 500), (3, 2, 500), (4, 0, 40_000), (5, 3, 0)):
        rig.set(gpu, compute_mode=mode)
        if mib:
            rig.load(gpu, "train")
            rig.process(gpu, rig.spawn("job"), mib, sm=90)
    done = gputop(rig, "status", "--json", "--check")
    seen = [gpu["state"] for gpu in json.loads(done.stdout)["gpus"]]
    assert (done.returncode, seen) == (0, ["unusable", "unusable", "busy", "busy", "busy", "free"])
    refusal = gputop(rig, "pick", "--memory", "10G", "--count", 3).stderr
    assert "only 2 of 3" in refusal and "0,1,3 unusable; 2 exclusive and occupied" in refusal


def test_nor_is_an_exclusive_gpu_whose_holder_is_out_of_sight(machine):
    rig = machine("a100", "a100")
    rig.set(0, compute_mode=3, extra_mib=450)
    rig.set(1, compute_mode=3, extra_mib=4)
    assert gputop(rig, "pick", "--index").stdout == "1\n"


def test_an_mps_server_is_a_job_only_through_its_clients(machine, source):
    rig = machine("a100", "a100", "gtx1080")
    server = rig.spawn("/usr/bin/nvidia-cuda-mps-server")
    for gpu, mib in enumerate((27, 27, 600)):  # before Volta, the server holds its clients' memory
        rig.process(gpu, server, mib)
    rig.process(1, rig.spawn("client"), 300, kinds=MPS)
    local = source(rig)
    local.process(server)
    idle, *others = judged(local)
    assert (idle.state, idle.reason.startswith("no job, only an MPS server")) == ("free", True)
    assert [gpu.state for gpu in others] == ["parked", "parked"]


@pytest.mark.parametrize("name", [b"Orin (nvgpu)", b"NVIDIA Thor"])
def test_a_jetsons_empty_list_proves_nothing(machine, source, name):
    rig = machine("gb10", "gb10")
    rig.name(0, name)
    rig.fault(0, "nvmlDeviceGetUtilization", NOT_SUPPORTED)
    assert [(gpu.state, gpu.memory_used_mib, gpu.processes_listed) for gpu in judged(source(rig))] == [
        ("unknown", None, False),
        ("free", 0, True),
    ]


@pytest.mark.parametrize("keys", [dict(blackwell=1), {}])
def test_shares_come_from_the_newer_call_where_the_older_is_refused(machine, source, keys):
    rig = machine("h100")
    rig.set(0, **keys)
    if not keys:
        rig.fault(ALL, "nvmlDeviceGetProcessUtilization", UNKNOWN)
    rig.load(0, "train")
    shares = {5_000 + n: n % 100 for n in range(200)}  # more than the first buffer holds
    for pid, share in shares.items():
        rig.process(0, pid, 10, sm=share)
    assert {process.pid: process.sm_percent for process in source(rig).gpu().processes} == shares


@pytest.mark.parametrize("call", ["nvmlGpmSampleGet", "nvmlGpmMetricsGet"])
def test_link_rates_outlast_a_failure_of_the_counters(machine, source, call):
    rig = machine("h100")
    rig.load(0, "train")
    local = source(rig)
    local.gpu(until=lambda gpu: gpu.sm_activity)
    rig.fault(ALL, call, UNKNOWN)
    gpu = local.gpu(until=lambda gpu: gpu.sm_activity is None and gpu.nvlink_tx_mib_s)
    assert (gpu.pcie_tx_mib_s, gpu.pcie_rx_mib_s) == (420, 420)
    assert gpu.nvlink_tx_mib_s == pytest.approx(21_000, rel=0.5)


def test_status_names_a_clock_that_is_stuck_under_load(machine):
    rig = machine("a100", "a100")
    for gpu in (0, 1):
        rig.load(gpu, "train")
    rig.set(1, lock_min=210, lock_max=210)
    (note,) = [line for line in gputop(rig, "status").stdout.splitlines() if line.startswith("GPU ")]
    assert note.startswith("GPU 1 busy") and "clock only 210 of 1410 MHz" in note
