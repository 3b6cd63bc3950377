"""Allocations from made-up answers of Slurm's, in the forms that one real node cannot give."""

import json
import os

import pytest

from gputop.analysis.analyser import Analyser
from gputop.control.users import caller
from gputop.model import Allocation, Gpu, Snapshot
from gputop.sources.local.slurm import client, configuration, watch
from gputop.sources.local.slurm.client import SlurmClient, SlurmError
from gputop.sources.local.threads import ThreadGroup
from tests.helpers import PATIENCE_S, gputop
from tests.rig import GPUTOP

JOB = """\
JobId=50 ArrayJobId=41 ArrayTaskId=8 JobName=sweep
   JOB_GRES=gpu:h100:6
     Nodes=gpu[01-06] CPU_IDs=0-3 Mem=0 GRES=gpu:h100:1(IDX:0)
     Nodes=gpu[07,09] CPU_IDs=0-3 Mem=0 GRES=nic:1(IDX:0),gpu:a100:1(IDX:1),gpu:h100:2(IDX:3,5)
   Comment=mine
     Nodes=gpu07 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)
"""
SCONTROL = """#!/bin/sh
case "$*" in
  *aliases) echo gpu07;;
  *"node gpu07") printf '   CPUAlloc=4\\n   Gres=%s\\n   GresUsed=%s\\n' "$GRES" "$GRES_USED";;
  *"job 41_8") printf %s "$JOB";;
  *) echo "Node $4 not found"; exit 1;;
esac
"""
SQUEUE = """#!/bin/sh
[ "$SQUEUE_USERS" ] || echo "${4#--format=}" | sed 's/%A.*/50 41_8 1700000000 ana sweep/'
"""
ANAS = Allocation("41_8", "ana", 1_700_000_000)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A folder with slurm.conf and two scripts in the place of Slurm's commands."""
    for name, text in {"scontrol": SCONTROL, "squeue": SQUEUE, "slurm.conf": ""}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("SQUEUE_USERS", "me")
    monkeypatch.setenv("JOB", JOB)
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    return tmp_path


def test_a_job_on_several_nodes_has_this_nodes_gpus(slurm):
    assert SlurmClient().ask().allocations == dict.fromkeys([1, 3, 5], ANAS)


def test_a_hidden_job_holds_its_gpu_without_a_name(slurm, monkeypatch):
    monkeypatch.setenv("GRES_USED", "gpu:h100:3(IDX:1-2,5),shard:0(0/4)")
    assert SlurmClient().ask().allocations == {1: ANAS, 2: Allocation(), 3: ANAS, 5: ANAS}


@pytest.mark.parametrize("variable", [("GRES", "gpu:1g.10gb:7"), ("SLURMD_NODENAME", "login")])
def test_mig_and_a_host_outside_the_cluster_have_none(slurm, monkeypatch, variable):
    monkeypatch.setenv(*variable)
    assert SlurmClient().ask().allocations == {}


def test_a_round_has_a_deadline(slurm, monkeypatch):
    (slurm / "squeue").write_text("#!/bin/sh\nsleep 600\n")
    monkeypatch.setattr(client, "DEADLINE_S", 0.3)
    with pytest.raises(SlurmError, match="did not answer"):
        SlurmClient().ask()


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("Name=gpu File=/dev/nvidia[2-3,6] # File=/dev/nvidia0", [2, 3, 6]),
        (
            "NodeName=gpu[1-9] Name=gpu File=nvidia0\nnodename=gpu[06-08] name=gpu \\\n file=nvidia1",
            [1],
        ),
        ("Name=gpu File=/dev/nvidia1\nName=mps File=/dev/nvidia0", [1]),
        ("AutoDetect=nvml", [1, 0, 2]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-1]", [1, 0]),
        ("NodeName=gpu07 AutoDetect=off Name=gpu File=/dev/nvidia[0-1]\nAutoDetect=nvml", [0, 1]),
        ("Name=gpu File=/dev/dri/renderD128", []),
    ],
)
def test_slurm_counts_as_gres_conf_says(slurm, monkeypatch, text, order):
    (slurm / "gres.conf").write_text(text)
    for address, minor in (("0000:07:00.0", 1), ("0000:4e:00.0", 0), ("0000:b7:00.0", 2)):
        (slurm / address).mkdir()
        (slurm / address / "information").write_text(f"Model: \t\t H100\nDevice Minor: \t {minor}\n")
    monkeypatch.setattr(configuration, "_DRIVERS_GPUS", str(slurm))
    assert configuration.device_order("gpu07") == order


