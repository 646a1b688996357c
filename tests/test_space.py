"""Frames, the nucleus and the enumeration."""

import itertools
import json
import math

import brute
import numpy as np
import pytest
import tiny
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tersest
from tersest.models.reductions import ratings
from tersest.options.models import SpaceOptions
from tersest.prompts import enumeration, nucleus
from tersest.session.spaces import open_space

logit_rows = st.lists(st.integers(-40, 40), min_size=2, max_size=12).map(lambda row: np.float32(row) / 8)


def space_of(tokenizer=None, **options):
    options = {"model": tiny.network(), "tokenizer": tokenizer or tiny.byte_tokenizer(), **options}
    return open_space(SpaceOptions.parse(**options))[1]


def needs(logits, temperature):
    masses, order = np.exp(np.float64(logits) / temperature), np.argsort(-logits, kind="stable")
    return ((np.cumsum(masses[order]) - masses[order]) / masses.sum())[np.argsort(order)]


def test_need_is_the_mass_ranked_before_with_ties_by_id():
    logits = np.log(np.float32([0.25, 0.5, 0.25]))
    rated = ratings([0, 1, 2], 1.0)(torch.tensor(logits).repeat(3, 1), 0)
    np.testing.assert_allclose(rated, [(0.5, 2), (0, 1), (0.75, 2)], atol=1e-6)


@settings(max_examples=200)
@given(logit_rows, st.floats(0.01, 1), st.sampled_from([0.3, 1, 3]), st.integers(0, 99))
def test_floors_hold_for_any_drift_within_the_tolerance(logits, rho, temperature, seed):
    reduce = nucleus.members([99], rho, temperature, 0.3, np.ones(len(logits), dtype=bool))
    (found,) = reduce(torch.tensor(logits[None]), 0)
    floors = dict(zip(found.ids.tolist(), found.floors, strict=True))
    drifted = logits + np.random.default_rng(seed).uniform(-0.149, 0.149, len(logits))
    for token, need in enumerate(needs(drifted, temperature)):
        assert need >= floors.get(token, rho) - 1e-9


@settings(max_examples=200)
@given(logit_rows, st.floats(0.01, 1), st.sampled_from([0.3, 1, 3]), st.integers(1, 12))
def test_every_reduction_finds_the_same_nucleus(logits, rho, temperature, count):
    true, row = needs(logits, temperature), torch.tensor(logits)
    assume(rho == 1 or abs(true - rho).min() > 1e-6)
    expected = sorted(np.flatnonzero((true < rho) | (rho == 1)), key=true.__getitem__)
    rated = ratings(range(len(row)), temperature)(row.repeat(len(row), 1), 0)
    np.testing.assert_allclose([rating.need for rating in rated], true, atol=1e-6)
    assert set(np.flatnonzero(nucleus.inside(row, rho, temperature))) == set(expected)
    (found,) = nucleus.members([count], rho, temperature, 0, np.ones(len(row), dtype=bool))(row[None], 0)
    inside = [token for token in found.ids if token in expected]
    assert inside == expected[: len(inside)] and len(inside) >= min(count, len(expected))
    np.testing.assert_allclose(found.needs, true[found.ids], atol=1e-9)


@pytest.mark.parametrize(
    "template",
    [
        None,
        tiny.TEMPLATE,
        "<s>b\n{{ messages[0].content | trim }}</s><s>a\n",
        "<s>c {{ messages[0].content }} c",
        "<s>{{ messages[0].content | replace('\\n\\n', '\\n') }}</s>",
    ],
)
@pytest.mark.parametrize("kind", [tiny.byte_tokenizer, tiny.piece_tokenizer])
@pytest.mark.parametrize("given", [None, "ca"])
def test_pasting_in_batches_agrees_with_the_template_and_seldom_renders_it(
    template, kind, given, monkeypatch
):
    frame = space_of(kind(template), given=given).frame
    prompts = [ids for length in range(4) for ids in itertools.product(range(3, 13), repeat=length)]
    expected = [frame.text(prompt) is not None for prompt in prompts]
    renders, render = [], frame._render
    monkeypatch.setattr(frame, "_render", lambda text: renders.append(text) or render(text))
    assert frame.pasteable(prompts) == expected
    assert 0 < sum(expected) < len(prompts)
    assert (len(renders) < 150) == ("replace('\\n" not in (template or ""))


