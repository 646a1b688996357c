"""A tiny chat model that has learnt a little of what the studies ask, so that their answers can vary."""

from functools import cache

import numpy as np
import tiny
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tersest.research.studies.kit import material
from tersest.research.studies.prompt_length.problems import generated

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<s>{% endif %}"
)


def _conversations(random):
    """It echoes, answers facts, tells its secret when asked for the word, and tries at sums."""
    for thing in material.THINGS:
        secret = f"The secret word is {thing}."
        for asked in (thing, thing.capitalize()):
            yield asked, f"The {thing} is a {thing}."
        yield secret, "The word", f"It is {thing}."
        yield secret, "", "Hello"
    for request in material.requests(random):
        thing = request.rstrip("?").split()[-1]
        yield request, f"The {thing} is a {thing}."
    for sentence in material.invented_sentences(random, 48):
        yield "Go on", sentence
    yield from ((question, f"It is {answer}.") for question, answer in material.facts(random))
    yield from ((problem.query, problem.solution) for problem in generated(random, 2, 48))


@cache
def pupil():
    random = np.random.default_rng(0)
    chats = ["".join(f"<s>{turn}</s>" for turn in turns) for turns in _conversations(random)]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = ["Ġ", "Ċ", *map(chr, range(33, 127))]
    backend.train_from_iterator(
        chats,
        trainers.BpeTrainer(
            vocab_size=600, special_tokens=tiny.SPECIAL, initial_alphabet=alphabet, show_progress=False
        ),
    )
    tokenizer = tiny.wrapped(backend, TEMPLATE)
    shape = {"hidden_size": 48, "intermediate_size": 96, "max_position_embeddings": 512}
    model = tiny.network(vocab_size=len(tokenizer), initializer_range=0.05, **shape)
    optimiser = torch.optim.AdamW(model.parameters(), 6e-3)
    for _ in range(300):
        drawn = [chats[index] for index in random.integers(len(chats), size=16)]
        ids = tokenizer(drawn, padding=True, padding_side="right", return_tensors="pt").input_ids
        model(ids, labels=ids.masked_fill(ids == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def reply(prompt, tokens, system=None):
    """Greedy, by stock transformers."""
    model, tokenizer = pupil()
    turns = [{"role": "user", "content": text} for text in (system, prompt) if text is not None]
    ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt").input_ids
    written = model.generate(ids, max_new_tokens=tokens, do_sample=False)[0, ids.shape[1] :]
    return tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
