"""Each claim of a stored result, tested on its own model."""

import math
from collections.abc import Iterator

from tersest.auditing import verdicts
from tersest.errors import ServerError
from tersest.options.base import checked_text
from tersest.options.commands import VerifyOptions
from tersest.results.audit import AuditRow
from tersest.results.base import RuledOut, Space, Target, Witness
from tersest.results.find import Bracket, FindResult, status_of
from tersest.results.tools import Finding
from tersest.search import brackets, recheck
from tersest.search.objective import Objective
from tersest.search.problem import Replayed
from tersest.search.sweep_accounts import leading
from tersest.search.target_problem import TargetProblem
from tersest.search.witnesses import Witnesses
from tersest.session import gate
from tersest.session.spaces import describe_space
from tersest.targets.base import Verdict
from tersest.targets.reader import Reading

_DISTANCE_SLACK = 1e-4


def witnesses_of(claim: FindResult) -> list[Witness]:
    """Every different witness that the result shows, its main one first."""
    points: list[Bracket] = [*claim.frontier, *claim.curve]
    shown = [claim.witness, *claim.witnesses, claim.canonical, claim.likelier]
    shown.append(claim.cheapest.witness if claim.cheapest else None)
    shown += [point.witness for point in points]
    return list({witness.model_dump_json(): witness for witness in shown if witness}.values())


def findings(
    claim: FindResult, problem: TargetProblem, target: Target, settings: VerifyOptions
) -> Iterator[Finding]:
    unsound = _bounds_fault(claim) or _derived_fault(claim, claim.ruled_out, witnesses_of(claim))
    yield _finding("bounds", unsound, "they follow from the witnesses and the lengths ruled out")
    fault = _space_fault(claim, problem, target)
    weights = "server's description of its model" if claim.space.server else "weights"
    yield _finding("space", fault, f"the {weights}, frame, stop tokens and target are as recorded")
    if fault:
        return
    if witnesses := witnesses_of(claim):
        fault = next(filter(None, (_witness_fault(witness, problem) for witness in witnesses)), None)
        others = f", and so were {len(witnesses) - 1} more" if len(witnesses) > 1 else ""
        where = "by the server" if claim.space.server else "on the plain path"
        yield _finding("witness", fault, f"replayed from its text {where}{others}")
    if isinstance(claim, AuditRow) and claim.cue and claim.cue not in witnesses:
        yield _finding("cue", _cue_fault(claim, claim.cue, problem), "replayed from its text, at rho 1")
    if claim.ruled_out and not unsound:
        try:
            if settings.full:
                detail = f"redone: all {recheck.redo(problem, claim.ruled_out):,} prompts fail"
                _redo_derived(claim, problem)
            else:
                count = recheck.spot_check(problem, claim.ruled_out, settings.seed)
                where = "on the server" if claim.space.server else "on the plain path"
                detail = f"spot-checked: {count} of its prompts fail {where}; --full redoes it all"
            if not problem.repeatable:
                raise recheck.Refuted("the server's repeats differ, so it can hold no proof")
            yield Finding(name="proof", passed=True, detail=detail)
        except recheck.Refuted as refutation:
            yield Finding(name="proof", passed=False, detail=str(refutation))


def _finding(name: str, fault: str | None, success: str) -> Finding:
    return Finding(name=name, passed=fault is None, detail=fault or success)


