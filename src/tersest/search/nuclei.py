"""The sweep's enumeration, drawn from stored nuclei where it can be."""

from collections.abc import Iterator, Sequence

import numpy as np

from tersest.models.base import Tokens
from tersest.prompts.nucleus import Members
from tersest.prompts.space import PromptSpace
from tersest.storage.atlas import CHILD, Page

_HEADROOM = 4
"""How many times more children are stored than were asked for. Whole nuclei would fill any disk."""
_FIRST_CHILDREN = 2**16


class StoredNuclei:
    def __init__(self, space: PromptSpace, pages: Sequence[Page]) -> None:
        self._space, self._pages = space, pages

    def __call__(self, parents: list[Tokens], counts: list[int]) -> Iterator[Members]:
        space = self._space
        known = [self._recall(parent, count) for parent, count in zip(parents, counts, strict=True)]
        computed = space.children(
            [parent for parent, found in zip(parents, known, strict=True) if found is None]
        )
        for parent, count, found in zip(parents, counts, known, strict=True):
            if found is None:
                found = next(computed)
                kept = min(len(found.ids), _HEADROOM * count if parent else _FIRST_CHILDREN)
                children = np.empty(kept, CHILD)
                children["id"], children["need"], children["floor"] = (
                    found.ids[:kept],
                    found.needs[:kept],
                    found.floors[:kept],
                )
                for page in self._pages:
                    page.keep_nucleus(
                        space.temperature, parent, children, space.rho * (kept == len(found.ids))
                    )
            yield found

    def _recall(self, parent: Tokens, count: int) -> Members | None:
        rho, temperature = self._space.rho, self._space.temperature
        for place, page in enumerate(self._pages):
            children, whole_at = page.nucleus(temperature, parent)
            inside = children if rho == 1 else children[children["floor"] < rho]
            if len(inside) >= count or len(inside) < len(children) or whole_at >= rho:
                for earlier in self._pages[:place]:
                    earlier.keep_nucleus(temperature, parent, children, whole_at)
                return Members(inside["id"], inside["need"], inside["floor"])
        return None
