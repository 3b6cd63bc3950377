"""The progress and the results of `tune`, as text and as JSON."""

import json
from collections.abc import Callable, Iterator, Sequence

from gputop.analysis.search import USUAL_NOISE, Search, Trial
from gputop.codec import VERSION
from gputop.formatting.locks import describe_throttle
from gputop.formatting.text import aligned
from gputop.formatting.units import format_reading, format_time
from gputop.output.charts import Series, line_chart

_BAR_WIDTH = 20
_CHART_WIDTH, _CHART_HEIGHT = 76, 14
_CHART_MARGIN = 0.06
_TICKS = 5
_Label = Callable[[int | None], str]


def progress_line(done: int, most: int, label: str, left_s: float | None) -> str:
    """A line for each run, since a bar redrawn in place would garble the command's own output."""
    bar = "#" * (_BAR_WIDTH * done // most)
    left = "" if left_s is None else f", up to {format_time(left_s)} left"
    return f"[{bar:-<{_BAR_WIDTH}}] run {done + 1} of at most {most}: {label}{left}"


def tune_json(search: Search, uuids: Sequence[str], knob: str, energy_method: str | None) -> str:
    def run(trial: Trial) -> dict[str, object]:
        return {
            "clock_mhz": trial.setting if knob == "clock" else None,
            "power_limit_w": trial.setting if knob == "power" else None,
            "duration_s": round(trial.duration_s, 4),
            "energy_j": round(trial.energy_j, 4),
            "durations_s": trial.durations_s,
            "energies_j": trial.energies_j,
            "held_back": trial.held_back,
        }

    return json.dumps(
        {
            "version": VERSION,
            "gpus": uuids,
            "energy_method": energy_method,
            "baseline": run(search.baseline),
            "runs": [run(trial) for trial in search.trials],
            "best": run(search.best()),
        }
    )


def table_lines(search: Search, label: _Label) -> list[str]:
    baseline, best = search.baseline, search.best()
    rows = [("Setting", "Time", "Change", "Energy", "Change", "")]
    for trial in (baseline, *sorted(search.trials, key=lambda trial: -(trial.setting or 0))):
        rows.append(
            (
                label(trial.setting),
                format_reading(trial.duration_s, "s", 2) + _spread(trial.durations_s, 2),
                "" if trial is baseline else f"{trial.duration_s / baseline.duration_s - 1:+.1%}",
                format_reading(trial.energy_j, "J") + _spread(trial.energies_j, 0),
                "" if trial is baseline else f"{trial.energy_j / baseline.energy_j - 1:+.1%}",
                "best" if trial is best else _objection(search, trial),
            )
        )
    return ["  ".join(cells).rstrip() for cells in aligned(rows, left=[len(rows[0]) - 1])]


def _objection(search: Search, trial: Trial) -> str:
    if trial.held_back:
        return f"held back: {describe_throttle(trial.held_back)}"
    return "" if search.allows(trial) else "too slow"


def chart_lines(search: Search, width: int, *, colour: bool) -> list[str]:
    trials = (search.baseline, *search.trials)

    def points(chosen: Sequence[Trial], hue: str, marker: str) -> Series:
        return Series([one.duration_s for one in chosen], [one.energy_j for one in chosen], hue, marker)

    x_ticks = _ticks([trial.duration_s for trial in trials], "s", 2)
    y_ticks = _ticks([trial.energy_j for trial in trials], "J", 0)
    chart = line_chart(
        [
            points([trial for trial in trials if _objection(search, trial)], "red", "x"),
            points([trial for trial in trials if not _objection(search, trial)], "cyan", "o"),
            points([search.baseline], "yellow", "B"),
            points([search.best()], "green", "*"),
        ],
        max(40, min(width, _CHART_WIDTH)),
        _CHART_HEIGHT,
        x_range=_padded(list(x_ticks)),
        y_range=_padded(list(y_ticks)),
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        colour=colour,
    )
    held_back = " or held back" if any(trial.held_back for trial in trials) else ""
    return [f"Energy against time:  B baseline  * best  o allowed  x too slow{held_back}", *chart]


def verdict_lines(search: Search, label: _Label, lock_line: Callable[[int], str]) -> Iterator[str]:
    baseline, best = search.baseline, search.best()
    limit = f"within {search.max_slowdown * 100:g}% slowdown"
    if (noise := search.timing_noise()) > search.tolerable_noise():
        yield (
            f"Warning: Times are noisy: a lower setting ran {noise:.0%} faster than a higher one. "
            "Use a quieter machine, more work, or a higher --repeat."
        )
    if best.setting is None:
        yield f"No setting that was run saves energy {limit}. Leave the GPU as it is."
        return
    saving, slowdown = 1 - best.energy_j / baseline.energy_j, best.duration_s / baseline.duration_s - 1
    yield f"Best {limit}: {label(best.setting)}, with {saving:.1%} less energy and {slowdown:+.1%} time."
    if search.saving_is_noise():
        yield "That saving is within the noise: repeats of one setting differ by as much."
    elif len(best.energies_j) == 1 and saving < USUAL_NOISE:
        yield "So small a saving may be noise. --repeat 3 would show."
    yield f"  {lock_line(best.setting)}"


def _spread(values: Sequence[float], decimals: int) -> str:
    return f" ({min(values):,.{decimals}f}-{max(values):,.{decimals}f})" if len(values) > 1 else ""


def _ticks(values: Sequence[float], unit: str, decimals: int) -> dict[float, str]:
    low, high = min(values), max(values)
    places = (low + (high - low) * step / (_TICKS - 1) for step in range(_TICKS))
    return {place: format_reading(place, unit, decimals) for place in places}


def _padded(values: Sequence[float]) -> tuple[float, float]:
    margin = (max(values) - min(values)) * _CHART_MARGIN
    return min(values) - margin, max(values) + margin
