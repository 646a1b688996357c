"""How a shorter prompt shows that it holds: row by row beside the original, until it is clearly behind."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist, fmean

import numpy as np

from tersest.tasks.graders.base import Grade
from tersest.tasks.race import Race
from tersest.tasks.standings import Entrant
from tersest.tasks.task import tally

_FEWEST_TO_REPLACE = 20
_MOST_ROWS = 600
_SURE_MARGIN = 0.75
_LEAST_SPREAD = 0.15
_ALLOWED = 0.015
"""Of the softened score. A shorter prompt is often a little less sure of the same answers."""
_FRAGILE = 0.06
"""A prompt that is this much less sure was lucky to get as many rows right."""
_OWN_LUCK = 0.4
_MOST_TELLING, _PER_TELLING = 8, 0.3
_NO_LOSS = 100.0
_DEAD, _LIKELY = 0.15, 0.4
_NEARLY_AS_DEEP = 0.75
_NORMAL = NormalDist()


@dataclass(eq=False)
class Version:
    entrant: Entrant
    fineness: int
    """Its place among the grains, after which comes rewording."""
    admissible: bool = True
    """If not, it is too long or implausible, and only a step towards others."""
    broken: bool = False
    """It has a part of a word, which only `--cut tokens` may recommend."""
    rows: int = 0
    gain: float = 0.0
    """In accuracy, or in loss as a share of the original's, over the original on the same rows."""
    lead: float = 0.0
    """The same, but with some credit for a near miss and less for a narrow win."""
    signal: float = 0.0
    """The same again, but it also tells one total failure from another."""
    chance: float = 0.0
    """That it will hold on all the rows that are asked for."""
    holds: bool = False
    """On those that it has met."""
    worth: float = 0.0
    """What is maximised among those that hold."""

    @property
    def text(self) -> str:
        return self.entrant.text

    @property
    def length(self) -> int:
        return len(self.entrant.tokens)


