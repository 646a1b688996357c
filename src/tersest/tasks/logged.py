"""Rows from a log repeat the prompt that they were made with. The prompt under test takes that copy's place.

Left in, the copy would answer for any prompt, however much was cut. The prompt may be the logged one, or a
shorter or reworded form of it. In that case the copy is the text that all the rows have in common.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tersest.segments import copied_share, sentences, terms
from tersest.tasks import templates
from tersest.tasks.pairs import INSTRUCTING, INSTRUCTION, Logged, Pair, Pairs, Slot
from tersest.tasks.prompt_file import Turn, parse
from tersest.tasks.shapes import PLACE_NAMES
from tersest.tasks.templates import TemplateFault

_UNMISTAKABLE_WORDS = 8
"""A text this long is not in a row by chance."""
_WORDS_IN_COMMON = {"system": 0.5, "user": 0.75, "query": 0.75}
"""The share of a prompt's words that must be in the rows' common text, for it to be a form of that text."""
_CLOSING = tuple(".!?:\u3002\uff01\uff1f\uff1a")
_LEAD_IN = re.compile(r"(?:\S+\s+){3,}?\S*:\s+")
_BLANK = re.compile("\0([^\0]*)\0")


class _Copy(NamedTuple):
    before: str
    after: str
    filled: dict[str, str]
    """What stands where the prompt has a placeholder that no column fills."""


def take_out_copies(pairs: Pairs, prompt: str, original: bool, like: Pairs) -> None:
    """With `original`, the prompt is the one in use, so what stands beside a copy of it is no part of it."""
    turns = parse(prompt).turns
    own = "\n\n".join(turn.content for turn in turns if turn.role in ("", *INSTRUCTING))
    if own.strip() and not any(_replace(pairs, own, role, original, like) for role in ("system", "user")):
        texts = {_holder(pair, "system") for pair in pairs}
        if len(texts) == 1 and texts != {""}:
            pairs.notices.append("The rows' system turn is not like the prompt, so the model is shown both.")
    if spoken := [turn for turn in turns if turn.role in ("user", "assistant")]:
        _drop_examples(pairs, spoken, original)
        if spoken[-1].role == "user":
            _replace(pairs, spoken[-1].content, "query", original, like, only_exact=bool(own.strip()))


def _replace(
    pairs: Pairs, own: str, role: str, original: bool, like: Pairs, only_exact: bool = False
) -> bool:
    """Take `own` out of the turn of that `role` in each row that repeats it. Says whether any does."""
    words = " ".join(terms(templates.TAG.sub(" ", own)))
    if not words:
        return False
    texts = [_holder(pair, role) for pair in pairs]
    copies = [_copy_in(text, own, pair) if text else None for text, pair in zip(texts, pairs, strict=True)]
    logged = like.logged if like.logged and like.logged.role == role else None
    if logged is None:
        if role != "system" and _is_short(words) and 2 * sum(map(bool, copies)) <= max(2, len(pairs)):
            copies = [None] * len(pairs)
        logged = (
            Logged(role, frozenset(), True)
            if only_exact
            else _logged(pairs, texts, copies, own, words, role, original)
        )
    if not (logged.common or any(copies)):
        return False
    known = logged.common | {_squeezed(piece) for piece in _pieces(own)}
    changed = 0
    for row, (text, copy) in enumerate(zip(texts, copies, strict=True)):
        if copy and not logged.keeps_the_rest:
            copy = copy._replace(before=_without(copy.before, known), after=_without(copy.after, known))
        elif not copy and logged.common and _is_a_form(words, text, role):
            copy = _known_part(text, known)
        if copy and (pair := _emptied(pairs[row], role, copy)):
            pairs[row], changed = pair, changed + 1
    if not changed:
        return False
    filled = dict.fromkeys((name for pair in pairs for name in pair.others), "")
    pairs[:] = (replace(pair, others=dict(sorted((filled | dict(pair.others)).items()))) for pair in pairs)
    if not only_exact:
        pairs.logged = logged
        pairs.notices.append(_notice(role, changed == len(pairs), logged.keeps_the_rest and all(copies)))
    return True


def _notice(role: str, everywhere: bool, exact: bool) -> str:
    rows, turn = "The rows" if everywhere else "Some rows", "system" if role == "system" else "user's"
    held = "repeat the prompt" if exact else "hold the prompt, or another form of it,"
    return f"{rows} {held} in the {turn} turn. Each prompt that is graded takes that copy's place."


def _logged(
    pairs: Pairs,
    texts: list[str],
    copies: list[_Copy | None],
    own: str,
    words: str,
    role: str,
    original: bool,
) -> Logged:
    common = _common(texts, words, role)
    copy = next(filter(None, copies), None)
    if not (copy or _is_a_form(words, " ".join(common), role)):
        return Logged(role, frozenset(), True)
    rest = " ".join(piece for piece in common if _squeezed(piece) not in _squeezed(own))
    if copy is None or not rest:
        return Logged(role, frozenset(map(_squeezed, common)), copy is not None)
    # The rest is either an application's own text around the prompt, or what was cut from the prompt.
    gaps = [copy.before[len(copy.before.rstrip()) :], copy.after[: -len(copy.after.lstrip())]]
    widest = max((gap.count("\n") for gap in re.findall(r"\s+", own.strip())), default=0)
    apart = all(gap.count("\n") > widest for gap, side in zip(gaps, copy[:2], strict=True) if side.strip())
    answers = 2 * sum(bool(pair.answer and pair.answer in rest) for pair in pairs) > len(pairs)
    keeps = (apart or not answers) if original else (apart and not answers and len(rest) < len(own))
    return Logged(role, frozenset(map(_squeezed, common)), keeps)


def _common(texts: list[str], words: str, role: str) -> list[str]:
    """The sentences of all those `texts` that could hold a form of the prompt."""
    if role == "system":
        alike = [text for text in texts if _is_a_form(words, text, role)]
        if len(alike) < min(2, len(texts)):
            return []
    elif len(set(alike := texts)) < 2:
        return []
    first, *others = dict.fromkeys(alike)
    common = [piece for piece in _pieces(first) if piece.strip()]
    for squeezed in map(_squeezed, others):
        if not (common := [piece for piece in common if _squeezed(piece) in squeezed]):
            break
    return common


@lru_cache(256)
def _is_a_form(words: str, text: str, role: str) -> bool:
    """Whether the prompt, whose words those are, could have been made from `text` by cutting or adding."""
    if not text.strip():
        return False
    grown = not _is_short(text) and copied_share(text, words) >= _WORDS_IN_COMMON["user"]
    return grown or copied_share(words, text) >= _WORDS_IN_COMMON[role]


def _is_short(text: str) -> bool:
    return len(terms(text)) < _UNMISTAKABLE_WORDS


def _squeezed(text: str) -> str:
    return "".join(text.split())


@lru_cache(256)
def _pieces(text: str) -> list[str]:
    """Its sentences. An instruction that leads into a row's text with a colon is one too."""
    pieces: list[str] = []
    for sentence in sentences(text):
        lead = found[0] if (found := _LEAD_IN.match(sentence)) else ""
        pieces += filter(None, [lead, sentence[len(lead) :]])
    return pieces


