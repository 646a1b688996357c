"""The results of `fit`, `certify` and `diagnose`."""

from collections.abc import Sequence
from typing import Literal

from pydantic import JsonValue

from tersest.bounds import change_bounds
from tersest.results.against import Against
from tersest.results.base import (
    Count,
    Document,
    Engine,
    Identity,
    Message,
    Record,
    RuledOut,
    Space,
    Spent,
    Target,
    Witness,
    omitted_if_none,
)
from tersest.results.find import Ending, Status


class Grading(Record):
    objective: Literal["exact", "nll", "nnll", "choices", "check", "agreement"]
    rule: str
    """When a row counts as right, in words."""
    choices: list[str] | None = None
    alpha: float | None = None
    check: Target | None = None
    embedder: Identity | None = omitted_if_none()
    """The model of semantic distance, with its name left out."""
    generated: Literal[True] | None = omitted_if_none()
    """The label is read from the reply that the model writes."""


class Data(Record):
    """How many rows were read, and where they went."""

    source: str | None
    rows: Count
    searched: Count = 0
    held_out: Count = 0
    must_pass: Count = 0
    duplicates: Count = 0
    """Rows that repeat an earlier one, but perhaps for letter case and spacing."""
    conflicts: Count = 0
    """Queries that have more than one answer."""
    overlap: Count = 0
    """Rows left out of the held-out ones, since their query had been seen."""
    held_out_places: list[str] = []
    unshown: list[str] | None = omitted_if_none()
    """The columns and keys of the data that the model is never shown."""


class Tally(Record):
    """An undecided row counts as wrong."""

    rows: Count
    correct: Count
    undecided: Count
    accuracy: float
    loss: float | None


class Tried(Tally):
    """A prompt on the first `rows` of the searched rows. It was chosen on them, so they flatter it."""

    prompt: str
    tokens: Count
    strategy: str
    rho_needed: float | None = None
    bits: float | None = None
    exhaustive: bool = False
    """Of the plausible prompts of this length that pass --must-pass, none does better."""


