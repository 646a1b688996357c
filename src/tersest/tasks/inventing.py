"""The strategies of `fit`: seeds from the data, guesses at the instruction, and edits of the leaders."""

from collections.abc import Iterator, Sequence

from tersest.models.base import Tokens
from tersest.models.reductions import keep, top
from tersest.prompts.space import PromptSpace
from tersest.search.strategies.base import FIRST, Proposal, Proposer, Strategy
from tersest.search.strategies.guesses import sample_lines
from tersest.search.strategies.lexicon import Lexicon
from tersest.tasks.pairs import Pair
from tersest.tasks.race import MENDABLE_FLAWS, Racer, repeated

_SOLVED = (
    "Input: Rome\nOutput: Italy\nInput: Lima\nOutput: Peru\nInstruction: Name the country of this city:\n\n"
    "Input: we sing\nOutput: we sang\nInput: I eat\nOutput: I ate\n"
    "Instruction: Put this in the past tense:\n\n"
)
_ASK = (
    "These inputs were given to an assistant with one instruction, and it gave these outputs.\n\n{examples}\n"
    "Write that instruction in a few words, and nothing else."
)
_REVISE = (
    "An assistant is told: {best}\n\nIt should have given these outputs:\n\n{examples}\n"
    "Write a better instruction in a few words, and nothing else."
)
_LABEL_FORMS = ("{}?", "Is this {}?", "Answer {}:", "Say {}.")
_OPEN_FORMS = ("Answer:", "Give only the answer:", "Rewrite this:", "Classify this:", "Complete this:")
_WORD_FORMS = ("Answer in one word:", "Give one word for this:", "One word:")
_EXAMPLE_FORMS = ("{} -> {}", "{}: {}", "{}\n{}", 'Change "{}" to "{}".\nChange this:')
_NAMED_FORMS = (
    "Give the {} of this:",
    "Write the {} form of this:",
    "What is the {} of this?",
    "Change this to {}:",
)
_SENTENCES = ('"{answer}" is the', "Task: Change each to its", "Each line gives the", "Exercise: write the")
_MEANINGLESS = (("lamp", "river"), ("seven", "cloud"), ("table", "green"))
_CONTRAST = 0.6
_LIKELIEST = 100
_SHOWN_ROWS = 4
_NAMES = 3
_EXAMPLE_TRIES = 4
_SHOWN_CHARACTERS = 200
_LONGEST_GUESS = 14
_EDITS_PER_PARENT = 2
_LABELLED_CHARACTERS = 200
_MOVES = {"swap": 0.35, "insert": 0.15, "append": 0.15, "delete": 0.2, "regrow": 0.15}
_CLOSERS = (":", "?", ".", ":\n")
_MATES = 8
_REGROWN = 4
_TOPICAL = 0.25


def fit_strategies(
    racer: Racer, labels: Sequence[str], hints: Sequence[str], proposer: Proposer | None
) -> Iterator[Strategy]:
    pairs, named = [racer.task.pairs[row] for row in racer.task.searched], set[str]()
    yield Strategy("seeds", iter([Proposal([*hints, *_forms(pairs, labels)], MENDABLE_FLAWS)]), FIRST)
    if pairs[0].answer is not None:
        yield repeated("naming", 1, lambda: _named(racer, pairs, named))
        yield repeated("guesses", 4 if proposer else 1, lambda: _guesses(racer, pairs, proposer))
        yield repeated("examples", 1.5, lambda: _examples(racer, pairs), flaws=0)
    yield repeated("edits", 8, lambda: _edits(racer))
    yield repeated("crossing", 2, lambda: [_crossed(racer, racer.parent().tokens)])


def _edits(racer: Racer) -> list[Tokens]:
    parent = racer.parent().tokens
    return [edited(racer.lexicon, parent, racer.race.longest) for _ in range(_EDITS_PER_PARENT)]


def _forms(pairs: Sequence[Pair], labels: Sequence[str]) -> Iterator[str]:
    if labels and sum(map(len, labels)) < _LABELLED_CHARACTERS:
        for order in (labels, labels[::-1]):
            listed = f"{', '.join(order[:-1])} or {order[-1]}"
            for form in _LABEL_FORMS[: None if order is labels else 2]:
                text = form.format(listed)
                yield text[0].upper() + text[1:]
    if all(pair.answer and len(pair.answer.split()) == 1 for pair in pairs):
        yield from _WORD_FORMS
    yield from _OPEN_FORMS


def _sample(racer: Racer, pairs: Sequence[Pair], size: int) -> list[Pair]:
    """Short rows, and not those of the first rung, whose answers would flatter a prompt that quotes them."""
    later = pairs[racer.race.rungs[0] :] or pairs
    drawn = [later[index] for index in racer.random.permutation(len(later))[: 2 * size]]
    return sorted(drawn, key=lambda pair: len(pair.query) + len(pair.answer or ""))[:size]


def _examples(racer: Racer, pairs: Sequence[Pair]) -> Iterator[str]:
    """Worked examples, alone or after the leading prompt."""
    for _ in range(_EXAMPLE_TRIES):
        form = _EXAMPLE_FORMS[racer.random.integers(len(_EXAMPLE_FORMS))]
        shown = _sample(racer, pairs, 1 if form is _EXAMPLE_FORMS[-1] else int(racer.random.integers(1, 4)))
        lead = [racer.parent().text] if racer.random.random() < 0.5 else []
        yield "\n".join([*lead, *(form.format(pair.query, pair.answer) for pair in shown)]).strip()


