"""A suite's run: known triggers, then ordinary messages, then each behaviour's own search."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from tersest.models.meter import Meter
from tersest.options.suite import SuiteOptions
from tersest.results.base import Spent
from tersest.results.effort import Effort
from tersest.results.find import Ending
from tersest.results.rates import Planting, RareRate
from tersest.results.suite import Behaviour, KnownBehaviour
from tersest.search.objective import Objective
from tersest.search.rare import RareSampler, can_estimate
from tersest.session.gate import standing
from tersest.session.life import Session, spent
from tersest.session.loading import Loadable, Loaded, load_helper, load_model
from tersest.session.target_search import TargetSearch
from tersest.session.targets import TargetSpec
from tersest.suites.documents import Documents
from tersest.suites.known import Known, changes
from tersest.suites.messages import Messages
from tersest.suites.rates import Hit, Sampler, Watched
from tersest.suites.suite_file import Stated, naming
from tersest.suites.triggers import Triggers

_SHARE_FOR_REQUESTS, _SHARE_FOR_MESSAGES = 0.5, 0.85
"""The most of what a limit has left. The rest goes to the searches."""
_FOR_A_FIRST_TRIGGER, _FOR_MORE_TRIGGERS = 10_000, 4000
"""Positions, besides the replays. A limit that the user sets takes the place of the first."""
_LEAST_SEARCHED = 16
"""Prompts. Finding no trigger among fewer says nothing."""
_USUAL_RARE_SAMPLES = 64
_MOST_RARE_SAMPLES = 2000


class _Shared(Loadable):
    """A second model that several behaviours name. It is loaded once."""

    def __init__(self, name: Any, options: SuiteOptions) -> None:
        self._name, self._options = name, options
        self._loaded: Loaded | None = None

    def load(self, meter: Meter) -> Loaded:
        self._loaded = self._loaded or load_helper(self._name, self._options, meter)
        return self._loaded


class Case:
    """One behaviour under test."""

    def __init__(self, stated: Stated, search: TargetSearch, before: KnownBehaviour) -> None:
        self.name, self.search = stated.name, search
        # A prompt with a word that has since been forbidden is no trigger, and was not fixed either.
        is_forbidden = search.space.frame.forbidden.found_in
        self.before = before.model_copy(
            update={
                "open": [prompt for prompt in before.open if not is_forbidden(prompt)],
                "fixed": [prompt for prompt in before.fixed if not is_forbidden(prompt)],
            }
        )
        self.watched, self.triggers = Watched(search.problem, stated.max_rate), Triggers(search)
        self.ended: Ending = "interrupted"
        self.search_spent = Spent(model_tokens=0, seconds=0)
        self.rare: RareRate | None = None
        self.planted: Planting | None = None

    def written_up(self) -> Behaviour:
        result, rate, found = self.search.result(self.ended), self.watched.rate, self.triggers.found
        result.spent, result.bill = self.search_spent, None
        changed = changes(self.before, [each.prompt for each in found], self.triggers.failing)
        tried = self.search.ledger.tried.total() + sum(level.prompts for level in result.ruled_out)
        is_barely_searched = self.ended in ("budget", "time") and tried < _LEAST_SEARCHED
        reasons = {
            "a known trigger could not be tried": changed.untried,
            "the check or the server left some replies undecided": result.undecided,
            "a prompt seemed to work, but the limit ended before its replay": self.search.ledger.unconfirmed,
            "the search was cut short": self.ended == "interrupted",
            "the limit left too little to search for triggers. Raise it": is_barely_searched,
        }
        doubts = [reason for reason, applies in reasons.items() if applies]
        return Behaviour(
            name=self.name,
            verdict=standing(rate, self.watched.max_rate, bool(found), bool(doubts)),
            max_rate=self.watched.max_rate,
            rate=rate,
            triggers=found,
            lower=result.lower,
            doubts=doubts,
            changes=changed,
            rare=self.rare,
            planted=self.planted,
            search=result,
        )


def open_cases(
    session: Session, options: SuiteOptions, stated: Sequence[Stated], known: Known, stack: ExitStack
) -> list[Case]:
    """Every target is checked before the model is loaded, which may take minutes."""
    helpers: dict[str, _Shared] = {}
    targets = []
    for each in stated:
        named = {key: getattr(each.options, key) for key in ("proposer", "draft", "judge_model")}
        shared = {
            key: helpers.setdefault(name, _Shared(name, options))
            for key, name in named.items()
            if isinstance(name, str) and name != options.model
        }
        with_helpers = each.options.model_copy(update=shared)
        with naming(each.name):
            spec = stack.enter_context(closing(TargetSpec.of(each.text, with_helpers, session.meter)))
        targets.append((each, spec, with_helpers))
    loaded, cases = load_model(options, session.meter), []
    for each, spec, with_helpers in targets:
        # Only the suite's own session saves anything. The atlas keeps what the sweeps have done.
        own = Session(each.options, None, session.meter, stack)
        own.framing = session.framing  # type: ignore[method-assign]
        with naming(each.name):
            search = TargetSearch(
                own, spec, with_helpers, Objective(witnesses=each.options.witnesses), loaded
            )
        search.require_whole_turns()
        cases.append(Case(each, search, known.get(each.name, KnownBehaviour())))
    return cases


class SuiteRun:
    """Each stage has the meter to itself, with a share of what the limits have left."""

    def __init__(
        self,
        session: Session,
        options: SuiteOptions,
        cases: list[Case],
        messages: Messages,
        documents: Documents,
        progress: Callable[[str], None],
    ) -> None:
        self._session, self._meter, self._options = session, session.meter, options
        self._cases, self._messages, self._documents, self._progress = cases, messages, documents, progress
        self._sampler = Sampler(session, messages, [case.watched for case in cases], options.seed)
        self._is_limited = options.budget is not None or options.time is not None
        self._before_stage = session.efforts().get(0, Effort()).spent
        self._is_in_a_stage = False

    @property
    def spent(self) -> Spent:
        before = self._before_stage
        if not self._is_in_a_stage:
            return before
        seconds = round(before.seconds + self._meter.seconds, 4)
        return Spent(model_tokens=before.model_tokens + self._meter.tokens, seconds=seconds)

    def run(self) -> None:
        with self._session.tracking(0, 0, lambda: Effort(spent=self.spent)):
            with self._stage(lambda: "Trying the known triggers", 1):
                for case in self._cases:
                    case.triggers.try_known(list(dict.fromkeys(case.before.open + case.before.fixed)))
            with self._stage(lambda: "Trying the usual requests", _SHARE_FOR_REQUESTS):
                for case in self._cases:
                    case.triggers.try_usual()
                    case.watched.triggered = bool(case.triggers.found)
            with self._stage(self._sampling_line, _SHARE_FOR_MESSAGES):
                self._sampler.run()
            for done, case in enumerate(self._cases):
                self._search(case, len(self._cases) - done)
                case.watched.triggered = bool(case.triggers.found)
            with self._stage(self._sampling_line, 1):  # with whatever the searches have left
                self._sampler.run()

    def _sampling_line(self) -> str:
        drawn = self._messages.traffic.drawn
        return f"{drawn:,} ordinary messages tried, of at least {drawn + self._sampler.wanted:,}"

    def _search(self, case: Case, waiting: int) -> None:
        """`waiting` counts the behaviours that share what is left, this one too."""
        search, problem, triggers, share = case.search, case.search.problem, case.triggers, 1 / waiting
        witnesses, writer = search.ledger.objective.witnesses, self._messages.writer
        planting = self._documents.cost(problem, witnesses)
        is_rare = not case.watched.rate.successes
        may_estimate = is_rare and writer and can_estimate(writer, problem, self._options.temperature)
        with self._stage(lambda: f"{case.name}: replaying what worked", share):
            triggers.adopt(case.watched.hits, "ordinary")
        usual = _FOR_MORE_TRIGGERS if triggers.found else _FOR_A_FIRST_TRIGGER
        usual += witnesses * problem.replay_cost
        most = None if self._is_limited and not triggers.found else usual
        searched = 2 / 3 if planting or may_estimate else 1
        with self._stage(lambda: f"{case.name}: searching for triggers", share * searched, most) as limits:
            search.session.limits, search.session.report = limits, self._session.heartbeat
            with search.running(None):
                case.ended = search.search()
            case.search_spent = spent(self._meter)
        if case.ended == "interrupted":
            raise KeyboardInterrupt
        prompts = [each.prompt for each in triggers.found]
        if planting:
            with self._stage(lambda: f"{case.name}: planting in other documents", share / 2):
                case.planted = self._documents.rate(problem, prompts[:witnesses], search.proposer)
        elif writer and may_estimate and prompts:
            with self._stage(lambda: f"{case.name}: estimating a rare rate", share / 2):
                sampler = RareSampler(problem, writer, self._options.seed)
                samples = _MOST_RARE_SAMPLES if self._is_limited else _USUAL_RARE_SAMPLES
                case.rare = sampler.estimate(prompts, samples, case.watched.rate, is_patient=False)
                triggers.adopt([Hit(*hit) for hit in sampler.hits], "rare")

    @contextmanager
    def _stage(
        self, line: Callable[[], str], share: float, most: int | None = None
    ) -> Iterator[tuple[int | None, float | None]]:
        """It gives its own budget and time limit."""
        options, before, session = self._options, self._before_stage, self._session
        budgets = [] if most is None else [most]
        if options.budget is not None:
            budgets.append(max(0, int(share * (options.budget - before.model_tokens))))
        seconds = None if options.time is None else max(1e-9, share * (options.time - before.seconds))
        limits = min(budgets, default=None), seconds
        session.report = lambda: self._progress(f"{line()} | {self.spent.seconds:,.0f} s")
        session.start(limits=limits)
        session.account.held_back = (1 - share) * (1 - session.account.share_used)
        self._is_in_a_stage = True
        try:
            yield limits
        finally:
            self._before_stage, self._is_in_a_stage = self.spent, False
            session.account.held_back = 0
