"""Why a process's stack could not be read, and what the user can do about it."""

import os
import posixpath
from collections.abc import Sequence

from gputop.analysis.account import Obstacle
from gputop.formatting.processes import name_processes
from gputop.jobs.py_spy import PySpy
from gputop.loading.extras import how_to_install
from gputop.model import Process
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.identity import JobMember
from gputop.sources.local.proc.programs import Role

_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
ANCESTORS_ONLY, _ROOT_ONLY, _NOBODY = 1, 2, 3


def ptrace_scope() -> int:
    """Whom the kernel lets read a process of the same user. 0, as without Yama, is anyone."""
    try:
        with open(_SCOPE, "rb") as file:
            return int(file.read())
    except OSError:
        return 0


def may_be_python(member: JobMember) -> bool:
    """A Python process that has renamed itself is known by its program, or by the name that it took."""
    program = posixpath.basename(procfs.link(member.process.pid, "exe") or "")
    is_renamed = member.role in (Role.LOADER, Role.SERVER_WORKER, Role.TASK)
    return member.python or is_renamed or program.startswith("python")


def find_obstacle(unread: Sequence[JobMember], spy: PySpy, complaint: str | None) -> Obstacle | None:
    """`unread` are the job's main processes from which there are no samples."""
    if not unread:
        return None
    living = [one for one in unread if procfs.stat_if_alive(one.process.pid, one.process.start_time)]
    if not living:
        return Obstacle(f"{_name(unread)} ended meanwhile. The job's own output may say why.")
    pythons = [member for member in living if may_be_python(member)]
    if not pythons:
        pid = living[0].process.pid
        return Obstacle(f"PID {pid} is not a Python program. `gdb -p {pid}` shows its stack, but pauses it.")
    if spy.program is None:
        return Obstacle(f"stacks need py-spy. {how_to_install('stacks')}")
    if ptrace_scope() == _NOBODY:
        return Obstacle("kernel.yama.ptrace_scope is 3, so nobody may read stacks until the next boot.")
    if not (spy.sudo or spy.is_ancestor) and (barred := [one for one in pythons if _is_barred(one.process)]):
        return _no_permission(barred[0].process)
    said = f": {complaint}" if complaint else ""
    command = f"{'sudo ' if spy.sudo else ''}{spy.program} dump --nonblocking --pid {pythons[0].process.pid}"
    return Obstacle(f"py-spy read no stack from {_name(pythons)}{said}. For the cause, run: {command}")


def _name(members: Sequence[JobMember]) -> str:
    return name_processes([member.process for member in members])


def _is_barred(process: Process) -> bool:
    """Whether py-spy would be refused.

    Opening its memory takes the permission that py-spy needs. Nothing is read.
    """
    try:
        os.close(os.open(f"/proc/{process.pid}/mem", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return ptrace_scope() == ANCESTORS_ONLY and os.geteuid() != 0  # we are an ancestor, and py-spy is not


def _no_permission(process: Process) -> Obstacle:
    if os.geteuid() == 0:
        return Obstacle("stacks need CAP_SYS_PTRACE. Start the container with --cap-add SYS_PTRACE.")
    _, uid = procfs.leader_and_uid(process.pid) or (None, None)
    cause = "this is another user's job" if uid != os.getuid() else "the system does not let you read it"
    if uid == os.getuid() and (scope := ptrace_scope()) in (ANCESTORS_ONLY, _ROOT_ONLY):
        cause = f"kernel.yama.ptrace_scope is {scope}"
    return Obstacle(f"stacks need root, since {cause}. Run: gputop why {process.pid} --sudo", True)
