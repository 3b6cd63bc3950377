"""The keys that change a GPU or signal a process."""

import os
import signal

import psutil
import pytest

from tests.control.support import FOREVER_MS, holding, kill_both, locks, state, uuid
from tests.helpers import eventually, gputop
from tests.rig import ALL
from tests.rig.machine import GPU_IS_LOST, UNKNOWN

DOWN, RIGHT, LEFT = "\x1b[B", "\x1b[C", "\x1b[D"
A_HOST_PID = 4190001  # of another namespace, so its user is unknown


@pytest.fixture
def rig(machine):
    rig = machine("h100", "rtx4090")
    for gpu in range(2):
        rig.load(gpu, "train")
        rig.process(gpu, rig.spawn(f"job-{gpu}"), 2000 - gpu, 90)
    return rig


def opened(terminal, rig, *flags):
    screen = terminal(rig, "--interval", 0.25, *flags)
    screen.see(r"(?s)job-0.*job-1")
    return screen


def locked(terminal, rig):
    screen = opened(terminal, rig)
    screen.type("1L")
    screen.see(r"(?s)Lock GPU 1 at 3105 MHz\?.*1 process, yours.*job-1")
    assert not rig.writes()
    screen.type("\r")
    screen.see("3105 lock")
    return screen


def changes(rig):
    return [(write.gpu, write.what, write.low, write.high) for write in rig.writes()]


def test_l_locks_the_selected_gpu_from_another_process_and_unlocks_it(rig, terminal):
    screen = locked(terminal, rig)
    assert changes(rig) == [(1, "lock", 3105, 3105)]
    assert rig.writes()[0].pid != screen.pid
    screen.type("--")
    screen.see("locked at 3075 MHz; runs at 3075 MHz")
    screen.type("L")
    screen.see("GPU 1 unlocked")
    assert rig.get(1, "lock_max") == 0
    screen.see_no(r"\d lock")
    screen.type("L")
    screen.see(r"Lock GPU 1 at 3075 MHz\?")
    screen.type("\r")
    screen.see("3075 lock")
    screen.type("q")
    assert (screen.finish(), rig.get(1, "lock_max")) == (0, 0)


