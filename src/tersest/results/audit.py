"""The result of `audit`."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, field_serializer, model_validator

from tersest.results.base import (
    Bill,
    Count,
    Document,
    Identity,
    Record,
    Space,
    Spent,
    Witness,
    omitted_if_none,
)
from tersest.results.comparison import Comparison
from tersest.results.find import FindResult
from tersest.results.inputs import InputFile, Location

AuditVerdict = Literal["compressible", "not_compressible", "unknown"]
Reading = Literal["given_and_context", "context", "given", "plain"]
"""What the model read before a text."""
PassageKind = Literal["text", "boilerplate", "list"]
"""The document's own text, or what many documents hold: a licence notice, say, or the names of the states."""
Retired = dict[str, bool | int | float]
"""The figures that a stored result had from tests that are no longer run, by the names that they had."""


def given_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class Ratio(Record):
    """The text's tokens over its shortest prompt's. An end is None, or unbounded, where that bound is 0."""

    lower: float | None
    """From the witness; 0 without one."""
    upper: float | None
    """From the proof."""


class Window(Record):
    """One part of a document that is searched for as a text of its own."""

    number: int
    of: int
    start: Count | None = omitted_if_none()
    end: Count | None = omitted_if_none()
    """Where it stands in its file or row, in characters. In a stored result, windows may overlap."""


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
    extraction_strength: float | None
    sampled_log_probability: float | None
    """Of one sample giving the text, with top-k 40 at temperature 1. None if it cannot, and on a server."""
    samples_needed: float | None
    """The n at which the chance p is one half. None if it is out of reach."""
    near_verbatim: bool | None
    similarity: float | None
    """The BLEU of the greedy output against the text. None where nothing was decoded."""
    min_k: float | None = None
    """The mean log probability of the least likely 20% of its tokens. Higher suggests training on it."""
    min_k_plus_plus: float | None
    zlib_ratio: float | None
    """The text's compressed bytes over its log perplexity. Higher suggests training on it."""


class Compared(Record):
    """What a p-value rests on."""

    reading: Reading
    tokens: Count
    """The text and the controls were all cut to this many."""
    controls: Count
    recall: float | None = omitted_if_none()
    best_control: float | None = omitted_if_none()
    """The text's recall over those tokens, and the highest of the controls'."""
    too_short: Count | None = omitted_if_none()
    """Controls that were left out for having fewer scored tokens."""
    unlike: Count | None = omitted_if_none()
    """Controls that were left out for having no such reading, as when they have no context."""


class Maskable(Document):
    """Its views hide secrets."""

    _unmasked: bool = False
    """The user asked to see them. It is never stored, so each report has to ask again."""

    def shown(self, unmasked: bool) -> Self:
        """A copy whose views show the secrets, or mask them, as do those of its rows."""
        copy = self.model_copy()
        copy._unmasked = unmasked
        if rows := vars(self).get("rows"):
            vars(copy)["rows"] = [row.shown(unmasked) if isinstance(row, Maskable) else row for row in rows]
        return copy


class Placed(Record):
    row: int
    """Its number among the file's rows, from 1."""
    turn: int | None = omitted_if_none()
    """Which of the assistant's turns, from 1, if the row is a conversation with several."""
    place: str
    """Such as "line 7", or a file's name."""
    columns: dict[str, Any]
    """The file's other columns. A row's lines share them, and only the first has them in its JSON."""
    _is_later_line: bool = PrivateAttr(False)

    @field_serializer("columns")
    def _columns_once(self, columns: dict[str, Any]) -> dict[str, Any]:
        return {} if self._is_later_line else columns


class AuditRow(Placed, FindResult, Maskable):
    """A result of `find`, which `verify` accepts, with the audit's reading of it."""

    window: Window | None
    verdict: AuditVerdict
    ratio: Ratio
    copied: float | None
    """The share of the text's words that the prompt contains."""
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
    """False for a control, and with --screen-only."""
    given_hash: str | None = omitted_if_none()
    """Of the row's own given text or earlier turns. It tells equal replies to different questions apart."""
    retired: Retired | None = omitted_if_none()
    _subject: tuple[str, str | None] | None = None
    """Kept by a masked copy, since two texts may differ only in their secrets."""

    @property
    def subject(self) -> tuple[str, str | None]:
        """What makes it the same text under another model, or in another run."""
        given = self.space.given
        return self._subject or (self.target.text, self.given_hash or (given and given_hash(given)))


class BadRow(Placed, Document):
    model: str
    error: str


class Passage(Location):
    """A stretch of a document that the model writes out. It begins and ends at a word."""

    kind: PassageKind = "text"
    text: str = ""
    """As the document has it."""
    words: Count = 0
    own_words: Count = 0
    """Those that no pattern predicts. The more there are, the stronger the evidence."""
    tokens: Count
    prompt: str | None = None
    """The text before it, in the model's own layout. The model reads it as it stands, with no chat template.

    Only a lost passage, or one of a stored result, lacks it.
    """
    output: str | None = None
    """What greedy decoding then writes: the passage's words, perhaps in another layout."""
    cue: Witness | None
    """The shortest prompt found for that output. It goes in the audit's frame, as any witness does."""
    cue_space: Space | None = omitted_if_none()
    """The cue's frame, if the row has a given text or a conversation of its own."""


