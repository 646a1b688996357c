"""Hashes of code that is the user's or a model's own. They hold no path, so a moved folder keeps them."""

import ast
import copyreg
import dis
import hashlib
import inspect
import os
import re
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_INSTALLED = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
]
_LIBRARIES = ("accelerate", "bitsandbytes", "kernels", "peft", "tersest", "torch", "torchao", "transformers")
"""Wherever they are installed."""
_SYSTEM_PROGRAMS = (*os.defpath.split(os.pathsep), os.path.dirname(sys.executable))
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".rb", ".pl", ".awk")
_LONGEST_SCRIPT = 2**20
_LARGEST_FOLDER = 1000
_WORD = re.compile(r"""[^\s;|&<>()"'`=,@]+""")
_REDIRECTION = re.compile(r""">\s*["']?[^\s;|&]+""")


def digest(*values: Any) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).digest())
    return hashed.hexdigest()[:16]


def of_command(words: Sequence[str]) -> dict[str, str | None]:
    """By name, each file that a command names: as a word, in an option, or in a line for a shell.

    A folder stands for its scripts, or is None if it is too large to look through.
    """
    inner = [each for word in words for each in _WORD.findall(_REDIRECTION.sub("", word))]
    paths = {word: word for word in (*words, *inner) if not word.startswith(("/dev/", "/proc/"))}
    paths[words[0]] = shutil.which(words[0]) or words[0]
    found: dict[str, str | None] = {}
    for word, path in paths.items():
        if os.path.isfile(path) and not _is_system_program(path):
            found[word] = _of_file(Path(path))
        elif os.path.isdir(path):
            inside = list(islice(Path(path).rglob("*"), _LARGEST_FOLDER + 1))
            scripts = (each for each in sorted(inside) if each.suffix in _SCRIPTS and each.is_file())
            large = len(inside) > _LARGEST_FOLDER
            found |= {word: None} if large else {str(each): _of_file(each) for each in scripts}
    modules = (name for flag, name in pairwise(inner) if flag == "-m")
    return found | {
        name: code for name in modules if (code := _of_module([name, f"{name}.__main__"], [os.curdir]))
    }


def of_named_function(name: str) -> str:
    """MODULE:NAME, which is not imported here. The function itself has the same hash."""
    module, _, function = name.rpartition(":")
    if module.endswith(".py"):
        return digest(function, _of_file(Path(module)))
    return digest(function, _of_module([module], [os.curdir, *sys.path]))


def of_importable(code: Any) -> str | None:
    """For a function or class that another process would import. None for any other object."""
    module, name = sys.modules.get(getattr(code, "__module__", "")), getattr(code, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if not (module and file) or module.__name__ == "__main__" or getattr(module, name, None) is not code:
        return None
    return digest(name, _of_file(Path(file)))


def of_object(code: Any, known: Iterable[tuple[str, Any]] = ()) -> str:
    """A lambda, closure or instance: its bytecode, and the values and code that it refers to.

    The `known` objects are hashed elsewhere, so here each stands for its name.
    """
    return digest(_described(code, {id(value): (value, name) for name, value in known}))


def is_library(code: Any) -> bool:
    name = code.__name__ if isinstance(code, ModuleType) else code.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None)
    if name.partition(".")[0] in (*_LIBRARIES, *sys.stdlib_module_names):
        return True
    return file is not None and name != "__main__" and _is_installed(Path(file))


def _described(value: Any, seen: dict[int, tuple[Any, str]]) -> Any:
    if isinstance(value, str | bytes | int | float | complex | None):
        return value
    if id(value) not in seen:
        seen[id(value)] = value, "itself"  # the value is kept, so that no other takes its id
        seen[id(value)] = value, _named(value) or _by_parts(value, seen)
    return seen[id(value)][1]


