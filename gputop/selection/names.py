"""Finds one GPU by its number, or by the start of its UUID."""

from collections.abc import Sequence

from gputop.errors import UsageError
from gputop.model import Gpu

UUID_PREFIXES = ("GPU-", "MIG-")


def list_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def find_gpu(name: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """The one GPU with this number, or whose UUID (or an instance's) starts with `name`."""
    if name.isascii() and name.isdigit():
        matches = [gpu for gpu in gpus if gpu.index == int(name)]
    elif name.startswith(UUID_PREFIXES):
        matches = [
            gpu
            for gpu in gpus
            if any(uuid.startswith(name) for uuid in (gpu.uuid or "", *(part.uuid for part in gpu.mig)))
        ]
    else:
        return None
    return matches[0] if len(matches) == 1 else None


def no_such_gpu(name: str, gpus: Sequence[Gpu]) -> UsageError:
    numbers = ", ".join(str(gpu.index) for gpu in gpus) or "none"
    cause = f"there is no GPU {name}" if name.isdigit() else f"{name!r} is not the UUID of exactly one GPU"
    return UsageError(f"{cause}. The GPUs here are: {numbers}.")
