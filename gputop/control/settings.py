"""What can be set on a GPU, and why a change can be refused."""

from dataclasses import dataclass

from gputop.errors import GputopError


@dataclass(frozen=True)
class Settings:
    """None leaves a setting as it is. The two clock bounds come together."""

    clock_min_mhz: int | None = None
    clock_max_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_limit_w: float | None = None


@dataclass(frozen=True)
class Capabilities:
    """What a card accepts. Clocks ascend. Where a setting is impossible, its `no_…` says why."""

    clocks_mhz: tuple[int, ...] = ()
    no_clock: str | None = None
    memory_clocks_mhz: tuple[int, ...] = ()
    no_memory_clock: str | None = None
    power_range_w: tuple[float, float] | None = None
    no_power_limit: str | None = None
    power_limit_w: float | None = None  # as set now
    persistence: bool | None = None


class Refusal(GputopError):
    """A change was not made. The message gives the reason and the remedy.

    `cause` is `permission` (sudo may help), `password`, `held`, `value`, `unsupported` or `failed`.
    """

    def __init__(self, message: str, cause: str = "failed") -> None:
        super().__init__(message)
        self.cause = cause
