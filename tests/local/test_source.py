"""Choosing GPUs, watching memory, and living inside someone else's program."""

import pytest

from gputop.errors import GputopError, UsageError
from tests.helpers import eventually
from tests.rig import ALL
from tests.rig.machine import GPU_IS_LOST

IS_OPEN = """
import pynvml
try:
    result = pynvml.nvmlDeviceGetCount() > 0
except pynvml.NVMLError_Uninitialized:
    result = False
"""
THREADS = "import threading; result = threading.active_count() - 1"


def test_gpus_are_listed_and_chosen(machine, child):
    rig = machine("a100", "h100", "h100")
    rig.set(0, mig_count=2)
    rig.fault(2, code=GPU_IS_LOST)
    rig.env["CUDA_VISIBLE_DEVICES"] = "1"
    program = child(rig)
    cut, whole, lost = program.get("list_gpus()")
    assert (len(cut.mig), whole.name, whole.power_w) == (2, "NVIDIA H100 80GB HBM3", None)
    assert "lost" in lost.error

    choices = {"2,0": [0, 2], whole.uuid: [1], cut.mig[1].uuid: [0], "visible": [1], "all": [0, 1, 2]}
    for text, indices in choices.items():
        assert [gpu.index for gpu in program.start(gpus=text).gpus()] == indices
    for options in ({"gpus": "3"}, {"gpus": "first"}, {"gpus": "GPU-nope"}, {"interval": 0}):
        with pytest.raises(UsageError):
            program.start(**options)


def _let_it_look(rig):
    """The driver's counter is the only sign that the watch has had its turns."""
    calls = rig.get(ALL, "calls")
    eventually(lambda: rig.get(ALL, "calls") > calls + 30)


@pytest.mark.parametrize("neighbour_hangs", [False, True])
def test_what_came_and_went_between_two_samples_is_reported_once(machine, source, neighbour_hangs):
    rig = machine("h100", "h100")
    rig.process(1, steady := rig.spawn("steady"), 1000)
    local = source(rig, memory_interval=0.01)
    local.gpus()
    if neighbour_hangs:
        rig.fault(0, delay_ms=600_000)
    rig.process(1, brief := rig.spawn("brief"), 7000)
    _let_it_look(rig)
    rig.process(1, brief, 0, kinds=0)
    _let_it_look(rig)

    gpu = local.gpus()[1]
    assert (gpu.memory_used_mib, gpu.memory_spike_mib) == (1000, 8000)
    rows = [(process.command, process.memory_mib, process.memory_peak_mib) for process in gpu.processes]
    assert rows == [("steady", 1000, 1000), ("brief", None, 7000)]
    gpu = local.gpu(1)
    assert (gpu.memory_spike_mib, [process.pid for process in gpu.processes]) == (1000, [steady])


def test_nvml_stays_open_until_its_last_user_is_done(machine, child):
    program = child(machine("h100")).hurried()
    program.run("first = LocalSource(memory_interval=0.05); first.sample(); first.close(); first.close()")
    eventually(lambda: program.run(THREADS) == 0)
    assert not program.run(IS_OPEN)
    with pytest.raises(GputopError, match="stopped"):
        program.run("first.sample()")

    program.run("pynvml.nvmlInit(); list_gpus(); second = LocalSource()")
    program.start().run("second.close()")
    assert program.gpu().temperature_c == 33
    program.run("source.close()")
    eventually(lambda: program.run(THREADS) == 0)
    assert program.run(IS_OPEN)


def test_close_ends_the_stream_from_another_thread_while_every_gpu_hangs(machine, source):
    rig = machine("h100")
    local = source(rig, interval=3600)
    local.gpu()
    rig.fault(delay_ms=600_000)
    assert (
        local.run("import threading; threading.Timer(0.1, source.close).start(); result = len(list(source))")
        <= 1
    )


def test_a_forked_child_can_start_its_own_source_and_harms_nothing(machine, source):
    local = source(machine("h100"), memory_interval=0.01)
    code = """
import pynvml
with pynvml.libLoadLock:  # as if one of our threads held it
    if (pid := os.fork()) == 0:
        try:
            source.sample()
        except GputopError:
            source.close()
            os._exit(LocalSource().sample().gpus[0].temperature_c)
        finally:
            os._exit(1)
result = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""
    assert local.run(code) == 33
    assert local.gpu().temperature_c == 33


def test_a_bug_in_a_thread_is_raised_to_the_reader(machine, source):
    local = source(machine("h100"))
    code = """
import pynvml
pynvml.nvmlDeviceGetPowerUsage = lambda handle: 1 / 0
try:
    source.sample()
except ZeroDivisionError:
    result = True
"""
    assert local.run(code)