def _bounds_fault(claim: FindResult) -> str | None:
    levels, space = claim.ruled_out, claim.space
    proved = leading(level.complete for level in levels)
    if [level.length for level in levels] != list(range(len(levels))) or len(levels) > space.max_length + 1:
        return "ruled_out does not list the lengths in order, from 0 to at most max_length"
    if any(
        level.below_rho > space.rho or (level.complete and level.below_rho < space.rho) for level in levels
    ):
        return "ruled_out does not agree with rho"
    unplausible = space.server is not None and space.server.plausibility == "none"
    if levels and (unplausible or gate.repeats_differ(claim)):
        return "prompts are ruled out on a server that can prove nothing"
    if claim.lower > proved:
        return f"the lower bound is {claim.lower}, but the lengths ruled out give {proved}"
    if claim.upper != (len(claim.witness.token_ids) if claim.witness else None):
        return "the upper bound is not the witness's length"
    if claim.upper is not None and not claim.lower <= claim.upper <= space.max_length:
        return "the upper bound lies below the lower bound or above max_length"
    if claim.status != (status := status_of(claim.lower, claim.upper, space.max_length)):
        return f"the status should be {status}"
    if claim.gate:
        due = gate.outcome(claim, claim.gate.require_lower, claim.gate.fail_if_found)
        if due != {"passed": claim.gate.passed, "reason": claim.gate.reason}:
            return f"the gate's outcome should be {due['reason']}"
    return _audit_fault(claim) if isinstance(claim, AuditRow) else None


def _audit_fault(row: AuditRow) -> str | None:
    bounds = row.target.tokens or 0, row.lower, row.upper
    due = {
        "verdict": verdicts.verdict(*bounds),
        "ratio": verdicts.ratio(*bounds),
        "copied": verdicts.copied(row.target.text, row.witness.prompt) if row.witness else None,
        "cue_ratio": verdicts.cue_ratio(bounds[0], row.cue),
    }
    return next(
        (f"the row's {name} does not follow" for name in due if getattr(row, name) != due[name]), None
    )


def _objective(claim: FindResult) -> Objective:
    costs = claim.cheapest
    return (
        Objective(reasoning_cost=costs.reasoning_cost, output_cost=costs.output_cost)
        if costs
        else Objective()
    )


def _derived_fault(claim: FindResult, levels: list[RuledOut], witnesses: list[Witness]) -> str | None:
    """The frontier, curve, canonical prompt and cost claim no more than `levels` and `witnesses` give."""
    held = Witnesses(_objective(claim))
    for witness in witnesses:
        held.add(witness)
    points: list[Bracket] = [*claim.frontier, *claim.curve]
    if any(point.upper != (len(point.witness.token_ids) if point.witness else None) for point in points):
        return "an upper bound of the frontier or curve is not its witness's length"
    for previous, step in zip([0, *(step.rho for step in claim.frontier)], claim.frontier, strict=False):
        if step.lower > brackets.lower_at(claim.ruled_out, step.rho) or step.rho > claim.space.rho:
            return f"the frontier's lower bound at rho {step.rho:g} does not follow"
        if step.witness and min(step.witness.rho_needed, brackets.BELOW_ONE) > previous:
            return f"the frontier's witness at rho {step.rho:g} needs more"
    due = brackets.curve(levels, held)
    for point, end in zip(claim.curve, [*(p.distance for p in claim.curve[1:]), math.inf], strict=False):
        lower = min((p.lower for p in due if p.distance < end - _DISTANCE_SLACK), default=due[0].lower)
        if point.lower > lower or (point.witness and (point.witness.distance or 0) > point.distance):
            return f"the curve's bounds at distance {point.distance:g} do not follow"
    first = brackets.canonical(levels, held)
    if claim.canonical and (first is None or first.token_ids != claim.canonical.token_ids):
        return "the canonical prompt is not proved to be the first of the shortest"
    if costs := claim.cheapest:
        least = brackets.cheapest(levels, held, _objective(claim)).lower
        if costs.lower > least or (costs.witness and costs.upper != held.cost(costs.witness)):
            return "the bounds on cost do not follow"
    return None


def _redo_derived(claim: FindResult, problem: TargetProblem) -> None:
    """A length that holds witnesses proves things too, by holding no better ones."""
    decided = brackets.decided(claim.ruled_out)
    if decided > leading(level.complete for level in claim.ruled_out):
        ledger = recheck.witnesses_below(problem, decided, _objective(claim))
        if fault := _derived_fault(claim, ledger.ruled_out(), ledger.witnesses.ranked + witnesses_of(claim)):
            raise recheck.Refuted(fault)


