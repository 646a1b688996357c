"""A `Model` on a server that takes and gives only text. Caps and counts are in the prior's tokens."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from tersest.errors import InputError
from tersest.models.base import NO_OUTPUT, Floats, Rollout, Tokens, Watcher
from tersest.prompts.template import Turns
from tersest.prompts.vocabulary import Vocabulary
from tersest.results.base import Reasoning, Server
from tersest.servers.chat import Chat
from tersest.servers.dialogue import Dialogue, Refused
from tersest.servers.listener import Reply
from tersest.servers.served import Draw, Parts, Served
from tersest.servers.served_template import options_of
from tersest.servers.text_frame import Conversation
from tersest.servers.traces import without_trace

# Each word is spelled by itself, so the tokens do not depend on how a stream was cut into events.
_WORD = re.compile(r" ?\S{1,24}|\s+(?!\S)|\s+")
_REMEMBERED_WORDS = 20_000
_LONGEST_PIECE = 32
_FIRST_LIMIT = 16
_REPEAT_EVERY = 16
_BLANK = re.compile(r"non-empty|non-whitespace")
"""Anthropic's 400 for a message that is empty, or only whitespace."""
_WHY_LOST = {
    "length": "the server cut the reply short",
    "refusal": "the server refused or filtered the reply",
    "key": "the reply held the key",
}


class Speller:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._by_piece = {piece: token for token, piece in enumerate(vocabulary.pieces) if piece}
        self.spell = lru_cache(_REMEMBERED_WORDS)(self._spell)

    def _spell(self, word: str) -> tuple[Tokens, bool]:
        """Tokens that show exactly `word`, or as much of it as can be shown, and whether that is all."""
        data, tokens = word.encode(), self._vocabulary.spell(word)
        if self._vocabulary.bytes(tokens) == data:
            return tokens, True
        tokens = ()  # the tokenizer adds a space or drops a byte, so the pieces are matched directly
        while data:
            piece = next(filter(self._by_piece.__contains__, _starts(data)), None)
            if piece is None:
                return tokens, False
            tokens, data = (*tokens, self._by_piece[piece]), data[len(piece) :]
        return tokens, True


def _starts(data: bytes) -> list[bytes]:
    return [data[:end] for end in range(min(len(data), _LONGEST_PIECE), 0, -1)]


class Transcript:
    """A reply's text, spelled in the prior's tokens and fed to a watcher as it grows."""

    def __init__(self, speller: Speller, watcher: Watcher, context: Tokens, reasoning: Reasoning | None):
        self._spell, self._watcher, self._reasoning = speller.spell, watcher, reasoning
        self._context, self._state, self._read = context, watcher.start(context), 0
        self.tokens: list[int] = []
        self.spellable = True

    @property
    def done(self) -> bool:
        """The watcher needs no more."""
        return self._state is None

    def wants_more(self, text: str, whole: bool = False) -> bool:
        """Read on in `text`, which begins with all that was given before."""
        shown = without_trace(text, self._reasoning, whole) or ""
        words = _WORD.findall(shown, self._read)
        for word in words if whole else words[:-1]:
            if self.done or not self.spellable:
                break
            tokens, self.spellable = self._spell(word)
            self._state, taken = self._steps(tokens)
            self.tokens += taken
            self._read += len(word)
        if words and not whole and not self.done and self.spellable:
            # The last word may grow and be spelled otherwise, but a rejection stands whatever follows.
            state, taken = self._steps(self._spell(words[-1])[0])
            if state is None and self._watcher.settles(self._context, self.tokens + taken) is False:
                self._state, self.tokens = None, self.tokens + taken
        return self.spellable and not self.done

    def end_early(self, text: str) -> None:
        """The reply was cut, so its last word may be a part. That can still be enough to accept it."""
        if self.wants_more(text):
            tail = (without_trace(text, self._reasoning, False) or "")[self._read :]
            state, taken = self._steps(self._spell(tail)[0])
            if state is None and self._watcher.settles(self._context, self.tokens + taken):
                self._state, self.tokens = None, self.tokens + taken

    def _steps(self, tokens: Tokens) -> tuple[object, list[int]]:
        state = self._state
        for count, token in enumerate(tokens, 1):
            if (state := self._watcher.step(state, token)) is None:
                return None, list(tokens[:count])
        return state, list(tokens)


