"""The process lists, what /proc adds to them, and details and signals."""

import json
import os
import pwd
import signal
import subprocess
import sys

import psutil
import pytest

from gputop.codec import from_json, to_json
from gputop.errors import GputopError
from gputop.model import changed
from gputop.sources.local.proc.procfs import in_pid_namespace
from tests.helpers import eventually, gputop
from tests.rig.machine import COMPUTE, GRAPHICS, MPS, UNKNOWN


def test_a_process_has_one_row_whichever_lists_it_is_in(machine, source):
    rig = machine("rtx4090")
    kinds = {
        "compute": COMPUTE,
        "graphics": GRAPHICS,
        "compute+graphics": COMPUTE | GRAPHICS,
        "mps": MPS | COMPUTE,
    }
    local = source(rig)
    local.gpu()
    for name, bits in kinds.items():
        rig.process(0, rig.spawn(name), 100, sm=10 * (bits & COMPUTE), kinds=bits)
    gpu = local.gpu(until=lambda gpu: {process.command for process in gpu.processes} == set(kinds))
    rows = [
        (process.command, process.kind, process.memory_mib, process.sm_percent) for process in gpu.processes
    ]
    assert sorted(rows) == [(name, name, 100, 0 if name == "graphics" else 10) for name in sorted(kinds)]


def test_proc_gives_the_identity_cpu_and_ram(machine, source, cleanup):
    rig = machine("h100")
    code = "held = b'x' * 50 * 2**20\nwhile True: pass"
    spinner = cleanup.enter_context(
        subprocess.Popen([sys.executable, "-c", code], env={"SLURM_JOB_ID": "4101"})
    )
    cleanup.callback(spinner.kill)
    rig.process(0, spinner.pid, 100)
    process = source(rig).process(spinner.pid, until=lambda one: one.cpu_percent and one.ram_mib > 50)
    assert process.command == f"{sys.executable} -c {code}".replace("\n", " ")
    assert (process.user, process.foreign) == (pwd.getpwuid(os.getuid()).pw_name, False)
    assert process.start_time == pytest.approx(psutil.Process(spinner.pid).create_time(), abs=1.1)
    assert process.job.startswith("slurm:")
    assert process.ram_mib < 100


def test_commands_are_cleaned(machine, source):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn(b"head\x1b[31m\xff" + b"x" * 100_000 + b"tail"), 100)
    command = source(rig).process(pid, until=lambda one: one.command and "head" in one.command).command
    assert command.startswith("head?[31m?xxx") and command.endswith("xtail") and len(command) <= 4096


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
def test_a_user_with_no_name_is_a_number(machine, source):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn("stranger", uid=54321), 100)
    assert source(rig).process(pid).user == "54321"


def test_wsl_hides_memory_and_shares(machine, source):
    processes = source(machine("wsl")).gpu().processes
    assert [(process.memory_mib, process.sm_percent) for process in processes] == [(None, None)] * 3


def test_wide_records_do_not_scramble_the_list(machine, source):
    processes = source(machine("early535")).gpu().processes
    assert [process.memory_mib for process in processes] == [20000, 20001, 20002]


def test_a_list_that_fails_is_not_an_empty_one(machine, source):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceGetGraphicsRunningProcesses", UNKNOWN)
    local = source(rig)
    assert not local.gpu().processes_listed
    rig.heal()
    assert local.gpu().processes_listed


@pytest.mark.parametrize("pid", [0, 2**22 + 1])
def test_a_list_with_an_impossible_pid_is_not_complete(machine, source, pid):
    rig = machine("h100")
    rig.process(0, real := rig.spawn("job"), 100)
    rig.process(0, pid, 100)
    gpu = source(rig).gpu()
    assert ([process.pid for process in gpu.processes], gpu.processes_listed) == ([real], False)


def test_a_pid_from_another_namespace_gets_no_name_and_no_signal(machine, source):
    rig = machine("container")
    local = source(rig)
    local.run("from threading import *; (thread := Thread(target=Event().wait, daemon=True)).start()")
    rig.process(0, thread := local.get("thread.native_id"), 100)
    for pid in (4190001, thread):
        process = local.process(pid, until=lambda one: one.foreign)
        assert process.command is process.user is process.start_time is None
        with pytest.raises(GputopError, match="another PID namespace"):
            local.run("source.signal(process, 0)", process=process)


