"""Our reading of a config, held to the real promptfoo's. Its echo provider replies with the prompt."""

import json
from itertools import product

import promptfoo_cli
import promptfoo_configs
import pytest

from tersest.integrations.promptfoo.cases import Cases
from tersest.integrations.promptfoo.config import Config
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.prompts import chosen, read_prompts
from tersest.integrations.promptfoo.writing import Copy
from tersest.tasks.prompt_file import Turn, parse

pytestmark = pytest.mark.skipif(not promptfoo_cli.program(), reason=promptfoo_cli.ABSENT)
REPLIES = [
    *("Paris", " Paris", "paris.", "Paris, France", "12", "\u0663\u0664", "\U0001f600\U0001f600\U0001f600"),
    *(
        '{"a": 1}',
        '{"a": true}',
        "NaN",
        *('"12"', '"12\\n"', '"\u0663"'),
        "So: {a: 1, b: [2]} // it",
        'Cut {"a": {"b": "x"',
        "{a: [}",
        "Paris\n\n",
    ),
]
OBJECT = {"type": "object", "required": ["a"], "properties": {"a": {"type": "integer"}}}
ASSERTIONS = [
    *({"type": kind, "value": "Paris"} for kind in ("equals", "contains", "icontains", "starts-with")),
    *(
        {"type": f"{i}contains-{how}", "value": ["PARIS", "France"]}
        for i in ("", "i")
        for how in ("any", "all")
    ),
    {"type": "contains-any", "value": '"s, F" , 12'},
    {"type": "equals", "value": 12.0},
    {"type": "equals", "value": {"a": 1}},
    {"type": "equals", "value": "{{ city | lower }}", "transform": "output.trim().toLowerCase()"},
    *({"type": "regex", "value": each} for each in (r"^\d+$", "^Paris$", "(?i)paris", r"(?<x>a)\w+")),
    *({"type": kind, "value": schema} for kind in ("is-json", "contains-json") for schema in ("", OBJECT)),
    {"type": "is-json", "value": {"type": "string", "pattern": r"^\d+$"}},
    {"type": "levenshtein", "value": "abc"},
    {"type": "levenshtein", "value": "Paris", "threshold": 1},
    {"type": "word-count", "value": {"min": 2}},
]
GROUPS = [
    {"assert": [ASSERTIONS[0] | {"weight": 0}, ASSERTIONS[2]]},
    {"assert": [ASSERTIONS[0], ASSERTIONS[2] | {"weight": 3}], "threshold": 0.75},
    {"assert": [{"type": "assert-set", "threshold": 0.5, "assert": ASSERTIONS[:4]}, ASSERTIONS[2]]},
    {"assert": [ASSERTIONS[0]], "options": {"transform": "output.trim()"}},
]
FILES = {
    "two.txt": "Bare {{ q }}\n---\n\n  Second: {{q}} {{ n }} {{ flag }} {{ numbers }} {{ missing }}\n",
    "kept.md": "\n{% if numbers %}{{numbers|dump}} {{numbers.length}}{% endif %} {{user.name}}{{q}}\n",
    "chat.json": '[{"role": "system", "content": "file://system.txt"}, '
    '{"role": "user", "content": "{{ q }}"}]',
    "older.json": '[{"role": "user", "content": {{ q | dump }}}]',
    "chat.yaml": "- role: system\n  content: |\n    In {{ city }}.\n- role: user\n  content: '{{ q }}'\n",
    "loop.json": '[{"role": "system", "content": "Hi."}, {% for n in numbers %}{"role": "user", "content": '
    '"{{ n }}"},{% endfor %} {"role": "user", "content": {{ q | dump }}}]',
    "system.txt": "Be brief.\n",
    "doc-1.txt": " First\n",
    "doc-2.txt": "Second\n",
    "word.txt": "Second\n",
    "tests.csv": "q,__expected1,__expected2,__threshold\nplain,Bare plain,,\n"
    'list,"contains-all: are, ""li""",not-icontains:ZZ,\nnear,levenshtein(2):Bare neat,,\n'
    "far,levenshtein:Bare fat,,\nhalf,starts-with: Bare,is-json,0.5\nnote: x,note: x,,\n",
    "tests.jsonl": '{"vars": {"q": "say \\"hi\\"\\n"}, "assert": [{"type": "contains", "value": "{{q}}"}]}\n',
    "tests.yaml": "- vars: vars.yaml\n  assert: [{type: contains, value: Filed}]\n",
    "vars.yaml": "q: Filed\n",
}
READING = """\
prompts:
  - file://two.txt
  - file://*.md
  - {id: file://chat.json, label: chat}
  - file://older.json
  - file://chat.yaml
  - file://loop.json
  - | # the last
    Inline {{ q }}
providers: [echo]
assertionTemplates: {second: {type: contains, value: file://word.txt}}
defaultTest:
  vars: {city: Paris, n: 2.0, flag: true, numbers: [1, 2], user: {name: Ann}}
  assert: [{type: not-contains, value: secret}]
tests:
  - file://tests.csv
  - tests.jsonl
  - file://tests.yaml
  - {vars: {q: [one, a secret], city: [Rome, Oslo]}}
  - {vars: {q: 'file://doc-*.txt'}, assert: [$ref: '#/assertionTemplates/second']}
  - {vars: {q: 'In {{city}}'}, assert: [{type: contains, value: '{{q}}'}]}
  - {vars: {q: '{{ city | upper }} {{ n }}', n: 1_000}}
  - vars: {q: only a secret}
    prompts: [chat]
    options: {disableDefaultAsserts: true}
    assert: [{type: is-json}]
scenarios:
  - config: [{vars: {q: shared}}, {vars: {q: secret}}]
    tests: [{assert: [{type: icontains, value: SHARED}]}]
"""


