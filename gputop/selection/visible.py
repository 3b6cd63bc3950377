"""Which GPUs a program may use, and by what numbers, given CUDA_VISIBLE_DEVICES or the like."""

import os
from collections.abc import Iterable, Sequence

from gputop.errors import UsageError
from gputop.model import Gpu
from gputop.selection.cuda_order import in_cuda_order
from gputop.selection.names import UUID_PREFIXES, find_gpu, list_items, no_such_gpu
from gputop.vendors import NVIDIA, Vendor, by_vendor, vendor_of


def visible_gpus(gpus: Sequence[Gpu], *, ask_cuda: bool = True) -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES, or another vendor's variables, leave to a program, in order."""
    visible: list[Gpu] = []
    for vendor, own in by_vendor(gpus).items():
        if vendor.has_cuda:
            visible += _visible_to_cuda(own, ask_cuda)
        else:
            visible += {gpu.index: gpu for gpu in _visible_to_runtime(vendor, own) if gpu}.values()
    return visible


def confining_variable(gpus: Sequence[Gpu]) -> str | None:
    """The first variable in our environment that says which of these GPUs a program may use."""
    names = (name for vendor in by_vendor(gpus) for name in (vendor.variable, *vendor.inner_variables))
    return next((name for name in names if name in os.environ), None)


def not_offered(gpus: Sequence[Gpu]) -> str | None:
    """A sentence about the GPUs that the kernel shows, and their compute runtime does not."""
    hidden = [gpu for gpu in gpus if not (vendor_of(gpu).has_cuda or gpu.runtime_numbers or gpu.error)]
    if not hidden:
        return None
    runtime, numbers = vendor_of(hidden[0]).runtime, ",".join(str(gpu.index) for gpu in hidden)
    return f"{runtime} does not offer GPU {numbers}: it is unsupported, or outside this job or container."


def why_none_visible(gpus: Sequence[Gpu]) -> str:
    if name := confining_variable(gpus):
        return f"{name} names no GPU of this host. Unset it, or correct it."
    return not_offered(gpus) or "no GPU of this host can be used. Run `gputop status` to see why."


def runtime_names(gpu: Gpu) -> list[str]:
    """What to call a GPU in its vendor's variable. A command confined to MIG instances stays confined."""
    if not vendor_of(gpu).has_cuda:
        by_number = not gpu.uuid or len(gpu.runtime_numbers) > 1  # partitions share a UUID
        return list(map(str, gpu.runtime_numbers)) if by_number else [str(gpu.uuid)]
    given = tuple(name for name in list_items(os.environ.get("CUDA_VISIBLE_DEVICES", "")) if "MIG-" in name)
    return [part.uuid for part in gpu.mig if part.uuid.startswith(given)] or [gpu.uuid or str(gpu.index)]


def _visible_to_cuda(gpus: Sequence[Gpu], ask_cuda: bool) -> list[Gpu]:
    """A MIG instance stands for its GPU."""
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return list(gpus)
    visible: dict[str, Gpu] = {}
    for item in list_items(text):
        is_number = item.isascii() and item.isdigit()
        gpu = in_cuda_order(gpus).get(int(item)) if is_number and ask_cuda else find_gpu(item, gpus)
        if gpu is None:  # CUDA stops at the first entry that it cannot use
            break
        device = item if item.startswith("MIG-") else str(gpu.index)
        if device in visible:  # and a repeat voids the list
            return []
        visible[device] = gpu
    return list(visible.values())


def _visible_to_runtime(vendor: Vendor, gpus: Sequence[Gpu]) -> list[Gpu | None]:
    """The GPUs by a program's own numbers. None holds the place of one that we do not show."""
    numbered = {number: gpu for gpu in gpus for number in gpu.runtime_numbers}
    places = [numbered.get(number) for number in range(max(numbered, default=-1) + 1)]
    inner = next((name for name in vendor.inner_variables if name in os.environ), "")
    for text in (os.environ.get(vendor.variable), os.environ.get(inner)):
        if text is not None:
            by_number, allowed = {str(n): gpu for n, gpu in enumerate(places)}, list(filter(None, places))
            places = [
                by_number.get(item) if item.isdigit() else find_gpu(item, allowed)
                for item in list_items(text)
            ]
    return places


def cuda_gpus(devices: Iterable[int | str], gpus: Sequence[Gpu]) -> list[Gpu]:
    """Numbers count within CUDA_VISIBLE_DEVICES, like `cuda:0`. Strings are UUIDs."""
    chosen: dict[int, Gpu] = {}
    for device in devices:
        if isinstance(device, str) and device.startswith(UUID_PREFIXES):
            gpu = find_gpu(device, gpus)
            if gpu is None:
                raise no_such_gpu(device, gpus)
        elif isinstance(device, bool) or not hasattr(device, "__index__"):
            raise UsageError(f"{device!r} names no GPU. Give a number (0 for cuda:0) or a UUID.")
        elif int(device) in (visible := _by_ordinal(gpus)):
            gpu = visible[int(device)]
        else:
            raise UsageError(
                f"there is no device {device}: this process sees {len(visible)}, counted from 0. "
                + (not_offered(gpus) or f"Check {confining_variable(gpus) or _usual_variable(gpus)}.")
            )
        chosen[gpu.index] = gpu
    return list(chosen.values())


def _by_ordinal(gpus: Sequence[Gpu]) -> dict[int, Gpu]:
    """The GPUs, which are one vendor's, by the N of `cuda:N`."""
    if gpus and not (vendor := vendor_of(gpus[0])).has_cuda:
        return {number: gpu for number, gpu in enumerate(_visible_to_runtime(vendor, gpus)) if gpu}
    return (
        dict(enumerate(visible_gpus(gpus))) if "CUDA_VISIBLE_DEVICES" in os.environ else in_cuda_order(gpus)
    )


def _usual_variable(gpus: Sequence[Gpu]) -> str:
    return (vendor_of(gpus[0]) if gpus else NVIDIA).variable
