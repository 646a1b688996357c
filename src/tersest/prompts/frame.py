"""The tokens around a prompt, and the test that a prompt can be pasted between them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice, takewhile

from tersest.errors import InputError, ModelError
from tersest.models.base import Tokens
from tersest.prompts.conversation import PLACEHOLDER
from tersest.prompts.splice import PROBES, Splice
from tersest.prompts.template import Turns
from tersest.prompts.vocabulary import LocalVocabulary, Vocabulary
from tersest.results.base import Message


class Frame:
    """`prefix + prompt + suffix` is what the model reads. A base model has no `messages`."""

    as_text = False
    """The generator is sent the conversation itself, and only the prior reads these tokens."""
    takes_empty = True
    """Whether the empty prompt is one. It is not if the model would have nothing to read."""
    first_context: Tokens = ()
    """What a prompt's first token is rated after: the prefix, or with none the start of a document."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        start_id: int | None,
        messages: list[Message] | None = None,
        rendered_at: str | None = None,
        given: str | None = None,
        start_token: bool | None = True,
    ) -> None:
        """With `start_token` None, a base model reads what its tokenizer adds to a text."""
        self.vocabulary, self.given = vocabulary, given
        if given is not None:
            vocabulary.require_no_control(given, "given text")
            vocabulary.require_spellable(given, "given text")
        self._start: Tokens = ()
        self._end: Tokens = ()
        self._template = vocabulary.template(rendered_at)
        if self._template or self.as_text:
            messages = messages or [Message(role="user", content=PLACEHOLDER)]
        elif messages is not None:
            raise InputError("This model has no chat template, so --system and --messages do not apply.")
        if self._template is None:
            if start_id is None:
                raise ModelError("This model has neither a chat template nor a start token.")
            self.first_context = (start_id,)
            if start_token or self.as_text:
                self._start = self.first_context
            elif start_token is None:
                self._start, self._end = vocabulary.opening, vocabulary.closing
        for turn in messages or []:
            vocabulary.require_no_control(turn.content, f"{turn.role} turn")
            vocabulary.require_spellable(turn.content.replace(PLACEHOLDER, ""), f"{turn.role} turn")
        self.messages = messages
        self.rendered_at = self._template.rendered_at if self._template else None
        self.prefix, self.suffix, self._absorbs_space = self._measure()
        self._empty = self.read("")
        self.takes_empty, self.first_context = bool(self._empty), self.prefix or self.first_context

    def context(self, prompt: Tokens) -> Tokens:
        return self._around(prompt)

    def _around(self, prompt: Tokens) -> Tokens:
        # With nothing between them, the template's own pieces may merge.
        return self.prefix + prompt + self.suffix if prompt else self._empty

    def tokens(self, text: str) -> Tokens | None:
        """The prompt that pasting `text` gives, or None if it disturbs the frame."""
        read = self.read(text)
        if read == self._empty:
            return () if self.takes_empty else None
        return self._between(read, self.prefix, self.suffix)

    def _between(self, read: Tokens, prefix: Tokens, suffix: Tokens) -> Tokens | None:
        prompt, usable = read[len(prefix) : len(read) - len(suffix)], self.vocabulary.usable
        whole = prompt and prefix + prompt + suffix == read and max(prompt) < len(usable)
        return prompt if whole and all(map(usable.item, prompt)) else None

    def text(self, prompt: Tokens) -> str | None:
        """The text whose pasting gives `prompt`, or None if there is none."""
        return next((text for text in self._spellings(prompt) if self.tokens(text) == prompt), None)

    def _spellings(self, prompt: Tokens) -> list[str]:
        try:
            text = self.vocabulary.bytes(prompt).decode()
        except UnicodeDecodeError:
            return []
        return [text[1:], text] if self._absorbs_space and text.startswith(" ") else [text]

    def tokens_of_each(self, texts: Sequence[str]) -> list[Tokens | None]:
        """As `tokens`, but without the template where it can be. No witness rests on this."""
        if self._splice is None:
            return list(map(self.tokens, texts))
        return self._spliced(texts, *self._splice)

    def _spliced(
        self, texts: Sequence[str], splice: Splice, prefix: Tokens, suffix: Tokens
    ) -> list[Tokens | None]:
        empty, *reads = splice.read(["", *texts])
        return [
            self._between(read, prefix, suffix) if read != empty and text.strip() else self.tokens(text)
            for text, read in zip(texts, reads, strict=True)
        ]

    def pasteable(self, prompts: Sequence[Tokens]) -> list[bool]:
        """Whether each has a `text`.

        A template that changes some texts in a way that the probes missed can only make this say yes too
        often, since a changed text has other tokens. So no prompt is ever left out of a proof.
        """
        if self._splice is None:
            return [self.text(prompt) is not None for prompt in prompts]
        tried = [(prompt, text) for prompt in prompts for text in self._spellings(prompt)]
        pasted = zip(tried, self.tokens_of_each([text for _, text in tried]), strict=True)
        found = {prompt for (prompt, _), tokens in pasted if tokens == prompt}
        return [prompt in found for prompt in prompts]

    @cached_property
    def _splice(self) -> tuple[Splice, Tokens, Tokens] | None:
        """With its stretch's tokens before and after a prompt. None unless it pastes as the template does."""
        if not isinstance(self.vocabulary, LocalVocabulary):
            return None
        try:
            splice, true = Splice.of(self.vocabulary, self._render), list(map(self.tokens, PROBES))
        except InputError:
            return None
        if splice is None:
            return None
        found = splice, *_ends(splice.read(self._letters))
        return found if self._spliced(PROBES, *found) == true else None

    def loose_text(self, prompt: Tokens) -> str:
        """Text to edit, for any token list."""
        text = self.vocabulary.bytes(prompt).decode(errors="ignore")
        return text.removeprefix(" ") if self._absorbs_space else text

    def read(self, text: str) -> Tokens:
        """All that the model reads when `text` is pasted in."""
        return self._start + self.vocabulary.encode(self._render(text)) + self._end

    def turns(self, text: str) -> Turns:
        text = self._after_given(text)
        return [
            {"role": t.role, "content": t.content.replace(PLACEHOLDER, text)} for t in self.messages or []
        ]

    def _after_given(self, text: str) -> str:
        return text if self.given is None else f"{self.given}\n{text}"

    def _render(self, text: str) -> str:
        return self._template.render(self.turns(text)) if self._template else self._after_given(text)

    def _measure(self) -> tuple[Tokens, Tokens, bool]:
        """The frame is what stays the same when different letters are pasted in."""
        letters = (piece.strip().decode() for piece in self.vocabulary.pieces if piece.strip().isalpha())
        probes = self._letters = list(dict.fromkeys(islice(letters, 64)))
        reads = [self.read(probe) for probe in probes]
        prefix, suffix = _ends(reads)
        middles = [self.vocabulary.show(read[len(prefix) : len(read) - len(suffix)]) for read in reads]
        for space in ("", " "):
            if (prefix or self.first_context) and len(probes) > 1 and middles == [space + p for p in probes]:
                return prefix, suffix, bool(space)
        raise InputError(
            f"The prompt's tokens cannot be told from those around it. {PLACEHOLDER} must be rendered once, "
            "unchanged, with a space or line break between it and the words beside it."
        )


def _ends(reads: list[Tokens]) -> tuple[Tokens, Tokens]:
    prefix = shared_start(reads)
    return prefix, shared_start([read[len(prefix) :][::-1] for read in reads])[::-1]


def shared_start(sequences: list[Tokens]) -> Tokens:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    return tuple(column[0] for column in columns)
