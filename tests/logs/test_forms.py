"""One log, as people save it. Each form must give the clean file's result."""

import gzip
import re

import pytest

HEADER = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]"
ROWS = [
    f"2025/03/14 09:59:{40 + 2 * step}.000, {gpu}, NVIDIA A100, {10 * step + gpu} %, "
    f"{11_000 * (gpu + 1) + step} MiB, {100.25 + 20 * step + gpu:.2f} W"
    for step in range(10)
    for gpu in range(2)
]
START = 1741946380


def join(*lines):
    return "".join(line + "\n" for line in lines)


CLEAN = join(HEADER, *ROWS)
BARE = re.sub(r" (%|MiB|W)\b| %", "", CLEAN)
GERMAN = re.sub(r"(\d)\.(\d\d)$", r"\1,\2", BARE.replace(", ", ";"), flags=re.M)
ROUNDS = [ROWS[start : start + 2] for start in range(0, len(ROWS), 2)]


def times(pattern, text=CLEAN):
    return re.sub(r"2025/03/14 09:59:(\d\d)\.000", pattern, text)


def untimed(line):
    return line.partition(", ")[2]


def date(row):
    return f"Fri Mar 14 {row[11:19]} UTC 2025"


def without_index(text):
    return re.sub(r", (index|\d),", ",", text)


def test_the_clean_log(read):
    result = read(CLEAN)
    first, second = result.gpus
    assert (result.summary.start_time, result.summary.duration_s, result.notes) == (START, 18, "")
    assert (first.name, first.samples, first.utilization_mean) == ("NVIDIA A100", 10, 45)
    assert (first.memory_peak_mib, second.memory_peak_mib) == (11_009, 22_009)
    assert (first.power_min_w, first.power_max_w, first.energy_j) == (100.25, 280.25, 190.25 * 18)


QUIET = {
    "no units": BARE,
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzips joined": gzip.compress(CLEAN[:300].encode()) + gzip.compress(CLEAN[300:].encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "UTF-16 appended to ASCII": join(HEADER).encode() + join(*ROWS).encode("utf-16"),
    "a hole from logrotate": "\0" * 200_000 + CLEAN,
    "colours": CLEAN.replace("NVIDIA A100", "\x1b[1;32mNVIDIA A100\x1b[0m"),
    "no last line end": CLEAN.rstrip(),
    "a title": join("GPU memory, run 7", "Exported: 2025-03-15", "") + CLEAN,
    "a title that is a column's name": join("Power") + CLEAN,
    "blank rows": CLEAN.replace("W\n", "W\n\n  \n,,,,,\n"),
    "repeated headers": join(*(line for rows in ROUNDS for line in (HEADER, *rows))),
    "reversed columns": join(*(", ".join(line.split(", ")[::-1]) for line in (HEADER, *ROWS))),
    "columns that change": join(
        HEADER, *ROWS[:8], *(", ".join(line.split(", ")[::-1]) for line in (HEADER, *ROWS[8:]))
    ),
    "tabs": CLEAN.replace(", ", "\t"),
    "quotes": join(*('"' + line.replace(", ", '","') + '"' for line in (HEADER, *ROWS))),
    "a separator at the end": CLEAN.replace("\n", ",\n"),
    "decimal commas": "sep=;\n" + GERMAN,
    "decimal commas among commas": re.sub(r"\.(\d\d W)", r",\1", CLEAN),
    "thousands points": re.sub(r";(\d\d)(\d{3});", r";\1.\2;", GERMAN),
    "thousands spaces": re.sub(r";(\d\d)(\d{3});", ";\\1\xa0\\2;", GERMAN).encode("cp1252"),
    "thousands commas": re.sub(r", (\d\d)(\d{3}),", r',"\1,\2",', BARE),
    "a row of units": BARE.replace(HEADER, "Time,GPU,Name,Utilization,Memory Used,Power\n,,,%,MiB,W"),
    "a script's names": BARE.replace(HEADER, "time,gpu_id,gpu_name,gpu_util_pct,mem_used_mb,power_w"),
    "ISO times": times(r"2025-03-14T09:59:\1Z"),
    "a zone": times(r"2025-03-14T15:29:\1+05:30"),
    "a zone to the west": times(r"2025-03-14 01:59:\1-0800"),
    "date's own form": times(r"Fri Mar 14 09:59:\1 UTC 2025"),
    "date in an American locale": times(r"Fri 14 Mar 2025 09:59:\1 AM UTC"),
    "a time fit for a file name": times(r"2025-03-14_09-59-\1"),
    "digits only": times(r"202503140959\1"),
    "Unix seconds": times(lambda match: str(START - 40 + int(match[1]))),
    "Unix milliseconds": times(lambda match: f"{START - 40 + int(match[1])}000"),
    "day first": times(r"14/03/2025 09:59:\1"),
    "month first": times(r"3/14/25 9:59:\1 AM"),
    "German dates": times(r"14.03.2025 09:59:\1,000", GERMAN),
    "serial dates": times(lambda match: f"{25569 + (START - 40 + int(match[1])) / 86400:.10f}"),
    "date and time apart": times(r"2025-03-14,09:59:\1").replace("timestamp", "date,time"),
    "date on a line of its own": join(
        *(line for rows in ROUNDS for line in (date(rows[0]), *map(untimed, (HEADER, *rows))))
    ),
    "date before each header": join(
        *(line for rows in ROUNDS for line in (f"{date(rows[0])}, {untimed(HEADER)}", *map(untimed, rows)))
    ),
    "date before the first GPU only": join(HEADER, *(line for a, b in ROUNDS for line in (a, untimed(b)))),
    "date before rows but not the header": join(untimed(HEADER), *ROWS),
    "date in the first cell": join(untimed(HEADER), *(f"{row[:19]} {untimed(row)}" for row in ROWS)),
    "date and a colon in the first GPU's first cell": join(
        untimed(HEADER), *(line for a, b in ROUNDS for line in (f"{date(a)}: {untimed(a)}", untimed(b)))
    ),
    "a line break in a quoted cell": join(HEADER + ",_", *(f'{row},"one\ntwo"' for row in ROWS)),
    "every line stamped": join(
        *(f"[{(row if row in ROWS else ROWS[0])[:19]}] {untimed(row)}" for row in (HEADER, *ROWS))
    ),
    "bus ids": re.sub(r", (\d),", r", 00000000:0\1:00.0,", CLEAN).replace("index", "pci.bus_id"),
}

