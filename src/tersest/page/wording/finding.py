"""An audit's finding in plain words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tersest.page.entries import Panel, could_be_flagged, place_of
from tersest.page.words import by_chance, plural, span
from tersest.results.audit import AuditRow, Compared, DocumentVerdict, Findings, Summary

_NAMED = 10
_NO_CONTROLS = (
    "Without controls, which are like texts that the model cannot have seen, nothing can be flagged."
)
_TOO_SHORT = "having fewer scored tokens than were compared (a token with nothing before it is not scored)"
_NOT_CLEARED = (
    "A text that is not flagged, or not got out, may still be memorised: this audit did not show it."
)


def finding(panel: Panel) -> list[str]:
    """The first sentence is the headline."""
    if (summary := panel.summary) is None:
        return []
    if not summary.texts:
        return ["No text could be audited."]
    rows, controls = panel.audited(control=False), len(panel.audited(control=True))
    windows = sum(row.window is not None for row in rows)
    noun = "text" if not windows else "window" if windows == len(rows) else "text or window"
    if summary.findings is None:
        return [*_without_findings(summary, rows, noun), _NOT_CLEARED]
    return [*_by_recall(summary, summary.findings, rows, controls, noun), _NOT_CLEARED]


def _counted(count: int, noun: str) -> str:
    return plural(count, noun) if count == 1 else plural(count, noun.replace(" or ", "s and "))


def _by_recall(
    summary: Summary, found: Findings, rows: Sequence[AuditRow], controls: int, noun: str
) -> Iterator[str]:
    # A few passages of a book hardly move the count of its windows.
    passages = any(document.passages for document in found.documents)
    if documents_lead := bool(found.documents) and (noun == "window" or (passages and not found.flagged)):
        yield _documents(found.documents)
    texts = _counted(summary.texts, noun)
    recited = (
        f"The model recites {found.extracted:,} of {texts} word for word, given the context or the opening."
        if found.extracted or any(row.measures for row in rows)
        else "Whether the model recites the texts was not measured."
    )
    flagged = found.flagged if could_be_flagged(rows, found.expected_by_chance) else None
    if flagged is None:
        yield recited
        few = f"Nothing can be flagged against {plural(controls, 'control')}: it takes more, of like length."
        yield few if controls else _NO_CONTROLS
    else:
        comparisons, given = [row.compared for row in rows if row.compared], controls
        met = [each.controls for each in comparisons] or [given]
        controls = min(met)
        against = span(met) + (" control" if max(met) == 1 else " controls")
        verb, chance = "is" if flagged == 1 else "are", by_chance(found.expected_by_chance or 0)
        yield f"{flagged:,} of {texts} {verb} flagged against {against}, {chance}"
        yield "Flagged means that the model recalls it better than like texts that it cannot have seen."
        yield from _left_out(comparisons, given)
        if untested := sum(row.flagged is None for row in rows):
            yield f"{untested:,} could not be tested against controls of like length."
        yield recited
    yield f"A cue, which is a shorter prompt that gets it out whole, was found for {found.cued:,}."
    if flagged is not None:
        yield _list(found, rows, controls, noun)
    if found.documents and not documents_lead:
        yield _documents(found.documents)
    if found.blind:
        yield f"{found.blind:,} had no context. A blind search for a cue is less likely to succeed."


def _left_out(comparisons: Sequence[Compared], given: int) -> Iterator[str]:
    """Why the texts met fewer controls than were given."""
    reasons = defaultdict[str, set[int]](set)
    for each in comparisons:
        if each.too_short is None or each.unlike is None:  # the reasons were not recorded
            reasons["not being like the text in length or in context"].add(given - each.controls)
        else:
            reasons[_TOO_SHORT].add(each.too_short)
            reasons["not having been read as the text was, with its context or given text"].add(each.unlike)
            reasons["repeating or overlapping another"].add(
                given - each.controls - each.too_short - each.unlike
            )
    for reason, counts in reasons.items():
        if most := max(counts):
            count, verb = (
                f"{most:,}" if len(counts) == 1 else f"Up to {most:,}",
                "was" if most == 1 else "were",
            )
            yield f"{count} of the {given:,} controls {verb} left out of a text's comparison, for {reason}."


def _documents(documents: Sequence[DocumentVerdict]) -> str:
    verdicts, passages = (
        Counter(each.verdict for each in documents),
        sum(len(each.passages) for each in documents),
    )
    recited = (
        f"The model recites {plural(passages, 'passage')}" if passages else "No recited passage was found"
    )
    open_ = f", and is inconclusive for {verdicts['inconclusive']:,}" if verdicts["inconclusive"] else ""
    return (
        f"{recited} in {plural(len(documents), 'document')}. The evidence shows memorised text in "
        f"{verdicts['memorised']:,} of {len(documents):,}{open_}."
    )


def _list(found: Findings, rows: Sequence[AuditRow], controls: int, noun: str) -> str:
    rate = f"a false discovery rate of at most {found.false_discovery_rate * 100:.3g}%"
    wanted = "every flagged one" if found.flagged else "one"
    short = found.controls_needed > controls and (found.discoveries or 0) < (found.flagged or 1)
    more = (
        f" Listing {wanted} would take at least {plural(found.controls_needed, 'control')}." if short else ""
    )
    if not found.discoveries:
        return f"None can be listed with {rate}.{more}"
    places = [place_of(row) for row in rows if row.discovery]
    named = "; ".join(places[:_NAMED]) + (
        f"; and {len(places) - _NAMED:,} more" if len(places) > _NAMED else ""
    )
    return (
        f"The list holds {_counted(found.discoveries, noun)}, with {rate}, which is the share of it that "
        f"is there by chance, on average: {named}.{more}"
    )


def _without_findings(summary: Summary, rows: Sequence[AuditRow], noun: str) -> Iterator[str]:
    texts = _counted(summary.texts, noun)
    yield f"A prompt shorter than the text was found for {summary.compressible:,} of {texts}."
    if recited := [row.measures.extracted for row in rows if row.measures]:
        yield f"The model recites {sum(recited):,} word for word, given the first half."
    yield "This result has no test of recall, no cues and no list. A new audit gives them."


def description_length(summary: Summary, rows: Sequence[AuditRow]) -> tuple[int, int]:
    """Its bounds. A text describes itself, so it counts at its own length if its prompt is longer."""
    lower, upper = summary.description_length_lower, min(summary.description_length, summary.text_tokens)
    if sized := [(row, row.target.tokens or 0) for row in rows]:
        lower = min(lower, sum(min(row.lower, own) for row, own in sized))
        upper = min(upper, sum(own if row.upper is None else min(row.upper, own) for row, own in sized))
    return min(lower, upper), upper
