import contextlib
import datetime
import gzip
import re

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gputop import GputopError
from gputop.model import Gpu, quantities
from tests.logs.tables import LAYOUTS, loop
from tests.logs.test_forms import CLEAN, NOTED, QUIET
from tests.logs.test_processes import APPS, PMON

COLUMNS = {
    "utilization": ("utilization.gpu", "%", st.integers(0, 100)),
    "memory_used_mib": ("memory.used", "MiB", st.integers(0, 200_000)),
    "power_w": ("power.draw", "W", st.integers(100, 150_000).map(lambda n: n / 100)),  # less is false
    "clock_mhz": ("clocks.current.sm", "MHz", st.integers(0, 3000)),
}
TIME_FORMS = ("%Y/%m/%d %H:%M:%S.000", "%Y-%m-%dT%H:%M:%S+00:00", "%d.%m.%Y %H:%M:%S", "%d %b %Y %I:%M:%S %p")
NOISE = ("", "  ", "Failed to initialize NVML: Unknown Error")


@st.composite
def logs(draw):
    """A log in some form, its rows' values, and their times."""
    fields = draw(st.lists(st.sampled_from(sorted(COLUMNS)), min_size=1, unique=True))
    order = draw(st.permutations(["timestamp", "index", *fields]))
    separator, units = draw(st.sampled_from([", ", ",", ";", "\t"])), draw(st.booleans())
    mark = draw(st.sampled_from(".,")) if separator == ";" else "."
    start = datetime.datetime.fromtimestamp(draw(st.integers(10**9, 2 * 10**9)), datetime.timezone.utc)
    step, form = draw(st.sampled_from([1, 5, 3600])), draw(st.sampled_from(TIME_FORMS))
    indexes = sorted(draw(st.sets(st.integers(0, 9), min_size=1, max_size=3)))

    def cell(field, value):
        if value is None:
            return "[N/A]"
        number = f"{value:.2f}".replace(".", mark) if field == "power_w" else str(value)
        return number + f" {COLUMNS[field][1]}" * units

    header = separator.join("{} [{}]".format(*COLUMNS[name]) if name in COLUMNS else name for name in order)
    lines, rows = [header], []
    for tick in range(draw(st.integers(1, 6))):
        moment = start + datetime.timedelta(seconds=tick * step)
        for index in indexes:
            values = {field: draw(st.none() | COLUMNS[field][2]) for field in fields}
            cells = {field: cell(field, value) for field, value in values.items()}
            cells |= {"timestamp": moment.strftime(form), "index": str(index)}
            lines.append(separator.join(cells[name] for name in order))
            lines += draw(st.lists(st.sampled_from([header, *NOISE]), max_size=1))
            rows.append(values | {"index": index, "sampled_at": moment.timestamp()})
    line_end, encoding = draw(st.sampled_from(["\n", "\r\n"])), draw(st.sampled_from(["utf-8", "utf-16"]))
    content = (line_end.join(lines) + line_end).encode(encoding)
    return gzip.compress(content) if draw(st.booleans()) else content, rows, lines.count(NOISE[-1])


@settings(max_examples=80)
@given(logs())
def test_every_value_comes_back_and_every_skipped_row_is_counted(read, log):
    content, rows, errors = log
    assume(any(row.get(field) is not None for row in rows for field in COLUMNS))
    result = read(content)
    for field in rows[0]:
        assert result.column(field) == [row[field] for row in rows]
    assert f"Skipped {errors} row" in result.notes if errors else not result.notes


def test_a_log_cut_anywhere_gives_no_value_that_it_did_not_hold(read):
    whole = read(CLEAN).column("power_w")
    for length in range(len(CLEAN) - 150, len(CLEAN)):
        values = read(CLEAN[:length]).column("power_w")
        assert values == whole[: len(values)] and len(values) >= CLEAN[:length].count("\n") - 1


FORMS = [text for text in (*QUIET.values(), *(text for text, _ in NOTED.values())) if isinstance(text, str)]
FORMS += [APPS, PMON, *(re.sub(r"([-= ])\1\1+", r"\1\1", loop(layout)) for layout in LAYOUTS)] * 5
DAMAGE = st.sampled_from([*'\n\r\0",;\t#-:/.09e[%²٣', "9" * 30, "index", "\x1b[2J"]) | st.text(max_size=3)


@settings(max_examples=200)
@given(
    st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 9), DAMAGE), max_size=6)
)
def test_damage_gives_possible_readings_or_a_message(read, text, edits):
    for position, length, insert in edits:
        text = text[:position] + insert + text[position + length :]
    with contextlib.suppress(GputopError):
        result = read(text)
        for field, quantity in quantities(Gpu).items():
            assert all(value is None or quantity.allows(value) for value in result.column(field))
        clock = [snapshot.monotonic_s for snapshot in result.snapshots]
        assert clock == sorted(clock) and result.notes.isprintable()
