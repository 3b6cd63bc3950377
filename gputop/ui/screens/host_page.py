"""A page opened from the dashboard, which shows the same host."""

from typing import TYPE_CHECKING

from gputop.ui.lines import Line
from gputop.ui.screens.help import Help
from gputop.ui.screens.page import Page

if TYPE_CHECKING:
    from gputop.ui.screens.dashboard import Dashboard


class HostPage(Page):
    def __init__(self, dashboard: "Dashboard") -> None:
        super().__init__()
        self.dashboard = dashboard

    def heading(self, width: int) -> Line:
        return self.dashboard.heading(width)

    def show_help(self) -> None:
        self.app.open_view(Help(self, self.heading, {}))
