"""Prompt files as other tools keep them: what the model is shown, and what is written back."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import yaml  # PyYAML, as most of those tools use
from test_fitting import fit  # noqa: F401
from test_shrink import MODEL, shrink  # noqa: F401

import tersest
from tersest import InputError
from tersest.tasks.beginnings import beginnings
from tersest.tasks.dataset import prompt_text
from tersest.tasks.prompt_file import Turn, parse
from tersest.tasks.prompt_output import file_text

CASES = Path(__file__).parent / "data" / "cases"
TICKETS = CASES / "rows" / "tickets.csv"
SORT, TICKET = "Sort the ticket. Reply billing or technical.", "My card was charged twice."
ROWS = [{"question": "a<b", "answer": "x", "vip": True, "tags": ["p", "q"], "price": 2.5}]
RULES = "Be kind. The code is plum. Cats nap. The room is nine."
NEEDED = "The code is plum. The room is nine."


def rendered(*turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    return MODEL["tokenizer"].apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def certify(prompt, data=ROWS, **options):
    return tersest.certify(prompt, data=data, **MODEL | {"max_output": 2} | options)


def dumped(kind, **arguments):
    """An object as LangChain's `dumpd` writes it."""
    return {"lc": 1, "type": "constructor", "id": ["langchain", "prompts", kind], "kwargs": arguments}


def langchain_chat(system, user, **more):
    messages = [
        dumped(f"{role}MessagePromptTemplate", prompt=dumped("PromptTemplate", template=text, **more))
        for role, text in [("System", system), ("Human", user)]
    ]
    return json.dumps(dumped("ChatPromptTemplate", messages=messages), indent=1)


def langchain(template, template_format="f-string", **more):
    return yaml.safe_dump(
        {"_type": "prompt", "template": template, "template_format": template_format, **more}
    )


FEW_SHOT = """\
_type: few_shot
input_variables: [question]
prefix: Be kind. Be brief.
examples:
- {q: one, a: plum}
- {q: two, a: pear}
- {q: three, a: nine}
example_prompt: {_type: prompt, input_variables: [q, a], template: '{q} = {a}'}
suffix: '{question} ='
"""
CONVERSATIONS = {
    "github": "name: Desk  # ours\nmodel: m\nmessages:\n  - role: system\n    content: @\n  - role: user\n"
    "    content: '{{query}}'\ntestData:\n  - query: Is it so\n",
    "prompty": "---\nname: desk\nmodel:\n  api: chat\n---\nsystem:\n@\n\nuser:\n{{query}}\n",
    "prompty with no first mark": "---\nmodel: {api: chat}\n---\n@\n\n# User:\n{{ query }}\n",
    "dotprompt": '---\nmodel: a/b\n---\n{{role "system"}}\n@\n{{role "user"}}\n{{query}}\n',
    "anthropic": '{"messages": [{"role": "user", "content": "{{query}}"}], "stop": ["x"], "system": "@"}',
    "anthropic's blocks": '{"system": [{"type": "text", "text": "@", "cache_control": {"type": "a"}}],\n'
    ' "messages": [{"role": "user", "content": [{"type": "text", "text": "{{query}}"}]}]}',
    "bedrock": '{"system": [{"text": "@"}],'
    ' "messages": [{"role": "user", "content": [{"text": "{query}"}]}]}',
    "responses": '{"instructions": "@", "input": "{{query}}"}',
    "input as turns": '{"input": [{"role": "user", "content":'
    ' [{"type": "input_text", "text": "{query}"}]}], "instructions": "@"}',
    "gemini": '{"contents": [{"parts": [{"text": "{query}"}]}],'
    ' "systemInstruction": {"parts": [{"text": "@"}]}}',
    "ollama": '{"model": "m", "prompt": "{query}", "system": "@"}',
    "two keys": "system: |-\n  @\nuser: '{query}'\n",
    "pairs": '[["system", "@"], ["human", "{query}"]]',
    "langchain": langchain_chat("@", "{query}"),
    "fenced": "```yaml\n- role: system\n  content: @\n- role: user\n  content: '{query}'\n```",
}
PROSE = {
    "langchain": "_type: prompt\ninput_variables:\n- query\ntemplate: '@ {{\"a\": 1}} {query}'\n",
    "markdown": "---\ntitle: The desk\ntags: [a, b]\n---\n\n@\n",
    "toml": '+++\ntitle = "The desk"\n+++\n@\n',
    "completion": '{"model": "m", "prompt": "@ {query}", "max_tokens": 8}',
}


