"""A /proc that hides, blocks or numbers differently. Each test changes only namespaces of its own."""

import os
import subprocess

import pytest

from gputop.errors import GputopError

OWN_MOUNTS = ("unshare", "--mount")
OWN_PIDS = ("unshare", "--pid", "--kill-child", "--mount-proc")
SPAWN = "import subprocess; result = (job := subprocess.Popen([name, '600'], -1, 'sleep', **options)).pid"

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def _needs_namespaces():
    if subprocess.run([*OWN_PIDS, "true"], capture_output=True).returncode:
        pytest.skip("needs root, and the right to make namespaces")


def _mount(program, *arguments):
    program.run("import subprocess; subprocess.run(['mount', *arguments], check=True)", arguments=arguments)


def _block(program, path, tmp_path):
    """Opening a FIFO that has no writer waits for ever."""
    os.mkfifo(fifo := tmp_path / "fifo")
    _mount(program, "--bind", str(fifo), path)


def test_a_process_that_hidepid_hides_keeps_its_memory(machine, child):
    rig = machine("h100")
    rig.process(0, hidden := rig.spawn("secret"), 700)
    rig.process(0, own := rig.spawn("mine", uid=54321), 100)
    local = child(rig, OWN_MOUNTS)
    _mount(local, "-t", "proc", "-o", "hidepid=2,gid=12345", "proc", "/proc")
    local.run("os.setuid(54321)")
    local.start()
    assert local.process(own).user == "54321"
    process = local.process(hidden, until=bool)
    assert (process.memory_mib, process.command, process.user, process.foreign) == (700, None, None, False)
    with pytest.raises(GputopError, match="hidden"):
        local.run("source.signal(process, 0)", process=process)


def test_another_users_process_refuses_a_signal(machine, source):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn("job"), 700)
    local = source(rig)
    process = local.process(pid, until=lambda one: one.user == "root")
    local.run("os.setuid(54321)")
    assert local.get("source.details(process)", process=process).variables is None
    with pytest.raises(GputopError, match=r"no permission.*Ask root"):
        local.run("source.signal(process, 15)")


def test_a_proc_read_that_blocks_costs_one_command_line(machine, child, tmp_path):
    rig = machine("h100")
    rig.process(0, stuck := rig.spawn("stuck"), 700)
    rig.process(0, other := rig.spawn("other"), 100)
    local = child(rig, OWN_MOUNTS)
    _block(local, f"/proc/{stuck}/cmdline", tmp_path)
    assert local.start().gpus()[0].memory_used_mib == 800
    assert local.process(other).command == "other"
    assert local.process(stuck).command == "cat"


def test_a_user_lookup_that_blocks_costs_one_user_name(machine, child, tmp_path):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn("job"), 700)
    local = child(rig, OWN_MOUNTS)
    _block(local, "/etc/passwd", tmp_path)
    process = local.start().process(pid)
    assert (process.command, process.user, process.memory_mib) == ("job", "0", 700)


def test_a_reused_pid_is_another_process(machine, child):
    rig = machine("h100")
    local = child(rig, OWN_PIDS).start()
    rig.process(0, pid := local.run(SPAWN, name="first", options={}), 100)
    first = local.process(pid)
    local.run("import time; time.sleep(0.02); job.kill(); job.wait()")
    local.run("with open('/proc/sys/kernel/ns_last_pid', 'w') as file: file.write(str(job.pid - 1))")
    assert local.run(SPAWN, name="second") == pid

    with pytest.raises(GputopError, match="has ended"):
        local.run("source.signal(process, 9)", process=first)
    assert local.process(pid, until=lambda one: one.command == "second 600").start_time > first.start_time
    assert local.get("job.poll()") is None


def test_a_missing_pid_casts_doubt_on_those_that_happen_to_exist(machine, child):
    rig = machine("container")
    local = child(rig, OWN_PIDS)
    rig.process(0, pid := local.run(SPAWN, name="bystander", options={}), 100)
    assert local.start().process(pid, until=lambda one: one.foreign).command is None


def test_in_a_container_only_a_process_with_the_gpu_open_is_named(machine, child):
    rig = machine("h100")
    local = child(rig, OWN_PIDS)
    _mount(local, "-t", "tmpfs", "tmpfs", "/dev")
    local.run("device = open('/dev/nvidiactl', 'w')")  # as the real library does
    rig.process(0, bystander := local.run(SPAWN, name="bystander", options={}), 100)
    rig.process(
        0, user := local.run(SPAWN, name="user", options={"pass_fds": [local.get("device.fileno()")]}), 100
    )
    assert local.start().process(bystander, until=lambda one: one.foreign).command is None
    assert local.process(user).command == "user 600"
    rig.process(0, bystander, 0, kinds=0)
    rig.process(0, ended := 4_100_000, 100)  # that process shows that the driver uses our PIDs
    assert not local.process(ended, until=bool).foreign
