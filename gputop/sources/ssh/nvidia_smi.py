"""Reads a host that has no gputop: a shell loop runs its own nvidia-smi and ps, and we read their output."""

import calendar
import email.utils
import re
import time
from typing import Any

from gputop.formatting.text import clean
from gputop.model import ErrorKind, Gpu, Process, Snapshot, changed, quantities
from gputop.sources.logs import first_snapshot
from gputop.sources.logs.csv_log import CsvLog
from gputop.sources.logs.smi_table import SmiTableLog

# One field that a driver does not know fails the whole query, so these are all as old as driver 390.
# If it fails anyway, the plain table still gives the main readings.
_QUERY = (
    "index,uuid,name,utilization.gpu,utilization.memory,memory.used,memory.total,memory.free,power.draw,"
    "enforced.power.limit,temperature.gpu,fan.speed,pstate,clocks.sm,clocks.max.sm,clocks.mem,"
    "clocks_throttle_reasons.active,pcie.link.gen.current,pcie.link.width.current,"
    "ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total"
)
# The login shell, which may be csh or fish, must pass this on inside single quotes: so it is one line, with
# no single quote, backslash or exclamation mark. Every line that it prints is tagged, so that a process's
# name cannot pass for anything else. It ends at the first `echo` after the connection has closed.
_LOOP = (
    "command -v nvidia-smi >/dev/null || exit 127; export LC_ALL=C TZ=UTC; "
    'limit=; command -v timeout >/dev/null && limit="timeout 60"; '
    'tag() { cut -c 1-4200 | sed "s/^/gputop-$1 /"; }; '
    'clock() { up=; read -r up rest </proc/uptime; echo "gputop-$1 $up"; }; '
    "echo; while clock begin 2>/dev/null; do "
    f"$limit nvidia-smi --query-gpu={_QUERY} --format=csv 2>&1 | tag query; "
    'table=$($limit nvidia-smi 2>&1); printf "%s" "$table" | tag table; '
    'pids=$(printf "%s" "$table" | grep -oE " [0-9]+ +[CGMO+]+ " | tr -d "CGMO+"); '
    "LC_ALL=C.UTF-8 ps -ww -o pid= -o lstart= -o rss= -o user:64= -o args= "  # in C, é would be ??
    '-p "$(echo $pids)" 2>/dev/null | tag ps; '
    "clock end 2>/dev/null; sleep SECONDS; done"
)
_TAGGED = re.compile(r"gputop-(begin|query|table|ps|end) (.*)")
_PS = re.compile(r"\s*(\d{1,9}) +(\w+ \w+ +\d\d? \d\d:\d\d:\d\d \d{4}) +(\d{1,11}) (\S+) +(.*)", re.ASCII)
_UPTIME = re.compile(r"\d{1,10}\.\d+", re.ASCII)
_LONGEST_ROUND = 8 * 2**20
_FROM_THE_QUERY = (*quantities(Gpu), "uuid", "name", "throttle_reasons")


def loop_command(interval: float) -> str:
    return f"exec sh -c '{_LOOP.replace('SECONDS', f'{interval:f}'.rstrip('0').rstrip('.'))}'"


class SmiOutput:
    """What one connection's loop has printed of its current round."""

    def __init__(self, interval: float) -> None:
        self.has_begun = False
        self.round_s = (
            interval  # from one snapshot to the next: the pause, and the time that nvidia-smi takes
        )
        self._interval = interval
        self._lines: dict[str, list[str]] = {}
        self._size = 0
        self._uuids: dict[int, str | None] = {}  # a lost GPU no longer gives its own

    def take(self, line: str) -> bool:
        """Whether the line is the loop's. Those beyond the limit of a round are not."""
        match = _TAGGED.fullmatch(line)
        self._size += len(line)
        if not match or self._size > _LONGEST_ROUND:
            return False
        self._lines.setdefault(match[1], []).append(match[2])
        self.has_begun = True
        return True

    def finished_round(self) -> Snapshot | None:
        if "end" not in self._lines:
            return None
        lines, self._lines, self._size = self._lines, {}, 0
        began, ended = (_uptime(lines.get(tag, [""])[0]) for tag in ("begin", "end"))
        self.round_s = self._interval + min(max(ended - began, 0), 120)
        bare = Snapshot("", time.time(), ended, self.round_s, read_by="nvidia-smi")
        table = first_snapshot(SmiTableLog, lines.get("table", ()))
        query = first_snapshot(CsvLog, lines.get("query", ()))
        shown, asked = ({gpu.index: gpu for gpu in one.gpus} if one else {} for one in (table, query))
        if not (shown or asked):
            said = next(filter(str.strip, lines.get("table", ())), None)
            error = (
                f"nvidia-smi there says: {clean(said, 200)}" if said else "nvidia-smi there printed nothing"
            )
            return changed(bare, error=error, error_kind=ErrorKind.DOWN)
        owners = dict(filter(None, map(_owner, lines.get("ps", ()))))
        gpus = [_merged(shown.get(index), asked.get(index), owners) for index in sorted(shown | asked)]
        self._uuids = {gpu.index: gpu.uuid or self._uuids.get(gpu.index) for gpu in gpus}
        return changed(
            bare,
            driver=table and table.driver,
            cuda=table and table.cuda,
            gpus=tuple(changed(gpu, uuid=self._uuids[gpu.index], sampled_at=bare.time) for gpu in gpus),
        )


def _merged(shown: Gpu | None, asked: Gpu | None, owners: dict[int, dict[str, Any]]) -> Gpu:
    """One GPU from the table, which has its processes, and the query, which has more and finer readings."""
    both = [gpu for gpu in (shown, asked) if gpu]
    if failed := next((gpu for gpu in both if gpu.error), None):
        return failed
    finer = {field: value for field in _FROM_THE_QUERY if (value := getattr(both[-1], field)) is not None}
    processes = [changed(one, **owners.get(one.pid, {})) for one in both[0].processes]
    return changed(both[0], **finer, processes=tuple(processes))


def _owner(line: str) -> tuple[int, dict[str, Any]] | None:
    """A PID and fields of its Process, from a line of ps."""
    if not (match := _PS.fullmatch(line)) or not (started := email.utils.parsedate(match[2])):
        return None
    return int(match[1]), {
        "start_time": float(calendar.timegm(started)),
        "ram_mib": min(int(match[3]) / 1024, quantities(Process)["ram_mib"].high),
        "user": clean(match[4], 64),
        "command": clean(match[5]),
    }


def _uptime(text: str) -> float:
    """The host's clock, or ours where it has no /proc."""
    return float(text) if _UPTIME.fullmatch(text) else time.monotonic()
