"""`fit` on tiny models, against brute force."""

import json
import math
import sys

import brute
import brute_tasks as truth
import pytest
import tiny
from scipy.stats import beta

import tersest
from tersest import InputError
from tersest.options.models import SpaceOptions
from tersest.session.spaces import open_space
from tersest.tasks.graders.forced import spelled

OBJECTIVES = list(truth.OPTIONS)


def fit(pairs, objective="exact", **changes):
    return tersest.fit(pairs, **truth.options(objective, **changes))


def labelled(pairs, **changes):
    return fit(pairs, **{"choices": "a,b", "budget": 5000} | changes)


def right(prompt, pairs):
    return [max("ab", key=truth.label_masses(prompt, query).get) == answer for query, answer in pairs]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_sweep_finds_the_best_prompt_of_each_length(objective):
    pairs = truth.pairs_for(objective)
    result = fit(pairs, objective, sweep_only=True)
    scores = {run.text: (len(run.ids), *truth.score(objective, run.text, pairs)) for run in truth.prompts()}
    by_loss = objective in ("nll", "nnll")
    values = {text: -loss if by_loss else accuracy for text, (_, accuracy, loss) in scores.items()}
    assert len(set(values.values())) > 1
    assert [tried.tokens for tried in result.by_length] == [0, 1, 2]
    for tried in result.by_length:
        assert (tried.tokens, tried.accuracy, tried.loss) == pytest.approx(scores[tried.prompt], abs=1e-4)
        assert values[tried.prompt] == max(v for text, v in values.items() if scores[text][0] == tried.tokens)
        assert tried.exhaustive
    assert (values[result.prompt], -result.tokens) == max((v, -scores[text][0]) for text, v in values.items())
    assert result.ended == "finished"


@pytest.mark.parametrize(
    ("objective", "measure"),
    [
        ("exact", "accuracy"),
        ("prefix", "accuracy"),
        ("choices", "accuracy"),
        ("choices", "loss"),
        ("nll", "loss"),
        ("nnll", "accuracy"),
    ],
)
def test_a_goal_gets_the_bounds_that_brute_force_gives(objective, measure):
    pairs, sign = truth.pairs_for(objective), -1 if measure == "loss" else 1
    values = {
        run: sign * truth.score(objective, run.text, pairs)[measure == "loss"] for run in truth.prompts()
    }
    records = {max(v for run, v in values.items() if len(run.ids) <= n) for n in range(truth.MAX_LENGTH + 1)}
    for level in [*(value - 1e-5 * (value != 0) for value in records), max(records) + 1e-5]:
        if level > 1:
            continue
        result = fit(pairs, objective, sweep_only=True, goal=f"{measure}:{abs(level):.7f}")
        works = [run for run, value in values.items() if value >= level]
        psi = min((len(run.ids) for run in works), default=truth.MAX_LENGTH + 1)
        assert (result.status, result.lower) == ("optimal" if works else "unreachable", psi)
        assert result.goal.met == bool(works)
        if works:
            assert result.prompt == result.witness.prompt
            assert result.prompt in [run.text for run in works if len(run.ids) == psi == result.upper]
        for ruled in result.ruled_out[:psi]:
            assert ruled.prompts == sum(len(run.ids) == ruled.length for run in values)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", [{}, {"no_sweep": True}, {"sweep_only": True}], ids=str)
def test_a_search_cut_short_claims_nothing_false_and_more_budget_proves_more(mode, seed):
    pairs = truth.pairs_for("choices")
    accuracy = {run.text: truth.score("choices", run.text, pairs)[0] for run in truth.prompts()}
    goal = max(accuracy.values())
    psi = min(len(run.ids) for run in truth.prompts() if accuracy[run.text] == goal)
    bounds = []
    for budget in (300, 900, 2500):
        result = fit(pairs, "choices", goal=f"accuracy:{goal}", budget=budget, seed=seed, **mode)
        bounds.append((result.lower, result.upper))
        assert result.lower == sum(level.complete for level in result.ruled_out) <= psi
        for level in result.ruled_out:
            runs = [run for run in truth.prompts() if len(run.ids) == level.length]
            covered = [run for run in runs if level.complete or run.need < level.below_rho]
            assert goal not in [accuracy[run.text] for run in covered]
            assert len(covered) <= level.prompts <= sum(accuracy[run.text] < goal for run in runs)
        if result.witness:
            assert (accuracy[result.witness.prompt], result.upper) == (goal, len(result.witness.token_ids))
            assert result.upper >= psi
        assert (result.witness is None) == (result.status == "unknown")
        if result.searched.rows == len(pairs):
            assert result.searched.accuracy == accuracy[result.prompt]
        assert result.spent.model_tokens <= 1.05 * budget
    assert bounds[0][1] is None, "so the smallest budget does cut it short"
    lowers = [lower for lower, _ in bounds]
    assert lowers == sorted(lowers)
    if "no_sweep" in mode:  # only a sweep proves anything, and no heuristic is bound to find a witness
        assert lowers == [0, 0, 0]
    else:
        assert bounds[-1] == (psi, psi), bounds


