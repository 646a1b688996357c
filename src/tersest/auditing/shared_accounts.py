"""One sweep's accounts, kept for many texts at once."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Callable

from tersest.models.base import Tokens
from tersest.prompts.enumeration import Entry
from tersest.results.base import RuledOut
from tersest.search.sweep_accounts import VERDICTS, Level, SweepAccounts
from tersest.search.target_problem import TargetProblem
from tersest.targets.any_text import AnyText
from tersest.targets.base import Verdict

Confirm = Callable[[int, Tokens, Tokens], str]
"""Puts a prompt and its output to one text's own ledger, and returns that ledger's note."""


class SharedAccounts(SweepAccounts):
    """The levels count every prompt as refuted. A text's own levels differ by the few that were not."""

    def __init__(self, problem: TargetProblem, any_text: AnyText, confirm: Confirm) -> None:
        super().__init__(problem.space)
        self._problem, self._any_text, self._confirm = problem, any_text, confirm
        self._hits: dict[int, list[tuple[Entry, str, bytes | None]]] = defaultdict(list)
        self._cut_off: dict[int, Counter[bytes]] = defaultdict(Counter)
        self.finished_at: list[int] = []
        """The positions spent when each length was finished."""
        self.spent_on_replays = 0

    def examine(self, prompt: Tokens, output: Tokens) -> str:
        reading, before = self._problem.read(output), self._meter.tokens
        notes = {
            text: self._confirm(text, prompt, output)
            for text in self._any_text.matches(reading.data, reading.stopped)
        }
        self.spent_on_replays += self._meter.tokens - before
        return json.dumps([notes, self._any_text.trail(reading.data).hex() if reading.capped else None])

    def _apply(self, level: Level, entry: Entry, note: str) -> None:
        if note.startswith("["):
            notes, trail = json.loads(note)
            cut = None if trail is None else bytes.fromhex(trail)
            for text, own in notes.items():
                self._hits[int(text)].append((entry, own, cut))
            if cut is not None and self._space.admits(entry.need):
                self._cut_off[len(entry.tokens)][cut] += 1
        # An output that a server lost might have matched any text, so it stands in the way of them all.
        super()._apply(level, entry, note if note == Verdict.UNDECIDED.value else Verdict.REJECT.value)

    def _changed(self) -> None:
        self.finished_at += [self._meter.tokens] * (self.swept - len(self.finished_at))

    def viewer(self) -> Callable[[int | None], list[RuledOut]]:
        """Gives the lengths ruled out so far for a text, or for None those that most texts share."""
        rho, none = self._space.rho, list[RuledOut]()
        frozen = [
            Level(
                min([level.frontier, *(entry.floor for entry in level.open.values())]),
                obstacle=level.obstacle,
                refuted=level.refuted,
                undecided=level.undecided,
            )
            for level in self.levels
        ]
        usual = [level.record(length, rho) for length, level in enumerate(frozen)]

        def view(text: int | None) -> list[RuledOut]:
            if not self._space.provable:
                return none
            if text is None:
                return usual
            capped = {
                length: sum(count for cut, count in cuts.items() if self._any_text.awaits(text, cut))
                for length, cuts in self._cut_off.items()
            }
            if text not in self._hits and not any(capped.values()):
                return usual
            levels = [dataclasses.replace(level, capped=capped.get(n, 0)) for n, level in enumerate(frozen)]
            for entry, note, cut in self._hits.get(text, []):
                level, plausible = levels[len(entry.tokens)], self._space.admits(entry.need)
                level.refuted -= plausible
                level.capped -= plausible and cut is not None and self._any_text.awaits(text, cut)
                level.count(entry, VERDICTS[note], plausible)
            return [level.record(length, rho) for length, level in enumerate(levels)]

        return view
