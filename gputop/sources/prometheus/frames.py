"""Builds queries, and sorts their answers by moment, by target and by GPU."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gputop.sources.prometheus.api import QueryApi, QuerySteps
from gputop.sources.prometheus.reply import QueryReply, ServerError

HOST = ""  # in place of a GPU's number
_KEY_LABELS = ("instance", "hostname", "Hostname", "gpu")
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")
_MOST_GPUS = 100_000
_MOST_LABELLED = 64  # of one metric on one GPU


class NamedQuery(NamedTuple):
    """A PromQL query, and the name to store its answer under."""

    text: str
    name: str = ""  # of the metric, where the answer does not carry it


LabelledSample = tuple[dict[str, str], float]  # its labels are not cleaned yet


def latest(labelled: Sequence[LabelledSample]) -> LabelledSample:
    """The newest of some samples whose values are times."""
    return labelled[0] if len(labelled) == 1 else max(labelled, key=lambda sample: sample[1])


class GpuSamples:
    """What one target says of one GPU, by metric: plain values, and samples with further labels."""

    __slots__ = ("figures", "labelled")

    def __init__(self) -> None:
        self.figures: dict[str, float] = {}
        self.labelled: dict[str, tuple[LabelledSample, ...]] = {}

    def all(self, name: str) -> tuple[LabelledSample, ...]:
        return self.labelled.get(name, ())


class TargetKey(NamedTuple):
    """What tells targets apart. Servers that forward to one store may each call theirs localhost."""

    instance: str
    hostname: str


TargetSamples = dict[str, GpuSamples]  # by the `gpu` label
Frame = dict[TargetKey, TargetSamples]  # all that is known of one moment


def aggregate(expression: str, labels: Iterable[str] = ()) -> str:
    """A query that drops the labels that we do not read, which fill a reply and differ between replicas."""
    return f"max by ({','.join((*_KEY_LABELS, *labels))}) ({expression})"


def one_of(label: str, values: Collection[str]) -> str:
    """A matcher for any of `values`. With few escapes, the server looks them up instead of matching."""
    pattern = "|".join(_SPECIAL.sub(r"\\\g<0>", value) for value in sorted(values))
    return f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"


def scope_of(keys: Iterable[TargetKey]) -> str:
    return one_of("instance", {instance for instance, _ in keys})


class Frames:
    """A frame for each of the steps. `fill` adds to them."""

    def __init__(self, api: QueryApi, steps: QuerySteps, warnings: list[str]) -> None:
        self.steps = steps
        self.frames: list[Frame] = [{} for _ in range(steps.number)]
        self._api = api
        self._warnings = warnings
        self._gpu_count = 0

    def fill(self, queries: Sequence[NamedQuery]) -> None:
        for position, reply in self._api.ask([query.text for query in queries], self.steps, self._warnings):
            self._store(reply, queries[position].name)

    def _store(self, reply: QueryReply, name: str) -> None:
        first, step_s, frames = self.steps.times[0], self.steps.step_s, self.frames
        frame, is_range, series = frames[0], len(frames) > 1, None
        for labels, at, value in reply.points():
            if labels is not series:
                series, take = labels, labels.pop
                name, gpu = take("__name__", name), take("gpu", HOST)
                key = TargetKey(take("instance", ""), take("hostname", take("Hostname", "")))
            if is_range:
                if not 0 <= (index := round((at - first) / step_s)) < len(frames):
                    continue
                frame = frames[index]
            try:
                card = frame[key][gpu]
            except KeyError:
                card = frame.setdefault(key, {})[gpu] = self._new_gpu()
            if labels:
                card.labelled[name] = (*card.labelled.get(name, ())[:_MOST_LABELLED], (labels, value))
            else:
                card.figures[name] = value

    def _new_gpu(self) -> GpuSamples:
        self._gpu_count += 1
        if self._gpu_count > _MOST_GPUS:
            raise ServerError("it has more GPUs than gputop can show. Ask a server that holds fewer.")
        return GpuSamples()
