"""The quantities that are drawn against time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop.analysis.history import History
from gputop.formatting.units import format_reading
from gputop.model import Gpu, quantities
from gputop.ui import theme
from gputop.ui.widgets.graphs import Curve, sparkline


class Trace(NamedTuple):
    """A quantity that the history keeps, and how it is charted."""

    quantity: str
    name: str
    pen: str
    full_scale: Callable[[Gpu], float | None] = lambda _: None
    filled: bool = False  # in a chart, the area beneath it is shaded

    @property
    def unit(self) -> str:
        return quantities(Gpu)[self.quantity].unit

    def reading(self, value: float | None) -> str:
        if value is not None and (self.unit == "MiB" or (self.unit == "MiB/s" and value >= 1000)):
            return format_reading(value / 1024, self.unit.replace("M", "G"), 1)
        return format_reading(value, self.unit)

    def now(self, gpu: Gpu) -> str:
        return self.reading(getattr(gpu, self.quantity))


UTILISATION = Trace("utilization", "util", theme.ACTIVITY, lambda _: 100, filled=True)
SM_ACTIVITY = Trace("sm_activity", "SM", "cyan", lambda _: 100)
MEMORY = Trace("memory_used_mib", "memory", theme.MEMORY, lambda gpu: gpu.memory_total_mib)
POWER = Trace("power_w", "power", theme.POWER, lambda gpu: gpu.power_limit_w)
TEMPERATURE = Trace("temperature_c", "temp", "red", lambda _: 100)
CLOCK = Trace("clock_mhz", "clock", "magenta", lambda gpu: gpu.clock_max_mhz)
PCIE = (Trace("pcie_rx_mib_s", "in", "cyan"), Trace("pcie_tx_mib_s", "out", "magenta"))
NVLINK = (Trace("nvlink_rx_mib_s", "in", "cyan"), Trace("nvlink_tx_mib_s", "out", "magenta"))


class HistoryWindow(NamedTuple):
    """The stretch of history that is on screen."""

    history: History
    span_s: float

    def read(self, gpu: Gpu, trace: Trace, columns: int) -> tuple[list[float | None], float | None]:
        """The values, and the top of their scale. With no limit known, that is their peak, rounded up."""
        values = self.history.series(gpu, trace.quantity, self.span_s, columns)
        top = trace.full_scale(gpu)
        if not top and (known := [value for value in values if value is not None]):
            top = 1 << max(int(max(known)), 1).bit_length()
        return values, top

    def curve(self, gpu: Gpu, trace: Trace, width: int, mark: str | None) -> Curve:
        return Curve(*self.read(gpu, trace, 2 * width), trace.pen, mark, trace.filled)

    def sparkline(self, gpu: Gpu, trace: Trace, width: int) -> str:
        return sparkline(*self.read(gpu, trace, width))

    def reported(self, gpu: Gpu, traces: Sequence[Trace]) -> list[Trace]:
        """Those that have something to show."""
        return [
            trace
            for trace in traces
            if getattr(gpu, trace.quantity) is not None
            or any(value is not None for value in self.history.series(gpu, trace.quantity, self.span_s, 4))
        ]
