"""gputop under a real Slurm, with the snippets of the manual as they stand there."""

import json
import os
import re
import shlex
import shutil

import pytest

from tests.helpers import PATIENCE_S, eventually
from tests.rig import ALL, GPUTOP, Rig, Terminal
from tests.rig.machine import GPU_IS_LOST
from tests.slurm.cluster import PROGRAMS, Cluster, snippet
from tests.sshd import Lab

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
DOCUMENTED = ("sleep 600", "#SBATCH", "--ntasks", "--gpu visible", "Epilog=", "--after-job", "--fail-on")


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
        rig.set(ALL, may_write=0)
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


def dashboard(cluster, line="exec gputop", user="ben", size=(120, 30)):
    return Terminal(cluster.command(f"TERM=xterm-256color LANG=C.UTF-8 {line}", user), os.environ, *size)


def test_an_idle_allocation_is_shown_and_left_to_its_job(cluster):
    cluster.run(snippet("sleep 600"), "ana")
    gpus = cluster.gpus_once(lambda gpus: gpus[3]["allocation"])
    job, start = cluster.run("SLURM_TIME_FORMAT=%s squeue -ho '%i %S'").stdout.split()
    assert [gpu["state"] for gpu in gpus] == ["free", "free", "free", "allocated"]
    assert gpus[3]["allocation"] == {"job": job, "user": "ana", "since": int(start)}
    assert cluster.see("gputop status --check", f"ana's job {job} runs nothing").returncode == 0
    assert cluster.see("gputop pick --count 4 --memory 1G", f"3 allocated to ana's job {job}").returncode == 1
    for change in ("lock --clock 900 --keep", "unlock"):
        refused = cluster.run(f"gputop {change} --sudo --gpu 3", "ben", check=False)
        assert refused.returncode == 1 and f"Slurm has given GPU 3 to ana's job {job}" in refused.stderr
    cluster.run("gputop lock --sudo --gpu 3 --clock 900 -- true", "ana")
    assert cluster.run(f"SLURM_JOB_ID={job} gputop pick --gpu 3 --index", "ana").stdout == "3\n"
    with dashboard(cluster, "exec gputop --record idle.db --interval 0.25", size=(80, 24)) as screen:
        screen.see(rf"(?s)3 +allocated ≥\d+s +0% +ana {job} .*Nothing is using a GPU")
        screen.type("3g")
        screen.see(rf"Allocated to +ana's job {job}, began \d")
        screen.type("\x1b")
        screen.see_no("Allocated to")
        screen.type("L")
        screen.see(rf"(?s)Slurm has given GPU 3 to ana's job {job}.*Type yes")
        screen.type("\x1b")
        screen.see_no("Type yes")
        screen.type("q")
        screen.finish()
    (row,) = json.loads(cluster.run(f"gputop report idle.db --job {job} --json").stdout)["usage"]
    assert (row["user"], row["job"], list(row["seconds_by_state"])) == ("ana", job, ["allocated"])
    cluster.run(f"scancel {job}")
    cluster.gpus_once(lambda gpus: gpus[3]["state"] == "free")


def submit_array(cluster, name="sweep"):
    """Two tasks that work on GPUs 3 and 2. Gives the array's number, and the GPUs once both are named."""
    work = "exec python3 job.py --gpu $((3 - SLURM_JOB_GPUS)) --work 600"
    array = cluster.submit(work, f"--gres=gpu:1 --array=7-8 --job-name='{name}'")
    return array, cluster.gpus_once(
        lambda gpus: sum(bool(one["slurm_id"]) for gpu in gpus for one in gpu["processes"]) == 2
    )


