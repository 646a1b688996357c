"""Each kind of result, worded once as blocks. The terminal, the page and the notebook draw those."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from tersest.page.blocks import Block, Facts, Section
from tersest.page.entries import place_of
from tersest.page.wording import audit, find, measures, recover, secrets, shrink, study, suite, tasks, tools
from tersest.page.words import STUDIES_ARE_EXPERIMENTAL, number_format, running_total
from tersest.results.audit import AuditResult, AuditRow, BadRow
from tersest.results.base import Document
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, HardnessResult, ProbabilityResult, SpaceResult
from tersest.results.recover import RecoverResult
from tersest.results.secrets import SecretRow, SecretsResult
from tersest.results.shrink import ShrinkResult
from tersest.results.study import StudyResult
from tersest.results.suite import SuiteResult
from tersest.results.tasks import CertifyResult, DiagnoseResult, FitResult
from tersest.results.tools import AtlasResult, BenchResult, CheckResult, ReportResult, VerifyResult

_WORDINGS: dict[type, tuple[str, Callable[[Any], Iterator[Block]]]] = {
    FindResult: ("find", find.find_blocks),
    SuiteResult: ("test", suite.suite_blocks),
    RecoverResult: ("recover", recover.recover_blocks),
    AuditResult: ("audit", audit.audit_blocks),
    AuditRow: ("audit", audit.row_blocks),
    SecretsResult: ("audit", secrets.secrets_blocks),
    SecretRow: ("audit", secrets.row_blocks),
    BadRow: ("audit", audit.bad_row_blocks),
    FitResult: ("fit", tasks.recommendation_blocks),
    ShrinkResult: ("shrink", shrink.shrink_blocks),
    CertifyResult: ("certify", tasks.certify_blocks),
    DiagnoseResult: ("diagnose", tasks.diagnose_blocks),
    DistanceResult: ("distance", measures.distance_blocks),
    ProbabilityResult: ("probability", measures.probability_blocks),
    SpaceResult: ("space", measures.space_blocks),
    HardnessResult: ("hardness", measures.hardness_blocks),
    CheckResult: ("check", tools.check_blocks),
    VerifyResult: ("verify", tools.verify_blocks),
    BenchResult: ("bench", tools.bench_blocks),
    AtlasResult: ("atlas", tools.atlas_blocks),
    ReportResult: ("report", tools.report_blocks),
    StudyResult: ("study", study.study_blocks),
}


def section_of(result: Document) -> Section:
    command, blocks = next(_WORDINGS[kind] for kind in type(result).__mro__ if kind in _WORDINGS)
    title, space = f"Tersest {command}", getattr(result, "space", None)
    subject = f"{space.model}, {number_format(space)}, rho {space.rho:.15g}" if space else ""
    match result:
        case AuditResult() | SecretsResult():
            title, subject = f"{title} of {result.source}", "Interrupted" if result.interrupted else ""
        case AuditRow():
            title += f", {place_of(result)}"
        case SuiteResult():
            title += f" of {result.source}" if result.source else ""
            subject = result.behaviours[0].search.space.model
        case StudyResult():
            title, subject = f"{title} {result.study}", STUDIES_ARE_EXPERIMENTAL
        case FitResult() | ShrinkResult() | CertifyResult() | DiagnoseResult():
            title += f" on {result.data.source}" if result.data and result.data.source else ""
            subject = subject or "From counts alone"
    return Section(title, subject, result.notices, chain(blocks(result), bill_blocks(result)))


def bill_blocks(result: Document) -> Iterator[Block]:
    if bill := result.bill:
        tokens = f"at most {bill.input_tokens:,} tokens in and {bill.output_tokens:,} out"
        yield Facts([("Bill", f"{running_total(bill)}, for {tokens}")])
