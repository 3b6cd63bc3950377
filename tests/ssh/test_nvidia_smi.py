"""Hosts without gputop. The real shell loop runs, with the real ps and a stand-in for nvidia-smi."""

import getpass
import itertools
import json
import shutil
import subprocess

import psutil
import pytest

from gputop.analysis.analyser import Analyser
from gputop.sources.ssh import host
from gputop.sources.ssh.nvidia_smi import loop_command
from tests.helpers import eventually, gputop
from tests.logs.tables import ShownGpu, table
from tests.ssh.stand_in import first

QUERY = (
    "index, uuid, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], memory.free [MiB], "
    "power.draw [W], clocks.current.sm [MHz], clocks_event_reasons.active\n"
    "0, GPU-a, NVIDIA L4, 97 %, 5300 MiB, 23034 MiB, 17300 MiB, 70.25 W, 2040 MHz, 0x0000000000000004\n"
    "1, GPU-b, NVIDIA L4, 0 %, 1 MiB, 23034 MiB, 22599 MiB, 16.50 W, 210 MHz, 0x0000000000000001\n"
)
NVIDIA_SMI = """#!/bin/sh
cd "$(dirname "$0")"
while [ -e hang ]; do sleep 0.05; done
case "$1" in --query-gpu=*) cat query;; *) cat table;; esac
"""


class BareHost:
    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid
        folder.mkdir()
        (folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (folder / "nvidia-smi").chmod(0o755)
        self.path = f"{folder}:/usr/bin:/bin"
        processes = [(0, pid, "C", "sleep", "5200MiB"), (0, 4_194_305, "G", "...org/Xorg", "90MiB")]
        self.table = table(ShownGpu("97%", "5300MiB / 23034MiB"), ShownGpu("0%"), processes=processes)
        self.prints(QUERY, self.table)

    def prints(self, query, table):
        for name, text in (("query", query), ("table", table)):
            (self.folder / "draft").write_text(text)
            (self.folder / "draft").rename(self.folder / name)


@pytest.fixture
def bare(tmp_path, cleanup):
    if not shutil.which("ps", path="/usr/bin:/bin"):
        pytest.skip("needs ps")
    job = cleanup.enter_context(subprocess.Popen(["python train.py --é", "600"], executable="sleep"))
    cleanup.callback(job.kill)
    return BareHost(tmp_path / "bare", job.pid)


@pytest.fixture
def stream(ssh, watch, bare):
    ssh.host("a", f'PATH={bare.path}; printf "Welcome"; exec sh -c "$3"')
    return watch("a", remote_command="/nowhere/gputop")


def test_it_reads_gpus_and_their_owners_and_never_counts_as_down(stream, bare):
    row = Analyser().add(next(stream))
    assert (row.host, row.error, row.read_by, row.driver) == ("a", None, "nvidia-smi", "590.48.01")
    busy, free = row.gpus
    assert (busy.uuid, busy.power_w, busy.clock_mhz, busy.temperature_c) == ("GPU-a", 70.25, 2040, 50)
    assert (busy.throttle_reasons, busy.memory_reserved_mib) == (("power_limit",), 434)
    assert (busy.state, free.state, busy.sm_activity, row.cpu_percent) == ("busy", "free", None, None)
    job, gone = busy.processes
    assert (job.user, job.command, job.memory_mib) == (getpass.getuser(), "python train.py --é 600", 5200)
    assert job.start_time == pytest.approx(psutil.Process(bare.pid).create_time(), abs=2)
    assert (gone.user, gone.command, gone.kind) == (None, "...org/Xorg", "graphics")


def test_the_fleet_screen_says_so(ssh, bare, terminal):
    ssh.host("a", f'PATH={bare.path}; exec sh -c "$3"')
    screen = terminal(None, "--ssh", "a", "--remote-command", "/nowhere/gputop", size=(140, 30))
    screen.see(r"a +b f +1 .* \[nvidia-smi\] \w+ python train\.py")
    screen.type("\r")
    screen.see(r"gputop  a .* on nvidia-smi[\s\S]*5200 .*python train\.py --é 600")


def test_the_table_serves_alone_when_the_driver_refuses_the_query(stream, bare):
    bare.prints('Field "fan.speed" is not a valid field to query.\n', bare.table)
    gpu = next(stream).gpus[0]
    assert (gpu.utilization, gpu.clock_mhz, len(gpu.processes)) == (97, None, 2)


def test_a_lost_gpu_and_then_a_failed_driver(stream, bare):
    next(stream)
    lost = "Unable to determine the device handle for GPU1: 0000:02:00.0: Unknown Error\n"
    bare.prints(lost + QUERY[: QUERY.index("1, GPU-b")], lost + table(ShownGpu()))
    row = Analyser().add(first(stream, lambda row: row.gpus[1].error))
    assert (row.gpus[1].state, row.gpus[1].uuid, row.gpus[0].error) == ("lost", "GPU-b", None)
    bare.prints(*["Failed to initialize NVML: Driver/library version mismatch\n"] * 2)
    row = first(stream, lambda row: row.error)
    assert ("version mismatch" in row.error, row.gpus) == (True, ())


def test_a_hung_nvidia_smi_is_stale_and_is_not_started_again(stream, bare, ssh, monkeypatch, cleanup):
    monkeypatch.setattr(host, "SILENT_S", 0.2)
    next(stream)
    (bare.folder / "hang").touch()
    cleanup.callback((bare.folder / "hang").unlink, missing_ok=True)
    assert first(stream, lambda row: row.error).error_kind == "stale"
    (bare.folder / "hang").unlink()
    assert first(stream, lambda row: row.gpus)
    assert len(ssh.pids("a")) == 2  # one to look for gputop, and the loop


@pytest.mark.parametrize("shell", [shell for shell in ("sh", "bash", "tcsh", "fish") if shutil.which(shell)])
def test_the_loop_survives_any_login_shell_and_ends_with_its_connection(bare, shell):
    command = loop_command(0.05)
    assert not set(command.removeprefix("exec sh -c '").removesuffix("'")) & set("'\\!\n")
    login = [shutil.which(shell), "-c", command]
    with subprocess.Popen(
        login, env={"PATH": bare.path, "HOME": bare.folder}, stdout=subprocess.PIPE
    ) as loop:
        assert any(line.startswith(b"gputop-ps") for line in itertools.islice(loop.stdout, 50))
        loop.stdout.close()
        eventually(lambda: loop.poll() is not None)


@pytest.mark.system
def test_a_mixed_fleet_through_real_servers_from_a_file_of_hosts(lab, bare, machine, tmp_path):
    lab.node("full", machine("h100"))
    node = lab.node("bare", machine("h100"), path=bare.path)
    (tmp_path / "hosts").write_text("full\nbare\n")
    done = gputop(None, "status", "--check", "--json", "--ssh", f"@{tmp_path}/hosts")
    rows = {row["host"]: row for row in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, rows["full"]["read_by"], rows["bare"]["read_by"]) == (0, None, "nvidia-smi")
    assert rows["bare"]["gpus"][0]["processes"][0]["user"] == getpass.getuser()
    assert "on nvidia-smi" in gputop(None, "status", "--ssh", "bare").stdout
    eventually(lambda: not node.programs())