def test_an_arrays_tasks_have_the_ids_that_cancel_only_them(cluster):
    array, gpus = submit_array(cluster, "sweep\n     Nodes=gpu1 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n")
    tasks = {process["slurm_id"]: process for gpu in gpus for process in gpu["processes"]}
    assert [gpu["allocation"] and gpu["allocation"]["job"] for gpu in gpus] == [
        gpu["processes"][0]["slurm_id"] if gpu["processes"] else None for gpu in gpus
    ]
    first, last = tasks[f"{array}_7"], tasks[f"{array}_8"]
    assert (last["job"], last["user"], last["job_name"][:5]) == (f"slurm:{array}", "ana", "sweep")
    assert first["job_key"] != last["job_key"]
    cluster.see("gputop ps", f" ana +{array}_8 ")
    with dashboard(cluster, "exec gputop --record array.db --interval 0.25") as screen:
        screen.see(rf"{last['pid']} +ana +{array}_8 ")
        screen.type(f"/{array}_8\r")
        screen.see("1 of 2 processes")
        screen.type("\x1b[B\r")
        screen.see(rf"Slurm job {array}_8 \(sweep")
        screen.read(1)
        screen.type("q")
        screen.finish()
    rows = json.loads(cluster.run(f"gputop report array.db --job {array} --json").stdout)["usage"]
    assert sorted(row["job"] for row in rows) == sorted(tasks)
    cluster.run(f"scancel {last['slurm_id']}", "ana")
    eventually(lambda: cluster.run("squeue -ho %i").stdout == f"{array}_7\n")


def test_allocations_and_ids_reach_metrics_and_a_fleet_over_ssh(cluster, cleanup):
    array, _ = submit_array(cluster)
    idle = cluster.submit("sleep 600", user="ben")
    cluster.wait_until_running(3)
    cleanup.enter_context(dashboard(cluster, "exec gputop serve"))
    scrape = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:19400/metrics').read().decode())"
    page = cluster.see(f'python3 -c "{scrape}"', "allocation_info{").stdout
    assert re.search(rf'gputop_gpu_allocation_info{{gpu="1".*slurm_id="{idle}",user="ben".*}} 1', page)
    assert re.search(r'gputop_gpu_state{gpu="1".*state="allocated".*} 1', page)
    assert re.search(rf'gputop_gpu_processes{{.*job_id="slurm:{array}".*slurm_id="{array}_8"', page)

    lab = cleanup.enter_context(Lab())
    lab.node("gpu1", cluster.rig)
    remote = shlex.join([*cluster.command('exec gputop "$@"', "ben"), "gputop"])
    fleet = [GPUTOP, "--ssh", "gpu1,off", "--remote-command", remote]
    screen = cleanup.enter_context(Terminal(fleet, os.environ | {"PATH": lab.path}, 160, 30))
    screen.see(rf"gpu1 +f a b b +1 .*ana {array}_[78], ana {array}_[78], ben {idle} idle ≥?\d+s")
    screen.type("/ben\r")
    screen.see("1 of 1 found")
    screen.type("\r")
    screen.see(rf"(?s)1 +allocated \S+ +ben {idle} .* ana +{array}_8 ")


def test_the_dashboard_in_a_job_locks_another_gpu_only_after_a_typed_yes(cluster):
    line = "exec srun --gres=gpu:1 --pty env -u CUDA_VISIBLE_DEVICES gputop --interval 0.25"
    with dashboard(cluster, line, "ana") as screen:
        screen.see("3 +allocated")
        screen.type("1L")
        screen.see(r"(?s)GPU 1 is not known to belong to Slurm job.* 3\..*Type yes")
        screen.type("\x1b")
        screen.see_no("Type yes")
        screen.type("3L")
        assert "Type yes" not in screen.see(r"(?s).*MHz\?.*")[0]
        screen.type("y\r")
        screen.see("It unlocks when you quit")
        assert [bool(gpu["lock"]) for gpu in cluster.gpus()] == [False, False, False, True]
        screen.type("q")
        screen.finish()


def test_each_signal_arrives_once_and_a_summary_survives_the_kill(cluster):
    def all_have(count):
        return all(len(signals(cluster, job)) >= count for job in (batch, picked))

    in_a_step = "gputop lock --sudo --gpu $((3 - SLURM_JOB_GPUS)) --clock 1410 -- python3 train.py"
    batch = cluster.submit(snippet("#SBATCH"), "")
    step = cluster.submit(f"trap : TERM; srun env -u CUDA_VISIBLE_DEVICES {in_a_step}")
    picked = cluster.submit("unset CUDA_VISIBLE_DEVICES; exec gputop pick -- python3 train.py")
    eventually(lambda: all("ready" in cluster.output(job) for job in (batch, step, picked)))
    cluster.see("pgrep --count --full 'witness_[p]rocess'", r"\A3\n")  # it starts after the command
    cluster.run(f"scancel --batch --signal=USR1 {batch} {picked}; scancel --signal=USR1 {step}")
    eventually(lambda: all_have(1) and signals(cluster, step))
    cluster.run(  # as on a node so loaded that the witnesses do not run for a second
        "late=$(pgrep --full 'witness_[p]rocess'); kill -STOP $late; "
        f"scancel --full --signal=USR2 {batch} {picked}; sleep 1; kill -CONT $late"
    )
    eventually(lambda: all_have(2))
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


