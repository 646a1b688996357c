"""The ledger and the decisions that reach it."""

import math
from types import SimpleNamespace

import brute
import pytest

from tersest.errors import ModelError
from tersest.options.models import SpaceOptions
from tersest.prompts.enumeration import Entry
from tersest.search.ledger import Ledger
from tersest.search.problem import Decision
from tersest.search.target_problem import TargetProblem
from tersest.session.spaces import open_space
from tersest.targets.base import Anything, Verdict
from tersest.targets.text import Exact

A, B, AB = 3, 4, 10


def case_of(target, rho=1):
    return TargetProblem(
        open_space(SpaceOptions(**brute.world().options, rho=rho))[1], target, brute.MAX_OUTPUT
    )


def test_decisions_merge_twice_without_harm():
    case = case_of(Exact("b" * 20))
    ledger = Ledger(case)
    ledger.issue(0, [Entry((), 0, 0)], math.inf)
    ledger.issue(1, [Entry((A,), 0.1, 0.1), Entry((B,), 0.2, 0.2)], 0.5)
    for decisions in list(case.decide([(A,), ()])) * 2:
        ledger.merge(decisions)
    assert ledger.lower == 1
    assert [(level.prompts, level.below_rho) for level in ledger.ruled_out()] == [(1, 1.0), (1, 0.2)]


@pytest.mark.parametrize(
    "decision", [Decision((), Verdict.UNDECIDED), Decision((), Verdict.ACCEPT, output=(B,))]
)
def test_an_undecided_or_unconfirmed_prompt_raises_no_bound(decision):
    ledger = Ledger(case_of(Exact("b" * 20)))
    ledger.issue(0, [Entry((), 0, 0)], math.inf)
    ledger.merge([decision])
    assert (ledger.lower, ledger.upper, ledger.ruled_out()[0].undecided) == (0, None, 1)


def test_only_a_pasteable_plausible_prompt_becomes_a_witness():
    ledger = Ledger(case_of(Anything(), rho=0.5))
    implausible = max(brute.world().runs, key=lambda run: run.need)
    assert ledger.offer(implausible.ids, (), "test") is None
    ledger = Ledger(case_of(Anything()))
    assert ledger.offer((A, B), (), "test") is None  # pasted, these two become one token
    assert ledger.offer((1,), (), "test") is None
    assert ledger.witness is None
    assert ledger.offer((AB,), (), "test") is Verdict.ACCEPT
    assert ledger.witness.prompt == "ab"


def test_a_witness_below_the_lower_bound_is_an_error_and_never_a_result():
    ledger = Ledger(case_of(Anything()))
    ledger.issue(0, [Entry((), 0, 0)], math.inf)
    ledger.merge([Decision((), Verdict.REJECT)])
    with pytest.raises(ModelError, match="disagree"):
        ledger.offer((), (), "test")


def test_an_output_that_ends_before_its_cap_without_a_verdict_refutes_nothing():
    case = case_of(Exact("b" * 20))
    case.outputs = SimpleNamespace(run=lambda jobs, reader: [[job.settle([B]) for job in jobs]])
    assert list(case.decide([()])) == [[Decision((), Verdict.UNDECIDED)]]
