"""What `fit` and `shrink` both do around their search: share the limits, certify, and write up the choice."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

from tersest.bounds import Price, length_cost
from tersest.errors import InputError, ServerError
from tersest.models.meter import Exhausted
from tersest.options.tasks import PromptSearchOptions
from tersest.results.effort import Effort
from tersest.results.find import Ending
from tersest.results.tasks import Certificate, Goal, Tried
from tersest.search.loop import Loop, Strategy
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.strategies.words import keywords
from tersest.tasks import certificates, finals, replies
from tersest.tasks.baselines import Baselines, constant_label
from tersest.tasks.dataset import FEWEST_TO_DIVIDE
from tersest.tasks.drafting import Heats
from tersest.tasks.graders.base import Grade
from tersest.tasks.race import Race, Racer
from tersest.tasks.repeats import Sample, repeats_a_query, unlike_rows
from tersest.tasks.setup import TaskSetup
from tersest.tasks.standings import Entrant, Purpose, Standings
from tersest.tasks.task import Task, regime, tally

_HELD_OUT_SHARE = 0.25
_SHARE_WITHOUT_HELD_OUT = 0.1
_BASELINE_SHARE = 0.05
"""Of the limit, for a baseline that is no part of the race."""
_TYPICAL_PROMPT = "word " * 12
_FEWEST_FIRST_ROWS, _MOST_FIRST_ROWS = 8, 24
_GRACE = 1.15
"""How far past the time limit the held-out rows may take a run, if they prove dearer than the others."""
_ROWS_AT_ONCE = 16


class TaskSearch:
    def __init__(
        self,
        setup: TaskSetup,
        options: PromptSearchOptions,
        baseline: Entrant,
        price: float,
        original: Entrant | None = None,
    ) -> None:
        """`original` is the user's own prompt, where that is not the `baseline`."""
        self.setup, self.options, self._session = setup, options, setup.session
        self.earlier = setup.session.efforts().get(0, Effort())
        task = self.task = setup.task
        measure, goal = options.level or (None, None)
        by_loss = measure == "loss" or (measure is None and options.objective in ("nll", "nnll"))
        choices = list(options.choices or [])
        labels = np.array(
            [choices.index(p.answer) if p.answer in choices else 0 for p in setup.rows.searched]
        )
        self.standings = Standings(task, Purpose(by_loss, price, goal), baseline, labels)
        self.race = Race(self.standings, min(_MOST_FIRST_ROWS, max(_FEWEST_FIRST_ROWS, 2 * len(choices))))
        if original and original.text != baseline.text:
            self.standings.entrants[original.text] = original
            self.standings.rivals.append(original)
            self.race.tried.add(original.text)
        self._proposing_space = task.space
        if setup.draft:
            heats = Heats(setup.draft, self.standings, choices)
            self.race.best_of, self._proposing_space = heats.best_of, heats.space
        self._baselines = Baselines(task, task.searched, (original or baseline).text, by_loss)
        self._constant: str | None = None
        self.hints = [*filter(None, [options.hint]), *(setup.check.requests if setup.check else ())]
        self._ended: Ending = "interrupted"
        self._sample: Sample | None = None
        """The certificate's rows, once they are fixed."""
        setup.leader = baseline.text

    def lexicon(self, topic: str = "") -> Lexicon:
        words = [*self.hints, *(self.options.choices or ()), *keywords(topic)]
        random = np.random.default_rng([self.options.seed, 0, self.earlier.sittings])
        return Lexicon(self._proposing_space, words, random)

    def run(
        self, racer: Racer, search: Callable[[], Ending], choose: Callable[[], Entrant | None]
    ) -> Entrant | None:
        """The search, the choice, and only then the held-out rows. Ctrl-C leaves the best so far."""
        task = self.task
        self._restore(racer)
        with self._session.stoppable():
            with suppress(Exhausted):
                self.race.run([self.standings.baseline], self.race.rungs[0])
            if not self.standings.depth(self.standings.baseline):
                raise InputError("The limit ends before one row is graded. Raise --budget or --time.")
            with suppress(Exhausted):
                self.race.run(self.standings.rivals, self.race.rungs[0])
            share = _HELD_OUT_SHARE if task.held_out else _SHARE_WITHOUT_HELD_OUT
            with self.holding_back(1.1 * self._cost_after_the_search(), share):
                ended = search()
            chosen = choose()
            if chosen and ended != "interrupted":
                (self._grade_held_out if task.held_out else self._grade_searched)(chosen)
            self._ended = ended
            return chosen
        return choose()

    def _confirm(self, entrant: Entrant) -> bool:
        """Whether it is a rival, or known to be plausible. A server that has failed is asked nothing more."""
        space = self.task.space
        rival = entrant in self.standings.rivals
        if rival and not (entrant.text and space.rho < 1 and self.options.rho):
            return True
        needs_server = space.prior.server and space.rho < 1
        if isinstance(self._session.stop, ServerError) and needs_server and not entrant.rated:
            return rival
        with suppress(Exhausted), self._session.stoppable(), self.task.meter.overtime():
            if rival:  # it is shown either way, but recommended only if it passes the --rho that was given
                entrant.rated = space.rate_plainly(self.race.tested(entrant))
            return self.race.confirm(entrant)
        return rival

    def holding_back(self, positions: float, most: float) -> AbstractContextManager[None]:
        """Keep budget and time for later work of so many positions, up to the share `most` of each."""
        meter = self.task.meter
        positions = min(positions, most * (meter.tokens + meter.outlook()))
        rate = meter.tokens / max(meter.seconds, 1e-9)
        return meter.holding_back(positions, min(most, positions / max(rate * meter.time_limit, 1)))

    def race_to_the_end(
        self,
        racer: Racer,
        strategies: Iterable[Strategy],
        before_the_finals: Callable[[], None] = lambda: None,
    ) -> Ending:
        rows = len(self.task.originals([*self.task.searched, *self.task.must_pass]))
        ended: Ending = "stalled"
        with self.holding_back(6 * self.task.cost(self.standings.baseline.text, rows), finals.SHARE):
            try:
                racer.warm_up()
                Loop(self.task.meter, strategies, racer, racer.has_room).run(until=self._show_leader)
            except Exhausted:
                ended = self.task.meter.spent_limit
        with suppress(Exhausted):
            before_the_finals()
        finals.hold_finals(self.race)
        return ended

    def _show_leader(self) -> bool:
        """Called after each turn. It never ends the race."""
        if leaders := self.standings.best(1, self.race.contends):
            self.setup.leader = leaders[0].text
        return False

    def _restore(self, racer: Racer) -> None:
        if stored := self._session.grades:
            for prompt, row, grade in stored.grades():
                if row >= 0:
                    self.task.grades[prompt][row] = Grade(*grade)
                elif self.setup.replies:
                    self.setup.replies.task.grades[prompt][~row] = Grade(*grade)
            self.race.restore(
                Entrant(text, racer.tokens(text) or self.task.tokens(text), name)
                for text, name in stored.entries()
            )
            self.task.on_grade = stored.keep
            if self.setup.replies:  # the grades of real replies are stored as rows below 0
                self.setup.replies.task.on_grade = lambda prompt, row, grade: stored.keep(prompt, ~row, grade)
            self.race.on_entry = lambda entrant: stored.keep_entry(entrant.text, entrant.strategy)

    def _cost_after_the_search(self) -> float:
        task, check, raced = self.task, self.setup.replies, [rival.text for rival in self.standings.rivals]
        baselines = list(self._baselines.prompts.values())
        prompts = [baselines[0] or _TYPICAL_PROMPT, *baselines]
        rows = len(task.originals([*task.held_out, *task.traffic] or task.searched))
        cost = sum(task.cost(prompt, rows) for prompt in prompts) if task.held_out else 0
        if check:  # with nothing held out, the baselines' replies must make do with the overshoot
            cost += sum(check.task.cost(prompt, rows) for prompt in prompts[: None if task.held_out else 1])
        apart = sum(
            task.cost_to_reach(prompt, len(task.searched)) for prompt in baselines if prompt not in raced
        )
        return cost + min(apart, _BASELINE_SHARE * (task.meter.tokens + task.meter.outlook()))

    def _grade_held_out(self, chosen: Entrant) -> None:
        """The count of rows is fixed before any is graded, or the bound would not hold."""
        task, check = self.task, self.setup.replies
        prompts = dict.fromkeys([chosen.text, *self._baselines.prompts.values()])
        gradings = [(task, prompt) for prompt in prompts] + ([(check.task, chosen.text)] if check else [])

        def cost(rows: int) -> float:
            return sum(by.cost(prompt, rows) for by, prompt in gradings)

        left, whole = task.meter.outlook(), Sample(task.held_out, task.traffic)
        needed = cost(len(task.originals(whole.rows)))
        self._compare_on_searched(chosen, max(left - needed, left * _HELD_OUT_SHARE))
        affordable = max(0, task.meter.outlook() - cost(0)) / (cost(1) - cost(0))
        count = bisect_right(
            range(1, len(task.held_out) + 1),
            affordable,
            key=lambda count: task.ungraded(chosen.text, whole.first(count).rows),
        )
        self._sample = whole.first(count)
        rows = self._sample.rows
        at_once = _ROWS_AT_ONCE if check else max(1, len(rows))
        for start in range(0, len(rows), at_once):  # in turn, while a row's context is still cached
            for by in [task, check.task] if check else [task]:
                self._grade(by, chosen.text, rows[start : start + at_once])
        self._grade_replies(chosen)
        for prompt in self._baselines.prompts.values():
            self._grade(task, prompt, rows)
        self._grade_baselines_replies(chosen)

    def _grade_searched(self, chosen: Entrant) -> None:
        """With no held-out rows, the certificate needs all of these."""
        task, quoted = self.task, self.setup.rows.in_the_frame
        pairs = task.pairs[: len(task.searched)]
        distinct = [row for row in unlike_rows(pairs) if pairs[row] not in quoted]
        self._sample = Sample(distinct, task.searched if distinct and repeats_a_query(pairs) else ())
        if task.cost(chosen.text, task.ungraded(chosen.text, task.searched)) <= task.meter.outlook():
            self._grade(task, chosen.text, task.searched)
        self._compare_on_searched(chosen, task.meter.outlook() / (2 if self.setup.replies else 1))
        self._grade_replies(chosen)
        self._grade_baselines_replies(chosen)

    def _compare_on_searched(self, chosen: Entrant, positions: float) -> None:
        """Bring the baselines to the rows that it has met, as far as about so many positions pay for."""
        task, rows = self.task, self.task.searched[: self.standings.depth(chosen)]
        met = {prompt: len(task.known(prompt, rows)) for prompt in self._baselines.prompts.values()}
        behind = [prompt for prompt in met if met[prompt] < len(rows)]
        for prompt in behind:
            more = int(
                min(len(rows), positions / len(behind) / (task.cost(prompt, 1) - task.cost(prompt, 0)))
            )
            self._grade(task, prompt, rows[: max(met[prompt] + more, self.race.rungs[0])])
        with task.meter.overtime():
            self._constant = constant_label(task, chosen.text, self.setup.closed_labels)

    def _grade_replies(self, chosen: Entrant) -> None:
        if (check := self.setup.replies) and self._sample:
            rows = [row for row in self._sample.rows if row in self.task.grades[chosen.text]]
            self._grade(check.task, chosen.text, rows)
            with self.task.meter.overtime():
                check.read_a_wrong_one(chosen.text, rows)

    def _grade_baselines_replies(self, chosen: Entrant) -> None:
        """Last, so that they take only what is left."""
        if check := self.setup.replies:
            for prompt in self._baselines.prompts.values():
                self._grade(check.task, prompt, sorted(check.task.grades[chosen.text]))

    def _grade(self, task: Task, prompt: str, rows: Sequence[int]) -> None:
        """Overtime has no time limit of its own, so under one the clock is read every few rows."""
        at_once = _ROWS_AT_ONCE if math.isfinite(task.meter.time_limit) else max(1, len(rows))
        with suppress(Exhausted), task.meter.overtime():
            for start in range(0, len(rows), at_once):
                if task.meter.seconds < _GRACE * task.meter.time_limit + 1:
                    task.grade([prompt], rows[start : start + at_once])

    def fields(self, chosen: Entrant | None, shown: list[Entrant]) -> dict[str, Any]:
        """The part of a result that `fit` and `shrink` share."""
        task, standings, level = self.task, self.standings, self.options.level
        searched = tally(task.known(chosen.text, task.searched)) if chosen else None
        certificate, change, goal, met = None, None, None, None
        if chosen and self._sample:
            certificate = self._certificate(chosen, self._sample)
            if task.held_out:
                change = self._baselines.change_from(standings.baseline.text, chosen.text, task, self._sample)
        if level:
            goal = Goal(measure=level[0], level=level[1], met=False)
            if chosen and searched and searched.rows == len(task.searched):
                goal.met = standings.measured(chosen, searched.rows) >= (standings.goal or 0) - 1e-9
        if task.must_pass and not (met := bool(chosen and task.passes_all_it_must(chosen.text))):
            self.setup.notices.append(_why_none_passed(standings))
        by_length = list(self._by_length([*shown, *filter(None, [chosen])]))
        compared = self._compared(chosen, certificate) if chosen else {}
        rated = chosen.rated if chosen and self.race.tested(chosen) else None
        return self.setup.fields(chosen.text if chosen else None) | {
            **compared,
            "prompt": chosen and chosen.text,
            "tokens": len(chosen.tokens) if chosen else None,
            "certificate": certificate,
            "by_loss": standings.purpose.by_loss,
            "searched": searched,
            "change": change,
            "by_length": by_length,
            "regime": regime(task, len(chosen.tokens)) if chosen else None,
            "goal": goal,
            "must_pass_met": met,
            "implausible": True if rated and not task.space.admits(rated.rho_needed) else None,
            "candidates": sum(map(bool, task.grades.values())),
            "ended": self._ended,
        }

    def _compared(self, chosen: Entrant, certificate: Certificate | None) -> dict[str, Any]:
        """Its figures beside the baselines', and by its real replies."""
        task, check, sample = self.task, self.setup.replies, self._sample or Sample(())
        generated = check.figure(chosen.text, sample.shown) if check else None
        if check and certificate:
            certificate.conditions.append(replies.NOT_COVERED)
            self.setup.notices += replies.cautions(generated, certificate)
        return {"generated": generated} | self._baselines.fields(
            chosen.text,
            self._constant,
            searched=(task, Sample(task.searched[: self.standings.depth(chosen)])),
            held_out=(task, sample) if task.held_out else None,
            generated=(check.task, sample) if check else None,
        )

    def _certificate(self, chosen: Entrant, sample: Sample) -> Certificate:
        task, options, setup = self.task, self.options, self.setup
        rows, notices = sample.distinct, setup.notices
        price, condition = Price(), certificates.HELD_OUT
        if not task.held_out:
            price = Price(length_cost(len(chosen.tokens), task.space.model.info.vocabulary_size))
            condition = certificates.BY_LENGTH
            few = options.holdout is None and options.test is None and not setup.rows.data.overlap
            cause = (
                f"Too few rows to certify on held-out data (under {FEWEST_TO_DIVIDE})"
                if few
                else "No rows are held out"
            )
            notices.append(
                f"{cause}, so the certificate uses the searched rows, and pays for the prompt's length."
            )
            if quoted := setup.rows.in_the_frame:
                notices.append(
                    f"Overlap: it leaves out {len(quoted):,} rows that the text around the prompt quotes."
                )
        elif len(rows) < len(task.held_out):
            notices.append(f"The limit paid for {len(rows):,} of the {len(task.held_out):,} held-out rows.")
        if ungraded := task.ungraded(chosen.text, sample.rows):
            cause = "interruption" if self._ended == "interrupted" else "limit"
            notices.append(f"The {cause} left {ungraded:,} rows ungraded. They count as wrong.")
        correct, total, repeats = task.counted(chosen.text, sample)
        notices += certificates.too_few(total, options.delta, price)
        return certificates.certificate(correct, total, options.delta, price, condition, repeats=repeats)

    def _by_length(self, shown: list[Entrant]) -> Iterator[Tried]:
        """Of two with one length, the later."""
        for _, entrant in sorted({len(entrant.tokens): entrant for entrant in shown}.items()):
            if self._confirm(entrant) and self.standings.depth(entrant):
                yield self.tried(entrant)

    def tried(self, entrant: Entrant) -> Tried:
        task = self.task
        # A conversation with no system turn has nothing to rate.
        rated = entrant.rated if not entrant.text or self.race.tested(entrant) else None
        return Tried(
            prompt=entrant.text,
            tokens=len(entrant.tokens),
            strategy=entrant.strategy,
            rho_needed=rated and rated.rho_needed,
            bits=rated and rated.bits,
            exhaustive=entrant.exhaustive and task.provable,
            **tally(task.known(entrant.text, task.searched)).model_dump(),
        )


def _why_none_passed(standings: Standings) -> str:
    unbeaten = [e for e in standings.entrants.values() if not standings.failed_what_it_must(e)]
    if any(standings.task.passes_all_it_must(entrant.text) for entrant in unbeaten):
        return (
            "The original fails --must-pass. Some shorter prompts pass it, but none was shown to be as good."
        )
    if unbeaten:
        return "The limit ended before a prompt had met every row of --must-pass. Some have failed none."
    return "Every prompt that was tried failed a row of --must-pass."
