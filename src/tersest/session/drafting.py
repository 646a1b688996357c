"""Loading the model of --draft, and suggesting one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tersest.errors import InputError
from tersest.models.base import Model
from tersest.models.meter import Meter
from tersest.options.commands import DraftOptions
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.prompts.frame import Frame
from tersest.results.base import Spent
from tersest.search.drafting.model import DraftModel
from tersest.session.loading import load_helper

_SLOW = 50
"""Model tokens a second. The default model does several times as many on a laptop."""
_LONG_ENOUGH = 20
"""Seconds. A shorter run says little about the rate, and leaves little to save."""


def open_draft(options: ModelOptions, meter: Meter) -> DraftModel | None:
    if not isinstance(options, DraftOptions) or options.draft is None:
        return None
    loaded = replace(load_helper(options.draft, options, meter), merging=True)

    @lru_cache(1)
    def frame_like(frame: Frame) -> Frame:
        with suppress(InputError):
            own = loaded.frame(None if loaded.is_base else frame.messages, None, frame.given)
            if len(own.context(())) < loaded.model.info.context / 2:
                return own
        return loaded.frame()  # it cannot read that conversation, so it goes by the prompt alone

    return DraftModel(loaded.model, frame_like)


def draft_advice(options: ModelOptions, model: Model, spent: Spent) -> Iterator[str]:
    """For a slow run that could have had a draft."""
    if not isinstance(options, DraftOptions) or options.draft is not None:
        return
    if model.server or model.info.name == DEFAULT_MODEL or getattr(options, "sweep_only", False):
        return
    if spent.seconds >= _LONG_ENOUGH and (rate := spent.model_tokens / spent.seconds) < _SLOW:
        yield (
            f"This model read only {rate:.0f} tokens a second. With --draft {DEFAULT_MODEL}, a small model "
            "does most of the searching, and this one still decides."
        )
