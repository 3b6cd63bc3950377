import re

import pytest

from gputop.model import Event, changed
from gputop.recording.writer import Recorder
from tests.helpers import gputop
from tests.recording.samples import START, record, second

UTC = ("env", "TZ=UTC")  # the samples start at Nov 14 22:13:20


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Ten minutes, an hour's gap, and ten more."""
    events = {100: ["Xid 13: the first"], 4300: ["Xid 79: the second"]}
    seconds = [*range(600), *range(4200, 4801)]
    snapshots = [second(n, memory=7777 if n == 4500 else 1000, events=events.get(n, ())) for n in seconds]
    return record(tmp_path_factory.mktemp("replay") / "night.db", snapshots)


def press(screen, keys, pattern):
    screen.type(keys)
    return screen.see(pattern)


def test_every_way_of_moving(night, terminal):
    screen = terminal(None, "replay", night, "--mouse", wrapper=UTC)
    screen.see(r"REPLAY[\s\S]*train\.py[\s\S]*playing")
    press(screen, " ^", r"paused .* Nov 14 22:13:20 .* 0:00:00 of 1:20:00")
    press(screen, "..,.", "0:00:02 of")
    press(screen, ")", "0:01:02 of")
    press(screen, "}", "0:05:02 of")
    press(screen, "}}}", "1:10:00 of")  # over the gap
    press(screen, "n", r"GPU 0: Xid 79: the second[\s\S]*1:11:40 of")
    press(screen, "n", "no later event")
    press(screen, "m", r"Memory peak: 7,777 MiB on GPU 0[\s\S]*1:15:00 of")
    press(screen, "t22:20\r", "22:20:00 .* 0:06:40 of")
    press(screen, "t03:00\r", r"03:00 is not in this file, which runs from 2023-11-14 22:13:20")
    press(screen, "t25:00\r", "not a place to go")
    press(screen, "t2023-11-14T23:21+01:00\r", "22:21:00 .* 0:07:40 of")
    press(screen, "t9m\r", "0:09:00 of")
    bar = screen.screen().splitlines()[22]
    assert bar.count("!") == 2
    assert " " * 15 in bar[bar.index("!") : bar.rindex("!")]
    press(screen, f"\x1b[<0;{bar.rindex('─') + 1};23M", "1:20:00 of")
    press(screen, "^" + "+" * 7 + " ", r"end +1800× .* 1:20:00 of")
    screen.type("q")
    assert screen.finish() == 0


def test_pages_show_only_the_past_and_nothing_can_be_changed(night, terminal, machine):
    rig = machine("h100")
    screen = terminal(rig, "replay", night, size=(100, 40))
    screen.see("REPLAY")
    press(screen, "ne", r"1 event, newest first[\s\S]*the first")
    press(screen, "n", r"2 events[\s\S]*the second[\s\S]*the first")
    press(screen, "N", "1 event,")
    press(screen, "eg", r"Energy since start +2\.8 Wh")  # 100 W for 100 s
    press(screen, "$]]]]]", r"Energy since start +33\.3 Wh")
    press(screen, "gj\r", r"Process 7 [\s\S]*Memory, GPU 0")
    press(screen, "\rL", "This is a replay: nothing can be locked or signalled")
    press(screen, "cK?", r"Help[\s\S]*To the memory peak")
    assert "Lock the" not in screen.screen()
    assert rig.get(-1, "calls") == 0


def test_problems_are_reached_past_routine_events_and_within_a_period(tmp_path, terminal):
    def snapshot(n):
        if n in (400, 401):
            return changed(second(n), gpus=(), error="no route")
        state = "stalled" if n in (5, 350) else "light"
        return changed(second(n), events=(Event(START + n, "state", f"Now {state}, {n}", 0),) * (n != 402))

    path = record(tmp_path / "a.db", map(snapshot, range(500)))
    screen = terminal(None, "replay", path, "--since", "22:13:30", "--until", "22:21", wrapper=UTC)
    screen.see("of 0:07:30")
    assert re.search("┼+!┼+!┼+", screen.screen())
    press(screen, "b", r"GPU 0: Now stalled, 350[\s\S]*0:05:40 of")
    press(screen, "b", r"Host is down: no route[\s\S]*0:06:30 of")
    press(screen, "b", "no later problem")
    press(screen, "BB", r"no earlier problem[\s\S]*0:05:40 of")


