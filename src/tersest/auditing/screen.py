"""The screen: every text is read once or twice, before any is searched for."""

from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from tersest.auditing.auditor import Auditor
from tersest.auditing.documents import COPYABLE, MISSED, RECALLED
from tersest.auditing.measures import measures
from tersest.auditing.reading import Score, copyable, plain_start, scores
from tersest.auditing.texts import Block
from tersest.models.base import Tokens
from tersest.models.meter import Exhausted, Meter
from tersest.models.scheduler import side_by_side
from tersest.prompts.space import PromptSpace
from tersest.results.audit import Measures, Reading
from tersest.results.base import Spent
from tersest.results.effort import Screen

_MOST_FOR_A_DOCUMENT = 3
_MOST_FOR_A_TEXT = 4
"""Model tokens for each token read, past which no output is decoded."""

_Screened = dict[int, Screen]


class _Read(NamedTuple):
    """A text, as the last `tokens` of a sequence."""

    sequence: Tokens
    tokens: int
    scores: list[Score]
    copyable: list[bool]
    """For each of the scores."""

    @property
    def recalls(self) -> str:
        chances = np.exp([score.log for score in self.scores])
        return np.where(self.copyable, 0, chances).astype("<f2").tobytes().hex()

    @property
    def marks(self) -> str:
        pairs = zip(self.scores, self.copyable, strict=True)
        marks = "".join((COPYABLE if copy else RECALLED) if score.won else MISSED for score, copy in pairs)
        return marks.rjust(self.tokens, MISSED)


def screen(auditor: Auditor) -> None:
    """The controls come first, as they stand in `blocks`."""
    session, blocks = auditor.session, auditor.texts.blocks
    waiting = [block for block in blocks if not all(auditor.effort(index).screen for index in block.subjects)]
    total = len(auditor.subjects)
    done = total - sum(len(block.subjects) for block in waiting)
    session.report = lambda: auditor.report("screened", done, total)
    jobs = (partial(_job, auditor, block) for block in waiting)
    with closing(side_by_side(jobs, jobs_at_once(auditor.space))) as finished:
        for block, found, cost in finished:
            each, extra = divmod(cost.model_tokens, len(block.subjects))
            for rank, index in enumerate(block.subjects if cost.model_tokens or found else ()):
                effort, tokens = auditor.effort(index), each + (rank < extra)
                seconds = effort.spent.seconds + cost.seconds / len(block.subjects)
                spent = Spent(model_tokens=effort.spent.model_tokens + tokens, seconds=seconds)
                effort = effort.model_copy(update={"spent": spent})
                if index in found:
                    effort.screen = found[index].model_copy(update={"model_tokens": tokens})
                session.keep(auditor.part, index, effort)
            done += len(block.subjects)
            session.heartbeat()


def jobs_at_once(space: PromptSpace) -> int:
    """Under a limit on requests or money that all share, a few finished texts are better than many begun."""
    terms = space.model.meter.account.terms
    return 1 if terms.max_requests or terms.max_cost else space.model.jobs_at_once


def _job(auditor: Auditor, block: Block) -> tuple[Block, _Screened, Spent]:
    """A block is paid for by its texts equally, so the one with least left sets its limits."""
    meter, count = Meter(auditor.meter.account), len(block.subjects)
    used = [(auditor.effort(index).spent, auditor.share(index)) for index in block.subjects]
    budget, seconds = auditor.options.limits
    meter.start(
        budget and count * (budget - max(own.model_tokens + share.model_tokens for own, share in used)),
        seconds and count * (seconds - max(own.seconds + share.seconds for own, share in used)),
        on_charge=auditor.session.heartbeat,
    )
    space = auditor.group(next(iter(block.subjects))).space
    found: _Screened = {}
    with suppress(Exhausted):
        found = _screened(auditor, space.on(space.model.for_job(meter), space.max_length), block)
    return block, found, Spent(model_tokens=meter.tokens, seconds=meter.seconds)


def _screened(auditor: Auditor, space: PromptSpace, block: Block) -> _Screened:
    reads, meter, whole = _read_all(auditor, space, block), space.model.meter, block.own_tokens is None
    most = (
        _MOST_FOR_A_TEXT * meter.tokens
        if block.own_tokens is None
        else _MOST_FOR_A_DOCUMENT * block.own_tokens
    )
    meter.start(
        min(most, meter.token_limit), meter.time_limit, (meter.tokens, meter.seconds), meter.on_charge
    )
    found: _Screened = {}
    for index, own in reads.items():
        readings = {name: read for name, read in own.items() if read.scores}
        found[index] = Screen(
            recalls={name: read.recalls for name, read in readings.items()},
            marks="" if whole else next(iter(own.values())).marks,
            measures=_measures(auditor, space, index, readings, block.subjects[index].start)
            if readings
            else None,
        )
    return found


def _measures(
    auditor: Auditor, space: PromptSpace, index: int, readings: dict[Reading, _Read], context: int
) -> Measures:
    name, read = next(iter(readings.items()))
    opening = min(read.tokens // 2, auditor.options.context_tokens or read.tokens) if name == "plain" else 0
    alone, text = readings.get("given") or readings.get("plain") or read, auditor.subjects[index].text
    return measures(
        space, read.sequence, read.scores, read.tokens, opening, opening or context, alone.scores, text
    )


def _read_all(auditor: Auditor, space: PromptSpace, block: Block) -> dict[int, dict[Reading, _Read]]:
    """Each subject's readings, with most context first."""
    start, whole = plain_start(space), block.own_tokens is None
    given = bool(block.lead) or space.frame.given is not None
    lead = (block.lead or space.frame.context(())) + auditor.to_output if given else start
    least: Reading = "given" if given else "plain"
    most: Reading = "given_and_context" if given else "context"
    first = min(place.start for place in block.subjects.values())
    alone: dict[Reading, Tokens] = {}
    if whole and (first or not block.tokens):  # or else the block's own pass is that reading
        alone[least] = lead
    if whole or auditor.texts.reads_windows_blind:
        alone["plain"] = start
    spelled = {
        index: space.vocabulary.spell(auditor.subjects[index].text) for index in block.subjects if alone
    }
    passes = [lead + block.tokens] if block.tokens else []
    passes += [before + tokens for tokens in spelled.values() for before in alone.values()]
    if sum(len(sequence) - 1 for sequence in passes) > space.model.meter.left:
        raise Exhausted  # rather than spend on part of it
    reads: dict[int, dict[Reading, _Read]] = {index: {} for index in block.subjects}
    if block.tokens:
        read = _read(space, lead, block.tokens, first)
        for index, place in block.subjects.items():
            skipped = len(block.tokens) - len(read.scores)
            part = slice(max(0, place.start - skipped), place.stop - skipped)
            reads[index][most if place.start else least] = _Read(
                lead + block.tokens[: place.stop], len(place), read.scores[part], read.copyable[part]
            )
    for index, tokens in spelled.items():
        reads[index] |= {
            name: _read(space, before, tokens, 0)
            for name, before in alone.items()
            if name not in reads[index]
        }
    return reads


def _read(space: PromptSpace, lead: Tokens, tokens: Tokens, first: int) -> _Read:
    sequence = lead + tokens
    found = scores(space, sequence, len(lead) + first)
    copies = copyable([space.vocabulary.pieces[token] for token in sequence])
    return _Read(sequence, len(tokens) - first, found, copies[len(sequence) - len(found) :])
