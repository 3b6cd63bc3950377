"""What a recording of 8 GPUs and 32 processes at 1 Hz costs, and how fast a day of it replays."""

import contextlib
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gputop.analysis.analyser import Analyser
from gputop.model import Snapshot, changed
from gputop.recording.database import open_to_write
from gputop.recording.encoder import write_all
from gputop.recording.reader import Recording
from tests.rig import GPUTOP, SCENES, Rig, Terminal
from tests.rig.cost import cpu_share

DAY_S = 86_400
SEEKS = 20


def show(label: str, figure: str, target: str) -> None:
    print(f"{label:38}{figure:>14}   target {target}", flush=True)


def more_like(samples: list[Snapshot], seconds: int) -> Iterator[Snapshot]:
    """Each GPU takes one of its real samples at random each second, and states are judged afresh."""
    rng, analyser, energy_j = random.Random(1), Analyser(), 1e8
    unjudged = [
        [changed(gpu, state="unknown", reason=None, state_since=None) for gpu in s.gpus] for s in samples
    ]
    by_gpu = list(zip(*unjudged, strict=True))
    for second in range(seconds):
        now = samples[0].time + second + rng.random() / 100
        energy_j += rng.uniform(600, 630)
        gpus = tuple(changed(rng.choice(own), sampled_at=now - 0.02, energy_j=energy_j) for own in by_gpu)
        clocks = dict(time=now, monotonic_s=now, interval_s=1)
        yield analyser.add(changed(rng.choice(samples), events=(), gpus=gpus, **clocks))


def write_recording(rig: Rig, path: Path, seconds: int) -> None:
    seed = path.with_suffix(".seed")
    command = [GPUTOP, "record", seed, "--interval", "0.1", "--duration", "8"]
    subprocess.run(command, env=rig.env, check=True, capture_output=True)
    samples = list(Recording(seed))[20:]  # by then every reading has arrived
    with contextlib.ExitStack() as cleanup:
        connection, _ = open_to_write(path, cleanup)
        connection.execute("PRAGMA synchronous = OFF")
        write_all(connection, more_like(samples, seconds))


def replay(rig: Rig, path: Path) -> None:
    def wait_s(keys: str, until: bytes) -> float:
        terminal.read(0.3)
        began = time.monotonic()
        terminal.type(keys)
        assert terminal.read(30, until), terminal.screen()
        return time.monotonic() - began

    with Terminal([GPUTOP, "replay", str(path)], rig.env) as terminal:
        assert terminal.read(30, rb"H100"), terminal.screen()
        show("Replay opens", f"{time.monotonic() - terminal.started:.2f} s", "1 s")
        wait_s(" ", b".")
        seeks = [wait_s(keys, rb"\d") for keys in ["}"] * (SEEKS - 1) + ["{"]]
        show(f"Slowest of {SEEKS} seeks", f"{max(seeks):.3f} s", "0.1 s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, SCENES["node"]() as rig:
        day = Path(folder, "day.db")
        share = cpu_share(rig, [GPUTOP, "record", f"{folder}/live.db"])
        show("CPU while recording", f"{share:.2%}", "1% of a core")
        write_recording(rig, day, DAY_S)
        show("Size of a day", f"{day.stat().st_size / 1e6:.1f} MB", "60 MB")
        replay(rig, day)


if __name__ == "__main__":
    main()
