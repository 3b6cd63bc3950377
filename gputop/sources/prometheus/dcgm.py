"""Reads the metrics of NVIDIA's dcgm-exporter, any of which may be missing, and works out states."""

from typing import Any, ClassVar

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, MigInstance, Process, Snapshot, changed, throttle_reasons
from gputop.sources.prometheus import dcgm_mig as mig
from gputop.sources.prometheus import dcgm_names as dcgm
from gputop.sources.prometheus.dcgm_names import in_old_names, old_and_new
from gputop.sources.prometheus.exporter import Exporter, group, label, number, readings, with_memory_totals
from gputop.sources.prometheus.frames import GpuSamples, LabelledSample, NamedQuery, TargetSamples, aggregate

_OLD_XID = f"{dcgm.XID}, too long ago to be a fault"
_BLANK = 2**31 - 16  # DCGM's marks for "no value" start here, and old releases let them through
_ONE_SLICE_PERCENT = 14

# An empty MIG card has no memory or utilisation, and a vGPU no power or temperature.
_ANCHORS = old_and_new(dcgm.TEMPERATURE, dcgm.POWER, dcgm.USED, dcgm.UTILIZATION)
_WHOLE = (*_ANCHORS, *old_and_new(dcgm.TRAFFIC, dcgm.SM_ACTIVITY, dcgm.THROTTLE))
_OVERVIEW = {
    **{name: f"{name}{{SCOPE}}" for name in _WHOLE},
    **{name: f"{name}{{SCOPE}} > 0" for name in old_and_new(dcgm.XID, dcgm.REMAP_FAILED, dcgm.UNCORRECTED)},
    **{name: f'{name}{{{mig.ID_LABEL}=~".+",SCOPE}}' for name in old_and_new(dcgm.ENGINE)},
    # See `with_memory_totals`.
    **{name: f'{name}{{gpu="0",SCOPE}}' for name in old_and_new(dcgm.FREE, dcgm.RESERVED, dcgm.TOTAL)},
}
# Metrics that give a field, but not as their plain value.
_INDIRECT = {dcgm.FREE, dcgm.REMAP_FAILED, dcgm.REMAP_PENDING, dcgm.ENGINE, dcgm.THROTTLE, *dcgm.REMAPPED}
# Prometheus gives the prefix `exported_` to a label that one of its own displaces.
_POD_LABELS = ("exported_pod", "pod", "pod_name")
_NAMESPACE_LABELS = ("exported_namespace", "pod_namespace", "namespace")


class DcgmExporter(Exporter):
    """The reader for NVIDIA's dcgm-exporter, which has no states, so the analysis runs here."""

    title = "dcgm-exporter"
    precedence = 1
    anchors = _ANCHORS
    uuid_label, model_label = "UUID", "modelName"
    labels = (mig.ID_LABEL,)
    identity_labels = (
        *(uuid_label, model_label, *dcgm.DRIVER_LABELS, mig.ID_LABEL, mig.PROFILE_LABEL, "hpc_job"),
        *_POD_LABELS,
        *_NAMESPACE_LABELS,
    )
    overview: ClassVar = _OVERVIEW
    evidence = old_and_new(dcgm.ENERGY)  # it tells a new reading from a repeated one
    details = set(old_and_new(*dcgm.METRICS, *_INDIRECT)).difference(_WHOLE, evidence)

    def __init__(self) -> None:
        super().__init__()
        self._analyser = Analyser()

    def first_queries(self, scope: str = "") -> list[NamedQuery]:
        return [
            NamedQuery(aggregate(f"{name}{{{scope}}} offset {limits.XID_S}s > 0"), _OLD_XID)
            for name in old_and_new(dcgm.XID)
        ]

    def is_suspect(self, cards: TargetSamples) -> bool:
        return any(_needs_details(in_old_names(card.figures)) for card in cards.values())

    def read(self, bare: Snapshot, cards: TargetSamples) -> Snapshot:
        samples = [cards.get(str(gpu.index)) or GpuSamples() for gpu in bare.gpus]
        identities = [card.all(self.identity) for card in samples]
        parts = list(map(mig.instances, samples, identities))
        measured = with_memory_totals(
            [self._measured(bare.host, *each) for each in zip(bare.gpus, samples, parts, strict=True)]
        )
        labels = next((labels for identity in identities for labels, _ in identity), {})
        driver = label(labels, *dcgm.DRIVER_LABELS)
        judged = self._analyser.add(changed(bare, driver=driver, gpus=tuple(map(_to_judge, measured, parts))))
        gpus = map(_with_mig_share, judged.gpus, measured, parts)
        # Jobs come last, because a pod that has been given a GPU may have no process on it.
        return changed(judged, gpus=tuple(map(_with_jobs, gpus, identities)))

    def _measured(self, host: str, gpu: Gpu, card: GpuSamples, parts: list[mig.InstanceFigures]) -> Gpu:
        if gpu.error:
            return gpu
        figures = in_old_names(card.figures)
        if parts:
            figures = mig.whole_card(gpu.name, parts) | figures
        values = _values(figures) | {"mig": tuple(_instance(gpu, part) for part in parts)}
        # The gauge keeps its last code for ever, so only a change is an Xid.
        codes = self._before.setdefault(host, {})
        code, before = figures.get(dcgm.XID, 0), codes.get(gpu.index, figures.get(_OLD_XID))
        codes[gpu.index] = code
        if 0 < code < _BLANK and code != before:
            values["xids"] = (int(code),)
        return changed(gpu, **values)


