"""What a goal's proof records of its rows and their grading, so that `verify --full` can redo it."""

import os
from typing import Any

from tersest.options.models import SpaceOptions
from tersest.options.targets import BEHAVIOURS
from tersest.options.tasks import FitOptions, TaskOptions
from tersest.results.tasks import Recipe
from tersest.tasks.dataset import Rows

_ELSEWHERE = {*SpaceOptions.model_fields, *BEHAVIOURS, "judge_model"}
_BESIDES = {"seed", "holdout", "must_pass", "hint", "max_output", "reasoning", "max_reasoning"}
RECORDED = (TaskOptions.model_fields.keys() - _ELSEWHERE) | _BESIDES
"""The model, its frame and the check have records of their own. None of these runs code, or writes a file."""


def recipe_of(options: FitOptions, rows: Rows) -> Recipe:
    given = {name: _as_json(getattr(options, name)) for name in sorted(RECORDED & options.model_fields_set)}
    if options.test is not None:
        given["holdout"] = 0  # every row of the data was searched
    return Recipe(
        options={name: value for name, value in given.items() if value is not None}, rows=rows_hash(rows)
    )


def rows_hash(rows: Rows) -> str:
    """Of those that a goal is about."""
    return Rows(rows.searched, rows.data, rows.must_pass).digest


def _as_json(value: Any) -> Any:
    """None for rows or a model that were given as objects."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple) and all(isinstance(each, str) for each in value):
        return list(value)
    return value if isinstance(value, str | int | float) else None
