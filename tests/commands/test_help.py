from gputop.commands import SUBCOMMANDS
from tests.helpers import gputop


def test_the_first_screen_of_help_has_the_dashboard_and_every_command_and_the_flags_follow(machine):
    lines = gputop(machine("desktop"), "--help").stdout.splitlines()
    first_screen = "\n".join(lines[:24])
    assert first_screen.index("open the dashboard") < first_screen.index("commands")
    assert [name for name in SUBCOMMANDS if f"\n  {name} " not in first_screen] == []
    assert "--read-only" in "\n".join(lines[24:])
    assert max(map(len, lines[:24])) < 80
