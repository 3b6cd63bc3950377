"""A GPU or a driver that fails costs as little as it can, and says why."""

import re

import pytest

from gputop.errors import NoGpuError
from gputop.model import Gpu, quantities
from tests.helpers import eventually
from tests.rig import ALL
from tests.rig.machine import CARDS, DRIVER_NOT_LOADED, GPU_IS_LOST, NO_PERMISSION, UNKNOWN, VERSION_MISMATCH

HANG_MS = 600_000


@pytest.mark.parametrize(
    ("fault", "kind", "error"),
    [
        ({"code": GPU_IS_LOST}, "lost", "lost: it has fallen off the bus"),
        ({"code": UNKNOWN}, "unreadable", "every call fails with: Unknown Error"),
        ({"code": NO_PERMISSION}, "unreadable", "no permission to read it"),
        ({"delay_ms": HANG_MS}, "silent", r"not answering for \d+s"),
    ],
)
def test_a_failed_gpu_has_an_error_and_no_figures_until_it_returns(machine, source, fault, kind, error):
    rig = machine("h100", "h100", "h100")
    rig.process(1, rig.spawn("job"), 100)
    local = source(rig)
    healthy = local.gpu(1)

    rig.fault(1, **fault)
    failed = local.gpu(1, until=lambda gpu: gpu.error)
    assert re.fullmatch(error, failed.error) and failed.error_kind == kind
    assert (failed.uuid, failed.name, failed.sampled_at) == (healthy.uuid, healthy.name, healthy.sampled_at)
    assert [getattr(failed, name) for name in quantities(Gpu)] == [None] * len(quantities(Gpu))
    assert (failed.processes, failed.processes_listed) == ((), False)
    rig.set(2, temp=71)
    assert local.gpu(2).temperature_c == 71

    rig.heal()
    returned = local.gpu(1, until=lambda gpu: gpu.sm_activity is not None)
    assert (returned.error, [process.command for process in returned.processes]) == (None, ["job"])


def test_a_gpu_that_hangs_from_the_start_is_named_in_the_first_snapshot(machine, source):
    rig = machine("h100", "h100")
    rig.fault(0, delay_ms=HANG_MS)
    hung, other = source(rig).get("next(iter(source))").gpus
    assert hung.error.startswith("not answering")
    assert other.temperature_c == 33


def test_the_stream_never_repeats_old_figures_while_a_gpu_hangs(machine, source):
    rig = machine("h100")
    local = source(rig, interval=0.1)
    local.run("stream = iter(source); next(stream)")
    rig.fault(0, "nvmlDeviceGetPowerUsage", delay_ms=HANG_MS)
    while not (gpu := local.get("next(stream)").gpus[0]).error:
        assert gpu.power_w is gpu.utilization is None


def test_figures_read_before_a_long_hang_are_not_given_after_it(machine, source):
    local = source(machine("h100"), interval=0.1)
    code = """
import pynvml, threading
stream = iter(source); next(stream)
sys.modules['gputop.sources.local.worker']._STALE_S = 0.2
entered, gate = threading.Semaphore(0), threading.Semaphore(0)
pynvml.nvmlDeviceGetPowerUsage = lambda handle: entered.release() or gate.acquire()
while not entered.acquire(blocking=False):
    next(stream)
next(stream)
gate.release()  # that reading ends, and the next one hangs
entered.acquire()
result = next(stream).gpus[0]
"""
    assert local.run(code).memory_total_mib is None


def test_a_slow_driver_still_gives_figures(machine, source):
    rig = machine("h100", "h100")
    rig.fault(delay_ms=30)
    local = source(rig, interval=0.1)
    local.gpu()
    snapshots = local.get("[snapshot for _, snapshot in zip(range(3), source)]")
    assert {(gpu.error, gpu.temperature_c) for snapshot in snapshots for gpu in snapshot.gpus} == {(None, 33)}


def test_a_gpu_too_slow_to_give_figures_says_so_though_no_call_hangs(machine, source):
    rig = machine("h100")
    local = source(rig, interval=0.1)
    local.run("sys.modules['gputop.sources.local.reader']._STARVED_S = 0.2")
    local.run("stream = iter(source); next(stream)")
    rig.fault(0, delay_ms=1000)
    error = eventually(lambda: local.get("next(stream)").gpus[0].error)
    assert error.startswith("not answering in time")
    rig.heal()
    assert local.gpu().error is None


STOPPED_IN_A_CALL = """
import pynvml, time
real_clock, real_call = time.monotonic, pynvml.nvmlDeviceGetPowerUsage
def call(handle):
    pynvml.nvmlDeviceGetPowerUsage = real_call
    time.monotonic = lambda: real_clock() + seconds  # all that a stopped program sees of the stop
    time.sleep(0.15)
    return real_call(handle)
pynvml.nvmlDeviceGetPowerUsage = call
"""


