"""Which nodes are shown, how fresh they are, and what it costs the server."""

import itertools
import time

import pytest

from gputop.codec import from_json, to_json
from gputop.model import GROUP, Allocation, Gpu, Lock, MigInstance, Process, Snapshot, quantities
from tests.prometheus import dcgm
from tests.prometheus.stories import dcgm_node, own_page, parse, scraped


def own_node(host, *, instance=None, **fields):
    uuid = f"GPU-{host}-5eed-4c0c-8a11-000000000000"
    gpu = Gpu(0, uuid, "H100", time.time(), **{"state": "busy", "state_since": 1e9, "power_w": 500} | fields)
    page = own_page(Snapshot(host, time.time(), driver="580.1", gpus=(gpu,)))
    return scraped(instance or f"{host}:19400", parse(page), job="gputop")


def test_all_that_the_exporter_says_comes_back(server, watch):
    figures = {
        field: min(quantity.high, 7.25 + n) for n, (field, quantity) in enumerate(quantities(Gpu).items())
    }
    lock = Lock("left_behind", "ml", None, 1.7e9, 1410, 1500, 2619, 450.5)
    processes = (Process(7, user="ml", job="slurm:1", slurm_id="1_8", memory_mib=100),) * 2 + (
        Process(8, user="ops"),
        Process(9, memory_mib=3),
    )
    said = dict(
        figures,
        state="light",
        state_since=1.75e9,
        state_began_earlier=True,
        lock=lock,
        allocation=Allocation("1_8", "ml", 1.7e9),
        throttle_reasons=("power_limit",),
        remap_pending=True,
        remap_failed=False,
        mig=(MigInstance(1, "MIG-1", "1g.10gb", 5, 9728),),
    )
    series = own_node("n1", processes=processes, **said)
    node = watch(server(lambda _: series)).refresh()["n1"]
    (gpu,) = node.gpus
    assert {field: getattr(gpu, field) for field in said} == said
    groups = {(p.kind, p.user, p.job, p.memory_mib) for p in gpu.processes}
    assert groups == {(GROUP, "ml", "slurm:1", 200), (GROUP, "ops", None, None), (GROUP, None, None, 3)}
    assert {p.slurm_id for p in gpu.processes} == {"1_8", None}
    assert node.driver == "580.1"
    assert from_json(to_json(node)) == node


def test_a_pods_namespace_comes_back_and_is_not_the_exporters_own(server, watch):
    pods = [Process(1, job="pod:a", namespace=name, memory_mib=5) for name in ("vision", "speech", None)]
    series = [
        (labels | {"namespace": "monitoring"}, value) for labels, value in own_node("n1", processes=pods)
    ]
    (gpu,) = watch(server(lambda _: series)).refresh()["n1"].gpus
    assert {(p.namespace, p.memory_mib) for p in gpu.processes} == {("vision", 5), ("speech", 5), (None, 5)}


@pytest.mark.system
@pytest.mark.parametrize("scrape_s", [5, 10])
def test_victoria_metrics_runs_behind_and_healthy_nodes_are_not_stale(victoria, watch, scrape_s):
    well = own_node("ours") + dcgm_node("theirs", "busy")
    server = victoria(lambda t: well + (dcgm_node("dead", "busy") if t < -60 else []), scrape_s=scrape_s)
    source = watch(server)
    nodes = source.refresh()
    assert {host: node.error_kind for host, node in nodes.items()} == dict(
        ours=None, theirs=None, dead="stale"
    )
    assert 29 < time.time() - nodes["ours"].time < 60
    for seconds, step_s in ((600, scrape_s), (86400, 240)):  # long charts have steps far above a scrape
        times = [snapshot.time for snapshot in source.past("theirs", seconds)]
        assert len(times) >= 600 // step_s and max(b - a for a, b in itertools.pairwise(times)) <= step_s + 1


