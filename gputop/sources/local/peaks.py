"""The most memory in use between two snapshots."""

import threading

from gputop.sources.local.process_lists import Listing, larger


class Peaks:
    """Filled by a GPU's thread, and emptied by each snapshot."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used_mib: float | None = None
        self._processes: Listing = {}

    def add(self, used_mib: float | None, listing: Listing) -> None:
        with self._lock:
            self._used_mib = larger(self._used_mib, used_mib)
            for key, (kind, mib) in listing.items():
                self._processes[key] = (kind, larger(mib, self._processes.get(key, (kind, None))[1]))

    def take(self) -> tuple[float | None, Listing]:
        with self._lock:
            taken = self._used_mib, self._processes
            self._used_mib, self._processes = None, {}
        return taken
