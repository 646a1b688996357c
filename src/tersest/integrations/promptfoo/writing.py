"""A copy of a config with one prompt replaced. Its text is edited in place, so comments and layout stay."""

import json
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from textwrap import indent
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from tersest.errors import InputError
from tersest.files import FilePath
from tersest.integrations.promptfoo.config import DATA_SUFFIXES, FILE, PROGRAM, YAML_SUFFIXES, Config, loaded
from tersest.integrations.promptfoo.prompts import Prompt, looks_like_a_path
from tersest.session.delivery import Export, Together
from tersest.session.outputs import require_outputs

_RELATIVE = re.compile(f"{FILE}(?!/)")
_ANCHOR = re.compile(r"(?:&\S+\s+)?")


class Copy:
    """Whatever would stop the writing is found when this is made, before the search."""

    def __init__(self, config: Config, prompt: Prompt, path: FilePath, run: Any) -> None:
        self._config, self._prompt, self.path = config, prompt, Path(path)
        suffixes = DATA_SUFFIXES if config.path.suffix == ".json" else YAML_SUFFIXES
        if self.path.suffix not in suffixes:
            raise InputError(
                f"-o writes a promptfoo config here, so its name must end in {config.path.suffix}."
            )
        require_outputs([path], list(map(str, [config.path, *config.read_files])), [run])
        # YAML takes no tab between values, where JSON does.
        text = config.text.replace("\t", " ") if config.path.suffix == ".json" else config.text
        root = YAML(typ="safe", pure=True).compose(text)
        self._scalars = list(_scalars(root, set()))
        self._holder = _member(root, "prompts")
        self._node = _entry(self._holder, prompt.index)
        if not isinstance(self._node, ScalarNode):
            raise InputError("-o cannot replace a prompt that comes by $ref or <<. Write it under prompts.")
        self._moved = not self.path.parent.samefile(config.folder)
        naming = [
            file for file, text in config.read_files.items() if _RELATIVE.search(text) and file != prompt.file
        ]
        programs = "nunjucksFilters" in config or any(PROGRAM.match(node.value) for node in self._scalars)
        if self._moved and (naming or programs):
            raise InputError(
                f"{naming[0] if naming else 'A command or filter'} has paths from the config's folder, so a "
                f"copy elsewhere would not find them. Put -o in {config.folder.absolute()}."
            )

    def placed(self, text: str) -> Prompt:
        """The new prompt. It is in a file if the old one was, or if promptfoo would misread it inline."""
        old, kind = self._prompt, replace(self._prompt, text=text).kind
        if old.file is None and not looks_like_a_path(text):
            return replace(old, text=text)
        if old.file and kind == old.kind and self._fits(text, old.file.suffix):
            return replace(old, text=text)
        suffix = ".md" if kind == "text" else f".{kind}"  # these are read as they are
        return replace(old, text=text, file=Path(old.file or "prompt").with_suffix(suffix))

    def _fits(self, text: str, suffix: str) -> bool:
        if suffix == ".txt":
            return text == text.strip() and "---" not in map(str.strip, text.split("\n"))
        return suffix != ".jsonl" or "\n" not in text

    def files(self, new: Prompt) -> Together:
        """The config comes first, so it is the last to take an old file's place."""
        old, config, beside = self._prompt, self._config, dict[Path, str]()
        edits: dict[int, tuple[int, str]] = {}
        for node in self._scalars if self._moved else ():
            if (path := self._rebased(node.value)) != node.value:
                edits |= self._edit(node, _spelled(path, node))
        if new.text != old.text or (self._moved and old.file and _RELATIVE.search(config.read(old.file))):
            entries = [new.text]
            if new.file:
                for like, text in self._prompt_files(new, new.file):
                    beside[self._free_name(like, text, beside)] = text
                named = config.files(old.entry) if old.file else []
                paths = [path for each in named for path in (beside if each == old.file else [each])]
                entries = [FILE + self._from_copy(each) for each in paths or beside]
            edits |= self._edit(self._node, self._entries(entries))
        text = config.text
        for start, (end, piece) in sorted(edits.items(), reverse=True):
            text = text[:start] + piece + text[end:]
        return Together(Export(*each) for each in [(self.path, text), *beside.items()])

    def _prompt_files(self, new: Prompt, file: Path) -> list[tuple[Path, str]]:
        """The old file's other prompts stay, in files of their own if the new one cannot stand among them."""
        if (own := self._prompt.file) is None:
            return [(file, new.text)]
        whole, (start, end) = self._config.read(own), self._prompt.span
        if file == own:
            return [(own, whole[:start] + new.text + whole[end:])]
        before, after = (
            [(own, part)] if part.strip("- \t\n") else [] for part in (whole[:start], whole[end:])
        )
        return [*before, (file, new.text), *after]

    def _free_name(self, like: Path, text: str, taken: Collection[Path]) -> Path:
        """One that no other text has, and in a folder if a glob of the old config would take it."""
        first = self.path.with_name(f"{self.path.stem}.{like.name}")
        globs = (self._config.folder / each.removeprefix(FILE) for each in self._config.paths if "*" in each)
        if any(first.resolve().match(os.path.realpath(each)) for each in globs):
            first = self.path.with_suffix(".prompts") / like.name
            first.parent.mkdir(exist_ok=True)
        numbered = (first.with_stem(f"{first.stem}.{number}") for number in count(2))
        return next(path for path in chain([first], numbered) if path not in taken and _may_hold(path, text))

    def _from_copy(self, path: Any) -> str:
        return Path(os.path.relpath(os.path.realpath(path), self.path.parent.resolve())).as_posix()

    def _rebased(self, value: str) -> str:
        name = value.removeprefix(FILE)
        if (
            os.path.isabs(name)
            or name.startswith("{{")
            or (name == value and value not in self._config.paths)
        ):
            return value
        return value.removesuffix(name) + Path(self._from_copy(self._config.folder), name).as_posix()

    def _edit(self, node: Any, piece: str) -> dict[int, tuple[int, str]]:
        """A block's node runs on over the blank lines after it, which stay."""
        start, end = node.start_mark.index, node.end_mark.index
        start = _ANCHOR.match(self._config.text, start).end()  # type: ignore[union-attr]
        return {start: (start + len(self._config.text[start:end].rstrip()), piece)}

    def _entries(self, entries: list[str]) -> str:
        """A glob's files are listed one by one, each with any label that it had."""
        node, holder = self._node, self._holder
        if len(entries) == 1:
            return self._block(entries[0], node) or _spelled(entries[0], node)
        if holder is node:
            return f"[{', '.join(map(_quoted, entries))}]"
        margin = "\n" + " " * holder.start_mark.column
        item = holder.value[self._prompt.index]
        is_list = isinstance(holder, SequenceNode)
        first, last = (item, item) if is_list else item
        text = self._config.text
        before, after = (
            text[first.start_mark.index : node.start_mark.index],
            text[node.end_mark.index : last.end_mark.index],
        )
        gap = ", " if holder.flow_style else margin + ("- " if is_list else "")
        return (after.rstrip() + gap + before).join(_spelled(each, node) for each in entries)

    def _block(self, text: str, node: Any) -> str | None:
        """In the old prompt's indentation, if it was a block and the new one reads back the same."""
        head, _, body = self._config.text[node.start_mark.index : node.end_mark.index].partition("\n")
        if node.style not in ("|", ">") or not text.replace("\n", "").replace("\t", "").isprintable():
            return None
        margin = min(
            (len(line) - len(line.lstrip(" ")) for line in body.split("\n") if line.strip()), default=0
        )
        comment = re.search(r"\s+#.*|$", head)[0]  # type: ignore[index]
        block = f"|{'' if text.endswith(chr(10)) else '-'}{comment}\n{indent(text, ' ' * margin).rstrip()}"
        try:
            return block if loaded(f"- {block}\n", "") == [text] else None
        except InputError:
            return None


