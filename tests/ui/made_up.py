"""A made-up host that depends on nothing else, so that golden screens change only with the drawing."""

from gputop.model import Gpu, Process, Snapshot

START = 1_766_000_000.0
# State, reason, utilisation, watts, and each process's user, MiB and command.
KINDS = [
    (
        "busy",
        "SMs 86%",
        96,
        616,
        [("ml", 61_200, "python pretrain.py --config 7b.yaml"), ("bo", 10_100, "eval.py")],
    ),
    ("busy", "SMs 63%", 80, 420, [("serve", 73_800, "vllm serve llama-70b --port 8000")]),
    ("stalled", "100% utilised, but 133 W", 100, 133, [("ml", 55_300, "python finetune.py --seed 17")]),
    ("light", "idle most of the time", 24, 210, [("vi", 18_400, "python train_vit.py")]),
    ("parked", "nothing runs", 0, 72, [("bo", 40_100, "python -m ipykernel_launcher")]),
    ("hot", "slowed by heat", 97, 510, [("vi", 33_000, "python sweep.py")]),
    ("free", "no job", 0, 70, []),
    ("free", "no job", 0, 70, []),
]


def gpu(index, second):
    state, reason, utilisation, watts, jobs = KINDS[index % len(KINDS)]
    share = 0.5 if state == "busy" and second < 30 else 1  # so that a chart has a shape
    processes = tuple(
        Process(
            1000 + 10 * index + n,
            START - 3600 * (1 + index),
            user,
            command,
            "compute",
            memory_mib=mib * share - index,
            memory_peak_mib=mib,
            sm_percent=utilisation,
            cpu_percent=100 - index,
        )
        for n, (user, mib, command) in enumerate(jobs)
    )
    return Gpu(
        index,
        f"GPU-{index}",
        "NVIDIA H100 80GB HBM3",
        state=state,
        reason=reason,
        state_since=START - 660,
        utilization=utilisation * share,
        sm_activity=0.7 * utilisation * share,
        memory_used_mib=sum(process.memory_mib for process in processes),
        memory_total_mib=81_559,
        power_w=watts * share,
        power_limit_w=700,
        temperature_c=30 + watts // 15,
        clock_mhz=1980 if utilisation else 345,
        clock_max_mhz=1980,
        pcie_rx_mib_s=3000 * share,
        pcie_tx_mib_s=200,
        processes=processes,
        processes_listed=True,
    )


def minute(gpus):
    """The last minute of a host with that many GPUs."""
    return [
        Snapshot(
            "node17", START + s, s, 2, cpu_percent=41, gpus=tuple(gpu(index, s) for index in range(gpus))
        )
        for s in range(0, 61, 4)
    ]
