"""Logs that list processes: `--query-compute-apps` and `pmon`."""

import re

import pytest

HEADER = "timestamp, gpu_uuid, gpu_name, pid, process_name, used_gpu_memory [MiB]\n"
JOBS = (("GPU-a", 1111, "python", 100), ("GPU-a", 2222, "/opt/serve", 2000), ("GPU-b", 1111, "python", 7))
APPS = HEADER + "".join(
    f"2026/03/02 10:00:0{n}.00{row}, {uuid}, NVIDIA L4, {pid}, {name}, {mib * n} MiB\n"
    for n in (1, 2, 3)
    for row, (uuid, pid, name, mib) in enumerate(JOBS)
)
PMON = (
    "#Date        Time         gpu         pid   type     sm    mem     fb   ccpm    command\n"
    "#YYYYMMDD    HH:MM:SS     Idx           #    C/G      %      %     MB     MB    name\n"
) + "".join(
    f" 20260302    10:00:0{n}       2        4242     C     8{n}     30   {900 * n:4}      0    python\n"
    f" 20260302    10:00:0{n}       2          77     G      -      -      9      0    Web Content\n"
    f" 20260302    10:00:0{n}       3           -     -      -      -      -      -    -\n"
    for n in (1, 2, 3)
)


def peaks(result):
    return [{process.pid: process.memory_peak_mib for process in gpu.processes} for gpu in result.gpus]


def test_compute_apps_give_each_process_its_peak_and_leave_the_gpu_unknown(read):
    result = read(APPS)
    assert peaks(result) == [{1111: 300, 2222: 6000}, {1111: 21}]
    gpu = result.gpus[0]
    assert (gpu.uuid, gpu.name, gpu.processes[0].command) == ("GPU-a", "NVIDIA L4", "/opt/serve")
    assert (gpu.samples, gpu.duration_s, gpu.utilization_mean, gpu.memory_peak_mib) == (3, 2, None, None)
    assert set(result.column("state")) == {"unknown"}


SAME = {
    "no units": re.sub(" MiB\n", "\n", APPS),
    "a header each time": re.sub(r"(?m)^(?=.*0[23]\.000)", HEADER, APPS),
    "a spreadsheet": re.sub(r"\b(\d)(\d{3})\b(?!/)", r"\1.\2", APPS.replace(", ", ";")),
    "an error line": APPS + "Failed to initialize NVML: Unknown Error\n",
    "a cut last line": APPS + "2026/03/02 10:00:04.000, GPU-a, NVIDIA L4, 1111, python, 9",
}


@pytest.mark.parametrize("form", SAME)
def test_a_form_that_reads_as_the_clean_one(read, form):
    assert read(SAME[form]).summary == read(APPS).summary


def test_columns_name_a_list_with_no_header(read):
    columns = "timestamp,gpu_uuid,gpu_name,pid,name,used_memory"
    assert read(APPS.removeprefix(HEADER), columns=columns).summary == read(APPS).summary


def test_a_shell_loop_with_no_gpu_column_and_a_job_on_two_gpus(read):
    rounds = (
        f"Mon Mar  2 10:0{n}:00 UTC 2026\npid, process_name, used_gpu_memory [MiB]\n"
        f"5, chrome --features=A,B, [N/A]\n7, python, {n}00 MiB\n7, python, 9 MiB\n"
        for n in (1, 2, 3)
    )
    result = read("".join(rounds))
    assert (peaks(result), result.gpus[0].samples, result.gpus[0].duration_s) == ([{7: 300, 5: None}], 3, 120)
    assert "No column names the GPU" in result.notes


def test_with_no_times_each_header_is_one_interval(read):
    header, rows = "pid, used_gpu_memory [MiB]\n", "7, 100 MiB\n7, 9 MiB\n"
    (gpu,) = read(header + rows + header + header + rows + header + rows, interval=10).gpus
    assert (gpu.samples, gpu.duration_s) == (3, 30)
    (gpu,) = read((header + "7, 100 MiB\n" * 20) * 2, interval=10).gpus  # two loops, with a header each
    assert (gpu.samples, gpu.duration_s) == (40, 390)


def test_a_whole_gpus_memory_is_not_taken_for_the_processs(read):
    result = read("pid, memory.used [MiB], utilization.gpu [%]\n7, 900 MiB, 50 %\n")
    assert peaks(result) == [{7: None}] and "not used: memory.used" in result.notes


def test_pmon(read):
    result = read(PMON)
    assert peaks(result) == [{4242: 2700, 77: 9}, {}]
    assert [(gpu.index, gpu.samples, gpu.duration_s) for gpu in result.gpus] == [(2, 3, 2), (3, 3, 2)]
    listed = result.snapshots[0].gpus[0].processes
    assert [(p.command, p.kind, p.sm_percent) for p in listed] == [
        ("python", "compute", 81),
        ("Web Content", "graphics", None),
    ]
    assert "Skipped" not in result.notes


def test_pmon_with_no_times_and_no_memory(read):
    header = "# gpu   pid  type  sm  mem  enc  dec  command\n# Idx     #   C/G   %    %    %    %  name\n"
    rows = "    0   11    C    90   40    -    -  python\n    1   11    C    10    4    -    -  python\n"
    result = read(header + rows * 3, interval=10)
    assert peaks(result) == [{11: None}] * 2  # `mem` is a share of time, not a size
    assert [(gpu.samples, gpu.duration_s) for gpu in result.gpus] == [(3, 20)] * 2


def test_a_process_that_ends_is_an_event(read):
    result = read(re.sub(r".*:03.*2222.*\n", "", APPS))
    assert [(event.kind, event.pid) for one in result.snapshots for event in one.events] == [
        ("process_end", 2222)
    ]


@pytest.mark.parametrize("name", ["ray::Actor(a, b)", "worker, shard=1, lr=0,5", "a,b"])
@pytest.mark.parametrize("label", ["", "2026-03-02T10:00:00 "])
def test_a_name_may_hold_commas(read, name, label):
    rows = f"{label}1111, {name}, 100 MiB\n{label}2222, python, 7 MiB\n"
    (gpu,) = read("pid, process_name, used_gpu_memory [MiB]\n" + rows * 2).gpus
    assert [(one.command, one.memory_peak_mib) for one in gpu.processes] == [(name, 100), ("python", 7)]
    assert read(APPS.replace("/opt/serve", name)).gpus[0].processes[0].command == name


def test_a_row_that_ran_into_the_next_is_not_taken_for_a_long_name(read):
    cut = "2026/03/02 10:00:04.000, GPU-a, NVIDIA L4, 1111, pyt"
    text = f"{APPS}{cut}2026/03/02 10:00:05.000, GPU-a, NVIDIA L4, 2222, /opt/serve, 9999 MiB\n"
    assert peaks(read(text)) == peaks(read(APPS))
