"""Periods, several recordings, and reports that stay readable."""

import json
import re
import time
from datetime import datetime

import pytest

from gputop.commands import main
from gputop.errors import UsageError
from gputop.model import Event, Process, Snapshot, changed
from gputop.recording.period import Period, parse_when
from tests.recording.samples import START, record, second


@pytest.fixture(autouse=True)
def _in_berlin(zone):
    """START is 2023-11-14 23:13:20 there."""
    zone("CET-1CEST,M3.5.0,M10.5.0/3")


def moment(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("since", "until", "start", "end"),
    [
        ("03:00", "04:00", "03-31 03:00", "03-31 04:00"),
        ("23:00", "01:00", "03-30 23:00", "03-31 01:00"),
        ("05:00", "07:00", "03-31 05:00", "03-31 07:00"),
        ("2024-03-30", "22:30", "03-30 00:00", "03-30 22:30"),
        ("03:00", "2024-03-30 12:00", "03-30 03:00", "03-30 12:00"),
        ("2024-03-30T10:00:00Z", "2024-3-31", "03-30 11:00", "03-31 00:00"),
    ],
)
def test_a_time_of_day_is_the_last_in_the_file_even_as_the_clocks_change(since, until, start, end):
    found = Period(parse_when(since), parse_when(until)).settle(
        *map(moment, ("2024-03-29", "2024-03-31 06:00"))
    )
    assert found == (moment(f"2024-{start}"), moment(f"2024-{end}"))


def test_a_zones_name_tells_apart_the_two_hours_that_share_their_times():
    times = [parse_when(f"2024-10-27 {clock}") for clock in ("02:30 CEST", "02:30 CET", "01:30 UTC")]
    assert [at - moment("2024-10-27T00:30+00:00") for at in times] == [0, 3600, 3600]


def test_a_day_at_both_ends_is_no_period():
    day = parse_when("2024-03-31")
    with pytest.raises(UsageError, match="give --until 2024-04-01"):
        Period(day, day).settle(day - 99, day + 99)


def test_words_count_back_from_now():
    for text, hours in (("2h", 2), ("1d12h", 36), ("2 hours ago", 2), ("1 day 30 minutes", 24.5)):
        assert parse_when(text) == pytest.approx(time.time() - hours * 3600, abs=60)
    yesterday = datetime.fromtimestamp(parse_when("Yesterday 18:00"))
    assert (yesterday.hour, (datetime.now().date() - yesterday.date()).days) == (18, 1)


def test_weeks_and_the_twelve_hour_clock():
    for text in ("1w", "1 week ago"):
        assert parse_when(text) == pytest.approx(time.time() - 7 * 86_400, abs=60)
    for text, same in (("3am", "03:00"), ("12 AM", "00:00"), ("12pm", "12:00"), ("3:30pm utc", "15:30Z")):
        assert parse_when(text) == parse_when(same)
    assert parse_when("2026-01-31 11pm") == parse_when("2026-01-31 23:00")


