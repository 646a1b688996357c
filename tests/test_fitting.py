"""How `fit` composes prompts, on graders whose right answer is known."""

import json
import re

import pytest
import tiny

import tersest
from tersest import InputError
from tersest.prompts.frame import Frame
from tersest.results.tasks import Grading
from tersest.tasks import setup
from tersest.tasks.fitting import revising, strategies
from tersest.tasks.fitting.outlines import Outline
from tersest.tasks.fitting.wording import Wording
from tersest.tasks.graders.base import Grade
from tersest.tasks.pairs import Pair
from tersest.tasks.prompt_file import Turn, parse

ROWS = [{"query": f"q{number}", "answer": f"word{number}x", "tone": "dry"} for number in range(40)]
TOKENIZER = tiny.any_text_tokenizer()


class Reads:
    """Stands in for a model that gets a row right if `rule` holds of what it is shown."""

    def __init__(self, space, rule):
        self.space, self.rule = space, rule

    def room(self, pair):
        return 1

    def steps(self, pair):
        return 0

    def grade(self, questions, plainly=False):
        for index, (context, pair) in enumerate(questions):
            self.space.model.meter.charge(8)
            passed = bool(self.rule(TOKENIZER.decode(context), pair))
            yield index, Grade(passed, 2 if passed else -2)


@pytest.fixture
def fit(monkeypatch):
    """The random network has no words, so it is not asked for any."""
    model = tiny.network(vocab_size=259, max_position_embeddings=512)
    monkeypatch.setattr(strategies.Namer, "names", lambda namer, examples: ["shade", "colour"])
    monkeypatch.setattr(revising, "write_lines", lambda *_: [])

    def call(rule, rows=ROWS, **options):
        grading = Grading(objective="check", rule="a stand-in")
        monkeypatch.setattr(setup, "open_grader", lambda space, *_, **__: (Reads(space, rule), grading))
        options = {"budget": 14000, "rho": 1, "no_sweep": True, **options}
        result = tersest.fit(rows, model=model, tokenizer=TOKENIZER, **options)
        assert tersest.verify(result, model=model, tokenizer=TOKENIZER).passed
        return result

    return call


def test_a_name_for_the_task_meets_a_rule_for_the_format(fit):
    result = fit(lambda shown, pair: "colour" in shown and ("one word" in shown or int(pair.query[1:]) % 2))
    assert result.certificate.correct == result.certificate.total == 12
    assert re.fullmatch(r"[A-Z][A-Za-z .,?]+[.:?]?", result.prompt)


def test_worked_examples_are_turns_whose_tokens_count_and_that_are_never_held_out(fit, tmp_path):
    file = tmp_path / "prompt.yaml"
    result = fit(lambda shown, pair: shown.count("<s>a\nword") >= 3, role="system", output=file)
    turns = [turn.model_dump() for turn in result.messages]
    assert (result.searched.accuracy, turns[-1]) == (1, {"role": "user", "content": "{query}"})
    assert result.tokens == len(TOKENIZER.apply_chat_template(turns, add_generation_prompt=True).input_ids)
    assert [turn._asdict() for turn in parse(file.read_text()).turns] == turns
    asked = [turn["content"] for turn in turns[:-1] if turn["role"] == "user"]
    held_out = {ROWS[int(place.split()[1]) - 1]["query"] for place in result.data.held_out_places}
    assert len(asked) >= 3
    assert held_out.isdisjoint(asked)


def test_the_users_template_is_filled_improved_and_keeps_its_placeholders(fit):
    def rule(shown, pair):
        return f"Tone: dry. Text: <{pair.query}>" in shown and "Answer with one word only" in shown

    original = "Read this.\nTone: {{ tone }}. Text: <{query}>"
    result = fit(rule, prompt=original)
    assert (result.original, result.searched.accuracy) == (original, 1)
    assert all("{{ tone }}" in tried.prompt and "{query}" in tried.prompt for tried in result.by_length[1:])


def test_the_users_conversation_comes_back_in_its_format_with_examples_in_its_words(fit):
    original = "- role: system\n  content: Help.\n- role: user\n  content: 'Say {{ query }}!'\n"
    result = fit(lambda shown, pair: re.search(r"Say q(\d+)!</s><s>a\nword\1x", shown), prompt=original)
    file = parse(result.prompt)
    assert (file.kind, file.turns[-1].content, result.searched.accuracy) == ("yaml", "Say {{ query }}!", 1)


