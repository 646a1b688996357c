"""What the studies share: resuming, bad input, training, statistics and problems."""

import copy
from decimal import Decimal

import numpy as np
import pytest
import torch
from pupil import pupil
from scipy.stats import spearmanr
from servers.chat import ChatServer

import tersest
from tersest.models.account import Account
from tersest.options.study import StudyOptions
from tersest.research.studies.kit import statistics
from tersest.research.studies.kit.lab import Lab
from tersest.research.studies.kit.tuning import FineTuner, exchange
from tersest.research.studies.prompt_length.problems import (
    WorkedProblem,
    digest,
    generated,
    numbers,
    prompts,
    read_problems,
)
from tersest.session.loading import load_model


def options(**more):
    return {"model": pupil()[0], "tokenizer": pupil()[1], "size": 3, "budget": 200} | more


@pytest.fixture
def lab():
    lab = Lab(settings := StudyOptions.parse(**options()), None, Account(), print)
    lab.subject = load_model(settings, lab.meter)
    return lab


@pytest.mark.slow
def test_an_interrupted_study_resumes_where_it_was(tmp_path):
    def until(text):
        def listen(now):
            heard.append(now)
            if now == text:
                raise KeyboardInterrupt

        return listen

    heard = []
    whole = tersest.study("plausibility", **options(output=tmp_path))
    with pytest.raises(KeyboardInterrupt):
        tersest.study("plausibility", **options(run=tmp_path / "run"), progress=until("searches, 1 to go"))
    heard.clear()
    resumed = tersest.study("plausibility", **options(run=tmp_path / "run"), progress=until(None))
    assert heard[:2] == ["searches, 1 to go", "searches, 0 to go"]
    assert (resumed.figures, resumed.tables) == (whole.figures, whole.tables)
    assert resumed.page == str(tmp_path / "run" / "plausibility.html")

    heard.clear()
    assert tersest.study("plausibility", **options(run=tmp_path / "run"), progress=until(None)) == resumed
    assert not heard


def test_a_run_is_held_to_its_study_its_size_and_its_model(tmp_path):
    tersest.study("plausibility", **options(run=tmp_path))
    changed = copy.deepcopy(pupil()[0])
    changed.lm_head.weight.data += 1
    for name, change, cause in [
        ("estimation", {}, "the command"),
        ("plausibility", {"size": 4}, "--size"),
        ("plausibility", {"model": changed}, "model's weights"),
    ]:
        with pytest.raises(tersest.InputError, match=cause):
            tersest.study(name, **options(run=tmp_path, **change))


def test_a_finished_run_is_not_relabelled_with_another_helper(tmp_path):
    asked = options(run=tmp_path, size=2, budget=None)
    tersest.study("judge-wording", **asked, helper=pupil())
    with pytest.raises(tersest.InputError, match="--helper"):
        tersest.study("judge-wording", **asked, helper="another/judge")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hardness"], "Choose one of theory, prompt-length"),
        (["hardening", "--size", 1000], "at most 40"),
        (["hardening", "--size", 1], "--size cannot be 1"),
        (["theory", "--data", "x.csv"], "takes no --data"),
        (["prompt-length", "--budget", 5], "takes no --budget"),
        (["prompt-length", "--data", "absent.csv"], "absent.csv"),
        (["theory", "-m", "openai:any"], "needs local models"),
    ],
)
def test_bad_input_is_refused_before_any_model_is_loaded(run, arguments, cause):
    outcome = run("study", *arguments)
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True), outcome.stderr


def test_the_command_says_that_it_is_experimental_and_where_it_wrote(run, tmp_path):
    for part in pupil():
        part.save_pretrained(tmp_path / "model")
    outcome = run(
        "study", "estimation", "-m", tmp_path / "model", "--size", 2, "--budget", 100, "--run", tmp_path
    )
    assert "experimental" in outcome.stderr
    assert f"The plots are in {tmp_path / 'estimation.html'}" in outcome.stdout


def test_prompt_length_on_a_server_shows_a_hint_that_helps(tmp_path):
    def solve(messages):
        """Right only with the right hint just before the problem."""
        before, _, query = messages[-1]["content"].rpartition("\n")
        problem = problems.get(query)
        return problem.solution if problem and before.endswith(problem.hint) else "1 + 1 = 99"

    served = Lab(StudyOptions(), None, Account(), print)
    problems = {problem.query: problem for problem in generated(served.random("problems"), 2, 3)}
    with ChatServer(solve) as server:
        asked = {"model": "openai:stand-in", "base_url": server.base_url, "prior": pupil(), "size": 3}
        with pytest.raises(tersest.InputError, match="limit on requests"):
            tersest.study("prompt-length", **asked, run=tmp_path, max_requests=150)
        result = tersest.study("prompt-length", **asked, run=tmp_path)
    rates = {figure.name: figure.value for figure in result.figures}
    assert [rates[f"{name}: pass@1"] for name in ("none", "short", "linear", "swapped", "padded")] == [
        0,
        0,
        1,
        0,
        1,
    ]
    assert result.bill.requests == len(server.generations)


