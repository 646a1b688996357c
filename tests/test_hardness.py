"""The reduction from satisfiability, its reader and its command, held to a real SAT solver."""

import math
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pysat.solvers import Minisat22

import tersest
from tersest.options.commands import LimitOptions
from tersest.research.theory import hardness
from tersest.research.theory.formula import Formula, random_formula, read_dimacs
from tersest.research.theory.reduction import Reduction
from tersest.research.theory.transformer import AttentionHead, Averaging

SMALL = Formula(3, ((1, 2, 3), (-1, 2, -3), (1, -2, 3)))
ALL_SIGNS = Formula(3, tuple(product((-1, 1), (-2, 2), (-3, 3))))
SMALL_FILE = "c three clauses\np cnf 3 3\n1 2 3 0\n-1 2 -3 0\n1 -2 3 0\n"


def six(value):
    return pytest.approx(value, abs=5e-7)


def subsets(variables):
    return [each for size in range(variables + 1) for each in combinations(range(1, variables + 1), size)]


def satisfies(assignment, formula):
    return all(any(literal in assignment for literal in clause) for clause in formula.clauses)


def solvable(formula):
    with Minisat22() as solver:
        for clause in formula.clauses:
            solver.add_clause(list(clause))
        return solver.solve()


@pytest.fixture
def saved(tmp_path):
    def save(content, **how):
        if isinstance(content, Formula):
            lines = [" ".join(map(str, (*clause, 0))) for clause in content.clauses]
            content = "\n".join([f"p cnf {content.variables} {len(lines)}", *lines])
        (tmp_path / "f.cnf").write_text(content, **how)
        return tmp_path / "f.cnf"

    return save


def test_the_losses_of_a_satisfiable_formula():
    built = Reduction(SMALL)
    losses = [built.loss(prompt) for prompt in [(), (1,), (2,), (1, 2, 3)]]
    assert losses == six([5.461592, 0.141431, 5.466426, 0.071040])
    assert built.model.greedy((1, *built.query), 9) == built.answer == (5, 6)
    assert built.loss((1, 6, 1)) == six(losses[1])


def test_an_unsatisfiable_formula_is_solved_only_past_the_budget():
    built, too_long = Reduction(ALL_SIGNS), (1, 2, 3) + (4,) * 15
    everything = [prompt for length in range(4) for prompt in product(range(1, 12), repeat=length)]
    assert min(map(built.loss, everything)) == six(7.417150)
    assert built.model.nll(too_long + built.query, built.answer) == six(0.001025)
    with pytest.raises(tersest.InputError, match="past the budget"):
        built.loss(too_long)


def test_attention_that_favours_the_last_token_lets_a_prompt_cheat():
    """Appendix B.2's first fault, put back into the repaired weights."""
    formula = Formula(15, ALL_SIGNS.clauses + tuple((1, n, n + 1) for n in range(4, 15, 2)))
    built = Reduction(formula, budget=3 * 15 * 13)
    (layer,), twice = built.model.layers, 2 * np.eye(29)
    skewed = replace(
        built.model, layers=[replace(layer, heads=[AttentionHead(layer.heads[0].value, twice, twice)])]
    )
    cheat = (1, 2, 3) + (16,) * 70
    assert not solvable(formula)
    assert skewed.nll(cheat + built.query, built.answer) < math.log(2) < built.loss(cheat)
    assert built.loss((1, 2, 3) * 120 + (16,) * 70) > math.log(2)


def test_the_formula_that_the_papers_weights_cannot_satisfy_is_solved(saved):
    clauses = ((1, 2, 3), (4, 5, 6), (1, -2, 4), (1, -3, -5), (-1, -2, -3), (-4, -5, -6))
    found = tersest.hardness(saved(formula := Formula(6, clauses)))
    assert satisfies(found.assignment, formula)
    assert Reduction(formula, budget=3 * 6 * 5).loss(tuple(found.prompt)) <= 0.5


@st.composite
def odd_formulas(draw):
    """Any number of clauses of any width, with literals that repeat or oppose each other."""
    variables = draw(st.integers(0, 5))
    literals = [sign * variable for variable in range(1, variables + 1) for sign in (1, -1)]
    clause = st.lists(st.sampled_from(literals), max_size=9).map(tuple) if literals else st.just(())
    return Formula(variables, tuple(draw(st.lists(clause, max_size=7))))


@settings(max_examples=150)
@given(odd_formulas())
def test_satisfying_a_low_loss_and_the_greedy_answer_are_one_thing(formula):
    built, working = Reduction(formula), []
    for prompt in subsets(formula.variables):
        true = satisfies(built.assignment(prompt), formula)
        assert built.loss(prompt) <= 0.5 if true else built.loss(prompt) > math.log(2)
        assert (built.model.greedy(prompt + built.query, 9) == built.answer) == true
        working += [list(prompt)] * true
    found = hardness.decide(formula, LimitOptions())
    assert (found.satisfiable, found.prompt) == (solvable(formula), working[0] if working else None)


