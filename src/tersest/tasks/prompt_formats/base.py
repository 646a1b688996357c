"""What every format of prompt file offers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from tersest.errors import InputError
from tersest.shown import cell_text
from tersest.tasks import templates
from tersest.tasks.prompt_templates import format_strings
from tersest.tasks.prompt_templates.dialects import Dialect, guessed

Kind = Literal["text", "json", "yaml", "marked"]
"""`marked` is text with front matter, or with lines that mark its turns."""
ROLES = ("system", "developer", "user", "assistant")
MAX_TURNS = 2000
_OTHER_NAMES = {"human": "user", "ai": "assistant", "model": "assistant", "gpt": "assistant"}


class Turn(NamedTuple):
    role: str
    """Empty for prose, whose role the options decide."""
    content: str


class Part(NamedTuple):
    """A text that the file holds in one place. Most turns are one."""

    role: str
    content: str
    turn: int
    whole: bool = False
    """It may be left out, but not changed."""


@dataclass(frozen=True, kw_only=True)
class PromptFile:
    """By itself, bare prose."""

    source: str
    parts: tuple[Part, ...]
    declared: Dialect | None = None
    unshown: tuple[str, ...] = ()
    """What the file would give a model beside its turns, such as tools."""
    joiner: str = "\n"
    """What stands between the parts of a turn."""
    kind: Kind = "text"
    is_request: bool = False
    """It was saved from a call of a model, or has samples, so its last turn may be some one query."""

    @cached_property
    def turns(self) -> tuple[Turn, ...]:
        groups = (list(parts) for _, parts in groupby(self.parts, lambda part: part.turn))
        return tuple(Turn(own[0].role, self.joiner.join(part.content for part in own)) for own in groups)

    @cached_property
    def dialect(self) -> Dialect:
        return self.declared or guessed(self.words)

    @property
    def words(self) -> str:
        """Its parts, with a line break between them."""
        return "\n".join(part.content for part in self.parts)

    @property
    def is_conversation(self) -> bool:
        """If not, it is prose: one turn, with no role."""
        return bool(self.parts[0].role)

    @property
    def is_template(self) -> bool:
        """Whether the model would read anything but the file's own text."""
        return self.kind != "text" or self.dialect != Dialect() or bool(templates.tags(self.source))

    @property
    def default_text(self) -> str:
        """The values that it gives its own placeholders. They count towards its length."""
        return "".join(f" {cell_text(value)}" for value in json.loads(self.dialect.defaults).values())

    def keeps_braces_of(self, original: "PromptFile") -> bool:
        """Whether it is a format string if and only if the original was, so that Python can still fill it."""
        was, now = (file.dialect.syntax == "format" for file in (original, self))
        if was and not now:  # with no doubled brace left, nothing shows that it is one
            return "{{" not in self.words and format_strings.lone_brace(self.words) is None
        return was == now

    @property
    def takes_more_turns(self) -> bool:
        return False

    def rewritten(self, contents: Sequence[str | None]) -> str:
        """The same file with other contents, one for each part. None leaves a part out."""
        if list(contents) == [part.content for part in self.parts]:
            return self.source
        if all(content is None for content in contents) and self.is_conversation:
            return ""
        return self._with(contents)

    def with_turns(self, index: int, turns: Sequence[Turn]) -> str:
        """The same conversation with more turns, before the one at `index` or after the last."""
        raise NotImplementedError

    def line(self, turn: int, within: int = 1) -> int:
        """The file's line for line `within` of a turn's content."""
        return within

    def _with(self, contents: Sequence[str | None]) -> str:
        return contents[0] or ""

    def _first_part(self, turn: int) -> int:
        """Where a turn's parts begin, or past the last."""
        numbers = [part.turn for part in self.parts]
        starts = [numbers.index(number) for number in dict.fromkeys(numbers)]
        return starts[turn] if turn < len(starts) else len(numbers)


def role_named(name: object, number: int) -> str:
    role = str(name).strip().lower()
    if _OTHER_NAMES.get(role, role) not in ROLES:
        raise InputError(f"Turn {number} of the prompt has the role {role!r:.40}. Use {', '.join(ROLES)}.")
    return _OTHER_NAMES.get(role, role)


def require_few_turns(count: int) -> None:
    if count > MAX_TURNS:
        raise InputError(f"The prompt has more than the limit of {MAX_TURNS:,} turns.")