def test_training_losses_are_those_of_stock_transformers(lab):
    frame = lab.subject.frame()
    lessons = [("What is a lemon?", "A fruit"), ("What is a big drum?", "It is loud."), ("What is it", "No")]
    examples = [exchange(lab.subject, frame, *lesson) for lesson in lessons]
    expected = []
    for example in examples:
        ids = torch.tensor([example.tokens])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < example.taught_from, -100)
        expected.append(pupil()[0](ids, labels=labels).loss.item())
    tuner = FineTuner(lab, lab.subject, "test")
    assert tuner.losses(examples) == pytest.approx(expected, abs=1e-4)
    assert not tuner.knows(examples)
    tuner.train(examples, 80, 3)
    assert tuner.knows(examples)


def test_intervals_cover_about_as_often_as_they_say():
    random = np.random.default_rng(0)
    figures = [statistics.mean("", random.normal(1, 1, 30)) for _ in range(40)]
    assert sum(figure.low < 1 < figure.high for figure in figures) >= 34
    assert np.mean([figure.high - figure.low for figure in figures]) == pytest.approx(3.92 / 30**0.5, rel=0.1)


def test_what_the_items_do_not_determine_is_left_unknown():
    assert statistics.mean("", []).value is None
    for values in ([2] * 30, [1, 2, 3]):
        assert (statistics.mean("", values).value, statistics.mean("", values).low) == (2, None)
    assert [figure.value for figure in statistics.correlation_of_few("", [1, 1, 1], [1, 2, 3])] == [None]


def test_rank_correlations():
    xs, ys = [1, 2, 2, 5, np.inf], [3, 1, 4, 4, 9]
    assert statistics.rank_correlation(xs, ys) == pytest.approx(spearmanr(xs, ys).statistic)
    found = statistics.correlation_of_few("", range(5), range(5, 0, -1))
    assert [figure.value for figure in found] == pytest.approx([-1, 2 / 120])


def test_generated_problems_are_right_and_their_first_errors_are_found():
    for problem in generated(np.random.default_rng(0), 3, 50):
        lines = problem.solution.split("\n")
        assert all(eval(line.replace("=", "==")) for line in lines)
        assert (problem.solved_by(problem.solution), problem.first_error(problem.solution)) == (True, None)
        assert problem.first_error("\n".join([lines[0], "1 + 1 = 99", lines[2]])) == 2
        assert problem.first_error("\n".join(lines[:2])) == 3
        assert not numbers(problem.hint)


def test_the_controls_differ_from_the_hint_only_as_they_should(lab):
    problems, spell = generated(np.random.default_rng(0), 3, 12), lab.subject.vocabulary.spell
    for problem, before in zip(
        problems, prompts(problems, lab.subject.vocabulary, lab.random()), strict=True
    ):
        assert before["swapped"] in {other.hint for other in problems} - {problem.hint}
        assert before["padded"].endswith(problem.hint)
        assert abs(len(spell(before["padded"])) - len(spell(before["long"]))) < 8
        assert sorted(before["long"].split(".")[:-1], key=str.strip)[0].strip() + "." == min(
            p.hint for p in problems
        )


def test_worked_solutions_give_steps_and_hints(tmp_path):
    (path := tmp_path / "problems.csv").write_text(
        "Question;Solution;Answer;Hint\n"
        "A?;16-3-4 = <<16-3-4=9>>9, and 9*200 = $<<9*200=1800>>1,800;1,800;\n"
        "B?;It is -2.50;-2.5;Think.\n"
    )
    first, second = read_problems(path)
    assert (first.steps, first.hint) == ((9, 1800), "Subtract, multiply.")
    assert (second.steps, second.hint) == ((Decimal("-2.5"),), "Think.")
    assert first.solved_by("So 9 are left, worth $1,800.00.")
    assert (first.first_error("1800, then 9"), first.first_error("8, then 1800")) == (2, 1)
    assert second.solved_by("5 - 7.5 = -2.5")
    assert numbers("16-3") == [16, 3]
    with pytest.raises(tersest.InputError, match="'many' is not one number"):
        read_problems([{"query": "A?", "solution": "So", "answer": "many"}])


def test_problems_hash_as_in_released_runs():
    problem = WorkedProblem("q", "s", "h", (Decimal(2),), True)
    assert (digest([problem] * 2), digest(None)) == ("07f9d463a9df0bc2", "dc937b59892604f5")
