"""`gputop ps --ssh`."""

import json
import re

from gputop.model import Process, changed
from tests.helpers import gputop
from tests.ssh.stand_in import gpu

RANK = Process(7, 1.0, "ana", "python train.py", memory_mib=100, job_key="k", label="torchrun train.py")


def test_each_hosts_jobs_are_listed_and_one_that_does_not_answer_is_named(ssh):
    for name in ("n1", "n2"):
        ssh.node(name, *(changed(gpu(n), processes=(changed(RANK, pid=7 + n, rank=n),)) for n in range(2)))
    result = gputop(None, "ps", "--tree", "--ssh", "n[1-3]")
    assert re.findall(r"(?m)^(n\d) +0-1 +– +ana +– +200 .* torchrun train.py", result.stdout) == ["n1", "n2"]
    assert result.returncode == 0 and "n3 cannot be read" in result.stderr

    (line,) = gputop(None, "ps", "--json", "--gpu", "1", "--ssh", "n2").stdout.splitlines()
    (process,) = json.loads(line)["processes"]
    assert process.items() >= {"gpu_index": 1, "rank": 1, "job_key": "k", "label": RANK.label}.items()
    assert gputop(None, "ps", "--ssh", "n3").returncode == 1
