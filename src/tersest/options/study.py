"""The options of a study."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tersest.options.base import Flag
from tersest.options.commands import RunOptions, SeedOptions
from tersest.options.kinds import ModelSource, RowSource
from tersest.options.models import ModelOptions


class StudyOptions(RunOptions, SeedOptions, ModelOptions):
    without = ("replays", "start_token")

    model: Annotated[ModelSource | None, Flag("NAME", short="-m")] = None  # type: ignore[assignment]
    """The model under study. Default: the study's own."""
    size: Annotated[int | None, Field(ge=2), Flag("N")] = None
    """How many items to measure. Default: the study's own."""
    budget: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The limit on token positions for each search. Default: the study's own."""
    helper: Annotated[ModelSource | None, Flag("NAME")] = None
    """The embedding model of distance, the student of synthetic-data, or the judge of judge-wording."""
    data: Annotated[RowSource | None, Flag("FILE")] = None
    """For prompt-length: a table of queries, solutions and answers, in place of generated problems."""
    output: Annotated[str | Path | None, Flag("DIR", short="-o")] = None
    """The folder for NAME.json and NAME.html. Default: the run's, or else the current one."""
