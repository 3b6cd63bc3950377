"""The order of the process table's rows, and what is left of a command in a narrow one."""

import pytest

from gputop.model import Gpu, Process
from gputop.ui.lines import clip_words, text_width
from gputop.ui.process_list import ProcessList, fitted_name


@pytest.mark.parametrize("tree", [False, True])
def test_rows_that_tie_stay_put_when_the_driver_reorders_them(tree):
    listed = ProcessList()
    listed.tree = tree
    for pids in ((1, 2, 3), (3, 1, 2)):
        gpu = Gpu(0, processes=tuple(Process(pid, memory_mib=500) for pid in pids))
        listed.update([gpu], None, lambda entry: entry.process.memory_mib, descending=True)
        assert [entry.process.pid for entry in listed.entries] == [1, 2, 3]


def test_a_command_loses_whole_words_and_keeps_its_script():
    command = "python -u finetune.py --lora --seed 19"
    assert [fitted_name(command, width) for width in (11, 15, 22, 36)] == [
        "finetune.py",
        "finetune.py …19",
        "finetune.py …--seed 19",
        "python …finetune.py --lora --seed 19",
    ]
    assert fitted_name("python -m sglang.launch_server --port 80", 24) == "sglang.launch_server …80"
    assert fitted_name("python -m cProfile -o out train.py --lr 0.1", 22) == "train.py --lr 0.1"
    assert "Llama-3.1-70" in fitted_name("vllm Llama-3.1-70B-Instruct :8000", 28)
    assert clip_words("  stray on GPU 0: 520 MiB", 19) == "  stray on GPU 0…"
    for name in (command, "训练 --名字 训练训练训练训练训练训练", "x" * 50, "a " + "b" * 50):
        assert all(text_width(fitted_name(name, width)) <= width for width in range(1, 50))
