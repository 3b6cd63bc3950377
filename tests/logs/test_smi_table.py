"""nvidia-smi's plain table, as a log."""

import re

import pytest

from tests.logs.tables import LAYOUTS, ShownGpu, loop, table

START = 1772445660
LOOP = loop()
NO_HANDLE = "Unable to determine the device handle for GPU"


def at(minute):
    return f"Mon Mar  2 10:{minute:02}:00 2026"


def each_line(prefix, text=LOOP):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("driver", LAYOUTS)
def test_each_drivers_layout(read, driver):
    result = read(loop(driver))
    first, second = result.gpus
    assert (result.summary.start_time, result.snapshots[0].driver, result.notes) == (START, driver, "")
    assert (first.name, first.samples, first.duration_s, first.utilization_mean) == ("NVIDIA L4", 3, 120, 40)
    assert (first.memory_peak_mib, first.memory_total_mib, first.energy_j) == (3000, 23034, 7200)
    listed = [(p.pid, p.command, p.kind, p.memory_peak_mib) for p in first.processes + second.processes]
    assert listed == [(4242, "...env/bin/python", "compute", 2991), (77, "Web Content", "graphics", 9)]
    gpu = result.snapshots[0].gpus[0]
    assert (gpu.fan_percent, gpu.temperature_c, gpu.pstate, gpu.power_limit_w) == (41, 51, 2, 72)
    assert gpu.processes_listed


