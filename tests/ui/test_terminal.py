"""Poor links, odd terminals, odd text, and a GPU that stops answering."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import termios

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.ui.terminal.painter import Painter, paint
from tests.helpers import eventually
from tests.rig import ALL, GPUTOP, Terminal
from tests.rig.display import Display
from tests.rig.machine import GPU_IS_LOST

pytestmark = pytest.mark.fresh

LEFT_ALTERNATE_SCREEN = b"\x1b[?25h\x1b[?1049l"


@pytest.fixture
def rig(machine):
    rig = machine("h100", "h100")
    for gpu in range(2):
        rig.load(gpu, "train")
        rig.process(gpu, rig.spawn(f"job-{gpu}"), 2000 - gpu, 90)
    return rig


def still_updates(screen, rig, degrees=81):
    rig.set(0, temp=degrees)
    screen.see(f"{degrees}[° ]C")


def echoes(screen):
    return bool(termios.tcgetattr(screen._fd)[3] & termios.ECHO)


_STYLES = st.sampled_from(["0", "1;31;49", "7;39;49", "38;5;200;48;5;17", "2;38;2;1;2;3", "1;90"])
_RUNS = st.lists(st.tuples(_STYLES, st.sampled_from(["ab", "  ", "█a", "训"])), min_size=1, max_size=5)
_PATCHES = st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 9]), _RUNS)


def frame(row, column, runs):
    """Part of a row, as Textual writes it."""
    return f"\x1b[{row};{column}H" + "".join(f"\x1b[{style}m{text}\x1b[0m" for style, text in runs)


@settings(max_examples=60)
@given(st.lists(_PATCHES, min_size=2, max_size=6))
def test_sending_only_changes_gives_the_same_picture_as_textuals_own_frames(patches):
    painter, picture, direct, diffed = Painter(), {}, Display(20, 2), Display(20, 2)
    for patch in patches:
        direct.feed(frame(*patch).encode())
        paint(picture, frame(*patch))
        diffed.feed(painter.changes(picture, 20, 2).encode())
    for y in range(2):
        assert [diffed.cells.buffer[y][x] for x in range(20)] == [
            direct.cells.buffer[y][x] for x in range(20)
        ]


def test_a_changed_figure_costs_a_few_bytes():
    painter, picture = Painter(), {}
    for watts in ("616W", "617W"):
        paint(picture, frame(1, 1, [("1", "GPU 0 "), ("39;49", watts)]))
        sent = painter.changes(picture, 80, 24)
    assert sent == "\x1b[1;9H7"


@pytest.mark.parametrize(
    ("ending", "status"),
    [(lambda screen: screen.type("q"), 0), (lambda screen: os.kill(screen.pid, signal.SIGTERM), 143)],
    ids=["q", "TERM"],
)
def test_the_terminal_is_restored(rig, terminal, ending, status):
    screen = terminal(rig)
    screen.see("job-0")
    assert not echoes(screen)
    ending(screen)
    assert screen.finish() == status
    assert screen.output.endswith(LEFT_ALTERNATE_SCREEN) and echoes(screen)


def test_it_ends_when_the_terminal_closes_without_a_signal(rig, terminal):
    screen = terminal(rig, wrapper=["sh", "-c", 'trap "" HUP; "$@"; exit $?', "sh"])
    screen.see("job-0")
    screen.hang_up()
    assert screen.finish() == 129


def test_a_bug_restores_the_terminal_and_the_gpu_and_is_reported_briefly(rig, cleanup):
    script = (
        "import sys; from gputop.commands import main; from gputop.ui.screens.dashboard import Dashboard;"
        "Dashboard.action_show_events = lambda self: 1 / 0; sys.exit(main([]))"
    )
    screen = cleanup.enter_context(Terminal([sys.executable, "-c", script], rig.env, 80, 24))
    screen.see("job-0")
    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\r")
    screen.see("1980 lock")
    screen.type("e")
    assert screen.finish() == 1
    report = screen.output.split(LEFT_ALTERNATE_SCREEN)[1].decode()
    assert "ZeroDivisionError" in report and "job-0" not in report and report.count("\n") < 8
    assert echoes(screen) and rig.get(0, "lock_max") == 0


def test_sampling_goes_on_while_the_link_is_stalled_and_the_screen_catches_up(rig, terminal):
    screen = terminal(rig, "--interval", "0.1")
    screen.see("job-0")
    with open(f"/proc/{screen.pid}/fd/1", "wb", opener=lambda p, f: os.open(p, f | os.O_NOCTTY)) as link:
        termios.tcflow(link, termios.TCOOFF)
        for degrees in range(40, 60):
            rig.set(0, temp=degrees)
            calls = rig.get(ALL, "calls")
            eventually(lambda calls=calls: rig.get(ALL, "calls") > calls + 20)
        sent = len(screen.output)
        termios.tcflow(link, termios.TCOON)
        screen.see("59°C")
        assert screen.output.count(b"\x1b[4;", sent) < 12  # rows of GPU 0: the frames between were dropped
        termios.tcflow(link, termios.TCOOFF)
        screen.type("q")
        assert screen.finish() == 0


def test_ctrl_z_then_fg_or_kill(rig, cleanup):
    shell = Terminal(["bash", "--norc", "-i"], rig.env | {"PS1": "ready> ", "HISTFILE": ""}, 80, 24)
    cleanup.enter_context(shell).see("ready>")
    shell.type(f"{GPUTOP}\r")
    shell.see("job-0")
    shell.type("\x1a")
    shell.see(r"Stopped[\s\S]*ready>")
    assert LEFT_ALTERNATE_SCREEN in shell.output
    shell.type("clear; fg\r")
    still_updates(shell, rig)
    shell.see("job-1")
    assert b"not answering" not in shell.output

    shell.type("L")
    shell.see(r"MHz\?")
    shell.type("\r")
    shell.see("1980 lock")
    shell.type("\x1a")
    shell.see(r"Stopped[\s\S]*ready>")
    shell.type("kill %1\r")
    eventually(lambda: shell.read(0.05) or rig.get(0, "lock_max") == 0)


def test_ages_hold_when_the_wall_clock_jumps(rig, cleanup):
    script = (
        "import signal, sys, time; from gputop.commands import main; real = time.time;"
        "signal.signal(signal.SIGUSR1, lambda *_: setattr(time, 'time', lambda: real() + 5 * 86400));"
        "sys.exit(main(['--interval', '0.1']))"
    )
    screen = cleanup.enter_context(Terminal([sys.executable, "-c", script], rig.env, 80, 24))
    screen.see("job-0")
    os.kill(screen.pid, signal.SIGUSR1)
    for degrees in (81, 82):
        still_updates(screen, rig, degrees)
    screen.see(r"(?s)GPU 0 +busy( ≥\d+[sm])?:.*\d[sm]  ■ job-0")


def test_it_survives_any_size_and_stray_bytes(rig, terminal):
    screen = terminal(rig)
    screen.see("job-0")
    dice = random.Random(1)
    views = {"g": "UUID", "j\r": "Command", "K": "TERM", "c": "GPU clock", "L": "cancel", "?": "Help: keys"}
    for keys, sign in (views | {"e": "event", "p": "PAUSED"}).items():
        screen.type(keys)
        screen.see(sign)
        for size in ((1, 1), (20, 5), (dice.randint(1, 250), dice.randint(1, 70)), (80, 24)):
            screen.resize(*size)
            screen.read(0.03, until=rb"\x1b\[2J")
        screen.see(sign)
        screen.type("p" if keys == "p" else "\x1b")
        screen.see_no(sign)
    screen.type(b"\xe9p")
    screen.see("PAUSED")
    screen.type("p")
    still_updates(screen, rig)


@pytest.mark.parametrize("setting", ["LANG=C", "TERM=linux", "TERM=vt100", "GPUTOP_OPTIONS=--ascii"])
def test_plain_terminals_get_ascii(rig, terminal, setting):
    screen = terminal(rig, wrapper=["env", setting])
    screen.see(r"(?s)68 C.*job-0")
    screen.type("g")
    screen.see(r"(?s)History.*100\+")
    assert screen.output.isascii()


@pytest.mark.parametrize(
    ("setting", "colours"), [("TERM=xterm", {*range(31, 37), 90}), ("NO_COLOR=1", set())]
)
def test_only_the_terminals_own_colours_are_used_and_never_a_background(rig, terminal, setting, colours):
    screen = terminal(rig, wrapper=["env", setting])
    screen.see("job-0")
    screen.type("j")
    eventually(lambda: screen.read(0.05) or re.search(rb"[\[;]7m", screen.output))
    codes = {
        int(code) for codes in re.findall(rb"\x1b\[([\d;]+)m", screen.output) for code in codes.split(b";")
    }
    assert codes <= {0, 1, 2, 7, 39} | colours and bool(codes & colours) == bool(colours)


def test_a_command_line_stays_text(rig, terminal):
    commands = [b"a-\x1b]0;title\x07\xc2\x9b7m-z", b"b-[bold][/oops]-z", "c-训练-z".encode(), b"d-\xff\n-z"]
    for command in [*commands, b"e-" + b"x" * 100_000 + b"-z"]:
        rig.process(0, rig.spawn(command), 100)
    screen = terminal(rig, size=(120, 40))
    for row in (r"a-.*title.*-z", r"b-\[bold\]\[/oops\]-z", "c-训练-z", r"d-\? -z", "e-x+…x+-z"):
        screen.see(row + " *│\n")
    assert b"\x1b]" not in screen.output and b"\xc2\x9b" not in screen.output


def test_a_hung_gpu_says_so_and_costs_one_row(rig, terminal):
    screen = terminal(rig)
    screen.see("job-1")
    rig.fault(1, delay_ms=600_000)
    assert "W" not in screen.see(r"1 +lost .*not answering.*")[0]
    still_updates(screen, rig)
    screen.type("q")
    assert screen.finish() == 0


def test_a_lost_gpu_returns_and_an_xid_is_explained(rig, terminal):
    screen = terminal(rig, "--interval", "0.2")
    screen.see("job-1")
    rig.xid(0, 119)
    screen.see("GPU 0: Xid 119: GSP")
    rig.fault(1, code=GPU_IS_LOST)
    screen.see("1 +lost")
    rig.heal()
    screen.see(r"(?s)1 +busy.*job-1")


@pytest.mark.system
@pytest.mark.parametrize("program", ["tmux", "screen"])
def test_it_works_in_a_multiplexer(rig, cleanup, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    inner = ["env", *(f"{name}={rig.env[name]}" for name in ("LD_LIBRARY_PATH", "NVRIG_STATE")), GPUTOP]
    socket = str(tmp_path / "s")
    command = {
        "tmux": ["tmux", "-S", socket, "-f", os.devnull, "new"],
        "screen": ["screen", "-c", os.devnull],
    }[program]
    cleanup.callback(subprocess.run, ["tmux", "-S", socket, "kill-server"], capture_output=True)
    screen = cleanup.enter_context(Terminal([*command, *inner], rig.env | {"SCREENDIR": socket}, 100, 30))
    screen.see(r"(?s)[⠁-⣿].*job-0")
    still_updates(screen, rig)
    screen.type("L")
    screen.see(r"MHz\?")
    screen.type("\r")
    screen.see("1980 lock")
    controller = psutil.Process(rig.writes()[0].pid)
    screen.type("q")
    screen.finish()
    eventually(lambda: not controller.is_running() or controller.status() == psutil.STATUS_ZOMBIE)
    assert rig.get(0, "lock_max") == 0


def test_the_driver_is_shut_down_on_sigterm(rig, cleanup):
    script = (
        "import sys, time, pynvml; from gputop.commands import main;"
        "pynvml.nvmlShutdown = lambda: time.sleep(0.05) or print('shut down', flush=True); sys.exit(main([]))"
    )
    screen = cleanup.enter_context(Terminal([sys.executable, "-c", script], rig.env, 80, 24))
    screen.see("job-0")
    os.kill(screen.pid, signal.SIGTERM)
    assert screen.finish() == 143 and b"shut down" in screen.output
