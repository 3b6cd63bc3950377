"""A report as one page that needs no network. Outside text is escaped as it goes in."""

import base64
import hashlib
import json
from collections.abc import Iterator
from html import escape
from importlib import resources

from gputop import states
from gputop.analysis.summary import GpuSummary, Summary
from gputop.formatting.text import count, short_command
from gputop.formatting.units import UNKNOWN, format_pid, format_reading, format_watt_hours
from gputop.loading.extras import require
from gputop.output.html_charts import chart_data
from gputop.output.html_table import shortened, table
from gputop.output.report import Report
from gputop.output.report_overview import MAX_GPUS
from gputop.output.report_problems import ProblemGroup
from gputop.output.report_usage import usage_notes, usage_table
from gputop.output.summary import at_least, format_duration
from gputop.version import __version__

_PROCESSES_SHOWN = 15
_PLACES_SHOWN = 4


def load_plotly() -> str:
    require("plotly", extra="html", needed_by="--html")
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def page(report: Report, plotly: str) -> Iterator[str]:
    scripts = (plotly, _asset("html_page.js"), _asset("html_owners.js"))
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
<header><p class="brand">gputop report</p><h1>{name}</h1><p>{escape(" · ".join(report.facts()))}</p>
{"".join(f"<p>{escape(note)}</p>" for note in report.scope())}</header>
<div class="tiles">{"".join(_tiles(report))}</div>
{_usage(report)}{_problems(report)}
<section><h2>Over time <small>Drag to zoom, double-click to see it all, click a GPU to hide it.</small></h2>
<div id="chart"></div><noscript>The charts need JavaScript.</noscript></section>
<section id="owners" hidden><h2>Memory by owner, MiB <select aria-label="GPU"></select>
<small>It follows the zoom above.</small></h2><div id="owner-chart"></div></section>
{_gpus(report)}{_processes(report)}{_events(report)}
<footer>{"".join(f"<p>{escape(note)}</p>" for note in _notes(report))}</footer>
</main>
"""
    data = json.dumps(chart_data(report), separators=(",", ":")).replace("<", "\\u003c")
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


def _tiles(report: Report) -> Iterator[str]:
    gpus = report.summary.gpus
    figures = []
    if sized := [gpu for gpu in gpus if gpu.memory_peak_mib is not None]:
        top = max(sized, key=lambda gpu: gpu.memory_peak_mib or 0)
        where = report.label(top.host, top.index)
        if top.memory_total_mib:
            where += f", of {format_reading(top.memory_total_mib, 'MiB')}"
        figures.append(("Peak memory", format_reading(top.memory_peak_mib, "MiB"), where))
    # A GPU counts for the time that it was there, as when one host was recorded for longer than another.
    shares = [(gpu, _share_of_time(gpu, report.summary)) for gpu in gpus]
    if means := [(gpu.utilization_mean, share) for gpu, share in shares if gpu.utilization_mean is not None]:
        mean = format_reading(sum(value * share for value, share in means) / sum(s for _, s in means), "%")
        figures.append(("Mean utilisation", mean, f"over {count(len(means), 'GPU')}"))
    if watts := [gpu.power_mean_w * share for gpu, share in shares if gpu.power_mean_w is not None]:
        figures.append(("Mean power", format_reading(sum(watts), "W"), f"over {count(len(watts), 'GPU')}"))
    if joules := [gpu.energy_j for gpu in gpus if gpu.energy_j is not None]:
        label = "Energy, at least" if at_least(*gpus) else "Energy"
        figures.append((label, format_watt_hours(sum(joules)), f"over {count(len(joules), 'GPU')}"))
    for label, value, detail in figures:
        yield f"<div><p>{label}</p><strong>{value}</strong><p>{escape(detail)}</p></div>"
    for state in states.PROBLEMS:
        if spells := [seconds for gpu in gpus if (seconds := (gpu.seconds_by_state or {}).get(state))]:
            yield (
                f'<div class="problem {state}"><p>{state.title()}</p><strong>{format_duration(sum(spells))}'
                f"</strong><p>over {count(len(spells), 'GPU')}</p></div>"
            )


def _share_of_time(gpu: GpuSummary, summary: Summary) -> float:
    return gpu.duration_s / summary.duration_s if gpu.duration_s and summary.duration_s else 1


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
            UNKNOWN if gpu.energy_j is None else at_least(gpu) + format_watt_hours(gpu.energy_j),
            _states({**(gpu.seconds_by_state or {}), "gaps": gpu.gap_s or 0}),
        )
        for gpu in report.summary.gpus
    )
    numbers = ("Peak memory", "Headroom", "Utilisation", "SM activity", "Mean power", "Peak power", "Energy")
    return table("GPUs", "gpus", ("GPU", "Name", *numbers, "Time by state"), rows, numbers)


def _states(seconds: dict[str, float]) -> str:
    spells = sorted(((time, state) for state, time in seconds.items() if time), reverse=True)
    chips = (
        f'<span class="state {_known(state)}">{escape(state)} {format_duration(time)}</span>'
        for time, state in spells
    )
    return " ".join(chips) or UNKNOWN


def _known(state: str) -> str:
    """The state's CSS class. A newer release may have recorded a word that has no colour here."""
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
            f"<code>{shortened(process.label or short_command(process.command or UNKNOWN))}</code>",
        )
        for gpu, process in found[:_PROCESSES_SHOWN]
    )
    headings = ("Peak memory", "GPU", "PID", "User", "Command")
    return table("Largest processes", "processes", headings, rows, ("Peak memory", "PID"))