def _may_hold(path: Path, text: str) -> bool:
    return not os.path.lexists(path) or (path.is_file() and path.read_bytes() == text.encode())


def _quoted(text: str) -> str:
    """Valid in both JSON and YAML."""
    spelled = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() or ord(c) > 0xFFFF else f"\\u{ord(c):04x}" for c in spelled)


def _spelled(text: str, node: Any) -> str:
    if node.style == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return text if not node.style and re.fullmatch(r"(?:file://|\.+/)[\w./*-]+", text) else _quoted(text)


def _member(node: Any, *keys: str) -> Any:
    members = {key.value: value for key, value in node.value if isinstance(key, ScalarNode)}
    return next((members[key] for key in keys if key in members), None)


def _entry(prompts: Any, index: int) -> Any:
    """The node that is a prompt or names its file: a map's key, a list's item, or that item's raw or id."""
    if isinstance(prompts, MappingNode):
        return None if _member(prompts, "$ref", "<<") else prompts.value[index][0]
    item = prompts.value[index] if isinstance(prompts, SequenceNode) else prompts
    return _member(item, "raw", "id") if isinstance(item, MappingNode) else item


def _scalars(node: Any, seen: set[int]) -> Iterator[Any]:
    """Each once, though an alias repeats it."""
    children = [each for pair in node.value for each in pair] if isinstance(node, MappingNode) else node.value
    for child in children:
        if id(child) not in seen:
            seen.add(id(child))
            yield from [child] if isinstance(child, ScalarNode) else _scalars(child, seen)
