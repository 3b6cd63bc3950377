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
def _in_utc(zone):
    """Until a test names another zone."""
    zone("UTC")
