"""Which processes are one job."""

import subprocess
import sys

import psutil
import pytest

from gputop.sources.local.proc.identity import describe, job_members
from gputop.sources.local.proc.nodes import ProcessNodes
from tests import real_jobs
from tests.helpers import eventually
from tests.local.lookalikes import grouped, node

TRAIN, KERNEL = "python train.py", "python -m ipykernel_launcher -f k.json"
SPAWNED = "python -c 'from multiprocessing.spawn import spawn_main'"
RENDEZVOUS = dict(MASTER_ADDR="localhost", MASTER_PORT=29500, WORLD_SIZE=2)
DOCKER = f"0::/docker/{'ab' * 32}"


def twice(parent, command=TRAIN, **options):
    return node(command, parent, **options), node(command, parent, **options)


@pytest.mark.parametrize("parent", ["-bash", "bash sweep.sh", "tmux: server", "python sweep.py", "raylet"])
def test_a_shared_parent_or_container_is_not_enough(parent):
    assert grouped(*twice(node(parent, cgroup=DOCKER), cgroup=DOCKER)) == "ab"


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("torchrun train.py", TRAIN),
        ("mpirun -n 2 a.out", "a.out"),
        ("vllm serve phi", "VLLM::Worker_TP0"),
        ("VLLM::EngineCore", "VLLM::Worker_TP0"),
        ("ollama serve", "ollama runner"),
        (TRAIN, SPAWNED),
    ],
)
def test_a_launcher_or_a_server_makes_one_job_and_its_twin_another(parent, child):
    one, other = twice(node("-bash"), parent)
    assert grouped(*twice(one, child, **RENDEZVOUS), node(child, other, **RENDEZVOUS)) == "aab"


@pytest.mark.parametrize(
    ("parent", "variables", "expected"),
    [
        ("torchrun train.py", dict(RANK=5, LOCAL_RANK=1, LOCAL_WORLD_SIZE=4), (1, 4)),
        (
            "orted",
            {f"OMPI_COMM_WORLD_{n}": v for n, v in dict(RANK=5, LOCAL_RANK=1, LOCAL_SIZE=4).items()},
            (1, 4),
        ),
        ("torchrun train.py", dict(RANK=5, LOCAL_RANK=4, LOCAL_WORLD_SIZE=4), (None, None)),
        ("-bash", dict(RANK=5, LOCAL_RANK=1, LOCAL_WORLD_SIZE=4), (None, None)),
    ],
)
def test_only_a_launcher_says_how_many_ranks_a_host_has(parent, variables, expected):
    facts = describe(node(TRAIN, node(parent), **variables))
    assert (facts["local_rank"], facts["local_world_size"]) == expected


def test_orphaned_workers_are_not_one_job_for_being_handed_to_one_parent():
    assert grouped(*twice(node("/lib/systemd/systemd --user"), SPAWNED)) == "ab"


def test_a_gpu_process_takes_in_its_children_unless_it_is_a_desktop_or_opens_a_shell():
    parent = node(TRAIN)
    child = node("python eval.py", node("sh -c 'python eval.py'", parent))
    assert grouped(parent, child, node(TRAIN, node("bash", parent)), node(TRAIN, parent, uid=7)) == "aabc"
    desktop = node("/usr/bin/gnome-shell")
    assert grouped(desktop, *twice(desktop, "blender")) == "abc"


def test_ranks_that_were_started_by_hand_meet_at_their_rendezvous():
    shell = node("-bash")
    first, second, repeat = (node(TRAIN, shell, RANK=rank, **RENDEZVOUS) for rank in (0, 1, 0))
    elsewhere = node(TRAIN, shell, RANK=1, **RENDEZVOUS | {"MASTER_PORT": 29501})
    assert grouped(first, second, elsewhere, node(TRAIN, uid=7, RANK=1, **RENDEZVOUS)) == "aabc"
    assert grouped(first, repeat) == "ab"
    agents = twice(shell, "torchrun --nnodes 2 train.py")
    assert (
        grouped(*(node(TRAIN, agents[n], RANK=n, LOCAL_WORLD_SIZE=1, **RENDEZVOUS) for n in (0, 1))) == "aa"
    )
    assert grouped(first, node(TRAIN, node("bash", RANK=1, **RENDEZVOUS))) == "ab"  # typed in a pod


