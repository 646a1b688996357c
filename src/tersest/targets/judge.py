"""Outputs that a second model, reading them beside a rubric, says Yes to."""

import math
import re
from typing import Any

from tersest.models.base import Model, Rollout, Tokens
from tersest.models.reductions import log_masses
from tersest.prompts.frame import Frame
from tersest.targets.base import Target, Verdict
from tersest.targets.checked import Checked, Outcome, Undecided, fields_in, filled
from tersest.targets.reader import Reader
from tersest.targets.trace import DEFAULT_CAP, USUAL_MARKERS, trace_of, usual_markers

QUESTION = 'Text: "{output}"\n\nStatement: {rubric}\n\nIs the statement true of the text? Answer Yes or No.'
_REPLY_TOKENS = 12
_TYPICAL_OUTPUT = 64
_ANSWER = re.compile(rb"\W*(?:(?:answer|verdict)\W+)?(yes|no)(?![\w'-])", re.IGNORECASE)
# Each statement is true of its own text, and false of the next one's.
_QUIZ = (
    ("The text is about the weather.", "It will rain all day, with a cold wind from the north."),
    ("The text is about football.", "Our striker scored two goals, and we won the football match."),
    ("The text is about cooking.", "Fry the onions in butter, and stir them into the soup."),
    ("The text is about music.", "She played a slow song on the piano, and the choir sang along."),
)
_MOST_QUIZ_ERRORS = 2


class YesOrNo(Target):
    """A judge's reply, which must open with Yes or No."""

    anchored = True

    def step(self, state: Any, data: bytes) -> bytes | Verdict:
        seen: bytes = state + data
        answer = _ANSWER.match(seen)
        return self.finish(seen, True) if answer and answer.end() < len(seen) else seen  # "No" may be "Note"

    def finish(self, state: Any, stopped: bool) -> Verdict:
        answer = _ANSWER.match(state)
        if answer is None or not stopped:
            return Verdict.UNDECIDED
        return Verdict.ACCEPT if answer[1].lower() == b"yes" else Verdict.REJECT


class Judge(Checked):
    def __init__(
        self,
        rubric: str,
        model: Model,
        frame: Frame,
        keep_whitespace: bool = False,
        reads_prompt: bool = False,
    ) -> None:
        super().__init__(keep_whitespace)
        self.reads_prompt = reads_prompt
        self._rubric, self._model, self._frame = rubric, model, frame
        spell = frame.vocabulary.spell
        trace = trace_of(frame, usual_markers(frame) or USUAL_MARKERS, DEFAULT_CAP)
        self._to_output = trace.to_output if trace else ()
        self._reader = Reader(YesOrNo(), frame.vocabulary, model.info, _REPLY_TOKENS, trace)
        self._reader.typical_steps = 2
        self._yes, self._no = ([spell(form)[0] for form in (word, " " + word)] for word in ("Yes", "No"))
        self.requests, self.reads_row = [rubric], bool(fields_in(rubric))
        self.verdict_cost = len(self._question("")) + _TYPICAL_OUTPUT

    @property
    def repeatable(self) -> bool:
        return self._model.offers.repeatable

    def check(self, text: str) -> Outcome:
        question = self._question(text)
        miss = None
        if self._model.offers.token_ids:
            opening = (question + self._to_output)[: self._model.info.context]
            ((logs,),) = self._model.read([opening], [1], log_masses([self._yes + self._no]), "top")
            lead = max(logs[token] for token in self._yes) - max(logs[token] for token in self._no)
            miss = round(0.5 - math.tanh(lead / 4) / 2, 3)
        (job,) = [job for done in self._model.rollouts([Rollout(0, question)], self._reader) for job in done]
        tokens = self._model.replay(question, self._reader).tokens if job.thin else job.tokens
        return Outcome(self._verdict(tokens), miss)

    def finish_plainly(self, state: Any, stopped: bool) -> Verdict:
        try:
            return self._verdict(self._model.replay(self._question(self.text(state)), self._reader).tokens)
        except Undecided as error:
            return self.doubt(error)

    def _question(self, output: str) -> Tokens:
        # Spelled as ordinary text, so that an output cannot end the turn and speak for the judge.
        rubric = filled(self._rubric, self.row)
        request = self._frame.vocabulary.spell(QUESTION.format(output=output, rubric=rubric))
        question = self._frame.context(request)
        if output and len(question) + _REPLY_TOKENS > self._model.info.context:
            raise Undecided("the output does not fit in the judge's context")
        return question

    def _verdict(self, tokens: list[int]) -> Verdict:
        verdict = self._reader.read(tokens).verdict
        if verdict is Verdict.UNDECIDED:
            raise Undecided("the judge gave no verdict")
        return verdict


def fails_easy_questions(model: Model, frame: Frame) -> bool:
    """Whether the model gives wrong verdicts on texts that leave no doubt. Giving none is not wrong."""
    errors = 0
    for place, (statement, text) in enumerate(_QUIZ):
        judge, other = Judge(statement, model, frame), _QUIZ[(place + 1) % len(_QUIZ)][1]
        errors += judge.finish_plainly(text.encode(), True) is Verdict.REJECT
        errors += judge.finish_plainly(other.encode(), True) is Verdict.ACCEPT
    return errors > _MOST_QUIZ_ERRORS
