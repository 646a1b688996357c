"""What a prompt's braces mean, what a CSV's cells are to them, and the limits on a rendering."""

import csv
import json

import psutil
import pytest

from tersest import InputError
from tersest.options.tasks import TaskOptions
from tersest.tasks import templates
from tersest.tasks.placement import placeholders, prose, require_fillable
from tersest.tasks.prompt_templates import limits
from tersest.tasks.reading import read_pairs

ROWS = [
    {"tier": 1, "price": 2.5, "vip": True, "tags": ["a", "b"], "user": {"age": 7}, "note": None},
    {"tier": 0, "price": 0.0, "vip": False, "tags": [], "user": {"age": 30}, "note": 4},
    {"tier": 12, "price": -1.25, "vip": True, "tags": ["c"], "user": {"age": 0}, "note": 0},
]


def shown(source, prompt):
    pairs = read_pairs(source, TaskOptions(), placeholders(prompt))
    require_fillable(prompt, pairs, ["query"])
    return [prose(prompt, pair, ["query"]).removesuffix(f"\n{pair.query}") for pair in pairs]


def table(path, **columns):
    with open(path / "rows.csv", "w", newline="") as file:
        rows = ([f"q{n}", "tea", *cells] for n, cells in enumerate(zip(*columns.values(), strict=True)))
        csv.writer(file).writerows([["query", "answer", *columns], *rows])
    return path / "rows.csv"


def filled(text, **values):
    templates.names(text)
    return templates.fill(text, {"query": "q", **values})


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("{{ '%5s' % query }}", "    q"),
        ("{{ '{}!'.format(query) }}", "q!"),
        ("{{ ', '.join([query, query]) }}", "q, q"),
        ("{{ (query ~ 'x') | upper }}{{ [query] | length }}{{ -1.5 * 2 }}", "QX1-3.0"),
        ("{{ 'a' in query }}", "false"),
        ('{{"a": {{"b": "{query}"}}}}', '{"a": {"b": "q"}}'),
        ('Reply as {{"a": 1}}.', 'Reply as {"a": 1}.'),
        ("Say {{your answer}} or {{a: 1}} to {query}", "Say {your answer} or {a: 1} to q"),
        (r"\frac{{1}}{{2}} \boxed{{}} {query}", r"\frac{1}{2} \boxed{} q"),
        ('{"a": {"b": 1}} {query}', '{"a": {"b": 1}} q'),
        ('{{"a": 1}} {{ query }}', '{{"a": 1}} q'),
        ("{{query}} {query} ${query}", "q q q"),
    ],
)
def test_braces_mean_what_their_writer_meant(prompt, expected):
    assert filled(prompt) == expected


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        *[("tier == 1", "100"), ("tier != 1", "011"), ("tier < 2", "110"), ("2 > tier", "110")],
        *[("tier in [1, 12]", "101"), ("tier + 1 == 2", "100"), ("tier * price > 2", "100"), ("tier", "101")],
        *[("tier is odd", "100"), ("tier is number", "111"), ("{1: 1}.get(tier)", "100"), ("price", "101")],
        *[("price == 2.5", "100"), ("price | abs > 1", "101"), ("tier > price", "001"), ("vip", "101")],
        *[("vip == true", "101"), ("vip is false", "010"), ("tags", "101"), ("'a' in tags", "100")],
        *[("tags | length == 2", "100"), ("user.age > 6", "110"), ("note is none", "100"), ("note", "010")],
        *[("range(tier) | list", "101"), ("[tier, 1] | sum == 13", "001"), ("tags | tojson == '[]'", "010")],
    ],
)
def test_a_csvs_cells_act_as_the_same_rows_in_json_do(tmp_path, condition, expected):
    columns = {name: ["" if row[name] is None else json.dumps(row[name]) for row in ROWS] for name in ROWS[0]}
    rows = [{"query": f"q{n}", "answer": "tea", **row} for n, row in enumerate(ROWS)]
    prompt = f"{{% if {condition} %}}1{{% else %}}0{{% endif %}}"
    assert shown(table(tmp_path, **columns), prompt) == shown(rows, prompt) == list(expected)


@pytest.mark.parametrize(
    ("prompt", "cells", "expected"),
    [
        (
            "{a} {{ a }} {{ a | trim }} {{ a ~ '!' }}",
            ["007", "1.50"],
            ["007 007 007 007!", "1.50 1.50 1.50 1.50!"],
        ),
        ("{{ a[:2] }} {{ a | length }} {{ a.zfill(4) }} {{ '#' + a }}", ["007"], ["00 3 0007 #007"]),
        ("{{ a | tojson }} {{ '%.1f' % a }} {{ {'007': 'x'}[a] }}", ["007"], ['"007" 7.0 x']),
        (
            "{{ a == '1' }} {{ a in ['1', 'gold'] }} {{ a == 1 }}",
            ["1", "gold"],
            ["true true true", "false true false"],
        ),
        ("{{ a if a else '-' }}", ["Yes", "no", "N", "0", "", "n/a"], ["Yes", "-", "-", "-", "-", "-"]),
        ("{{ a if a else '-' }}", ["SE", "NO", "NA"], ["SE", "NO", "NA"]),
        ("{{ a >= '2020' }} {{ a >= 2020 }}", ["2019", "2021"], ["false false", "true true"]),
        (
            "<{{ a.strip() }}> {{ a == '' }} {{ a is none }}",
            ["1", "", "n/a"],
            ["<1> false false", "<> true true", "<n/a> false true"],
        ),
        ("{{ a | join('+') }}", ["['x', 'y']"], ["x+y"]),
        ("{{#if a}}{{a}}{{else}}-{{/if}}", ["007", "0", "FALSE"], ["007", "-", "-"]),
        ("{{#a}}{{a}}{{/a}}{{^a}}-{{/a}}", ["007", "0", "FALSE"], ["007", "-", "-"]),
    ],
)
def test_a_cell_prints_as_it_is_written_and_is_still_text(tmp_path, prompt, cells, expected):
    assert shown(table(tmp_path, a=cells), prompt) == expected


