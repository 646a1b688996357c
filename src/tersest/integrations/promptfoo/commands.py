"""`shrink`, `fit` and `certify` on a promptfoo config."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from tersest.api.certify import certify as certify_prompt
from tersest.api.fit import fit_showing
from tersest.api.shrink import shrink as shrink_prompt
from tersest.errors import InputError, Interrupted, ServerError
from tersest.files import FilePath
from tersest.integrations.promptfoo.cases import Case, Cases
from tersest.integrations.promptfoo.config import Config
from tersest.integrations.promptfoo.gaps import Gaps
from tersest.integrations.promptfoo.prompts import chosen, read_prompts
from tersest.integrations.promptfoo.providers import Providers
from tersest.integrations.promptfoo.rows import Table
from tersest.integrations.promptfoo.writing import Copy
from tersest.options.base import flag_name
from tersest.results.tasks import CertifyResult, FitResult, ShrinkResult
from tersest.session.spaces import DEFAULT_MAX_OUTPUT
from tersest.tasks.placement import INSTRUCTING, QUERY
from tersest.tasks.prompt_file import Turn, conversation_text, parse
from tersest.tasks.templates import names

_Result = TypeVar("_Result", bound=ShrinkResult | FitResult | CertifyResult)
_MORE_TESTS = ("test", "must_pass", "seen")
_FROM_THE_CONFIG = (
    *(
        "query_column",
        "answer_column",
        "format",
        "objective",
        "alpha",
        "choices",
        "generated",
        "match",
        "within",
    ),
    *("regex", "json_schema", "function", "command", "judge", "keep_whitespace"),
    *("role", "system", "system_file", "messages", "given", "prompt", "prompt_file"),
)


def shrink(config: FilePath, *, pick: int | str | None = None, **options: Any) -> ShrinkResult:
    """A shorter form of a config's prompt that passes as many of its tests. `output` gets a new config.

    `pick` chooses among several prompts, by label or by number from 1. The rest are `tersest.shrink`'s.
    """
    suite = Suite(config, pick, options)
    return suite.run(lambda: shrink_prompt(suite.prompt.text, **suite.options))


def fit(config: FilePath, *, pick: int | str | None = None, **options: Any) -> FitResult:
    """A short prompt for a config's tests, starting from its own. The arguments are as for `shrink`."""
    suite = Suite(config, pick, options)
    rows, text = suite.options.pop("data"), suite.prompt.text
    if parse(text).turns[0].role in INSTRUCTING:
        suite.options["role"] = "system"
    return suite.run(lambda: fit_showing(rows, suite.table.is_reply, prompt=text, **suite.options))


def certify(config: FilePath, *, pick: int | str | None = None, **options: Any) -> CertifyResult:
    """Bound the share of new tests, like a config's own, that its prompt passes."""
    if options.get("output") is not None:
        raise InputError("There is no option 'output', since certify changes no prompt.")
    suite = Suite(config, pick, options)
    return suite.run(lambda: certify_prompt(suite.prompt.text, **suite.options))