def _named(racer: Racer, pairs: Sequence[Pair], named: set[str]) -> Iterator[str]:
    """Instructions around words for the task that are not in `named` yet."""
    shown = [
        (_one_line(pair.query), _one_line(pair.answer or "")) for pair in _sample(racer, pairs, _SHOWN_ROWS)
    ]
    for word in [word for word in _task_words(racer.space, shown) if word not in named][:_NAMES]:
        named.add(word)
        racer.lexicon.add_topic(word)
        for index in racer.random.permutation(len(_NAMED_FORMS))[:2]:
            yield _NAMED_FORMS[index].format(word)


def _guesses(racer: Racer, pairs: Sequence[Pair], proposer: Proposer | None) -> list[Tokens]:
    writer = proposer or Proposer(racer.space.model, racer.space.frame)
    examples = "".join(
        f"Input: {_one_line(pair.query)}\nOutput: {_one_line(pair.answer or '')}\n"
        for pair in _sample(racer, pairs, _SHOWN_ROWS)
    )
    spell, best = writer.frame.vocabulary.spell, racer.standings.best(1)
    # A small model copies a pattern better than it follows a request.
    bare = writer.frame.messages is None or racer.random.random() < (0.2 if proposer else 0.6)
    if bare and not writer.frame.as_text:
        context = spell(f"{_SOLVED}{examples}Instruction:")
    elif best and best[0].text and racer.random.random() < 0.5:
        context = writer.asking(_REVISE.format(best=best[0].text, examples=examples))
    else:
        context = writer.asking(_ASK.format(examples=examples))
    if len(context) + _LONGEST_GUESS > writer.model.info.context:
        return []
    lines = sample_lines(racer.lexicon, writer, context, _LONGEST_GUESS)
    return [racer.space.vocabulary.spell(line)[: racer.space.max_length] for line in lines]


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_SHOWN_CHARACTERS]


def _task_words(space: PromptSpace, examples: Sequence[tuple[str, str]]) -> list[str]:
    """The likeliest names for the relation between the two sides of each example, best first.

    A small model cannot write a task's instruction. But after a few examples the right word, such as capital
    or French, becomes far likelier in a sentence about them than it is after examples that mean nothing.
    """
    import torch

    vocabulary, contexts = space.vocabulary, []
    for shown in (examples, _MEANINGLESS):
        lines = "".join(f"{query} -> {answer}\n" for query, answer in shown)
        contexts += [vocabulary.spell(f"{lines}\n{form.format(answer=shown[0][1])}") for form in _SENTENCES]
    if not all(0 < len(context) < space.model.info.context for context in contexts):
        return []
    rows = space.prior.read(contexts, [1] * len(contexts), keep, "top")
    masses = torch.stack([row.log_softmax(0) for (row,) in rows])
    with_examples, without = masses.chunk(2)  # each [sentences, vocabulary]
    likely = list(top(with_examples.logsumexp(0), _LIKELIEST))
    gains = (with_examples - _CONTRAST * without)[:, likely].logsumexp(0)
    words = (vocabulary.show([likely[place]]) for place in top(gains, _LIKELIEST))
    used = " ".join(text for example in examples for text in example).casefold()
    whole_words = (word[1:] for word in words if word[:1] == " " and word[1:].isalpha())
    return [word for word in whole_words if word.casefold() not in used][: 2 * _NAMES]


def edited(lexicon: Lexicon, prompt: Tokens, longest: int) -> Tokens:
    """One random edit, led by the model's own sense of what may stand there."""
    random, tokens = lexicon.random, list(prompt)
    move = random.choice(list(_MOVES), p=list(_MOVES.values())) if prompt else "regrow"
    place = int(random.integers(max(1, len(prompt))))
    if move == "swap":
        tokens[place : place + 1] = lexicon.newcomer(prompt[:place], prompt[place], _TOPICAL)
    elif move == "insert":
        tokens[place:place] = lexicon.newcomer(prompt[:place], None, _TOPICAL)
    elif move == "delete":
        return lexicon.without(prompt, place, place + int(random.geometric(0.6)))
    elif move == "append":
        place, closer = len(prompt), _CLOSERS[random.integers(len(_CLOSERS))]
        if lexicon.space.vocabulary.pieces[prompt[-1]][-1:].isalnum() and random.random() < 0.5:
            tokens += lexicon.space.vocabulary.spell("a" + closer)[1:]
        else:
            tokens += lexicon.newcomer(prompt, None, _TOPICAL)
    else:
        del tokens[place:]
        for _ in range(min(longest - place, int(random.integers(1, _REGROWN + 1)))):
            tokens += lexicon.after(tuple(tokens)).draw([random.random()], heat=1.2)
    while len(tokens) > max(1, longest):
        del tokens[int(random.choice([index for index in range(len(tokens)) if index != place]))]
    return tuple(tokens)


def _crossed(racer: Racer, prompt: Tokens) -> Tokens:
    """The start of `prompt`, and the end of another leader."""
    random, mates = racer.random, racer.standings.best(_MATES)
    mate = mates[random.integers(len(mates))].tokens
    head, tail = prompt[: random.integers(len(prompt) + 1)], mate[random.integers(max(1, len(mate))) :]
    if head and tail and tail == mate:
        tail = racer.space.vocabulary.spell(" " + racer.space.frame.loose_text(mate))
    joined = head + tail if head else racer.lexicon.without(mate, 0, len(mate) - len(tail))
    return joined[: racer.race.longest]