ENDINGS = {
    "Ctrl-C": lambda screen: screen.type("\x03"),
    "hang-up": lambda screen: screen.hang_up(),
    "TERM": lambda screen: os.kill(screen.pid, signal.SIGTERM),
    "KILL": lambda screen: os.kill(screen.pid, signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_other_way_of_ending_unlocks(rig, terminal, ending):
    ENDINGS[ending](locked(terminal, rig))
    eventually(lambda: rig.get(1, "lock_max") == 0)


def test_a_crash_of_the_driver_library_unlocks(rig, terminal):
    screen = locked(terminal, rig)
    rig.fault(0, "nvmlDeviceGetUtilizationRates", code=-1)
    assert screen.finish() == -signal.SIGSEGV
    eventually(lambda: rig.get(1, "lock_max") == 0)


def test_it_says_when_the_controller_dies(rig, terminal):
    screen = locked(terminal, rig)
    os.kill(rig.writes()[0].pid, signal.SIGKILL)
    screen.see("controller was stopped")
    screen.see_no(r"\d lock")
    assert rig.get(1, "lock_max") == 0


def test_without_permission_it_says_why_and_goes_on(rig, terminal):
    rig.set(ALL, may_write=-1)
    screen = opened(terminal, rig)
    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\r")
    screen.see("(?i)permission|root")
    screen.see("CAP_SYS_ADMIN|sudo")
    rig.set(0, temp=77)
    screen.see("77°C")
    assert not rig.writes() and "1980 lock" not in screen.screen()


def test_keys_answer_and_add_up_while_the_driver_hangs(rig, terminal):
    screen = opened(terminal, rig)
    rig.fault(0, "nvmlDeviceSetGpuLockedClocks", delay_ms=FOREVER_MS)
    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\r")
    screen.see("Setting GPU 0")
    screen.type("L")
    screen.see("Putting GPU 0 back")
    screen.type("-")  # must not lock it again
    screen.see("Lock GPU 0 with L first")
    rig.heal()
    screen.see("GPU 0 unlocked")
    assert [write.what for write in rig.writes()] == ["lock", "unlock"]


def test_a_lock_that_no_longer_holds_is_set_again_and_a_hang_does_not_stop_quitting(rig, terminal):
    screen = locked(terminal, rig)
    screen.type("c")
    screen.see("GPU clock")
    screen.type("1200\r")
    screen.see("1200 lock")
    rig.set(1, lock_min=0, lock_max=0)
    screen.see("1200 MHz.* runs at 3105 MHz")
    screen.type("c")
    screen.see("GPU clock.* 1200 +MHz")
    screen.type("\r")
    screen.see("1200 MHz; runs at 1200 MHz")
    rig.fault(1, delay_ms=FOREVER_MS)
    screen.type("q")
    assert screen.finish() == 1 and "GPU 1 is not answering, and may still be at 1200" in screen.screen()
    rig.heal()
    eventually(lambda: rig.get(1, "lock_max") == 0)


def test_what_was_kept_refuses_at_once_and_what_was_left_behind_is_put_back_first(rig, terminal):
    gputop(rig, "lock", "--gpu", 0, "--clock", 900, "--keep")
    with holding(rig, "--gpu", 1, "--power", 200) as owner:
        kill_both(owner.pid)
    screen = opened(terminal, rig)
    screen.type("L")
    screen.see(r"900 MHz, kept by \w+\. To end that, run `gputop unlock")
    screen.type("1c")
    screen.see("GPU clock")
    screen.type("a\r")
    screen.see(r"│ GPU 0 is locked at 900 MHz, kept")
    screen.type("\x1b")
    screen.see_no("GPU clock")
    screen.type("L")
    screen.see(r"│ GPU 1 is at power limit 200 W, left behind by \w+\. That is put")
    screen.type("\r")
    screen.see("It unlocks when you quit")
    assert (state(rig, 0)[0], state(rig, 1)[-1], locks(rig)[uuid(1)].pid) == (900, 450, screen.pid)


def test_after_a_failed_restore_the_next_holder_is_not_taken_for_us(rig, terminal):
    screen = locked(terminal, rig)
    rig.fault(1, "nvmlDeviceReset", UNKNOWN)
    screen.type("L")
    screen.see("GPU 1 is still at 3105 MHz")
    rig.heal()
    with holding(rig, "--gpu", 1, "--clock", 900) as holder:
        screen.see("900 lock")
        screen.type("L")
        screen.see(rf"900 MHz, held by \w+ \(PID {holder.pid}\)\. Only its")
        assert rig.get(1, "lock_max") == 900


def test_read_only_turns_off_every_key_that_changes_anything(rig, terminal):
    screen = opened(terminal, rig, "--read-only")
    screen.type(f"L\rc\r+-{DOWN}K")
    screen.see("--read-only")
    screen.type("?")
    screen.see("Help")
    assert "Lock the" not in screen.screen() and "Signal" not in screen.screen()
    assert not rig.writes()


def test_a_process_that_may_be_another_users_takes_a_typed_yes(rig, terminal):
    rig.process(0, A_HOST_PID, 500)
    screen = opened(terminal, rig, "--user", psutil.Process().username())
    screen.type("L")
    screen.see(rf"(?s){A_HOST_PID}  unknown user.*Type yes")
    screen.type("\ry\rno")
    screen.see("Type yes: no")
    assert not rig.writes()
    rig.fault(0, "nvmlDeviceSet", UNKNOWN)
    screen.type("\x15yes\r")
    screen.see("Cannot set the clock")
    rig.heal()
    screen.type("L")
    screen.see(r"(?s)MHz\?.*Type yes")  # that one was for a lock that never came about
    screen.type("yes\r")
    screen.see("1980 lock")
    screen.type("-")
    screen.see("1965 lock")


def test_a_newcomer_makes_a_step_ask_again(rig, terminal):
    screen = locked(terminal, rig)
    rig.process(1, A_HOST_PID, 500)
    screen.see(str(A_HOST_PID))
    screen.resize(60, 9)
    screen.type("c")
    screen.see("GPU clock")  # on a small screen, what is being set is the last thing to go
    screen.type(f"{LEFT}\r")
    screen.see(r"(?s)at 3090 MHz\?.*Type yes")
    screen.type("\x1b")
    screen.see_no("Type yes")
    screen.type("-")
    screen.see("Type yes")
    assert len(rig.writes()) == 1


def test_the_clock_dialog_sets_only_what_was_touched(rig, terminal):
    rig.set(1, limit_w=400)
    screen = opened(terminal, rig)
    screen.type("1c")
    screen.see(r"Power limit +150 .* 450 +400 +W")
    screen.type("99\r")
    screen.see("Choose from 210 to 3105")
    screen.type(f"900-1412{DOWN}{DOWN}{LEFT}\r")
    screen.see("nearest is 900-1410 MHz")
    assert sorted(changes(rig)) == [(1, "limit", 390, 390), (1, "lock", 900, 1410)]
    screen.type("c")
    screen.see("It is locked at 900-1410 MHz, power limit 390 W")
    screen.type("r")
    screen.see("unlocked")
    assert (rig.get(1, "limit_w"), rig.get(1, "lock_max")) == (400, 0)


def test_the_clock_dialog_offers_what_the_cards_support_and_locks_all_that_answer(machine, terminal):
    rig = machine("h100", "rtx4090", "h100")
    screen = terminal(rig, "--interval", 0.25)
    screen.see("free")
    rig.fault(2, code=GPU_IS_LOST)
    screen.see("2 +lost")
    screen.type("1c")
    screen.see(r"(?s)GPU clock +210 .* 3105 .*Memory clock +405")
    screen.type("a")
    screen.see(r"(?s)GPUs 0,1.*GPU clock +345 .* 1980 .*GPU 0: this card has one memory clock.* 200 .* 450")
    screen.see("Left out, for not answering: GPU 2")
    screen.type(f"1200{DOWN}160\r")
    screen.see("│ GPU 0 cannot take a power limit of 160 W")
    screen.type("300\r")
    screen.see("locked at 1200 MHz, power limit 300 W")
    assert [state(rig, gpu)[1::2] for gpu in range(3)] == [(1200, 300), (1200, 300), (0, 700)]


def test_a_signal_goes_to_the_process_that_was_named_however_rows_move(machine, terminal):
    rig = machine("h100")
    first, second = rig.spawn("job-0"), rig.spawn("job-1")
    rig.process(0, first, 2000)
    rig.process(0, second, 1000)
    screen = opened(terminal, rig)
    screen.type(DOWN + "K")
    screen.see(rf"(?s)Send TERM to 1 process\?.*{first} .*job-0")
    rig.process(0, second, 70 * 1024)
    screen.see(r"72\.0/79\.6")
    screen.type(RIGHT + RIGHT + "\r")
    screen.see("Sent KILL to 1 process")
    assert os.waitpid(first, 0)[1] == signal.SIGKILL
    assert psutil.Process(second).status() != psutil.STATUS_ZOMBIE


def test_tagged_processes_and_their_whole_job_are_signalled(machine, terminal):
    rig = machine("h100")
    pids = [rig.spawn(f"job-{n}", SLURM_JOB_ID=job) for n, job in enumerate("1213")]
    for number, pid in enumerate(pids):
        rig.process(0, pid, 2000 - number)
    screen = opened(terminal, rig)
    screen.see("job-3")
    screen.type(f"{DOWN} {DOWN} {DOWN}K")
    screen.see(r"(?s)to 2 processes.*1 more GPU process of ")
    screen.type("\t\r")
    screen.see("Sent TERM to 3 processes")
    assert [os.waitpid(pid, 0)[1] for pid in pids[:3]] == [signal.SIGTERM] * 3
    assert psutil.Process(pids[3]).status() != psutil.STATUS_ZOMBIE


def test_pasted_text_is_never_taken_for_keys(rig, terminal):
    screen = opened(terminal, rig)
    screen.type("\x1b[200~L\rq\x1b[201~/\x1b[200~job-1\x1b[201~")
    screen.see("Find: job-1")
    assert not rig.writes()


def test_a_question_takes_no_key_typed_before_it_was_drawn_and_escape_cancels_it(rig, terminal):
    screen = opened(terminal, rig)
    for keys, question in (("L\r", r"MHz\?"), ("jK\r", "Send TERM")):
        screen.type(keys)
        screen.see(question)
        screen.read(0.3)
        screen.see(question)
        screen.type("\x1b\r")
        screen.see_no(question)
    screen.see("Process")
    assert not rig.writes() and "Sent" not in screen.screen()
