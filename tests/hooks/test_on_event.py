"""`--on-event`, with real commands."""

import json
import shlex
import subprocess

import pytest

from gputop.output import hook as hooks
from tests.helpers import PATIENCE_S, eventually, gputop
from tests.recording.samples import second
from tests.rig import GPUTOP


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "log"


@pytest.fixture
def blocked(log):
    """A command that logs its event, then runs until the test is over."""
    (gate := log.with_name("gate")).touch()
    yield f"cat >> {shlex.quote(str(log))}; while [ -e {shlex.quote(str(gate))} ]; do sleep 0.2; done"
    gate.unlink()


def test_events_come_in_order_as_data_and_without_secrets(log):
    texts = ["$(touch owned); `touch owned`", "serve --api-key hunter2", *map(str, range(5))]
    hook = hooks.Hook("cat >> log")
    hook.add(second(0, events=texts))
    eventually(lambda: len(lines(log)) == len(texts))
    hook.close()
    assert [event["text"] for event in lines(log)] == [texts[0], "serve --api-key ***", *texts[2:]]
    assert lines(log)[0].items() >= {"host": "node", "kind": "xid", "gpu_index": 0}.items()
    assert (hook.problem, hook.missed, log.with_name("owned").exists()) == (None, 0, False)


def test_a_failure_is_said_once(log):
    said = []
    hook = hooks.Hook("cat >> log; exit 3", said.append)
    hook.add(second(0, events="abc"))
    eventually(lambda: len(lines(log)) == 3)
    hook.close()
    assert said == ["the --on-event command exited with status 3."]


def test_commands_that_hang_are_few_and_what_waits_is_bounded(log, blocked, monkeypatch):
    for name, value in dict(MOST_WAITING=5, MOST_RUNNING=2, HEAD_START_S=0.05, _CLOSE_WAIT_S=0.3).items():
        monkeypatch.setattr(hooks, name, value)
    hook = hooks.Hook(blocked)
    hook.add(second(0, events="ab"))
    eventually(lambda: len(lines(log)) == 2)
    hook.add(second(1, events="x" * 100))
    assert "5 events wait, and later ones are dropped" in hook.problem
    monkeypatch.setattr(hooks, "PATIENCE_S", 0.4)
    eventually(lambda: len(lines(log)) == 7)
    hook.close()
    assert (hook.missed, "killed" in hook.problem) == (95, True)


@pytest.mark.parametrize("command", ["status --watch --json", "record a.db"])
def test_a_command_that_hangs_holds_up_neither_samples_nor_the_end(command, machine, log, blocked, cleanup):
    rig = machine("h100")
    rig.set(0, ecc_errors=1)
    words = [GPUTOP, *command.split(), "-i", "0.1", "--on-event", f"echo heard; {blocked}"]
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    child = cleanup.enter_context(subprocess.Popen(words, env=rig.env, **pipes))
    cleanup.callback(child.kill)
    eventually(lambda: lines(log))
    rig.xid(0, 31)
    eventually(lambda: len(lines(log)) == 2)
    child.terminate()
    out, err = child.communicate(timeout=PATIENCE_S)
    assert [(event["kind"], event["state"]) for event in lines(log)] == [("state", "fault"), ("xid", None)]
    assert ("heard" in out, "heard" in err) == (False, True)


def test_the_dashboard_tells_of_a_jobs_end_and_shows_that_the_command_failed(machine, terminal, log):
    rig = machine("h100")
    rig.process(0, pid := rig.spawn("python train.py"), 5200)
    screen = terminal(rig, "-i", "0.2", "--on-event", f"cat >> {log}; echo noise; exit 7", size=(120, 30))
    screen.see("train.py")
    rig.process(0, pid, 0, kinds=0)
    screen.see("--on-event command exited with status 7")
    assert [(event["kind"], event["pid"]) for event in lines(log)] == [("process_end", pid)]
    assert b"noise" not in screen.output


@pytest.mark.parametrize(("flags", "cause"), [(["true"], "needs --watch"), ([" ", "--watch"], "is empty")])
def test_a_hook_that_could_never_run_is_refused(flags, cause):
    result = gputop(None, "status", "--demo", "--on-event", *flags)
    assert (result.returncode, cause in result.stderr) == (2, True)
