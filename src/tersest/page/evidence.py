"""What goes into a pull request that replaces a prompt: a short summary in Markdown, and every row as CSV."""

import csv
import io
import re
from collections.abc import Iterator

from tersest.page.csv_file import safe_cell
from tersest.page.objections import why_not_recommended
from tersest.page.wording import against
from tersest.page.wording.shrink import rule_facts
from tersest.page.words import plural
from tersest.results.against import Against
from tersest.results.shrink import ShrinkResult
from tersest.results.tasks import CertifyResult
from tersest.shown import visible

SUMMARY, ROWS, PAGE = "summary.md", "rows.csv", "page.html"
_COLUMNS = ("verdict", "query", "old", "new", "why", "rule", "answer", "place", "times")
_HEADERS = {"old": "old_reply", "new": "new_reply"}
_LOST_IN_A_SUMMARY = 5
_CELL = 200


def rows_csv(found: Against) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(_HEADERS.get(name, name) for name in _COLUMNS)
    writer.writerows([safe_cell(getattr(row, name)) for name in _COLUMNS] for row in found.rows)
    return file.getvalue()


def summary(result: CertifyResult | ShrinkResult, found: Against) -> str:
    return "\n".join(_summary(result, found)) + "\n"


def _summary(result: CertifyResult | ShrinkResult, found: Against) -> Iterator[str]:
    if isinstance(result, ShrinkResult) and set(result.objections or ()) - {"not_shown"}:
        yield f"**Not recommended.** {_code(why_not_recommended(result))}"
    else:
        yield f"**{against.headline(found)}**"
    yield ""
    if result.prompt != result.original:
        yield f"- Prompt: {plural(result.tokens or 0, 'token')}, in place of {result.original_tokens:,}"
    if result.space:
        other = getattr(result, "original_model", None)
        yield f"- Model: {_code(result.space.model)}" + (f", in place of {_code(other)}" if other else "")
    if isinstance(result, ShrinkResult):
        yield from (
            f"- {label}: {text}" if label else f"  - {_code(text)}" for label, text in rule_facts(result)
        )
    yield from (f"- {label}: {text}" if label else f"  - {text}" for label, text in against.facts(found))
    if lost := against.lost_rows(found):
        yield from ("", "| Lost query | Old reply | New reply | Why |", "|---|---|---|---|")
        for row in lost[:_LOST_IN_A_SUMMARY]:
            cells = (_code(text or "") for text in (row.query, row.old, row.new, against.reason(row)))
            yield f"| {' | '.join(cells)} |"
    yield from ("", f"Each compared row is in {ROWS} and {PAGE} with both replies, the lost ones first.")


def _code(text: str) -> str:
    """As inline code, in which nothing is a link, a tag or a mention. A bar would still end a cell."""
    text = visible(" ".join(text.split()))
    text = re.sub(r"\\*\|", r"\\|", text if len(text) <= _CELL else text[: _CELL - 3] + "...")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""
