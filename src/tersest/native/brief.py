"""A result in one line, for `repr` and `str`."""

from collections.abc import Iterator

from tersest.cli.find_lines import conclusion
from tersest.cli.terminal import mass, power
from tersest.page.entries import panels_of, place_of
from tersest.page.finding import finding
from tersest.page.words import ENDINGS, at_least, percent, plural
from tersest.results.audit import AuditResult, AuditRow, BadRow
from tersest.results.base import Document
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, HardnessResult, ProbabilityResult, SpaceResult
from tersest.results.recover import RecoverResult
from tersest.results.study import StudyResult
from tersest.results.tasks import Certificate, CertifyResult, DiagnoseResult, Recommendation, ShrinkResult
from tersest.results.tools import AtlasResult, BenchResult, CheckResult, ReportResult, VerifyResult
from tersest.shown import visible

_QUOTED_CHARACTERS = 40
_FACT_CHARACTERS = 120
_Facts = Iterator[str]


def brief(result: Document) -> str:
    facts = [*_facts(result), plural(len(result.notices), "notice") if result.notices else ""]
    shown = (clipped(visible(fact), _FACT_CHARACTERS) for fact in facts if fact)
    return f"<{type(result).__name__}: {'; '.join(shown)}>"


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _quoted(text: str) -> str:
    return repr(text[:_QUOTED_CHARACTERS]) + ("..." if len(text) > _QUOTED_CHARACTERS else "")


def _facts(result: Document) -> _Facts:
    match result:
        case AuditRow():
            yield f"{place_of(result)}, {_quoted(result.target.text)}"
            yield {True: "flagged", False: "not flagged", None: ""}[result.flagged]
            yield f"cue {_quoted(result.cue.prompt)}" if result.cue else ""
            yield f"{result.verdict.replace('_', ' ')} at rho {mass(result.space.rho)}"
        case FindResult():
            yield _quoted(result.witness.prompt) if result.witness else "no prompt found"
            yield conclusion(result)
            yield f"the gate {'passed' if result.gate.passed else 'FAILED'}" if result.gate else ""
            yield ENDINGS[result.ended].removeprefix("; ")
        case RecoverResult():
            yield f"the first guess is {_quoted(result.guesses[0].prompt)}" if result.guesses else "no guess"
            yield f"{plural(result.tried, 'prompt')} tried, and no bound"
        case BadRow():
            yield from (result.place, result.error)
        case AuditResult():
            yield from _audit(result)
        case Recommendation():
            yield from _recommendation(result)
        case CertifyResult():
            yield _certificate(result.certificate)
            if found := result.certificate:
                yield f"{found.correct:,} of {found.total:,} right"
            yield _replies(result)
            yield f"rows_needed has the rows for a gap of {result.gap:g}" if result.gap else ""
        case DiagnoseResult():
            yield f"{plural(len(result.points), 'prompt')} on {plural(result.rows, 'row')}"
            yield from result.reading[:1]
        case StudyResult():
            yield from (result.study, plural(len(result.figures), "figure"), result.page)
        case _:
            yield from _measure(result)
            yield from _tool(result)


def _audit(result: AuditResult) -> _Facts:
    yield f"{plural(len(result.rows), 'row')} from {result.source}"
    if len(result.summaries) == 1:
        yield from (headline.removesuffix(".") for headline in finding(panels_of([result])[0])[:1])
    else:
        yield plural(len(result.summaries), "model")
    yield "interrupted" if result.interrupted else ""


def _recommendation(result: Recommendation) -> _Facts:
    if result.prompt is None or result.tokens is None:
        yield "no prompt found"
    else:
        of = (
            f"{result.tokens:,} of {result.original_tokens:,} tokens"
            if isinstance(result, ShrinkResult)
            else ""
        )
        yield f"{_quoted(result.prompt)}, {of or plural(result.tokens, 'token')}"
    yield "NOT recommended" if result.recommended is False and result.prompt is not None else ""
    if change := result.change:
        rows = plural(change.rows, "held-out row")
        yield f"{percent(change.after)} of {rows}, from {percent(change.before)}"
    yield _certificate(result.certificate)
    yield _replies(result)
    yield "FAILED its must-pass rows" if result.must_pass_met is False else ""
    yield "the goal was not reached" if result.goal and not result.goal.met else ""
    yield "interrupted" if result.ended == "interrupted" else ""


def _replies(result: Recommendation | CertifyResult) -> str:
    real = result.generated
    return f"that is for the likeliest label, and real replies got {percent(real.accuracy)}" if real else ""


def _certificate(found: Certificate | None) -> str:
    if found is None:
        return "no certificate"
    return f"accuracy at least {at_least(found.lower)}, except with chance {found.delta:g}"


def _measure(result: Document) -> _Facts:
    match result:
        case DistanceResult(distance=None):
            yield "unknown, since it needs both prompts"
        case DistanceResult():
            yield f"the prompts' {result.metric} distance is {result.distance:.3g}"
            yield "exact" if result.exact else "an estimate"
        case ProbabilityResult(preimage_mass=found):
            low, high = ("0" if log is None else power(log) for log in (found.log10_lower, found.log10_upper))
            yield f"preimage mass {low} to {high}{' (vacuous)' if found.vacuous else ''}"
            yield f"{plural(result.prompts, 'prompt')} found"
        case SpaceResult():
            yield f"{result.space.model} at rho {mass(result.space.rho)}"
            for size in result.lengths[-1:]:
                yield f"about {size.estimate:.3g} plausible lists of {plural(size.length, 'token')}"
        case HardnessResult():
            yield {True: "satisfiable", False: "unsatisfiable", None: "unknown"}[result.satisfiable]
            yield f"{plural(result.variables, 'variable')}, {plural(result.clauses, 'clause')}"


def _tool(result: Document) -> _Facts:
    match result:
        case CheckResult():
            yield f"{_quoted(result.prompt)}, {plural(len(result.token_ids), 'token')}"
            yield f"{'' if result.plausible else 'not '}plausible at rho {mass(result.space.rho)}"
            yield f"output {_quoted(result.output)}"
        case VerifyResult():
            if result.transfers is not None:
                yield f"the witness {'transfers' if result.transfers else 'does not transfer'}"
            elif result.passed:
                yield f"passed {plural(len(result.checks), 'check')}"
                yield f"{plural(len(result.unchecked), 'field')} unchecked"
            else:
                yield "FAILED: " + ", ".join(check.name for check in result.checks if not check.passed)
        case BenchResult():
            yield result.model
            yield from (
                f"{rate.method}: {rate.prompts_per_second:,.1f} prompts/s" for rate in result.rates[:1]
            )
        case AtlasResult():
            yield plural(sum(entry.prompts for entry in result.entries), "prompt")
            yield f"{result.bytes / 2**20:,.1f} MB in {result.path}"
        case ReportResult():
            yield from (result.page, result.csv or "")
