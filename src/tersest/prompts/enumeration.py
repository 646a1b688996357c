"""Every plausible token list of one length, lazily, and nearly in order of the rho it needs."""

import copy
import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from tersest.models.base import Floats, Ids, Tokens
from tersest.prompts.nucleus import Members

_PARENTS_AT_ONCE = 16
_FIRST_WINDOW = 128
_KEPT_LISTS = 4096
_RUN = 4
"""A parent gives out its children in runs of one for every so many that it has given already."""

Children = Callable[[list[Tokens], list[int]], Iterable[Members]]
"""Each parent's likeliest children: at least the number asked for, or else all."""


class Entry(NamedTuple):
    tokens: Tokens
    need: float
    floor: float
    """The least that `need` could be on the plain path."""


class Source(Protocol):
    @property
    def frontier(self) -> float:
        """No list still to come needs less than this. Infinite once there are none."""

    def pop(self) -> Entry | None: ...


class ByLength(Source, Protocol):
    """Gives the lists of one length, and after `advance` those of the next."""

    length: int

    def advance(self) -> None: ...


class Listed:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = deque(sorted(entries, key=lambda entry: entry.floor))

    @property
    def frontier(self) -> float:
        return self._entries[0].floor if self._entries else math.inf

    def pop(self) -> Entry | None:
        return self._entries.popleft() if self._entries else None


class Branch:
    """The children of one parent that are still to come. It is all that a worker needs to go on with them.

    Only a window of them is held, so that memory follows the work done, and not the nucleus's size.
    """

    def __init__(self, parent: Entry) -> None:
        self.parent, self.stripe = parent, (0, 1)
        """The stripe is a remainder and a divisor, which the ids of this branch's children have."""
        self.given = self.reach = 0
        self.windowed: Ids = np.empty(0, dtype=np.int32)
        self._window = Members(self.windowed, np.empty(0), np.empty(0))
        self._beyond = parent.floor

    @classmethod
    def holding(cls, entries: Iterable[Entry]) -> list["Branch"]:
        """Branches that give these lists again, and no others."""
        families = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.floor):
            families[entry.tokens[:-1]].append((entry.tokens[-1], entry.need, entry.floor))
        branches = [cls(Entry(parent, 0, 0)) for parent in families]
        for branch, family in zip(branches, families.values(), strict=True):
            branch._window, branch._beyond = Members(*map(np.array, zip(*family, strict=True))), math.inf
        return branches

    @property
    def waiting(self) -> int:
        return len(self._window.ids)

    @property
    def floor(self) -> float:
        return float(self._window.floors[0]) if self.waiting else self._beyond

    def striped(self, count: int) -> list["Branch"]:
        """Ranks shift with the batch, so a branch is shared out by ids."""
        parts = [copy.copy(self) for _ in range(count)]
        for remainder, part in enumerate(parts):
            part.stripe = remainder, count
            part._window = Members(
                *(column[self._window.ids % count == remainder] for column in self._window)
            )
        return parts

    def fill(self, children: Members, reach: int) -> None:
        """From more than `reach` of its likeliest children, or all. Those met before are known by id."""
        ids, (remainder, divisor) = children.ids[:reach], self.stripe
        fresh = np.flatnonzero((ids % divisor == remainder) & ~np.isin(ids, self.windowed))
        floors: Floats = np.maximum(children.floors[: reach + 1], self.parent.floor)
        self._window = Members(ids[fresh], np.maximum(children.needs[fresh], self.parent.need), floors[fresh])
        self._beyond = float(floors[reach]) if len(floors) > reach else math.inf
        self.windowed, self.reach = np.concatenate([self.windowed, ids[fresh]]), reach

    def take(self) -> list[Entry]:
        (ids, needs, floors), size, parent = self._window, 1 + self.given // _RUN, self.parent.tokens
        taken = zip(ids[:size].tolist(), needs[:size].tolist(), floors[:size].tolist(), strict=True)
        self._window, self.given = Members(ids[size:], needs[size:], floors[size:]), self.given + size
        return [Entry((*parent, token), need, floor) for token, need, floor in taken]


