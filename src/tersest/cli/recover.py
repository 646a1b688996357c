"""`recover`: guesses at the prompt behind a reply."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from tersest.api.recover import recover
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.cli.terminal import quoted, row, rows, table
from tersest.options.recover import RecoverOptions
from tersest.page.words import ENDINGS, plural, spending
from tersest.prompts.conversation import PLACEHOLDER
from tersest.results.recover import RecoverResult


@click.command("recover")
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@file_flag
@flags(RecoverOptions)
def recover_command(texts: tuple[str, ...], file: str | None, as_json: bool, **options: Any) -> None:
    """Guess the prompt behind the reply TEXT, which may be sampled, cut, or another model's.

    Several replies to one hidden prompt can be given together. The guesses bound nothing.
    """
    given = [text_of(text, file) for text in texts or [None] * (file is not None)]
    replies = [text for text in given if text is not None]
    search_and_show(partial(recover, replies, **options), as_json, recover_lines, has_bounds=False)


def recover_lines(result: RecoverResult) -> Iterator[str]:
    header = ["", "Score", "Prompt", "Reply", "Reproduced", "Predicted", "Copied"]
    shown = {str(rank): guess for rank, guess in enumerate(result.guesses, 1)}
    shown |= {"Hint": result.hint} if result.hint else {}
    figures = [
        [
            rank,
            *(f"{log:.1f}" for log in (guess.score, guess.log_prompt, guess.log_replies)),
            *(f"{share:.0%}" for share in (guess.reproduced, guess.predicted, guess.copied)),
        ]
        for rank, guess in shown.items()
    ]
    if figures:
        prompts = ["Guess", *(quoted(guess.prompt) for guess in shown.values())]
        yield from map("{}  {}".format, table(header, figures), prompts)
        yield ""
        yield row("Score", "log P(whole turn) + log P(reply | prompt). Each 2.3 is a factor of ten")
        yield row("Shares", "of the reply: what greedy decoding gives before it strays, the tokens that the")
        yield row("", "model ranks first, and the words that the guess holds")
    else:
        yield row("Guess", "none: the limit ended before one was scored")
    for turn in result.space.messages or ():
        if PLACEHOLDER in turn.content:
            yield row("Hidden", "the system prompt" if turn.role == "system" else f"the {turn.role}'s turn")
    guessed = (f"guessed: {quoted(reply.query or '')}" for reply in result.replies if reply.query_guessed)
    yield from rows("Queries", guessed)
    scored, tokens = (sum(getattr(reply, name) for reply in result.replies) for name in ("scored", "tokens"))
    if scored < tokens:
        yield row("Scored", f"the first {scored:,} of {plural(tokens, 'token')}")
    yield row(
        "Result", f"the best of {plural(result.tried, 'prompt')} tried. They are guesses, and bound nothing"
    )
    yield row("Spent", spending(result.spent) + ENDINGS[result.ended])