def test_the_heuristics_alone_reach_a_goal():
    pairs = truth.many_pairs(24)
    assert not all(right("", pairs))
    result = labelled(pairs, goal="accuracy:1", no_sweep=True, rho=1, budget=20000)
    assert (result.status, result.lower) == ("bounded", 0)
    assert all(right(result.witness.prompt, pairs))


def test_the_certificate_counts_held_out_rows_that_cannot_steer_the_search():
    pairs = truth.many_pairs(60)
    result = labelled(pairs, budget=9000)
    held = [int(place.split()[1]) - 1 for place in result.data.held_out_places]
    new, old = (right(prompt, [pairs[row] for row in held]) for prompt in (result.prompt, ""))
    found = result.certificate
    assert (found.correct, found.total, found.cost, found.delta) == (sum(new), 18, 0, 0.05)
    assert (found.method, found.lower) == ("binomial", pytest.approx(beta.ppf(0.05, sum(new), 19 - sum(new))))
    assert result.change.change == pytest.approx((sum(new) - sum(old)) / 18)

    flipped = [(q, "ab"[a == "a"] if row in held else a) for row, (q, a) in enumerate(pairs)]
    again = labelled(flipped, budget=9000)
    assert (again.by_length, again.certificate.correct) == (result.by_length, 18 - found.correct)


def test_racing_spends_few_rows_on_most_prompts():
    pairs = truth.many_pairs(81)
    result = labelled(pairs, holdout=0, rho=1, max_length=5, budget=25000, no_sweep=True)
    whole_row = len(truth.context("", pairs[0][0])) - len(brute.world().prefix)
    assert result.spent.model_tokens / result.candidates < 81 * whole_row / 3
    assert sum(right(result.prompt, pairs)) > sum(right("", pairs))
    assert result.regime.ratio == result.tokens


def test_without_held_out_rows_the_certificate_pays_for_the_prompt():
    result = fit(truth.pairs_for("choices"), "choices", sweep_only=True)
    length = result.tokens
    assert result.certificate.cost == pytest.approx(math.log(13**length * (length + 1) * (length + 2)))
    assert result.certificate.total == 8
    assert any("Too few rows to certify" in notice for notice in result.notices)


def test_duplicates_count_once_and_overlap_is_left_out():
    pairs = truth.many_pairs(30)
    result = labelled(pairs[:20] + pairs[:5], test=pairs[17:] + pairs[-1:], budget=2500)
    assert (result.data.duplicates, result.data.overlap, result.data.held_out) == (6, 3, 10)
    assert sum("Duplicate" in notice or "Overlap" in notice for notice in result.notices) == 3


@pytest.mark.parametrize("mode", [{"sweep_only": True}, {"no_sweep": True, "budget": 9000}])
def test_rows_that_must_pass_outrank_accuracy(mode):
    pairs = truth.pairs_for("choices")
    best = fit(pairs, "choices", sweep_only=True).prompt
    options = (
        (q, a) for q in truth.QUERIES for a in truth.LABELS if not truth.grade("choices", best, q, a)[0]
    )
    passers = lambda row: [run.text for run in truth.prompts() if truth.grade("choices", run.text, *row)[0]]  # noqa: E731
    row = max(options, key=lambda row: len(passers(row)))
    result = fit(pairs, "choices", must_pass=[row], **mode)
    assert result.must_pass_met
    assert result.prompt in passers(row)
    assert {tried.prompt for tried in result.by_length} <= set(passers(row))


def test_rows_that_no_prompt_can_pass_fail_the_command(run, folder, tmp_path):
    (tmp_path / "pairs.csv").write_text("Input;Label\na;A\nb;b\n")
    (tmp_path / "never.csv").write_text("query,answer\nc,a\nc,b\n")
    outcome = run(
        *("fit", tmp_path / "pairs.csv", "-m", folder, "--choices", "a,b", "--max-length", 1),
        *("--must-pass", tmp_path / "never.csv", "--budget", 2000, "--json"),
    )
    assert (outcome.exit_code, outcome.data["prompt"], outcome.data["certificate"]) == (1, None, None)


def starts_with_answer(output, answer):
    return output.startswith(answer)


@pytest.mark.parametrize(
    "check",
    [
        {"regex": "^{answer}"},
        {"function": starts_with_answer},
        {"command": "sh -c 'case $(cat) in \"$TERSEST_ANSWER\"*) exit 0;; *) exit 1;; esac'"},
    ],
)
def test_a_check_can_read_its_row(check):
    pairs = truth.pairs_for("prefix")
    result = fit(pairs, sweep_only=True, max_length=1, **check)
    assert [t.accuracy for t in result.by_length] == [
        truth.score("prefix", t.prompt, pairs)[0] for t in result.by_length
    ]
    assert result.searched.correct


def test_a_check_needs_no_answers_and_an_undecided_row_refutes_nothing():
    queries = [{"input": query} for query in truth.QUERIES[:3]]
    result = fit(queries, regex="c", sweep_only=True, max_length=1)
    assert result.searched.correct == sum(b"c" in truth.greedy(result.prompt, q["input"])[0] for q in queries)
    broken = fit(
        queries, command=f"sh -c 'exit 3' {sys.platform}", goal="accuracy:1", sweep_only=True, max_length=1
    )
    assert (broken.status, broken.lower, broken.searched.undecided) == ("unknown", 0, 3)


