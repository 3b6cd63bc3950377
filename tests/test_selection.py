import pytest

from gputop.errors import UsageError
from gputop.model import Gpu, MigInstance
from gputop.selection import select_gpus
from gputop.selection.visible import cuda_gpus

GPUS = [
    Gpu(0, "GPU-aa00"),
    Gpu(1, "GPU-aa11"),
    Gpu(2, "GPU-bb22", mig=(MigInstance(0, "MIG-cc"),)),
    Gpu(3, None),
]


def numbers(gpus):
    return [gpu.index for gpu in gpus]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0", [0]), ("3,0-1", [3, 0, 1]), ("all", [0, 1, 2, 3]), ("GPU-bb, 2", [2]), ("MIG-cc", [2])],
)
def test_a_list_names_gpus_in_its_own_order(text, expected):
    assert numbers(select_gpus(text, GPUS)) == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("4", "no GPU 4"),
        ("2-9", "no GPU 4"),
        ("3-1", "reversed"),
        ("", "names no GPU"),
        ("GPU-aa", "exactly one"),
    ],
)
def test_a_bad_list_is_explained(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        select_gpus(text, GPUS)


@pytest.mark.parametrize(
    ("variable", "expected"), [("2,0", [2, 0]), ("1,9,0", [1]), ("", []), ("-1", []), ("0,GPU-aa00", [])]
)
def test_visible_follows_cuda(monkeypatch, variable, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert numbers(select_gpus("visible", GPUS, missing_ok=True)) == expected


def test_cuda_ordinals_count_within_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    assert numbers(cuda_gpus([0, "GPU-aa00"], GPUS)) == [2, 0]
    for bad in (2, -1, True, 0.5):
        with pytest.raises(UsageError):
            cuda_gpus([bad], GPUS)
