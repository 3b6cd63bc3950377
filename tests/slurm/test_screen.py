"""What a small dashboard shows of Slurm."""

import re

from gputop.model import Allocation, changed
from tests.ui.harness import dashboard, in_event_loop
from tests.ui.made_up import minute


def with_allocations(*allocations, **host):
    """Eight GPUs, of which the last two are empty."""
    *_, snapshot = minute(8)
    given = (
        changed(gpu, state="allocated", allocation=allocation)
        for gpu, allocation in zip(snapshot.gpus[6:], allocations, strict=True)
    )
    return changed(snapshot, gpus=(*snapshot.gpus[:6], *given), **host)


@in_event_loop
async def test_the_memory_bar_stays_and_no_job_id_is_cut():
    async with dashboard() as screen:
        screen.show(with_allocations(Allocation("41_8", "ana"), Allocation("12345678_10", "ben")))
        await screen.see(r"(?s)MEMORY.*0 busy +96% ■.*6 allocated \S+ +0% ana 41_8 .*0% ben +0\.0/")
        await screen.pilot.resize_terminal(160, 24)
        await screen.see(r"(?s)GIVEN TO.*ben 12345678_10 +0%")
        assert len(re.findall("ana 41_8", screen.text())) == 1


@in_event_loop
async def test_the_header_says_for_as_long_as_slurm_does_not_answer():
    async with dashboard() as screen:
        *_, earlier, later = minute(8)
        screen.show(changed(earlier, slurm_error="slurmctld has not answered"))
        await screen.see("1 stalled .*no answer from Slurm")
        screen.show(later)
        await screen.see_no("Slurm")
