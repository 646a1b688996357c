"""The automata against their definitions, however the output is cut into tokens."""

from itertools import pairwise
from types import SimpleNamespace

import brute
from hypothesis import given, settings
from hypothesis import strategies as st

from tersest.targets.base import Verdict
from tersest.targets.text import TEXT_TARGETS

texts = st.text("ab \né", max_size=5)


def verdict_of(target, data, cuts, stopped):
    state, edges = target.start(), [0, *sorted(cuts), len(data) + 9]
    for start, end in pairwise(edges):
        state = target.step(state, data[start:end])
        if isinstance(state, Verdict):
            return state
    return target.finish(state, stopped)


@settings(max_examples=600)
@given(
    st.sampled_from(sorted(TEXT_TARGETS)),
    texts.filter(str.strip),
    st.tuples(texts, st.booleans(), texts),
    st.lists(st.integers(0, 9), max_size=5),
    st.booleans(),
    st.booleans(),
)
def test_text_targets_equal_their_definitions(kind, text, parts, cuts, stopped, keep_whitespace):
    output = (parts[0] + text * parts[1] + parts[2]).encode()
    accepted = brute.matcher(kind, text, keep_whitespace)(SimpleNamespace(output=output, stopped=stopped))
    verdict = verdict_of(TEXT_TARGETS[kind](text, keep_whitespace), output, cuts, stopped)
    assert verdict is (Verdict.ACCEPT if accepted else Verdict.REJECT)


def test_anchored_targets_reject_at_the_first_wrong_byte():
    for kind in ("exact", "prefix"):
        target = TEXT_TARGETS[kind]("abc")
        assert target.step(target.step(target.start(), b" a"), b"c") is Verdict.REJECT
