"""From an address to a `Model`, using the most that the server turns out to offer."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from tersest.errors import ModelError
from tersest.models.base import Model, ModelInfo
from tersest.models.meter import Meter
from tersest.options.address import Address
from tersest.prompts.frame import Frame
from tersest.prompts.vocabulary import LocalVocabulary, Vocabulary
from tersest.results.base import Reasoning
from tersest.servers.chat import Chat
from tersest.servers.client import Client
from tersest.servers.llamacpp import LlamaCpp, LlamaVocabulary
from tersest.servers.probe import depth_offered, probe_text, probe_tokens, reads_alike
from tersest.servers.served import Parts, Served
from tersest.servers.served_template import ServedTemplate
from tersest.servers.text_frame import Words
from tersest.servers.text_model import TextModel
from tersest.servers.token_api import TokenApi
from tersest.servers.token_model import TokenModel
from tersest.servers.vllm import Vllm

_UNSTATED_CONTEXT = 2**17
_TOKEN_APIS: dict[str, type[LlamaCpp | Vllm]] = {"llamacpp": LlamaCpp, "vllm": Vllm}


@dataclass(frozen=True)
class PriorSource:
    load: Callable[[], tuple[Model, Vocabulary]]
    chosen: bool
    """The user named it, so it defines the prompt space."""


def connect(address: Address, meter: Meter, prior: PriorSource | None, reasoning: Reasoning | None) -> Served:
    """A judge or a proposer has no `prior`. `reasoning` is the trace to cut from a reply's text."""
    client = Client(address, meter)
    api = _TOKEN_APIS[address.kind](client) if address.kind in _TOKEN_APIS else None
    if api is None:
        client.identify(address.url, address.model)
    # vLLM gives no tokenizer, and none is worth loading for a judge or a proposer.
    self_sufficient = not prior.chosen if prior else address.kind == "llamacpp"
    model = _by_itself(client, api) if api and self_sufficient else None
    model = model or _with_prior(client, api, prior, reasoning)
    model.record.url = address.url  # a resumed run's server may have moved
    meter.account.commit()
    return model


def _by_itself(client: Client, api: LlamaCpp | Vllm) -> Served | None:
    """None unless the server rates every token: nothing less is sure to cover every nucleus."""
    vocabulary: Vocabulary
    if isinstance(api, LlamaCpp):
        vocabulary = LlamaVocabulary(api)
        stops, start = vocabulary.stop_ids, next(iter(api.start), None)
    else:
        from tersest.models.loading import load_tokenizer

        try:
            tokenizer, size, stops, start = load_tokenizer(api.root)
        except ModelError:
            return None
        vocabulary = LocalVocabulary(tokenizer, size)
    frame, size = Frame(vocabulary, start), len(vocabulary.pieces)
    if isinstance(api, Vllm) and not reads_alike(api, frame):
        return None
    if depth_offered(client, api, frame.context(()), size) < size:
        return None
    server = probe_tokens(client, api, frame, size)
    server.plausibility = "server"
    info = _info(client, api.context, size, stops, start)
    return TokenModel(api, Parts(client, server, info, vocabulary, None))


def _with_prior(
    client: Client, api: TokenApi | None, source: PriorSource | None, reasoning: Reasoning | None
) -> Served:
    chat = Chat(client, api.model if api else client.address.model, api.chat_settings if api else {})
    # Asked first where it is sure to be needed, so that a bad server fails before a model is loaded.
    server = probe_text(client, chat, reasoning) if api is None or source is None else None
    if source is None:
        assert server is not None
        info = _info(client, _UNSTATED_CONTEXT, 0, frozenset([Words.STOP]), Words.START)
        return TextModel(chat, Parts(client, server, info, Words(), None))
    prior, vocabulary = source.load()
    own = prior.info
    if not own.stop_ids:
        raise ModelError(f"{own.name} has no stop token, so it cannot be a prior.")
    info = _info(client, own.context, own.vocabulary_size, own.stop_ids, own.start_id)
    frame = Frame(vocabulary, own.start_id)
    shares_ids = api is not None and reads_alike(api, frame)
    depth = depth_offered(client, api, frame.context(()), own.vocabulary_size) if api and shares_ids else 0
    served: Served
    if api and depth > 1:  # with fewer, no margin is known
        info = dataclasses.replace(info, context=min(own.context, api.context))
        server = probe_tokens(client, api, frame, depth)
        served = TokenModel(api, Parts(client, server, info, vocabulary, prior))
    else:
        server = server or probe_text(client, chat, reasoning)
        served = TextModel(chat, Parts(client, server, info, vocabulary, prior))
        served.template = ServedTemplate(api) if api else None
    served.record.plausibility = "prior" if source.chosen else "none"
    return served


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
