"""A summary's warnings about its readings: why not to trust a figure."""

from collections import Counter
from collections.abc import Iterator

from gputop.analysis.cross_checks import DROPS
from gputop.analysis.energy import Energy, EnergyUsed
from gputop.formatting.text import count
from gputop.formatting.units import format_energy

_ENERGY_COVERAGE = 0.97
_ENERGY_ERROR = 0.05
_EDGE_S = 0.15  # the counter's last jump
# The readings that a summary's figures rest on, in words. Energy can do with the counter or with power.
READINGS = {
    "utilization": "utilisation",
    "sm_activity": "SM activity",
    "memory_used_mib": "memory",
    "power_w": "power",
    "energy_j": "energy",
    "temperature_c": "temperature",
    "clock_mhz": "the clock",
    "throttle_reasons": "throttle reasons",
}


def are_many(unread: int, samples: int) -> bool:
    """Whether so many samples lacked a reading that its figures cannot be relied on. One never is."""
    return unread > max(1, min(max(2, samples / 10), samples / 2))


class ReadingCounts:
    """How many of one GPU's samples lacked a reading, or lost one that could not be true."""

    __slots__ = ("dropped", "empty", "listed", "samples", "unread")

    def __init__(self) -> None:
        self.samples = self.empty = self.listed = 0
        self.dropped: Counter[str] = Counter()
        self.unread = dict.fromkeys(READINGS, 0)

    def warnings(self, *, is_live: bool) -> Iterator[str]:
        """A log may have no lists of processes at all, but a measurement that `is_live` should."""
        samples = count(self.samples, "sample")
        for key, number in self.dropped.items():
            if key in DROPS:  # a recording by a newer release may have others
                reading, why = DROPS[key]
                yield f"{reading} is left out of {number:,} of {samples}, in which it was {why}."
        if 0 < self.empty < self.samples and self.empty * 10 > self.samples:
            yield f"{self.empty:,} of {samples} had neither power nor utilisation, so the means may be out."
        explained = self.empty + self.dropped.total()
        for name, unread in self.unread.items():
            if unread < self.samples and are_many(unread - explained, self.samples):
                yield f"{unread:,} of {samples} had no reading of {READINGS[name]}, so a figure may be out."
        if (self.listed or is_live) and (unlisted := self.samples - self.listed) * 10 > self.samples:
            yield (
                f"The driver's list of processes was missing or incomplete in {unlisted:,} of {samples}, "
                "so a process or its peak may be missing."
            )


def energy_warnings(
    energy: Energy, used: EnergyUsed, watched_s: float, doubtful_share: float, *, use_counter: bool
) -> Iterator[str]:
    """Why not to trust `used`, which should cover `watched_s`. `doubtful_share` is that of PowerTotals."""
    source = "the counter" if used.method == "counter" else "the power samples"
    if use_counter:
        if energy.dropped:
            yield (
                f"The energy counter gave {count(energy.dropped, 'reading')} that cannot be true, or it was "
                f"restarted. The energy is from {'the rest' if used.method == 'counter' else source}."
            )
        elif energy.counter_is_stuck():
            yield f"The energy counter never moved. The energy is from {source}."
        if energy.counter_is_too_fast():
            yield f"The energy counter gave more than the card can draw. The energy is from {source}."
        elif (share := energy.counter_share()) is not None:
            yield (
                f"The energy counter gave {share:.0%} of what the power samples add up to, so one of them is "
                f"wrong. The energy is from {source}."
            )
    if used.seconds < _ENERGY_COVERAGE * watched_s - _EDGE_S:
        yield f"The energy covers only {used.seconds:,.1f} s of {watched_s:,.1f} s, so it is too low."
    error_j = energy.sampling_error_j() + doubtful_share * used.joules
    if used.method == "samples" and error_j > _ENERGY_ERROR * used.joules:
        yield f"The power swung between samples, so the energy may be out by {format_energy(error_j)}."
