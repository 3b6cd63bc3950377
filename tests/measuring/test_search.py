import itertools
import random
from dataclasses import replace

import pytest

from gputop.analysis.search import MAX_TRIALS, Search, Trial
from tests.measuring.physics import Card


def search(settings, top, run, max_slowdown):
    found = Search(run(None), max_slowdown)
    while setting := found.next_setting(settings, top):
        found = replace(found, trials=(*found.trials, run(setting)))
    return found


@pytest.mark.parametrize("knob", ["clock", "power"])
@pytest.mark.parametrize("name", ["h100", "a100", "rtx4090"])
def test_finds_most_of_the_best_saving(name, knob):
    for bound, load, slowdown in itertools.product(
        (0.05, 0.3, 0.6, 1), (0.5, 0.86, 1.2), (0.02, 0.05, 0.1, 1)
    ):
        card = Card(name, knob, load=load, clock_bound=bound)
        found = search(card.settings, card.top, card.trial, slowdown)
        assert found.allows(found.best())
        assert card.saving(found.best().setting) >= 0.85 * card.best_saving(slowdown), (bound, load, slowdown)


def test_a_card_that_never_reaches_its_top_clock():
    card = Card("rtx4090", "clock")

    def run(mhz):
        return replace(card.trial(min(mhz or 2400, 2400)), setting=mhz)

    assert 2235 <= search(card.settings, card.top, run, 0.05).best().setting <= 2265  # 2220 is too slow


def test_noise_never_makes_it_repeat_itself_or_pass_the_limit():
    chance, card = random.Random(6), Card("h100", "clock")

    def run(setting):
        return Trial(setting, (chance.uniform(1, 2),), (chance.uniform(1, 2),))

    for _ in range(200):
        found = search(card.settings, card.top, run, 0.1)
        tried = [trial.setting for trial in found.trials]
        assert len(set(tried)) == len(tried) <= MAX_TRIALS
        assert found.best() in (found.baseline, *found.trials)
        assert found.best().duration_s <= 1.1 * found.baseline.duration_s


def test_the_baseline_wins_when_nothing_saves():
    found = search([100, 200, 300], 300, lambda mhz: Trial(mhz, (1,), (9 if mhz else 5,)), 0.1)
    assert found.best() is found.baseline
    assert not found.saving_is_noise()


@pytest.mark.parametrize(("energies", "is_noise"), [((93, 99), True), ((80, 82), False)])
def test_a_saving_within_the_spread_is_noise(energies, is_noise):
    found = Search(Trial(None, (1, 1), (98, 102)), 0.1, (Trial(900, (1, 1), energies),))
    assert found.saving_is_noise() is is_noise


def test_a_lower_setting_that_runs_faster_shows_noise():
    trials = (Trial(800, (1.2,), (1,)), Trial(900, (1.5,), (1,)))
    assert Search(Trial(None, (1,), (1,)), 0.1, trials).timing_noise() == pytest.approx(0.2)
    assert Search(Trial(None, (1,), (1,)), 0.1, trials[:1]).timing_noise() == 0


def test_the_formulas_are_those_of_the_stand_in_driver(machine):
    rig = machine("h100")
    rig.set(0, util=96, load_w=600)
    for knob, key, setting in (("clock", "lock_max", 1710), ("power", "limit_w", 400)):
        rig.set(0, **{key: setting})
        trial = Card("h100", knob).trial(setting)
        assert trial.energy_j / trial.duration_s == pytest.approx(rig.get(0, "watts"))
        assert trial.duration_s == pytest.approx(0.4 + 0.6 * 1980 / rig.get(0, "mhz"))


def test_one_unlucky_run_does_not_close_the_search():
    card, runs = Card("h100", "clock"), itertools.count()

    def run(mhz):
        trial, delay = card.trial(mhz), 0.05 if next(runs) == 3 else 0
        return replace(trial, durations_s=(trial.duration_s + delay,))

    found = search(card.settings, card.top, run, 0.08)
    assert not found.allows(found.trials[2])
    assert card.saving(found.best().setting) == card.best_saving(0.08)


@pytest.mark.parametrize(("spare_s", "kept"), [(2, ((1, 2), (10, 20))), (4, ((3, 1), (30, 10)))])
def test_a_spare_baseline_replaces_only_a_slower_run(spare_s, kept):
    found = Search(Trial(None, (3, 1), (30, 10)), 0.1).with_spare_baseline(spare_s, 10 * spare_s)
    assert found.baseline == Trial(None, *kept)