@pytest.mark.parametrize("seconds", [2.5, 3600])
def test_being_stopped_in_the_middle_of_a_call_is_no_hang(machine, source, seconds):
    local = source(machine("h100", "h100"))
    local.gpu()
    if seconds < 3:  # too short to be told from a slow round, so only the second chance saves it
        local.run("sys.modules['gputop.sources.local.reader']._SECOND_CHANCE_S = 40")
    local.run(STOPPED_IN_A_CALL, seconds=seconds)
    snapshot, now = local.get("source.sample(), time.monotonic()")
    assert [(gpu.error, gpu.temperature_c) for gpu in snapshot.gpus] == [(None, 33)] * 2
    assert now - snapshot.monotonic_s < 3600


def test_a_gpu_that_appears_is_read(machine, child):
    rig = machine("h100")
    local = child(rig).hurried().start()
    rig.set(1, **{key: value for key, value in CARDS["a100"].items() if key != "name"})
    rig.set(ALL, gpus=2)
    assert eventually(lambda: local.gpus()[1:])[0].memory_total_mib == 81920


def test_an_xid_is_reported_once_even_by_a_gpu_that_is_lost(machine, source):
    rig = machine("h100", "h100")
    local = source(rig)
    local.gpu(1)
    rig.fault(1, code=GPU_IS_LOST)
    rig.xid(1, 79)
    assert local.gpu(1, until=lambda gpu: gpu.xids).xids == (79,)
    assert [gpu.xids for gpu in local.gpus()] == [(), ()]


def test_gpus_that_are_slow_to_open_are_not_held_up_by_the_watch_for_xids(machine, source):
    rig = machine("h100", "h100")
    rig.fault(1, calls="nvmlDeviceGetUUID", delay_ms=300)
    local = source(rig)
    assert [gpu.error for gpu in local.gpus()] == [None, None]
    rig.xid(1, 31)
    assert local.gpu(1, until=lambda gpu: gpu.xids).xids == (31,)


def test_the_next_snapshot_has_every_xid_that_came_before_it(machine, child):
    rig = machine("h100")
    local = child(rig)
    local.run("from gputop.sources.local.nvidia import driver; driver._COLLECT_S = 30")
    local.start().gpu()
    rig.fault(calls="nvmlEventSetWait", delay_ms=50)
    for number in (13, 43, 13, 45):
        rig.xid(0, number)
    assert local.gpus()[0].xids == (13, 43, 45)


def test_a_gpu_that_hangs_as_it_registers_costs_no_other_its_xids(machine, source):
    rig = machine("h100", "h100")
    rig.fault(0, calls="nvmlDeviceRegisterEvents", delay_ms=HANG_MS)
    local = source(rig)
    local.gpu(1)
    rig.xid(1, 79)
    assert local.gpu(1, until=lambda gpu: gpu.xids).xids == (79,)


def test_a_hang_in_collecting_xids_costs_no_row_and_only_delays_them(machine, source):
    rig = machine("h100")
    rig.fault(calls="nvmlEventSetWait", delay_ms=HANG_MS)
    local = source(rig)
    local.gpu()
    rig.xid(0, 31)
    rig.set(0, temp=71)
    assert local.gpu().temperature_c == 71
    rig.heal()
    assert local.gpu(until=lambda gpu: gpu.xids).xids == (31,)


def test_a_gpu_that_returns_reports_each_xid_once(machine, source):
    rig = machine("h100")
    local = source(rig)
    local.gpu()
    rig.fault(0, code=GPU_IS_LOST)
    local.gpu(until=lambda gpu: gpu.error)
    rig.heal()
    local.gpu()
    rig.xid(0, 31)
    assert local.gpu(until=lambda gpu: gpu.xids).xids == (31,)
    assert local.gpus()[0].xids == ()


def test_each_failure_to_start_names_its_cause(machine, child):
    rig = machine("empty")
    program = child(rig)
    for code, cause in (
        (DRIVER_NOT_LOADED, "driver is not loaded"),
        (VERSION_MISMATCH, "version mismatch"),
        (NO_PERMISSION, "no permission"),
        (UNKNOWN, "failed to start: Unknown Error"),
        (0, "sees no GPU"),
    ):
        rig.fault(calls="nvmlInit", code=code)
        for call in ("LocalSource()", "list_gpus()"):
            with pytest.raises(NoGpuError, match=cause):
                program.run(call)
        rig.heal()


def test_a_library_that_does_not_load_is_named(machine, child, tmp_path):
    rig = machine("h100")
    (tmp_path / "libnvidia-ml.so.1").touch()  # found before any real one
    rig.env["LD_LIBRARY_PATH"] = str(tmp_path)
    with pytest.raises(NoGpuError, match=r"libnvidia-ml\.so\.1"):
        child(rig).start()


def test_a_driver_that_hangs_at_the_start_is_not_waited_for_for_ever(machine, child):
    rig = machine("h100")
    rig.fault(calls="nvmlInit", delay_ms=HANG_MS)
    program = child(rig)
    program.run("sys.modules['gputop.sources.local.nvidia.driver']._OPEN_TIMEOUT_S = 0.1")
    with pytest.raises(NoGpuError, match="has not answered"):
        program.start()
