"""With `strict=False`, a training job goes on whatever the driver does."""

import pytest

from tests.helpers import python
from tests.rig.machine import NO_PERMISSION

TRAINING = """
    import gputop, warnings
    warnings.simplefilter("{filter}")
    with gputop.FrequencyController(strict=False) as clocks:
        for mhz in {clocks}:
            clocks.set_frequency(mhz)
            clocks.wait()
        print(clocks.frequency)
"""


def test_without_a_driver_the_memory_monitor_warns_once_and_does_nothing():
    text = """
        import gputop, warnings
        warnings.simplefilter("always")
        monitor = gputop.launch_memory_monitor(strict=False)
        with monitor:
            print(monitor.is_running, monitor.peak_memory, monitor.device_count)
    """
    result = python(None, text)
    assert (result.returncode, result.stdout) == (0, "False {} 0\n")
    assert result.stderr.count("driver is not loaded") == 1


@pytest.mark.parametrize("filter", ["always", "error"])
def test_without_a_driver_the_clocks_warn_once(filter):
    result = python(None, TRAINING.format(filter=filter, clocks=[900, 1200]))
    assert (result.returncode, result.stdout, result.stderr.count("driver is not loaded")) == (0, "None\n", 1)


def test_a_driver_that_refuses_gives_one_warning(machine):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceSet", NO_PERMISSION)
    result = python(rig, TRAINING.format(filter="always", clocks=[900, 1200, 600]))
    assert (result.returncode, result.stdout, result.stderr.count("UserWarning")) == (0, "None\n", 1)


def test_a_bad_value_is_skipped_and_a_good_one_is_applied_and_put_back(machine):
    rig = machine("h100")
    result = python(rig, TRAINING.format(filter="always", clocks=[9000, 1200, 8000]))
    assert (result.returncode, result.stdout, result.stderr.count("UserWarning")) == (0, "1200\n", 1)
    assert [write.what for write in rig.writes()] == ["lock", "unlock"]


@pytest.mark.parametrize(("cards", "clock"), [(["h100"], "1200"), (["a100", "h100"], "None")])
def test_where_warnings_are_errors_a_rounded_clock_or_a_doubtful_order_raises_nothing(machine, cards, clock):
    result = python(machine(*cards), TRAINING.format(filter="error", clocks=[1201]))
    assert (result.returncode, result.stdout, result.stderr.count("gputop: ")) == (0, f"{clock}\n", 1)
