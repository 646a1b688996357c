"""The final answer of a worked solution, in a data set or in a model's reply."""

import re
from fractions import Fraction

import regex

_NUMBER = r"[-\u2212]?\$?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:/\d+)?"
_HASHES = re.compile(r"(?:^|\s)####[ \t]*(\S[^\n]{0,79})(?:\nThe answer is[^\n]*)?\s*\Z")
_BOXED = regex.compile(r"\\(?:boxed|fbox)\s*(\{((?:[^{}]++|(?1))*+)\})")
_STATED = re.compile(r"\banswer(?: is\b:?|:)[ \t*]*([^\n]+)", re.IGNORECASE)
_CONCLUDED = re.compile(
    r"[.\n]\s*(?:(?:\w+,? )?the (?:final )?answer is:? |[#* ]*+(?:final )?answer\**:)[\s*]*+"
    r"([^\n]{1,40}?)[.*]*\s*\Z",
    re.IGNORECASE,
)
_NUMBERS = re.compile(rf"(?<![\w.]){_NUMBER}")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_WORDS_IN_TEX = re.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}")
_UNIT = re.compile(r"(?<=\d)(?:\s*\\text\{[^{}\d]*\}|\s+[a-z]{2,}|\\?%|\^\{?\\circ\}?)\s*\Z")
_ORNAMENT = re.compile(r"[\s$*]|\\(?:left|right|[!,;()\[\]$])")
_LONGEST_NUMBER = 100
_LONGEST_ENDING = 300


def marked_answer(solution: str) -> str | None:
    """GSM8K's last line after ####, MATH's last box, or a closing "Answer: ..." or the like. Else None."""
    solution = solution.rstrip()
    ending = max(0, len(solution) - _LONGEST_ENDING)
    hashes = _HASHES.search(solution, ending)
    # A line that is no number may be a heading in Markdown, unless it closes a paragraph of working.
    if hashes and (_value(hashes[1]) is not None or (hashes.start() and "\n\n" not in solution.strip())):
        return hashes[1].strip()
    if box := _BOXED.match(solution, max(0, solution.rfind("\\boxed"), solution.rfind("\\fbox"))):
        return str(box[2]).strip() or None
    return concluded[1].strip() if (concluded := _CONCLUDED.search(solution, ending)) else None


def arrives_at(reply: str, answer: str, finished: bool) -> bool:
    """Whether a reply's final answer is `answer`. One that was not `finished` must have marked it."""
    given = marked_answer(reply)
    if not finished and (given is None or reply.rstrip(" ").endswith(given)):  # it may be half written
        return False
    if given is None and (stated := _STATED.findall(reply)):
        given = stated[-1]
    if _value(answer) is None:
        return _bare(given or reply.strip().rpartition("\n")[2]) == _bare(answer)
    if given is not None and _BOXED.search(reply):  # a box holds the answer alone, but for its unit
        return _value(_UNIT.sub("", given)) == _value(answer)
    # "The answer is 3 + 1 = 4, since 2 is even" gives 4.
    stated = _NUMBERS.findall(_without_tex(given or "").rpartition("=")[2])[:1]
    numbers = stated or _NUMBERS.findall(_without_tex(reply))
    return bool(numbers) and _value(numbers[-1]) == _value(answer)


def _without_tex(text: str) -> str:
    text = _WORDS_IN_TEX.sub(r"\1", _FRACTION.sub(r"\1/\2", text))
    return text.replace("{,}", ",").replace("\\!", "").replace("\\dfrac", "\\frac").replace("\\$", "$")


def _bare(text: str) -> str:
    return _ORNAMENT.sub("", _without_tex(text)).rstrip(".").casefold()


def _value(text: str) -> Fraction | None:
    if len(bare := _bare(text)) > _LONGEST_NUMBER or not re.fullmatch(_NUMBER, bare):
        return None
    above, _, below = bare.replace(",", "").replace("\u2212", "-").partition("/")
    return Fraction(above) / int(below or 1) if int(below or 1) else None
