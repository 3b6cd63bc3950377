"""Being told that a job has ended or stalled, or that a GPU has failed."""

from dataclasses import replace

import pytest

from gputop.analysis.analyser import Analyser
from gputop.sources.demo import DemoSource
from gputop.ui.notices import NoticeFinder
from tests.analysis.feed import EMPTY, EPOCH, HUNG, JOB, TRAINING, Feed
from tests.rig.machine import GPU_IS_LOST
from tests.ui.harness import dashboard, in_event_loop

LOST = dict(error="lost: it has fallen off the bus", error_kind="lost")
YOUNG, THEIRS = replace(JOB, start_time=EPOCH - 20), replace(JOB, user="bo")


@pytest.mark.parametrize(
    ("process", "then", "told"),
    [
        (JOB, EMPTY, ["Ended: python train.py"]),
        (JOB, HUNG, ["Stalled on GPU 0: python train.py"]),
        (JOB, TRAINING, []),
        (JOB, dict(processes=(), processes_listed=False), []),
        (YOUNG, EMPTY, []),
        (THEIRS, EMPTY, []),
        (THEIRS, HUNG, []),
        (THEIRS, LOST, ["GPU 0 lost: it has fallen off the bus"]),
    ],
)
def test_only_my_jobs_of_a_minute_or_more_and_failures_are_told_once(process, then, told):
    feed, finder, texts = Feed(), NoticeFinder(), []
    for readings in [TRAINING] * 12 + [then] * 20:
        feed.add(readings if "error" in readings else dict(processes=(process,)) | readings)
        texts += [notice.text for notice in finder.add(feed.snapshot, "ml")]
    assert texts == told


@pytest.mark.parametrize(("user", "told"), [("nlp", {"GPU 2-3,5: accelerate finetune.py"}), ("ml", set())])
def test_a_job_that_stalls_on_several_gpus_is_one_notice_and_its_idle_neighbour_none(user, told):
    source, analyser, finder, texts = DemoSource(), Analyser(), NoticeFinder(), set()
    for second in range(15):
        snapshot = source.sample_at(second)
        gpus, notebook = list(snapshot.gpus), snapshot.gpus[0].processes[-1]
        gpus[2] = replace(gpus[2], processes=(*gpus[2].processes, notebook))
        texts |= {one.text for one in finder.add(analyser.add(replace(snapshot, gpus=tuple(gpus))), user)}
    assert {text.removeprefix("Stalled on ").partition(" --")[0] for text in texts} == told


@in_event_loop
async def test_a_toast_does_not_cover_a_question():
    async with dashboard((80, 24)) as screen:
        screen.add(processes=(JOB,))
        screen.app.notify("Ended: something")
        await screen.see("Ended: something")
        await screen.press("down", "K")
        await screen.see("Send TERM")
        await screen.see_no("Ended: something")


@pytest.mark.parametrize("wanted", [True, False])
@in_event_loop
async def test_a_burst_is_one_notice_and_the_settings_can_silence_it(monkeypatch, wanted):
    monkeypatch.setattr("gputop.ui.notices.QUIET_S", 0.01)
    async with dashboard((120, 36)) as screen:
        rings, app = [], screen.app
        app.bell, app.screen.host.user = lambda: rings.append(1), "ml"
        app.choose(bell=wanted)
        jobs = tuple(replace(JOB, pid=n, command=f"python job{n}.py") for n in range(1, 7))
        for left in range(6, -1, -1):
            screen.add(processes=jobs[:left])
        await screen.see(r"(?s)Ended: python job6\.py.*and 2 more")
        assert (screen.text().count("Ended"), len(rings)) == (4, wanted)
        await screen.press("escape")
        await screen.see_no("Ended")


def test_a_failure_rings_and_sets_the_title_until_a_key_is_pressed(machine, terminal):
    rig = machine("h100", "h100")
    screen = terminal(rig, "--interval", 0.2)
    screen.see(r"1 +free")
    rig.fault(1, code=GPU_IS_LOST)
    assert screen.read(40, until=rb"\x1b\]2;gputop: GPU 1 lost")
    assert screen.output.count(b"\x07") == 2  # the bell, and the end of the title
    screen.type("j")
    assert screen.read(40, until=rb"\x1b\[23;2t")
