"""The main job from end to end: an ordinary user, a real sshd, tmux as it comes, and the system's sudo."""

import shlex
import shutil

import psutil
import pytest

from tests import sudo
from tests.helpers import eventually
from tests.rig import Terminal
from tests.sshd import SSH, SSHD, Lab

pytestmark = pytest.mark.system
account, person = sudo.account, sudo.person


def test_read_memory_cancel_a_lock_then_lock_through_sudo_and_unlock(machine, person, cleanup):
    if not (SSH and SSHD and shutil.which("tmux")):
        pytest.skip("needs OpenSSH's client and server, and tmux")
    rig = machine("h100")
    user = person(rig)
    user.allow(password=True)
    rig.load(0, "train")
    job = rig.spawn("python train.py", user.name)
    rig.process(0, job, 5200, sm=90)
    lab = cleanup.enter_context(Lab())
    lab.folder.chmod(0o755)  # sshd reads the authorised keys as the user
    node = lab.node("node", rig)
    tmux = ["tmux", "-S", f"{user.home}/tmux", "-f", "/dev/null", "new", str(user.gputop)]
    login = [str(lab.ssh), "-t", "-l", user.name, "node", f"HOME={user.home} {shlex.join(tmux)}"]
    screen = cleanup.enter_context(Terminal(login, rig.env, 120, 30))

    screen.see(rf"{job} .* 5200 .*train\.py")
    assert {program.username() for program in node.programs()} == {user.name}

    # tmux holds a lone Esc for half a second, so it passes these two on as one key: Alt+Enter.
    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\x1b\r")
    screen.see_no(r"MHz\?")
    rig.process(0, job, 6300, sm=90)
    screen.see(" 6300 ")  # by now a lock that had slipped through would be asking for sudo
    assert "sudo" not in screen.screen()
    assert rig.writes() == []

    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\r")
    screen.see(r"sudo\?")
    screen.type("y\r")
    screen.see("password for")
    screen.type(f"{user.password}\r")
    screen.see("1980 lock")
    assert rig.get(0, "lock_max") == 1980
    controller = psutil.Process(rig.writes()[0].pid)
    assert controller.uids().effective == 0
    assert user.password.encode() not in screen.output

    screen.type("L")
    screen.see_no("1980 lock")
    eventually(lambda: [write.what for write in rig.writes()] == ["lock", "unlock"])
    screen.type("q")
    assert screen.finish() == 0
    eventually(lambda: not node.programs())
    assert rig.get(0, "lock_max") == 0
    assert psutil.Process(job).status() == psutil.STATUS_SLEEPING
