"""Export this host's GPU readings, states, locks and memory by user and job, for Prometheus."""

import argparse
import contextlib
import re
import signal
import threading

from gputop.commands.shared.options import SOURCE_FLAGS, add_flags, checked
from gputop.commands.shared.source import analysed, open_source, warmed_up
from gputop.errors import UsageError
from gputop.formatting.terminal import warn
from gputop.loading.extras import require

EXAMPLES = """\
  gputop serve                          for a Prometheus on this machine
  gputop serve --listen 0.0.0.0:19400   for one on another; anyone who can connect sees user names
"""
_DEFAULT_ADDRESS = "127.0.0.1:19400"
_ADDRESS = re.compile(r"(?:\[([\w:.%-]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        type=checked(_parse_address),
        default=_DEFAULT_ADDRESS,
        help=f"where to listen (default: {_DEFAULT_ADDRESS}); port 0 takes any free one",
    )
    add_flags(parser, *SOURCE_FLAGS)


def run(args: argparse.Namespace) -> int:
    require("prometheus_client", extra="serve", needed_by="serve")
    from gputop.output.metrics import SnapshotCollector
    from gputop.output.metrics_server import MetricsServer

    host, port = args.listen
    collector = SnapshotCollector()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # both are the normal way to stop a server
    with (
        contextlib.suppress(KeyboardInterrupt),
        MetricsServer(host, port, collector) as server,
        open_source(args) as source,
    ):
        snapshots = analysed(warmed_up(source), args)
        collector.add(next(snapshots))
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        warn(f"serving {server.url}")
        for snapshot in snapshots:
            collector.add(snapshot)
    return 0


def _parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or int(match[3]) > 65535:
        raise UsageError(
            f"{text!r} is not HOST:PORT. Write it like {_DEFAULT_ADDRESS}, [::1]:19400, "
            "or 0.0.0.0:19400 for every address."
        )
    return match[1] or match[2], int(match[3])
