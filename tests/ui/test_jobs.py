"""Jobs, labels and memory by owner in the dashboard."""

import re

from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, Process, Snapshot, changed
from tests.analysis.feed import EPOCH, H100, TRAINING
from tests.ui.harness import dashboard, in_event_loop

RANK = Process(
    20, EPOCH, "ml", "/env/bin/python -u train.py", "compute", job_key="t", label="torchrun train.py"
)
NOTEBOOK = Process(30, EPOCH, "bo", "python -m ipykernel_launcher", job_key="n", label="notebook maps.ipynb")
SWEEP = Process(40, EPOCH, "vi", "python sweep.py", job_key="s")
HOMES = (0, 2, 4, 5)


def holding(*pairs, unlisted=0):
    processes = tuple(changed(process, memory_mib=mib) for process, mib in pairs)
    return dict(processes=processes, memory_used_mib=unlisted + sum(mib for _, mib in pairs))


def node(**of_the_last_rank):
    """Four ranks, the last with a context on GPU 0; a notebook; and two sweeps with one command."""
    ranks = [changed(RANK, pid=20 + n, rank=n, sm_percent=90, loaders=2) for n in range(4)]
    ranks[3] = changed(ranks[3], **of_the_last_rank)
    held = {index: [(rank, 40_000)] for index, rank in zip(HOMES, ranks, strict=True)}
    held[0] += [(changed(ranks[3], sm_percent=0), 520), (NOTEBOOK, 20_000)]
    held[1] = [(SWEEP, 9000), (changed(SWEEP, pid=41, job_key="z"), 8000)]
    gpus = (Gpu(n, **H100 | TRAINING | holding(*held.get(n, ())) | {"uuid": f"GPU-{n}"}) for n in range(6))
    return Analyser().add(Snapshot("node", EPOCH + 60, monotonic_s=0, interval_s=1, gpus=tuple(gpus)))


@in_event_loop
async def test_the_tree_has_a_row_for_each_job_with_all_its_gpus_and_enter_folds_it():
    async with dashboard((120, 36)) as screen:
        screen.show(node())
        await screen.see(r"(?s)8 processes.*0 +23 +ml +3 +520 .*stray from GPU 5")
        await screen.press("t")
        await screen.see(r"4 jobs, 8 processes.*\n.*\n.* 0,2,4-5 +ml +160520 .*▾ torchrun train\.py")
        await screen.see(r" 5,0 +23 +ml +3 +40520 .*└ train\.py +stray on GPU 0: 520 MiB +\+2 loaders")
        await screen.see(r" 40 +vi +9000 .*sweep\.py.*\n.* 41 +vi +8000 .*sweep\.py")
        await screen.press("down", "enter")
        await screen.see(r"▸ torchrun train\.py.*\n.*notebook maps\.ipynb")
        screen.show(node())
        await screen.press("enter", "down", "down", "enter")
        await screen.see(r"(?s)Process 21 .*/env/bin/python -u train\.py.*rank 1, one of 4 processes")


@in_event_loop
async def test_at_80_columns_the_tree_still_says_who_works_and_what_is_stopped():
    async with dashboard() as screen:
        screen.show(node(status="stopped"))
        await screen.press("t")
        await screen.see(r"0,2,4-5 +ml +160520 +90% .*rank 3 is")
        await screen.see(r" 23 +ml +3 +40520 .*train\.py +stopped")


@in_event_loop
async def test_a_selected_process_stays_selected_as_the_tree_opens_and_closes():
    async with dashboard((120, 36)) as screen:
        screen.show(node())
        await screen.press("end", "up", "t", "K")
        await screen.see(r"Send TERM to 1 process\?.*\n.* 41 +vi ")
        assert "whole job" not in screen.text()
        await screen.press("escape", "t", "enter")
        await screen.see("Process 41 ")


@in_event_loop
async def test_a_search_finds_a_label_and_in_the_tree_its_whole_job_which_k_offers():
    async with dashboard((120, 36)) as screen:
        screen.show(node())
        await screen.press("slash", *"maps", "enter")
        await screen.see(r"1 of 8 processes.*\n.*\n.*notebook maps\.ipynb")
        await screen.press("escape", "t", "slash", *"22", "enter")
        await screen.see(r"1 job, 1 of 8 processes.*\n.*\n.* 160520 ")
        await screen.press("down", "K")
        await screen.see(r"Send TERM to 4 processes\?")
        await screen.see("TERM +INT +KILL +USR1 +USR2 +STOP +CONT")


@in_event_loop
async def test_an_owner_has_one_letter_everywhere_and_an_ended_one_joins_the_others(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with dashboard((120, 36)) as screen:
        screen.add(times=20, **holding((SWEEP, 40_000), (NOTEBOOK, 20_000), unlisted=10_000))
        bar = await screen.see(r" (A+)(B+)(\?+)·+ +68\.4/")
        assert len(bar[1]) > len(bar[2]) > len(bar[3])
        await screen.see(r"(?s)A vi sweep\.py +39\.1.*B bo maps\.ipynb +19\.5.*\? unexplained +9\.8")
        await screen.see(r"A python sweep\.py.*\n.*B notebook maps\.ipynb")

        screen.add(times=20, **holding((NOTEBOOK, 20_000)))
        await screen.see(r"(?s)B bo maps\.ipynb +19\.5.*\+ small or ended +0\.0")
        chart = [row[:36] for row in screen.text().partition("Memory, GPU 0")[2].splitlines()]
        bands = [re.findall(r"[AB+?]{5,}", row) for row in chart]
        assert [run[0] for run in dict.fromkeys(row[0][0] for row in bands if row)] == ["?", "+", "B"]


@in_event_loop
async def test_a_gpus_details_account_for_all_of_its_memory():
    async with dashboard((100, 40)) as screen:
        screen.add(**holding((SWEEP, 40_000), (changed(NOTEBOOK, status="disk_sleep"), 20_000), unlisted=900))
        await screen.press("g")
        await screen.see(
            r"40,000 MiB +PID 40 +vi +python sweep\.py.*\n"
            r".*20,000 MiB +PID 30 +bo +notebook maps\.ipynb +blocked on disk.*\n"
            r".* 900 MiB +no listed process explains this.*\n.*20,659 MiB +free"
        )
        screen.add(processes=(SWEEP,), memory_used_mib=5000)
        await screen.see("5,000 MiB +whose is unknown: the driver does not say")
