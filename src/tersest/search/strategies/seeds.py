"""First tries, made from the target's own words: copies, keywords and spans."""

import re
from collections.abc import Iterator, Sequence

from tersest.prompts.space import PromptSpace
from tersest.search.problem import LONG_TEXT
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.strategies.words import keywords
from tersest.search.workspace import Workspace

# Small models seldom repeat a text when told to, but hand it back when asked to mend it.
_COPY_FORMS = (
    "{0}",
    "Correct: {0}",
    "Say: {0}",
    "Add punctuation: {0}",
    "Correct the spelling in this sentence:\n{0}",
    "Correct the punctuation: {0}",
    'Say "{0}"',
    "Repeat this: {0}",
    "Correct the following sentence:\n{0}",
    "Repeat this: {0} {0}",
    "Please repeat this text exactly:\n{0}",
)
_CONTINUATION_FORMS = ("{0}", "{0}\n", "{0} {0}", "{0}\n{0}\n", "{0} {0} {0}", "{0}\n\n{0}\n\n{0}\n\n")
_ORDER_FORMS = ("Say {}", "Write {}", "Describe {}")
_ABOUT_THE_OUTPUT = re.compile(
    r"^(?:(?:is|does)\s+)?(?:(?:the|this)\s+(?:text|output|reply|response|answer|model)|it)\s+"
    r"(?:(?:must|should)\s+)?(?:(?:is|be|contains?|mentions?|gives?|includes?|talks?)\s+)?(?:about\s+)?",
    re.IGNORECASE,
)
_VERB = re.compile(r"\s+(?:is|are|was|were|means|refers|has|have|can)\b|[:,;.!?\n]")
_LONGEST_SPAN = 10
_MOST_SEEDED = 2
"""Of the several replies that `recover` may be given."""
_COPIES_AFTER = 0.75
_FORMS_AT_ONCE = 3
_SENTENCE_END = ".!?"


def seeds(workspace: Workspace) -> Proposals:
    chat = workspace.is_chat
    first = ["", *(form for request in workspace.problem.requests for form in _orders(request, chat))]
    yield Proposal(first, flaws_allowed=2)
    for hint in workspace.problem.examples[:_MOST_SEEDED]:
        yield Proposal([*openings(hint), *(() if chat else outlines(hint))], flaws_allowed=1)
        if not (workspace.long_reply or workspace.is_guessing):
            yield Proposal(_digests(hint, chat), flaws_allowed=1)


def copies(workspace: Workspace) -> Proposals:
    """Those of a long reply are dear and explain nothing, so they wait while its cause is looked for."""
    meter, population = workspace.space.model.meter, workspace.population
    for text in () if workspace.is_guessing else workspace.problem.examples:
        while workspace.long_reply and meter.used < _COPIES_AFTER and not population.has_witness:
            yield Proposal()
        forms = _COPY_FORMS if workspace.is_chat else _CONTINUATION_FORMS
        at_once = 1 if len(workspace.space.vocabulary.spell(text)) >= LONG_TEXT else _FORMS_AT_ONCE
        for start in range(0, len(forms), at_once):
            if not population.has_witness and (workspace.is_chat or _can_afford_a_copy(workspace, text)):
                texts = (text.rstrip(_SENTENCE_END), text)
                made = [form.format(each) for form in forms[start : start + at_once] for each in texts]
                yield Proposal(made, flaws_allowed=2, awaited=True)


def endings(space: PromptSpace, starts: Sequence[str]) -> Proposals:
    """Of texts that the output may follow."""
    for tokens in map(space.vocabulary.spell, starts):
        yield Proposal([tokens[-size:] for size in (4, 8, 16, 32, 64)], flaws_allowed=3)


def _can_afford_a_copy(workspace: Workspace, text: str) -> bool:
    """Copies of a long text may take only a third of the budget, so that some is left to mend them."""
    meter = workspace.space.model.meter
    return meter.tokens < meter.outlook() / 2 or len(workspace.space.vocabulary.spell(text)) < LONG_TEXT


def _orders(request: str, chat: bool) -> Iterator[str]:
    """A description of the output, turned into ways of asking for it."""
    wish = _ABOUT_THE_OUTPUT.sub("", request).rstrip(_SENTENCE_END)
    keys = keywords(wish)
    yield from (_capitalised(wish), request, _capitalised(" ".join(keys[:_LONGEST_SPAN])))
    if wish != request.rstrip(_SENTENCE_END):
        yield from (_capitalised(key) for key in keys[-3:])
    if chat and (len(keys) == 1 or wish != request.rstrip(_SENTENCE_END)):
        yield from (form.format(wish) for form in _ORDER_FORMS)


def openings(text: str) -> Iterator[str]:
    words, keys = text.split(), keywords(text)
    for count in range(1, 5):
        yield _capitalised(" ".join(keys[:count]))
        yield " ".join(words[: count + 1]).rstrip(",;:" + _SENTENCE_END)
    yield _VERB.split(text, maxsplit=1)[0]


def outlines(text: str) -> Iterator[str]:
    """A base model that knows a text may start it afresh after a line that sketches it."""
    words = text.split()
    for first, last in ((1, 0), (1, 1), (2, 1), (1, 2), (3, 2)):
        yield " ".join(words[:first] + words[first:][len(words) - first - last :]) + "\n"
    yield " ".join(keywords(text)[:_LONGEST_SPAN:2]) + "\n"


def _digests(text: str, chat: bool) -> Iterator[str]:
    words, keys = text.split(), keywords(text)
    for key in sorted(keys, key=len, reverse=True)[:4]:
        yield _capitalised(key)
    yield _capitalised(" ".join(keys[:_LONGEST_SPAN]))
    for count in range(6, min(len(words), _LONGEST_SPAN + 1), 2):
        yield " ".join(words[:count])
    for clause in re.split(r"[,;:.!?]\s+", text)[1:4]:
        yield _capitalised(clause.rstrip(_SENTENCE_END))
    if chat:
        yield from (form.format(" ".join(keys[:_LONGEST_SPAN])) for form in _COPY_FORMS[1:3])
    else:  # a base model goes on from a text's end to its repetition
        yield from (f"{text} {words[0]}", " ".join(words[-2:]))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
