"""plotext charts against time, for the detail screens."""

import functools

from gputop.formatting.units import format_time
from gputop.output.charts import Series, colour_runs, line_chart
from gputop.ui import theme
from gputop.ui.lines import Line


@functools.lru_cache(maxsize=12)  # one takes 10 ms
def time_chart(
    points: tuple[tuple[float, float | None], ...],
    span_s: float,
    top: float,
    colour: str,
    width: int,
    height: int,
) -> list[Line]:
    """Points are seconds ago, oldest first, and a value from 0 to `top`."""
    if width < 12 or height < 4:  # plotext fails where the scale leaves it no room
        return []
    chart = line_chart(
        [Series([-age for age, _ in points], [value for _, value in points], colour)],
        width,
        height,
        x_range=(-span_s, 0),
        y_range=(0, top),
        x_ticks={-span_s: f"-{format_time(span_s)}", 0: "now"},
        y_ticks={value: f"{value:5.{0 if top >= 20 else 1}f}" for value in (0, top / 2, top)},
        colour=True,
    )
    return [[(text, name or theme.FAINT) for text, name in colour_runs(line)] for line in chart]


def odd_inside(height: int) -> int:
    """An even height leaves an odd number of rows inside the frame, so the middle tick has its own."""
    return height - height % 2
