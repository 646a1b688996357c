"""From options to the grader of a task's rows, and its rule in words."""

from collections.abc import Callable
from functools import lru_cache

from tersest.models.base import Remote
from tersest.models.embedding import Embedder
from tersest.options.targets import DEFAULT_EMBEDDER
from tersest.options.tasks import PromptSearchOptions, TaskOptions
from tersest.prompts.space import PromptSpace
from tersest.results.tasks import Grading
from tersest.session.serving import require_scores
from tersest.session.spaces import open_trace, output_cap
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


def open_grader(space: PromptSpace, options: TaskOptions, check: Target | None) -> tuple[Grader, Grading]:
    if options.generated:
        return open_generated(space, options)
    if options.choices and not space.model.offers.scores:
        return _unscored_choices(space, options)
    if options.choices:
        rule = "the answer is the likeliest label"
        grading = Grading(objective="choices", rule=rule, choices=options.choices)
        return Choices(space, options.choices), grading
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
        return Reader(
            target(pair), space.vocabulary, space.model.info, output_cap(options, pair.answer or ""), trace
        )

    guided = space.model.offers.prompt_logprobs and not (
        check or trace or options.within or options.match == "contains"
    )
    grading = Grading(objective="check" if check else "exact", rule=rule)
    if embedder:
        grading.embedder = {"weights": embedder.weights, **embedder.identity}
    return (Guided if guided else Greedy)(space, reader), grading


def _unscored_choices(space: PromptSpace, options: TaskOptions) -> tuple[Grader, Grading]:
    model, labels, trace = space.model, options.choices, open_trace(space.frame, options)
    if isinstance(options, PromptSearchOptions) and options.level and options.level[0] == "loss":
        require_scores(space, "--goal loss")
    cap = min(_NAMING_TOKENS, output_cap(options))
    readers = {
        label: Reader(Names(label, labels), space.vocabulary, model.info, cap, trace) for label in labels
    }
    grader: Grader = Greedy(space, lambda pair: readers[pair.answer])
    rule = f"the answer is the first label that the reply's text names, within {cap} tokens"
    if isinstance(model, Remote) and model.offers.logprobs > 1 and not trace and told_apart_at_once(labels):
        grader = Openings(model, labels, grader)
        rule = (
            f"the answer is the likeliest label among the reply's top {model.offers.logprobs} first tokens; "
            f"if they are only one, or hold no label, {rule}"
        )
    return grader, Grading(objective="choices", rule=rule, choices=labels)


def _targets(
    space: PromptSpace, options: TaskOptions, check: Target | None, embedder: Embedder | None
) -> tuple[Callable[[Pair], Target], str]:
    """Each row's target, and the rule in words."""
    keep = options.keep_whitespace
    if check is not None:
        return (
            lambda pair: check.for_row(pair.fields) if isinstance(check, Checked) else check,
            "the check accepts the greedy output",
        )
    if options.nearness is None:
        kind = options.match or ("exact" if space.frame.messages else "prefix")  # a base model seldom stops
        return lambda pair: TEXT_TARGETS[kind](pair.answer or "", keep), _MATCHES[kind]
    tolerance = options.nearness[1]
    rule = f"the greedy output is within {options.within} of the answer"
    if embedder is None:
        return lambda pair: EditDistance(pair.answer or "", int(tolerance), keep), rule
    return lambda pair: Semantic(pair.answer or "", tolerance, embedder, keep), rule
