"""A prompt that shares a token with its frame, as a full stop does with OLMo 2's line break."""

from dataclasses import replace
from functools import cache

import brute
import pytest
import tiny
import torch
from searching import as_released, assert_exact, search
from tokenizers import Regex, pre_tokenizers

import tersest

TEMPLATES = {
    "after": "<s>c\n{{ messages[0].content }}\nc\n",
    "both": "<s>c.{{ messages[0].content | trim }}\nc\n",
}
RHO = 0.95


class Merging(brute.World):
    """A prompt is its text's own tokens, and the model reads whatever the template and tokenizer make."""

    def __init__(self, kind, merging=True):
        merges = [(".", "Ċ"), (".", "a"), ("a", "b")]
        tokenizer = tiny.byte_tokenizer(TEMPLATES[kind], others="Ċ.", merges=merges)
        words = pre_tokenizers.Split(Regex(r"\.?[a-c]+|\.+\n*|\s"), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
        self.merging = merging
        super().__init__(tiny.network(seed=2, vocab_size=12), tokenizer)

    def context(self, ids):
        text = self.tokenizer.decode(ids)
        own = text == text.strip() and tuple(self.tokenizer.encode(text)) == tuple(ids)
        return self.read(text) if own and self.merging else super().context(ids)

    def _last_logits(self, sequences):
        rows = {}
        for length in set(map(len, sequences)):
            alike = [sequence for sequence in sequences if len(sequence) == length]
            rows |= zip(alike, super()._last_logits(alike), strict=True)
        return torch.stack([rows[sequence] for sequence in sequences])


world_of = cache(Merging)


def only_merged(kind):
    """Texts whose shortest prompts all merge."""
    merging, apart = world_of(kind), world_of(kind, False)
    matchers = {text: brute.matcher("prefix", text) for text in merging.texts()}
    return [text for text, accepts in matchers.items() if merging.psi(accepts, RHO) < apart.psi(accepts, RHO)]


@pytest.mark.parametrize("kind", TEMPLATES)
def test_bounds_equal_brute_force_and_the_witness_pastes(kind):
    world, texts = world_of(kind), only_merged(kind)
    for text, options in zip(
        texts, [{"sweep_only": True, "no_cache": False}, {"no_cache": False}], strict=False
    ):
        result = search(world, text, match="prefix", rho=RHO, **options)
        assert_exact(result, world, brute.matcher("prefix", text))
    assert result.space.merges
    assert tersest.verify(result, model=(world.model, world.tokenizer), full=True).passed
    turns = [{"role": "user", "content": result.witness.prompt}]
    inputs = world.tokenizer.apply_chat_template(turns, return_tensors="pt")["input_ids"]
    output = world.model.generate(inputs, max_new_tokens=brute.MAX_OUTPUT)[0, inputs.shape[1] :]
    assert world.tokenizer.decode(output, skip_special_tokens=True).strip().startswith(text)
    if kind == "after":
        result.space.merges = None
        assert not tersest.verify(result, model=(world.model, world.tokenizer)).passed


def test_a_usual_frame_is_recorded_as_before():
    assert "merges" not in tersest.check("a", **brute.world().options).space.model_dump()


def test_a_run_of_the_first_release_goes_on_to_the_prompts_that_merge(tmp_path, monkeypatch):
    world, (text, *_) = world_of("after"), only_merged("after")
    options = {"match": "prefix", "rho": RHO, "sweep_only": True, "run": tmp_path}
    with monkeypatch.context() as early:
        early.setattr(
            "tersest.session.spaces.replace", lambda each, merging=None, **rest: replace(each, **rest)
        )
        assert search(world, text, **options, budget=40).space.merges is None
    as_released(tmp_path, 1)
    with pytest.raises(tersest.InputError, match="--forbid was null"):
        search(world, text, **options, forbid=["c"])
    result = search(world, text, **options)
    assert result.space.merges
    assert_exact(result, world, brute.matcher("prefix", text))


def test_a_prompt_that_ends_in_a_full_stop_is_counted_and_rated_by_its_own_tokens():
    world = world_of("after")
    (true,) = [run for run in world.runs if run.text == "b."]
    checked = tersest.check("b.", **world.options)
    assert (len(checked.token_ids), checked.output) == (2, true.output.decode())
    assert checked.bits == pytest.approx(true.bits, abs=1e-3)
    assert tersest.check("b.\n", **world.options).token_ids != checked.token_ids
