"""Each claim of a stored result, tested on its own model."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

from tersest.api.coverage import Coverage, demand
from tersest.api.implied import DISTANCE_SLACK, check_implied, require_support, witnesses_of
from tersest.auditing.measures import mean_of_least
from tersest.auditing.reading import plain_start, scores
from tersest.errors import InputError, ServerError
from tersest.models.base import ADDED_CODE
from tersest.options.base import checked_text
from tersest.options.commands import VerifyOptions
from tersest.prompts.space import Plausibility, PromptSpace
from tersest.results.audit import AuditRow, Measures
from tersest.results.base import Space, Target, Witness
from tersest.results.find import FindResult, Near
from tersest.results.tasks import FitResult, Tried
from tersest.search import brackets, recheck, redo
from tersest.search.nearest import nearest
from tersest.search.problem import Replayed
from tersest.search.target_problem import TargetProblem
from tersest.session.identity import differences
from tersest.session.spaces import describe_space
from tersest.session.targets import CODE_KINDS, TargetSpec
from tersest.targets.base import Verdict
from tersest.targets.trace import Trace

_REPLAYED = "its {name} is {due!r}, not {stated!r}"
_OUTPUT = {"output", "stopped", "capped", "output_tokens", "reasoning_tokens", "distance"}


def check_claims(
    claim: FindResult, problem: TargetProblem, spec: TargetSpec, settings: VerifyOptions, cover: Coverage
) -> None:
    cover.test("bounds", lambda: check_implied(claim, cover))
    if not cover.test("space", lambda: _setting(claim, problem, spec, cover)):
        return
    replay, local = cache(partial(best_replay, problem)), claim.space.server is None
    if shown := witnesses_of(claim):
        cover.test("witness", lambda: _witnesses(claim, shown, problem, replay, cover))
    if isinstance(claim, AuditRow) and (cue := claim.cue):
        cover.test("cue", lambda: _cue(claim, cue, problem, replay, cover))
    cover.prompts += replay.cache_info().currsize
    if local and (near := claim.near):
        cover.test("near", lambda: _near(near, spec.text, problem, cover))
    if local and (uncopied := claim.uncopied):
        cover.test("uncopied", lambda: _near(uncopied, spec.text, problem, cover))
    if local and isinstance(claim, AuditRow) and (stated := _measured_alone(claim)):
        cover.test("measures", lambda: _min_k(stated, spec.text or "", problem.space, cover))
    if claim.ruled_out and cover.passed:
        cover.test("proof", lambda: _proof(claim, problem, settings, cover))


def _setting(claim: FindResult, problem: TargetProblem, spec: TargetSpec, cover: Coverage) -> str:
    stated, actual = claim.target, spec.record
    check_identity(claim.space, problem.space, cover, stated, actual)
    _space(claim.space, problem.space, problem.reader.trace, cover)
    _require_room(claim.space, problem.space)
    tokens = None if spec.text is None else actual.tokens
    cover.require(stated, "the target has {due} tokens, not {stated}", tokens=tokens)
    demand(stated.reads_prompt == actual.reads_prompt, "reads_prompt is not true of the check")
    helped = actual.kind in ("judge", "semantic")
    cover.require(
        stated, "the target's weights are not its model's", weights=actual.weights if helped else None
    )
    if stated.identity == actual.identity:
        cover.vouch(stated, "identity")
    weights = "server's description of its model" if claim.space.server else "weights"
    return f"the {weights}, frame, stop tokens and target are as recorded"


def require_trust(check: Target, settings: VerifyOptions) -> None:
    if check.kind in CODE_KINDS and not (settings.allow_code or settings.function):
        raise InputError(
            f"This result's check is the {check.kind} {check.text!r}. "
            "If you trust it, add --allow-code to run it."
        )


def check_identity(stated: Space, space: PromptSpace, cover: Coverage, *checks: Target) -> None:
    """`checks` are the recorded one and today's, if there is one."""
    now = (space.model.info.identity or {}).get(ADDED_CODE)
    # A hook's hash moves with whatever the hook remembers. The claims are tested on it as it is now.
    if stated.identity is not None and stated.identity.get(ADDED_CODE) != now:
        stated = stated.model_copy(update={"identity": stated.identity | {ADDED_CODE: now}})
        cover.notices.append("The code that was added to the model is not as this result recorded it.")
    found = differences(stated, space, *checks)
    cover.notices += found.notices("This result")
    demand(not found.fault, found.fault or "")


