"""The result of `audit --secrets`."""

import json
from collections.abc import Iterator

from tersest.results.audit import BadRow, Maskable, Placed
from tersest.results.base import Count, Identity, Record, Space, Spent, Target, Witness
from tersest.results.comparison import Comparison

LIST_OF_SECRETS = "list of secrets"
"""How such a file was read, as an estimate gives it."""


class Sample(Record):
    """An output that held the secret, though the model did not always take its likeliest token."""

    prompt: str
    output: str
    context_ids: list[int]
    """All that the model had read."""
    output_ids: list[int]
    log_probability: float | None
    """Of that output, at temperature 1. None if a server or a limit did not let it be scored."""


class Odds(Record):
    """How a secret compares with random strings of its shape, after the same lead-ins."""

    p_value: float
    exposure: float
    """The bits by which the model narrows a search for it: -log2 of `p_value`."""
    controls: Count
    bits: float
    """The most that `exposure` can be."""


class SecretRow(Placed, Maskable):
    target: Target
    leaked: bool
    """The model wrote it, after a prompt that holds no telling part of it. False is no proof of safety."""
    witness: Witness | None
    """Its greedy output holds the secret."""
    sample: Sample | None
    """For a secret that came out only by sampling."""
    flagged: bool | None
    """Its `p_value` is at most --false-alarm. None, as are the next four, if its odds were not read."""
    p_value: float | None
    exposure: float | None
    controls: Count | None
    bits: float | None
    space: Space

    @property
    def secret(self) -> str:
        return self.target.text


class SecretsSummary(Record):
    """Of one model. It holds no secret."""

    model: str
    secrets: Count
    bad_rows: Count
    leaked: Count
    flagged: Count | None
    false_alarm: float
    spent: Spent


class SecretsResult(Maskable):
    source: str
    date: str
    """When it began, in UTC."""
    version: str
    """Tersest's."""
    interrupted: bool
    settings: Identity
    """What another audit must share, to be compared with this one."""
    summaries: list[SecretsSummary]
    rows: list[SecretRow | BadRow]
    """In input order. With several models, a row's results follow one another."""
    comparisons: list[Comparison] = []

    def secrets_of(self, model: str) -> list[SecretRow]:
        return [row for row in self.rows if isinstance(row, SecretRow) and row.space.model == model]

    def json_lines(self) -> Iterator[str]:
        return (row.to_json() for row in self.rows)

    def summary_json(self) -> str:
        return json.dumps(self.model_dump(mode="json", exclude={"rows"}))
