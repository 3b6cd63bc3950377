"""What `report --by user` costs beside a plain report, and what one hour out of a day costs."""

import argparse
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from benchmarks.recording import DAY_S, show, write_recording
from benchmarks.report import report
from gputop.recording.reader import Recording
from tests.rig import SCENES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accounts", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        day = Path(folder, "day.db")
        with SCENES["node"]() as rig:
            write_recording(rig, day, DAY_S)
        with Recording(day) as recording:
            noon = recording.span()[0] + DAY_S / 2
        since, until = (datetime.fromtimestamp(noon + seconds).isoformat() for seconds in (0, 3600))
        hour = ["--since", since, "--until", until]

        # As text, --by draws no charts. As JSON neither does, so that ratio is for the accounts alone.
        for form in ([], ["--json"]):
            pairs = [(report(day, *form), report(day, *form, "--by", "user")) for _ in range(runs)]
            ratio = statistics.median(by_user[1] / plain[1] for plain, by_user in pairs)
            show(f"CPU of --by user, of plain {' '.join(form)}", f"{ratio:.2f}", "1.2")
        hour_mib = report(day, *hour, "--json", "--by", "user")[2]
        show("Memory for an hour; for the day", f"{hour_mib:.0f}; {pairs[0][1][2]:.0f} MiB", "the same")
        wall_s, cpu_s, _ = min(report(day, *hour) for _ in range(runs))
        show("One hour of the day (its CPU)", f"{wall_s:.1f} ({cpu_s:.1f}) s", "2 s")


if __name__ == "__main__":
    main()
