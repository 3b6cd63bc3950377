"""Runs a command at one setting after another, as the search asks."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from gputop import states
from gputop.analysis.locks import HEAT
from gputop.analysis.search import MAX_TRIALS, Search, Trial
from gputop.analysis.summary import Summary, was_shared
from gputop.control.client.interface import Control
from gputop.control.settings import Settings
from gputop.errors import GputopError
from gputop.measuring.command import CommandRun, Outcome
from gputop.measuring.knobs import TuningKnob
from gputop.measuring.lock_monitor import monitoring
from gputop.measuring.lock_proof import ENOUGH, LockProof, proving
from gputop.model import Gpu
from gputop.output.summary import format_duration
from gputop.output.tune import progress_line

_SHORTEST_S = 2  # power sensors update about ten times a second, and some average over one
_ALLOCATION_MIB = 64  # a CUDA context takes more than this


class Sweep:
    """The runs of one `tune`. However `run` ends, `search` has the results so far, if there are any."""

    def __init__(
        self,
        command: Sequence[str],
        gpus: Sequence[Gpu],
        knob: TuningKnob,
        control: Control,
        *,
        max_slowdown: float,
        repeat: int,
        say: Callable[[str], None],
    ) -> None:
        self.search: Search | None = None
        self.finished = False
        self.energy_method: str | None = None
        self.doubts: list[str] = []  # reasons not to trust the results
        self.spoilt: str | None = None  # set from any thread, when a setting was not held
        self._command, self._gpus, self._knob, self._control = command, gpus, knob, control
        self._max_slowdown, self._repeat, self._say = max_slowdown, repeat, say
        self._numbers = ",".join(str(gpu.index) for gpu in gpus)
        self._uuids = [gpu.uuid or "" for gpu in gpus]
        self._rewind_input = _input_rewinder()
        self._durations_s: list[float] = []
        self._peak_w = 0.0
        self._held: dict[str, Settings] = {}
        self._indexes = {gpu.uuid or "": gpu.index for gpu in gpus}
        self._proofs: list[LockProof] = []  # of the last run

    def run(self) -> None:
        """Runs the search. Raises GputopError if the command fails, and KeyboardInterrupt on a signal."""
        self._warm_up()
        search = self._try(None)
        if search.baseline.duration_s < _SHORTEST_S:
            self._doubt(
                f"The command takes only {format_duration(search.baseline.duration_s)}, which is too short "
                f"to measure well. Give it work for {_SHORTEST_S} s at the very least."
            )
        top = self._knob.baseline(self._peak_w)
        while setting := search.next_setting(self._knob.settings, top):
            self._held = self._control.apply(self._uuids, self._knob.at(setting)).result()
            search = self._try(setting)
            if len(search.trials) == 1:
                search = self._check_baseline(search)
        self.finished = True

    def _warm_up(self) -> None:
        gpus = self._run_once("warm-up").summary.gpus
        self.energy_method = "counter" if all(gpu.energy_method == "counter" for gpu in gpus) else "samples"
        if not any(gpu.processes for gpu in gpus):
            self._doubt("No GPU process belongs to the command, so what was measured may be another job.")
        elif unused := [str(gpu.index) for gpu in gpus if not gpu.processes]:
            self._doubt(
                f"The command does not use GPU {', '.join(unused)}, whose energy counts all the same."
            )

    def _check_baseline(self, search: Search) -> Search:
        """Runs the baseline again, after a trial, so that one slow spell cannot spoil every verdict."""
        self._control.restore(self._uuids).result()
        self._held = {}
        energy_j = self._energy(self._run_once("baseline again"))
        before, again = search.baseline.duration_s, self._durations_s[-1]
        if abs(before - again) > search.tolerable_noise() * min(before, again):
            self._doubt(
                f"The baseline took {format_duration(before)}, and later {format_duration(again)}. "
                "Its slowest run is left out, but the other times may be as noisy."
            )
        self.search = search.with_spare_baseline(again, energy_j)
        return self.search

    def _try(self, setting: int | None) -> Search:
        earlier, trial = self.search, Trial(setting, (), ())
        for _ in range(self._repeat):
            outcome = self._run_once(self._knob.label(setting))
            held_back = self._held_back(outcome)
            if held_back and setting is None:
                self._doubt("Heat slowed the baseline, which flatters every setting. Let the GPU cool.")
            trial = Trial(
                setting,
                (*trial.durations_s, self._durations_s[-1]),
                (*trial.energies_j, self._energy(outcome)),
                None if setting is None else trial.held_back or held_back,
            )
            if earlier is None:
                search = Search(trial, self._max_slowdown)
                self._peak_w = max(self._peak_w, _peak_power_w(outcome.summary))
            else:
                search = replace(earlier, trials=(*earlier.trials, trial))
            self.search = search
        return search

    def _run_once(self, label: str) -> Outcome:
        done, most = len(self._durations_s), 2 + (1 + MAX_TRIALS) * self._repeat
        left_s = (
            math.ceil((most - done) * fmean(self._durations_s[1:] or self._durations_s)) if done else None
        )
        self._say(progress_line(done, most, label, left_s))
        self._rewind_input()
        with monitoring(self._held, self._spoil), proving(self._held, self._indexes) as self._proofs:
            outcome = CommandRun(
                self._numbers,
                confine_to=self._gpus,
                use_counter=self.energy_method != "samples",
                gpm=False,
            ).run(self._command, self._say)
        self._check_counts(outcome, label)
        for gpu in outcome.summary.gpus:
            if gpu.processes and was_shared(gpu):
                self._doubt(f"GPU {gpu.index} is shared with another job, whose energy and time count too.")
        self._durations_s.append(outcome.summary.duration_s or 0)
        return outcome

    def _held_back(self, outcome: Outcome) -> str | None:
        """What kept the last run from its clock. With no clock locked, only heat: a power limit is meant."""
        if self._proofs:
            return next((proof.cause for proof in self._proofs if proof.cause and not proof.held), None)
        slack_s = (1 - ENOUGH) * self._durations_s[-1]
        spells = (gpu.throttled_s or {} for gpu in outcome.summary.gpus)
        return next((why for seconds in spells for why in HEAT if seconds.get(why, 0) > slack_s), None)

    def _spoil(self, message: str) -> None:
        self.spoilt = self.spoilt or message

    def _check_counts(self, outcome: Outcome, label: str) -> None:
        if outcome.interrupted_by:
            raise KeyboardInterrupt
        if status := outcome.summary.exit_status:
            raise GputopError(f"the command failed with status {status} ({label}), so tuning stopped.")
        if problem := self.spoilt or outcome.problem:
            raise GputopError(f"the last run ({label}) does not count, and tuning stopped: {problem}")
        if _used_a_gpu(outcome):
            return
        if self._durations_s:  # it would win, with next to no energy
            raise GputopError(
                f"the last run ({label}) did not use GPU {self._numbers}, so tuning stopped. "
                "The command must do the same work each time, and not resume from a checkpoint."
            )
        raise GputopError(
            f"the command never used GPU {self._numbers}, or too briefly to be seen, so there is nothing "
            "to tune. Check --gpu, and the command."
        )

    def _energy(self, outcome: Outcome) -> float:
        total = 0.0
        for gpu in outcome.summary.gpus:
            if (
                not gpu.energy_j
                or gpu.energy_method != self.energy_method
                or states.LOST in (gpu.seconds_by_state or ())
            ):
                raise GputopError(
                    f"the energy of GPU {gpu.index} could not be read throughout the run, so tuning stopped. "
                    "See `gputop status`, or give the command more work."
                )
            total += gpu.energy_j
        return total

    def _doubt(self, sentence: str) -> None:
        if sentence not in self.doubts:
            self.doubts.append(sentence)
            self._say(f"Warning: {sentence}")


def _input_rewinder() -> Callable[[], object]:
    """A function that rewinds `< FILE` for the next run. For a pipe or a terminal it does nothing."""
    try:
        return functools.partial(os.lseek, 0, os.lseek(0, 0, os.SEEK_CUR), os.SEEK_SET)
    except OSError:
        return lambda: None


def _peak_power_w(summary: Summary) -> float:
    """The most that a GPU drew, or 0 if unknown. Samples can miss a short burst, which the energy counts."""
    seconds = summary.duration_s or math.inf
    peaks = (max(gpu.power_max_w, (gpu.energy_j or 0) / seconds) for gpu in summary.gpus if gpu.power_max_w)
    return max(peaks, default=0)


def _used_a_gpu(outcome: Outcome) -> bool:
    """Whether the run had a GPU process or, as in a container that hides them, raised memory use."""
    before = {gpu.index: gpu.memory_used_mib or 0 for gpu in outcome.before.gpus}
    return any(
        gpu.processes or (gpu.memory_peak_mib or 0) > before.get(gpu.index, 0) + _ALLOCATION_MIB
        for gpu in outcome.summary.gpus
    )
