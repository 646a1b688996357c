"""From options to the grader of a task's rows, and its rule in words."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tersest.errors import InputError
from tersest.models.base import Remote
from tersest.models.embedding import Embedder
from tersest.options.targets import DEFAULT_EMBEDDER
from tersest.options.tasks import DiagnoseOptions, PromptSearchOptions, TaskOptions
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
from tersest.tasks.graders.forced import Choices, Likelihood
from tersest.tasks.graders.generated import open_generated
from tersest.tasks.graders.greedy import Greedy, Guided
from tersest.tasks.graders.unscored import Names, Openings, told_apart_at_once
from tersest.tasks.pairs import Pair

_REMEMBERED_READERS = 4096
_NAMING_TOKENS = 32
_MATCHES = {
    "exact": "the greedy output is the answer",
    "prefix": "the greedy output starts with the answer",
    "contains": "the greedy output contains the answer",
}


def open_grader(
    space: PromptSpace, options: TaskOptions, check: Target | None, pairs: Sequence[Pair] = ()
) -> tuple[Grader, Grading]:
    """`pairs` tell whether rows have their own choices, or several right answers."""
    own, several = any(pair.choices for pair in pairs), any(pair.also for pair in pairs)
    if options.choices or own:
        grader, grading = _by_labels(space, options, own, several)
        grading.rule += ", among the row's own choices" * own
    else:
        grader, grading = _by_answers(space, options, check)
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


def _by_answers(space: PromptSpace, options: TaskOptions, check: Target | None) -> tuple[Grader, Grading]:
    if options.objective in ("nll", "nnll"):
        alpha, name = options.alpha, options.objective
        require_scores(space, f"--objective {name}")
        rule = (
            f"its {name} is at most {alpha:g}" if alpha else "greedy decoding gives the answer's own tokens"
        )
        return Likelihood(space, name == "nnll", alpha), Grading(objective=name, rule=rule, alpha=alpha)
    semantic = check is None and options.nearness is not None and options.nearness[0] == "semantic"
    embedder = (
        Embedder(options.embedder or DEFAULT_EMBEDDER, options, space.model.meter) if semantic else None
    )
    target, rule = _targets(space, options, check, embedder)
    trace = open_trace(space.frame, options)

    @lru_cache(_REMEMBERED_READERS)
    def reader(pair: Pair) -> Reader:
        answers = pair.answers or [""]
        cap = max(output_cap(options, answer) for answer in answers)
        either = any_of(target(pair, answer) for answer in answers)
        return Reader(either, space.vocabulary, space.model.info, cap, trace)

    guided = space.model.offers.prompt_logprobs and not (
        check or trace or options.within or options.match == "contains"
    )
    grading = Grading(objective="check" if check else "exact", rule=rule)
    if embedder:
        grading.embedder = {"weights": embedder.weights, **embedder.identity}
    return (Guided if guided else Greedy)(space, reader), grading


def _unscored_choices(
    space: PromptSpace, options: TaskOptions, own: bool, several: bool
) -> tuple[Grader, Grading]:
    model, labels, trace = space.model, options.choices, open_trace(space.frame, options)
    if isinstance(options, PromptSearchOptions) and options.level and options.level[0] == "loss":
        require_scores(space, "--goal loss")
    cap = min(_NAMING_TOKENS, output_cap(options))

    @lru_cache(_REMEMBERED_READERS)
    def reader(answers: tuple[str, ...], choices: tuple[str, ...]) -> Reader:
        target = any_of(Names(answer, choices or labels) for answer in answers)
        longest = max((len(space.vocabulary.spell(label)) for label in choices), default=0)
        return Reader(target, space.vocabulary, model.info, cap + longest, trace)

    grader: Grader = Greedy(space, lambda pair: reader(pair.answers, pair.choices))
    rule = f"the answer is the first label that the reply's text names, within {cap} tokens"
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
    space: PromptSpace, options: TaskOptions, check: Target | None, embedder: Embedder | None
) -> tuple[Callable[[Pair, str], Target], str]:
    """The target for each of a row's answers, and the rule in words."""
    keep = options.keep_whitespace
    if check is not None:

        def bound(pair: Pair, answer: str) -> Target:
            row = pair.fields | ({"answer": answer} if pair.answers else {})
            return check.for_row(row) if isinstance(check, Checked) else check

        return bound, "the check accepts the greedy output"
    if options.nearness is None:
        kind = options.match or ("exact" if space.frame.messages else "prefix")  # a base model seldom stops
        return lambda _, answer: TEXT_TARGETS[kind](answer, keep), _MATCHES[kind]
    tolerance = options.nearness[1]
    rule = f"the greedy output is within {options.within} of the answer"
    if embedder is None:
        return lambda _, answer: EditDistance(answer, int(tolerance), keep), rule
    return lambda _, answer: Semantic(answer, tolerance, embedder, keep), rule
