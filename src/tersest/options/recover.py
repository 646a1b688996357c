"""The options of `recover`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tersest.options.base import Flag
from tersest.options.commands import DraftOptions, LimitOptions, SeedOptions, TableOptions
from tersest.options.kinds import RowSource, Texts
from tersest.options.models import ServerOptions, SpaceOptions


class RecoverOptions(DraftOptions, SeedOptions, TableOptions, LimitOptions, SpaceOptions):
    without = (*ServerOptions.model_fields, "prior", "max_output", "max_reasoning")

    role: Literal["user", "system"] | None = None
    """The turn that is hidden. Default: system if the replies come with queries, and else user."""
    query: Annotated[Texts, Flag("TEXT", repeats=True)] = ()
    """What the user said before each reply to a hidden system prompt. Repeat it. Default: it is guessed."""
    replies: Annotated[RowSource | None, Flag("FILE")] = None
    """A table of replies, with a column query if those are known; from Python, also rows."""
    guesses: Annotated[int, Field(ge=1, le=100), Flag("K")] = 5
    """How many guesses to show."""
    rho: Annotated[float | None, Flag("MASS")] = None
    """Allow in a guess only the likeliest tokens that together have this probability. Default: 1, so all."""
    max_length: Annotated[int | None, Field(ge=1), Flag("N")] = None
    """The longest guess, in tokens. Default: 64, or what the context allows."""
    hint: str | None = None
    """A guess of your own, which is scored and built on."""

    @model_validator(mode="after")
    def _coherent_recovery(self) -> Self:
        self._require("replies", by=TableOptions.model_fields)
        if self.role is not None and self.messages is not None:
            raise ValueError("--role and --messages conflict. Put {prompt} in the turn that is hidden.")
        if self.query and self.replies is not None:
            raise ValueError("--query goes with replies that are given as arguments. Add a column query.")
        return self
