"""The witness: a program beside a user's command that reports each signal which it gets from Slurm.

    witness_process.py SIGNAL...

It starts with those signals blocked, prints a signal's number and its monotonic time, and ends with its
stdin. It reports a real-time signal whoever sent it. The kernel delivers that after the others, so its report
proves that none is waiting. It is run by path and imports nothing of gputop's, so that it starts quickly and
stays small.
"""

import os
import signal
import sys
import threading
import time


def may_be_slurm(pid: int, uid: int) -> bool:
    """Whether a signal's sender is the step's daemon. A container or hidepid hides which process it is."""
    try:
        with open(f"/proc/{pid}/comm", "rb") as name:
            return name.read().startswith(b"slurmstepd")
    except OSError:
        return pid == 0 or uid == 0


def _report(numbers: set[int]) -> None:
    while True:
        info = signal.sigwaitinfo(numbers)
        is_by_kill = info.si_code == 0  # SI_USER
        if info.si_signo >= signal.SIGRTMIN or (is_by_kill and may_be_slurm(info.si_pid, info.si_uid)):
            os.write(1, f"{info.si_signo} {time.monotonic()}\n".encode())


if __name__ == "__main__":
    threading.Thread(target=_report, args=(set(map(int, sys.argv[1:])),), daemon=True).start()
    os.read(0, 1)
