"""One text of an audit as a problem, with its ledger."""

from tersest.auditing.texts import Subject
from tersest.models.base import Model
from tersest.results.effort import Effort
from tersest.search.ledger import Ledger
from tersest.search.target_problem import TargetProblem
from tersest.session.proofreading import open_readability
from tersest.session.workers import Prepared
from tersest.targets.text import TEXT_TARGETS


def row_ledger(
    prepared: Prepared,
    model: Model,
    subject: Subject,
    effort: Effort,
    proved: int = 0,
    rho: float | None = None,
) -> tuple[TargetProblem, Ledger]:
    """With `rho` the prompts are another nucleus's than the audit's own."""
    options, space = prepared.options, prepared.space.on(model, subject.max_length)
    if rho:
        space.rho = space.favoured_rho = rho
    target = TEXT_TARGETS[options.match or "prefix"](subject.text, options.keep_whitespace)
    if draft := prepared.kept.get("draft"):
        draft = draft.for_job(model.meter)
    problem = TargetProblem(space, target, prepared.cap, prepared.trace, hint=options.hint, draft=draft)
    # Only pairs and a thorough search are read for their prompts, so only they pay for ones that read well.
    wanted = (options.export_pairs or options.thorough) and not rho
    readability = open_readability(space, subject.text, options, []) if wanted else None
    ledger = Ledger(problem, proved=proved, readability=readability)
    ledger.resume(effort)
    return problem, ledger
