"""`gputop serve`, as Prometheus sees it."""

import dataclasses
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from gputop.commands import main
from gputop.model import Gpu, Process, Snapshot, quantities
from gputop.output.metrics import SnapshotCollector
from gputop.sources.prometheus import names
from tests.helpers import eventually, gputop, python
from tests.prometheus.servers import get
from tests.prometheus.stories import own_page, parse

HERE = Path(__file__).parent


def values(page, name, **labels):
    wanted = {"__name__": f"gputop_{name}"} | labels
    return [value for found, value in parse(page) if wanted.items() <= found.items()]


def test_figures_are_in_base_units_with_states_locks_and_memory_by_job(machine, serve):
    rig = machine("h100", "h100")
    rig.load(0, "train")
    for mib in (1000, 500):
        rig.process(0, rig.spawn("python train.py --token hunter2", SLURM_JOB_ID="41"), mib)
    assert gputop(rig, "lock", "--gpu", "1", "--clock", "1410", "--keep").returncode == 0
    url = serve(rig).url
    page = eventually(lambda: "slurm:41" in (page := get(url)) and page)
    assert values(page, "gpu_utilization_ratio") == [0.96, 0]
    assert values(page, "gpu_memory_total_bytes", gpu="0") == [81559 * 2**20]
    assert values(page, "gpu_clock_hertz", gpu="0") == [1.98e9]
    assert values(page, "gpu_state", state="busy") == [1, 0] and sum(values(page, "gpu_state")) == 2
    assert values(page, "gpu_lock_info", gpu="1", status="kept") == [1]
    assert values(page, "gpu_lock_clock_max_hertz") == [1.41e9]
    assert values(page, "gpu_process_memory_bytes", job_id="slurm:41") == [1500 * 2**20]
    assert values(page, "gpu_processes", job_id="slurm:41") == [2]
    assert "gputop_gpu_fan_ratio" not in page and "lock_power_limit" not in page  # unknown, and left alone
    assert "train.py" not in page and "hunter2" not in page and "pid" not in page


def test_a_hung_gpu_delays_no_scrape_and_loses_its_figures(machine, serve):
    rig = machine("h100", "h100")
    url = serve(rig).url
    rig.fault(1, delay_ms=3_600_000)
    page = eventually(lambda: values(page := get(url), "gpu_state", state="lost") == [0, 1] and page)
    assert len(values(page, "gpu_power_watts")) == 1 and values(page, "gpu_power_watts", gpu="1") == []


def test_a_scrape_calls_the_driver_for_nothing(machine, serve):
    rig = machine("h100")
    url = serve(rig, interval=3600).url
    assert values(get(url), "gpu_temperature_celsius") == [33]
    rig.set(0, temp=50)
    assert values(get(url), "gpu_temperature_celsius") == [33]


def test_an_alarm_is_not_exported_until_it_is_confirmed():
    for unconfirmed, state in ((True, "unknown"), (False, "stalled")):
        gpu = Gpu(0, state="stalled", state_since=5, state_unconfirmed=unconfirmed)
        series = parse(own_page(Snapshot("n1", 0, gpus=(gpu,))))
        assert [labels["state"] for labels, value in series if "state" in labels and value] == [state] * 2


def test_old_figures_are_withheld(monkeypatch):
    collector = SnapshotCollector()
    collector.add(Snapshot("n1", 0, interval_s=1, load=1, gpus=(Gpu(0, "GPU-1", state="busy", power_w=500),)))
    assert {"gputop_gpu_power_watts", "gputop_gpu_state"} < {family.name for family in collector.collect()}
    later = time.monotonic() + 10
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: later)
        said = {family.name: family.samples[0].value for family in collector.collect()}
    assert said == {"gputop_host_info": 1, "gputop_sampler_up": 0, "gputop_gpu_info": 1}


