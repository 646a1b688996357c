"""Whether a plain text is running prose, or a list with one text on each line."""

import re
from itertools import groupby, pairwise
from statistics import median

_SAMPLE_CHARACTERS = 200_000
_CLOSERS = "\"'\u201d\u2019)]*_"
_SENTENCE_ENDS = (*".!?\u2026\u3002\uff01\uff1f",)
_CLAUSE_ENDS = (*",;:\u2014\uff0c\u3001",)
_SENTENCE_BREAK = re.compile(r"[.!?](\W|$)|[\u3002\uff01\uff1f]")
_PARAGRAPH, _SPACED_PARAGRAPH = 300, 150
"""A line of this many characters is a paragraph. With blank lines between the lines, fewer will do."""
_HEADING, _UNDER_A_HEADING = 30, 100
"""The most characters of a heading, and the fewest of a paragraph where there are headings."""
_FEWEST_BLOCKS, _LINES_IN_A_BLOCK = 3, 6
"""A list in groups has fewer blocks between its empty lines, or more lines in each."""
_SPREAD = 3.5
"""How many times as long as its short lines a document's long ones are."""
_WRAPPED_WIDTHS = range(20, 133)


def is_prose(text: str) -> bool:
    """Its lines are paragraphs, or form sections, or are indented by turns, or its sentences run on."""
    text = text[:_SAMPLE_CHARACTERS].strip()
    lines = [line.rstrip() for line in text.splitlines()]
    if not (filled := [line for line in lines if line]):
        return False
    pairs = [(line, following) for line, following in pairwise(lines) if line and following]
    if _is_uneven(lines):
        return True
    if is_spaced := len(filled) > 1 and len(pairs) < len(filled) / 4:
        pairs = list(pairwise(filled))
    least = _SPACED_PARAGRAPH if is_spaced else _PARAGRAPH
    if 3 * sum(len(line) for line in filled if _is_paragraph(line, least)) >= sum(map(len, filled)):
        return True
    indented = sum(line.startswith(("  ", "\t")) for line in filled)
    if max(3, len(filled) / 5) <= indented < len(filled) - 1:
        return True
    width = sorted(map(len, filled))[int(0.9 * (len(filled) - 1))]
    running = sum(_runs_on(line, following, width) for line, following in pairs)
    return running >= max(2, len(pairs) / 3, len(filled) / 6) and bool(_SENTENCE_BREAK.search(text))


def _is_uneven(lines: list[str]) -> bool:
    """A list's lines are alike, and evenly spaced. A document has headings, short lines and longer blocks."""
    blocks = [list(block) for is_filled, block in groupby(lines, bool) if is_filled]
    later = [line for block in blocks for line in block][1:]  # the first may be a list's title
    labels = sum(len(line) <= _HEADING and not _ends_a_sentence(line) for line in later)
    body = sum(len(line) for line in later if len(line) >= _UNDER_A_HEADING and _SENTENCE_BREAK.search(line))
    if labels and 2 * body >= sum(map(len, later)) and 20 * labels >= len(later):
        return True
    sizes = [len(block) for block in blocks[1:]]
    is_ragged = len(sizes) >= _FEWEST_BLOCKS and max(sizes) > 1 and median(sizes) <= _LINES_IN_A_BLOCK
    lengths = sorted(map(len, later))
    if is_ragged:
        short, long = lengths[len(later) // 8], lengths[-1 - len(later) // 8]
        are_sentences = sum(map(_ends_a_sentence, later)) > 0.9 * len(later)
        if (long >= _SPREAD * short and not are_sentences) or (labels and median(lengths) >= 2 * _HEADING):
            return True
    bare_marks = sum(not any(map(str.isalnum, line)) for line in later if len(line.strip()) < 3)
    return bare_marks >= max(3, len(later) / 10)  # such as the braces of code


def _is_paragraph(line: str, least: int) -> bool:
    if "\u3002" in line:  # Chinese and Japanese say in one character what others do in three
        return 3 * len(line) >= least
    if len(line) >= 2 * _PARAGRAPH:
        return " " in line
    # An excerpt that was cut to a number of tokens ends in the middle of a sentence.
    return len(line) >= least and _ends_a_sentence(line)


def _ends_a_sentence(line: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(_SENTENCE_ENDS)


def _runs_on(line: str, following: str, width: int) -> bool:
    """The sentence goes on in the next line, as in verse, or where the next word did not fit."""
    words, next_word = line.split(), following.split()[0]
    if len(words) < 3 and line.isascii():
        return False
    if line.endswith(_CLAUSE_ENDS):
        return True
    is_full = width in _WRAPPED_WIDTHS and len(line) + 1 + len(next_word) >= 0.9 * width
    is_shouting = words[-1].isupper() and next_word.isupper()
    goes_on = next_word[0].isalpha() and (is_shouting or not next_word[0].isupper())
    return is_full and goes_on and not _ends_a_sentence(line)
