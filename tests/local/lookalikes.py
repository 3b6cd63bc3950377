"""Made-up process trees, as /proc would give them."""

import itertools
import shlex

from gputop.sources.local.proc.grouping import job_evidence, job_keys
from gputop.sources.local.proc.nodes import ProcessNode
from gputop.sources.local.proc.procfs import Stat
from gputop.sources.local.proc.programs import recognise

_PIDS = itertools.count(5_000_000)  # above any real one


def node(command, parent=None, *, uid=1000, cgroup="0::/", name="python", renamed=False, hidden=False, **env):
    """It inherits its parent's variables. `hidden` is another user's process, whose variables are unknown."""
    pid = next(_PIDS)
    inherited = (parent and parent.environment) or {}
    environment = None if hidden else inherited | {k.encode(): str(v).encode() for k, v in env.items()}
    stat = Stat(name.encode(), float(pid), 0, 0, parent.pid if parent else 0, False, False, "sleeping", 0)
    program = recognise(shlex.split(command), name)
    return ProcessNode(pid, stat, uid, command, program, cgroup.encode(), environment, renamed, parent)


def chain(*commands, **options):
    """The last of these commands, each started by the one before. The options are for all of them."""
    parent = None
    for command in commands:
        parent = node(command, parent, renamed="::" in command, **options)
    return parent


def grouped(*nodes):
    """For processes that are all on GPUs, a letter for each one's job: `aab`."""
    evidence = {one.pid: job_evidence(one) for one in nodes}
    keys = list(job_keys(evidence, evidence).values())
    return "".join(chr(ord("a") + list(dict.fromkeys(keys)).index(key)) for key in keys)