class Trials:
    def __init__(self, race: Race) -> None:
        self._race, self._purpose, self.task = race, race.standings.purpose, race.standings.task
        self.original = Version(race.standings.baseline, 0)
        self.versions = {self.original.text: self.original}
        self.first_rows, self.rows = race.rungs[0], self.task.reach(_FEWEST_TO_REPLACE)
        """`rows` are those on which a version must hold."""
        self._loss_unit = 1.0
        self._originals: list[float] = []
        """Its mean softened score on its first row, its first two, and so on."""
        self._telling: list[int] = []
        """Late rows that undid a version which had looked sound. Others meet them early."""

    def plan(self, positions: float) -> None:
        """Ask for as many rows as one prompt can meet with so many positions. The original meets them."""
        task, text = self.task, self.original.text
        affordable = positions / (task.cost(text, 1) - task.cost(text, 0))
        # A goal speaks of all the rows, and so does a certificate when none is held out.
        whole = self._purpose.goal is not None or not task.held_out
        if whole and task.reach(2 * affordable) == len(task.searched):
            self.rows = len(task.searched)
        else:
            self.rows = task.reach(max(_FEWEST_TO_REPLACE, min(affordable, _MOST_ROWS)))
        self._loss_unit = max(tally(task.known(text, range(self.first_rows))).loss or 1, 1e-6)
        try:
            for rows in range(self.first_rows, self.rows + self.first_rows, self.first_rows):
                task.grade([text], range(min(rows, self.rows)))
        finally:
            scores = accumulate(map(self._softened, task.known(text, range(self.rows))))
            self._originals = [total / rows for rows, total in enumerate(scores, 1)]
            for version in self.versions.values():
                self._update(version)

    @property
    def working_rows(self) -> int:
        """Enough to cut further from a version, before it is known to hold."""
        return min(self.rows, max(3 * self.first_rows, self.rows // 4))

    def add(self, version: Version) -> Version:
        self.versions[version.text] = version
        self._update(version)
        return version

    def grade(self, version: Version, rows: int) -> None:
        task, last = self.task, rows >= self.rows
        try:
            task.grade([version.text], [*task.must_pass[: None if last else rows], *task.searched[:rows]])
        finally:
            self._update(version)
        if not version.chance and rows > self.first_rows and self._purpose.goal is None:
            self._learn_from(version)

    def _learn_from(self, version: Version) -> None:
        """If it lost rows and won hardly any, it lacks something that only those rows need."""
        changes = self._changes(version)
        lost = [row for row, change in changes.items() if change < 0]
        one_sided = 3 * sum(change > 0 for change in changes.values()) < len(lost)
        if one_sided and set(lost).isdisjoint([*range(self.first_rows), *self._telling]):
            self._telling = [*self._telling, lost[0]][-_MOST_TELLING:]
            for each in self.versions.values():
                self._update(each)

    def _changes(self, version: Version) -> dict[int, int]:
        """For each of the rows that both have met, 1 if only it is right, and -1 if only the original is."""
        own, theirs = (self.task.grades[each.text] for each in (version, self.original))
        rows = [] if self._purpose.by_loss else sorted(own.keys() & theirs.keys())
        return {row: bool(own[row].passed) - bool(theirs[row].passed) for row in rows if row < self.rows}

    def deepen(self, version: Version) -> None:
        """By the telling rows, or else by half as many rows again."""
        if unmet := [row for row in self._telling if row not in self.task.grades[version.text]]:
            self.task.grade([version.text], unmet)
            self._update(version)
        else:
            self.grade(version, min(self.rows, version.rows + max(self.first_rows, version.rows // 2)))

    def screen(self, version: Version, rival: Version) -> None:
        """Up to the working rows, unless it falls behind or could not beat `rival` anyway."""
        if version.rows < self.first_rows:
            self.grade(version, self.first_rows)
        while version.rows < self.working_rows and version.chance > _DEAD and version.worth > rival.worth:
            self.deepen(version)

    def settled(self, version: Version) -> bool:
        pinned = self.task.known(version.text, self.task.must_pass)
        return version.rows >= self.rows and len(pinned) == len(self.task.must_pass)

    def champion(self, fineness: int) -> Version:
        """The best that has held on all the rows, or the original."""
        held = (v for v in self._field(fineness) if v.holds and v.admissible and self.settled(v))
        return max([self.original, *held], key=lambda version: version.worth)

    def contender(self, fineness: int, least: float = _DEAD) -> Version | None:
        """The one whose further rows promise most."""
        open_ = (
            v for v in self._field(fineness) if v.chance > least and v.admissible and not self.settled(v)
        )
        return self._most_promising(open_, self.champion(fineness))

    def parent(self, fineness: int) -> Version:
        """The one to cut further: the champion, or a better one that is likely to hold."""
        champion = self.champion(fineness)
        likely = [v for v in self._field(fineness) if v.chance >= _LIKELY and v.rows >= self.working_rows]
        admissible = self._most_promising((version for version in likely if version.admissible), champion)
        beyond = self._most_promising(likely, champion) if champion is self.original else None
        return admissible or beyond or champion

    def best(self, fineness: int) -> Version:
        """The champion. If the search was cut short, one that had nearly as many rows as any may do."""
        held = [
            version
            for version in self._field(fineness)
            if version.holds and version.admissible and self.task.passes_all_it_must(version.text)
        ]
        deepest = min(self.rows, max((version.rows for version in held), default=0))
        deep = (
            version for version in held if version.rows >= _NEARLY_AS_DEEP * deepest and version.chance >= 0.5
        )
        champion = self.champion(fineness)
        return champion if champion is not self.original else self._most_promising(deep, champion) or champion

    def _trails_the_empty(self, version: Version) -> bool:
        empty, own = (self.task.known(text, range(self.rows)) for text in ("", version.text))
        met = len(empty) == len(own) == self.rows
        return met and sum(map(self._value, own)) < sum(map(self._value, empty)) - 1e-9

    def meet_the_empty(self, version: Version) -> None:
        """Grade the empty prompt until it is behind this one, or has met all its rows."""
        task = self.task
        while (rows := len(task.known("", range(version.rows)))) < version.rows:
            empty, own = (task.known(text, range(rows)) for text in ("", version.text))
            gaps = np.array([self._value(a) - self._value(b) for a, b in zip(empty, own, strict=True)])
            if rows and gaps.mean() < -2 * max(gaps.std(), _LEAST_SPREAD) / math.sqrt(rows):
                break
            task.grade([""], range(min(version.rows, rows + max(self.first_rows, rows // 2))))
        for each in filter(self.settled, self.versions.values()):
            self._update(each)
        if "" in self.versions:
            self._update(self.versions[""])

    def frontier(self) -> Iterator[Version]:
        """Those that did better than any shorter one, allowing for the luck of few rows."""
        best = -math.inf
        for version in sorted(self.versions.values(), key=lambda version: (version.length, -version.rows)):
            if (
                version.rows
                and version.admissible
                and (value := version.gain - 0.5 / math.sqrt(version.rows)) > best
            ):
                best = value
                yield version

    def _field(self, fineness: int) -> Iterable[Version]:
        field = (v for v in self.versions.values() if v.fineness <= fineness and v is not self.original)
        return (version for version in field if version.fineness == fineness or not version.broken)

    def _most_promising(self, versions: Iterable[Version], rival: Version) -> Version | None:
        better = (version for version in versions if version.worth > rival.worth)
        return max(better, key=lambda version: version.chance * (version.worth - rival.worth), default=None)

    def _value(self, grade: Grade) -> float:
        if self._purpose.by_loss:
            return -_NO_LOSS if grade.loss is None else -grade.loss / self._loss_unit
        return float(bool(grade.passed))

    def _softened(self, grade: Grade) -> float:
        if self._purpose.by_loss:
            return self._value(grade)
        return (self._value(grade) + _NORMAL.cdf(grade.margin / _SURE_MARGIN)) / 2

    def _signal(self, grade: Grade) -> float:
        value = self._softened(grade)
        return (
            -math.log1p(-value) / 2 if self._purpose.by_loss else value / 4 + math.asinh(grade.margin / 2) / 4
        )

    def _update(self, version: Version) -> None:
        task, purpose = self.task, self._purpose
        theirs = task.known(self.original.text, task.searched)
        own = task.known(version.text, range(len(theirs)))
        if not own:
            return

        def gaps(measure: Callable[[Grade], float]) -> list[float]:
            return [measure(a) - measure(b) for a, b in zip(own, theirs, strict=False)]

        values, leads = [*map(self._value, own)], gaps(self._softened)
        version.rows, version.gain, version.lead = len(own), fmean(gaps(self._value)), fmean(leads)
        version.signal, value = fmean(gaps(self._signal)), fmean(values)
        version.holds = version.gain >= -1e-9 and version.lead >= -_FRAGILE
        # Some of the original's luck on the first rows is its own, and not the rows'.
        luck = self._originals[len(own) - 1] - self._originals[-1] if len(own) < len(self._originals) else 0
        lead = max(version.lead + _ALLOWED, version.gain - _ALLOWED if version.holds else -math.inf)
        changes = self._changes(version)
        ahead = sum(changes.get(row, 0) for row in self._telling if row >= version.rows) / self.rows
        version.chance = self._chance(leads, lead + _OWN_LUCK * luck + ahead)
        if any(changes.get(row, 0) < 0 for row in self._telling):
            version.signal -= _PER_TELLING
        winnable = sum(
            not grade.passed for row, grade in enumerate(theirs[: self.rows]) if row not in changes
        )
        if len(theirs) >= self.rows and sum(changes.values()) + winnable < 0:
            version.holds, version.chance = False, 0.0
        # A few rows are mostly luck, so their gain counts for little.
        version.worth = version.gain * min(1, version.rows / self.rows) - purpose.token_price * version.length
        if purpose.goal is not None:
            over = value - (-purpose.goal / self._loss_unit if purpose.by_loss else purpose.goal)
            version.holds |= over >= -1e-9
            version.worth, reach = -purpose.token_price * version.length, self._chance(values, over)
            if over >= -1e-9 or (reach > _DEAD and version is not self.original):
                version.chance = reach
            else:  # if none reaches the goal, the nearest is taken
                version.worth -= 1 - 100 * over
        # A few rows, or rows that both get wrong, show nothing.
        version.holds &= version.rows >= min(_FEWEST_TO_REPLACE, self.rows) and (purpose.by_loss or value > 0)
        if version.rows >= self.rows:
            version.chance = float(version.holds)
        if self._trails_the_empty(version):
            version.worth -= 1
        if failed := sum(not grade.passed for grade in task.known(version.text, task.must_pass)):
            version.holds, version.chance, version.worth = False, 0.0, version.worth - 1000
            version.signal -= 0.5 * failed / len(task.known(version.text, task.must_pass))

    def _chance(self, values: list[float], lead: float) -> float:
        """That a mean which is `lead` above its bar on these rows will still be above it on all."""
        unseen = max(1e-9, 1 / len(values) - 1 / self.rows)
        return _NORMAL.cdf((lead + 1e-9) / (max(float(np.std(values)), _LEAST_SPREAD) * math.sqrt(unseen)))
