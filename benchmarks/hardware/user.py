"""Runs one `status` without privilege, which should see all that root sees of a load."""

import os
import pwd
import subprocess
import sys

from benchmarks.hardware.check import CannotRun, Check, Json


def read_unprivileged(check: Check) -> None:
    with check.under_load("matmul"):
        ours = check.gpu_in(check.status("status"))
        theirs = _as_nobody(check) if os.geteuid() == 0 else ours
    check.expect(theirs["state"] == "busy", f"an ordinary user sees the state {theirs['state']}")
    hidden = [key for key, value in ours.items() if value is not None and theirs[key] is None]
    check.expect(not hidden, f"figures hidden from them: {hidden}")
    memory = {process["pid"]: process["memory_mib"] for process in theirs["processes"]}
    same = memory.keys() == {process["pid"] for process in ours["processes"]}
    check.expect(same and any(memory.values()), f"processes and their MiB: {memory}")


def _as_nobody(check: Check) -> Json:
    nobody = pwd.getpwnam("nobody")
    identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}
    try:
        check.finish(
            "import.txt", [sys.executable, "-c", "import gputop.commands"], check.args.timeout, **identity
        )
    except (CannotRun, OSError, subprocess.SubprocessError) as error:
        raise CannotRun(
            f"the user nobody cannot run this Python or read gputop. Put both outside root's home. {error}"
        ) from None
    return check.gpu_in(check.status("nobody", **identity))
