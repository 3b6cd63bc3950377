import time

import pytest

from gputop.analysis.summariser import Summariser
from gputop.recording.files import open_file


class Result:
    def __init__(self, path, **hints):
        self.file = open_file(path, **hints)
        self.snapshots = list(self.file)
        summariser = Summariser(timed=self.file.timed)
        for snapshot in self.snapshots:
            summariser.add(snapshot)
        self.summary = summariser.summary()
        self.gpus = self.summary.gpus
        self.notes = " ".join(self.file.notes)

    def column(self, field):
        return [getattr(gpu, field) for snapshot in self.snapshots for gpu in snapshot.gpus]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads text or bytes as a log."""
    path = tmp_path_factory.mktemp("logs") / "log"

    def read(content, **hints):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Result(path, **hints)

    return read


@pytest.fixture(autouse=True)
def zone():
    """Local time is UTC, until a test names another zone."""
    with pytest.MonkeyPatch.context() as patch:

        def change(name):
            patch.setenv("TZ", name)
            time.tzset()

        change("UTC")
        yield change
    time.tzset()