def test_series_are_bounded_and_end_with_their_jobs():
    crowd = tuple(Process(n, user="u" * 900 + str(n), job=f"slurm:{n}", memory_mib=n) for n in range(500))
    crowded = Snapshot("n1", 0, gpus=(Gpu(0, processes=crowd, xids=tuple(range(200))),))
    page = own_page(crowded)
    assert len(values(page, "gpu_process_memory_bytes")) == 17
    assert sum(values(page, "gpu_process_memory_bytes")) == sum(range(500)) * 2**20
    assert values(page, "gpu_processes", user="(others)") == [484] and "slurm:499" in page
    assert len(values(page, "gpu_last_xid_timestamp_seconds")) == 16
    assert max(map(len, page.splitlines())) < 300
    assert "slurm" not in own_page(crowded, dataclasses.replace(crowded, gpus=(Gpu(0),)))


def test_unknown_process_memory_is_absent():
    page = own_page(Snapshot("n1", 0, gpus=(Gpu(0, processes=(Process(1), Process(2, memory_mib=5))),)))
    assert (values(page, "gpu_processes"), values(page, "gpu_process_memory_bytes")) == ([2], [])


def test_no_metric_is_renamed_and_every_quantity_has_one():
    """Dashboards and alerts depend on the names. New ones may be added to the list."""
    tables = names.HOST_METRICS, names.GPU_METRICS, names.MIG_METRICS, names.FLAG_METRICS, names.LOCK_METRICS
    current = {name for table in tables for name in table}
    current |= {name for name in vars(names).values() if isinstance(name, str) and name.startswith("gputop_")}
    assert set((HERE / "metric-names.txt").read_text().split()) <= current
    assert [metric.field for metric in names.GPU_METRICS.values()] == list(quantities(Gpu))
    rules = (HERE.parents[1] / "docs/alerts.yml").read_text()
    assert set(re.findall(r"gputop_\w+", rules)) <= current


def test_rude_clients_print_nothing_and_a_signal_stops_it_cleanly(machine, serve):
    process = serve(machine("h100"))
    address = "127.0.0.1", int(process.address.partition(":")[2])
    with socket.create_connection(address):  # which never says a word
        for request in (b"\x16\x03\x01 junk\r\n\r\n", b"GET http://[ HTTP/1.0\r\n\r\n"):
            with socket.create_connection(address) as client:
                client.sendall(request)
                client.recv(1)
        assert "gputop_gpu_info" in get(process.url)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_listen_errors(machine, capsys):
    rig = machine("h100")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = gputop(rig, "serve", "--listen", address)
    assert done.returncode == 1
    assert done.stderr.startswith(f"gputop: cannot listen on {address}: address already in use. Stop")
    for text in ("19400", ":19400", "127.0.0.1:70000"):
        assert main(["serve", "--listen", text]) == 2 and "is not HOST:PORT" in capsys.readouterr().err
    assert gputop(None, "serve", "--listen", "127.0.0.1:0").returncode == 3


def test_without_the_extra_it_says_how_to_install_it():
    script = """
        import sys
        sys.modules["prometheus_client"] = None
        from gputop.commands import main
        sys.exit(main(["serve"]))
    """
    done = python(None, script)
    assert done.returncode == 1 and " 'prometheus-client>=" in done.stderr


@pytest.mark.system
@pytest.mark.usefixtures("needs_prometheus")
@pytest.mark.parametrize("scene", ["mixed", "mig", "lost", "desktop", "unified", "wsl"])
def test_promtool_accepts_the_metrics(machine, serve, scene):
    rig = machine(scene)
    if scene == "desktop":
        assert (
            gputop(rig, "lock", "--gpu", "0", "--clock", "1410", "--power", "300", "--keep").returncode == 0
        )
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=get(serve(rig).url), text=True, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.system
@pytest.mark.usefixtures("needs_prometheus")
def test_promtool_passes_the_alert_rules():
    done = subprocess.run(
        ["promtool", "test", "rules", HERE / "alerts-test.yml"], text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
