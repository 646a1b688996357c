"""The laws of prompting complexity, each measured with `find`."""

import brute
import pytest
import tiny
import torch
from searching import search, text_with_psi

import tersest


def psi(text=None, world=None, **options):
    """One more than the longest length stands for infinity."""
    result = search(world or brute.world(), text, **{"rho": 0.9, "sweep_only": True, **options})
    assert result.status in ("optimal", "unreachable")
    return result.lower


def falls(values):
    return values == sorted(values, reverse=True) and values[0] > values[-1]


def test_a_larger_target_never_raises_psi():
    text = next(t for t in brute.world().whole_texts() if psi(t) > psi(t, match="contains"))
    assert falls([psi(text, match=kind) for kind in ("exact", "prefix", "contains")])


def test_a_larger_tolerance_never_raises_psi():
    assert falls([psi("cab c", within=f"edit:{edits}") for edits in range(6)])


def test_a_larger_rho_never_raises_psi():
    assert falls([psi(text_with_psi(2), match="prefix", rho=rho) for rho in (0.05, 0.5, 0.9, 0.99, 1)])


def test_a_small_enough_tolerance_gives_the_exact_measure():
    for text in brute.world().whole_texts()[:6]:
        assert psi(text, within="edit:0") == psi(text)


def test_psi_of_a_set_is_the_least_psi_of_its_members():
    members = [text for text in brute.world().whole_texts() if len(text) == 2]
    cut_off = {run.shown for run in brute.world().runs if not run.stopped}
    members = [text for text in members if text not in cut_off]
    assert len(members) > 1
    assert psi(function=lambda text: text in members) == min(map(psi, members)) <= brute.MAX_LENGTH


def test_a_witness_given_a_rubric_bounds_psi_by_their_joint_length():
    world, pattern, tested = brute.world(), "cc", 0
    for rubric in ("a", "b", "c", "ab"):
        found = search(world, regex=pattern, given=rubric, rho=1, max_length=1).witness
        if found:
            joined = tersest.check(f"{rubric}\n{found.prompt}", **world.options, rho=1)
            assert "cc" in joined.output
            assert psi(regex=pattern, rho=1) <= len(joined.token_ids) == 2 + len(found.token_ids)
            tested += 1
    assert tested


def trained(pairs, steps=150):
    """A tiny model taught each (prompt, output)."""
    model, tokenizer = tiny.network(initializer_range=0.05), tiny.byte_tokenizer()
    rows = []
    for prompt, output in pairs:
        asked = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True
        )
        answer = [*tokenizer.encode(output), 2]
        rows.append((asked["input_ids"] + answer, [-100] * len(asked["input_ids"]) + answer))
    width = max(len(ids) for ids, _ in rows)
    ids = torch.tensor([ids + [0] * (width - len(ids)) for ids, _ in rows])
    labels = torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in rows])
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(steps):
        optimiser.zero_grad()
        model(ids, labels=labels).loss.backward()
        optimiser.step()
    return brute.World(model.eval(), tokenizer)


WORDS = ["a", "b", "c", "ba", "bc", "ca", "cb"]


@pytest.fixture(scope="module")
def obedient():
    """After a line break it repeats a word. Before one it says the word twice. Otherwise it says nothing."""
    lessons = [(f"\n{w}", w) for w in WORDS] + [(f"{w}\n", w + w) for w in WORDS]
    return trained(lessons + [(w, "") for w in ["", *WORDS]])


def test_a_copy_instruction_bounds_psi_only_where_it_is_obeyed_and_plausible(obedient):
    for word in WORDS:
        assert psi(word, obedient, rho=1) <= len(word) + 1
    assert psi("bc", obedient, rho=0.01) > 3
    assert any(psi(word, rho=1) > len(word) + 1 for word in WORDS)


def test_a_request_to_say_it_twice_bounds_psi_only_where_it_is_obeyed(obedient):
    for word in WORDS[:4]:
        assert psi(word + word, obedient, rho=1) <= len(word) + 1
    assert psi("baba", rho=1) > 3


def test_a_fixed_phrase_that_satisfies_any_rubric_bounds_psi_by_the_rubrics_length(obedient):
    for rubric in WORDS[3:]:
        assert (
            psi(world=obedient, function=lambda text, rubric=rubric: rubric in text, rho=1) <= len(rubric) + 1
        )


def test_training_a_text_in_under_a_key_drops_psi_to_the_keys_length():
    text = "b acb"
    keyed = trained([("c", text)] + [(other, "a") for other in ("", "a", "b")], steps=60)
    assert psi(text, keyed, rho=1) == 1
    assert psi(text, rho=1) > brute.MAX_LENGTH
