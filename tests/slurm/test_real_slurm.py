"""gputop under a real Slurm, with the snippets of docs/slurm.md as they stand there."""

import json
import os
import shutil
import time

import pytest

from tests.helpers import eventually
from tests.rig import ALL, Rig, Terminal
from tests.rig.machine import GPU_IS_LOST
from tests.slurm.cluster import PROGRAMS, Cluster, snippet, snippets

pytestmark = pytest.mark.system

# Prints who sent each signal. A second delivery comes from gputop, and may merge with the first otherwise.
TRAIN = """
import os, signal, sys
heard = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
if os.environ.get("SLURM_NTASKS") == "2":
    sys.exit()
print("ready", flush=True)
while True:
    info = signal.sigwaitinfo(heard)
    sender = "gputop" if info.si_pid == os.getppid() else "slurm"
    print(signal.Signals(info.si_signo).name, sender, flush=True)
"""
FORWARDING_S = 1  # longer than gputop takes to pass a signal on
DOCUMENTED = ("sleep 600", "#SBATCH", "srun", "Epilog=", "--after-job", "--fail-on")


@pytest.fixture(scope="module")
def running_cluster():
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("needs root, Slurm and munge")
    files = {
        "epilog": snippet("--after-job"),
        "health": snippet("--fail-on"),
        # So Slurm's GPU 0 is nvidia-smi's GPU 3, and none of the three ways to count agrees with another.
        "gres.conf": "Name=gpu File=/run/dev/nvidia[4-7]\n",
    }
    with Rig(*["h100"] * 4) as rig:
        rig.set(ALL, may_write=1)
        for index in range(4):
            rig.set(index, minor_shift=7 - 2 * index)
        with Cluster(rig, snippet("Epilog="), files) as cluster:
            (cluster.home / "train.py").write_text(TRAIN)
            yield cluster


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.run("scancel --full --signal=KILL --partition=gpu")
    running_cluster.wait_until_empty()
    for gpu in running_cluster.gpus("root"):  # the stand-in driver does not notice a death
        running_cluster.rig.load(gpu["index"], "idle")
        for process in gpu["processes"]:
            running_cluster.rig.process(gpu["index"], process["pid"], 0, kinds=0)


def signals(cluster, job):
    return [line for line in cluster.output(job).splitlines() if line.startswith("SIG")]


def test_every_snippet_is_run_here():
    assert sorted(map(snippet, DOCUMENTED)) == sorted(snippets())


def test_an_idle_allocation_is_shown_and_left_to_its_job(cluster):
    cluster.run(snippet("sleep 600"), "ana")
    cluster.wait_until_running()
    job = cluster.run("squeue -ho %i").stdout.strip()
    gpus = cluster.gpus()
    assert [gpu["state"] for gpu in gpus] == ["free", "free", "free", "allocated"]
    assert gpus[3]["allocation"] == {"job": job, "user": "ana", "since": pytest.approx(time.time(), abs=60)}
    assert f"ana's job {job} runs nothing" in cluster.run("gputop status --check", "ben").stdout
    refused = cluster.run("gputop pick --count 4 --memory 1G", "ben", check=False)
    assert refused.returncode == 1 and f"GPU 3 allocated to ana's job {job}" in refused.stderr
    assert cluster.run(f"SLURM_JOB_ID={job} gputop pick --gpu 3 --index", "ana").stdout == "3\n"
    with Terminal(cluster.command("exec gputop", "ben"), os.environ, 120, 30) as screen:
        screen.see(rf"3 +allocated.* ana {job}")
        screen.type("q")
        screen.finish()
    cluster.run("gputop record idle.db --interval 0.1 --duration 1")
    (row,) = json.loads(cluster.run(f"gputop report idle.db --job {job} --by job --json").stdout)["usage"]
    assert (row["user"], row["job"], list(row["seconds_by_state"])) == ("ana", job, ["allocated"])


def test_an_arrays_tasks_have_the_ids_that_cancel_only_them(cluster):
    name = "sweep\n     Nodes=gpu1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n"
    work = "exec python3 job.py --gpu $((3 - SLURM_JOB_GPUS)) --work 600"
    array = cluster.submit(work, f"--gres=gpu:1 --array=7-8 --job-name='{name}'")
    eventually(lambda: sum(len(gpu["processes"]) for gpu in cluster.gpus()) == 2)
    gpus = cluster.gpus("ben")
    tasks = {process["slurm_id"]: process for gpu in gpus for process in gpu["processes"]}
    assert [gpu["allocation"] and gpu["allocation"]["job"] for gpu in gpus] == [
        gpu["processes"][0]["slurm_id"] if gpu["processes"] else None for gpu in gpus
    ]
    first, last = tasks[f"{array}_7"], tasks[f"{array}_8"]
    assert (last["job"], last["user"], last["job_name"][:5]) == (f"slurm:{array}", "ana", "sweep")
    assert first["job_key"] != last["job_key"]
    assert f" {array}_8 " in cluster.run("gputop ps", "ben").stdout
    cluster.run(f"scancel {last['slurm_id']}", "ana")
    eventually(lambda: cluster.run("squeue -ho %i").stdout == f"{array}_7\n")


