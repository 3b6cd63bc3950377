"""The fleet screen on a source that, like Prometheus, keeps the past and can fail as a whole."""

import queue

from gputop.analysis.history import History
from gputop.config import ConfigFile
from gputop.errors import GputopError
from gputop.model import Snapshot
from gputop.sources import FleetSource
from gputop.ui.app import GputopApp
from gputop.ui.fleet.overview import OverviewBuilder
from gputop.ui.fleet.screen import FleetScreen
from tests.ssh.stand_in import gpu, snapshot
from tests.ui.harness import in_event_loop, running


def at(host, seconds, **readings):
    return snapshot(gpu(0, **readings), host=host, monotonic_s=seconds, interval_s=10)


class Server(FleetSource):
    keeps_past = True

    def __init__(self):
        self.batches, self.asked = queue.Queue(), []

    def rounds(self):
        return iter(self.batches.get, None)

    def all_reported(self):
        return True

    def close(self):
        self.batches.put(None)

    def past(self, host, seconds):
        self.asked.append((host, seconds))
        if seconds > 300:
            raise GputopError("the server timed out.")
        return [at(host, moment, utilization=100) for moment in range(1000 - seconds, 1000, 10)]


@in_event_loop
async def test_a_thousand_nodes_scroll_and_one_opens_with_its_past():
    with Server() as server:
        async with running(GputopApp(FleetScreen(server, server.rounds()), ConfigFile())) as screen:
            await screen.see("Waiting for the first figures")
            server.problem = "The server warns."
            server.batches.put([at(f"n{number}", 1000, utilization=100) for number in range(1, 1001)])
            await screen.see("1,000 nodes  1,000 GPUs  0 free  300.0 kW")
            await screen.see("The server warns.")
            await screen.press("end", "up")
            await screen.see("▸ n999 ")
            await screen.press("enter")
            await screen.see("100% [▁-█]{8}")
            await screen.see("The server warns.")
            await screen.press("]")
            await screen.see("The server timed out.")
    assert server.asked == [("n999", 300), ("n999", 900)]


def test_a_node_that_the_source_stops_mentioning_goes_stale_and_is_later_forgotten():
    survey = OverviewBuilder((), None)
    assert survey.add([at("a", 0, state="free"), at("b", 0)], now=0).counts["free"] == 1
    later = survey.add([at("b", 60)], now=60)
    assert (later.counts["free"], later.counts["stale"], later.watts) == (0, 1, 300)
    assert [row.snapshot.host for row in survey.add([at("b", 5000)], now=5000).rows] == ["b"]


def test_the_time_that_a_node_was_down_is_a_gap_in_its_charts():
    history = History()
    down = [Snapshot("a", 0, seconds, 10, error="down") for seconds in (10, 20, 30, 40)]
    for row in (at("a", 0), *down, at("a", 50)):
        history.add(row)
    assert history.series(gpu(0), "utilization", 60, 6) == [90, None, None, None, None, 90]


@in_event_loop
async def test_a_node_whose_slurm_does_not_answer_says_so():
    with Server() as server:
        async with running(
            GputopApp(FleetScreen(server, server.rounds()), ConfigFile()), (120, 24)
        ) as screen:
            server.batches.put([snapshot(gpu(0), host="n1", slurm_error="slurmctld has not answered")])
            await screen.see(r"n1 .*\[no answer from Slurm\]")
