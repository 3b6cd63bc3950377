"""Compares one snapshot with what nvidia-smi says just before and just after it, under a steady load."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.hardware import smi
from benchmarks.hardware.check import Check, Json


class Figure(NamedTuple):
    key: str
    field: str  # nvidia-smi's name
    margin: float  # how far ours may lie outside its two readings
    optional: bool = False  # many cards lack it, so two unknowns leave it unchecked instead of wrong


class Comparison(NamedTuple):
    agrees: bool | None  # None: nothing to compare
    text: str


FIGURES = (
    Figure("memory_total_mib", "memory.total", 1),
    Figure("memory_used_mib", "memory.used", 64),
    Figure("memory_reserved_mib", "memory.reserved", 1, True),
    Figure("utilization", "utilization.gpu", 10),
    Figure("memory_utilization", "utilization.memory", 10),
    Figure("encoder_utilization", "utilization.encoder", 10, True),
    Figure("decoder_utilization", "utilization.decoder", 10, True),
    Figure("power_w", "power.draw", 30),
    Figure("power_limit_w", "enforced.power.limit", 0.01, True),
    Figure("temperature_c", "temperature.gpu", 2),
    Figure("memory_temperature_c", "temperature.memory", 2, True),
    Figure("fan_percent", "fan.speed", 3, True),
    Figure("clock_mhz", "clocks.current.graphics", 100),
    Figure("clock_max_mhz", "clocks.max.graphics", 0),
    Figure("memory_clock_mhz", "clocks.current.memory", 0, True),
    Figure("pstate", "pstate", 0),
    Figure("pcie_generation", "pcie.link.gen.current", 0, True),
    Figure("pcie_width", "pcie.link.width.current", 0, True),
    Figure("ecc_corrected", "ecc.errors.corrected.volatile.total", 0, True),
    Figure("ecc_uncorrected", "ecc.errors.uncorrected.volatile.total", 0, True),
)
# By name and not by mask, so that our table of bits is checked too.
REASONS = {
    "idle": "clocks_throttle_reasons.gpu_idle",
    "application_clocks": "clocks_throttle_reasons.applications_clocks_setting",
    "power_limit": "clocks_throttle_reasons.sw_power_cap",
    "hardware_slowdown": "clocks_throttle_reasons.hw_slowdown",
    "sync_boost": "clocks_throttle_reasons.sync_boost",
    "software_thermal": "clocks_throttle_reasons.sw_thermal_slowdown",
    "hardware_thermal": "clocks_throttle_reasons.hw_thermal_slowdown",
    "power_brake": "clocks_throttle_reasons.hw_power_brake_slowdown",
}
_IDENTITY = ["index", "uuid", "name", "driver_version"]
_PROCESS = ["pid", "used_memory"]
_TRIES = 3  # a reading can move and come back between nvidia-smi's two
_Rows = list[dict[str, str]]


def compare(check: Check) -> None:
    wanted = [figure.field for figure in FIGURES] + list(REASONS.values())
    fields = _IDENTITY + smi.known(check, wanted)
    results: dict[str, Comparison] = {}
    with check.under_load("matmul"):
        for attempt in range(1, _TRIES + 1):
            rows = smi.ask(check, f"before-{attempt}", "gpu", fields)
            snapshot = check.status(f"status-{attempt}")
            rows += smi.ask(check, f"after-{attempt}", "gpu", fields)
            processes = smi.ask(check, f"processes-{attempt}", "compute-apps", _PROCESS)
            for name, result in comparisons(snapshot["driver"], check.gpu_in(snapshot), rows, processes):
                if name not in results or not results[name].agrees:
                    results[name] = result
            if all(result.agrees is not False for result in results.values()):
                break
    for name, (agrees, text) in results.items():
        if agrees is None:
            check.skip(f"{name}: {text}")
        else:
            check.expect(agrees, f"{name}: {text}")


def comparisons(driver: str, gpu: Json, rows: _Rows, processes: _Rows) -> Iterator[tuple[str, Comparison]]:
    ours, theirs = [str(gpu["index"]), gpu["uuid"], gpu["name"], driver], [rows[0][key] for key in _IDENTITY]
    yield "identity", Comparison(ours == theirs, f"{ours}, nvidia-smi {theirs}")
    yield "the load shows", Comparison((gpu["utilization"] or 0) >= 50, f"{gpu['utilization']}% utilised")
    for figure in FIGURES:
        if gpu["memory_shared"] and figure.key.startswith(("memory_", "pcie_")):
            yield figure.key, Comparison(None, "on unified memory, gputop and nvidia-smi mean other things")
        else:
            yield figure.key, _compare(figure, gpu[figure.key], [row.get(figure.field) for row in rows])
    yield "throttle_reasons", _compare_reasons(gpu["throttle_reasons"], rows)
    ours_mib = {one["pid"]: one["memory_mib"] for one in gpu["processes"] if one["kind"] != "graphics"}
    theirs_mib = {int(row["pid"]): row["used_memory"] for row in processes}
    same = bool(ours_mib) and ours_mib.keys() == theirs_mib.keys()
    yield "processes", Comparison(same, f"{sorted(ours_mib)}, nvidia-smi {sorted(theirs_mib)}")
    for pid in ours_mib.keys() & theirs_mib.keys():
        yield f"memory of process {pid}", _compare(Figure("", "", 64), ours_mib[pid], [theirs_mib[pid]])


def _compare(figure: Figure, ours: float | None, cells: list[str | None]) -> Comparison:
    theirs = [value for value in map(smi.number, cells) if value is not None]
    if figure.optional and None in cells:
        return Comparison(None, f"{ours}, and this nvidia-smi has no {figure.field}")
    if ours is None and not theirs:
        return Comparison(None if figure.optional else False, "unknown to both")
    text = f"{ours}, nvidia-smi {' then '.join(map(str, cells))}"
    if ours is None or not theirs:
        return Comparison(False, text)
    return Comparison(min(theirs) - figure.margin <= ours <= max(theirs) + figure.margin, text)


def _compare_reasons(ours: list[str] | None, rows: _Rows) -> Comparison:
    known = {name for name, field in REASONS.items() if rows[0].get(field) in ("Active", "Not Active")}
    before, after = ({name for name in known if row[REASONS[name]] == "Active"} for row in rows)
    if ours is None or not known:
        return Comparison(False, f"{ours}, and nvidia-smi knows {len(known)} reasons")
    agrees = before & after <= known.intersection(ours) <= before | after
    return Comparison(agrees, f"{ours}, nvidia-smi {sorted(before)} then {sorted(after)}")
