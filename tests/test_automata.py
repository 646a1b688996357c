"""Early verdicts of the edit, pattern and schema targets agree with the verdict on the whole output."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from tersest.targets.base import Verdict
from tersest.targets.isolated import CheckTimeout
from tersest.targets.judge import YesOrNo
from tersest.targets.near import EditDistance
from tersest.targets.pattern import Pattern, PatternTree
from tersest.targets.schema import Schema, begins_json

texts = st.text("ab \né", max_size=7)


def follow(target, output, stopped=True):
    """The verdict, and how many bytes it took."""
    state, data = target.start(), output.encode()
    for count, byte in enumerate(data, 1):
        state = target.step(state, bytes([byte]))
        if isinstance(state, Verdict):
            return state, count
    return target.finish(state, stopped), None


@settings(max_examples=500)
@given(texts.filter(str.strip), texts, st.integers(0, 3), st.booleans(), st.booleans())
def test_edit_equals_its_definition(text, output, edits, stopped, keep):
    pair = (output, text) if keep else (output.strip(), text.strip())
    accepted = stopped and Levenshtein.distance(*pair) <= edits
    assert (follow(EditDistance(text, edits, keep), output, stopped)[0] is Verdict.ACCEPT) == accepted


@settings(max_examples=300)
@given(st.text("abc", min_size=1, max_size=6), st.text("abc", max_size=9), st.integers(0, 3))
def test_edit_rejects_as_soon_as_no_continuation_is_close_enough(text, output, edits):
    def hopeless(begun):
        return all(Levenshtein.distance(begun + text[end:], text) > edits for end in range(len(text) + 1))

    first = next((count for count in range(1, len(output) + 1) if hopeless(output[:count])), None)
    assert follow(EditDistance(text, edits), output)[1] == first


atoms = st.sampled_from(
    ["a", "b", ".", r"\s", "[^a]", "é", "^", "$", r"\b", r"\Z", "(?=a)", "(?!b)", "(?<=a)"]
)
patterns = st.recursive(
    atoms,
    lambda inner: (
        st.tuples(inner, inner).map("".join)
        | st.tuples(inner, inner).map("(?:{0[0]}|{0[1]})".format)
        | st.tuples(
            st.sampled_from(["(?:", "(?>", "(?i:", "(?m:", "(?s:"]),
            inner,
            st.sampled_from(["", "*", "+?", "{2}", "?"]),
        ).map("{0[0]}{0[1]}){0[2]}".format)
    ),
    max_leaves=6,
)


@settings(max_examples=1500)
@given(st.sampled_from(["", "^"]), patterns, st.text("abA \né", max_size=6))
def test_what_the_tree_foresees_holds_for_every_continuation(start, pattern, output):
    tree, matches = PatternTree(start + pattern), re.search(start + pattern, output)
    for begun in (output[:end] for end in range(len(output) + 1)):
        assert tree.viable(begun) or not matches
        early = re.search(start + pattern, begun)
        if tree.monotone and early and early.end() + 2 * tree.peeks <= len(begun):
            assert matches


@pytest.mark.parametrize(
    ("pattern", "output", "expected"),
    [
        ("b+a", "aabab", (Verdict.ACCEPT, 4)),
        ("^(yes|no)$", "nope", (Verdict.REJECT, 3)),
        ("^(yes|no)$", " no\n", (Verdict.ACCEPT, None)),
        (r"\bcat\b", "catalog", (Verdict.REJECT, None)),
        ("a(?!b)", "ab", (Verdict.REJECT, None)),
        (r"^(a|b)\1", "bb", (Verdict.ACCEPT, 2)),
    ],
)
def test_a_pattern_matches_anywhere_and_exits_early_where_it_can(pattern, output, expected):
    assert follow(Pattern(pattern, CheckTimeout()), output) == expected


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300)
@given(values, st.booleans(), st.sampled_from([None, 1]))
def test_every_beginning_of_json_is_viable(value, ascii_only, indent):
    text = json.dumps(value, ensure_ascii=ascii_only, indent=indent)
    assert all(begins_json(text[:end]) for end in range(len(text) + 1))


@pytest.mark.parametrize(
    "text", ["Sure", "{1", "[1,]", '{"a" 1', "{}{", "01", "[1}", "NaN", "1.e", '"\n', "1,", "```"]
)
def test_what_cannot_become_json_is_not_viable(text):
    assert not begins_json(text)


def test_a_schema_rejects_early_and_validates_at_the_end():
    target = Schema({"type": "object", "required": ["a"]}, CheckTimeout())
    assert [
        follow(target, output) for output in ("[1]", '{"a": 1} and', '{"b": 1}', '{"a": 1', ' {"a": 1}\n')
    ] == [
        (Verdict.REJECT, 1),
        (Verdict.REJECT, 10),
        (Verdict.REJECT, None),
        (Verdict.REJECT, None),
        (Verdict.ACCEPT, None),
    ]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Yes", "accept"),
        ("**No**, it is not", "reject"),
        (" Answer: yes.", "accept"),
        ("Note that", "undecided"),
        ("No-one knows", "undecided"),
        ("I would say yes", "undecided"),
        ("", "undecided"),
    ],
)
def test_a_judges_reply_must_open_with_yes_or_no(reply, verdict):
    assert follow(YesOrNo(), reply)[0].value == verdict