def test_the_exporters_state_stands_and_its_reason_is_found_again(server, watch):
    series = [
        *own_node("hot", state="hot", throttle_reasons=("software_thermal",), temperature_c=88),
        *own_node("lost", state="lost", error="off the bus"),
        *own_node("paused", state="busy", utilization=0, memory_used_mib=0),
        *own_node("parked", state="parked", utilization=0, memory_used_mib=900, processes=(Process(1),) * 3),
        *own_node("xid", state="fault", xids=(79,)),
        *own_node("new", state="hot", state_unconfirmed=True, throttle_reasons=("hardware_slowdown",)),
    ]
    gpus = {host: node.gpus[0] for host, node in watch(server(lambda _: series)).refresh().items()}
    assert gpus["hot"].reason == "slowed by heat, at 88°C"
    assert (gpus["lost"].state, gpus["lost"].power_w) == ("lost", None) and gpus["lost"].error
    assert "3 processes hold 900 MiB" in gpus["parked"].reason
    assert gpus["paused"].state == "busy"
    assert gpus["new"].state == "unknown" and gpus["new"].reason.startswith("it may be hot, but")
    assert gpus["xid"].reason.startswith("Xid 79")


def test_a_node_with_both_exporters_is_one_node_that_outlives_ours(mock, watch):
    ours = own_node("n1")

    def story(moment):
        theirs = scraped("10.0.0.7:9400", dcgm.series("n1", 0, dcgm.LOADS["parked"], hostname="dcgm-pod-x"))
        return theirs + (ours if moment <= 0 else scraped("n1:19400", None, job="gputop"))

    server = mock(story)
    source = watch(server)
    assert {host: node.gpus[0].state for host, node in source.refresh().items()} == {"n1": "busy"}
    server.now_s = 100
    assert {host: node.gpus[0].state for host, node in source.refresh().items()} == {"n1": "parked"}


def test_nodes_that_share_a_name_stay_apart_and_replicas_do_not(server, watch):
    twin = own_node("localhost", instance="b:19400")
    series = own_node("localhost", instance="a:19400") + twin + [(s | {"replica": "2"}, v) for s, v in twin]
    assert sorted(watch(server(lambda _: series)).refresh()) == ["localhost (a:19400)", "localhost (b:19400)"]


def test_what_has_stopped_shows_as_stale_without_figures(server, watch):
    def story(moment):
        return [
            *dcgm_node("well", "busy", "busy" if moment < -900 else None, "busy" if moment < -90 else None),
            *(dcgm_node("silent", "busy") if moment < -120 else []),
            *(dcgm_node("down", "busy") if moment < -900 else scraped("down:9400", None)),
            *scraped("never:9400", None),
            *scraped("database:9100", None, job="other"),
        ]

    nodes = watch(server(story)).refresh()
    assert sorted(nodes) == ["down", "never", "silent", "well"]
    assert nodes["down"].error == "stale: Prometheus cannot scrape down:9400"
    assert nodes["never"].error == "stale: Prometheus cannot scrape never:9400"
    assert nodes["silent"].error.startswith("stale for ") and nodes["silent"].gpus == ()
    gpus = [(gpu.state, gpu.power_w, gpu.error) for gpu in nodes["well"].gpus]
    assert gpus == [("busy", 616.25, None), *[("lost", None, "stale: its series have stopped")] * 2]


def test_a_failing_target_counts_only_in_a_job_of_gpus(server, watch):
    series = dcgm_node("n1", "busy") + scraped("web-1:80", []) + scraped("web-2:80", None)
    assert list(watch(server(lambda _: series)).refresh()) == ["n1"]


def test_a_node_that_moves_to_a_new_address_keeps_its_row(mock, watch):
    before, after = (
        own_node("n1", instance="10.0.0.1:19400"),
        own_node("n1", instance="10.0.0.2:19400", state="light"),
    )
    server = mock(lambda moment: before if moment <= 0 else after)
    source = watch(server)
    source.refresh()
    server.now_s = 31  # no mark says that the old series have ended, so for a while both look fresh
    assert list(source.refresh()) == ["n1"]
    server.now_s = 100
    assert {host: node.gpus[0].state for host, node in source.refresh().items()} == {"n1": "light"}


