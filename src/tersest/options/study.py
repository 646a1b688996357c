"""The options of a study."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tersest.options.base import Flag
from tersest.options.models import ModelOptions


class StudyOptions(ModelOptions):
    without = ("replays", "start_token")

    model: Annotated[Any, Flag("NAME", short="-m")] = None
    """The model under study. Default: the study's own."""
    size: Annotated[int | None, Field(ge=2), Flag("N")] = None
    """How many items to measure. Default: the study's own."""
    seed: Annotated[int, Field(ge=0), Flag("N")] = 0
    """The seed of the items, the training and the searches."""
    budget: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The limit on token positions for each search. Default: the study's own."""
    helper: Annotated[Any, Flag("NAME")] = None
    """The embedding model of distance, the student of synthetic-data, or the judge of judge-wording."""
    data: Annotated[Any, Flag("FILE")] = None
    """For prompt-length: a table of queries, solutions and answers, in place of generated problems."""
    run: Annotated[str | Path | None, Flag("DIR")] = None
    """Save the work in this folder as it goes. Repeating the command resumes it."""
    output: Annotated[str | Path | None, Flag("DIR", short="-o")] = None
    """The folder for NAME.json and NAME.html. Default: the run's, or else the current one."""
