"""The result of `shrink`, in words. The terminal gets one screen of it, and the page has the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tersest.bounds import share_interval
from tersest.page.blocks import Block, Diff, Fact, Facts, Plot, Point, Prose, Table, filled_table
from tersest.page.objections import why_not_recommended
from tersest.page.wording import against, baselines, prompts
from tersest.page.wording.tasks import goal_facts, promise
from tersest.page.words import ENDINGS, percent, plural, points, server_facts, spending
from tersest.results.shrink import Part, ShrinkResult, Status
from tersest.results.tasks import Tried

_LISTED_ON_A_SCREEN, _LISTED = 2, 30
_ABOVE_A_TABLE, _FEWEST_LENGTHS = 3, 2
_STATUSES: dict[Status, str] = {
    "needed": "seen to work",
    "not obeyed": "not obeyed, even before",
    "untested": "untested",
    "not needed": "shown to be needless",
    "padding": "as padding",
    "repeat": "said twice",
}


def shrink_blocks(result: ShrinkResult) -> Iterator[Block]:
    found, rules = result.against, rule_facts(result, _LISTED_ON_A_SCREEN)
    facts = [*_verdict(result), *_size(result), *goal_facts(result), *rules, *_evidence(result)]
    facts += _setting(result)
    yield Facts(facts, clipped=True)
    room, for_a_loss = against.room_below(facts, result), 0
    if found and found.verdict == "worse" and not result.drifted:  # that matters more than other lengths
        for_a_loss = against.lines_for_lost_rows(found, room)
    lengths = _telling_lengths(result, room - for_a_loss - _ABOVE_A_TABLE)
    if found:
        yield from against.blocks(found, room - (_ABOVE_A_TABLE + len(lengths) if lengths else 0))
    yield from _trade(result, lengths)
    yield from (
        replace(each, page_only=bool(result.output)) for each in prompts.in_full("The prompt", result.prompt)
    )
    if result.tokens_saved:
        yield Diff("What changed", result.diff, page_only=True)
    yield from _parts(result)
    yield from (replace(each, page_only=True) for each in prompts.first_row(result))
    if result.certificate:
        yield Prose("The certificate holds if", result.certificate.conditions, page_only=True)


def _verdict(result: ShrinkResult) -> Iterator[Fact]:
    found = result.against
    if found and found.recommended == result.recommended and not set(result.objections or ()) - {"not_shown"}:
        yield "Verdict", against.headline(found)
    elif found and result.drifted and result.objections == ["worse_on_held_out"]:
        changed = f"{found.lost:,} of {plural(len(found.rows), 'row')}"
        yield (
            "Verdict",
            f"Not recommended: {changed} changed, though their facts are within the noise. Read them first.",
        )
    elif result.objections == ["not_shown"]:
        yield "Verdict", f"Not yet recommended. {why_not_recommended(result)}"
    elif result.recommended is False:
        yield "Verdict", f"Nothing found is recommended. {why_not_recommended(result)}".rstrip()


def _size(result: ShrinkResult) -> Iterator[Fact]:
    where = f"in {result.output}" if result.output else prompts.in_a_line(result.prompt)
    yield "Prompt", f"{where}   {plural(result.tokens, 'token')}"
    if result.tokens_saved:
        share = percent(result.tokens_saved / result.original_tokens)
        yield "Saved", f"{result.tokens_saved:,} of {result.original_tokens:,} tokens on every call ({share})"
    yield from prompts.place(result, result.prompt)


def rule_facts(result: ShrinkResult, listed: int = _LISTED) -> Iterator[Fact]:
    rules = [part for part in result.parts if part.is_a_rule]
    if not rules or result.hopeless:
        return
    kept, cut = ([part for part in rules if bool(part.now) == stays] for stays in (True, False))
    padding = [part for part in result.parts if part.status in ("padding", "repeat") and not part.now]
    lost = [each.query for part in rules for each in part.queries or () if each.lost]
    of_the_kept = _numbered(
        {
            "Kept, but no longer in the replies": _texts(part for part in kept if part.lost),
            "A searched query whose reply lost its fact": list(dict.fromkeys(lost)),
            "Not obeyed": _texts(part for part in kept if part.status == "not obeyed"),
            "Untested": _texts(part for part in kept if part.status == "untested"),
        }
    )
    risked = _numbered(
        {"Cut though untested": _texts(part for part in cut if part.status in ("untested", "not obeyed"))}
    )
    spare = _numbered({"Cut as padding": _texts(part for part in padding if part.status == "padding")})
    shown = sorted([*risked, *of_the_kept, *spare], key=lambda line: line[0])[:listed]  # the gravest first
    if kept:
        yield "Rules", f"{len(kept):,} of {len(rules):,} kept: {_counts(kept)}"
    yield from (("", line[1]) for line in of_the_kept if line in shown)
    if cut or padding:
        yield "Cut", _counts([*padding, *cut])
    yield from (("", line[1]) for line in (*risked, *spare) if line in shown)


def _texts(parts: Iterable[Part]) -> list[str]:
    return [part.text for part in sorted(parts, key=lambda each: -each.tokens)]


def _numbered(lists: dict[str, list[str]]) -> list[tuple[int, str]]:
    """A line for each text, with its place in its own list."""
    return [
        (number, f'{label}, {number} of {len(texts):,}: "{" ".join(text.split())}"')
        for label, texts in lists.items()
        for number, text in enumerate(texts, 1)
    ]


def _counts(parts: list[Part]) -> str:
    counts = Counter(part.status for part in parts)
    return ", ".join(f"{counts[key]:,} {words}" for key, words in _STATUSES.items() if key in counts)


def _evidence(result: ShrinkResult) -> Iterator[Fact]:
    if result.against:
        yield from against.facts(result.against)
    elif change := result.change:
        rows = plural(change.rows, "row")
        yield "Held out", f"{percent(change.after)} of {rows}, against {percent(change.before)} before"
    yield from baselines.constant(result)
    if result.certificate:
        yield "New data", promise(result.certificate)
    if result.evidence:
        yield "Evidence", f"the rows and rules are in {result.evidence}, with summary.md for a pull request"


def _setting(result: ShrinkResult) -> Iterator[Fact]:
    if result.grading.objective != "agreement":
        yield "Right if", result.grading.rule
    yield from server_facts(result.space)
    yield "Spent", f"{spending(result.spent)} on {plural(result.candidates, 'prompt')}{ENDINGS[result.ended]}"


def _telling_lengths(result: ShrinkResult, room: int) -> list[Tried]:
    """As many as there is room for, the longest first. Those nearest to the chosen one tell most."""
    nearest = sorted(result.by_length, key=lambda each: abs(each.tokens - result.tokens))[: max(0, room)]
    return sorted(nearest, key=lambda each: -each.tokens) if len(nearest) >= _FEWEST_LENGTHS else []


def _trade(result: ShrinkResult, on_the_screen: list[Tried]) -> Iterator[Block]:
    if len(result.by_length) < _FEWEST_LENGTHS:
        return
    measure = "same reply" if result.grading.objective == "agreement" else "right"

    def cells(each: Tried) -> list[str]:
        return [
            *(f"{each.tokens:,}", percent(each.tokens / result.original_tokens)),
            *(f"{each.correct:,} of {each.rows:,}", "" if each.loss is None else f"{each.loss:.3f}"),
            "this one" if each.prompt == result.prompt else each.strategy,
        ]

    if on_the_screen:
        title = "The trade, on searched rows. Pick another length with --max-length"
        header = ["tokens", "share", measure, "loss", "prompt"]
        yield filled_table(title, header, list(map(cells, on_the_screen)))
    marks = [Point(t.tokens, t.accuracy, *share_interval(t.correct, t.rows)) for t in result.by_length]
    yield Plot("Tokens against rows kept", "prompt tokens", {measure: marks}, percent=True, x_scale="linear")
    texts = [[*cells(each)[:3], each.strategy, each.prompt] for each in result.by_length[::-1]]
    header = ["tokens", "share", measure, "made by", "prompt"]
    yield Table("The prompt at each length", header, texts, texts=2, page_only=True)


def _parts(result: ShrinkResult) -> Iterator[Block]:
    rows = [
        [
            f"{part.tokens:,}",
            "" if part.worth is None else f"{points(part.worth)} on {part.rows:,} rows",
            (part.status or "") + (" (protected)" if part.protected else ""),
            part.text,
            part.now or ("(cut)" if part.status else f"{part.kept:.0%} kept"),
        ]
        for part in result.parts
    ]
    header = ["tokens", "worth", "finding", "before", "now"]
    yield Table("What became of each part", header, rows, texts=3, page_only=True)
    asked = [(part, each) for part in result.parts for each in part.queries or ()]
    rows = [
        [
            *("lost" if each.lost else "", part.text, each.query + (" (written)" if each.written else "")),
            *(each.old or "", each.new or ""),
        ]
        for part, each in sorted(asked, key=lambda both: not both[1].lost)
    ]
    if rows:
        header = ["fact", "rule", "query", "old reply", "new reply"]
        yield Table("The searched queries that test each rule", header, rows, texts=5, page_only=True)
