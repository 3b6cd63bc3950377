"""The demo runs on Textual's own drivers too, as on Windows."""

from tests.helpers import python

WITHOUT_UNIX = """
    import os, signal, sys, time
    import asyncio, platformdirs, psutil  # these have their own parts for each system

    sys.modules.update(dict.fromkeys("fcntl grp pwd pynvml resource termios tty".split()))
    for name in "fork geteuid getpgid getuid killpg setsid sysconf uname".split():
        delattr(os, name)
    for name in "SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGTSTP SIGWINCH".split():
        delattr(signal, name)

    from textual.app import App
    from textual.drivers.headless_driver import HeadlessDriver

    from gputop.commands import dashboard, main
    from gputop.ui import start

    async def use(pilot):
        deadline = time.monotonic() + 60
        for keys, text in STEPS:
            await pilot.press(*keys.split())
            while text not in pilot.app.export_screenshot(simplify=True).replace("&#160;", " "):
                assert time.monotonic() < deadline, text
                await pilot.pause(0.02)
        pilot.app.exit(return_code=7)

    def run(app):
        app.run(headless=True, size=(100, 36), auto_pilot=use)
        return app.failure or app.return_code

    STEPS = [
        ("", "pretrain.py"),
        ("L", "1980 MHz?"),
        ("enter", "It unlocks when you quit"),
        ("down enter", "RANK=0"),
        ("K", "TERM"),
        ("escape escape e", "newest first"),
        ("escape 3 g", "100┤"),
    ]

    App.get_driver_class = lambda _: HeadlessDriver
    dashboard.is_interactive, start.prepare = lambda: True, lambda: None
    start.show = lambda app, _: run(app)
    sys.exit(main(["--demo"]))
"""


def test_the_demo_draws_and_takes_keys_with_nothing_of_unix():
    result = python(None, WITHOUT_UNIX)
    assert result.returncode == 7, result.stderr
