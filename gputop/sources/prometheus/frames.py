"""Builds queries, and sorts their answers by moment, by target and by GPU."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.sources.prometheus.api import Api, Steps
from gputop.sources.prometheus.reply import ServerError

IDENTITY = "identity"  # the name of a fact whose labels say which GPU it is, and whose value says when
GONE = "gone"  # likewise for a GPU that had series lately, and has none now
HOST = ""  # in place of a GPU's number
_KEY_LABELS = ("instance", "hostname", "Hostname", "gpu")
_MOST_CARDS = 100_000
_MOST_FACTS = 64  # of one metric on one GPU


class Query(NamedTuple):
    text: str
    name: str = ""  # of the metric, where the answer does not carry it


class Fact(NamedTuple):
    """A sample that says something with its labels."""

    labels: dict[str, str]  # not cleaned yet
    value: float


class Card:
    """What one target says of one GPU, by metric."""

    __slots__ = ("facts", "figures")

    def __init__(self) -> None:
        self.figures: dict[str, float] = {}
        self.facts: dict[str, tuple[Fact, ...]] = {}

    def all(self, name: str) -> tuple[Fact, ...]:
        return self.facts.get(name, ())


Key = tuple[str, str]  # instance and host name, since servers that forward may each call theirs localhost
Cards = dict[str, Card]  # by the `gpu` label
Frame = dict[Key, Cards]


def aggregate(expression: str, labels: Iterable[str] = ()) -> str:
    """Drops every label that we do not read: they are most of a reply, and differ between replicas."""
    return f"max by ({','.join((*_KEY_LABELS, *labels))}) ({expression})"


def one_of(label: str, values: Collection[str]) -> str:
    return f"{label}=~{json.dumps('|'.join(map(re.escape, sorted(values))), ensure_ascii=False)}"


class Frames:
    """A frame for each of the steps. `fill` adds to them."""

    def __init__(self, api: Api, steps: Steps, warnings: list[str]) -> None:
        self.steps = steps
        self.frames: list[Frame] = [{} for _ in range(steps.number)]
        self._api = api
        self._warnings = warnings
        self._cards = 0

    def fill(self, queries: Sequence[Query]) -> None:
        first, step_s, frames = self.steps.times[0], self.steps.step_s, self.frames
        for position, reply in self._api.ask([query.text for query in queries], self.steps, self._warnings):
            asked = queries[position].name
            for labels, points in reply.series():
                name = labels.pop("__name__", asked)
                key = labels.pop("instance", ""), labels.pop("Hostname", "")
                if "hostname" in labels:
                    key = key[0], labels.pop("hostname")
                gpu = labels.pop("gpu", HOST)
                for at, value in points:
                    index = round((at - first) / step_s) if len(frames) > 1 else 0
                    if not 0 <= index < len(frames):
                        continue
                    card = self._card(frames[index], key, gpu)
                    if labels:
                        card.facts[name] = (*card.all(name)[:_MOST_FACTS], Fact(labels, value))
                    else:
                        card.figures[name] = value

    def _card(self, frame: Frame, key: Key, gpu: str) -> Card:
        cards = frame.get(key) or frame.setdefault(key, {})
        if gpu not in cards:
            self._cards += 1
            if self._cards > _MOST_CARDS:
                raise ServerError(f"it has over {_MOST_CARDS:,} GPUs. Ask a server that holds fewer.")
            cards[gpu] = Card()
        return cards[gpu]
