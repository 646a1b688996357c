"""Instructions that a model writes from examples, and revisions that start from a prompt's wrong replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tersest.models.base import Rollout, Tokens
from tersest.search.outputs import Computed
from tersest.search.strategies.base import Proposer
from tersest.search.writing import write_lines
from tersest.targets.base import Anything
from tersest.targets.reader import Reader
from tersest.tasks.fitting.fitter import Fitter
from tersest.tasks.fitting.outlines import Outline
from tersest.tasks.standings import EDITING

_SOLVED = (
    "Input: Rome\nOutput: Italy\nInput: Lima\nOutput: Peru\nInstruction: Name the country of this city:\n\n"
    "Input: we sing\nOutput: we sang\nInput: I eat\nOutput: I ate\n"
    "Instruction: Put this in the past tense:\n\n"
)
_ASK = (
    "These inputs were given to an assistant with one instruction, and it gave these outputs.\n\n{examples}\n"
    "Write that instruction in one sentence, and nothing else."
)
_REVISE = (
    "An assistant is told: {instruction}\n\nIt made these mistakes:\n\n{mistakes}\n"
    "Write a better instruction, on one line, and nothing else."
)
_MISTAKE = "Input: {}\nIts reply: {}\nRight reply: {}\n"
_SHOWN_ROWS = 4
_LINES = 8
_TRIED_ROWS = 8
_SHOWN_CHARACTERS = 200
_REPLY_TOKENS = 20
_LONGEST = {False: 16, True: 48}
"""A line of the model's own, and a proposer's."""
_KEPT = 3


def one_line(text: str) -> str:
    return " ".join(text.split())[:_SHOWN_CHARACTERS]


def guesses(fitter: Fitter, proposer: Proposer | None) -> list[str]:
    writer = _writer(fitter, proposer)
    shown = (fitter.pairs[row] for row in fitter.sample(_SHOWN_ROWS))
    examples = "".join(f"Input: {one_line(p.query)}\nOutput: {one_line(p.answer or '')}\n" for p in shown)
    # A small model copies a pattern better than it follows a request.
    bare = writer.frame.messages is None or fitter.random.random() < (0.2 if proposer else 0.6)
    if bare and not writer.frame.as_text:
        context = writer.frame.vocabulary.spell(f"{_SOLVED}{examples}Instruction:")
    else:
        context = writer.asking(_ASK.format(examples=examples))
    return _written(fitter, fitter.parent_outline(), proposer, context)


def revisions(fitter: Fitter, proposer: Proposer | None) -> list[str]:
    """A rule if the answer was there but wrapped, the failed rows as examples, and a model's rewrite."""
    parent = fitter.parent(lambda entrant: entrant.strategy not in EDITING)
    outline, task, tried = fitter.outline(parent), fitter.task, fitter.sample(_TRIED_ROWS)
    fitter.race.grade([parent.text], tried)
    failed = [row for row in tried if not task.grades[parent.text][row].passed][:_SHOWN_ROWS]
    replies = _replies(fitter, parent.text, failed)
    if not replies:
        return []
    found = fitter.likeliest(_mended(fitter, outline, replies), _KEPT)
    writer = _writer(fitter, proposer)
    if writer.frame.messages is None or not outline.instruction:
        return found
    mistakes = "".join(
        _MISTAKE.format(*map(one_line, (pair.query, reply, pair.answer or "")))
        for pair, reply in ((fitter.pairs[row], reply) for row, reply in replies.items())
    )
    context = writer.asking(_REVISE.format(instruction=outline.instruction, mistakes=mistakes))
    return found + _written(fitter, replace(outline, rule=""), proposer, context)


def _writer(fitter: Fitter, proposer: Proposer | None) -> Proposer:
    return proposer or Proposer(fitter.lexicon.space.model, fitter.space.frame)


def _replies(fitter: Fitter, prompt: str, rows: Sequence[int]) -> dict[int, str]:
    space = fitter.space
    reader = Reader(Anything(), space.vocabulary, space.model.info, _REPLY_TOKENS)
    jobs = [Rollout(row, fitter.task.context(prompt, fitter.pairs[row], forced=True)) for row in rows]
    jobs = [job for job in jobs if len(job.context) + _REPLY_TOKENS < space.model.info.context]
    finished = (job for batch in Computed(space.model).run(jobs, reader) for job in batch)
    return dict(sorted((job.key, reader.read(job.tokens).output.strip()) for job in finished))


def _mended(fitter: Fitter, outline: Outline, replies: dict[int, str]) -> Iterator[Outline]:
    wording = fitter.wording
    for row, reply in replies.items():
        answer = fitter.pairs[row].answer or ""
        if reply.casefold() == answer.casefold():
            rules = wording.case_rules
        elif reply.strip(".!\"'*").casefold() == answer.casefold():
            rules = (
                [] if "," in outline.rule else [f"{outline.rule or wording.rules[0]}, without punctuation"]
            )
        else:
            rules = wording.rules if answer.casefold() in reply.casefold() else []
        yield from (replace(outline, rule=rule) for rule in rules)
        if row not in outline.examples and (outline.examples or fitter.takes_turns):
            yield replace(outline, examples=(*outline.examples, row))


def _written(fitter: Fitter, outline: Outline, proposer: Proposer | None, context: Tokens) -> list[str]:
    """With each line that the writer goes on with, in place of the outline's task."""
    writer, longest = _writer(fitter, proposer), _LONGEST[bool(proposer)]
    if len(context) + longest > writer.model.info.context:
        return []
    lines = write_lines(writer, [context] * _LINES, longest, fitter.lexicon.random)
    # A line that was cut off would not read as prose.
    whole = [
        line for line in lines if len(writer.frame.vocabulary.spell(line)) < longest - 1 or line[-1] in ".:?"
    ]
    outlines = (replace(outline, task=line, name="", given=True) for line in whole if line)
    return fitter.likeliest(outlines, len(lines) if proposer else _KEPT)