class Extensions:
    """The lists one token longer than those of `parents`. Sound if the budget ends at any point."""

    def __init__(self, children: Children, parents: Source) -> None:
        self._children, self._parents = children, parents
        self._heap: list[tuple[float, int, Branch]] = []
        self._order = count()
        self._run: deque[Entry] = deque()
        self._lent: dict[int, float] = {}  # each loan's floor

    @property
    def frontier(self) -> float:
        return min(self._next_floor, self._run[0].floor if self._run else math.inf, *self._lent.values())

    @property
    def _next_floor(self) -> float:
        return min(self._parents.frontier, self._heap[0][0] if self._heap else math.inf)

    def pop(self) -> Entry | None:
        while not self._run:
            if self._next_floor == math.inf:
                return None
            if adopted := self._adopt():
                self._fill(adopted)
            elif self._heap:
                floor, _, branch = self._heap[0]
                if not branch.waiting:
                    self._fill([branch] if branch.floor < math.inf else [])
                elif branch.floor <= floor:
                    self._run.extend(branch.take())
                if branch.floor < math.inf:
                    heapq.heapreplace(self._heap, (branch.floor, next(self._order), branch))
                else:
                    heapq.heappop(self._heap)
        return self._run.popleft()

    def lend(self, lists: int, stripes: int) -> tuple[int, list[Branch]]:
        """A loan's number, and the first branches in line, enough for about so many lists if there are."""
        self.add(Branch.holding(self._run))
        self._run.clear()
        branches: list[Branch] = []
        try:
            while lists > 0 and self._next_floor < math.inf:
                if self._adopt() or not self._heap:
                    continue
                branch = heapq.heappop(self._heap)[2]
                if not branch.parent.tokens and branch.stripe[1] < stripes:  # or one worker would have all
                    self.add(branch.striped(stripes))
                else:
                    branches.append(branch)
                    lists -= max(_FIRST_WINDOW, branch.given // 2) if branch.parent.tokens else lists
        except BaseException:
            self.add(branches)  # or the frontier would pass prompts that were never run
            raise
        loan = next(self._order)
        if branches:
            self._lent[loan] = min(branch.floor for branch in branches)
        return loan, branches

    def take_back(self, loan: int, branches: Iterable[Branch]) -> None:
        """With what is left of them."""
        self.add(branches)
        del self._lent[loan]

    def is_lent(self, loan: int) -> bool:
        return loan in self._lent

    def add(self, branches: Iterable[Branch]) -> None:
        for branch in branches:
            if branch.floor < math.inf:
                heapq.heappush(self._heap, (branch.floor, next(self._order), branch))

    def rest(self) -> list[Branch]:
        return [branch for _, _, branch in self._heap] + Branch.holding(self._run)

    def _adopt(self) -> list[Branch]:
        """More parents, if one of them is next in line."""
        adopted: list[Branch] = []
        if not self._heap or self._parents.frontier < self._heap[0][0]:
            while len(adopted) < _PARENTS_AT_ONCE and (entry := self._parents.pop()) is not None:
                adopted.append(Branch(entry))
                self.add(adopted[-1:])
        return adopted

    def _fill(self, branches: list[Branch]) -> None:
        reaches = [max(_FIRST_WINDOW, 4 * branch.reach) for branch in branches]
        found = self._children([branch.parent.tokens for branch in branches], [n + 1 for n in reaches])
        for branch, children, reach in zip(branches, found, reaches, strict=True):
            branch.fill(children, reach)


class Enumeration:
    """Walks the lengths in turn. A small length is kept, so that the next need not derive it again."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._kept = [Entry((), 0.0, 0.0)]
        self._kept_length = self.length = 0
        self._seen: list[Entry] | None
        self._begin()

    @property
    def frontier(self) -> float:
        return self._source.frontier

    def pop(self) -> Entry | None:
        entry = self._source.pop()
        if entry is not None and self._seen is not None:
            self._seen.append(entry)
            self._seen = self._seen if len(self._seen) <= _KEPT_LISTS else None
        return entry

    def branches(self) -> Extensions:
        """To lend out, past length 0. The lists are then not seen here."""
        assert isinstance(self._source, Extensions)
        self._seen = None
        return self._source

    def advance(self) -> None:
        if self.frontier == math.inf and self._seen is not None:
            self._kept, self._kept_length = self._seen, self.length
        self.length += 1
        self._begin()

    def _begin(self) -> None:
        self._seen = []
        self._source: Source = Listed(self._kept)
        for _ in range(self.length - self._kept_length):
            self._source = Extensions(self._children, self._source)
