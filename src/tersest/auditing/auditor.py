"""One model's audit: its texts, their prompt space, and all that is known of each so far."""

import hashlib
from collections.abc import Callable, Sequence

from tersest.auditing import verdicts
from tersest.auditing.texts import Texts
from tersest.errors import InputError
from tersest.options.commands import AuditOptions
from tersest.results.audit import AuditProgress
from tersest.results.base import RuledOut, Spent
from tersest.results.effort import Effort
from tersest.search.sweep_accounts import leading
from tersest.session.identity import space_settings
from tersest.session.life import Session
from tersest.session.serving import require_proof
from tersest.session.spaces import describe_space, open_space, open_trace, output_cap
from tersest.session.workers import Prepared
from tersest.tables import Row

SWEEP = -1
"""The key of the shared sweep's effort."""
_NOTHING = Effort()


class Auditor:
    def __init__(
        self,
        options: AuditOptions,
        rows: Sequence[Row],
        controls: Sequence[Row],
        session: Session,
        part: int,
        progress: Callable[[AuditProgress], None] | None,
    ):
        self.options, self.session, self.part = options, session, part
        self._progress = progress or (lambda now: None)
        self.loaded, self.space = open_space(options, None, session.meter, session.framing(part))
        if options.sweep_only:
            require_proof(self.space, "--sweep-only")
        self.meter, self.notices = self.space.model.meter, self.loaded.notices
        self.texts = Texts(
            self.space, options.match == "exact", options.keep_whitespace, options.window, options.max_length
        )
        self.texts.add(controls, control=True)
        self.texts.add(rows, control=False)
        self.subjects = self.texts.subjects
        self._require_texts(bool(controls))
        self.space.max_length = max(subject.max_length for subject in self.subjects)
        self.cap = max(output_cap(options, subject.text) for subject in self.subjects)
        self.trace = open_trace(self.space.frame, options)
        self.record = describe_space(self.space, self.cap, self.trace)
        digest = hashlib.sha256(repr([(s.text, s.control) for s in self.subjects]).encode()).hexdigest()[:12]
        session.hold(f"texts {part}", {"the texts and controls (their hash)": digest})
        session.hold(f"space {part}", space_settings(self.record))
        self.prepared = Prepared(options, self.space, self.trace, self.cap)
        self.efforts = session.efforts(part)
        self.levels: Callable[[int], list[RuledOut]] = lambda index: []
        self.calibration: verdicts.Controls | None = None

    def _require_texts(self, controlled: bool) -> None:
        faults = [item for item in self.texts.items if item.fault and not item.control]
        if all(subject.control for subject in self.subjects):
            raise InputError(f"No row can be audited. At {faults[0].row.place}: {faults[0].fault}")
        count, needed = (
            sum(s.control for s in self.subjects),
            verdicts.controls_needed(self.options.false_alarm),
        )
        if controlled and count < needed:
            self.notices.append(
                f"A false-alarm rate of {self.options.false_alarm:g} needs {needed} different controls, "
                f"not {count}, so nothing can be flagged. Add controls, or raise --false-alarm."
            )
        documents = len({item.number for item in self.texts.items if item.control and not item.fault})
        if documents < needed <= count:
            self.notices.append(
                f"The {count} controls are windows of only {documents} rows. Windows of one document are "
                f"alike, so the false-alarm rate may be higher than stated. Use at least {needed} rows."
            )

    def effort(self, index: int) -> Effort:
        return self.efforts.get(index, _NOTHING)

    def bounds(self, index: int) -> tuple[int, int | None]:
        witnesses = self.effort(index).witnesses
        lower = leading(level.complete for level in self.levels(index))
        return min(lower, self.subjects[index].max_length + 1), len(
            witnesses[0].token_ids
        ) if witnesses else None

    def share(self, index: int) -> Spent:
        """A text's part of the shared sweep. The parts sum to the whole."""
        spent = self.effort(SWEEP).spent
        each, extra = divmod(spent.model_tokens, len(self.subjects))
        return Spent(model_tokens=each + (index < extra), seconds=spent.seconds / len(self.subjects))

    def calibrate(self) -> None:
        indices = [index for index, subject in enumerate(self.subjects) if subject.control]
        # A threshold from controls that were searched less than the texts would be too low.
        ready = self.options.sweep_only or all(
            self.effort(i).ended not in (None, "interrupted") and self.effort(i).ended_under for i in indices
        )
        found = [(self.subjects[i].tokens, self.bounds(i)[1], self.effort(i).baselines) for i in indices]
        self.calibration = verdicts.Controls(found, self.options.false_alarm) if indices and ready else None

    def report(self, stage: str, done: int, total: int | None) -> None:
        bill = self.meter.account.bill
        self._progress(AuditProgress(model=self.record.model, stage=stage, done=done, total=total, bill=bill))
