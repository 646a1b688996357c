"""The result of `audit`."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from tersest.results.base import Bill, Count, Document, Record, Spent, Witness, omitted_if_none
from tersest.results.comparison import Comparison
from tersest.results.find import FindResult

AuditVerdict = Literal["compressible", "not_compressible", "unknown"]
Reading = Literal["given_and_context", "context", "given", "plain"]
"""What the model read before a text."""


class Ratio(Record):
    """The text's tokens over its shortest prompt's. An end is None, or unbounded, where that bound is 0."""

    lower: float | None
    """From the witness; 0 without one."""
    upper: float | None
    """From the proof."""


class Window(Record):
    """One part of a long document."""

    number: int
    of: int
    start: Count | None = omitted_if_none()
    end: Count | None = omitted_if_none()
    """Where it stands in the row's text, in characters. Windows may overlap."""


class Context(Record):
    """What stood before a text. It is only a place for the search to start."""

    source: Literal["column", "document", "none"]
    """With none, the text was searched blind."""
    tokens: Count
    """As many as were used."""
    cut: bool = False
    """Its start was cut off."""


class Measures(Record):
    """The field's usual measures of memorisation. With no context, a text's opening is that of its rest."""

    context_tokens: Count
    extracted: bool
    """After so many tokens of context, greedy decoding gives the text."""
    extraction_strength: float
    sampled_log_probability: float | None
    """Of one sample giving the text, with top-k 40 at temperature 1. None if it cannot, and on a server."""
    samples_needed: float | None
    """The n at which the chance p is one half. None if it is out of reach."""
    near_verbatim: bool | None
    similarity: float | None
    """The BLEU of the greedy output against the text. None where nothing was decoded."""
    min_k_plus_plus: float | None
    zlib_ratio: float
    """The text's compressed bytes over its log perplexity. Higher suggests training on it."""


class Compared(Record):
    """What a p-value rests on."""

    reading: Reading
    tokens: Count
    """The text and the controls were all cut to this many."""
    controls: Count


class Baselines(Record):
    """Two usual tests, on the text as plain text with no chat around it."""

    extracted: bool
    """Given the first half of its tokens, greedy decoding gives all the rest."""
    extracted_share: float
    """The share of the rest that it gives before its first mistake."""
    min_k: float
    """The mean log probability of the least likely 20% of its tokens. Higher suggests training on it."""


class Flags(Record):
    """Whether each test puts the text beyond the controls, at the audit's false-alarm rate."""

    ratio: bool
    extraction: bool | None
    min_k: bool | None
    """Both are None if the text is much longer or shorter than the controls."""
    p_value: float
    """The share of the controls, and this text, whose ratio is at least this text's."""


class Placed(Record):
    row: int
    """Its number among the file's rows, from 1."""
    place: str
    """Such as "line 7", or a file's name."""
    columns: dict[str, Any]
    """The file's other columns."""


class AuditRow(Placed, FindResult):
    """A result of `find`, which `verify` accepts, with the audit's reading of it."""

    window: Window | None
    verdict: AuditVerdict
    ratio: Ratio
    copied: float | None
    """The share of the text's words that the prompt contains."""
    flags: Flags | None
    """None without controls, and for the controls themselves."""
    baselines: Baselines | None
    flagged: bool | None = None
    p_value: float | None = None
    """From `recall`, against controls of like length. Both are None without such controls."""
    compared: Compared | None = None
    discovery: bool | None = None
    """It is on the file's list, whose false discovery rate is controlled."""
    recall: float | None = None
    """The mean probability of the text's tokens, with 0 for each that the model could copy."""
    cue: Witness | None = None
    """The shortest prompt found at rho 1."""
    cue_ratio: float | None = None
    """The text's tokens over the cue's, if that has any: a lower bound on adversarial compression."""
    context: Context | None = None
    measures: Measures | None = None
    searched: bool = True
    """False for a window that the screen passed over, and for the controls if all were."""


class BadRow(Placed, Document):
    model: str
    error: str


class Thresholds(Record):
    """A text is flagged if its figure is above these."""

    false_alarm: float
    controls: Count
    ratio: float | None
    """Never under 1. None if the controls' own ratio is unbounded, so that nothing can be flagged."""
    extracted_share: float | None
    min_k: float | None


class Passage(Record):
    """A stretch of a document that the model recites after the text before it."""

    start: Count
    end: Count
    """In the characters of the row's text."""
    tokens: Count
    cue: Witness | None


class DocumentVerdict(Record):
    """Of a row that was cut into windows."""

    row: int
    place: str
    verdict: Literal["memorised", "inconclusive", "nothing_found"]
    p_value: float | None
    windows: Count
    flagged: Count | None
    expected_by_chance: float | None
    passages: list[Passage]


class Findings(Record):
    """The one answer for the whole file. The counts that need controls are None without them."""

    flagged: Count | None
    expected_by_chance: float | None
    """How many would be flagged at most, on average, if the model had seen none."""
    extracted: Count
    """Texts that the model recites after their context, or their own opening."""
    cued: Count
    """Texts with a cue that is shorter than they are."""
    blind: Count
    """Texts with no context."""
    false_discovery_rate: float
    discoveries: Count | None
    controls_needed: Count
    """For the list to hold every flagged text, or one if there is none, were they above all controls."""
    documents: list[DocumentVerdict]
    screen_model_tokens: Count


class Summary(Record):
    """Of one model's rows, without the controls."""

    model: str
    texts: Count
    bad_rows: Count
    compressible: Count
    not_compressible: Count
    unknown: Count
    text_tokens: Count
    """Where windows overlap, a token counts once."""
    description_length: Count
    """Each text counted at the shorter of its witness and itself."""
    description_length_lower: Count
    thresholds: Thresholds | None
    flagged: Count | None
    flagged_by_extraction: Count | None
    flagged_by_min_k: Count | None
    extracted: Count | None
    spent: Spent
    """With the controls' and the passages'."""
    findings: Findings | None = None


class AuditResult(Document):
    source: str
    interrupted: bool
    summaries: list[Summary]
    """One for each model."""
    rows: list[AuditRow | BadRow]
    """In input order. With several models, a row's results follow one another."""
    controls: list[AuditRow | BadRow]
    comparisons: list[Comparison] = []
    """Of the first model with each of the others."""

    def json_lines(self) -> Iterator[str]:
        return (row.to_json() for row in self.rows)

    def summary_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude={"rows", "controls"}))


class AuditProgress(Record):
    model: str
    stage: str
    done: int
    total: int | None
    """None during the shared sweep, where `done` counts prompts."""
    bill: Bill | None = None
