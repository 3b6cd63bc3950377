"""What a program can rely on, as flat facts. A later release may add facts, and may change none."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import PATIENCE_S, eventually
from tests.rig import ALL, JOB, Rig

JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}
# Their keys are data, such as the states that happened to occur.
MAPPINGS = ("seconds_by_state",)


class Installation:
    """gputop on a stand-in node that has a bit of everything. `source` picks another copy of the package."""

    def __init__(self, folder, cleanup, source=None):
        self.folder, self._cleanup = folder, cleanup
        self.rig = rig = cleanup.enter_context(Rig("h100", "a100", "rtx4090", "h100"))
        self.env = rig.env | ({"PYTHONPATH": str(source)} if source else {})
        rig.set(ALL, may_write=1)
        rig.load(0, "train")
        rig.set(0, reasons=0x4)
        rig.process(0, rig.spawn("python train.py --name größe", SLURM_JOB_ID="4101"), 61000, 96)
        rig.set(1, mig_count=2)
        rig.process(1, rig.spawn("python serve.py"), 3000, mig=1)

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *arguments):
        return self.python("-m", "gputop", *arguments)

    def start(self, *arguments):
        command = [sys.executable, "-m", "gputop", *map(str, arguments)]
        pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        child = self._cleanup.enter_context(subprocess.Popen(command, env=self.env, cwd=self.folder, **pipes))
        self._cleanup.callback(child.terminate)
        return child

    def keep_a_lock(self):
        self.run("lock", "--gpu", 2, "--clock", "900-1410", "--memory-clock", 10501, "--power", 300, "--keep")


def json_facts(path, value):
    """Every key, with its type where its value is known."""
    yield path, True
    if value is not None:
        yield f"{path}: type", JSON_TYPES[type(value)]
    if isinstance(value, list):
        for item in value:
            yield from json_facts(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(MAPPINGS):
        for key, item in value.items():
            yield from json_facts(f"{path}.{key}", item)


def flags_and_library(gputop):
    return json.loads(gputop.python(Path(__file__).with_name("introspect.py"))).items()


def controller(gputop):
    """Administrators copy this line into sudoers, where it must match to the letter."""
    package = Path(gputop.python("-c", "import gputop; print(gputop.__file__)").strip()).parent
    line = re.search(r"^ +(\S+ .*process\.py)$", gputop.run("lock", "--help"), re.MULTILINE)[1]
    _, *words = shlex.split(line)
    yield "what sudo runs", shlex.join(words).replace(str(package), "gputop")
    yield "what sudo runs: exists", Path(words[-1]).is_file()


def status(gputop):
    gputop.keep_a_lock()
    watcher = gputop.start("status", "--json", "--watch", "--interval", 0.1)

    def with_an_event():
        gputop.rig.xid(0, 13)
        snapshot = json.loads(watcher.stdout.readline())
        return snapshot["events"] and snapshot["gpus"][0]["processes"][0]["command"] and snapshot

    snapshot = eventually(with_an_event)
    yield "status --json: version", snapshot["version"]
    # Which rates are known depends on how many samples it took.
    facts = json_facts("status --json", snapshot)
    yield from ((key, fact) for key, fact in facts if not re.search(r"(_percent|_mib_s): type", key))


def run_and_report(gputop):
    gputop.run("run", "--gpu", 0, "--output", "run.json", "--record", "run.db", "--", *JOB, "--work", 1)
    summary = json.loads((gputop.folder / "run.json").read_text())
    yield "run --output: version", summary["version"]
    yield from json_facts("run --output", summary)
    yield from json_facts("report --json", json.loads(gputop.run("report", "run.db", "--json", "--csv", "c")))
    header = (gputop.folder / "c").read_text().splitlines()[0]
    for position, column in enumerate(header.split(",")):
        yield f"report --csv {column}: position", position


def tune(gputop):
    gputop.rig.set(3, idle_w=300)  # so that there are lower limits to try, however slowly the job starts
    job = sys.executable, "-S", JOB[1], "--gpu", 3, "--work", 0.3
    gputop.run(
        "tune", "--gpu", 3, "--knob", "power", "--max-slowdown", 0, "--output", "tune.json", "--", *job
    )
    results = json.loads((gputop.folder / "tune.json").read_text())
    yield "tune --output: version", results["version"]
    # The best run is the baseline or not by chance, so its settings may be null.
    yield from (fact for fact in json_facts("tune --output", results) if not re.search("best.*:", fact[0]))


def metrics(gputop):
    gputop.keep_a_lock()
    server = gputop.start("serve", "--listen", "127.0.0.1:0", "--interval", 0.1)
    url = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.:]+", line)))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def page(route):
        with contextlib.closing(opener.open(url + route, timeout=PATIENCE_S)) as reply:
            return reply.read().decode()

    def complete_page():
        gputop.rig.xid(0, 13)
        text = page("/metrics")
        return all(word in text for word in ('xid="13"', "job_id=", "host_cpu", "nvlink_rx")) and text

    for family in text_string_to_metric_families(eventually(complete_page)):
        for sample in family.samples:
            yield f"metric {sample.name}", family.type
            for label, value in sample.labels.items():
                word = f"={value}" if sample.name.endswith(("_state", "_throttled")) else ""
                if label != "began_earlier":
                    yield f"metric {sample.name}{{{label}{word * (label in ('state', 'reason'))}}}", True
    for route in ("/metrics", "/"):
        yield f"GET {route}: metrics", "gputop_gpu_info" in page(route)


PARTS = {
    part.__name__: part for part in (flags_and_library, controller, status, run_and_report, tune, metrics)
}
