"""Reads the metrics of NVIDIA's dcgm-exporter, any of which may be missing, and works out states."""

from typing import Any, ClassVar

from gputop.analysis import thresholds as limits
from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, MigInstance, Process, Snapshot, changed, quantities, throttle_reasons
from gputop.sources.prometheus.exporter import (
    Exporter,
    group,
    label,
    mig_figures,
    number,
    readings,
    with_memory_totals,
)
from gputop.sources.prometheus.frames import GpuSamples, LabelledSample, NamedQuery, TargetSamples, aggregate
from gputop.sources.prometheus.names import MIB, FieldMetric

_UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
_TRAFFIC = "DCGM_FI_DEV_MEM_COPY_UTIL"
_USED = "DCGM_FI_DEV_FB_USED"
_FREE = "DCGM_FI_DEV_FB_FREE"
_RESERVED = "DCGM_FI_DEV_FB_RESERVED"
_POWER = "DCGM_FI_DEV_POWER_USAGE"
_ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
_TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"
_ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
_SM_ACTIVITY = "DCGM_FI_PROF_SM_ACTIVE"
_DRAM_ACTIVITY = "DCGM_FI_PROF_DRAM_ACTIVE"
_UNCORRECTED = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"
_XID = "DCGM_FI_DEV_XID_ERRORS"
_OLD_XID = f"{_XID}, too long ago to be a fault"
_REMAP_FAILED = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
_REMAP_PENDING = "DCGM_FI_DEV_ROW_REMAP_PENDING"
_REMAPPED = ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS")
_THROTTLE = ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS")  # new and old name
_BLANK = 2**31 - 16  # DCGM's marks for "no value" start here, and old releases let them through

