"""The dashboard of a replay."""

from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gputop.ui import keys, theme
from gputop.ui.lines import Line
from gputop.ui.replay import destination
from gputop.ui.screens.dashboard import Dashboard
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.prompt import Prompt

if TYPE_CHECKING:
    from gputop.ui.replay.app import ReplayApp

_KEYS_OF_THE_TIMELINE = ("tag", "toggle_pause", "step_lock")  # turned off here, so that they reach the app


class ReplayDashboard(Dashboard):
    """The dashboard of a recording, with a prompt for a time to go to, and keys to change host."""

    BINDINGS = keys.bindings(*keys.REPLAY)
    app: "ReplayApp"

    def __init__(self, host: ShownHost) -> None:
        super().__init__(host)
        self._where = Prompt("Go to:", submitted=self._go_to, placeholder=destination.EXAMPLES)

    def body(self) -> ComposeResult:
        yield from super().body()
        yield self._where

    def standing_fact(self, width: int) -> Line | None:
        if self.app.reading:
            return [(" Reading further back for the charts…", theme.FAINT)]
        return super().standing_fact(width)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "step_host":
            return len(self.app.player.timeline.hosts) > 1
        return action not in _KEYS_OF_THE_TIMELINE and super().check_action(action, parameters)

    async def action_ask_where(self) -> None:
        self.app.say("")
        await self._where.ask()

    def _go_to(self, text: str) -> None:
        if text.strip():
            self.app.go_to(text.strip())

    def action_step_host(self, step: int) -> None:
        player = self.app.player
        hosts, here = player.timeline.hosts, player.moment
        player.go(
            player.timeline.nearest(here.position_s, hosts[(hosts.index(here.host) + step) % len(hosts)])
        )
        self.redraw()
