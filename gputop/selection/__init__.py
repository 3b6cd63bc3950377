"""Which GPUs a `--gpu LIST`, a CUDA ordinal or CUDA_VISIBLE_DEVICES names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from gputop.errors import UsageError
from gputop.model import Gpu, Snapshot, changed
from gputop.selection.cuda_order import in_cuda_order
from gputop.vendors import NVIDIA, Vendor, by_vendor, vendor_of

_NUMBERS = re.compile(r"(\d{1,4})(?:-(\d{1,4}))?", re.ASCII)
_UUID_PREFIXES = ("GPU-", "MIG-")


def check_list(text: str) -> str:
    """Returns `text` if it is a well-formed LIST, whatever GPUs there are."""
    for item in _items(text):
        numbers = _NUMBERS.fullmatch(item)
        if numbers and numbers[2] and int(numbers[2]) < int(numbers[1]):
            raise UsageError(f"the GPU range {item} is reversed. Write {numbers[2]}-{numbers[1]}.")
        if not (numbers or item in ("all", "visible") or item.startswith(_UUID_PREFIXES)):
            raise UsageError(f"{item!r} names no GPU. Write 0, 0,2-3, a UUID, all or visible.")
    return text


def names_a_uuid(text: str) -> bool:
    """Whether a LIST names a GPU by its UUID, itself or through CUDA_VISIBLE_DEVICES."""
    if "visible" in text:
        text += os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return any(prefix in text for prefix in _UUID_PREFIXES)


def select_gpus(text: str, gpus: Sequence[Gpu], *, missing_ok: bool = False) -> list[Gpu]:
    """The GPUs that a LIST names, in its order. Numbers are nvidia-smi's.

    `missing_ok` is for the GPUs of a fleet or a file, about which this host's CUDA knows nothing.
    """
    chosen: dict[int, Gpu] = {}
    for item in _items(check_list(text)):
        if item == "all":
            found = list(gpus)
        elif item == "visible":
            found = visible_gpus(gpus, ask_cuda=not missing_ok)
            if not found and not missing_ok:
                raise UsageError(why_none_visible(gpus))
        else:
            numbers = _NUMBERS.fullmatch(item)
            names = map(str, range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1)) if numbers else [item]
            named = {name: _find(name, gpus) for name in names}
            found = [gpu for gpu in named.values() if gpu]
            if not missing_ok and (missing := [name for name, gpu in named.items() if not gpu]):
                raise _no_such_gpu(missing[0], gpus)
        chosen.update((gpu.index, gpu) for gpu in found)
    return list(chosen.values())


def narrowed(snapshot: Snapshot, text: str | None) -> Snapshot:
    """One host of a fleet with only those of a LIST's GPUs that it has, and without the others' events."""
    if text is None:
        return snapshot
    return with_gpus(snapshot, select_gpus(text, snapshot.gpus, missing_ok=True))


def only_gpus(snapshots: Iterable[Snapshot], wanted: str) -> Iterator[Snapshot]:
    """The snapshots with only the GPUs that a LIST names. Raises at the end if one was never there."""
    seen: dict[tuple[int, str | None], Gpu] = {}
    chosen: set[tuple[int, str | None]] = set()
    for snapshot in snapshots:
        for gpu in snapshot.gpus:
            if (key := (gpu.index, gpu.uuid)) not in seen:
                seen[key] = gpu
                if select_gpus(wanted, [gpu], missing_ok=True):
                    chosen.add(key)
        yield with_gpus(snapshot, [gpu for gpu in snapshot.gpus if (gpu.index, gpu.uuid) in chosen])
    # Only now is it known that a GPU is nowhere in the file.
    by_index = {seen[key].index: seen[key] for key in sorted(seen, key=chosen.__contains__)}
    select_gpus(wanted, list(by_index.values()))


def with_gpus(snapshot: Snapshot, gpus: Sequence[Gpu]) -> Snapshot:
    """A copy with these GPUs in place of its own, and without the events of any other."""
    kept = {None, *(gpu.index for gpu in gpus)} if snapshot.events else ()
    return changed(
        snapshot, gpus=tuple(gpus), events=tuple(e for e in snapshot.events if e.gpu_index in kept)
    )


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
    given = tuple(name for name in _items(os.environ.get("CUDA_VISIBLE_DEVICES", "")) if "MIG-" in name)
    return [part.uuid for part in gpu.mig if part.uuid.startswith(given)] or [gpu.uuid or str(gpu.index)]


def _visible_to_cuda(gpus: Sequence[Gpu], ask_cuda: bool) -> list[Gpu]:
    """A MIG instance stands for its GPU."""
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    if text is None:
        return list(gpus)
    visible: dict[str, Gpu] = {}
    for item in _items(text):
        is_number = item.isascii() and item.isdigit()
        gpu = in_cuda_order(gpus).get(int(item)) if is_number and ask_cuda else _find(item, gpus)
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
                by_number.get(item) if item.isdigit() else _find(item, allowed) for item in _items(text)
            ]
    return places


def cuda_gpus(devices: Iterable[int | str], gpus: Sequence[Gpu]) -> list[Gpu]:
    """Numbers count within CUDA_VISIBLE_DEVICES, like `cuda:0`. Strings are UUIDs."""
    chosen: dict[int, Gpu] = {}
    for device in devices:
        if isinstance(device, str) and device.startswith(_UUID_PREFIXES):
            gpu = _find(device, gpus)
            if gpu is None:
                raise _no_such_gpu(device, gpus)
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


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _find(name: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """The one GPU with this number, or whose UUID (or an instance's) starts with `name`."""
    if name.isascii() and name.isdigit():
        matches = [gpu for gpu in gpus if gpu.index == int(name)]
    elif name.startswith(_UUID_PREFIXES):
        matches = [
            gpu
            for gpu in gpus
            if any(uuid.startswith(name) for uuid in (gpu.uuid or "", *(part.uuid for part in gpu.mig)))
        ]
    else:
        return None
    return matches[0] if len(matches) == 1 else None


def _no_such_gpu(name: str, gpus: Sequence[Gpu]) -> UsageError:
    numbers = ", ".join(str(gpu.index) for gpu in gpus) or "none"
    cause = f"there is no GPU {name}" if name.isdigit() else f"{name!r} is not the UUID of exactly one GPU"
    return UsageError(f"{cause}. The GPUs here are: {numbers}.")
