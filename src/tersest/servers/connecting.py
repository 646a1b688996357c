"""From an address to a `Model`, using the most that the server turns out to offer."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tersest.errors import ModelError, ServerError
from tersest.models.base import Model, ModelInfo
from tersest.models.meter import Meter
from tersest.options.address import Address
from tersest.prompts.frame import Frame
from tersest.prompts.template import TemplateOptions
from tersest.prompts.vocabulary import LocalVocabulary, Vocabulary
from tersest.results.base import Adapter, Reasoning, Record, Server
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.dialogue import Refused
from tersest.servers.listener import IsOllama
from tersest.servers.llamacpp import LlamaCpp, LlamaVocabulary
from tersest.servers.ollama import OllamaChat
from tersest.servers.served import Parts, Served
from tersest.servers.served_template import template_of
from tersest.servers.text_frame import Words
from tersest.servers.text_model import TextModel
from tersest.servers.text_probe import probe_text
from tersest.servers.token_api import TokenApi
from tersest.servers.token_model import TokenModel
from tersest.servers.token_probe import LEAST_TOLERANCE, Depth, depth_offered, probe_tokens, reads_alike
from tersest.servers.vllm import Vllm, adapter_of, cards

_UNSTATED_CONTEXT = 2**17
_TOKEN_APIS: dict[str, type[LlamaCpp | Vllm]] = {"llamacpp": LlamaCpp, "vllm": Vllm}


@dataclass(frozen=True)
class PriorSource:
    load: Callable[[], tuple[Model, Vocabulary]]
    chosen: bool
    """The user named it, so it defines the prompt space."""


class FoundOllama(Record):
    """Kept under an OpenAI-style address, so that a resume need not ask again."""


def connect(
    address: Address,
    meter: Meter,
    prior: PriorSource | None,
    reasoning: Reasoning | None,
    options: TemplateOptions | None = None,
) -> Served:
    """A judge or a proposer has no `prior`. `reasoning` is the trace to cut from a reply's text.

    `options` are those of the chat template, with which the server is probed as it will be used.
    """
    client = Client(address, meter, options)
    if address.kind == "openai":
        model = _openai_style(client, prior, reasoning)
    elif address.kind == "ollama":
        model = _with_prior(client, OllamaChat(client, reasoning), None, prior, reasoning)
    else:
        api = _TOKEN_APIS[address.kind](client)
        chat = Chat(client, api.model, api.chat_settings, reasoning)
        # vLLM gives no tokenizer, and none is worth loading for a judge or a proposer.
        self_sufficient = not prior.chosen if prior else address.kind == "llamacpp"
        alone = _by_itself(client, api) if self_sufficient else None
        model = alone or _with_prior(client, chat, api, prior, reasoning)
        model.info = dataclasses.replace(model.info, adapter=api.adapter)
    model.record.url = address.url  # a resumed run's server may have moved
    if not model.record.repeatable or (model.record.token_ids and model.tolerance > LEAST_TOLERANCE):
        model.advise_invariance()
    meter.account.commit()
    return model


def _openai_style(client: Client, prior: PriorSource | None, reasoning: Reasoning | None) -> Served:
    address = client.address
    client.identify(address.url, address.model)
    if not client.recall(FoundOllama):
        try:
            model = _with_prior(client, Chat(client, address.model, {}, reasoning), None, prior, reasoning)
        except IsOllama:
            client.keep(FoundOllama())
        else:
            model.info = dataclasses.replace(model.info, adapter=_listed_adapter(client))
            return model
    root = address.parts._replace(path=address.parts.path.removesuffix("/v1"))
    client = Client(dataclasses.replace(address, parts=root), client.meter, client.options)
    try:
        chat = OllamaChat(client, reasoning)
    except ServerError as error:
        raise ServerError(
            f"The server is Ollama, whose OpenAI-style route applies a repeat penalty and cuts long prompts, "
            f"so its own routes under /api are needed. {error}"
        ) from None
    return _with_prior(client, chat, None, prior, reasoning)


def _listed_adapter(client: Client) -> Adapter | None:
    """vLLM says whose LoRA a model is."""
    with suppress(Refused):
        listed = cards(client, "/models", needed=False)
        return next((adapter_of(card, listed) for card in listed if card.name == client.address.model), None)
    return None


def _by_itself(client: Client, api: LlamaCpp | Vllm) -> Served | None:
    """None unless the server rates every token: nothing less is sure to cover every nucleus."""

    def cannot(cause: str) -> None:
        client.remark(f"{client.address.name} cannot rate its own prompts, because {cause}.")

    vocabulary: Vocabulary
    if isinstance(api, LlamaCpp):
        vocabulary = LlamaVocabulary(api)
        stops, start = vocabulary.stop_ids, next(iter(api.start), None)
    else:
        from tersest.models.loading import load_tokenizer

        try:
            tokenizer, size, stops, start = load_tokenizer(api.root)
        except ModelError:
            cannot(f"its tokenizer, {client.keys.shown(api.root)}, cannot be loaded here")
            return None
        vocabulary = LocalVocabulary(tokenizer, size)
    frame, size = Frame(vocabulary, start, options=client.options), len(vocabulary.pieces)
    if isinstance(api, Vllm) and not reads_alike(api, frame):
        cannot(f"it does not read text as the tokenizer and template of {client.keys.shown(api.root)} do")
        return None
    if (depth := depth_offered(client, api, frame.context(()), size)).tokens < size:
        cannot(_too_few(api, depth, "it does not give every token's logprob"))
        return None
    server = probe_tokens(client, api, frame, size)
    server.plausibility = "server"
    info = _info(client, api.context, size, stops, start)
    return TokenModel(api, Parts(client, server, info, vocabulary, None))


def _with_prior(
    client: Client, chat: Chat, api: TokenApi | None, source: PriorSource | None, reasoning: Reasoning | None
) -> Served:
    # Asked first where it is sure to be needed, so that a bad server fails before a model is loaded.
    server = _probe_text(client, chat, api, reasoning) if api is None or source is None else None
    if source is None:
        assert server is not None
        info = _info(client, _UNSTATED_CONTEXT, 0, frozenset([Words.STOP]), Words.START)
        return TextModel(chat, Parts(client, server, info, Words(), None))
    prior, vocabulary = source.load()
    own = prior.info
    if not own.stop_ids:
        raise ModelError(f"{own.name} has no stop token, so it cannot be a prior.")
    info = _info(client, own.context, own.vocabulary_size, own.stop_ids, own.start_id)
    frame, depth = Frame(vocabulary, own.start_id, options=client.options), None
    if api and reads_alike(api, frame):
        depth = depth_offered(client, api, frame.context(()), own.vocabulary_size)
    served: Served
    if api and depth and depth.tokens > 1:  # with fewer, no margin is known
        info = dataclasses.replace(info, context=min(own.context, api.context))
        server = probe_tokens(client, api, frame, depth.tokens)
        served = TokenModel(api, Parts(client, server, info, vocabulary, prior))
    else:
        if api:
            cause = f"its tokenizer or template is not that of {own.name}, or is not shown"
            if depth:
                cause = _too_few(api, depth, "it gives fewer than 2 logprobs")
            client.remark(
                f"{client.address.name} is sent text and not token ids, because {cause}. "
                "So it gives no losses, and lengths are counted in the prior's tokens."
            )
        server = server or _probe_text(client, chat, api, reasoning)
        served = TextModel(chat, Parts(client, server, info, vocabulary, prior))
        served.template = chat.template
    served.record.plausibility = "prior" if source.chosen else "none"
    return served


def _probe_text(client: Client, chat: Chat, api: TokenApi | None, reasoning: Reasoning | None) -> Server:
    if api:
        chat.template = template_of(api)
    return probe_text(client, chat, reasoning)


def _too_few(api: TokenApi, depth: Depth, shortfall: str) -> str:
    """Why its logprobs will not do."""
    if not depth.by_id:
        return "its logprobs name their tokens by text, and not by id"
    return f"{shortfall} (start vLLM with --max-logprobs -1)" if isinstance(api, Vllm) else shortfall


def _info(client: Client, context: int, size: int, stops: frozenset[int], start: int | None) -> ModelInfo:
    return ModelInfo(
        name=client.address.name,
        revision=None,
        weights=f"served-{client.identity}",
        configuration=None,
        dtype="unknown",
        device="server",
        context=context,
        vocabulary_size=size,
        stop_ids=stops,
        start_id=start,
    )
