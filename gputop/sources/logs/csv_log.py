"""Reads logs with a row for each GPU: nvidia-smi's query CSV, `nvidia-smi dmon` and `dcgmi dmon`."""

import itertools
from collections.abc import Iterator

from gputop.sources.logs.gpu_count import GpuCount, find_gpu_count
from gputop.sources.logs.headers import LogHeader
from gputop.sources.logs.layout import LogLayout
from gputop.sources.logs.notes import Notes
from gputop.sources.logs.rounds import HostRounds
from gputop.sources.logs.row_log import RowLog
from gputop.sources.logs.rows import LogRow
from gputop.sources.logs.timeline import Draft

_BATCH_ROWS = 128


class CsvLog(RowLog[tuple[LogLayout, GpuCount | None]]):
    """A log of GPUs' rows. A layout comes with a GpuCount if no column tells the GPUs apart."""

    def __iter__(self) -> Iterator[Draft]:
        hosts: dict[str | None, HostRounds] = {}
        notes, interval_s, gpu_numbers = self._log.notes, self._log.hints.interval or 1.0, itertools.count(1)
        for (layout, in_turn), rows in self._sections:
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                for sample in layout.samples(batch, notes):
                    if sample.host not in hosts:
                        hosts[sample.host] = HostRounds(sample.host or "", interval_s, gpu_numbers, notes)
                    if draft := hosts[sample.host].add(sample, layout, in_turn):
                        yield draft
        if not hosts:
            raise self._no_samples()
        for host in hosts.values():
            yield from host.finish()

    def _learn(self, header: LogHeader, head: list[LogRow]) -> tuple[LogLayout, GpuCount | None]:
        layout = LogLayout(header, head, self._log.notes)
        if self._log.hints.columns:
            layout.check_names()
        layout.times = self._learn_times(head, layout.most_gpus())
        if not layout.tells_gpus_apart:
            return layout, self._count_gpus(layout, head)
        moments = [(one.time, one.host, one.gpu) for one in layout.samples(head, Notes()) if one.time]
        if len(set(moments)) * 1.5 < len(moments) and not _lacks_seconds(layout):
            self._log.notes.say(
                "Rows repeat a GPU and a time, and are taken as that GPU's. "
                "If they are several GPUs, name the index _ in --columns and add --gpu-count."
            )
        return layout, None

    def _count_gpus(self, layout: LogLayout, head: list[LogRow]) -> GpuCount:
        samples = list(layout.samples(head, Notes()))
        samples = [sample for sample in samples if sample.host == samples[0].host]
        given = self._log.hints.gpu_count
        times = [sample.time.wall for sample in samples if sample.time]
        if not layout.times and not given and self._rows.header_count > 2:
            times = _times_from_headers([sample.row for sample in samples])
        in_turn = find_gpu_count(times, [sample.values for sample in samples], given, _lacks_seconds(layout))
        if not given and (in_turn.gpus > 1 or not layout.times):
            taken = f"{in_turn.gpus} GPUs in turn" if in_turn.gpus > 1 else "one GPU's"
            self._log.notes.say(
                f"No column names the GPU, so rows are taken as {taken}. --gpu-count overrides that."
            )
        return in_turn


def _lacks_seconds(layout: LogLayout) -> bool:
    return bool(layout.times and layout.times.reader.resolution_s)


def _times_from_headers(rows: list[LogRow]) -> list[float]:
    """Stand-ins for times: a loop writes a header each round, so rows on adjacent lines share one."""
    starts = [later.line - earlier.line > 1 for earlier, later in itertools.pairwise(rows)]
    return list(itertools.accumulate(starts, initial=0.0)) if sum(starts) * 16 >= len(starts) else []
