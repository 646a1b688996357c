"""A Boolean formula in conjunctive normal form, and reading one from a DIMACS file.

A literal is a variable's number, with a minus for not.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tersest.errors import InputError
from tersest.files import FilePath, read_text

Clause = tuple[int, ...]
MAX_TOKENS = 2000
"""Variables and clauses together. The reduction's matrices are this wide and high."""
MAX_FILE_BYTES = 2**20

_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,18})\s+([0-9]{1,18})", re.IGNORECASE)
_LITERAL = re.compile(r"[-+]?[0-9]{1,18}")
_FORM = "'p cnf VARIABLES CLAUSES'"


@dataclass(frozen=True)
class Formula:
    variables: int
    clauses: tuple[Clause, ...]

    def satisfied_by(self, assignment: Iterable[int]) -> bool:
        true = set(assignment)
        return all(not true.isdisjoint(clause) for clause in self.clauses)


def random_formula(random: np.random.Generator, variables: int, clauses: int) -> Formula:
    """Three different variables a clause. Half of large ones are satisfiable at 4.26 clauses a variable."""
    drawn = (
        (random.choice(variables, 3, replace=False) + 1) * random.choice([-1, 1], 3) for _ in range(clauses)
    )
    return Formula(variables, tuple(tuple(clause.tolist()) for clause in drawn))


def read_dimacs(path: FilePath) -> tuple[Formula, list[str]]:
    """The formula, and notices. A file that does not match its header may be cut short, so it is refused."""
    lines = _content(read_text(path, MAX_FILE_BYTES))

    def fault(number: int, cause: str) -> InputError:
        return InputError(f"{os.fspath(path)}, line {number}: {cause}")

    first, line = next(lines, (0, ""))
    if not line:
        raise InputError(f"{os.fspath(path)} holds no formula. It needs the line {_FORM}.")
    if not (header := _HEADER.fullmatch(line)):
        raise fault(first, f"expected {_FORM}, and found {line[:40]!r}.")
    variables, declared = map(int, header.groups())
    if variables + declared > MAX_TOKENS:
        raise fault(
            first,
            f"{variables:,} variables and {declared:,} clauses are past the joint limit of {MAX_TOKENS:,}.",
        )

    notices: list[str] = []
    clauses: list[Clause] = []
    literals: list[int] = []
    for number, line in lines:
        for word in line.split():
            if not _LITERAL.fullmatch(word):
                again = "this is a second header." if _HEADER.fullmatch(line) else None
                raise fault(number, again or f"{word[:40]!r} is not a literal, such as 3 or -3.")
            if len(clauses) == declared:
                raise fault(
                    number, f"clause {declared + 1} begins here, but line {first} declares {declared}."
                )
            if abs(literal := int(word)) > variables:
                raise fault(
                    number, f"variable {abs(literal)} is past the {variables} that line {first} declares."
                )
            if literal:
                literals.append(literal)
            else:
                clauses.append(tuple(literals))
                literals = []
    if literals:
        clauses.append(tuple(literals))
        notices.append(f"The last clause, which ends on line {number}, has no closing 0. Is the file whole?")
    if len(clauses) < declared:
        raise fault(
            first,
            f"the header declares {declared} clauses, but the file has {len(clauses)}. Each ends with 0.",
        )
    return Formula(variables, tuple(clauses)), notices


def _content(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, without comments. SATLIB's files close with a % and a stray 0."""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line == "%":
            return
        if line and line[0] not in "cC":
            yield number, line
