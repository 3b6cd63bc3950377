"""The pages behind `g`, `e`, Enter and `K`, drawn from made-up readings on a made-up clock."""

import re
from dataclasses import replace

import pytest

from gputop.model import MigInstance
from gputop.sources.demo import DemoSource
from gputop.ui import theme
from gputop.ui.app import GputopApp
from gputop.ui.dialogs.signals import SignalQuestion
from gputop.ui.lines import plain
from gputop.ui.node import Node
from gputop.ui.screens.dashboard import Dashboard
from tests.analysis.feed import HUNG, JOB, TRAINING, Feed


class Screen:
    def __init__(self, interval=1):
        self.feed, self.node = Feed(interval), Node()
        dashboard = Dashboard(self.node)
        self.app = GputopApp(dashboard)
        self.app.open_view(dashboard)

    def add(self, readings=TRAINING, **more):
        self.feed.add(readings | more)
        self.node.add(self.feed.snapshot)

    def press(self, *names):
        for name in names:
            self.lines()
            self.app.views[-1].press(name)

    def lines(self, height=24):
        return self.app.views[-1].draw(80, height)

    def text(self, height=24):
        return "\n".join(map(plain, self.lines(height)))

    def words(self):
        return " ".join(self.text(80).split())


@pytest.fixture
def screen():
    return Screen()


def test_a_problem_stands_out_among_the_events(screen):
    for readings in [TRAINING] * 5 + [HUNG] * 12 + [TRAINING] * 5:
        screen.add(readings)
    screen.press("e")
    pens = {text.split(",")[0]: pen for line in screen.lines() for text, pen in line}
    assert (pens["Now stalled"], pens["Now busy"]) == (theme.ALARM, theme.PLAIN)


def test_new_events_move_the_page_only_while_it_is_at_the_top(screen):
    for pid in range(1, 40):
        screen.add(processes=(replace(JOB, pid=pid),))
    screen.press("e", "pagedown")
    before = screen.lines()[2:-1]
    screen.add(processes=(replace(JOB, pid=77, command="python " + "long " * 20),))
    assert screen.lines()[2:-1] == before
    screen.press("home")
    screen.lines()
    screen.add(processes=())
    assert "PID 77 (ml) ended" in plain(screen.lines()[2])


@pytest.mark.parametrize("height", [24, 45, 46, 47, 48])
@pytest.mark.parametrize("keys", [["g"], ["down", "enter"]])
def test_the_middle_tick_is_in_the_middle(screen, keys, height):
    screen.add()
    screen.press(*keys)
    ticks = [row for row, line in enumerate(screen.lines(height)) if "┤" in plain(line)]
    assert ticks[1] - ticks[0] == ticks[2] - ticks[1]


@pytest.mark.parametrize(("mib", "unit", "top"), [(100, "MiB", "125"), (80_000, "GiB", "80")])
def test_a_memory_chart_suits_the_process_and_stays_within_the_card(screen, mib, unit, top):
    screen.add(processes=(replace(JOB, memory_mib=mib),))
    screen.press("down", "enter")
    assert re.search(r"memory, (\w+)\n.*\n +(\S+)┤", screen.text()).groups() == (unit, top)


SLICE = MigInstance(0, "MIG-0", memory_used_mib=4000, memory_total_mib=10_000)


@pytest.mark.parametrize(
    ("interval", "step", "gpu", "text"),
    [
        (5, 50, dict(memory_reserved_mib=3559), "600 MiB a minute; at this rate the GPU is full in 30m"),
        (600, 2, {}, "12 MiB an hour; at this rate the GPU is full in 74d"),
        (5, 50, dict(mig=(SLICE,)), "600 MiB a minute; at this rate its MIG instance is full in 10m"),
        (5, 50, dict(memory_total_mib=None), "600 MiB a minute GPU"),
    ],
)
def test_growth_says_when_the_memory_runs_out(interval, step, gpu, text):
    screen = Screen(interval)
    for n in range(8):
        process = replace(JOB, memory_mib=1000 + step * n, mig_uuid="MIG-0" if "mig" in gpu else None)
        screen.add(processes=(process,), **gpu)
    screen.press("down", "enter")
    assert f"growing by {text}" in screen.words()
    screen.add(processes=(), **gpu)
    assert "growing" not in screen.words()


def test_a_process_page_never_passes_to_a_newcomer_with_its_pid(screen):
    screen.add()
    screen.press("down", "enter")
    for start_time in (None, 99.0):  # the driver lists a process before /proc is read
        screen.add(processes=(replace(JOB, start_time=start_time, memory_mib=5),))
        assert "its last figures" in screen.text()
        assert "60,000 MiB, peak" in screen.text()


def test_each_mig_instance_lists_its_own_processes(screen):
    screen.add(mig=(SLICE, MigInstance(1, "MIG-1")), processes=(replace(JOB, mig_uuid="MIG-0"),))
    screen.press("g")
    expected = "MIG 0 4,000 of 10,000 MiB MIG-0 PID 100, 60,000 MiB: python train.py MIG 1 – of – MIG-1 ←→"
    assert expected in screen.words()


@pytest.mark.parametrize(
    ("readings", "unlisted"),
    [
        (dict(memory_used_mib=60_700), ["700"]),
        (dict(processes_listed=False), []),
        (dict(processes=(JOB, replace(JOB, pid=7, memory_mib=None))), []),
    ],
)
def test_unlisted_memory_needs_a_whole_list(screen, readings, unlisted):
    screen.add(**readings)
    screen.press("g")
    assert re.findall(r"Unlisted memory (\S+) MiB", screen.words()) == unlisted


def test_a_yes_does_not_cover_processes_that_are_taken_in_after_it(screen):
    ranks = tuple(replace(JOB, pid=pid, job="slurm:7") for pid in (1, 2))
    screen.add(processes=ranks)
    question = SignalQuestion(DemoSource(), screen.node.snapshot.gpus, "someone else", ranks[:1])
    screen.app.open_view(question)
    screen.press(*"yes", "tab", "enter")
    assert "Send TERM to 2 processes?" in screen.text()


def test_an_equal_command_line_does_not_make_a_job(screen):
    twins = tuple(replace(JOB, pid=pid, command="VLLM::EngineCore") for pid in (1, 2))
    screen.add(processes=twins)
    screen.app.open_view(SignalQuestion(DemoSource(), screen.node.snapshot.gpus, "ml", twins[:1]))
    screen.press("tab")
    assert "Send TERM to 1 process?" in screen.text() and "whole job" not in screen.text()


def test_a_chart_rises_with_its_readings(screen):
    screen.add(power_w=70)
    for _ in range(30):
        screen.add(power_w=690)
    rows = [row[56:].rstrip() for row in screen.text(40).splitlines() if row.startswith(" │")]
    assert len(rows[-1].split()[-1]) > len(rows[0].split()[-1]) > 0


def test_the_memory_bar_shows_what_is_in_use(screen):
    screen.add(memory_used_mib=81_559 / 4)
    used, free = re.search("(■+)(·+)", screen.text()).groups()
    assert 2 * len(used) <= len(free)


@pytest.mark.parametrize("keys", [["g"], ["down", "enter"]])
def test_the_pages_survive_any_width(screen, keys):
    screen.add()
    screen.press(*keys)
    assert all(screen.app.views[-1].draw(width, 24) for width in range(1, 16))