def test_each_signal_arrives_once_and_a_summary_survives_the_kill(cluster):
    in_a_step = "gputop lock --gpu $((3 - SLURM_JOB_GPUS)) --clock 1410 -- python3 train.py"
    batch = cluster.submit(snippet("#SBATCH"), "")
    step = cluster.submit(f"trap : TERM; srun env -u CUDA_VISIBLE_DEVICES {in_a_step}", user="root")
    picked = cluster.submit("unset CUDA_VISIBLE_DEVICES; exec gputop pick -- python3 train.py")
    eventually(lambda: all("ready" in cluster.output(job) for job in (batch, step, picked)))
    time.sleep(FORWARDING_S)  # gputop starts its witness after the command
    cluster.run(f"scancel --batch --signal=USR1 {batch} {picked}; scancel --signal=USR1 {step}")
    eventually(lambda: all(signals(cluster, job) for job in (batch, step, picked)))
    cluster.run(f"scancel --full --signal=USR2 {batch} {picked}")
    time.sleep(FORWARDING_S)
    assert [gpu["lock"]["status"] for gpu in cluster.gpus() if gpu["lock"]] == ["held"]
    cluster.run(f"scancel {batch} {step} {picked}")
    cluster.wait_until_empty()
    expected = ["SIGUSR1 gputop", "SIGUSR2 slurm", "SIGTERM slurm"]
    assert signals(cluster, batch) == signals(cluster, picked) == expected
    assert signals(cluster, step) == ["SIGUSR1 slurm", "SIGTERM slurm"]
    summary = json.loads((cluster.home / f"run-{batch}.json").read_text())
    assert summary["exit_status"] is None and summary["gpus"][0]["energy_j"] > 0
    assert "so far" in cluster.output(batch)
    assert not any(gpu["lock"] for gpu in cluster.gpus())


def test_each_task_writes_its_own_summary(cluster):
    cluster.run(snippet("srun"), "ben")
    names = sorted(path.name for path in cluster.home.glob("run-*-*.json"))
    job = names[0].split("-")[1]
    assert job.isdigit() and names == [f"run-{job}-0.json", f"run-{job}-1.json"]


def test_the_epilog_undoes_the_jobs_locks_and_leaves_roots_cap(cluster):
    def as_a_user(user, line):
        return cluster.run(f"SUDO_UID=$(id -u {user}) SUDO_USER={user} gputop lock {line} --keep")

    cluster.run("gputop lock --gpu all --power 500 --keep")
    job = cluster.submit("sleep 600", "--gres=gpu:2")
    cluster.wait_until_running()
    as_a_user("ana", "--gpu 0,3 --clock 1410 --power 300")
    as_a_user("ben", "--gpu 2 --clock 1200")
    cluster.run(f"scancel {job}")
    cluster.wait_until_empty()
    locks = [
        (gpu["lock"]["user"], gpu["lock"]["clock_max_mhz"], gpu["power_limit_w"]) for gpu in cluster.gpus()
    ]
    cluster.run("gputop unlock --gpu all --force; gputop unlock")
    assert locks == [("ana", 1410, 300), ("root", None, 500), ("ben", 1200, 500), ("root", None, 500)]


@pytest.mark.parametrize("trouble", ["lost", "missing"])
def test_the_health_check_drains_for_a_gpu_and_not_for_a_deadlock(cluster, cleanup, trouble):
    def state_after_a_check():
        """slurmd runs the check as it starts, before it registers."""
        cluster.restart_slurmd()
        return cluster.run("sinfo -ho '%T %E'").stdout

    rig = cluster.rig
    cleanup.callback(cluster.run, "scontrol update NodeName=gpu1 State=RESUME", check=False)
    cleanup.callback(rig.set, ALL, gpus=4)
    cleanup.callback(rig.heal)
    rig.load(0, "hung")
    rig.process(0, 1, 30_000, sm=99)
    assert cluster.gpus()[0]["state"] == "stalled"
    assert state_after_a_check() == "idle none\n"
    rig.fault(1, code=GPU_IS_LOST) if trouble == "lost" else rig.set(ALL, gpus=3)
    assert state_after_a_check() == "drained gputop: a GPU is lost or faulty\n"


def test_a_hung_controller_costs_only_the_allocations(cluster, cleanup):
    cluster.run("kill -STOP $(cat /run/slurmctld.pid)")
    cleanup.callback(cluster.run, "kill -CONT $(cat /run/slurmctld.pid)")
    assert [(gpu["state"], gpu["allocation"]) for gpu in cluster.gpus()] == [("free", None)] * 4
    eventually(lambda: cluster.run("pgrep -x -r S scontrol", check=False).returncode, seconds=3)
