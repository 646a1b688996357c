"""The strategies of `fit`. All but the last two write prose, and change one part of an outline at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tersest.models.base import Tokens
from tersest.search.loop import FIRST, Strategy
from tersest.search.strategies.base import Proposal, Proposals, Proposer
from tersest.tasks.editing import crossings, edits
from tersest.tasks.fitting.fitter import Fitter
from tersest.tasks.fitting.naming import Namer
from tersest.tasks.fitting.outlines import TURNS, Outline
from tersest.tasks.fitting.revising import guesses, one_line, revisions
from tersest.tasks.fitting.wording import CLOSERS, LAYOUTS, VOICES
from tersest.tasks.race import MENDABLE_FLAWS

_Item = TypeVar("_Item")
_SHORTEST_SENTENCE = 3
_NAMING_ROWS = 6
_FIRST_EXAMPLES = (4, 8)
_FIRST_IN_THE_TEXT = 3
_LIKEWISE = "Do the same for this, and reply with the answer only"
_MOST_EXAMPLES = {True: 16, False: 6}
"""As turns, and within the prompt's text."""
_VARIANTS = 6
_KEPT = 2
_AFTER_A_QUERY = "{} {}"
"""How a base model is shown a row, and so the layout that it is likeliest to go on with."""


def fit_strategies(fitter: Fitter, proposer: Proposer | None) -> Iterator[Strategy]:
    shortest = fitter.standings.purpose.goal is not None
    flaws = 0 if fitter.race.keeps_outsiders else MENDABLE_FLAWS  # a mended sentence is seldom prose

    def prose(name: str, share: float, propose: Callable[[], list[str]]) -> Strategy:
        if share != FIRST and name != "naming":  # names take the model's own knowledge, and are dear
            return Strategy(name, _proposals(lambda: fitter.race.best_of(propose), flaws), share)
        return Strategy(name, _proposals(propose, flaws, once=share == FIRST), share)

    def tokens(name: str, share: float, propose: Callable[[Fitter], list[Tokens]]) -> Strategy:
        best = partial(fitter.race.best_of, partial(propose, fitter))
        return Strategy(name, _proposals(best, MENDABLE_FLAWS), share)

    yield prose("seeds", FIRST, lambda: _seeds(fitter))
    yield prose("forms", 3 if fitter.takes_turns else 8, lambda: _varied(fitter, _reworded))
    if fitter.pool and fitter.space.max_length >= _SHORTEST_SENTENCE:
        is_base = fitter.space.frame.messages is None
        namer = Namer(fitter.space)
        yield prose("naming", FIRST, lambda: _named(fitter, namer))
        yield prose("naming", 1 if fitter.takes_turns else 2.5, lambda: _named(fitter, namer))
        yield prose(
            "examples", 8 if fitter.takes_turns else 4 if is_base else 0.3, lambda: _varied(fitter, _shown)
        )
        yield prose("guesses", 4 if proposer else 0.4, lambda: guesses(fitter, proposer))
        yield prose("revising", 4 if proposer else 0.8, lambda: revisions(fitter, proposer))
    yield tokens("edits", 8 if shortest else 0.3 if fitter.takes_turns else 2, edits)
    yield tokens("crossing", 2 if shortest else 0.2, crossings)


def _proposals(propose: Callable[[], Sequence[Tokens | str]], flaws: int, once: bool = False) -> Proposals:
    """A few prompts at a time, so that a small limit is not spent on one long list."""
    while True:
        prompts = propose()
        for start in range(0, max(1, len(prompts)), _KEPT):
            yield Proposal(prompts[start : start + _KEPT], flaws)
        if once:
            return


def _seeds(fitter: Fitter) -> list[str]:
    wording, starts = fitter.wording, fitter.starts
    outlines = [*starts, *(replace(start, rule=rule) for start in starts[:1] for rule in wording.rules[:2])]
    if fitter.takes_turns and fitter.pool:
        shown = [tuple(fitter.sample(size)) for size in _FIRST_EXAMPLES]
        outlines += [replace(start, examples=rows) for start in [*starts[:1], Outline()] for rows in shown]
    elif fitter.pool and wording.unit == "sentence":  # a change to a sentence is easier shown than named
        rows = tuple(fitter.sample(_FIRST_IN_THE_TEXT))
        outlines += [Outline(_LIKEWISE, examples=rows, layout=layout) for layout in LAYOUTS[-2:]]
    outlines += [Outline(rule=rule) for rule in wording.rules[:3]]
    outlines += [Outline(task, closer=".") for task in wording.unnamed[:4] if wording.labels]
    outlines += [Outline(task) for task in wording.unnamed[-4:] if not fitter.takes_turns]
    return fitter.texts(_in_place(fitter, outline) for outline in outlines)