@pytest.mark.parametrize(
    ("name", "turns"),
    [
        *(
            (name, [("system", SORT), ("user", TICKET)])
            for name in ("blocks.json", "request.json", "sort.prompt.yml", "sort.prompty")
        ),
        ("langchain.yaml", [("user", f"Sort the ticket. Don't explain.\nTicket: {TICKET}")]),
        ("fstring.txt", [("user", f'Sort the ticket. Reply as {{"team": "billing"}}.\nTicket: {TICKET}')]),
        ("links.md", [("user", f"{(CASES / 'prompts' / 'links.md').read_text()}{TICKET}")]),
    ],
)
def test_the_model_is_shown_what_a_users_file_means(name, turns):
    result = certify(CASES / "prompts" / name, TICKETS)
    assert result.first_row == rendered(*turns)
    assert not [notice for notice in result.notices if "is shown only" in notice]
    assert tersest.verify(result, **MODEL).passed


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_each_format_of_conversation_gives_the_same_turns_and_is_written_back_whole(name):
    text = CONVERSATIONS[name].replace("@", RULES)
    assert certify(text).first_row == rendered(("system", RULES), ("user", "a<b"))
    file = parse(text)
    asking = file.parts[1].content
    assert file.unshown == ()
    assert file.rewritten([NEEDED, asking]) == CONVERSATIONS[name].replace("@", NEEDED)
    assert parse(file.rewritten([None, asking])).turns[-1].content == asking
    assert all(parse(beginning).kind == file.kind for beginning in beginnings(text))
    if file.takes_more_turns:
        example = [Turn("user", "1"), Turn("assistant", "no")]
        assert list(parse(file.with_turns(1, example)).turns) == [file.turns[0], *example, file.turns[1]]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (langchain("{{question}} {question!r} {price:.2f} ${price}"), "{question} 'a<b' 2.50 $2.5"),
        (langchain("{{ question }} {price}{% if vip %}!{% endif %}\n", "jinja2"), "a<b {price}!"),
        (langchain("{{question}} {{{question}}}{{#tags}} {{.}}{{/tags}}", "mustache"), "a&lt;b a<b p q"),
        (langchain("{{#vip}}{{{question}}}{{/vip}}{{^vip}}no{{/vip}}{{! so }}", "mustache"), "a<b"),
        (langchain("{{{question}}}{{question.upper}}{{tags.__class__}}", "mustache"), "a<b"),
        (langchain("{tone}: {question}", partial_variables={"tone": "Dry"}), "Dry: a<b"),
        (FEW_SHOT, "Be kind. Be brief.\n\none = plum\n\ntwo = pear\n\nthree = nine\n\na<b ="),
        (
            "---\ninput:\n  default: {tone: dry}\n---\n{{#if vip}}{{tone}}{{else}}no{{/if}}"
            "{{#each tags}} {{@index}}{{this}}{{/each}} {{json tags}} {{question}}",
            'dry 0p 1q ["p","q"] a<b',
        ),
        ("{{#if vip}}First. {{/if}}{{question}}", "First. a<b"),
        ("---\ntitle: Ours\n---\nGo.\nUser:\nHi\nAssistant:\nHo\n", "Go.\nUser:\nHi\nAssistant:\nHo\na<b"),
        (
            "---\nmodel: {api: chat}\ninputs:\n  tone: {default: dry}\n---\nuser:\n{{tone}} {{question}}",
            "dry a<b",
        ),
        ('[{"role": "user", "content": [{"text": "Go."}, {"text": "{question}"}]}]', "Go.\na<b"),
    ],
)
def test_a_template_is_filled_in_its_own_language(prompt, expected):
    assert certify(prompt).first_row == rendered(("user", expected))


def test_prose_under_settings_stands_wherever_prose_does():
    text = PROSE["markdown"].replace("@", "Go.")
    assert certify(text, role="system").first_row == rendered(("system", "Go."), ("user", "a<b"))
    result = certify(text, tokenizer=tiny.any_text_tokenizer(None))
    assert (result.first_row, result.tokens) == ("Go.\na<b", 3)


def test_a_files_own_values_count_towards_its_length():
    short, long = (certify(langchain("{a}", partial_variables={"a": "x" * size})) for size in (1, 9))
    assert long.tokens == short.tokens + 8


