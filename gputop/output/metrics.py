"""A host's newest snapshot as Prometheus metrics."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from gputop import states
from gputop.analysis.jobs import total
from gputop.formatting.text import clean
from gputop.model import THROTTLE_REASONS, Gpu, Process, Snapshot, changed, gpu_key, is_gap
from gputop.sources.prometheus import names
from gputop.version import __version__

_MOST_OWNERS = 16  # pairs of user and job on one GPU
_MOST_XIDS = 16  # kinds of Xid error on one GPU
_LONGEST_LABEL = 128
_OTHERS = "(others)"

_MEANINGS = {
    names.HOST_INFO: "The versions of the driver, of CUDA and of gputop",
    names.SAMPLER_UP: "1 while samples arrive. At 0 all readings are withheld, because they would be old",
    names.GPU_INFO: "The GPU's name and vendor",
    names.SAMPLED_AT: "When the GPU last answered",
    names.STATE: "1 for the state that the GPU is in, 0 for the others",
    names.STATE_SINCE: "When the GPU's present state began, or with began_earlier, when it was first seen",
    names.THROTTLED: "1 while the clock is held down for this reason",
    names.LAST_XID: "When this Xid error last arrived",
    names.LOCK: "Present while gputop has changed a setting. The status is held, kept or left_behind",
    names.ALLOCATION: "Present while Slurm has given the GPU to a job, with the job's ID and user",
    names.ALLOCATION_SINCE: "When the job that Slurm gave the GPU to started",
    names.PROCESSES: "Number of processes on the GPU, by user and job",
    names.PROCESS_MEMORY: "GPU memory that processes hold, by user and job",
    names.MIG_INFO: "The MIG instance's name and UUID",
}
_Labels = dict[str, str | None]
_Xids = dict[str, dict[int, float]]  # by GPU and by code: when it last arrived


class _LatestSnapshot(NamedTuple):
    """The newest snapshot, when it arrived, and the Xid errors seen so far."""

    snapshot: Snapshot
    arrived_s: float
    xids: _Xids


class SnapshotCollector(Collector):
    """A collector of the newest snapshot. One thread adds and any number collect, and none waits."""

    def __init__(self) -> None:
        self._latest: _LatestSnapshot | None = None

    def add(self, snapshot: Snapshot) -> None:
        xids = dict(self._latest.xids) if self._latest else {}
        for gpu in snapshot.gpus:
            if gpu.xids:
                times = xids.get(gpu_key(gpu), {}) | dict.fromkeys(gpu.xids, snapshot.time)
                xids[gpu_key(gpu)] = dict(sorted(times.items(), key=lambda xid: xid[1])[-_MOST_XIDS:])
        self._latest = _LatestSnapshot(snapshot, time.monotonic(), xids)

    def collect(self) -> Iterable[Family]:
        if (latest := self._latest) is None:
            return []
        snapshot = latest.snapshot
        now = changed(snapshot, monotonic_s=snapshot.monotonic_s + time.monotonic() - latest.arrived_s)
        fresh = snapshot.error is None and not is_gap(snapshot, now)
        page = _MetricFamilies()
        host: _Labels = {"hostname": snapshot.host}
        page.put(names.HOST_INFO, 1, host, driver=snapshot.driver, cuda=snapshot.cuda, version=__version__)
        page.put(names.SAMPLER_UP, fresh, host)
        if fresh:
            page.put_fields(names.HOST_METRICS, snapshot, host)
        for gpu in snapshot.gpus:
            labels = host | {"gpu": str(gpu.index), "uuid": gpu.uuid}
            page.put(names.GPU_INFO, 1, labels, model=gpu.name, vendor=gpu.vendor)
            page.put(names.SAMPLED_AT, gpu.sampled_at, labels)
            for code, arrived in latest.xids.get(gpu_key(gpu), {}).items():
                page.put(names.LAST_XID, arrived, labels, xid=str(code))
            if fresh:
                _put_state(page, gpu, labels)
                _put_readings(page, gpu, labels)
                _put_owners(page, gpu.processes, labels)
        return page.families.values()


class _MetricFamilies:
    """The metrics of one scrape, without unknown values, unknown labels or empty families."""

    def __init__(self) -> None:
        self.families: dict[str, Family] = {}

    def put(self, name: str, value: float | None, labels: _Labels, /, **more: str | None) -> None:
        self._put(name, _MEANINGS[name], value, labels | more)

    def put_fields(self, metrics: dict[str, names.FieldMetric], record: object, labels: _Labels) -> None:
        for metric in metrics.values():
            if (reading := getattr(record, metric.field)) is not None:
                self._put(metric.name, metric.quantity.meaning, metric.write(reading), labels)

    def _put(self, name: str, meaning: str, value: float | None, labels: _Labels) -> None:
        if value is None:
            return
        if name not in self.families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self.families[name] = Family(name.removesuffix("_total"), f"{meaning}.", kind)
        self.families[name].add_sample(name, {key: text for key, text in labels.items() if text}, value)


def _put_state(page: _MetricFamilies, gpu: Gpu, labels: _Labels) -> None:
    present = states.UNKNOWN if gpu.state_unconfirmed else gpu.state  # people alert on these
    for state in states.STATES:
        page.put(names.STATE, state == present, labels, state=state)
    earlier = "true" if gpu.state_began_earlier else None
    page.put(names.STATE_SINCE, gpu.state_since, labels, state=present, began_earlier=earlier)
    if given := gpu.allocation:
        page.put(names.ALLOCATION, 1, labels, slurm_id=_short(given.job), user=_short(given.user))
        page.put(names.ALLOCATION_SINCE, given.since, labels)
    if gpu.lock:
        page.put(names.LOCK, 1, labels, status=gpu.lock.status, user=_short(gpu.lock.user))
        page.put_fields(names.LOCK_METRICS, gpu.lock, labels)


def _put_readings(page: _MetricFamilies, gpu: Gpu, labels: _Labels) -> None:
    if gpu.error:
        return
    page.put_fields(names.GPU_METRICS, gpu, labels)
    page.put_fields(names.FLAG_METRICS, gpu, labels)
    if gpu.throttle_reasons is not None:
        for reason in THROTTLE_REASONS:
            page.put(names.THROTTLED, reason in gpu.throttle_reasons, labels, reason=reason)
    for part in gpu.mig:
        part_labels = labels | {"mig": str(part.index)}
        page.put(names.MIG_INFO, 1, part_labels, mig_uuid=part.uuid, profile=part.name)
        page.put_fields(names.MIG_METRICS, part, part_labels)


def _put_owners(page: _MetricFamilies, processes: Iterable[Process], labels: _Labels) -> None:
    """Adds series for the users and jobs that hold most memory, and one for all the rest."""
    held: dict[tuple[str | None, ...], list[float | None]] = defaultdict(list)
    slurm_ids: dict[tuple[str | None, ...], str | None] = {}
    for process in processes:
        parts = process.user, process.job, process.namespace
        held[owner := tuple(map(_short, parts))].append(process.memory_mib)
        slurm_ids[owner] = _short(process.slurm_id) or slurm_ids.get(owner)
    ranked = sorted(held, key=lambda owner: -sum(filter(None, held[owner])))
    for owner in ranked[_MOST_OWNERS:]:
        sizes = held.pop(owner)
        held[_OTHERS, None, None] += sizes
    for (user, job, namespace), sizes in held.items():
        # Not `namespace`, which Prometheus sets to the exporter's own under Kubernetes.
        owner_labels = labels | {"user": user, "job_id": job, "job_namespace": namespace}
        owner_labels["slurm_id"] = slurm_ids.get((user, job, namespace))
        page.put(names.PROCESSES, len(sizes), owner_labels)
        if (mib := total(sizes)) is not None:
            page.put(names.PROCESS_MEMORY, round(mib * names.MIB), owner_labels)


def _short(text: str | None) -> str | None:
    return text and clean(text, _LONGEST_LABEL)