def test_200_formulas_agree_with_minisat(saved):
    random, unsatisfiable = np.random.default_rng(0), 0
    for _ in range(200):
        variables = int(random.integers(3, 13))
        formula = random_formula(random, variables, round(variables * random.uniform(3.5, 7)))
        found = tersest.hardness(saved(formula), budget=10**7)
        assert found.satisfiable is solvable(formula)
        if found.satisfiable:
            assert sorted(map(abs, found.assignment)) == list(range(1, variables + 1))
            assert satisfies(found.assignment, formula)
            assert found.loss == Reduction(formula).loss(tuple(found.prompt)) <= 0.5
        else:
            assert (found.refuted, found.prompt, found.assignment) == (2**variables, None, None)
            unsatisfiable += 1
    assert 50 <= unsatisfiable <= 150


def test_the_command_prints_the_prompt_its_loss_and_the_assignment(run, saved):
    data = run("hardness", "-", "--json", stdin=SMALL_FILE).data
    assert (data["satisfiable"], data["prompt"], data["assignment"]) == (True, [1], [1, -2, -3])
    assert data["loss"] == six(0.141431)
    assert all(part in run("hardness", saved(SMALL)).stdout for part in ("[1]", "0.141431", "1 -2 -3"))
    refuted = run("hardness", saved(ALL_SIGNS))
    assert (refuted.exit_code, "unsatisfiable" in refuted.stdout) == (0, True)


@pytest.mark.parametrize("budget", [1, 40, 300, 3000])
def test_a_search_out_of_budget_claims_only_what_is_true(run, saved, budget):
    path = saved(Formula(10, tuple((variable,) for variable in range(1, 10))))
    outcome = run("hardness", path, "--budget", budget, "--json")
    data = outcome.data
    assert (outcome.exit_code, data["satisfiable"], data["ended"]) == (0, None, "budget")
    assert data["spent"]["model_tokens"] <= 1.05 * budget
    assert sum(math.comb(10, size) for size in range(data["lower"])) <= data["refuted"] <= budget
    assert "unknown" in run("hardness", path, "--budget", budget).stdout


def test_a_time_limit_and_ctrl_c_leave_the_answer_open(saved):
    path = saved(random_formula(np.random.default_rng(0), 60, 400))
    timed = tersest.hardness(path, time=0.05)
    assert (timed.satisfiable, timed.ended) == (None, "time")

    def interrupt(now):
        raise KeyboardInterrupt

    with pytest.raises(tersest.Interrupted) as stop:
        tersest.hardness(path, progress=interrupt)
    assert (stop.value.result.satisfiable, stop.value.result.ended) == (None, "interrupted")


def test_a_prompt_that_the_plain_path_rejects_is_no_witness(saved, monkeypatch):
    monkeypatch.setattr(Averaging, "logits", lambda self, sums, length, last: np.zeros((len(sums), 12)))
    assert tersest.hardness(saved(ALL_SIGNS)).satisfiable is None


@pytest.mark.parametrize(
    ("content", "how"),
    [
        (SMALL_FILE, {"newline": "\r\n", "encoding": "utf-8-sig"}),
        (SMALL_FILE, {"newline": "\r\n", "encoding": "utf-16"}),
        ("c Gödel\nc\n\np  cnf\t3  3 \n 1 2 3 0\n-1 2 -3 0\n1 -2 3 0\n%\n0\n\n", {"encoding": "cp1252"}),
        ("p cnf 3 3\n1 2\nc between\n3\n0 -1 +2 -3 0 1\n-2 3 0\nc the end", {}),
    ],
)
def test_a_file_reads_the_same_however_it_is_laid_out(saved, content, how):
    assert read_dimacs(saved(content, **how)) == (SMALL, [])


def test_a_last_clause_without_its_zero_is_read_with_a_notice(saved):
    found = tersest.hardness(saved(SMALL_FILE.removesuffix(" 0\n")))
    assert (found.clauses, found.prompt) == (3, [1])
    assert "line 5" in found.notices[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("c nothing\n", "holds no formula"),
        ("c\n1 2 0\n", "line 2: expected 'p cnf"),
        ("p wcnf 2 1 9\n9 1 2 0\n", "line 1: expected 'p cnf"),
        ("p cnf -2 1\n", "line 1: expected 'p cnf"),
        ("p cnf 2 2\n1 2 0\n1 x2 0\n", "line 3: 'x2' is not a literal"),
        ("p cnf 2 1\n1 2.0 0\n", "line 2: '2.0' is not a literal"),
        ("p cnf 2 1\n1 " + "9" * 5000 + " 0\n", "line 2: '9999"),
        ("p cnf 2 2\n1 2 0\np cnf 2 2\n", "line 3: this is a second header"),
        ("p cnf 2 1\n\n1 -3 0\n", "line 3: variable 3 is past the 2"),
        ("p cnf 2 1\n1 0\n2 0\n", "line 3: clause 2 begins here"),
        ("c\np cnf 2 3\n1 0\n2\n-1 0\n", "line 2: the header declares 3 clauses, but the file has 2"),
        ("p cnf 1000000000 1\n1 0\n", "line 1: 1,000,000,000 variables"),
        ("c " + "x" * 2**20, "limit of 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_file_exits_2_and_names_the_line(run, saved, content, cause):
    outcome = run("hardness", saved(content))
    assert outcome.exit_code == 2
    assert cause in outcome.stderr
