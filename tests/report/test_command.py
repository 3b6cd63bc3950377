import csv
import io
import json
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import PATIENCE_S, eventually, gputop
from tests.report.conftest import FORMULA, START
from tests.rig import GPUTOP

LOG = "timestamp, memory.used [MiB], power.draw [W]\n" + "".join(
    f"2025/03/14 10:00:{second:02}.000, {1000 + second} MiB, 50.00 W\n" for second in range(21)
)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def report(*arguments, **options):
    done = gputop(None, "report", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_text_has_the_summary_problems_and_charts(recording):
    text = report(recording, TZ="UTC", COLUMNS="80").stdout
    assert "node, 2 GPUs, 300 samples, 18m 19s from 2025-03-14 10:00:00" in text
    assert "79,000 MiB of 81,559 MiB" in text and "2025-03-14 10:01:40  GPU 0: Now stalled" in text
    assert "GPU 0 Power, W" in text and "79,000┤" in text
    assert "hunter2" not in text and "\x1b" not in text


def test_a_problem_from_before_the_file_began_is_listed_and_a_pause_is_not(tmp_path):
    def row(second, index, cells):
        return f"2025/03/14 10:00:{second:02}, {index}, {cells}, 700 W\n"

    hung, working, lost = "100 %, 0 %, 120 W", "100 %, 50 %, 600 W", "[GPU is lost], [N/A], [N/A]"
    rows = (
        row(second, 0, hung) + row(second, 1, hung if second < 2 else working) + row(second, 2, lost)
        for second in range(21)
    )
    header = "timestamp, index, utilization.gpu, utilization.memory, power.draw, power.limit\n"
    text = report("-", "--html", tmp_path / "page", input=header + "".join(rows)).stdout
    problems = re.findall(r"10:00:00  (GPU \d: Already .*)", text)
    assert sorted(problems) == [
        "GPU 0: Already stalled: a hang or an idle multi-GPU server: 100% use, 120 W, no memory traffic",
        "GPU 2: Already lost: GPU is lost",
    ]
    page = (tmp_path / "page").read_text()
    assert all(problem in page for problem in problems)
    assert "Total energy   at least" in text and "Energy, at least" in page


def test_text_survives_an_ascii_terminal(log):
    text = report(log, PYTHONIOENCODING="ascii").stdout
    assert "1,020 MiB" in text and "***" in text and "?" not in text


def test_json_never_counts_a_gap(recording):
    output = report(recording, "--json").stdout
    summary = json.loads(output)
    gpu = summary["gpus"][0]
    assert (summary["start_time"], gpu["duration_s"], gpu["energy_j"]) == (START, 1099, 29_800)
    assert gpu["seconds_by_state"] == {"busy": 238, "stalled": 60} and "hunter2" not in output


def test_a_piped_log_reports_what_it_lacks_and_what_was_skipped():
    done = report("-", "--json", "--columns", "power.draw", "--interval", "2", input="10\noh, no\n30\n")
    summary = json.loads(done.stdout)
    assert (summary["start_time"], summary["gpus"][0]["host"], summary["gpus"][0]["energy_j"]) == (
        None,
        None,
        40,
    )
    assert "gputop: Skipped 1 row" in done.stderr


def test_gpu_and_user_choose(recording):
    (gpu,) = json.loads(report(recording, "--json", "--gpu", "GPU-b", "--user", "ann").stdout)["gpus"]
    assert (gpu["index"], gpu["processes"]) == (1, [])
    done = gputop(None, "report", recording, "--gpu", "0,5")
    assert done.returncode == 2 and "there is no GPU 5" in done.stderr


def test_csv_is_tidy_and_holds_no_formula(recording):
    output = report(recording, "--csv", "-").stdout
    rows = list(csv.DictReader(io.StringIO(output)))
    assert len(rows) == 600 and "hunter2" not in output
    first, second = rows[154:156]
    assert (first["timestamp"], float(first["memory_used_mib"])) == ("2025-03-14T10:01:17.000+00:00", 79_000)
    assert (second["power_w"], second["top_user"]) == ("", "'+bob")
    assert second["top_command"] == "'" + FORMULA.replace(";", ";'")


def test_a_csv_time_is_rounded_once_for_both_its_columns(tmp_path):
    (tmp_path / "log").write_text("time, memory.used\n1735689599.007, 1\n1735689599.9996, 1\n")
    rows = csv.DictReader(io.StringIO(report(tmp_path / "log", "--csv", "-").stdout))
    assert [(row["timestamp"], row["time"]) for row in rows] == [
        ("2024-12-31T23:59:59.007+00:00", "1735689599.007"),
        ("2025-01-01T00:00:00.000+00:00", "1735689600.000"),
    ]


def test_our_own_csv_reads_back(log, tmp_path):
    first = report(log, "--json", "--csv", tmp_path / "tidy.csv").stdout
    assert report(tmp_path / "tidy.csv", "--json").stdout == first


def test_the_page_is_private_and_keeps_text_as_text(recording, tmp_path):
    report(recording, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;img src=x" in page and "<img src=x" not in page and "hunter2" not in page
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert [100, 160, "stalled"] in data["gpus"][0]["spans"]
    assert (tmp_path / "page.html").stat().st_mode & 0o777 == 0o600


def test_no_output_replaces_the_input_a_recording_or_another_output(log, recording, tmp_path):
    (tmp_path / "link").symlink_to(log)
    before = recording.read_bytes()
    for flags, cause in (
        (["--csv", tmp_path / "link"], "the file being read"),
        (["--html", recording], "a recording"),
        (["--json", "--csv", "-"], "the same place"),
        (["--csv", ""], "names the folder"),
    ):
        done = gputop(None, "report", log, *flags)
        assert done.returncode == 2 and cause in done.stderr
    with log.open() as source:
        done = subprocess.run([GPUTOP, "report", "-", "--csv", log], stdin=source, capture_output=True)
    assert (done.returncode, log.read_text(), recording.read_bytes()) == (2, LOG, before)


def test_a_failure_leaves_the_old_output(log, tmp_path):
    (tmp_path / "old.csv").write_text("old")
    done = gputop(None, "report", log, "--gpu", "3", "--csv", tmp_path / "old.csv")
    assert done.returncode == 2 and (tmp_path / "old.csv").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["log.csv", "old.csv"]
    done = gputop(None, "report", log, "--csv", tmp_path / "none" / "new.csv")
    assert done.returncode == 1 and "cannot write" in done.stderr


def test_without_plotly_it_gives_the_install_command(log, tmp_path):
    (tmp_path / "plotly.py").write_text("raise ImportError")
    done = gputop(None, "report", log, "--html", tmp_path / "page.html", PYTHONPATH=str(tmp_path))
    assert done.returncode == 1 and " 'plotly>=" in done.stderr


def test_a_long_log_keeps_every_row_note_and_refusal():
    long = "index, power.draw\n" + "0, 10\n" * 9999
    done = report("-", "--json", input=long + "oops\n0, 30\n")
    (gpu,) = json.loads(done.stdout)["gpus"]
    assert (gpu["samples"], gpu["power_max_w"]) == (10_000, 30) and "line 10,001: 'oops'" in done.stderr
    done = gputop(None, "report", "-", input=long + "x" * 70_000)
    assert done.returncode == 1 and "line 10,001 is longer" in done.stderr


def test_an_endless_line_is_refused_at_once(cleanup):
    script = "import os\nwhile True: os.write(1, b'x' * 9999)"
    writer = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    cleanup.enter_context(writer)
    done = subprocess.run(
        [GPUTOP, "report", "-"], stdin=writer.stdout, capture_output=True, timeout=PATIENCE_S
    )
    assert done.returncode == 1 and b"longer than the limit" in done.stderr


def test_a_terminal_shows_progress(terminal, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    screen = terminal(None, "report", tmp_path / "pipe")
    with open(tmp_path / "pipe", "w") as pipe:

        def feed():
            print("index, power.draw\n" + "0, 75\n" * 500, file=pipe, flush=True)
            screen.read(0.1)
            return "Reading: " in screen.screen()

        eventually(feed)
    screen.see("GPU 0 Power, W")
    assert "Reading" not in screen.screen()