def test_rotated_files_play_as_one_with_the_problems_that_began_before_them(tmp_path, terminal):
    def in_state(snapshot, state, **values):
        return changed(snapshot, gpus=(changed(snapshot.gpus[0], state=state, **values),))

    def snapshots(start, stop):
        for n in range(start, stop):
            yield second(n, "alpha", events=["Xid 13: late"] * (n == 90))
            yield in_state(second(n, "beta"), "lost")
            yield in_state(second(n, "gamma"), "stalled", state_unconfirmed=n < 12, state_began_earlier=True)
            yield in_state(second(n, "paused"), "stalled" if n < 5 else "busy", state_unconfirmed=n < 5)

    files = record(tmp_path / "a.db", snapshots(60, 121)), record(tmp_path / "a-1.db", snapshots(0, 60))
    screen = terminal(None, "replay", *files)
    screen.see(r"REPLAY +alpha[\s\S]*of 0:02:00")
    press(screen, " $B", r"Xid 13: late[\s\S]*0:01:30 of")
    press(screen, "B", r"REPLAY +gamma[\s\S]*Already stalled")
    press(screen, "B", r"REPLAY +beta[\s\S]*Already lost")
    press(screen, "B", "no earlier problem")


def test_an_outage_that_began_in_an_earlier_file_is_a_problem(tmp_path, terminal):
    down = [changed(second(n), gpus=(), error="no route") for n in range(5)]
    screen = terminal(None, "replay", record(tmp_path / "a.db", [*down, *map(second, range(5, 99))]))
    screen.see("REPLAY")
    press(screen, " $B", r"Host is down: no route[\s\S]*0:00:00 of")


def test_it_follows_a_growing_file_of_several_hosts(tmp_path, terminal):
    with Recorder(record(tmp_path / "a.db", [second(0, "alpha"), second(0, "beta")])) as recorder:
        screen = terminal(None, "replay", tmp_path / "a.db")
        screen.see(r"REPLAY +alpha[\s\S]* end ")
        press(screen, "h", "REPLAY +beta")
        recorder.add(changed(second(60, "beta"), gpus=(), error="it went down"))
    screen.see(r"it went down[\s\S]*0:01:00 of 0:01:00")


def test_a_log_from_a_pipe(tmp_path, terminal):
    log = tmp_path / "gpu.csv"
    log.write_text("".join(f"{n % 2}, {99 * (n > 9)}, {4321 if n == 7 else 100}\n" for n in range(40)))
    flags = ("--columns", "index,utilization.gpu,memory.used", "--gpu", "1", "--ascii")
    screen = terminal(None, "replay", "-", *flags, wrapper=("sh", "-c", f'cat {log} | "$@"', "sh"))
    screen.see(r"REPLAY[\s\S]*This log has no times")
    press(screen, "m", r"4,321 MiB on GPU 1[\s\S]*sample +4 of 20")
    press(screen, "t03:00\r", "This log has no dates")
    press(screen, "$e", r"sample +\d+ +GPU 1 +Now")
    assert screen.screen().isascii()


def test_what_cannot_be_replayed_is_named(tmp_path, night):
    for path, complaint, status in (
        (night, "needs a terminal", 2),
        (record(tmp_path / "empty.db", []), "holds no sample yet", 1),
        (tmp_path / "missing.db", "missing.db", 1),
    ):
        result = gputop(None, "replay", path)
        assert (result.returncode, complaint in result.stderr) == (status, True), result.stderr
