"""Which fields of a result a verification has checked. Every other one is listed, whenever it was added."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from tersest.results.base import Record
from tersest.results.tools import Finding, VerifyResult
from tersest.search.recheck import Refuted

_WHOLE = [""]
_SUBJECTS = {
    "the target": "target goal margin max_length",
    "the model's settings": "space cue_space messages",
    "the prompts found": "prompt tokens witness witnesses kinds canonical likelier cheapest cue by_length",
    "whether a prompt reads well": "readable",
    "the near misses": "near uncopied",
    "the proof's counts": "ruled_out undecided",
    "the bounds at other settings": "frontier curve",
    "the rows": "data first_row recipe columns",
    "how the rows were graded": "grading certificate change baselines against generated bounds held_out",
    "the sampled replies": "rate traffic planted success_rate sample",
    "the verdict": "gate behaviours flagged p_value discovery compared recommended objections gain",
    "the measures of memorisation": "measures recall context exposure controls bits",
    "the place in the file": "row turn place window source start end line end_line page chapter paragraph",
    "the run's cost and history": "spent bill ended history gap_model_tokens candidates engine notices",
}
"""What a result's fields are about, in a reader's words."""


class Coverage:
    """A field counts as checked only if no change to it alone could pass."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.notices: list[str] = []
        self.prompts = 0
        """How many prompts were run."""
        self._checked: set[tuple[int, str]] = set()

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def test(self, name: str, check: Callable[[], str]) -> bool:
        """`check` says what it showed, or raises `Refuted`."""
        try:
            finding = Finding(name=name, passed=True, detail=check())
        except Refuted as refutation:
            finding = Finding(name=name, passed=False, detail=str(refutation))
        self.findings.append(finding)
        return finding.passed

    def vouch(self, record: Record, *names: str) -> None:
        """Of a record this covers only that it is there, and of a list of them only how many there are."""
        self._checked.update((id(record), name) for name in names)

    def require(self, record: Record, fault: str, slack: float = 1e-9, /, **due: Any) -> None:
        """`fault` may hold {name}, {due} and {stated}. A field that the file leaves out claims nothing."""
        for name, value in due.items():
            if _same(stated := getattr(record, name), value, slack):
                self.vouch(record, name)
                if isinstance(stated, Record):
                    self.vouch(stated, *type(stated).model_fields)
            elif name in record.model_fields_set:
                raise Refuted(fault.format(name=name, due=value, stated=stated))

    def unchecked(self, result: Record, stored: Any) -> list[str]:
        """Paths in the JSON, each with all that lies under it. `stored` may have keys that `result` lacks."""
        return [path.removeprefix(".") for path in self._fields(result, stored)]

    def result(self, records: Iterable[Record], stored: Any, model: str, transfer: bool) -> VerifyResult:
        """With `transfer`, the checks were of whether the witness works on another model."""
        paths = [(record, path) for record in records for path in self.unchecked(record, stored)]
        whole, partly = set[str](), set[str]()
        for record, path in paths:
            name = re.split(r"[.\[]", path)[0]
            if getattr(record, name, None) not in (None, [], {}):  # an empty field is not worth a word
                (whole if name == path else partly).add(name)
        return VerifyResult(
            passed=self.passed,
            model=model,
            transfers=self.passed if transfer else None,
            checks=self.findings,
            prompts_run=self.prompts,
            unchecked=list(dict.fromkeys(path for _, path in paths)),
            taken_as_stated=[
                subject if whole.intersection(names.split()) else f"details of {subject}"
                for subject, names in _SUBJECTS.items()
                if (whole | partly).intersection(names.split())
            ],
            notices=list(dict.fromkeys(self.notices)),
        )

    def _fields(self, record: Record, stored: Any) -> list[str]:
        stored = stored if isinstance(stored, dict) else {}
        keys = {field.alias or name: name for name, field in type(record).model_fields.items()}
        return [
            f".{key}{path}"
            for key, name in keys.items()
            for path in self._under(
                getattr(record, name), stored.get(key), (id(record), name) in self._checked
            )
        ] + [f".{key}" for key in stored if key not in keys]

    def _under(self, value: Any, stored: Any, checked: bool) -> list[str]:
        if isinstance(value, Record):
            touched = any((id(value), name) in self._checked for name in type(value).model_fields)
            return self._fields(value, stored) if touched else _WHOLE
        if not (isinstance(value, list) and value and isinstance(value[0], Record)):
            return [] if checked else _WHOLE
        stored = stored if isinstance(stored, list) else value
        items = [self._under(item, own, False) for item, own in zip(value, stored, strict=True)]
        shared = [path for path in items[0] if all(path in item for item in items)]
        if shared == _WHOLE:
            return _WHOLE
        rest = [f"[{index}]{path}" for index, item in enumerate(items) for path in item if path not in shared]
        return ([".length"] if not checked else []) + [f"[]{path}" for path in shared] + rest


def _same(stated: Any, due: Any, slack: float) -> bool:
    if isinstance(stated, float) and isinstance(due, int | float):
        return math.isclose(stated, due, rel_tol=1e-9, abs_tol=slack)
    return bool(stated == due)


def demand(truth: object, fault: str) -> None:
    if not truth:
        raise Refuted(fault)
