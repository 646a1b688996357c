"""A scripted chat server, and a prior under which it has a handful of plausible prompts."""

from functools import cache

import tiny
from servers.chat import ChatServer

WANTED = "de dab cede bad"
"""The reply to "b" alone. It is in the prior's few letters, as is every other reply."""
RAMBLE = " ".join(["cab"] * 30)


def script(messages):
    prompt = messages[-1]["content"]
    return {"b": WANTED, "Answer with only the word yes.": "yes"}.get(prompt, RAMBLE)


@cache
def prior():
    return tiny.network(seed=11, vocab_size=10, max_position_embeddings=512), tiny.byte_tokenizer(
        others="Ċde", merges=()
    )


def scripted(reply=script, **options):
    return ChatServer(reply, **options)


def options_for(server, **more):
    """Every prompt of up to one token is plausible: the empty one, five letters, a space and a line break."""
    model = {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior()}
    return model | {"rho": 1, "max_length": 1, "max_output": 200} | more


def asks(prompt):
    return lambda request: request.body.get("messages", [{}])[-1].get("content") == prompt


def searched(server):
    """The requests after the probe's."""
    return [request for request in server.generations if len(request.body["messages"][-1]["content"]) < 20]
