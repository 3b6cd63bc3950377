"""The `w` page: on made-up readings, on real processes in a terminal, over ssh and in a replay."""

import threading
from dataclasses import replace

import psutil
import pytest

from gputop.analysis.analyser import Analyser
from gputop.errors import GputopError
from gputop.jobs.inspection import Inspection
from gputop.jobs.py_spy import PySpy
from gputop.model import Gpu, Process, Snapshot
from gputop.sources.demo import DemoSource
from tests.helpers import eventually
from tests.recording.samples import record
from tests.ssh.stand_in import StandInSsh
from tests.ui.harness import dashboard, in_event_loop
from tests.why.support import HANG, hang_on, launch, needs_permission

ROW = "3 of 4 ranks wait; rank 2 is idle"


def hung_gpus(idle=2):
    def gpu(n):
        rank = Process(100 + n, 1.0, "ml", "python train.py", job_key="job", rank=n, memory_mib=900)
        return Gpu(n, f"GPU-{n}", "H100", state="parked" if n == idle else "stalled", processes=(rank,))

    return tuple(map(gpu, range(4)))


@in_event_loop
async def test_w_takes_the_worst_job_or_the_chosen_one_and_fits_80_by_24():
    async with dashboard() as screen:
        source, analyser = screen.app.screen.host.source, Analyser()
        screen.show(*(analyser.add(source.sample_at(second)) for second in range(15)))
        await screen.press("w")
        await screen.see(
            r"Why: accelerate finetune.py[\s\S]*Rank 2 differs  PID[\s\S]*Ranks 0, 1 [\s\S]*─ seen"
        )
        await screen.press("w", "4", "w")
        await screen.see(r"Waits for its DataLoader 70% of the time[\s\S]*enumerate\(loader\)")
        await screen.press("escape", "slash", *"vllm", "enter", "down", "w")
        await screen.see(r"Why: vllm[\s\S]*Working\.")


@pytest.mark.parametrize(
    ("width", "stuck", "slow"),
    [
        (80, "rank 2 is idle", r"waits for data\?"),
        (200, "2 of 3 ranks wait; rank 2 is idle", "probably waits for data: main thread at"),
    ],
)
@in_event_loop
async def test_a_jobs_row_says_why_in_the_words_that_fit(width, stuck, slow):
    async with dashboard((width, 50)) as screen:
        source, analyser = screen.app.screen.host.source, Analyser()
        screen.show(*(analyser.add(source.sample_at(second)) for second in range(15)))
        await screen.see("23149 .* others wait")
        await screen.press("t")
        await screen.see(rf"▾ .*  {stuck} *│")
        await screen.see(rf"32477 .*  {slow}")
        await screen.press("slash", *"finetune", "enter", "down", "down", "enter", "w")
        await screen.see("Rank 2 differs  PID")


@in_event_loop
async def test_w_with_no_job_says_so():
    async with dashboard() as screen:
        screen.add(processes=())
        await screen.press("w")
        await screen.see("No job is listed. To look inside any process")


@in_event_loop
async def test_the_look_waits_for_the_key_holds_up_nothing_and_ends_with_the_page(
    cleanup, tmp_path, monkeypatch
):
    looks, record = [], PySpy.record

    def slow_record(spy, roots, seconds, rate, stop):
        looks.append((threading.current_thread(), stop))
        stop.wait()
        return record(spy, roots, seconds, rate, stop)

    monkeypatch.setattr(PySpy, "record", slow_record)
    monkeypatch.setattr("gputop.jobs.inspection._SPARE_S", 600)
    monkeypatch.setattr(DemoSource, "simulated_account", lambda *_: None)
    ended, *pids = launch(cleanup, tmp_path)
    ranks = [Process(pid, job_key="job", rank=n) for n, pid in enumerate((ended, *pids))]
    ranks[0] = replace(ranks[0], pid=2**22, status="ended")  # the driver still lists it
    gpus = tuple(Gpu(n, f"GPU-{n}", state="stalled", processes=(one,)) for n, one in enumerate(ranks))
    async with dashboard() as screen:
        screen.show(Snapshot("node", 1e9, gpus=gpus))
        await screen.press("t")
        assert not looks
        await screen.press("w")
        await screen.see(r"2 of 3 ranks wait; rank 0 is gone[\s\S]*Looking inside")
        await screen.see("1", lambda: str(len(looks)))
        await screen.press("question_mark")
        await screen.see("Help")
        await screen.press("escape", "escape")
        ((thread, stop),) = looks
        await screen.see("True", lambda: str(stop.is_set()))
        assert thread is not threading.current_thread()