@pytest.mark.skipif(in_pid_namespace(), reason="in a container, a missing PID is doubted at once")
def test_a_listed_process_that_has_ended_says_so_and_is_not_taken_for_a_foreign_one(machine, source):
    rig = machine("h100")
    local = source(rig)
    local.gpu()
    (ended := subprocess.Popen(["true"])).wait()
    rig.process(0, ended.pid, 100)
    local.process(ended.pid, until=lambda one: one.status == "ended")
    for _ in range(3):
        process = local.process(ended.pid, until=bool)
        assert (process.memory_mib, process.status, process.foreign) == (100, "ended", False)


def test_a_jump_of_the_wall_clock_changes_no_identity_and_is_reported(machine, source):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn("job"), 700)
    local = source(rig)
    before = local.process(pid)
    local.run("import time; time.time = lambda real=time.time: real() - 7200")
    local.run("source.signal(process, 0)", process=before)
    assert local.start().process(pid).start_time == before.start_time
    assert from_json(to_json(local.get("source.sample()"))).clock_jump_s == -7200


def test_many_processes_are_all_measured_at_once_and_then_in_turn_with_the_preferred_first(machine, source):
    rig = machine("h100")
    pids = [rig.spawn(f"job-{n}") for n in range(200)]
    for pid in pids:
        rig.process(0, pid, 10)

    def measured_by_ps():
        rows = json.loads(gputop(rig, "ps", "--json").stdout)["processes"]
        return {row["pid"] for row in rows if row["cpu_percent"] is not None}

    eventually(lambda: measured_by_ps() == set(pids))

    local = source(rig)
    local.run("source.prefer(pids)", pids=pids[-20:])
    gpu = local.gpu(until=lambda gpu: all(process.cpu_percent is not None for process in gpu.processes))
    assert [process.command for process in gpu.processes] == [f"job-{n}" for n in range(200)]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        local.run("import time; time.sleep(2)")
        seen = {process.pid for process in local.gpu().processes if process.status == "stopped"}
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    assert set(pids[-20:]) <= seen and len(seen) <= 64


def test_churn_leaves_nothing_behind(machine, source):
    rig = machine("h100")
    local = source(rig)
    counts = []
    for wave in range(12):
        pids = range(4_100_000 + 100 * wave, 4_100_100 + 100 * wave)
        for kinds in (COMPUTE, 0):
            for pid in pids:
                rig.process(0, pid, 10, kinds=kinds)
            local.gpu(until=lambda gpu, kinds=kinds: len(gpu.processes) == 100 * kinds)
        counts.append(local.run("import gc; gc.collect(); result = sys.getallocatedblocks()"))
    assert counts[-1] - counts[2] < 450  # fewer than one block for every two processes


def test_details_sum_the_children_and_give_only_cuda_and_rank_variables(machine, source, cleanup, tmp_path):
    rig = machine("h100")
    variables = {"CUDA_VISIBLE_DEVICES": "0,1", "RANK": "3", "HF_TOKEN": "secret", "PATH": os.defpath}
    command = ["/bin/sh", "-c", "exec 3<&0; cat <&3 & cat <&3 & wait"]
    shell = cleanup.enter_context(
        subprocess.Popen(command, env=variables, cwd=tmp_path, stdin=subprocess.PIPE)
    )
    eventually(lambda: len(psutil.Process(shell.pid).children()) == 2)
    rig.process(0, shell.pid, 100)
    local = source(rig)
    process = local.process(shell.pid)
    details = local.get("source.details(process)", process=process)
    assert (details.command, details.directory, details.children) == (" ".join(command), str(tmp_path), 2)
    assert details.variables == (("CUDA_VISIBLE_DEVICES", "0,1"), ("RANK", "3"))
    assert [pid for pid, _ in details.parents] == [one.pid for one in psutil.Process(shell.pid).parents()]
    assert details.tree_ram_mib > process.ram_mib
    assert details.tree_cpu_percent < 50


def test_a_signal_reaches_only_the_process_that_was_listed(machine, source, cleanup):
    rig = machine("h100")
    target = cleanup.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    rig.process(0, target.pid, 100)
    local = source(rig)
    process = local.process(target.pid)
    predecessor = changed(process, start_time=process.start_time - 0.01)
    with pytest.raises(GputopError, match="has ended"):
        local.run("source.signal(process, 9)", process=predecessor)

    local.run("source.signal(process, 15)", process=process)
    assert target.wait() == -signal.SIGTERM
    for call in ("source.signal(process, 15)", "source.details(process)"):
        with pytest.raises(GputopError, match="has ended"):
            local.run(call)
    dead = local.process(target.pid)  # the driver has not noticed yet
    assert (dead.command, dead.start_time, dead.foreign) == ("cat", process.start_time, False)
