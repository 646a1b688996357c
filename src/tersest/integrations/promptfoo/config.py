"""A promptfoo config, and the files that it names. No code runs, and nothing is fetched."""

import datetime
import glob
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from tersest.errors import InputError
from tersest.files import MAX_FILE_BYTES, FilePath, parse_json, read_text

FILE = "file://"
YAML_SUFFIXES = (".yaml", ".yml")
DATA_SUFFIXES = (*YAML_SUFFIXES, ".json")
CODE = re.compile(r"(?:exec|package):.*|.*\.(?:[cm]?[jt]s|py|rb|go|sh|bash|exe|bat|cmd|ps1|pl)(?::[\w.]+)?")
PROGRAM = re.compile(r"(?:exec|python|golang|ruby):")
_MOST_VALUES = 2_000_000
_MOST_CHARACTERS = 200_000_000
_CHARACTERS_A_VALUE = 32
_UNTIL_QUOTED = re.compile(r"""(?:'\W'|'\\t'|[^"'])*""")
"""A lone mark in quotes is no key, so it may be shown."""
_BESIDE_PROMPTS = ("providers", "targets", "tests")


class Unsupported(InputError):
    """Its message is the name of a feature."""


def is_config(path: Any) -> bool:
    """By its usual name, or by its keys. A prompt file or a table has neither."""
    if not isinstance(path, str | os.PathLike) or not os.path.isfile(path):
        return False
    file = Path(path)
    if file.stem == "promptfooconfig":
        return True
    if file.suffix not in DATA_SUFFIXES or file.stat().st_size > MAX_FILE_BYTES:
        return False
    text = read_text(file)
    keys: Any = re.findall(r"""^["']?(\w+)["']?:""", text, re.MULTILINE)
    if file.suffix == ".json" and text.lstrip().startswith("{") and '"prompts"' in text:
        try:
            keys = parse_json(text, file)
        except InputError:
            return False
    return "prompts" in keys and any(key in keys for key in _BESIDE_PROMPTS)


class _Constructor(SafeConstructor):
    """To promptfoo, 1_000 is a text."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        is_number = str(node.tag).endswith((":int", ":float"))
        return node.value if is_number and "_" in node.value else super().construct_object(node, deep)


def loaded(text: str, origin: FilePath) -> Any:
    """YAML or JSON. A fault gives its line but none of its text, which may hold a key."""
    if os.fspath(origin).endswith(".json"):
        return parse_json(text, origin)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "a value cannot be read"
        cause = _UNTIL_QUOTED.findall(problem)[0]
        cause = cause.removesuffix(", but got ").removesuffix(", but found ").strip()
        raise InputError(
            f"{origin} is not YAML{f' at line {mark.line + 1}' if mark else ''}: {cause}."
        ) from None


class Config:
    def __init__(self, path: FilePath) -> None:
        self.path, self.folder = Path(path), Path(path).parent
        if self.path.suffix not in DATA_SUFFIXES:
            raise InputError(
                f"{path} is not YAML or JSON. A config in JavaScript is code, which is never run."
            )
        self.text = read_text(path)
        self._root = loaded(self.text, path)
        if not isinstance(self._root, dict):
            raise InputError(f"{path} is not a promptfoo config, which has prompts and tests.")
        self.read_files: dict[Path, str] = {}
        self.paths: set[str] = set()
        """The strings that were taken as paths."""
        self._characters = 0

    def counted(self, text: str) -> str:
        """A text that was made for one test. A small config can make many tests, each with long texts."""
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            raise InputError(f"the tests expand past the limit of {_MOST_CHARACTERS:,} characters")
        return text

    def __contains__(self, key: str) -> bool:
        return bool(self._root.get(key))

    def as_written(self, key: str) -> Any:
        return self._root.get(key)

    def get(self, key: str) -> Any:
        return plain(self._root.get(key), self._root, self.path)

    def files(self, reference: str, folder: Path | None = None) -> list[Path]:
        """Those that a path or a glob names."""
        name, folder = reference.removeprefix(FILE), folder or self.folder
        if "://" in name:
            raise Unsupported(f"a source at {name.partition('://')[0]:.20}://")
        if not name.startswith("package:"):
            self.paths.add(reference)
        if CODE.fullmatch(name):
            raise Unsupported("a script")
        if not (
            found := [name]
            if (folder / name).is_file()
            else sorted(glob.glob(name, root_dir=folder, recursive=True))
        ):
            raise InputError(f"{self.path} names {name!r:.200}, but there is no such file in {folder}.")
        return [folder / each for each in found]

    def read(self, path: Path) -> str:
        if path not in self.read_files:
            self.read_files[path] = read_text(path)
        return self.read_files[path]

    def value(self, path: Path) -> Any:
        """A file's data, or for any other kind of file its text."""
        if path.suffix not in DATA_SUFFIXES:
            return self.read(path)
        return plain(root := loaded(self.read(path), path), root, path)

    def inlined(self, value: Any) -> Any:
        """With the contents of each file:// in its place. Variables and scripts are left as they are."""
        if isinstance(value, list):
            return list(map(self.inlined, value))
        if isinstance(value, dict):
            return {
                key: item if key in ("vars", "provider") else self.inlined(item)
                for key, item in value.items()
            }
        if not isinstance(value, str) or not value.startswith(FILE) or CODE.fullmatch(value):
            return value
        values = list(map(self.value, self.files(value)))
        return values[0] if len(values) == 1 else values


def plain(value: Any, root: Any, origin: FilePath) -> Any:
    """JSON's kinds of value and dates, with each $ref replaced by the part of `root` that it names."""
    size = 0

    def each(value: Any) -> Any:
        nonlocal size
        size += 1 + (len(value) // _CHARACTERS_A_VALUE if isinstance(value, str) else 0)
        if size > _MOST_VALUES:
            raise InputError(f"{origin} expands to more than the limit of {_MOST_VALUES:,} values.")
        if isinstance(value, list):
            return list(map(each, value))
        if not isinstance(value, dict):
            return value if isinstance(value, str | int | float | datetime.date | None) else str(value)
        own = {str(key): each(item) for key, item in value.items()}
        if not isinstance(own.get("$ref"), str):
            return own
        target = each(_pointed_to(own.pop("$ref"), root, origin))
        return target | own if isinstance(target, dict) else target

    try:
        return each(value)
    except RecursionError:
        raise InputError(f"{origin} is nested too deeply, or refers to itself.") from None


def _pointed_to(pointer: str, root: Any, origin: FilePath) -> Any:
    if not pointer.startswith("#"):
        raise InputError(f"{origin} has a $ref to another file, which is not supported. Use file:// there.")
    try:
        for part in unquote(pointer).split("/")[1:]:
            root = root[int(part) if isinstance(root, list) else part.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        raise InputError(f"{origin} has the $ref {pointer!r:.100}, which names nothing in it.") from None
    return root
