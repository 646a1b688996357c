"""From options to the grader of a task's rows, and its rule in words."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tersest.errors import InputError
from tersest.models.base import Remote
from tersest.models.embedding import Embedder
from tersest.options.targets import DEFAULT_EMBEDDER
from tersest.options.tasks import DiagnoseOptions, Objective, PromptSearchOptions, TaskOptions
from tersest.prompts.space import PromptSpace
from tersest.results.tasks import Grading
from tersest.session.serving import require_scores
from tersest.session.spaces import open_trace, output_cap
from tersest.targets.any_of import any_of
from tersest.targets.base import Target
from tersest.targets.checked import Checked
from tersest.targets.near import EditDistance, Semantic
from tersest.targets.reader import Reader
from tersest.targets.text import TEXT_TARGETS
from tersest.tasks.graders.base import Grader
from tersest.tasks.graders.conclusions import FinalAnswer, ToolCalls
from tersest.tasks.graders.forced import Choices, Likelihood
from tersest.tasks.graders.generated import open_generated
from tersest.tasks.graders.greedy import Greedy, Guided
from tersest.tasks.graders.matching import MATCHES, Opens
from tersest.tasks.graders.unscored import Names, Openings, told_apart_at_once
from tersest.tasks.pairs import Pair

_REMEMBERED_READERS = 4096
_NAMING_TOKENS = 32
_WORKING_TOKENS = 512
"""The least that a reply may take to work its way to an answer, or to call a tool."""


def open_grader(
    space: PromptSpace, options: TaskOptions, check: Target | None, pairs: Sequence[Pair] = ()
) -> tuple[Grader, Grading]:
    """`pairs` tell whether rows have their own choices, several right answers, or worked ones."""
    own, several = any(pair.choices for pair in pairs), any(pair.also for pair in pairs)
    if options.choices or own:
        grader, grading = _by_labels(space, options, own, several)
        grading.rule += ", among the row's own choices" * own
    else:
        grader, grading = _by_answers(space, options, check, pairs)
    grading.rule += "; any listed answer will do" * several
    return grader, grading


def _by_labels(space: PromptSpace, options: TaskOptions, own: bool, several: bool) -> tuple[Grader, Grading]:
    if isinstance(options, DiagnoseOptions) and options.samples:
        raise InputError(
            "--samples grades sampled outputs, so it needs exact answers or a check. Add --match."
        )
    if options.generated:
        return open_generated(space, options)
    if not space.model.offers.scores:
        return _unscored_choices(space, options, own, several)
    grading = Grading(objective="choices", rule="the answer is the likeliest label", choices=options.choices)
    return Choices(space, options.choices or ()), grading


def _by_loss(space: PromptSpace, name: Objective, alpha: float | None) -> tuple[Grader, Grading]:
    require_scores(space, f"--objective {name}")
    rule = f"its {name} is at most {alpha:g}" if alpha else "greedy decoding gives the answer's own tokens"

    @lru_cache(_REMEMBERED_READERS)
    def reader(pair: Pair) -> Reader:
        cap = max(len(answer.encode()) for answer in pair.answers) + _NAMING_TOKENS
        return Reader(any_of(map(Opens, pair.answers)), space.vocabulary, space.model.info, cap)

    ending = None
    if space.frame.messages is None and not alpha:  # a chat model's answer is scored with its stop token
        ending, rule = Greedy(space, reader), f"{rule}, up to the end of a word or number"
    return Likelihood(space, name == "nnll", alpha, ending), Grading(objective=name, rule=rule, alpha=alpha)


def _by_answers(
    space: PromptSpace, options: TaskOptions, check: Target | None, pairs: Sequence[Pair]
) -> tuple[Grader, Grading]:
    if options.objective in ("nll", "nnll"):
        return _by_loss(space, options.objective, options.alpha)
    semantic = check is None and options.nearness is not None and options.nearness[0] == "semantic"
    embedder = (
        Embedder(options.embedder or DEFAULT_EMBEDDER, options, space.model.meter) if semantic else None
    )
    target, rule = _targets(space, options, check, embedder, pairs)
    trace = open_trace(space.frame, options)

    @lru_cache(_REMEMBERED_READERS)
    def reader(pair: Pair) -> Reader:
        answers = pair.answers or [""]
        cap = max(output_cap(options, text) for text in (*answers, pair.solution))
        if (pair.solution or pair.calls) and not options.max_output:
            cap = max(cap, _WORKING_TOKENS)
        either = any_of(target(pair, answer) for answer in answers)
        return Reader(either, space.vocabulary, space.model.info, cap, trace)

    worked, calls = any(pair.solution for pair in pairs), any(pair.calls for pair in pairs)
    if not (check or options.within or options.match):
        if worked and all(pair.solution for pair in pairs):
            rule = "the greedy output's final answer is the solution's"
        elif worked:
            rule += "; against a worked solution, only the final answers are compared"
        if calls:
            rule += "; a tool's call is right if its name and arguments are"
    guided = space.model.offers.prompt_logprobs and not (
        check or trace or options.within or options.match == "contains" or worked
    )
    grading = Grading(objective="check" if check else "exact", rule=rule)
    if embedder:
        grading.embedder = {"weights": embedder.weights, **embedder.identity}
    return (Guided if guided else Greedy)(space, reader), grading


def _unscored_choices(
    space: PromptSpace, options: TaskOptions, own: bool, several: bool
) -> tuple[Grader, Grading]:
    model, labels, trace = space.model, options.choices or (), open_trace(space.frame, options)
    if isinstance(options, PromptSearchOptions) and options.level and options.level[0] == "loss":
        require_scores(space, "--goal loss")
    cap = min(_NAMING_TOKENS, output_cap(options))

    @lru_cache(_REMEMBERED_READERS)
    def reader(answers: tuple[str, ...], choices: tuple[str, ...]) -> Reader:
        target = any_of(Names(answer, choices or labels) for answer in answers)
        longest = max((len(space.vocabulary.spell(label)) for label in choices), default=0)
        return Reader(target, space.vocabulary, model.info, cap + longest, trace)

    grader: Grader = Greedy(space, lambda pair: reader(pair.answers, pair.choices))
    rule = "the answer is the first label that the reply's text names as a whole word or number"
    rule += f", within {cap} tokens"
    rule += " more than the longest label has" * own
    at_once = not (own or several or trace) and told_apart_at_once(labels)
    if isinstance(model, Remote) and model.offers.logprobs > 1 and at_once:
        grader = Openings(model, labels, grader)
        rule = (
            f"the answer is the likeliest label among the reply's top {model.offers.logprobs} first tokens; "
            f"if they are only one, or hold no label, {rule}"
        )
    return grader, Grading(objective="choices", rule=rule, choices=labels)


def _targets(
    space: PromptSpace,
    options: TaskOptions,
    check: Target | None,
    embedder: Embedder | None,
    pairs: Sequence[Pair],
) -> tuple[Callable[[Pair, str], Target], str]:
    """The target for each of a row's answers, and the rule in words."""
    keep = options.keep_whitespace
    if check is not None:

        def bound(pair: Pair, answer: str) -> Target:
            row = pair.fields | ({"answer": answer} if pair.answers else {})
            return check.for_row(row) if isinstance(check, Checked) else check

        return bound, "the check accepts the greedy output"
    if options.nearness is None:
        base = space.frame.messages is None
        kind = options.match or ("prefix" if base else "exact")  # a base model seldom stops
        match, rule, whole = MATCHES[kind]

        def matching(pair: Pair, answer: str) -> Target:
            if pair.inside_words:
                return TEXT_TARGETS[kind](answer, keep)
            if options.match or not (pair.solution or pair.calls):
                return match(answer, keep)
            return ToolCalls(answer) if pair.calls else FinalAnswer(answer, base)

        return matching, rule if any(pair.inside_words for pair in pairs) else rule + whole
    tolerance = options.nearness[1]
    rule = f"the greedy output is within {options.within} of the answer"
    if embedder is None:
        return lambda _, answer: EditDistance(answer, int(tolerance), keep), rule
    return lambda _, answer: Semantic(answer, tolerance, embedder, keep), rule
