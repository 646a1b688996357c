"""The strategies of `shrink`: weigh each part, keep the useful ones, cut ever finer, and rewrite."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.search.strategies.base import FIRST, Proposal, Proposals, Proposer, Strategy
from tersest.search.strategies.guesses import sample_lines
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import keywords
from tersest.tasks.inventing import edited
from tersest.tasks.outline import SECTION, SENTENCE, WORD, Outline, Span
from tersest.tasks.race import MENDABLE_FLAWS, Race, Racer, repeated

_WEIGHING_SHARE = 0.15
_MOST_PARTS = 60
_WEIGHING_ROWS = 72
_MOVES = {"sentences": 0.2, "words": 0.35, "tokens": 0.1, "restoring": 0.15, "rewording": 0.2}
_REWRITING_SHARE = 0.06
_LONGEST_REWRITE = 24
_SHORTENED = (
    "Long: Please tell me which country this city is in.\nShort: Name this city's country.\n\n"
    "Long: You must always make sure that you reply in French.\nShort: Reply in French.\n\n"
    "Long: {}\nShort:"
)
_SHORTEN = "Say this in as few words as possible, and write nothing else:\n\n{}"


class Cutter(Racer):
    def __init__(self, race: Race, lexicon: Lexicon, outline: Outline) -> None:
        super().__init__(race, lexicon)
        self.outline = outline
        self.parts = outline.pieces(outline.original, SENTENCE)
        """The original's sentences, or runs of them if the limits cannot weigh so many."""
        self.weighed_rows = 0

    def tokens(self, text: str) -> Tokens | None:
        if not self.outline.intact(text):
            return None
        if self.space.rho < 1:
            return super().tokens(text)
        try:  # with no nucleus test, a prompt need not keep its own tokens once it is pasted
            self.space.vocabulary.require_no_control(text, "prompt")
            return self.space.vocabulary.require_spellable(text, "prompt")
        except InputError:
            return None

    def lacking(self, part: Span) -> str:
        return self.outline.without(self.outline.original, [part])

    def plan_parts(self) -> None:
        """Choose the parts that the limits can weigh, and the rows to weigh each on."""
        task, original, first = self.task, self.outline.original, self.race.rungs[0]
        allowance = _WEIGHING_SHARE * (task.meter.tokens + task.meter.outlook())
        # Without one part, the prompt shares on average its first half with the original.
        shared, row = task.cost(original, 0) / 2, task.cost(original, 1) - task.cost(original, 0)
        most = int(max(2, min(_MOST_PARTS, allowance / (shared + first * row))))
        if len(self.parts) > most:
            sections = self.outline.pieces(original, SECTION)
            pieces = sections if most / 2 <= len(sections) <= most else self.parts
            edges = sorted({math.ceil(len(pieces) * step / most) for step in range(most + 1)})
            self.parts = [Span(pieces[a].start, pieces[b - 1].end) for a, b in pairwise(edges)]
        rows = (allowance / len(self.parts) - shared) / row
        self.weighed_rows = int(min(len(task.searched), max(first, min(rows, _WEIGHING_ROWS))))


def shrink_strategies(cutter: Cutter, hint: str | None, proposer: Proposer | None) -> Iterator[Strategy]:
    def rewrites() -> Iterable[str]:
        return _rewrites(cutter, cutter.parent().text, proposer) if cutter.task.meter.used > 0.3 else ()

    def cuts(move: str) -> list[str]:
        return [_varied(cutter, cutter.parent().text, move)]

    bare = cutter.outline.only(cutter.outline.original, [])
    yield Strategy("seeds", iter([Proposal([bare, *filter(None, [hint])], MENDABLE_FLAWS)]), FIRST)
    yield Strategy("parts", _parts(cutter), FIRST)
    yield repeated("rewriting", _REWRITING_SHARE, rewrites)
    yield from (repeated(move, share, partial(cuts, move)) for move, share in _MOVES.items())


def _parts(cutter: Cutter) -> Proposals:
    outline, original = cutter.outline, cutter.outline.original
    cutter.plan_parts()
    alone = {part: outline.only(original, [part]) for part in cutter.parts}
    yield Proposal(reversed(alone.values()), MENDABLE_FLAWS)
    for part in cutter.parts:
        cutter.task.grade([original, cutter.lacking(part)], range(cutter.weighed_rows))
    sections = [outline.only(original, [part]) for part in outline.pieces(original, SECTION)[:_MOST_PARTS]]
    worthiest = _worthiest(cutter, alone, cutter.weighed_rows)
    yield Proposal([*worthiest, *sections, *map(cutter.lacking, cutter.parts)], MENDABLE_FLAWS)


