"""The demo's script: who runs what, on which GPUs, and what each job does as it ages."""

import math
from collections.abc import Callable
from typing import NamedTuple

VIEWER = "ml"


class Load(NamedTuple):
    """What a job asks of a GPU at its top clock."""

    utilization: float = 0
    sm: float = 0
    tensor: float = 0
    dram: float = 0
    watts: float = 0  # above idle
    pcie_mib_s: float = 0
    nvlink_mib_s: float = 0

    def times(self, share: float) -> "Load":
        return Load(*(share * value for value in self))


IDLE = Load()
_LOADING = Load(9, 4, 0, 3, 45, 9500)
_TRAINING = Load(97, 86, 52, 41, 545, 420)
_ALL_REDUCING = _TRAINING._replace(nvlink_mib_s=21000)
_DECODING = Load(95, 64, 10, 72, 345, 35)
_STARVED = Load(26, 20, 10, 8, 145, 900)
HUNG = Load(100, 6, 0, 0, 61)

# From a job's age in seconds to its load and its memory in MiB.
Behaviour = Callable[[float], tuple[Load, float]]


class Workload(NamedTuple):
    """A job that is submitted again whenever it ends. `{run}` is filled into its command."""

    user: str
    command: str
    directory: str
    launcher: str  # slurm, docker, or shell for neither
    gpus: tuple[int, ...]
    behaviour: Behaviour
    age_s: float  # at second 0; negative if it has yet to start
    lasts_s: float = math.inf
    pause_s: float = 30
    workers: int = 0
    cpu_percent: float = 100
    ram_mib: float = 6000
    last_xid: int | None = None  # how it dies
    label: str | None = None
    stray_mib: float = 0  # what each rank but the first holds on the first one's GPU
    odd_rank: int | None = None  # the one that rests while the others hang
    stopped: bool = False  # as by Ctrl-Z


def _start_up(age: float, load: Load, mib: float) -> tuple[Load, float]:
    return (_LOADING, 520 + (mib - 520) * age / 4) if age < 4 else (load, mib)


def _pretrain(age: float) -> tuple[Load, float]:
    saving = age % 75 > 71
    load = _LOADING if saving else _ALL_REDUCING.times(0.96 + 0.04 * math.sin(age / 2))
    return _start_up(age, load, 61900 if saving else 58400)


def _finetune(age: float) -> tuple[Load, float]:
    return _start_up(age, _TRAINING.times(0.9) if age < 70 else HUNG, 31300)


def _serve(age: float) -> tuple[Load, float]:
    is_rush = age % 200 < 65  # which is more than its dusty card can cool
    demand = (0.98 if is_rush else 0.62) + 0.02 * math.sin(age / 1.9)
    return _start_up(age, _DECODING.times(demand), 57300)


def _embed(age: float) -> tuple[Load, float]:
    return _start_up(age, _STARVED.times(0.15), 3400)


def _leak(age: float) -> tuple[Load, float]:
    return _start_up(age, _STARVED.times(1 + 0.7 * math.sin(age * 1.3 + 2)), 36000 + 320 * (age // 2))


def _notebook(age: float) -> tuple[Load, float]:
    return _start_up(age, _TRAINING.times(0.7) if 100 < age % 180 < 125 else IDLE, 40100)


def _cells(age: float) -> tuple[Load, float]:
    return _start_up(age, IDLE, (4100, 9800, 14100, 14100, 6300)[int(age // 22) % 5])


def _sample(age: float) -> tuple[Load, float]:
    return _start_up(age, _STARVED.times(0.3), 30000)


def _chat(age: float) -> tuple[Load, float]:
    return _start_up(age, IDLE, 6900)


def _forgotten(age: float) -> tuple[Load, float]:
    return _start_up(age, IDLE, 2150)


def _trial(age: float) -> tuple[Load, float]:
    return _start_up(age, _TRAINING._replace(watts=600), 38600 if 30 < age < 33 else 33000)


def _evaluate(age: float) -> tuple[Load, float]:
    return _start_up(age, _DECODING, 27500)


_TORCH = "/opt/conda/bin/python"
_KERNEL = _TORCH + " -m ipykernel_launcher -f kernel-"
# fmt: off
WORKLOADS = (
    Workload(VIEWER, _TORCH + " -u pretrain.py --config 7b.yaml", "/home/ml/llm", "slurm", (0, 1), _pretrain,
             age_s=15_120, workers=8, ram_mib=21_400, label="torchrun pretrain.py", stray_mib=520),
    Workload("nlp", _TORCH + " -u finetune.py --lora --seed {run}", "/home/nlp/sft", "slurm", (2, 3, 5),
             _finetune, age_s=95, lasts_s=190, pause_s=8, workers=4, ram_mib=12_800,
             label="accelerate finetune.py", odd_rank=2),
    Workload("serve", "VLLM::EngineCore", "/srv", "docker", (6,), _serve,
             age_s=530_040, cpu_percent=140, ram_mib=9300, label="vllm Llama-3.1-70B :8000"),
    Workload("serve", "python embed_server.py --port 8001", "/srv", "docker", (6,), _embed,
             age_s=529_000, cpu_percent=12, ram_mib=2100),
    Workload("vision", _TORCH + " train_vit.py --num-workers 0", "/home/vision/vit", "slurm", (4,), _leak,
             age_s=30, pause_s=15),
    Workload("vision", _KERNEL + "3f2a.json", "/home/vision", "shell", (5,), _notebook,
             age_s=180_000, pause_s=120, cpu_percent=0, ram_mib=15_900, label="notebook attn_maps.ipynb"),
    Workload("intern", "python3 -i explore.py", "/home/intern", "shell", (5,), _forgotten,
             age_s=26_000, pause_s=300, cpu_percent=0, ram_mib=1700, stopped=True),
    # These two take turns on GPU 7, and leave it free in between.
    Workload(VIEWER, _TORCH + " sweep.py --trial {run}", "/home/ml/sweep", "slurm", (7,), _trial,
             age_s=-70, lasts_s=65, pause_s=113, workers=4),
    Workload("nlp", _TORCH + " evaluate.py --checkpoint step-{run}000", "/home/nlp/sft", "slurm", (7,),
             _evaluate, age_s=-8, lasts_s=34, pause_s=144, workers=1, last_xid=31),
    # It fills GPU 4, so that the job that leaks there runs out of memory.
    Workload("intern", _TORCH + " sample.py --batch 512", "/home/intern", "shell", (4,), _sample,
             age_s=-45, lasts_s=34, pause_s=130),
    Workload(VIEWER, _KERNEL + "91c4.json", "/home/ml/llm", "shell", (0,), _cells,
             age_s=7000, pause_s=120, cpu_percent=2, ram_mib=5200, label="notebook evals.ipynb"),
    Workload(VIEWER, "ollama runner --model /srv/ollama/blobs/sha256-667b0c19", "/srv", "shell", (1,), _chat,
             age_s=2400, pause_s=120, cpu_percent=0, ram_mib=900, label="ollama llama3.1:8b :11434"),
)
# fmt: on
