"""Which of a prompt's pieces to keep: a guess at what each is worth, and the subsets that follow from it."""

from collections.abc import Iterable, Sequence

import numpy as np

from tersest.models.base import Floats
from tersest.tasks.shrinking.trials import Version

Subset = frozenset[int]
_OWN, _SHARED, _COMMON = 0.1, 0.025, 0.3
"""Before any trial: the spread of a piece's own worth, of what its group shares, and of the whole's."""
_ROW_NOISE, _MISFIT, _MISFIT_FAR_AWAY = 0.12, 0.02, 0.15
_LEAST_OWN, _REFITS = 0.03, 2
_REMEMBERED = 200
_PRICE = 0.25
"""Of all a parent's tokens, in accuracy. It only orders the pieces."""
_BOLDNESS = 0.4
_BOLDEST = 12
_CAUTION = 0.8
_LONGEST_STRIDE = 0.5


class Subsets:
    """A Bayesian linear model of the trials so far. Pieces interact, so those near the parent count most."""

    def __init__(
        self,
        sizes: Sequence[int],
        groups: Sequence[int],
        hunches: Sequence[float],
        random: np.random.Generator,
    ) -> None:
        """For each piece: its tokens, its paragraph or sentence, and what it is expected to be worth."""
        self._sizes, self._hunches, self._random = np.array(sizes, float), np.array(hunches, float), random
        self._groups = np.unique(np.array(groups, int), return_inverse=True)[1]
        self.kept: dict[Version, Subset] = {}
        self._stride = _LONGEST_STRIDE
        self.repeats = 0
        """Proposals in a row that were not new. Each makes the next bolder."""

    def note(self, success: bool) -> None:
        """Cuts grow while they succeed."""
        self._stride = min(_LONGEST_STRIDE, max(0.03, self._stride * (1.4 if success else _CAUTION)))

    def cut(self, parent: Subset) -> Subset:
        """Without the pieces that seem to be worth least."""
        order = [piece for piece in reversed(self._ranked(parent, _BOLDNESS)) if piece in parent]
        share = self._stride * self._random.uniform(0.5, 1.3)
        return parent.difference(self._filling(order, share * self._size(parent)))

    def built(self, parent: Subset) -> Subset:
        return self.likeliest(parent, self._random.uniform(0.3, 0.95), _BOLDNESS)

    def likeliest(self, parent: Subset, share: float, boldness: float = 0) -> Subset:
        """From nothing, with the pieces that seem to be worth most, to about that share of its size."""
        return frozenset(self._filling(self._ranked(parent, boldness), share * self._size(parent)))

    def mended(self, parent: Subset) -> Subset:
        """A shorter one that came near, with one more piece."""
        room = self._size(parent)
        failed = [v for v, kept in self.kept.items() if v.rows and self._size(kept) < room and not v.holds]
        if not failed:
            return parent
        noise = self._random.normal(size=len(failed)) * _ROW_NOISE / 2
        near = self.kept[failed[np.argmax([v.signal - 0.3 / v.rows**0.5 for v in failed] + noise)]]
        room -= self._size(near)
        fitting = (p for p in self._ranked(near, 1) if p not in near and self._sizes[p] < room)
        return near.union(self._filling(fitting, 0))

    def _size(self, kept: Subset) -> float:
        return float(self._sizes[list(kept)].sum())

    def _filling(self, order: Iterable[int], size: float) -> list[int]:
        """The first of them, and more for as long as they bring the total nearer to `size`."""
        taken: list[int] = []
        for piece in order:
            if taken and self._sizes[piece] > 2 * size:
                break
            taken.append(piece)
            size -= self._sizes[piece]
        return taken

    def _ranked(self, around: Subset, boldness: float) -> list[int]:
        boldness *= min(_BOLDEST, 1 + self.repeats / 3)
        net = self._drawn(around, boldness) - _PRICE * self._sizes / max(
            self._size(around), self._sizes.max()
        )
        return [int(piece) for piece in np.argsort(-net, kind="stable")]

    def _drawn(self, around: Subset, boldness: float) -> Floats:
        """Each piece's worth: the posterior's mean, and that share of a draw's distance from it."""
        random, groups = self._random, self._groups
        seen = [(version, kept) for version, kept in self.kept.items() if version.rows]
        seen = sorted(seen, key=lambda each: len(each[1] ^ around))[:_REMEMBERED]
        present = np.zeros((len(seen), len(groups)))  # [trials, pieces], as changes to `around`
        for row, (_, kept) in zip(present, seen, strict=True):
            row[list(kept)] = 1
        present[:, list(around)] -= 1
        shared = random.normal(size=groups.max() + 1)
        by_group = np.array([np.bincount(groups, row) for row in present]).reshape(len(seen), len(shared))
        far, rows = abs(present).sum(1) / len(groups), np.array([version.rows for version, _ in seen])
        noise = _ROW_NOISE**2 / rows + (_MISFIT + _MISFIT_FAR_AWAY * far) ** 2
        signals = np.array([version.signal for version, _ in seen])

        def fitted(prior: Floats, spreads: Floats, values: Floats) -> Floats:
            covariance = spreads**2 * present + _SHARED**2 * by_group[:, groups]  # [trials, pieces]
            among = covariance @ present.T + _COMMON**2 + np.diag(noise)
            posterior: Floats = prior + np.linalg.solve(among, values - present @ prior) @ covariance
            return posterior

        spreads = np.full(len(groups), _OWN)
        for _ in range(_REFITS):  # most pieces are worth nothing, and a few a great deal
            spreads = _LEAST_OWN + np.maximum(0, fitted(self._hunches, spreads, signals))
        drawn = spreads * random.normal(size=len(groups)) + _SHARED * shared[groups]
        errors = np.sqrt(noise) * random.normal(size=len(seen)) + _COMMON * random.normal()
        return fitted(self._hunches + boldness * drawn, spreads, signals + boldness * errors)
