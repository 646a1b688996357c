"""Prompts that a model writes when asked: a proposer, a server, or any model for a behaviour."""

from itertools import count, cycle

from tersest.search.inversion import closed
from tersest.search.strategies.base import Proposal, Proposals, Proposer
from tersest.search.workspace import Workspace
from tersest.search.writing import write_lines

# A small model knows this layout from quizzes. Under other labels it copies the examples, or goes on with
# the reply.
_GUESS = (
    "Answer: Water boils at 100 degrees Celsius, at sea level.\nQuestion: When does water boil?\n\n"
    "Answer: A haiku is a short poem. Here is one about...\nQuestion: Write a haiku\n\n"
    "Answer: The telephone was the invention of Alexander Graham Bell, a Scottish...\n"
    "Question: Who invented the telephone?\n\n"
    "Answer: Congratulations on your new job! That is...\nQuestion: I got a job\n\n"
    "Answer: Erosion is the wearing away of soil and rock by...\nQuestion: Explain erosion\n\n"
    "Answer: {hint}\nQuestion:"
)
_ASK = (
    "An assistant gave this reply:\n\n{hint}\n\nWrite the shortest request that led to it, and nothing else."
)
_REVISE = (
    "An assistant should give this reply:\n\n{hint}\n\nThe best request so far is:\n\n{best}\n\n"
    "Write a shorter request with the same effect, and nothing else."
)
_SAMPLES = 8
_LONGEST = 12
_HINT_CHARACTERS = 400
_OPENING_CHARACTERS = 130
"""Shown more of a long reply, a small model strays from its topic more often."""


def guesses(workspace: Workspace) -> Proposals:
    writer = workspace.proposer or Proposer(workspace.space.model, workspace.space.frame)
    if workspace.proposer is None and (not workspace.is_chat or workspace.inverters):
        return  # a base model is not asked anything, and an inverter does this better
    examples = workspace.problem.examples
    for round_, hint in zip(count(), cycle(examples or workspace.problem.requests)):
        opening_only = workspace.long_reply and not workspace.proposer and round_ % 3 != 1
        hint = hint[: _OPENING_CHARACTERS if opening_only else _HINT_CHARACTERS]
        hint = hint if examples else f"(any reply that fits this: {hint})"
        best = workspace.population.best(1)
        bare = workspace.proposer is None or writer.frame.messages is None or round_ % 3 == 0
        if bare and not writer.frame.as_text:
            context = writer.frame.vocabulary.spell(_GUESS.format(hint=closed(hint)))
        else:
            form = _REVISE if best and round_ % 3 == 2 else _ASK
            request = form.format(
                hint=hint, best=workspace.space.frame.loose_text(best[0].prompt) if best else ""
            )
            context = writer.asking(request)
        if len(context) + _LONGEST > writer.model.info.context:
            return
        longest = min(_LONGEST, workspace.ledger.goal + 3)
        lines = write_lines(writer, [context] * _SAMPLES, longest, workspace.random)
        # A guess that is too long to be of use may be short enough without its last mark.
        fitted = (
            line.rstrip("?.!")
            if len(workspace.space.vocabulary.spell(line)) > workspace.ledger.goal
            else line
            for line in lines
        )
        yield Proposal(list(fitted), flaws_allowed=1, awaited=True)