class Repeats(Record):
    """A certificate's rows, counted in two ways, since repeats may be real traffic or accidents."""

    rows: Count
    correct: Count
    """Of the rows as they come."""
    distinct_rows: Count
    distinct_correct: Count
    flattered: Count = 0
    """Right rows that no bound counts. They ask a rare query that the search met too, so they may be copies
    of searched rows, and they take such rows' accuracy past that of the distinct ones."""

    @property
    def independent(self) -> tuple[int, int]:
        """The right rows and all rows, as a bound may count them in either case.

        That is the lower accuracy on the smaller number of rows, and a bound only falls as either does. The
        number of rows as they come would be too large for traffic that was itself pasted in twice.
        """
        total = min(self.rows, self.distinct_rows)
        as_they_come = (self.correct - self.flattered) * total // max(1, self.rows)
        return min(as_they_come, self.distinct_correct * total // max(1, self.distinct_rows)), total


class Certificate(Record):
    """Under `conditions`, accuracy on new data is at least `lower`, except with chance `delta`."""

    lower: float
    method: str
    delta: float
    correct: Count
    total: Count
    cost: float
    conditions: list[str]
    repeats: Repeats | None = omitted_if_none()
    """If a query repeats, the counts from which `correct` and `total` follow."""

    @property
    def as_they_come(self) -> tuple[int, int]:
        """The right rows, and all rows."""
        return (self.repeats.correct, self.repeats.rows) if self.repeats else (self.correct, self.total)


class PairedCounts(Record):
    """From one prompt to another, on the same rows. The interval is Tango's, at about 95%."""

    rows: Count
    before: float
    after: float
    gained: Count
    lost: Count
    change: float
    low: float
    high: float


class Change(PairedCounts):
    """On the rows as they come."""

    loss_before: float | None = omitted_if_none()
    loss_after: float | None = omitted_if_none()
    """The mean losses, where a search minimised that."""
    distinct: PairedCounts | None = omitted_if_none()
    """If a query repeats, the same on a certificate's distinct rows. Neither interval then counts more."""

    @property
    def readings(self) -> list[PairedCounts]:
        return [self, *filter(None, [self.distinct])]

    def at_least(self, delta: float) -> float:
        """A bound on the true change, on no more rows than are distinct."""
        rows = min(reading.rows for reading in self.readings)
        shares = [(each.gained / each.rows, each.lost / each.rows) for each in self.readings]
        return min(change_bounds(gained * rows, lost * rows, rows, delta)[0] for gained, lost in shares)

    @property
    def is_clearly_worse(self) -> bool:
        by_loss = self.loss_before is not None and self.loss_after is not None
        return any(reading.high < 0 for reading in self.readings) and (self.is_worse or not by_loss)

    @property
    def is_worse(self) -> bool:
        if self.loss_before is None or self.loss_after is None:
            return self.lost > self.gained
        return self.loss_after > self.loss_before


BaselineName = Literal["empty", "majority", "original"]
Gain = Literal["clear", "within noise", "none", "worse"]


class Baseline(Record):
    """The change from it to the prompt, on the rows of each figure that both have met."""

    name: BaselineName
    label: str | None = omitted_if_none()
    """The majority's: the commonest answer of the searched rows, or of the rows of `certify`."""
    searched: Change | None = omitted_if_none()
    held_out: Change | None = omitted_if_none()
    certified: Change | None = omitted_if_none()
    """On the rows of `certify`."""
    generated: Change | None = omitted_if_none()
    """On the certificate's rows, with both graded by their real replies."""


def recommendable(baselines: Sequence[Baseline], constant: str | None) -> bool | None:
    """By the searched rows alone. None if it is not known to be worse, but some baseline met none of them."""
    changes = [baseline.searched for baseline in baselines]
    if constant is not None or any(change and change.is_worse for change in changes):
        return False
    return all(changes) or None


def gain_over(baselines: Sequence[Baseline]) -> Gain | None:
    found = [baseline.held_out or baseline.certified for baseline in baselines]
    changes = [reading for change in found if change for reading in change.readings]
    if not changes:
        return None
    if any(change.gained < change.lost for change in changes):
        return "worse"
    if any(change.gained == change.lost for change in changes):
        return "none"
    return "clear" if all(change.low > 0 for change in changes) else "within noise"


class WrongReply(Record):
    """To a row that the grading rule counts as right."""

    place: str
    answer: str
    reply: str
    stopped: bool
    """If not, this is only how it begins."""


class Generated(Tally):
    """The certificate's rows, graded by the reply that greedy decoding writes. No certificate covers this."""

    rule: str
    by_label: Count
    """How many of the same rows are right by the rule that the certificate does cover."""
    wrong: WrongReply | None = omitted_if_none()


class Majority(Tally):
    """What always giving the commonest answer would score."""

    label: str


class Regime(Record):
    longest_answer: Count
    ratio: float
    name: Literal["short", "linear", "long"]


class Goal(Record):
    measure: Literal["loss", "accuracy"]
    level: float
    met: bool


class Recipe(Record):
    """What `verify --full` needs to redo a goal's proof, beside the rows themselves."""

    options: dict[str, JsonValue]
    """Those that say how the rows were read, divided and graded."""
    rows: str
    """A hash of the searched rows and of those that must pass."""


class TaskDocument(Document):
    grading: Grading
    data: Data
    space: Space
    engine: Engine
    spent: Spent
    messages: list[Message] | None = omitted_if_none()
    """The whole conversation, with {query} where the query goes. A base model has none."""
    first_row: str | None = omitted_if_none()
    """As the model sees it."""


Objection = Literal[
    "must_pass",
    "max_length",
    "rho",
    "goal",
    "placeholders",
    "constant",
    "worse",
    "worse_on_held_out",
    "not_shown",
    "hopeless",
    "none_right",
]


class Recommendation(TaskDocument):
    prompt: str | None
    """None if no prompt passed every row of --must-pass."""
    tokens: Count | None
    certificate: Certificate | None
    """None if there is no prompt, or the search was interrupted."""
    by_loss: bool
    """The search minimised the loss, and not the wrong rows."""
    searched: Tally | None
    change: Change | None
    """On held-out rows, from the empty prompt or from the original."""
    by_length: list[Tried]
    regime: Regime | None
    goal: Goal | None
    must_pass_met: bool | None
    candidates: Count
    ended: Ending
    recommended: bool | None = omitted_if_none()
    """On rows that the search never saw, it is shown to be no worse than any baseline by `margin`, and there
    is no other objection. None if some baseline met none of the prompt's searched rows."""
    margin: float | None = omitted_if_none()
    """A result that has none was recommended by its searched rows, unless the others clearly objected."""
    against: Against | None = omitted_if_none()
    """Its real replies beside the original's, on the held-out rows."""
    objections: list[Objection] | None = omitted_if_none()
    """Why it is not recommended."""
    max_length: Count | None = omitted_if_none()
    """The cap that was asked for."""
    implausible: Literal[True] | None = omitted_if_none()
    """The prompt is the user's own, and fails the nucleus test that was asked for."""
    lacks: list[str] | None = omitted_if_none()
    """The placeholders of the user's own prompt that this one does not have."""
    baselines: list[Baseline] | None = omitted_if_none()
    constant: str | None = omitted_if_none()
    """The answer that the prompt gives nearly every searched row."""
    gain: Gain | None = omitted_if_none()
    """In accuracy on the held-out rows, over the best of the baselines."""
    generated: Generated | None = omitted_if_none()
    read_in_part: Literal[True] | None = omitted_if_none()
    """A prompt file may have been taken for prose, or counted without a system text beside its turns."""

    @property
    def rivals(self) -> list[Baseline]:
        """The baselines that the prompt must match. A goal takes the original's place as the bar."""
        met = self.goal is not None and self.goal.met
        return [each for each in self.baselines or () if not (met and each.name == "original")]

    def verdict(self) -> tuple[bool | None, list[Objection]]:
        """`recommended` and `objections`, as they follow from the other fields."""
        if self.tokens is None:
            return False, ["must_pass"]
        faults: dict[Objection, bool] = {
            "must_pass": self.must_pass_met is False,
            "max_length": self.max_length is not None and self.tokens > self.max_length,
            "rho": bool(self.implausible),
            "goal": self.goal is not None and not self.goal.met,
            "placeholders": bool(self.lacks),
            "constant": self.constant is not None,
            "worse": any(each.searched and each.searched.is_worse for each in self.rivals),
            "worse_on_held_out": self.lost_to_the_original or any(map(self.fell_behind, self.rivals)),
        }
        objections = [name for name, holds in faults.items() if holds]
        if not objections and recommendable(self.rivals, None) and not self._is_shown:
            objections = ["not_shown"]
        return False if objections else recommendable(self.rivals, None), objections

    @property
    def lost_to_the_original(self) -> bool:
        """By their real replies. A goal that is met takes the original's place as the bar."""
        if self.goal and self.goal.met:
            return False
        return bool(self.against and self.against.verdict == "worse" and not self.against.recommended)

    def fell_behind(self, rival: Baseline) -> bool:
        """On the held-out rows. The user's own prompt has the benefit of the doubt."""
        if (change := rival.held_out) is None or self._matches(rival):
            return False
        past_the_margin = self.margin is not None and change.is_worse and change.change < -self.margin
        return change.is_clearly_worse or (rival.name == "original" and past_the_margin)

    def _matches(self, rival: Baseline) -> bool:
        """Whether the held-out rows show the prompt to be no worse than it by the margin."""
        if self.margin is None:
            return False
        if self.prompt == {"empty": "", "original": getattr(self, "original", None)}.get(rival.name):
            return True
        if rival.name == "original" and self.against:
            return self.against.recommended
        change = rival.held_out
        return bool(change and self.certificate and change.at_least(self.certificate.delta) >= -self.margin)

    @property
    def _is_shown(self) -> bool:
        if self.margin is None:
            return True
        if self.against:
            return self.against.recommended
        return all(map(self._matches, self.rivals)) and (
            bool(self.rivals) or self.prompt == getattr(self, "original", None)
        )


class FitResult(Recommendation):
    command: Literal["fit"] = "fit"
    # With a goal, these are as in `find`, and speak of the searched rows.
    status: Status | None = None
    lower: Count | None = None
    upper: Count | None = None
    witness: Witness | None = None
    ruled_out: list[RuledOut] = []
    recipe: Recipe | None = omitted_if_none()
    original: str | None = omitted_if_none()
    """The user's own prompt."""
    without_nucleus: Tried | None = omitted_if_none()
    """A prompt that beat the recommended one on the same searched rows, but fails the nucleus test."""

    def verdict(self) -> tuple[bool | None, list[Objection]]:
        """A prompt that fails every row ties with baselines that do too, which is no reason to use it."""
        recommended, objections = super().verdict()
        fails_all = self.searched is not None and not (self.searched.correct or self.by_loss)
        if recommended and fails_all and self.margin is not None:
            return False, ["none_right"]
        return recommended, objections


class CertifyResult(Document):
    bounds: dict[str, float | None] = {}
    """By method, each as if it alone had been asked for. The paper's needs a length of at least 1."""
    held_out: float | None = None
    """The binomial bound at no cost, which holds only if the prompt owes nothing to these rows."""
    certificate: Certificate | None = None
    gap: float | None = None
    rows_needed: dict[str, int | None] = {}
    assumed_accuracy: float | None = None
    """What `rows_needed` expects those rows to show. The first two methods do not depend on it."""
    prompt: str | None = None
    tokens: Count | None = None
    grading: Grading | None = None
    data: Data | None = None
    space: Space | None = None
    engine: Engine | None = None
    spent: Spent | None = None
    messages: list[Message] | None = omitted_if_none()
    first_row: str | None = omitted_if_none()
    baselines: list[Baseline] | None = omitted_if_none()
    constant: str | None = omitted_if_none()
    gain: Gain | None = omitted_if_none()
    generated: Generated | None = omitted_if_none()
    read_in_part: Literal[True] | None = omitted_if_none()
    """As in a `Recommendation`."""
    recommended: bool | None = omitted_if_none()
    against: Against | None = omitted_if_none()
    original: str | None = omitted_if_none()
    original_tokens: Count | None = omitted_if_none()
    original_model: str | None = omitted_if_none()
    """These five come with --against, and the last only if it is another model."""


class Mean(Record):
    """With a 95% interval, where there are enough rows for one."""

    value: float
    low: float | None
    high: float | None
    rows: Count


class LengthPoint(Record):
    series: Literal["content", "padding"]
    prompt: str
    tokens: Count
    accuracy: Mean
    nll: Mean
    nnll: Mean
    pass_at_k: Mean
    query_gap: Mean | None
    """How far an answer's loss moves, in nats, when its query is swapped for another's."""


class FadePoint(Record):
    """The total variation distance that the prompt makes to the next token, at these places of an answer."""

    first: Count
    last: Count
    effect: Mean


class DiagnoseResult(TaskDocument):
    command: Literal["diagnose"] = "diagnose"
    rows: Count
    attempts: Count
    samples: Count
    points: list[LengthPoint]
    fading: list[FadePoint]
    regime: Regime | None
    reading: list[str]
    ended: Ending
    page: str | None = None
    majority: Majority | None = omitted_if_none()
