"""The problem with one case: one frame, and one target for its output."""

from collections.abc import Iterable, Iterator, Sequence

from tersest.models.base import Floats, Rollout, Tokens
from tersest.models.meter import Exhausted
from tersest.prompts.space import PromptSpace
from tersest.search.outputs import Computed, Outputs
from tersest.search.problem import LONG_TEXT, Decision, Replayed, Score
from tersest.search.scoring.margins import HORIZON, MarginScorer
from tersest.search.scoring.outputs import OutputScorer
from tersest.search.scoring.served import ClosenessScorer
from tersest.search.screen import Screen
from tersest.targets.base import Target, Verdict
from tersest.targets.reader import Reader, Reading
from tersest.targets.trace import Trace

_TYPICAL_PROMPT = 16


class TargetProblem:
    def __init__(
        self,
        space: PromptSpace,
        target: Target,
        max_output: int,
        trace: Trace | None = None,
        to_the_end: bool = False,
        hint: str | None = None,
    ) -> None:
        self.space, self._model, self._frame = space, space.model, space.frame
        self.reader = Reader(target, space.vocabulary, space.model.info, max_output, trace, to_the_end)
        self.outputs: Outputs = Computed(space.model)
        self.examples = [target.example] if target.example else []
        self.requests = [*filter(None, [hint]), *target.requests]
        spelled = space.vocabulary.spell(target.example or "")
        # An output cannot be teacher-forced from its start if a trace comes first.
        self._margin_scorer = self._new_margin_scorer(target.example or "") if spelled and not trace else None
        self._scorer = self._new_scorer(target.example if spelled and target.anchored else None)
        long = target.narrow and self._scorer is self._margin_scorer and len(spelled) >= LONG_TEXT
        self.long_text = target.example if long else None
        self.typical_cost = len(self._frame.suffix) + self.reader.typical_steps + target.verdict_cost
        context = len(self._frame.context(())) + _TYPICAL_PROMPT
        self.score_cost = self.replay_cost = context + 2 * len(spelled) + 3 + target.verdict_cost
        if self._scorer is not self._margin_scorer or to_the_end or space.model.server:
            self.replay_cost = context + self.reader.longest + 2 * target.verdict_cost
            self.score_cost += trace.cap // 4 if trace else 0

    def _new_margin_scorer(self, text: str) -> MarginScorer | None:
        space, terms = self.space, self._model.meter.account.terms
        if self._model.offers.prompt_logprobs:
            return MarginScorer(space, self.reader, text)
        # A local model is slower than most servers, so it is worth asking only when requests cost something.
        scarce = terms.max_requests is not None or terms.price_output is not None
        if not scarce or space.prior is self._model:
            return None
        return MarginScorer(
            PromptSpace(space.prior, space.frame, space.rho, space.temperature, 0), self.reader, text
        )

    def _new_scorer(self, text: str | None) -> MarginScorer | OutputScorer | ClosenessScorer | Screen:
        if text is not None and not self._model.offers.prompt_logprobs:
            served = ClosenessScorer(self.space, self.reader, text)
            return Screen(served, self._margin_scorer) if self._margin_scorer else served
        return (
            self._margin_scorer
            if self._margin_scorer and text is not None
            else OutputScorer(self.space, self.reader)
        )

    @property
    def repeatable(self) -> bool:
        return self._model.offers.repeatable and self.reader.target.repeatable

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        jobs = (Rollout(prompt, self._frame.context(prompt)) for prompt in prompts)
        for finished in self.outputs.run(jobs, self.reader):
            decisions = []
            try:
                for job in finished:
                    decisions.append(self._decision(job))
            except Exhausted:  # a verdict may take long, and those reached are kept
                yield decisions
                raise
            yield decisions

    def _decision(self, job: Rollout) -> Decision:
        reading = self.reader.read(job.tokens)
        if reading.capped and self.reader.needs(job.context, job.tokens) is None:
            return Decision(job.key, Verdict.UNDECIDED)  # a worker's check gave up on it before the cap
        output = tuple(job.tokens) if reading.verdict is Verdict.ACCEPT else ()
        return Decision(job.key, reading.verdict, reading.capped, output)

    def read(self, output: Tokens) -> Reading:
        return self.reader.read(output)

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        return self._scorer.score(prompts, bars)

    def swap_gains(self, prompt: Tokens, agreed: int) -> Floats | None:
        context = self._frame.context(prompt)
        # A prior's gradients are only worth having if it judges prompts as the server does.
        model = self.space.prior if isinstance(self._scorer, Screen) and self._scorer.helps else self._model
        if not self._margin_scorer or not model.has_gradients or len(context) >= self._model.info.context:
            return None
        wanted = self._margin_scorer.tokens[: self._model.info.context - len(context)]
        if self.long_text:  # tokens far past the first miss only add cost
            wanted = wanted[: agreed + HORIZON]
        return model.swap_gains(context, self.space.span(prompt), wanted)

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        prompt = self._frame.tokens(text)
        if prompt is None or len(context := self._frame.context(prompt)) >= self._model.info.context:
            return None
        hint = expected if self.reader.needs(context, expected) else ()
        replay = self._model.replay(context, self.reader, self.space.span(prompt), hint)
        rated = self.space.rate_from(prompt, replay.context_logits)
        return Replayed(prompt, rated, self.reader.read(replay.tokens, plainly=True))
