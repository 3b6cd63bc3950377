"""What 32 hosts cost the dashboard, over real ssh connections to a real sshd on loopback."""

import argparse
import contextlib
import os
import time

import psutil

from tests.rig import GPUTOP, SCENES, Terminal
from tests.sshd import Lab

_TARGET_PERCENT = 5


def _cpu_seconds(processes):
    return sum(time.clock_gettime((~process.pid << 3) | 2) for process in processes)  # its CPU clock


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ssh", description=__doc__)
    parser.add_argument("--hosts", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--size", default="160x50")
    args, flags = parser.parse_known_args()
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab())
        server = lab.node("server", stack.enter_context(SCENES["node"]()), "MaxStartups 100")
        lab.alias("node*", server)
        command = [GPUTOP, "--ssh", f"node[01-{args.hosts}]", *flags]
        size = map(int, args.size.split("x"))
        screen = stack.enter_context(Terminal(command, os.environ | {"PATH": lab.path}, *size))
        screen.see(f"{args.hosts} nodes  {8 * args.hosts} GPUs", 120)
        screen.read(8)
        dashboard, *clients = screen.family()
        before, written = (_cpu_seconds([dashboard]), _cpu_seconds(clients)), len(screen.output)
        screen.read(args.seconds)
        own = 100 * (_cpu_seconds([dashboard]) - before[0]) / args.seconds
        ssh = 100 * (_cpu_seconds(clients) - before[1]) / args.seconds
        assert f"{8 * args.hosts} GPUs" in screen.screen(), screen.screen()
        print(f"{args.hosts} hosts of 8 GPUs and 32 processes, at {args.size}")
        print(f"  dashboard      {own:6.1f}% of a core")
        print(f"  ssh clients    {ssh:6.1f}% of a core")
        print(f"  in all         {own + ssh:6.1f}% of a core (target for 32 hosts: under {_TARGET_PERCENT}%)")
        print(f"  memory         {psutil.Process(screen.pid).memory_info().rss / 2**20:6.0f} MiB")
        print(f"  to the screen  {(len(screen.output) - written) / args.seconds:6.0f} bytes a second")


if __name__ == "__main__":
    main()
