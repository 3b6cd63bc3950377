"""Jobs and containers, from cgroup paths as each runtime writes them."""

import pytest

from gputop.sources.local.proc.jobs import job_and_container

ID = "3f2a9c81d07e" + "5b" * 26
POD = "8dbc5577-d0e2-4706-8787-57d52c03ddf2"
SYSTEMD_POD = (
    f"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{POD.replace('-', '_')}.slice"
)


@pytest.mark.parametrize(
    ("cgroups", "environment", "expected"),
    [
        ("0::/user.slice/user-1000.slice/session-3.scope", {}, (None, None)),
        ("0::/system.slice/docker.service", {}, (None, None)),
        ("5:cpu:/\n4:memory:/slurm/uid_1000/job_4101/step_0/task_0", {}, ("slurm:4101", None)),
        ("4:memory:/slurm_node17/uid_1000/job_4101/step_batch", {}, ("slurm:4101", None)),
        (
            "0::/system.slice/slurmstepd.scope/job_77/step_0/user/task_0",
            {b"SLURM_JOB_ID": b"1"},
            ("slurm:77", None),
        ),
        ("0::/system.slice/node17_slurmstepd.scope/job_77/step_0", {}, ("slurm:77", None)),
        ("0::/", {b"SLURM_JOB_ID": b"4101"}, ("slurm:4101", None)),
        ("0::/", {b"SLURM_JOB_ID": b"\x1b[2J"}, (None, None)),
        (f"12:pids:/docker/{ID}", {}, ("docker:3f2a9c81d07e", None)),
        (f"0::/system.slice/docker-{ID}.scope", {b"SLURM_JOB_ID": b"9"}, ("slurm:9", "docker:3f2a9c81d07e")),
        (f"0::/machine.slice/libpod-{ID}.scope/container", {}, ("podman:3f2a9c81d07e", None)),
        (f"0::/system.slice/nerdctl-{ID}.scope", {}, ("containerd:3f2a9c81d07e", None)),
        (
            f"{SYSTEMD_POD}/cri-containerd-{ID}.scope",
            {b"HOSTNAME": b"llm-0"},
            ("pod:llm-0", "containerd:3f2a9c81d07e"),
        ),
        (f"{SYSTEMD_POD}/crio-{ID}.scope", {}, ("pod:8dbc5577", "cri-o:3f2a9c81d07e")),
        (f"3:cpu:/kubepods/besteffort/pod{POD}/{ID}", {}, ("pod:8dbc5577", "container:3f2a9c81d07e")),
        ("0::/", {b"KUBERNETES_SERVICE_HOST": b"", b"HOSTNAME": b"a\x1bb"}, ("pod:a?b", None)),
    ],
)
def test_the_owner_is_found(cgroups, environment, expected):
    assert job_and_container(cgroups.encode() + b"\n", environment) == expected
