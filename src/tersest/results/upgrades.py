"""What an earlier release wrote as a result is brought to today's form here, and nowhere else.

Every result now carries an `edition`. JSON that has a `schema` and no `edition` is from the first or the
second release, and passes through the steps of its class before it is validated. A step changes the JSON
in place, and must do no harm if it runs twice. It may not have been given a result at all.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

EDITION = 3
Json = dict[str, Any]


def upgraded(stored: Any, classes: Iterable[str]) -> Any:
    """`classes` names the result's class and those that it inherits from, the most general first."""
    if not isinstance(stored, dict) or "schema" not in stored or "edition" in stored:
        return stored
    steps = [step for name in classes for step in _STEPS.get(name, ())]
    result = deepcopy(stored) if steps else stored
    try:
        for step in steps:
            step(result)
    except (LookupError, TypeError, AttributeError):
        return stored  # it is malformed, and validation will say where
    return result


def is_of_first_release(result: Json) -> bool:
    """For a result with a model. That release recorded nothing of it but its weights and frame."""
    return "identity" not in result["space"]


def _fail_an_interrupted_gate(result: Json) -> None:
    """The first release's gate counted no prompts, and took no notice of an interruption."""
    gate = result.get("gate")
    if not gate or gate.get("tried") is not None or result["ended"] != "interrupted":
        return
    unproved = result["lower"] < (gate["require_lower"] or 0)
    if gate["reason"] != "found" and (gate["fail_if_found"] or unproved):
        gate |= {"passed": False, "reason": "interrupted"}


_STEPS: dict[str, list[Callable[[Json], None]]] = {
    "FindResult": [_fail_an_interrupted_gate],
}
