"""Reads one card's figures. Any of these reads may wake it, and a file that fails costs only its figure."""

import math
import os
import re
from typing import Any

from gputop.sources.local import pci
from gputop.sources.local.amd.cards import AmdCard, hwmon_of
from gputop.sources.local.backend import possible

MIB = 2**20
_SLOW_EVERY_S = 9.8  # a little under ten, so that it does not slip by one interval
_GENERATIONS = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}  # by GT/s
_LINK_IN_USE = re.compile(r"(\d+(?:\.\d+)?) ?GT/s, x(\d+).*\*")
_CLOCK = re.compile(r"(\d+) ?mhz", re.IGNORECASE)
_ERRORS = re.compile(r"^(ue|ce): (\d+)$", re.MULTILINE)


def _read(path: str, divisor: float = 1) -> float | None:
    number = pci.read_number(path)
    return number if number is None or divisor == 1 else number / divisor


def memory_used(card: AmdCard) -> float | None:
    return _read(f"{card.folder}/mem_info_vram_used", MIB)


class SensorReader:
    """The figures of one card. It keeps those that are read only now and then."""

    def __init__(self, card: AmdCard) -> None:
        self._card = card
        self._hwmon = ""
        self._slow: dict[str, Any] = {}
        self._slow_at = -math.inf
        self._thermometers: dict[str, tuple[str, float | None]] = {}  # by label: its file, and its limit

    def read(self, now: float) -> dict[str, Any]:
        """Fields of Gpu. Those that are unknown are left out."""
        if now >= self._slow_at:
            self._hwmon = hwmon_of(self._card.folder)
            self._thermometers = self._find_thermometers()
            self._slow, self._slow_at = self._link() | self._ecc() | self._top_clock(), now + _SLOW_EVERY_S
        return possible((self._slow | self._work() | self._memory() | self._heat()).items())

    def _work(self) -> dict[str, Any]:
        folder, hwmon = self._card.folder, self._hwmon
        power = _read(f"{hwmon}/power1_average", 1e6)
        duty = _read(f"{hwmon}/pwm1")
        return {
            "utilization": _read(f"{folder}/gpu_busy_percent"),
            "memory_utilization": _read(f"{folder}/mem_busy_percent"),
            "power_w": _read(f"{hwmon}/power1_input", 1e6) if power is None else power,
            "power_limit_w": _read(f"{hwmon}/power1_cap", 1e6) or None,
            "clock_mhz": _whole(_read(f"{hwmon}/freq1_input", 1e6)),
            "memory_clock_mhz": _whole(_read(f"{hwmon}/freq2_input", 1e6)),
            "fan_percent": None if duty is None or duty < 0 else round(100 * duty / 255),  # hwmon's scale
        }

    def _memory(self) -> dict[str, Any]:
        folder = self._card.folder
        used, total = memory_used(self._card), _read(f"{folder}/mem_info_vram_total", MIB) or None
        return {
            "memory_used_mib": None if used and total and used > total else used,
            "memory_total_mib": total,
            "borrowed_ram_mib": _read(f"{folder}/mem_info_gtt_used", MIB),
            "borrowable_ram_mib": _read(f"{folder}/mem_info_gtt_total", MIB),
        }

    def _find_thermometers(self) -> dict[str, tuple[str, float | None]]:
        found = {}
        for number, usual in enumerate(("edge", "junction", "mem"), 1):
            stem = f"{self._hwmon}/temp{number}"
            if os.path.exists(f"{stem}_input"):
                label = pci.read_text(f"{stem}_label") or usual  # old kernels have no labels
                limit = _read(f"{stem}_crit", 1000)
                found[label] = f"{stem}_input", limit if limit and 50 < limit < 150 else None
        return found

    def _heat(self) -> dict[str, Any]:
        """Its throttle bits can be set while it is cool, so only a sensor at its limit shows a slowdown."""
        degrees, at_limit = {}, False
        for label, (path, limit) in self._thermometers.items():
            if (value := _read(path, 1000)) is not None and -50 < value < 150:
                degrees[label] = value
                at_limit |= limit is not None and value >= limit
        main = "edge" if "edge" in self._thermometers else "junction"  # an MI300 has no other
        return {
            "temperature_c": degrees.get(main),
            "temperature_limit_c": self._thermometers.get(main, ("", None))[1],
            "hotspot_temperature_c": degrees.get("junction"),
            "memory_temperature_c": degrees.get("mem"),
            "throttle_reasons": ("software_thermal",) if at_limit else None,
        }

    def _top_clock(self) -> dict[str, Any]:
        levels = _CLOCK.findall(pci.read_text(f"{self._card.folder}/pp_dpm_sclk") or "")
        return {"clock_max_mhz": max(map(float, levels), default=0) or None}

    def _link(self) -> dict[str, Any]:
        """The driver's table first: a recent card's PCI files tell of a switch inside it, not the slot."""
        folder = self._card.folder
        if self._card.integrated:
            return {}
        if link := _LINK_IN_USE.search(pci.read_text(f"{folder}/pp_dpm_pcie") or ""):
            return {"pcie_generation": _GENERATIONS.get(float(link[1])), "pcie_width": int(link[2])}
        speed = re.match(r"\d+(\.\d+)?", pci.read_text(f"{folder}/current_link_speed") or "")
        generation = _GENERATIONS.get(float(speed[0])) if speed else None
        return {"pcie_generation": generation, "pcie_width": _read(f"{folder}/current_link_width")}

    def _ecc(self) -> dict[str, Any]:
        """The sums over the parts of the card that count errors."""
        ras = f"{self._card.folder}/ras"
        files = (f"{ras}/{name}" for name in pci.names_in(ras) if name.endswith("_err_count"))
        totals: dict[str, int] = {}
        for kind, number in (pair for path in files for pair in _ERRORS.findall(pci.read_text(path) or "")):
            totals[kind] = totals.get(kind, 0) + int(number)
        return {"ecc_corrected": totals.get("ce"), "ecc_uncorrected": totals.get("ue")}


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
