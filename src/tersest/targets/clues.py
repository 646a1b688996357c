"""What a check is after, guessed from the words of its source. The guesses only seed the heuristics."""

import builtins
import keyword
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence

SCRIPTS = (".py", ".sh", ".js")
_SOURCE_BYTES = 20_000
_WORDS = 4
_PLUMBING = {
    *keyword.kwlist,
    *dir(builtins),
    *sys.stdlib_module_names,
    *("check", "code", "main", "output", "python", "test", "text", "the", "utf"),
}
_DESCRIPTION = re.compile(r'(?:"""|#(?!!)|//)\s*([A-Za-z][^"\n]{8,200})')
_QUOTED = re.compile(r"""(["'])([^"'\n]{2,80})\1""")
_CALLED = re.compile(r"(?<![\w.])([A-Za-z]\w+)\(")
_WORD = re.compile(r"(?<![\\\w])[A-Za-z]\w{2,}")


def command_clues(words: Sequence[str]) -> list[str]:
    sources = []
    for word in words[1:] if os.path.basename(words[0]) == words[0] or len(words) > 1 else words:
        if os.path.isfile(word) and os.access(word, os.R_OK):
            if word.endswith(SCRIPTS):  # any other file could hold keys
                with open(word, errors="replace") as script:
                    sources.append(script.read(_SOURCE_BYTES))
        elif not word.startswith("-"):
            sources.append(word if " " in word else repr(word))
    return source_clues("\n".join(sources), python="python" in words[0] or words[0].endswith(".py"))


def source_clues(source: str, python: bool) -> list[str]:
    """Its first comment, and the words that it quotes or calls."""
    body = re.sub(r'""".*?"""', "", source, flags=re.DOTALL)
    found = [word for _, quoted in _QUOTED.findall(body) for word in _WORD.findall(quoted)]
    found += [name for name in _CALLED.findall(body) if f"def {name}(" not in body]
    words = [word for word, _ in Counter(found).most_common() if word.lower() not in _PLUMBING][:_WORDS]
    clues = _DESCRIPTION.findall(source)[:1]
    if python and re.search(r"\b(exec|compile|runpy)\b", body):  # the output is to be run as code
        forms = ("Python function {}", "Write a Python function called {}", "def {}(")
        return clues + [form.format(word) for word in words[:2] for form in forms]
    return clues + words
