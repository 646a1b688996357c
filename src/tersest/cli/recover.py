"""`recover`: guesses at the prompt behind a reply."""

from functools import partial
from typing import Any

import click

from tersest.api.recover import recover
from tersest.cli.flags import flags
from tersest.cli.searching import file_flag, search_and_show, text_of
from tersest.options.recover import RecoverOptions


@click.command("recover")
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@file_flag
@flags(RecoverOptions)
def recover_command(texts: tuple[str, ...], file: str | None, as_json: bool, **options: Any) -> None:
    """Guess the prompt behind the reply TEXT, which may be sampled, cut, or another model's.

    Several replies to one hidden prompt can be given together. The guesses bound nothing.
    """
    given = [text_of(text, file) for text in texts] or [text_of(None, file)]
    replies = [text for text in given if text is not None]
    search_and_show(partial(recover, replies, **options), as_json, has_bounds=False)
