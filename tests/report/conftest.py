import json

import pytest

from gputop.commands import main
from gputop.model import Event, Gpu, Process, Snapshot
from gputop.recording.writer import Recorder

START = 1_741_946_400
MARKUP = "</script><img src=x onerror=alert(1)><a href='https://example.invalid'>x</a>"
FORMULA = "=HYPERLINK(1);@SUM(2)"


def _snapshot(second):
    stalled = 100 <= second < 160
    train = Process(11, START, "ann", f"python train.py {MARKUP} --api-key hunter2", memory_mib=30_000)
    other = Process(22, START, "+bob", FORMULA, memory_mib=500)
    first = Gpu(
        0,
        "GPU-aa",
        "NVIDIA H100",
        state="stalled" if stalled else "busy",
        reason="because",
        utilization=100,
        memory_used_mib=79_000 if second == 77 else 30_000,
        memory_total_mib=81_559,
        power_w=100,
        temperature_c=60,
        clock_mhz=1410,
        processes=(train,),
    )
    second_gpu = Gpu(
        1, "GPU-bb", MARKUP, state="parked", reason="so", memory_used_mib=500, processes=(other,)
    )
    event = Event(START + second, "state", f"Now stalled: {MARKUP} --token hunter2", 0, "GPU-aa")
    events = (event,) * (second == 100)
    return Snapshot("node", START + second, second, 1, events=events, gpus=(first, second_gpu))


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """Two GPUs with awkward text: 199 s with a stall of 60 s, a gap of 801 s, and 99 s more."""
    path = tmp_path_factory.mktemp("report") / "night.db"
    recorder = Recorder(path)
    for second in (*range(200), *range(1000, 1100)):
        recorder.add(_snapshot(second))
    recorder.close()
    return path


@pytest.fixture
def report(capfd):
    """Runs `gputop report` in this process, and returns its text or its JSON."""

    def run(*words):
        assert main(["report", *map(str, words)]) == 0
        out = capfd.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run
