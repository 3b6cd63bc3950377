import os
import re
import shutil
import subprocess

import pytest

from gputop.sources.prometheus import PrometheusSource
from tests.prometheus import stories
from tests.rig import GPUTOP


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith("GPUTOP_PROMETHEUS_"):
            monkeypatch.delenv(name)


@pytest.fixture
def needs_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("needs prometheus and promtool")


@pytest.fixture
def victoria(cleanup, tmp_path):
    if not shutil.which("victoria-metrics"):
        pytest.skip("needs victoria-metrics")
    return lambda story, **options: cleanup.enter_context(stories.victoria(tmp_path, story, **options))


@pytest.fixture
def mock(cleanup):
    return lambda story, **options: cleanup.enter_context(stories.Mock(story, **options))


@pytest.fixture(
    params=["mock", *(pytest.param(real, marks=pytest.mark.system) for real in ("prometheus", "victoria"))]
)
def server(request, cleanup, tmp_path, mock):
    """Starts a server that holds a story."""
    if request.param == "mock":
        return mock
    if request.param == "victoria":
        return request.getfixturevalue("victoria")
    request.getfixturevalue("needs_prometheus")
    return lambda story: cleanup.enter_context(stories.real(tmp_path, story))


@pytest.fixture
def watch(cleanup):
    """A source for a server, whose `refresh()` gives the next batch by host."""

    def start(server, **options):
        source = cleanup.enter_context(PrometheusSource(server.url, interval=0.001, **options))
        rounds = source.rounds()
        source.refresh = lambda: {snapshot.host: snapshot for snapshot in next(rounds)}
        return source

    return start


@pytest.fixture
def serve(cleanup):
    """Starts `gputop serve` on a rig. The process has the `url` and the `address` that it listens on."""

    def start(rig, *flags, listen="127.0.0.1:0", interval=0.2):
        command = [GPUTOP, "serve", "--listen", listen, "--interval", str(interval), *flags]
        process = subprocess.Popen(command, env=rig.env, stderr=subprocess.PIPE, text=True)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        said = process.stderr.readline()
        match = re.fullmatch(r"gputop: serving (http://(.*)/metrics)\n", said)
        assert match, said
        process.url, process.address = match.groups()
        return process

    return start
