"""Scoring a prompt by its margins along an output that the target accepts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from rapidfuzz.distance import Prefix

from tersest.models.base import Floats, Rollout, Tokens
from tersest.models.reductions import Lead, leads, winners
from tersest.prompts.space import PromptSpace
from tersest.search.problem import CLEAR_LEAD, COARSE_DOUBT, NEAR_MISS, Score
from tersest.targets.base import Verdict
from tersest.targets.reader import Reader

_SHARPNESS = 5
"""Any softer, and a text's many narrow wins outweigh its one miss."""
_FIRST_STAGE, _LATE_STAGE, _LONGEST_STAGE = 2, 8, 64
_EARLY_SHARE = 0.25
HORIZON = 32
"""A prompt that has missed a token is followed no further than this, however long the text."""


def shortfall(margins: Floats) -> Floats:
    """Over the last axis. Only the argmax counts, so a token that wins comfortably costs next to nothing."""
    total: Floats = np.logaddexp(0, -_SHARPNESS * margins).sum(-1) / _SHARPNESS
    return total


@dataclass
class _Progress:
    context: Tokens
    bar: float
    wanted: Tokens = ()
    margins: list[float] = field(default_factory=list)
    detour: bool | None = None
    """Whether the first token to beat the wanted one might still lead to acceptance. None while none has."""

    @property
    def loss(self) -> float:
        total = float(shortfall(np.array(self.margins)))
        if len(self.margins) < HORIZON:
            return total
        # On the scale of a text as long as the horizon, and the less the further the prompt got.
        return total * HORIZON / len(self.margins) + math.log(len(self.wanted) / len(self.margins))

    @property
    def unscored(self) -> int:
        return (len(self.wanted) if self.detour is None else min(len(self.wanted), HORIZON)) - len(
            self.margins
        )

    def next_count(self, stage: int) -> int:
        """Most prompts that get far go on to the end, so a short remainder is not worth a pass of its own."""
        takes_the_rest = stage >= _LATE_STAGE and self.unscored < 2 * stage
        return self.unscored if takes_the_rest else min(stage, self.unscored)