def _usage(report: Report) -> str:
    if report.usage is None:
        return ""
    headings, rows = usage_table(report)
    names = 1 + report.by_job
    cells = [list(map(shortened, row)) for row in rows]
    for row in cells:
        row[-1:] = [f"<code>{row[-1]}</code>"] if report.by_job else [row[-1], ""]
    headings = [*map(escape, headings)]
    if not report.by_job:
        headings.append("")  # the last column takes the spare width
    title, note = f"Use by {'job' if report.by_job else 'user'}", escape(" ".join(usage_notes(report)))
    return table(title, "usage", headings, cells, headings[names:-1], note)


def _problems(report: Report) -> str:
    rows = (
        (
            _problem_heading(report, group) if position == 0 else "",
            _zoom_button(report, repeats.first.at),
            f"{repeats.times:,}",
            shortened(report.describe(repeats.first)),
        )
        for group in report.overview.events.groups()
        for position, repeats in enumerate(report.worst_places(group, _PLACES_SHOWN))
    )
    headings = ("Kind", "First at", "Times", "What")
    return table("Problems and locks", "problems", headings, rows, ("Times",), "Worst first.")


def _problem_heading(report: Report, group: ProblemGroup) -> str:
    return f'<span class="grave">{group.name}:</span> {report.extent(group)}'


def _events(report: Report) -> str:
    rows = (
        (
            _zoom_button(report, mark.at),
            f'<span class="{"grave" if mark.grave else ""}">{shortened(report.describe(mark))}</span>',
        )
        for mark in report.overview.events.marks()
    )
    return table("Events", "events", ("When", "What"), rows, ())


def _zoom_button(report: Report, at: float) -> str:
    return f'<button data-at="{at - report.overview.start:.3f}" title="Zoom to it">{report.when(at)}</button>'


def _notes(report: Report) -> Iterator[str]:
    overview = report.overview
    yield from report.file.notes
    yield "Where samples are too many to draw, a line is their mean and its band is their range."
    if len(report.summary.gpus) > MAX_GPUS:
        yield f"The charts show the first {MAX_GPUS} GPUs. Choose others with --gpu."
    if (left_out := overview.events.total - len(overview.events.marks())) > 0:
        yield f"{count(left_out, 'later event')} did not fit. `gputop replay` has them all."
    if overview.clock_went_back:
        yield "Where the clock went back, the times on this page run on."
    yield f"Made by gputop {__version__}."
