"""Labels graded by the reply that the model really writes."""

import json

import backends
import brute
import brute_tasks as truth
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from servers.vllm import VllmServer
from serving import options_for, scripted
from test_server_tasks import ROWS

import tersest
from tersest.cli.blocks import result_lines
from tersest.options.tasks import TaskOptions
from tersest.session.spaces import open_space
from tersest.targets.base import Verdict
from tersest.tasks.graders.base import Question
from tersest.tasks.graders.generated import Label, open_generated
from tersest.tasks.pairs import Pair

LABELS = ["yes", "no", "no way", "1", "-1", "straße"]


def read(label, pieces):
    """The verdict, and how many pieces it took."""
    state = label.start()
    for count, piece in enumerate(pieces, 1):
        if isinstance(state := label.step(state, piece), Verdict):
            return state is Verdict.ACCEPT, count
    return label.finish(state, True) is Verdict.ACCEPT, len(pieces)


@pytest.mark.parametrize(
    ("reply", "as_a_whole", "as_an_opening"),
    [
        (" \u201cYES.\u201d\n", "yes", "yes"),
        ("**No**", "no", "no"),
        ("`STRASSE`", "straße", "straße"),
        ("Yes, it is.", None, "yes"),
        ("No way!", "no way", "no way"),
        ("no wayside", None, "no"),
        ("-1", "-1", "-1"),
        ("10", None, None),
        ("nothing", None, None),
        ("I say yes", None, None),
        ("", None, None),
    ],
)
def test_which_label_a_reply_is(reply, as_a_whole, as_an_opening):
    pieces = [bytes([byte]) for byte in reply.encode()]
    for whole, due in ((True, as_a_whole), (False, as_an_opening)):
        found = [label for label in LABELS if read(Label([label], LABELS, whole), pieces)[0]]
        assert found == [due] * bool(due)


@given(st.lists(st.sampled_from(["no", "No", " way", " ", "-", "1", ".", "s"]), max_size=6), st.booleans())
def test_an_early_verdict_is_that_of_the_whole_reply(pieces, whole):
    for label in (Label([answer], LABELS, whole) for answer in LABELS):
        due = label.check("".join(pieces)).verdict is Verdict.ACCEPT
        assert read(label, [piece.encode() for piece in pieces])[0] == due


def test_a_wrong_reply_is_dropped_at_its_first_wrong_token():
    assert read(Label(["yes"], LABELS, True), [b"The", b" answer", b" is"]) == (False, 1)
    assert read(Label(["yes"], LABELS, True), [b"Yes", b",", b" it", b" is"]) == (False, 3)


def reply(prompt, query):
    output, stopped = truth.greedy(prompt, query)
    return output.decode(errors="replace") if stopped else None


ANSWERED = [
    ("b", "ababcc"),
    ("cc a", "aa"),
    ("c", "abab"),
    ("bc", "aab"),
    ("ba", "a"),
    ("ab", "a"),
    ("a", "aa"),
]
"""The tiny model really writes two of these with no prompt, and three others after cc."""
WRITTEN = sorted({answer for _, answer in ANSWERED})


def test_the_real_replies_are_counted_as_brute_force_counts_them():
    rows, labels = ANSWERED, WRITTEN
    options = {"data": rows, "choices": labels, "cost": "none", **brute.world().options}
    due = {prompt: sum(reply(prompt, query) == answer for query, answer in rows) for prompt in ("cc", "")}
    assert due == {"cc": 3, "": 2}
    checked = tersest.certify("cc", **options)
    assert (checked.generated.correct, checked.generated.rows) == (due["cc"], len(rows))
    assert checked.generated.by_label == checked.certificate.correct
    assert checked.baselines[0].generated.before == due[""] / len(rows)
    assert "is not covered" in checked.certificate.conditions[-1]

    direct = tersest.certify("cc", generated=True, **options)
    assert (direct.certificate.correct, direct.generated, direct.grading.generated) == (due["cc"], None, True)
    assert "Covers   the reply that the model really writes" in result_lines(direct)


def test_a_label_that_is_likeliest_but_never_written_is_warned_of():
    pairs = truth.many_pairs(30)
    result = tersest.fit(pairs, **truth.options(choices="a,b", budget=6000, holdout=12))
    held = {f"{place}": pairs[int(place.split()[1]) - 1] for place in result.data.held_out_places}
    real = sum(reply(result.prompt, query) == answer for query, answer in held.values())
    assert (result.generated.rows, result.generated.correct) == (12, real)
    assert result.generated.by_label == result.certificate.correct > real + 1
    wrong = result.generated.wrong
    assert wrong.reply.strip() == truth.greedy(result.prompt, held[wrong.place][0])[0].decode(
        errors="replace"
    )
    (warning,) = [notice for notice in result.notices if "part from" in notice]
    assert (wrong.reply in warning, "--generated" in warning) == (True, True)
    assert result.spent.model_tokens <= 1.05 * 6000


