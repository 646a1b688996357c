"""A result of `recover`, in words."""

from collections.abc import Iterator

from tersest.page.blocks import Block, Fact, Facts, Gist, Table
from tersest.page.words import ENDINGS, labelled, plural, quoted, spending
from tersest.prompts.conversation import PLACEHOLDER
from tersest.results.recover import RecoverResult


def recover_blocks(result: RecoverResult) -> Iterator[Block]:
    shown = {str(rank): guess for rank, guess in enumerate(result.guesses, 1)}
    shown |= {"Hint": result.hint} if result.hint else {}
    rows = [
        [
            rank,
            *(f"{log:.1f}" for log in (guess.score, guess.log_prompt, guess.log_replies)),
            *(f"{share:.0%}" for share in (guess.reproduced, guess.predicted, guess.copied)),
            Gist(quoted(guess.prompt)) if rank == "1" else quoted(guess.prompt),
        ]
        for rank, guess in shown.items()
    ]
    if rows:
        header = ["", "Score", "Prompt", "Reply", "Reproduced", "Predicted", "Copied", "Guess"]
        yield Table("", header, rows, clipped=False)
    yield Facts(list(_facts(result)))


def _facts(result: RecoverResult) -> Iterator[Fact]:
    if result.guesses or result.hint:
        yield "Score", "log P(whole turn) + log P(reply | prompt). Each 2.3 is a factor of ten"
        yield "Shares", "of the reply: what greedy decoding gives before it strays, the tokens that the"
        yield "", "model ranks first, and the words that the guess holds"
    else:
        yield "Guess", "none: the limit ended before one was scored"
    for turn in result.space.messages or ():
        if PLACEHOLDER in turn.content:
            yield "Hidden", "the system prompt" if turn.role == "system" else f"the {turn.role}'s turn"
    guessed = (f"guessed: {quoted(reply.query or '')}" for reply in result.replies if reply.query_guessed)
    yield from labelled("Queries", guessed)
    scored, tokens = (sum(getattr(reply, name) for reply in result.replies) for name in ("scored", "tokens"))
    if scored < tokens:
        yield "Scored", f"the first {scored:,} of {plural(tokens, 'token')}"
    yield (
        "Result",
        Gist(f"the best of {plural(result.tried, 'prompt')} tried. They are guesses, and bound nothing"),
    )
    yield "Spent", spending(result.spent) + ENDINGS[result.ended]
