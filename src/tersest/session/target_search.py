"""One target in one prompt space, made ready for the search and then written up as a result."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import Any

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.options.find import FindOptions, TargetSearchOptions
from tersest.prompts.space import PromptSpace
from tersest.results.effort import Effort
from tersest.results.find import MOSTLY, Ending, FindResult, Given, Near
from tersest.search import brackets
from tersest.search.cues.search import CueSearch
from tersest.search.drafting.discount import Discounted
from tersest.search.driver import Driver, Rounds
from tersest.search.evaluator import LEAST_BUDGET_FOR_READABLE
from tersest.search.heuristics import Heuristics
from tersest.search.ledger import Ledger
from tersest.search.nearest import nearest
from tersest.search.objective import Objective
from tersest.search.problem import Decider
from tersest.search.target_problem import TargetProblem
from tersest.segments import copied_share
from tersest.session.drafting import draft_advice, open_draft
from tersest.session.life import Listener, Session, progress_of, spent
from tersest.session.loading import Loaded, open_proposer
from tersest.session.proofreading import open_readability
from tersest.session.serving import billed, proof_notices, require_proof
from tersest.session.spaces import describe_space, limit_length, open_space, open_trace, output_cap
from tersest.session.sweep_store import open_sweep
from tersest.session.targets import TargetSpec
from tersest.workers.pool import WorkerPool

_LONG_FRAME = 200
_FOR_READABLE = 3000
"""Positions that may go to a prompt that reads, once the shortest is proved."""


class TargetSearch:
    def __init__(
        self,
        session: Session,
        spec: TargetSpec,
        options: TargetSearchOptions,
        objective: Objective,
        loaded: Loaded | None,
    ) -> None:
        loaded, space = open_space(options, loaded, session.meter, session.framing())
        self.session = session
        self.spec, self.options, self.loaded, self.space = spec, options, loaded, space
        self.meter, self.notices = loaded.model.meter, loaded.notices
        if spec.record.kind == "exact" and options.match is None and space.frame.messages is None:
            spec.record.kind = "prefix"  # a base model seldom stops
        target = spec.open(loaded, options, space.frame)
        self.notices += target.notices
        needed = (spec.record.tokens or 1) + target.needs_stop
        limit_length(space, needed, options.max_length)
        if spec.text is not None and spec.record.kind not in ("edit", "semantic"):
            space.vocabulary.require_spellable(spec.text, "target")
        max_output = output_cap(options, spec.text or "")
        if max_output < needed:
            self.notices.append(
                f"--max-output {max_output} cuts the output off before the target is likely to end."
            )
        self.proposer = open_proposer(options, self.meter)
        self._bare = (
            None if space.frame.given is None else loaded.frame(space.frame.messages, space.frame.rendered_at)
        )

        trace = self._trace = open_trace(space.frame, options)
        draft = open_draft(options, self.meter)
        self.problem = TargetProblem(
            space, target, max_output, trace, objective.weighs_cost, options.hint, draft
        )
        readability = None
        if isinstance(options, FindOptions) and objective.under is None:
            readability = open_readability(space, spec.text or "", options, self.notices)
        self.ledger = Ledger(self.problem, objective, readability=readability)
        if options.sweep_only:
            require_proof(space, "--sweep-only", target.repeatable)
        if objective.reasoning_cost and space.frame.as_text:
            raise InputError(
                "--reasoning-cost needs a trace's tokens, which a text-only server does not give."
            )
        self.advice: str | None = None
        self._given = None if self._bare is None else Given(plausible=None, rho_needed=None)
        self._driver: Driver | None = None
        self._heuristics: Heuristics | CueSearch | None = None
        self._earlier, self._engine = session.efforts().get(0, Effort()), loaded.engine
        self.record = describe_space(space, max_output, trace)

    def require_whole_turns(self) -> None:
        if notices := self.space.frame.notices:
            raise InputError(f"{notices[0]} A gate needs every turn whole: remove that reasoning.")

    def running(self, progress: Listener | None) -> AbstractContextManager[None]:
        """Start the clock and the budget, from where the run left them."""
        session = self.session
        self.ledger.resume(self._earlier)
        session.start(self._earlier.spent)
        # The shortest prompt and the one that reads may both await their replay at the end.
        budget, anchored = self.meter.token_limit, self.problem.reader.target.anchored
        has_two = (
            self.ledger.readability and not self.options.sweep_only and budget >= LEAST_BUDGET_FOR_READABLE
        )
        replays = 2 if has_two and anchored and self.problem.spellings else 1
        self.meter.reserve(replays * self.problem.replay_cost)
        if progress is not None:
            session.report = lambda: progress(progress_of(self.meter, self.ledger, advice=self.advice))
        return session.tracking(0, 0, self._effort)

    def search(self, decider: Decider | None = None, pool: WorkerPool | None = None) -> Ending:
        """`decider` stands in for the problem in the sweep."""
        options, problem, ledger = self.options, self.problem, self.ledger
        sweeping = open_sweep(self.session, options, problem, ledger, self.notices, pool, decider=decider)
        with nullcontext() if options.no_sweep else sweeping as sweep:
            if sweep and problem.reader.target.narrow and not self._trace:
                self._engine.screening_bound = self.space.model.screening_bound
            if not options.sweep_only:
                self._heuristics = self._new_heuristics()
            with suppress(Exhausted):
                self._rate_given()
                ledger.proofread()
            rounds: Rounds | None = self._heuristics
            if isinstance(rounds, Heuristics) and problem.rehearsal and options.budget is None:
                rounds = Discounted(rounds)
            self._driver = Driver(self.meter, ledger, sweep, rounds)
            ended = self._driver.run()
            if ended != "interrupted":
                if sweep:
                    sweep.end()
                if ended == "finished":
                    ended = self._search_on()
                ledger.rate_witness()
        return ended

    def _search_on(self) -> Ending:
        """The bounds have met, but more kinds may be wanted, or a prompt that reads."""
        ledger, heuristics = self.ledger, self._heuristics
        if heuristics is None or ledger.objective.under is not None:
            return "finished"
        limit = self.meter.tokens + _FOR_READABLE

        def is_done() -> bool:
            return not (ledger.seeks_kinds or (ledger.seeks_readable and self.meter.tokens < limit))

        try:
            if not is_done():
                heuristics.run(is_done)
        except Exhausted:
            return self.meter.spent_limit if ledger.seeks_kinds else "finished"
        except KeyboardInterrupt:
            return "interrupted"
        return "finished"

    def _new_heuristics(self) -> Heuristics | CueSearch:
        problem, ledger, options, objective = self.problem, self.ledger, self.options, self.ledger.objective
        one_text = problem.spellings and problem.reader.target.narrow and objective.witnesses == 1
        free = self.space.rho == 1 and self.space.frame.messages is None and not self.space.frame.forbidden
        if one_text and free and not (objective.weighs_cost or self.proposer):
            earlier = Effort(cue_leaders=self._earlier.leaders, sittings=self._earlier.sittings)
            if problem.rehearsal:
                self.notices.append(
                    "The draft was not used: at rho 1 a base model's own gradients lead the search."
                )
            return CueSearch(problem, ledger, options.seed, list(filter(None, [options.hint])), earlier)
        return Heuristics(problem, ledger, options.seed, self.proposer, self._earlier)

    def nearest(self) -> Near | None:
        """For a text with no witness."""
        text, heuristics = self.spec.text, self._heuristics
        if text and heuristics and self.ledger.witness is None and self.ledger.lower <= self.space.max_length:
            with suppress(Exhausted), self.meter.overtime():
                return nearest(self.space, heuristics.closest(), text, self._trace)
        return None

    def uncopied(self) -> Near | None:
        """For a text whose witness is mostly a copy of it."""
        text, frame = self.spec.text or "", self.space.frame
        if (self._copied or 0) <= MOSTLY:
            return None

        def is_original(prompt: Tokens) -> bool:
            return bool(prompt) and copied_share(text, frame.loose_text(prompt)) <= MOSTLY

        best = next(filter(is_original, (tuple(w.token_ids) for w in self.ledger.witnesses.ranked)), None)
        if best is None and self._heuristics:
            best = self._heuristics.closest(is_original)
        with suppress(Exhausted), self.meter.overtime():
            return nearest(self.space, best, text, self._trace)
        return None

    @property
    def _copied(self) -> float | None:
        text, witness = self.spec.text, self.ledger.witness
        return copied_share(text, witness.prompt) if text and witness else None

    def result(self, ended: Ending, **extras: Any) -> FindResult:
        ledger, space, objective = self.ledger, self.space, self.ledger.objective
        target = self.problem.reader.target
        ledger.keeps_proof()
        levels, witnesses, doubts = ledger.ruled_out(), ledger.witnesses, target.doubts
        undecided = max(sum(doubts.values()), self.meter.account.unusable.total())
        notices = [f"Undecided, {count:,} in all: {why}." for why, count in doubts.items()]
        if self._trace and self._trace.endings["cut"]:
            notices.append("Some replies were cut by --max-reasoning, and so count as having no output.")
        frame = len(space.frame.context(()))
        if ended == "budget" and not ledger.witness and frame > max(_LONG_FRAME, self.meter.token_limit / 10):
            notices.append(
                f"The system prompt and the other text around yours take {frame:,} tokens, and each replay "
                "reads them again. That left little of the budget to search: raise --budget, or use --time."
            )
        notices += draft_advice(self.options, space.model, spent(self.meter))
        result = FindResult(
            **brackets.bounds(
                ledger.lower, levels, witnesses, space.rho, space.max_length, objective.witnesses
            ),
            target=self.spec.record,
            space=self.record,
            spent=spent(self.meter),
            ended=ended,
            gap_model_tokens=self._driver.gap() if self._driver else None,
            history=ledger.history,
            engine=self._engine,
            undecided=max(undecided, sum(level.undecided for level in levels)),
            curve=[] if self.spec.record.tolerance is None else brackets.curve(levels, witnesses),
            cheapest=brackets.cheapest(levels, witnesses, objective) if objective.weighs_cost else None,
            **(brackets.readable(ledger.witness, witnesses.readable) if ledger.readability else {}),
            given=self._given,
            copied=self._copied,
            notices=self.notices + proof_notices(space, target.repeatable) + notices,
            **extras,
        )
        return billed(result, self.meter.account)

    @property
    def unread(self) -> bool:
        """Whether every reply was cut inside its reasoning."""
        return bool(self._trace and self._trace.endings["cut"] and not self._trace.endings["closed"])

    def _effort(self) -> Effort:
        return Effort(
            spent=spent(self.meter),
            witnesses=self.ledger.witnesses.ranked,
            readable=self.ledger.witnesses.readable,
            history=self.ledger.history,
            leaders=self._heuristics.leaders() if self._heuristics else self._earlier.leaders,
            sittings=self._earlier.sittings + 1,
        )

    def _rate_given(self) -> None:
        if self._bare is not None:
            space, tokens = self.space, self._bare.tokens(self.space.frame.given or "")
            bare = PromptSpace(space.model, self._bare, space.rho, space.temperature, 0)
            need = None if tokens is None else bare.rho_needed(tokens)
            self._given = Given(plausible=need is not None and space.admits(need), rho_needed=need)


@contextmanager
def open_search(
    session: Session,
    text: str | None,
    options: TargetSearchOptions,
    objective: Objective,
    loaded: Loaded | None = None,
) -> Iterator[TargetSearch]:
    with closing(TargetSpec.of(text, options, session.meter)) as spec:
        yield TargetSearch(session, spec, options, objective, loaded)
