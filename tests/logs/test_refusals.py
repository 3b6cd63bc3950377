"""Where a log is ambiguous or is no log, the message names the cause and the way on."""

import gzip

import pytest

from gputop import GputopError
from gputop.recording.files import open_file

TIMES = [f"2025/03/14 10:00:{second:02}" for second in range(30)]
PACKED = gzip.compress(b"memory.used\n" + b"1\n" * 9999)
REFUSED = {
    "empty": ("", {}, "it is empty"),
    "prose": ("Dear all,\nthe GPUs are busy.\n", {}, "not a GPU log"),
    "a failed driver": (
        "Failed to initialize NVML: Unknown Error\n" * 3,
        {},
        "nvidia-smi failed: 'Failed to",
    ),
    "a long start": ("Collecting torch\n" * 6000, {}, "first 1,000 lines.*cut out what is before it"),
    "binary": (bytes(range(256)) * 9, {}, "not a GPU log"),
    "a workbook": (b"PK\x03\x04" + bytes(99), {}, "save it as CSV"),
    "damaged gzip": (PACKED[:-8] + bytes(8), {}, "gzip data is damaged"),
    "nvidia-smi's display": ("| NVIDIA-SMI 550.54   Driver Version: 550.54 |\n", {}, "display"),
    "no reading in any row": ("index, power.draw\n0, [N/A]\n0, [N/A]\n", {}, "none of its samples holds"),
    "no process in any row": ("# gpu  pid  type  fb  command\n  0  -  -  -  -\n", {}, "none of its samples"),
    "only a header": ("timestamp, memory.used\n", {}, "no samples"),
    "no reading": (f"timestamp, name\n{TIMES[0]}, A100\n", {}, "no column is a reading"),
    "no header": (f"{TIMES[0]}, 0, 11409\n", {}, "3 columns .* Add --columns"),
    "too few names": (
        f"{TIMES[0]}, 0, 1, 2\n",
        {"columns": "timestamp,memory.used"},
        "4 columns, and --columns",
    ),
    "names out of order": (
        "7 W, 9 MiB\n",
        {"columns": "memory.used,power.draw"},
        "'7 W' on line 1 cannot be",
    ),
    "day or month": ("time,power\n01/02/2025 10:00:00,1\n", {}, "'01/02/2025'.* --dates day-first"),
    "no known time": ("time,power\nteatime,1\n", {}, "'teatime' on line 2 is not a time"),
    "thousands or decimals": ("index;power.draw\n0;1.250\n", {}, "'1.250' may be for decimals or thousands"),
    "gpu as a reading": ("gpu,memory.used\n90,1\n97,1\n95,1\n97,1\n", {}, "'gpu' may be .* --columns"),
    "gpu as a reading, at length": ("gpu,memory.used\n" + "0,1\n" * 2000 + "97,1\n", {}, "'gpu' may be"),
    "turns with no times": ("memory.used\n" + "10\n9000\n" * 9, {}, "2 GPUs in turn.* --gpu-count"),
    "turns or minutes": (
        "time,power\n" + "2025-03-14 10:00,1\n" * 3 + "2025-03-14 10:01,1\n",
        {},
        "--gpu-count",
    ),
    "newest first": ("time,power\n" + "".join(f"{t},1\n" for t in TIMES[::-1]), {}, "Sort them"),
    "sorted by GPU": (
        "time,index,power\n" + "".join(f"{t},{g},1\n" for g in "01" for t in TIMES),
        {},
        "Sort them",
    ),
    "two hosts in one": ("index,uuid,power\n0,GPU-a,1\n0,GPU-b,1\n", {}, "another UUID on line 3"),
    "a long line": ("power\n1\n" + "9" * 70_000, {}, "line 3 is longer than the limit of 65,536"),
    "endless blank lines": (gzip.compress(b"power\n1\n" + b" \r\n" * 2**19), {}, "1 MiB of blank lines"),
    "endless headers": ("index,power\n" * 100_001, {}, "no sample at line 100,001"),
    "many columns": ("power" + ",x" * 1024 + "\n", {}, "1,025 columns, and the limit is 1,024"),
    "many GPUs": ("index,power\n" + "".join(f"{n},1\n" for n in range(2000)), {}, "1,024 GPUs by line 1,026"),
    "many headers": ("".join(f"index,power,x{n}\n0,1,2\n" for n in range(99)), {}, "64 different headers"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(read, case):
    content, hints, message = REFUSED[case]
    with pytest.raises(GputopError, match=f"^cannot read .*log: .*{message}"):
        read(content, **hints)


NOT_READ = {
    "gpustat's text": "n1  Mon Mar  2 10:00:00 2026\n[0] L4 | 50°C,  20 % |  1000 / 23034 MB | ml(9M)\n",
    "JSON": '{\n "query_time": "2026-03-02T10:00:00",\n "gpus": [{"index": 0, "memory.used": 9}]\n}\n',
    "XML": '<?xml version="1.0" ?>\n<nvidia_smi_log>\n<gpu_util>40 %</gpu_util>\n</nvidia_smi_log>\n',
    "long report": "======NVSMI LOG======\n    Utilization\n        Gpu     : 40 %\n        Memory  : 2 %\n",
    "rocm-smi": "==== ROCm System Management Interface ====\nGPU  Temp   AvgPwr\n0    35.0c  40.0W\n",
    "tegrastats": "RAM 2448/62840MB CPU [1%@729] GR3D_FREQ 40% tj@45C\n",
    "lines cut out of": "| N/A   50C    P0    30W /  72W |   1000MiB / 23034MiB |     20%      Default |\n"
    * 3,
    "cut out": "|    0   N/A  N/A      4242      C   python      991MiB |\n" * 3,
    "on one line": "+-----+ | NVIDIA-SMI 590.48 | |---+ | GPU Name Persistence-M | 9MiB / 99MiB | +-----+\n",
    "list of GPUs": "GPU 0: NVIDIA L4 (UUID: GPU-0a1b)\n",
    "a notebook": '{\n "cells": [{\n  "cell_type": "code",\n  "text": ["| 9MiB / 99MiB |"]}]}\n',
    "accounted-apps": "pid, max_memory_usage [MiB], time [ms]\n11, 900 MiB, 5000 ms\n",
    "columns for each GPU": "time;GPU 0 Util (%);GPU 1 Util (%)\n1770000000;40;90\n",
    "separate columns": "time,memory_used,gpu0_mem,gpu1_mem\n1770000000,64000,40,90\n",
}


@pytest.mark.parametrize("name", NOT_READ)
def test_a_kind_that_is_not_read_is_named_with_no_advice_to_try_anyway(read, name):
    with pytest.raises(GputopError, match=name) as refusal:
        read(NOT_READ[name])
    assert "--columns" not in str(refusal.value)


def test_the_count_that_a_refusal_asks_for_settles_it(read):
    result = read(REFUSED["turns with no times"][0], gpu_count=2)
    assert [(gpu.samples, gpu.memory_peak_mib) for gpu in result.gpus] == [(9, 10), (9, 9000)]


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(GputopError, match="No such file"):
        open_file(tmp_path / "none")
    with pytest.raises(GputopError, match="Is a directory"):
        open_file(tmp_path)
