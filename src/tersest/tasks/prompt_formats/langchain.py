"""LangChain's prompts, as `save` and `dumpd` write them. Its own loaders would bring in a whole framework."""

from collections.abc import Iterator
from typing import Any

from tersest.errors import InputError
from tersest.options.base import MAX_TEXT_CHARACTERS
from tersest.tasks import templates
from tersest.tasks.prompt_formats import settings
from tersest.tasks.prompt_formats.base import Part, require_few_turns, role_named
from tersest.tasks.prompt_formats.documents import Language, Path, at, key_in, member
from tersest.tasks.prompt_formats.structured import Slot, Structured, text_at
from tersest.tasks.prompt_templates.dialects import Dialect, Syntax

_SYNTAXES: dict[str, Syntax] = {"f-string": "format", "jinja2": "jinja", "mustache": "mustache"}
_CLASSES = {"PromptTemplate": "prompt", "FewShotPromptTemplate": "few_shot", "ChatPromptTemplate": "turns"}
_IN_OTHER_FILES = ("template_path", "prefix_path", "suffix_path", "example_prompt_path")
_READ = ("template", "messages", "prefix", "suffix", "examples", "example_prompt", "example_separator")


def is_langchain(document: Any) -> bool:
    if member(document, "lc") is not None:
        return key_in(document, "id") is not None
    if key_in(document, "_type") is not None:
        return key_in(document, *_READ, *_IN_OTHER_FILES, "prompt") is not None
    described = key_in(document, "input_variables", "template_format") is not None
    return described and key_in(document, "template", *_IN_OTHER_FILES) is not None


def read(source: str, language: Language, document: Any) -> Structured:
    reader = _Reader(document)
    kind, path = reader.opened(())
    own, joiner = at(document, path), "\n"
    if kind == "prompt":
        slots = [reader.template(path, "", 1)]
    elif kind == "few_shot":
        slots, joiner = list(reader.few_shot(path)), str(member(own, "example_separator") or "\n\n")
    elif kind == "turns":
        slots = list(reader.turns(path))
    elif kind == "chat":
        raise InputError("LangChain's `save` does not record a chat's roles. Save it with `dumps` instead.")
    else:
        raise InputError(
            f"The prompt is LangChain's {kind!r:.60}, which is not supported. Save its prompt alone."
        )
    if len(reader.syntaxes) > 1 or not slots:
        raise InputError("The prompt's turns must be templates that all have the same template_format.")
    dialect = Dialect(next(iter(reader.syntaxes), "format"), settings.defaults_json(reader.defaults))
    if any(templates.literal(text, dialect) != text for text in reader.fixed):
        raise InputError(
            "The prompt has a fixed message with braces among its templates. Make it a template."
        )
    return Structured(
        source=source,
        kind=language,
        parts=tuple(slot.part for slot in slots),
        slots=tuple(slots),
        declared=dialect,
        joiner=joiner,
        unshown=(*reader.unshown, *settings.unshown(own, [key_in(own, name) for name in _READ])),
    )


class _Reader:
    def __init__(self, document: Any) -> None:
        self._document = document
        self.syntaxes: set[Syntax] = set()
        self.defaults: dict[Any, Any] = {}
        self.unshown: list[str] = []
        self.fixed: list[str] = []
        """The contents of messages that are no templates."""

    def opened(self, path: Path) -> tuple[str, Path]:
        """The kind of the object at `path`, and the path to its arguments."""
        value = at(self._document, path)
        kind = str(member(value, "_type") or "prompt").strip().lower()
        if isinstance(names := member(value, "id"), list) and names and member(value, "lc"):
            kind = _CLASSES.get(str(names[-1]), str(names[-1]))
            if isinstance(member(value, "kwargs"), dict):
                path = (*path, key_in(value, "kwargs"))
        own = at(self._document, path)
        if key := key_in(own, *_IN_OTHER_FILES):
            raise InputError(
                f"The prompt keeps its text in another file, under {key}. Give that file instead."
            )
        if isinstance(partial := member(own, "partial_variables"), dict):
            self.defaults |= partial
        return kind, path

    def template(self, path: Path, role: str, number: int, last: Path | None = None) -> Slot:
        text = self._key(path, "template")
        self.syntaxes.add(self._syntax(path))
        return Slot(Part(role, text_at(self._document, text, "template"), number), text, None, last)

    def turns(self, path: Path) -> Iterator[Slot]:
        path = self._list(path, "messages")
        for index in range(len(at(self._document, path))):
            kind, own = self.opened(whole := (*path, index))
            arguments, number = at(self._document, own), index + 1
            if kind == "MessagesPlaceholder":
                self.unshown.append(f"the turns under {member(arguments, 'variable_name')}")
                continue
            name = kind.removesuffix("PromptTemplate").removesuffix("Message")
            role = role_named(member(arguments, "role") or name, number)
            if not kind.endswith("PromptTemplate"):
                text = self._key(own, "content")
                self.fixed.append(text_at(self._document, text, f"content of turn {number}"))
                yield Slot(Part(role, self.fixed[-1], number), text, None, whole)
            elif isinstance(listed := at(self._document, prompt := self._key(own, "prompt")), list):
                for each in ((*prompt, place) for place in range(len(listed))):
                    yield self.template(self.opened(each)[1], role, number, whole)._replace(alone=each)
            else:
                yield self.template(self.opened(prompt)[1], role, number, whole)

    def few_shot(self, path: Path) -> Iterator[Slot]:
        """LangChain fills each example, joins them between the prefix and the suffix, and fills the whole."""
        self.syntaxes.add(self._syntax(path))
        examples, mould = self._list(path, "examples"), self.opened(self._key(path, "example_prompt"))[1]
        text = text_at(self._document, self._key(mould, "template"), "example_prompt's template")
        dialect, size = Dialect(self._syntax(mould)), 0
        if member(at(self._document, path), "prefix"):
            yield self._end(path, "prefix")
        for index, example in enumerate(at(self._document, examples)):
            values = {str(k).casefold(): v for k, v in example.items()} if isinstance(example, dict) else {}
            for name, _ in templates.required(text, dialect):
                if not isinstance(values.get(name), str | int | float):
                    raise InputError(f"Example {index + 1} of the prompt has no text for {name!r:.60}.")
            filled = templates.fill(text, values, dialect=dialect)
            if (size := size + len(filled)) > MAX_TEXT_CHARACTERS:
                raise InputError(
                    f"The prompt's examples are past the limit of {MAX_TEXT_CHARACTERS:,} characters."
                )
            yield Slot(Part("", filled, 1, whole=True), (*examples, index), (*examples, index))
        yield self._end(path, "suffix")

    def _end(self, path: Path, name: str) -> Slot:
        text = self._key(path, name)
        return Slot(Part("", text_at(self._document, text, name), 1), text)

    def _syntax(self, path: Path) -> Syntax:
        name = str(member(at(self._document, path), "template_format") or "f-string").strip().lower()
        if name not in _SYNTAXES:
            raise InputError(f"The prompt's template_format is {name!r:.40}. Use {', '.join(_SYNTAXES)}.")
        return _SYNTAXES[name]

    def _key(self, path: Path, name: str) -> Path:
        if (key := key_in(at(self._document, path), name)) is None:
            raise InputError(f"The prompt is LangChain's, but has no {name} where one is needed.")
        return (*path, key)

    def _list(self, path: Path, name: str) -> Path:
        path = self._key(path, name)
        if not isinstance(items := at(self._document, path), list):
            raise InputError(f"The prompt's {name} must be a list in the file itself.")
        require_few_turns(len(items))
        return path