def _worthiest(cutter: Cutter, alone: dict[Span, str], rows: int) -> Iterator[str]:
    """The few parts that the whole misses most, and the few that do most alone."""
    task, by_loss = cutter.task, cutter.standings.purpose.by_loss

    def strength(text: str, rows: int) -> float:
        grades = task.known(text, range(rows))
        values = [
            -(g.loss or 0) if by_loss else bool(g.passed) + g.margin / (abs(g.margin) + 4) for g in grades
        ]
        return sum(values) / len(values) if values else -math.inf

    missed = sorted(cutter.parts, key=lambda part: strength(cutter.lacking(part), rows))
    able = sorted(cutter.parts, key=lambda part: -strength(alone[part], cutter.race.rungs[0]))
    sizes = sorted({round(1.4**step) for step in range(2, 13)})
    for size in (size for size in sizes if size < len(missed)):
        yield cutter.outline.only(cutter.outline.original, missed[:size])
        if size <= 4:
            yield cutter.outline.only(cutter.outline.original, {*missed[: size - 1], able[0]})
            yield cutter.outline.only(cutter.outline.original, able[:size])


def _varied(cutter: Cutter, text: str, move: str) -> str:
    outline, random, frame = cutter.outline, cutter.random, cutter.space.frame
    if move == "restoring" or not text:
        return _restored(cutter, text)
    if move in ("tokens", "rewording"):
        tokens = cutter.space.vocabulary.spell(text)
        if move == "rewording":
            return frame.loose_text(edited(cutter.lexicon, tokens, len(tokens) + 1)).strip()
        place = int(random.integers(len(tokens)))
        return frame.loose_text(tokens[:place] + tokens[place + 1 :]).strip()
    pieces = outline.pieces(text, SENTENCE)
    if move == "words" or len(pieces) == 1:
        pieces = outline.pieces(text, WORD)
    size = min(len(pieces), int(random.geometric(max(0.3, min(0.7, 4 / len(pieces))))))
    start = int(random.integers(len(pieces) - size + 1))
    return outline.without(text, pieces[start : start + size])


def _restored(cutter: Cutter, text: str) -> str:
    """With one more of the original's sentences, about where it stood."""
    outline, original = cutter.outline, cutter.outline.original
    sentences = outline.pieces(original, SENTENCE)
    sentence = sentences[cutter.random.integers(len(sentences))]
    added = original[sentence.start : sentence.end].strip()
    later = (
        s
        for s in outline.pieces(text, SENTENCE)
        if original.rfind(text[s.start : s.end].strip()) > sentence.start
    )
    guess = len(text) * (cutter.random.random() < sentence.start / len(original))
    place = next((span.start for span in later), guess)
    return text if added in text else "\n".join(filter(None, [text[:place].rstrip(), added, text[place:]]))


def _rewrites(cutter: Cutter, text: str, proposer: Proposer | None) -> Iterator[str]:
    """With one of its longer sentences as a model would shorten it."""
    writer = proposer or Proposer(cutter.space.model, cutter.space.frame)
    sentences = cutter.outline.pieces(text, SENTENCE)
    if not sentences:
        return
    sizes = [end - start for start, end in sentences]
    start, end = sentences[cutter.random.choice(len(sizes), p=[size / len(text) for size in sizes])]
    sentence, spell = text[start:end].rstrip(), writer.frame.vocabulary.spell
    if (proposer is None or writer.frame.messages is None) and not writer.frame.as_text:
        context = spell(_SHORTENED.format(sentence))
    else:
        context = writer.asking(_SHORTEN.format(sentence))
    longest = min(_LONGEST_REWRITE, len(spell(sentence)))
    if len(context) + longest <= writer.model.info.context:
        for line in sample_lines(cutter.lexicon, writer, context, longest):
            # A small model may write something else altogether.
            words = keywords(line.lower())
            familiar = sum(word[:4] in cutter.outline.original.lower() for word in words)
            if proposer or 2 * familiar > len(words):
                yield (text[:start] + line + text[start + len(sentence) :]).strip()
