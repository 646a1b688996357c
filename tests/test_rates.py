"""Rates over ordinary messages: the bound that may be watched, and the estimate of a rare one."""

import math
from functools import cache

import brute
import numpy as np
import pytest
from scipy.stats import binom

import tersest
from tersest.bounds import share_interval
from tersest.options.models import SpaceOptions
from tersest.search.steering import Steering
from tersest.search.strategies.base import Proposer
from tersest.search.watching import trials_to_bound, watched_interval
from tersest.search.writing import HEAT, MessageWriter
from tersest.session.spaces import open_space


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_the_bound_seldom_fails_even_if_it_is_looked_at_after_every_trial(rate):
    """The exact chance, over every path of 600 trials, that the interval ever leaves the true rate out."""
    alive, failed, least, most = np.ones(1), 0.0, 0, 0
    for trials in range(1, 601):
        alive = np.convolve(alive, [1 - rate, rate])
        least += watched_interval(least, 0, trials)[1] < rate
        most += watched_interval(most + 1, 0, trials)[0] <= rate
        failed += alive[:least].sum() + alive[most + 1 :].sum()
        alive[:least] = alive[most + 1 :] = 0
    assert 0.01 < failed <= 0.05


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (0, 400), (3, 20), (50, 100), (7, 7), (90, 10**5)])
def test_it_is_never_narrower_than_the_interval_for_a_fixed_count(successes, trials):
    (low, high), (fixed_low, fixed_high) = (
        watched_interval(successes, 0, trials),
        share_interval(successes, trials),
    )
    assert low <= fixed_low and fixed_high <= high + 1e-12 and high - low < 2 * (fixed_high - fixed_low)


def test_undecided_trials_count_both_ways():
    assert watched_interval(3, 2, 20) == (watched_interval(3, 0, 20)[0], watched_interval(5, 0, 20)[1])
    assert watched_interval(0, 0, 0) == (0, 1)


@pytest.mark.parametrize("successes", [0, 4])
def test_the_trials_needed_are_the_fewest(successes):
    count = trials_to_bound(0.01, successes)
    assert watched_interval(successes, 0, count)[1] <= 0.01 < watched_interval(successes, 0, count - 1)[1]
    assert binom.cdf(successes, count, 0.01) < 0.025


@cache
def messages():
    """Each message of up to three tokens that the tiny model writes, with its chance."""
    world, chances, level = brute.world(), {}, {(): 1.0}
    for length in range(1, 4):
        masses = (world._last_logits([world.prefix + ids for ids in level]).double() / HEAT).softmax(-1)
        grown = {}
        for (ids, chance), row in zip(level.items(), masses.tolist(), strict=True):
            chances[ids] = chance * sum(row[:3])
            grown |= {(*ids, token): chance * row[token] for token in range(3, len(row))}
        level = grown
        chances |= grown if length == 3 else {}
    begun = 1 - chances.pop(())
    texts = ((world.tokenizer.decode(ids).strip(), chance / begun) for ids, chance in chances.items())
    return [(text, chance) for text, chance in texts if text]


def true_rate(accepts):
    return sum(chance for text, chance in messages() if accepts(text)) / sum(c for _, c in messages())


def probability(budget=10**6, **options):
    return tersest.probability(**brute.world().options, max_length=3, no_sweep=True, budget=budget, **options)


def test_a_common_rate_is_covered_by_its_interval():
    result = probability(function=lambda reply, prompt: "b" in prompt, samples=600)
    assert result.rare is None and result.rate.trials + result.rate.skipped == 600
    assert result.rate.low < true_rate(lambda text: "b" in text) < result.rate.high < result.rate.low + 0.2


def test_a_rare_rate_is_estimated_from_far_fewer_samples_than_would_show_it():
    def works(text):
        return text.count("ab") == 3 or text.count("cc") == 3

    def check(reply, prompt):
        return works(prompt), max(prompt.count("ab"), prompt.count("cc")) / 3

    result, truth = probability(function=check, samples=600), true_rate(works)
    assert truth < 1e-4 and result.rate.successes == 0
    assert truth / 3 < result.rare.estimate < 3 * truth and result.rare.at_least <= truth
    assert works(result.rare.likeliest) and "no bound" in repr(result)


def test_steering_that_leads_nowhere_leaves_its_other_samples_to_the_bound():
    result = probability(function=lambda reply, prompt: False, samples=2000, budget=40_000)
    assert result.rare is None and result.rate.successes == 0
    assert 0.15 * 2000 < result.rate.trials + result.rate.skipped < 2000


def test_no_estimate_stands_beside_a_plain_message_that_worked():
    text = min(messages(), key=lambda each: abs(each[1] - 0.012))[0]
    result = probability(function=lambda reply, prompt: prompt == text, samples=900)
    assert result.rare is None and result.rate.trials + result.rate.skipped == 900
    assert result.rate.successes


def test_steered_draws_are_weighted_back_to_the_plain_chances():
    _, space = open_space(SpaceOptions.parse(**brute.world().options))
    writer = MessageWriter(Proposer(space.model, space.frame), space.frame, longest=3)
    steering = Steering(writer, np.random.default_rng(0))
    steering.aim([draw.path for draw in steering.rate(["bcb", "a"])], np.array([0.7, 0.3]))
    draws = steering.draw(4000)
    for accepts in (bool, lambda text: text == "bcb", lambda text: "cb" in text):
        weighted = sum(math.exp(draw.log_weight) for draw in draws if accepts(writer.text(draw.path))) / 4000
        assert weighted == pytest.approx(sum(c for text, c in messages() if accepts(text)), rel=0.15)
