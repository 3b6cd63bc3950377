"""Which GPUs a `--gpu LIST` names. `visible` does the same for CUDA_VISIBLE_DEVICES and CUDA ordinals."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from gputop.errors import UsageError
from gputop.model import Gpu, Snapshot, changed
from gputop.selection.names import UUID_PREFIXES, find_gpu, list_items, no_such_gpu
from gputop.selection.visible import visible_gpus, why_none_visible

_NUMBERS = re.compile(r"(\d{1,4})(?:-(\d{1,4}))?", re.ASCII)


def check_list(text: str) -> str:
    """Returns `text` if it is a well-formed LIST, whatever GPUs there are."""
    for item in list_items(text):
        numbers = _NUMBERS.fullmatch(item)
        if numbers and numbers[2] and int(numbers[2]) < int(numbers[1]):
            raise UsageError(f"the GPU range {item} is reversed. Write {numbers[2]}-{numbers[1]}.")
        if not (numbers or item in ("all", "visible") or item.startswith(UUID_PREFIXES)):
            raise UsageError(f"{item!r} names no GPU. Write 0, 0,2-3, a UUID, all or visible.")
    return text


def names_a_uuid(text: str) -> bool:
    """Whether a LIST names a GPU by its UUID, itself or through CUDA_VISIBLE_DEVICES."""
    if "visible" in text:
        text += os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return any(prefix in text for prefix in UUID_PREFIXES)


def select_gpus(text: str, gpus: Sequence[Gpu], *, missing_ok: bool = False) -> list[Gpu]:
    """The GPUs that a LIST names, in its order. Numbers are nvidia-smi's.

    `missing_ok` is for the GPUs of a fleet or a file, about which this host's CUDA knows nothing.
    """
    chosen: dict[int, Gpu] = {}
    for item in list_items(check_list(text)):
        if item == "all":
            found = list(gpus)
        elif item == "visible":
            found = visible_gpus(gpus, ask_cuda=not missing_ok)
            if not found and not missing_ok:
                raise UsageError(why_none_visible(gpus))
        else:
            numbers = _NUMBERS.fullmatch(item)
            names = map(str, range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1)) if numbers else [item]
            named = {name: find_gpu(name, gpus) for name in names}
            found = [gpu for gpu in named.values() if gpu]
            if not missing_ok and (missing := [name for name, gpu in named.items() if not gpu]):
                raise no_such_gpu(missing[0], gpus)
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