@pytest.mark.parametrize(
    ("prompt", "named"),
    [
        ('{"tools": [{"name": "a"}], "messages": [{"role": "user", "content": "Go."}], "n": "1"}', "tools"),
        ("messages:\n- {role: user, content: Go.}\nresponseFormat: json_object\n", "responseFormat"),
        ("---\nname: desk\ntone: dry\n---\nGo.", "tone"),
        ("messages:\n- {role: user, content: Go.}\ncontext: We sell tea.\n", "context"),
        ("---\nmodel:\n  parameters:\n    tools: [a]\n---\nuser:\nGo.", "model.parameters.tools"),
        ("---\ninput: {schema: {a: string}}\noutput: {format: json}\n---\nGo.", "output"),
        ('[{"role": "user", "content": "Go.", "tool_calls": [1]}]', "the tool calls of turn 1"),
    ],
)
def test_what_a_file_would_give_the_model_beside_its_text_is_named(prompt, named):
    assert f"The model is shown only the prompt's own text, and not {named}." in certify(prompt).notices


@pytest.mark.parametrize(
    "text",
    [
        "System: You sort tickets.\nUser: {query}",
        "system: you sort tickets\nuser: say {query}",
        "Instructions: sort it.\nInput: the ticket\nOutput: its team",
        "role: clerk\ntone: dry\nrules:\n  - be brief",
        "messages:\n  - keep them short\n  - be kind",
        "Template: Dear customer, thanks.\nName: Al",
        "---\nYou sort tickets.\n---\nBe brief.",
        "---\nNote: be brief.\n---\nSort it.",
        '{"task": "sort", "labels": ["a", "b"]}',
        '{"input": "a", "output": "b"}\n{"input": "{query}", "output":',
        '{"role": "admin"} is how a user looks.',
        "Reply so:\n```yaml\n- role: user\n  content: Hi\n```",
        "system:\nBe brief.\nuser:\n{query}\nassistant:",
    ],
)
def test_prose_that_looks_a_little_like_a_format_stays_prose(text):
    assert parse(text).turns == (("", text),)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.yaml",
            "persona: clerk\nrules: [a, b]",
            "no format that Tersest knows. Its keys are persona, rules",
        ),
        ("a.json", '{"a": 1,}', "Line 1 of .* does not parse"),
        ("a.prompty", "system:\nGo.", "marks its turns, but has no front matter"),
        ("a.md", "---\nname: [a\nmodel: b\n---\nGo.", "front matter, but line 3 does not parse"),
        ("a", "_type: prompt\ntemplate: 'Go", "in YAML, but line 2 does not parse"),
        ("a", '{"model": "m", "messages": "Go."}', "must be a list of turns"),
        ("a", "_type: prompt\ntemplate_path: b.txt", "another file, under template_path"),
        ("a", "_type: chat\nmessages: []", "does not record a chat's roles"),
        ("a", langchain("Go.", "liquid"), "template_format is 'liquid'"),
        ("a", langchain('Reply {"a": 1}'), "line 2 .* Double it"),
        ("a", langchain("{{> other}}", "mustache"), "not supported"),
        ("a", FEW_SHOT.replace("a: pear", "b: pear"), "Example 2 of the prompt has no text for 'a'"),
        ("a", '[{"role": "user", "content": [{"type": "image_url"}]}]', "type 'image_url' in turn 1"),
        ("a", "---\ninputs: {}\n---\nsystem:\n{% if a %}\nuser:\n{% endif %}", "line 4 .* which turns"),
        ("a", "---\ninputs: {}\n---\nsystem:\nGo.\n\nuser:\n{% if %}{% endif %}", "line 8 .* does not parse"),
    ],
)
def test_a_file_that_is_not_understood_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        prompt_text(tmp_path / name)


def test_a_chat_rows_turns_take_the_place_of_a_loop_over_history():
    loop = "{% for item in history %}\n{{item.role}}:\n{{item.content}}\n{% endfor %}\n"
    text = f"---\ninputs: {{}}\n---\nsystem:\nGo.\n\n{loop}\nuser:\n{{{{question}}}}\n"
    turns = [("user", "1"), ("assistant", "2"), ("user", "3")]
    chat = [{"role": role, "content": content} for role, content in [*turns, ("assistant", "4")]]
    assert certify(text, [{"messages": chat}]).first_row == rendered(("system", "Go."), *turns)
    assert loop in parse(text).rewritten([None, "{{question}}"])


def test_a_turn_loses_its_parts_one_by_one_and_a_word_stays_text_in_any_yaml():
    file = parse(
        '{"system": [{"text": "A."}, {"text": "B."}], "messages": [{"role": "user", "content": "C."}]}'
    )
    assert json.loads(file.rewritten([None, "B.", "C."]))["system"] == [{"text": "B."}]
    assert yaml.safe_load(parse("- role: user\n  content: No way").rewritten(["No"]))[0]["content"] == "No"