def test_the_warning_before_the_time_limit_reaches_the_command(cluster):
    job = cluster.submit(snippet("#SBATCH"), "")
    eventually(lambda: "ready" in cluster.output(job))
    cluster.run(f"scontrol update JobId={job} TimeLimit=2")
    eventually(lambda: signals(cluster, job), seconds=30 + PATIENCE_S)  # Slurm looks at limits every 30 s
    assert signals(cluster, job) == ["SIGUSR1 gputop"]


def test_each_task_writes_its_own_summary(cluster):
    cluster.run(snippet("--ntasks"), "ben")
    names = sorted(path.name for path in cluster.home.glob("run-*-*.json"))
    job = names[0].split("-")[1]
    assert job.isdigit() and names == [f"run-{job}-0.json", f"run-{job}-1.json"]


def test_a_job_locks_its_own_gpu_and_unlocks_no_other(cluster):
    cluster.run("ln -sf /bin/true benchmark")
    # Here Slurm's CUDA_VISIBLE_DEVICES names another GPU than the one that it gave, until a prolog mends it.
    at_odds = cluster.run(snippet("--gpu visible"), "ana", check=False).stderr
    assert "Slurm gave GPU 3 to job" in at_odds and "--gpu visible" not in at_odds
    cluster.wait_until_empty()
    (cluster.home / "prolog").write_text("#!/bin/sh\necho export CUDA_VISIBLE_DEVICES=3\n")
    (cluster.home / "prolog").chmod(0o755)
    mended = cluster.run(f"SLURM_TASK_PROLOG=$PWD/prolog {snippet('--gpu visible')}", "ana")
    assert "GPU 3 is held at 1410" in mended.stderr
    cluster.wait_until_empty()
    line = "srun --gres=gpu:1 env -u CUDA_VISIBLE_DEVICES gputop unlock --sudo --gpu all"
    assert cluster.run(line, "ana").stdout == "GPU 3: its clocks are unlocked.\n"


def test_the_epilog_undoes_the_jobs_locks_and_leaves_roots_cap(cluster, cleanup):
    cleanup.callback(cluster.run, "gputop unlock --gpu all --force; gputop unlock")
    cluster.run("gputop lock --gpu all --power 500 --keep")
    cluster.run("gputop lock --sudo --gpu 0 --clock 1410 --power 300 --keep", "ana")
    cluster.run("gputop lock --sudo --gpu 1 --clock 1200 --keep", "ben")
    script = """unset CUDA_VISIBLE_DEVICES
        gputop lock --sudo --gpu 3 --clock 1410 --power 300 --keep
        exec gputop lock --sudo --gpu 2 --clock 900 -- python3 train.py"""
    job = cluster.submit(script, "--gres=gpu:3")
    eventually(lambda: "ready" in cluster.output(job))
    cluster.run("kill -STOP $(pgrep --full 'control/[p]rocess.py')")  # so only the epilog can restore GPU 2
    cluster.run(f"scancel --full --signal=KILL {job}")
    cluster.wait_until_empty()
    locks = [
        (gpu["lock"]["user"], gpu["lock"]["clock_max_mhz"], gpu["power_limit_w"]) for gpu in cluster.gpus()
    ]
    assert locks == [("ana", 1410, 300), ("ben", 1200, 500), ("root", None, 500), ("root", None, 500)]
    assert [cluster.rig.get(index, "lock_max") for index in range(4)] == [1410, 1200, 0, 0]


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
    assert "Slurm cannot be asked" in cluster.run("gputop status --check", "ben").stdout
    with dashboard(cluster, size=(80, 24)) as screen:
        screen.see("no answer from Slurm")
        screen.type("q")
        screen.finish()
    eventually(lambda: cluster.run("pgrep -x -r S scontrol", check=False).returncode)
