"""Other tools' logs, as snapshots: nvidia-smi's query CSV, `nvidia-smi dmon` and `dcgmi dmon`."""

import contextlib
import itertools
import operator
import os
from collections.abc import Iterator
from dataclasses import dataclass

from gputop.model import Gpu, Snapshot, build
from gputop.sources.logs.ahead import run_ahead
from gputop.sources.logs.gpu_count import Turns, find_turns
from gputop.sources.logs.layout import Layout
from gputop.sources.logs.lines import Lines
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.rounds import Hosts
from gputop.sources.logs.table import Header, Row, Table
from gputop.sources.logs.timeline import Draft
from gputop.sources.logs.times import find_date_order

_HEAD_ROWS = 1024  # from which the layout is learnt
_BATCH_ROWS = 128
_SHORT_LOG = 64  # batches; a longer one is worth a second process
_MAX_HEADERS = 64


@dataclass(frozen=True)
class Hints:
    """What the user says of a log that cannot say it itself."""

    columns: str | None = None
    interval: float | None = None
    dates: str | None = None  # one of DATE_ORDERS
    gpu_count: int | None = None


class Log:
    """One pass over a log. Its start is read at once, so most refusals come from the constructor."""

    def __init__(self, path: str, hints: Hints) -> None:
        self._path, self._hints = path, hints
        self._notes = Notes()
        self.progress: float | None = None
        self.notes: list[str] = []  # complete once it has been read
        self._lines = Lines(path, self._notes)
        self._table = Table(self._lines, hints.columns.split(",") if hints.columns else None, self._notes)
        self._layouts: dict[Header, tuple[Layout, Turns | None]] = {}
        sections = self._sections()
        first = next(sections, None)
        if first is None:
            raise self._no_samples()
        self._all_sections = itertools.chain([first], sections)
        self._times = first[0].times
        self.timed = self._times is not None or hints.interval is not None
        self.dated = self._times is not None and self._times.dated

    def __iter__(self) -> Iterator[Snapshot]:
        gpu = itertools.repeat(Gpu)
        with contextlib.closing(run_ahead(self._batches(), after=_SHORT_LOG)) as batches:
            for drafts, progress, notes in batches:
                self.progress, self.notes = progress, notes
                for values in drafts:
                    values["gpus"] = tuple(map(build, gpu, values["gpus"]))
                yield from map(build, itertools.repeat(Snapshot), drafts)

    def _batches(self) -> Iterator[tuple[list[Draft], float | None, list[str]]]:
        """Snapshots, with the progress so far and, at the end, the notes."""
        hosts = Hosts(self._hints.interval or 1.0, self._notes)
        for layout, turns, rows in self._all_sections:
            if (layout.times and layout.times.dated) != (self._times and self._times.dated):
                raise LogError("its header changes, and so does the kind of its times. Split it there.")
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                yield hosts.add(layout.samples(batch, self._notes), layout, turns), self._lines.progress, []
        if not hosts:
            raise self._no_samples()
        yield list(hosts.finish()), self._lines.progress, self._notes.all()

    def _sections(self) -> Iterator[tuple[Layout, Turns | None, Iterator[Row]]]:
        """Each run of rows under one header. Appending with another query starts a new one."""
        for header, rows in itertools.groupby(self._table, operator.itemgetter(0)):
            head = list(itertools.islice(rows, _HEAD_ROWS))
            if header not in self._layouts:
                if len(self._layouts) >= _MAX_HEADERS:
                    raise LogError(
                        f"it has more than the limit of {_MAX_HEADERS} different headers. Split it."
                    )
                self._layouts[header] = self._learn(header, head)
            yield *self._layouts[header], itertools.chain(head, rows)  # noqa: B031

    def _learn(self, header: Header, head: list[Row]) -> tuple[Layout, Turns | None]:
        layout = Layout(header, head, self._notes)
        if self._hints.columns:
            layout.check_names()
        layout.learn_times(self._date_order)
        self._settle_interval(layout)
        if not layout.tells_gpus_apart:
            return layout, self._find_turns(layout, head)
        self._check_repeats(layout, head)
        return layout, None

    def _check_repeats(self, layout: Layout, head: list[Row]) -> None:
        moments = [sample[1:4] for sample in layout.samples(head, Notes()) if sample[1]]
        if len(set(moments)) * 1.5 < len(moments) and not (layout.times and layout.times.resolution_s):
            self._notes.say(
                "Rows repeat a GPU and a time, and are taken as that GPU's. "
                "If they are several GPUs, name the index _ in --columns and add --gpu-count."
            )

    def _settle_interval(self, layout: Layout) -> None:
        times, interval = layout.times, self._hints.interval
        if not times:
            if not interval:
                self._notes.say(
                    "The log has no times. Add --interval S for duration, energy and time by state."
                )
        elif times.resolution_s and interval and interval < times.resolution_s:
            layout.times = None
            self._notes.say("The log's times have no seconds, so --interval is used in their place.")
        elif times.resolution_s:
            self._notes.say("The log's times have no seconds. If samples came faster, add --interval S.")
        elif interval:
            self._notes.say("The log has its own times, so --interval is not used.")

    def _find_turns(self, layout: Layout, head: list[Row]) -> Turns:
        samples = list(layout.samples(head, Notes()))
        samples = [sample for sample in samples if sample[2] == samples[0][2]]
        times, given = layout.times, self._hints.gpu_count
        moments = [moment[1] for _, moment, *_ in samples if moment]
        if not times and not given and self._table.header_count > 2:
            moments = _times_from_headers([row for row, *_ in samples])
        readings = [values for *_, values in samples]
        turns = find_turns(moments, readings, given, coarse=bool(times and times.resolution_s))
        if not given and (turns.gpus > 1 or not times):
            taken = f"{turns.gpus} GPUs in turn" if turns.gpus > 1 else "one GPU's"
            self._notes.say(
                f"No column names the GPU, so rows are taken as {taken}. --gpu-count overrides that."
            )
        return turns

    def _date_order(self) -> str | None:
        if self._hints.dates or self._path == "-" or not os.path.isfile(self._path):
            return self._hints.dates
        return find_date_order(line for line in Lines(self._path, Notes()) if not line.startswith("#"))

    def _no_samples(self) -> LogError:
        if self._table.lists_processes:
            return LogError("it lists processes, not GPUs. Log with --query-gpu, or use `gputop record`.")
        cause = " ".join(self._notes.all()[:1]) or "Check that the command which wrote it ran."
        return LogError(f"it has a header but no samples. {cause}")


def _times_from_headers(rows: list[Row]) -> list[float]:
    """A loop around nvidia-smi writes a header each round, so rows on adjacent lines are of one moment."""
    starts = [later[1] - earlier[1] > 1 for earlier, later in itertools.pairwise(rows)]
    return list(itertools.accumulate(starts, initial=0.0)) if sum(starts) * 16 >= len(starts) else []
