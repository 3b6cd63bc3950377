"""The keys that change a GPU or signal a process."""

import os
import signal

import psutil
import pytest

from tests.helpers import eventually
from tests.rig import ALL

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
    screen = terminal(rig, *flags)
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


ENDINGS = {
    "q": lambda screen: screen.type("q"),
    "Ctrl-C": lambda screen: screen.type("\x03"),
    "hang-up": lambda screen: screen.hang_up(),
    "TERM": lambda screen: os.kill(screen.pid, signal.SIGTERM),
    "KILL": lambda screen: os.kill(screen.pid, signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_way_of_ending_unlocks(rig, terminal, ending):
    ENDINGS[ending](locked(terminal, rig))
    eventually(lambda: rig.get(1, "lock_max") == 0)


def test_a_crash_of_the_driver_library_unlocks(rig, terminal):
    screen = locked(terminal, rig)
    rig.fault(0, "nvmlDeviceGetUtilizationRates", code=-1)
    assert screen.finish() == -signal.SIGSEGV
    eventually(lambda: rig.get(1, "lock_max") == 0)


def test_another_dashboard_sees_the_lock_and_cannot_take_it(rig, terminal):
    holder = locked(terminal, rig)
    other = opened(terminal, rig)
    other.see(rf"GPU 1 locked at 3105 MHz, held by \w+ \(PID {holder.pid}\)")
    other.type("1L")
    other.see("holder can change it")
    assert len(rig.writes()) == 1


def test_it_says_when_the_controller_dies(rig, terminal):
    screen = locked(terminal, rig)
    os.kill(rig.writes()[0].pid, signal.SIGKILL)
    screen.see("controller was stopped")
    screen.see_no(r"\d lock")
    assert rig.get(1, "lock_max") == 0


def test_without_permission_it_says_why_and_goes_on(rig, terminal):
    rig.set(ALL, may_write=-1)
    screen = opened(terminal, rig)
    screen.type("L\r")
    screen.see("(?i)permission|root")
    screen.see("CAP_SYS_ADMIN|sudo")
    rig.set(0, temp=77)
    screen.see("77°C")
    assert not rig.writes() and "1980 lock" not in screen.screen()


def test_keys_answer_while_the_driver_hangs_on_a_lock(rig, terminal):
    screen = opened(terminal, rig)
    rig.fault(0, "nvmlDeviceSetGpuLockedClocks", delay_ms=60_000)
    screen.type("L\r")
    screen.see("Setting GPU 0")
    screen.type(RIGHT)
    screen.see("▸  1")
    rig.heal()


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
    screen.type("\x15yes\r")
    screen.see("1980 lock")


def test_a_newcomer_makes_a_step_ask_again(rig, terminal):
    screen = locked(terminal, rig)
    rig.process(1, A_HOST_PID, 500)
    screen.see(str(A_HOST_PID))
    screen.type("-")
    screen.see("Type yes")
    assert len(rig.writes()) == 1


def test_the_clock_dialog_sets_only_what_was_touched(rig, terminal):
    rig.set(1, limit_w=400)
    screen = opened(terminal, rig)
    screen.type("1c")
    screen.see(r"Power limit +150 .* 450 +400 W")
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


def test_the_clock_dialog_offers_what_the_card_supports_and_locks_all(rig, terminal):
    screen = opened(terminal, rig)
    screen.type("c")
    screen.see("Memory clock +this card has one memory clock")
    screen.type("a1200\r")
    screen.see(r"(?s)1200 lock.*1200 lock")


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
    screen.see(r"(?s)to 2 processes.*1 more GPU process of slurm:1")
    screen.type("\t\r")
    screen.see("Sent TERM to 3 processes")
    assert [os.waitpid(pid, 0)[1] for pid in pids[:3]] == [signal.SIGTERM] * 3
    assert psutil.Process(pids[3]).status() != psutil.STATUS_ZOMBIE


def test_pasted_text_is_never_taken_for_keys(rig, terminal):
    screen = opened(terminal, rig)
    screen.type("\x1b[200~L\rq\x1b[201~/\x1b[200~job-1\x1b[201~")
    screen.see("Find: job-1")
    assert not rig.writes()