def test_status_and_pick_follow_the_allocation(slurm, machine):
    rig = machine("h100", "h100")
    checked = gputop(rig, "status", "--json", "--check")
    gpus = json.loads(checked.stdout)["gpus"]
    assert (checked.returncode, [gpu["state"] for gpu in gpus]) == (0, ["free", "allocated"])
    assert gpus[1]["allocation"] == {"job": "41_8", "user": "ana", "since": 1_700_000_000}
    refusal = gputop(rig, "pick", "--gpu", 1).stderr
    assert "allocated to ana's job 41_8" in refusal and "--memory" not in refusal  # that would not help
    assert json.loads(checked.stdout)["slurm_error"] is None
    assert gputop(rig, "pick", "--gpu", 1, "--index", SLURM_JOB_ID="50", SLURM_JOB_GPUS="1").stdout == "1\n"


def test_each_command_says_when_slurm_cannot_be_asked_and_nothing_is_run_without_slurm(slurm, machine):
    (slurm / "scontrol").write_text("#!/bin/sh\necho Unable to contact slurm controller >&2; exit 1\n")
    rig = machine("h100")
    picked = gputop(rig, "pick", "--index")
    assert picked.stdout == "0\n" and "Unable to contact" in picked.stderr
    checked = gputop(rig, "status", "--check")
    assert checked.returncode == 0 and picked.stderr.removeprefix("gputop: ") in checked.stdout
    assert "Unable to contact" in json.loads(gputop(rig, "status", "--json").stdout)["slurm_error"]
    assert gputop(rig, "pick", "--index", SLURM_CONF=os.devnull).stderr == ""


@pytest.mark.parametrize("command", ["lock", "run", "tune"])
def test_a_gpu_that_is_another_users_is_not_changed_unasked(slurm, machine, command):
    rig, setting = machine("h100", "h100"), () if command == "tune" else ("--power", 300)
    refused = gputop(rig, command, "--gpu", "all", *setting, "--", "true")
    assert refused.returncode and "Slurm has given GPU 1 to ana's job 41_8" in refused.stderr
    assert rig.writes() == []


def test_a_lock_goes_ahead_on_ones_own_gpu_with_force_and_without_slurm(slurm, machine):
    rig, lock = machine("h100", "h100"), ("lock", "--gpu", 1, "--clock", 1410)
    assert gputop(rig, *lock, "--force", "--", "true").returncode == 0
    (slurm / "squeue").write_text(SQUEUE.replace("ana", caller().name))
    assert gputop(rig, *lock, "--", "true").returncode == 0
    (slurm / "squeue").write_text("#!/bin/sh\nexit 1\n")
    blind = gputop(rig, *lock, "--", "true")
    assert blind.returncode == 0 and "Slurm cannot be asked" in blind.stderr


IN_A_JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0"}


