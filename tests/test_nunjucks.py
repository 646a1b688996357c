"""What we let through of Nunjucks, held to the real one, which promptfoo brings with it."""

import json
import random
import shutil
import subprocess
from itertools import product
from pathlib import Path

import promptfoo_cli
import pytest

from tersest.errors import InputError
from tersest.integrations.promptfoo.nunjucks import rendered
from tersest.integrations.promptfoo.nunjucks.filters import FILTERS, TESTS
from tersest.integrations.promptfoo.nunjucks.rendering import render

REAL = """
const nunjucks = require(require.resolve("nunjucks", {paths: [process.argv[1]]}));
const environment = new nunjucks.Environment([], {autoescape: false});
environment.addFilter("load", (text) => JSON.parse(text));
const {templates, variables} = JSON.parse(require("fs").readFileSync(0, "utf8"));
const render = (template) => {
  try { return environment.renderString(template, structuredClone(variables)); } catch { return null; }
};
console.log(JSON.stringify(templates.map(render)));
"""
VARIABLES = {
    "words": "it's a fine-day in\tthe <Old> TOWN & co/op \\ (x)",
    "lines": "one\n\n  two\n",
    "wide": "\U0001f600 \xdf \u0130 \u03a3\u03a3\xa0\x85",
    "one": "1",
    "padded": " 2.50 ",
    "no": "false",
    "blank": "",
    "n": 1,
    "half": 2.5,
    "small": 0.00001,
    "big": 1e20,
    "zero": 0,
    "yes": True,
    "off": False,
    "nothing": None,
    "empty": [],
    "mixed": [1, "b", None, True, [2, 3]],
    "names": ["b", "C", "a"],
    "pairs": [["a", 1], ["b", 2]],
    "turns": [{"role": "user", "content": 'Say "hi"'}, {"role": "assistant"}],
    "user": {"name": "Ann", "2": "two", "1": {"deep": []}, "length": {}},
    "data": '{"a": [1.0, null]}',
}
LITERALS = ["absent", "0", "3", "-1", "1.5", "'a'", '"1"', "''", "true", "none", "null", "['a', 1]"]
TERMS = [*VARIABLES, *LITERALS]
OPERATORS = ["==", "!=", "<", ">=", "in", "not in", "~", "+", "-", "*", "/", "%", "//", "**", "and", "or"]
ARGUMENTS = ["", "(2)", "(9)", "(0)", "(-1)", "('a')", "(', ', 'role')", "('a', 'b')", "('o', '$&', 1)"]
ARGUMENTS += ["(9, true)", "(9, false, '!')", "('z', true)"]
EXPECTED = {
    "{% if one == 1 and no %}a{% endif %}{{ padded == 2.5 }}": "atrue",
    "{% set c = 0 %}{% for x in names %}{% set c = c + 1 %}{% endfor %}{{ c }}": "3",
    "{% for k, v in turns[0] %}{{ k }}={{ v }};{% endfor %}": 'role=user;content=Say "hi";',
    "{{ words | truncate(9) }}": "it's a...",
    "{{ 'fine-day (x)' | title }}": "Fine-day (x)",
    "{{ lines | indent(2) }}": "one\n  \n    two\n  ",
    '{{ "a/b it\'s" | urlencode }}': "a%2Fb%20it's",
    "{{ '\"<\\\\' | escape }}": "&quot;&lt;&#92;",
    "{% if empty %}a{% endif %}{{ mixed }} {{ names | dump }} {{ names.length }}": (
        'a1,b,,true,2,3 ["b","C","a"] 3'
    ),
    "{{ nothing | default('a') }}{{ absent.deep | default('b') }} {n} ${n}": "b {n} ${n}",
}
STATEMENTS = [
    *EXPECTED,
    *("{{words}} {n} {{ lines }}}", "{{{ words }}}", "{{ one }}#}", "{{ one }}{", "#{{ one }}} {{ true }}"),
    "a \n {%- if n -%} \n b {%- else %}c{% endif -%} \n {{- n -}} \n d {#- e -#} f {# g #} h\n",
    "{% raw %} {{ a }} #} {% endraw %} {{ n }}",
    "{% raw %}{% raw %}a{% endraw %}b{% endraw %}",
    "{%- raw -%} a {%- endraw -%}",
    "{% if zero %}a{% elif blank %}b{% elif user %}c{% else %}d{% endif %}",
    "{% for x in names %}{% set y = (y or '') ~ x %}{{ y }}{% endfor %}{{ y }}{{ x }}",
    "{% for x in names %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}",
    "{% for x in names %}{% set x = 1 %}{{ x }}{% endfor %}",
    "{% for x in pairs %}{% set o = loop %}"
    "{% for y in x %}{{ o.index }}{{ loop | dump }}{% endfor %}{% endfor %}",
    "{% for x in mixed %}{% for y in x.z %}a{% else %}b{% endfor %}{% endfor %}",
    "{% for x in [1, 0] %}{% for y in (names if x) %}a{% else %}b{% endfor %}{% endfor %}",
    "{% for n in empty %}a{% else %}{{ n }}{% endfor %}",
    "{% set t %} a{{ n }} {% endset %}{{ t | trim }}{{ t | length }}",
    "{% for i in range(1, 7, 2) %}{{ i }}{% endfor %}{{ range(3) }}{{ range(3, 0, -1) }}{{ range(1, 3, 0) }}",
    *(f"{{% for x in {t} %}}{{{{ x }}}}{{{{ loop.last }}}}{{% else %}}-{{% endfor %}}" for t in TERMS),
    *(f"{{% for k, v in {t} %}}{{{{ k }}}}:{{{{ v }}}}{{{{ loop.revindex }}}}{{% endfor %}}" for t in TERMS),
    *("a #} b", "{{ True }}{{ None }}", "{{ 1e3 }}", "{{ 1_0 }}", "{{ 'a' 'b' }}", "{{ '\\x41\\u00e9' }}"),
    *("{{ pairs.0 }}", "{{ [1,] }}", "{%+ if n %}a{% endif %}", "{{ n }}\r\n", "{{ +one }}", "{{ (1, 2) }}"),
    *("{{ blank | e or 'a' }}", "{{ n | safe | dump }}", "{{ words[1:3] }}", "{{ --n }}", "{{ -n | abs }}"),
]


