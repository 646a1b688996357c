"""The search of `shrink`: weigh the parts, build up from the best, cut further, and only then cut finer."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.options.tasks import ShrinkOptions
from tersest.results.find import Ending
from tersest.search.strategies.base import Proposer
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import keywords
from tersest.segments import terms, word_spans
from tersest.tasks.dataset import spoken
from tersest.tasks.race import MENDABLE_FLAWS, Race, Racer
from tersest.tasks.shrinking.cuts import CUTS, Cuts
from tersest.tasks.shrinking.differences import is_within
from tersest.tasks.shrinking.rewording import reworded
from tersest.tasks.shrinking.subsets import Subset, Subsets
from tersest.tasks.shrinking.trials import Draft, Trials
from tersest.tasks.standings import Entrant

REWORDING = len(CUTS)
_STAGES = (*CUTS, "rewording")
_STAGE_SHARES = (0.6, 0.5, 0.35, 1.0)
"""Of what is left. The last stage has it all."""
_PROOF_SHARE, _PROOF_SHARE_OF_MANY = 0.1, 0.08
"""What one prompt may spend on showing that it holds."""
_EXPLORING = 8
"""So many times that is spent on new drafts before a contender is put to the proof."""
_SPARE = 1.3
"""And so many times that is kept for contenders that fall, until one has held."""
_WEIGHING_SHARE = 0.15
_MOST_PARTS = 60
_WEIGHING_ROWS = 72
_ALONE = 2
_FIRST_SIZES = (0.2, 0.4)
_EMPTY_TURNS_TO_STALL = 60
_PATIENCE, _PATIENCE_AT_THE_END = 3, 8
"""Turns with no new champion, for each token of the prompt that is being cut."""
_CLEARLY_SHORTER = 0.2
_SAMPLED_ROWS = 200


class Cutter(Racer):
    def __init__(
        self, race: Race, lexicon: Lexicon, options: ShrinkOptions, proposer: Proposer | None
    ) -> None:
        super().__init__(race, lexicon)
        self._options, self._proposer, self.trials = options, proposer, Trials(race)
        self.cuts = Cuts(self.trials.original.text, options.keep)
        self.parts = [[index] for index in range(len(self.cuts.pieces))]
        """The original's pieces, or runs of them if the limits cannot weigh so many."""
        self.weighed_rows = 0
        self._terms = set(terms(self.cuts.body))
        self.finest = REWORDING if options.cut is None else CUTS.index(options.cut)
        self.searched = {0}
        """The stages that the limits have paid for."""
        self.on_leader: Callable[[str], None] = lambda text: None

    def tokens(self, text: str) -> Tokens | None:
        if self.space.rho < 1:
            return super().tokens(text) if self.cuts.allows(text) else None
        return self._counted(text)

    def _counted(self, text: str) -> Tokens | None:
        """With no nucleus test, a prompt need not keep its own tokens once it is pasted."""
        with suppress(InputError):
            if self.cuts.allows(text):
                self.space.vocabulary.require_no_control(spoken(text), "prompt")
                self.space.vocabulary.require_spellable(spoken(text), "prompt")
                return self.task.tokens(text)
        return None

    def lacking(self, part: Sequence[int]) -> str:
        return self.cuts.only(set(self.cuts.free).difference(part))

    def search(self) -> Ending:
        meter, trials, stalled = self.task.meter, self.trials, False
        with suppress(Exhausted):
            self._restore()
            trials.plan((_PROOF_SHARE_OF_MANY if self.finest else _PROOF_SHARE) * self._allowance)
            for stage in range(self.finest + 1):
                last = stage == self.finest
                stalled = self._stage(stage, 0 if last else (1 - _STAGE_SHARES[stage]) * meter.outlook())
            if stalled:
                return "stalled"
        return "time" if meter.outlook() < meter.left and meter.used >= meter.account.share_used else "budget"

    def choose(self) -> Draft:
        """Unless a grain was asked for, a finer one must be clearly better than a coarser one."""
        chosen, price = self.trials.best(0), self.standings.purpose.token_price
        for stage in range(1, self.finest + 1):
            finer = self.trials.best(stage)
            if self._options.cut or chosen is self.trials.original:
                needed = 0.0
            else:
                needed = price * max(1.5, _CLEARLY_SHORTER * chosen.length)
            if finer.worth > chosen.worth + needed and (self._options.cut or not finer.broken):
                chosen = finer
        return chosen

    @property
    def _allowance(self) -> float:
        return self.task.meter.tokens + self.task.meter.outlook()

    def _restore(self) -> None:
        """Take back those of a resumed run, whose grades the task has."""
        for entrant in list(self.standings.entrants.values()):
            if entrant.text not in self.trials.drafts and self.cuts.allows(entrant.text):
                self._add(entrant, self._fineness(entrant.text), self._admits(entrant))

    def _fineness(self, text: str) -> int:
        def words(body: str) -> list[str]:
            return [body[start:end] for start, end in word_spans(body)]

        if self.cuts.traced(text) is not None:
            return 0
        if is_within(words(spoken(text)), words(self.cuts.body)):
            return 1
        return 2 if is_within(spoken(text), self.cuts.body) else REWORDING

    def _admits(self, entrant: Entrant) -> bool:
        fits = self.race.contends(entrant) and self.tokens(entrant.text) is not None
        return fits and self.race.confirm(entrant)

    def _draft(self, text: str, stage: int) -> Draft | None:
        """None if it is no prompt of this search."""
        if text in self.trials.drafts:
            return self.trials.drafts[text]
        if (tokens := self._counted(text)) is None or len(tokens) > self.trials.original.length:
            return None
        entrant = Entrant(text, self.tokens(text) or tokens, _STAGES[stage])
        self.standings.entrants[text] = entrant
        if admissible := self._admits(entrant):
            self.race.tried.add(text)
            self.race.on_entry(entrant)
        else:
            self.standings.entrants.pop(text, None)
        return self._add(entrant, stage, admissible)

    def _add(self, entrant: Entrant, stage: int, admissible: bool) -> Draft:
        broken = _STAGES[stage] == "tokens" and not self._terms.issuperset(terms(spoken(entrant.text)))
        return self.trials.add(Draft(entrant, stage, admissible, broken))

    def _stage(self, stage: int, floor: float) -> bool:
        """Search at one grain until only `floor` positions are left. Whether it ran out of ideas first."""
        trials, meter = self.trials, self.task.meter
        proposals, champion = self._proposals(stage), trials.champion(stage)
        proved_at, idle, empty = meter.tokens, 0, 0
        patience = _PATIENCE_AT_THE_END if stage == self.finest else _PATIENCE
        while True:
            meter.charge(0)
            self.on_leader((parent := trials.parent(stage)).text)
            proof, left = self.task.cost_to_reach(parent.text, trials.rows), meter.outlook() - floor
            owed = proof * (1.2 + _SPARE * (champion is trials.original))
            stalled = empty >= _EMPTY_TURNS_TO_STALL or idle >= patience * (parent.length + 10)
            closing = stalled or left < owed
            due = closing or meter.tokens - proved_at > _EXPLORING * proof
            contender = (
                trials.contender(stage, 0.02 if stalled else 0.15 if closing else 0.4) if due else None
            )
            if contender and (
                left > proof * (1 - contender.rows / trials.rows) or champion is trials.original
            ):
                trials.deepen(contender)
                if trials.settled(contender) and contender.holds:
                    trials.meet_the_empty(contender)
                if (held := trials.champion(stage)) is not champion:
                    champion, proved_at, idle, empty = held, meter.tokens, 0, 0
            elif stalled or (left < 1.1 * proof and (champion is not trials.original or left <= 0)):
                self.searched |= {stage} if stalled else set()
                return stalled
            else:
                drafts = len(trials.drafts)
                next(proposals)
                idle, empty = idle + 1, (empty + 1) * (len(trials.drafts) == drafts)
                self.searched.add(stage)

    def _proposals(self, stage: int) -> Iterator[None]:
        """Each step tries a draft or a few, or finds none that is new."""
        if stage == REWORDING:
            yield from self._rewordings()
        base = self.trials.parent(stage - 1) if stage else self.trials.original
        cuts = Cuts(base.text, self._options.keep) if stage else self.cuts
        if stage:
            cuts.refine(self.space.vocabulary if CUTS[stage] == "tokens" else None)
        free = cuts.free
        texts = [cuts.body[slice(*cuts.pieces[index].span)] for index in free]
        sizes = [len(self.space.vocabulary.spell(text)) for text in texts]
        groups = [cuts.pieces[index].group for index in free]
        subsets = Subsets(sizes, groups, list(self._hunches(texts, stage)), self.random)
        whole = subsets.kept[base] = frozenset(range(len(free)))

        def tried(kept: Subset, rows: int = 0) -> Draft | None:
            text = cuts.only({free[index] for index in kept})
            subsets.repeats = (subsets.repeats + 1) * (text in self.trials.drafts)
            draft = self._draft(text, stage)
            if draft:
                subsets.kept.setdefault(draft, kept)
                if rows:
                    self.trials.grade(draft, rows)
                else:
                    self._screen(draft, stage)
            return draft

        if not stage:
            self._retrace(subsets, free)
            yield from self._weigh(tried, free)
            for share in _FIRST_SIZES if free else ():
                if self.trials.parent(0).length > share * base.length:
                    tried(subsets.built(whole, share, boldness=0))
                    yield
        while True:
            parent, move = subsets.kept.get(self.trials.parent(stage), whole), self.random.random()
            if parent and move < 0.6:
                draft = tried(subsets.cut(parent))
                if not (draft and subsets.repeats and draft.holds):
                    subsets.note(draft is self.trials.parent(stage))
            elif parent:
                share = self.random.uniform(0.3, 0.95)
                tried(subsets.mended(parent) if move < 0.85 else subsets.built(parent, share))
            yield

    def _screen(self, draft: Draft, stage: int) -> None:
        self.trials.screen(draft, self.trials.champion(stage))
        if draft.admissible or self.space.rho == 1 or self.finest < REWORDING:
            return
        entrant = self._mended(draft.text, _STAGES[REWORDING], MENDABLE_FLAWS)
        if entrant and (mended := self._draft(entrant.text, REWORDING)):
            self.trials.screen(mended, self.trials.champion(REWORDING))

    def _retrace(self, subsets: Subsets, free: list[int]) -> None:
        for draft in self.trials.drafts.values():
            if not draft.fineness and (kept := self.cuts.traced(draft.text)) is not None:
                subsets.kept.setdefault(draft, frozenset(map(free.index, kept)))

    def _hunches(self, texts: list[str], stage: int) -> Iterator[float]:
        """A piece that shares rarer words with the rows is tried first, and a small word is dropped first."""
        pairs = self.task.pairs[: min(_SAMPLED_ROWS, len(self.task.searched))]
        answers, queries = (
            set(keywords(" ".join(cells).casefold()))
            for cells in ([pair.answer or "" for pair in pairs], [pair.query for pair in pairs])
        )
        for text in texts:
            words = set(keywords(text.casefold()))
            yield 0.06 * bool(words & answers) + 0.02 * bool(words & queries) + 0.02 * bool(stage and words)

    def _weigh(self, tried: Callable[[Subset, int], Draft | None], free: list[int]) -> Iterator[None]:
        """The prompt with nothing, with each part alone, which is cheap, and without each, which is not."""
        self._plan_parts()
        whole, first = frozenset(range(len(free))), self.trials.first_rows
        parts = [frozenset(free.index(index) for index in part if index in free) for part in self.parts]
        tried(frozenset(), 0)
        if (
            self._options.hint
            and self.finest == REWORDING
            and (hint := self._draft(self._options.hint, REWORDING))
        ):
            self._screen(hint, REWORDING)
        for part in filter(None, parts):
            if self.weighed_rows >= _ALONE * first:
                tried(part, 0)
            tried(whole - part, max(first, self.weighed_rows))
        yield

    def _plan_parts(self) -> None:
        """Choose the parts that the limits can weigh, and the rows to weigh each on."""
        task, original, first, pieces = (
            self.task,
            self.trials.original.text,
            self.trials.first_rows,
            self.cuts.pieces,
        )
        allowance = _WEIGHING_SHARE * self._allowance
        # Without one part, the prompt shares on average its first half with the original.
        shared, row = task.cost(original, 0) / 2, task.cost(original, 1) - task.cost(original, 0)
        most = int(max(2, min(_MOST_PARTS, allowance / (shared + first * row))))

        def joined_size(pair: tuple[list[int], list[int]]) -> float:
            apart = pieces[pair[0][-1]].group != pieces[pair[1][0]].group
            return (pieces[pair[1][-1]].span.end - pieces[pair[0][0]].span.start) * (1 + 2 * apart)

        while len(self.parts) > most:
            before, after = min(pairwise(self.parts), key=joined_size)
            before += after
            self.parts.remove(after)
        rows = (allowance / max(1, len(self.parts)) - shared) / row
        self.weighed_rows = math.floor(min(self.trials.rows, max(first, min(rows, _WEIGHING_ROWS))))

    def _rewordings(self) -> Iterator[None]:
        while True:
            cuts = Cuts(self.trials.parent(REWORDING).text, self._options.keep)
            for text in reworded(cuts, self.cuts.body, self.lexicon, self._proposer):
                if draft := self._draft(text, REWORDING):
                    self._screen(draft, REWORDING)
            yield
