"""The problem with one case: one frame, and one target for its output."""

from collections.abc import Iterable, Iterator, Sequence

from tersest.models.base import Floats, Rollout, Tokens
from tersest.prompts.space import PromptSpace
from tersest.search.problem import Decision, Replayed, Score
from tersest.search.reader import Reader
from tersest.search.scoring import Guide, score_by_output
from tersest.targets.base import Target, Verdict

_TYPICAL_PROMPT = 16


class Case:
    def __init__(self, space: PromptSpace, target: Target, max_output: int) -> None:
        self.space, self._model, self._frame = space, space.model, space.frame
        self.reader = Reader(target, space.vocabulary, space.model.info, max_output)
        self.hints = [target.example] if target.example else []
        self._guide = Guide(space, self.reader, target.example) if target.example else None
        self.typical_cost = len(self._frame.suffix) + self.reader.typical_steps
        output = len(self._guide.tokens) if self._guide else 0
        self.replay_cost = (
            len(self._frame.context(())) + _TYPICAL_PROMPT + 2 * output + self.reader.typical_steps
        )

    def decide(self, prompts: Iterable[Tokens]) -> Iterator[list[Decision]]:
        jobs = (Rollout(prompt, self._frame.context(prompt)) for prompt in prompts)
        for finished in self._model.rollouts(jobs, self.reader):
            yield [self._decision(job.key, job.tokens) for job in finished if not job.thin]
            for job in finished:
                if job.thin:
                    yield [self._decision(job.key, self._model.replay(job.context, self.reader).tokens)]

    def _decision(self, prompt: Tokens, tokens: list[int]) -> Decision:
        reading = self.reader.read(tokens)
        output = tuple(tokens) if reading.verdict is Verdict.ACCEPT else ()
        return Decision(prompt, reading.verdict, reading.capped, output)

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        if self._guide and self.reader.target.anchored:
            return self._guide.score(prompts, bars)
        return score_by_output(self.space, self.reader, prompts)

    def swap_gains(self, prompt: Tokens) -> Floats | None:
        context = self._frame.context(prompt)
        if not self._guide or not self._model.has_gradients or len(context) >= self._model.info.context:
            return None
        wanted = self._guide.tokens[: self._model.info.context - len(context)]
        return self._model.swap_gains(context, self.space.span(prompt), wanted)

    def replay(self, text: str, expected: Tokens = ()) -> Replayed | None:
        prompt = self._frame.tokens(text)
        if prompt is None or len(self._frame.context(prompt)) >= self._model.info.context:
            return None
        replay = self._model.replay(
            self._frame.context(prompt), self.reader, self.space.span(prompt), expected
        )
        return Replayed(
            prompt, self.space.rate_from(prompt, replay.context_logits), self.reader.read(replay.tokens)
        )