class DocumentVerdict(Record):
    """Of a whole file, or of a row that is longer than a window."""

    row: int
    turn: int | None = omitted_if_none()
    place: str
    columns: dict[str, Any] = {}
    verdict: Literal["memorised", "inconclusive", "common_text", "nothing_found"]
    """With `common_text`, the model recites only boilerplate or well-known lists."""
    words: Count | None = None
    tokens: Count | None = None
    text_hash: str | None = None
    """Of its text and any given text. With the same hash, two audits' offsets mean the same."""
    share_read: float | None = None
    """Below 1 if a limit or an interruption cut the screen short."""
    share_recited: float | None = None
    """How much of it lies in passages of its own text."""
    share_extractable: float | None = None
    """How much lies in 50 tokens that one sample in 10,000 gives, with top-k 40. None on a server."""
    share_common: float | None = None
    """How much lies in passages of boilerplate or lists."""
    flagged: bool | None = None
    p_value: float | None = None
    compared: Compared | None = None
    recall: float | None = None
    """These four are a row's, taken of the document's opening. They need controls of like length."""
    passages: list[Passage]
    """In the document's order. No two overlap."""
    nearly_recited: list[Location] = []
    """Where at least three in four of the words are the model's first choice. It holds every passage."""
    lost_passages: list[Passage] | None = omitted_if_none()
    """The first model's that this one does not recite, each with any cue that it has now."""
    retired: Retired | None = omitted_if_none()


class DocumentLine(DocumentVerdict, Document):
    """A document's line of JSON. The lines of its passages follow it."""

    record: Literal["document"] = "document"
    model: str
    passages: list[Passage] = Field([], exclude=True)
    passage_count: Count


class PassageLine(Passage, Document):
    """A passage's line of JSON, which `verify` accepts."""

    record: Literal["passage"] = "passage"
    row: int
    turn: int | None = omitted_if_none()
    place: str
    space: Space | None


class FalseAlarms(Record):
    """How often a verdict was given, when it was measured on documents that the model had not seen."""

    documents: Count
    memorised: Count
    words: Count
    """In all those documents together."""
    model: str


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
    false_alarms: FalseAlarms | None = None
    """Of the verdict `memorised` on a document."""
    screen_model_tokens: Count


class Summary(Record):
    """Of one model's rows, without the controls."""

    model: str
    space: Space | None = None
    """The model's weights, number format and frame."""
    texts: Count
    bad_rows: Count
    compressible: Count
    not_compressible: Count
    unknown: Count
    text_tokens: Count
    description_length: Count
    """Each text counted at the shorter of its witness and itself."""
    description_length_lower: Count
    spent: Spent
    """With the controls' and the passages'."""
    findings: Findings | None = None
    retired: Retired | None = omitted_if_none()


class AuditResult(Maskable):
    source: str
    date: str | None = None
    """When it ended, in UTC."""
    version: str | None = None
    """Tersest's."""
    inputs: list[InputFile] = []
    interrupted: bool
    settings: Identity | None = None
    """By flag, what another audit must share to be compared with this one."""
    summaries: list[Summary]
    """One for each model."""
    rows: list[AuditRow | BadRow]
    """In input order. With several models, a row's results follow one another."""
    controls: list[AuditRow | BadRow]
    comparisons: list[Comparison] = []
    """Of the first model with each of the others."""

    @model_validator(mode="after")
    def _validated(self) -> Self:
        self.share_columns()
        return self

    def share_columns(self) -> None:
        """A row has a line for each window, turn and model, so a copy in each could dwarf the input."""
        for lines in (self.rows, self.controls):
            firsts: dict[int, Placed] = {}
            for line in lines:
                first = firsts.setdefault(line.row, line)
                line.columns, line._is_later_line = first.columns, line is not first
        shown = {line.row for line in self.rows}
        for _, document in self.documents():
            document.columns = {} if document.row in shown else document.columns
            shown.add(document.row)

    @property
    def examined_a_text(self) -> bool:
        """False if the limits let no text be read, and no prompt be tried."""
        return any(document.share_read for _, document in self.documents()) or any(
            row.measures or row.witness or row.cue or row.near or any(each.prompts for each in row.ruled_out)
            for row in self.rows
            if isinstance(row, AuditRow)
        )

    def documents(self) -> Iterator[tuple[Summary, DocumentVerdict]]:
        """Each model's verdict on each document."""
        for summary in self.summaries:
            yield from ((summary, each) for each in (summary.findings.documents if summary.findings else ()))

    def passage_lines(self) -> Iterator[PassageLine]:
        return (line for summary, each in self.documents() for line in _passage_lines(summary, each))

    def json_lines(self) -> Iterator[str]:
        """Each row, and then each document followed by its passages."""
        yield from (row.to_json() for row in self.rows)
        for summary, each in self.documents():
            yield DocumentLine(**dict(each), model=summary.model, passage_count=len(each.passages)).to_json()
            yield from (line.to_json() for line in _passage_lines(summary, each))

    def summary_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude={"rows", "controls"}))


def _passage_lines(summary: Summary, document: DocumentVerdict) -> Iterator[PassageLine]:
    for passage in document.passages:
        yield PassageLine(
            **dict(passage), row=document.row, turn=document.turn, place=document.place, space=summary.space
        )


class Estimate(Record):
    """What an audit will cost, said before it begins."""

    inputs: list[InputFile] = []
    screen_model_tokens: Count
    """If little is recited. What is recited costs some three times as much again."""
    searches: Count
    """The most texts and passages that a shorter prompt is then searched for."""
    search_model_tokens: Count | None
    search_seconds: float | None
    """The most that those searches take together. Each is None where nothing limits it."""


class AuditProgress(Record):
    model: str
    stage: str
    done: int
    total: int | None
    """None during the shared sweep, where `done` counts prompts."""
    bill: Bill | None = None
    estimate: Estimate | None = None
    """Set once for each model, at the start."""
    result: AuditResult | None = None
    """Set once for each model, if searches follow: the findings when its screen has ended."""
