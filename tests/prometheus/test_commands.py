"""The commands and the fleet screen with --prometheus."""

import json
import signal
import subprocess

import pytest

from gputop.recording.reader import Recording
from tests.helpers import eventually, gputop
from tests.prometheus import dcgm
from tests.prometheus.servers import Prometheus, Web
from tests.prometheus.stories import dcgm_node
from tests.rig import GPUTOP


def two_nodes(moment):
    return dcgm_node("n1", "busy", hpc_job="4101") + dcgm_node("n2", "free") if moment > -100 else []


def test_the_screen_shows_a_servers_fault_and_recovers(mock, terminal):
    server = mock(two_nodes)
    server.answer = lambda request: request.send("", 401)
    screen = terminal(None, "--prometheus", server.url, "--interval", "0.3", size=(100, 30))
    screen.see("HTTP 401")
    server.answer = server.query
    screen.see(r"n1 .*slurm:4101")
    screen.see_no("HTTP 401")
    server.requests.clear()
    screen.type("\r")
    screen.see(r"616")
    screen.see(r"\(all of slurm:4101\)")
    screen.see_no(r"\d{10}")  # its key is no PID
    assert eventually(lambda: any("query_range" in request.path for request in server.requests))
    screen.type("q")


def test_record_keeps_every_node_and_no_output_makes_up_a_pid(mock, cleanup, tmp_path):
    path = tmp_path / "fleet.db"
    server = mock(two_nodes)
    flags = "--prometheus", server.url
    recorder = cleanup.enter_context(subprocess.Popen([GPUTOP, "record", path, *flags, "--interval", "0.1"]))
    cleanup.callback(recorder.kill)
    # Each refresh begins with this query, so the first one is then over.
    eventually(lambda: sum("vector(time())" in request.fields["query"] for request in server.requests) > 1)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    recorded = {(s.host, s.gpus[0].state, tuple(p.job for p in s.gpus[0].processes)) for s in Recording(path)}
    assert recorded == {("n1", "busy", ("slurm:4101",)), ("n2", "free", ())}
    assert "PID –" in gputop(None, "report", path).stdout
    for command in (["report", path], ["status", *flags]):
        first = json.loads(gputop(None, *command, "--json").stdout.splitlines()[0])
        assert [(row["kind"], row["pid"]) for row in first["gpus"][0]["processes"]] == [("group", None)]


@pytest.mark.system
@pytest.mark.usefixtures("needs_prometheus")
def test_a_real_prometheus_with_a_node_and_the_server_killed_and_restored(
    machine, serve, terminal, cleanup, tmp_path
):
    rigs = {"alpha": machine("h100", "h100"), "beta": machine("a100"), "gamma": machine("h100")}
    rigs["alpha"].load(0, "train")
    rigs["alpha"].process(0, rigs["alpha"].spawn("python train.py", SLURM_JOB_ID="4101"), 70_000)
    exporters = {host: serve(rig) for host, rig in rigs.items()}
    page = dcgm.page(dcgm.series("delta", 0, dcgm.LOADS["parked"], host_label="Hostname"))
    theirs = cleanup.enter_context(Web(lambda request: request.send(page)))
    jobs = {
        "gputop": [(exporter.address, {"hostname": host}) for host, exporter in exporters.items()],
        "dcgm": [(theirs.address, {})],
    }
    server = cleanup.enter_context(Prometheus(tmp_path, jobs))
    eventually(lambda: server.values("sum(up)") == [4])
    flags = "--prometheus", server.url, "--interval", "0.5"

    def check():
        done = gputop(None, "status", "--check", "--json", *flags)
        nodes = map(json.loads, done.stdout.splitlines())
        return done.returncode, {n["host"]: n["error"] or [gpu["state"] for gpu in n["gpus"]] for n in nodes}

    well = 0, {"alpha": ["busy", "free"], "beta": ["free"], "gamma": ["free"], "delta": ["parked"]}
    eventually(lambda: check() == well)
    recorder = cleanup.enter_context(subprocess.Popen([GPUTOP, "record", tmp_path / "fleet.db", *flags]))
    cleanup.callback(recorder.kill)
    screen = terminal(None, *flags, size=(120, 30))
    screen.see("4 nodes  5 GPUs")
    screen.see(r"alpha .* 4101")

    exporters["beta"].kill()
    screen.see(r"beta .*cannot scrape")
    eventually(
        lambda: (
            check() == (1, well[1] | {"beta": f"stale: Prometheus cannot scrape {exporters['beta'].address}"})
        )
    )
    serve(rigs["beta"], listen=exporters["beta"].address)
    screen.see_no("cannot scrape")
    eventually(lambda: check() == well)

    server.stop()
    screen.see("connection refused")
    screen.see_no(" 4101")
    server.start()
    screen.see(r"alpha .* 4101")

    rigs["gamma"].load(0, "hung")
    screen.see(r"gamma .*stalled")
    eventually(lambda: check() == (1, well[1] | {"gamma": ["stalled"]}))
    screen.type("q")
    assert screen.finish() == 0

    def recorded():
        return {(s.host, s.gpus[0].state if s.gpus else None) for s in Recording(tmp_path / "fleet.db")}

    eventually(lambda: ("gamma", "stalled") in recorded())  # the recorder judges by its own samples
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    assert {("alpha", "busy"), ("gamma", "stalled"), ("delta", "parked"), ("beta", None)} <= recorded()
