"""A terminal dashboard for NVIDIA GPUs: who holds the memory, and whether each
GPU is really working. Inside it, w says why a job is stuck, L locks a clock,
? lists the keys and q quits.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gputop.commands.shared.on_event import event_hook
from gputop.commands.shared.options import FLEET_FLAGS, LOOK_FLAGS, SOURCE_FLAGS, add_flags
from gputop.commands.shared.source import for_user, open_source
from gputop.config import ConfigFile
from gputop.formatting.terminal import warn
from gputop.model import Snapshot
from gputop.sources import FleetSource, HostSource
from gputop.ui import start
from gputop.ui.terminal.environment import is_interactive

if TYPE_CHECKING:
    from gputop.output.hook import Hook
    from gputop.recording.writer import Recorder

EXAMPLES = """\
  gputop                       open the dashboard on this host's GPUs
  gputop --demo                look around a simulated node, with no GPU
  gputop --ssh 'node[01-16]'   watch many nodes on one screen
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, *SOURCE_FLAGS, "--read-only", "--record", "--on-event", *LOOK_FLAGS, *FLEET_FLAGS)


def run(args: argparse.Namespace) -> int:
    if not is_interactive():
        from gputop.commands.status import print_status

        if args.record:
            warn("with no terminal this prints the status once. To record, use `gputop record FILE`.")
        if args.on_event:
            warn("with no terminal this prints the status once. For --on-event, use `gputop status --watch`.")
        return print_status(args)
    start.prepare()
    config_file = ConfigFile()
    if args.ssh is None and args.prometheus is None:  # a fleet has an interval of its own
        args.interval = args.interval or config_file.values.interval
        args.vendor = args.vendor or config_file.values.vendor
    with (
        event_hook(args.on_event, on_screen=True) as hook,
        open_source(args, screen_only=not args.record, slurm_wait_s=0) as source,
        _recorder(args.record) as recorder,
    ):
        prepare = _preparer(recorder, hook, args.user)

        def standing_problem() -> str | None:
            return (recorder.problem if recorder else None) or (hook.problem if hook else None)

        if isinstance(source, FleetSource):
            return _show_fleet(source, prepare, standing_problem, config_file, args)
        from gputop.ui.app import GputopApp  # the source is sampling while these load
        from gputop.ui.screens.live import LiveDashboard

        assert isinstance(source, HostSource)
        snapshots = map(prepare, source)
        dashboard = LiveDashboard(
            source, snapshots, config_file, read_only=args.read_only, only_user=args.user
        )
        dashboard.host.standing_problem = standing_problem
        try:
            status = start.show(GputopApp(dashboard, config_file), args)
        finally:
            problems = dashboard.release()
            for problem in problems:
                warn(problem)
    return status or int(bool(problems))


def _show_fleet(
    source: FleetSource,
    prepare: Callable[[Snapshot], Snapshot],
    standing_problem: Callable[[], str | None],
    config_file: ConfigFile,
    args: argparse.Namespace,
) -> int:
    from gputop.ui.app import GputopApp
    from gputop.ui.fleet.screen import FleetScreen

    batches = (list(map(prepare, batch)) for batch in source.rounds())
    screen = FleetScreen(source, batches, only_user=args.user)
    screen.standing_problem = standing_problem
    return start.show(GputopApp(screen, config_file), args)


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


def _preparer(
    recorder: "Recorder | None", hook: "Hook | None", user: str | None
) -> Callable[[Snapshot], Snapshot]:
    """A function that analyses a snapshot, and hands it to the recorder and the hook.

    It keeps every user's processes, whatever --user says: a lock has to know whom it slows.
    """
    from gputop.analysis.analyser import Analyser

    analyser = Analyser()

    def prepare(raw: Snapshot) -> Snapshot:
        snapshot = analyser.add(raw)
        if recorder:
            recorder.add(snapshot)
        if hook:
            hook.add(for_user(snapshot, user))
        return snapshot

    return prepare