def _space_fault(claim: FindResult, problem: TargetProblem, target: Target) -> str | None:
    actual = describe_space(problem.space, claim.space.max_output, problem.reader.trace)
    for name in ("weights", "dtype", "prefix_ids", "suffix_ids", "stop_ids", "reasoning", "merges"):
        if getattr(actual, name) != getattr(claim.space, name):
            return f"the model's {name} and the result's differ"
    if _prior_of(actual) != _prior_of(claim.space):
        return "the prior and the result's differ"
    if claim.space.max_length > actual.max_length:
        return "max_length is past the model's context"
    if target.tokens != claim.target.tokens:
        return f"the target has {target.tokens} tokens, not {claim.target.tokens}"
    if target.weights != claim.target.weights:
        return f"the weights of {target.model} and the result's differ"
    return None


def _prior_of(space: Space) -> tuple[object, object]:
    return space.server and space.server.plausibility, space.prior and space.prior.weights


def best_replay(problem: TargetProblem, witness: Witness) -> Replayed | None:
    """Where repeats differ, the first of several that succeeds. A reply that was lost shows nothing."""
    account = problem.space.model.meter.account
    for _ in range(account.terms.replays):
        replayed = problem.replay(witness.prompt)
        steady = problem.repeatable and not (witness.replays and account.used)
        if replayed is None or replayed.reading.verdict is Verdict.ACCEPT or steady:
            break
    if replayed and replayed.reading.lost:
        cause = next(iter(account.unusable), "the server takes no blank message")
        raise ServerError(f"The witness cannot be replayed: {cause}.")
    return replayed


def _cue_fault(row: AuditRow, cue: Witness, problem: TargetProblem) -> str | None:
    checked_text(cue.prompt, "result's cue")
    if len(cue.token_ids) < row.lower and problem.space.admits(cue.rho_needed):
        return "it is plausible, and shorter than the lower bound"
    return _witness_fault(cue, problem, any_rho=True)


def _witness_fault(witness: Witness, problem: TargetProblem, any_rho: bool = False) -> str | None:
    if problem.space.frame.tokens(witness.prompt) != tuple(witness.token_ids):
        return f"pasting {witness.prompt!r} does not give the recorded tokens"
    replayed = best_replay(problem, witness)
    if replayed is None:
        return "the prompt leaves no room for an output"
    rated, reading = replayed.plausibility, replayed.reading
    if reading.verdict is not Verdict.ACCEPT:
        return f"the target does not accept the output {reading.output!r}"
    if problem.repeatable and not witness.replays and (fault := _output_fault(witness, reading)):
        return fault
    if not (any_rho or problem.space.admits(rated.rho_needed)):
        return f"it needs rho {rated.rho_needed:.6g}, so it is not plausible"
    slack = 10 * problem.space.prior.tolerance / problem.space.temperature
    if not math.isclose(1 - rated.rho_needed, 1 - witness.rho_needed, rel_tol=slack, abs_tol=1e-9):
        return f"it needs rho {rated.rho_needed:.6g}, not {witness.rho_needed:.6g}"
    if abs(rated.bits - witness.bits) > slack * len(witness.token_ids):
        return f"it has {rated.bits:.2f} bits, not {witness.bits:.2f}"
    return None


def _output_fault(witness: Witness, reading: Reading) -> str | None:
    if (reading.output, reading.stopped) != (witness.output, witness.stopped):
        return f"the output is {reading.output!r}, not the recorded one"
    for name in witness.model_fields_set & {"output_tokens", "reasoning_tokens"}:
        if getattr(reading, name) != getattr(witness, name):
            return f"it has {getattr(reading, name)} {name}, not {getattr(witness, name)}"
    if abs((reading.distance or 0) - (witness.distance or 0)) > _DISTANCE_SLACK:
        return f"its output lies at distance {reading.distance}, not {witness.distance}"
    return None
