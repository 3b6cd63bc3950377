"""A process's Slurm job, from made-up /proc entries."""

import os

import pytest

from gputop.sources.local.proc import procfs, slurm
from gputop.sources.local.proc.grouping import job_evidence
from gputop.sources.local.proc.identity import describe
from gputop.sources.local.proc.nodes import ProcessNode
from gputop.sources.local.proc.programs import recognise

SCOPE = "/system.slice/slurmstepd.scope"
STEP = f"{SCOPE}/sEKNKTV3WPV500/step_batch"
TASK = f"0::{STEP}/user/task_0"


def node(pid, command, cgroups="0::/", parent=None, uid=1000, **variables):
    """Without variables it is another user's, whose environment cannot be read."""
    environment = {name.encode(): value.encode() for name, value in variables.items()} or None
    program, stat = recognise(command.split(), command), procfs.stat(os.getpid())
    return ProcessNode(pid, stat, uid, command, program, cgroups.encode(), environment, False, parent)


DAEMON = node(10, "slurmstepd: [50.batch]", f"0::{STEP}/slurm", uid=0)


def test_one_batch_job_is_one_job_under_a_sluid():
    script = node(11, "/bin/sh slurm_script", TASK, DAEMON)
    first, second = (node(pid, "python a.py", TASK, script) for pid in (12, 13))
    orphan = node(14, "python b.py", TASK)
    other = node(15, "python a.py", TASK.replace("500", "600"))
    assert len({job_evidence(one).key for one in (first, second, orphan)}) == 1
    assert job_evidence(other).key != job_evidence(first).key
    assert (describe(first)["job"], describe(first)["slurm_id"]) == ("slurm:50", None)


def test_an_orphans_daemon_is_found_in_its_cgroup(tmp_path, monkeypatch, machine):
    folder = tmp_path / STEP.lstrip("/") / "slurm"
    folder.mkdir(parents=True)
    (folder / "cgroup.procs").write_text(f"{machine('h100').spawn('slurmstepd: [50.batch]')}\n")
    monkeypatch.setattr(slurm, "CGROUPS", str(tmp_path))
    assert describe(node(14, "python b.py", TASK))["job"] == "slurm:50"


def test_only_roots_process_counts_as_the_daemon():
    assert describe(node(12, "python a.py", parent=node(10, "slurmstepd: [50.batch]")))["job"] is None


@pytest.mark.parametrize(
    ("variables", "slurm_id"),
    [
        ({"SLURM_JOB_ID": "50"}, "50"),
        ({"SLURM_JOB_ID": "50", "SLURM_ARRAY_JOB_ID": "50", "SLURM_ARRAY_TASK_ID": "8"}, "50_8"),
        ({"SLURM_JOB_ID": "50", "SLURM_HET_SIZE": "2"}, None),
        ({"SLURM_JOB_ID": "7"}, None),
    ],
)
def test_the_environment_names_only_the_job_that_the_process_is_in(variables, slurm_id):
    facts = describe(node(12, "python a.py", TASK, DAEMON, **variables))
    assert (facts["job"], facts["slurm_id"]) == ("slurm:50", slurm_id)
