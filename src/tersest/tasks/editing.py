"""Edits of a prompt token by token."""

from tersest.models.base import Tokens
from tersest.search.strategies.lexicon import Lexicon
from tersest.tasks.prompt_file import parse
from tersest.tasks.race import Racer
from tersest.tasks.standings import Entrant

_EDITS_PER_PARENT = 2
_MOVES = {"swap": 0.35, "insert": 0.15, "append": 0.15, "delete": 0.2, "regrow": 0.15}
_CLOSERS = (":", "?", ".", ":\n")
_MATES = 8
_REGROWN = 4
_TOPICAL = 0.25


def _is_prose(entrant: Entrant) -> bool:
    return parse(entrant.text).kind == "text"


def edits(racer: Racer) -> list[Tokens]:
    parent = racer.parent(_is_prose).tokens
    return [edited(racer.lexicon, parent, racer.race.longest) for _ in range(_EDITS_PER_PARENT)]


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


def crossings(racer: Racer) -> list[Tokens]:
    """The start of one leader, and the end of another."""
    prompt, random, mates = (
        racer.parent(_is_prose).tokens,
        racer.random,
        racer.standings.best(_MATES, _is_prose),
    )
    mate = mates[random.integers(len(mates))].tokens
    head, tail = prompt[: random.integers(len(prompt) + 1)], mate[random.integers(max(1, len(mate))) :]
    if head and tail and tail == mate:
        tail = racer.space.vocabulary.spell(" " + racer.space.frame.loose_text(mate))
    joined = head + tail if head else racer.lexicon.without(mate, 0, len(mate) - len(tail))
    return [joined[: racer.race.longest]]