class MarginScorer:
    """Teacher-forces an accepted output in growing stages, and drops a prompt once it passes its bar."""

    def __init__(self, space: PromptSpace, reader: Reader, text: str) -> None:
        self._space, self._reader = space, reader
        self._stops = sorted(space.model.info.stop_ids)
        spellings = [text, " " + text] if space.frame.messages else [" " + text, text]
        spelled = dict.fromkeys(space.vocabulary.spell(spelling) for spelling in spellings)
        usable = [tokens for tokens in spelled if not reader.rejects(tokens)] or list(spelled)
        self.spellings = [self._with_stop(tokens) for tokens in usable]
        self.tokens = self.spellings[0]
        self._doubt = 0.0 if space.model.screening_bound is None else COARSE_DOUBT

    def _with_stop(self, tokens: Tokens) -> Tokens:
        if self._reader.target.anchored and not self._reader.accepts_early(tokens):
            return tokens + tuple(self._stops[:1])
        return tokens

    def score(self, prompts: Sequence[Tokens], bars: Sequence[float]) -> list[Score]:
        frame, model = self._space.frame, self._space.model
        trials = [_Progress(frame.context(prompt), bar) for prompt, bar in zip(prompts, bars, strict=True)]
        live = [trial for trial in trials if len(trial.context) < model.info.context]
        openings = list(dict.fromkeys(token for tokens in self.spellings for token in self._good(tokens[0])))
        reduce = leads([openings] * len(live))
        for trial, found in zip(
            live,
            model.read([trial.context for trial in live], [1] * len(live), reduce, "ranking"),
            strict=True,
        ):
            spelling = next(tokens for tokens in self.spellings if found[0].token in self._good(tokens[0]))
            trial.wanted = spelling[: self._room(trial)]
            self._record(trial, found)
        stage = _FIRST_STAGE
        while live := [trial for trial in live if self._goes_on(trial)]:
            counts = [trial.next_count(stage) for trial in live]
            sequences = [
                t.context + t.wanted[: len(t.margins) + n - 1] for t, n in zip(live, counts, strict=True)
            ]
            wanted = (t.wanted[len(t.margins) :][:n] for t, n in zip(live, counts, strict=True))
            reduce = leads([self._good(token) for tokens in wanted for token in tokens])
            for trial, found in zip(live, model.read(sequences, counts, reduce, "ranking"), strict=True):
                self._record(trial, found)
            stage = min(_LONGEST_STAGE, 2 * stage)

        outputs = {
            index: trial.wanted for index, trial in enumerate(trials) if trial.wanted and trial.detour is None
        }
        detours = [Rollout(index, trial.context) for index, trial in enumerate(trials) if trial.detour]
        for finished in model.rollouts(detours, self._reader, "ranking"):
            outputs |= {job.key: tuple(job.tokens) for job in finished}
        return [self._conclude(trial, outputs.get(index)) for index, trial in enumerate(trials)]

    def rechecked(self, prompt: Tokens, score: Score) -> Score:
        """The score once its near ties have been decided in full precision, for less than a replay."""
        if score.sure or not self._doubt:
            return score
        context, output = self._space.frame.context(prompt), score.output
        # A prompt that fails mostly does so at its worst margin, and a long text is dear to read to its end.
        worst = int(np.argmin(score.margins)) + 1
        for end in (worst, len(output)) if worst + HORIZON < len(output) else (len(output),):
            (choices,) = self._space.model.along([context + output[:end]], [end], winners)
            if (true := tuple(choice.token for choice in choices)) != output[:end]:
                if not self._reader.rejects(true[: Prefix.similarity(true, output) + 1]):
                    return score  # it may write the same text in other tokens, which only a replay can tell
                return Score(score.loss + NEAR_MISS, margins=score.margins)
        return replace(score, sure=True)

    @staticmethod
    def _goes_on(trial: _Progress) -> bool:
        """A prompt that has used up much of its bar early would most likely pass it later."""
        done = len(trial.margins) / max(1, len(trial.margins) + trial.unscored)
        allowed = trial.bar * (_EARLY_SHARE + (1 - _EARLY_SHARE) * done)
        return trial.unscored > 0 and (trial.detour is None or trial.loss <= allowed)

    def _good(self, token: int) -> Sequence[int]:
        return self._stops if token in self._stops else (token,)

    def _record(self, trial: _Progress, found: list[Lead]) -> None:
        for lead in found:
            # Rounded, so that the last bits of a kernel's sums seldom steer the search.
            margin, done = round(lead.margin, 3), trial.wanted[: len(trial.margins)]
            if margin < 0 and (rest := self._respelled(trial.wanted[len(done) :], lead.rival)):
                trial.wanted = (done + rest)[: self._room(trial)]
                trial.margins.append(-margin)
                return
            trial.margins.append(margin)
            if margin < -self._doubt and trial.detour is None:
                trial.detour = not self._reader.rejects((*done, lead.rival))

    def _respelled(self, wanted: Tokens, rival: int) -> Tokens:
        """The same text begun with `rival`, if that only divides white space otherwise, as models do."""
        vocabulary = self._space.vocabulary
        pieces, spaces = vocabulary.pieces, b""
        if not pieces[rival].isspace():
            return ()
        for count, token in enumerate(wanted, 1):
            if not pieces[token].isspace():
                break
            if (spaces := spaces + pieces[token]).startswith(pieces[rival]):
                left = spaces.removeprefix(pieces[rival])
                if not left or left in vocabulary.by_piece:
                    return (rival, *vocabulary.by_piece.get(left, [])[-1:][: len(left)], *wanted[count:])
        return ()

    def _room(self, trial: _Progress) -> int:
        return min(self._reader.max_output, self._space.model.info.context - len(trial.context))

    def _conclude(self, trial: _Progress, output: Tokens | None) -> Score:
        if output is not None and self._reader.read(output).verdict is Verdict.ACCEPT:
            sure = trial.detour is None and min(trial.margins) > (CLEAR_LEAD if self._doubt else 0)
            return Score(
                trial.loss if trial.detour is None else 0.0, True, output, sure, margins=trial.margins
            )
        missed = tuple(
            token for margin, token in sorted(zip(trial.margins, trial.wanted, strict=False)) if margin < 0
        )
        if trial.detour is None:
            return Score()
        if trial.unscored > 0:
            # A bad start is followed by more misses, though fewer than in proportion.
            estimate = trial.loss * math.sqrt(1 + trial.unscored / len(trial.margins))
            return Score(estimate=estimate, margins=trial.margins)
        agreed = next(step for step, margin in enumerate(trial.margins) if margin < 0)
        return Score(trial.loss, missed=missed, agreed=agreed, margins=trial.margins)
