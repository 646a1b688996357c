"""Prompt files, and where a prompt and a query stand. Contexts are checked against transformers' own."""

import json
from functools import cache

import pytest
import tiny

import tersest
from tersest import InputError
from tersest.tasks import setup, templates
from tersest.tasks.prompt_file import parse
from tersest.tasks.task import Task

ROWS = [{"query": "Hi {prompt}", "answer": "a", "topic": "tea", "user": {"name": "Al"}, "vip": True}]
Q = ROWS[0]["query"]
ROLES = {"s": "system", "u": "user", "a": "assistant"}
JSON = """{
  "model": "mine",
  "messages": [
    {"role": "system",   "content": "Be brief. Be kind.", "cache": {"content": "kept"}},
    {"role": "user", "name": "ex", "content": "caf\\u00e9"},
    {"content": "yes", "role": "assistant"},
    {"role": "user", "content": "On {{topic}}: {{ query }}"}
  ]
}"""
YAML = """\
# The desk's prompt
- role: system  # who
  content: |
    Be brief.
    Be kind.
- role: user
  name: ex
  content: 'On {{topic}}: {{ query }}'
"""


def turns(*texts):
    return [{"role": ROLES[text[0]], "content": text[2:]} for text in texts]


@cache
def model(template=tiny.TEMPLATE):
    tokenizer = tiny.any_text_tokenizer(template)
    return {
        "model": tiny.network(vocab_size=len(tokenizer), max_position_embeddings=160),
        "tokenizer": tokenizer,
    }


@pytest.fixture
def certify(monkeypatch):
    """The result, and the contexts that its own prompt was graded in."""
    contexts, context = [], Task.context

    def noted(task, prompt, *arguments, **named):
        contexts.append((prompt, context(task, prompt, *arguments, **named)))
        return contexts[-1][1]

    def call(prompt, rows=ROWS, **options):
        contexts.clear()
        result = tersest.certify(prompt, data=rows, **model() | options)
        return result, {tokens for text, tokens in contexts if text == result.prompt}

    monkeypatch.setattr(Task, "context", noted)
    return call


def stock(messages, tokenize):
    prefilled = messages[-1]["role"] == "assistant"
    return model()["tokenizer"].apply_chat_template(
        messages,
        add_generation_prompt=not prefilled,
        continue_final_message=prefilled,
        tokenize=tokenize,
        return_dict=False,
    )


@pytest.mark.parametrize(
    ("prompt", "options", "expected", "notice"),
    [
        ("Go.", {}, ["u Go.\n{query}"], None),
        ("<{query}>", {"system": "Be."}, ["s Be.", "u <{query}>"], None),
        ("Go.\n", {"role": "system"}, ["s Go.", "u {query}"], None),
        ("", {"role": "system"}, ["u {query}"], None),
        ("Go.", {"role": "system", "given": "Be."}, ["s Be.\nGo.", "u {query}"], None),
        ("On {query}", {"role": "system"}, ["s On {query}", "u {query}"], "in the system turn too"),
        ("Go.", {"messages": turns("s {prompt}", "u Q: {query}")}, ["s Go.", "u Q: {query}"], None),
        ("Go.", {"messages": turns("s {prompt}", "u Q:")}, ["s Go.", "u Q:\n{query}"], "goes in the user's"),
        ("Go.", {"messages": turns("s {prompt}")}, ["s Go.", "u {query}"], "goes in the user's"),
        (
            "Go.",
            {"messages": turns("s {prompt}", "u x", "a y")},
            ["s Go.", "u x", "a y", "u {query}"],
            "user's",
        ),
        (
            "Go.",
            {"messages": turns("s {prompt}", "u x"), "role": "user"},
            ["s Go.\n{query}", "u x"],
            "follows the prompt in the system turn",
        ),
        (turns("s Go.", "u x", "a y"), {}, ["s Go.", "u x", "a y", "u {query}"], None),
        (
            turns("u {input}", "a So"),
            {"system": "Be."},
            ["s Be.", "u {query}", "a So"],
            "in place of {input}",
        ),
        (JSON, {}, ["s Be brief. Be kind.", "u café", "a yes", "u On {{topic}}: {query}"], None),
        (YAML, {"role": "system"}, ["s Be brief.\nBe kind.\n", "u On {{topic}}: {query}"], None),
    ],
)
def test_the_model_reads_what_transformers_would_give_it(certify, prompt, options, expected, notice):
    result, contexts = certify(prompt, **options)
    assert [turn.model_dump() for turn in result.messages] == turns(*expected)
    filled = turns(*(text.replace("{{topic}}", "tea").replace("{query}", Q) for text in expected))
    assert (result.first_row, contexts) == (stock(filled, False), {tuple(stock(filled, True))})
    placing = [each for each in result.notices if "query" in each]
    assert [notice in each for each in placing] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("prompt", "options", "expected"),
    [
        ("Go.", {}, ["s Own.", "u x", "a y", "u Go.\nz"]),
        ("Go.", {"role": "system"}, ["s Go.\n\nOwn.", "u x", "a y", "u z"]),
        ("", {"role": "system"}, ["s Own.", "u x", "a y", "u z"]),
        (turns("s Go.", "u 1", "a 2"), {}, ["s Go.\n\nOwn.", "u 1", "a 2", "u x", "a y", "u z"]),
    ],
)
def test_a_chat_rows_turns_stand_before_its_query(certify, prompt, options, expected):
    _, contexts = certify(prompt, [{"messages": turns("s Own.", "u x", "a y", "u z", "a w")}], **options)
    assert contexts == {tuple(stock(turns(*expected), True))}


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{{ user.name }}{% if vip %}!{% endif %} {{ query | upper }}", f"Al! {Q.upper()}"),
        ("{% for n in range(2) %}{topic}{{ n }} {% endfor %}{# no #}{query}", f"tea0 tea1 {Q}"),
        ("{{ vip }} {{ user | dump }} {{ tone | default('dry') }}", f'true {{"name": "Al"}} dry\n{Q}'),
        ('Reply {{"a": 1}} or {"b": {}} to {query}', f'Reply {{{{"a": 1}}}} or {{"b": {{}}}} to {Q}'),
        ("{% raw %}{{ x }} {query}{% endraw %}", f"{{{{ x }}}} {{query}}\n{Q}"),
    ],
)
def test_jinja_is_rendered(certify, prompt, expected):
    assert certify(prompt)[1] == {tuple(stock(turns(f"u {expected}"), True))}


