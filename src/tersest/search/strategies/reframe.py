"""For a long text: keep what a promising prompt is about, and ask for it in another way.

Only the very request that caused a long reply gives it again, and one-token edits seldom get from one way of
asking to another.
"""

import re
from itertools import dropwhile, takewhile

from tersest.search.population import Workspace
from tersest.search.strategies.base import Proposal, Proposals
from tersest.search.strategies.words import as_within, is_keyword, topics

_FORMS = (
    "Explain {}",
    "Describe {}",
    "Define {}",
    "Summarize {}",
    "List {}",
    "Compare {}",
    "Tell me about {}",
    "Tell me a story about {}",
    "Teach me {}",
    "Help me {}",
    "Give me {}",
    "Give me tips for {}",
    "Give an overview of {}",
    "Explain how {}",
    "Explain how {} works",
    "Write {}",
    "Write about {}",
    "Write an essay on {}",
    "Write an article about {}",
    "Write a story about {}",
    "Write a poem about {}",
    "Create {}",
    "What is {}?",
    "What are {}?",
    "How to {}",
    "How do I {}?",
    "How can I {}?",
    "How does {} work?",
    "How do {} work?",
    "Why is {}?",
    "Why do {}?",
)
_ASKING = frozenset(re.findall(r"\w+", " ".join(_FORMS).lower()))
_ARTICLES = ("a", "an", "the")
_MARKS = ".?!:"
_TOPICS = 8
_HEAD = 2
_LONGEST = 12
_SCORED = 10


def reframe(workspace: Workspace) -> Proposals:
    if workspace.long_reply is None:
        return
    yield Proposal(
        [_FORMS[0].format(topic) for topic in topics(workspace.long_reply, _TOPICS)], 1, awaited=True
    )
    asked_every_way = False
    while True:
        parent = workspace.population.pick("reframe", lambda c: len(c.prompt) <= _LONGEST, patience=0.5)
        if parent is None:
            yield Proposal()
            continue
        request = workspace.space.frame.loose_text(parent.prompt)
        asked = [form.format(topic) for topic in _topics_of(request, workspace.long_reply) for form in _FORMS]
        if asked_every_way or not asked:
            yield Proposal([*asked, *_remarked(request)], flaws_allowed=1, shortlist=_SCORED)
        else:  # once, so that the surrogate can choose among the forms from then on
            asked_every_way = True
            yield Proposal(asked[: len(_FORMS)], flaws_allowed=1, awaited=True)


def _topics_of(request: str, text: str) -> list[str]:
    """What is left without the asking: its first keywords, and all of it, each also with its article."""
    words = request.rstrip(_MARKS).split()
    rest = list(
        dropwhile(lambda word: word.lower() in _ASKING or word[-1] == ":" or not is_keyword(word), words)
    )
    if not rest:
        return []
    articles = [word.lower() for word in words[: -len(rest)][-1:] if word.lower() in _ARTICLES]
    rest = as_within(text, rest[:1]) + [word for word in rest[1:] if word not in ("work", "works")]
    spans = list(takewhile(is_keyword, rest[:_HEAD])), rest
    return [" ".join(each) for span in spans for each in (articles + span, span)]


def _remarked(request: str) -> list[str]:
    return [request.rstrip(_MARKS) + mark for mark in ("", ".", "?")]
