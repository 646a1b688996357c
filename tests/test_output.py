"""`-o` takes only a finished, recommended prompt, and a requirement that is not met is a failure."""

import json

import pytest
from scripted import grade_by, model

import tersest
from tersest import InputError
from tersest.cli import shrink as commands
from tersest.cli.blocks import result_lines
from tersest.errors import ServerError

PROMPT = "Be kind. The code is plum. Cats nap."
ROWS = [(f"q{number}", f"a{number}") for number in range(24)]
MINE = "What I had before."


def has_plum(shown, pair):
    return "code is plum" in shown


@pytest.fixture
def path(tmp_path):
    (tmp_path / "out.txt").write_text(MINE)
    return tmp_path / "out.txt"


@pytest.fixture
def shrink(monkeypatch, path):
    def call(rule=has_plum, prompt=PROMPT, **options):
        options = {
            "data": ROWS,
            "cut": "sentences",
            "cut_untested": True,
            "budget": 6000,
            "output": path,
        } | options
        return tersest.shrink(prompt, **grade_by(monkeypatch, rule), **options)

    return call


def assert_withheld(result, path, cause):
    assert path.read_text() == MINE
    (notice,) = (notice for notice in result.notices if notice.startswith(f"Nothing was written to {path}"))
    assert cause in notice
    assert tersest.verify(result, **model()).passed


@pytest.mark.parametrize(("held_out", "objections"), [(5, ["not_shown"]), (30, [])])
def test_a_prompt_with_no_fault_takes_the_files_place(shrink, path, held_out, objections):
    result = shrink(max_length=17, margin=0.15, test=[(f"held {n}", f"b{n}") for n in range(held_out)])
    assert (result.recommended, result.objections) == (not objections, objections)
    assert path.read_text() == "The code is plum."


def test_a_fall_on_held_out_rows_that_may_be_noise_is_not_written_either(shrink, tmp_path):
    def rule(shown, pair):
        return "Cats" in shown if pair.query in ("held 0", "held 1", "held 2") else has_plum(shown, pair)

    result = shrink(rule, test=[(f"held {n}", f"b{n}") for n in range(12)], output=tmp_path / "new.txt")
    assert (result.recommended, result.objections, result.gain) == (False, ["worse_on_held_out"], "worse")
    assert not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), ServerError("It is down.")], ids=repr)
@pytest.mark.parametrize("when", ["q", "held"])
def test_a_search_that_is_cut_off_replaces_nothing(shrink, path, stop, when):
    def rule(shown, pair):
        if pair.query.startswith(when) and "kind" not in shown and not raised:
            raised.append(stop)
            raise stop
        return has_plum(shown, pair)

    raised = []
    with pytest.raises((tersest.Interrupted, ServerError)) as caught:
        shrink(rule, test=[("held", "a")])
    assert_withheld(caught.value.result, path, "interrupted")


def test_a_prompt_that_is_clearly_worse_on_held_out_rows_is_not_recommended(shrink, path):
    def rule(shown, pair):
        return "Cats" in shown if pair.query.startswith("held") else has_plum(shown, pair)

    result = shrink(rule, test=[(f"held {number}", f"b{number}") for number in range(12)])
    assert (result.prompt, result.recommended) == ("The code is plum.", False)
    assert_withheld(result, path, "lost 12 of 12 held-out rows")
    assert next(iter(result_lines(result))).startswith("Verdict  Nothing found is recommended")
    assert not tersest.verify(
        result.model_copy(update={"recommended": True, "objections": []}), **model()
    ).passed


def test_losing_a_query_that_is_most_of_the_held_out_traffic_is_clearly_worse(shrink, path):
    def rule(shown, pair):
        return "Cats" in shown if pair.query == "usual" else has_plum(shown, pair)

    result = shrink(rule, test=[("usual", "b")] * 30 + [(f"held {n}", f"b{n}") for n in range(20)])
    assert_withheld(result, path, "lost 1 of 21")


def test_only_a_new_file_takes_a_weak_prompt_and_none_takes_a_harmful_one(shrink, path, tmp_path):
    same_answers, new = [(query, "a") for query, _ in ROWS], tmp_path / "new.txt"

    def rule(shown, pair):
        return "Cats" in shown if "held" in pair.query else has_plum(shown, pair) and pair.query != "q0"

    assert_withheld(shrink(rule, data=same_answers), path, 'did worse than always answering "a"')
    shrink(rule, test=[(f"held {number}", f"b{number}") for number in range(12)], output=new)
    assert not new.exists()
    assert "not recommended" in shrink(rule, data=same_answers, output=new).notices[-1]
    assert new.read_text() == "The code is plum."


def test_the_empty_prompt_empties_no_file(shrink, path):
    result = shrink(lambda shown, pair: True)
    assert (result.prompt, result.objections) == ("", ["not_shown"])
    assert_withheld(result, path, "the empty one")


