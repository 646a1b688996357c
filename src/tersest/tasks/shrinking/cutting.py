"""The search of `shrink`. It makes many changes at once, and if the prompt suffers, tries fewer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tersest.errors import InputError
from tersest.models.meter import Exhausted
from tersest.models.scheduler import side_by_side
from tersest.options.shrink import ShrinkOptions
from tersest.results.find import Ending
from tersest.results.shrink import Status
from tersest.search.loop import NEW_BEST, Loop, Strategy
from tersest.search.strategies.base import Proposal, Proposals
from tersest.segments import terms
from tersest.tasks.dataset import spoken
from tersest.tasks.shrinking import rewording
from tersest.tasks.shrinking.cuts import Cuts
from tersest.tasks.shrinking.differences import is_within
from tersest.tasks.shrinking.statements import Reading, Statement
from tersest.tasks.shrinking.trials import Outcome, Trials
from tersest.tasks.shrinking.versions import Change, Version
from tersest.tasks.shrinking.writer import Writer

_PASSAGES_AT_ONCE, _WEIGHED_AT_ONCE = 12, 6
_WRITING_SHARE = 0.2
_LEAST_SAVING = 0.01
"""Of the prompt. A failed group of rewordings that saves less is not worth the trials of its halves."""
_FEWEST_TO_SHOW = 20


class Step(NamedTuple):
    version: Version
    text: str
    name: str


class _Attempt(NamedTuple):
    step: Step
    changes: list[Change]


def _halves(group: list[Change]) -> tuple[list[Change], list[Change]]:
    return group[: len(group) // 2], group[len(group) // 2 :]


class Cutter:
    """The evaluator of the loop, with the strategies that feed it."""

    def __init__(
        self, cuts: Cuts, reading: Reading, trials: Trials, writer: Writer, options: ShrinkOptions
    ) -> None:
        statements, self._lead_ins = reading
        self.cuts, self.statements, self.trials, self.task = cuts, statements, trials, trials.task
        self._writer, self._options = writer, options
        self._owners = {piece: each for each in statements for piece in each.pieces}
        whole = Version({index: cuts.text(index) for index in range(len(cuts.pieces))})
        self.steps = [Step(whole, trials.original, "the original")]
        """Each was made from the one before, and held."""
        self.needed: set[Statement] = set()
        """Some rows suffered when it was left out."""
        self.left_out: dict[Statement, tuple[str, str]] = {}
        """Prompts with and without each that was tried by itself."""
        self.tried: set[str] = set()
        self.has_tried_every_edit = False
        self.on_leader: Callable[[str], None] = lambda text: None
        self._attempts: dict[str, _Attempt] = {}
        self._outcomes: dict[str, Outcome] = {}

    def size(self, text: str) -> int:
        return len(self.task.tokens(text))

    def step(self, start: Step, changes: Iterable[Change], name: str) -> Step | None:
        """None if that is no shorter, or is no prompt of this search."""
        version, vocabulary = start.version.after(changes), self.task.space.vocabulary
        text = self.cuts.worded(version.wordings, version.without, version.tight)
        try:
            vocabulary.require_no_control(spoken(text), "prompt")
            vocabulary.require_spellable(spoken(text), "prompt")
            is_shorter = self.cuts.allows(text) and self.size(text) < self.size(start.text)
        except InputError:
            return None
        return Step(version, text, name) if is_shorter else None

    def search(self) -> Ending:
        """A merged sentence can no longer be cut by itself, so merging waits for the cuts."""
        rounds = (
            {"padding": self._trying("padding cut", self.removals(self._of_kind("padding", "repeat")))},
            {"cuts": self._cuts(), "editing": self._editing()},
            {"merging": self._merging()},
        )
        try:
            for strategies in rounds:
                Loop(self.task.meter, [Strategy(*each, 1) for each in strategies.items()], self).run()
            self.has_tried_every_edit = True
            self._weigh()
        except Exhausted:
            return self.task.meter.spent_limit
        return "finished"

    def examine(self, proposal: Proposal, strategy: str) -> _Attempt | None:
        (text,) = map(str, proposal.prompts)
        self._outcomes[text] = self._judge(self._attempts[text])
        return self._attempts[text]

    def _judge(self, attempt: _Attempt) -> Outcome:
        text, old, space = attempt.step.text, self.steps[-1].text, self.task.space
        changed = list(dict.fromkeys(self._owners[i] for change in attempt.changes for i in change.wordings))
        is_a_cut = any(each.is_a_cut for each in attempt.changes)
        cuts_a_rule = is_a_cut and any(each.kind in ("rule", "example") for each in changed)
        self.tried.add(text)
        if space.rho < 1 and not space.admits(space.rate_plainly(self.task.tokens(text)).rho_needed):
            return Outcome(False)
        outcome = self.trials.judge(text, old, changed, cuts_a_rule)
        if cuts_a_rule and len(changed) == 1:
            self.left_out[changed[0]] = old, text
        if cuts_a_rule and outcome.holds:
            self.needed.difference_update(changed)
        elif cuts_a_rule:
            self.needed |= outcome.blamed or set(changed if len(changed) == 1 and self.trials.graded else ())
        return outcome

    def settle(self, tried: _Attempt) -> float:
        if not self._outcomes[tried.step.text].holds:
            return 0
        self.steps.append(tried.step)
        self.on_leader(tried.step.text)
        return NEW_BEST

    def finish(self) -> None:
        """Nothing is put off."""

    def status(self, rule: Statement) -> Status:
        trials, own = self.trials, self.trials.own(rule)
        if rule.kind in ("padding", "repeat"):
            return "padding" if rule.kind == "padding" else "repeat"
        if any(rule.is_broken_by(trials.reply(trials.original, case) or "") for case in own):
            return "not obeyed"
        shown = [case for case in own if trials.shows(trials.original, case, rule)]
        is_cut = self.steps[-1].version.holder(rule.pieces[0]) is None
        if is_cut and (self._is_checked(rule) or (shown and self._options.goal is None)):
            return "not needed"
        if shown:
            return "needed"
        if any(rule.is_asked_for_by(case.pair) for case in own):
            return "not obeyed"
        return "needed" if rule in self.needed else "untested"

    def removals(self, statements: Iterable[Statement]) -> list[Change]:
        return [Change(dict.fromkeys(each.pieces)) for each in statements if not each.protected]

    def _of_kind(self, *kinds: str) -> list[Statement]:
        return [each for each in self.statements if each.kind in kinds]

    def _is_checked(self, rule: Statement) -> bool:
        """Whether the rows' answers would show it, if the model did not follow this without being told."""
        trials = self.trials
        if rule.kind == "example" or rule.is_about_form:
            return trials.grades_whole_replies and len(trials.graded) >= _FEWEST_TO_SHOW
        right = [c for c in trials.own(rule) if c.row is not None and trials.shows(trials.original, c, rule)]
        answers = " ".join(answer for case in right for answer in case.pair.answers)
        return bool(right) and not rule.is_firm and rule.is_all_in(answers)

    def _trying(self, name: str, changes: Iterable[Change]) -> Proposals:
        waiting = deque([list(changes)])
        while waiting:
            group, start = waiting.popleft(), self.steps[-1]
            if (step := self.step(start, group, name)) is None:
                if len(group) > 1:
                    waiting += _halves(group)
                continue
            self._attempts[step.text] = _Attempt(step, group)
            yield Proposal([step.text], awaited=True)
            if (outcome := self._outcomes[step.text]).holds:
                continue
            blamed = {piece for rule in outcome.blamed for piece in rule.pieces}
            saving = (self.size(start.text) - self.size(step.text)) / self.size(self.steps[0].text)
            if len(rest := [each for each in group if blamed.isdisjoint(each.wordings)]) < len(group):
                waiting.appendleft(rest)
                if group[0].is_a_cut and len(group) > 1:  # its rows may have needed another rule
                    waiting += ([each] for each in group if each not in rest)
            elif len(group) > 1 and (group[0].is_a_cut or saving >= 2 * _LEAST_SAVING):
                waiting += _halves(group)

    def _cuts(self) -> Proposals:
        def may_go(rule: Statement) -> bool:
            status = self.status(rule)
            if status == "needed" and self.trials.graded:  # its own rows will decide
                is_asked_for = self._options.goal is not None or self._options.cut_untested
                return self._is_checked(rule) or (is_asked_for and not rule.is_firm)
            return self._is_checked(rule) or (self._options.cut_untested and status == "untested")

        yield from self._trying("parts cut", self.removals(filter(may_go, self._of_kind("rule", "example"))))

    def edits(self) -> Iterator[tuple[str, Callable[[Step], Iterable[Change]]]]:
        """Those that need no model, from the mildest on."""
        cuts = self.cuts
        if self._options.cut == "sentences":
            return
        plainer = partial(rewording.plainer, cuts, statements=self.statements)
        yield "plainer words", lambda step: self._allowed(plainer(step.version.wordings))
        yield "no headings", lambda step: rewording.without_headings(cuts, self._lead_ins)
        yield "terser words", lambda step: self._allowed(rewording.terser(cuts, step.version.wordings))
        yield "no bullets", lambda step: rewording.without_bullets(cuts)

    def last_edits(self) -> Iterator[tuple[str, Callable[[Step], Iterable[Change]]]]:
        if self._options.cut is None:
            yield "merged", lambda step: rewording.merges(self.cuts, step.version.wordings, self.statements)
            yield "no last stops", lambda step: rewording.without_stops(self.cuts, step.version.wordings)
            yield "no blank lines", lambda step: rewording.without_blank_lines(self.cuts, step.version)

    def _allowed(self, changes: Iterable[Change]) -> Iterator[Change]:
        """Under `--cut words`, only those that bring in no word."""
        for change in changes:
            texts = ((text or "", self.cuts.text(index)) for index, text in change.wordings.items())
            if not self._options.cut or all(
                is_within(terms(a.casefold()), terms(b.casefold())) for a, b in texts
            ):
                yield change

    def _editing(self) -> Proposals:
        for name, edit in self.edits():
            yield from self._trying(name, edit(self.steps[-1]))

    def _merging(self) -> Proposals:
        for name, edit in self.last_edits():
            yield from self._trying(name, edit(self.steps[-1]))
        if self._options.cut:
            return
        for change in list(rewording.terser(self.cuts, self.steps[-1].version.wordings)):
            yield from self._trying("terser words", [change])  # in its group, it may have had others' blame
        if self._options.hint:
            yield from self._trying("your hint", rewording.by_hint(self._passages(), self._options.hint))
        asked: set[tuple[int, ...]] = set()
        while passages := [each for each in self._passages() if tuple(each) not in asked][:_PASSAGES_AT_ONCE]:
            asked.update(map(tuple, passages))
            cost = self._writer.cost(rewording.SHORTER, list(map(rewording.as_text, passages)))
            if cost > self._room:
                return
            changes = list(rewording.by_model(passages, self._writer))
            if not (changes or self._writer.is_trusted):  # it is too weak a writer
                return
            yield from self._trying("reworded by a model", changes)

    @property
    def _room(self) -> float:
        return _WRITING_SHARE * (self.task.meter.tokens + self.task.meter.outlook())

    def _passages(self) -> Sequence[dict[int, str]]:
        return rewording.passages(self.cuts, self.steps[-1].version.wordings, self.statements)

    def _weigh(self) -> None:
        """Leave out each untested rule, to see whether its rows change. Answers can weigh the rest too."""
        start, waiting = self.steps[-1], []
        merged = {*start.version.merged_into, *start.version.merged_into.values()}
        for rule in sorted(
            self._of_kind("rule", "example"), key=lambda each: self.status(each) != "untested"
        ):
            tells = self.trials.graded or (self.trials.own(rule) and self.status(rule) == "untested")
            is_open = tells and merged.isdisjoint(rule.pieces) and rule not in self.left_out
            if is_open and (step := self.step(start, changes := self.removals([rule]), "weighed")):
                waiting.append(partial(self._judge, _Attempt(step, changes)))
        list(side_by_side(waiting, _WEIGHED_AT_ONCE))
