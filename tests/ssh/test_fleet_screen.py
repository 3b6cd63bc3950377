"""The installed command in a terminal, with a stand-in for ssh."""

import os
import re
import signal

from gputop.recording.reader import Recording
from tests.helpers import eventually, gputop
from tests.ssh.stand_in import FOR_EVER, gpu, is_running

FAST = ("--interval", "0.2")


def names(screen):
    return re.findall(r"^│[▸ ] (n\d+) ", screen.screen(), re.M)


def test_problems_come_first_and_a_node_that_goes_comes_back(ssh, terminal, tmp_path):
    ssh.node("n1", gpu(0, command="python a.py"), gpu(1, "free", power_w=100))
    ssh.node(
        "n2", gpu(0, "light"), gpu(1, "parked", command="nb.py a --b c"), gpu(2, "free"), gpu(3, "brand-new")
    )
    ssh.node("n10", gpu(0), gpu(1, "hot", reason="slowed by heat"))
    screen = terminal(None, "--ssh", "n10,n[1-2]", "--record", tmp_path / "fleet.db", *FAST)
    screen.see(r"3 nodes  8 GPUs  2 free  2\.2 kW +1 hot")
    screen.see(r"▸ n10 +b H .* GPU 1 hot: slowed by heat")
    screen.see(r"n1 +b f +1 .* 400 W .* ml python a\.py")
    screen.see(r"n2 +l p f \? +1 .* ml nb\.py a idle")
    assert names(screen) == ["n10", "n1", "n2"]

    ssh.cut("n2")
    screen.see(r"n2 +down \d+s +Could not resolve hostname")
    screen.see(r"3 nodes  4 GPUs  1 free  ≥1\.0 kW +1 hot  1 down")
    assert names(screen) == ["n10", "n2", "n1"]
    ssh.node("n2", gpu(0, "free"))
    screen.see(r"n2 +f +1 ")

    for size in ((10, 3), (1, 1), (40, 10), (200, 60)):
        screen.resize(*size)
        screen.read(0.1)
    screen.see(r"n1 +b f +1  H100")
    screen.type("?")
    screen.see("Open the node's dashboard")
    screen.type("q")
    assert screen.finish() == 0
    assert not any(is_running(pid) for name in ("n1", "n2", "n10") for pid in ssh.pids(name))
    assert {row.host for row in Recording(tmp_path / "fleet.db")} == {"n1", "n2", "n10"}


def test_find_a_job_open_its_node_read_only_and_come_back(ssh, terminal):
    ssh.node("n1", gpu(0, command="python train.py", user="ann"), gpu(1, command="vllm", user="bob"))
    ssh.node("n2", gpu(0, command="python train.py", user="bob", job="slurm:77"), gpu(1, command="other"))
    ssh.host("n3", FOR_EVER)
    screen = terminal(None, "--ssh", "n[1-3]", *FAST)
    screen.see(r"4 GPUs[\s\S]*n3 +connecting")
    for query, found in (("bob", ["n1", "n2"]), ("nobody", []), ("slurm:77", ["n2"]), ("TRAIN bob", ["n2"])):
        screen.type(f"/\x15{query}\r")
        screen.see(f"Find: {query}")
        assert names(screen) == found

    screen.type("\r")
    screen.see(r"gputop  n2 [\s\S]*1 of 2 processes[\s\S]*bob +7100 .*python train\.py")
    screen.see(r"busy +90% +·*[▁-█]")
    for key in "LcK":
        screen.type(key)
        screen.see("Remote nodes are read-only")
        screen.type("]")
        screen.see("Charts show")
    screen.type("\x1b")
    screen.see(r"3 nodes[\s\S]*1 of 1 found")
    screen.type("\x1b")
    screen.see(r"n1 .*\n│▸ n2 .*\n│  n3 ")

    screen.type("\r")
    screen.see("2 processes")
    ssh.cut("n2")
    screen.see("Could not resolve hostname n2")
    screen.see_no("train.py")


def test_the_member_that_a_stalled_job_waits_for_is_pointed_at(ssh, terminal):
    def work(name, *states):
        ssh.node(
            name, *(gpu(n, s, None if s == "free" else "python", job="slurm:9") for n, s in enumerate(states))
        )

    for name in ("n1", "n2", "n3"):
        work(name, "busy", "busy")
    screen = terminal(None, "--ssh", "n[1-3]", "--ascii", *FAST)
    screen.see("6 GPUs")
    work("n1", "stalled", "stalled")
    work("n2", "stalled", "stalled")
    work("n3", "stalled", "free")
    screen.see("n3 GPU 1 is idle, with 5 GPUs stalled in slurm:9")
    screen.see(r"> n3 +S f .* < GPU 1 is idle")
    assert screen.screen().isascii()
    ssh.cut("n3")
    screen.see("n3 is down, with 4 GPUs stalled in slurm:9")
    screen.type("/slurm:9")
    screen.see(r"1 of 3 found[\s\S]*> n3 +down")


def test_one_users_view_keeps_every_gpu_and_the_mouse_selects(ssh, terminal):
    ssh.node("n1", gpu(0, command="secret", user="ann"))
    ssh.node("n2", gpu(0, command="mine", user="bob"))
    screen = terminal(None, "--ssh", "n1,n2", "--user", "bob", "--mouse")
    screen.see(r"2 GPUs  0 free[\s\S]*bob mine")
    assert "secret" not in screen.screen()
    screen.type("\x1b[<0;5;5M\x1b[<0;5;5m")
    screen.see("▸ n2")


def test_kill_9_ends_a_client_that_never_notices_a_broken_pipe(ssh, terminal):
    ssh.host("n1", FOR_EVER)
    ssh.node("n2")
    screen = terminal(None, "--ssh", "n1,n2")
    screen.see("1 GPU")
    family = screen.family()
    assert eventually(lambda: ssh.pids("n1"))[0] in [process.pid for process in family]
    os.kill(screen.pid, signal.SIGKILL)
    eventually(lambda: not any(is_running(process.pid) for process in family))


def test_a_bad_host_name_starts_nothing(ssh):
    result = gputop(None, "status", "--ssh=good,-oProxyCommand=true")
    assert (result.returncode, ssh.pids("good")) == (2, [])
    assert "is not a host name" in result.stderr
