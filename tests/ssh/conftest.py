import os

import pytest

from tests.ssh.stand_in import StandInSsh
from tests.sshd import SSH, SSHD, Lab


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    stand_in = StandInSsh(tmp_path / "ssh")
    monkeypatch.setenv("PATH", f"{stand_in.folder}:{os.environ['PATH']}")
    return stand_in


@pytest.fixture
def lab(cleanup, monkeypatch):
    if not (SSH and SSHD):
        pytest.skip("needs OpenSSH's client and server")
    lab = cleanup.enter_context(Lab())
    monkeypatch.setenv("PATH", lab.path)
    return lab
