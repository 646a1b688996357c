"""Which prefixes are in a pool, and in which slots. No tensors here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from rapidfuzz.distance import Prefix

from tersest.models.base import Tokens

_ROOT = -1
_DEPTHS = 2**32


@dataclass
class Batch:
    """Sequences that are held in the tree together."""

    paths: list[list[int]] = field(default_factory=list)
    known: list[int] = field(default_factory=list)
    """How many of each path's nodes were there already."""
    new: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """Of the new nodes."""
    whole: int = 0
    """How many of the paths are whole sequences. One more may be the first piece of a long one."""


@dataclass(slots=True)
class _Chain:
    """Nodes that each follow the one before. Others may hang from any of them."""

    edge: tuple[int, int]  # the slot that it hangs from, and its first token
    depth: int
    tokens: Tokens
    slots: list[int]
    rank: int
    """By last use, and then the deepest first, so that no chain ranks below one that hangs from it."""


class PrefixTree:
    """A node is one token after one prefix. Its slot is its row in the pool."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._now = capacity, 0
        self.clear()

    def clear(self) -> None:
        self._chains: dict[tuple[int, int], _Chain] = {}
        self._free = list(range(self.capacity))

    def admit(self, sequences: Sequence[Tokens], start: int, limit: float, piece: int | None = None) -> Batch:
        """Hold sequences from `start` on, while their new nodes number at most `limit` and fit in the tree.

        The first is always taken, or as much of it as has `piece` new nodes. It must fit in an empty tree.
        """
        now = self._now = self._now + _DEPTHS
        batch, chains, free = Batch(), self._chains, self._free
        previous: Tokens = ()
        path: list[int] = []
        trail: list[_Chain] = []
        for sequence in map(sequences.__getitem__, range(start, len(sequences))):
            known, previous = Prefix.similarity(previous, sequence), sequence
            while trail and trail[-1].depth >= known:
                trail.pop()
            path = path[:known]
            if trail and len(trail[-1].slots) > known - trail[-1].depth and known < len(sequence):
                known = self._follow(trail[-1], known - trail[-1].depth, sequence, path)
            while known < len(sequence) and (
                chain := chains.get((path[-1] if path else _ROOT, sequence[known]))
            ):
                trail.append(chain)
                known = self._follow(chain, 0, sequence, path)
                if known < min(len(sequence), chain.depth + len(chain.slots)):
                    self._split(chain, known - chain.depth)
                chain.rank = now - chain.depth
            if rest := sequence[known : piece and known + piece]:
                if batch.paths and len(batch.new) + len(sequence) - known > limit:
                    break
                if len(free) < len(rest) and not self._evict(len(rest)):
                    if batch.paths:
                        break
                    self.clear()
                    return self.admit(sequences, start, limit, piece)
                slots = free[-len(rest) :]
                del free[-len(rest) :]
                if trail and trail[-1].depth + len(trail[-1].slots) == known:
                    trail[-1].tokens += rest
                    trail[-1].slots += slots
                else:
                    edge = path[-1] if path else _ROOT, rest[0]
                    trail.append(chains.setdefault(edge, _Chain(edge, known, rest, slots, now - known)))
                path += slots
                batch.new += slots
                batch.tokens += rest
            batch.paths.append(path)
            batch.known.append(known)
            if len(path) < len(sequence):
                break
            batch.whole += 1
        return batch

    def undo(self, batch: Batch) -> None:
        """Of the last batch."""
        new = set(batch.new)
        for chain in [chain for chain in self._chains.values() if chain.slots[-1] in new]:
            chain.slots = [slot for slot in chain.slots if slot not in new]
            chain.tokens = chain.tokens[: len(chain.slots)]
            if not chain.slots:
                del self._chains[chain.edge]
        self._free += batch.new

    @staticmethod
    def _follow(chain: _Chain, offset: int, sequence: Tokens, path: list[int]) -> int:
        """Extend `path` for as long as the sequence stays on the chain, and give its length."""
        if chain.tokens[offset] == sequence[len(path)]:
            path += chain.slots[
                offset : offset + Prefix.similarity(chain.tokens[offset:], sequence[len(path) :])
            ]
        return len(path)

    def _split(self, chain: _Chain, kept: int) -> None:
        """Its unused end grows old by itself. Or a common first word would keep a whole old reply cached."""
        edge = chain.slots[kept - 1], chain.tokens[kept]
        self._chains[edge] = _Chain(
            edge, chain.depth + kept, chain.tokens[kept:], chain.slots[kept:], chain.rank - kept
        )
        chain.tokens, chain.slots = chain.tokens[:kept], chain.slots[:kept]

    def _evict(self, count: int) -> bool:
        """Free the least recently used chains. Says whether `count` slots are then free."""
        free, enough = self._free, max(count, self.capacity // 4)
        for chain in sorted(self._chains.values(), key=attrgetter("rank")):
            if len(free) >= enough or chain.rank > self._now - _DEPTHS:
                break
            free += self._chains.pop(chain.edge).slots
        return len(free) >= count
