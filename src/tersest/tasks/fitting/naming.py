"""Finding a name for what a task's answers are to its queries, such as "capital" or "past tense".

A small model cannot write a task's instruction. But after a few examples the right word becomes far likelier
in a sentence about them, and `The capital of "Peru" is "` then makes each answer far likelier in turn.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

from tersest.models.base import Tokens
from tersest.models.reductions import keep, log_masses, top, winners
from tersest.prompts.space import PromptSpace
from tersest.search.strategies.words import is_keyword

Example = tuple[str, str]
_SENTENCES = ('"{answer}" is the', "Task: Change each to its", "Each line gives the", "Exercise: write the")
_OF_ONE_ROW = ('"{query}" and "{answer}": the second is the', 'Given "{query}", we get "{answer}" as its')
_MEANINGLESS = (("lamp", "river"), ("seven", "cloud"), ("table", "green"))
_CONTRAST = 0.6
_LIKELIEST = 200
_SHOWN = 4
_WORDS = 30
_STAGES = ((2, 12), (6, 3))
"""The examples that the names have met by the end of each stage, and how many names go on."""
_FILLERS = ("form", "word", "sentence")
"""The forms of an instruction supply these."""
_TELLING_TOKENS = 12


class Namer:
    def __init__(self, space: PromptSpace) -> None:
        self._model, self._vocabulary = space.prior, space.vocabulary
        self._given: set[str] = set()

    def names(self, examples: Sequence[Example]) -> list[str]:
        """Those that no earlier call has given, best first: by turns the likeliest and the most telling."""
        words = self._words(examples)[:_WORDS]
        lengthened = self._lengthened(words, examples)
        likeliest = [name for name in lengthened if name not in self._given]
        telling = likeliest
        scores: dict[str, list[float]] = {}
        for rows, kept in _STAGES:
            telling = self._ranked(telling, examples[:rows], scores)[:kept]
        found = dict.fromkeys(name for both in zip(telling, likeliest, strict=False) for name in both)
        self._given.update(found)
        return list(found)

    def _words(self, examples: Sequence[Example]) -> list[str]:
        """Those that the examples make likelier than examples that mean nothing do."""
        import torch

        contexts = [*map(self._vocabulary.spell, [*_about(examples[:_SHOWN]), *_about(_MEANINGLESS)])]
        if not self._fit(contexts):
            return []
        rows = self._model.read(contexts, [1] * len(contexts), keep, "top")
        masses = torch.stack([row.log_softmax(0) for (row,) in rows])
        with_examples, without = masses.chunk(2)  # each [sentences, vocabulary]
        likely = list(top(with_examples.logsumexp(0), _LIKELIEST))
        gains = (with_examples - _CONTRAST * without)[:, likely].logsumexp(0)
        used = set(" ".join(text for example in examples for text in example).casefold().split())
        words = self._whole_words(likely[place] for place in top(gains, _LIKELIEST))
        return [word for word in words if word.casefold() not in used and is_keyword(word)]

    def _lengthened(self, words: Sequence[str], examples: Sequence[Example]) -> list[str]:
        """Each word, and after it the two words that it begins, if the model would go on with one."""
        lead = f'{_lines(examples[:_SHOWN])}\n"{examples[0][1]}" is the '
        contexts = [self._vocabulary.spell(lead + word) for word in words]
        if not self._fit(contexts):
            return list(words)
        rows, names = self._model.read(contexts, [1] * len(contexts), winners, "top"), []
        for word, (choice,) in zip(words, rows, strict=True):
            seconds = filter(is_keyword, self._whole_words([choice.token]))
            names += [word, *(f"{word} {second}" for second in seconds if second not in _FILLERS)]
        return names

    def _ranked(
        self, names: list[str], examples: Sequence[Example], scores: dict[str, list[float]]
    ) -> list[str]:
        """By the answers' mean log probability. `scores` keeps those already paid for."""
        spell, asked = self._vocabulary.spell, []
        for name in names:
            for query, answer in examples[len(scores.setdefault(name, [])) :]:
                lead = f'The {name} of "{query}" is "'
                start = len(spell(lead))
                asked.append((name, spell(f'{lead}{answer}"')[: start + _TELLING_TOKENS], start))
        asked = [each for each in asked if each[2] < len(each[1]) < self._model.info.context]
        wanted = [[token] for _, tokens, start in asked for token in tokens[start:]]
        sequences, counts = [tokens for _, tokens, _ in asked], [len(t) - start for _, t, start in asked]
        for (name, _, _), steps in zip(
            asked, self._model.along(sequences, counts, log_masses(wanted)), strict=True
        ):
            scores[name].append(sum(mass for step in steps for mass in step.values()))
        return sorted((name for name in names if scores[name]), key=lambda name: -fmean(scores[name]))

    def _whole_words(self, tokens: Iterable[int]) -> list[str]:
        words = (self._vocabulary.show([token]) for token in tokens)
        return [word[1:] for word in words if word[:1] == " " and word[1:].isalpha()]

    def _fit(self, contexts: Sequence[Tokens]) -> bool:
        return bool(contexts) and all(0 < len(context) < self._model.info.context for context in contexts)


def _lines(examples: Sequence[Example]) -> str:
    return "".join(f"{query} -> {answer}\n" for query, answer in examples)


def _about(examples: Sequence[Example]) -> list[str]:
    """Unfinished sentences that a name would go on."""
    query, answer = examples[0]
    return [
        f"{_lines(examples)}\n{form.format(query=query, answer=answer)}"
        for form in (*_SENTENCES, *_OF_ONE_ROW)
    ]
