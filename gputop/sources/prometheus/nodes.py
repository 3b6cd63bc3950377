"""Which nodes there are, what to call them, and which of their exporters to believe."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gputop.formatting.text import clean
from gputop.sources.prometheus.exporter import Exporter
from gputop.sources.prometheus.frames import Frame, TargetKey, TargetSamples
from gputop.sources.prometheus.outline import ScrapeStatus
from gputop.sources.prometheus.target import LONGEST_NAME, REMEMBERED_S, ScrapeTarget

_LOOKBACK_S = 300  # for how long Prometheus takes a series that ended without a staleness marker to go on
_MOST_TARGETS = 10_000  # beyond that, those that have gone are forgotten at once
_Node = list[ScrapeTarget]


class NodeDirectory:
    """The targets, grouped into nodes. A node keeps its first name, whichever exporter it has later."""

    def __init__(self) -> None:
        self._targets: dict[tuple[Exporter, TargetKey], ScrapeTarget] = {}
        self._nodes: dict[str, _Node] = {}

    def best_targets(self) -> dict[str, ScrapeTarget]:
        """The target to believe, by node."""
        return {name: min(node, key=lambda target: target.rank) for name, node in self._nodes.items()}

    def update(self, exporters: Iterable[Exporter], frame: Frame, scrapes: ScrapeStatus, now: float) -> None:
        new = []
        for exporter in exporters:
            for key, cards in frame.items():
                if (exporter, key) not in self._targets and (job := _job(exporter, cards)) is not None:
                    new.append(ScrapeTarget(key, exporter, now, job))
                    self._targets[exporter, key] = new[-1]
        for (_, key), target in self._targets.items():
            target.scrape_s = scrapes.spacing_s(target.job)
            target.update(frame.get(key, {}), now)
            target.down = not target.live and key.instance in scrapes.failing
            if target.live or target.down:
                target.noticed_at = now
        for target in self._never_seen(scrapes, now):
            new.append(target)
            self._targets[target.exporter, target.key] = target
        self._assign_to_nodes(new)
        self._forget(now)

    def _never_seen(self, scrapes: ScrapeStatus, now: float) -> list[ScrapeTarget]:
        """Failing targets that have left no figures. They count in a job that scrapes nothing but GPUs."""
        exporters = {target.job: target.exporter for target in self._targets.values()}
        lately = (t for t in self._targets.values() if now - (t.scraped_at or 0) <= _LOOKBACK_S)
        working = Counter(target.job for target in lately if target.key.instance not in scrapes.failing)
        met = {target.key.instance for target in self._targets.values()}
        return [
            ScrapeTarget(TargetKey(instance, ""), exporters[job], now, job, down=True)
            for instance, job in scrapes.failing.items()
            if instance not in met and job in exporters and scrapes.working.get(job, 0) <= working[job]
        ]

    def _assign_to_nodes(self, new: list[ScrapeTarget]) -> None:
        if not new:
            return
        nodes: dict[str, list[_Node]] = defaultdict(list)
        for node in self._nodes.values():
            for key in {key for target in node for key in _lookup_keys(target)}:
                nodes[key].append(node)
        unnamed = []
        for target in sorted(new, key=lambda target: (target.rank, target.key)):
            homes = (node for clue in _keys_to_try(target) for node in nodes[clue] if _has_room(node, target))
            home = next(homes, [])
            if not home:
                unnamed.append(home)
            home.append(target)
            for key in _lookup_keys(target):
                nodes[key].append(home)
        self._name(unnamed)

    def _name(self, nodes: list[_Node]) -> None:
        preferred = [
            clean(node[0].key.hostname or node[0].address or "unnamed", LONGEST_NAME) for node in nodes
        ]
        uses = Counter([*preferred, *self._nodes])
        for node, name in zip(nodes, preferred, strict=True):
            if uses[name] > 1:
                name = f"{name} ({clean(node[0].key.instance, LONGEST_NAME)})"
            while name in self._nodes:
                name += "'"
            self._nodes[name] = node

    def _forget(self, now: float) -> None:
        memory_s = REMEMBERED_S if len(self._targets) <= _MOST_TARGETS else 0
        for key, target in list(self._targets.items()):
            if now - target.noticed_at > memory_s:
                del self._targets[key]
        kept = set(self._targets.values())
        nodes = {name: [target for target in node if target in kept] for name, node in self._nodes.items()}
        self._nodes = {name: node for name, node in nodes.items() if node}


def _job(exporter: Exporter, cards: TargetSamples) -> str | None:
    """The scrape job of a target, or None if it names no GPU."""
    labelled = (
        sample for card in cards.values() for sample in card.all(exporter.identity) + card.all(exporter.gone)
    )
    return next((labels.get("job", "") for labels, _ in labelled), None)


def _lookup_keys(target: ScrapeTarget) -> Iterable[str]:
    """The keys under which a node with this target can be found."""
    return [f"address {target.address}", *(target.uuids or [f"silent {target.key.instance}"])]


def _keys_to_try(target: ScrapeTarget) -> Iterable[str]:
    """The keys to look for a new target's node by. A host name may be a pod's, or the same everywhere."""
    return (
        [f"silent {target.key.instance}", *sorted(target.uuids)]
        if target.uuids
        else [f"address {target.address}"]
    )


def _has_room(node: _Node, new: ScrapeTarget) -> bool:
    """Whether `new` can join a node, which has one exporter of each kind at a time."""
    if not (new.live or new.down):
        return True
    return all(new.replaces(old) for old in node if old.exporter is new.exporter)