class TextModel(Served):
    def __init__(self, chat: Chat, parts: Parts) -> None:
        super().__init__(parts)
        self._chat, self._speller = chat, Speller(self.vocabulary)

    def _logits(self, sequences: Sequence[Tokens], counts: Sequence[int], rough: bool) -> Iterator[Floats]:
        raise InputError(f"{self.info.name} takes only text, so it gives no logits.")

    def _logits_along(
        self, sequences: Sequence[Tokens], counts: Sequence[int], plainly: bool
    ) -> Iterator[Floats]:
        raise InputError(f"{self.info.name} takes only text, so it cannot score a continuation.")

    def openings(
        self, contexts: Iterable[Tokens], plainly: bool = False
    ) -> Iterator[dict[str, float] | None]:
        for found in self._run((self._opening(context, plainly) for context in contexts), alone=plainly):
            yield from found

    def _opening(self, context: Tokens, plainly: bool) -> Dialogue[dict[str, float] | None]:
        reply = yield from self._first(context, self._next_replay(context) if plainly else Draw())
        if not plainly and self._repeats(context, reply):
            yield from self._first(context, self._next_replay(context))
        if reply.ending in ("refusal", "key"):
            self._withheld(reply)
            return None
        if reply.reasoned or without_trace(reply.text, self.record.reasoning, whole=True) is None:
            return {}  # they would be about the trace
        return reply.first if reply.limit else None

    def _first(self, context: Tokens, draw: Draw) -> Dialogue[Reply]:
        turns = _turns(context)
        reply = self.client.recall(Reply, turns, "first", draw)
        if reply is None:
            read = self._unshared(context)
            try:
                reply = yield from self._chat.ask(
                    turns, 1, None, read, top_logprobs=self.offers.logprobs, **options_of(context)
                )
            except Refused as refusal:
                self._refused([], refusal)
                return Reply()
            self._heard(reply, read)
            if not self.client.recall(Reply, turns, "first", draw):  # another job's stays, to be compared
                self.client.keep(reply, turns, "first", draw)
        earlier = self.client.recall(Reply, turns, "first", Draw()) or reply
        moves = (abs(value - earlier.first.get(token, value)) for token, value in reply.first.items())
        if differ(reply, earlier, self.record) or max(moves, default=0) > self.tolerance:
            self.saw_noise()
        return reply

    def _heard(self, reply: Reply, positions: int) -> None:
        if reply.filtered and not self.client.took_a_prompt:
            self._count_refusal(reply.filtered)  # the filter may mind the turns that every prompt shares
        else:
            self._answered(positions)

    def _repeats(self, context: Tokens, reply: Reply) -> bool:
        """Noise shows first where a margin is thin, but a sample of the other requests is repeated too."""
        if reply.ending in ("refusal", "key") or not reply.limit:
            return False  # there is nothing to compare
        return self.offers.repeatable and zlib.crc32(repr(tuple(context)).encode()) % _REPEAT_EVERY == 0

    def _rollout(self, job: Rollout, watcher: Watcher) -> Dialogue[Rollout]:
        job.tokens, reply = yield from self._output(job.context, watcher, Draw())
        if self._repeats(job.context, reply):
            yield from self._replay(job.context, watcher, self._next_replay(job.context), 0)
        job.thin = self.offers.repeatable and reply.margin is not None and reply.margin < self.tolerance
        if job.thin and (reply.margin or 0) < -self.tolerance:
            self.client.remark(
                f"{self.info.name} did not always choose its likeliest token, so it may apply a penalty. "
                "The result is about the server with that setting. vllm: and llamacpp: turn penalties off."
            )
        return job

    def _replay(self, context: Tokens, watcher: Watcher, draw: Draw, expected: int) -> Dialogue[list[int]]:
        tokens, reply = yield from self._output(context, watcher, draw)
        earlier = (self.client.recall(Reply, _turns(context), other) for other in (Draw(), Draw(replay=1)))
        if any(other and differ(reply, other, self.record) for other in earlier):
            self.saw_noise()
        return tokens

    def _sample(self, context: Tokens, watcher: Watcher, draw: Draw) -> Dialogue[list[int]]:
        return (yield from self._output(context, watcher, draw))[0]

    def _output(self, context: Tokens, watcher: Watcher, draw: Draw) -> Dialogue[tuple[list[int], Reply]]:
        """The output's tokens, and the reply that they came from."""
        turns = _turns(context)
        settings = (
            {"temperature": draw.sampling[1]}
            if draw.sampling
            else {"top_logprobs": min(2, self.offers.logprobs)}
        )

        def transcript() -> Transcript:
            return Transcript(self._speller, watcher, context, self.record.reasoning)

        reply = self.client.recall(Reply, turns, draw) or Reply()
        while True:
            heard = transcript()
            if reply.ending == "stop":
                heard.wants_more(reply.text, whole=True)
            elif reply.ending:
                heard.end_early(reply.text)
            else:
                heard.wants_more(reply.text)
            limit = self._next_limit(reply, watcher, start_low=draw == Draw())
            if heard.done or not heard.spellable or limit is None:
                return self._concluded(heard, reply), reply
            read = self._unshared(context) if draw == Draw() else len(context)
            begun, most = reply, read + min(limit, watcher.longest)
            try:
                reply = yield from self._chat.ask(
                    turns, limit, lambda: transcript().wants_more, most, **settings, **options_of(context)
                )
            except Refused as refusal:
                if isinstance(context, Conversation) and context.blank and _BLANK.search(refusal.cause):
                    self.client.remark(
                        f"{self.info.name} takes no blank message, so a blank prompt has no output."
                    )
                    return [NO_OUTPUT], Reply()
                return self._refused([], refusal), Reply()
            self._heard(reply, read + min(limit, watcher.longest, len(self.vocabulary.spell(reply.text))))
            stored = self.client.recall(Reply, turns, draw) or begun  # another job may have asked meanwhile
            if stored == begun or _extent(reply) > _extent(stored):
                self.client.keep(reply, turns, draw)
            if not draw.sampling and any(differ(other, reply, self.record) for other in (begun, stored)):
                self.saw_noise()

    def _next_limit(self, reply: Reply, watcher: Watcher, start_low: bool) -> int | None:
        """None if asking again could give no more. A dropped stream may be billed in full, so it is low."""
        if reply.ending not in (None, "length"):
            return None
        server = self.record
        limits = [watcher.longest * 3 // 2 + 8]  # the server's tokens may be shorter than the prior's
        thinking = (
            server.reasons or reply.reasoned or without_trace(reply.text, server.reasoning, True) is None
        )
        if thinking and server.reasoning:
            limits = [limits[0] + server.reasoning.max_tokens]
        elif (
            start_low and watcher.typical_steps == 1 and watcher.longest > 4 * _FIRST_LIMIT and not reply.text
        ):
            limits.insert(0, _FIRST_LIMIT)
        return next((limit for limit in limits if limit > reply.limit or reply.ending is None), None)

    def _concluded(self, heard: Transcript, reply: Reply) -> list[int]:
        shown = without_trace(reply.text, self.record.reasoning, whole=True)
        if reply.ending in ("refusal", "key"):
            return self._withheld(reply)
        if heard.done:
            return heard.tokens
        if not heard.spellable:
            return self._lost(heard.tokens, "the reply held a character that the prior's tokenizer lacks")
        if shown is None:
            return self._lost([], "the reasoning trace never ended")
        if reply.ending == "stop":
            return (
                [*heard.tokens, min(self.info.stop_ids)] if shown else self._lost([], "the reply was empty")
            )
        return self._lost(heard.tokens, _WHY_LOST["length"])

    def _withheld(self, reply: Reply) -> list[int]:
        if reply.filtered:
            return self._not_taken([], reply.filtered)
        return self._lost([], _WHY_LOST[reply.ending or "refusal"])


def differ(first: Reply, second: Reply, server: Server) -> bool:
    """Whether two replies to one prompt cannot both be the start of one output."""
    if {first.ending, second.ending} & {"refusal", "key"}:
        return False
    texts = ((without_trace(r.text, server.reasoning, r.ending == "stop") or "", r) for r in (first, second))
    (short, reply), (long, _) = sorted(texts, key=lambda pair: len(pair[0]))
    return not long.startswith(short) or (reply.ending == "stop" and short not in ("", long))


def _extent(reply: Reply) -> tuple[int, bool, int]:
    return len(reply.text), reply.ending is not None, reply.limit


def _turns(context: Tokens) -> Turns:
    if not isinstance(context, Conversation):
        raise InputError("A server that takes only text cannot go on from bare tokens.")
    return context.turns