def test_a_slurm_batch_job_is_one_job_but_for_what_a_person_starts_in_it():
    script = node("/bin/bash /var/spool/slurmd/job41/slurm_script", SLURM_JOB_ID=41, ENVIRONMENT="BATCH")
    step = node(
        TRAIN, node("slurmstepd: [41.0]", uid=0), SLURM_JOB_ID=41, SLURM_STEP_ID=0, ENVIRONMENT="BATCH"
    )
    assert grouped(*twice(script), step, node(TRAIN, SLURM_JOB_ID=42)) == "aaab"
    jupyter = node("python /bin/jupyter-lab", script)
    kernel, other = twice(jupyter, KERNEL)
    typed = twice(node("/bin/bash --rcfile rc -l", jupyter))
    assert grouped(node(TRAIN, script), kernel, node(KERNEL, kernel), other, *typed) == "abbcde"


def test_in_an_interactive_allocation_only_a_step_is_a_job():
    def task(step):
        return node(TRAIN, cgroup=f"0::/system.slice/slurmstepd.scope/job_7/step_{step}/user", hidden=True)

    assert grouped(*map(task, (1, 1, 2, "extern", "extern", "interactive", "batch", "batch"))) == "aabcdeff"
    assert grouped(*twice(None, SLURM_JOB_ID=7, SLURM_STEP_ID=0, SLURM_PTY_PORT=4)) == "ab"  # left by nohup


def test_two_identical_commands_started_from_one_shell_are_two_jobs(machine, source, cleanup):
    shell = real_jobs.start(cleanup, ["bash", "--norc"], stdin=subprocess.PIPE, env={"SLURM_JOB_ID": "7"})
    cleanup.callback(shell.stdin.close)
    shell.stdin.write(b"/bin/sleep 600 & /bin/sleep 600 &\n")
    shell.stdin.flush()
    eventually(lambda: [one.name() for one in psutil.Process(shell.pid).children()] == ["sleep"] * 2)
    rig, pids = machine("h100"), [one.pid for one in psutil.Process(shell.pid).children()]
    for pid in pids:
        rig.process(0, pid, 100)
    local = source(rig)
    one, other = (local.process(pid, until=lambda process: process.job_key) for pid in pids)
    assert (one.command, one.job, one.parent_pid) == (other.command, "slurm:7", shell.pid)
    assert one.job_key != other.job_key
    assert [(member.process.pid, member.process.job_key) for member in job_members(one.pid)] == [
        (one.pid, one.job_key)
    ]


# Like a container's first process, it is handed the orphans beneath it. It runs a shell in a new session.
ADOPTER = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
batch = {"SLURM_JOB_ID": sys.argv[1], "ENVIRONMENT": "BATCH"}
subprocess.run(sys.argv[2:], env=batch, start_new_session=True)
sys.stdin.read()
"""
TWO_ORPHANS = "(/bin/sleep 600 &); (/bin/sleep 600 &)"


@pytest.mark.parametrize(
    ("slurm_job", "script", "expected"),
    [
        ("", f"set -m; {TWO_ORPHANS}", "abc"),  # job control, as at a prompt
        ("7", f"set -m; {TWO_ORPHANS}", "abc"),
        ("7", f"set -m; {TWO_ORPHANS}; read", "abc"),
        ("7", f"{TWO_ORPHANS}; read", "aaa"),  # a script that still runs
    ],
)
def test_an_orphan_is_of_the_script_that_started_it_and_never_of_what_adopts_it(
    cleanup, slurm_job, script, expected
):
    command = [sys.executable, "-c", ADOPTER, slurm_job, "/bin/bash", "-c", script]
    adopter = psutil.Process(real_jobs.start(cleanup, command, stdin=subprocess.PIPE).pid)

    def orphans():
        return [one for one in adopter.children() if one.name() == "sleep"]

    eventually(lambda: len(orphans()) == 2)
    assert grouped(*(ProcessNodes().get(one.pid) for one in (adopter, *orphans()))) == expected


def test_the_cpu_of_children_and_a_stop_are_seen(machine, source, cleanup):
    code = "import os, time\nif os.fork(): time.sleep(600)\nwhile True: pass"
    parent = real_jobs.start(cleanup, [sys.executable, "-c", code])
    (child,) = eventually(psutil.Process(parent.pid).children)
    rig = machine("h100")
    rig.process(0, parent.pid, 100)
    local = source(rig)
    process = local.process(
        parent.pid, until=lambda one: (one.tree_cpu_percent or 0) > (one.cpu_percent or 0)
    )
    assert (process.status, process.loaders) == ("sleeping", 0)
    child.suspend()
    assert [member.process.pid for member in job_members(child.pid, [parent.pid])] == sorted(
        [parent.pid, child.pid]
    )
    rig.process(0, child.pid, 100)
    assert local.process(child.pid, until=lambda one: one.status == "stopped").job_key == process.job_key
