"""A prompt file as pieces that can be left out, and the file that is left without them."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal

from tersest.errors import InputError
from tersest.prompts.vocabulary import Vocabulary
from tersest.segments import graphemes, unbroken_spans, word_spans
from tersest.tasks import templates
from tersest.tasks.placement import placeholders
from tersest.tasks.prompt_file import PromptFile, parse
from tersest.tasks.shrinking.blocks import Blocks, Span, Support, Unit

Cut = Literal["sentences", "words", "tokens"]
CUTS: tuple[Cut, ...] = ("sentences", "words", "tokens")
_CONTROL = re.compile(
    r"(?P<opens>\{%[-+]?\s*(?:if|for)\b|\{\{~?[#^]\s*\w)|(?P<closes>\{%[-+]?\s*end(?:if|for)\b|\{\{~?/)"
    r"|\{%[-+]?\s*el(?:if|se)\b|\{\{~?\s*else\b"
)
_SILENT = ("{%", "{#", "{{!")
_GAP = re.compile(rb"\0+")


def _pinned(content: str, dialect: templates.Dialect, keep: Sequence[str]) -> Iterator[re.Match[str]]:
    """The tags of an `if` or a `for` are not: they go together, once all between them has gone."""
    yield from (tag for tag in templates.tags(content, dialect) if not _CONTROL.match(tag[0]))
    yield from (found for kept in keep for found in re.finditer(re.escape(kept), content))


def _census(file: PromptFile, keep: Sequence[str]) -> Counter[str]:
    return Counter(found[0] for part in file.parts for found in _pinned(part.content, file.dialect, keep))


def _clashes(file: PromptFile) -> int:
    return sum(first.role == second.role for first, second in pairwise(file.turns))


def _shifted(span: tuple[int, int], by: int) -> Span:
    return Span(span[0] + by, span[1] + by)


def _meets(first: Span, second: Span) -> bool:
    return first.start < second.end and second.start < first.end


class Cuts:
    """Places are in `body`, which is the contents of the file's parts with a line break between them."""

    def __init__(self, text: str, keep: Sequence[str] = ()) -> None:
        self.file, self._keep = parse(text), keep
        contents, self.body = [part.content for part in self.file.parts], self.file.words
        starts = accumulate((len(content) + 1 for content in contents), initial=0)
        self._parts = [Span(start, end - 1) for start, end in pairwise(starts)]
        self._pins = bytearray(len(self.body))
        self._plain: list[str] = []
        self._controls: list[Support] = []
        self._supports: list[Support] = []
        self.pieces: list[Unit] = []
        """In order. Those that are `pinned` stay whatever is asked."""
        self._unbroken: list[Span] = []
        """Links and the like, which a finer cut than sentences takes whole."""
        for part, span in zip(self.file.parts, self._parts, strict=True):
            self._read(part.content, span.start)
            if part.whole:
                self._join(span, solid=True)
        self._pairs = [index for index in range(len(contents) - 1) if self._is_an_example(index)]
        for index in self._pairs:
            self._join(Span(self._parts[index].start, self._parts[index + 1].end))
        self._supports.sort(key=lambda support: support.over.end - support.over.start)

    def pinned(self, span: Span) -> bool:
        return 1 in self._pins[span.start : span.end]

    @property
    def free(self) -> list[int]:
        return [index for index, piece in enumerate(self.pieces) if not self.pinned(piece.span)]

    def allows(self, text: str) -> bool:
        """Whether it is a sound file of the same kind, with all that must stay."""
        try:
            placeholders(text)
        except InputError:
            return False
        file = parse(text)
        same = file.kind == self.file.kind and file.is_conversation == self.file.is_conversation
        same &= _clashes(file) <= _clashes(self.file)
        same &= file.keeps_braces_of(self.file)
        return same and _census(file, self._keep) == _census(self.file, self._keep)

    def only(self, kept: Collection[int]) -> str:
        """The file with just these of its pieces, and what they need."""
        return self.rewritten(self._contents(self._staying(kept)))

    def rewritten(self, contents: Sequence[str | None]) -> str:
        """An example that has lost either of its turns goes altogether, or if it must stay, stays whole."""
        contents = list(contents)
        for index in self._pairs:
            both = slice(index, index + 2)
            if None in contents[both]:
                stays = any(map(self.pinned, self._parts[both]))
                contents[both] = (part.content if stays else None for part in self.file.parts[both])
        if contents.count(None) == len(contents):  # a conversation needs a turn
            contents[0] = ""
        return self.file.rewritten(contents)

    def replaced(self, span: Span, text: str) -> str:
        """With other words in place of some of one part's."""
        contents = [
            f"{self.body[part.start : span.start]}{text}{self.body[span.end : part.end]}"
            if part.start <= span.start and span.end <= part.end
            else self.body[part.start : part.end]
            for part in self._parts
        ]
        return self.rewritten(contents)

    def traced(self, text: str) -> frozenset[int] | None:
        """The pieces that give `text`, if any are found to."""
        body, kept, place = parse(text).words, set[int](), 0
        for index, (span, _, _) in enumerate(self.pieces):
            piece = self.body[span.start : span.end]
            if (found := body.find(piece, place)) >= 0:
                kept.add(index)
                place = found + len(piece)
        return frozenset(kept.intersection(self.free)) if self.only(kept) == text else None

    def refine(self, vocabulary: Vocabulary | None = None) -> "Cuts":
        """Make its pieces words, or with a vocabulary tokens, each with whole graphemes."""
        letters, finer = list("\n".join(self._plain)), set[Unit]()
        unbroken = bytearray(self._pins)
        for start, end in self._unbroken:
            letters[start:end], unbroken[start:end] = "x" * (end - start), b"\1" * (end - start)
        plain = "".join(letters)
        for group, (span, _, solid) in enumerate(self.pieces):
            words = (_shifted(word, span.start) for word in word_spans(plain[span.start : span.end]))
            for word in [span] if solid else words:
                whole = solid or 1 in unbroken[word.start : word.end]
                parts = self._tokens(word, vocabulary) if vocabulary and not whole else [word]
                finer |= {Unit(part, group, solid) for part in parts}
        own = {piece.span for piece in self.pieces}
        loose = [support.spans[0] for support in self._supports if support.loose]
        finer |= {Unit(span, -1) for span in loose if not any(_meets(span, other) for other in own)}
        self._supports = [support for support in self._supports if not support.loose]
        self.pieces = sorted(finer)
        return self

    def _tokens(self, word: Span, vocabulary: Vocabulary) -> list[Span]:
        text = self.body[word.start : word.end]
        spelling = vocabulary.spell(" " * self.body.endswith(" ", 0, word.start) + text)
        from_the_end = set(accumulate(len(vocabulary.bytes((token,))) for token in reversed(spelling)))
        places = accumulate(map(len, graphemes(text)))
        cuts = {0, len(text), *(place for place in places if len(text[place:].encode()) in from_the_end)}
        return [_shifted(ends, word.start) for ends in pairwise(sorted(cuts))]

    def _read(self, content: str, offset: int) -> None:
        for found in _pinned(content, self.file.dialect, self._keep):
            self._pins[slice(*_shifted(found.span(), offset))] = b"\1" * len(found[0])
        plain, blocks, opened = list(content), list[Support](), list[list[Span]]()
        for tag in templates.tags(content, self.file.dialect):
            # To the reader of prose, a value is a word, and a statement is nothing.
            control = _CONTROL.match(tag[0])
            silent = control or (tag[0].startswith(_SILENT) and "endraw" not in tag[0])
            plain[slice(*tag.span())] = " " * len(tag[0]) if silent else "X".ljust(len(tag[0]), "x")
            if control:
                if control["opens"] or not opened:
                    opened.append([])
                opened[-1].append(_shifted(tag.span(), offset))
                if control["closes"]:
                    tags = tuple(opened.pop())
                    blocks.append(Support(tags, Span(tags[0].start, tags[-1].end)))
        self._plain.append("".join(plain))
        read, group = Blocks(self._plain[-1]), max((piece.group + 1 for piece in self.pieces), default=0)
        self.pieces += (Unit(_shifted(span, offset), group + own, solid) for span, own, solid in read.units)
        for spans, over, loose in read.supports:
            self._supports.append(
                Support(tuple(_shifted(s, offset) for s in spans), _shifted(over, offset), loose)
            )
        self._controls += blocks
        for span in unbroken_spans(self._plain[-1]):
            self._unbroken.append(shifted := _shifted(span, offset))
            self._join(shifted)  # a link's text may hold a full stop
        for block in blocks:
            if any(_meets(tag, piece.span) for tag in block.spans for piece in self.pieces):
                self._join(block.over)  # one sentence has a part on each side of a tag

    def _is_an_example(self, index: int) -> bool:
        if [part.role for part in self.file.parts[index : index + 2]] != ["user", "assistant"]:
            return False
        if index + 2 == len(self._parts) and self.pinned(self._parts[index]):  # the query, and a prefill
            self._pins[slice(*self._parts[-1])] = b"\1" * len(self.file.parts[-1].content)
            return False
        return True

    def _join(self, span: Span, solid: bool = False) -> None:
        """Make one piece of it, and of all that it touches."""
        if inside := [piece for piece in self.pieces if _meets(piece.span, span)]:
            whole = Span(min(span.start, inside[0].span.start), max(span.end, inside[-1].span.end))
            first = bisect_left(self.pieces, inside[0])
            solid |= any(piece.solid for piece in inside)
            self.pieces[first : first + len(inside)] = [Unit(whole, inside[0].group, solid)]

    def _staying(self, kept: Collection[int]) -> bytearray:
        stays = bytearray(self._pins)

        def mark(spans: Iterable[Span]) -> None:
            for start, end in spans:
                stays[start:end] = b"\1" * (end - start)

        mark(
            piece.span for index, piece in enumerate(self.pieces) if index in kept or self.pinned(piece.span)
        )
        for _ in range(2):  # a heading may have a tag in it, or stand between two
            for spans, over, _ in self._supports + self._controls:
                if stays.find(1, *over) >= 0 or any(map(self.pinned, spans)):
                    mark(spans)
        return stays

    def _contents(self, stays: bytearray) -> list[str | None]:
        contents: list[str | None] = []
        for start, end in self._parts:
            content, own = self.body[start:end], stays[start:end]
            first, last = own.find(1), own.rfind(1) + 1
            if first < 0:
                contents.append(None if content.strip() else content)
                continue
            pieces, place = [content[: len(content) - len(content.lstrip())][:first]], first
            for gap in _GAP.finditer(own, first, last):
                pieces += [content[place : gap.start()], _bridge(content, *gap.span())]
                place = gap.end()
            contents.append(
                "".join([*pieces, content[place:last], content[max(last, len(content.rstrip())) :]])
            )
        return contents


def _bridge(text: str, start: int, end: int) -> str:
    """What stands for a gap: the widest break that it swallowed, and the indentation of its last line."""
    gap = text[start:end]
    if gap.isspace():
        return gap
    if text[start - 1] == " ":  # after a list's marker
        return ""
    runs: list[str] = re.findall(r"\s+", gap)
    if breaks := [run for run in runs if "\n" in run]:
        widest = max(breaks, key=lambda run: run.count("\n"))
        return widest[: widest.rindex("\n")] + breaks[-1][breaks[-1].rindex("\n") :]
    return runs[0] if runs and (gap[-1].isspace() or text[end].isalnum()) else ""
