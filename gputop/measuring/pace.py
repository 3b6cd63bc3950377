"""Says how often a measurement really read its GPUs, which a slow driver can make rarer than was meant."""

from collections.abc import Iterable

from gputop.sources.local.memory_watch import MemoryPace

MEMORY_INTERVAL_S = 0.05
_LATE_S = 0.2  # a mean interval that is out by less is not worth a warning
_LONG_WAIT_S = 0.3  # without a reading of the memory; worth a mention
_TOO_LONG_WAIT_S = 1.5  # worth a warning


def memory_note(paces: Iterable[MemoryPace]) -> str:
    """The sentence that ends a command's summary. It is for the GPU that was read least."""
    paces = list(paces)
    if not paces:
        return "It is not known how often memory was read; a spike can be missed."
    mean_s, longest_s = map(max, zip(*paces, strict=True))
    mean_s = max(mean_s, MEMORY_INTERVAL_S)  # readings for other ends add a few
    wait = f", with waits of up to {_brief(longest_s)}" if longest_s > max(_LONG_WAIT_S, 2 * mean_s) else ""
    return f"Memory was read every {_brief(mean_s)}{wait}; a shorter spike can be missed."


def memory_warning(pace: MemoryPace) -> str | None:
    if pace.mean_s > 2 * MEMORY_INTERVAL_S:
        return f"Memory was read only every {_brief(pace.mean_s)}, so its peak may be too low."
    if pace.longest_s > _TOO_LONG_WAIT_S:
        return f"Memory went unread for {_brief(pace.longest_s)}, so its peak may be too low."
    return None


def sampling_warning(step_s: float, interval_s: float) -> str | None:
    if step_s <= 1.25 * interval_s + _LATE_S:
        return None
    return (
        f"Samples came every {_brief(step_s)}, though {interval_s:g} s was asked for, "
        "so the times, the means and the energy are rough."
    )


def _brief(seconds: float) -> str:
    return f"{round(seconds * 100) * 10} ms" if seconds < 1 else f"{seconds:.1f} s"