@pytest.mark.slow
def test_the_same_turns_are_sent_and_the_same_replies_pass(tmp_path):
    """One run for all, on a copy that we wrote in another folder, since promptfoo is slow to start."""
    (home := tmp_path / "home").mkdir()
    for name, text in FILES.items():
        (home / name).write_text(text.replace("file://", f"file://{home}/"))
    singles = [{"assert": [each | {"type": no + each["type"]}]} for each in ASSERTIONS for no in ("", "not-")]
    tests = [
        test | {"vars": {"q": reply}, "prompts": ["echo"]}
        for test, reply in product(singles + GROUPS, REPLIES)
    ]
    (home / "assertions.json").write_text(json.dumps(tests))
    text = READING.replace("providers:", "  - {raw: '{{ q }}', label: echo}\nproviders:")
    (home / "promptfooconfig.yaml").write_text(
        text.replace("\ntests:\n", "\ntests:\n  - file://assertions.json\n")
    )

    config = Config(home / "promptfooconfig.yaml")
    inline = chosen(read_prompts(config), 8, config)
    Cases(config, inline, Gaps()).own()
    copy = Copy(config, inline, tmp_path / "short.yaml", None)
    promptfoo_configs.write(copy.files(copy.placed("New:\n\n  {{ q }}\n")))

    theirs, config = promptfoo_cli.evaluate(copy.path), Config(copy.path)
    prompts = read_prompts(config)
    assert len(prompts) == 9 and prompts[7].text == "New:\n\n  {{ q }}\n"
    for index in range(len(prompts)):
        prompt, rows = chosen(prompts, index + 1, config), [r for r in theirs if r["promptIdx"] == index]
        cases = Cases(config, prompt, Gaps()).own()
        assert len(cases) == len(rows) >= 17
        replies = [row["response"]["raw"] for row in rows]
        sent = [parse(reply).turns if prompt.kind != "text" else (Turn("", reply),) for reply in replies]
        reply_to = dict(zip(sent, replies, strict=True))
        expected = [(turns, r["success"], round(r["score"], 6)) for turns, r in zip(sent, rows, strict=True)]
        ours = []
        for case in cases:
            passed, score = case.test.outcome(reply_to[turns := tuple(prompt.sent(case.variables))])
            ours.append((turns, passed, round(score, 6)))
        # Only the files of a glob may come in another order.
        differing = [(c.test, a, b) for c, a, b in zip(cases, ours, expected, strict=True) if a != b]
        assert not [each for each in differing if each[0].value[-1].value != "Second"]
        assert sorted(ours) == sorted(expected)
