"""`diagnose` against brute force."""

import json
from statistics import fmean

import brute
import brute_tasks as truth
import pytest
import tiny

import tersest
from tersest.tasks.prompt_file import parse
from tersest.tasks.templates import TAG

PAIRS = [("a", "ab c"), ("b", "cc a b"), ("c a", "b"), ("b b", "a a")]
PROMPT = "a b c ab cc a b c"


def diagnose(pairs=PAIRS, **options):
    return tersest.diagnose(pairs, **{**brute.world().options, "budget": 10**6, "max_length": 20} | options)


def nll(prompt, query, answer):
    return truth.grade("nll", prompt, query, answer)[1]


def test_a_path_is_read_as_shrink_and_certify_read_it(tmp_path):
    (path := tmp_path / "prompt.txt").write_text(PROMPT + "\n")
    assert diagnose(prompt=path).points[-1].prompt == PROMPT


def test_every_curve_equals_brute_force():
    result = diagnose(prompt=PROMPT, attempts=3)
    assert [point.prompt for point in result.points] == ["", "a", "a b", "a b c ab", PROMPT]
    for point in result.points:
        losses = [nll(point.prompt, *pair) for pair in PAIRS]
        assert point.nll.value == pytest.approx(fmean(losses), abs=1e-3)
        assert point.nnll.value == pytest.approx(truth.score("nnll", point.prompt, PAIRS)[1], abs=1e-3)
        assert point.accuracy.value == truth.score("exact", point.prompt, PAIRS)[0]
        assert point.pass_at_k.value == pytest.approx(
            fmean(1 - (1 - 2.718282**-x) ** 3 for x in losses), rel=1e-2
        )
        swapped = [nll(point.prompt, PAIRS[row ^ 1][0], answer) for row, (_, answer) in enumerate(PAIRS)]
        gaps = [abs(a - b) for a, b in zip(losses, swapped, strict=True)]
        assert point.query_gap.value == pytest.approx(fmean(gaps), abs=1e-3)

    def moved(query, answer, place):
        written = truth.spelling(answer)[: place - 1]
        first, second = (truth.next_masses(truth.context(p, query) + written).exp() for p in (PROMPT, ""))
        return float((first - second).abs().sum() / 2)

    for point in result.fading[:2]:
        assert point.effect.value == pytest.approx(
            fmean(moved(*pair, point.first) for pair in PAIRS), abs=1e-4
        )
    assert [(point.first, point.effect.rows) for point in result.fading] == [(1, 4), (2, 4), (3, 3), (5, 1)]
    assert "no threshold" in result.reading[-1]


def test_sampled_pass_at_k_agrees_with_the_chance_of_a_right_output():
    pairs = [("a", "c"), ("b", "a")]
    sampled = diagnose(pairs, prompt="c", match="contains", max_output=1, samples=400, attempts=2).points[1]

    def holders(answer):
        return [token for token in range(13) if brute.piece(brute.world(), token).strip() == answer.encode()]

    chances = [float(truth.next_masses(truth.context("c", q)).exp()[holders(a)].sum()) for q, a in pairs]
    assert sampled.pass_at_k.value == pytest.approx(
        fmean(1 - (1 - chance) ** 2 for chance in chances), abs=0.06
    )


def test_examples_and_padding_grow_the_prompt_and_a_run_resumes(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.network(vocab_size=259, max_position_embeddings=512).save_pretrained("model")
    tiny.any_text_tokenizer().save_pretrained("model")
    rows = [{"question": f"q{number}", "output": f"a{number}"} for number in range(18)]
    (tmp_path / "pairs.json").write_text(json.dumps(rows))
    command = ("diagnose", "pairs.json", "-m", "model", "--max-length", 250, "--run", "run")
    part = run(*command, "--budget", 900, "--json").data
    whole = run(*command, "--budget", 10**5, "--json").data
    assert (part["ended"], whole["ended"]) == ("budget", "finished")
    assert 0 < part["rows"] < whole["rows"] == 12
    tokens = [point["tokens"] for point in whole["points"]]
    assert tokens == sorted(set(tokens))
    assert [point["series"] for point in whole["points"]] == ["content"] * 4 + ["padding"] * 2
    assert tokens[-1] <= 250
    assert (tmp_path / "diagnosis.html").read_text().count("data-plot=") == 5
    assert "The plots are in diagnosis.html" in run(*command, "--budget", 10**5).stdout


def test_too_few_rows_are_refused():
    with pytest.raises(tersest.InputError, match="Too few rows"):
        diagnose(PAIRS[:2])


CONVERSATION = """\
# ours
- role: system
  content: |
    Be brief and kind. {% if vip %}Greet {{ name | trim }} warmly.{% endif %}
    Never guess.
- role: user
  content: Is this one an example?
- role: assistant
  content: It is.
- role: user
  content: Now answer {{ query }} please
"""


def test_a_conversation_is_cut_and_padded_in_its_own_format(tmp_path):
    (path := tmp_path / "prompt.yaml").write_text(CONVERSATION)
    rows = [{"query": f"q{n}", "answer": "ab"[n == 0], "vip": n % 2 == 0, "name": "Al"} for n in range(4)]
    model = {"model": tiny.network(vocab_size=259, max_position_embeddings=512)}
    result = tersest.diagnose(rows, prompt=path, max_length=330, tokenizer=tiny.any_text_tokenizer(), **model)
    assert [point.series for point in result.points] == ["content"] * 5 + ["padding"]
    for point in result.points:
        assert (parse(point.prompt).kind, point.prompt[:6]) == ("yaml", "# ours")
        assert TAG.findall(point.prompt) == TAG.findall(CONVERSATION)
        assert ("example" in point.prompt) == ("It is." in point.prompt)
    tokens = [point.tokens for point in result.points]
    assert tokens == sorted(set(tokens))
    assert (result.majority.label, result.majority.accuracy) == ("a", 0.75)
    assert 'Always answering "a" would get 75%. No prompt beat that.' in result.reading


def test_beside_a_system_prompt_worked_examples_are_turns():
    rows = [(f"q{number}", f"a{number}") for number in range(6)]
    model = {"model": tiny.network(vocab_size=259, max_position_embeddings=512)}
    result = tersest.diagnose(
        rows, role="system", max_length=150, tokenizer=tiny.any_text_tokenizer(), **model
    )
    roles = [[turn.role for turn in parse(point.prompt).turns] for point in result.points[1:3]]
    assert (roles, result.majority) == ([["user", "assistant"], ["user", "assistant"] * 2], None)
