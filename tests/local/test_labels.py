"""What processes are called, and their ranks, from look-alikes of each program's command line."""

import json
import os

import pytest

from gputop.sources.local.proc.grouping import rank
from gputop.sources.local.proc.labels import label
from tests.local.lookalikes import chain, node

PYTHON = "/opt/env/bin/python3.12"
SPAWNED = f"{PYTHON} -c 'from multiprocessing.spawn import spawn_main; spawn_main()' --multiprocessing-fork"
CACHED = "/hf/hub/models--Qwen--Qwen3-8B/snapshots/9c925d64"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (
            [f"{PYTHON} /opt/env/bin/vllm serve meta/Llama-70B --port 8000", "VLLM::EngineCore"],
            "vllm Llama-70B :8000",
        ),
        (["vllm serve --port=81 --model /m/phi/", "VLLM::EngineCore", "VLLM::Worker_TP1"], "vllm phi :81"),
        ([f"{PYTHON} -m vllm.entrypoints.openai.api_server --model {CACHED}", SPAWNED], "vllm Qwen3-8B"),
        (["vllm serve --config serve.yaml", "VLLM::EngineCore"], "vllm"),
        (["VLLM::APIServer_0", "VLLM::EngineCore"], "vllm EngineCore"),
        (
            ["python -m sglang.launch_server --model-path a/b --port 3", "sglang::scheduler_TP0"],
            "sglang b :3",
        ),
        (["./llama-server -m /m/tiny.gguf --port 8080 --api-key sk-1"], "llama.cpp tiny.gguf :8080"),
        (["llama-server -hf ggml-org/gemma --alias chat"], "llama.cpp chat"),
        (["vllm serve 'https://me:hunter2@host/phi?token=abc'"], "vllm phi"),
        (["raylet", "ray::Trainer.fit"], "ray Trainer.fit"),
        (["raylet", "ray::serve --api-key=sk-1"], "ray serve --api-key=***"),
        (
            [f"{PYTHON} /bin/torchrun --nproc-per-node 2 t.py", f"{PYTHON} -u src/t.py --lr 3"],
            "torchrun t.py",
        ),
        (["python -m torch.distributed.run -m pkg.train", "python -u -m pkg.train"], "torchrun pkg.train"),
        (["torchrun t.py", "trainer::0"], "torchrun t.py"),
        (["python /bin/accelerate launch t.py", "python -X dev t.py"], "accelerate t.py"),
        (
            ["python /bin/deepspeed t.py", "python -m deepspeed.launcher.launch t.py", "python t.py"],
            "deepspeed t.py",
        ),
        (["python train.py", SPAWNED], "train.py"),
        ([f"{PYTHON} -Xfrozen_modules=off -m ipykernel_launcher --f=/run/kernel-v3.json"], "notebook"),
        (["python train.py --like vllm serve x"], None),
        (["python my_torchrun.py", "python t.py"], None),
        (["torchrun t.py", "bash", "python other.py"], None),
        (["python -m ipykernel_launcher", "python train.py"], None),
        (["python"], None),
        ([""], None),
    ],
)
@pytest.mark.parametrize("hidden", [False, True])
def test_the_command_lines_give_the_label(commands, expected, hidden):
    assert label(chain(*commands, hidden=hidden)) == expected


def test_a_kernel_is_called_after_its_notebook_or_else_its_folder(tmp_path, monkeypatch):
    command = "python -m ipykernel_launcher -f kernel.json"
    assert label(node(command, JPY_SESSION_NAME="/home/bo/maps\x1b.ipynb")) == "notebook maps?.ipynb"
    (kernel := node(command)).pid = os.getpid()
    monkeypatch.chdir(tmp_path)
    assert label(kernel) == f"notebook in {tmp_path.name}/"


def test_ollamas_model_is_found_by_its_digest_and_no_link_is_followed(tmp_path):
    def manifest(name, digest):
        (path := tmp_path / "manifests/registry" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"layers": [{"digest": digest}]}))
        return path

    listed = manifest("library/llama3/8b", "sha256:ab")
    manifest("library/phi/latest", "sha256:cd")
    listed.with_name("link").symlink_to(listed)
    listed.with_name("broken").write_text("[")
    os.mkfifo(listed.with_name("pipe"))
    server = node("ollama serve", OLLAMA_HOST="http://0.0.0.0:11500")
    runner = node(f"ollama runner --model {tmp_path}/blobs/sha256-ab --port 40123", server)
    assert label(runner) == "ollama llama3:8b :11500"
    manifest("bo/mine/v2", "sha256:ab")
    assert label(runner) == "ollama bo/mine:v2 or llama3:8b :11500"
    assert (
        label(node("llama-server --model /gone/blobs/sha256-ab --port 40123", node("ollama serve")))
        == "ollama"
    )


def test_a_rank_is_given_only_where_it_is_certain():
    launcher = node("torchrun t.py", RANK=7)  # as in a pod, where that is the node's
    assert rank(launcher) is None
    assert rank(first := node("python t.py", launcher, RANK=0)) == 0
    assert rank(node("loader", first, renamed=True)) == 0
    assert rank(node("trainer", launcher, renamed=True)) is None
    assert rank(node("a.out", OMPI_COMM_WORLD_RANK=3)) == 3
    assert rank(node("python t.py", RANK="-1")) is None
    assert rank(node("python t.py", SLURM_PROCID=0)) is None
    assert rank(node("python t.py", SLURM_PROCID=5, SLURM_STEP_NUM_TASKS=8)) == 5
    for node_rank, expected in ((0, 2), (1, None)):
        launch = f"python -m deepspeed.launcher.launch --node_rank={node_rank} t.py"
        assert rank(chain(launch, "python t.py --local_rank=2", hidden=True)) == expected
