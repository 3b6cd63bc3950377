"""Other hosts, each running `gputop status --json --watch` behind the system's `ssh`, or else nvidia-smi."""

import contextlib
import math
import selectors
import shutil
import sys
import time
from collections.abc import Iterator

from gputop.errors import GputopError, UsageError
from gputop.model import Snapshot
from gputop.selection import check_list, narrowed
from gputop.sources import FleetSource
from gputop.sources.ssh.host import Fallback, Host
from gputop.sources.ssh.names import expand_hosts
from gputop.sources.ssh.nvidia_smi import loop_command
from gputop.sources.ssh.reaper import Reaper

# The default interval grows with the fleet, which holds our cost level, until states would suffer.
_SNAPSHOTS_A_SECOND, _LONGEST_DEFAULT_INTERVAL_S = 8, 5
_QUICK_BATCH_S, _LONGEST_BATCH_S = 0.25, 1.0  # each batch costs its reader a redraw
_STARTS_PER_BATCH = 8  # a jump host turns away a crowd of logins
_SPARE_FILES = 256
_SHORTEST_DEFAULT_PAUSE_S = 2  # between rounds of nvidia-smi, which cost a host far more than gputop's
_KEEP_ALIVE = ("-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3")

# Host keys, identities and the route stay as the user's configuration has them.
_OPTIONS = (
    "-T",
    "-x",
    *("-o", "BatchMode=yes"),
    *("-o", "ControlMaster=no"),  # use a shared connection that is there, but leave none behind
    *("-o", "ClearAllForwardings=yes"),
    *("-o", "RemoteCommand=none"),
)


class SshSource(FleetSource):
    """A fleet read over SSH, once it is iterated. Each host comes each interval, if only with an error."""

    def __init__(
        self,
        hosts: str,
        *,
        remote_command: str | None = None,
        interval: float | None = None,
        gpus: str | None = None,
        gpm: bool = True,
        vendor: str | None = None,
    ) -> None:
        if sys.platform == "win32":  # it has no process groups, and cannot select on pipes
            raise GputopError("--ssh does not work on Windows. Run gputop in WSL, or use --prometheus.")
        if gpus is not None and "visible" in check_list(gpus):
            raise UsageError("--gpu visible means nothing on other hosts. Give numbers or UUIDs.")
        names = self.expected_hosts = tuple(expand_hosts(hosts))
        if remote_command is not None and not remote_command.strip():
            raise UsageError("--remote-command is empty. Give what starts gputop there, or leave it out.")
        ssh = shutil.which("ssh")
        if ssh is None:
            raise GputopError(
                "--ssh needs the `ssh` program, which is not on PATH. Install OpenSSH's client."
            )
        default = min(math.ceil(len(names) / _SNAPSHOTS_A_SECOND), _LONGEST_DEFAULT_INTERVAL_S)
        interval, pause = interval or default, interval or max(default, _SHORTEST_DEFAULT_PAUSE_S)
        remote = f"{remote_command or 'gputop'} status --json --watch --interval {interval:f}"
        remote = remote.rstrip("0").rstrip(".") + ("" if gpm else " --no-gpm")
        remote += f" --vendor {vendor}" if vendor else ""
        self._hosts = [
            Host(
                name,
                [ssh, *_OPTIONS, "--", name, remote],
                interval,
                Fallback([ssh, *_OPTIONS, *_KEEP_ALIVE, "--", name, loop_command(pause)], pause),
            )
            for name in names
        ]
        self._batch_s = min(interval / 2, _LONGEST_BATCH_S)
        self._gpus = gpus
        self._unreported = set(names)
        self._reaper = Reaper()

    def rounds(self) -> Iterator[list[Snapshot]]:
        _allow_open_files(2 * len(self._hosts) + _SPARE_FILES)
        with selectors.DefaultSelector() as selector:
            try:
                while not self._reaper.closed:
                    if (batch := self._gather(selector)) and not self._reaper.closed:
                        self._unreported.difference_update(snapshot.host for snapshot in batch)
                        yield batch
            finally:
                self.close()
                for host in self._hosts:
                    host.disconnect()

    def all_reported(self) -> bool:
        return not self._unreported

    def close(self) -> None:
        self._reaper.close()

    def _gather(self, selector: selectors.BaseSelector) -> list[Snapshot]:
        now = time.monotonic()
        waiting = [host for host in self._hosts if host.connect_at <= now]
        waiting.sort(key=lambda host: host.connect_at)  # or hosts that keep failing would starve the rest
        for host in waiting[:_STARTS_PER_BATCH]:
            host.connect(selector, self._reaper)
        end = now + (_QUICK_BATCH_S if waiting or self._unreported else self._batch_s)
        while now < end and not self._reaper.closed:
            # The last pass reads after `now` was taken: it may be we who were stopped, and not the host.
            now = time.monotonic()
            for key, _ in selector.select(max(0, end - now)):
                key.data()
        return [narrowed(snapshot, self._gpus) for host in self._hosts for snapshot in host.collect(now)]


def _allow_open_files(number: int) -> None:
    import resource  # Windows has none

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < number:
        with contextlib.suppress(ValueError, OSError):  # then the hosts that do not fit say so
            resource.setrlimit(resource.RLIMIT_NOFILE, (number if hard < 0 else min(number, hard), hard))
