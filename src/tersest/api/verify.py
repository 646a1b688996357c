"""Test a stored result's claims, or whether its witness works on another model."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from tersest.api.claims import best_replay, check_claims, check_model, require_trust
from tersest.api.coverage import Coverage
from tersest.api.goal_proof import redo_goal
from tersest.api.passage_claims import audit_claims
from tersest.api.replays import verify_each
from tersest.api.secret_claims import secret_rows, verify_secrets
from tersest.api.suite_claims import check_behaviour, check_passed
from tersest.api.task_claims import NO_ROWS, TaskClaim, check_figures, check_prompts
from tersest.errors import InputError
from tersest.files import FilePath, first_fault, parse_json, read_text
from tersest.models.meter import Meter
from tersest.options.address import is_served
from tersest.options.base import checked_text
from tersest.options.commands import VerifyOptions
from tersest.options.kinds import ResultSource
from tersest.options.models import ModelOptions, SpaceOptions
from tersest.results.audit import AuditRow
from tersest.results.base import Record, Space, Witness
from tersest.results.find import FindResult
from tersest.results.shrink import ShrinkResult
from tersest.results.suite import SuiteResult
from tersest.results.tasks import CertifyResult, FitResult
from tersest.results.tools import Finding, VerifyResult
from tersest.search.redo import stock
from tersest.search.target_problem import TargetProblem
from tersest.session.life import Session, open_session
from tersest.session.loading import Loaded, load_model
from tersest.session.serving import billed, stored_model
from tersest.session.spaces import restore_space
from tersest.session.targets import TEXT_KINDS, TargetSpec
from tersest.storage.run import stored_result
from tersest.targets.base import Target, Verdict
from tersest.targets.trace import DEFAULT_CAP, trace_of, usual_markers

_Claim = FindResult | SuiteResult | TaskClaim
_KINDS: list[tuple[set[str], type[_Claim]]] = [
    ({"behaviours"}, SuiteResult),
    ({"verdict", "ratio"}, AuditRow),
    ({"tokens_saved", "diff"}, ShrinkResult),
    ({"by_length", "by_loss"}, FitResult),
    ({"bounds", "rows_needed"}, CertifyResult),
    ({"target", "ruled_out"}, FindResult),
]
"""Each is known by keys that those after it lack."""
_REFUSALS = {
    "searches": "This is a result of `distance`. Give one of its `searches`.",
    "guesses": "This is a result of `recover`. Its guesses bound nothing, so it claims nothing.",
    "error": "This is a row that the audit skipped, so it claims nothing.",
}
_TAKEN = "a result of `find`, `test`, `fit`, `shrink` or `certify`, or of `audit`, as --json prints it"


def verify(result: ResultSource, **options: Any) -> VerifyResult:
    """Replay the witnesses on the plain path and spot-check the proof, or redo it with `full=True`.

    The fields that were not checked are in `unchecked`. With a `model` whose weights are not the result's,
    say whether the witness transfers to it.
    """
    settings, cover = VerifyOptions.parse(**options), Coverage()
    with open_session("verify", settings) as session:
        stored = _stored(result) if isinstance(result, str | os.PathLike) else result
        chosen = any((settings.model, settings.dtype, settings.revision, settings.base_url))

        def load(space: Space) -> Loaded:
            return _load(_model_options(settings, space), settings, session.meter)

        if rows := secret_rows(stored):
            return billed(verify_secrets(rows, load, chosen), session.account)
        if claims := audit_claims(stored):
            return billed(verify_each(claims, load, chosen), session.account)
        claim, meter = _parsed(stored), session.meter
        has_goal = isinstance(claim, FitResult) and claim.goal
        if (settings.data is not None or settings.must_pass is not None) and not (settings.full and has_goal):
            raise InputError("--data and --must-pass go with --full, on a result of `fit --goal`.")
        loaded: Loaded | None
        if isinstance(claim, FindResult):
            loaded, transfer = _verify_search(claim, settings, meter, cover, chosen)
        elif isinstance(claim, SuiteResult):
            loaded, transfer = _verify_suite(claim, settings, meter, cover), False
        else:
            loaded, transfer = _verify_task(claim, settings, session, cover), False
        cover.vouch(claim, "schema_version", "command")
        cover.notices[:0] = loaded.notices if loaded else []
        name = loaded.model.info.name if loaded else ""
        verified = cover.result([claim], stored, name, transfer)
        if loaded and not loaded.model.server:
            verified.dtype = loaded.model.info.dtype
        return billed(verified, meter.account)


def _verify_search(
    claim: FindResult, settings: VerifyOptions, meter: Meter, cover: Coverage, chosen: bool
) -> tuple[Loaded, bool]:
    """Returns the model, and whether it is another than the result's, which only a `chosen` one may be."""
    require_trust(claim.target, settings)
    with closing(TargetSpec(claim.target.model_copy(), meter, settings.helper, settings.function)) as spec:
        model_options = _model_options(settings, claim.space)
        loaded = _load(model_options, settings, meter)
        info = loaded.model.info
        transfer = chosen and (info.weights, info.dtype) != (claim.space.weights, claim.space.dtype)
        if transfer and settings.full:
            raise InputError("A proof holds for its own model only, so --full cannot be used with another.")
        problem = _problem(claim, loaded, spec.open(loaded, model_options), transfer)
        if transfer:
            _check_transfer(claim, problem, cover)
        else:
            check_claims(claim, problem, spec, settings, cover)
    if (second := claim.second_order) and not transfer:
        if second.second_order or second.target.kind not in TEXT_KINDS:
            raise InputError(f"This is not {_TAKEN} (second_order is no plain search).")
        spec, first = TargetSpec(second.target.model_copy(), meter, settings.helper), len(cover.findings)
        check_claims(
            second, _problem(second, loaded, spec.open(loaded, model_options)), spec, settings, cover
        )
        for finding in cover.findings[first:]:
            finding.name = f"second-order {finding.name}"
    return loaded, transfer


