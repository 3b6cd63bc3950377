"""`gputop --demo` as it is some time after it started, so that a screenshot need not wait for its charts."""

import sys
import time

import gputop.sources.demo
from gputop.commands import main

AGE_S = 390  # by then its GPUs are in six different states


class WarmDemo(gputop.sources.demo.DemoSource):
    def __init__(self, interval, **options):
        super().__init__(interval, start_time=time.time() - AGE_S, **options)

    def __iter__(self):
        yield from map(self.sample_at, range(0, AGE_S - 70, 2))
        yield from map(self.sample_at, range(AGE_S - 70, AGE_S))
        self._began = time.monotonic() - AGE_S  # only now, or the time that this took would be a gap
        yield from super().__iter__()


if __name__ == "__main__":
    gputop.sources.demo.DemoSource = WarmDemo
    sys.exit(main(["--demo", *sys.argv[1:]]))