@pytest.mark.parametrize(
    "text", ["", "90", "25:00", "2024-02-30", "01/02/2024", "0000-01-01", "last week", "15:00 pm", "3 months"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(UsageError, match="is not a time"):
        parse_when(text)


def test_a_period_has_its_processes_and_none_of_their_earlier_peaks(tmp_path, report, capfd):
    process = Process(7, 1.0, "ml", "python a.py", memory_mib=10, memory_peak_mib=9000)
    path = record(tmp_path / "a.db", (second(n, processes=(process,)) for n in range(200)))
    summary = report(path, "--since", "23:14:05", "--until", "23:14:08", "--by", "user", "--json")
    (gpu,), (row,) = summary["gpus"], summary["usage"]
    assert (summary["start_time"], gpu["samples"], gpu["energy_j"]) == (START + 45, 4, 300)
    assert (gpu["processes"][0]["memory_peak_mib"], row["memory_peak_mib"], row["gpu_seconds"]) == (10, 10, 3)
    assert main(["report", str(path), "--since", "yesterday"]) == 1
    assert "runs from 2023-11-14 23:13:20 to 2023-11-14 23:16:39" in capfd.readouterr().err


def test_a_log_takes_a_period_if_it_has_dates(tmp_path, report, capfd):
    log = tmp_path / "log"
    log.write_text("timestamp, power.draw\n" + "".join(f"2025/03/14 10:{n:02}:00, {n}\n" for n in range(60)))
    (gpu,) = report(log, "--since", "10:20", "--until", "10:30", "--json")["gpus"]
    assert (gpu["power_min_w"], gpu["power_max_w"]) == (20, 30)
    log.write_text("power.draw\n1\n2\n")
    assert main(["report", str(log), "--since", "2h"]) == 2 and "has no dates" in capfd.readouterr().err


def test_several_recordings_in_any_order_read_as_one_and_nothing_counts_twice(tmp_path, report, capfd):
    def make(name, *spans, host="node"):
        return record(tmp_path / name, (second(n, host) for span in spans for n in range(*span)))

    whole = report(make("whole.db", (0, 90)), "--json")
    first, middle, twin = make("a.db", (0, 30)), make("b.db", (30, 90)), make("c.db", (10, 20))
    assert report(middle, first, first, f"{first}-wal", f"{first}-shm", "--json") == whole
    assert (
        main(["report", *map(str, (twin, first, middle, make("d.db", (0, 9), host="other"))), "--json"]) == 0
    )
    out, err = capfd.readouterr()
    assert [gpu["samples"] for gpu in json.loads(out)["gpus"]] == [90, 9] and "Left out 10 snapshots" in err
    around = make("e.db", (0, 20), (95, 99))
    assert report(around, middle, "--json")["gpus"][0]["samples"] == 84
    assert main(["report", str(first), __file__]) == 2 and "is not a recording" in capfd.readouterr().err


def test_routine_locks_and_heat_never_push_out_the_one_stall(tmp_path, report):
    def snapshot(n):
        if 1100 <= n < 1110:
            return Snapshot("node", START + n, n, 1, error="no route")
        made = second(n, power_w=10_000)
        state = "stalled" if 1150 <= n < 1160 else ("hot", "busy")[n % 2]
        lock = Event(START + n, "lock", "Locked at 1410 MHz", 0)
        return changed(made, gpus=(changed(made.gpus[0], state=state),), events=(lock,))

    text = report(record(tmp_path / "a.db", map(snapshot, range(1200))), "--html", tmp_path / "a.html")
    kinds = [line.strip() for line in text.partition("worst first")[2].splitlines() if line[2:3].isalpha()][
        :4
    ]
    assert kinds == [
        "host down: once, 10.00 s in all",
        "hot: 590 times on 1 GPU, 9m 50s in all",
        "stalled: once, 10.00 s in all",
        "locks: 1,190 times on 1 GPU",
    ]
    assert (
        "3.30 kWh" in text
        and text.endswith("until 2023-11-14 23:33:19\n")
        and "Now stalled" in (tmp_path / "a.html").read_text().partition('id="events"')[2]
    )


def test_a_week_names_both_ends_of_its_charts_and_weighs_each_host_by_its_time(tmp_path, report, monkeypatch):
    def hours(host, count, **readings):
        return (changed(second(n * 3600, host, **readings), interval_s=3600) for n in range(count + 1))

    monkeypatch.setenv("COLUMNS", "80")
    week = record(tmp_path / "a.db", hours("node01", 168, utilization=90, power_w=500))
    day = record(tmp_path / "b.db", hours("b", 21, utilization=0, power_w=80))
    text = report(week, day, "--html", tmp_path / "a.html")
    assert "from 2023-11-14 23:13:20 CET" in text and re.search("Nov 14 +Nov 21", text)
    assert "\nnode01 GPU 0\nMemory used, MiB " in text
    page = (tmp_path / "a.html").read_text()
    assert "<strong>80%</strong>" in page and "<strong>510 W</strong>" in page