def _without(text: str, known: frozenset[str]) -> str:
    return "".join(piece for piece in _pieces(text) if _squeezed(piece) not in known)


def _known_part(text: str, known: frozenset[str]) -> _Copy | None:
    pieces = _pieces(text)
    first = next(
        (index for index, piece in enumerate(pieces) if piece.strip() and _squeezed(piece) in known), None
    )
    if first is None:
        return None
    return _Copy("".join(pieces[:first]), "\n" + _without("".join(pieces[first:]), known).lstrip(), {})


def _copy_in(text: str, own: str, pair: Pair) -> _Copy | None:
    return next(filter(None, (_found(text, form) for form in _forms(own, pair))), None)


def _forms(own: str, pair: Pair) -> Iterator[str]:
    """The prompt as this row would have filled it, with a blank for each name that the row leaves open."""
    if not (names := templates.names(own)):
        yield own
        return
    given = {**pair.others, **pair.values}
    given.pop(pair.query_name, None)
    blanks = {
        name: "\0query\0" if name in (*PLACE_NAMES, pair.query_name) else f"\0{name}\0" for name in names
    }
    for values in (given, {name: value for name, value in given.items() if value != ""}):
        with suppress(TemplateFault):
            yield templates.fill(own, blanks | values)
    yield own  # logged before it was filled


