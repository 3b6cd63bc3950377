"""Refreshes a fleet from a Prometheus server, with the same few queries however large it is."""

import collections
import contextlib
import gc
import math
import sys
import threading
import time
from collections.abc import Iterator

from gputop.errors import GputopError, UsageError
from gputop.model import ErrorKind, Snapshot, build
from gputop.selection import check_list, narrowed
from gputop.sources import FleetSource
from gputop.sources.prometheus.api import QueryApi, QuerySteps
from gputop.sources.prometheus.dcgm import DcgmExporter
from gputop.sources.prometheus.exporter import MOST_DETAILED, Exporter
from gputop.sources.prometheus.frames import Frame, Frames, scope_of
from gputop.sources.prometheus.nodes import NodeDirectory
from gputop.sources.prometheus.outline import NO_GPUS, ServerOutline, outline
from gputop.sources.prometheus.reply import ServerError
from gputop.sources.prometheus.serve import ServeExporter
from gputop.sources.prometheus.target import REMEMBERED_S, ScrapeTarget

_USUAL_INTERVAL_S = 10.0
_MOST_OPENED = 4
_SWITCH_S = 0.001
_MOST_PAST_STEPS = 360
# The past that dcgm-exporter's states start from: as long as fits the budget, and enough to prove a stall.
_RECENT_SAMPLES = 4000
_RECENT_STEPS = (4, 120)
_SHORTEST_RECENT_S = 100

_Nodes = dict[str, ScrapeTarget]


