"""Runs loads whose state is known, and checks what gputop calls them."""

import itertools
import statistics
import time

from benchmarks.hardware.check import GPUTOP, Check, Json, json_lines

# In an order in which each load has to change the state.
EXPECTED = {
    "train": "busy",
    "spin-one-thread": "stalled",
    "requests": "light",
    "matmul": "busy",
    "spin-24-sms": "stalled",
    "starved": "light",
    "decode": "busy",
    "spin-every-sm": "stalled",
    "launches": "light",
    "spin-on-host": "stalled",
    "upload": "light",
    "arithmetic": "busy",
    "parked": "parked",
}
# Without SM activity only power shows this load's work, and it draws little.
_ALSO_WITHOUT_SM_ACTIVITY = {"arithmetic": "light"}
_READINGS = {"utilization": "util", "sm_activity": "SM", "tensor_activity": "tensor", "dram_activity": "DRAM"}
_LOAD_S = 16  # a stall takes 10 s to name, after the readings have settled
_SETTLING_SAMPLES = 3
_STALL_TIMEOUT_S, _SPIN_S, _TIMED_OUT = 10, 40, 124


def name_loads(check: Check) -> None:
    watch = [*GPUTOP, "status", "--json", "--watch", "--gpu", check.uuid]
    names = check.args.load or list(EXPECTED)
    with (
        check.running("gpm.jsonl", watch),
        check.running("no-gpm.jsonl", [*watch, "--no-gpm"]),
        check.running("loads.jsonl", check.load_command(_LOAD_S, *names)) as loads,
    ):
        # Each is judged as it ends, so that a run that is cut short still shows what it found.
        judged, has_ended = 0, False
        while not has_ended:
            time.sleep(0.5)
            has_ended = loads.poll() is not None
            outcomes = [
                one for one in json_lines(check.file("loads.jsonl")) if one.keys() & {"ended", "error"}
            ]
            for load in outcomes[judged:]:
                _judge(check, load)
            judged = len(outcomes)
    if judged < len(names):
        check.expect(False, f"only {judged} of {len(names)} loads ran. See {check.file('stderr.txt')}")


def _judge(check: Check, load: Json) -> None:
    name = load["load"]
    if "error" in load:
        check.expect(False, f"the load {name} could not run: {load['error']}")
        return
    for view in ("gpm", "no-gpm"):
        snapshots = json_lines(check.file(f"{view}.jsonl"))
        during = [
            (one["time"], check.gpu_in(one))
            for one in snapshots
            if load["began"] < one["time"] < load["ended"]
        ]
        if len(during) < _LOAD_S / 2:
            check.expect(False, f"{name}, {view}: only {len(during)} snapshots in {_LOAD_S} s")
            continue
        runs = itertools.groupby(during, lambda sample: sample[1]["state"])
        state, since = [(state, next(run)[0]) for state, run in runs][-1]
        steady = [gpu for _, gpu in during[_SETTLING_SAMPLES:]]
        has_sm_activity = any(gpu["sm_activity"] is not None for gpu in steady)
        is_right = state == EXPECTED[name] or (
            not has_sm_activity and state == _ALSO_WITHOUT_SM_ACTIVITY.get(name)
        )
        verdict = f"{state} after {since - load['began']:.0f} s" + f", not {EXPECTED[name]}" * (not is_right)
        check.expect(is_right, f"{name:16}{view:7}{verdict:20} {_means(steady)}")


def _means(gpus: list[Json]) -> str:
    words = []
    for key, label in (_READINGS | {"power_w": "watts"}).items():
        known = [gpu[key] for gpu in gpus if gpu[key] is not None]
        words.append(f"{label} {statistics.mean(known):.0f}" if known else f"{label} -")
    return ", ".join(words)


def end_a_stall(check: Check) -> None:
    """The only process that this ends is its own load."""
    run = [*GPUTOP, "run", "--gpu", check.uuid, "--stall-timeout", str(_STALL_TIMEOUT_S), "--"]
    with check.running("load.jsonl", [*run, *check.load_command(_SPIN_S, "spin-24-sms")]) as child:
        status = child.wait()
    check.finished_loads(check.file("load.jsonl"))
    starts = [load["began"] for load in json_lines(check.file("load.jsonl")) if "began" in load]
    spun_s = time.time() - starts[0] if starts else 0
    check.expect(
        status == _TIMED_OUT
        and spun_s >= _STALL_TIMEOUT_S - 1,  # the first sample covers the second before it
        f"run --stall-timeout {_STALL_TIMEOUT_S} exited with {status} after {spun_s:.0f} s of spinning",
    )
