"""A terminal dashboard for NVIDIA GPUs: who holds the memory, and whether each GPU is really working.

Press ? inside it for the keys. GPUTOP_OPTIONS gives default flags.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gputop.commands.shared.options import FLEET_FLAGS, SOURCE_FLAGS, add_flags, warn
from gputop.commands.shared.source import open_source
from gputop.model import Snapshot
from gputop.sources import FleetSource, HostSource
from gputop.ui.terminal.environment import is_interactive

if TYPE_CHECKING:
    from gputop.recording.writer import Recorder

EXAMPLES = """\
  gputop                       this host's GPUs
  gputop --demo                a simulated node, on any machine
  gputop --ssh 'node[01-16]'   many nodes on one screen
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, *SOURCE_FLAGS, "--read-only", "--record", "--mouse", "--ascii", *FLEET_FLAGS)


def run(args: argparse.Namespace) -> int:
    if not is_interactive():
        from gputop.commands.status import print_status

        if args.record:
            warn("with no terminal this prints the status once. To record, use `gputop record FILE`.")
        return print_status(args)
    with open_source(args, screen_only=not args.record) as source, _recorder(args.record) as recorder:
        if isinstance(source, FleetSource):
            return _show_fleet(source, recorder, args)
        from gputop.ui.screens.live import LiveDashboard  # the source is sampling while these load
        from gputop.ui.start import show

        assert isinstance(source, HostSource)
        dashboard = LiveDashboard(
            source, map(_preparer(recorder), source), read_only=args.read_only, only_user=args.user
        )
        dashboard.standing_problem = lambda: recorder.problem if recorder else None
        try:
            status = show(dashboard, mouse=args.mouse, ascii_only=args.ascii)
        finally:
            problems = dashboard.release()
            for problem in problems:
                warn(problem)
    return status or int(bool(problems))


def _show_fleet(source: FleetSource, recorder: "Recorder | None", args: argparse.Namespace) -> int:
    from gputop.ui.fleet.screen import FleetScreen
    from gputop.ui.start import show

    prepare = _preparer(recorder)
    batches = (list(map(prepare, batch)) for batch in source.rounds())
    screen = FleetScreen(source, batches, only_user=args.user)
    screen.standing_problem = lambda: recorder.problem if recorder else None
    return show(screen, mouse=args.mouse, ascii_only=args.ascii)


@contextlib.contextmanager
def _recorder(path: str | None) -> Iterator["Recorder | None"]:
    if path is None:
        yield None
        return
    from gputop.recording.writer import Recorder

    with Recorder(path) as recorder:
        yield recorder
    if recorder.problem:
        warn(recorder.problem)


def _preparer(recorder: "Recorder | None") -> Callable[[Snapshot], Snapshot]:
    """With every user's processes, whatever --user says: a lock has to know whom it slows."""
    from gputop.analysis.analyser import Analyser

    analyser = Analyser()

    def prepare(raw: Snapshot) -> Snapshot:
        snapshot = analyser.add(raw)
        if recorder:
            recorder.add(snapshot)
        return snapshot

    return prepare
