"""Reads the metrics of `gputop serve`. Its states stand: it saw every second, and we see only scrapes."""

from collections.abc import Iterator
from typing import Any, ClassVar

from gputop import states
from gputop.analysis.analyser import Analyser
from gputop.analysis.thresholds import XID_S
from gputop.analysis.xids import describe_xid
from gputop.model import (
    THROTTLE_REASONS,
    Allocation,
    ErrorKind,
    Event,
    Gpu,
    Lock,
    MigInstance,
    Process,
    Snapshot,
    build,
    changed,
    quantities,
)
from gputop.sources.prometheus import names
from gputop.sources.prometheus.exporter import (
    Exporter,
    group,
    label,
    mig_figures,
    number,
    readings,
    with_memory_totals,
)
from gputop.sources.prometheus.frames import HOST, GpuSamples, LabelledSample, TargetSamples, latest
from gputop.sources.prometheus.reply import LAST_TIME

_OVERVIEW_FIELDS = ("utilization", "memory_used_mib", "power_w", "temperature_c")
_OVERVIEW = (
    *(name for name, metric in names.GPU_METRICS.items() if metric.field in _OVERVIEW_FIELDS),
    *(names.HOST_INFO, names.SAMPLER_UP, names.STATE_SINCE, names.LAST_XID, names.LOCK, names.PROCESS_MEMORY),
    names.ALLOCATION,
)
_EVERYTHING = {
    *(*names.HOST_METRICS, *names.GPU_METRICS, *names.FLAG_METRICS, *names.LOCK_METRICS, *names.MIG_METRICS),
    *(names.SAMPLED_AT, names.THROTTLED, names.PROCESSES, names.MIG_INFO, names.ALLOCATION_SINCE),
}
_SIZE = "gputop_gpu_memory_total_bytes"
_MOST_HOLDERS = 1024
_MEMORY = names.FieldMetric(names.PROCESS_MEMORY, "memory_mib", quantities(Process)["memory_mib"], names.MIB)
_Xids = tuple[tuple[int, float], ...]  # each code, and when it last arrived


class ServeExporter(Exporter):
    """The reader for `gputop serve`."""

    title = "gputop serve"
    precedence = 0
    anchors = (names.GPU_INFO,)
    uuid_label, model_label = "uuid", "model"
    identity_labels = (uuid_label, model_label, "vendor")
    overview: ClassVar = {
        **{name: f"{name}{{SCOPE}}" for name in _OVERVIEW},
        _SIZE: f'{_SIZE}{{gpu="0",SCOPE}}',  # see `with_memory_totals`
    }
    details = _EVERYTHING.difference(_OVERVIEW)
    labels = (
        *("driver", "cuda", "state", "began_earlier", "reason", "xid", "status", "user", "job_id"),
        *("job_namespace", "slurm_id", "mig", "mig_uuid", "profile"),
    )

    def is_suspect(self, cards: TargetSamples) -> bool:
        return any(
            names.LOCK in card.labelled or _state(card)[0] in states.PROBLEMS for card in cards.values()
        )

    def read(self, bare: Snapshot, cards: TargetSamples) -> Snapshot:
        host = cards.get(HOST) or GpuSamples()
        if host.figures.get(names.SAMPLER_UP) == 0:
            error = "stale: its exporter runs, but has stopped sampling"
            return changed(bare, gpus=(), error=error, error_kind=ErrorKind.STALE)
        samples = [cards.get(str(gpu.index)) or GpuSamples() for gpu in bare.gpus]
        gpus = with_memory_totals(
            [_with_reason(bare, _read(gpu, card), card) for gpu, card in zip(bare.gpus, samples, strict=True)]
        )
        versions = next((labels for labels, _ in host.all(names.HOST_INFO)), {})
        return changed(
            bare,
            driver=label(versions, "driver"),
            cuda=label(versions, "cuda"),
            gpus=gpus,
            events=tuple(self._events(bare, gpus, samples)),
            **readings(names.HOST_METRICS, host.figures),
        )

    def _events(self, now: Snapshot, gpus: tuple[Gpu, ...], samples: list[GpuSamples]) -> Iterator[Event]:
        before = self._before.get(now.host, {})
        after = self._before[now.host] = {}
        for gpu, card in zip(gpus, samples, strict=True):
            _, xids = after[gpu.index] = gpu.state, _xids(card)
            state, known = before.get(gpu.index, after[gpu.index])
            for code, arrived in xids:
                if (code, arrived) not in known:
                    yield Event(now.time, "xid", describe_xid(code), gpu.index, gpu.uuid)
            if state != gpu.state:
                text = f"Now {gpu.state}, was {state}" + (f": {gpu.reason}" if gpu.reason else "")
                yield Event(now.time, "state", text, gpu.index, gpu.uuid, state=gpu.state)


def _state(card: GpuSamples) -> tuple[str | None, float, bool]:
    """The state, when it began, and whether that is only when it was first seen."""
    if not (labelled := card.labelled.get(names.STATE_SINCE)):
        return None, 0, False
    # Replicas that scraped at different moments may each have a state. The one that began last is the newer.
    labels, since = latest(labelled)
    return label(labels, "state"), since, "began_earlier" in labels


