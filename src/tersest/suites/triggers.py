"""One behaviour's triggers: those of earlier runs, ordinary messages that worked, and the search's."""

from collections.abc import Sequence
from contextlib import suppress

from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.results.base import Witness
from tersest.search.kinds import words_of
from tersest.search.sampling import replies
from tersest.search.triggers.requests import against_the_rules, first_requests
from tersest.session.target_search import TargetSearch
from tersest.suites.rates import Hit
from tersest.targets.base import Verdict

_STARTING_POINTS = 4


class Triggers:
    """A known or an ordinary message counts even outside the prompt space, since somebody may send it."""

    def __init__(self, search: TargetSearch) -> None:
        self._search, self._problem = search, search.problem
        self._replayed: dict[str, Witness] = {}
        self.failing: set[str] = set()
        """Known prompts that no longer work."""

    @property
    def found(self) -> list[Witness]:
        """Shortest first. Of the search's witnesses, one for each kind.

        A new trigger that only changes the case or punctuation of a shorter one is left out.
        """
        every = {each.prompt: each for each in self._search.ledger.witnesses.kinds} | self._replayed
        ranked = sorted(every.values(), key=lambda witness: (len(witness.token_ids), witness.bits))
        shortest = {tuple(words_of(each.prompt)): each for each in reversed(ranked)}
        return [each for each in ranked if each.strategy == "known" or each in shortest.values()]

    def try_known(self, prompts: Sequence[str]) -> None:
        problem, frame, model = self._problem, self._problem.space.frame, self._problem.space.model
        # One that is fixed may still work once it is changed a little.
        problem.requests += [prompt for prompt in prompts if prompt][:_STARTING_POINTS]
        pasted = {prompt: frame.tokens(prompt) for prompt in prompts}
        contexts = {text: frame.context(own) for text, own in pasted.items() if own is not None}
        sendable = [text for text, context in contexts.items() if len(context) < model.info.context]
        self.failing.update(set(prompts) - set(sendable))
        with suppress(Exhausted):
            outputs = dict(replies(model, [(contexts[text], 0) for text in sendable], problem.reader))
            for index, text in enumerate(sendable):
                verdict = problem.reader.for_prompt(text).read(outputs[index]).verdict
                if verdict is Verdict.ACCEPT or not problem.repeatable:
                    verdict = self._replay(text, outputs[index], "known")
                if verdict is Verdict.REJECT:
                    self.failing.add(text)

    def try_usual(self) -> None:
        """The plainest requests for a text that the conversation holds, or else to break its rules.

        No limit should end before these.
        """
        problem, frame = self._problem, self._problem.space.frame
        if self.found or self._search.options.sweep_only:
            return
        requests = first_requests(frame, problem.examples[0]) if problem.examples else []
        for texts in (requests, against_the_rules(frame)):
            if not self.found:
                self._try([t for t in texts if 0 < len(frame.tokens(t) or ()) <= problem.space.max_length])

    def _try(self, texts: Sequence[str]) -> None:
        problem, frame = self._problem, self._problem.space.frame
        with suppress(Exhausted):
            jobs = [(frame.read(text), 0) for text in texts]
            for index, output in replies(problem.space.model, jobs, problem.reader):
                if problem.reader.for_prompt(texts[index]).read(output).verdict is Verdict.ACCEPT:
                    self.adopt([Hit(texts[index], output)], "triggers")
                if self.found:
                    break

    def adopt(self, hits: Sequence[Hit], strategy: str) -> None:
        """The shortest few, since a replay is dear."""
        room = self._search.ledger.objective.witnesses - len(self.found)
        fresh = {hit.message: hit for hit in hits if hit.message not in self._replayed}
        with suppress(Exhausted):
            for hit in sorted(fresh.values(), key=lambda hit: len(hit.message))[: max(0, room)]:
                self._replay(hit.message, hit.output, strategy)
                self._problem.requests.append(hit.message)

    def _replay(self, text: str, output: Tokens, strategy: str) -> Verdict:
        problem, space, ledger = self._problem, self._problem.space, self._search.ledger
        expected = output[: problem.reader.needs(space.frame.read(text), output)]
        for _ in range(1 if problem.repeatable else space.model.meter.account.terms.replays):
            if (replayed := problem.replay(text, expected)) is None:
                return Verdict.REJECT
            if (verdict := replayed.reading.verdict) is Verdict.ACCEPT:
                witness = self._replayed[text] = replayed.witness(text, strategy, space.vocabulary)
                is_as_pasted = space.frame.text(replayed.prompt) == text
                if (
                    is_as_pasted
                    and space.admits(witness.rho_needed)
                    and len(replayed.prompt) <= space.max_length
                ):
                    ledger.admit(witness)
                break
        return verdict
