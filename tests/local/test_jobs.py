"""Jobs and containers, from cgroup paths as each runtime writes them."""

import os

import pytest

from gputop.sources.local.proc import pods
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


def test_a_pod_on_the_hosts_network_is_not_named_after_its_node(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    environment = {b"KUBERNETES_SERVICE_HOST": b"10.0.0.1", b"HOSTNAME": os.uname().nodename.encode()}
    assert job_and_container(SYSTEMD_POD.encode(), environment)[0] == "pod:8dbc5577"
    assert job_and_container(b"0::/", environment)[0] is None


def test_the_kubelets_folder_names_a_pod_and_its_namespace(monkeypatch, tmp_path):
    cgroups, environment = SYSTEMD_POD.encode(), {b"HOSTNAME": b"node", b"POD_NAMESPACE": b"vision"}
    monkeypatch.setattr(pods, "_LOGS", str(tmp_path))
    assert pods.pod_namespace(0, cgroups, environment) == "vision"
    assert pods.pod_namespace(0, cgroups, {b"POD_NAMESPACE": b"\x1b[2J"}) is None
    assert pods.pod_namespace(0, b"0::/", environment) is None
    (tmp_path / f"nlp_llm-0_{POD}").mkdir()
    assert job_and_container(cgroups, environment)[0] == "pod:llm-0"
    assert pods.pod_namespace(0, cgroups, environment) == "nlp"
