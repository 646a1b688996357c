"""Which words of a text say what it is about."""

import re

_WORD = re.compile(r"\w[\w'\u2019-]*")
_COMMON = re.compile(
    "a|an|and|are|as|at|be|been|but|by|can|do|does|for|from|had|has|have|he|her|his|i|if|in|is|it|its|"
    "me|my|of|on|or|our|she|so|that|the|their|them|there|they|this|to|us|was|we|were|what|when|which|"
    "while|who|will|with|would|you|your",
    re.IGNORECASE,
)


def keywords(text: str) -> list[str]:
    words = _WORD.findall(text)
    return list(dict.fromkeys(word for word in words if is_keyword(word))) or words


def is_keyword(word: str) -> bool:
    return bool(re.match(r"\w", word)) and not _COMMON.fullmatch(word)
