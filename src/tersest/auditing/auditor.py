"""One model's audit: its texts, their prompt spaces, and all that is known of each so far."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tersest.auditing import verdicts
from tersest.auditing.contexts import require_column
from tersest.auditing.passages import Recited, recited
from tersest.auditing.texts import Subject, Texts
from tersest.errors import InputError
from tersest.options.commands import AuditOptions
from tersest.prompts.space import PromptSpace
from tersest.results.audit import AuditProgress
from tersest.results.base import RuledOut, Space, Spent
from tersest.results.effort import Effort
from tersest.search.sweep_accounts import leading
from tersest.session.life import Session
from tersest.session.serving import require_proof
from tersest.session.spaces import describe_space, framed_space, open_space, open_trace, output_cap, to_output
from tersest.session.workers import Prepared
from tersest.tables import Row

_NOTHING = Effort()
_NO_LEVELS: list[RuledOut] = []
_WINDOWS = "how documents are cut"


@dataclass
class Group:
    """The subjects with one frame, which share a sweep."""

    number: int
    prepared: Prepared
    record: Space
    places: dict[int, int]
    """Each subject's number in the sweep. It watches for them all, whichever are searched."""
    payers: dict[int, int] = field(default_factory=dict)
    """The subjects that are searched, each with its rank."""
    levels: Callable[[int], list[RuledOut]] = lambda place: _NO_LEVELS

    @property
    def space(self) -> PromptSpace:
        return self.prepared.space

    @property
    def key(self) -> int:
        """Of its sweep's effort."""
        return -1 - self.number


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
        self.to_output = to_output(open_trace(self.space.frame, options), session.framing(part))
        if options.sweep_only:
            require_proof(self.space, "--sweep-only")
        self.meter, self.notices = self.space.model.meter, self.loaded.notices
        self.screens = self.space.model.offers.scores and not options.sweep_only
        self._spaces: dict[str | None, PromptSpace] = {None: self.space}
        recorded = session.run.fact(f"texts {part}") if session.run else None
        self.texts = Texts(options, self._space_for, rows, controls, not recorded or _WINDOWS in recorded)
        self.subjects = self.texts.subjects
        self._require_texts(rows, controls)
        self.groups = self._grouped()
        self.prepared, self.record = self.groups[None].prepared, self.groups[None].record
        known = [
            (s.text, s.control, *([s.context, s.given] if s.context or s.given else []))
            for s in self.subjects
        ]
        digest = hashlib.sha256(repr(known).encode()).hexdigest()[:12]
        session.hold(
            f"texts {part}", {"the texts and controls (their hash)": digest, _WINDOWS: "overlapping"}
        )
        session.hold_space(self.record, part)
        self.efforts = session.efforts(part)
        self.calibration: verdicts.Controls | None = None
        self.searched_before: set[str] = set()
        """Texts that an earlier model was searched for. To be compared, they must be again."""
        self.choose()

    def _space_for(self, given: str | None) -> PromptSpace:
        if given not in self._spaces:
            space = self.space
            frame = self.loaded.frame(space.frame.messages, space.frame.rendered_at, given)
            self._spaces[given] = framed_space(self.loaded, frame, space.rho, space.temperature)
        return self._spaces[given]

    def _grouped(self) -> dict[str | None, Group]:
        members: dict[str | None, list[int]] = {None: []}
        for index, subject in enumerate(self.subjects):
            members.setdefault(subject.given, []).append(index)
        cap, groups = max(output_cap(self.options, subject.text) for subject in self.subjects), {}
        for number, (given, indices) in enumerate(members.items()):
            space = self._spaces[given]
            space = space.on(space.model, max((self.subjects[i].max_length for i in indices), default=0))
            trace = open_trace(space.frame, self.options)
            prepared = Prepared(self.options, space, trace, cap, loaded=self.loaded)
            places = {index: place for place, index in enumerate(indices)}
            groups[given] = Group(number, prepared, describe_space(space, cap, trace), places)
        return groups

    def _require_texts(self, rows: Sequence[Row], controls: Sequence[Row]) -> None:
        options, items = self.options, self.texts.items
        # A document brings its own context, so the column may be meant for the controls alone.
        require_column(
            [*rows, *controls] if self.texts.has_documents else rows,
            options.context_column,
            "--context-column",
        )
        require_column(rows, options.given_column, "--given-column")
        faults = [item for item in items if item.fault and not item.control]
        if all(subject.control for subject in self.subjects):
            raise InputError(f"No row can be audited. At {faults[0].row.place}: {faults[0].fault}")
        count, needed = len(self.controls), verdicts.controls_needed(options.false_alarm)
        if controls and count < needed:
            self.notices.append(
                f"A false-alarm rate of {options.false_alarm:g} needs {needed} different controls, "
                f"not {count}, so nothing can be flagged. Add controls, or raise --false-alarm."
            )
        documents = len({item.number for item in items if item.control and not item.fault})
        if documents < needed <= count:
            self.notices.append(
                f"The {count} controls are windows of only {documents} rows. Windows of one document are "
                f"alike, so the false-alarm rate may be higher than stated. Use at least {needed} rows."
            )

    @property
    def controls(self) -> list[int]:
        return [i for i, subject in enumerate(self.subjects) if subject.control and i not in self.texts.spare]

    def choose(self) -> None:
        """What is searched for, by what the screen has shown so far."""
        texts, passed = self.texts, set(self.texts.spare)
        self.passages: dict[int, list[Recited]] = {}
        """By their row's number."""
        for book in texts.books if self.screens else ():
            first = self.subjects[book.windows[0][1]]
            longest = min(self.options.window, self._spaces[first.given].max_length // 2)
            found, unrecited = recited(texts, book, self.efforts, longest)
            if not first.control:
                self.passages[book.number] = found
            # A whole text is always searched, so the controls that it is compared with must be too.
            if not (self.options.every_window or (first.control and texts.has_whole_texts)):
                passed |= {i for i in unrecited if self.subjects[i].text not in self.searched_before}
        chosen = {index: subject for index, subject in enumerate(self.subjects) if index not in passed}
        if all(subject.control for subject in chosen.values()):
            chosen = {}
        for group in self.groups.values():
            group.payers = {index: rank for rank, index in enumerate(filter(chosen.get, group.places))}
        self.searched = chosen | {
            each.key: each.subject for found in self.passages.values() for each in found
        }

    def subject(self, index: int) -> Subject:
        return self.searched.get(index) or self.subjects[index]

    def group(self, index: int) -> Group:
        return self.groups[self.subject(index).given]

    def own_space(self, index: int) -> Space | None:
        """Where it is not the audit's. A passage has no bounds, so it is searched for at rho 1 alone."""
        group = self.group(index)
        if index in group.places:
            return group.record if group.number else None
        cap = output_cap(self.options, self.subject(index).text)
        return group.record.model_copy(update={"rho": 1.0, "max_output": cap})

    def effort(self, index: int) -> Effort:
        return self.efforts.get(index, _NOTHING)

    def levels(self, index: int) -> list[RuledOut]:
        group = self.group(index)
        return group.levels(group.places[index]) if index in group.payers else _NO_LEVELS

    def bounds(self, index: int) -> tuple[int, int | None]:
        witnesses = self.effort(index).witnesses
        lower = min(
            leading(level.complete for level in self.levels(index)), self.subject(index).max_length + 1
        )
        return lower, len(witnesses[0].token_ids) if witnesses else None

    def share(self, index: int) -> Spent:
        """A text's part of the shared sweep. The parts sum to the whole."""
        group = self.group(index)
        if index not in group.payers:
            return _NOTHING.spent
        spent, count = self.effort(group.key).spent, len(group.payers)
        each, extra = divmod(spent.model_tokens, count)
        return Spent(model_tokens=each + (group.payers[index] < extra), seconds=spent.seconds / count)

    def calibrate(self) -> None:
        indices = self.controls
        # A threshold from controls that were searched less than the texts would be too low.
        efforts = [self.effort(index) for index in indices if index in self.searched]
        ready = self.options.sweep_only or all(
            effort.ended not in (None, "interrupted") and effort.ended_under for effort in efforts
        )
        ready &= any(group.payers for group in self.groups.values())
        found = [(self.subjects[i].tokens, self.bounds(i)[1], self.effort(i).baselines) for i in indices]
        self.calibration = verdicts.Controls(found, self.options.false_alarm) if indices and ready else None

    def report(self, stage: str, done: int, total: int | None) -> None:
        bill = self.meter.account.bill
        self._progress(AuditProgress(model=self.record.model, stage=stage, done=done, total=total, bill=bill))
