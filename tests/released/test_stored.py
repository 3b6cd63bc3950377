"""A recording and a lock journal that the first release wrote open whole."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest

from gputop.codec import to_plain
from gputop.recording.reader import Recording
from tests.helpers import gputop
from tests.released import DATA
from tests.ssh.stand_in import FOR_EVER, StandInSsh

SNAPSHOTS = [json.loads(line) for line in (DATA / "snapshots.jsonl").read_text().splitlines()]
JOURNAL = json.loads((DATA / "journal.json").read_text())


def cut_to(released, present):
    """`present` without the keys that were added since."""
    if isinstance(released, dict) and isinstance(present, dict):
        return {key: cut_to(released[key], value) for key, value in present.items() if key in released}
    if isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        return list(map(cut_to, released, present))
    return present


@pytest.fixture
def recording(tmp_path):
    return shutil.copy(DATA / "recording.db", tmp_path)


def test_every_field_of_the_recording_survives_and_it_can_grow(recording, machine):
    assert cut_to(SNAPSHOTS, to_plain(list(Recording(recording)))) == SNAPSHOTS
    assert gputop(machine("a100"), "record", recording, "--duration", 0.5, "--interval", 0.1).returncode == 0
    grown = to_plain(list(Recording(recording)))
    old = [snapshot for snapshot in grown if snapshot["host"] == SNAPSHOTS[0]["host"]]
    assert cut_to(SNAPSHOTS, old) == SNAPSHOTS
    assert len(grown) > len(old)


def test_the_report_of_the_recording_has_the_same_figures(recording, tmp_path):
    result = gputop(None, "report", recording, "--json", "--csv", tmp_path / "report.csv")
    assert (result.returncode, result.stderr) == (0, "")
    summary = json.loads((DATA / "report.json").read_text())
    assert cut_to(summary, json.loads(result.stdout)) == summary
    rows, present = (
        list(csv.DictReader((at / "report.csv").read_text().splitlines())) for at in (DATA, tmp_path)
    )
    assert cut_to(rows, present) == rows


def test_the_recording_replays(recording, terminal):
    terminal(None, "replay", recording, size=(160, 50)).see(r"train\.py")


def test_a_host_that_runs_that_release_is_shown_whole(tmp_path, monkeypatch):
    ssh = StandInSsh(tmp_path / "ssh")
    monkeypatch.setenv("PATH", str(ssh.folder), prepend=":")
    sent = SNAPSHOTS[0]
    ssh.host("old", f"printf '%s\\n' {shlex.quote(json.dumps({'version': 1} | sent))}; {FOR_EVER}")
    shown = json.loads(gputop(None, "status", "--json", "--ssh", "old").stdout)
    assert cut_to(sent["gpus"], shown["gpus"]) == sent["gpus"]


def test_the_kept_lock_is_shown_and_put_back(machine):
    rig = machine("h100", "a100", "rtx4090")
    rig.set(2, lock_min=900, lock_max=1410, mem_lock_min=10501, mem_lock_max=10501, limit_w=300)
    folder = Path(rig.env["GPUTOP_RUNTIME_DIR"])
    folder.mkdir()
    shutil.copy(DATA / "journal.json", folder / f"{JOURNAL['uuid']}.json")
    released = SNAPSHOTS[0]["gpus"][2]["lock"]
    shown = json.loads(gputop(rig, "status", "--json").stdout)["gpus"][2]["lock"]
    assert cut_to(released, shown) == released | {"since": pytest.approx(released["since"], abs=0.01)}
    assert gputop(rig, "unlock", "--gpu", 2, "--force").returncode == 0
    assert [rig.get(2, key) for key in ("lock_max", "mem_lock_min", "limit_w")] == [0, 0, 450]
    assert json.loads(gputop(rig, "status", "--json").stdout)["gpus"][2]["lock"] is None
