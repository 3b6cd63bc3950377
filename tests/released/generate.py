"""Writes `data/` with an unpacked release: python -m tests.released.generate SOURCE

Run it as root, under `unshare --uts` with a made-up host name, which the recording keeps.
"""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.released import DATA
from tests.released.surface import PARTS, Installation
from tests.rig.machine import GPU_IS_LOST

PRINT_SNAPSHOTS = """
import json
from gputop.codec import to_plain
from gputop.recording.reader import Recording
for snapshot in Recording("recording.db"):
    print(json.dumps(to_plain(snapshot)))
"""


@contextlib.contextmanager
def installed(source):
    with contextlib.ExitStack() as cleanup:
        gputop = Installation(Path(cleanup.enter_context(tempfile.TemporaryDirectory())), cleanup, source)
        assert gputop.python("-c", "import gputop; print(gputop.__file__)").startswith(str(source))
        yield gputop


def write_surface(source):
    surface = {}
    for name, part in PARTS.items():
        with installed(source) as gputop:
            surface[name] = dict(part(gputop))
    lines = (
        f'"{name}": {{\n' + ",\n".join(f" {json.dumps(dict([fact]))[1:-1]}" for fact in facts.items()) + "\n}"
        for name, facts in surface.items()
    )
    (DATA / "surface.json").write_text("{" + ",\n".join(lines) + "}\n")


def write_stored_files(gputop):
    """A kept lock, and a recording in two sittings with a process that comes and goes, an Xid and a loss."""
    rig = gputop.rig
    gputop.keep_a_lock()
    (journal,) = Path(gputop.env["GPUTOP_RUNTIME_DIR"]).glob("GPU-*.json")
    shutil.copyfile(journal, DATA / "journal.json")
    recorder = gputop.start("record", "recording.db")
    pid = rig.spawn("python eval.py")
    for step in (
        lambda: rig.process(3, pid, 2000),
        lambda: rig.xid(0, 13),
        lambda: rig.process(3, pid, 0, kinds=0),
        lambda: rig.fault(3, code=GPU_IS_LOST),
        lambda: recorder.send_signal(signal.SIGINT),
    ):
        time.sleep(1.5)
        step()
    assert recorder.wait() == 0
    rig.heal()
    gputop.run("record", "recording.db", "--duration", 1)
    (DATA / "report.json").write_text(gputop.run("report", "recording.db", "--json"))
    (DATA / "report.csv").write_text(gputop.run("report", "recording.db", "--csv", "-"))
    (DATA / "snapshots.jsonl").write_text(gputop.python("-c", PRINT_SNAPSHOTS))
    shutil.copyfile(gputop.folder / "recording.db", DATA / "recording.db")


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    DATA.mkdir()
    write_surface(release)
    with installed(release) as installation:
        write_stored_files(installation)
