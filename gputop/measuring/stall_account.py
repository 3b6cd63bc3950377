"""The account that `run --stall-timeout` gives of a command before it ends it."""

import os
from collections.abc import Callable, Sequence

from gputop.analysis.account import Account
from gputop.errors import GputopError
from gputop.formatting.crash import crash_report
from gputop.formatting.terminal import say, stderr_width
from gputop.jobs.inspection import Inspection
from gputop.jobs.keeper import AncestorPySpy
from gputop.jobs.launch import Spawner, spawn_directly
from gputop.jobs.obstacles import ANCESTORS_ONLY, ptrace_scope
from gputop.jobs.py_spy import PySpy, find_py_spy
from gputop.model import Gpu
from gputop.output.account import account_text

_ONLY_ROOT = "stacks need root here. Next time, run `gputop why --sudo` before the timeout."


class StallExplainer:
    """Start the command with `spawn`, so that its stacks can be read wherever the system allows that."""

    def __init__(self) -> None:
        self._spy = PySpy()
        self.spawn: Spawner = spawn_directly
        if ptrace_scope() == ANCESTORS_ONLY and os.geteuid() != 0 and find_py_spy():
            self._spy = ancestor = AncestorPySpy()
            self.spawn = ancestor.spawn

    def explain(self, pid: int, gpus: Sequence[Gpu], warn: Callable[[str], None]) -> Account | None:
        """Prints the account, and returns it. No failure here may keep the command from being ended."""
        try:
            account = Inspection(pid, gpus, self._spy, briefly=True).result()
            if account.observation.sudo_would_help:  # the PID in the usual remedy is about to end
                account = account.with_obstacle(_ONLY_ROOT)
            say(f"\n{account_text(account, stderr_width())}\n")
        except Exception as error:
            warn(f"cannot say why: {error if isinstance(error, GputopError) else crash_report(error)}")
            return None
        return account
