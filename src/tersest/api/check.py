"""Rate one prompt token by token, and show its greedy output."""

from typing import Any

from tersest.errors import InputError, ServerError
from tersest.models.base import Tokens
from tersest.options.base import checked_text
from tersest.options.commands import CheckOptions
from tersest.prompts.space import PromptSpace
from tersest.results.tools import CheckResult, RatedToken
from tersest.search.target_problem import TargetProblem
from tersest.session.serving import billed
from tersest.session.spaces import describe_space, open_space, open_trace, output_cap
from tersest.targets.base import Anything


def check(prompt: str, **options: Any) -> CheckResult:
    """Each token's need and bits, and the greedy output, all on the plain path."""
    settings = CheckOptions.parse(**options)
    checked_text(prompt, "prompt")
    _, space = open_space(settings)
    tokens = pasted(space, prompt)
    max_output = output_cap(settings)
    trace = open_trace(space.frame, settings)
    replayed = TargetProblem(space, Anything(), max_output, trace).replay(prompt)
    assert replayed is not None
    account = space.model.meter.account
    if replayed.reading.lost:
        cause = next(iter(account.unusable), "the server takes no blank message")
        raise ServerError(f"There is no whole output to show: {cause}.")
    rated, rendered = replayed.plausibility, space.frame.text(tokens) or ""
    result = CheckResult(
        prompt=rendered,
        token_ids=list(tokens),
        tokens=[
            RatedToken(
                id=token,
                text=space.vocabulary.label(token),
                need=rating.need,
                bits=rating.bits,
                plausible=space.admits(rating.need),
            )
            for token, rating in zip(tokens, rated.ratings, strict=True)
        ],
        rho_needed=rated.rho_needed,
        bits=rated.bits,
        plausible=space.admits(rated.rho_needed),
        output=replayed.reading.output,
        stopped=replayed.reading.stopped,
        reasoning_tokens=replayed.reading.reasoning_tokens,
        space=describe_space(space, max_output, trace),
        notices=space.frame.notices
        + ([f"The template renders this prompt as {rendered!r}."] if rendered != prompt else []),
    )
    return billed(result, account)


def pasted(space: PromptSpace, prompt: str) -> Tokens:
    """The tokens of a user's prompt, or the reason why it is not one."""
    space.vocabulary.require_no_control(prompt, "prompt")
    space.vocabulary.require_spellable(prompt, "prompt")
    tokens = space.frame.tokens(prompt)
    if not space.frame.read_whole(prompt, "the prompt"):
        raise InputError("The empty prompt gives this model nothing to read. Add --start-token.")
    if tokens is None:
        raise InputError(
            "The prompt's first or last characters merge with the template's tokens, so it has no length "
            "of its own. Remove its outer whitespace."
        )
    if len(tokens) > space.max_length:
        raise InputError(
            f"The prompt has {len(tokens):,} tokens, but the context has room for {space.max_length:,}."
        )
    return tokens