@lru_cache(256)
def _found(text: str, form: str) -> _Copy | None:
    """Where `text` holds `form`, whatever the white space."""
    parts, squeezed = _BLANK.split(form), _squeezed(text)
    literals, names, spans, at = list(map(_squeezed, parts[::2])), parts[1::2], [], 0
    for index, literal in enumerate(literals):
        closes_query = index == len(names) and names[-1:] == ["query"]  # which may hold that text too
        start = squeezed.rfind(literal, at) if closes_query else squeezed.find(literal, at)
        if start < 0:
            return None
        spans.append((start, at := start + len(literal)))
    places = [index for index, character in enumerate(text) if not character.isspace()] + [len(text)]
    before = text[: places[spans[0][0]]]
    after = text[places[at - 1] + 1 :] if at else text
    if _is_short(" ".join(parts[::2])) and not _stands_alone(before, form, after):
        return None
    gaps = zip(names, spans, spans[1:], strict=False)
    filled = {name.casefold(): text[places[left[1]] : places[right[0]]].strip() for name, left, right in gaps}
    return _Copy(before, after, filled)


def _stands_alone(before: str, form: str, after: str) -> bool:
    opens = not before.strip() or before.rstrip(" \t").endswith(("\n", *_CLOSING))
    return opens and (after.lstrip(" \t\r")[:1] in ("", "\n") or form.rstrip().endswith(_CLOSING))


def _first_of_the_users(pair: Pair) -> int | None:
    """Its index among the row's turns, or None if that is the query."""
    return next((index for index, (role, _) in enumerate(pair.earlier) if role == "user"), None)


def _holder(pair: Pair, role: str) -> str:
    if role == "system":
        return "\n\n".join(text for own, text in pair.turns if own in INSTRUCTING)
    index = _first_of_the_users(pair) if role == "user" else None
    return pair.query if index is None else pair.turns[index][1]


def _emptied(pair: Pair, role: str, copy: _Copy) -> Pair | None:
    """The row without the copy. None if that would leave it no query."""
    filled = {name: text for name, text in copy.filled.items() if text != f"{{{name}}}"}
    asked = filled.pop("query", "")
    asked = "" if role == "system" else asked
    rest = "\n".join(filter(None, [copy.before.strip(), asked, copy.after.strip()]))
    index = _first_of_the_users(pair) if role == "user" else None
    where = role if role == "system" or index is not None else "query"
    slot = Slot(where, copy.before.lstrip(), copy.after[: -len(copy.after.lstrip())])
    pair = replace(pair, others={**pair.others, **filled}, slot=None if asked else slot)
    if role == "system":
        first = next(own for own, _ in pair.turns if own in INSTRUCTING)
        others = (turn for turn in pair.turns if turn[0] not in INSTRUCTING)
        return replace(pair, turns=((first, rest), *others) if rest else tuple(others))
    if index is not None:
        return replace(pair, turns=(*pair.turns[:index], ("user", rest), *pair.turns[index + 1 :]))
    if not rest:
        return None
    written = (
        (rest + pair.written[0][len(pair.written[0].rstrip()) :], *pair.written[1:]) if pair.written else ()
    )
    added = pair.added if rest.startswith(pair.added.get(INSTRUCTION, "")) else {}
    return replace(pair, query=rest, written=written, added=added)


def _drop_examples(pairs: Pairs, spoken: Sequence[Turn], original: bool) -> None:
    """A conversation's worked examples are logged as each row's first rounds."""

    def rounds(turns: Sequence[tuple[str, str]]) -> list[tuple[tuple[str, str], ...]]:
        said = [(role, _squeezed(text)) for role, text in turns if role not in INSTRUCTING]
        return [tuple(said[start : start + 2]) for start in range(0, len(said) - 1, 2)]

    examples = set(rounds(spoken))
    if pairs.logged and not original and len({pair.query for pair in pairs}) > 1:  # some may have been cut
        examples |= set.intersection(*(set(rounds(pair.earlier)) for pair in pairs))
    for row, pair in enumerate(pairs):
        own = rounds(pair.earlier)
        if count := next((index for index, each in enumerate(own) if each not in examples), len(own)):
            instructing = tuple(turn for turn in pair.turns if turn[0] in INSTRUCTING)
            said = tuple(turn for turn in pair.turns if turn[0] not in INSTRUCTING)
            pairs[row] = replace(pair, turns=instructing + said[2 * count :])
