"""A prompt in parts that can be changed one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from tersest.tasks.pairs import Pair
from tersest.tasks.placement import INSTRUCTING, QUERY, prose
from tersest.tasks.prompt_file import PromptFile, Turn, conversation_text, parse
from tersest.tasks.shapes import PLACE_NAMES
from tersest.tasks.templates import Dialect, literal, tags

TURNS = "turns"
"""The layout in which each worked example is a turn of the user's and one of the assistant's."""
_HEADING = "Here are some examples:"  # a bare "Examples:" is too rare an opening for the default nucleus
_QUESTIONS = ("What ", "Which ", "Is ")


@dataclass(frozen=True)
class Outline:
    task: str = ""
    """A sentence without its last mark, or if `given` any text."""
    name: str = ""
    """What stands for {name} in `task`."""
    given: bool = False
    """A person or a model wrote `task`, so it stays as it is."""
    voice: str = ""
    rule: str = ""
    rule_first: bool = True
    closer: str = ":"
    examples: tuple[int, ...] = ()
    """Searched rows, in the order shown."""
    layout: str = TURNS
    within: PromptFile | None = None
    """The user's own file, if `task` is only a part of that."""
    tail: str = ""
    """The lines of the user's own text that hold its placeholders, for a task that has none."""

    @classmethod
    def of(cls, prompt: str, pairs: Sequence[Pair]) -> "Outline":
        """Any prompt. Turns that work through rows become examples again, as a resumed run needs."""
        file = parse(prompt)
        if file.kind == "text":
            return cls(prompt, given=True, tail=_tail(prompt, file.dialect))
        rows = {tuple(_worked(pair)): row for row, pair in enumerate(pairs)}
        system = file.turns[0].role == "system"
        couples = [file.turns[start : start + 2] for start in range(system, len(file.turns) - 1, 2)]
        if couples and all(couple in rows for couple in couples):
            examples = tuple(rows[couple] for couple in couples)
            outline = cls(file.turns[0].content if system else "", given=True, examples=examples)
            if outline.text(pairs) == prompt:
                return outline
        own = file.parts[_instructing(file)].content
        return cls(own, given=True, within=file, tail=_tail(own, file.dialect))

    @property
    def instruction(self) -> str:
        if self.given:
            parts = [self.task, self.rule and f"{self.rule}."]
            gap = "\n" if "\n" in self.task or self.task[-1:].isalnum() else " "
            return gap.join(filter(None, parts[:: -1 if self.rule_first else 1]))
        task = self.task.replace("{name}", self.name)
        asks = task.startswith(_QUESTIONS)
        if task and self.voice and not asks:
            task = self.voice + task[0].lower() + task[1:]
        parts = [task[:1].upper() + task[1:], self.rule][:: -1 if self.rule_first else 1]
        *first, last = list(filter(None, parts)) or [""]

        def closed(sentence: str, mark: str) -> str:
            if mark == "." and sentence.endswith(" of"):
                sentence += " this"
            return sentence + ("?" if mark == "." and sentence.startswith(_QUESTIONS) else mark)

        return " ".join([*(closed(sentence, ".") for sentence in first), last and closed(last, self.closer)])

    def text(self, pairs: Sequence[Pair]) -> str:
        instruction, shown = self.instruction, [pairs[row] for row in self.examples]
        if shown and self.layout != TURNS:
            lines = "\n".join(self.layout.format(pair.query, pair.answer) for pair in shown)
            instruction = f"{_HEADING}\n{lines}\n\n{instruction}" if instruction else lines
        if self.tail and not tags(instruction, self.within.dialect if self.within else None):
            instruction = f"{instruction}\n{self.tail}".lstrip()
        shown = shown if self.layout == TURNS else []
        if self.within is None:
            worked = [turn for pair in shown for turn in _worked(pair)]
            system = [Turn("system", instruction)] if instruction else []
            return conversation_text([*system, *worked, Turn("user", QUERY)]) if worked else instruction
        contents = [part.content for part in self.within.parts]
        contents[_instructing(self.within)] = instruction
        text = self.within.rewritten(contents)
        if not (shown and (file := parse(text)).takes_more_turns):
            return text
        turns, dialect = file.turns, self.within.dialect
        asking = (i for i, turn in enumerate(turns) if turn.role == "user" and tags(turn.content, dialect))
        last = max(asking, default=len(turns) - (turns[-1].role == "user"))
        asked = turns[last].content if last < len(turns) else ""
        worked = [turn for pair in shown for turn in _worked(pair, asked)]
        if dialect != Dialect():
            worked = [Turn(role, literal(content, dialect)) for role, content in worked]
        return file.with_turns(last, worked)


def _worked(pair: Pair, asked: str = "") -> list[Turn]:
    """`asked` is the turn in which a real query would stand."""
    return [Turn("user", prose(asked, pair, PLACE_NAMES)), Turn("assistant", pair.answer or "")]


def _tail(text: str, dialect: Dialect) -> str:
    """From the first line with a tag to the end, or the one tag if it stands within the instruction."""
    if not (found := tags(text, dialect)):
        return ""
    start = text.rfind("\n", 0, found[0].start()) + 1
    return text[start:] if start or len(found) > 1 else found[0][0]


def _instructing(file: PromptFile) -> int:
    """The part that holds a file's instruction."""
    if not file.is_conversation:
        return next(index for index, part in enumerate(file.parts) if not part.whole)
    roles = [part.role for part in file.parts]
    users = [index for index, role in enumerate(roles) if role == "user"]
    return 0 if roles[0] in INSTRUCTING or not users else users[-1]