@in_event_loop
async def test_leaving_the_page_while_it_looks_leaves_the_dashboard_running(monkeypatch):
    page_is_gone, waiters = threading.Event(), []

    def late_result(inspection, on_progress):
        waiters.append(threading.current_thread())
        page_is_gone.wait()
        on_progress(0.5)
        raise GputopError("cancelled")

    monkeypatch.setattr(Inspection, "_look", lambda _: None)
    monkeypatch.setattr(Inspection, "result", late_result)
    monkeypatch.setattr(DemoSource, "simulated_account", lambda *_: None)
    async with dashboard() as screen:
        screen.show(Snapshot("node", 1e9, gpus=hung_gpus()))
        await screen.press("w")
        await screen.see("1", lambda: str(len(waiters)))
        page = screen.app.screen
        await screen.press("escape")
        await screen.see("None", lambda: str(page.parent))
        page_is_gone.set()
        waiters[0].join()
        await screen.press("question_mark")
        assert screen.app.failure is None
        await screen.see("Help")


@needs_permission
def test_in_a_terminal_it_shows_real_stacks_as_text_and_records_none(machine, terminal, cleanup, tmp_path):
    script = HANG.replace("signal.pause()", "signal.pause()  # [bold]x[/] \x1b[2J")
    rig, pids = machine(*["h100"] * 3), launch(cleanup, tmp_path, script)
    hang_on(rig, pids)
    screen = terminal(rig, "--record", tmp_path / "night.db")
    screen.see("2 of 3 ranks wait; rank 1 is idle")
    screen.type("w")
    screen.see(r"save_checkpoint +password = \*\*\*;[\s\S]*signal.pause\(\)  # \[bold\]x\[/\] \?\[2J")
    launcher = psutil.Process(pids[0]).parent()
    for process in launcher.children():
        process.kill()
    eventually(lambda: not any(map(psutil.pid_exists, pids)))
    screen.type("r")
    screen.see("has ended|no process has the PID")
    screen.type("q")
    assert screen.finish() == 0
    assert b"hunter2" not in screen.output
    assert not any(b"save_checkpoint" in file.read_bytes() for file in tmp_path.glob("night.db*"))


def test_over_ssh_it_follows_the_readings_and_says_what_to_run_there(terminal, tmp_path, monkeypatch):
    ssh = StandInSsh(tmp_path / "ssh")
    monkeypatch.setenv("PATH", str(ssh.folder), prepend=":")
    ssh.node("n1", *hung_gpus())
    screen = terminal(None, "--ssh", "n1,n2", "--interval", "0.2")
    screen.see("n1 .*stalled")
    screen.type("/train\r\r")
    screen.see("w why")
    screen.type("w")
    screen.see(rf"{ROW}[\s\S]*Rank 2 differs[\s\S]*On its host, run: gputop why 100")
    assert "look again" not in screen.screen()
    ssh.node("n1", *hung_gpus(idle=3))
    screen.see("Rank 3 differs")


def test_in_a_replay_it_is_of_the_moment_shown(terminal, tmp_path):
    empty = tuple(replace(gpu, state="free", processes=(), processes_listed=True) for gpu in hung_gpus())
    moments = [hung_gpus()] * 300 + [empty] * 10
    snapshots = [Snapshot("node", 1.7e9 + n, n, 1, gpus=gpus) for n, gpus in enumerate(moments)]
    screen = terminal(None, "replay", record(tmp_path / "night.db", snapshots))
    screen.see("train.py")
    screen.type(" w")
    screen.see(rf"Why: [\s\S]*{ROW}[\s\S]*On its host")
    screen.type("$")
    screen.see("No GPU lists this job at this moment")
    screen.type("^")
    screen.see(ROW)
