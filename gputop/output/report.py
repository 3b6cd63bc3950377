"""All that a report says, whatever its form."""

import dataclasses
import functools
import json
import time
from dataclasses import dataclass
from typing import Any

from gputop.analysis.summary import Summary, summary_json
from gputop.analysis.usage import UsageRow
from gputop.codec import to_plain
from gputop.formatting.secrets import mask
from gputop.formatting.text import clean, count
from gputop.output.report_overview import Overview
from gputop.output.report_problems import HOST_DOWN, Mark, ProblemGroup, Repeats
from gputop.output.summary import format_duration
from gputop.recording.files import SnapshotFile

_NAME_LENGTH = 100
_FORM = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class Report:
    """A file's summary and overview, and who used what if that was asked for."""

    file: SnapshotFile
    summary: Summary
    overview: Overview
    usage: list[UsageRow] | None = None
    by_job: bool = False
    user: str | None = None  # as given to --user
    job: str | None = None  # and to --job

    def json(self) -> str:
        unknown: Any = None
        gpus = tuple(dataclasses.replace(gpu, host=gpu.host or unknown) for gpu in self.summary.gpus)
        text = summary_json(dataclasses.replace(self.summary, gpus=gpus))
        return text if self.usage is None else json.dumps(json.loads(text) | {"usage": to_plain(self.usage)})

    def scope(self) -> list[str]:
        """Sentences on whose figures these are."""
        notes = []
        if self.job is not None:
            notes.append(
                f"Job {clean(self.job, _NAME_LENGTH)}: its GPUs, while it held them. "
                "The GPUs' totals are for whole cards, and its share is in the table of use."
            )
        if self.user is not None:
            name = clean(self.user, _NAME_LENGTH)
            notes.append(f"Only {name}'s processes are listed. The GPUs' totals are still everyone's.")
        return notes

    def facts(self) -> list[str]:
        """What it covers: hosts, GPUs, samples and time."""
        gpus, hosts = self.summary.gpus, self._hosts
        facts = ["DEMO"] if self.overview.demo else []
        facts += [count(len(hosts), "host")] if len(hosts) > 1 else filter(None, hosts)
        facts += [count(len(gpus), "GPU"), count(max(gpu.samples for gpu in gpus), "sample")]
        if self.file.timed:
            start = f" from {self.when(self.overview.start, _FORM + ' %Z')}" if self.file.dated else ""
            facts.append(format_duration(self.summary.duration_s) + start)
        return facts

    def label(self, host: str, index: int | None) -> str:
        words = [host] if self._hosts != {host} else []
        return " ".join(words if index is None else [*words, f"GPU {index}"])

    def when(self, at: float, form: str = _FORM) -> str:
        if self.file.dated:
            return time.strftime(form, time.localtime(at))
        elapsed = at - self.overview.start
        if not self.file.timed:
            return f"sample {elapsed + 1:,.0f}"
        return f"+{elapsed:.3g}s" if elapsed < 60 else f"+{format_duration(elapsed)}"

    def describe(self, mark: Mark) -> str:
        label = self.label(mark.host, mark.event.gpu_index)
        text = mask(mark.event.text) + (f". Held by {mark.holders}" if mark.holders else "")
        return f"{label}: {text}" if label else text

    def extent(self, group: ProblemGroup) -> str:
        """How often, how widely and how long: `3 times on 2 GPUs, 12m 05s in all`."""
        places = count(len(group.places), "host" if group.name == HOST_DOWN else "GPU")
        text = "once" if group.times == 1 else f"{group.times:,} times on {places}"
        seconds = sum(self._seconds(group).values())
        return f"{text}, {format_duration(seconds)} in all" if seconds else text

    def worst_places(self, group: ProblemGroup, limit: int) -> list[Repeats]:
        """Where it lasted longest, or else came most often."""
        seconds = self._seconds(group)
        ranked = sorted(group.places.items(), key=lambda item: (-seconds.get(item[0], 0), -item[1].times))
        return [repeats for _, repeats in ranked[:limit]]

    def _seconds(self, group: ProblemGroup) -> dict[tuple[str, int | None], float]:
        """How long it lasted in each place."""
        if group.name == HOST_DOWN:
            return {(host, None): seconds for host, seconds in self.overview.events.down_s.items()}
        return {(g.host, g.index): (g.seconds_by_state or {}).get(group.name, 0) for g in self.summary.gpus}

    @functools.cached_property
    def _hosts(self) -> set[str]:
        return {gpu.host for gpu in self.summary.gpus}
