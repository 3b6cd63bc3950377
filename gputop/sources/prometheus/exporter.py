"""What the source needs to know of a kind of exporter."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from gputop.formatting.text import clean
from gputop.formatting.units import whole_number
from gputop.model import GROUP, Gpu, Process, Snapshot, changed, group_key
from gputop.sources.prometheus.frames import (
    Frame,
    GpuSamples,
    NamedQuery,
    TargetKey,
    TargetSamples,
    aggregate,
    one_of,
    scope_of,
)
from gputop.sources.prometheus.names import FieldMetric

MOST_DETAILED = 32  # nodes
_LONGEST_LABEL = 128


class Exporter(ABC):
    """The queries and the reader for one kind of exporter. It keeps state, so give it moments in order."""

    title: ClassVar[str]
    precedence: ClassVar[int]  # of two on one node, the lower is read
    anchors: ClassVar[tuple[str, ...]]  # a GPU is listed if it has any of these metrics
    identity_labels: ClassVar[tuple[str, ...]]
    uuid_label: ClassVar[str]
    model_label: ClassVar[str]
    # A server needs a fifth of a second for one metric of 8,000 GPUs. So only the overview, which has what
    # states and totals need, is asked of every node, and the details of a few.
    overview: ClassVar[dict[str, str]]  # by metric: its expression, with SCOPE in place of the matchers
    details: ClassVar[Collection[str]]
    evidence: ClassVar[tuple[str, ...]] = ()  # asked of every suspect, however many there are
    labels: ClassVar[tuple[str, ...]]  # all those that the overview and the details say something with

    def __init__(self) -> None:
        # What the answers that list GPUs are stored under: those with series, and those that lately had.
        self.identity, self.gone = f"{self.title} has", f"{self.title} had"
        self._before: dict[str, dict[int, Any]] = {}  # by host and GPU: what `read` compares with

    def keep_only(self, hosts: Collection[str]) -> None:
        self._before = {host: gpus for host, gpus in self._before.items() if host in hosts}

    def identity_query(self, scope: str = "", anchor: str | None = None) -> NamedQuery:
        """A query that lists GPUs, by one anchor or by all. Its values are the times of their scrapes."""
        anchors = (anchor,) if anchor else self.anchors
        scraped = " or ".join(f"timestamp({name}{{{scope}}})" for name in anchors)
        return NamedQuery(aggregate(scraped, ("job", *self.identity_labels)), self.identity)

    def unlisted(self, frame: Frame) -> list[TargetKey]:
        """The targets with a GPU that the overview shows, and the identity query did not list."""
        return [
            key
            for key, cards in frame.items()
            if any(
                self.identity not in card.labelled
                and not {*card.figures, *card.labelled}.isdisjoint(self.anchors)
                for card in cards.values()
            )
        ]

    def gone_queries(self, seconds: int) -> list[NamedQuery]:
        """Queries that list the GPUs whose series have ended in that time."""
        labels = "job", self.uuid_label, self.model_label
        return [
            NamedQuery(aggregate(f"last_over_time({anchor}[{seconds}s]) unless {anchor}", labels), self.gone)
            for anchor in self.anchors
        ]

    def overview_queries(self, scope: str = "") -> list[NamedQuery]:
        return [
            NamedQuery(aggregate(expression.replace("SCOPE", scope), self.labels), name)
            for name, expression in self.overview.items()
        ]

    def first_queries(self, scope: str = "") -> list[NamedQuery]:
        """What else `read` needs the first time that it meets a GPU."""
        return []

    def detail_queries(self, keys: Sequence[TargetKey]) -> list[NamedQuery]:
        """The details of the first few targets, and the evidence of all."""
        details = f"{{{one_of('__name__', self.details)},{scope_of(keys[:MOST_DETAILED])}}}"
        return [
            NamedQuery(aggregate(details, ("__name__", *self.labels))),
            *(
                NamedQuery(aggregate(f"{name}{{{scope_of(keys)}}}", self.labels), name)
                for name in self.evidence
            ),
        ]

    @abstractmethod
    def is_suspect(self, cards: TargetSamples) -> bool:
        """Whether the overview of a node calls for its details."""

    @abstractmethod
    def read(self, bare: Snapshot, cards: TargetSamples) -> Snapshot:
        """Adds readings and states. The GPUs of `bare` have only their identity, or an error."""


def label(labels: dict[str, str], *names: str) -> str | None:
    """The first of these labels that is there, cleaned."""
    for name in names:
        if text := labels.get(name):
            return clean(text, _LONGEST_LABEL)
    return None


def readings(metrics: dict[str, FieldMetric], figures: dict[str, float]) -> dict[str, Any]:
    """The model's fields that these figures give, without values that cannot be true."""
    return {
        metric.field: reading
        for name, value in figures.items()
        if (metric := metrics.get(name)) and (reading := metric.read(value)) is not None
    }


def with_memory_totals(gpus: list[Gpu]) -> tuple[Gpu, ...]:
    """Copies memory sizes between cards of one model, since the overview asks only for GPU 0's."""
    sizes = {gpu.name: gpu.memory_total_mib for gpu in gpus if gpu.name and gpu.memory_total_mib}
    return tuple(
        changed(gpu, memory_total_mib=sizes[gpu.name])
        if gpu.name in sizes and not (gpu.memory_total_mib or gpu.error)
        else gpu
        for gpu in gpus
    )


def mig_figures(card: GpuSamples, mig_label: str) -> dict[int, dict[str, float]]:
    """The figures of a card's MIG instances, by instance and by metric."""
    figures: dict[int, dict[str, float]] = {}
    for name, labelled in card.labelled.items():
        for labels, value in labelled:
            if mig_label in labels and (index := number(labels[mig_label])) is not None:
                figures.setdefault(index, {})[name] = value
    return dict(sorted(figures.items()))


def number(text: str) -> int | None:
    """The number of a GPU, a MIG instance or an Xid, from a label."""
    return whole_number(text, digits=4)


@functools.lru_cache(maxsize=4096)
def group(
    user: str | None,
    job: str | None,
    namespace: str | None = None,
    *,
    slurm_id: str | None = None,
    mig_uuid: str | None = None,
    memory_mib: float | None = None,
) -> Process:
    """One row for all of a user's processes in one job, since exporters carry no PIDs."""
    return Process(
        group_key(user, job, namespace),
        user=user,
        kind=GROUP,
        foreign=True,
        job=job,
        namespace=namespace,
        slurm_id=slurm_id,
        mig_uuid=mig_uuid,
        memory_mib=memory_mib,
    )
