import os
import threading

import pytest

from gputop.sources.ssh import SshSource, host
from tests.helpers import PATIENCE_S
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


@pytest.fixture
def watch(ssh, cleanup, monkeypatch):
    monkeypatch.setattr(host, "FIRST_WAIT_S", 0.01)

    def start(hosts, **options):
        source = cleanup.enter_context(SshSource(hosts, **{"interval": 0.1} | options))
        giving_up = threading.Timer(PATIENCE_S, source.close)
        giving_up.start()
        cleanup.callback(giving_up.cancel)
        stream = iter(source)
        cleanup.callback(stream.close)
        return stream

    return start
