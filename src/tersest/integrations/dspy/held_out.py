"""What the held-out rows show of the original program and of the cut one."""

from collections.abc import Iterator
from dataclasses import dataclass

from tersest.bounds import Price
from tersest.integrations.dspy.rows import Row
from tersest.results.tasks import Certificate, Change
from tersest.tasks import certificates

_UNSEEN_BEFORE = "No earlier optimiser, such as GEPA, was given these rows, as its trainset or its valset."


@dataclass(frozen=True)
class HeldOut:
    """`before` and `after` say whether each row was right, or hold None where its run failed.

    A failure never flatters the cut program. Its own count as wrong, and the original's are not compared.
    """

    rows: list[Row]
    before: list[bool | None]
    after: list[bool | None]

    def certificate(self, delta: float) -> Certificate | None:
        if not self.rows:
            return None
        new, traffic = ([bool(self.after[row]) for row in rows] for rows in (self._new(), self._traffic()))
        repeats = certificates.repeats(traffic, new) if len(traffic) > len(new) else None
        correct, total = repeats.independent if repeats else (sum(new), len(new))
        found = certificates.certificate(
            correct, total, delta, Price(), certificates.HELD_OUT, repeats=repeats
        )
        found.conditions.append(_UNSEEN_BEFORE)
        return found

    def change(self) -> Change | None:
        return self._change(self._new())

    def clearly_worse(self) -> bool:
        """On the new rows, or on all rows as they come."""
        on_new = self.change()
        return any(change and change.high < 0 for change in (on_new, self._change(self._traffic(), on_new)))

    def _new(self) -> Iterator[int]:
        return (index for index, row in enumerate(self.rows) if row.new)

    def _traffic(self) -> Iterator[int]:
        return (index for index, row in enumerate(self.rows) for _ in range(row.copies))

    def _change(self, rows: Iterator[int], distinct: Change | None = None) -> Change | None:
        compared = [row for row in rows if self.before[row] is not None]
        before, after = ([right[row] for row in compared] for right in (self.before, self.after))
        return certificates.change(before, after, distinct)
