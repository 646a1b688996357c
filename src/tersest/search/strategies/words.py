"""Which words of a text say what it is about, and which a person would not have typed."""

import re

import regex

_WORD = re.compile(r"\w[\w'\u2019-]*")
_COMMON = re.compile(
    "a|an|and|are|as|at|be|been|but|by|can|do|does|for|from|had|has|have|he|her|his|i|if|in|is|it|its|"
    "me|my|of|on|or|our|she|so|that|the|their|them|there|they|this|to|us|was|we|were|what|when|which|"
    "while|who|will|with|would|you|your",
    re.IGNORECASE,
)
_LETTERS = regex.compile(r"[\p{L}\p{M}\p{N}]+")
_ODD_WORD = regex.compile(r"\p{Ll}\p{Lu}|\p{Lu}{2}\p{Ll}{2}|[a-z]{2}\p{N}")
_UNTYPED = regex.compile(
    r"""^[^\p{L}\p{N}"¿¡«] | \s\s | \t | [^:]\n | \s[,.;)] | \(\s  # stray spaces
    | [\s,;(/-]$ | \b(?:an?|of):$ | \b(?:the|and)\W?$  # loose ends
    | [,.:;?!]{2} | [a-z][,:;?!]\p{L} | [a-z]\.\p{Lu}  # doubled marks, and marks with no space after them
    | (?i:\b(\w+)\ \1\b) | (?<!\w)'[^']*$  # doubled words, and a quotation that never closes
    | [^\p{L}\p{M}\p{N}\s.,:;?!'"()/+#%$&=¿¡«»\u2019\u3000-\u303f\uff00-\uff20-]""",
    regex.VERBOSE,
)
_ENGLISH = re.compile(r"\b(?:the|and|of|is|are|you)\b", re.IGNORECASE)
_WRONG_ARTICLE = re.compile(r" a [aei]| an [b-df-gj-np-tv-z]")
_LOOSE_END = re.compile(r" (?:an?|of|or|that|my)[?.]?$")
_CAPITALISED = re.compile(r"(?<=[a-z] )[A-Z][a-z]*\b")


def is_typed(text: str, known: str) -> bool:
    """By its characters alone. The `known` text says whether it is English, and its words may be odd."""
    paired = text.count('"') % 2 == 0 and text.count("(") == text.count(")")
    if not paired or _UNTYPED.search(text) or (_WRONG_ARTICLE.search(text) and _ENGLISH.search(known)):
        return False
    odd = set(filter(_ODD_WORD.search, _LETTERS.findall(text)))
    return not odd or odd.issubset(_LETTERS.findall(known))


def has_a_slip(request: str, reply: str) -> bool:
    """Whether a request for this reply is seldom typed so. In mid-sentence, only a name has a capital."""
    if _LOOSE_END.search(request) or not is_typed(request, reply):
        return True
    return any(
        word != "I" and (not is_keyword(word) or (word not in reply and word.lower() in reply))
        for word in _CAPITALISED.findall(request)
    )


def keywords(text: str) -> list[str]:
    words = _WORD.findall(text)
    return list(dict.fromkeys(word for word in words if is_keyword(word))) or words


def is_keyword(word: str) -> bool:
    return bool(re.match(r"\w", word)) and not _COMMON.fullmatch(word)
