"""Finds the amdgpu cards, and names them. None of the files read here wakes a card."""

import contextlib
import os
import re
from typing import NamedTuple

from gputop.formatting.text import clean
from gputop.sources.local import pci

_CARD = re.compile(r"card\d+")  # card1-DP-1 is a connector
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ID = re.compile(r"([0-9A-F]{4}):([0-9A-F]{4})")
_MARKETING_NAMES = ("/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids")


class AmdCard(NamedTuple):
    """One card as sysfs has it. Its number there can change, so its address identifies it."""

    integrated: bool  # first, so that such a card sorts last and showing it renumbers no other
    address: str
    folder: str
    pci_id: str


def card_folders() -> list[str]:
    """The device folder of every DRM card, of any vendor."""
    drm = f"{pci.SYSFS}/class/drm"
    return [f"{drm}/{name}/device" for name in pci.names_in(drm) if _CARD.fullmatch(name)]


def uevent(folder: str) -> dict[str, str]:
    lines = (pci.read_text(f"{folder}/uevent") or "").splitlines()
    return {key: value for key, _, value in (line.partition("=") for line in lines)}


def card_at(folder: str) -> AmdCard | None:
    """None for another driver's card, and for a partition of an Instinct, which has no PCI address."""
    facts = uevent(folder)
    if facts.get("DRIVER") != "amdgpu" or not _ADDRESS.fullmatch(facts.get("PCI_SLOT_NAME", "")):
        return None
    # The kernel gives only an APU this sensor, its northbridge's voltage.
    integrated = any(os.path.exists(f"{hwmon_of(folder)}/in1_{part}") for part in ("input", "label"))
    return AmdCard(integrated, facts["PCI_SLOT_NAME"], folder, facts.get("PCI_ID", ""))


def hwmon_of(folder: str) -> str:
    """The folder of a card's sensors. If it has none, a path at which every read fails."""
    names = [name for name in pci.names_in(f"{folder}/hwmon") if name.startswith("hwmon")]
    return f"{folder}/hwmon/{names[0] if names else 'hwmon'}"


def uuid_of(card: AmdCard) -> str | None:
    """As ROCm writes it. Only some chips have one."""
    text = pci.read_text(f"{card.folder}/unique_id") or ""
    return f"GPU-{int(text, 16):016x}" if re.fullmatch(r"[0-9a-f]{1,16}", text) and int(text, 16) else None


def name_of(card: AmdCard) -> str:
    """Its own name, or else the one in libdrm's list or the system's, or else its PCI ID."""
    name = pci.read_text(f"{card.folder}/product_name")
    if not name and (ids := _ID.fullmatch(card.pci_id)):
        name = _marketing_name(ids[2], pci.read_number(f"{card.folder}/revision"))
        name = name or pci.listed_name(int(ids[1], 16), int(ids[2], 16))
    return clean(f"AMD {(name or f'GPU {card.pci_id}').removeprefix('AMD ')}".strip())


def _marketing_name(device: str, revision: int | None) -> str | None:
    if revision is None:
        return None
    for path in _MARKETING_NAMES:
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if line.startswith(f"{device},\t{revision:02X},"):
                    return line.split(",", 2)[2].strip()
    return None