def check_model(stated: Space, space: PromptSpace, trace: Trace | None, cover: Coverage, bounds: bool) -> str:
    """If the result has no `bounds`, nothing rests on its max_length."""
    check_identity(stated, space, cover)
    _space(stated, space, trace, cover)
    if bounds:
        _require_room(stated, space)
    return "the weights, frame and stop tokens are as recorded"


def _require_room(stated: Space, space: PromptSpace) -> None:
    demand(stated.max_length <= space.max_length, "max_length is past the model's context")


def _space(stated: Space, space: PromptSpace, trace: Trace | None, cover: Coverage) -> None:
    actual, fault = (
        describe_space(space, stated.max_output, trace),
        "the model's {name} and the result's differ",
    )
    for name in ("weights", "dtype", "prefix_ids", "suffix_ids", "stop_ids"):
        cover.require(stated, fault, **{name: getattr(actual, name)})
    for name in ("reasoning", "merges"):  # part of the question, as far as the model allows them
        demand(getattr(actual, name) == getattr(stated, name), fault.format(name=name))
    demand(_prior_of(actual) == _prior_of(stated), "the prior and the result's differ")
    for name, part, field in (("server", stated.server, "plausibility"), ("prior", stated.prior, "weights")):
        cover.vouch(stated, name)
        if part:
            cover.vouch(part, field)
    if stated.identity == actual.identity:
        cover.vouch(stated, "identity")


def _prior_of(space: Space) -> tuple[object, object]:
    return space.server and space.server.plausibility, space.prior and space.prior.weights


def best_replay(problem: TargetProblem, prompt: str, noisy: bool) -> Replayed | None:
    """Where repeats differ, the first of several that succeeds. A reply that was lost shows nothing."""
    account = problem.space.model.meter.account
    for _ in range(account.terms.replays):
        replayed = problem.replay(prompt)
        steady = problem.repeatable and not (noisy and account.used)
        if replayed is None or replayed.reading.verdict is Verdict.ACCEPT or steady:
            break
    if replayed and replayed.reading.lost:
        cause = next(iter(account.unusable), "the server takes no blank message")
        raise ServerError(f"The witness cannot be replayed: {cause}.")
    return replayed


_Replay = Callable[[str, bool], Replayed | None]


def _witnesses(
    claim: FindResult, shown: Sequence[Witness], problem: TargetProblem, replay: _Replay, cover: Coverage
) -> str:
    for witness in shown:
        need = _witness(claim, witness, problem, replay, cover)
        demand(problem.space.admits(need), f"it needs rho {need:.6g}, so it is not plausible")
    others = len({witness.prompt for witness in shown}) - 1
    where = "by the server" if claim.space.server else "on the plain path"
    return f"replayed from its text {where}" + (f", with {others} more" if others else "")


def _cue(row: AuditRow, cue: Witness, problem: TargetProblem, replay: _Replay, cover: Coverage) -> str:
    demand(
        len(cue.token_ids) >= row.lower or not problem.space.admits(cue.rho_needed),
        "it is plausible, and shorter than the lower bound",
    )
    _witness(row, cue, problem, replay, cover)
    return "replayed from its text, at rho 1"


def _witness(
    claim: FindResult, witness: Witness, problem: TargetProblem, replay: _Replay, cover: Coverage
) -> float:
    """Returns the rho that it needs."""
    space, server = problem.space, claim.space.server
    word = space.frame.forbidden.found_in(checked_text(witness.prompt, "result's prompt"))
    demand(word is None, f"{witness.prompt!r} holds the forbidden word {word!r}")
    tokens = space.frame.tokens(witness.prompt)
    demand(
        tokens == tuple(witness.token_ids), f"pasting {witness.prompt!r} does not give the recorded tokens"
    )
    cover.require(witness, "its tokens spell {due!r}, not {stated!r}", prompt=space.frame.text(tokens or ()))
    cover.vouch(witness, "token_ids")
    if not (server or claim.target.server):
        cover.require(witness, "it counts replays, which only a server's witness has", replays=None)
    elif counted := witness.replays:
        demand(0 < counted.successes <= counted.trials, "its replays do not add up")
    replayed = replay(witness.prompt, witness.replays is not None)
    if replayed is None:
        raise recheck.Refuted("the prompt leaves no room for an output")
    reading, due = replayed.reading, replayed.witness(witness.prompt, witness.strategy, space.vocabulary)
    demand(reading.verdict is Verdict.ACCEPT, f"the target does not accept the output {reading.output!r}")
    if space.model.offers.repeatable and (server is None or server.repeatable):
        cover.require(
            witness, _REPLAYED, DISTANCE_SLACK, **{name: getattr(due, name) for name in sorted(_OUTPUT)}
        )
    cover.require(witness, _REPLAYED, pieces=due.pieces)
    check_rating(witness, replayed.plausibility, space, cover)
    if "needs" in witness.model_fields_set:
        demand(
            len(witness.needs) == len(due.needs)
            and all(map(partial(_same_need, space), witness.needs, due.needs))
            and max(witness.needs, default=0) == witness.rho_needed,
            "its tokens' needs are not the recorded ones",
        )
        cover.vouch(witness, "needs")
    return due.rho_needed


