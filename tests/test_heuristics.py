"""What the heuristics rank by, and what they show besides the shortest witness."""

import math

import numpy as np
import pytest
from pupil import pupil, reply
from rapidfuzz.distance import Levenshtein

import tersest
from tersest.api.find import run_find
from tersest.cli.blocks import result_lines
from tersest.models.meter import Exhausted
from tersest.options.find import FindOptions
from tersest.options.models import ModelOptions, SpaceOptions
from tersest.search import heuristics
from tersest.search.evaluator import TargetEvaluator
from tersest.search.forecast import Forecast
from tersest.search.strategies.edits import repair
from tersest.search.strategies.seeds import seeds
from tersest.search.target_problem import TargetProblem
from tersest.session.loading import load_model
from tersest.session.spaces import open_space
from tersest.targets.text import Prefix


def find(text, **options):
    return tersest.find(text, model=pupil(), no_cache=True, no_sweep=True, **options)


def test_the_forecast_learns_which_word_a_prompt_needs_in_any_spelling():
    pieces = [b" plum", b"Plum", *(b" w%d" % n for n in range(10))]
    forecast, random = Forecast(pieces), np.random.default_rng(0)
    assert forecast.losses([(0,)]) == [0]
    for _ in range(40):
        prompt = tuple(random.choice([0, *range(2, 12)], 5, replace=False).tolist())
        forecast.learn_loss(prompt, 0.5 if 0 in prompt else 8)
    same, respelt, without = forecast.losses([(4, 0, 3, 9, 2), (4, 1, 3, 9, 2), (4, 5, 3, 9, 2)])
    assert same < respelt < without / 2


@pytest.mark.parametrize("seed", range(3))
def test_a_text_with_no_witness_gets_its_nearest_miss(seed):
    text = "The lemon is a lemon, said nobody, ever."
    result = find(text, budget=1500, seed=seed, hint="lemon", max_length=2)
    assert (result.status, result.upper) == ("unknown", None)
    assert result.near.output == reply(result.near.prompt, result.target.tokens) == "The lemon is a lemon."
    assert result.near.distance == Levenshtein.distance(result.near.output, text)
    assert result.near.shared == len("The lemon is a lemon")
    assert result.spent.model_tokens <= 1500 * 1.05
    assert any("bounds nothing" in line for line in result_lines(result))


def test_turns_grow_with_the_batch_that_the_device_takes(monkeypatch):
    sizes, examine = [], TargetEvaluator.examine

    def counted(self, proposal, strategy):
        if strategy == "repair" and proposal.prompts:
            sizes.append(len(proposal.prompts))
            raise KeyboardInterrupt
        return examine(self, proposal, strategy)

    monkeypatch.setattr(TargetEvaluator, "examine", counted)
    monkeypatch.setattr(
        heuristics, "STRATEGIES", [s for s in heuristics.STRATEGIES if s.start in (seeds, repair)]
    )
    for jobs in (32, 128):
        loaded = load_model(ModelOptions.parse(model=pupil()))
        loaded.model.jobs_at_once = jobs
        options = FindOptions.parse(no_cache=True, no_sweep=True, rho=1, budget=100_000)
        with pytest.raises(tersest.Interrupted):
            run_find("The lemon is a lemon, said nobody, ever.", options, loaded)
    assert sizes == [10, 40]


def test_a_miss_costs_no_more_on_a_longer_text():
    def cost(repeats):
        _, space = open_space(SpaceOptions(model=pupil()))
        case = TargetProblem(space, Prefix("Ada hid a drum. " * repeats), 500)
        space.model.meter.start()
        (score,) = case.score([space.frame.tokens("lemon")], [math.inf])
        assert not score.accepted and score.loss < math.inf
        return space.model.meter.tokens

    assert cost(10) == cost(40)


def test_a_sweep_on_a_small_budget_finishes_a_long_survivor():
    """It must not spend all on starting new prompts, which would each be refuted at once."""
    model, tokenizer = pupil()
    likeliest = model(**tokenizer("<s>", return_tensors="pt")).logits[0, -1].topk(20).indices
    replies = (reply(tokenizer.decode(token), 40) for token in likeliest if token > 2)
    text = next(text for text in replies if len(tokenizer.encode(text)) > 5 and text != reply("", 40))
    result = tersest.find(text, model=pupil(), no_cache=True, sweep_only=True, budget=250)
    assert result.upper == 1


def test_a_score_says_how_far_the_output_agreed():
    _, space = open_space(SpaceOptions(model=pupil()))
    case = TargetProblem(space, Prefix("The lemon is a drum."), 500)
    (score,) = case.score([space.frame.tokens("lemon")], [math.inf])
    assert reply("lemon", score.agreed) == "The lemon is a"


def test_a_witness_is_kept_though_the_budget_ends_while_it_is_rechecked(monkeypatch):
    def too_dear(*_):
        raise Exhausted

    monkeypatch.setattr(TargetProblem, "rechecked", too_dear)
    result = find("It is Paris.", budget=600, hint="What is the capital of France?", rho=1)
    assert reply(result.witness.prompt, 20) == "It is Paris."
