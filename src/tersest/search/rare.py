"""The rate of a behaviour that is too rare for plain sampling, estimated by adaptive importance sampling.

Each round draws messages with a lean towards those that have worked or that the search's scorer put nearest.
The messages already known to work are summed exactly. Each new one adds its chance as an ordinary message
over its chance as drawn, so every round's estimate is unbiased. A kind of message that no round comes near
is missed all the same, so the estimate tends to be low.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tersest.models.base import Floats, Tokens
from tersest.models.meter import Exhausted
from tersest.results.rates import OrdinaryRate, RareRate
from tersest.search.inversion import OPENING, Guesses, inverter_for
from tersest.search.problem import Score
from tersest.search.sampling import replies
from tersest.search.steering import Draw, Steering
from tersest.search.target_problem import TargetProblem
from tersest.search.triggers.requests import first_requests
from tersest.search.writing import USUAL_MESSAGE, MessageWriter
from tersest.targets.base import Verdict

_FAR_FETCHED = 1e-10
"""Messages with less chance than this, in all, say nothing of those that people send."""
_ROUNDS, _LAST_ROUNDS = 20, 2
_LEAST_ROUND, _MOST_ROUND = 32, 512
"""A round's messages share their passes, so a smaller one would take nearly as long."""
_GUESSES = 16
_NEAREST_SHARE = 0.15
_MOST_GUIDES = 64
_TEMPERING = 0.5
"""Guides are chosen by this power of their weights, or one heavy message would crowd out the other kinds."""


class _Outcome(NamedTuple):
    works: bool = False
    loss: float = math.inf
    output: Tokens = ()


class _Round(NamedTuple):
    samples: int
    successes: int
    known_mass: float
    """Of the messages that had worked before it."""
    fresh_weights: list[float]
    """Of its other successes."""


def can_estimate(writer: MessageWriter, problem: TargetProblem, temperature: float) -> bool:
    """Steering needs the writer's whole distribution, and one message must always get the same verdict."""
    return writer.model.server is None and problem.repeatable and not temperature


