"""A result as a notebook shows it, in the words of the page or else of the terminal."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tersest.cli.bench import bench_lines
from tersest.cli.find import check_lines, verify_lines
from tersest.cli.find_lines import find_lines
from tersest.cli.measures import distance_lines, hardness_lines, probability_lines, space_lines
from tersest.cli.recover import recover_lines
from tersest.cli.terminal import whole_bill
from tersest.cli.tools import atlas_lines
from tersest.native.brief import brief
from tersest.page.blocks import Block, Facts, Prose, Table
from tersest.page.cards import card_of
from tersest.page.changes import change_blocks
from tersest.page.entries import number_of, panels_of, place_of
from tersest.page.fragment import render_fragment
from tersest.page.render import Section, task_section
from tersest.page.result_blocks import study_blocks
from tersest.page.words import STUDIES_ARE_EXPERIMENTAL, length_span, plural
from tersest.results.audit import AuditResult, AuditRow, BadRow
from tersest.results.base import Document
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, HardnessResult, ProbabilityResult, SpaceResult
from tersest.results.recover import RecoverResult
from tersest.results.study import StudyResult
from tersest.results.tasks import CertifyResult, TaskResult
from tersest.results.tools import AtlasResult, BenchResult, CheckResult, VerifyResult

_PRINTED: dict[type[Document], tuple[str, Callable[[Any], Iterable[str]]]] = {
    FindResult: ("find", find_lines),
    RecoverResult: ("recover", recover_lines),
    CheckResult: ("check", check_lines),
    VerifyResult: ("verify", verify_lines),
    DistanceResult: ("distance", distance_lines),
    ProbabilityResult: ("probability", probability_lines),
    SpaceResult: ("space", space_lines),
    HardnessResult: ("hardness", hardness_lines),
    BenchResult: ("bench", bench_lines),
    AtlasResult: ("atlas", atlas_lines),
}
_ANSWERS = {True: "flagged", False: "not flagged", None: ""}


def notebook_view(result: Document) -> str:
    lines: Iterable[str] = ()
    if isinstance(result, TaskResult | CertifyResult):
        section = task_section(result)
    elif isinstance(result, StudyResult):
        title = f"Tersest study {result.study}"
        section = Section(title, STUDIES_ARE_EXPERIMENTAL, result.notices, study_blocks(result))
    elif isinstance(result, AuditResult):
        subject = "Interrupted" if result.interrupted else ""
        section = Section(f"Tersest audit of {result.source}", subject, result.notices, _audit(result))
    elif isinstance(result, AuditRow):
        title = f"Tersest audit, {place_of(result)}"
        section = Section(title, result.space.model, result.notices, [Facts(list(_row(result)))])
        lines = find_lines(result)
    elif printed := next((each for kind, each in _PRINTED.items() if isinstance(result, kind)), None):
        space = getattr(result, "space", None)
        section = Section(f"Tersest {printed[0]}", space.model if space else "", result.notices, [])
        lines = printed[1](result)
    else:
        section, lines = Section("Tersest", "", result.notices, []), [brief(result)]
    return render_fragment(section, [*lines, *([f"Bill: {whole_bill(result.bill)}"] if result.bill else [])])


def _audit(result: AuditResult) -> Iterator[Block]:
    for panel in panels_of([result]):
        card = card_of(panel, panel.model)
        yield Prose(f"{card.label}: {card.subject}", card.finding)
        yield Facts(card.figures)
        rows = sorted(panel.audited(control=False), key=lambda row: (not row.flagged, row.cue is None))
        if rows:
            header = ["row", "answer", "p", "cue tokens", "shortest plausible prompt", "text"]
            yield Table("Texts, with those flagged or cued first", header, list(map(_cells, rows)))
        yield from change_blocks(panel)
    bad = [f"{row.place}: {row.error}" for row in result.rows if isinstance(row, BadRow)]
    if bad:
        yield Prose("Skipped", list(dict.fromkeys(bad)))


def _cells(row: AuditRow) -> list[str]:
    return [
        number_of(row),
        _ANSWERS[row.flagged],
        "" if row.p_value is None else f"{row.p_value:.2g}",
        f"{len(row.cue.token_ids)} for {row.target.tokens}" if row.cue else "",
        length_span(row.lower, row.upper),
        f'"{row.target.text}"',
    ]


def _row(row: AuditRow) -> Iterator[tuple[str, str]]:
    yield "Text", f'"{row.target.text}"'
    if row.flagged is not None:
        yield "Answer", _ANSWERS[row.flagged] + ("" if row.p_value is None else f", p = {row.p_value:.2g}")
    if row.measures:
        yield "Recited", "yes" if row.measures.extracted else "no"
    if row.cue:
        yield "Cue", f'"{row.cue.prompt}"   {plural(len(row.cue.token_ids), "token")}'
    yield "Verdict", row.verdict.replace("_", " ")
