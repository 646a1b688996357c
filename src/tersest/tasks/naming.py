"""Guessing the word for what a task does, such as capital or French.

A small model cannot write a task's instruction. But after a few examples the right word becomes far
likelier in a sentence about them than it is after examples that mean nothing.
"""

from collections.abc import Sequence

import numpy as np

from tersest.prompts.nucleus import log_probabilities
from tersest.prompts.space import PromptSpace
from tersest.search.strategies.base import top

_SENTENCES = ('"{answer}" is the', "Task: Change each to its", "Each line gives the", "Exercise: write the")
_MEANINGLESS = (("lamp", "river"), ("seven", "cloud"), ("table", "green"))
_CONTRAST = 0.6
_LIKELIEST = 100


def task_words(space: PromptSpace, examples: Sequence[tuple[str, str]], count: int) -> list[str]:
    """The likeliest names for the relation between the two sides of each example, best first."""
    vocabulary, contexts = space.vocabulary, []
    for shown in (examples, _MEANINGLESS):
        lines = "".join(f"{query} -> {answer}\n" for query, answer in shown)
        contexts += [vocabulary.spell(f"{lines}\n{form.format(answer=shown[0][1])}") for form in _SENTENCES]
    if not all(0 < len(context) < space.model.info.context for context in contexts):
        return []
    masses = np.array(
        [log_probabilities(logits[0], 1) for logits in space.prior.logits(contexts, rough=True)]
    )
    with_examples, without = masses.reshape(2, len(_SENTENCES), -1)  # each [sentences, vocabulary]
    gains = np.logaddexp.reduce(with_examples - _CONTRAST * without, axis=0)
    likely = top(np.logaddexp.reduce(with_examples, axis=0), _LIKELIEST)
    words = (vocabulary.show([token]) for token in sorted(likely, key=lambda token: -gains[token]))
    used = " ".join(text for example in examples for text in example).casefold()
    whole_words = (word[1:] for word in words if word[:1] == " " and word[1:].isalpha())
    return [word for word in whole_words if word.casefold() not in used][:count]
