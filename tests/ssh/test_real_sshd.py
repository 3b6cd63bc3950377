"""The installed command, through OpenSSH's real client and server."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest

from gputop.recording.reader import Recording
from tests.helpers import eventually, gputop
from tests.rig import GPUTOP, Terminal
from tests.ssh.stand_in import is_running

pytestmark = pytest.mark.system


@pytest.fixture
def training(machine):
    def make(command, mib=5200):
        rig = machine("h100", "h100")
        rig.load(0, "train")
        rig.process(0, rig.spawn(command), mib, sm=90)
        return rig

    return make


def rows(result):
    return {row["host"]: row for row in map(json.loads, result.stdout.splitlines())}


def test_status_shows_every_host_under_the_name_that_it_was_given(lab, training, machine):
    banner = lab.folder / "banner"
    banner.write_text("Authorised users only\n")
    jump = lab.node("n1", training("python one.py", 1111), f"Banner {banner}")
    lab.alias("behind", lab.node("n2", training("python two.py", 2222)), "ProxyJump n1")
    lab.alias("fussy", jump, "RequestTTY force", "RemoteCommand tmux attach")
    lab.node("n3", machine("lost"))

    found = rows(gputop(None, "status", "--json", "--ssh", "n[1-2],behind,fussy,off"))
    assert "Connection refused" in found.pop("off")["error"]
    memory = {host: row["gpus"][0]["processes"][0]["memory_mib"] for host, row in found.items()}
    assert memory == {"n1": 1111, "n2": 2222, "behind": 2222, "fussy": 1111}

    assert gputop(None, "status", "--check", "--ssh", "n1").returncode == 0
    check = gputop(None, "status", "--check", "--ssh", "n1,n3,off")
    assert check.returncode == 1
    assert "n3" in check.stdout and "lost" in check.stdout and "Connection refused" in check.stdout
    eventually(lambda: not jump.programs())


def test_nothing_ever_prompts_and_host_keys_are_checked(lab, machine, terminal, monkeypatch, tmp_path):
    rig = machine("h100")
    node = lab.node("plain", rig)
    lab.node("password", rig, "PasswordAuthentication yes", "PubkeyAuthentication no")
    lab.alias("behind-password", node, "ProxyJump password")
    lab.alias("stranger", node, "HostKeyAlias stranger")
    lab.alias("behind-stranger", node, "ProxyJump stranger")
    lab.alias("impostor", node, "HostKeyAlias impostor")
    trusted = lab.known_hosts.read_text() + f"impostor {(lab.folder / 'user_key.pub').read_text()}"
    lab.known_hosts.write_text(trusted)
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")

    hosts = "plain,password,behind-password,stranger,behind-stranger,impostor"
    screen = terminal(None, "--ssh", hosts, "--remote-command", "/nowhere/gputop", size=(160, 24))
    screen.see(r"plain .*nvidia-smi")
    screen.see(r"[ ▸]password .*asks for a password")
    screen.see(r"behind-password .*asks for a password")
    screen.see(r"[ ▸]stranger .*host key not trusted")
    screen.see(r"behind-stranger .*host key not trusted")
    screen.see(r"impostor .*host key has changed")
    assert b"assword:" not in screen.output and b"yes/no" not in screen.output
    assert not (tmp_path / "asked").exists()
    assert lab.known_hosts.read_text() == trusted


def test_a_node_dies_and_returns_on_screen_and_in_the_recording(lab, training, terminal, cleanup, tmp_path):
    nodes = [lab.node(f"n{n}", training(f"python job{n}.py", 1000 * n + 7)) for n in (1, 2, 3)]
    flags = ["--ssh", "n[1-3]", "--interval", "0.3"]
    recorder = cleanup.enter_context(subprocess.Popen([GPUTOP, "record", tmp_path / "fleet.db", *flags]))
    cleanup.callback(recorder.kill)
    screen = terminal(None, *flags)
    screen.see("3 nodes  6 GPUs")

    def recorded(*errors):
        """Whether n2 has been through these stages: up is False, and down True."""
        stages = [bool(row.error) for row in Recording(tmp_path / "fleet.db") if row.host == "n2"]
        time.sleep(0.2)
        return tuple(now for n, now in enumerate(stages) if not n or now != stages[n - 1]) == errors

    eventually(lambda: len(nodes[1].programs()) >= 2 and recorded(False))
    nodes[1].kill()
    screen.see(r"n2 +down .*Connection refused")
    screen.see("3 nodes  4 GPUs")
    nodes[1].start()
    screen.see("3 nodes  6 GPUs")
    screen.type("/job2\r\r")
    screen.see(r"2007 .*job2\.py")
    eventually(lambda: recorded(False, True, False))

    screen.type("q")
    recorder.send_signal(signal.SIGINT)
    assert screen.finish() == 0
    recorder.wait()
    eventually(lambda: not any(node.programs() for node in nodes))
    clocks = [row.monotonic_s for row in Recording(tmp_path / "fleet.db") if row.host == "n2"]
    assert clocks == sorted(clocks)


def test_kill_9_leaves_nothing_on_either_side(lab, machine, terminal):
    jump, node = lab.node("jump", machine("h100")), lab.node("inner", machine("h100"))
    sharing = ("ControlMaster auto", "ControlPersist 1h", f"ControlPath {lab.folder}/shared")
    lab.alias("far", node, "ProxyJump jump", *sharing)
    screen = terminal(None, "--ssh", "jump,far", "--interval", "1h")  # so no broken pipe gives it away
    screen.see("2 GPUs")
    family = screen.family()
    assert [process.name() for process in family].count("ssh") == 3
    assert jump.programs() and node.programs()
    os.kill(screen.pid, signal.SIGKILL)
    eventually(lambda: not any(is_running(process.pid) for process in family))
    eventually(lambda: not jump.programs() and not node.programs())
    assert not (lab.folder / "shared").exists()


def test_a_connection_that_the_user_opened_is_shared_and_left_open(lab, machine, terminal, cleanup):
    node = lab.node("node", machine("h100"))
    lab.alias("node", node, f"ControlPath {lab.folder}/shared")
    master = cleanup.enter_context(subprocess.Popen(["ssh", "-M", "-N", "node"]))
    cleanup.callback(master.kill)
    eventually((lab.folder / "shared").exists)
    (lab.folder / "user_key").unlink()  # no new login can succeed
    screen = terminal(None, "--ssh", "node", "--interval", "1h")
    screen.see("1 GPU")
    screen.type("q")
    assert screen.finish() == 0
    eventually(lambda: not node.programs())
    assert master.poll() is None


def test_the_dashboard_over_ssh_unlocks_when_the_connection_drops(lab, training):
    rig = training("python train.py", 5200)
    node = lab.node("node", rig)
    with Terminal(["ssh", "-tt", "node", "gputop"], os.environ, 80, 24) as screen:
        screen.see(r"5200 .*python train\.py")
        screen.type("L")
        screen.see(r"Lock GPU 0")
        screen.type("\r")
        screen.see(r"GPU 0 locked at \d+ MHz")
        assert [(write.gpu, write.what) for write in rig.writes()] == [(0, "lock")]
        psutil.Process(screen.pid).kill()
        eventually(lambda: [(write.gpu, write.what) for write in rig.writes()][-1] == (0, "unlock"))
    eventually(lambda: not node.programs())
    assert json.loads(gputop(rig, "status", "--json").stdout)["gpus"][0]["lock"] is None
