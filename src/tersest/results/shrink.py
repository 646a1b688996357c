"""The result of `shrink`."""

from typing import Literal

from tersest.results.base import Count, Record, omitted_if_none
from tersest.results.tasks import DiagnoseResult, FitResult, Objection, Recommendation, Tried

Status = Literal["needed", "not obeyed", "untested", "not needed", "padding", "repeat"]


class Exercise(Record):
    """A query that puts one part of the prompt to the test."""

    query: str
    written: bool
    """A model wrote it, and it is not from the data."""
    old: str | None
    new: str | None
    """The real replies under each prompt. None if that one was not asked for it."""
    lost: Literal[True] | None = omitted_if_none()
    """The old reply gives what the part says, and the new one does not."""


class Part(Record):
    """A fact, rule or example of the original with the sentences that depend on it, or some padding."""

    text: str
    tokens: Count
    kept: float
    """The share of its characters that the new prompt still has."""
    protected: bool
    status: Status | None = omitted_if_none()
    now: str | None = omitted_if_none()
    """How the new prompt words it. None if it was cut."""
    lost: Literal[True] | None = omitted_if_none()
    """The old replies to its queries show it, and none of the new ones does."""
    queries: list[Exercise] | None = omitted_if_none()
    rows: Count = 0
    worth: float | None = None
    """The share of those `rows` that are lost when this part alone is left out, if that was tried."""
    low: float | None = None
    high: float | None = None

    @property
    def is_a_rule(self) -> bool:
        return self.status not in ("padding", "repeat", None)


class Edit(Record):
    kind: Literal["kept", "removed", "added"]
    text: str


class Grain(Tried):
    """The best prompt that removes nothing smaller than `cut`."""

    cut: Literal["sentences", "words", "tokens"]


class ShrinkResult(Recommendation):
    """Its `by_length` is the trade of tokens against accuracy, or with no answers against agreement."""

    command: Literal["shrink"] = "shrink"
    prompt: str
    tokens: Count
    original: str
    original_tokens: Count
    tokens_saved: Count
    diff: list[Edit]
    parts: list[Part]
    untested: list[str] | None = omitted_if_none()
    """The facts and rules that no row was seen to need. They were kept, unless --cut-untested was given."""
    not_obeyed: list[str] | None = omitted_if_none()
    """Those that the model does not follow even under the original."""
    hopeless: Literal[True] | None = omitted_if_none()
    """The original fails nearly every row, so nothing was tried."""
    drifted: Literal[True] | None = omitted_if_none()
    """Too many replies changed to recommend it. But they give the prompt's facts as often as before, and the
    model is so unsteady that it may be no worse. So it is written, though never over a file."""
    output: str | None = omitted_if_none()
    evidence: str | None = omitted_if_none()
    """The file that the prompt went to, and the folder with the evidence for a pull request."""
    grains: list[Grain] | None = omitted_if_none()
    """Only stored results have these."""

    @property
    def lost_to_the_original(self) -> bool:
        """A goal takes the original's place as the bar."""
        return super().lost_to_the_original and not (self.drifted or (self.goal and self.goal.met))

    def verdict(self) -> tuple[bool | None, list[Objection]]:
        if self.hopeless:
            return False, ["hopeless"]
        recommended, objections = super().verdict()
        if self.drifted:
            return False, [*(each for each in objections if each != "not_shown"), "worse_on_held_out"]
        if recommended and self.against and self.tokens_saved and not self.data.held_out:
            return False, ["not_shown"]  # it was compared on the rows that it was chosen on
        return recommended, objections


TaskResult = FitResult | ShrinkResult | DiagnoseResult
