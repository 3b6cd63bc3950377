"""Which nodes there are, what to call them, and which of their exporters to believe."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gputop.formatting.text import clean
from gputop.sources.prometheus.exporter import Exporter
from gputop.sources.prometheus.frames import Cards, Frame, Key
from gputop.sources.prometheus.outline import Scrapes
from gputop.sources.prometheus.target import LONGEST_NAME, MEMORY_S, Target

_LOOKBACK_S = 300  # for how long Prometheus takes a series that ended without a mark to go on
_MOST_TARGETS = 10_000  # beyond that, those that have gone are forgotten at once
_Node = list[Target]


class Roster:
    """A node keeps the name that it is first shown under, whichever exporter speaks for it later."""

    def __init__(self) -> None:
        self._targets: dict[tuple[Exporter, Key], Target] = {}
        self._nodes: dict[str, _Node] = {}

    def spokesmen(self) -> dict[str, Target]:
        """The target to believe, by node."""
        return {name: min(node, key=lambda target: target.rank) for name, node in self._nodes.items()}

    def update(self, exporters: Iterable[Exporter], frame: Frame, scrapes: Scrapes, now: float) -> None:
        new = []
        for exporter in exporters:
            for key, cards in frame.items():
                if (exporter, key) not in self._targets and (job := _job(exporter, cards)) is not None:
                    new.append(Target(key, exporter, now, job))
                    self._targets[exporter, key] = new[-1]
        for (_, key), target in self._targets.items():
            target.scrape_s = scrapes.spacing_s(target.job)
            target.look(frame.get(key, {}), now)
            target.down = not target.live and key[0] in scrapes.failing
            if target.live or target.down:
                target.noticed_at = now
        for target in self._never_seen(scrapes, now):
            new.append(target)
            self._targets[target.exporter, target.key] = target
        self._seat(new)
        self._forget(now)

    def _never_seen(self, scrapes: Scrapes, now: float) -> list[Target]:
        """Failing targets that have left no figures. They count in a job that scrapes nothing but GPUs."""
        exporters = {target.job: target.exporter for target in self._targets.values()}
        lately = (t for t in self._targets.values() if now - (t.scraped_at or 0) <= _LOOKBACK_S)
        working = Counter(target.job for target in lately if target.key[0] not in scrapes.failing)
        met = {target.key[0] for target in self._targets.values()}
        return [
            Target((instance, ""), exporters[job], now, job, down=True)
            for instance, job in scrapes.failing.items()
            if instance not in met and job in exporters and scrapes.working.get(job, 0) <= working[job]
        ]

    def _seat(self, new: list[Target]) -> None:
        if not new:
            return
        nodes: dict[str, list[_Node]] = defaultdict(list)
        for node in self._nodes.values():
            for mark in {mark for target in node for mark in _marks(target)}:
                nodes[mark].append(node)
        unnamed = []
        for target in sorted(new, key=lambda target: (target.rank, target.key)):
            homes = (node for clue in _clues(target) for node in nodes[clue] if _has_room(node, target))
            home = next(homes, [])
            if not home:
                unnamed.append(home)
            home.append(target)
            for mark in _marks(target):
                nodes[mark].append(home)
        self._name(unnamed)

    def _name(self, nodes: list[_Node]) -> None:
        wishes = [clean(node[0].key[1] or node[0].address or "unnamed", LONGEST_NAME) for node in nodes]
        claims = Counter([*wishes, *self._nodes])
        for node, name in zip(nodes, wishes, strict=True):
            if claims[name] > 1:
                name = f"{name} ({clean(node[0].key[0], LONGEST_NAME)})"
            while name in self._nodes:
                name += "'"
            self._nodes[name] = node

    def _forget(self, now: float) -> None:
        memory_s = MEMORY_S if len(self._targets) <= _MOST_TARGETS else 0
        for key, target in list(self._targets.items()):
            if now - target.noticed_at > memory_s:
                del self._targets[key]
        kept = set(self._targets.values())
        nodes = {name: [target for target in node if target in kept] for name, node in self._nodes.items()}
        self._nodes = {name: node for name, node in nodes.items() if node}


def _job(exporter: Exporter, cards: Cards) -> str | None:
    """None for a target that names no GPU."""
    facts = (
        fact for card in cards.values() for fact in card.all(exporter.identity) + card.all(exporter.gone)
    )
    return next((labels.get("job", "") for labels, _ in facts), None)


def _marks(target: Target) -> Iterable[str]:
    """What a node can be found by, once it has this target."""
    return [f"address {target.address}", *(target.uuids or [f"silent {target.key[0]}"])]


def _clues(target: Target) -> Iterable[str]:
    """Host names prove nothing: they may be a pod's, or the same on every node."""
    return (
        [f"silent {target.key[0]}", *sorted(target.uuids)] if target.uuids else [f"address {target.address}"]
    )


def _has_room(node: _Node, new: Target) -> bool:
    """A node has one exporter of each kind at a time, though a restart may give it a new address."""
    if not (new.live or new.down):
        return True
    return all(new.replaces(old) for old in node if old.exporter is new.exporter)
