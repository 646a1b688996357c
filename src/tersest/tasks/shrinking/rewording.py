"""Shorter prompts in other words: a model's rewrite of a sentence, or one edit that it suggests."""

from collections.abc import Iterator

from tersest.search.strategies.base import Proposer
from tersest.search.strategies.guesses import sample_lines
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import keywords
from tersest.segments import terms, unbroken_spans
from tersest.tasks.editing import edited
from tersest.tasks.shrinking.cuts import Cuts

_REWRITING_SHARE = 0.25
_LONGEST_REWRITE = 24
_SHORTENED = (
    "Long: Please tell me which country this city is in.\nShort: Name this city's country.\n\n"
    "Long: You must always make sure that you reply in French.\nShort: Reply in French.\n\n"
    "Long: {}\nShort:"
)
_SHORTEN = "Say this in as few words as possible, and write nothing else:\n\n{}"


def reworded(cuts: Cuts, original: str, lexicon: Lexicon, proposer: Proposer | None) -> Iterator[str]:
    """With one of its longer sentences changed."""
    spans, random = [piece.span for piece in cuts.pieces if not piece.solid], lexicon.random
    if not spans:
        return
    sizes = [end - start for start, end in spans]
    span = spans[random.choice(len(spans), p=[size / sum(sizes) for size in sizes])]
    sentence, space = cuts.body[span.start : span.end], lexicon.space
    if random.random() < _REWRITING_SHARE:
        lines = map(str.strip, _rewrites(sentence, original, lexicon, proposer))
        yield from (cuts.replaced(span, line) for line in lines if line and keeps_links(line, sentence))
    elif tokens := space.vocabulary.spell(sentence):
        line = space.frame.loose_text(edited(lexicon, tokens, len(tokens) + 1)).strip()
        new = set(terms(line)) - set(terms(original))
        whole = all(len(space.vocabulary.spell(f"a {word}")) <= 2 for word in new)
        if line and whole and keeps_links(line, sentence) and not has_fragments(line, original):
            yield cuts.replaced(span, line)


def keeps_links(text: str, original: str) -> bool:
    """Whether each link, address and piece of code is still there. A cut of words may take one whole."""
    return all(original[start:end] in text for start, end in unbroken_spans(original))


def has_fragments(text: str, original: str) -> bool:
    """Whether one of its words is only the start or the end of one of the original's."""
    known = set(terms(original.casefold()))
    new = set(terms(text.casefold())) - known
    return any(word.startswith(part) or word.endswith(part) for part in new for word in known)


def _rewrites(sentence: str, original: str, lexicon: Lexicon, proposer: Proposer | None) -> Iterator[str]:
    writer = proposer or Proposer(lexicon.space.model, lexicon.space.frame)
    spell = writer.frame.vocabulary.spell
    if (proposer is None or writer.frame.messages is None) and not writer.frame.as_text:
        context = spell(_SHORTENED.format(sentence))
    else:
        context = writer.asking(_SHORTEN.format(sentence))
    longest = min(_LONGEST_REWRITE, len(spell(sentence)))
    if len(context) + longest <= writer.model.info.context:
        for line in sample_lines(lexicon, writer, context, longest):
            # A small model may write something else altogether, or be cut off inside a word.
            words = keywords(line.lower())
            familiar = sum(word[:4] in original.lower() for word in words)
            if proposer or (2 * familiar > len(words) and not has_fragments(line, original)):
                yield line
