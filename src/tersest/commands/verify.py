"""Test a stored result's claims, or whether its witness works on another model."""

import math
import os
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from tersest.commands.setting import Loaded, describe_space, framed_space, load_model
from tersest.errors import InputError
from tersest.files import FilePath, first_fault, read_json
from tersest.options import ModelOptions, VerifyOptions, checked_text
from tersest.prompts.conversation import PLACEHOLDER, conversation
from tersest.results import Finding, FindResult, Message, VerifyResult, Witness, status_of
from tersest.search import recheck
from tersest.search.case import Case
from tersest.targets.base import Verdict
from tersest.targets.text import TEXT_TARGETS


def verify(result: FindResult | dict[str, Any] | FilePath, **options: Any) -> VerifyResult:
    """Replay the witness on the plain path and spot-check the proof, or redo it with `full=True`.

    With a `model` whose weights are not the result's, say whether the witness transfers to it.
    """
    settings = VerifyOptions.parse(**options)
    claim = _read(result)
    loaded = load_model(_model_options(settings, claim))
    info = loaded.model.info
    chosen = any(value is not None for value in (settings.model, settings.dtype, settings.revision))
    transfer = chosen and (info.weights, info.dtype) != (claim.space.weights, claim.space.dtype)
    if transfer and settings.full:
        raise InputError("A proof holds for its own model only, so --full cannot be used with another.")
    checks = list(_transfer(claim, loaded) if transfer else _audit(claim, loaded, settings))
    passed = all(check.passed for check in checks)
    return VerifyResult(
        passed=passed,
        model=info.name,
        transfers=passed if transfer else None,
        checks=checks,
        notices=loaded.notices,
    )


def _read(result: FindResult | dict[str, Any] | FilePath) -> FindResult:
    value = read_json(result) if isinstance(result, str | os.PathLike) else result
    if isinstance(value, dict) and isinstance(value.get("schema"), int) and value["schema"] > 1:
        raise InputError(f"This result has schema {value['schema']}, which needs a newer Tersest.")
    try:
        claim = FindResult.model_validate(value)
    except ValidationError as error:
        raise InputError(f"This is not a result of `tersest find --json` ({first_fault(error)}).") from None
    checked_text(claim.witness.prompt if claim.witness else "", "result's prompt")
    return claim


def _model_options(settings: VerifyOptions, claim: FindResult) -> ModelOptions:
    given = {name: getattr(settings, name) for name in ModelOptions.model_fields}
    own: dict[str, Any] = {}
    if settings.model is None or isinstance(settings.model, str):
        own["dtype"] = claim.space.dtype
        if settings.model in (None, claim.space.model):
            own |= {"model": claim.space.model, "revision": claim.space.revision}
    return ModelOptions.parse(**own | {name: value for name, value in given.items() if value is not None})


def _case(claim: FindResult, loaded: Loaded) -> Case:
    messages = claim.space.messages
    if messages == [Message(role="user", content=PLACEHOLDER)]:
        messages = None  # any model's own frame
    frame = loaded.frame(conversation(None, messages), claim.space.rendered_at)
    space = framed_space(loaded, frame, claim.space.rho, claim.space.temperature)
    target = TEXT_TARGETS[claim.target.kind](claim.target.text, claim.target.keep_whitespace)
    return Case(space, target, claim.space.max_output)


def _audit(claim: FindResult, loaded: Loaded, settings: VerifyOptions) -> Iterator[Finding]:
    yield _finding("bounds", _bounds_fault(claim), "they follow from the witness and the lengths ruled out")
    case = _case(claim, loaded)
    fault = _space_fault(claim, case)
    yield _finding("space", fault, "the weights, frame, stop tokens and target are as recorded")
    if fault:
        return
    if claim.witness is not None:
        yield _finding(
            "witness", _witness_fault(claim.witness, case), "replayed from its text on the plain path"
        )
    if claim.ruled_out and not _bounds_fault(claim):
        try:
            if settings.full:
                detail = f"redone: all {recheck.redo(case, claim.ruled_out):,} prompts fail"
            else:
                count = recheck.spot_check(case, claim.ruled_out, settings.seed)
                detail = f"spot-checked: {count} of its prompts fail on the plain path; --full redoes it all"
            yield Finding(name="proof", passed=True, detail=detail)
        except recheck.Refuted as refutation:
            yield Finding(name="proof", passed=False, detail=str(refutation))


