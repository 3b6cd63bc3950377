"""Snapshots to record."""

from gputop.model import Event, Gpu, Process, Snapshot
from gputop.recording.writer import Recorder

START = 1_700_000_000


def second(n, host="node", memory=1000, events=(), processes=None, **readings):
    """Second `n` of a host with one GPU and one process."""
    if processes is None:
        processes = (Process(7, 12.5, "ml", "python train.py", memory_mib=memory),)
    readings = {"utilization": n % 100, "power_w": 100, "memory_used_mib": memory} | readings
    gpu = Gpu(0, f"GPU-{host}", "NVIDIA H100", START + n, state="busy", processes=processes, **readings)
    news = tuple(Event(START + n, "xid", text, 0, gpu.uuid) for text in events)
    return Snapshot(host, START + n, monotonic_s=n, interval_s=1, events=news, gpus=(gpu,))


def record(path, snapshots):
    with Recorder(path) as recorder:
        for snapshot in snapshots:
            recorder.add(snapshot)
    assert (recorder.problem, recorder.lost) == (None, 0)
    return path
