"""What the names in a header mean."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from gputop.model import THROTTLE_REASONS, Gpu, quantities

# For each of the model's units: how else it is written, and the factor. Tools write MB for MiB.
UNITS: dict[str, dict[str, float]] = {
    "%": {"%": 1, "pct": 1, "percent": 1, "ratio": 100},
    "MiB": {"mib": 1, "mb": 1, "gib": 2**10, "gb": 2**10, "kib": 2**-10, "kb": 2**-10, "bytes": 2**-20},
    "W": {"w": 1, "watt": 1, "watts": 1, "mw": 1e-3, "kw": 1e3},
    "°C": {"°c": 1, "c": 1, "degc": 1, "celsius": 1},
    "MHz": {"mhz": 1, "ghz": 1e3},
    "MiB/s": {"mib/s": 1, "mb/s": 1, "kb/s": 2**-10, "b/s": 2**-20},
    "J": {"j": 1, "mj": 1e-3},
    "": {},
}
TIME_UNITS = {
    spelling: seconds
    for spellings, seconds in (
        ("ns", 1e-9), ("us μs", 1e-6), ("ms msec millis milliseconds", 1e-3), ("s sec secs seconds", 1),
        ("min mins minutes", 60), ("h hr hrs hours", 3600), ("days", 86_400),
    )
    for spelling in spellings.split()
}  # fmt: skip
ALL_UNITS = {unit for spellings in (*UNITS.values(), TIME_UNITS) for unit in spellings}
THROTTLE_FLAG = "throttle:"
MEMORY_FREE = "memory_free_mib"  # no field of Gpu, but it tells the reserve

# The names that nvidia-smi and people's scripts give each field, best first. "gpu" in a name is optional.
# A spare column is one that we know and have no use for, so it needs no mention.
_QUERY = {
    "time": "timestamp time date.time ts epoch unix.time time.utc timestamp.utc time.iso timestamp.iso "
    "sample.time wall.time elapsed elapsed.time seconds t",
    "date": "date day",
    "host": "host hostname node node.name server machine",
    "index": "index idx gpu_id gpu_number gpu_num gpu_no device_id device_index",
    "label": "gpu device card id",  # a number, a name or a reading: only the cells can tell
    "uuid": "uuid",
    "bus": "pci.bus_id bus_id pci.bus",
    "serial": "serial",
    "name": "name model product_name device_name",
    "driver": "driver_version driver",
    "pid": "pid",
    MEMORY_FREE: "memory.free",
    "spare": "pcie.link.gen.max pcie.link.width.max power.max_limit power.min_limit count "
    "power.default_limit clocks.max.memory clocks.current.video compute_mode vbios_version",
    "utilization": "utilization utilisation util gpu_usage gpu_load gpu_percent sm_util",
    "memory_utilization": "utilization.memory memory_utilisation memory_util mem_util util_mem "
    "mem_utilization utilization_mem util_memory",
    "encoder_utilization": "utilization.encoder",
    "decoder_utilization": "utilization.decoder",
    "memory_used_mib": "memory.used mem_used used_memory used_mem vram_used fb_used memory_usage mem_usage",
    "memory_total_mib": "memory.total mem_total total_memory total_mem vram_total fb_total",
    "memory_reserved_mib": "memory.reserved",
    "power_w": "power.draw power.draw.average power.draw.instant power power_usage pwr watts",
    "power_limit_w": "enforced.power.limit power.limit power_cap",
    "temperature_c": "temperature temp",
    "memory_temperature_c": "temperature.memory mem_temp memory_temp",
    "fan_percent": "fan.speed fan",
    "clock_mhz": "clocks.current.sm clocks.sm clocks.current.graphics clocks.gr sm_clock clock_sm "
    "graphics_clock clock",
    "clock_max_mhz": "clocks.max.sm clocks.max.graphics clocks.max.gr",
    "memory_clock_mhz": "clocks.current.memory clocks.mem memory_clock mem_clock clock_mem",
    "pcie_generation": "pcie.link.gen.current pcie.link.gen.gpucurrent",
    "pcie_width": "pcie.link.width.current",
    "ecc_corrected": "ecc.errors.corrected.volatile.total",
    "ecc_uncorrected": "ecc.errors.uncorrected.volatile.total",
    "throttle_reasons": "clocks_event_reasons.active clocks_throttle_reasons.active",
} | {
    THROTTLE_FLAG + reason: f"clocks_event_reasons.{name} clocks_throttle_reasons.{name}"
    for reason, name in zip(
        THROTTLE_REASONS,
        [
            "gpu_idle",
            "applications_clocks_setting",
            "sw_power_cap",
            "hw_slowdown",
            "sync_boost",
            "sw_thermal_slowdown",
            "hw_thermal_slowdown",
            "hw_power_brake_slowdown",
        ],
        strict=False,
    )
}
# The short names of `nvidia-smi dmon` and `dcgmi dmon`. A unit that the header does not show follows a colon.
_DMON = {
    "index": "gpu entity",
    "name": "dvnam",
    "spare": "jpg ofa intutil fp64 fp32 fp16 pviol tviol bar1 ccpm pci gract",
    MEMORY_FREE: "fbfre",
    "utilization": "sm gputl",
    "memory_utilization": "mem mcutl",
    "encoder_utilization": "enc ecutl",
    "decoder_utilization": "dec dcutl",
    "sm_activity": "smutil smact:ratio",
    "sm_occupancy": "smocc",
    "tensor_activity": "mmaact tenso:ratio",
    "dram_activity": "dram drama:ratio",
    "memory_used_mib": "fb fbusd",
    "memory_total_mib": "fbttl",
    "power_w": "pwr power",
    "power_limit_w": "eplmt pmlmt",
    "energy_j": "totec:mj",
    "temperature_c": "gtemp tmptr",
    "memory_temperature_c": "mtemp mmtmp",
    "clock_mhz": "pclk smclk",
    "memory_clock_mhz": "mclk mmclk",
    "pcie_tx_mib_s": "txpci pcitx",
    "pcie_rx_mib_s": "rxpci pcirx",
    "nvlink_tx_mib_s": "nvltx",
    "nvlink_rx_mib_s": "nvlrx",
    "ecc_corrected": "sbecc",
    "ecc_uncorrected": "dbecc",
}
# Both tools have these names. nvidia-smi gives % and MiB/s, and dcgmi, in capitals, gives these.
_DCGMI_UNITS = {"SMOCC": "ratio"} | dict.fromkeys(("PCITX", "PCIRX", "NVLTX", "NVLRX"), "b/s")
_LONGEST_NAME = 50
_BARE_MEMORY = ("memory", "mem", "vram")  # used memory or memory traffic: the unit tells


class LogColumn(NamedTuple):
    """A name in a header, and what it stands for."""

    name: str  # as the file has it
    field: str = ""  # of Gpu, or another key of _QUERY; empty for a column that we do not use
    unit: str = ""
    rank: int = 0  # of two columns for one field, the lower is used


def _key(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name)
    return letters if letters in ("gpu", "gpuid") else letters.replace("gpu", "")


def _vocabulary(table: dict[str, str]) -> dict[str, LogColumn]:
    return {
        _key(word.partition(":")[0]): LogColumn("", field, word.partition(":")[2], rank)
        for field, words in table.items()
        for rank, word in enumerate(words.split())
    }


_QUERY_NAMES = {_key(field): LogColumn("", field) for field in quantities(Gpu)} | _vocabulary(_QUERY)
_DMON_NAMES = _vocabulary(_DMON)


def normalised(text: str) -> str:
    """The text without the differences of case, width and spacing that mean nothing in a name or a unit."""
    return unicodedata.normalize("NFKC", text).lower().strip(" \t\"'")


def is_dmon(names: Sequence[str]) -> bool:
    words = {normalised(name) for name in names}
    own = (words & _DMON_NAMES.keys()) - {"gpu", "mem", "power", "pwr"}
    return "entity" in words or ("gpu" in words and bool(own or {"pwr", "temp"} <= words))


def columns_named(names: Sequence[str]) -> list[LogColumn]:
    if not is_dmon(names):
        return [_column(name, _QUERY_NAMES) for name in names]
    columns = [_column(name, _QUERY_NAMES | _DMON_NAMES) for name in names]
    return [column._replace(unit=_DCGMI_UNITS.get(column.name, column.unit)) for column in columns]


def time_unit_s(column: LogColumn) -> float | None:
    """The unit that a time column states for its bare numbers, in seconds."""
    is_seconds = column.field == "time" and re.match("elapsed|seconds", normalised(column.name))
    return TIME_UNITS.get(column.unit, 1 if is_seconds else None)


def trailing_name(cell: str) -> str | None:
    """The longest end of a cell that is a name we know."""
    ends = (cell[-length:] for length in range(min(len(cell), _LONGEST_NAME), 0, -1))
    return next((end for end in ends if end[0].isalpha() and _column(end, _QUERY_NAMES).field), None)


def _column(name: str, vocabulary: dict[str, LogColumn]) -> LogColumn:
    text, unit = normalised(name), ""
    if bracket := re.search(r"[\[(](.*?)[\])]", text):
        text, unit = text.replace(bracket[0], ""), bracket[1].replace(" ", "")
    elif (suffix := re.fullmatch(r"(.+?)(?:[\W_]([a-z]+)|(%))", text)) and (
        (suffix[2] or suffix[3]) in ALL_UNITS and not text.endswith("_mib_s")
    ):
        text, unit = suffix[1], suffix[2] or suffix[3]
    known = vocabulary.get(_key(text), LogColumn(""))
    if not known.field and _key(text) in _BARE_MEMORY and unit in UNITS["MiB"]:
        known = LogColumn("", "memory_used_mib", rank=99)
    elif known.field == "label" and unit in UNITS["%"]:
        known = LogColumn("", "utilization", rank=99)
    elif not known.field:
        known = vocabulary.get(_key(text + unit), known)
    elif "gpu" in text and known.field in quantities(Gpu):  # beside gpu_mem_used, mem_used is the host's
        known = known._replace(rank=known.rank - 99)
    return known._replace(name=name.strip(), unit=unit or known.unit)
