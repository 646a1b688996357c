"""One run of `shrink`: prepare the rows, search, choose, and only then compare on the held-out rows."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tersest.errors import InputError, ModelError
from tersest.models.meter import Exhausted
from tersest.options.shrink import ShrinkOptions
from tersest.results.against import Against
from tersest.results.find import Ending
from tersest.results.shrink import ShrinkResult
from tersest.results.tasks import Tally, Tried
from tersest.search.strategies.base import Proposer
from tersest.tasks.against.comparing import Comparer
from tersest.tasks.graders.greedy import Greedy
from tersest.tasks.pairs import Pair, unseen
from tersest.tasks.race import Racer
from tersest.tasks.repeats import without_repeats
from tersest.tasks.setup import TaskSetup
from tersest.tasks.shrinking import padding, preparing, trade
from tersest.tasks.shrinking.cuts import Cuts
from tersest.tasks.shrinking.cutting import Cutter, Step
from tersest.tasks.shrinking.notes import Notes
from tersest.tasks.shrinking.statements import Reading, read_prompt
from tersest.tasks.shrinking.trials import Trials
from tersest.tasks.shrinking.write_up import changes, has_only_drifted, hopeless_notice, notices
from tersest.tasks.shrinking.writer import Writer
from tersest.tasks.standings import Entrant
from tersest.tasks.task import tally
from tersest.tasks.task_search import TaskSearch

_COMPARING_SHARE, _TRADE_SHARE = 0.25, 0.25
"""The most that each may take of what is left."""
_FIRST_REPLIES, _QUERIES_FOR_A_RULE = 4, 2
_HOPELESS = 0.1
_SHOWN_REPLY = 24
"""Tokens of a reply that is only shown, since the grade does not read it."""
_FEWEST_COMPARED = 8


def _read(cuts: Cuts, setup: TaskSetup) -> Reading:
    with setup.task.meter.off_the_clock():
        try:
            return read_prompt(cuts, padding.odds_for(setup.task.space))
        except ModelError as error:
            setup.notices.append(f"No padding was looked for, since that takes the default model. {error}")
            return read_prompt(cuts, None)


class Shrinker:
    def __init__(self, setup: TaskSetup, options: ShrinkOptions, proposer: Proposer | None) -> None:
        self._setup, self._options, self._task = setup, options, setup.task
        task, self._original, store = setup.task, setup.prompt, setup.session.grades
        self._baseline = Entrant(self._original, task.tokens(self._original), "the original")
        self._search = TaskSearch(setup, options, self._baseline, 0)
        if not isinstance(task.grader, Greedy) and options.max_output is None:
            options = options.model_copy(update={"max_output": _SHOWN_REPLY})
        self._comparer, notes = Comparer(task, options, self._original, store), Notes(store)
        if proposer is None and setup.draft:
            proposer = Proposer(setup.draft.model, setup.draft.frame_like(task.space.frame))
        self._writer = Writer(task.space, proposer, notes, options.seed)
        reads_a_part = options.match in ("contains", "prefix") or setup.grading.objective in (
            "check",
            "agreement",
        )
        self._trials = Trials(self._comparer, notes, self._search.standings.purpose, not reads_a_part)
        cuts = Cuts(self._original, options.keep)
        self._cutter = Cutter(cuts, _read(cuts, setup), self._trials, self._writer, options)
        self._statements = self._cutter.statements
        self._cutter.on_leader = lambda text: setattr(setup, "leader", text)
        self._logged = setup.rows.searched
        self._unseen = [*setup.rows.held_out]
        """The rows that the verdict rests on."""
        self._ended: Ending = "interrupted"
        self._trade: list[Step] = []
        self._is_hopeless = False

    def run(self) -> ShrinkResult:
        setup, against = self._setup, None
        fields = self._with_answers() if self._comparer.by_answers else self._with_no_answers()
        if not (setup.session.stop or self._is_hopeless):
            with setup.session.stoppable():
                against = self._compare()
        if self._is_hopeless:
            with setup.session.stoppable():
                setup.notices.insert(0, hopeless_notice(self._trials, self._options))
        elif not setup.session.stop:
            setup.notices += notices(self._cutter, self._options, self._ended)
        fields |= setup.fields(self._chosen.text) | changes(self._cutter)
        if against and has_only_drifted(against, self._statements):
            fields["drifted"] = True
        return ShrinkResult(**fields, against=against, hopeless=True if self._is_hopeless else None)

    @property
    def _chosen(self) -> Step:
        return self._cutter.steps[-1]

    def _with_answers(self) -> dict[str, Any]:
        """These rows also give a certificate of accuracy, and baselines, as they do for `fit`."""
        search, task, rows = self._search, self._task, self._unseen or self._logged

        def entrant(step: Step) -> Entrant:
            own = Entrant(step.text, task.tokens(step.text), step.name)
            return search.standings.entrants.setdefault(step.text, own)

        def choose() -> Entrant | None:
            return None if self._is_hopeless else entrant(self._chosen)

        cost = self._comparer.cost(self._original, rows) + self._comparer.old.cost(self._original, rows)
        with search.holding_back(cost, _COMPARING_SHARE):
            search.run(Racer(search.race, search.lexicon()), self._run_the_search, choose)
        shown = [entrant(step) for step in (self._cutter.steps[0], *self._trade)]
        return search.fields(entrant(self._chosen), shown)

    def _with_no_answers(self) -> dict[str, Any]:
        setup, cutter, points = self._setup, self._cutter, list[Tried]()
        with setup.session.stoppable():
            self._ended = self._run_the_search()
            with self._search.holding_back(self._cost_to_compare(), 2 * _COMPARING_SHARE):
                points += trade.measured(cutter, [cutter.steps[0], self._chosen, *self._trade])
        data = setup.rows.data
        data.held_out, data.searched = len(self._unseen), max(len(self._logged), len(self._trials.free))
        data.held_out_places = [pair.place for pair in self._unseen]
        own = next((point for point in points if point.prompt == self._chosen.text), tally([]))
        lengths = {point.tokens: point for point in reversed(points)}
        return dict.fromkeys(["certificate", "change", "regime", "goal", "must_pass_met"]) | {
            "prompt": self._chosen.text,
            "tokens": cutter.size(self._chosen.text),
            "by_loss": False,
            "searched": Tally(**own.model_dump(include=set(Tally.model_fields))),
            "by_length": [lengths[tokens] for tokens in sorted(lengths)],
            "candidates": len(cutter.tried) + 1,
            "ended": "interrupted" if setup.session.stop else self._ended,
        }

    def _run_the_search(self) -> Ending:
        cutter, trials, search, cap = self._cutter, self._trials, self._search, self._options.max_length
        try:
            self._prepare()
        except Exhausted:
            if not (trials.graded or trials.free or self._comparer.by_answers):
                raise InputError(
                    "The limit ends before the first replies. Raise --budget or --time."
                ) from None
            return self._task.meter.spent_limit
        if self._is_hopeless:
            return "finished"
        if not (trials.graded or trials.free):
            raise InputError("The model gave no reply to compare with. Give some queries with --data.")
        with search.holding_back(0 if trials.graded else self._cost_to_compare(), _COMPARING_SHARE):
            with search.holding_back(self._cost_of_the_trade(), _TRADE_SHARE):
                self._ended = cutter.search()
            trade.confirm(cutter)
            if isinstance(cap, int) and cutter.size(self._chosen.text) > cap:
                cutter.steps += filter(None, [trade.within(cutter, cap, self._options.cut_untested)])
            self._trade = trade.points(cutter)
            if trials.graded:
                self._grade_the_trade()
        return self._ended

    def _prepare(self) -> None:
        trials, options, task = self._trials, self._options, self._task
        if self._comparer.by_answers:
            preparing.add_graded(trials, self._statements, options.goal is not None or not task.held_out)
            right = tally([task.grades[self._original][case.row or 0] for case in trials.graded])
            self._is_hopeless = right.accuracy < _HOPELESS and not self._search.standings.purpose.by_loss
            if self._is_hopeless or trials.grades_whole_replies:  # no user writes to a classifier
                return
        elif not self._unseen and options.holdout is None:
            self._unseen = without_repeats(self._logged)[1::2]
            self._logged = unseen(self._logged, self._unseen)
        if not trials.graded:  # only some work can tell what a limit on time or money will pay for
            self._comparer.old.replies(self._original, self._logged[:_FIRST_REPLIES])
        rules = [each for each in self._statements if each.kind == "rule"]
        written = preparing.write_queries(trials, rules, self._writer, task.pairs, _QUERIES_FOR_A_RULE)
        if not (trials.graded or task.held_out or options.holdout is not None):
            known = [*task.pairs, *(case.pair for case in written)]
            more = preparing.write_queries(trials, rules, self._writer, known, _QUERIES_FOR_A_RULE + 1)
            self._unseen += (case.pair for case in more)
        preparing.add_free(trials, self._statements, [] if trials.graded else self._logged, written)

    def _cost_to_compare(self) -> float:
        rows = without_repeats(self._unseen or self._logged)
        return self._comparer.cost(self._original, rows) + 2 * self._comparer.old.cost(" ", rows)

    def _cost_of_the_trade(self) -> float:
        trials = self._trials
        rows = [case.pair for case in trials.ranked[: trade.ROWS]]
        each = self._cutter.size(self._original) / 2 + self._comparer.old.cost(" ", rows)
        if trials.graded:
            each = self._task.cost(self._original, min(len(trials.graded), 2 * trade.ROWS))
        checked = [case.pair for case in trade.checked_cases(self._cutter)]
        return trade.POINTS * each + 1.5 * self._comparer.old.cost(" ", checked)

    def _grade_the_trade(self) -> None:
        rows = self._task.searched[: min(len(self._trials.graded), 2 * trade.ROWS)]
        with suppress(Exhausted):
            self._task.grade([self._chosen.text], [case.row or 0 for case in self._trials.graded])
            self._task.grade([step.text for step in self._trade], rows)

    def _compare(self) -> Against | None:
        """On as many rows as the limits are likely to pay for. Their number is fixed before any is seen."""
        rows, prompt, meter = self._unseen or self._logged, self._chosen.text, self._task.meter
        sizes = range(min(_FEWEST_COMPARED, len(rows)), len(rows) + 1)
        fitting = bisect_right(
            sizes, meter.outlook(), key=lambda size: self._comparer.cost(prompt, rows[:size])
        )
        compared = rows[: sizes[max(0, fitting - 1)]]
        if len(compared) < len(rows):
            self._setup.notices.append(
                f"The limit paid for comparing the replies on {len(compared):,} of {len(rows):,} rows."
            )
        with meter.overtime():
            return self._comparer.against(prompt, self._as_they_come(compared)) if compared else None

    def _as_they_come(self, rows: Sequence[Pair]) -> list[Pair]:
        """With the copies that the traffic has of each, so that a common query counts for more."""
        inputs = {pair.input for pair in rows}
        copies = [pair for pair in self._setup.rows.traffic if pair.input in inputs]
        return [*unseen(rows, copies), *copies]
