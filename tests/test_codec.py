import json

import pytest

from gputop.codec import FormatError, from_json, to_json
from gputop.model import Event, Gpu, Lock, Process, Snapshot


def test_a_snapshot_survives_the_round_trip():
    process = Process(7, 12.5, "ml", "python 训练.py", memory_mib=512)
    gpu = Gpu(0, "GPU-a", power_w=61.5, throttle_reasons=(), lock=Lock("held"), processes=(process,))
    snapshot = Snapshot("node", 100.0, events=(Event(99.0, "xid", "Xid 79"),), gpus=(gpu,))
    assert from_json(to_json(snapshot)) == snapshot


def test_nonsense_is_dropped_and_text_is_cleaned():
    gpu = {"index": 0, "utilization": 250, "power_w": "9", "name": "a\x1b[2Jb", "state": "new", "extra": 1}
    line = json.dumps({"version": 1, "host": "h", "time": 1, "gpus": [gpu, {"name": "no index"}, 3]})
    assert from_json(line).gpus == (Gpu(0, name="a?[2Jb", state="new"),)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("Welcome!", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a gputop"),
        ('{"version": 2}', "Upgrade"),
    ],
    ids=["banner", "deep", "list", "newer"],
)
def test_other_text_is_refused(line, complaint):
    with pytest.raises(FormatError, match=complaint):
        from_json(line)


def test_what_the_first_release_sent_gets_its_kinds():
    snapshot = from_json(
        """{"version": 1, "host": "a", "time": 1, "error": "stale for 5m: no figures",
        "events": [{"time": 1, "kind": "state", "text": "Now hot, after 5m busy: slowed by heat"}],
        "gpus": [{"index": 0, "error": "lost until it is reset"}, {"index": 1, "error": "not answering"}]}"""
    )
    assert (snapshot.error_kind, snapshot.events[0].state) == ("stale", "hot")
    assert [gpu.error_kind for gpu in snapshot.gpus] == ["lost", None]