def _needs_details(figures: dict[str, float]) -> bool:
    """Full use with no memory traffic may be a stall, and traffic with no use may be video."""
    utilization, traffic = figures.get(dcgm.UTILIZATION, 0), figures.get(dcgm.TRAFFIC, 0)
    if traffic <= limits.STALL_MEMORY_TRAFFIC:
        odd = utilization >= limits.STALL_UTILIZATION
    else:
        odd = utilization <= limits.IDLE_UTILIZATION
    return odd or figures.get(dcgm.TEMPERATURE, 0) >= limits.HOT_C or bool(figures.get(dcgm.REMAP_FAILED))


def _values(figures: dict[str, float]) -> dict[str, Any]:
    values = readings(dcgm.METRICS, figures)
    if values.get("memory_temperature_c") == 0:  # as a card without the sensor reads
        del values["memory_temperature_c"]
    if _INDIRECT.isdisjoint(figures):
        return values
    known = {name: value for name, value in figures.items() if 0 <= value < _BLANK}
    if dcgm.USED in known and dcgm.FREE in known:
        values.setdefault(
            "memory_total_mib", known[dcgm.USED] + known[dcgm.FREE] + known.get(dcgm.RESERVED, 0)
        )
    if "utilization" not in values and known.get(dcgm.ENGINE, 2) <= 1:
        values["utilization"] = round(100 * known[dcgm.ENGINE], 2)
    if all(name in known for name in dcgm.REMAPPED):
        values["remapped_rows"] = sum(known[name] for name in dcgm.REMAPPED)
    for name, field in ((dcgm.REMAP_FAILED, "remap_failed"), (dcgm.REMAP_PENDING, "remap_pending")):
        if name in known:
            values[field] = known[name] > 0
    if dcgm.THROTTLE in known:
        values["throttle_reasons"] = throttle_reasons(int(known[dcgm.THROTTLE]))
    return values


def _instance(gpu: Gpu, part: mig.InstanceFigures) -> MigInstance:
    values = _values(part.figures)
    used, total = values.get("memory_used_mib"), values.get("memory_total_mib")
    return MigInstance(part.number, mig.instance_uuid(gpu, part.number), part.profile, used, total)


def _to_judge(gpu: Gpu, parts: list[mig.InstanceFigures]) -> Gpu:
    """The GPU as the analysis must see it: a small instance's work is too little of the card to count."""
    if not gpu.mig or gpu.utilization is None:
        return gpu
    least = min(mig.busiest_percent(parts), _ONE_SLICE_PERCENT)
    return changed(gpu, utilization=max(gpu.utilization, least))


def _with_mig_share(judged: Gpu, measured: Gpu, parts: list[mig.InstanceFigures]) -> Gpu:
    """Undoes `_to_judge`, and explains a light card by its instances."""
    if not measured.mig or measured.utilization is None:
        return judged
    reason = judged.reason
    if judged.state == states.LIGHT:
        busiest = mig.busiest_percent(parts)
        reason = f"MIG instances use {measured.utilization:.0f}% of it; the busiest is at {busiest:.0f}%"
    return changed(judged, utilization=measured.utilization, reason=reason)


def _with_jobs(gpu: Gpu, identity: tuple[LabelledSample, ...]) -> Gpu:
    jobs = dict.fromkeys(filter(None, (_job(gpu, labels) for labels, _ in identity)))
    return changed(gpu, processes=tuple(jobs)) if jobs and not gpu.error else gpu


def _job(gpu: Gpu, labels: dict[str, str]) -> Process | None:
    """The Slurm job or the pod that a series names, on its MIG instance if it has one."""
    instance = number(labels.get(mig.ID_LABEL, ""))
    mig_uuid = None if instance is None else mig.instance_uuid(gpu, instance)
    if slurm_job := label(labels, "hpc_job"):
        return group(None, f"slurm:{slurm_job}", mig_uuid=mig_uuid)
    for pod_label in _POD_LABELS:
        if (pod := label(labels, pod_label)) and "dcgm-exporter" not in pod:
            return group(None, f"pod:{pod}", label(labels, *_NAMESPACE_LABELS), mig_uuid=mig_uuid)
    return None
