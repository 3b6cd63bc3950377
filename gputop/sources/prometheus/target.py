"""One exporter on one node: which GPUs it has, and whether its figures are fresh."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gputop.formatting.text import clean
from gputop.formatting.units import format_time
from gputop.model import ErrorKind, Gpu, build
from gputop.sources.prometheus.exporter import Exporter, label, number
from gputop.sources.prometheus.frames import TargetKey, TargetSamples, latest
from gputop.vendors import NVIDIA

REMEMBERED_S = 3600  # for how long a target or a GPU whose series have ended is still shown
USUAL_SCRAPE_S = 60.0
LONGEST_NAME = 100
_MOST_GPUS = 256  # of one target
_PORT = re.compile(r":\d+$")


@dataclass(eq=False)
class ScrapeTarget:
    """One exporter that Prometheus scrapes, and the GPUs that it has lately had."""

    key: TargetKey
    exporter: Exporter
    noticed_at: float  # when Prometheus last had anything on it
    job: str = ""
    scrape_s: float = USUAL_SCRAPE_S
    scraped_at: float | None = None
    present: tuple[Gpu, ...] = ()  # as of `update`, without readings
    live: bool = False
    down: bool = False  # Prometheus tries to scrape it, and fails
    _known: dict[int, tuple[Gpu, float]] = field(default_factory=dict)  # and when each was last seen

    @property
    def address(self) -> str:
        return _PORT.sub("", self.key.instance)

    @property
    def rank(self) -> tuple[bool, bool, int, float]:
        """A sort key: of a node's targets, the one with the least is believed."""
        return not self.live, not (self.live or self.down), self.exporter.precedence, -(self.scraped_at or 0)

    @property
    def uuids(self) -> set[str]:
        return {gpu.uuid for gpu in self.present if gpu.uuid}

    def update(self, cards: TargetSamples, now: float) -> None:
        """Finds each GPU that it has lately had. One without a fresh sample has an error."""
        fresh, oldest = {}, now - 2.5 * self.scrape_s - 10
        for index, labels, at in self._identities(cards, self.exporter.identity):
            at = at if 0 <= at <= now else now
            gpu = self._identify(index, labels, at)
            if self.scraped_at is None or at > self.scraped_at:
                self.scraped_at = at
            if at >= oldest:
                fresh[index] = gpu
        self.live = bool(fresh)
        for index, labels, _ in self._identities(cards, self.exporter.gone):
            if index not in self._known:
                self._identify(index, labels, now)
        self.present = tuple(
            fresh.get(index) or _stale(gpu, fresh.values())
            for index, (gpu, seen_at) in sorted(self._known.items())
            if now - seen_at < REMEMBERED_S
        )

    def _identities(self, cards: TargetSamples, name: str) -> Iterator[tuple[int, dict[str, str], float]]:
        for text, card in cards.items():
            if (
                (labelled := card.labelled.get(name))
                and (index := number(text)) is not None
                and index < _MOST_GPUS
            ):
                yield index, *latest(labelled)

    def _identify(self, index: int, labels: dict[str, str], at: float) -> Gpu:
        uuid, model = label(labels, self.exporter.uuid_label), label(labels, self.exporter.model_label)
        vendor = label(labels, "vendor") or NVIDIA.name  # other exporters know no other
        gpu = build(Gpu, dict(index=index, uuid=uuid, name=model, sampled_at=at, vendor=vendor))
        self._known[index] = gpu, at
        return gpu

    def replaces(self, old: "ScrapeTarget") -> bool:
        """Whether this took over from `old`, whose series may look fresh until they miss a scrape."""
        return self.live and (not old.live or (self.scraped_at or 0) - (old.scraped_at or 0) >= old.scrape_s)

    def trouble(self, now: float) -> str:
        age = "" if self.scraped_at is None else f" for {format_time(now - self.scraped_at)}"
        if self.down:
            return f"stale{age}: Prometheus cannot scrape {clean(self.key.instance, LONGEST_NAME)}"
        return f"stale{age}: Prometheus has no new figures from its {self.exporter.title}"


def _stale(gpu: Gpu, others: Iterable[Gpu]) -> Gpu:
    # After a restart the GPUs that remain close ranks, and then there is no telling which one is gone.
    uuid = None if any(other.uuid == gpu.uuid for other in others) else gpu.uuid
    return Gpu(gpu.index, uuid, gpu.name, error="stale: its series have stopped", error_kind=ErrorKind.STALE)
