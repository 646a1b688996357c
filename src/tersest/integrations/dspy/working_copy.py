"""A working copy of a program, with some of its sentences and demos left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dspy.adapters.utils import _get_adapter

from tersest.errors import InputError
from tersest.segments import sentences


@dataclass(frozen=True)
class Piece:
    predictor: str
    kind: Literal["sentence", "demo"]
    index: int


Cut = frozenset[Piece]


class WorkingCopy:
    def __init__(self, student: Any, keep: Sequence[str], count: Callable[[str], int]) -> None:
        self.program, self._count = student.deepcopy(), count
        self.predictors: dict[str, Any] = dict(self.program.named_predictors())
        self._signatures = {name: each.signature for name, each in self.predictors.items()}
        self._sentences = {name: _pieces(each.instructions) for name, each in self._signatures.items()}
        self._demos = {name: list(each.demos) for name, each in self.predictors.items()}
        for text in keep:
            if not any(text.strip() and text in each.instructions for each in self._signatures.values()):
                raise InputError(
                    f"keep={text!r:.60} is in no predictor's instructions. It must match exactly."
                )
        self.pieces = [
            piece
            for name in self.predictors
            for piece in (
                *(Piece(name, "sentence", index) for index in _free(self._sentences[name], keep)),
                *(Piece(name, "demo", index) for index in range(len(self._demos[name]))),
            )
        ]

    @property
    def demos(self) -> list[Any]:
        return [demo for demos in self._demos.values() for demo in demos]

    @property
    def instructions(self) -> str:
        return "\n".join(each.instructions for each in self._signatures.values())

    def allows(self, cut: Cut) -> bool:
        """DSPy puts words of its own in place of empty instructions, so each keeps a sentence."""
        return all(self.kept(name, "sentence", cut) for name, own in self._sentences.items() if own)

    def kept(self, predictor: str, kind: Literal["sentence", "demo"], cut: Cut) -> list[int]:
        whole = (self._sentences if kind == "sentence" else self._demos)[predictor]
        return [index for index in range(len(whole)) if Piece(predictor, kind, index) not in cut]

    def without(self, cut: Cut) -> Any:
        """The working copy, until the next call."""
        for name, predictor in self.predictors.items():
            own, kept = self._sentences[name], self.kept(name, "sentence", cut)
            predictor.demos = [self._demos[name][index] for index in self.kept(name, "demo", cut)]
            predictor.signature = self._signatures[name]
            if len(kept) < len(own):
                predictor.signature = predictor.signature.with_instructions(_joined(own, kept))
        return self.program

    def sizes(self, cut: Cut) -> dict[str, int]:
        """Of all that the adapter sends for each predictor, apart from a row's own inputs."""
        self.without(cut)
        adapter = _get_adapter()
        return {
            name: sum(map(self._count, _texts(adapter.format(each.signature, each.demos, {}))))
            for name, each in self.predictors.items()
        }

    def weight(self, piece: Piece) -> int:
        """Roughly what leaving it out saves."""
        if piece.kind == "sentence":
            return len(self._sentences[piece.predictor][piece.index])
        return sum(len(f"{key} {value}") for key, value in self._demos[piece.predictor][piece.index].items())


def _texts(prompt: Any) -> list[str]:
    system = [prompt.system] if isinstance(prompt.system, str) else prompt.system or ()
    parts = [*system, *(part for message in prompt.messages for part in message.parts)]
    return [part if isinstance(part, str) else getattr(part, "text", "") for part in parts]


def _pieces(instructions: str) -> list[str]:
    """Sentences, each with the space after it. A list's number stays with its item, and a fence whole."""
    pieces: list[str] = []
    for sentence in sentences(instructions):
        last = pieces[-1] if pieces else ""
        numbers = last.strip().rstrip(".)").isdigit() and not last.endswith("\n")
        if last and (not sentence.strip() or numbers or last.count("```") % 2):
            pieces[-1] += sentence
        else:
            pieces.append(sentence)
    return pieces


def _free(pieces: list[str], keep: Sequence[str]) -> list[int]:
    """The pieces that no kept text touches."""
    whole, start, free = "".join(pieces), 0, []
    for index, piece in enumerate(pieces):
        end = start + len(piece.rstrip())
        if not any(text in whole[max(0, start - len(text) + 1) : end + len(text) - 1] for text in keep):
            free.append(index)
        start += len(piece)
    return free


def _joined(pieces: list[str], kept: list[int]) -> str:
    """Where a line's last sentence goes, its line break stays."""
    parts = []
    for index, following in zip(kept, [*kept[1:], len(pieces)], strict=True):
        gaps = [piece[len(piece.rstrip()) :] for piece in pieces[index:following]]
        parts += [pieces[index].rstrip(), max(gaps, key=lambda gap: (gap.count("\n"), bool(gap)))]
    return "".join(parts).strip()