def _named(value: Any) -> str | None:
    if not isinstance(value, ModuleType | FunctionType | type):
        return None
    if is_library(value):
        return None if isinstance(value, FunctionType) and value.__closure__ else value.__name__
    if isinstance(value, ModuleType):
        return _of_file(Path(getattr(value, "__file__", None) or value.__name__))
    return of_importable(value)


def _by_parts(value: Any, seen: dict[int, tuple[Any, str]]) -> str:
    if isinstance(value, set | frozenset):  # each process has its own order
        return digest(sorted(ascii(_described(item, seen)) for item in value))
    return digest([_described(part, seen) for part in _parts(value)])


def _parts(value: Any) -> Sequence[Any]:
    if type(value) in (list, tuple, dict):
        return list(value.items()) if isinstance(value, dict) else value
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, FunctionType):
        code, cells = value.__code__, []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                cells.append(cell.cell_contents)
        used = [] if is_library(value) else [value.__globals__.get(name) for name in _names(code)]
        return code, value.__defaults__, value.__kwdefaults__, cells, used
    if isinstance(value, type):
        own = {name: v for name, v in vars(value).items() if name[:2] != "__" or inspect.isfunction(v)}
        return value.__bases__, own
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    with suppress(Exception):  # what cannot be pickled, such as a lock, is known by its kind
        if inner := getattr(value, "__wrapped__", None) or getattr(value, "fget", None):
            return [inner]
        if type(value).__module__.startswith("torch") and hasattr(value, "untyped_storage"):
            return [value.detach().cpu().double().numpy().tobytes()]  # its pickle holds its address
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    return [type(value).__name__]


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [*own, *inner]


def _of_module(names: Sequence[str], roots: Sequence[str]) -> str | None:
    for root in map(Path, roots):
        if files := [file for name in names for file in _module_files(root, name)]:
            return _of_file(files[0]) if len(files) == 1 else digest(*map(_of_file, files))
    return None


def _module_files(root: Path, name: str) -> list[Path]:
    path = root.joinpath(*name.split("."))
    return list(filter(os.path.isfile, [Path(f"{path}.py"), path / "__init__.py"]))


def _of_file(first: Path) -> str:
    """With the modules that it imports and the scripts that it names, unless they are installed."""
    hashes: dict[Path, bytes] = {}
    waiting, home = [first], first.resolve().parent
    while waiting:
        if (path := waiting.pop().resolve()) in hashes:
            continue
        hashes[path] = b""
        with suppress(OSError), path.open("rb") as file:
            hashes[path] = hashlib.file_digest(file, "sha256").digest()
            file.seek(0)
            source = file.read(_LONGEST_SCRIPT)
            if path.suffix in _SCRIPTS or source.startswith(b"#!"):
                waiting += [each for each in _used_by(path, source, home) if not _is_installed(each)]
    return digest(*hashes.values())


def _used_by(path: Path, source: bytes, home: Path) -> Iterator[Path]:
    if path.suffix != ".py" and not re.match(rb"#!.*python", source):
        for word in _WORD.findall(_REDIRECTION.sub("", source.decode(errors="replace"))):
            if word.endswith(_SCRIPTS):
                yield from filter(os.path.isfile, [Path(word), path.parent / Path(word).name])
        return
    top = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names, roots = [alias.name for alias in node.names], [home, top]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
                roots = list(path.parents[node.level - 1 : node.level]) if node.level else [home, top]
            else:
                continue
            for parts in (name.split(".") for name in names):
                packages = [
                    ".".join(parts[:end]) for end in range(1, len(parts) + 1) if parts[0] not in _LIBRARIES
                ]
                yield from (file for root in roots for each in packages for file in _module_files(root, each))


def _is_installed(path: Path) -> bool:
    return any(map(path.resolve().is_relative_to, _INSTALLED))


def _is_system_program(path: str) -> bool:
    """Such as a shell or an interpreter, which an upgrade replaces."""
    with suppress(OSError), open(path, "rb") as file:
        return os.path.dirname(path) in _SYSTEM_PROGRAMS and file.read(2) != b"#!"
    return False