class PrometheusSource(FleetSource):
    """A fleet read from Prometheus. Every batch has every node, and a failing server is asked again."""

    keeps_past = True

    def __init__(self, url: str, *, interval: float | None = None, gpus: str | None = None) -> None:
        if gpus is not None and "visible" in check_list(gpus):
            raise UsageError("--gpu visible means nothing to Prometheus. Give numbers or UUIDs.")
        self._closed = threading.Event()
        self._api = QueryApi(url, self._closed)
        self._interval_s = interval or _USUAL_INTERVAL_S
        self._gpus = gpus
        self._dcgm = DcgmExporter()
        self._exporters: tuple[Exporter, ...] = (ServeExporter(), self._dcgm)
        self._directory = NodeDirectory()
        self._nodes: _Nodes = {}
        self._outline: ServerOutline | None = None  # of the last refresh that succeeded
        self._clock_offset_s = time.time() - time.monotonic()  # to the server's time
        self._opened: tuple[str, ...] = ()  # nodes whose past was asked for, latest first
        self._reported = False

    def rounds(self) -> Iterator[list[Snapshot]]:
        while not self._closed.is_set():
            started = time.monotonic()
            batch = self._refresh_or_explain()
            if self._closed.is_set():
                return
            self._reported = True
            yield batch
            spent = time.monotonic() - started
            self._closed.wait(max(self._interval_s - spent, self._interval_s / 2))  # a slow server gets rest

    def all_reported(self) -> bool:
        return self._reported

    def close(self) -> None:
        self._closed.set()

    def past(self, host: str, seconds: float) -> list[Snapshot]:
        """A node's history. Later refreshes fetch its details. Raises GputopError if the server fails."""
        target, known = self._nodes.get(host), self._outline
        if target is None or known is None:
            return []
        self._opened = (host, *(other for other in self._opened if other != host))[:_MOST_OPENED]
        step_s = math.ceil(max(target.scrape_s, seconds / _MOST_PAST_STEPS))
        steps = QuerySteps.before(known.now, max(2, math.ceil(seconds / step_s)), step_s)
        try:
            return list(self._replay(type(target.exporter)(), {host: target}, steps, []))
        except GputopError as error:
            raise ServerError(self._about_server(str(error))) from None

    def _refresh_or_explain(self) -> list[Snapshot]:
        notes: list[str] = []
        try:
            with _without_gil_pauses():
                batch = self._refresh(notes)
        except GputopError as error:
            self.problem = self._about_server(str(error))
            now = time.monotonic() + self._clock_offset_s
            cause = "stale: Prometheus is not answering queries"
            return [
                _bare(name, now, self._interval_s, error=cause, error_kind=ErrorKind.STALE)
                for name in self._nodes
            ]
        troubles = [] if batch else [NO_GPUS]
        if notes:
            others = f" (and {len(set(notes)) - 1} more)" if len(set(notes)) > 1 else ""
            troubles.append(f"{'It' if troubles else 'it'} warns: {notes[0]}{others}.")
        self.problem = self._about_server(" ".join(troubles)) if troubles else None
        return batch

    def _about_server(self, trouble: str) -> str:
        return f"Prometheus at {self._api.url}: {trouble}"

    def _refresh(self, warnings: list[str]) -> list[Snapshot]:
        started = time.monotonic()
        known = outline(self._api, self._exporters, warnings)
        self._clock_offset_s = known.now - time.monotonic()
        frames = Frames(self._api, QuerySteps(known.now), warnings)
        nodes = self._list_nodes(frames, known)
        chosen = {e: self._fetch_details(e, frames, _live(nodes, e), known) for e in self._exporters}
        if self._outline is None and chosen[self._dcgm]:
            self._analyse_recent_past({name: nodes[name] for name in chosen[self._dcgm]}, known, warnings)
        self._nodes, self._outline = nodes, known
        for exporter in self._exporters:
            exporter.keep_only(nodes)
        interval_s = max(self._interval_s, time.monotonic() - started + self._interval_s / 2)
        return [
            self._snapshot(name, target, frames.frames[0], known.now, interval_s)
            for name, target in nodes.items()
        ]

    def _list_nodes(self, frames: Frames, known: ServerOutline) -> _Nodes:
        """Finds each node's target.

        Each anchor costs the server as much again, so only nodes that lack the usual one are asked all.
        """
        commonest = known.commonest
        queries = [commonest.identity_query(anchor=known.anchor), *commonest.overview_queries()]
        queries += [exporter.identity_query() for exporter in self._exporters if exporter is not commonest]
        if self._outline is None:  # from then on the directory remembers
            for exporter in self._exporters:
                queries += [*exporter.gone_queries(REMEMBERED_S), *exporter.first_queries()]
        frames.fill(queries)
        if unlisted := commonest.unlisted(frames.frames[0]):
            frames.fill([commonest.identity_query(scope_of(unlisted))])
        self._directory.update(self._exporters, frames.frames[0], known.scrapes, known.now)
        return self._directory.best_targets()

    def _fetch_details(
        self, exporter: Exporter, frames: Frames, nodes: _Nodes, known: ServerOutline
    ) -> list[str]:
        """Fetches the details of nodes that look troubled, or of all in a small fleet, and names them."""
        if nodes and exporter is not known.commonest:
            frames.fill(exporter.overview_queries(scope_of(target.key for target in nodes.values())))
        chosen = list(nodes)
        if len(chosen) > MOST_DETAILED:
            chosen = [name for name in nodes if exporter.is_suspect(frames.frames[0][nodes[name].key])]
        opened = [name for name in self._opened if name in nodes]
        if keys := list(dict.fromkeys(nodes[name].key for name in opened + chosen)):
            frames.fill(exporter.detail_queries(keys))
        return chosen

    def _analyse_recent_past(self, nodes: _Nodes, known: ServerOutline, warnings: list[str]) -> None:
        """Lets the analysis see what came before, so that the first states are sure and have an age."""
        fewest, most = _RECENT_STEPS
        number = min(most, max(fewest, _RECENT_SAMPLES // sum(len(t.present) for t in nodes.values())))
        step_s = math.ceil(max(min(t.scrape_s for t in nodes.values()) / 2, _SHORTEST_RECENT_S / number))
        steps = QuerySteps.before(known.now, number, step_s)
        try:
            collections.deque(self._replay(self._dcgm, nodes, steps, warnings), maxlen=0)
        except ServerError as error:  # the present is still worth showing
            warnings.append(f"its past could not be read: {str(error).rstrip('.')}")

    def _replay(
        self, reader: Exporter, nodes: _Nodes, steps: QuerySteps, warnings: list[str]
    ) -> Iterator[Snapshot]:
        """The snapshots that refreshes would have given at these steps, where the nodes were up."""
        keys = [target.key for target in nodes.values()]
        frames, scope = Frames(self._api, steps, warnings), scope_of(keys)
        frames.fill(
            [
                reader.identity_query(scope),
                *reader.detail_queries(keys),
                *reader.overview_queries(scope),
                *reader.first_queries(scope),
            ]
        )
        for name, target in nodes.items():
            then = ScrapeTarget(target.key, reader, steps.end, target.job, target.scrape_s)
            for at, frame in zip(steps.times, frames.frames, strict=True):
                then.update(frame.get(target.key, {}), at)
                if then.live:
                    yield self._snapshot(name, then, frame, at, steps.step_s)

    def _snapshot(
        self, name: str, target: ScrapeTarget, frame: Frame, now: float, interval_s: float
    ) -> Snapshot:
        if not target.live:
            return _bare(name, now, interval_s, error=target.trouble(now), error_kind=ErrorKind.STALE)
        gpus = target.present
        snapshot = target.exporter.read(_bare(name, now, interval_s, gpus=gpus), frame[target.key])
        return narrowed(snapshot, self._gpus)


@contextlib.contextmanager
def _without_gil_pauses() -> Iterator[None]:
    """Keeps the screen's thread from waiting for ours.

    Both were measured with 8,000 GPUs, where a key has 50 ms. A refresh makes no cycles, but so many objects
    that full collections held the GIL for up to 100 ms; the one collection afterwards takes under 30. And a
    key needs the GIL several times over, so the default of 5 ms a turn nearly doubled its median delay.
    """
    collecting, switch_s = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(_SWITCH_S)
    try:
        yield
    finally:
        sys.setswitchinterval(switch_s)
        if collecting:
            gc.enable()


def _bare(host: str, now: float, interval_s: float, **values: object) -> Snapshot:
    return build(Snapshot, dict(host=host, time=now, monotonic_s=now, interval_s=interval_s, **values))


def _live(nodes: _Nodes, exporter: Exporter) -> _Nodes:
    return {name: target for name, target in nodes.items() if target.live and target.exporter is exporter}