def expression(chance, depth):
    if not depth:
        return chance.choice(TERMS)
    one, other, third = (expression(chance, chance.randrange(depth)) for _ in range(3))
    shapes = [f"{one} {chance.choice(OPERATORS)} {other}"] * 5
    shapes += [f"not {one}", f"({one})", f"-{one}", f"{one} if {other} else {third}", f"{one} if {other}"]
    shapes += [f"{one} | {chance.choice([*FILTERS])}", f"{one} is {chance.choice(['', 'not '])}defined"]
    return chance.choice(shapes)


def templates():
    chance, keys = random.Random(0), ["0", "1", "9", "-1", "'1'", "'name'", "'length'", "'trim'", "'valueOf'"]
    expressions = [
        *(f"{a} {sign} {b}" for a, sign, b in product(TERMS, OPERATORS, TERMS) if chance.random() < 0.3),
        *(f"{a} | {name}{given}" for a, name, given in product(TERMS, [*FILTERS, "slice"], ARGUMENTS)),
        *(f"{a} is {name}" for a, name in product(TERMS, TESTS)),
        *(f"{a}[{key}]" for a, key in product(VARIABLES, keys)),
        *(expression(chance, 3) for _ in range(3000)),
    ]
    return [*STATEMENTS, *(f"{{{{ {each} }}}}" for each in expressions)]


def ours(template):
    """The many expressions are harmless, so they are spared the process that limits them."""
    try:
        return rendered(template, VARIABLES) if template in STATEMENTS else render(template, VARIABLES, 999)
    except InputError:
        return None


@pytest.mark.slow
@pytest.mark.skipif(not promptfoo_cli.program(), reason=promptfoo_cli.ABSENT)
def test_whatever_is_not_refused_comes_out_as_in_the_real_one():
    accepted = {template: text for template in templates() if (text := ours(template)) is not None}
    done = subprocess.run(
        [shutil.which("node"), "-e", REAL, Path(promptfoo_cli.program()).resolve().parent],
        input=json.dumps({"templates": list(accepted), "variables": VARIABLES}),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    both = zip(accepted.items(), json.loads(done.stdout), strict=True)
    assert [(template, text, real) for (template, text), real in both if text != real] == []
    assert len(accepted) > 5000
    assert all(any(f"| {name}" in template for template in accepted) for name in FILTERS)


@pytest.mark.parametrize("template", EXPECTED)
def test_it_is_rendered_as_nunjucks_does_and_not_as_jinja(template):
    assert rendered(template, VARIABLES) == EXPECTED[template]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ names | slice(2) }}", "the filter slice"),
        ("{{ not n == 2 }}", "without parentheses"),
        ("{{ words.toUpperCase() }}", "a call"),
        ("{{ range.constructor('return 1')() }}", "a call"),
        ("{{ user.constructor }}", "the member 'constructor'"),
        ("{{ env['HOME'] }}", "promptfoo's own env"),
        ("{% include 'other.txt' %}", "this include"),
        ("a\n{% macro m() %}{% endmacro %}", "line 2 .* this macro"),
    ],
)
def test_the_rest_is_refused_by_name(template, cause):
    with pytest.raises(InputError, match=cause):
        rendered(template, VARIABLES)


@pytest.mark.parametrize(
    "template",
    [
        "{{ lines | indent(2000000000) }}",
        "{{ range(2000000000) }}",
        "{% set s = 'ab' %}{% for i in range(40) %}{% set s = s ~ s %}{% endfor %}",
        "{% for i in range(9999) %}{% set s = range(99999) | sort %}{% endfor %}",
        "{% for i in range(9999) %}" * 3 + "{% endfor %}" * 3,
    ],
)
def test_a_template_that_asks_for_gigabytes_or_minutes_is_refused(template):
    with pytest.raises(InputError, match="limit"):
        rendered(template, VARIABLES)
