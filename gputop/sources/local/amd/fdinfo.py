"""What the kernel says about one open DRM file: a client of one card."""

import re
import time
from typing import NamedTuple

_UNITS = {"": 1, "B": 1, "KiB": 2**10, "kB": 2**10, "MiB": 2**20, "GiB": 2**30, "ns": 1}
_AMOUNT = re.compile(r"(\d{1,20}) ?([A-Za-z]*)")


class DrmClient(NamedTuple):
    """One client's memory and work. Several descriptors, even in several processes, can share it."""

    address: str
    number: str
    vram: int  # bytes
    gtt: int
    graphics_ns: int
    compute_ns: int
    read_at: float


def parse_client(raw: bytes) -> DrmClient | None:
    """None for another driver's file, and for the format of kernels before 5.19."""
    lines = raw.decode(errors="replace").replace("\0", "").splitlines()
    facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if facts.get("drm-driver") != "amdgpu" or not {"drm-pdev", "drm-client-id"} <= facts.keys():
        return None

    def amount(*keys: str) -> int:
        """By the first key that it has. They are names for the same figure, so they are never added."""
        matches = (_AMOUNT.fullmatch(facts.get(key, "")) for key in keys)
        return next(
            (int(match[1]) * _UNITS[match[2]] for match in matches if match and match[2] in _UNITS), 0
        )

    return DrmClient(
        facts["drm-pdev"],
        facts["drm-client-id"],
        amount("drm-resident-vram", "drm-memory-vram"),
        amount("drm-resident-gtt", "drm-memory-gtt"),
        amount("drm-engine-gfx"),
        amount("drm-engine-compute"),
        time.monotonic(),
    )
