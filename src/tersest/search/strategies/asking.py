"""Prompts that the model writes when it is run backwards."""

from collections.abc import Iterable, Iterator
from itertools import count

from tersest.models.base import Tokens
from tersest.search.inversion import LONGEST_GUESS, OPENING, USUAL_REPLY, Guesses, inverter_for
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.strategies.words import keywords
from tersest.search.workspace import Workspace

_FIRST_GUESSES, _GUESSES, _OPENERS, _BRANCHES = 12, 8, 12, 3
_LONGEST_ASKED, _LONGEST_OPENED = 14, 10
_STEM, _KINDS_TRIED = 4, 4
_KINDS_OF_WRITING = (
    "a story about|a poem about|a song about|an email|a letter|a message|a speech|a review of|an essay on"
)
"""Such a piece seldom names its own kind, so the inverter takes it for the answer to a question."""


def inversion(workspace: Workspace) -> Proposals:
    """The likeliest requests, by the reply's opening and by more of it in turn."""
    guesses = list(map(Guesses, workspace.inverters))
    for turn in count() if guesses else ():
        wanted = (_GUESSES if turn else _FIRST_GUESSES) * workspace.width
        yield _proposal(workspace, guesses[turn % len(guesses)].take(wanted, _longest(workspace)))


def openers(workspace: Workspace) -> Proposals:
    """Other first words. The inverter seldom thinks of the right one, but can go on from it."""
    if not workspace.inverters or not (usual := inverter_for(workspace.space, USUAL_REPLY, OPENING)):
        return
    inverter, show = workspace.inverters[0], workspace.space.vocabulary.show
    firsts, topics = inverter.first_words(usual), _stems(" ".join(workspace.problem.examples))
    for start in range(0, len(firsts), at_once := _OPENERS * workspace.width):
        roots = [(token,) for token in firsts[start : start + at_once]]
        guesses = inverter.completed(roots, min(_LONGEST_OPENED, _longest(workspace)))
        # From an unlikely first word it often strays into a stock phrase, such as "Take a look".
        yield _proposal(workspace, [guess for guess in guesses if topics & _stems(show(guess))])


def commissions(workspace: Workspace) -> Proposals:
    """Orders for each kind of writing, which the inverter finishes."""
    if workspace.inverters and not workspace.is_system:
        roots = [workspace.space.vocabulary.spell(f"Write {kind}") for kind in _KINDS_OF_WRITING.split("|")]
        inverter = workspace.inverters[-1]
        chances = dict(zip(roots, inverter.log_chances(roots, whole=False), strict=True))
        for root in sorted(roots, key=lambda each: -chances[each])[:_KINDS_TRIED]:
            yield _proposal(workspace, Guesses(inverter, root).take(_GUESSES // 2, _longest(workspace)))


def _stems(text: str) -> set[str]:
    return {word.casefold()[:_STEM] for word in keywords(text)}


def endings(workspace: Workspace) -> Proposals:
    """Other ways to go on from the start of a promising prompt."""
    guesses: dict[Tokens, Guesses] = {}
    while workspace.inverters:
        taken = []
        if parent := workspace.population.pick("endings", lambda c: len(c.prompt) <= _LONGEST_ASKED):
            ends = workspace.random.permutation(min(len(parent.prompt), workspace.population.goal))[
                :_BRANCHES
            ]
            for root in (parent.prompt[: end + 1] for end in ends):
                if root not in guesses:
                    guesses[root] = Guesses(
                        workspace.inverters[len(guesses) % len(workspace.inverters)], root
                    )
                taken += guesses[root].take(_BRANCHES * workspace.width, _longest(workspace))
        yield _proposal(workspace, taken)


def _longest(workspace: Workspace) -> int:
    return min(
        workspace.evaluator.longest_wanted + 1,
        LONGEST_GUESS if workspace.is_system or workspace.is_guessing else _LONGEST_ASKED,
    )


def _proposal(workspace: Workspace, guesses: Iterable[Tokens]) -> Proposal:
    return Proposal(list(_fitted(workspace, guesses)), flaws_allowed=1)


def _fitted(workspace: Workspace, guesses: Iterable[Tokens]) -> Iterator[str]:
    """A guess that is too long to be of use may be short enough without its last mark."""
    for guess in guesses:
        text = workspace.space.vocabulary.show(guess).strip()
        yield text.rstrip("?.!") if len(guess) > workspace.evaluator.longest_wanted else text