def test_the_sweep_finds_the_best_prompt_by_its_real_replies():
    rows, labels = ANSWERED, WRITTEN
    result = tersest.fit(rows, **truth.options(choices=labels, generated=True, sweep_only=True, max_length=1))
    right = {
        run.text: sum(reply(run.text, query) == answer for query, answer in rows)
        for run in truth.prompts()
        if len(run.ids) <= 1
    }
    assert result.searched.correct == right[result.prompt] == max(right.values()) > 0


def test_a_margin_is_that_of_the_nearest_spelling_of_any_right_label():
    model, tokenizer = tiny.network(vocab_size=259), tiny.any_text_tokenizer()
    options = TaskOptions(model=model, tokenizer=tokenizer, choices="x,y", generated=True)
    _, space = open_space(options)
    context, grader = space.frame.read("q"), open_generated(space, options)[0]

    def margin(answer, **more):
        ((_, grade),) = grader.grade([Question(context, Pair("q", answer, **more))])
        return grade.margin

    letters = [chr(code) for code in range(ord("a"), ord("m"))]
    lower, upper = ([margin(case(letter)) for letter in letters] for case in (str.lower, str.upper))
    assert all(both >= capital for both, capital in zip(lower, upper, strict=True))
    assert 0 < sum(both == capital for both, capital in zip(lower, upper, strict=True)) < len(letters)
    assert margin("a", also=("b",), choices=("a", "b", "c")) == max(lower[:2]) > min(lower[:2])


def test_a_rows_own_choices_and_other_answers_decide_its_reply():
    options = TaskOptions(
        model=tiny.network(vocab_size=259), tokenizer=tiny.any_text_tokenizer(), generated=True
    )
    _, space = open_space(options)
    reader = open_generated(space, options)[0].reader(Pair("q", "1", also=("one",), choices=("1", "-1")))
    verdicts = [reader.read([*space.vocabulary.spell(text), 2]).verdict for text in ("1.", "One", "-1")]
    assert verdicts == [Verdict.ACCEPT, Verdict.ACCEPT, Verdict.REJECT]


def chatty(turns):
    """It names the label under any prompt, but gives nothing else only under one with a b in it."""
    prompt, _, query = turns[-1]["content"].rpartition("\n")
    return dict(ROWS).get(query, "ace") + ("" if "b" in prompt else " cc ace")


def test_on_a_chat_server_the_search_can_go_for_the_reply():
    with scripted(chatty) as server:
        options = options_for(server, choices="bad,deed", max_output=20, sweep_only=True)
        named, whole = (tersest.fit(ROWS[-6:], generated=generated, **options) for generated in (False, True))
    assert (named.prompt, named.searched.correct, named.generated.correct) == ("", 6, 0)
    assert named.generated.wrong.reply.endswith(" cc ace")
    assert (whole.prompt, whole.certificate.correct) == ("b", 6)


def test_a_server_that_scores_gives_the_local_models_verdicts(tmp_path):
    world, folder = backends.world(), backends.saved(backends.world(), tmp_path)
    rows = [(query, label) for query, _ in ROWS[:4] for label in "abd"]
    options = {"data": rows, "choices": "a,b,d", "generated": True, "max_output": 5}
    with VllmServer(world.model, world.tokenizer, max_logprobs=2) as server:
        served = tersest.certify("c", model=f"vllm:{server.url}", prior=folder, **options)
    local = tersest.certify("c", model=folder, **options)
    assert (served.certificate, served.baselines) == (local.certificate, local.baselines)


@pytest.mark.slow
def test_workers_give_the_same_replies(folder):
    rows, labels = ANSWERED, WRITTEN
    options = {"data": rows, "choices": labels, "model": folder, "max_output": brute.MAX_OUTPUT}
    alone, shared = (tersest.certify("cc", workers=workers, **options) for workers in (1, 2))
    assert (shared.generated, shared.baselines) == (alone.generated, alone.baselines)
    assert 0 < shared.generated.correct != shared.certificate.correct


def test_a_run_keeps_its_rule_and_pays_for_no_reply_twice(tmp_path):
    options = truth.options(choices="a,b", sweep_only=True, max_length=0, holdout=20, run=tmp_path)
    first = tersest.fit(truth.many_pairs(24), **options)
    again = tersest.fit(truth.many_pairs(24), **options | {"budget": 2 * 10**6})
    assert (again.generated, again.candidates) == (first.generated, first.candidates)
    assert again.spent.model_tokens - first.spent.model_tokens < 100
    with pytest.raises(tersest.InputError, match="--generated was false, and is now true"):
        tersest.fit(truth.many_pairs(24), generated=True, **options)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "goes with --choices"),
        (["--match", "prefix"], "conflicts with --match"),
        (["--choices", "a,b", "--goal", "loss:1"], "has no loss"),
    ],
)
def test_what_has_no_reply_to_grade_is_refused(run, folder, tmp_path, flags, cause):
    (tmp_path / "pairs.jsonl").write_text(json.dumps({"query": "a", "answer": "b"}))
    outcome = run("fit", tmp_path / "pairs.jsonl", "-m", folder, "--generated", *flags)
    assert (outcome.exit_code, cause in outcome.stderr) == (2, True)
