"""Each script makes its own assertions, in an interpreter that has the stand-in driver."""

import re
import textwrap
from pathlib import Path

import pytest

from tests.helpers import python
from tests.rig import JOB
from tests.rig.machine import NOT_SUPPORTED

DOCS = Path(__file__).parents[2] / "docs" / "library.md"
PRELUDE = f"""
import contextlib, ctypes, os, subprocess, sys, threading, time
import gputop

JOB = {JOB!r}
driver = ctypes.CDLL("libnvidia-ml.so.1")
driver.rig_attach(os.environ.get("NVRIG_STATE", "").encode())

def hold(gpu, mib):
    driver.rig_process(gpu, os.getpid(), 1, ctypes.c_double(mib), 90, -1)

@contextlib.contextmanager
def refused(said):
    try:
        yield
    except gputop.GputopError as error:
        assert said in str(error), error
    else:
        raise AssertionError(f"not refused: {{said}}")
"""


def script(rig, text, **variables):
    result = python(rig, PRELUDE + textwrap.dedent(text), **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_is_light_and_every_public_name_is_there():
    script(
        None,
        """
        assert not {"pynvml", "textual", "psutil", "plotext"} & set(sys.modules)
        assert all(getattr(gputop, name).__name__ == name for name in gputop.__all__)
        assert not {"textual", "plotext"} & set(sys.modules)
        assert os.path.exists(os.path.join(gputop.__path__[0], "py.typed"))
        """,
    )


def test_a_missing_driver_is_an_error():
    script(
        None,
        """
        power = gputop.NvidiaGPUPowerUtilization()
        calls = gputop.snapshot, gputop.measure, gputop.launch_memory_monitor, lambda: power(os.getppid())
        for call in calls:
            with refused("driver is not loaded"):
                call()
        """,
    )


def test_a_snapshot_has_states_activity_and_processes(machine):
    script(
        machine("mixed"),
        """
        gpus = gputop.snapshot().gpus
        assert (gpus[0].state, gpus[5].state, gpus[7].state) == ("busy", "parked", "free")
        assert gpus[0].sm_activity > 80 and "pretrain.py" in gpus[0].processes[0].command
        """,
    )


def test_windows_nest_overlap_and_count_like_cuda(machine):
    script(
        machine("h100", "a100"),
        """
        def in_a_thread():
            with windows[2]:
                entered.set()
                leave.wait()

        windows = [gputop.measure(), gputop.measure(gpus=[0]), gputop.measure(gputop.snapshot().gpus[0].uuid)]
        entered, leave = threading.Event(), threading.Event()
        thread = threading.Thread(target=in_a_thread)
        with windows[0]:
            hold(1, 9000)
            with windows[1]:
                thread.start()
                entered.wait()
                with refused("has not ended"):
                    windows[1].summary
            hold(1, 12000)
        hold(0, 700)
        leave.set()
        thread.join()
        peaks = [[(gpu.index, gpu.memory_peak_mib) for gpu in window.summary.gpus] for window in windows]
        assert peaks == [[(1, 12000)], [(1, 9000)], [(0, 700)]], peaks
        assert 0 < windows[1].summary.gpus[0].energy_j < windows[0].summary.gpus[0].energy_j
        for gpus, said in (([1], "no device 1"), ([], "empty"), ([True], "names no GPU")):
            with refused(said):
                gputop.measure(gpus)
        with refused("only once"), windows[0]:
            pass
        """,
        CUDA_VISIBLE_DEVICES="1",
    )


def test_a_window_has_true_energy_even_after_an_exception(machine):
    script(
        machine("h100"),
        """
        import json
        with contextlib.suppress(ZeroDivisionError), gputop.measure() as window:
            truth = json.loads(subprocess.check_output([*JOB, "--work", "1", "--spike-mib", "9000"]))
            1 / 0
        (gpu,) = window.summary.gpus
        assert abs(gpu.energy_j / (truth["energy_j"] + 72 * (gpu.duration_s - truth["seconds"])) - 1) < 0.02
        assert gpu.memory_peak_mib == gpu.processes[0].memory_peak_mib == 9000
        """,
    )


def test_monitors_survive_a_fork(machine):
    printed = script(
        machine("h100"),
        """
        monitor = gputop.launch_memory_monitor(0.01)
        with gputop.measure() as window:
            for _ in range(3):
                if not os.fork():
                    assert not monitor.is_running
                    with gputop.measure() as own:
                        pass
                    sys.exit(own.summary.gpus[0].samples < 2)  # through the parent's window, and atexit
                assert os.wait()[1] == 0
            hold(0, 2048)
        assert window.summary.gpus[0].memory_peak_mib == 2048
        """,
    )
    line = "GPU 0: Peak memory usage = 2.00 GB for all processes on the GPU (2,048 MiB)"
    assert printed == f"########\n{line}\n########\n"


def test_a_child_forked_during_the_first_call_can_measure(machine):
    result = python(
        machine("h100"),
        """
        import os, signal, sys, threading, time, gputop
        import logging  # its fork hook, registered after ours, takes a lock

        importing = threading.Event()

        def slowly(frame, *_):
            if frame.f_globals.get("__name__") == "pynvml":
                sys.settrace(None)
                importing.set()
                time.sleep(0.2)
                logging.getLogger("taken")

        threading.settrace(slowly)
        threading.Thread(target=lambda: gputop.measure).start()
        importing.wait()
        threading.settrace(None)
        if not os.fork():
            signal.alarm(20)
            loaded = set(sys.modules)
            with gputop.measure():
                pass
            print(sorted(set(sys.modules) - loaded), flush=True)  # a later import would not be guarded
            os._exit(0)
        sys.exit(os.wait()[1])
        """,
    )
    assert (result.returncode, result.stdout) == (0, "[]\n")


def test_the_memory_monitor_stops_at_once_and_only_once(machine):
    printed = script(
        machine("h100", "gb10", "h100"),
        """
        import pynvml
        pynvml.nvmlInit()
        monitor = gputop.GPUMemoryMonitor()
        assert (monitor.monitor_interval, monitor.device_count, monitor.peak_memory) == (10, 3, {})
        assert not monitor.is_running and monitor.monitor_thread is None
        monitor = gputop.launch_memory_monitor(monitor_interval=3600)
        thread = monitor.monitor_thread
        monitor.start()
        assert monitor.is_running and monitor.monitor_thread is thread
        hold(2, 512)
        monitor.stop()
        monitor.stop()
        assert not monitor.is_running and not thread.is_alive()
        assert monitor.peak_memory == {0: 0, 1: 0, 2: 0.5}
        assert monitor.process_peak_memory[2] == {os.getpid(): 0.5}
        for thread in threading.enumerate()[1:]:
            thread.join()
        assert pynvml.nvmlDeviceGetCount() == 3
        for interval in (0, -1, float("nan"), "1"):
            with refused("monitor_interval"):
                gputop.GPUMemoryMonitor(interval)
        """,
    )
    assert printed.count("Peak memory usage") == 3


def test_one_unreadable_gpu_is_unknown_and_stops_no_other(machine):
    printed = script(
        machine("lost"),
        """
        with gputop.GPUMemoryMonitor() as monitor:
            assert monitor.peak_memory.keys() == {0, 1, 3}
        """,
    )
    assert "GPU 2: Peak memory usage is unknown" in printed


def test_power_pools_like_mlte_until_the_process_is_a_zombie(machine):
    rig = machine("h100", "h100", "h100")
    rig.set(0, util=90, load_w=300)
    rig.set(1, util=90, load_w=500)
    rig.fault(2, "nvmlDeviceGetPowerUsage", NOT_SUPPORTED)
    rig.fault(2, "nvmlDeviceGetFieldValues", NOT_SUPPORTED)
    script(
        rig,
        """
        def measure(gpu_ids, **options):
            child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            def end_it():
                while set(threading.enumerate()) <= {*earlier, threading.current_thread()}:
                    time.sleep(0.01)  # until the sampler has started
                child.stdin.close()
            earlier = threading.enumerate()
            threading.Thread(target=end_it).start()
            measure.pid = child.pid
            return gputop.NvidiaGPUPowerUtilization("id", gpu_ids=gpu_ids)(child.pid, **options)

        stats = measure([0, 1], unit="kW", poll_interval=3600)
        assert type(stats) is gputop.NvidiaGPUPowerUtilization.get_output_type()
        assert str(stats) == "Average: 0.4 kW\\nMinimum: 0.3 kW\\nMaximum: 0.5 kW", stats
        assert (stats.gpus[0].avg, stats.gpus[1].max, stats.total.avg) == (0.3, 0.5, 0.8)
        assert stats.energy_j == stats.gpus[0].energy_j + stats.gpus[1].energy_j > 0
        assert measure(0, unit="milliwatt").avg == 300_000
        with refused("power of GPU 2 could never be read"):
            measure([0, 2])
        power = gputop.NvidiaGPUPowerUtilization
        assert power.DEFAULT_UNIT == stats.DEFAULT_UNIT == "watt"
        for call, said in (
            (lambda: power()(measure.pid), "no running process"),
            (lambda: power()(2**40), "no running process"),
            (lambda: power()(0), "not a PID"),
            (lambda: power()(os.getpid()), "its own end"),
            (lambda: power()(os.getppid(), unit="joule"), "not a unit of power"),
            (lambda: power(gpu_ids=3)(os.getppid()), "no GPU 3"),
            (lambda: power(gpu_ids=[]), "empty"),
        ):
            with refused(said):
                call()
        """,
    )


@pytest.mark.parametrize(
    "example", re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL), ids=lambda _: ""
)
def test_the_examples_in_the_manual_run(machine, tmp_path, example):
    """`train.py` is the stand-in job, and `torch` only a name to call."""
    job = (
        f"subprocess.run({[JOB[0], '-S', JOB[1], '--work', '0.5']!r}, check=True, stdout=subprocess.DEVNULL)"
    )
    (tmp_path / "train.py").write_text(
        f"import subprocess\ndef train(): {job}\nif __name__ == '__main__': train()"
    )
    (tmp_path / "torch.py").write_text("class cuda:\n    def synchronize(device=None): pass")
    setting = f"import os; os.chdir({str(tmp_path)!r})\nfrom train import train\n"
    setting += "from gputop import *\n"  # on a busy machine, loading later could outlast the short job
    result = python(machine("desktop"), setting + example)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"[1-9]", result.stdout)
    assert "None" not in result.stdout