def _verify_suite(
    claim: SuiteResult, settings: VerifyOptions, meter: Meter, cover: Coverage
) -> Loaded | None:
    loaded = None
    cover.test("suite", lambda: check_passed(claim))
    for behaviour in claim.behaviours:
        search, first = behaviour.search, len(cover.findings)
        require_trust(search.target, settings)
        function = settings.function if search.target.kind == "function" else None
        with closing(TargetSpec(search.target.model_copy(), meter, settings.helper, function)) as spec:
            options = _model_options(settings, search.space)
            loaded = loaded or _load(options, settings, meter)
            problem = _problem(search, loaded, spec.open(loaded, options))
            check_claims(search, problem, spec, settings, cover)
            cover.test("verdict", partial(check_behaviour, behaviour, problem, cover))
        for finding in cover.findings[first:]:
            finding.name = f"{behaviour.name}: {finding.name}"
    return loaded


def _verify_task(
    claim: TaskClaim, settings: VerifyOptions, session: Session, cover: Coverage
) -> Loaded | None:
    loaded, graded = None, False
    cover.test("figures", lambda: check_figures(claim, cover))
    if recorded := claim.space:
        loaded = _load(_model_options(settings, recorded), settings, session.meter)
        space, trace = restore_space(loaded, recorded)
        bounds = isinstance(claim, FitResult) and claim.status is not None
        if cover.test("space", lambda: check_model(recorded, space, trace, cover, bounds)):
            cover.test("prompts", lambda: check_prompts(claim, space, cover))
        if settings.full and cover.passed and isinstance(claim, FitResult) and claim.ruled_out:
            graded = redo_goal(claim, (loaded, space), settings, session, cover)
    if not graded:
        cover.notices.insert(0, NO_ROWS)
    return loaded


def _load(options: ModelOptions, settings: VerifyOptions, meter: Meter) -> Loaded:
    loaded = load_model(options, meter)
    return replace(loaded, model=stock(loaded.model)) if settings.full else loaded


def _parsed(stored: Any) -> _Claim:
    fields = stored if isinstance(stored, dict) else vars(stored) if isinstance(stored, Record) else {}
    if isinstance(fields.get("schema"), int) and fields["schema"] > 1:
        raise InputError(f"This result has schema {fields['schema']}, which needs a newer Tersest.")
    if (kind := next((kind for keys, kind in _KINDS if keys & fields.keys()), None)) is None:
        raise InputError(
            next((why for key, why in _REFUSALS.items() if key in fields), f"This is not {_TAKEN}.")
        )
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"This is not {_TAKEN} ({first_fault(error)}).") from None


