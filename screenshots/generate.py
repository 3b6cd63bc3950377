"""Draws the screenshots again, from the real program in a pseudo-terminal.

It takes about two minutes. Name parts to draw only those: dashboard, why, fleet, tune or report.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from gputop.analysis.analyser import Analyser
from gputop.codec import to_json
from gputop.model import changed
from gputop.recording.writer import Recorder
from gputop.sources.demo import DemoSource
from screenshots.svg import DARK, LIGHT, to_svg
from tests.helpers import gputop
from tests.rig import ALL, GPUTOP, JOB, Rig, Terminal
from tests.ssh.stand_in import FOR_EVER, StandInSsh

HERE = Path(__file__).parent


def save(terminal, name, palette=DARK):
    terminal.read(1.2)
    terminal.screen()
    (HERE / f"{name}.svg").write_text(to_svg(terminal.display.cells, palette))


def demo_snapshots(until_s, step_s=1):
    source, analyser = DemoSource(step_s, start_time=time.time() - until_s), Analyser()
    return (analyser.add(source.sample_at(second)) for second in range(0, until_s + 1, step_s))


def demo(columns, rows, *flags):
    command = ["env", "COLORTERM=truecolor", sys.executable, "-m", "screenshots.warm_demo", *flags]
    home = str(Path(os.environ["XDG_CONFIG_HOME"]).parent)
    terminal = Terminal(command, os.environ | {"HOME": home}, columns, rows)
    terminal.see("H100")
    terminal.read(12)
    terminal.type("\x1b\x1b")  # clears what was said about the time that the demo skipped
    return terminal


def press(terminal, keys, pattern):
    terminal.type(keys)
    terminal.see(pattern)


def dashboard():
    with demo(160, 44) as terminal:
        press(terminal, "1c", "GPU clock")
        press(terminal, "1410\r", "1410 lock")
        terminal.read(12)
        terminal.type("jjjjj")
        save(terminal, "dashboard")
        press(terminal, "g", "UUID")
        save(terminal, "gpu-details")
        terminal.type("g")
        terminal.resize(120, 36)
        save(terminal, "dashboard-light", LIGHT)
        terminal.resize(80, 24)
        save(terminal, "dashboard-80x24")
        press(terminal, "c", "GPU clock")
        save(terminal, "clock-dialog")
        terminal.resize(100, 30)
        press(terminal, "\x1b/train_vit\rj\r", "Command")
        save(terminal, "process-details")
        press(terminal, "\x1b\x1bOQ", "Notices")
        save(terminal, "settings")
    with demo(160, 44, "--theme", "tokyo-night") as terminal:
        press(terminal, "vt", r"(?s)Every GPU.* jobs, ")
        save(terminal, "every-gpu-and-jobs")
        terminal.resize(120, 36)
        press(terminal, "?", "Help: keys")
        save(terminal, "help")


def why():
    with demo(100, 20) as terminal:
        press(terminal, "w", "Rank 2 differs")
        save(terminal, "why")


def fleet(folder):
    """Each node is the demo at another moment, behind a stand-in for ssh."""
    ssh = StandInSsh(folder / "ssh")
    moments = list(demo_snapshots(600))
    troubled = [snapshot for snapshot in moments[20:] if any(gpu.state == "stalled" for gpu in snapshot.gpus)]
    healthy = [s for s in moments[20:] if not any(gpu.state in ("stalled", "hot") for gpu in s.gpus)]
    for number, snapshot in enumerate([*healthy[:: len(healthy) // 11][:11], troubled[30]], 1):
        (ssh.folder / f"{number}.json").write_text(to_json(changed(snapshot, interval_s=60)) + "\n")
        ssh.host(f"node{number:02}", f"cat {number}.json; {FOR_EVER}")
    ssh.host("node13", "echo 'ssh: connect to host node13 port 22: Connection refused' >&2; exit 255")
    env = os.environ | {"PATH": f"{ssh.folder}:{os.environ['PATH']}"}
    with Terminal([GPUTOP, "--ssh", "node[01-13]"], env, 130, 22) as terminal:
        terminal.see("refused")
        save(terminal, "fleet")


def tune():
    """The demo has no command to run, so this one is on the stand-in driver."""
    with Rig("h100") as rig:
        rig.set(ALL, may_write=1)
        job = shutil.copy(JOB[1], rig.folder / "train.py")
        arguments = "tune --gpu 0 --max-slowdown 10 -- python3 train.py --work 3"
        script = f"cd {Path(job).parent}; exec {GPUTOP} {arguments}"
        with Terminal(["sh", "-c", script], rig.env, 100, 70) as terminal:
            assert terminal.finish(300) == 0
            table = terminal.output.rindex(b"\n", 0, terminal.output.rindex(b"Setting"))
            terminal.output[:table] = f"$ gputop {arguments}\r\n".encode()
            terminal.display = type(terminal.display)(100, terminal.output.count(b"\n") + 1)
            save(terminal, "tune")


def report(folder):
    from tests.browser import open_page

    with Recorder(folder / "night.db") as recorder:
        for snapshot in demo_snapshots(300):
            recorder.add(snapshot)
    gputop(None, "report", folder / "night.db", "--html", folder / "night.html").check_returncode()
    with open_page(folder / "night.html") as page:
        page.screenshot(
            path=HERE / "report.png", full_page=True, clip=dict(x=0, y=0, width=1200, height=1680)
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = f"{folder}/.config"  # neither reads nor changes your own settings
        parts = {"dashboard": dashboard, "why": why, "tune": tune}
        parts |= {"fleet": lambda: fleet(Path(folder)), "report": lambda: report(Path(folder))}
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