NOTED = {
    "error lines": (
        join(HEADER, *ROWS[:4], "Unable to determine the device handle", "Failed, 1, 2, 3, 4, 5", *ROWS[4:]),
        "Skipped 2 rows that held no whole sample (first at line 6: 'Unable",
    ),
    "a cut last line": (CLEAN + ROWS[0][:30], "Skipped 1 row"),
    "a last line cut in its last number": (CLEAN + ROWS[0][:-6], "Skipped 1 row"),
    "a cut line, and then a new run": (
        join(HEADER, *ROWS[:6], ROWS[6][:40] + HEADER, *ROWS[6:]),
        "Skipped 1 row",
    ),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-6], "stops early"),
    "totals": (CLEAN + "Total, 10, , 910 %, 330090 MiB, 3815 W\n", "Skipped 1 row"),
    "a column of its own": (CLEAN.replace("W]\n", "W], loss\n").replace("W\n", "W, 0.5\n"), "not used: loss"),
    "no index": (without_index(CLEAN), "2 GPUs in turn"),
    "an index that is always 0": (
        re.sub(r", (\d),", r",\1, 0,", CLEAN).replace("index", "gpu, index"),
        "by the column 'gpu'",
    ),
    "processes in between": (
        join(
            *(line for rows in ROUNDS for line in (HEADER, *rows, "pid, used_gpu_memory [MiB]", "7, 9 MiB"))
        ),
        "Skipped 10 rows",
    ),
    "the clock goes back an hour": (re.sub(r"09:59:5", "08:59:5", CLEAN), "The clock went back 1 time"),
    "the clock is set back": (re.sub(r"09:59:5", "09:51:1", CLEAN), "The clock went back 1 time"),
}


@pytest.mark.parametrize("form", QUIET)
def test_a_form_that_needs_no_word(read, form):
    expected, result = read(CLEAN), read(QUIET[form])
    assert (result.summary, result.notes) == (expected.summary, "")


@pytest.mark.parametrize("form", NOTED)
def test_a_form_that_is_noted(read, form):
    content, note = NOTED[form]
    expected, result = read(CLEAN), read(content)
    assert result.summary == expected.summary
    assert note in result.notes


def test_columns_name_a_log_with_no_header(read):
    columns = "timestamp,index,name,utilization.gpu,memory.used,power.draw"
    expected = read(CLEAN).summary
    assert read(join(*ROWS), columns=columns).summary == expected
    assert read(BARE.replace(HEADER, "a,b,c,d,e,f"), columns=columns).summary == expected
    assert read(join(*ROWS), columns=columns.removeprefix("timestamp,")).summary == expected
    spaced = join(*ROWS).replace(".000, ", ".000 ")
    assert read(spaced, columns=columns).summary == expected
    assert read(spaced, columns=columns.removeprefix("timestamp,")).summary == expected
    assert read(CLEAN, columns=columns.replace("power.draw", "_")).gpus[0].power_max_w is None
