"""Guessing ahead changes how many passes rollouts take, and nothing else."""

import pytest
import tiny
import torch
from test_engine import branching

from tersest.models import scheduler
from tersest.models.base import Rollout
from tersest.models.engine.tree_engine import TreeEngine
from tersest.models.meter import Exhausted
from tersest.options.models import SpaceOptions
from tersest.session.spaces import open_space
from tersest.targets.base import Anything
from tersest.targets.reader import Reader


@pytest.fixture
def passes(monkeypatch):
    """The last position in each."""
    seen, forward = [], TreeEngine._forward
    monkeypatch.setattr(
        TreeEngine, "_forward", lambda self, plan: (seen.append(plan.positions.max()), forward(self, plan))
    )
    return seen


def rolled(network, contexts, guesses, passes, budget=None, watched=(), longest=40):
    """What a caller sees at each step, and the jobs."""
    _, space = open_space(SpaceOptions.parse(model=(network, tiny.byte_tokenizer())))
    model, seen = space.model, []
    if not guesses:
        model._lookahead = None
    model.meter.start(budget)
    jobs = [Rollout(number, context, watched=watched) for number, context in enumerate(contexts)]
    reader = Reader(Anything(), space.vocabulary, model.info, longest)
    passes.clear()

    def run():
        try:
            for finished in model.rollouts(jobs, reader, "ranking"):
                seen.append(([job.key for job in finished], model.meter.tokens, scheduler.asked()))
        except Exhausted:
            seen.append("exhausted")

    list(scheduler.side_by_side([run], 1))
    return seen, jobs, len(passes)


def looping(architecture="llama"):
    """It never stops, and so ends by repeating itself."""
    network = tiny.network(architecture)
    stop = tiny.byte_tokenizer().eos_token_id
    network.lm_head.weight.data[stop] = 0
    return network


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("watched", [(), (3, 4)])
def test_steps_and_costs_are_those_without_guesses(seed, watched, passes):
    network, contexts = tiny.network(seed=seed), branching(7, seed) * 2
    (seen, jobs, _), (due, plain_jobs, _) = (
        rolled(network, contexts, guesses, passes, watched=watched) for guesses in (True, False)
    )
    assert seen == due
    for job, plain in zip(jobs, plain_jobs, strict=True):
        logits = network(torch.tensor([[*job.context, *job.tokens]])).logits[0, len(job.context) - 1 : -1]
        assert job.tokens == plain.tokens == logits.argmax(-1).tolist()
        assert job.margins == pytest.approx(plain.margins, abs=2e-4)
        assert job.near_misses == pytest.approx(plain.near_misses, abs=2e-4)


def test_a_reply_that_was_seen_before_takes_few_passes(passes):
    _, space = open_space(SpaceOptions.parse(model=(looping(), tiny.byte_tokenizer())))
    reader, counts = Reader(Anything(), space.vocabulary, space.model.info, 40), []
    for _ in range(2):
        space.model.engines.reset()
        passes.clear()
        list(space.model.rollouts([job := Rollout(None, (1, 4, 5))], reader, "ranking"))
        counts.append(len(passes))
    assert len(job.tokens) == 40
    assert counts[1] <= 10


@pytest.mark.parametrize("budget", [30, 61, 97])
def test_a_budget_ends_at_the_same_step(budget, passes):
    (seen, jobs, _), (due, plain_jobs, _) = (
        rolled(looping(), branching(2), guesses, passes, budget) for guesses in (True, False)
    )
    assert seen == due
    assert seen[-1] == "exhausted"
    assert [job.tokens for job in jobs] == [job.tokens for job in plain_jobs]


def test_no_guess_goes_past_the_context(passes):
    network = looping("gpt2")
    context = network.config.n_positions
    _, (job,), count = rolled(network, [(1, 4, 5)], True, passes, longest=2 * context)
    assert len(job.tokens) == context - 3 > count
    assert max(passes) < context
