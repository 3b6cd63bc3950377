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
    "binary": (bytes(range(256)) * 9, {}, "not a GPU log"),
    "a workbook": (b"PK\x03\x04" + bytes(99), {}, "save it as CSV"),
    "damaged gzip": (PACKED[:-8] + bytes(8), {}, "gzip data is damaged"),
    "nvidia-smi's display": ("| NVIDIA-SMI 550.54   Driver Version: 550.54 |\n", {}, "display"),
    "processes": ("pid, used_gpu_memory [MiB]\n12, 100 MiB\n", {}, "lists processes"),
    "pmon": ("# gpu  pid  type  sm  mem  command\n  0  12  C  9  1  python\n", {}, "lists processes"),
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


def test_the_count_that_a_refusal_asks_for_settles_it(read):
    result = read(REFUSED["turns with no times"][0], gpu_count=2)
    assert [(gpu.samples, gpu.memory_peak_mib) for gpu in result.gpus] == [(9, 10), (9, 9000)]


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(GputopError, match="No such file"):
        open_file(tmp_path / "none")
    with pytest.raises(GputopError, match="Is a directory"):
        open_file(tmp_path)
