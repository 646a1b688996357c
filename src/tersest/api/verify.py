"""Test a stored result's claims, or whether its witness works on another model."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pydantic import ValidationError

from tersest.api.claims import best_replay, findings, witnesses_of
from tersest.errors import InputError
from tersest.files import FilePath, first_fault, parse_json, read_text
from tersest.models.meter import Meter
from tersest.options.address import is_served
from tersest.options.base import checked_text
from tersest.options.commands import VerifyOptions
from tersest.options.models import ModelOptions
from tersest.results.audit import AuditRow
from tersest.results.find import FindResult
from tersest.results.tasks import FitResult, ShrinkResult
from tersest.results.tools import Finding, VerifyResult
from tersest.search.target_problem import TargetProblem
from tersest.session.identity import differences
from tersest.session.life import open_session
from tersest.session.loading import Loaded, load_model
from tersest.session.serving import billed, stored_model
from tersest.session.spaces import restore_space
from tersest.session.targets import CODE_KINDS, TEXT_KINDS, TargetSpec
from tersest.targets.base import Target, Verdict
from tersest.targets.trace import DEFAULT_CAP, trace_of, usual_markers


def verify(result: FindResult | dict[str, Any] | FilePath, **options: Any) -> VerifyResult:
    """Replay the witnesses on the plain path and spot-check the proof, or redo it with `full=True`.

    With a `model` whose weights are not the result's, say whether the witness transfers to it.
    """
    settings = VerifyOptions.parse(**options)
    with open_session("verify", settings) as session:
        return _verify(_read(result), settings, session.meter)


def _verify(claim: FindResult, settings: VerifyOptions, meter: Meter) -> VerifyResult:
    if claim.target.kind in CODE_KINDS and not (settings.allow_code or settings.function):
        raise InputError(
            f"This result's check is the {claim.target.kind} {claim.target.text!r}. "
            "If you trust it, add --allow-code to run it."
        )
    with closing(TargetSpec(claim.target.model_copy(), meter, settings.helper, settings.function)) as spec:
        model_options = _model_options(settings, claim)
        loaded = load_model(model_options, meter)
        info = loaded.model.info
        chosen = any(
            value is not None
            for value in (settings.model, settings.dtype, settings.revision, settings.base_url)
        )
        transfer = chosen and (info.weights, info.dtype) != (claim.space.weights, claim.space.dtype)
        if transfer and settings.full:
            raise InputError("A proof holds for its own model only, so --full cannot be used with another.")
        problem = _problem(claim, loaded, spec.open(loaded, model_options), transfer)
        checks = list(
            _transfer(claim, problem) if transfer else findings(claim, problem, spec.record, settings)
        )
        same = differences(claim.space, problem.space, claim.target, spec.record)
        checks += (
            [Finding(name="identity", passed=False, detail=same.fault)] if same.fault and not transfer else []
        )
    if (second := claim.second_order) and not transfer:
        if second.second_order or second.target.kind not in TEXT_KINDS:
            raise InputError(
                "This is not a result of `tersest find --json` (second_order is no plain search)."
            )
        spec = TargetSpec(second.target.model_copy(), meter, settings.helper)
        problem = _problem(second, loaded, spec.open(loaded, model_options), transfer)
        checks += [
            finding.model_copy(update={"name": f"second-order {finding.name}"})
            for finding in findings(second, problem, spec.record, settings)
        ]
    passed = all(check.passed for check in checks)
    verified = VerifyResult(
        passed=passed,
        model=info.name,
        transfers=passed if transfer else None,
        checks=checks,
        notices=loaded.notices + ([] if transfer else same.notices("This result")),
    )
    return billed(verified, meter.account)


def _read(result: FindResult | dict[str, Any] | FilePath) -> FindResult:
    value = _stored(result) if isinstance(result, str | os.PathLike) else result
    if isinstance(value, FitResult | ShrinkResult) or (isinstance(value, dict) and "certificate" in value):
        raise InputError("This is a prompt for a data set. Test it on new rows with `tersest certify`.")
    if isinstance(value, dict) and isinstance(value.get("schema"), int) and value["schema"] > 1:
        raise InputError(f"This result has schema {value['schema']}, which needs a newer Tersest.")
    try:
        audited = isinstance(value, dict) and "verdict" in value
        claim = (AuditRow if audited else FindResult).model_validate(value)
    except ValidationError as error:
        raise InputError(f"This is not a result of `tersest find --json` ({first_fault(error)}).") from None
    for witness in witnesses_of(claim):
        checked_text(witness.prompt, "result's prompt")
    return claim


def _stored(source: FilePath) -> Any:
    if isinstance(source, str) and source.startswith('{"schema"'):  # as `to_json` gives it
        return parse_json(source, "The result")
    if os.path.isdir(source):
        raise InputError(f"{source} is a folder. If it is a run, repeat its command with --json > FILE.")
    text = read_text(source)
    if (count := sum(line.startswith('{"schema"') for line in text.split("\n"))) > 1:
        raise InputError(
            f"{source} holds {count:,} results. Give one line of it: sed -n 1p FILE | tersest verify -"
        )
    return parse_json(text, source)


def _model_options(settings: VerifyOptions, claim: FindResult) -> ModelOptions:
    given = {name: getattr(settings, name) for name in ModelOptions.model_fields}
    given["precision"] = "full"  # a proof that leaned on 16 bits is checked without them
    own: dict[str, Any] = {}
    space = claim.space
    if settings.model is None or isinstance(settings.model, str):
        if (dtype := (space.prior or space).dtype) != "unknown":
            own["dtype"] = dtype
        if settings.model in (None, space.model):
            renamed = settings.base_url is not None and space.model.startswith("openai:")
            own["model"] = space.model if renamed else stored_model(space.model, space.server)
            own["revision"] = space.revision
    rated_by_prior = space.server and space.server.plausibility == "prior"
    if space.prior and rated_by_prior and is_served(settings.model or space.model):
        own["prior"] = space.prior.model
    return ModelOptions.parse(**own | {name: value for name, value in given.items() if value is not None})


def _problem(claim: FindResult, loaded: Loaded, target: Target, transfer: bool) -> TargetProblem:
    space, trace = restore_space(loaded, claim.space)
    if (server := loaded.model.server) and (recorded := claim.space.server) and not transfer:
        server.reasoning = recorded.reasoning
    if transfer and trace is None:
        trace = trace_of(space.frame, usual_markers(space.frame), DEFAULT_CAP)
    return TargetProblem(space, target, claim.space.max_output, trace, to_the_end=claim.cheapest is not None)


def _transfer(claim: FindResult, problem: TargetProblem) -> Iterator[Finding]:
    if claim.witness is None:
        raise InputError("This result has no witness to try on another model.")
    replayed = best_replay(problem, claim.witness)
    if replayed is None:
        yield Finding(name="prompt", passed=False, detail="it cannot be pasted into this model's frame")
        return
    need, reading = replayed.plausibility.rho_needed, replayed.reading
    accepted = reading.verdict is Verdict.ACCEPT
    outcome = "the target accepts" if accepted else "the target does not accept an output that begins"
    yield Finding(name="output", passed=accepted, detail=f"{outcome} {reading.output!r}")
    detail = f"its {len(replayed.prompt)} tokens need rho {need:.6g} here, against {claim.space.rho:g}"
    yield Finding(name="plausible", passed=problem.space.admits(need), detail=detail)
