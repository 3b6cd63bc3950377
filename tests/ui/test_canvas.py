"""Where Textual's own drivers are in use, as on Windows, the picture goes through the Line API."""

import json

from tests.helpers import python

WITHOUT_UNIX = """
    import json, os, signal, sys
    import asyncio, platformdirs  # these have their own parts for each system

    sys.modules.update(dict.fromkeys("fcntl grp psutil pwd pynvml resource termios tty".split()))
    for name in "fork geteuid getpgid getuid killpg setsid sysconf uname".split():
        delattr(os, name)
    for name in "SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGTSTP SIGWINCH".split():
        delattr(signal, name)

    from textual.drivers.headless_driver import HeadlessDriver
    from textual.events import Key

    from gputop.commands import dashboard, main
    from gputop.ui import start
    from gputop.ui.app import GputopApp
    from gputop.ui.widgets.canvas import Canvas

    async def use(app):
        async with app.run_test(size=(100, 30)) as pilot:
            def lines():
                return [app.query_one(Canvas).render_line(y) for y in range(30)]

            async def see(text):
                while not any(text in line.text for line in lines()):
                    assert app.failure is None, app.failure
                    await pilot.pause(0.02)

            for keys, text in STEPS:
                for key in keys.split():
                    app.take_input(Key(key, key if len(key) == 1 else None))
                await see(text)
            print(json.dumps([(line.text, line.cell_length) for line in lines()]), file=sys.__stdout__)

    STEPS = [
        ("", "pretrain.py"),
        ("L", "1980 MHz"),
        ("enter", "1980 lock"),
        ("down enter", "RANK=0"),
        ("K", "TERM"),
        ("escape escape e", "event"),
        ("escape 3 g", "100┤"),
    ]

    dashboard.is_interactive = lambda: True
    start.show = lambda view, **_: asyncio.run(use(GputopApp(view, driver=HeadlessDriver))) or 0
    sys.exit(main(["--demo"]))
"""


def test_the_demo_draws_and_takes_keys_with_nothing_of_unix():
    result = python(None, WITHOUT_UNIX)
    assert result.returncode == 0, result.stderr
    lines = json.loads(result.stdout)
    assert "DEMO" in lines[0][0] and "GPU 3  H100" in lines[1][0]
    assert {width for _, width in lines} == {100}
