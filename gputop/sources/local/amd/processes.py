"""One card's processes, from DRM's clients and ROCm's accounts, with nothing counted twice."""

from typing import NamedTuple

from gputop.sources.local.amd import kfd
from gputop.sources.local.amd.cards import AmdCard
from gputop.sources.local.amd.fdinfo import DrmClient
from gputop.sources.local.amd.search import ProcessSearch
from gputop.sources.local.amd.sensors import MIB
from gputop.sources.local.backend import ListedProcess, Listing
from gputop.sources.local.proc import procfs

# Programs open every card just to ask what it is, and that takes a little memory.
_LEAST_BYTES = 4 * MIB


class _ClientWork(NamedTuple):
    """A client's last reading, and its share of the card's time since the one before."""

    client: DrmClient
    share: float | None


class CardProcesses:
    """Lists the processes of one card, and works out their shares of its time."""

    def __init__(self, card: AmdCard, gpu_ids: list[int], search: ProcessSearch) -> None:
        self._card, self._gpu_ids, self._search = card, gpu_ids, search
        self._in_namespace = procfs.in_pid_namespace()
        self._busy: dict[str, _ClientWork] = {}  # by client number

    def read(self) -> tuple[Listing, dict[int, int | None], bool]:
        """The processes, their shares, and whether that is all of them."""
        # In a container ROCm's PIDs would name bystanders. Its processes there have DRM clients too.
        rocm = {} if self._in_namespace else kfd.rocm_memory(self._gpu_ids)
        clients = self._clients(rocm)
        self._busy = {one.number: self._with_share(one) for own in clients.values() for one in own}
        listing: Listing = {}
        shares: dict[int, int | None] = {}
        for pid in sorted(clients.keys() | rocm.keys()):
            own = clients.get(pid, [])
            # DRM's figure takes in ROCm's buffers on some kernels, and leaves them out on others.
            held = max(rocm.get(pid, 0), sum(one.vram + one.gtt * self._card.integrated for one in own))
            draws, computes = any(one.graphics_ns for one in own), any(one.compute_ns for one in own)
            if not (rocm.get(pid) or draws or computes or held >= _LEAST_BYTES):
                continue
            uses_rocm = procfs.has_open(pid, ("/dev/kfd",)) if self._in_namespace else pid in rocm
            if uses_rocm:
                kind = "compute+graphics" if draws else "compute"
            else:
                kind = "compute" if computes and not draws else "graphics"
            listing[pid, None] = ListedProcess(kind, held / MIB)
            parts = [self._busy[one.number].share for one in own]
            is_known = not uses_rocm and None not in parts  # ROCm's work is in no engine's time
            shares[pid] = min(round(100 * sum(filter(None, parts))), 100) if is_known else None
        return listing, shares, self._search.is_complete() and kfd.is_readable() and not self._in_namespace

    def _clients(self, rocm: dict[int, int]) -> dict[int, list[DrmClient]]:
        """Each client once. One that a child inherited belongs to the process that was there first."""
        users = self._search.users.copy()
        owners: dict[str, tuple[int, DrmClient]] = {}
        for pid in sorted(
            users, key=lambda pid: (pid not in rocm, users[pid].is_broker, users[pid].start_time, pid)
        ):
            for client in users[pid].clients:
                if client.address == self._card.address:
                    owners.setdefault(client.number, (pid, client))
        clients: dict[int, list[DrmClient]] = {}
        for pid, client in owners.values():
            clients.setdefault(pid, []).append(client)
        return clients

    def _with_share(self, client: DrmClient) -> _ClientWork:
        if client.number not in self._busy:
            return _ClientWork(client, None)
        before, share = self._busy[client.number]
        if client.read_at <= before.read_at:
            return _ClientWork(before, share)
        # A counter may step back for a while.
        graphics, compute = (
            max(client.graphics_ns, before.graphics_ns),
            max(client.compute_ns, before.compute_ns),
        )
        busy_s = max(graphics - before.graphics_ns, compute - before.compute_ns) / 1e9
        reading = client._replace(graphics_ns=graphics, compute_ns=compute)
        return _ClientWork(reading, busy_s / (client.read_at - before.read_at))