# By metric: the field, and the metric's value where the field is 1.
_FIELDS: dict[str, tuple[str, float]] = {
    _UTILIZATION: ("utilization", 1),
    _TRAFFIC: ("memory_utilization", 1),
    "DCGM_FI_DEV_ENC_UTIL": ("encoder_utilization", 1),
    "DCGM_FI_DEV_DEC_UTIL": ("decoder_utilization", 1),
    _USED: ("memory_used_mib", 1),
    _RESERVED: ("memory_reserved_mib", 1),
    "DCGM_FI_DEV_FB_TOTAL": ("memory_total_mib", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("clock_mhz", 1),
    "DCGM_FI_DEV_MAX_SM_CLOCK": ("clock_max_mhz", 1),
    "DCGM_FI_DEV_MEM_CLOCK": ("memory_clock_mhz", 1),
    "DCGM_FI_DEV_PSTATE": ("pstate", 1),
    _TEMPERATURE: ("temperature_c", 1),
    "DCGM_FI_DEV_MEMORY_TEMP": ("memory_temperature_c", 1),
    "DCGM_FI_DEV_FAN_SPEED": ("fan_percent", 1),
    _POWER: ("power_w", 1),
    "DCGM_FI_DEV_POWER_MGMT_LIMIT": ("power_limit_w", 1),
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": ("power_limit_w", 1),
    _ENERGY: ("energy_j", 1000),
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": ("ecc_corrected", 1),
    _UNCORRECTED: ("ecc_uncorrected", 1),
    _SM_ACTIVITY: ("sm_activity", 0.01),
    "DCGM_FI_PROF_SM_OCCUPANCY": ("sm_occupancy", 0.01),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": ("tensor_activity", 0.01),
    _DRAM_ACTIVITY: ("dram_activity", 0.01),
    "DCGM_FI_PROF_PCIE_TX_BYTES": ("pcie_tx_mib_s", MIB),
    "DCGM_FI_PROF_PCIE_RX_BYTES": ("pcie_rx_mib_s", MIB),
    "DCGM_FI_PROF_NVLINK_TX_BYTES": ("nvlink_tx_mib_s", MIB),
    "DCGM_FI_PROF_NVLINK_RX_BYTES": ("nvlink_rx_mib_s", MIB),
}
_METRICS = {
    name: FieldMetric(name, field, quantities(Gpu)[field], scale) for name, (field, scale) in _FIELDS.items()
}
_OVERVIEW = {
    **{
        name: f"{name}{{SCOPE}}"
        for name in (_UTILIZATION, _TRAFFIC, _USED, _POWER, _TEMPERATURE, _SM_ACTIVITY, *_THROTTLE)
    },
    **{name: f"{name}{{SCOPE}} > 0" for name in (_XID, _REMAP_FAILED, _UNCORRECTED)},
    _ENGINE: f'{_ENGINE}{{GPU_I_ID=~".+",SCOPE}}',
    **{name: f'{name}{{gpu="0",SCOPE}}' for name in (_FREE, _RESERVED)},  # see `with_memory_totals`
}
_INDIRECT = {_FREE, _REMAP_FAILED, _REMAP_PENDING, _ENGINE, *_REMAPPED, *_THROTTLE}  # no field's own value
_WHOLE = {name for name, expression in _OVERVIEW.items() if expression == f"{name}{{SCOPE}}"}
_POD_LABELS = ("exported_pod", "pod", "pod_name")  # Prometheus renames one that its own `pod` displaces


class DcgmExporter(Exporter):
    """The reader for NVIDIA's dcgm-exporter, which has no states, so the analysis runs here."""

    title = "dcgm-exporter"
    precedence = 1
    anchors = (_USED, _POWER, _TEMPERATURE, _UTILIZATION)
    uuid_label, model_label = "UUID", "modelName"
    labels = ("GPU_I_ID",)
    identity_labels = (
        *(uuid_label, model_label, "DCGM_FI_DRIVER_VERSION", *labels, "GPU_I_PROFILE", "hpc_job"),
        *_POD_LABELS,
    )
    overview: ClassVar = _OVERVIEW
    evidence = (_ENERGY,)  # it tells a new reading from a repeated one
    details = {*_FIELDS, *_INDIRECT}.difference(_WHOLE, evidence)

    def __init__(self) -> None:
        super().__init__()
        self._analyser = Analyser()

    def first_queries(self, scope: str = "") -> list[NamedQuery]:
        return [NamedQuery(aggregate(f"{_XID}{{{scope}}} offset {limits.XID_S}s > 0"), _OLD_XID)]

    def is_suspect(self, cards: TargetSamples) -> bool:
        return any(_needs_details(card.figures) for card in cards.values())

    def read(self, bare: Snapshot, cards: TargetSamples) -> Snapshot:
        samples = [cards.get(str(gpu.index)) or GpuSamples() for gpu in bare.gpus]
        identities = [card.all(self.identity) for card in samples]
        gpus = with_memory_totals(
            [self._measured(bare.host, gpu, card) for gpu, card in zip(bare.gpus, samples, strict=True)]
        )
        labels = next((labelled[0][0] for labelled in identities if labelled), {})
        judged = self._analyser.add(changed(bare, driver=label(labels, "DCGM_FI_DRIVER_VERSION"), gpus=gpus))
        # Only now, because a pod that has been given a GPU may have no process on it.
        return changed(judged, gpus=tuple(map(_with_jobs, judged.gpus, identities)))

    def _measured(self, host: str, gpu: Gpu, card: GpuSamples) -> Gpu:
        if gpu.error:
            return gpu
        if len(card.labelled) > 1 and (parts := mig_figures(card, "GPU_I_ID")):
            profiles = {
                number(labels.get("GPU_I_ID", "")): label(labels, "GPU_I_PROFILE")
                for labels, _ in card.all(self.identity)
            }
            figures = _whole_card(parts, profiles) | card.figures
            values = _values(figures)
            values["mig"] = tuple(_instance(gpu, n, profiles.get(n), part) for n, part in parts.items())
        else:
            figures = card.figures
            values = _values(figures)
        # The gauge keeps its last code for ever, so only a change is an Xid.
        codes = self._before.setdefault(host, {})
        code, before = figures.get(_XID, 0), codes.get(gpu.index, figures.get(_OLD_XID))
        codes[gpu.index] = code
        if 0 < code < _BLANK and code != before:
            values["xids"] = (int(code),)
        return changed(gpu, **values)


def _needs_details(figures: dict[str, float]) -> bool:
    """Full use with no memory traffic may be a stall, and traffic with no use may be video."""
    utilization, traffic = figures.get(_UTILIZATION, 0), figures.get(_TRAFFIC, 0)
    if traffic <= limits.STALL_MEMORY_TRAFFIC:
        odd = utilization >= limits.STALL_UTILIZATION
    else:
        odd = utilization <= limits.IDLE_UTILIZATION
    return odd or figures.get(_TEMPERATURE, 0) >= limits.HOT_C or bool(figures.get(_REMAP_FAILED))


def _values(figures: dict[str, float]) -> dict[str, Any]:
    values = readings(_METRICS, figures)
    if values.get("memory_temperature_c") == 0:  # as a card without the sensor reads
        del values["memory_temperature_c"]
    if _INDIRECT.isdisjoint(figures):
        return values
    known = {name: value for name, value in figures.items() if 0 <= value < _BLANK}
    if _USED in known and _FREE in known:
        values.setdefault("memory_total_mib", known[_USED] + known[_FREE] + known.get(_RESERVED, 0))
    if "utilization" not in values and known.get(_ENGINE, 2) <= 1:
        values["utilization"] = round(100 * known[_ENGINE], 2)
    if _REMAPPED[0] in known and _REMAPPED[1] in known:
        values["remapped_rows"] = known[_REMAPPED[0]] + known[_REMAPPED[1]]
    for name, field in ((_REMAP_FAILED, "remap_failed"), (_REMAP_PENDING, "remap_pending")):
        if name in known:
            values[field] = known[name] > 0
    for name in _THROTTLE:
        if name in known:
            values["throttle_reasons"] = throttle_reasons(int(known[name]))
    return values


def _whole_card(
    parts: dict[int, dict[str, float]], profiles: dict[int | None, str | None]
) -> dict[str, float]:
    """Each MIG instance has its own memory and activity, and repeats the rest from its card."""
    slices = {index: number((profiles.get(index) or "").partition("g")[0]) or 1 for index in parts}
    whole = {}
    for name in {name for figures in parts.values() for name in figures}:
        values = {index: figures[name] for index, figures in parts.items() if name in figures}
        if name == _USED:
            whole[name] = sum(values.values())
        elif name.endswith(("_ACTIVE", "_OCCUPANCY")):
            whole[name] = sum(value * slices[index] for index, value in values.items()) / sum(slices.values())
        elif "_FB_" not in name:  # the instances need not add up to the card's memory
            whole[name] = max(values.values())
    return whole


def _instance(gpu: Gpu, index: int, profile: str | None, figures: dict[str, float]) -> MigInstance:
    """dcgm-exporter gives no instance's UUID, so this is the older form: the card's, and the number."""
    values = _values(figures)
    uuid = f"MIG-{gpu.uuid or gpu.index}/{index}"
    return MigInstance(index, uuid, profile, values.get("memory_used_mib"), values.get("memory_total_mib"))


def _with_jobs(gpu: Gpu, identity: tuple[LabelledSample, ...]) -> Gpu:
    jobs: dict[str, Process] = {}
    for labels, _ in () if gpu.error else identity:
        if slurm_job := label(labels, "hpc_job"):
            jobs[slurm_job] = group(None, f"slurm:{slurm_job}")
        elif (pod := label(labels, *_POD_LABELS)) and "dcgm-exporter" not in pod:
            jobs[pod] = group(None, f"pod:{pod}")
    return changed(gpu, processes=tuple(jobs.values())) if jobs else gpu