def test_an_exporter_that_has_stopped_sampling_is_stale(mock, watch):
    page = own_page(Snapshot("n1", time.time(), error="the driver hangs", gpus=(Gpu(0, "GPU-1"),)))
    node = watch(mock(lambda _: scraped("n1:19400", parse(page)))).refresh()["n1"]
    assert (node.gpus, node.error) == ((), "stale: its exporter runs, but has stopped sampling")


def test_changes_become_events(mock, watch):
    before, after = own_node("n1"), own_node("n1", state="fault", state_since=1.1e9, xids=(79,))
    server = mock(lambda moment: before if moment <= 0 else after)
    source = watch(server)
    assert source.refresh()["n1"].events == ()
    server.now_s = 16
    assert [event.kind for event in source.refresh()["n1"].events] == ["xid", "state"]
    assert source.refresh()["n1"].events == ()


def test_the_past_comes_from_range_queries_and_keeps_its_gaps(server, watch):
    def story(moment):
        load = dcgm.LOADS["busy"] | {"DEV_POWER_USAGE": 600 + moment / 15}
        return dcgm_node("other", "free") + ([] if -500 < moment < -300 else dcgm_node("n+1.x", load))

    source = watch(server(story))
    now = source.refresh()["n+1.x"]
    past = source.past("n+1.x", 900)
    assert 850 < now.time - past[0].time < 950 and past[-1].time < now.time
    assert {snapshot.host for snapshot in past} == {"n+1.x"}
    watts = [snapshot.gpus[0].power_w for snapshot in past]
    assert watts == sorted(watts) and len(set(watts)) > 40
    assert 120 < max(b.time - a.time for a, b in itertools.pairwise(past)) <= 225
    assert source.past("no such node", 900) == []


def test_the_queries_do_not_grow_with_the_fleet_and_an_opened_node_has_its_details(mock, watch):
    def queries_in_a_refresh(nodes):
        series = [each for n in range(nodes) for each in dcgm_node(f"n{n}", "busy")]
        server = mock(lambda moment: series if moment > -20 else [])
        source = watch(server)
        source.refresh()
        source.past("n1", 30)
        server.requests.clear()
        assert source.refresh()["n1"].gpus[0].tensor_activity == 52
        return len(server.requests)

    assert queries_in_a_refresh(2) == queries_in_a_refresh(100)


def test_a_large_fleet_has_every_state_and_the_age_of_every_problem(mock, watch):
    states = ["stalled"] * 34 + ["busy", "free"]  # more problems than nodes that get their details
    series = [each for n, state in enumerate(states) for each in own_node(f"n{n}", state=state)]
    nodes = watch(mock(lambda moment: series if moment > -20 else [])).refresh()
    gpus = [nodes[f"n{n}"].gpus[0] for n in range(len(states))]
    assert [(gpu.state, gpu.name, gpu.power_w) for gpu in gpus] == [(state, "H100", 500) for state in states]
    assert {gpu.state_since for gpu in gpus if gpu.state == "stalled"} == {1e9}


def test_gpus_can_be_chosen(mock, watch):
    nodes = watch(mock(lambda _: dcgm_node("a", "free", "busy") + dcgm_node("b", "busy")), gpus="1").refresh()
    assert {host: [gpu.index for gpu in node.gpus] for host, node in nodes.items()} == {"a": [1], "b": []}


def test_remote_text_is_cleaned(mock, watch):
    nasty = "x\x1b]0;title\x07\n" + "y" * 5000
    series = [
        (
            labels
            | {key: nasty for key in ("hostname", "model", "user", "driver", "state") if key in labels},
            value,
        )
        for labels, value in own_node("n1", processes=(Process(1, user="ml"),), lock=Lock("held", "ml"))
    ]
    (node,) = watch(mock(lambda _: series)).refresh().values()
    (gpu,) = node.gpus
    for text in (node.host, node.driver, gpu.name, gpu.state, gpu.lock.user, gpu.processes[0].user):
        assert text.startswith("x?]0;title? y") and len(text) <= 128
    assert from_json(to_json(node)) == node
