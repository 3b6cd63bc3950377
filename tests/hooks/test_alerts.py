"""Which events reach a hook."""

from gputop.analysis.alerts import Alerts
from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, Process, Snapshot, changed
from tests.analysis.feed import EPOCH, H100, HUNG, TRAINING


class Watch:
    def __init__(self):
        self.analyser, self.alerts, self.now, self.events = Analyser(), Alerts(), 0, []

    def add(self, *gpus, seconds=1, error=None):
        """The alerts of these seconds."""
        found = []
        for _ in range(seconds):
            self.now += 1
            cards = tuple(Gpu(n, **H100 | {"uuid": f"GPU-{n}"} | gpu) for n, gpu in enumerate(gpus))
            raw = Snapshot("node", EPOCH + self.now, self.now, 1, gpus=cards, error=error)
            snapshot = self.analyser.add(raw)
            self.events += snapshot.events
            found += self.alerts.add(snapshot)
        return found


def running(*pids, **fields):
    return TRAINING | {"processes": tuple(Process(pid, 1.0, "ml", "python a.py", **fields) for pid in pids)}


def test_a_problem_is_told_once_each_time_and_its_end_never():
    watch = Watch()
    assert watch.add(TRAINING, seconds=30) == []
    for _ in range(2):
        (alert,) = watch.add(HUNG, seconds=90)
        assert (alert.kind, alert.state, alert.gpu_index) == ("state", "stalled", 0)
        assert watch.add(TRAINING, seconds=60) == []


def test_a_stall_at_the_first_look_is_told_once_it_is_sure():
    watch = Watch()
    assert watch.add(HUNG, seconds=2) == []
    (alert,) = watch.add(HUNG, seconds=60)
    assert alert.text.startswith("Already stalled: ")


def test_a_programs_own_xid_is_told():
    watch = Watch()
    watch.add(TRAINING)
    assert [alert.kind for alert in watch.add(TRAINING | {"xids": (31,)})] == ["xid"]


def test_full_memory_is_told_with_who_holds_it():
    watch = Watch()
    watch.add(TRAINING, seconds=3)
    full = running(100, memory_mib=81_000) | {"memory_used_mib": 81_000}
    (alert,) = watch.add(full, seconds=20)
    assert (alert.kind, "PID 100" in alert.text) == ("memory_full", True)


def test_a_job_ends_once_when_its_last_process_leaves_its_last_gpu():
    watch, job = Watch(), dict(job_key="a")
    watch.add(running(1, 2, **job), running(2, 3, **job), running(9), seconds=5)
    assert watch.add(running(2, **job), running(2, 3, **job), running(9)) == []
    unlisted = running() | {"processes_listed": False}
    assert watch.add(running(), unlisted, running(9)) == []
    (alert,) = watch.add(running(), running(), running(9))
    assert (alert.kind, alert.user, alert.gpu_index) == ("process_end", "ml", 1)
    assert [alert.pid for alert in watch.add(running(), running(), running())] == [9]


def test_a_closed_window_is_no_job():
    watch = Watch()
    watch.add(running(5, kind="graphics"))
    assert watch.add(running()) == []


def test_an_outage_is_one_alert_and_two_events():
    watch = Watch()
    watch.add(TRAINING, seconds=3)
    (alert,) = watch.add(error="connection refused", seconds=30) + watch.add(error="no route", seconds=30)
    assert watch.add(TRAINING, seconds=3) == []
    assert (alert.kind, alert.text) == ("host", "Host is down: connection refused")
    assert [event.text for event in watch.events if event.kind == "host"] == [
        alert.text,
        "Host is back, after 1m",
    ]


def test_a_recorded_outage_is_not_told_twice():
    down = Analyser().add(Snapshot("node", EPOCH, error="no route"))
    assert len(Analyser().add(changed(down)).events) == len(down.events) == 1
