"""How fast clock requests return and take effect, and how soon a GPU is put back."""

import json
import statistics
import time

from tests.control.endings import ENDINGS, FOUND, owner_on
from tests.control.support import state
from tests.helpers import python
from tests.rig import ALL, Rig

_REQUESTS = """
    import json, time, gputop

    def timed(number):
        began = time.perf_counter()
        clocks.set_frequency(345 + 15 * (number % 100))
        return (time.perf_counter() - began) * 1e6

    with gputop.FrequencyController() as clocks:
        burst = [timed(number) for number in range(999)]
        clocks.set_frequency(1980)
        asked = time.time()
        clocks.wait()
        spaced = [time.sleep(0.02) or timed(number) for number in range(200)]
    print(json.dumps({"burst": burst, "spaced": spaced, "asked": asked}))
"""


def _rig(card: str) -> Rig:
    rig = Rig(card)
    rig.set(ALL, may_write=1)
    return rig


def _show(what: str, figure: float, target: float, unit: str) -> None:
    print(f"{what:58}{figure:8.1f} {unit:7}target {target:g}{'' if figure <= target else '  MISSED'}")


def requests() -> None:
    with _rig("h100") as rig:
        seen = json.loads(python(rig, _REQUESTS).stdout)
        writes, write_ms = rig.writes(), rig.get(ALL, "write_ms")
    last = next(number for number, write in enumerate(writes) if write.low == 1980)
    _show("set_frequency in a burst, median", statistics.median(seen["burst"]), 50, "µs")
    _show("set_frequency every 20 ms, median", statistics.median(seen["spaced"]), 50, "µs")
    _show("the last of 1,000 requests is in force after", last + 1, 3, "writes")
    _show("  and that long after it was made", (writes[last].at - seen["asked"]) * 1000, 3 * write_ms, "ms")


def endings() -> None:
    for name, end in ENDINGS.items():
        with _rig("rtx4090") as rig, owner_on(rig) as owner:
            began = time.monotonic()
            end(owner)
            while state(rig) != FOUND and time.monotonic() < began + 10:
                time.sleep(0.002)
            _show(f"three settings are back after: {name}", (time.monotonic() - began) * 1000, 1000, "ms")


if __name__ == "__main__":
    requests()
    endings()
