"""Other words for a prompt's sentences: by a copy editor's rules, by a model, or from the user's hint."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from tersest.segments import has_an_end, sentences
from tersest.tasks.shrinking.blocks import Span
from tersest.tasks.shrinking.cuts import Cuts
from tersest.tasks.shrinking.english import is_english
from tersest.tasks.shrinking.meaning import keeps_everything, masked, substance
from tersest.tasks.shrinking.phrasing import merged, terse
from tersest.tasks.shrinking.statements import Statement, governed_spans, is_generic
from tersest.tasks.shrinking.versions import Change, Version
from tersest.tasks.shrinking.writer import Request, Writer

SHORTER = Request(
    "Say the last text in as few words as you can. Keep every name, number, condition and prohibition, and "
    "use its own words. Write nothing else.",
    ("Long", "Short"),
    (
        ("The price of a ticket for an adult is $12.", "Adult ticket price: $12."),
        ("The museum shuts at 5pm. The museum shuts on Mondays.", "Museum shuts at 5pm and on Mondays."),
        ("If a user tells you that they have pain, tell them to rest.", "If a user has pain, say to rest."),
        ("You are never to share the code for the door with anyone.", "Never share the door code."),
    ),
)
_LONGEST_REWORDING = 48
Wordings = Mapping[int, str]


def _prose(cuts: Cuts, wordings: Wordings) -> dict[int, str]:
    """Each sentence on one line, however it was wrapped."""
    return {i: " ".join(text.split()) for i, text in wordings.items() if not cuts.pieces[i].solid}


def plainer(cuts: Cuts, wordings: Wordings, statements: Sequence[Statement]) -> Iterator[Change]:
    """Only for sentences that are as they were, since a changed one may now say what another did too."""
    read = {i: text for each in statements for i, text in zip(each.pieces, each.sentences, strict=True)}
    untouched = {index: text for index, text in wordings.items() if text == cuts.text(index)}
    return _copy_edited(cuts, untouched, read.__getitem__)


def terser(cuts: Cuts, wordings: Wordings) -> Iterator[Change]:
    return _copy_edited(cuts, wordings, lambda index: terse(" ".join(wordings[index].split())))


def _copy_edited(cuts: Cuts, wordings: Wordings, edit: Callable[[int], str]) -> Iterator[Change]:
    if is_english(cuts.body):
        for index, text in _prose(cuts, wordings).items():
            if len(new := edit(index)) < len(text):
                yield Change({index: new})


def without_headings(cuts: Cuts, lead_ins: Collection[Span] = ()) -> Iterator[Change]:
    """One that follows a telling heading stays, since it ends that one's reach. So does one that is cited."""
    spans, reach = [], -1
    for span, over in cuts.headings().items():
        title = cuts.body[slice(*span)]
        ends_a_telling_one = 0 < reach <= span.start and not cuts.body[reach : span.start].strip()
        if span in lead_ins:
            spans.append(span)
        elif ends_a_telling_one or not is_generic(title):
            reach = -1 if is_generic(title) else over.end
        elif cuts.body.count(title.strip("#*:[]=- \n")) == 1:
            spans.append(span)
    if spans:
        yield Change({}, frozenset(spans))


def without_bullets(cuts: Cuts) -> Iterator[Change]:
    """A line break parts the items well enough. But under "Never", a bare line would read as an order."""
    governed = governed_spans(cuts)
    if bullets := [each for each in cuts.bullets() if not any(a <= each.start < b for a, b in governed)]:
        yield Change({}, frozenset(bullets))


def without_stops(cuts: Cuts, wordings: Wordings) -> Iterator[Change]:
    """At the end of a line, in a prompt whose lines are not wrapped."""
    if any("\n" in cuts.text(index) for index in _prose(cuts, wordings)):
        return
    starts = [*(cuts.pieces[index].span.start for index in sorted(wordings)[1:]), len(cuts.body) + 1]
    following = dict(zip(sorted(wordings), starts, strict=False))
    ending = {
        index: text[:-1]
        for index, text in _prose(cuts, wordings).items()
        if "\n" in f"{cuts.body}\n"[cuts.pieces[index].span.end : following[index]]
        and masked(text).endswith(".")
        and "." not in masked(text)[-4:-1]
    }
    if ending:
        yield Change(ending)


def without_blank_lines(cuts: Cuts, version: Version) -> Iterator[Change]:
    """Only from plain lines of prose, where they end no list, example or section."""
    is_plain = not any(cuts.pieces[index].solid or "\n" in text for index, text in version.wordings.items())
    if is_plain and version.without.issuperset([*cuts.headings(), *cuts.bullets()]):
        yield Change({}, tightens=True)


def _neighbours(cuts: Cuts, wordings: Wordings, statements: Sequence[Statement]) -> Iterator[tuple[int, int]]:
    """Sentences that follow each other in a paragraph or a list, and are all that their statements have."""
    owners = {piece: set(each.pieces) for each in statements for piece in each.pieces}
    for first, second in pairwise(sorted(wordings)):
        is_prose = not (cuts.pieces[first].solid or cuts.pieces[second].solid)
        is_numbered = any(map(str.isalnum, cuts.between(second)))
        together = cuts.pieces[first].group == cuts.pieces[second].group and not is_numbered
        if is_prose and together and owners[first] | owners[second] == {first, second}:
            yield first, second


def merges(cuts: Cuts, wordings: Wordings, statements: Sequence[Statement]) -> Iterator[Change]:
    taken = -1
    for first, second in _neighbours(cuts, wordings, statements):
        if first > taken and (both := merged(wordings[first], wordings[second])):
            taken = second
            yield Change({first: both, second: None}, merges=True)


def passages(cuts: Cuts, wordings: Wordings, statements: Sequence[Statement]) -> list[dict[int, str]]:
    """What a model might shorten, longest first: each sentence, and each two that share a subject."""
    prose = _prose(cuts, wordings)
    found = [{index: text} for index, text in prose.items()]
    for first, second in _neighbours(cuts, wordings, statements):
        if set(substance(prose[first])) & set(substance(prose[second])):
            found.append({first: prose[first], second: prose[second]})
    return sorted(found, key=lambda passage: -len(as_text(passage)))


def as_text(passage: Wordings) -> str:
    *firsts, last = passage.values()
    return " ".join([*(text if has_an_end(text) else f"{text}." for text in firsts), last])


def by_model(asked: Sequence[Wordings], writer: Writer) -> Iterator[Change]:
    lines = writer.write(SHORTER, list(map(as_text, asked)), _LONGEST_REWORDING)
    return _faithful(
        [(passage, line) for passage, line in zip(asked, lines, strict=True) if writer.can_be_sent(line)]
    )


def by_hint(asked: Sequence[Wordings], hint: str) -> Iterator[Change]:
    lines = [line.strip().removeprefix("- ") for line in sentences(hint)]
    return _faithful([(passage, line) for passage in asked for line in lines])


def _faithful(offers: Sequence[tuple[Wordings, str]]) -> Iterator[Change]:
    """At most one for each sentence."""
    taken = set[int]()
    for passage, line in offers:
        old = as_text(passage)
        if taken.isdisjoint(passage) and 0 < len(line) < len(old) and keeps_everything(line, old):
            taken.update(passage)
            first, *rest = passage
            stop = "." if old.endswith(".") and line[-1].isalnum() else ""
            yield Change({first: line + stop, **dict.fromkeys(rest)}, merges=bool(rest))