def _slack(space: PromptSpace) -> float:
    """How far rounding may move the logarithm of a token's probability."""
    return 10 * space.prior.tolerance / space.temperature


def _same_need(space: PromptSpace, first: float, second: float) -> bool:
    return math.isclose(1 - first, 1 - second, rel_tol=_slack(space), abs_tol=1e-9)


def check_rating(stated: Witness | Tried, rated: Plausibility, space: PromptSpace, cover: Coverage) -> None:
    demand(
        stated.rho_needed is not None and _same_need(space, rated.rho_needed, stated.rho_needed),
        f"it needs rho {rated.rho_needed:.6g}, not {stated.rho_needed}",
    )
    cover.vouch(stated, "rho_needed")
    slack = _slack(space) * len(rated.ratings)
    cover.require(stated, "it has {due:.2f} bits, not {stated}", slack, bits=rated.bits)


def _near(near: Near, text: str | None, problem: TargetProblem, cover: Coverage) -> str:
    space, prompt = problem.space, checked_text(near.prompt, "result's prompt")
    due = nearest(space, space.frame.tokens(prompt), text, problem.reader.trace) if text else None
    if due is None:
        raise recheck.Refuted("its prompt is not plausible, or the target is no text")
    cover.prompts += 1
    cover.require(near, _REPLAYED, **due.model_dump(exclude={"prompt"}))
    return "its prompt gives the recorded output"


def _measured_alone(row: AuditRow) -> Measures | None:
    """Its measures, if Min-K% was of the text with nothing before it. A row holds no more to read."""
    if row.window or row.given_hash or row.space.given is not None:
        return None
    return row.measures if row.measures and row.measures.min_k is not None else None


def _min_k(stated: Measures, text: str, space: PromptSpace, cover: Coverage) -> str:
    start = plain_start(space)
    if not (found := scores(space, start + space.vocabulary.spell(text), len(start))):
        return "a text of one token has no score without its context"
    due = mean_of_least(score.log for score in found)
    cover.require(stated, _REPLAYED, 10 * space.model.tolerance, min_k=due)
    return "the text was scored again"


def _proof(claim: FindResult, problem: TargetProblem, settings: VerifyOptions, cover: Coverage) -> str:
    levels = claim.ruled_out
    if settings.full:
        # A length that holds witnesses proves things too, by holding no better ones.
        decided = brackets.decided(levels)
        redone = redo.redo(redo.Outputs(problem.space, problem.reader), levels, decided)
        detail = vouch_for_proof(claim, redone, cover)
        if witnesses := [witness for level in redone for witness in level.witnesses]:
            require_support(claim, levels, witnesses_of(claim) + witnesses)
    else:
        cover.prompts += (count := recheck.spot_check(problem, levels, settings.seed))
        where = "on the server" if claim.space.server else "on the plain path"
        detail = f"spot-checked with {count} of its prompts, and held {where}; --full redoes it all"
    demand(problem.repeatable, "the server's repeats differ, so it can hold no proof")
    return detail


def vouch_for_proof(claim: FindResult | FitResult, redone: Sequence[redo.Redone], cover: Coverage) -> str:
    for level, own in zip(claim.ruled_out, redone, strict=True):
        cover.vouch(level, "length")
        if level.length < (claim.lower or 0) or level.below_rho < claim.space.rho:
            cover.vouch(level, "complete")
        # Rounding at the nucleus's edge may move a count, and refutes nothing.
        for name in ("prompts", "capped") if level.complete else ():
            if getattr(level, name) == getattr(own, name):
                cover.vouch(level, name)
    cover.prompts += (count := sum(own.prompts for own in redone))
    return f"redone: all {count:,} prompts fail"
