"""Which sentences and clauses of a prompt only praise, urge, muse or lead in.

No list of words can tell: "Our chefs love every dish" says nothing, and "Our chefs can leave out nuts" is a
fact. So the default model reads each one, and a linear rule on its hidden states gives the odds, whichever
model the prompt is for. benchmarks/padding_weights.py fits that rule. To lose a fact is far worse than to
keep some padding, so the odds must be high, and some kinds of sentence stay whatever they are.
"""

import json
import re
from collections.abc import Callable, Sequence, Set
from pathlib import Path

from tersest.prompts.space import PromptSpace
from tersest.tasks.shrinking import english
from tersest.tasks.shrinking.meaning import forbids, has_a_condition, literal, masked, specifics, stems

WEIGHTS = Path(__file__).with_name("padding.json")
LIKELY, SURE = 1.2, 2.2
"""Log odds. A mere clause, an order, or a sentence with "not", "when" or "this", must reach the second."""
_A_RULE = -1.5
"""A sentence stays if one of its clauses has lower odds than these."""
_BETWEEN_CLAUSES = re.compile(
    r",? (?=because )|, (?=(?:and|but|so|since|as|which) )|; | [-\u2013\u2014] |\u2014|^[^,]{6,60}(, )"
)
_ORDERS_OR_POINTS = re.compile(
    rf"(?:this|that|these|those|always|be|sound|{'|'.join(english.ACTS.split())}) (?!you\b)", re.IGNORECASE
)
_PROHIBITION = re.compile(r"(?:never|do not|don't) ", re.IGNORECASE)
_REASON = re.compile(r"(?:because|since|as) (?:we|you|it|this|that)\b")
_FEWEST_WORDS, _LEAST_VOCABULARY = 3, 10_000
Odds = Callable[[Sequence[str]], Sequence[float]]


def odds_for(space: PromptSpace) -> Odds | None:
    """A toy model's prompt is not worth a download."""
    return None if space.prior.info.vocabulary_size < _LEAST_VOCABULARY else model_odds


def model_odds(texts: Sequence[str]) -> Sequence[float]:
    from tersest.models.sentence_vectors import sentence_vectors

    rule = json.loads(WEIGHTS.read_text())
    return list(sentence_vectors(texts) @ rule["weights"] + rule["bias"])


class Padding:
    def __init__(self, sentences: Sequence[str], odds: Odds | None) -> None:
        """With no `odds`, nothing is padding."""
        texts = list({text: None for each in sentences for text in (each, *_clauses(each))})
        self._odds = dict(zip(texts, odds(texts), strict=True)) if odds and texts else {}

    def is_all(self, sentence: str, said: Set[str]) -> bool:
        """`said` are the stems of the prompt's earlier sentences, whose names are no news."""
        clauses = (each for each in _clauses(sentence) if len(each.split()) >= _FEWEST_WORDS)
        has_a_rule = any(self._odds.get(each, 0) < _A_RULE for each in clauses)
        return self._is_empty(sentence, said, LIKELY) and not has_a_rule

    def is_surely(self, sentence: str) -> bool:
        return self._is_empty(sentence, frozenset(), SURE)

    def trimmed(self, sentence: str, said: Set[str]) -> str:
        """Without a first or last clause that is padding, such as "because nobody likes to wait"."""
        spans = _clause_spans(sentence)
        if len(spans) > 1 and self._may_end_before(sentence[slice(*spans[-1])], sentence, said):
            spans.pop()
            sentence = sentence[: spans[-1][1]] + ("." if sentence.endswith((".", "!")) else "")
        if len(spans) > 1 and self._is_empty(sentence[slice(*spans[0])], said, SURE):
            rest = re.sub(r"^(?:and|but|so) ", "", sentence[spans[1][0] :])
            if not (english.REFERS_BACK.match(rest) or english.DEPENDENT.match(rest)):
                return rest[:1].upper() + rest[1:] if rest.split()[0].isalpha() else rest
        return sentence

    def _may_end_before(self, clause: str, sentence: str, said: Set[str]) -> bool:
        """A model need not be told why it must not, and a small one repeats the reason as an excuse."""
        if _PROHIBITION.match(sentence) and _REASON.match(clause) and not has_a_condition(clause):
            return not _must_stay(clause, said) and self._odds.get(clause, _A_RULE) > _A_RULE
        return self._is_empty(clause, said, SURE)

    def _is_empty(self, text: str, said: Set[str], bar: float) -> bool:
        is_doubtful = forbids(text) or has_a_condition(text) or _ORDERS_OR_POINTS.match(text)
        return not _must_stay(text, said) and self._odds.get(text, 0) > (SURE if is_doubtful else bar)


def _must_stay(text: str, said: Set[str]) -> bool:
    news = (each for each in specifics(text) if not (each[0].isupper() and said >= set(stems(each))))
    return any(each.casefold() != "one" for each in news) or bool(english.BINDS.search(literal(masked(text))))


def _clauses(sentence: str) -> list[str]:
    return [sentence[slice(*span)] for span in _clause_spans(sentence)]


def _clause_spans(sentence: str) -> list[tuple[int, int]]:
    """Without what parts them, or the sentence's last stop."""
    breaks = [found.span(found.lastindex or 0) for found in _BETWEEN_CLAUSES.finditer(masked(sentence))]
    starts, ends = (
        [0, *(end for _, end in breaks)],
        [*(start for start, _ in breaks), len(sentence.rstrip(".!"))],
    )
    return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
