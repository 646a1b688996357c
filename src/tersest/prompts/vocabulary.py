"""Tokens as the bytes they show."""

import builtins
import codecs
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from rapidfuzz import fuzz, process

from tersest.errors import InputError, ModelError
from tersest.models.base import Floats, Tokens
from tersest.prompts.template import Renderer, Template

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_last_pieces: dict[Any, list[bytes]] = {}
"""Repeated calls mostly bring the same tokenizer."""


class Vocabulary(ABC):
    """Control tokens, and logits that have no token, show nothing and are never in a prompt."""

    chat_template: str | None = None
    opening: Tokens = ()
    closing: Tokens = ()
    """The tokens that the tokenizer puts before and after plain text, if any."""

    def __init__(self, pieces: list[bytes], control_texts: list[str], added: dict[str, int]) -> None:
        """`added` holds the tokens that stand for a whole marker, control tokens among them."""
        self.pieces, self.control_texts, self.added = pieces, control_texts, added
        self.usable = np.fromiter(map(bool, pieces), np.bool_, len(pieces))

    @abstractmethod
    def encode(self, text: str) -> Tokens:
        """`text` as a template's rendering is read: control text becomes control tokens."""

    @abstractmethod
    def spell(self, text: str) -> Tokens:
        """`text` as ordinary text."""

    def encode_each(self, texts: list[str]) -> list[Tokens]:
        return list(map(self.encode, texts))

    @cached_property
    def usable_ids(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.usable).tolist())

    @cached_property
    def by_piece(self) -> dict[builtins.bytes, list[int]]:
        """In the order of their bytes."""
        found = defaultdict(list)
        for token in sorted(range(len(self.pieces)), key=self.pieces.__getitem__):
            found[self.pieces[token]].append(token)
        return dict(found)

    def variants(self, token: int) -> list[int]:
        """The tokens that differ from this one only in letter case or a leading space."""
        word = self.pieces[token].strip()
        forms = (space + form for form in (word, word.lower(), word.capitalize()) for space in (b" ", b""))
        return list(
            dict.fromkeys(self.by_piece[form][-1] for form in forms if form and form in self.by_piece)
        )

    def pieces_that(self, go_on: Callable[[builtins.bytes], bool]) -> list[int]:
        """The tokens whose bytes pass a test. If some bytes fail it, all that begin with them must."""
        ordered, found, place = self._ordered, [], 0
        while place < len(ordered):
            piece = ordered[place]
            failed = next((piece[:n] for n in range(1, len(piece) + 1) if not go_on(piece[:n])), None)
            if failed is None:
                found += self.by_piece[piece]
            place = bisect_right(ordered, piece if failed is None else failed + b"\xff" * 256, place + 1)
        return found

    @cached_property
    def _ordered(self) -> list[builtins.bytes]:
        return list(self.by_piece)

    def template(self, rendered_at: str | None) -> Renderer | None:
        """None for a base model."""
        return None

    def bytes(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.pieces.__getitem__, tokens))

    def show(self, tokens: Iterable[int]) -> str:
        return readable(self.bytes(tokens))

    def label(self, token: int) -> str:
        return self.pieces[token].decode(errors="backslashreplace")

    def spelled_like(self, groups: Iterable[Tokens]) -> Floats:
        """How like each group each token is, where there are no embeddings to go by: [groups, vocabulary]."""
        return np.asarray(
            process.cdist(list(map(self.bytes, groups)), self.pieces, scorer=fuzz.ratio), np.float32
        )

    def require_spellable(self, text: str, role: str) -> Tokens:
        shown = self.show(tokens := self.spell(text))
        if shown in (text, " " + text):  # some tokenizers open every text with a space
            return tokens
        index = max(_agreement(text, shown), _agreement(text, shown.removeprefix(" ")))
        character = text[min(index, len(text) - 1)]
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        raise InputError(
            f"This model's tokenizer drops or changes character {index + 1} of the {role}, "
            f"{character!r} ({name}). Remove or replace it."
        )

    def require_no_control(self, text: str, role: str) -> None:
        for control in self.control_texts:
            if control in text:
                raise InputError(f"The {role} holds {control!r}, which this model reads as a control token.")


class LocalVocabulary(Vocabulary):
    """A transformers tokenizer's."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        control = {*tokenizer.all_special_ids, *(id_ for id_, token in added.items() if token.special)}
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        key = self._backend and (hash(self._backend.to_str()), type(tokenizer), size, frozenset(control))
        pieces = _last_pieces.get(key) or _pieces(tokenizer, size, control)
        _last_pieces.clear()
        if key:
            _last_pieces[key] = pieces
        super().__init__(
            pieces, tokenizer.convert_ids_to_tokens(sorted(control)), tokenizer.get_added_vocab()
        )
        self.chat_template = str(tokenizer.chat_template) if tokenizer.chat_template else None
        whole, own = tuple(tokenizer.encode("a")), self.encode("a")
        at = next((at for at in range(len(whole)) if whole[at : at + len(own)] == own), len(whole))
        self.opening, self.closing = whole[:at], whole[at + len(own) :]

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_each(self, texts: list[str]) -> list[Tokens]:
        if self._backend is None:
            return super().encode_each(texts)
        self.encode("")  # each call leaves its settings, such as padding, in the back end
        return [tuple(each.ids) for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def spell(self, text: str) -> Tokens:
        ids = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return tuple(id_ for id_ in ids if id_ < len(self.pieces))

    def template(self, rendered_at: str | None) -> Renderer | None:
        return Template(self.tokenizer, rendered_at) if self.chat_template else None


def readable(data: bytes) -> str:
    """Output bytes as text. A character that is not finished yet is left out, never halved."""
    return codecs.getincrementaldecoder("utf-8")("replace").decode(data)


def _agreement(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _pieces(tokenizer: Any, size: int, control: set[int]) -> list[bytes]:
    names = {id_: name for name, id_ in tokenizer.get_vocab().items() if id_ < size and id_ not in control}
    if not names:
        raise ModelError("The model's tokenizer is empty. Its folder needs the tokenizer's files too.")
    pieces = _spelled(tokenizer, names)
    return [pieces.get(id_, b"") for id_ in range(size)]


def _spelled(tokenizer: Any, names: dict[int, str]) -> dict[int, bytes]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    decoder = (
        None if backend is None or backend.decoder is None else json.loads(backend.decoder.__getstate__())
    )
    kinds = {part["type"] for part in decoder.get("decoders", [decoder])} if decoder else set()
    if "ByteLevel" in kinds:
        byte_of = _byte_level_alphabet()
        added = tokenizer.added_tokens_decoder
        return {
            id_: name.encode() if id_ in added else bytes(byte_of[c] for c in name if c in byte_of)
            for id_, name in names.items()
        }

    # Decoders treat the first token of a text specially, so each is read after another.
    def decode(batch: list[list[int]]) -> Any:
        return tokenizer.batch_decode(batch, clean_up_tokenization_spaces=False)

    anchor = min((id_ for id_, name in names.items() if name.isalnum()), default=min(names))
    skip = len(decode([[anchor]])[0])
    pieces = {}
    for (id_, name), text in zip(names.items(), decode([[anchor, id_] for id_ in names]), strict=True):
        raw = _BYTE_TOKEN.fullmatch(name) if text[skip:] != name else None
        pieces[id_] = bytes.fromhex(raw[1]) if raw else text[skip:].encode()
    return pieces


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level vocabularies write a printable byte as itself, and the others as U+0100 onwards."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
