"""Redoing the proof that no shorter prompt reaches the goal of `fit`."""

import os
from collections.abc import Sequence
from typing import Any

from tersest.api.claims import check_identity, require_trust, vouch_for_proof
from tersest.api.coverage import Coverage, demand
from tersest.api.fit import rows_and_names
from tersest.errors import InputError
from tersest.files import parse_json
from tersest.models.base import Tokens
from tersest.options.commands import VerifyOptions
from tersest.options.tasks import FitOptions
from tersest.prompts.space import PromptSpace
from tersest.results.tasks import FitResult, Goal, Recipe
from tersest.search.redo import redo
from tersest.session.life import Session
from tersest.session.loading import Loaded
from tersest.session.serving import stored_model
from tersest.targets.base import Verdict
from tersest.targets.reader import Reading
from tersest.tasks.goal import Bar
from tersest.tasks.recipe import RECORDED, rows_hash
from tersest.tasks.setup import fixed_text, open_task
from tersest.tasks.task import Task

_NOT_REDONE = "The goal's proof was not redone, so `ruled_out` is unchecked: "


class _Rows:
    """A `Trial`. A prompt works if it passes every row that it must, and clears the bar on the others."""

    def __init__(self, task: Task, goal: Goal) -> None:
        self.space, self._task = task.space, task
        self._bar = Bar.of(goal.measure, goal.level, len(task.searched))
        self._rows = [*task.must_pass, *task.searched]

    def readings(self, prompts: Sequence[Tokens]) -> list[Reading]:
        live = texts = [self.space.frame.text(prompt) or "" for prompt in prompts]
        start = 0
        while live and start < len(self._rows):
            end = start + 1 + start // 4
            self._task.grade(live, self._rows[start:end])
            live, start = [text for text in live if not self._has_failed(text)], end
        return list(map(self._reading, texts))

    def alone(self, prompt: Tokens) -> Reading:
        self._task.grade([text := self.space.frame.text(prompt) or ""], self._rows, plainly=True)
        return self._reading(text)

    def _has_failed(self, text: str) -> bool:
        """Whatever its other rows may give."""
        task = self._task
        pinned, grades = task.known(text, task.must_pass), task.known(text, task.searched)
        return (
            any(grade.passed is False for grade in pinned)
            or len(task.searched) - sum(grade.passed is False for grade in grades) < self._bar.correct
            or sum((grade.loss or 0) - grade.slack for grade in grades) > self._bar.loss
        )

    def _reading(self, text: str) -> Reading:
        right = sum(bool(grade.passed) for grade in self._task.known(text, self._task.searched))
        if self._has_failed(text):
            verdict = Verdict.REJECT
        elif right >= self._bar.correct and self._task.passes_all_it_must(text):
            verdict = Verdict.ACCEPT
        else:
            verdict = Verdict.UNDECIDED
        self._task.grades.pop(text, None)
        return Reading(verdict, b"", stopped=True, capped=False)


def redo_goal(
    claim: FitResult,
    opened: tuple[Loaded, PromptSpace],
    settings: VerifyOptions,
    session: Session,
    cover: Coverage,
) -> bool:
    """Says whether the rows were graded again. A result holds their hash, and not the rows themselves."""
    source = claim.data.source if settings.data is None else settings.data
    if (recipe := claim.recipe) is None or (goal := claim.goal) is None:
        cover.notices.append(_NOT_REDONE + "the result does not say how its rows were read. Run `fit` again.")
        return False
    if settings.data is None and not os.path.exists(claim.data.source or ""):
        cover.notices.append(_NOT_REDONE + "its rows are not at hand. Give them with --data.")
        return False
    options, around = fixed_text(_options(claim, recipe, settings))
    if claim.data.must_pass and options.must_pass is None:
        raise InputError("The goal had rows that must pass. Give them again with --must-pass.")
    rows, names = rows_and_names(source, options, around, claim.original or "")
    with open_task(session, rows, options, claim.original or "", names, opened=opened) as setup:
        if rows_hash(setup.rows) != recipe.rows:
            raise InputError(
                "These are not the rows that the goal was proved on. Give those with --data, and with "
                "--must-pass if it had any."
            )

        def proof() -> str:
            stated, found = claim.grading, setup.grading
            for name in ("objective", "choices", "alpha", "generated", "embedder"):
                demand(getattr(stated, name) == getattr(found, name), f"grading.{name} is not as recorded")
            if stated.check and found.check:
                check_identity(claim.space, setup.task.space, cover, stated.check, found.check)
            trial = _Rows(setup.task, goal)
            if witness := claim.witness:
                reached = trial.alone(tuple(witness.token_ids)).verdict is Verdict.ACCEPT
                demand(reached, f"the witness {witness.prompt!r} does not reach the goal")
            return vouch_for_proof(claim, redo(trial, claim.ruled_out), cover)

        cover.test("proof", proof)
    return True


def _options(claim: FitResult, recipe: Recipe, settings: VerifyOptions) -> FitOptions:
    given: dict[str, Any] = {name: value for name, value in recipe.options.items() if name in RECORDED}
    given |= {"device": settings.device, "given": claim.space.given}
    if claim.space.messages:
        given["messages"] = [turn.model_dump() for turn in claim.space.messages]
    if settings.must_pass is not None:
        given["must_pass"] = settings.must_pass
    if check := claim.grading.check:
        require_trust(check, settings)
        text = parse_json(check.text, "The schema") if check.kind == "json-schema" else check.text
        given[check.kind.replace("-", "_")] = settings.function or text
        if check.kind == "judge":
            given["judge_model"] = settings.helper or stored_model(check.model, check.server)
            given["base_url"] = settings.base_url if settings.helper else None
    elif claim.grading.embedder and settings.helper:
        given["embedder"] = settings.helper
    return FitOptions.parse(**{name: value for name, value in given.items() if value is not None})
