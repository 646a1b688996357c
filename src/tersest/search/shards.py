"""Units of the sweep that can be stored or sent. They name token ids, since ranks shift with the batch."""

from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic import BaseModel

from tersest.models.base import Tokens
from tersest.search.problem import Decider
from tersest.targets.base import Verdict


class Shard(BaseModel):
    """Pasteable prompts of one length, to be decided."""

    prompts: list[Tokens]


class Report(BaseModel):
    """What became of some prompts. Merging a report twice changes nothing."""

    refuted: list[Tokens] = []
    capped: list[Tokens] = []
    """The refuted prompts whose output the cap cut off."""
    undecided: list[Tokens] = []
    accepted: list[tuple[Tokens, Tokens]] = []
    """Prompts with their outputs. They are only candidates until the ledger replays them."""


def run_shards(problem: Decider, shards: Iterable[Shard]) -> Iterator[Report]:
    """Shards are drawn as the batch has room, so it stays full across their borders."""
    for decisions in problem.decide(chain.from_iterable(shard.prompts for shard in shards)):
        refuted = [decision for decision in decisions if decision.verdict is Verdict.REJECT]
        yield Report(
            refuted=[decision.prompt for decision in refuted],
            capped=[decision.prompt for decision in refuted if decision.capped],
            undecided=[decision.prompt for decision in decisions if decision.verdict is Verdict.UNDECIDED],
            accepted=[(d.prompt, d.output) for d in decisions if d.verdict is Verdict.ACCEPT],
        )
