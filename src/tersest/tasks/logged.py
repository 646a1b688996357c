"""Rows from a log repeat the prompt that they were made with. The prompt under test takes that copy's place.

Left in, the copy would answer for any prompt, however much was cut. The prompt may be the logged one, or a
shorter or reworded form of it. In that case the copy is the text that all the rows have in common.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tersest.segments import copied_share, sentences
from tersest.tasks.copies import Copy, Sought, is_short, squeezed
from tersest.tasks.pairs import INSTRUCTING, INSTRUCTION, Logged, Pair, Pairs, Slot
from tersest.tasks.prompt_file import Turn, parse

_WORDS_IN_COMMON = {"system": 0.5, "user": 0.75, "query": 0.75}
"""The share of a prompt's words that must be in the rows' common text, for it to be a form of that text."""
_LEAD_IN = re.compile(r"(?:\S+\s+){3,}?\S*:\s+")


def take_out_copies(pairs: Pairs, prompt: str, original: bool, like: Pairs) -> None:
    """With `original`, the prompt is the one in use, so what stands beside a copy of it is no part of it."""
    file = parse(prompt)
    own = Sought("\n\n".join(t.content for t in file.turns if t.role in ("", *INSTRUCTING)), file.dialect)
    if own.words and not any(
        _take_out(pairs, own, role, original, like.logged) for role in ("system", "user")
    ):
        texts = {_holder(pair, "system") for pair in pairs}
        if len(texts) == 1 and texts != {""}:
            pairs.notices.append("The rows' system turn is not like the prompt, so the model is shown both.")
    spoken = [turn for turn in file.turns if turn.role in ("user", "assistant")]
    if spoken:
        _drop_examples(pairs, spoken, original)
    if spoken and spoken[-1].role == "user" and (asking := Sought(spoken[-1].content, file.dialect)).words:
        # Where the instruction is in the system turn, this one is a mere form, which a row has or has not.
        only_exact = Logged("query", frozenset(), keeps_the_rest=True)
        _take_out(pairs, asking, "query", original, only_exact if own.words else like.logged)


def _take_out(pairs: Pairs, own: Sought, role: str, original: bool, known: Logged | None) -> bool:
    """From the turn of that `role` in each row that repeats `own`. Says whether any does."""
    texts = [_holder(pair, role) for pair in pairs]
    copies = list(map(own.copy_in, texts, pairs))
    if known and known.role == role:
        logged = known
    else:
        if role != "system" and is_short(own.words) and 2 * sum(map(bool, copies)) <= max(2, len(pairs)):
            copies = [None] * len(pairs)
        logged = _how_logged(pairs, texts, copies, own, role, original)
    parts, changed = logged.common | set(map(squeezed, _pieces(own.text))), 0
    for row, (text, copy) in enumerate(zip(texts, copies, strict=True)):
        if copy and not logged.keeps_the_rest:
            copy = copy._replace(before=_without(copy.before, parts), after=_without(copy.after, parts))
        elif not copy and logged.common and _is_a_form(own.words, text, role):
            copy = _known_part(text, parts)
        if copy and (pair := _emptied(pairs[row], role, copy)):
            pairs[row], changed = pair, changed + 1
    if not changed:
        return False
    empty = dict.fromkeys(sorted({name for pair in pairs for name in pair.others}), "")
    pairs[:] = (replace(pair, others={**empty, **pair.others}) for pair in pairs)
    if pairs.logged is None:
        pairs.logged = logged
        rows, turn = "The" if changed == len(pairs) else "Some", role if role == "system" else "user's"
        form = "" if logged.keeps_the_rest and all(copies) else ", or another form of it,"
        pairs.notices.append(
            f"{rows} rows hold the prompt{form} in the {turn} turn. Each prompt that is graded takes that "
            "copy's place."
        )
    return True


def _how_logged(
    pairs: Pairs, texts: list[str], copies: list[Copy | None], own: Sought, role: str, original: bool
) -> Logged:
    common, copy = _common(texts, copies, own.words, role), next(filter(None, copies), None)
    if not (copy or _is_a_form(own.words, " ".join(common), role)):
        common = []
    bare = squeezed(own.text)
    rest = " ".join(piece for piece in common if squeezed(piece) not in bare)
    if copy is None or not rest:
        return Logged(role, frozenset(map(squeezed, common)), keeps_the_rest=copy is not None)
    # The rest is either an application's own text around the prompt, or what was cut from the prompt.
    gaps = [copy.before[len(copy.before.rstrip()) :], copy.after[: -len(copy.after.lstrip())]]
    widest = max((gap.count("\n") for gap in re.findall(r"\s+", own.text.strip())), default=0)
    apart = all(gap.count("\n") > widest for gap, side in zip(gaps, copy[:2], strict=True) if side.strip())
    answers = 2 * sum(bool(pair.answer and pair.answer in rest) for pair in pairs) > len(pairs)
    keeps = (apart or not answers) if original else (apart and not answers and len(rest) < len(own.text))
    return Logged(role, frozenset(map(squeezed, common)), keeps)


def _common(texts: list[str], copies: list[Copy | None], words: str, role: str) -> list[str]:
    """The sentences of all those `texts` that could hold a form of the prompt."""
    if role == "system":
        alike = [
            text for text, copy in zip(texts, copies, strict=True) if copy or _is_a_form(words, text, role)
        ]
        if len(alike) < min(2, len(texts)):
            return []
    elif len(set(alike := texts)) < 2:
        return []
    first, *others = dict.fromkeys(alike)
    common = [(piece, squeezed(piece)) for piece in _pieces(first) if piece.strip()]
    for other in map(squeezed, others):
        if not (common := [each for each in common if each[1] in other]):
            break
    return [piece for piece, _ in common]


@lru_cache(256)
def _is_a_form(words: str, text: str, role: str) -> bool:
    """Whether the prompt, whose words those are, could have been made from `text` by cutting or adding."""
    if not text.strip():
        return False
    cut = copied_share(words, text) >= _WORDS_IN_COMMON[role]
    return cut or (not is_short(text) and copied_share(text, words) >= _WORDS_IN_COMMON["user"])


@lru_cache(256)
def _pieces(text: str) -> list[str]:
    """Its sentences. An instruction that leads into a row's text with a colon is one too."""
    pieces: list[str] = []
    for sentence in sentences(text):
        lead = found[0] if (found := _LEAD_IN.match(sentence)) else ""
        pieces += filter(None, [lead, sentence[len(lead) :]])
    return pieces


def _without(text: str, known: frozenset[str]) -> str:
    return "".join(piece for piece in _pieces(text) if squeezed(piece) not in known)


def _known_part(text: str, known: frozenset[str]) -> Copy | None:
    pieces = _pieces(text)
    first = next(
        (index for index, piece in enumerate(pieces) if piece.strip() and squeezed(piece) in known), None
    )
    if first is None:
        return None
    return Copy("".join(pieces[:first]), "\n" + _without("".join(pieces[first:]), known).lstrip(), {})


def _first_of_the_users(pair: Pair) -> int | None:
    """Its index among the row's turns, or None if that is the query."""
    return next((index for index, (role, _) in enumerate(pair.earlier) if role == "user"), None)


def _holder(pair: Pair, role: str) -> str:
    if role == "system":
        return "\n\n".join(text for own, text in pair.turns if own in INSTRUCTING)
    index = _first_of_the_users(pair) if role == "user" else None
    return pair.query if index is None else pair.turns[index][1]


def _emptied(pair: Pair, role: str, copy: Copy) -> Pair | None:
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
        said = [(role, squeezed(text)) for role, text in turns if role not in INSTRUCTING]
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
