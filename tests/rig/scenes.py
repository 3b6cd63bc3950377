"""Ready-made machines."""

from __future__ import annotations

import os
from collections.abc import Callable

from tests.rig.machine import ALL, COMPUTE, GPU_IS_LOST, GRAPHICS, Rig


def node(gpus: int = 8, per_gpu: int = 4, card: str = "h100", branch: int = 580) -> Rig:
    """A busy training node: the benchmark's scene."""
    rig = Rig(*[card] * gpus, branch=branch, jitter=0.04)
    for gpu in range(gpus):
        rig.load(gpu, "train")
        for k in range(per_gpu):
            pid = rig.spawn(f"python train.py --config run{k}.yaml --rank {gpu}")
            rig.process(gpu, pid, (60000 + 100 * gpu) / per_gpu + k, sm=max(1, 96 // per_gpu))
    return rig


def priced() -> Rig:
    """`node`, with calls that cost what they cost on a real H200."""
    rig = node()
    rig.set(ALL, priced=1)
    return rig


def mixed() -> Rig:
    """A shared node: training, decoding, a hung job, a starved one, a forgotten notebook."""
    rig = Rig(*["h100"] * 8, jitter=0.04)
    jobs = [
        ("train", "python -m torch.distributed.run pretrain.py --rank 0", 71200, 96),
        ("train", "python -m torch.distributed.run pretrain.py --rank 1", 70950, 96),
        ("hung", "python finetune.py --rank 0", 55300, 100),
        ("decode", "vllm serve llama-70b --port 8000", 73800, 93),
        ("starved", "python train_vit.py --num-workers 0", 18400, 24),
        ("idle", "python -m ipykernel_launcher -f kernel-3f2a.json", 40100, 0),
        ("train", "python sweep.py --trial 17", 33000, 96),
    ]
    for gpu, (load, command, mib, sm) in enumerate(jobs):
        rig.load(gpu, load)
        job = max(gpu, 1)
        uid = 2000 + job if job > 1 and os.geteuid() == 0 else None
        rig.process(gpu, rig.spawn(command, uid, SLURM_JOB_ID=str(4100 + job)), mib, sm)
    rig.set(6, temp=88, reasons=0x20)
    return rig


def desktop(card: str = "rtx4090", branch: int = 580) -> Rig:
    """One GeForce card; one process is in both the compute and the graphics list."""
    rig = Rig(card, branch=branch, jitter=0.04)
    rig.load(0, "train")
    rig.process(0, rig.spawn("/usr/lib/xorg/Xorg vt2"), 310, kinds=GRAPHICS)
    rig.process(0, rig.spawn("blender scene.blend"), 1450, 6, kinds=COMPUTE | GRAPHICS)
    rig.process(0, rig.spawn("python train.py"), 5200, 90)
    return rig


def wsl() -> Rig:
    """The driver lists processes but not their memory."""
    rig = desktop()
    rig.set(0, hide_proc_mem=1)
    return rig


def mig() -> Rig:
    """An A100 cut into seven instances, beside a whole one."""
    rig = Rig("a100", "a100", jitter=0.04)
    rig.set(0, mig_count=7)
    for instance in (0, 1, 4):
        rig.process(0, rig.spawn(f"python serve.py --shard {instance}"), 3000 + 900 * instance, mig=instance)
    rig.load(0, "decode")
    return rig


def container() -> Rig:
    """The driver reports host PIDs, which do not exist in this PID namespace."""
    rig = Rig("a100", "a100", jitter=0.04)
    for gpu in range(2):
        rig.load(gpu, "train")
        rig.process(gpu, 4190001 + gpu, 61000, 96)
    return rig


def lost() -> Rig:
    """GPU 2 of four has fallen off the bus."""
    rig = node(4, 1)
    rig.fault(2, code=GPU_IS_LOST)
    return rig


def unprivileged() -> Rig:
    """Every setting is refused, as for an ordinary user or in an ordinary container."""
    rig = node(2, 1)
    rig.set(ALL, may_write=-1)
    return rig


SCENES: dict[str, Callable[[], Rig]] = {
    "node": node,
    "priced": priced,
    "big": lambda: node(16, 64),
    "mixed": mixed,
    "desktop": desktop,
    "old": lambda: desktop("gtx1080", branch=470),
    "early535": lambda: node(2, 3, "a100", branch=535),
    "unified": lambda: desktop("gb10"),
    "wsl": wsl,
    "mig": mig,
    "container": container,
    "lost": lost,
    "unprivileged": unprivileged,
    "empty": Rig,
}
