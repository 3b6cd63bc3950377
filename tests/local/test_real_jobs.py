"""Real Jupyter, torchrun and setproctitle on the CPU, with their PIDs listed on the stand-in driver."""

import json
import os
import subprocess
import urllib.request

import psutil
import pytest

from gputop.sources.local.proc.identity import job_members
from gputop.sources.local.proc.programs import Role
from tests import real_jobs
from tests.helpers import eventually, gputop

pytestmark = pytest.mark.system

TRAIN = """
import os, pathlib, sys, time
import torch, torch.distributed as dist

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        until = time.process_time() + 0.02
        while time.process_time() < until:
            pass
        return torch.ones(1)

if __name__ == "__main__":
    dist.init_process_group("gloo")
    for step, batch in enumerate(torch.utils.data.DataLoader(Slow(), num_workers=2)):
        dist.all_reduce(batch)
        time.sleep(0.1)
        if step == 2:
            pathlib.Path(sys.argv[1], f"{dist.get_rank()}-{os.getpid()}.ready").touch()
"""
RENAMES = """
import multiprocessing, time
import setproctitle

def work():
    setproctitle.setproctitle("VLLM::EngineCore")
    print(multiprocessing.current_process().pid, flush=True)
    time.sleep(600)

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=work).start()
"""


def ps(rig, *flags):
    return json.loads(gputop(rig, "ps", "--json", *flags).stdout)["processes"]


def test_three_ranks_and_their_loaders_are_one_job(machine, cleanup, tmp_path):
    (script := tmp_path / "train.py").write_text(TRAIN)
    launcher = real_jobs.torchrun(cleanup, script, tmp_path)
    eventually(lambda: len(list(tmp_path.glob("*.ready"))) == 3 or launcher.poll(), 150)
    pids = [int(path.stem.partition("-")[2]) for path in sorted(tmp_path.glob("*.ready"))]
    rig = machine("h100", "h100", "h100")
    for rank, pid in enumerate(pids):
        rig.process(rank, pid, 30_000)
    rig.process(0, pids[2], 520)

    rows = [row for row in ps(rig) if row["memory_mib"] == 30_000]
    assert [(row["gpu_index"], row["pid"], row["rank"]) for row in rows] == [
        (n, pids[n], n) for n in range(3)
    ]
    shared = {(row["label"], row["parent_pid"], row["loaders"], row["job_key"]) for row in rows}
    assert shared == {("torchrun train.py", launcher.pid, 2, rows[0]["job_key"])}
    eventually(lambda: any((row["tree_cpu_percent"] or 0) > row["cpu_percent"] for row in ps(rig)))

    _, job, *ranks = gputop(rig, "ps", "--tree").stdout.splitlines()
    assert job.startswith("0-2 ") and " 90520 " in job and "torchrun train.py" in job
    assert len(ranks) == 3 and ranks[2].endswith("(+2 loaders, stray on GPU 0: 520 MiB)")

    loader = psutil.Process(pids[0]).children()[0].pid
    for pid in (launcher.pid, pids[1], loader):
        members = job_members(pid)
        assert {member.process.job_key for member in members} == {rows[0]["job_key"]}
        roles = [member.role for member in members]
        assert [roles.count(role) for role in (Role.LAUNCHER, Role.PLAIN, Role.LOADER)] == [1, 3, 6]


def test_each_notebook_is_named_and_is_a_job_of_its_own_even_under_slurm(machine, cleanup, tmp_path):
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "JUPYTER_TOKEN": "t0ken", "SLURM_JOB_ID": "41"}
    command = [real_jobs.program("jupyter-server"), "--ip=127.0.0.1", "--port=0", "--allow-root"]
    server = real_jobs.start(cleanup, command, env=env, cwd=tmp_path, stderr=subprocess.DEVNULL)
    (socket,) = eventually(
        lambda: [c for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"],
        real_jobs.START_PATIENCE_S,
    )

    def post(route, **body):
        url = f"http://127.0.0.1:{socket.laddr.port}/api/{route}?token=t0ken"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, json.dumps(body).encode()
        ).close()

    post("sessions", path="attn_maps.ipynb", name="attn_maps.ipynb", type="notebook", kernel={})
    post("kernels")
    rig = machine("h100")
    for kernel in psutil.Process(server.pid).children():
        rig.process(0, kernel.pid, 40_000)
    rows = ps(rig)
    assert sorted(row["label"] for row in rows) == [
        "notebook attn_maps.ipynb",
        f"notebook in {tmp_path.name}/",
    ]
    assert [row["job"] for row in rows] == ["slurm:41"] * 2
    assert rows[0]["job_key"] != rows[1]["job_key"]


def test_a_renamed_worker_keeps_its_server_its_pod_and_its_variables(machine, source, cleanup, tmp_path):
    (script := tmp_path / "vllm").write_text(RENAMES)
    env = {
        "KUBERNETES_SERVICE_HOST": "x",
        "HOSTNAME": "llm-0",
        "POD_NAMESPACE": "nlp",
        "CUDA_VISIBLE_DEVICES": "3",
    }
    command = [real_jobs.program("python"), script, "serve", "meta/Llama-3.1-70B", "--port", "8000"]
    server = real_jobs.start(cleanup, command, env=env, stdout=subprocess.PIPE)
    with server.stdout:
        pid = int(server.stdout.readline())
    assert "HOSTNAME" not in psutil.Process(pid).environ()
    rig = machine("h100")
    rig.process(0, pid, 70_000)
    local = source(rig)
    process = local.process(pid, until=lambda one: one.label)
    assert (process.command, process.label) == ("VLLM::EngineCore", "vllm Llama-3.1-70B :8000")
    assert (process.job, process.namespace) == ("pod:llm-0", "nlp")
    assert local.get("source.details(process)", process=process).variables == (("CUDA_VISIBLE_DEVICES", "3"),)