@pytest.mark.parametrize(
    ("options", "objection", "cause"),
    [
        ({"max_length": 10}, "max_length", "has 17 tokens, which is past --max-length 10"),
        ({"max_length": 20, "keep": ["Be kind.", "Cats nap."]}, "max_length", "past --max-length 20"),
        ({"must_pass": [("never", "a")]}, "must_pass", "--must-pass"),
        ({"goal": "accuracy:1", "data": [*ROWS, ("never", "a")]}, "goal", "--goal"),
        ({"rho": 0.001}, "rho", "nucleus test at --rho 0.001"),
    ],
)
def test_a_requirement_that_is_not_met_fails_the_command(
    shrink, path, run, monkeypatch, options, objection, cause
):
    result = shrink(lambda shown, pair: has_plum(shown, pair) and pair.query != "never", **options)
    assert (result.recommended, result.objections) == (False, [objection])
    assert_withheld(result, path, cause)
    monkeypatch.setattr(commands, "shrink", lambda *_, **__: result)
    outcome = run("shrink", path)
    assert (outcome.exit_code, "Nothing was written" in outcome.stderr) == (1, True)


def test_a_kept_span_past_the_cap_is_refused_at_once(shrink):
    with pytest.raises(InputError, match="has 17 tokens, which is past --max-length 10"):
        shrink(keep="The code is plum.", max_length=10)


def test_a_goal_that_is_met_may_cost_accuracy(shrink, path):
    def rule(shown, pair):
        return has_plum(shown, pair) and ("kind" in shown or int(pair.query[1:]) % 2)

    result = shrink(rule, goal="accuracy:0.5")
    assert (result.searched.accuracy, result.objections, path.read_text()) == (
        0.5,
        ["not_shown"],
        "The code is plum.",
    )


def test_fit_keeps_to_a_cap_that_the_users_prompt_is_past(monkeypatch, path):
    options = grade_by(monkeypatch, has_plum) | {"budget": 3000, "no_sweep": True}
    result = tersest.fit(ROWS, prompt=PROMPT, max_length=5, output=path, **options)
    assert result.tokens <= 5
    assert_withheld(result, path, "did worse than the original")


def test_fit_recommends_nothing_if_no_row_is_right(monkeypatch, path):
    result = tersest.fit(ROWS, **grade_by(monkeypatch, lambda shown, pair: False), budget=3000, output=path)
    assert (result.prompt, result.recommended, result.objections) == ("", False, ["none_right"])
    assert_withheld(result, path, "got none of its searched rows right")


def test_a_prompt_without_the_users_placeholders_does_not_replace_theirs(monkeypatch, path):
    options = grade_by(monkeypatch, lambda shown, pair: "dry" not in shown)
    data = [{"query": query, "answer": answer, "tone": "dry"} for query, answer in ROWS]
    result = tersest.fit(data, prompt="Be {tone}.", sweep_only=True, max_length=0, output=path, **options)
    assert_withheld(result, path, "no place for your prompt's tone")


def test_a_stored_result_is_held_to_the_same_rule(shrink, path, tmp_path):
    first = shrink(max_length=10, run=tmp_path / "run", output=tmp_path / "other.txt")
    again = shrink(max_length=10, run=tmp_path / "run")
    assert (again.spent, (tmp_path / "other.txt").exists()) == (first.spent, False)
    assert_withheld(again, path, "--max-length")
    assert not any("other.txt" in notice for notice in again.notices)


def test_an_interrupted_diagnosis_replaces_no_page(monkeypatch, path, tmp_path):
    def rule(shown, pair):
        seen.add(pair.query)
        if len(seen) > 2:
            raise KeyboardInterrupt
        return True

    for output in (path, tmp_path / "new.html"):
        seen = set()
        with pytest.raises(tersest.Interrupted) as caught:
            tersest.diagnose(ROWS, prompt="Go.", max_length=8, output=output, **grade_by(monkeypatch, rule))
        assert caught.value.result.page == (None if output is path else str(output))
    assert (path.read_text(), "interrupted" in (tmp_path / "new.html").read_text()) == (MINE, True)


def test_an_earlier_count_of_a_prompt_file_verifies():
    """The first release counted a conversation's file as prose, which is a token a character here."""
    prompt = json.dumps([{"role": "user", "content": "The code is plum. {query}"}])
    stored = json.loads(tersest.certify(prompt, data=ROWS, **model()).to_json()) | {"tokens": len(prompt)}
    assert not tersest.verify(stored, **model()).passed
    del stored["edition"]
    assert tersest.verify(stored, **model()).passed
    assert not tersest.verify(stored | {"tokens": len(prompt) + 1}, **model()).passed
