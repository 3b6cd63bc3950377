"""Builds queries, and sorts their answers by moment, by target and by GPU."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.sources.prometheus.api import Api, Steps
from gputop.sources.prometheus.reply import Reply, ServerError

HOST = ""  # in place of a GPU's number
_KEY_LABELS = ("instance", "hostname", "Hostname", "gpu")
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_MOST_CARDS = 100_000
_MOST_FACTS = 64  # of one metric on one GPU


class Query(NamedTuple):
    text: str
    name: str = ""  # of the metric, where the answer does not carry it


Fact = tuple[dict[str, str], float]  # a sample that says something with its labels, which are not cleaned yet


def latest(facts: Sequence[Fact]) -> Fact:
    """Of facts whose values are times."""
    return facts[0] if len(facts) == 1 else max(facts, key=lambda fact: fact[1])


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
    """Escapes no more than it must: only then does the server look the values up, without matching."""
    pattern = "|".join(_SPECIAL.sub(r"\\\g<0>", value) for value in sorted(values))
    return f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"


def scope_of(keys: Iterable[Key]) -> str:
    return one_of("instance", {instance for instance, _ in keys})


class Frames:
    """A frame for each of the steps. `fill` adds to them."""

    def __init__(self, api: Api, steps: Steps, warnings: list[str]) -> None:
        self.steps = steps
        self.frames: list[Frame] = [{} for _ in range(steps.number)]
        self._api = api
        self._warnings = warnings
        self._cards = 0

    def fill(self, queries: Sequence[Query]) -> None:
        for position, reply in self._api.ask([query.text for query in queries], self.steps, self._warnings):
            self._file(reply, queries[position].name)

    def _file(self, reply: Reply, name: str) -> None:
        first, step_s, frames = self.steps.times[0], self.steps.step_s, self.frames
        frame, is_range, series = frames[0], len(frames) > 1, None
        for labels, at, value in reply.points():
            if labels is not series:
                series, take = labels, labels.pop
                name, gpu = take("__name__", name), take("gpu", HOST)
                key = take("instance", ""), take("hostname", take("Hostname", ""))
            if is_range:
                if not 0 <= (index := round((at - first) / step_s)) < len(frames):
                    continue
                frame = frames[index]
            try:
                card = frame[key][gpu]
            except KeyError:
                card = frame.setdefault(key, {})[gpu] = self._new_card()
            if labels:
                card.facts[name] = (*card.facts.get(name, ())[:_MOST_FACTS], (labels, value))
            else:
                card.figures[name] = value

    def _new_card(self) -> Card:
        self._cards += 1
        if self._cards > _MOST_CARDS:
            raise ServerError("it has more GPUs than gputop can show. Ask a server that holds fewer.")
        return Card()
