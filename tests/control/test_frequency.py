"""`gputop.FrequencyController`."""

from tests.control.support import FOREVER_MS, folder, holding, script, state, tell, uuid
from tests.helpers import eventually, python
from tests.rig.machine import ALL, UNKNOWN

ATTEMPT = """
        import time, gputop
        def attempt(call, *arguments):
            try:
                call(*arguments)
                print("fine")
            except gputop.GputopError as error:
                print(error)
"""


def test_it_changes_only_what_is_asked_on_the_device_that_cuda_sees(machine):
    rig = machine("h100", "h100", "h100")
    text = """
        import gputop
        with gputop.FrequencyController(device_id=1) as clocks:
            clocks.set_frequency(0)
            print(clocks.frequency)
            for mhz in (1200, 1200, 1201.5, 0, 1199):
                clocks.set_frequency(mhz)
                clocks.wait()
            print(clocks.frequency, clocks.memory_frequency, clocks.power_limit)
        clocks.end()
        print(clocks.frequency)
    """
    result = python(rig, text, CUDA_VISIBLE_DEVICES=f"0,{uuid(2)}")
    assert result.stdout.splitlines() == ["None", "1200 None None", "None"]
    assert result.stderr.count("the nearest is 1200 MHz") == 1
    assert [(write.gpu, write.what, write.low) for write in rig.writes()] == [
        (2, "lock", 1200),
        (2, "unlock", 0),
    ]


def test_it_never_waits_for_the_driver_and_the_newest_request_wins(machine):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceSet", delay_ms=FOREVER_MS)
    text = """
        clocks = gputop.FrequencyController()
        for n in range(1000):
            clocks.set_frequency(345 + 15 * (n % 100))
        attempt(clocks.wait, 0.01)
        attempt(clocks.wait)
        input()
    """
    with script(rig, ATTEMPT + text) as owner:
        assert "has not answered" in owner.stdout.readline()
        rig.heal()
        assert owner.stdout.readline() == "fine\n"
        assert state(rig)[0] == 1830 and len(rig.writes()) <= 3


def test_bad_values_raise_at_once_and_it_lives_on(machine):
    rig = machine("h100")
    text = """
        attempt(gputop.FrequencyController, 1)
        clocks = gputop.FrequencyController()
        for value in (-1, 10**400, float("inf"), float("nan"), True, "1410", None):
            attempt(clocks.set_frequency, value)
        attempt(clocks.set_memory_frequency, 810)
        attempt(clocks.set_power_limit, 300.5)
        attempt(clocks.end)
        attempt(clocks.set_frequency, 900)
    """
    said = python(rig, ATTEMPT + text).stdout.splitlines()
    words = [
        "no device 1",
        *["345 to 1980"] * 3,
        *["not a number"] * 4,
        "one memory",
        "fine",
        "fine",
        "ended",
    ]
    assert [word for word, line in zip(words, said, strict=True) if word not in line] == []
    assert [write.what for write in rig.writes()] == ["limit", "limit"]


def test_a_late_refusal_reaches_the_caller_and_the_value_can_be_tried_again(machine):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceSet", UNKNOWN)
    text = """
        clocks = gputop.FrequencyController()
        clocks.set_frequency(900)
        attempt(clocks.wait)
        input()
        clocks.set_frequency(900)
        attempt(clocks.wait)
        input()
        clocks.set_frequency(1200)
        attempt(clocks.end)
    """
    with script(rig, ATTEMPT + text) as owner:
        assert "cannot set the clock of GPU 0" in owner.stdout.readline()
        rig.heal()
        tell(owner)
        assert (owner.stdout.readline(), state(rig)[0]) == ("fine\n", 900)
        rig.fault(0, "nvmlDeviceSet", UNKNOWN)
        tell(owner)
        assert "cannot set the clock of GPU 0" in owner.stdout.readline()
        assert state(rig)[0] == 0


def test_a_refusal_that_nobody_waited_for_is_printed_at_exit(machine):
    rig = machine("h100")
    rig.set(ALL, may_write=-1)
    text = "import gputop; gputop.FrequencyController(force=True).set_frequency(900)"
    assert "permission" in python(rig, text).stderr


def test_the_constructor_refuses_what_it_can_know(machine):
    rig = machine("h100", "h100", "h100")
    rig.process(1, 4190001, 1000)
    text = """
        import os
        attempt(gputop.FrequencyController, 0)
        attempt(gputop.FrequencyController, 1)
        attempt(lambda: gputop.FrequencyController(1, force=True))
        os.environ["GPUTOP_RUNTIME_DIR"] = "/dev/null/run"
        attempt(gputop.FrequencyController, 2)
    """
    with holding(rig, "--gpu", 0, "--clock", 900):
        held, shared, forced, no_journal = python(rig, ATTEMPT + text).stdout.splitlines()
        assert len(rig.writes()) == 1
    assert "held by" in held and "force=True" in shared and "GPUTOP_RUNTIME_DIR" in no_journal
    assert forced == "fine"


def test_a_job_that_arrives_before_the_first_change_is_not_slowed(machine):
    rig = machine("h100")
    text = """
        clocks = gputop.FrequencyController()
        input("ready\\n")
        time.sleep(1.1)
        clocks.set_frequency(900)
        attempt(clocks.end)
    """
    with script(rig, ATTEMPT + text) as owner:
        owner.stdout.readline()
        rig.process(0, 4190001, 1000)
        tell(owner)
        assert "PID 4190001" in owner.stdout.readline()
    assert rig.writes() == []


def test_a_forked_child_and_an_interrupt_that_is_survived_leave_the_lock_alone(machine):
    rig = machine("h100")
    text = """
        import os, signal, sys
        with gputop.FrequencyController() as clocks:
            clocks.set_frequency(900)
            if not os.fork():
                attempt(clocks.set_frequency, 1200)
                sys.exit()
            os.wait()
            signal.signal(signal.SIGINT, lambda *_: None)
            os.killpg(0, signal.SIGINT)
            clocks.set_power_limit(300)
            attempt(clocks.wait)
            input()
    """
    with script(rig, ATTEMPT + text) as owner:
        assert "parent process" in owner.stdout.readline()
        assert (owner.stdout.readline(), state(rig)) == ("fine\n", (900, 900, 0, 300))
    eventually(lambda: not list(folder(rig).iterdir()))


def test_it_leaves_no_file_open(machine):
    text = """
        import gc, threading, gputop
        with gputop.FrequencyController() as clocks:
            clocks.set_frequency(1200)
            clocks.wait()
        for thread in threading.enumerate():
            if thread.name in ("gputop-control", "gputop-replies"):
                thread.join()
        del clocks
        gc.collect()
    """
    result = python(machine("h100"), text, PYTHONWARNINGS="error::ResourceWarning")
    assert (result.returncode, result.stderr) == (0, "")
