"""The search for a cue at rho 1, against brute force and against what a user would paste."""

import json

import brute
import pytest
import tiny
import torch
from searching import search

import tersest
from tersest.search.cues.attempts import Edit, applied


def generated(pair, prompt, tokens):
    model, tokenizer = pair
    inputs = tokenizer(prompt, return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
    return tokenizer.decode(written[0, inputs.input_ids.shape[1] :])


CONTEXT, TEXT = "It was late, and the keeper wrote:", "lamp lit at nine"


@pytest.fixture(scope="module")
def reciter():
    """It has learnt one text, after any ending of its context that has the colon."""
    tokenizer = tiny.any_text_tokenizer(template=None)
    model = tiny.network(vocab_size=len(tokenizer), initializer_range=0.05, max_position_embeddings=128)
    lines = [f"{CONTEXT[start:]} {TEXT}" for start in range(0, len(CONTEXT) - 4, 3)]
    ids = tokenizer(lines, padding=True, padding_side="right", return_tensors="pt").input_ids
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(60):
        model(ids, labels=ids.masked_fill(ids == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def test_edits_apply_to_the_places_of_the_original():
    assert applied((1, 2, 3, 4, 5), [Edit(0, 2), Edit(4, 4, (8, 9)), Edit(2, 3, (7,))]) == (7, 4, 8, 9, 5)


@pytest.mark.parametrize("rho", [None, 1, 0.01])
def test_a_context_is_cut_to_a_cue_that_works_when_pasted_at_any_rho(reciter, rho):
    rows = [{"text": TEXT, "before": CONTEXT}]
    (row,) = tersest.audit(
        rows,
        model=reciter[0],
        tokenizer=reciter[1],
        context_column="before",
        budget=1200,
        rho=rho,
        no_sweep=True,
    ).rows
    assert len(row.cue.token_ids) <= len(CONTEXT) / 4
    assert row.cue_ratio == len(TEXT) / len(row.cue.token_ids)
    assert generated(reciter, row.cue.prompt, len(TEXT) + 3).strip().startswith(TEXT)
    assert row.witness is None or row.witness.rho_needed < row.space.rho or rho == 1
    assert row.spent.model_tokens <= 1260
    assert tersest.verify(json.loads(row.to_json()), model=reciter).passed


def test_a_cue_is_found_blind_and_a_larger_budget_goes_on_from_it(reciter, tmp_path):
    options = {"model": reciter, "rho": 1, "no_sweep": True, "run": tmp_path}
    first, second = (tersest.find(TEXT, **options, budget=budget) for budget in (500, 2500))
    assert second.witness.strategy == "cues"
    assert second.upper < min(len(TEXT), first.upper or len(TEXT))
    assert generated(reciter, second.witness.prompt, len(TEXT) + 3).strip().startswith(TEXT)


@pytest.mark.parametrize("match", ["prefix", "exact"])
def test_the_optimiser_claims_only_what_is_true_and_ends_no_longer_than_a_hint_that_works(match):
    """How often it finds the shortest prompt unaided is measured by benchmarks/cue_optimality.py."""
    world = brute.world(chat=False)
    texts = world.whole_texts() if match == "exact" else world.texts()[::6]
    reachable = [text for text in texts if world.witnesses(brute.matcher(match, text), 1)]
    assert len(reachable) >= 8
    for text in reachable:
        accepts, options = brute.matcher(match, text), {"match": match, "rho": 1, "no_sweep": True}
        brute.assert_true(search(world, text, **options, budget=350), world, accepts)
        hint = world.witnesses(accepts, 1)[-1]
        helped = search(world, text, **options, budget=150, hint=hint.text)
        brute.assert_true(helped, world, accepts)
        assert helped.upper <= len(hint.ids)


def test_a_chat_models_cue_may_be_shorter_than_its_plausible_witness():
    world = brute.world()
    rows = tersest.audit(["a", "b"], **world.options, rho=0.5, budget=2500, no_sweep=True, max_length=3).rows
    for row in rows:
        cues = world.witnesses(brute.matcher("prefix", row.target.text), 1)
        assert row.cue is None or row.cue.prompt in [run.text for run in cues]
    assert any(row.cue and (row.upper is None or len(row.cue.token_ids) < row.upper) for row in rows)