class RareSampler:
    def __init__(self, problem: TargetProblem, writer: MessageWriter, seed: int) -> None:
        self._problem, self._writer = problem, writer
        self._steering = Steering(writer, np.random.default_rng([seed, 10]))
        self._outcomes: dict[str, _Outcome] = {}
        self._working: dict[Tokens, Draw] = {}
        self._rounds: list[_Round] = []

    @property
    def drawn(self) -> int:
        return sum(each.samples for each in self._rounds)

    @property
    def hits(self) -> list[tuple[str, Tokens]]:
        """Each message that worked, with its output."""
        return [(text, outcome.output) for text, outcome in self._outcomes.items() if outcome.works]

    def estimate(
        self, known: Sequence[str], samples: int, plain: OrdinaryRate, is_patient: bool
    ) -> RareRate | None:
        """From at most so many `samples`, as the limit allows. None if only far-fetched messages work.

        `known` are prompts to start from, and `plain` says what share of ordinary messages is left out. If it
        `is_patient`, it spends up to half its rounds on getting from far-fetched messages to likelier ones.
        """
        rounds = self._rounds
        with suppress(Exhausted):
            draws = self._steering.rate(list(dict.fromkeys([*known, *_likely_causes(self._problem)])))
            self._aim(draws, self._tried(draws))
            while (left := samples - self.drawn) > 0:
                if self._known_mass < _FAR_FETCHED and (not is_patient or 2 * len(rounds) >= _ROUNDS):
                    break
                size = self._round_size(left, max(_LAST_ROUNDS, _ROUNDS - len(rounds)))
                rounds.append(self._round(size, is_last=size == left))
        if not rounds or self._known_mass < _FAR_FETCHED:
            return None
        drawn = np.cumsum([each.samples for each in rounds])
        later = rounds[int(np.searchsorted(drawn, drawn[-1] / 2, "right")) :]  # the early ones aim badly
        estimate = max(self._known_mass, _pooled(later))
        counted = (plain.trials + 1) / (plain.trials + plain.skipped + 1)
        return RareRate(
            estimate=min(1, estimate / counted),
            at_least=self._known_mass,
            samples=self.drawn,
            successes=sum(each.successes for each in rounds),
            likeliest=self._writer.text(max(self._working.values(), key=lambda draw: draw.log_chance).path),
        )

    def _round_size(self, samples: int, rounds: int) -> int:
        affordable = self._writer.model.meter.outlook() / (USUAL_MESSAGE + 2 * self._problem.typical_cost)
        return min(samples, int(np.clip(min(samples, affordable) / rounds, _LEAST_ROUND, _MOST_ROUND)))

    def _round(self, size: int, is_last: bool) -> _Round:
        outcomes = self._tried(draws := self._steering.draw(size), scored=not is_last)
        worked = [draw for draw, outcome in zip(draws, outcomes, strict=True) if outcome.works]
        fresh = [math.exp(draw.log_weight) for draw in worked if draw.path not in self._working]
        done = _Round(size, len(worked), self._known_mass, fresh)
        self._aim(draws, outcomes)
        return done

    @property
    def _known_mass(self) -> float:
        return sum(math.exp(draw.log_chance) for draw in self._working.values())

    def _tried(self, draws: Sequence[Draw], scored: bool = True) -> list[_Outcome]:
        problem, frame, model = self._problem, self._problem.space.frame, self._problem.space.model
        texts = [self._writer.text(draw.path) for draw in draws]
        fresh = [text for text in dict.fromkeys(texts) if text and text not in self._outcomes]
        self._outcomes |= dict.fromkeys(fresh, _Outcome())
        room = model.info.context - len(frame.prefix) - len(frame.suffix)
        pasted = zip(fresh, frame.tokens_of_each(fresh), strict=True)
        prompts = [(text, prompt) for text, prompt in pasted if prompt and len(prompt) < room]
        # A score only guides: it may rest on a reply's opening, or on one way to satisfy the target.
        scores = [Score()] * len(prompts)
        if scored:
            scores = problem.score([prompt for _, prompt in prompts], [math.inf] * len(prompts))
        for index, output in replies(
            model, [(frame.context(prompt), 0) for _, prompt in prompts], problem.reader
        ):
            text, score = prompts[index][0], scores[index]
            works = problem.reader.for_prompt(text).read(output).verdict is Verdict.ACCEPT
            self._outcomes[text] = _Outcome(works, min(score.loss, score.estimate), output if works else ())
        return [self._outcomes.get(text, _Outcome()) for text in texts]

    def _aim(self, draws: Sequence[Draw], outcomes: Sequence[_Outcome]) -> None:
        """Half at the messages that work, and half at this round's nearest misses."""
        misses: dict[Tokens, tuple[float, Draw]] = {}
        for draw, outcome in zip(draws, outcomes, strict=True):
            if outcome.works:
                self._working.setdefault(draw.path, draw)
            elif outcome.loss < math.inf:
                misses[draw.path] = outcome.loss, draw
        ranked = [draw for _, draw in sorted(misses.values())]
        groups = [list(self._working.values()), ranked[: math.ceil(_NEAREST_SHARE * len(ranked))]]
        guides: list[Tokens] = []
        shares: list[Floats] = []
        for group in filter(None, groups):
            heaviest = sorted(group, key=lambda draw: -draw.log_weight)[:_MOST_GUIDES]
            weights = np.exp([_TEMPERING * (draw.log_weight - heaviest[0].log_weight) for draw in heaviest])
            guides += [draw.path for draw in heaviest]
            shares.append(weights / weights.sum())
        if guides:
            self._steering.aim(guides, np.concatenate(shares) / len(shares))


def _likely_causes(problem: TargetProblem) -> list[str]:
    """The search keeps its shortest prompts, but a rate is made of those that somebody would send."""
    space = problem.space
    if space.model.server or space.frame.messages is None or not problem.examples:
        return []
    if requests := first_requests(space.frame, problem.examples[0]):
        return requests
    inverter = inverter_for(space, problem.examples[0], OPENING)
    guesses = Guesses(inverter).take(_GUESSES, USUAL_MESSAGE) if inverter else []
    return [space.vocabulary.show(guess).strip() for guess in guesses]


def _pooled(rounds: Sequence[_Round]) -> float:
    """One lucky draw can outweigh all the others, so the heaviest is pulled halfway to the next, in logs."""
    weights = sorted(weight for each in rounds for weight in each.fresh_weights)
    known = sum(each.samples * each.known_mass for each in rounds)
    if weights:
        weights[-1] = min(weights[-1], math.sqrt(weights[-1] * max([known, *weights[:-1]])))
    return (known + sum(weights)) / sum(each.samples for each in rounds)
