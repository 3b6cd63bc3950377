"""Completion in each real shell, and the short flags."""

import json
import os
import shutil

import pytest

from gputop.commands import main
from tests.rig import GPUTOP, Terminal

SHELLS = {
    "bash": (["bash", "--norc"], 'eval "$(gputop completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload compinit; compinit -uD; eval "$(gputop completion zsh)"'),
    "fish": (["fish", "--no-config"], "gputop completion fish | source"),
}


@pytest.mark.system
@pytest.mark.parametrize("shell", SHELLS)
def test_commands_flags_choices_and_files_complete(shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.chdir(tmp_path)
    tmp_path.joinpath("night.db").touch()
    command, setup = SHELLS[shell]
    env = os.environ | {"HOME": str(tmp_path), "PATH": f"{os.path.dirname(GPUTOP)}:{os.environ['PATH']}"}
    with Terminal(command, env) as terminal:
        terminal.type(f"{setup}; echo re''ady\r")
        terminal.see("ready")
        for keys, result in [
            ("gputop repo", "gputop report"),
            ("nig", "report night.db"),
            ("--dat", "night.db --dates"),
            ("mon", "--dates month-first"),
            ("\x15gputop --on-ev", "gputop --on-event"),
        ]:
            terminal.type(f"{keys}\t")
            terminal.see(result)


@pytest.mark.parametrize("words", ["-1 --demo --json", "-u ml status --demo -1 --json"])
def test_short_flags(words, capsys):
    assert main([*words.split(), "-g", "0", "-g2", "-u", "ml", "-i", "3"]) == 0
    snapshot = json.loads(capsys.readouterr().out)
    assert [gpu["index"] for gpu in snapshot["gpus"]] == [0, 2]
    assert {process["user"] for gpu in snapshot["gpus"] for process in gpu["processes"]} == {"ml"}
    assert snapshot["interval_s"] == 3


@pytest.mark.parametrize(("words", "cause"), [("-i -1", "not a time"), ("status -1 --watch", "Choose one")])
def test_minus_one_is_not_taken_where_it_cannot_mean_once(words, cause, capsys):
    assert main([*words.split(), "--demo"]) == 2
    assert cause in capsys.readouterr().err
