"""What `gputop run` costs, how true its energy is, and how near `gputop tune` comes to the best setting."""

import json
import resource
import statistics
import subprocess
import time

from tests.measuring.physics import Card
from tests.rig import ALL, GPUTOP, JOB, SCENES, Rig
from tests.rig.cost import cpu_share

_STARTS = 41


def report(name: str, figure: str, target: str) -> None:
    print(f"{name:52}{figure:>12}   {target}", flush=True)


def gputop(rig: Rig, *arguments: str) -> tuple[dict, list[dict]]:
    """Its JSON, and the true figures that each run of the job printed."""
    output = rig.folder / "output.json"
    command = [GPUTOP, arguments[0], "--output", str(output), *arguments[1:]]
    printed = subprocess.run(command, env=rig.env, capture_output=True, text=True, check=True).stdout
    truths = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    return json.loads(output.read_text()), truths


def steady_cost() -> None:
    with SCENES["node"]() as rig:
        share = cpu_share(rig, [GPUTOP, "run", "--", "cat"])
    report("run: CPU on 8 GPUs and 32 processes", f"{share:.2%}", "under 2% of a core")


def added_time() -> None:
    def cost(rig: Rig, *command: str) -> list[float]:
        samples = []
        for _ in range(_STARTS):
            began, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, env=rig.env, capture_output=True, check=True)
            samples.append(
                (time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)
            )
        return [statistics.median(column) for column in zip(*samples, strict=True)]

    with SCENES["node"]() as rig:
        # An installed package has its bytecode, whatever this shell says.
        rig.env.pop("PYTHONDONTWRITEBYTECODE", None)
        rig.env["PYTHONPYCACHEPREFIX"] = str(rig.folder / "bytecode")
        measured, bare = cost(rig, GPUTOP, "run", "--", "true"), cost(rig, "true")
    report("run: time added to a command, on 8 GPUs", f"{measured[0] - bare[0]:.3f} s", "under 0.3 s")
    report("run: CPU time added", f"{measured[1] - bare[1]:.3f} s", "")


def energy_error(card: str, watts: int, target: str) -> None:
    errors = []
    for _ in range(3):
        with Rig(card, jitter=0.04) as rig:
            summary, (truth,) = gputop(rig, "run", "--", *JOB, "--work", "3", "--watts", str(watts))
        (gpu,) = summary["gpus"]
        errors.append(gpu["energy_j"] / truth["energy_j"] - 1)
    report(
        f"run: energy of a 3 s job by {gpu['energy_method']}, worst of 3",
        f"{max(errors, key=abs):+.2%}",
        target,
    )


def share_of_best_saving(knob: str) -> None:
    with Rig("h100") as rig:
        rig.set(ALL, may_write=1)
        results, truths = gputop(
            rig, "tune", "--gpu", "0", "--knob", knob, "--max-slowdown", "10", "--", *JOB
        )
    model, best = Card("h100", knob), results["best"]
    setting = best["clock_mhz"] or best["power_limit_w"]
    share = model.saving(setting) / model.best_saving(0.1)
    slowdown = model.trial(setting).duration_s - 1
    report(f"tune --knob {knob}: runs", str(len(truths)), "about ten")
    report(f"tune --knob {knob}: share of the best saving", f"{share:.0%}", "at least 80%")
    report(f"tune --knob {knob}: slowdown of the GPU's work", f"{slowdown:.1%}", "about 10% at most")


if __name__ == "__main__":
    steady_cost()
    added_time()
    energy_error("h100", 600, "within 2%")
    energy_error("gtx1080", 170, "within 5%")
    share_of_best_saving("clock")
    share_of_best_saving("power")
