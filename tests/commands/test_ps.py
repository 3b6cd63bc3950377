"""gputop ps."""

import json
import re

from gputop.analysis.jobs import jobs
from gputop.commands import main
from gputop.model import Gpu, Process
from gputop.output.process_text import member_name
from tests.helpers import gputop
from tests.rig.machine import UNKNOWN


def test_the_tree_has_a_row_for_each_job_with_its_totals(capsys):
    assert main(["ps", "--demo", "--tree", "--user", "ml"]) == 0
    heading, job, _, rank, *others = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"GPU +PID +USER +JOB +RANK +MiB +SM +CPU +CPU\+ +TIME +COMMAND", heading)
    assert re.match(r"0-1 +– +ml .* 117070 .* torchrun pretrain.py", job)
    assert re.match(r"1,0 +20038 .* 1 +58670 .*└ pretrain.py .*\+8 loaders, stray on GPU 0: 520 MiB", rank)
    assert len(others) == 2


def test_a_multiprocessing_worker_goes_by_its_program():
    code = "python -B -c from multiprocessing.spawn import spawn_main; spawn_main(pipe_handle=12)"
    workers = tuple(Process(pid, command=code, label="sweep.py", job_key="1") for pid in (2, 3))
    (job,) = jobs([Gpu(0, processes=workers)])
    assert member_name(workers[1], job) == "sweep.py worker"


def test_the_flat_list_says_what_is_stopped_or_stray(capsys):
    main(["ps", "--demo", "--gpu", "0,1,5"])
    text = capsys.readouterr().out
    assert re.search(r"0 +20038 .* 520 .*\(stray from GPU 1\)", text)
    assert "explore.py  (stopped)" in text and "notebook attn_maps.ipynb" in text and "vllm" not in text


def test_json_is_one_line_and_a_list_that_cannot_be_read_is_not_an_empty_one(machine):
    rig = machine("h100", "h100")
    rig.process(0, pid := rig.spawn("vllm serve a/phi --port 81", RANK="2"), 700)
    rig.fault(1, "nvmlDeviceGetComputeRunningProcesses", UNKNOWN)
    result = gputop(rig, "ps", "--json")
    (line,) = result.stdout.splitlines()
    answer = json.loads(line)
    (process,) = answer["processes"]
    assert {"version", "host", "time"} <= answer.keys() and answer["unlisted_gpus"] == [1]
    expected = {"gpu_index": 0, "pid": pid, "label": "vllm phi :81", "rank": 2, "status": "sleeping"}
    assert process.items() >= (expected | {"cpu_percent": 0, "memory_mib": 700}).items()
    assert result.returncode == 0 and "GPU 1 of" in result.stderr
