"""Drives the real app in this process with Textual's pilot, on made-up readings and a made-up clock."""

import asyncio
import contextlib
import functools
import re
import time

from gputop.config import ConfigFile
from gputop.sources.demo import DemoSource
from gputop.ui.app import GputopApp, Sampled
from gputop.ui.screens.live import LiveDashboard
from tests.analysis.feed import TRAINING, Feed
from tests.helpers import PATIENCE_S


def in_event_loop(test):
    """Lets a test be `async def`."""
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


class Session:
    def __init__(self, pilot, interval=1):
        self.pilot, self.app, self.feed = pilot, pilot.app, Feed(interval)

    def show(self, *snapshots):
        for snapshot in snapshots:
            self.app.screen_stack[0].on_sampled(Sampled(snapshot))

    def add(self, readings=TRAINING, times=1, **more):
        """Samples of one GPU."""
        for _ in range(times):
            self.feed.add(readings | more)
            self.show(self.feed.snapshot)

    async def press(self, *keys):
        await self.pilot.press(*keys)

    def strips(self):
        compositor = self.app.screen._compositor
        rows = compositor.render_update(full=True, screen_stack=self.app._background_screens).strips
        return [[segment for strip in row for segment in strip] for row in rows]

    def text(self):
        return "\n".join("".join(segment.text for segment in row).rstrip() for row in self.strips())

    def words(self):
        return " ".join(self.text().replace("│", " ").split())

    def style_of(self, text):
        return next(segment.style for row in self.strips() for segment in row if text in segment.text)

    async def see(self, pattern, read=None):
        read, deadline = read or self.text, time.monotonic() + PATIENCE_S
        await self.pilot.pause(0)
        while not (match := re.search(pattern, read())):
            assert self.app.failure is None, self.app.failure
            assert time.monotonic() < deadline, f"{pattern!r} is not on the screen:\n{self.text()}"
            await self.pilot.pause(0.01)
        return match

    async def see_no(self, pattern):
        await self.see(rf"\A(?![\s\S]*(?:{pattern}))")

    async def click(self, text):
        await self.see(re.escape(text))
        y, row = next((y, row) for y, row in enumerate(self.text().split("\n")) if text in row)
        await self.pilot.click(offset=(row.index(text), y))


@contextlib.asynccontextmanager
async def running(app, size=(80, 24), interval=1):
    async with app.run_test(size=size, notifications=True) as pilot:
        yield Session(pilot, interval)
    app.config_file.close()
    if app.failure:
        raise app.failure


def dashboard(size=(80, 24), interval=1):
    """A live dashboard that shows what the test adds. Its viewer is `ml`."""
    file = ConfigFile()
    return running(GputopApp(LiveDashboard(DemoSource(), (), file), file), size, interval)
