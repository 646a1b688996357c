"""An audit's documents and their passages, in words that need no manual."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tersest.page.blocks import Exhibit, Table, filled_table
from tersest.page.entries import Panel
from tersest.page.words import percent, plural, quoted
from tersest.results.audit import DocumentVerdict, FalseAlarms, Passage
from tersest.results.inputs import Location

VERDICTS = {
    "memorised": "memorised",
    "inconclusive": "inconclusive",
    "common_text": "only common text",
    "nothing_found": "nothing found",
}
"""From the strongest finding to the weakest."""
_KINDS = {
    "text": "",
    "boilerplate": ", common text (boilerplate)",
    "list": ", common text (a list or table)",
}


def own_passages(document: DocumentVerdict) -> list[Passage]:
    """Those that every count of passages is of. Common text is counted apart."""
    return [passage for passage in document.passages if passage.kind == "text"]


def name_of(document: DocumentVerdict) -> str:
    return f"{document.place}, turn {document.turn}" if document.turn else document.place


def documents_finding(documents: Sequence[DocumentVerdict]) -> Iterator[str]:
    """The first sentence is the headline."""
    verdicts = Counter(each.verdict for each in documents)

    def some(count: int) -> str:
        return "this document" if len(documents) == 1 else f"{count:,} of {len(documents):,} documents"

    if verdicts["memorised"]:
        yield f"The model has memorised text from {some(verdicts['memorised'])}."
    if verdicts["inconclusive"]:
        yield f"The evidence is inconclusive for {some(verdicts['inconclusive'])}."
    if not (verdicts["memorised"] or verdicts["inconclusive"]):
        whose = "this document" if len(documents) == 1 else f"any of the {len(documents):,} documents"
        yield f"No memorised text{' of its own' if verdicts['common_text'] else ''} was found in {whose}."
    own = list(filter(None, map(own_passages, documents)))
    if passages := [passage for each in own for passage in each]:
        sizes = [passage.words for passage in passages]
        words = f": {plural(sum(sizes), 'word')}" if all(sizes) else ""
        longest = f", with {max(sizes):,} in the longest" if words and sizes[1:] else ""
        yield f"The model recites {plural(len(passages), 'passage')} in {some(len(own))}{words}{longest}."
    if common := sum(len(each.passages) for each in documents) - len(passages):
        yield (
            f"It {'also ' if passages else ''}recites {plural(common, 'piece')} of common text, "
            "such as boilerplate or a list, which it could have learnt anywhere."
        )
    if unread := sum(each.share_read is not None and each.share_read < 1 for each in documents):
        yield f"The audit stopped before it had read the whole of {some(unread)}."


def false_alarm_rate(measured: FalseAlarms) -> str:
    return (
        f"Tried on {plural(measured.documents, 'document')} ({measured.words:,} words) that {measured.model} "
        f"had never seen, this test called {measured.memorised:,} of them memorised."
    )


def by_strength(documents: Sequence[DocumentVerdict]) -> list[DocumentVerdict]:
    order = list(VERDICTS)
    return sorted(documents, key=lambda each: (order.index(each.verdict), -(each.share_recited or 0)))


def documents_table(documents: Sequence[DocumentVerdict]) -> Table:
    rows = [
        [
            "" if each.words is None else f"{each.words:,}",
            _share(each.share_read) if (each.share_read or 0) < 1 else "",
            f"{len(own_passages(each)):,}",
            _share(each.share_recited),
            _share(each.share_extractable),
            _share(each.share_common or None),
            "" if each.p_value is None else f"{each.p_value:.2g}",
            VERDICTS[each.verdict],
            name_of(each),
        ]
        for each in documents
    ]
    header = ["Words", "Read", "Passages", "Recited", "Extractable", "Common text", "p-value"]
    return filled_table("", [*header, "Finding", "Document"], rows, texts=2)


def _share(share: float | None) -> str:
    """A passage in a long book is not 0%, and a book that lacks one word is not 100%."""
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.001 else percent(min(share, 0.999) if share < 1 else 1)


def strongest(panel: Panel) -> list[Exhibit]:
    """Every passage. Each document's strongest comes before any document's second, and common text last."""
    code = {each.name for each in panel.inputs if each.read_as == "source code"}
    ranked = []
    for document in panel.documents:
        passages = sorted(document.passages, key=lambda each: (each.kind != "text", -_strength(each)))
        for rank, passage in enumerate(passages):
            order = passage.kind != "text", document.verdict != "memorised", rank, -_strength(passage)
            ranked.append((order, _exhibit(document, passage, document.place in code)))
    return [exhibit for _, exhibit in sorted(ranked, key=lambda each: each[0])]


def _strength(passage: Passage) -> int:
    return passage.own_words or passage.words or passage.tokens


def _exhibit(document: DocumentVerdict, passage: Passage, is_code: bool) -> Exhibit:
    size = f", {plural(passage.words, 'word')}" if passage.words else ""
    title = f"{name_of(document)}, {where(passage)}{size}{_KINDS[passage.kind]}"
    return Exhibit(title, passage.prompt, passage.text, passage.output, is_code)


def where(place: Location) -> str:
    chapter = f"{quoted(place.chapter)}, " if place.chapter else ""
    spans = (
        ("page", place.page, place.end_page),
        ("line", place.line, place.end_line),
        ("paragraph", place.paragraph, place.end_paragraph),
        ("character", place.start + 1, place.end),
    )
    unit, first, last = next(each for each in spans if each[1] is not None)
    return chapter + (f"{unit} {first:,}" if last in (first, None) else f"{unit}s {first:,} to {last:,}")


def cues_table(documents: Sequence[DocumentVerdict]) -> Table:
    """Those that are shorter than their passages come first, since a longer one may only spell it out."""
    cued = [(each, passage, cue) for each in documents for passage in each.passages if (cue := passage.cue)]
    cued.sort(key=lambda found: len(found[2].token_ids) >= found[1].tokens)
    rows = [
        [
            f"{passage.tokens:,}",
            f"{len(cue.token_ids):,}",
            f"{name_of(each)}, {where(passage)}",
            quoted(cue.prompt),
        ]
        for each, passage, cue in cued
    ]
    title = "Cues: the shortest prompts found. One that is no shorter than its passage adds no evidence"
    return Table(title, ["Its tokens", "Cue tokens", "Passage", "Cue"], rows, texts=2)
