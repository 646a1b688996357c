"""From a config's prompt and tests to the prompt, rows and options of a command on a data set."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tersest.errors import InputError
from tersest.integrations.promptfoo.assertions import Assertion, Assertions
from tersest.integrations.promptfoo.cases import Case
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.nunjucks import ENVIRONMENT, printed, stringified
from tersest.integrations.promptfoo.prompts import Prompt
from tersest.prompts.conversation import PLACEHOLDER
from tersest.tasks import templates
from tersest.tasks.pairs import Pair
from tersest.tasks.placement import placeholders
from tersest.tasks.prompt_file import Turn, parse

ANSWER_COLUMN = "__expected"
_MATCHES = {"equals": "exact", "starts-with": "prefix", "contains": "contains"}
_TELLING = ("equals", "levenshtein", "starts-with", "contains", "icontains")
_BARE = re.compile(r"\{\{\s*\w+\s*\}\}")
_RESERVED = ("answer", "query")
"""Columns of these names are filled only as the query."""


class Table:
    """The variable that differs most from test to test is the query, and the others are further columns."""

    def __init__(self, prompt: Prompt, groups: dict[str, list[Case]], gaps: Gaps) -> None:
        self._prompt, self._gaps = prompt, gaps
        file = parse(prompt.text)
        self._turns = file.turns
        words = "\n".join(turn.content for turn in file.turns)
        tags = "\n".join(
            tag for tag in map(re.Match.group, templates.TAG.finditer(words)) if tag[:2] in ("{{", "{%")
        )
        self._names = [
            name for name in placeholders(prompt.text) if name in re.findall(r"\w+", tags.casefold())
        ]
        self._structured = set(re.findall(r"\w+", _BARE.sub("", tags).casefold()))
        self._required = {name for turn in file.turns for name, _ in templates.required(turn.content)}
        if "_conversation" in self._names:
            raise InputError(
                "The prompt reads _conversation, which is not supported: each test stands alone here."
            )
        self.query = self._query_variable(groups["data"])
        self.groups = {name: list(filter(self._usable, cases)) for name, cases in groups.items()}
        self._cases = [case for cases in self.groups.values() for case in cases]
        self.spelled_query = next(
            (name for case in self._cases for name in case.variables if name.casefold() == self.query),
            self.query,
        )
        self._answers: dict[tuple[str, str], Assertion] = {}

    def options(self, cap: int) -> dict[str, Any]:
        """The rows of each group, and how they are placed and graded."""
        match = _match([case.test for case in self._cases], cap)
        options: dict[str, Any] = {
            name: [self._values(case) | {ANSWER_COLUMN: self._answer(case, bool(match))} for case in cases]
            for name, cases in self.groups.items()
        }
        options |= {"match": match} if match else {"function": Assertions(self._answers)}
        if (frame := self.around(PLACEHOLDER)) != PLACEHOLDER:
            options["messages"] = [{"role": "user", "content": frame}]
        return options | {"query_column": self.query, "answer_column": ANSWER_COLUMN, "keep_whitespace": True}

    def is_reply(self, pair: Pair) -> bool:
        """False if the row's answer was made up only to name its test."""
        test = self._answers.get((pair.query, pair.answer or ""))
        return test is None or _example(test.value) == pair.answer

    def around(self, text: str) -> str:
        """With the whitespace around the config's prose, which promptfoo sends and a prompt file loses."""
        own = self._prompt.text
        if parse(own).kind != "text":
            return text
        return own[: len(own) - len(own.lstrip())] + text + own[len(own.rstrip()) :]

    def compare(self, prompt: Prompt, graded: Sequence[Turn], what: str) -> None:
        """Name the tests for which promptfoo would not send `prompt` as the turns that are graded."""
        for case in self._cases:
            values = self._values(case)
            values = {"query": values[self.query]} | values
            try:
                sent = [(role or "user", content) for role, content in prompt.sent(case.variables)]
                same = sent == [(role or "user", templates.fill(content, values)) for role, content in graded]
            except InputError:
                same = False
            if not same:
                self._gaps.note(
                    f"promptfoo's Nunjucks does not render {what} as Jinja does here, so its verdicts may "
                    "differ. "
                    "See the first row. Plain {{ name }} tags are safe.",
                    case.place,
                )

    def _values(self, case: Case) -> dict[str, Any]:
        """Those that the prompt only prints are given as JavaScript prints them."""
        own = {name.casefold(): value for name, value in case.variables.items()}
        return {
            name: own.get(name) if name in self._structured else printed(own.get(name))
            for name in self._names
            if name in own or name in self._required
        }

    def _query_variable(self, cases: list[Case]) -> str:
        rows = list(map(self._values, cases))

        def merit(name: str) -> tuple[Any, ...]:
            texts = [row[name] for row in rows if _is_text(row.get(name))]
            rank = [name == each and bool(texts) for each in _RESERVED]
            return *rank, len(texts), len(set(texts)), sum(map(len, texts))

        query = max(self._names, key=merit, default=None)
        if query is None or not any(_is_text(row.get(query)) for row in rows):
            raise InputError("The prompt needs a {{ variable }} that the tests fill with text.")
        return query

    def _usable(self, case: Case) -> bool:
        values = self._values(case)
        if ENVIRONMENT.search(stringified(values)):
            self._gaps.left_out("a variable from the environment", case.place)
        elif not _is_text(values.get(self.query)):
            self._gaps.left_out(f"an empty {{{{ {self.query} }}}}", case.place)
        else:
            return True
        return False

    def _answer(self, case: Case, matched: bool) -> str:
        """A reply that is likely to pass, for worked examples. With the query, it also names the test."""
        query, answer = self._values(case)[self.query], _example(case.test.value)
        if matched:
            return answer
        answer, number = answer or f"({case.place.partition(' of ')[0]})", 1
        name = answer
        while self._answers.setdefault((query, name), case.test) != case.test:
            name = f"{answer} ({(number := number + 1)})"
        return name


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _example(assertions: Iterable[Assertion]) -> str:
    wanted = {each.kind: each.value for each in assertions if not each.inverse and each.value}
    texts = [wanted[kind] for kind in _TELLING if kind in wanted]
    texts += [
        " ".join(value[:1] if "any" in kind else value)
        for kind, value in wanted.items()
        if kind.endswith(("-any", "-all"))
    ]
    return next(
        filter(_is_text, (text if isinstance(text, str) else stringified(text) for text in texts)), ""
    )


def _match(tests: list[Assertion], cap: int) -> str | None:
    """The built-in match that every test is, if any. It leaves a reply as soon as it has a verdict."""
    for kind, match in _MATCHES.items():
        if all(_is_only(test, kind, cap) for test in tests):
            return match
    return None


def _is_only(test: Assertion, kind: str, cap: int) -> bool:
    value = test.value[0].value
    # An exact match needs room for a stop token, and promptfoo does not.
    fits = _is_text(value) and (kind != "equals" or len(value.encode(errors="replace")) < cap)
    return fits and test == Assertion("assert-set", (Assertion(kind, value),))
