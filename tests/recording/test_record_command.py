import signal
import subprocess

import pytest

from gputop.model import is_gap
from gputop.recording.database import is_recording
from gputop.recording.reader import Recording
from tests.helpers import PATIENCE_S, eventually, gputop
from tests.rig import GPUTOP


@pytest.fixture
def start(cleanup):
    def run(rig, path, *wrapper):
        command = [*wrapper, GPUTOP, "record", path, "--interval", "0.1"]
        pipes = dict(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        child = cleanup.enter_context(subprocess.Popen(command, env=rig.env, text=True, **pipes))
        cleanup.callback(child.kill)
        assert "recording to" in child.stderr.readline()
        return child

    return run


def read(path):
    if not is_recording(path):
        return []
    with Recording(path) as recording:
        return list(recording)


def test_it_records_processes_states_and_events_without_their_secrets(machine, start, tmp_path):
    rig, path = machine("h100"), tmp_path / "a.db"
    rig.load(0, "train")
    child = start(rig, path, "nohup")
    eventually(lambda: read(path))
    child.send_signal(signal.SIGHUP)
    command = f"python serve.py {'--flag ' * 30}--api-key sk-{'hunter2' * 12} --port 80"
    rig.process(0, rig.spawn(command), 5200, 90)
    eventually(lambda: any(event.kind == "process_start" for s in read(path) for event in s.events))
    child.terminate()
    assert child.wait(PATIENCE_S) == 0
    snapshots = read(path)
    assert f"{len(snapshots)} snapshots written" in child.stderr.read()
    (gpu,) = snapshots[-1].gpus
    assert (gpu.state, gpu.processes[0].memory_mib) == ("busy", 5200)
    assert gpu.processes[0].command.endswith("--api-key *** --port 80")
    assert b"hunter2" not in path.read_bytes()


def test_a_second_writer_is_refused_until_the_first_is_killed(machine, start, tmp_path):
    rig, path = machine("h100"), tmp_path / "a.db"
    child = start(rig, path)
    before = eventually(lambda: read(path))
    refused = gputop(rig, "record", path)
    assert (refused.returncode, "another gputop is recording" in refused.stderr) == (1, True)
    child.kill()
    child.wait()
    kept = len(read(path))
    assert kept >= len(before)
    assert gputop(None, "record", path, "--demo", "--duration", "0.3").returncode == 0
    appended = len(read(path))  # on a loaded machine, it may have had no time for a sample
    start(rig, path)
    eventually(lambda: len(read(path)) > appended)
    snapshots = read(path)
    assert all(is_gap(*snapshots[start - 1 : start + 1]) for start in (kept, appended))


def test_at_a_size_limit_it_says_so_and_fails(machine, start, tmp_path):
    rig, path = machine("h100"), tmp_path / "a.db"
    child = start(rig, path, "sh", "-c", 'ulimit -f 130; exec "$@"', "sh")
    for job in range(20):
        rig.process(0, rig.spawn(f"python {job} {'x' * 4000}"), 10)
    assert "Still trying" in child.stderr.readline()
    child.terminate()
    assert child.wait(PATIENCE_S) == 1
    assert f"{len(read(path))} snapshot" in child.stderr.read()


def test_with_no_driver_it_leaves_no_file(tmp_path):
    assert gputop(None, "record", tmp_path / "a.db").returncode == 3
    assert not tmp_path.joinpath("a.db").exists()
