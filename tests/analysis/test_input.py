"""The analyser leaves what it is given as it was, since a source or a recorder may hold it too."""

import copy

from gputop.analysis.analyser import Analyser
from gputop.model import Gpu, Lock, Process, Snapshot
from tests.analysis.feed import EMPTY, EPOCH, H100, HUNG, TRAINING


def test_the_analyser_does_not_change_its_input():
    analyser, kinds = Analyser(), set()
    for now in range(90):
        growing = Process(100, 1.0, "ml", "train", "compute", memory_mib=1000 + 50 * now)
        readings = TRAINING | dict(processes=(growing,)) if now < 40 else HUNG if now < 70 else EMPTY
        lock = Lock("held", "ml", clock_min_mhz=900, clock_max_mhz=900) if 5 < now < 30 else None
        gpu = Gpu(0, **H100 | readings, lock=lock, xids=(13,) if now == 20 else ())
        raw = Snapshot("node", EPOCH + now, now, 1, gpus=(gpu,))
        before = copy.deepcopy(raw)
        kinds |= {event.kind for event in analyser.add(raw).events}
        assert raw == before
    assert kinds >= {"state", "lock", "xid", "process_end"}