def test_the_original_comes_back_if_nothing_beats_it(fit):
    result = fit(lambda shown, pair: "<s>b\nZq is it\n" in shown, prompt="Zq is it", rho=0.5, budget=5000)
    assert (result.prompt, result.searched.accuracy) == ("Zq is it", 1)


def test_a_hints_placeholders_are_filled(fit):
    result = fit(lambda shown, pair: f"[{pair.query}] dry" in shown, hint="[{query}] {tone}", budget=5000)
    assert result.searched.accuracy == 1


def test_a_better_prompt_that_fails_the_nucleus_test_is_shown_and_not_recommended(fit):
    result = fit(lambda shown, pair: "Answer with one word only" in shown, rho=0.5)
    assert (result.prompt, result.without_nucleus.accuracy) == ("", 1)
    assert result.without_nucleus.rho_needed > 0.5
    assert all(tried.rho_needed is None or tried.rho_needed < 0.5 for tried in result.by_length)


def test_a_run_with_turns_resumes_from_them(fit, tmp_path):
    def rule(shown, pair):
        return shown.count("<s>a\nword") >= 2

    first = fit(rule, role="system", run=tmp_path, budget=6000)
    second = fit(rule, role="system", run=tmp_path, budget=9000)
    assert (first.searched.accuracy, second.searched.accuracy) == (1, 1)
    assert second.candidates > first.candidates


def test_a_template_that_names_no_column_is_refused_before_a_model_loads():
    with pytest.raises(InputError, match="line 2 of the prompt, the template names 'mood'"):
        tersest.fit(ROWS, prompt="Hello.\n{{ mood }}", model="no/such-model")


def test_outlines_read_as_sentences_and_survive_their_text():
    pairs = [Pair("a", "b"), Pair("c", "d")]
    outline = Outline("What is the {name} of", "shade", rule="Do not explain", rule_first=False, closer=".")
    assert outline.instruction == "What is the shade of this? Do not explain."
    assert Outline("Name the {name}", "shade", voice="Always ").instruction == "Always name the shade:"
    text = Outline("Name it", closer=".", examples=(1, 0)).text(pairs)
    assert [turn["content"] for turn in json.loads(text)] == ["Name it.", "c", "d", "a", "b", "{query}"]
    assert Outline.of(text, pairs) == Outline("Name it.", given=True, examples=(1, 0))


def test_rules_are_worded_for_the_rows():
    wording = Wording.of([Pair(f"It is {n} today.", ("yes", "no", "no")[n % 3]) for n in range(12)], ())
    assert {"Answer no or yes", "Answer with one lowercase word"} < set(wording.rules)
    assert "Give the {name} of this sentence" in wording.named_forms
    assert "Answer in one number" in Wording.of([Pair("a b", str(n)) for n in range(12)], ()).rules


@pytest.mark.parametrize(
    ("original", "kept", "name"),
    [
        (
            "# Mine.\nmodel: small\nmessages:\n  - role: system\n    content: Help.\n"
            "  - role: user\n    content: 'Say {{ text }}!'\n",
            "# Mine.\nmodel: small\nmessages:\n  - role: system\n",
            "new.prompt",
        ),
        (
            '{"model": "small", "messages": [{"role": "user", "content": "Say {{ text }}!"}], "n": 1}',
            '{"model": "small", "messages": [{"role": "user", ',
            "new.json",
        ),
    ],
    ids=["yaml", "json"],
)
def test_the_written_conversation_keeps_the_users_tags_keys_and_comments(fit, tmp_path, original, kept, name):
    result = fit(
        lambda shown, pair: "<s>a\nword" in shown, prompt=original, output=tmp_path / name, budget=4000
    )
    written = (tmp_path / name).read_text()
    assert (result.searched.accuracy, written.strip()) == (1, result.prompt.strip())
    assert written.startswith(kept)
    # With no system turn, the user's holds the instruction, and may be reworded around its tag.
    assert ("{{ text }}" if name.endswith("json") else "Say {{ text }}!") in parse(written).turns[-1].content