def _xids(card: GpuSamples) -> _Xids:
    if not (labelled := card.labelled.get(names.LAST_XID)):
        return ()
    oldest_first = sorted(labelled, key=lambda sample: sample[1])
    return tuple(
        (code, at) for labels, at in oldest_first if (code := number(labels.get("xid", ""))) is not None
    )


def _read(gpu: Gpu, card: GpuSamples) -> Gpu:
    if gpu.error:
        return changed(gpu, state=states.LOST, reason=gpu.error)
    values = gpu.__dict__ | readings(names.GPU_METRICS, card.figures)
    state, since, values["state_began_earlier"] = _state(card)
    values["state"], values["state_since"] = state or states.UNKNOWN, since if 0 < since < LAST_TIME else None
    values["processes"] = _groups(card)
    if state is None:
        values["reason"] = "Prometheus has no state for it"
    elif state == states.LOST:
        values["reason"] = values["error"] = "it does not answer its exporter"
        values["sampled_at"] = None
    if given := _by_owner(card, names.ALLOCATION):
        labels, _ = given[-1]
        start = card.figures.get(names.ALLOCATION_SINCE, 0)
        values["allocation"] = Allocation(
            label(labels, "slurm_id"), label(labels, "user"), start if 0 < start < LAST_TIME else None
        )
    if names.LOCK in card.labelled:
        values["lock"] = _lock(card)
    if names.SAMPLED_AT in card.figures:
        values |= _details(card)
    return build(Gpu, values)


def _details(card: GpuSamples) -> dict[str, Any]:
    values: dict[str, Any] = {
        field: bool(on) for field, on in readings(names.FLAG_METRICS, card.figures).items()
    }
    if 0 < (answered := card.figures[names.SAMPLED_AT]) < LAST_TIME:
        values["sampled_at"] = answered
    if throttled := card.all(names.THROTTLED):
        active = {labels.get("reason") for labels, value in throttled if value}
        values["throttle_reasons"] = tuple(reason for reason in THROTTLE_REASONS if reason in active)
    return values | {"mig": tuple(_instances(card))}


def _with_reason(host: Snapshot, gpu: Gpu, card: GpuSamples) -> Gpu:
    """Works out the reason for a state again. It holds figures, so the exporter cannot make it a label."""
    if gpu.reason or not (
        names.SAMPLED_AT in card.figures or gpu.state in (*states.PROBLEMS, states.UNKNOWN)
    ):
        return gpu
    recent = tuple(code for code, arrived in _xids(card) if host.time - arrived < XID_S)
    counts = [count for _, count in _by_owner(card, names.PROCESSES)] if gpu.state == states.PARKED else []
    # Only their number is in the reason.
    holders = (Process(0),) * int(max(0, min(sum(counts), _MOST_HOLDERS)))
    unjudged = changed(gpu, state=states.UNKNOWN, processes=holders, xids=recent)
    (judged,) = Analyser(mark_short_samples=False).add(changed(host, gpus=(unjudged,))).gpus
    if judged.state == gpu.state and judged.reason:
        return changed(gpu, reason=judged.reason)
    if gpu.state == states.UNKNOWN and judged.state_unconfirmed:
        return changed(gpu, reason=f"it may be {judged.state}, but its exporter is not sure yet")
    return changed(gpu, reason="its exporter says so; this one scrape does not show why")


def _instances(card: GpuSamples) -> Iterator[MigInstance]:
    named = {number(labels.get("mig", "")): labels for labels, _ in card.all(names.MIG_INFO)}
    for index, figures in mig_figures(card, "mig").items():
        if uuid := label(named.get(index, {}), "mig_uuid"):
            memory = readings(names.MIG_METRICS, figures)
            yield MigInstance(index, uuid, label(named[index], "profile"), **memory)


def _lock(card: GpuSamples) -> Lock:
    labels, _ = card.labelled[names.LOCK][0]
    settings = readings(names.LOCK_METRICS, card.figures)
    settings |= {field: round(mhz) for field, mhz in settings.items() if field.endswith("_mhz")}
    return Lock(label(labels, "status") or "held", label(labels, "user"), **settings)


def _by_owner(card: GpuSamples, name: str) -> tuple[LabelledSample, ...]:
    """The samples of a metric by user and job, with the unlabelled one for which neither is known."""
    return (*card.all(name), ({}, card.figures[name])) if name in card.figures else card.all(name)


def _groups(card: GpuSamples) -> tuple[Process, ...]:
    groups = {}
    for name in (names.PROCESSES, names.PROCESS_MEMORY):
        for labels, value in _by_owner(card, name):
            owner = label(labels, "user"), label(labels, "job_id"), label(labels, "job_namespace")
            memory_mib = _MEMORY.read(value) if name == names.PROCESS_MEMORY else None
            groups[owner] = group(*owner, slurm_id=label(labels, "slurm_id"), memory_mib=memory_mib)
    return tuple(groups.values())