@pytest.mark.parametrize(
    ("flags", "variables", "status", "cleared"),
    [
        (("all",), {}, 0, {0, 2}),
        (("1",), {}, 1, set()),
        (("all",), IN_A_JOB, 0, {0}),
        (("all",), {"SLURM_JOB_ID": "7"}, 0, {0, 2}),  # Slurm was not told of the job's GPUs
        (("all", "--force"), IN_A_JOB, 0, {0, 1, 2}),
        (("all",), IN_A_JOB | {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd"}, 0, {0, 1, 2}),
    ],
)
def test_unlock_clears_no_clocks_on_what_slurm_gave_to_others(
    slurm, machine, flags, variables, status, cleared
):
    rig = machine(*["h100"] * 3)
    done = gputop(rig, "unlock", "--gpu", *flags, **variables)
    assert (done.returncode, {write.gpu for write in rig.writes()}) == (status, cleared)
    assert done.stderr.count("--force") == (1 if status else 3 - len(cleared))


def test_what_a_prolog_kept_is_restored_on_any_gpu_but_no_clock_is_cleared_with_it(slurm, machine):
    rig, prolog = machine("h100", "h100"), IN_A_JOB | {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"}
    assert gputop(rig, "lock", "--gpu", 1, "--power", 300, "--keep", **prolog).returncode == 0
    assert gputop(rig, "unlock", "--gpu", 1, **IN_A_JOB).returncode == 0
    assert [write.what for write in rig.writes()] == ["limit", "limit"] and rig.get(1, "limit_w") == 700


def test_in_a_job_the_advice_leads_to_the_jobs_own_gpus(machine):
    rig, job = machine("h100", "h100"), IN_A_JOB | {"CUDA_VISIBLE_DEVICES": "0"}
    for which in ((), ("--gpu", 1)):
        advice = gputop(rig, "run", *which, "--clock", 1410, "--", "true", **job).stderr
        assert "--gpu visible" in advice and "unset" not in advice


def test_run_holds_a_power_limit_as_lock_does(machine):
    rig = machine("h100")
    done = gputop(rig, "run", "--gpu", 0, "--power", 300, "--", GPUTOP, "status")
    assert done.returncode == 0 and "/300 W" in done.stdout and rig.get(0, "limit_w") == 700


def analysed(*allocations):
    """An empty GPU's snapshots, a second apart from the time 1000."""
    analyser = Analyser()
    idle = dict(utilization=0, memory_used_mib=0, power_w=70, processes_listed=True)
    return [
        analyser.add(
            Snapshot("host", 1000 + second, second, 1, gpus=(Gpu(0, "GPU-0", allocation=one, **idle),))
        )
        for second, one in enumerate(allocations)
    ]


def test_the_idle_time_is_each_jobs_own():
    first, second = Allocation("1", "ana", 1001), Allocation("2", "ben", 1004)
    snapshots = analysed(None, None, first, first, second, second, None)
    spells = [(snapshot.gpus[0].state, snapshot.gpus[0].state_since - 1000) for snapshot in snapshots[1:]]
    assert spells == [("free", 0), *[("allocated", 2)] * 2, *[("allocated", 4)] * 2, ("free", 6)]


def test_a_late_first_answer_is_no_event():
    *_, last = analysed(None, Allocation("1", "ana", 500))
    assert (last.gpus[0].state, last.gpus[0].state_began_earlier, last.events) == ("allocated", True, ())


def test_in_a_job_file_names_take_its_number_and_the_tasks(machine, tmp_path):
    rig, job = machine("h100"), {"SLURM_JOB_ID": "50", "SLURM_PROCID": "3"}
    stem = tmp_path / "out" / "%j-%t"
    stem.parent.mkdir()
    gputop(rig, "run", "--output", f"{stem}.json", "--record", f"{stem}.db", "--", "true", **job)
    gputop(rig, "report", f"{stem}.db", "--csv", f"{stem}.csv", "--html", f"{stem}.html", **job)
    gputop(rig, "run", "--output", f"{stem}.json", "--", "true")
    names = {path.name for path in stem.parent.iterdir()}
    assert names == {"50-3.json", "50-3.db", "50-3.csv", "50-3.html", "%j-%t.json"}


def test_an_answer_that_is_too_old_gives_no_gpu_to_a_job(slurm, monkeypatch):
    threads = ThreadGroup()
    allocations = watch.AllocationWatch(threads, first_wait_s=PATIENCE_S)
    try:
        allocations.wait()
        (fresh,), _ = allocations.add_to((Gpu(1),))
        monkeypatch.setattr(watch, "BELIEVED_S", 0)
        (old,), _ = allocations.add_to((Gpu(1),))
    finally:
        threads.stop()
        allocations.close()
    assert (fresh.allocation, old.allocation) == (ANAS, None)
