"""The order in which CUDA numbers this host's GPUs. Among different models, the fastest comes first."""

import functools
import os
import warnings
from collections.abc import Sequence

from gputop.errors import GputopWarning
from gputop.loading.probe import ask_child
from gputop.model import Gpu

# In a child, since cuInit would fix CUDA_VISIBLE_DEVICES for the caller, and break CUDA in its forks.
_LIST_UUIDS = """
cuda = ctypes.CDLL("libcuda.so.1")
count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count))
for ordinal in range(count.value):
    assert not cuda.cuDeviceGet(ctypes.byref(device), ordinal) and not cuda.cuDeviceGetUuid(uuid, device)
    print(uuid.raw.hex())
"""


def in_cuda_order(gpus: Sequence[Gpu]) -> dict[int, Gpu]:
    """The GPUs by the numbers that CUDA_VISIBLE_DEVICES would give them."""
    order = os.environ.get("CUDA_DEVICE_ORDER")
    if order != "PCI_BUS_ID" and len({gpu.name for gpu in gpus if gpu.name}) > 1:
        by_uuid = {(gpu.uuid or "").removeprefix("GPU-").replace("-", ""): gpu for gpu in gpus}
        uuids = ask_cuda(order)
        if uuids and not by_uuid.keys().isdisjoint(uuids):
            return {number: by_uuid[uuid] for number, uuid in enumerate(uuids) if uuid in by_uuid}
        _warn_once()
    return {gpu.index: gpu for gpu in gpus}


@functools.cache
def ask_cuda(order: str | None) -> list[str] | None:
    """Every GPU's UUID as bare hex digits, in CUDA's order. The answer is kept for each CUDA_DEVICE_ORDER."""
    return ask_child(_LIST_UUIDS, {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"})


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "this host has different GPU models, and CUDA could not be asked how it numbers them, so gputop "
        "counts as nvidia-smi does. Set CUDA_DEVICE_ORDER=PCI_BUS_ID to make both agree, or use UUIDs.",
        GputopWarning,
        stacklevel=1,
    )
