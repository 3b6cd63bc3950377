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
    changed,
    quantities,
)
from gputop.sources.prometheus import names
from gputop.sources.prometheus.exporter import Exporter, group, label, mig_figures, number, readings
from gputop.sources.prometheus.frames import HOST, Card, Cards
from gputop.sources.prometheus.reply import LAST_TIME

_OVERVIEW_FIELDS = ("utilization", "memory_used_mib", "memory_total_mib", "power_w")
_OVERVIEW = (
    *(name for name, metric in names.GPU_METRICS.items() if metric.field in _OVERVIEW_FIELDS),
    *(names.HOST_INFO, names.SAMPLER_UP, names.STATE_SINCE, names.LAST_XID, names.LOCK, names.PROCESS_MEMORY),
)
_EVERYTHING = {
    *(*names.HOST_METRICS, *names.GPU_METRICS, *names.FLAG_METRICS, *names.LOCK_METRICS, *names.MIG_METRICS),
    *(names.SAMPLED_AT, names.THROTTLED, names.PROCESSES, names.MIG_INFO),
}
_MEMORY = names.Metric(names.PROCESS_MEMORY, "memory_mib", quantities(Process)["memory_mib"], names.MIB)


class OwnExporter(Exporter):
    title = "gputop serve"
    precedence = 0
    anchors = (names.GPU_INFO,)
    uuid_label, model_label = "uuid", "model"
    identity_labels = (uuid_label, model_label)
    overview: ClassVar = {name: f"{name}{{SCOPE}}" for name in _OVERVIEW}
    details = _EVERYTHING.difference(_OVERVIEW)
    labels = (
        *("driver", "cuda", "state", "began_earlier", "reason", "xid", "status", "user", "job_id"),
        *("mig", "mig_uuid", "profile"),
    )

    def __init__(self) -> None:
        self._before: dict[str, dict[int, tuple[str, dict[int, float]]]] = {}  # each GPU's state and Xids

    def is_suspect(self, cards: Cards) -> bool:
        return any(
            card.all(names.LOCK)
            or any(f.labels.get("state") in PROBLEM_STATES for f in card.all(names.STATE_SINCE))
            for card in cards.values()
        )

    def read(self, bare: Snapshot, cards: Cards) -> Snapshot:
        host = cards.get(HOST) or Card()
        if host.figures.get(names.SAMPLER_UP) == 0:
            return changed(bare, gpus=(), error="stale: its exporter runs, but has stopped sampling")
        said = [cards.get(str(gpu.index)) or Card() for gpu in bare.gpus]
        xids = [_xids(card) for card in said]
        # A reason holds figures, so it cannot be a label. One look at the same figures finds it again.
        measured = tuple(map(_measured, bare.gpus, said, xids, [bare.time] * len(said)))
        glanced = Analyser().add(changed(bare, gpus=measured)).gpus
        gpus = tuple(map(_judged, glanced, said))
        versions = next((fact.labels for fact in host.all(names.HOST_INFO)), {})
        return changed(
            bare,
            driver=label(versions, "driver"),
            cuda=label(versions, "cuda"),
            gpus=gpus,
            events=tuple(self._events(bare, gpus, xids)),
            **readings(names.HOST_METRICS, host.figures.items()),
        )

    def _events(self, now: Snapshot, gpus: tuple[Gpu, ...], xids: list[dict[int, float]]) -> Iterator[Event]:
        before = self._before.get(now.host, {})
        self._before[now.host] = {
            gpu.index: (gpu.state, times) for gpu, times in zip(gpus, xids, strict=True)
        }
        for gpu, times in zip(gpus, xids, strict=True):
            state, known = before.get(gpu.index, (gpu.state, times))
            for code, _ in times.items() - known.items():
                yield Event(now.time, "xid", describe_xid(code), gpu.index, gpu.uuid)
            if state != gpu.state:
                yield Event(
                    now.time, "state", f"Now {gpu.state}, was {state}: {gpu.reason}", gpu.index, gpu.uuid
                )


def _xids(card: Card) -> dict[int, float]:
    """When each last arrived."""
    facts = card.all(names.LAST_XID)
    return {code: at for labels, at in facts if (code := number(labels.get("xid", ""))) is not None}


def _measured(gpu: Gpu, card: Card, xids: dict[int, float], now: float) -> Gpu:
    if gpu.error:
        return gpu
    values = readings(names.GPU_METRICS, card.figures.items())
    values |= {
        field: bool(flag) for field, flag in readings(names.FLAG_METRICS, card.figures.items()).items()
    }
    if 0 < (answered := card.figures.get(names.SAMPLED_AT, 0)) < LAST_TIME:
        values["sampled_at"] = answered
    if throttled := card.all(names.THROTTLED):
        active = {labels.get("reason") for labels, value in throttled if value}
        values["throttle_reasons"] = tuple(reason for reason in THROTTLE_REASONS if reason in active)
    if card.all(names.MIG_INFO):
        values["mig"] = tuple(_instances(card))
    if xids:
        values["xids"] = tuple(
            code for code in sorted(xids, key=xids.__getitem__) if now - xids[code] < XID_S
        )
    return changed(gpu, **values)


def _judged(glanced: Gpu, card: Card) -> Gpu:
    if glanced.error:
        return glanced
    # Replicas that scraped at different moments may each have a state. The one that began last is the newer.
    labels, since = max(card.all(names.STATE_SINCE), key=lambda fact: fact.value, default=({}, 0))
    state = label(labels, "state") or "unknown"
    values: dict[str, Any] = {
        "state": state,
        "reason": "as its exporter judges, from more than one scrape shows",
        "state_since": since if 0 < since < LAST_TIME else None,
        "state_began_earlier": "began_earlier" in labels,
        "state_unconfirmed": False,
        "xids": (),
        "lock": _lock(card),
        "processes": _groups(card),
    }
    if not labels:
        values["reason"] = "Prometheus has no state for it"
    elif state == "lost":
        values["reason"] = values["error"] = "it does not answer its exporter"
    elif state == glanced.state and glanced.reason:
        values["reason"] = glanced.reason.removesuffix(SHORT_SAMPLE)
    return changed(glanced, **values)


def _instances(card: Card) -> Iterator[MigInstance]:
    named = {number(fact.labels.get("mig", "")): fact.labels for fact in card.all(names.MIG_INFO)}
    for index, figures in mig_figures(card, "mig").items():
        if uuid := label(named.get(index, {}), "mig_uuid"):
            memory = readings(names.MIG_METRICS, figures.items())
            yield MigInstance(index, uuid, label(named[index], "profile"), **memory)


def _lock(card: Card) -> Lock | None:
    for labels, _ in card.all(names.LOCK):
        settings = readings(names.LOCK_METRICS, card.figures.items())
        settings |= {field: round(mhz) for field, mhz in settings.items() if field.endswith("_mhz")}
        return Lock(label(labels, "status") or "held", label(labels, "user"), **settings)
    return None


def _groups(card: Card) -> tuple[Process, ...]:
    memory: dict[tuple[str | None, str | None], float | None] = {}
    for name in (names.PROCESSES, names.PROCESS_MEMORY):
        # Where neither user nor job is known, the sample has no label to be a fact with.
        unnamed: list[tuple[dict[str, str], float]] = (
            [({}, card.figures[name])] if name in card.figures else []
        )
        for labels, value in (*card.all(name), *unnamed):
            owner = label(labels, "user"), label(labels, "job_id")
            memory[owner] = _MEMORY.read(value) if name == names.PROCESS_MEMORY else None
    return tuple(group(*owner, mib) for owner, mib in memory.items())
