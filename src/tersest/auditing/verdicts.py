"""Reading an audit's bounds: ratios, verdicts, and their sums."""

from collections import Counter
from collections.abc import Sequence

from tersest.results.audit import AuditRow, AuditVerdict, BadRow, Ratio, Summary
from tersest.results.base import Spent, Witness
from tersest.results.effort import Effort


def verdict(tokens: int, lower: int, upper: int | None) -> AuditVerdict:
    if upper is not None and upper < tokens:
        return "compressible"
    return "not_compressible" if lower >= tokens else "unknown"


def ratio(tokens: int, lower: int, upper: int | None) -> Ratio:
    return Ratio(
        lower=0 if upper is None else tokens / upper if upper else None,
        upper=tokens / lower if lower else None,
    )


def cue(effort: Effort) -> Witness | None:
    """Rho 1 admits every witness too."""
    found = filter(None, [*effort.witnesses[:1], effort.cue])
    return min(found, key=lambda witness: len(witness.token_ids), default=None)


def cue_ratio(tokens: int, cue: Witness | None) -> float | None:
    return tokens / len(cue.token_ids) if cue and cue.token_ids else None


def summary(
    model: str,
    lines: Sequence[AuditRow | BadRow],
    controls: Sequence[AuditRow | BadRow],
    sizes: Sequence[int],
    passages: Sequence[Spent],
) -> Summary:
    """`sizes` are the good rows' tokens, less those that the window before has too."""
    rows = [line for line in lines if isinstance(line, AuditRow)]
    verdicts = Counter(row.verdict for row in rows)
    spent = [line.spent for line in (*lines, *controls) if isinstance(line, AuditRow)] + [*passages]
    sized = list(zip(rows, sizes, strict=True))
    return Summary(
        model=model,
        texts=len(rows),
        bad_rows=len(lines) - len(rows),
        compressible=verdicts["compressible"],
        not_compressible=verdicts["not_compressible"],
        unknown=verdicts["unknown"],
        text_tokens=sum(sizes),
        description_length=sum(size if row.upper is None else min(row.upper, size) for row, size in sized),
        description_length_lower=sum(min(row.lower, size) for row, size in sized),
        spent=Spent(
            model_tokens=sum(s.model_tokens for s in spent), seconds=round(sum(s.seconds for s in spent), 4)
        ),
    )
