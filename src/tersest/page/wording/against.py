"""A new prompt or model beside the old one, in words."""

from collections.abc import Iterator, Sized

from tersest.page.blocks import Block, Fact, Facts, Prose, Table, Text
from tersest.page.wording import prompts
from tersest.page.words import percent, plural, points, server_facts, spending
from tersest.results.against import Against, ComparedRow
from tersest.results.base import Document
from tersest.results.tasks import CertifyResult

_LOST_ON_A_SCREEN = 3
_SCREEN, _LINES_OF_A_BILL = 24, 2
_LINES_OF_A_ROW, _ABOVE_THE_ROWS = 4, 2
_QUOTED = 96
UNSTEADY = "An unsteady row differs, but no more than it does under a harmless rewording."


def in_points(share: float) -> str:
    amount = percent(share).removesuffix("%")
    return f"{amount} point" if amount == "1" else f"{amount} points"


def headline(found: Against) -> str:
    margin = in_points(found.accepted_margin)
    if found.unchanged:
        return "Recommended: nothing has changed."
    if found.recommended:
        if found.verdict == "worse":
            return f"Recommended: it is worse, but by less than your margin of {margin}."
        return (
            "Recommended: it is better."
            if found.verdict == "better"
            else f"Recommended: it is no worse, to within {margin}."
        )
    if found.verdict == "worse":
        return f"Not recommended: it is worse. It loses {found.lost:,} of {plural(len(found.rows), 'row')}."
    if found.undecided == len(found.rows):
        return "Not recommended: no row was compared."
    if found.is_empty:
        cause = "both fail most rows" if found.by == "answers" else "even the old replies are unsteady"
        return f"Not recommended: {cause}, so a tie shows nothing."
    return f"Not yet recommended: it is not shown to be worse, nor to be within {margin}."


def facts(found: Against) -> Iterator[Fact]:
    """All but the headline."""
    same = len(found.rows) - found.lost - found.gained - found.unsteady - found.undecided
    counts = {"gained": found.gained, "unsteady": found.unsteady, "undecided": found.undecided}
    listed = [f"{found.lost:,} lost", *(f"{count:,} {name}" for name, count in counts.items() if count)]
    yield "Rows", f"{len(found.rows):,} compared: {', '.join(listed)}, {same:,} the same"
    if found.unsteady:
        yield "", UNSTEADY
    if found.unchanged or found.undecided == len(found.rows):
        return
    if found.by == "answers":
        yield "Right", f"{percent(found.after)} of the rows, against {percent(found.before)} before"
    else:
        yield (
            "Agrees",
            f"with the old reply on {percent(found.after)} of the rows. A harmless rewording of the old "
            f"prompt does on {percent(found.before)}",
        )
    sure = percent(1 - found.delta)
    yield "Change", f"{points(found.change)} points, and at worst {points(found.low)} ({sure} sure)"
    if not found.recommended and (found.verdict != "worse" or found.margin is not None):
        margin = in_points(found.accepted_margin)
        if found.rows_needed:
            yield "Needs", f"about {found.rows_needed:,} rows like these, to show a margin of {margin}"
        elif not found.is_empty:
            yield "Needs", f"a wider margin: no number of rows like these would show {margin}"


def lost_rows(found: Against) -> list[ComparedRow]:
    return [row for row in found.rows if row.verdict == "lost"]


def room_below(facts: Sized, result: Document) -> int:
    """The lines that they leave of one screen."""
    return _SCREEN - len(facts) - (_LINES_OF_A_BILL if result.bill else 0)


def _rows_that_fit(found: Against, room: int) -> int:
    return max(0, min(found.lost, _LOST_ON_A_SCREEN, (room - _ABOVE_THE_ROWS) // _LINES_OF_A_ROW))


def lines_for_lost_rows(found: Against, room: int) -> int:
    """Those that the first one takes, if it fits."""
    return _ABOVE_THE_ROWS + _LINES_OF_A_ROW if _rows_that_fit(found, room) else 0


def blocks(found: Against, room: int) -> Iterator[Block]:
    """The terminal has `room` lines for lost rows, one for each cause if it can. The page has every row."""
    lost = lost_rows(found)
    firsts = {row.rule or row.place: row for row in reversed(lost)}
    ranked = sorted(lost, key=lambda row: row is not firsts[row.rule or row.place])
    shown = ranked[: _rows_that_fit(found, room)]
    if shown:
        more = f", {len(shown)} of {len(lost):,}" if len(shown) < len(lost) else ""
        yield Text(f"Lost rows{more}", "\n".join(line for row in shown for line in _lost(row)))
    yield Table(
        "Every row, the lost ones first",
        ["verdict", "query", "old reply", "new reply", "why"],
        [[row.verdict, row.query, row.old or "", row.new or "", reason(row)] for row in found.rows],
        texts=5,
        page_only=True,
    )
    yield Prose("The bound holds if", _CONDITIONS, page_only=True)


_CONDITIONS = (
    "The rows are independent draws from the queries to come, either as they repeat or once each.",
    "The new prompt was not written or chosen on these rows, and the margin was fixed beforehand.",
)


def reason(row: ComparedRow) -> str:
    answer = f' The answer is "{row.answer}".' if row.answer else ""
    rule = f' It depended on "{row.rule}"' if row.rule else ""
    return f"{row.why and row.why + '.'}{answer}{rule}".strip()


def _lost(row: ComparedRow) -> Iterator[str]:
    yield _clipped(row.query)
    yield f"  old:  {_clipped(row.old or '')}"
    yield f"  new:  {_clipped(row.new or '')}"
    yield f"  why:  {_clipped(row.why + (f'. See: {row.rule}' if row.rule else ''))}"


def _clipped(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED else text[: _QUOTED - 3] + "..."


def sizes(result: CertifyResult) -> Iterator[Fact]:
    if result.original_model and result.space:
        yield "Model", f"{result.space.model}, in place of {result.original_model}"
    if result.tokens is not None and result.tokens != result.original_tokens:
        yield "Prompt", f"{plural(result.tokens, 'token')}, in place of {result.original_tokens:,}"


def certify_blocks(result: CertifyResult, found: Against) -> Iterator[Block]:
    setting = list(prompts.place(result, result.prompt or ""))
    if found.by == "answers" and result.grading:
        setting.append(("Right if", result.grading.rule))
    setting += server_facts(result.space) if result.space else []
    setting += [("Spent", spending(result.spent))] if result.spent else []
    listed = [("Verdict", headline(found)), *sizes(result), *facts(found), *setting]
    yield Facts(listed)
    yield from blocks(found, room_below(listed, result))
    if result.prompt != result.original:
        yield Text("The old prompt", result.original or "", page_only=True)
    yield Text("The new prompt", result.prompt or "", page_only=True)