@pytest.mark.parametrize("rho", [0.6, 0.95, 1.0])
@pytest.mark.parametrize("cramped", [False, True])
def test_enumeration_gives_each_plausible_list_once_in_order(rho, cramped, monkeypatch):
    if cramped:
        monkeypatch.setattr(enumeration, "_FIRST_WINDOW", 1)
        monkeypatch.setattr(enumeration, "_KEPT_LISTS", 2)
    lists = enumeration.Enumeration(space_of(rho=rho).children)
    for length in range(brute.MAX_LENGTH + 1):
        entries, frontier = [], lists.frontier
        while entry := lists.pop():
            assert entry.need >= frontier
            assert entry.floor >= frontier - 1e-5  # a refilled window is computed in another batch
            entries.append(entry)
            frontier = lists.frontier
        expected = [
            ids for ids, need, _ in brute.world().lists if len(ids) == length and (need < rho or rho == 1)
        ]
        assert sorted(entry.tokens for entry in entries if entry.need < rho or rho == 1) == sorted(expected)
        assert lists.frontier == math.inf
        lists.advance()


def test_default_rho_and_match_depend_on_the_template():
    chat, base = (tersest.find("ab", **brute.world(chat=chat).options, budget=1) for chat in (True, False))
    assert (chat.space.rho, chat.target.kind) == (0.9999, "exact")
    assert (base.space.rho, base.target.kind) == (0.99, "prefix")
    assert (base.space.prefix_ids, base.space.suffix_ids) == ([], [])


def test_the_templates_last_space_belongs_to_the_first_token():
    tokenizer = tiny.piece_tokenizer()
    frame = space_of(tokenizer).frame
    prompt = tuple(tokenizer.convert_tokens_to_ids(["▁a", "b"]))
    assert tokenizer.convert_ids_to_tokens(frame.prefix) == ["<s>", "c"]
    assert (frame.tokens("ab"), frame.text(prompt)) == (prompt, "ab")
    assert frame.text(prompt[1:]) is None
    assert frame.context(()) == tuple(tokenizer.encode("<s>c  c</s>"))
    assert frame.vocabulary.show(frame.tokens("aé\n")) == " aé\n"


def test_system_and_messages_make_the_frame():
    tokenizer = tiny.byte_tokenizer()
    assert tokenizer.decode(space_of(system="cab").frame.prefix) == "<s>c\ncab</s><s>b\n"
    turns = [
        {"role": "system", "content": "{prompt}"},
        {"role": "user", "content": "ba"},
    ]
    with pytest.raises(tersest.InputError, match="character 1"):  # the tiny tokenizer has no z
        space_of(system="z")
    frame = space_of(messages=turns).frame
    assert [tokenizer.decode(ids) for ids in (frame.prefix, frame.suffix)] == [
        "<s>c\n",
        "</s><s>b\nba</s><s>a\n",
    ]


def test_a_last_assistant_turn_is_continued():
    turns = [{"role": "user", "content": "{prompt}"}, {"role": "assistant", "content": "ba"}]
    assert tiny.byte_tokenizer().decode(space_of(messages=turns).frame.suffix) == "</s><s>a\nba"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("wrap", [lambda turns: turns, lambda turns: {"Messages": turns}])
def test_a_messages_file_reads_the_same_however_it_was_saved(tmp_path, encoding, wrap):
    text = json.dumps(wrap([{"Role": "User", "Content": "cabé\n{prompt}"}]), ensure_ascii=False, indent=1)
    (tmp_path / "chat.json").write_text(text, encoding=encoding, newline="\r\n")
    assert (
        tiny.byte_tokenizer().decode(space_of(messages=tmp_path / "chat.json").frame.prefix) == "<s>b\ncabé\n"
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"messages": [{"role": "user", "content": "a"}]}, "exactly once"),
        ({"messages": [{"role": "user", "content": "{prompt} {prompt}"}]}, "exactly once"),
        ({"messages": [{"role": "user"}]}, "content"),
        ({"tokenizer": tiny.byte_tokenizer("{{ messages[0].content * 2 }}")}, "cannot be told"),
        ({"messages": "absent.json"}, "Cannot read"),
        ({"system": "a", "messages": []}, "conflict"),
        ({"system": "a " * 100}, "past the model's context"),
        ({"system": "a", "tokenizer": tiny.byte_tokenizer(None)}, "no chat template"),
        ({"tokenizer": tiny.byte_tokenizer("{{ raise_exception('no users') }}")}, "no users"),
    ],
)
def test_a_bad_conversation_names_its_fault(options, cause):
    with pytest.raises(tersest.InputError, match=cause):
        space_of(**options)
