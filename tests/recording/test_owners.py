"""Labels, jobs and memory by owner, as a recording keeps them and a report or a replay shows them."""

import json
import re

import pytest

from gputop.analysis.analyser import Analyser
from gputop.commands import main
from gputop.model import Process, changed
from gputop.recording.reader import Recording
from tests.recording.samples import record, second

ANA = Process(11, 1.0, "ana", "python train.py", job_key="a", rank=0, parent_pid=5, status="running")
BO = Process(12, 1.0, "bo", "python -m ipykernel", job_key="b", label="notebook <b>token=hunter2 x.ipynb")


@pytest.fixture(scope="module")
def death(tmp_path_factory):
    """Ana holds 50,000 MiB. After 320 s Bo grows from 4,000 to 30,000, and 10 s later Ana has gone."""

    def snapshot(n):
        held = [(ANA, 50_000)] * (n < 330) + [(BO, 4000 if n < 320 else 30_000)]
        processes = tuple(changed(process, memory_mib=mib) for process, mib in held)
        memory = 1000 + sum(mib for _, mib in held)
        raw = second(n, memory=memory, processes=processes, memory_total_mib=82_000, processes_listed=True)
        return changed(raw, gpus=(changed(raw.gpus[0], state=None),))

    analyser = Analyser()
    return record(tmp_path_factory.mktemp("owners") / "a.db", (analyser.add(snapshot(n)) for n in range(345)))


def test_a_recording_keeps_the_job_and_masks_the_label_wherever_it_is_quoted(death):
    with Recording(death) as recording:
        ana, bo = next(iter(recording)).gpus[0].processes
    assert (ana.job_key, ana.rank, ana.parent_pid, ana.status) == ("a", 0, 5, "running")
    assert bo.label == "notebook <b>token=*** x.ipynb"
    assert b"hunter2" not in death.read_bytes()


def test_a_report_says_in_full_who_held_the_memory(death, capsys):
    main(["report", str(death)])
    text = " ".join(capsys.readouterr().out.split())
    assert re.search(r"ana's train.py \(PID 11\) holds 50,000 MiB, bo's .*\(PID 12\) holds 30,000 MiB", text)
    assert "grew by 26,000 MiB" in text
    assert re.search(r"ended while full: once .* PID 11 \(ana\) ended while the GPU was full", text)


def test_the_page_has_a_band_for_each_owner_and_for_what_none_explains(death, tmp_path):
    main(["report", str(death), "--html", str(page := tmp_path / "a.html")])
    owners, _ = json.JSONDecoder().raw_decode(re.split(r'"owners": ?(?=\{)', page.read_text("utf-8"))[1])
    assert owners["names"] == ["ana's train.py", "bo's notebook &lt;b&gt;token=*** x.ipynb"]
    assert [owners["points"][at] for at in (0, 325, 340)] == [
        [0, 50_000, 4000, 0, 1000],
        [325, 50_000, 30_000, 0, 1000],
        [340, 0, 30_000, 0, 1000],
    ]


def test_the_legend_tells_apart_two_jobs_of_one_name(tmp_path):
    jobs = (changed(ANA, memory_mib=9000), changed(ANA, pid=13, job_key="c", memory_mib=8000))
    samples = (second(n, memory=17_000, processes=jobs, memory_total_mib=82_000) for n in range(2))
    main(["report", str(record(tmp_path / "a.db", samples)), "--html", str(page := tmp_path / "a.html")])
    assert all(f"ana's train.py (PID {pid})" in page.read_text("utf-8") for pid in (11, 13))


def test_a_replay_charts_the_owners_up_to_its_moment(death, terminal):
    screen = terminal(None, "replay", death, wrapper=("env", "NO_COLOR=1"), size=(120, 36))
    screen.see("REPLAY")
    screen.type(" m")
    screen.see(r"(?s)A ana train\.py +48\.8.*B bo .* 29\.3")
    screen.type("$")
    screen.see(r"(?s)B bo .* 29\.3.*\+ small or ended")
    screen.see(r"[│┤]\+{20,} +")
