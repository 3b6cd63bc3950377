"""The pages behind `g`, `e`, Enter and `K`."""

import re
from dataclasses import replace

import pytest

from gputop.model import MigInstance
from tests.analysis.feed import HUNG, JOB
from tests.ui.harness import dashboard, in_event_loop

SLICE = MigInstance(0, "MIG-0", memory_used_mib=4000, memory_total_mib=10_000)


@in_event_loop
async def test_a_problem_stands_out_among_the_events_and_a_reader_keeps_their_place():
    async with dashboard() as screen:
        screen.add(times=5)
        screen.add(HUNG, times=12)
        screen.add(times=5)
        await screen.press("e")
        await screen.see("Now busy")
        assert screen.style_of("Now stalled").bold and not screen.style_of("Now busy").bold

        for pid in range(1, 40):
            screen.add(processes=(replace(JOB, pid=pid),))
        await screen.see("PID 39 ")
        await screen.press("pagedown")
        await screen.see_no("PID 39 ")
        before = [row[:70] for row in screen.text().splitlines()[2:-2]]
        screen.add(processes=(replace(JOB, pid=77, command="python " + "long " * 20),))
        await screen.see(re.escape(before[0]))
        assert [row[:70] for row in screen.text().splitlines()[2:-2]] == before
        await screen.press("home")
        screen.add(processes=())
        await screen.see(r"newest first.*\n.*PID 77 \(ml\) ended")


@pytest.mark.parametrize("keys", [["g"], ["down", "enter"]])
@in_event_loop
async def test_the_middle_tick_is_in_the_middle_and_a_page_survives_any_size(keys):
    async with dashboard() as screen:
        screen.add()
        await screen.press(*keys)
        for size in ((2, 24), (13, 3), (80, 45), (80, 46), (80, 47)):
            await screen.pilot.resize_terminal(*size)
            await screen.see(rf"\A(.*\n){{{size[1] - 1}}}.*\Z")
            ticks = [y for y, row in enumerate(screen.text().splitlines()) if "┤" in row]
            assert size[0] < 80 or ticks[1] - ticks[0] == ticks[2] - ticks[1]


@pytest.mark.parametrize(("mib", "unit", "top"), [(100, "MiB", "125"), (80_000, "GiB", "80")])
@in_event_loop
async def test_a_memory_chart_suits_the_process_and_stays_within_the_card(mib, unit, top):
    async with dashboard() as screen:
        screen.add(processes=(replace(JOB, memory_mib=mib),))
        await screen.press("down", "enter")
        assert (await screen.see(r"Memory, GPU 0 ─+ (\w+).*\n.*\n│ *(\S+)┤")).groups() == (unit, top)


@pytest.mark.parametrize(
    ("interval", "step", "gpu", "text"),
    [
        (5, 50, dict(memory_reserved_mib=3559), "600 MiB a minute; at this rate the GPU is full in 30m"),
        (600, 2, {}, "12 MiB an hour; at this rate the GPU is full in 74d"),
        (5, 50, dict(mig=(SLICE,)), "600 MiB a minute; at this rate its MIG instance is full in 10m"),
        (5, 50, dict(memory_total_mib=None), "600 MiB a minute ╰"),
    ],
)
@in_event_loop
async def test_growth_says_when_the_memory_runs_out(interval, step, gpu, text):
    async with dashboard(interval=interval) as screen:
        for n in range(8):
            process = replace(JOB, memory_mib=1000 + step * n, mig_uuid="MIG-0" if "mig" in gpu else None)
            screen.add(processes=(process,), **gpu)
        await screen.press("down", "enter")
        await screen.see(f"growing by {text}", screen.words)
        screen.add(processes=(), **gpu)
        await screen.see_no("growing")


@in_event_loop
async def test_a_process_page_never_passes_to_a_newcomer_with_its_pid():
    async with dashboard() as screen:
        screen.add()
        await screen.press("down", "enter")
        for start_time in (None, 99.0):  # the driver lists a process before /proc is read
            screen.add(processes=(replace(JOB, start_time=start_time, memory_mib=5),))
            await screen.see(r"its last figures.*\n.*60,000 MiB, peak")
        await screen.press("K")
        assert "TERM" not in screen.text()


@in_event_loop
async def test_mig_instances_list_their_processes_and_unlisted_memory_needs_a_whole_list():
    async with dashboard((80, 70)) as screen:
        screen.add(memory_used_mib=60_700)
        await screen.press("g")
        for readings in (dict(processes_listed=False), dict(processes=(JOB, replace(JOB, memory_mib=None)))):
            screen.add(memory_used_mib=60_700)
            await screen.see("Unlisted memory +700 MiB")
            screen.add(**readings)
            await screen.see_no(r"Unlisted memory +\d")
        screen.add(mig=(SLICE, MigInstance(1, "MIG-1")), processes=(replace(JOB, mig_uuid="MIG-0"),))
        expected = "MIG 0 4,000 of 10,000 MiB MIG-0 PID 100, 60,000 MiB: python train.py MIG 1 – of – MIG-1 ╰"
        await screen.see(expected, screen.words)


@in_event_loop
async def test_a_yes_does_not_cover_processes_that_are_taken_in_after_it():
    async with dashboard() as screen:
        screen.add(processes=tuple(replace(JOB, pid=pid, user="bo", job_key="7") for pid in (1, 2)))
        await screen.press("down", "K")
        await screen.see(r"(?s)\[ \] The whole job.*Type yes")
        await screen.press(*"yes", "tab", "enter")
        await screen.see(r"(?s)Send TERM to 2 processes\?.*\[x\] The whole job")


@in_event_loop
async def test_an_equal_command_line_does_not_make_a_job():
    async with dashboard() as screen:
        screen.add(processes=tuple(replace(JOB, pid=pid, command="VLLM::EngineCore") for pid in (1, 2)))
        await screen.press("down", "K")
        await screen.see("Send TERM")
        await screen.press("tab")
        assert "Send TERM to 1 process?" in screen.text() and "whole job" not in screen.text()
