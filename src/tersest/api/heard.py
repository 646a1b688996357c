"""The replies that `recover` is given, each with what the user had said."""

from collections.abc import Sequence
from dataclasses import dataclass

from tersest.errors import InputError
from tersest.options.base import checked_text
from tersest.options.recover import RecoverOptions
from tersest.prompts.conversation import PLACEHOLDER, conversation
from tersest.results.base import Message
from tersest.tables import Column, read_rows

MAX_REPLIES = 64
_QUERY = "{query}"
_REPLY_NAMES = ("reply", "response", "answer", "output", "completion", "assistant", "text")
_QUERY_COLUMN = Column("query", None, ("query",), "the name query")
"""By no other name, since it changes which turn is hidden."""


@dataclass(frozen=True)
class Exchange:
    reply: str
    query: str | None = None
    guessed: bool = False
    """A query is needed, and was not given."""


def exchanges_of(
    text: str | Sequence[str] | None, options: RecoverOptions
) -> tuple[list[Exchange], list[str]]:
    """With notices of any rows that were left out."""
    texts, queries = ([each] if isinstance(each, str) else list(each or ()) for each in (text, options.query))
    notices = []
    if options.replies is not None:
        if texts:
            raise InputError("Give the replies either as arguments or with --replies.")
        column = Column("reply", options.column, _REPLY_NAMES, "--column")
        wanted = [column] if options.role == "user" else [column, _QUERY_COLUMN]
        rows = read_rows(options.replies, wanted, options.format, fewer=[column])
        notices = [f"Skipped {row.place}: {row.fault}." for row in rows if row.fault]
        texts = [row.texts["reply"] for row in rows if not row.fault]
        queries = [row.texts["query"] for row in rows if "query" in row.texts and not row.fault]
    if not texts:
        raise InputError("Give a reply, or a table of them with --replies.")
    if len(texts) > MAX_REPLIES:
        raise InputError(f"There are {len(texts):,} replies, past the limit of {MAX_REPLIES}.")
    replies = [checked_text(each, "reply").strip() for each in texts]
    if not all(replies):
        raise InputError("A reply is empty, and so says nothing about its prompt.")
    if len(queries) not in (0, 1, len(replies)):
        raise InputError(
            f"There are {len(queries)} of --query for {len(replies)} replies. Give one for each."
        )
    if not queries and options.role != "system":
        return [Exchange(reply) for reply in replies], notices
    if options.role == "user":
        raise InputError("A query is the user's turn, so that is not hidden. Use --role system.")
    if options.system is not None:
        raise InputError("--system gives the system prompt, so that is not hidden. Leave it out.")
    if not queries:
        return [Exchange(reply, guessed=True) for reply in replies], notices
    queries = [checked_text(query, "query") for query in queries] * (len(replies) // len(queries))
    return list(map(Exchange, replies, queries)), notices


def awaits_query(turns: list[Message] | None) -> bool:
    return any(_QUERY in turn.content for turn in turns or ())


def turns_for(query: str, turns: list[Message] | None, options: RecoverOptions) -> list[Message] | None:
    """`turns` are those of --messages, if it was given."""
    if turns is None or options.messages is None:
        turns = [Message(role="system", content=PLACEHOLDER), Message(role="user", content=_QUERY)]
    if not awaits_query(turns):
        raise InputError(f"The replies come with queries, so the conversation must hold {_QUERY}.")
    if PLACEHOLDER in query:
        raise InputError(f"A query holds {PLACEHOLDER}, which marks the hidden prompt's place.")
    return conversation(None, [Message(role=t.role, content=t.content.replace(_QUERY, query)) for t in turns])
