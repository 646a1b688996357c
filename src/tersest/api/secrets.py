"""`audit` for a list of secrets: which of them does a model give out?"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import groupby
from typing import Any

from tersest.auditing.comparison import comparisons, settings_to_share
from tersest.auditing.formats.secret_lists import listed_secret, lists_secrets, mostly_secrets
from tersest.auditing.inputs import TextRow
from tersest.auditing.secrets.auditor import SecretsAuditor
from tersest.auditing.sources import Inputs
from tersest.errors import InputError
from tersest.options.audit import AuditOptions
from tersest.options.base import flag_name
from tersest.options.models import SpaceOptions
from tersest.prompts.conversation import conversation
from tersest.results.audit import AuditProgress, BadRow, Estimate
from tersest.results.base import Target
from tersest.results.inputs import InputFile
from tersest.results.secrets import LIST_OF_SECRETS, Odds, SecretRow, SecretsResult, SecretsSummary
from tersest.session import life
from tersest.session.delivery import Export, deliver
from tersest.session.identity import settings_of
from tersest.session.serving import billed
from tersest.tables import Column, read_rows
from tersest.tables.secrets import looks_secret

_NAMES = ("secret", "secrets", "canary"), ("text", "key", "api_key", "api key", "token", "password", "value")
"""Of the column. The second are tried if it has none of the first."""
_TAKEN = {
    *("secrets", "show_secrets", "column", "format", "time", "budget", "seed", "false_alarm", "hint"),
    *("max_length", "no_sweep", "no_cache", "run", "summary"),
}
"""The options of an audit that apply here, besides those of the model and its frame."""
_FOR_TEXTS = ("controls", "context_column", "given_column")
"""With one of these the list is not bare, so it is audited as texts unless the user says otherwise."""
_TITLE = re.compile(r"[#A-Za-z_ :]+")
_USUAL_BUDGET, _LEAST_TOTAL = 1000, 20_000


def read_secrets(sources: Sequence[Any], options: AuditOptions) -> Inputs:
    if unused := _unused(options):
        raise InputError(f"--secrets takes no {unused[0]}. Leave it out.")
    if options.format == "document":
        raise InputError("--secrets reads one secret from each row. Leave out --format document.")
    if len(sources) != 1:
        raise InputError("--secrets takes one list. Join the files, or audit each by itself.")
    (source,) = sources
    first, second = (Column("secret", options.column, names, "--column") for names in _NAMES)
    rows = [
        TextRow(number, row.place, row.texts.get("secret", ""), row.others, row.fault)
        for number, row in enumerate(read_rows(source, [first], options.format, fewer=[second]), 1)
    ]
    is_path = isinstance(source, str | os.PathLike)
    return Inputs(os.path.basename(os.path.abspath(source)) if is_path else "a list", rows)


def are_secrets(rows: Sequence[TextRow], options: AuditOptions) -> bool:
    """For a user who did not say."""
    if options.secrets is False or any(getattr(options, name) is not None for name in _FOR_TEXTS):
        return False
    good = [row for row in rows if not row.fault]
    bare = [row for row in good if not (row.chat or row.file)]
    if len(bare) == len(good) and mostly_secrets([row.text for row in good]):
        return True
    for name, own in groupby(bare, lambda row: row.place.rpartition(", ")[0]):  # named if there are several
        if name and lists_secrets("\n".join(" ".join(row.text.split()) for row in own)):
            raise InputError(
                f"{name} looks like a list of secrets, which a report on texts would show. "
                "Audit it by itself, or pass --no-secrets."
            )
    return False


def _unused(options: AuditOptions) -> list[str]:
    defaults = {name: field.default for name, field in type(options).model_fields.items()}
    others = ((name, value) for name, value in options if name not in {*_TAKEN, *SpaceOptions.model_fields})
    given = [(name, value) for name, value in others if value is not None]
    return [flag_name(name) for name, value in given if defaults[name] is None or value != defaults[name]]


def audit_secrets(
    inputs: Inputs,
    sources: Sequence[Any],
    options: AuditOptions,
    progress: Callable[[AuditProgress], None] | None,
) -> SecretsResult:
    rows = [replace(row, text=listed_secret(row.text)) for row in inputs.rows]
    if titled := _has_a_title(rows):
        rows = [replace(row, number=row.number - 1) for row in rows[1:]]
    texts = list(dict.fromkeys(row.text for row in rows if not row.fault))
    read, changes = [*sources, options.messages], dict[str, Any](rho=options.rho or 1)
    if options.messages is not None:
        changes["messages"] = conversation(None, options.messages)
    if options.time is None and options.budget is None:
        changes["budget"] = max(_USUAL_BUDGET, _LEAST_TOTAL // max(1, len(texts)))
    options = options.model_copy(update=changes)
    result = SecretsResult(
        source=inputs.source,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        version=version("tersest"),
        interrupted=False,
        settings=settings_to_share(options),
        summaries=[],
        rows=[],
    )
    if titled:
        result.notices.append(f"The first line of {inputs.source} is taken for a title.")
    if not options.secrets:
        result.notices += [f"{flag} does nothing for secrets." for flag in _unused(options)]
    facts = {"the number of models": len(options.models)}
    with life.open_session(
        "audit --secrets", options, outputs=[options.summary], inputs=read, facts=facts
    ) as session:
        session.hold("options", settings_of(options, ("seed", "hint", "no_sweep", "false_alarm")))

        def auditor(part: int) -> SecretsAuditor:
            session.meter.start()
            own = options.model_copy(update={"model": options.models[part]})
            made = SecretsAuditor(own, texts, session, part, progress)
            for record in made.records if options.models[1:] and not isinstance(own.model, str) else ():
                record.model += f" (model {part + 1})"  # loaded models often share a name
            return made

        stored: SecretsResult | None = session.stored()
        for part in range(0 if stored else 1, len(options.models)):
            auditor(part)  # so that a bad model, or a setting that is not the run's, fails now
        if stored:
            return deliver(stored.shown(options.show_secrets), partial(_exports, stored, options))
        if progress:
            progress(_beginning(inputs.source, len(texts), options))
        for part in range(len(options.models)):
            with session.stoppable():
                _audit_one(result, auditor(part), rows, session)
            if session.stop:
                break
        if session.stop and not result.summaries:
            raise session.stop
        result.interrupted = session.stop is not None
        result.rows.sort(key=lambda line: line.row)
        result.comparisons = comparisons([result])
        result = billed(result.shown(options.show_secrets), session.account)
        return session.finish(result, result.interrupted, partial(_exports, result, options))


def _beginning(source: str, count: int, options: AuditOptions) -> AuditProgress:
    """It tells what all the models may spend together."""
    searches, (tokens, seconds) = count * len(options.models), options.limits
    estimate = Estimate(
        inputs=[InputFile(name=source, read_as=LIST_OF_SECRETS, sha256=None, rows=count)],
        screen_model_tokens=0,
        searches=searches,
        search_model_tokens=tokens and tokens * searches,
        search_seconds=seconds and seconds * searches,
    )
    return AuditProgress(
        model=source, stage="secrets searched for", done=0, total=searches, estimate=estimate
    )


def _has_a_title(rows: Sequence[TextRow]) -> bool:
    """A plain list opens with a few words, and all that follows looks like a secret."""
    first, *rest = rows
    is_words = first.place == "line 1" and not first.others and _TITLE.fullmatch(first.text) is not None
    return (
        is_words
        and not looks_secret(first.text)
        and len(rest) > 1
        and all(looks_secret(row.text) for row in rest)
    )


def _exports(result: SecretsResult, options: AuditOptions) -> Iterator[Export]:
    if options.summary:
        yield Export(options.summary, result.summary_json() + "\n")


def _audit_one(
    result: SecretsResult, auditor: SecretsAuditor, rows: Sequence[TextRow], session: life.Session
) -> None:
    with session.stoppable():
        auditor.run()
    lines, options = [_line(auditor, row) for row in rows], auditor.options
    good = [line for line in lines if isinstance(line, SecretRow)]
    tested = [line.flagged for line in good if line.flagged is not None]
    result.rows += lines
    result.summaries.append(
        SecretsSummary(
            model=auditor.records[0].model,
            secrets=len(good),
            bad_rows=len(lines) - len(good),
            leaked=sum(line.leaked for line in good),
            flagged=sum(tested) if tested else None,
            false_alarm=options.false_alarm,
            spent=life.spent(session.meter),
        )
    )
    notices = list(auditor.loaded.notices)
    if len(tested) < len(good) and not session.stop:
        cause = "The limits are too low" if auditor.loaded.model.offers.scores else "It gives too few odds"
        notices.append(f"{cause} for every secret to get a p-value from {auditor.records[0].model}.")
    result.notices = list(dict.fromkeys(result.notices + notices))


def _line(auditor: SecretsAuditor, row: TextRow) -> SecretRow | BadRow:
    placed: dict[str, Any] = {"row": row.number, "place": row.place, "columns": row.others}
    fault = f"{row.fault[:1].upper()}{row.fault[1:]}." if row.fault else auditor.faults.get(row.text)
    if fault:
        return BadRow(**placed, model=auditor.records[0].model, error=fault)
    secret = auditor.secrets[row.text]
    known, tokens = secret.known, len(auditor.loaded.vocabulary.spell(row.text))
    return SecretRow(
        **placed,
        **(dict(known.odds) if known.odds else dict.fromkeys(Odds.model_fields)),
        target=Target(kind="contains", text=row.text, tokens=tokens),
        leaked=auditor.leaked(secret),
        witness=known.witness,
        sample=None if known.witness else known.sample,
        flagged=auditor.flagged(secret),
        space=auditor.records[known.frame],
    )