def _finding(name: str, fault: str | None, success: str) -> Finding:
    return Finding(name=name, passed=fault is None, detail=fault or success)


def _bounds_fault(claim: FindResult) -> str | None:
    levels, space = claim.ruled_out, claim.space
    proved = len(list(takewhile(lambda level: level.complete, levels)))
    if [level.length for level in levels] != list(range(len(levels))) or len(levels) > space.max_length + 1:
        return "ruled_out does not list the lengths in order, from 0 to at most max_length"
    if any(
        level.below_rho > space.rho or (level.complete and level.below_rho < space.rho) for level in levels
    ):
        return "ruled_out does not agree with rho"
    if claim.lower > proved:
        return f"the lower bound is {claim.lower}, but the lengths ruled out give {proved}"
    if claim.upper != (len(claim.witness.token_ids) if claim.witness else None):
        return "the upper bound is not the witness's length"
    if claim.upper is not None and not claim.lower <= claim.upper <= space.max_length:
        return "the upper bound lies below the lower bound or above max_length"
    if claim.status != (status := status_of(claim.lower, claim.upper, space.max_length)):
        return f"the status should be {status}"
    return None


def _space_fault(claim: FindResult, case: Case) -> str | None:
    actual = describe_space(case.space, claim.space.max_output)
    for name in ("weights", "dtype", "prefix_ids", "suffix_ids", "stop_ids"):
        if getattr(actual, name) != getattr(claim.space, name):
            return f"the model's {name} and the result's differ"
    if claim.space.max_length > actual.max_length:
        return "max_length is past the model's context"
    tokens = len(case.space.vocabulary.spell(case.reader.target.example or ""))
    if tokens != claim.target.tokens:
        return f"the target has {tokens} tokens, not {claim.target.tokens}"
    return None


def _witness_fault(witness: Witness, case: Case) -> str | None:
    if case.space.frame.tokens(witness.prompt) != tuple(witness.token_ids):
        return f"pasting {witness.prompt!r} does not give the recorded tokens"
    replayed = case.replay(witness.prompt)
    assert replayed is not None
    rated, reading = replayed.plausibility, replayed.reading
    if reading.verdict is not Verdict.ACCEPT:
        return f"the target does not accept the output {reading.output!r}"
    if (reading.output, reading.stopped) != (witness.output, witness.stopped):
        return f"the output is {reading.output!r}, not the recorded one"
    if not case.space.admits(rated.rho_needed):
        return f"it needs rho {rated.rho_needed:.6g}, so it is not plausible"
    slack = 10 * case.space.model.tolerance / case.space.temperature
    if not math.isclose(1 - rated.rho_needed, 1 - witness.rho_needed, rel_tol=slack, abs_tol=1e-9):
        return f"it needs rho {rated.rho_needed:.6g}, not {witness.rho_needed:.6g}"
    if abs(rated.bits - witness.bits) > slack * len(witness.token_ids):
        return f"it has {rated.bits:.2f} bits, not {witness.bits:.2f}"
    return None


def _transfer(claim: FindResult, loaded: Loaded) -> Iterator[Finding]:
    if claim.witness is None:
        raise InputError("This result has no witness to try on another model.")
    case = _case(claim, loaded)
    replayed = case.replay(claim.witness.prompt)
    if replayed is None:
        yield Finding(name="prompt", passed=False, detail="it cannot be pasted into this model's frame")
        return
    need, reading = replayed.plausibility.rho_needed, replayed.reading
    accepted = reading.verdict is Verdict.ACCEPT
    outcome = "the target accepts" if accepted else "the target does not accept an output that begins"
    yield Finding(name="output", passed=accepted, detail=f"{outcome} {reading.output!r}")
    detail = f"its {len(replayed.prompt)} tokens need rho {need:.6g} here, against {claim.space.rho:g}"
    yield Finding(name="plausible", passed=case.space.admits(need), detail=detail)
