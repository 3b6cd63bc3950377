"""What every part of the check shares: running gputop and the loads, keeping their output, and verdicts."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gputop

GPUTOP = (sys.executable, "-m", "gputop")
Json = dict[str, Any]
_LOAD_START_S = 120  # PyTorch's first import from a cold disk
_UNTIL_STOPPED_S = 280  # a load also ends by itself, should we be killed
_SETTLE_S = 2  # the driver averages utilisation and power over up to a second


class CannotRun(Exception):
    """A part cannot go on. The message says why."""


def json_lines(path: Path) -> list[Json]:
    """The complete lines of a file that may still be growing."""
    return [json.loads(line) for line in path.read_text("utf-8").split("\n")[:-1] if line.startswith("{")]


def stop(child: subprocess.Popen[bytes]) -> None:
    """Ctrl-C first, on which nvidia-smi and gputop write what they hold."""
    for number in (signal.SIGINT, signal.SIGKILL):
        child.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(3)
            return


class Check:
    """One run of the check. Each file that it saves is named after the present part."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.uuid = ""
        self._part = "start"
        self._wrong: list[str] = []
        self._unchecked: list[str] = []
        # Children must find the same gputop, wherever it was installed.
        path = [str(Path(gputop.__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
        self.env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path)), "GPUTOP_OPTIONS": ""}

    def begin(self, part: str) -> None:
        self._part = part
        self.say(f"\n{part}")

    def say(self, text: str) -> None:
        print(text)
        with (self.args.save / "log.txt").open("a", encoding="utf-8") as log:
            print(text, file=log)

    def expect(self, holds: bool, text: str) -> None:
        self.say(f"  {'ok' if holds else 'WRONG':10}{text}")
        if not holds:
            self._wrong.append(f"{self._part}: {text}")

    def skip(self, text: str) -> None:
        self.say(f"  {'unchecked':10}{text}")
        self._unchecked.append(text)

    def conclude(self) -> int:
        self.say(f"\n{len(self._wrong)} wrong, {len(self._unchecked)} unchecked. Saved in {self.args.save}")
        for text in self._wrong:
            self.say(f"  {text.splitlines()[0]}")
        return 1 if self._wrong else 0

    def file(self, name: str) -> Path:
        return Path(self.args.save, f"{self._part}-{name}")

    @contextlib.contextmanager
    def running(self, name: str, command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
        """Runs a command until the block ends, with its output in the file `name`."""
        with self.file(name).open("wb") as output, self.file("stderr.txt").open("ab") as errors:
            usual: Json = {"env": self.env, "stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
            child: subprocess.Popen[Any] = subprocess.Popen(command, **usual | options)
            try:
                yield child
            finally:
                stop(child)

    def finish(self, name: str, command: Sequence[str], timeout: float | None = None, **options: Any) -> Path:
        """Runs a command to a good end, and gives the file that has its output."""
        self.file("stderr.txt").touch()
        said_before = self.file("stderr.txt").stat().st_size
        with self.running(name, command, **options) as child:
            try:
                problem = child.wait(timeout) and f"exited with {child.returncode}"
            except subprocess.TimeoutExpired:
                problem = f"gave no answer in {timeout:g} s"
        if problem:
            said = self.file("stderr.txt").read_bytes()[said_before:].decode(errors="replace").strip()
            raise CannotRun(f"`{' '.join(command)}` {problem}. {said[-2000:]}")
        return self.file(name)

    def status(self, name: str, **options: Any) -> Json:
        output = self.finish(f"{name}.json", [*GPUTOP, "status", "--json"], self.args.timeout, **options)
        return json_lines(output)[0]

    def gpu_in(self, snapshot: Json) -> Json:
        gpus: list[Json] = snapshot["gpus"]
        return next(gpu for gpu in gpus if gpu["uuid"] == self.uuid)

    def find_gpu(self) -> None:
        """The first step, since nothing else is worth trying if this fails."""
        self.begin("start")
        began = time.monotonic()
        snapshot = self.status("status")
        gpu = next((gpu for gpu in snapshot["gpus"] if gpu["index"] == self.args.gpu), None)
        if gpu is None:
            raise CannotRun(f"there is no GPU {self.args.gpu}. Choose another with --gpu.")
        if gpu["error"] or not gpu["uuid"]:
            raise CannotRun(f"GPU {self.args.gpu} cannot be read: {gpu['error'] or 'it has no UUID'}")
        self.uuid = self.env["CUDA_VISIBLE_DEVICES"] = gpu["uuid"]
        about = f"{gpu['name']}, driver {snapshot['driver']}, {gpu['state']}"
        self.expect(True, f"status answered in {time.monotonic() - began:.2f} s: {about}")
        if gpu["state"] != "free":
            self.say(f"  It is not free ({gpu['reason']}), so the known loads may read otherwise.")

    def load_command(self, seconds: float, *names: str) -> list[str]:
        return [self.args.python, str(Path(__file__).with_name("workloads.py")), str(seconds), *names]

    def finished_loads(self, output: Path) -> list[Json]:
        """Those that ran to their end. One that could not run counts as wrong."""
        for load in (loads := json_lines(output)):
            if "error" in load:
                self.expect(False, f"the load {load['load']} could not run: {load['error']}")
        return [load for load in loads if "ended" in load]

    @contextlib.contextmanager
    def under_load(self, name: str) -> Iterator[None]:
        """Runs one load, steady from the start of the block to its end."""
        with self.running("load.jsonl", self.load_command(_UNTIL_STOPPED_S, name)) as child:
            deadline = time.monotonic() + _LOAD_START_S
            while child.poll() is None and time.monotonic() < deadline and not self._load_news():
                time.sleep(0.05)
            if "began" not in (news := self._load_news()):
                said = self.file("stderr.txt").read_text("utf-8", "replace").strip().rpartition("\n")[2]
                cause = news.get("error") or said or "it said nothing"
                raise CannotRun(f"the load did not start: {cause}. Give --python one that has PyTorch.")
            time.sleep(_SETTLE_S)
            yield

    def _load_news(self) -> Json:
        return next(iter(json_lines(self.file("load.jsonl"))), {})