def test_a_json_conversation_keeps_its_layout_and_other_keys():
    file = parse(JSON)
    contents = [turn.content for turn in file.turns]
    assert file.rewritten(contents) == JSON
    assert file.rewritten(['Be "kind".', *contents[1:]]) == JSON.replace(
        "Be brief. Be kind.", r"Be \"kind\"."
    )
    lines = JSON.split("\n")
    assert file.rewritten([contents[0], None, None, contents[3]]) == "\n".join(lines[:4] + lines[6:])
    assert (
        json.loads(file.rewritten([None, *contents[1:3], None]))["messages"]
        == json.loads(JSON)["messages"][1:3]
    )


def test_a_yaml_conversation_keeps_its_comments_and_styles():
    file = parse(YAML)
    shorter = YAML.replace("    Be brief.\n", "").replace("On {{topic}}: ", "")
    assert file.rewritten(["Be kind.\n", "{{ query }}"]) == shorter
    assert file.rewritten([file.turns[0].content, None]) == YAML[: YAML.index("- role: user")]
    nested = "model: mine\nmessages:\n  - role: system\n    content: Be brief. Be kind.\n"
    assert parse("- name: ex\n  role: user\n  content: Hi").turns == (("user", "Hi"),)
    assert parse(nested).rewritten(["Be kind."]) == nested.replace("Be brief. ", "")


@pytest.mark.parametrize(
    "text", ["[Note] Be brief.", "- role: you are a clerk\n- tone: dry", '[{"name": "Al"}] is a list.', "{a}"]
)
def test_prose_that_only_looks_like_a_conversation_stays_prose(text):
    assert parse(text).kind == "text"


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("\n\nGo.\n{% if vip %}x", "line 4 .* does not parse"),
        ("\n\nGo.\n{{ tone }}", "line 4 .* names 'tone', but the data has no such column"),
        ("Go.\n{{ query | nope }}", "line 2 .* does not parse: No filter named 'nope'"),
        ("Go.\n{{ answer | trim }}", "line 2 .* the answer is never shown"),
        ("Go.\n\n{{ user.nick }}", "line 3 .* row at item 1 .* no attribute 'nick'"),
        (JSON.replace("{{topic}}", "{{ tone }}"), "line 7 .* names 'tone'"),
        (YAML.replace("Be kind.", "{% if %}"), "line 5 .* does not parse"),
        (JSON.replace('"yes",', '"yes"'), "in JSON, but line 6 does not parse"),
        (YAML.replace("'On", "On"), "in YAML, but line 8 does not parse"),
        (JSON.replace('"assistant"', '"tool"'), "Turn 3 of the prompt has the role 'tool'"),
        (YAML.replace("'On {{topic}}: {{ query }}'", "7"), "turn 2 of the prompt must be text"),
        ("{{ query.__class__.__mro__ }}", "unsafe"),
        ("{{ user.clear() }}", "unsafe"),
        ("{% include 'other.txt' %}", "no loader"),
        ("{% for a in range(999) %}{{ query * 999 }}{% endfor %}", "limit of 1,000,000 characters"),
    ],
)
def test_a_bad_prompt_is_refused_with_its_line_before_any_model_loads(monkeypatch, prompt, cause):
    monkeypatch.setattr(setup, "open_space", lambda *_: pytest.fail("a model was loaded"))
    with pytest.raises(InputError, match=cause):
        tersest.certify(prompt, data=ROWS)


def test_a_rows_text_is_never_run_as_a_template():
    assert templates.fill("{{ a | trim }} {b}", {"a": "{{ 1 + 1 }}", "b": "{a}"}) == "{{ 1 + 1 }} {a}"


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("Q: x\nA: y\n" * 20, {}, "The prompt has 199 tokens, .* context of 160"),
        (turns(*["u xx", "a yy"] * 20), {}, r"The prompt has 2\d\d tokens, .* context of 160"),
        (
            "Go.",
            {"rows": [{"messages": turns("u " + "x" * 200, "a y", "u z", "a w")}]},
            "At item 1 .* row needs",
        ),
        (
            "Go.",
            {"rows": [{"messages": turns("u </s>", "a y", "u z", "a w")}]},
            "turn 1 at item 1 .* control",
        ),
        (turns("s Go."), {"given": "Be."}, "whole conversation, so --messages and --given do not apply"),
        ("Go.", {"role": "system", "messages": turns("u {prompt}")}, "conflicts with --messages"),
    ],
)
def test_what_cannot_be_shown_is_blamed_on_its_cause(certify, prompt, options, cause):
    with pytest.raises(InputError, match=cause):
        certify(prompt, **options)


def test_a_base_model_takes_no_turns(certify):
    for prompt, options in [(turns("s Go."), {}), ("Go.", {"role": "system"})]:
        with pytest.raises(InputError, match="no chat template"):
            certify(prompt, **model(None), **options)
    result, _ = certify("Go.", **model(None))
    assert (result.messages, result.first_row) == (None, f"Go.\n{Q}")
