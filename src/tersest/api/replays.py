"""`verify` for a result that is a list of things to replay, such as an audit's passages or leaks."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tersest.api.claims import check_model
from tersest.api.coverage import Coverage
from tersest.prompts.space import PromptSpace
from tersest.results.base import Record, Space
from tersest.results.tools import VerifyResult
from tersest.session.loading import Loaded
from tersest.session.spaces import restore_space
from tersest.targets.trace import Trace


class Setting(NamedTuple):
    loaded: Loaded
    space: PromptSpace
    trace: Trace | None
    cover: Coverage
    transfer: bool
    """The model is not the result's own."""


class Claim(NamedTuple):
    space: Space
    name: str
    record: Record
    check: Callable[[Setting], str] | None
    """It says what it showed, or raises `Refuted`. None if the record claims only its model."""


def verify_each(claims: list[Claim], load: Callable[[Space], Loaded], chosen: bool) -> VerifyResult:
    """`chosen` says that the user named the model, so other weights are a question and not a fault."""
    cover, names, transfer = Coverage(), [], False
    models: dict[str, dict[str, list[Claim]]] = defaultdict(lambda: defaultdict(list))
    for claim in claims:
        models[claim.space.model][claim.space.model_dump_json(exclude={"max_length"})].append(claim)
    for spaces in models.values():
        loaded = load(first := next(iter(spaces.values()))[0].space)
        info = loaded.model.info
        other = chosen and (info.weights, info.dtype) != (first.weights, first.dtype)
        for own in spaces.values():
            space, trace = restore_space(loaded, recorded := own[0].space)
            if other or cover.test("model", partial(check_model, recorded, space, trace, cover, False)):
                for _, name, _, check in own:
                    if check:
                        cover.test(name, partial(check, Setting(loaded, space, trace, cover, other)))
        names.append(info.name)
        transfer |= other
        cover.notices += loaded.notices
    checked = [claim for claim in claims if claim.check] or claims
    return cover.result((each.record for each in checked), None, ", ".join(names), transfer)
