"""Where Textual's own drivers are in use, as on Windows, the picture goes through the Line API."""

import asyncio

from gputop.analysis.analyser import Analyser
from gputop.sources.demo import DemoSource
from gputop.ui.app import GputopApp
from gputop.ui.screens.live import LiveDashboard
from gputop.ui.widgets.canvas import Canvas


def test_the_demo_draws_and_takes_keys_without_our_terminal_driver():
    source = DemoSource()
    dashboard = LiveDashboard(source, [])
    app = GputopApp(dashboard)

    async def use():
        async with app.run_test(size=(100, 30)) as pilot:
            app.post(dashboard.add, Analyser().add(source.sample_at(0)))
            await pilot.pause()
            await pilot.press("3", "g")
            await pilot.pause()
            return [app.query_one(Canvas).render_line(y) for y in range(30)]

    strips = asyncio.run(use())
    assert app.failure is None
    assert "DEMO" in strips[0].text and "GPU 3  H100" in strips[1].text
    assert {strip.cell_length for strip in strips} == {100}
