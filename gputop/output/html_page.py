"""A report as one page that needs no network. Outside text is escaped here, and nowhere else."""

import base64
import datetime
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources
from typing import Any

from gputop import states
from gputop.extras import require
from gputop.formatting.text import clean, count, short_command
from gputop.formatting.units import UNKNOWN, format_pid, format_reading
from gputop.model import Gpu, quantities
from gputop.output.report import Report
from gputop.output.report_overview import CHARTED, MAX_GPUS, Track
from gputop.output.summary import at_least, format_duration
from gputop.version import __version__

_PROCESSES_SHOWN = 15
_TEXT_LENGTH = 300


def load_plotly() -> str:
    require("plotly", extra="html", needed_by="--html")
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def page(report: Report, plotly: str) -> Iterator[str]:
    scripts = (plotly, _asset("html_page.js"))
    # Should any text slip through as markup, the browser still runs and fetches nothing else.
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in hashes)
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src {allowed}"
    name = escape(report.file.name.rpartition("/")[2])
    yield f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name} · gputop</title>
<link rel="icon" href="data:,">
<style>{_asset("html_page.css")}{_state_colours()}</style>
<main>
<header><p class="brand">gputop report</p><h1>{name}</h1><p>{escape(" · ".join(report.facts()))}</p></header>
<div class="tiles">{"".join(_tiles(report))}</div>
<section><h2>Over time <small>Drag to zoom, double-click to see it all, click a GPU to hide it.</small></h2>
<div id="chart"></div><noscript>The charts need JavaScript.</noscript></section>
{_gpus(report)}{_processes(report)}{_events(report)}
<footer>{"".join(f"<p>{escape(note)}</p>" for note in _notes(report))}</footer>
</main>
"""
    data = json.dumps(_chart_data(report), separators=(",", ":")).replace("<", "\\u003c")
    yield f'<script id="data" type="application/json">{data}</script>\n'
    for script in scripts:
        yield from ("<script>", script, "</script>\n")
    yield "</html>\n"


def _state_colours() -> str:
    """CSS with a variable and a class for each state."""
    declared = states.STATES.values()
    light = " ".join(f"--{state.name}: {state.light_colour};" for state in declared)
    dark = " ".join(f"--{state.name}: {state.dark_colour};" for state in declared)
    classes = "".join(f".{name} {{ --state: var(--{name}); }}\n" for name in states.STATES)
    return f":root {{ {light} }}\n@media (prefers-color-scheme: dark) {{ :root {{ {dark} }} }}\n{classes}"


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _shortened(text: str) -> str:
    return escape(clean(text, _TEXT_LENGTH))


def _tiles(report: Report) -> Iterator[str]:
    gpus = report.summary.gpus
    figures = []
    if sized := [gpu for gpu in gpus if gpu.memory_peak_mib is not None]:
        top = max(sized, key=lambda gpu: gpu.memory_peak_mib or 0)
        where = report.label(top.host, top.index)
        if top.memory_total_mib:
            where += f", of {format_reading(top.memory_total_mib, 'MiB')}"
        figures.append(("Peak memory", format_reading(top.memory_peak_mib, "MiB"), where))
    if means := [gpu.utilization_mean for gpu in gpus if gpu.utilization_mean is not None]:
        mean = format_reading(sum(means) / len(means), "%")
        figures.append(("Mean utilisation", mean, f"over {count(len(means), 'GPU')}"))
    if watts := [gpu.power_mean_w for gpu in gpus if gpu.power_mean_w is not None]:
        figures.append(("Mean power", format_reading(sum(watts), "W"), f"over {count(len(watts), 'GPU')}"))
    if joules := [gpu.energy_j for gpu in gpus if gpu.energy_j is not None]:
        label = "Energy, at least" if at_least(*gpus) else "Energy"
        figures.append((label, _watt_hours(sum(joules)), format_reading(sum(joules), "J")))
    for label, value, detail in figures:
        yield f"<div><p>{label}</p><strong>{value}</strong><p>{escape(detail)}</p></div>"
    for state in states.PROBLEMS:
        if spells := [seconds for gpu in gpus if (seconds := (gpu.seconds_by_state or {}).get(state))]:
            yield (
                f'<div class="problem {state}"><p>{state.title()}</p><strong>{format_duration(sum(spells))}'
                f"</strong><p>over {count(len(spells), 'GPU')}</p></div>"
            )


def _watt_hours(joules: float | None) -> str:
    if joules is not None and joules >= 3.6e6:
        return format_reading(joules / 3.6e6, "kWh", 2)
    return format_reading(joules and joules / 3600, "Wh", 1 if (joules or 0) >= 3600 else 3)


def _gpus(report: Report) -> str:
    rows = (
        (
            escape(report.label(gpu.host, gpu.index)),
            escape(gpu.name or UNKNOWN),
            format_reading(gpu.memory_peak_mib, "MiB"),
            format_reading(gpu.memory_headroom_mib, "MiB"),
            format_reading(gpu.utilization_mean, "%"),
            format_reading(gpu.sm_activity_mean, "%"),
            format_reading(gpu.power_mean_w, "W"),
            format_reading(gpu.power_max_w, "W"),
            UNKNOWN if gpu.energy_j is None else at_least(gpu) + _watt_hours(gpu.energy_j),
            _states({**(gpu.seconds_by_state or {}), "gaps": gpu.gap_s or 0}),
        )
        for gpu in report.summary.gpus
    )
    numbers = ("Peak memory", "Headroom", "Utilisation", "SM activity", "Mean power", "Peak power", "Energy")
    return _table("GPUs", "gpus", ("GPU", "Name", *numbers, "Time by state"), rows, numbers)


def _states(seconds: dict[str, float]) -> str:
    spells = sorted(((time, state) for state, time in seconds.items() if time), reverse=True)
    chips = (
        f'<span class="state {_known(state)}">{escape(state)} {format_duration(time)}</span>'
        for time, state in spells
    )
    return " ".join(chips) or UNKNOWN


def _known(state: str) -> str:
    """A newer release may have recorded a word that has no colour here."""
    return states.named(state).name


def _processes(report: Report) -> str:
    found = [(gpu, process) for gpu in report.summary.gpus for process in gpu.processes]
    found.sort(key=lambda pair: -(pair[1].memory_peak_mib or 0))
    rows = (
        (
            format_reading(process.memory_peak_mib, "MiB"),
            escape(report.label(gpu.host, gpu.index)),
            format_pid(process.pid),
            escape(process.user or UNKNOWN),
            f"<code>{_shortened(short_command(process.command or UNKNOWN))}</code>",
        )
        for gpu, process in found[:_PROCESSES_SHOWN]
    )
    headings = ("Peak memory", "GPU", "PID", "User", "Command")
    return _table("Largest processes", "processes", headings, rows, ("Peak memory", "PID"))


def _events(report: Report) -> str:
    start = report.overview.start
    rows = (
        (
            f'<button data-at="{mark.at - start:.3f}" title="Zoom to it">{report.when(mark.at)}</button>',
            f'<span class="{"grave" if mark.grave else ""}">{_shortened(report.describe(mark))}</span>',
        )
        for mark in report.overview.marks()
    )
    return _table("Events", "events", ("When", "What"), rows, ())


def _table(
    title: str, name: str, headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[str]
) -> str:
    """Cells are markup. A column that is unknown throughout is left out, and so is an empty table."""
    cells = list(rows)
    shown = [position for position in range(len(headings)) if any(row[position] != UNKNOWN for row in cells)]

    def line(tag: str, row: Sequence[str]) -> str:
        kinds = {position: ' class="number"' * (headings[position] in numbers) for position in shown}
        inner = "".join(f"<{tag}{kind}>{row[position]}</{tag}>" for position, kind in kinds.items())
        return f"<tr>{inner}</tr>\n"

    table = f"<table><thead>{line('th', headings)}</thead>{''.join(line('td', row) for row in cells)}</table>"
    return f'<section id="{name}"><h2>{title}</h2><div>{table}</div></section>\n' if cells else ""


def _notes(report: Report) -> Iterator[str]:
    overview = report.overview
    yield from report.file.notes
    if any(track.thinned for track in overview.tracks()):
        yield "Lines keep the lowest and highest sample of each stretch. The figures use every sample."
    if len(report.summary.gpus) > MAX_GPUS:
        yield f"The charts show the first {MAX_GPUS} GPUs. Choose others with --gpu."
    if (left_out := overview.event_count - len(overview.marks())) > 0:
        yield f"{count(left_out, 'later event')} did not fit. `gputop replay` has them all."
    if overview.clock_went_back:
        yield "Where the clock went back, the times on this page run on."
    yield f"Made by gputop {__version__}."


def _chart_data(report: Report) -> dict[str, Any]:
    """Times are seconds from the start. plotly reads its own kind of HTML in labels, hence more escaping."""
    start = report.overview.start
    moment = datetime.datetime.fromtimestamp(start).astimezone() if report.file.dated else None
    return {
        "timed": report.file.timed,
        "length": report.overview.end - start,
        "start": moment and moment.replace(tzinfo=datetime.timezone.utc).timestamp(),
        "zone": moment and f"UTC{moment.isoformat()[-6:]}",
        "panels": {field: "{0.label}, {0.unit}".format(quantities(Gpu)[field]) for field in CHARTED},
        "problems": states.PROBLEMS,
        "gpus": [_track_data(report, track) for track in report.overview.tracks()],
        "events": [
            {
                "at": round(mark.at - start, 3),
                "gpu": escape(report.label(mark.host, mark.event.gpu_index), quote=False),
                "text": escape(clean(report.describe(mark), 140), quote=False),
                "grave": mark.grave,
            }
            for mark in report.overview.marks()
        ],
    }


def _track_data(report: Report, track: Track) -> dict[str, Any]:
    start = report.overview.start
    return {
        "label": escape(report.label(track.host, track.index), quote=False),
        "spans": [
            [round(since - start, 3), round(since + length - start, 3), _known(state)]
            for length, since, state in track.spans()
        ],
        "lines": {
            field: [[round(at - start, 3) for at, _ in points], [v and round(v, 2) for _, v in points]]
            for field in CHARTED
            if (points := track.points(field))
        },
    }