def test_a_run_resumes_and_is_reported(tmp_path):
    pairs, folder = truth.pairs_for("choices"), tmp_path / "run"
    whole = fit(pairs, "choices", sweep_only=True)
    part = fit(pairs, "choices", sweep_only=True, run=folder, budget=whole.spent.model_tokens // 2)
    assert (part.ended, part.by_length[-1].exhaustive) == ("budget", False)
    assert fit(pairs, "choices", sweep_only=True, run=folder, budget=whole.spent.model_tokens // 2) == part
    rest = fit(pairs, "choices", sweep_only=True, run=folder, output=tmp_path / "prompt.txt")
    assert [(t.prompt, t.correct, t.exhaustive) for t in rest.by_length] == [
        (t.prompt, t.correct, True) for t in whole.by_length
    ]
    assert rest.spent.model_tokens < 1.25 * whole.spent.model_tokens
    assert (tmp_path / "prompt.txt").read_text() == whole.prompt
    with pytest.raises(InputError, match="the rows"):
        fit(pairs[1:], "choices", sweep_only=True, run=folder)
    tersest.report(folder, csv=tmp_path / "table.csv")
    assert "The certificate holds if" in (folder / "report.html").read_text()
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 4


def test_ctrl_c_keeps_the_best_so_far_and_certifies_nothing(tmp_path):
    def press(now):
        if now.spent.model_tokens > 1200 and not pressed:
            pressed.append(now)
            raise KeyboardInterrupt

    pairs, pressed = truth.many_pairs(40), []
    with pytest.raises(tersest.Interrupted) as caught:
        labelled(pairs, budget=6000, run=tmp_path, progress=press)
    stopped = caught.value.result
    assert (stopped.ended, stopped.certificate) == ("interrupted", None)
    resumed = labelled(pairs, budget=6000, run=tmp_path)
    assert resumed.candidates > stopped.candidates > 1
    assert (resumed.certificate.total, resumed.spent.model_tokens <= 6300) == (12, True)


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        ([{"query": "a", "result": "b"}], [], "no column for the answer. Its columns are 'query', 'result'"),
        ([{"foo": "a", "answer": "b"}], [], "no column for the query"),
        ([{"query": "a", "answer": "b"}, {"query": "b"}], [], "At line 2 of"),
        ([{"query": "a", "answer": "c"}], ["--choices", "a,b"], "'c' is not among --choices (a, b)"),
        (
            [{"query": "a", "answer": "a"}, {"query": "b " * 99, "answer": "a"}],
            [],
            "past the model's context of 96",
        ),
        ([{"query": "a</s>", "answer": "a"}], [], "control token"),
        ([{"query": "a", "answer": "a"}], ["--max-length", 95], "leaves room for a prompt of"),
        ([{"query": "a", "answer": "a"}], ["--holdout", 1], "leaves none"),
        ([{"query": "a", "answer": "a"}], ["--goal", "accuracy:80"], "from 0 to 1"),
        ([{"query": "a", "answer": "a"}], ["--goal", "loss:1", "--regex", "a"], "needs a loss"),
        ([{"query": "a", "answer": "a"}], ["--choices", "a,b", "--objective", "nll"], "conflict"),
        ([{"query": "a"}], ["--regex", "{answer}"], "no column for the answer"),
        ([{"query": "a", "answer": "a"}], ["--budget", 2], "before one row is graded"),
    ],
)
def test_bad_input_names_its_cause(run, folder, tmp_path, rows, flags, cause):
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    outcome = run("fit", tmp_path / "pairs.jsonl", "-m", folder, *flags)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


def test_rows_that_the_system_text_quotes_are_never_certified():
    pairs = truth.many_pairs(9)
    result = labelled(
        pairs, system=" cc ".join(query for query, _ in pairs[:2]), sweep_only=True, max_length=0
    )
    assert (result.searched.rows, result.certificate.total) == (9, 7)


def test_a_witness_too_dear_to_replay_is_no_witness_and_the_search_goes_on():
    result = labelled(
        truth.many_pairs(81) + [("c" * n, "a") for n in range(20, 60)],
        holdout=0,
        goal="accuracy:0",
        budget=2200,
    )
    assert (result.status, result.lower, result.prompt, result.goal.met) == ("unknown", 0, "", True)
    assert "is no witness until" in result.notices[-1]


def test_an_answer_is_spelled_as_it_follows_the_template():
    def spelling(template):
        tokenizer = tiny.piece_tokenizer(template)
        _, space = open_space(SpaceOptions(model=tiny.network(), tokenizer=tokenizer))
        return tokenizer.convert_ids_to_tokens(spelled(space, "a b"))

    assert spelling("<s>c {{ messages[0].content }}</s>c{{ '\\n' }}") == ["a", "\u2581b"]
    assert spelling("<s>c {{ messages[0].content }} c") == ["\u2581a", "\u2581b"]