SAME = {
    "PowerShell": LOOP.replace("\n", "\r\n").encode("utf-16"),
    "indented": each_line("    "),
    "each line stamped": each_line("[10:00:00] "),
    "a logger with bars": each_line("10:00:00 | INFO | "),
    "a logger's word before the date": LOOP.replace("Mon Mar", "INFO: Mon Mar"),
    "copied from a web page": LOOP.replace("  ", "\xa0 "),
    "spaces squeezed": re.sub(" +", " ", LOOP),
    "blank lines": LOOP.replace("\n", "\n\n"),
    "cleared between": LOOP.replace("Mon Mar", "\x1b[H\x1b[2JMon Mar"),
    "after a progress bar": LOOP.replace("Mon Mar", " 45%|####  | 9/20 [00:09<00:11]Mon Mar"),
    "a job's output between": LOOP.replace(
        "Mon Mar", "epoch, power, time\n| a | b |\n10:15 loss 0.5\nMon Mar"
    ),
    "a query printed first": "name, memory.total [MiB]\nNVIDIA L4, 23034 MiB\nNVIDIA L4, 23034 MiB\n" + LOOP,
    "a long preamble": "Collecting torch\n" * 3000 + LOOP,
    "no banners": re.sub(r".*NVIDIA-SMI.*\n", "", LOOP),
    "no headings": re.sub(r".*GPU  Name.*\n", "", LOOP),
    "its start cut off": LOOP[-700:] + LOOP,
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_that_reads_as_the_clean_one(read, form):
    assert read(SAME[form]).summary == read(LOOP).summary


def test_other_text_is_counted(read):
    assert "Passed over 1 line outside the tables (line 1: 'Job 7')" in read("Job 7\n" + LOOP).notes


def test_a_table_above_and_below_a_csv_is_passed_over(read):
    rows = "index, utilization.gpu [%]\n" + "0, 90 %\n" * 3
    (gpu,) = read(table(ShownGpu()) + rows + table(ShownGpu())).gpus
    assert (gpu.samples, gpu.utilization_mean) == (3, 90)
    (gpu,) = read(table(ShownGpu()) + "0, 90\n0, 70\n", columns="index,utilization.gpu").gpus
    assert (gpu.samples, gpu.utilization_mean) == (2, 80)


def test_tables_within_one_second_all_count(read):
    assert read(table(ShownGpu()) * 3).gpus[0].samples == 3


def test_tables_with_no_dates_take_an_interval(read):
    text = table(ShownGpu(), date=None) * 3
    assert (read(text).gpus[0].duration_s, read(text, interval=5).gpus[0].energy_j) == (None, 300)


def tables_at(minutes, *, above="", below=""):
    """With a line above or below each, in which {} is the table's minute."""
    return "".join(above.format(n) + table(ShownGpu(), date=at(n)) + below.format(n) for n in minutes)


JST = "Mon Mar  2 10:{:02}:00 JST 2026\n"
ZONED = {
    "above": tables_at((1, 16, 31), above=f"=== {JST.strip()} ===\n"),
    "below": tables_at((1, 16, 31), below=JST),
    "below, and the last is missing": tables_at((1, 16), below=JST) + tables_at([31]),
    "after the pause": tables_at([1]) + tables_at((16, 31), above=JST),
    "once": JST.format(0) + tables_at((1, 16, 31)),
    "in UTC": tables_at((1, 16, 31), above="2026-03-02T01:{:02}:00Z\n"),
}


@pytest.mark.parametrize("where", ZONED)
def test_a_scripts_date_gives_the_zone_and_the_table_its_own_time(read, where):
    result = read(ZONED[where])
    assert [one.time - START + 9 * 3600 for one in result.snapshots] == [0, 900, 1800]
    assert (result.summary.duration_s, result.notes) == (1800, "")


def test_a_date_from_the_jobs_end_does_not_move_the_table(read):
    assert read(tables_at([1]) + "Mon Mar  2 13:01:00 UTC 2026\n").summary.start_time == START


@pytest.mark.parametrize(
    ("gpu", "known"),
    [
        (ShownGpu("N/A", "N/A", "N/A   50C    P8    N/A /  N/A"), (None, None, None, None)),
        (ShownGpu("5%", "Not Supported", "N/A   50C    P0    4W /  N/A"), (5, None, 4, None)),
        (ShownGpu("5%", "9MiB / 99MiB", "ERR!  50C    P0   ERR! / 250W"), (5, 9, None, 250)),
        (ShownGpu("5%", "9MiB / 99MiB", "N/A 50C P0 Unknown Error / 250W"), (5, 9, None, 250)),
        (ShownGpu("N/A", "Insufficient Permissions"), (None, None, 30, 72)),
    ],
)
def test_cells_without_a_figure_are_unknown(read, gpu, known):
    (seen,) = read(table(gpu)).snapshots[0].gpus
    assert (seen.utilization, seen.memory_used_mib, seen.power_w, seen.power_limit_w) == known
    assert (seen.temperature_c, seen.error) == (50, None)


@pytest.mark.parametrize(
    "later",
    [
        table(
            ShownGpu(), ShownGpu("ERR!", "0MiB / 99MiB", "ERR! ERR! ERR!  ERR! / ERR!", "ERR!"), date=at(1)
        ),
        table(ShownGpu(), ShownGpu("N/A", "1MiB / 99MiB", "ERR!  44C  P5  N/A /  N/A"), date=at(1)),
        table(ShownGpu(), ShownGpu("N/A", "GPU is lost"), date=at(1)),
        f"{NO_HANDLE}1: 0000:02:00.0: Unknown Error\n" + table(ShownGpu(), date=at(1)),
        f"{NO_HANDLE} 0000:02:00.0: GPU is lost.  Reboot the system to recover this GPU\n",
    ],
)
def test_a_lost_gpu(read, later):
    result = read(table(ShownGpu(), ShownGpu()) + later)
    gpu = result.snapshots[1].gpus[-1]
    assert (gpu.index, gpu.name, gpu.state, gpu.memory_used_mib) == (1, "NVIDIA L4", "lost", None)
    assert (len(result.snapshots), result.gpus[1].samples, result.notes) == (2, 1, "")


def test_mig_slices_are_not_gpus_and_hold_their_processes(read):
    text = table(
        ShownGpu("N/A"), mig=[(0, 7, 600), (0, 8, 400)], processes=[(0, 5, "C", "python", "390MiB", 8)]
    )
    (gpu,) = read(text).snapshots[0].gpus
    assert [(one.index, one.memory_used_mib, one.memory_total_mib) for one in gpu.mig] == [
        (0, 600, 9728),
        (1, 400, 9728),
    ]
    assert (gpu.memory_used_mib, gpu.processes[0].mig_uuid) == (1000, gpu.mig[1].uuid)


def test_a_process_of_unknown_size_as_on_windows(read):
    (process,) = (
        read(table(ShownGpu(), processes=[(0, 5, "C+G", "...\\My App 2.exe", "N/A")])).gpus[0].processes
    )
    assert (process.command, process.kind, process.memory_peak_mib) == (
        "...\\My App 2.exe",
        "compute+graphics",
        None,
    )


def test_a_list_that_is_cut_or_unsupported_proves_no_gpu_empty(read):
    empty = table(ShownGpu(), ShownGpu(), driver="390.87")
    unsupported = empty.replace("  No running processes found", "    1          Not Supported")
    cut = empty[: empty.index("Processes")]
    assert read(empty + unsupported + cut).column("processes_listed") == [
        True,
        True,
        True,
        False,
        False,
        False,
    ]


def test_a_log_cut_anywhere_gives_no_value_that_it_did_not_hold(read):
    whole = read(LOOP).column("memory_used_mib")
    for length in range(len(LOOP) * 5 // 6 - 300, len(LOOP), 23):
        result = read(LOOP[:length])
        values = result.column("memory_used_mib")
        assert values == whole[: len(values)] and result.gpus[0].processes[0].memory_peak_mib in (1991, 2991)


@pytest.mark.parametrize(
    ("label", "host"),
    [("{}: ", "{}"), ("[1,{}]<stdout>:", "1,{}"), ("[pod/a{}/job] ", "a{}/job"), ("gpu-{}  | ", "gpu-{}")],
)
def test_each_launchers_labels(read, label, host):
    pairs = zip(*(each_line(label.format(n)).splitlines() for n in (0, 1)), strict=True)
    result = read("".join(f"{one}\n{two}\n" for one, two in pairs))
    seen = [(gpu.host, gpu.duration_s, len(gpu.processes)) for gpu in result.gpus if gpu.index == 0]
    assert (seen, result.notes) == ([(host.format(n), 120, 1) for n in (0, 1)], "")


def test_hosts_are_kept_apart_by_their_labels_and_doubted_without(read):
    other = table(ShownGpu("90%", bus="C1"), date=at(4))
    pairs = zip(
        each_line("n1: ", table(ShownGpu())).splitlines(), each_line("n2: ", other).splitlines(), strict=True
    )
    result = read("".join(f"{one}\n{two}\n" for one, two in pairs))
    assert [(gpu.host, gpu.utilization_mean) for gpu in result.gpus] == [("n1", 20), ("n2", 90)]
    assert "as if several hosts wrote" in read(LOOP + other).notes