@pytest.mark.parametrize(
    "source", ['[\n {"role": "system", "content": "a"}\n]', "- {role: system, content: a}"]
)
def test_turns_are_added_at_either_end_of_a_conversation(source):
    file, added = parse(source), (Turn("user", "b\n: c"), Turn("assistant", "true"))
    assert parse(file.with_turns(0, added)).turns == added + file.turns
    assert parse(file.with_turns(1, added)).turns == file.turns + added


def test_a_resumed_run_counts_the_tokens_of_a_prompt_that_cannot_be_pasted(fit, tmp_path, monkeypatch):
    """As where a template merges a prompt's last mark with the text after it."""
    pasted = Frame.tokens
    monkeypatch.setattr(
        Frame, "tokens", lambda frame, text: None if "colour" in text else pasted(frame, text)
    )
    for budget in (5000, 6000):
        result = fit(lambda shown, pair: "colour" in shown, run=tmp_path, budget=budget)
        assert result.tokens == len(result.prompt) > 0


def test_a_token_edit_leaves_every_tag_whole(fit, monkeypatch):
    original = "Go {{ tone | upper }}{{query}}"
    edited = ["Go {{ tone }}{{query}}", "Go {{ tone | upper }}{query}}", "G {{ tone | upper }}{{query}}"]
    monkeypatch.setattr(strategies, "edits", lambda fitter: edited)
    seen = set()
    fit(lambda shown, pair: seen.add(shown), prompt=original, budget=5000)
    assert any("G DRY" in shown for shown in seen)
    assert not any("dry" in shown or "}" in shown for shown in seen)


def test_chat_rows_with_only_a_system_turn_before_the_query_serve_as_examples(fit):
    def chat(row):
        turns = zip(("system", "user", "assistant"), ("Hi.", row["query"], row["answer"]), strict=True)
        return {"messages": [{"role": role, "content": content} for role, content in turns]}

    result = fit(lambda shown, pair: "<s>a\nword" in shown, list(map(chat, ROWS)), role="system", budget=4000)
    assert result.searched.accuracy == 1


@pytest.mark.parametrize("tag", ["{# note #}", "{query}"])
def test_a_row_that_reads_as_a_template_is_no_worked_example(fit, tag):
    rows = [row | {"query": row["query"] + tag * (number % 4 == 0)} for number, row in enumerate(ROWS)]
    asked = set()
    fit(
        lambda shown, pair: asked.update(re.findall("<s>b\n(.*?)</s><s>a\nword", shown)),
        rows,
        role="system",
        budget=5000,
    )
    assert asked
    assert asked <= {row["query"] for row in rows if tag not in row["query"]}


def test_a_prompt_that_loses_the_users_placeholders_says_so(fit):
    result = fit(lambda shown, pair: "dry" not in shown, prompt="Be {tone}: {query}", budget=2000)
    assert result.prompt == ""
    assert any("has no place for query, tone" in notice for notice in result.notices)


def test_a_goal_refuses_a_conversation_that_it_could_not_rewrite():
    with pytest.raises(InputError, match="cannot start from a conversation"):
        tersest.fit(ROWS, prompt=[{"role": "user", "content": "a"}], goal="accuracy:1", model="no/such-model")


def test_rows_that_a_shared_column_works_through_are_not_certified_on(fit):
    """As promptfoo's defaultTest gives every test the same examples."""
    rows = [row | {"shots": "q1 -> word1x\nq2 -> word2x"} for row in ROWS]
    prompt = "{{ shots }}\n{{ query }}"
    result = fit(
        lambda shown, pair: pair.answer in shown, rows[10:], test=rows[:10], prompt=prompt, budget=3000
    )
    assert (result.data.overlap, result.certificate.total) == (2, 8)
    model = {"model": tiny.network(vocab_size=259), "tokenizer": TOKENIZER}
    certificate = tersest.certify(prompt, data=rows[:10], cost="none", **model).certificate
    assert (certificate.correct, certificate.total) == (0, 8)


@pytest.mark.real
def test_the_default_model_names_a_task_from_its_rows():
    rows = "France:Paris Japan:Tokyo Italy:Rome Spain:Madrid Egypt:Cairo Peru:Lima"
    _, space = setup.open_space(setup.SpaceOptions())
    names = strategies.Namer(space).names([tuple(row.split(":")) for row in rows.split()])
    assert any("capital" in name.lower() for name in names)
