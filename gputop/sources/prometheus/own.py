"""Reads the metrics of `gputop serve`. Its states stand: it saw every second, and we see only scrapes."""

from collections.abc import Iterator
from typing import Any, ClassVar

from gputop.analysis.analyser import Analyser
from gputop.analysis.reasons import SHORT_SAMPLE
from gputop.analysis.thresholds import XID_S
from gputop.analysis.xids import describe_xid
from gputop.model import (
    PROBLEM_STATES,
    THROTTLE_REASONS,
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
from gputop.sources.prometheus.exporter import Exporter, group, label, mig_figures, number, readings, sized
from gputop.sources.prometheus.frames import HOST, Card, Cards, Fact, latest
from gputop.sources.prometheus.reply import LAST_TIME

_OVERVIEW_FIELDS = ("utilization", "memory_used_mib", "power_w", "temperature_c")
_OVERVIEW = (
    *(name for name, metric in names.GPU_METRICS.items() if metric.field in _OVERVIEW_FIELDS),
    *(names.HOST_INFO, names.SAMPLER_UP, names.STATE_SINCE, names.LAST_XID, names.LOCK, names.PROCESS_MEMORY),
)
_EVERYTHING = {
    *(*names.HOST_METRICS, *names.GPU_METRICS, *names.FLAG_METRICS, *names.LOCK_METRICS, *names.MIG_METRICS),
    *(names.SAMPLED_AT, names.THROTTLED, names.PROCESSES, names.MIG_INFO),
}
_SIZE = "gputop_gpu_memory_total_bytes"
_MOST_HOLDERS = 1024
_MEMORY = names.Metric(names.PROCESS_MEMORY, "memory_mib", quantities(Process)["memory_mib"], names.MIB)
_Xids = tuple[tuple[int, float], ...]  # each code, and when it last arrived


class OwnExporter(Exporter):
    title = "gputop serve"
    precedence = 0
    anchors = (names.GPU_INFO,)
    uuid_label, model_label = "uuid", "model"
    identity_labels = (uuid_label, model_label)
    overview: ClassVar = {
        **{name: f"{name}{{SCOPE}}" for name in _OVERVIEW},
        _SIZE: f'{_SIZE}{{gpu="0",SCOPE}}',  # see `sized`
    }
    details = _EVERYTHING.difference(_OVERVIEW)
    labels = (
        *("driver", "cuda", "state", "began_earlier", "reason", "xid", "status", "user", "job_id"),
        *("mig", "mig_uuid", "profile"),
    )

    def is_suspect(self, cards: Cards) -> bool:
        return any(names.LOCK in card.facts or _state(card)[0] in PROBLEM_STATES for card in cards.values())

    def read(self, bare: Snapshot, cards: Cards) -> Snapshot:
        host = cards.get(HOST) or Card()
        if host.figures.get(names.SAMPLER_UP) == 0:
            return changed(bare, gpus=(), error="stale: its exporter runs, but has stopped sampling")
        said = [cards.get(str(gpu.index)) or Card() for gpu in bare.gpus]
        gpus = sized(
            [_explained(bare, _read(gpu, card), card) for gpu, card in zip(bare.gpus, said, strict=True)]
        )
        versions = next((labels for labels, _ in host.all(names.HOST_INFO)), {})
        return changed(
            bare,
            driver=label(versions, "driver"),
            cuda=label(versions, "cuda"),
            gpus=gpus,
            events=tuple(self._events(bare, gpus, said)),
            **readings(names.HOST_METRICS, host.figures),
        )

    def _events(self, now: Snapshot, gpus: tuple[Gpu, ...], said: list[Card]) -> Iterator[Event]:
        before = self._before.get(now.host, {})
        after = self._before[now.host] = {}
        for gpu, card in zip(gpus, said, strict=True):
            _, xids = after[gpu.index] = gpu.state, _xids(card)
            state, known = before.get(gpu.index, after[gpu.index])
            for code, arrived in xids:
                if (code, arrived) not in known:
                    yield Event(now.time, "xid", describe_xid(code), gpu.index, gpu.uuid)
            if state != gpu.state:
                text = f"Now {gpu.state}, was {state}" + (f": {gpu.reason}" if gpu.reason else "")
                yield Event(now.time, "state", text, gpu.index, gpu.uuid)


def _state(card: Card) -> tuple[str | None, float, bool]:
    """The state, when it began, and whether that is only when it was first seen."""
    if not (facts := card.facts.get(names.STATE_SINCE)):
        return None, 0, False
    # Replicas that scraped at different moments may each have a state. The one that began last is the newer.
    labels, since = latest(facts)
    return label(labels, "state"), since, "began_earlier" in labels


def _xids(card: Card) -> _Xids:
    if not (facts := card.facts.get(names.LAST_XID)):
        return ()
    oldest_first = sorted(facts, key=lambda fact: fact[1])
    return tuple(
        (code, at) for labels, at in oldest_first if (code := number(labels.get("xid", ""))) is not None
    )


def _read(gpu: Gpu, card: Card) -> Gpu:
    if gpu.error:
        return changed(gpu, state="lost", reason=gpu.error)
    values = gpu.__dict__ | readings(names.GPU_METRICS, card.figures)
    state, since, values["state_began_earlier"] = _state(card)
    values["state"], values["state_since"] = state or "unknown", since if 0 < since < LAST_TIME else None
    values["processes"] = _groups(card)
    if state is None:
        values["reason"] = "Prometheus has no state for it"
    elif state == "lost":
        values["reason"] = values["error"] = "it does not answer its exporter"
        values["sampled_at"] = None
    if names.LOCK in card.facts:
        values["lock"] = _lock(card)
    if names.SAMPLED_AT in card.figures:
        values |= _details(card)
    return build(Gpu, values)


def _details(card: Card) -> dict[str, Any]:
    values: dict[str, Any] = {
        field: bool(on) for field, on in readings(names.FLAG_METRICS, card.figures).items()
    }
    if 0 < (answered := card.figures[names.SAMPLED_AT]) < LAST_TIME:
        values["sampled_at"] = answered
    if throttled := card.all(names.THROTTLED):
        active = {labels.get("reason") for labels, value in throttled if value}
        values["throttle_reasons"] = tuple(reason for reason in THROTTLE_REASONS if reason in active)
    return values | {"mig": tuple(_instances(card))}


def _explained(host: Snapshot, gpu: Gpu, card: Card) -> Gpu:
    """A reason holds figures, so it cannot be a label. One look at the same figures finds it again."""
    if gpu.reason or not (names.SAMPLED_AT in card.figures or gpu.state in (*PROBLEM_STATES, "unknown")):
        return gpu
    recent = tuple(code for code, arrived in _xids(card) if host.time - arrived < XID_S)
    counts = [count for _, count in _owned(card, names.PROCESSES)] if gpu.state == "parked" else []
    # Only their number is in the reason.
    holders = (Process(0),) * int(max(0, min(sum(counts), _MOST_HOLDERS)))
    unjudged = changed(gpu, state="unknown", processes=holders, xids=recent)
    (glanced,) = Analyser().add(changed(host, gpus=(unjudged,))).gpus
    if glanced.state == gpu.state and glanced.reason:
        return changed(gpu, reason=glanced.reason.removesuffix(SHORT_SAMPLE))
    if gpu.state == "unknown" and glanced.state_unconfirmed:
        return changed(gpu, reason=f"it may be {glanced.state}, but its exporter is not sure yet")
    return changed(gpu, reason="its exporter says so; this one scrape does not show why")


def _instances(card: Card) -> Iterator[MigInstance]:
    named = {number(labels.get("mig", "")): labels for labels, _ in card.all(names.MIG_INFO)}
    for index, figures in mig_figures(card, "mig").items():
        if uuid := label(named.get(index, {}), "mig_uuid"):
            memory = readings(names.MIG_METRICS, figures)
            yield MigInstance(index, uuid, label(named[index], "profile"), **memory)


def _lock(card: Card) -> Lock:
    labels, _ = card.facts[names.LOCK][0]
    settings = readings(names.LOCK_METRICS, card.figures)
    settings |= {field: round(mhz) for field, mhz in settings.items() if field.endswith("_mhz")}
    return Lock(label(labels, "status") or "held", label(labels, "user"), **settings)


def _owned(card: Card, name: str) -> tuple[Fact, ...]:
    """Where neither user nor job is known, a sample has no label to be a fact with."""
    return (*card.all(name), ({}, card.figures[name])) if name in card.figures else card.all(name)


def _groups(card: Card) -> tuple[Process, ...]:
    groups = {}
    for name in (names.PROCESSES, names.PROCESS_MEMORY):
        for labels, value in _owned(card, name):
            owner = label(labels, "user"), label(labels, "job_id")
            groups[owner] = group(*owner, _MEMORY.read(value) if name == names.PROCESS_MEMORY else None)
    return tuple(groups.values())
