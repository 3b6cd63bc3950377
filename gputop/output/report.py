"""All that a report says, whatever its form."""

import dataclasses
import datetime
from dataclasses import dataclass
from typing import Any

from gputop.analysis.summary import Summary, mask_summary, summary_json
from gputop.formatting.secrets import mask
from gputop.formatting.text import count
from gputop.output.report_overview import Mark, Overview
from gputop.output.summary import format_duration
from gputop.recording.files import SnapshotFile


@dataclass(frozen=True)
class Report:
    file: SnapshotFile
    summary: Summary
    overview: Overview

    def json(self) -> str:
        unknown: Any = None
        gpus = tuple(dataclasses.replace(gpu, host=gpu.host or unknown) for gpu in self.summary.gpus)
        return summary_json(dataclasses.replace(self.summary, gpus=gpus))

    def facts(self) -> list[str]:
        """What it covers: hosts, GPUs, samples and time."""
        gpus, hosts = self.summary.gpus, self._hosts()
        facts = ["DEMO"] if self.overview.demo else []
        facts += [count(len(hosts), "host")] if len(hosts) > 1 else filter(None, hosts)
        facts += [count(len(gpus), "GPU"), count(max(gpu.samples for gpu in gpus), "sample")]
        if self.file.timed:
            start = f" from {self.when(self.overview.start)}" if self.file.dated else ""
            facts.append(format_duration(self.summary.duration_s) + start)
        return facts

    def label(self, host: str, index: int | None) -> str:
        words = [host] if len(self._hosts()) > 1 else []
        return " ".join(words if index is None else [*words, f"GPU {index}"])

    def when(self, at: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
        if self.file.dated:
            return datetime.datetime.fromtimestamp(at).strftime(form)
        elapsed = at - self.overview.start
        if not self.file.timed:
            return f"sample {elapsed + 1:,.0f}"
        return f"+{elapsed:.3g}s" if elapsed < 60 else f"+{format_duration(elapsed)}"

    def describe(self, mark: Mark) -> str:
        label = self.label(mark.host, mark.event.gpu_index)
        return f"{label}: {mask(mark.event.text)}" if label else mask(mark.event.text)

    def _hosts(self) -> set[str]:
        return {gpu.host for gpu in self.summary.gpus}


def make_report(file: SnapshotFile, summary: Summary, overview: Overview) -> Report:
    gpus = tuple(map(mask_summary, summary.gpus))
    start = summary.start_time if file.dated else None
    return Report(file, dataclasses.replace(summary, start_time=start, gpus=gpus), overview)
