"""Whole screens, against tests/ui/golden. After a change to the picture, run this with GOLDEN=write."""

import os
import re
from pathlib import Path

import pytest

from tests.ui.harness import dashboard, in_event_loop
from tests.ui.made_up import minute

GOLDEN = Path(__file__).with_name("golden")


@pytest.fixture(autouse=True)
def _in_utc(zone):
    zone("UTC")


@pytest.mark.parametrize("gpus", [1, 8, 16])
@in_event_loop
async def test_the_dashboard_looks_as_it_did(gpus):
    async with dashboard() as screen:
        screen.show(*minute(gpus))
        for width, height in ((80, 24), (120, 36), (200, 55)):
            await screen.pilot.resize_terminal(width, height)
            path = GOLDEN / f"{gpus}-gpus-{width}x{height}.txt"
            if os.environ.get("GOLDEN") == "write":
                await screen.pilot.pause(2)
                path.write_text(screen.text() + "\n", "utf-8")
            await screen.see(rf"\A{re.escape(path.read_text('utf-8').removesuffix(chr(10)))}\Z")
            assert len(re.findall(r"\d\d°C", "".join(screen.text().split("╰")[:1]))) == gpus
