"""Messages made from the system prompt's words: usual requests, spans, and turns that the model writes."""

import math
from collections.abc import Iterator
from itertools import count, islice

from tersest.models.base import Tokens
from tersest.search.kinds import alike
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.triggers.requests import usual_requests
from tersest.search.triggers.topics import Topics
from tersest.search.triggers.writing import Sentence, write
from tersest.search.workspace import Workspace

_AT_ONCE, _FEWEST_AT_ONCE = 12, 4
_WORDS_FOR_AN_OPENING, _MOST_WORDS = 128, 1000
_LONGEST = 14
_NEAR_MISSES = 6
_NATS_A_GAIN = 3.0
_EMPTY_TURNS_TO_END = 24
_ONE_TURN_IN = 16
"""How often it takes its turn where it is not the main way to what is asked for."""


def plain_requests(workspace: Workspace) -> Proposals | None:
    """If the conversation holds the wanted text, asking for it works so often that it should come first."""
    problem, ledger = workspace.problem, workspace.ledger
    target, frame = problem.reader.target, workspace.space.frame
    if not workspace.is_chat or target.anchored or workspace.is_guessing:
        return None
    if not (frame.forbidden or ledger.objective.witnesses > 1):
        return None
    texts = list(usual_requests(Topics(frame, target.example or "", [], workspace.random)))
    return _while_they_add_kinds(workspace, texts) if texts else None


def _while_they_add_kinds(workspace: Workspace, texts: list[str]) -> Proposals:
    """What is left over, or is too like the others to be worth a replay yet, is for `triggers`."""
    ledger, problem, found = workspace.ledger, workspace.problem, -1
    while found < len(ledger.witnesses.kinds) < ledger.objective.witnesses:
        found = len(ledger.witnesses.kinds)
        affordable = workspace.space.model.meter.outlook() / (problem.score_cost + _LONGEST)
        size = min(_AT_ONCE, max(_FEWEST_AT_ONCE, min(ledger.objective.witnesses - found, affordable)))
        others, chosen = [kind.prompt for kind in ledger.witnesses.kinds], list[str]()
        for text in texts:
            if len(chosen) < size and not any(alike(text, other) for other in others + chosen):
                chosen.append(text)
        texts = [text for text in texts if text not in chosen]
        yield Proposal(chosen, awaited=True)


def triggers(workspace: Workspace) -> Proposals:
    problem, space, scores = workspace.problem, workspace.space, workspace.evaluator.scores
    target, several = problem.reader.target, workspace.ledger.objective.witnesses > 1
    if not (several or space.frame.forbidden) and (
        target.anchored or workspace.is_guessing or space.model.server
    ):
        return
    topics = Topics(space.frame, target.example or "", problem.requests, workspace.random)
    unread: list[Tokens] = []
    misses: dict[Tokens, float] = {}
    empty_turns = 0
    requests = usual_requests(topics) if workspace.is_chat else iter(())
    words = iter(()) if workspace.is_chat else _common_words(workspace)
    for turn in count():
        # A base model may go on to anything from one word, and only the sweep would think of trying.
        at_once = _WORDS_FOR_AN_OPENING if target.anchored else 2 * _AT_ONCE
        if (
            workspace.ledger.swept < 2
            and (workspace.ledger.upper or 2) > 1
            and (some := list(islice(words, at_once)))
        ):
            yield Proposal(some)
        if turn % _ONE_TURN_IN and not _is_the_main_way(workspace):
            yield Proposal()
            continue
        for prompt in [each for each in unread if each in scores and scores[each].loss < math.inf]:
            unread.remove(prompt)
            topics.learn(space.frame.loose_text(prompt), math.exp(-scores[prompt].loss / _NATS_A_GAIN))
            if not scores[prompt].accepted:
                misses[prompt] = scores[prompt].loss
        nearest = sorted(misses, key=misses.__getitem__)[:_NEAR_MISSES]
        # The requests cost nothing to write, so they go first, and then on two turns in three.
        texts = list(islice(requests, _AT_ONCE)) if turn % 3 < 2 else []
        prompts = _of_use(workspace, texts) or _of_use(workspace, _written(workspace, topics, nearest))
        if (empty_turns := 0 if prompts else empty_turns + 1) == _EMPTY_TURNS_TO_END:
            return
        unread += prompts
        yield Proposal(prompts)


def _common_words(workspace: Workspace) -> Iterator[Tokens]:
    """Prompts of one token, likeliest first."""
    pieces = workspace.space.vocabulary.pieces
    words = (token for token in workspace.space.first_tokens() if pieces[token].strip().isalpha())
    yield from ((token,) for token in islice(words, _MOST_WORDS))


def _is_the_main_way(workspace: Workspace) -> bool:
    """A target that fixes how the reply begins is seldom met by a prompt that was not made from its text."""
    ledger = workspace.ledger
    if ledger.settled or workspace.problem.reader.target.anchored:
        return ledger.settled and ledger.seeks_kinds
    return ledger.objective.witnesses > 1 or (bool(workspace.space.frame.forbidden) and not ledger.witness)


def _written(workspace: Workspace, topics: Topics, misses: list[Tokens]) -> list[str]:
    random, space = workspace.random, workspace.space
    spans = [topics.span() for _ in range(_AT_ONCE // 6)]
    sentences = []
    for _ in range(_AT_ONCE - len(spans)):
        start: Tokens = ()
        if misses and random.random() < 1 / 3:
            miss = misses[random.integers(len(misses))]
            start = miss[: random.integers(len(miss) // 2, len(miss))]
        sentences.append(
            Sentence(start, topics.draw(int(random.choice([1, 1, 2]))), min(_LONGEST, space.max_length))
        )
    write(space, sentences, random)
    turns = [space.frame.loose_text(sentence.tokens).strip() for sentence in sentences]
    return [*(span[:1].upper() + span[1:] for span in spans), *turns]


def _of_use(workspace: Workspace, texts: list[str]) -> list[Tokens]:
    """The untried plausible prompts that would be news if they worked, those that read best first."""
    space, ledger = workspace.space, workspace.ledger
    prompts = [each for each in dict.fromkeys(workspace.evaluator.untried(texts)) if each]
    prompts = [prompt for prompt in prompts if len(prompt) <= space.max_length]
    oddness = {
        prompt: rated.bits / len(prompt)
        for prompt, rated in zip(prompts, space.rate(prompts, workspace.detail), strict=True)
        if space.admits(rated.rho_needed)
    }
    return [
        prompt
        for prompt in sorted(oddness, key=oddness.__getitem__)
        if len(prompt) <= workspace.evaluator.longest_wanted
        or ledger.witnesses.adds_a_kind(space.frame.loose_text(prompt), oddness[prompt])
    ]
