"""The first step of a refresh: what time the server has, which metrics, and how its scrapes go."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.sources.prometheus.api import QueryApi
from gputop.sources.prometheus.exporter import Exporter
from gputop.sources.prometheus.frames import one_of
from gputop.sources.prometheus.reply import LAST_TIME, ServerError
from gputop.sources.prometheus.target import USUAL_SCRAPE_S

NO_GPUS = "it has no metrics from gputop serve or dcgm-exporter. Check that it scrapes one of them."
# The long window still counts a target that has just stopped, and the short one a server that has just begun.
_WINDOWS_S = (900, 60)


class ScrapeStatus:
    """How Prometheus's scrapes go, by job."""

    def __init__(self) -> None:
        self.failing: dict[str, str] = {}  # each instance's job
        self.working: dict[str, float] = {}  # the number of targets
        self.rates: dict[str, float] = {}  # scrapes a second; never an overestimate by much

    def spacing_s(self, job: str) -> float:
        return 1 / max(self.rates.get(job, 0), 1 / USUAL_SCRAPE_S)


class ServerOutline(NamedTuple):
    """What the first queries of a refresh found."""

    # The latest moment that the server answers for, by its own clock. VictoriaMetrics stays 30 s behind.
    now: float
    commonest: Exporter
    anchor: str  # the one of its anchors that most nodes have
    scrapes: ScrapeStatus


def outline(api: QueryApi, exporters: Sequence[Exporter], warnings: list[str]) -> ServerOutline:
    """Asks for the outline. It looks only at each node's GPU 0, which makes it cheap."""
    candidates = [anchor for exporter in exporters for anchor in exporter.anchors]
    queries = {
        "now": "vector(time())",
        "anchors": f'count by (__name__) ({{{one_of("__name__", candidates)},gpu="0"}})',
        "failing": "max by (instance,job) (up == 0)",
        "working": "count by (job) (max by (instance,job) (up) == 1)",
        **{f"rate {seconds}": _rate_query(candidates, seconds) for seconds in _WINDOWS_S},
    }
    now, counts, scrapes = None, {}, ScrapeStatus()
    for position, reply in api.ask(list(queries.values()), None, warnings):
        subject = list(queries)[position]
        for labels, _, value in reply.points():
            job = labels.get("job", "")
            if subject == "now":
                now = round(value, 3)
            elif subject == "anchors":
                counts[labels.get("__name__")] = value
            elif subject == "failing":
                scrapes.failing[labels.get("instance", "")] = job
            elif subject == "working":
                scrapes.working[job] = value
            else:
                scrapes.rates[job] = max(value, scrapes.rates.get(job, 0))
    if now is None or not 0 <= now < LAST_TIME:
        raise ServerError(NO_GPUS)
    anchor = max(candidates, key=lambda name: counts.get(name, 0))
    commonest = next(exporter for exporter in exporters if anchor in exporter.anchors)
    return ServerOutline(now, commonest, anchor, scrapes)


def _rate_query(anchors: Sequence[str], seconds: int) -> str:
    counts = (f'count_over_time({anchor}{{gpu="0"}}[{seconds}s])' for anchor in anchors)
    return f"max by (job) ({' or '.join(counts)}) / {seconds}"
