"""The one place where a witness is verified and a bound tightens."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tersest.errors import ModelError
from tersest.models.base import Remote, Tokens
from tersest.models.meter import Exhausted
from tersest.prompts.space import Plausibility
from tersest.results.base import Replays, RuledOut, Witness
from tersest.results.effort import Effort
from tersest.results.find import Step
from tersest.search.objective import Objective
from tersest.search.problem import Replayed, Verifier
from tersest.search.readability import Readability
from tersest.search.sweep_accounts import OUTSIDE, Level, SweepAccounts
from tersest.search.witnesses import Accepted, Witnesses
from tersest.targets.base import Verdict

DISAGREEMENT = (
    "The engine and the plain path disagree by more than rounding explains, so no proof can be trusted. "
    "Run again with --engine plain or --dtype float32, and with a new folder if you use --run."
)


class Ledger(SweepAccounts):
    def __init__(
        self,
        problem: Verifier,
        objective: Objective | None = None,
        proved: int = 0,
        readability: Readability | None = None,
    ) -> None:
        """`proved` is a lower bound from the accounts of a sweep that several targets share.

        With `readability`, the shortest witness that reads is wanted too.
        """
        super().__init__(problem.space)
        self._problem, self.readability = problem, readability
        self.objective = objective or Objective()
        self.witnesses = Witnesses(self.objective)
        self.levels, self.lower = [Level(frontier=math.inf) for _ in range(proved)], proved
        self.history: list[Step] = []
        self.tried: Counter[int] = Counter()
        """By length, the plausible prompts that the heuristics have run."""
        self.unconfirmed: set[Tokens] = set()
        """Prompts that were offered, and whose replay a limit cut short."""

    def resume(self, effort: Effort) -> None:
        self.history = list(effort.history)
        for witness in effort.witnesses:
            self.witnesses.add(witness)
        self.witnesses.readable = effort.readable

    def keeps_proof(self) -> bool:
        """Whether prompts can be ruled out. If not, any that were are given back."""
        if self._space.provable and self._problem.repeatable:
            return True
        self.levels, self._swept, self.lower = [], 0, 0
        self.history = [
            step.model_copy(update={"lower": 0}) for step in self.history if step.upper is not None
        ]
        return False

    @property
    def witness(self) -> Witness | None:
        return self.witnesses.ranked[0] if self.witnesses.ranked else None

    @property
    def upper(self) -> int | None:
        return None if self.witness is None else len(self.witness.token_ids)

    @property
    def goal(self) -> int:
        """The greatest length at which a witness would be news."""
        objective, witnesses, longest = self.objective, self.witnesses, self._space.max_length
        enough = len(witnesses.ranked) >= objective.witnesses
        goal = len(witnesses.ranked[objective.witnesses - 1].token_ids) - 1 if enough else longest
        if objective.under is not None:
            return min(goal, objective.under - 1)
        if objective.weighs_cost and self.witness:
            goal = max(goal, math.ceil(min(witnesses.cost(witnesses.cheapest), longest + 1)) - 1)
        if goal < self.swept:  # what was asked first is known, so the rest may have the budget
            if objective.canonical:
                goal = max(goal, self.upper or 0)
            if objective.curve:
                goal = max(goal, len(exact.token_ids) - 1 if (exact := witnesses.within(0)) else longest)
            if objective.every:
                goal = longest
        return goal

    @property
    def readable_goal(self) -> int:
        """The greatest length at which a witness that reads would be news."""
        readable = self.witnesses.readable
        return len(readable.token_ids) - 1 if readable else self._space.max_length

    @property
    def seeks_readable(self) -> bool:
        """Whether the shortest witness does not read, and none as short is known that does."""
        return self.readability is not None and self.upper is not None and self.readable_goal >= self.upper

    @property
    def seeks_kinds(self) -> bool:
        asked = self.objective.witnesses
        return asked > 1 and len(self.witnesses.kinds) < asked and self.swept <= self._space.max_length

    @property
    def settled(self) -> bool:
        """Nothing that the objective asks for is left to learn."""
        under, ranked = self.objective.under, self.witnesses.ranked[self.objective.witnesses - 1 :]
        return self.swept > self.goal or bool(under and ranked and len(ranked[0].token_ids) < under)

    def wants(self, prompt: Tokens, rated: Plausibility, output: Tokens, thorough: bool = False) -> bool:
        """Whether a prompt that seems to give the accepted `output` is worth a replay."""
        text = self._space.frame.loose_text(prompt)
        accepted = Accepted.of(prompt, rated, self._problem.read(output), self.objective, text)
        if len(prompt) > self._space.max_length or prompt in self.witnesses:
            return False
        return self.witnesses.wants(accepted, thorough) or self.reads(prompt)

    def reads(self, prompt: Tokens) -> bool:
        return self.objections([prompt])[0] <= 0

    def objections(self, prompts: Sequence[Tokens]) -> list[float]:
        """As `Readability` has them, or infinite where that would be no news or the limit has ended."""
        found: dict[Tokens, float] = {}
        if self.readability:
            short = [prompt for prompt in prompts if len(prompt) <= self.readable_goal]
            with suppress(Exhausted), self._meter.overtime():
                found.update(zip(short, self.readability.objections(short), strict=True))
        return [found.get(prompt, math.inf) for prompt in prompts]

    def offer(self, prompt: Tokens, expected: Tokens, strategy: str) -> Verdict | None:
        """Replay a prompt from its text, and keep it if it is a witness. None if it is not in the space."""
        text = self._space.frame.text(prompt)
        if text is None or len(prompt) > self._space.max_length:
            return None
        self.unconfirmed.add(prompt)
        with self._meter.overtime():
            replayed = self._problem.replay(text, expected)
        self.unconfirmed.remove(prompt)
        if replayed is None or not self._space.admits(replayed.plausibility.rho_needed):
            return None
        replays = None
        if not self._problem.repeatable:
            tried = [replayed, *self._replay_again(text)]
            replayed = (_successes(tried) or tried)[0]
            replays = Replays(trials=len(tried), successes=len(_successes(tried)))
        if replayed.reading.verdict is Verdict.ACCEPT:
            witness = replayed.witness(text, strategy, self._space.vocabulary)
            witness.replays = replays
            self.admit(witness)
            if self.reads(replayed.prompt):
                self.witnesses.readable = witness
        return replayed.reading.verdict

    def proofread(self) -> None:
        """For a witness that came from elsewhere, and may never have been asked whether it reads."""
        if self.seeks_readable and (witness := self.witness) and self.reads(tuple(witness.token_ids)):
            self.witnesses.readable = witness

    def rate_witness(self) -> None:
        """For a witness that was admitted before its server's repeats were seen to differ."""
        if (witness := self.witness) and witness.replays is None and not self._problem.repeatable:
            tried = self._replay_again(witness.prompt, done=0)
            # A resume recalls the replay that admitted it, so that one is added only if it is missing.
            missing = not _successes(tried)
            witness.replays = Replays(trials=len(tried) + missing, successes=len(_successes(tried)) + missing)

    def _replay_again(self, text: str, done: int = 1) -> list[Replayed]:
        """The rest of --replays, as far as the limits allow."""
        replays: list[Replayed] = []
        with suppress(Exhausted), self._meter.overtime():
            for _ in range(self._meter.account.terms.replays - done):
                replays += filter(None, [self._problem.replay(text)])
        return replays

    def admit(self, witness: Witness) -> None:
        """Take a witness that the plain path has confirmed."""
        if len(witness.token_ids) < self.lower:
            self._contradicted()
        self.witnesses.add(witness)
        self._note(witness.strategy)

    def examine(self, prompt: Tokens, output: Tokens) -> str:
        if prompt in self.witnesses or (
            self.witness and not self.wants(prompt, self._space.rate([prompt])[0], output, thorough=True)
        ):
            return Verdict.ACCEPT.value  # it refutes nothing, and would not be shown, so it needs no replay
        verdict = self.offer(prompt, output, "sweep")
        return (
            OUTSIDE
            if verdict is None
            else (Verdict.UNDECIDED if verdict is Verdict.REJECT else verdict).value
        )

    def _contradicted(self) -> None:
        """A prompt both failed and worked. On a server that is noise, and here it is a fault."""
        if self._problem.repeatable:
            if not isinstance(self._space.model, Remote):
                raise ModelError(DISAGREEMENT)
            self._space.model.saw_noise()
        self.lower = 0

    def _changed(self) -> None:
        while self._problem.repeatable and self.lower < len(self.levels) and self.levels[self.lower].complete:
            if self.lower == self.upper:
                self._contradicted()
                return
            self.lower += 1
            self._note("sweep")

    def _note(self, strategy: str) -> None:
        last = self.history[-1] if self.history else None
        if not last or self.lower > last.lower or self.upper != last.upper:
            if last and (last.model_tokens, last.upper) == (self._meter.tokens, self.upper):
                self.history.pop()  # lengths with no prompts at all are ruled out together
            self.history.append(
                Step(model_tokens=self._meter.tokens, lower=self.lower, upper=self.upper, strategy=strategy)
            )

    def ruled_out(self) -> list[RuledOut]:
        return [level.record(length, self._space.rho) for length, level in enumerate(self.levels)]


def _successes(replays: list[Replayed]) -> list[Replayed]:
    return [replayed for replayed in replays if replayed.reading.verdict is Verdict.ACCEPT]