def _named(fitter: Fitter, namer: Namer) -> list[str]:
    """New names in the leading outline, and in another form in case that one suits only its own name."""
    wording, rows = fitter.wording, [fitter.pairs[row] for row in fitter.sample(_NAMING_ROWS)]
    names = namer.names([(one_line(pair.query), one_line(pair.answer or "")) for pair in rows])
    fitter.names += names
    leader, outlines = replace(fitter.parent_outline(), given=False), []
    task = leader.task if "{name}" in leader.task else wording.named_forms[0]
    for name in names:
        fitter.lexicon.add_topic(name)
        rule = "" if wording.unit == "sentence" else _any(fitter, wording.rules[:3])
        outlines.append(replace(leader, name=name, task=task))
        outlines.append(replace(leader, name=name, task=_any(fitter, wording.named_forms[:5]), rule=rule))
    return fitter.texts(
        _in_place(fitter, outline) for outline in (outlines[::2] if fitter.takes_turns else outlines)
    )


def _in_place(fitter: Fitter, outline: Outline) -> Outline:
    """No query follows a system turn, which has a voice of its own."""
    if not fitter.task.placement.apart:
        return outline
    return replace(outline, closer=".", voice=outline.voice or VOICES[0])


def _varied(fitter: Fitter, change: Callable[[Fitter, Outline], Outline]) -> list[str]:
    parent = fitter.parent_outline()
    return fitter.likeliest([change(fitter, parent) for _ in range(_VARIANTS)], _KEPT)


def _any(fitter: Fitter, items: Sequence[_Item]) -> _Item:
    return items[int(fitter.random.integers(len(items)))]


def _reworded(fitter: Fitter, outline: Outline) -> Outline:
    """With another task, name, rule, order, voice or last mark, and now and then a second change."""
    wording, move = fitter.wording, fitter.random.random()
    if move < 0.25 or (outline.given and move < 0.85):
        outline = replace(outline, rule=_any(fitter, ["", *wording.rules]))
        outline = replace(outline, rule_first=fitter.random.random() < 0.5) if outline.given else outline
    elif move < 0.55 or outline.given:
        named = wording.named_forms if fitter.names else []
        name = outline.name or (_any(fitter, fitter.names) if fitter.names else "")
        forms = (
            named if named and fitter.random.random() < (0.6 if wording.labels else 0.95) else wording.unnamed
        )
        outline = replace(outline, task=_any(fitter, forms), name=name, given=False)
    elif move < 0.7 and fitter.names:
        outline = replace(outline, name=_any(fitter, fitter.names))
    elif move < 0.8:
        outline = replace(outline, rule_first=not outline.rule_first)
    elif move < 0.9:
        outline = replace(outline, closer=_any(fitter, CLOSERS))
    else:
        outline = replace(outline, voice=_any(fitter, ["", *VOICES]))
    return _reworded(fitter, outline) if fitter.random.random() < 0.25 else _in_place(fitter, outline)


def _shown(fitter: Fitter, outline: Outline) -> Outline:
    """With other worked examples, more, fewer, or the same in another order or layout."""
    random, rows, move = fitter.random, list(outline.examples), fitter.random.random()
    layout = outline.layout
    if not fitter.takes_turns and (not rows or move > 0.85):
        is_base = fitter.space.frame.messages is None
        layout = _any(fitter, [*LAYOUTS, *[_AFTER_A_QUERY] * len(LAYOUTS)] if is_base else LAYOUTS)
    most = _MOST_EXAMPLES[layout == TURNS]
    fresh = [row for row in fitter.sample(most) if row not in rows]
    if not rows or move < 0.15:
        rows = fitter.sample(len(rows) or int(random.integers(1, most // 2 + 1)))
    elif move < 0.4:
        rows += fresh[: min(most - len(rows), int(random.integers(1, 5)))]
    elif move < 0.7:
        # Rows share all that comes before the first change, so a late one is the cheapest to try.
        place = max(random.integers(len(rows), size=2))
        rows[place : place + 1] = fresh[:1]
    elif move < 0.8:
        del rows[random.integers(len(rows))]
    else:
        rows.append(rows.pop(random.integers(len(rows))))
    return replace(outline, examples=tuple(rows), layout=layout)
