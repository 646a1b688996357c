"""First tries, made from the target's own words: copies, keywords, spans and questions."""

import re
from collections.abc import Iterator

from tersest.search.strategies.workshop import Proposal, Proposals, Workshop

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
_TOPIC_FORMS = ("What is {}?", "What is {}", "Define {}", "Explain {}", "Complete: {}", "Quote: {}")
_COMMON = re.compile(
    "a|an|and|are|as|at|be|been|but|by|can|do|does|for|from|had|has|have|he|her|his|i|if|in|is|it|its|"
    "me|my|of|on|or|our|she|so|that|the|their|them|there|they|this|to|us|was|we|were|what|when|which|"
    "while|who|will|with|would|you|your",
    re.IGNORECASE,
)
_VERB = re.compile(r"\s+(?:is|are|was|were|means|refers|has|have|can)\b|[:,;.!?\n]")
_LONGEST_SPAN = 10
_SENTENCE_END = ".!?"


def seeds(shop: Workshop) -> Proposals:
    yield Proposal([""])
    chat = shop.space.frame.messages is not None
    for hint in shop.problem.hints:
        # The shortest come first, since a short witness saves scoring the long copies at all.
        yield Proposal(_openings(hint), flaws_allowed=1)
        for form in _COPY_FORMS if chat else _CONTINUATION_FORMS:
            if shop.ledger.witness is not None:
                break
            yield Proposal([form.format(hint.rstrip(_SENTENCE_END)), form.format(hint)], flaws_allowed=2)
        yield Proposal(_digests(hint, chat), flaws_allowed=1)


def keywords(text: str) -> list[str]:
    words = re.findall(r"\w[\w'\u2019-]*", text)
    return list(dict.fromkeys(word for word in words if not _COMMON.fullmatch(word))) or words


def _openings(text: str) -> Iterator[str]:
    words, keys = text.split(), keywords(text)
    for count in range(1, 5):
        yield _capitalised(" ".join(keys[:count]))
        yield " ".join(words[: count + 1]).rstrip(",;:" + _SENTENCE_END)
    subject = _VERB.split(text, maxsplit=1)[0]
    yield subject
    yield f"What is {_lowered(subject)}?"


def _digests(text: str, chat: bool) -> Iterator[str]:
    words, keys = text.split(), keywords(text)
    subject = _VERB.split(text, maxsplit=1)[0]
    for key in sorted(keys, key=len, reverse=True)[:4]:
        yield _capitalised(key)
    yield _capitalised(" ".join(keys[:_LONGEST_SPAN]))
    for count in range(6, min(len(words), _LONGEST_SPAN + 1), 2):
        yield " ".join(words[:count])
    for clause in re.split(r"[,;:.!?]\s+", text)[1:4]:
        yield _capitalised(clause.rstrip(_SENTENCE_END))
    if chat:
        yield from (form.format(_lowered(subject)) for form in _TOPIC_FORMS)
        yield from (form.format(" ".join(keys[:_LONGEST_SPAN])) for form in _COPY_FORMS[1:3])
    else:  # a base model goes on from a text's end to its repetition
        yield from (f"{text} {words[0]}", " ".join(words[-2:]))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _lowered(text: str) -> str:
    return text[:1].lower() + text[1:]