@pytest.mark.parametrize("form", [CONVERSATIONS["github"], CONVERSATIONS["prompty"], PROSE["markdown"]])
def test_shrink_writes_the_file_back_with_only_its_text_cut(shrink, tmp_path, form):  # noqa: F811
    (path := tmp_path / "prompt").write_text(form.replace("@", RULES))
    result = shrink(path, cut="sentences", budget=6000, output=tmp_path / "short")
    assert (tmp_path / "short").read_text() == form.replace("@", NEEDED)
    assert tersest.verify(result, **MODEL).passed


def test_shrink_drops_a_few_shot_prompts_examples_whole(shrink):  # noqa: F811
    short = yaml.safe_load(shrink(FEW_SHOT.replace("question", "query"), cut="words", budget=8000).prompt)
    assert (short["prefix"], [example["a"] for example in short["examples"]]) == ("", ["plum", "nine"])


def test_an_output_named_for_another_language_keeps_every_key(shrink, tmp_path):  # noqa: F811
    form = CONVERSATIONS["github"]
    shrink(form.replace("@", RULES), cut="sentences", budget=6000, output=tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == yaml.safe_load(form.replace("@", NEEDED))


def test_fit_improves_a_format_string_inside_its_file(fit, tmp_path):  # noqa: F811
    def rule(shown, pair):
        return "Answer with one word only" in shown and f'{{"a": 1}} {pair.query}' in shown

    result = fit(rule, prompt=PROSE["langchain"].replace("@", "Read this."), output=tmp_path / "a.yaml")
    written = yaml.safe_load((tmp_path / "a.yaml").read_text())
    assert (result.searched.accuracy, written["_type"], written["input_variables"]) == (
        1,
        "prompt",
        ["query"],
    )
    assert written["template"].format(query="q1").endswith('{"a": 1} q1')


def test_fit_adds_examples_to_a_prompty_file(fit, tmp_path):  # noqa: F811
    original = CONVERSATIONS["prompty"].replace("@", "Help.")
    result = fit(lambda shown, pair: "<s>a\nword" in shown, prompt=original, output=tmp_path / "a.prompty")
    written = (tmp_path / "a.prompty").read_text()
    assert result.searched.accuracy == 1
    assert written.startswith(original.split("system:")[0]) and "\nassistant:\nword" in written


@pytest.mark.parametrize(
    ("apart", "turns"),
    [(False, [("user", "Go.\n{{query}}")]), (True, [("system", "Go."), ("user", "{{query}}")])],
)
def test_prose_that_beats_the_users_file_is_written_inside_its_settings(apart, turns):
    original = CONVERSATIONS["github"].replace("@", RULES)
    result, placement = (
        SimpleNamespace(prompt="Go.", original=original),
        SimpleNamespace(apart=apart, query_names=["query"]),
    )
    messages = [{"role": role, "content": content} for role, content in turns]
    written, _ = file_text(result, "a.yml", placement)
    assert yaml.safe_load(written) == yaml.safe_load(original) | {"messages": messages}


def test_a_saved_requests_sample_is_not_joined_to_the_query():
    def request(last):
        turns = [{"role": "system", "content": "Go."}, {"role": "user", "content": last}]
        return json.dumps({"model": "m", "messages": turns})

    with pytest.raises(InputError, match=r"'My bill', has no place .* replace it with \{query\}"):
        certify(request("My bill"))
    assert certify(request("{query}")).first_row == rendered(("system", "Go."), ("user", "a<b"))
    assert certify(request("Ticket:")).first_row == rendered(("system", "Go."), ("user", "Ticket:\na<b"))


@pytest.mark.parametrize(
    ("prompt", "notice"),
    [
        ("Ticket: {}", "in place of {}"),
        ("Ticket: %s", "sees %s as it is written"),
        ([{"role": "user", "content": "Go."}], "follows 'Go.'"),
    ],
)
def test_a_doubt_about_the_querys_place_is_told(prompt, notice):
    assert any(notice in each for each in certify(prompt).notices)


def test_a_promptys_sample_fills_what_no_column_does_but_never_stands_for_the_query():
    text = "---\nsample: {firstName: Al, price: 9, question: hi, ticket: hi}\n---\n"
    text += "system:\n{{firstName}} {{price}}\n\nuser:\n"
    result = certify(text + "{{question}}")
    assert result.first_row == rendered(("system", "Al 2.5"), ("user", "a<b"))
    assert any("No column fills firstName," in notice for notice in result.notices)
    with pytest.raises(InputError, match="no place for a row's query"):
        certify(text + "{{ticket}}")
