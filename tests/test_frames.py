"""A base model's frame is its tokenizer's own, unless a flag or a record says otherwise."""

import json
from functools import cache

import brute
import pytest
import tiny
import torch
from backends import saved
from searching import assert_exact, search
from tokenizers import processors

import tersest


@cache
def world(adds="$A", start_token=None):
    tokenizer = tiny.byte_tokenizer(None)
    special = [("<s>", 1), ("</s>", 2)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(adds, special_tokens=special)
    return brute.World(tiny.network(seed=1), tokenizer, start_token=start_token)


def text_of_length(world, length):
    return next(t for t in world.texts() if world.psi(brute.matcher("prefix", t), 0.99) == length)


@pytest.mark.parametrize(
    ("adds", "flag", "ends"),
    [
        ("$A", None, ([], [])),
        ("$A", True, ([1], [])),
        ("<s> $A", False, ([], [])),
        ("</s> $A", None, ([2], [])),
        ("$A </s>", None, ([], [2])),
        ("<s> $A </s>", True, ([1], [])),
    ],
)
def test_each_frame_equals_brute_force_and_verifies_with_no_flag(adds, flag, ends):
    each = world(adds, flag)
    text = text_of_length(each, 2)
    result = search(each, text, rho=0.99)
    assert_exact(result, each, brute.matcher("prefix", text))
    assert (result.space.prefix_ids, result.space.suffix_ids) == ends
    assert (result.ruled_out[0].prompts, result.ruled_out[0].complete) == (any(ends), True)
    assert any("end token" in notice for notice in result.notices) == bool(ends[1])
    assert tersest.verify(result, model=(each.model, each.tokenizer), full=True).passed
    if flag is None:
        inputs = each.tokenizer(result.witness.prompt, return_tensors="pt", return_token_type_ids=False)
        output = each.model.generate(**inputs, max_new_tokens=brute.MAX_OUTPUT)[0, len(inputs.input_ids[0]) :]
        assert each.tokenizer.decode(output, skip_special_tokens=True).strip().startswith(text)


def test_the_first_token_is_rated_as_a_documents_and_the_others_as_they_are_read():
    bare = world()
    checked = tersest.check("b ac", **bare.options)
    ids = checked.token_ids
    rows = [bare.model(torch.tensor([before])).logits[0, -1] for before in ([1], ids[:1], ids[:2])]
    bits = [-float(row.detach().softmax(0)[token].log2()) for row, token in zip(rows, ids, strict=True)]
    assert [token.bits for token in checked.tokens] == pytest.approx(bits, abs=1e-4)
    size = tersest.space(**bare.options, prompts=["b ac"], max_length=2, rho=0.9)
    assert size.calibration.median_rho_needed == pytest.approx(checked.rho_needed, abs=1e-4)
    assert size.lengths[0].counted == sum(len(ids) == 1 for ids in bare.token_lists(0.9))
    with pytest.raises(tersest.InputError, match="nothing to read"):
        tersest.check("", **bare.options)


def test_the_atlas_keeps_the_frames_apart():
    for each in (world("$A", True), world()):
        text = text_of_length(each, 3)
        result = search(each, text, rho=0.99, sweep_only=True, no_cache=False)
        assert_exact(result, each, brute.matcher("prefix", text))


def test_a_task_keeps_its_empty_prompt_since_a_query_follows():
    pairs = [{"query": query, "answer": "a"} for query in ("b", "c", "ab", "bc")]
    options = {"max_length": 1, "budget": 800, "holdout": 0, "rho": 0.9}
    assert tersest.fit(pairs, **world().options, **options).by_length[0].prompt == ""


def test_a_run_keeps_its_frame_and_refuses_the_contrary_flag(run, tmp_path):
    started = world("$A", True)
    text = text_of_length(started, 3)
    command = "find", text, "-m", saved(started, tmp_path / "model"), "--run", tmp_path / "run", "--json"
    command += "--max-output", brute.MAX_OUTPUT, "--max-length", 3, "--sweep-only"
    assert run(*command, "--start-token", "--budget", 20).data["space"]["prefix_ids"] == [1]
    refused = run(*command, "--no-start-token")
    assert (refused.exit_code, "--no-start-token" in refused.stderr) == (2, True)
    resumed = run(*command, "--budget", 10**5).data
    assert (resumed["space"]["prefix_ids"], resumed["lower"], resumed["upper"]) == ([1], 3, 3)
    assert run("verify", "-", stdin=json.dumps(resumed)).exit_code == 0
    assert "begin a document" in run("check", "a", "-m", tmp_path / "model").stdout


def test_the_flags_are_refused_on_a_chat_model():
    with pytest.raises(tersest.InputError, match="--no-start-token is for a base model"):
        tersest.check("a", **brute.world().options, start_token=False)