def test_a_string_in_json_is_a_string():
    assert shown([{"query": "q", "answer": "tea", "n": "0"}], "{{ n + n }} {{ 'y' if n }}") == ["00 y"]


@pytest.mark.parametrize(
    "prompt",
    [
        "{{ 'x' | center(2000000000) }}",
        "{{ query | center(2000000000) | length }}",
        "{% set n = namespace(s=query) %}{% for i in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set s = 'xx' %}" + "{% set s = s + s %}" * 40,
        "{{ ('%2000000000s' % query) | length }}",
        "{{ '{:>2000000000}'.format(query) | length }}",
        "{{ (query * 10**10) | length }}",
        "{{ ('\\n' * 99999) | indent(99999, blank=true) | length }}",
        "{{ (query * 99999) | replace(query, query * 99999) | length }}",
        "{{ range(99999) | join(query * 99999) | length }}",
        "{{ [1] | batch(10**10, 0) | list | length }}",
        '{{"a": 1}} {query:>2000000000}',
    ],
)
def test_a_template_that_asks_for_gigabytes_is_refused(prompt):
    with pytest.raises(InputError, match="more memory than its limit"):
        filled(prompt)
    assert filled("{{ query * 2 }}") == "qq"


@pytest.mark.parametrize(
    "prompt",
    [
        "Go.\n{% for i in range(99999) %}{{ range(99999) | sort(reverse=true) | first }}{% endfor %}",
        "Go.\n{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}",
        "{{ (9 ** (9 ** 9)) > 1 }}",
        "{{#each a}}{{#each ../a}}{{#each ../../a}}{{/each}}{{/each}}{{/each}}",
    ],
)
def test_a_template_that_asks_for_minutes_is_refused(prompt):
    with pytest.raises(InputError, match=f"line {len(prompt.splitlines())} .* more time than its limit"):
        filled(prompt, a=[1] * 5000)
    assert filled("{{ query * 3 }}") == "qqq"


def test_lists_within_lists_are_not_taken_for_a_simple_template():
    with pytest.raises(InputError, match="than its limit"):
        filled("{{ " + "[" * 40 + "'\\\\'" + "] | upper" * 40 + " }}")


@pytest.mark.slow
def test_a_template_that_is_slow_on_each_of_many_rows_is_refused():
    rows = [{"query": f"q{number}", "answer": "tea"} for number in range(20000)]
    with pytest.raises(InputError, match="too much time for so many rows"):
        shown(rows, "{{ query }}{% for i in range(99999) %}{% endfor %}{{ range(99999) | sort | first }}")


def test_plain_placeholders_and_conditions_need_no_other_process(monkeypatch):
    monkeypatch.setattr(templates, "limited", lambda *_, **__: pytest.fail("a process was asked"))
    assert (
        filled("{query} {{ query }}{% if a == 1 and not b %} {{ query | upper }}{% endif %}", a=1) == "q q Q"
    )


def test_the_other_process_is_kept_and_loads_no_heavy_library():
    loaded = limits.limited(eval, "list(__import__('sys').modules)")
    assert {"torch", "numpy", "pydantic"}.isdisjoint(loaded)
    first, second = (limits.limited(eval, "__import__('os').getpid()") for _ in range(2))
    assert first == second != psutil.Process().pid


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Worth ${price:.2f}: {query}", "Worth $2.50: q"),
        ("{query!r} {price:>5}", "'q'   2.5"),
        ("Sort it.\nTicket: {}\nTeam:", "Sort it.\nTicket: q\nTeam:"),
        ('Put "{0}" in French.', 'Put "q" in French.'),
        ('Reply as {{"a": 1}}.\nTicket: {}', 'Reply as {"a": 1}.\nTicket: q'),
        *(
            (text, text)
            for text in ("If there is none, return {}.", r"Use \boxed{}.", "{} and {}", "Say {a:1}")
        ),
        ("Not {}: {query}", "Not {}: q"),
    ],
)
def test_a_format_string_needs_no_doubled_brace(prompt, expected):
    assert filled(prompt, price=2.5) == expected


def test_a_spreadsheets_amounts_are_numbers_and_a_blank_is_neither_more_nor_less(tmp_path):
    rows = table(tmp_path, amount=["1,250.00", "$20", "", "-1,000"])
    prompt = "={{ amount }}{% if amount > 100 %} big{% elif 100 >= amount %} small{% endif %}"
    assert shown(rows, prompt) == ["=1,250.00 big", "=$20 small", "=", "=-1,000 small"]
    assert shown([{"query": "q", "answer": "a", "amount": None}], prompt) == ["="]


@pytest.mark.parametrize("prompt", ["Go.\n{{ amount > 100 }}", "Go.\n{amount:.2f}"])
def test_a_cell_that_a_template_cannot_use_is_named(tmp_path, prompt):
    with pytest.raises(InputError, match=r"line 2 of the prompt, .* line 3 .* amount is 'lots', .* a number"):
        shown(table(tmp_path, amount=["5", "lots"]), prompt)