class Suite:
    """One prompt of a config with its tests, as the arguments of a command."""

    def __init__(self, path: FilePath, pick: int | str | None, options: dict[str, Any]) -> None:
        if given := [name for name in _FROM_THE_CONFIG if options.get(name) not in (None, False)]:
            raise InputError(
                f"{flag_name(given[0])} does not apply to a promptfoo config, which has its own prompt "
                "and assertions."
            )
        self.config, self._gaps = Config(path), Gaps()
        self.prompt = chosen(read_prompts(self.config), pick, self.config)
        self._providers = Providers(self.config, self.prompt)
        cases, data = Cases(self.config, self.prompt, self._gaps), options.get("data")
        self._source = str(path if data is None or isinstance(data, list) else data)
        groups = {"data": cases.own() if data is None else cases.others(data)}
        groups |= {name: cases.others(options[name]) for name in _MORE_TESTS if options.get(name) is not None}
        self._require_tests(groups)
        self.table = Table(self.prompt, groups, self._gaps)
        self._require_tests(self.table.groups)
        self.table.compare(self.prompt, parse(self.prompt.text).turns, "this prompt")
        output, cap = options.get("output"), options.get("max_output")
        cap = cap if isinstance(cap, int) else self._providers.cap or DEFAULT_MAX_OUTPUT
        if output and data is not None:  # so that the files of the config's own tests are known
            Cases(self.config, self.prompt, Gaps()).own()
        self._copy = output and Copy(self.config, self.prompt, output, options.get("run"))
        own = {name: value for name, value in options.items() if name not in ("output", *_FROM_THE_CONFIG)}
        self.options = own | self.table.options(cap)
        if own.get("max_output") is None:
            self.options["max_output"] = cap

    def _require_tests(self, groups: dict[str, list[Case]]) -> None:
        for name in (name for name, cases in groups.items() if not cases):
            where = self._source if name == "data" else flag_name(name)
            raise InputError(
                " ".join([f"{where} has no test that can be graded for this prompt.", *self._gaps])
            )

    def run(self, command: Callable[[], _Result]) -> _Result:
        try:
            return self._finished(command())
        except (Interrupted, ServerError) as stop:
            if stop.result is not None:
                self._finished(stop.result, writing=isinstance(stop, Interrupted))
            raise
        except InputError as error:
            error.args = (self._in_its_words(str(error)),)
            raise

    def _finished(self, result: _Result, writing: bool = True) -> _Result:
        space = result.space
        assert result.data and space
        result.data.source = self._source
        result.data.held_out_places = [
            self._in_its_words(place, "test") for place in result.data.held_out_places
        ]
        if writing and self._copy and not isinstance(result, CertifyResult) and result.prompt is not None:
            self._write(result, self._copy)
        own = [*self._gaps, *self._providers.notices(space.model, space.max_output)]
        result.notices = [*own, *map(self._in_its_words, filter(_is_news, result.notices))]
        return result

    def _write(self, result: ShrinkResult | FitResult, copy: Copy) -> None:
        prompt = result.prompt or ""
        graded = [Turn(turn.role, turn.content) for turn in result.messages or ()]
        if prompt.strip() == self.prompt.text.strip():
            new = self.prompt
        elif isinstance(result, ShrinkResult):
            new = copy.placed(self.table.around(prompt))
        else:
            new = copy.placed(self._template(graded or [Turn("user", _with_query(prompt, self.table.query))]))
        if graded and new is not self.prompt:
            self.table.compare(new, graded, "the new prompt")
        self._gaps.note(f"Written: {', '.join(map(str, copy.write(new)))}.")

    def _template(self, turns: list[Turn]) -> str:
        """With the query's variable where the query goes."""
        tag = f"{{{{ {self.table.spelled_query} }}}}"
        turns = [Turn(role, _PLACE.sub(lambda _: tag, content)) for role, content in turns]
        if [role for role, _ in turns] == ["user"] and parse(self.prompt.text).kind == "text":
            return turns[0].content
        as_yaml = self.prompt.by_turn and parse(self.prompt.text).kind == "yaml"
        return conversation_text(turns, "yaml" if as_yaml else "json")

    def _in_its_words(self, text: str, group: str = "data") -> str:
        """The rows went in as a list, whose items are the config's tests."""
        groups = self.table.groups
        cases = groups.get(group, groups["data"]) if group != "data" or len(groups) == 1 else []

        def place(item: re.Match[str]) -> str:
            return cases[int(item[1]) - 1].place if int(item[1]) <= len(cases) else item[0]

        return re.sub(r"item (\d+) of the input", place, text)


_PLACE = re.compile(rf"(?<!\{{){re.escape(QUERY)}")


def _with_query(prompt: str, variable: str) -> str:
    """For a base model, which has no turns."""
    return prompt if {"query", variable} & set(names(prompt)) else "\n".join(filter(None, [prompt, QUERY]))


def _is_news(notice: str) -> bool:
    """Which variable is called the query makes no difference to a template."""
    return not notice.startswith(("The query goes in place of", "The prompt puts the query in the system"))