def _stored(source: FilePath) -> Any:
    if isinstance(source, str) and source.startswith('{"schema"'):  # as `to_json` gives it
        return parse_json(source, "The result")
    if os.path.isdir(source):
        if (result := stored_result(source)) is None:
            raise InputError(f"The run {source} has no result yet. Repeat its command.")
        return result
    text = read_text(source)
    if (count := sum(line.startswith('{"schema"') for line in text.split("\n"))) > 1:
        if '"leaked": ' in text or '"record": "passage"' in text:
            return [parse_json(line, source) for line in text.split("\n") if line.strip()]
        raise InputError(
            f"{source} holds {count:,} results. Give one line of it: sed -n 1p FILE | tersest verify -"
        )
    return parse_json(text, source)


def _model_options(settings: VerifyOptions, space: Space) -> ModelOptions:
    given = {name: getattr(settings, name) for name in ModelOptions.model_fields}
    given["precision"] = "full"  # a proof that leaned on 16 bits is checked without them
    if settings.full:
        given["engine"] = "plain"
    own: dict[str, Any] = {}
    if settings.model is None or isinstance(settings.model, str):
        if (dtype := (space.prior or space).dtype) != "unknown":
            own["dtype"] = dtype
        if settings.model in (None, space.model):
            renamed = settings.base_url is not None and space.model.startswith(("openai:", "ollama:"))
            own["model"] = space.model if renamed else stored_model(space.model, space.server)
            own["revision"] = space.revision
    rated_by_prior = space.server and space.server.plausibility == "prior"
    if space.prior and rated_by_prior and is_served(settings.model or space.model):
        own["prior"] = space.prior.model
    if is_served(settings.model or space.model):  # so that it is probed as it will be asked
        own["template_option"] = space.template_options or ()
        if space.server and (trace := space.server.reasoning):
            own["max_reasoning"] = trace.max_tokens
            own["reasoning"] = ",".join(trace.markers) if all(trace.markers) else None
    return SpaceOptions.parse(**own | {name: value for name, value in given.items() if value is not None})


def _problem(claim: FindResult, loaded: Loaded, target: Target, transfer: bool = False) -> TargetProblem:
    space, trace = restore_space(loaded, claim.space)
    if (server := loaded.model.server) and (recorded := claim.space.server) and not transfer:
        server.reasoning = recorded.reasoning
    if transfer and trace is None:
        trace = trace_of(space.frame, usual_markers(space.frame), DEFAULT_CAP)
    return TargetProblem(space, target, claim.space.max_output, trace, to_the_end=claim.cheapest is not None)


def _check_transfer(claim: FindResult, problem: TargetProblem, cover: Coverage) -> None:
    if claim.witness is None:
        raise InputError("This result has no witness to try on another model.")
    cover.findings, cover.prompts = list(_transfer(claim.witness, claim.space, problem)), 1
    if claim.readable == "likelier" and claim.likelier:  # `find` printed this one first
        cover.prompts += 1
        works = all(each.passed for each in _transfer(claim.likelier, claim.space, problem))
        outcome = "transfers" if works else "does not transfer"
        cover.notices.append(f"The prompt that reads, {claim.likelier.prompt!r}, {outcome}.")


def _transfer(witness: Witness, found_in: Space, problem: TargetProblem) -> Iterator[Finding]:
    prompt = checked_text(witness.prompt, "result's prompt")
    replayed = best_replay(problem, prompt, witness.replays is not None)
    if replayed is None:
        yield Finding(name="prompt", passed=False, detail="it cannot be pasted into this model's frame")
        return
    need, reading = replayed.plausibility.rho_needed, replayed.reading
    accepted = reading.verdict is Verdict.ACCEPT
    outcome = "the target accepts" if accepted else "the target does not accept an output that begins"
    yield Finding(name="output", passed=accepted, detail=f"for {prompt!r}, {outcome} {reading.output!r}")
    detail = f"it needs rho {need:.6g} here, against {found_in.rho:g}"
    yield Finding(name="plausible", passed=problem.space.admits(need), detail=detail)
