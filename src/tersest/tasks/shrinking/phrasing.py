"""Fewer words for the same sentence, by the edits that a copy editor makes without thinking.

Few queries would show that an edit broke a rule, so each edit applies only where its words have one reading.
"""

import re
from collections.abc import Iterable

from tersest.tasks.shrinking import english
from tersest.tasks.shrinking.meaning import forbids, masked

_STRESS, _PRAISE, _ACTS, _MANNERS = (
    "|".join(words.split()) for words in (english.STRESS, english.PRAISE, english.ACTS, english.MANNERS)
)
_AN_ORDER = (
    r"(?=(?:(?:always|never|not|do not|only|also|first|then|just|\w+ly) )*"
    rf"(?:{_ACTS}|(?:be|are) (?:always |as |very |\w+ly )?(?:{_MANNERS}))\b)"
)
"""What follows can stand alone as one. "You should have access" and "you need to be told" cannot."""
_A_CLAUSE = r"(?=(?!down|in |for |as |on ).* (?:are|have|do|can|cannot|may|must|will|should|\w+s)\b)"
_UNCONDITIONAL = rf"(?!.*(?:{english.CONDITION.pattern}|{english.FIGURE_OF_SPEECH.pattern}))"
_DICTATED = re.compile(
    r"\b(?:the|like|as|avoid|use) (?:words?|phrases?|terms?)\b|\b(?:words|phrases|terms) (?:like|such as)\b"
    r"|\b(?:say|reply|respond|answer|write|with|exactly): "
    r"|\b(?:tell|say|explain|remind|inform|warn)\b[^,]* that\b.*\byou\b",
    re.IGNORECASE,
)
"""The sentence gives words to be said or avoided, with no quotation marks to protect them."""
_OPENING = r"(?:^|(?<=, )|(?<=, and )|(?<=, so ))"
_MUST = r"(?:must|should|need to|have to|are (?:required|expected|supposed) to)"
_MATTERS = r"(?:important|essential|crucial|vital|critical|imperative|necessary|of the utmost importance)"
_DO_NOT = r"(?:do not|don't|never)"
_ALIKE = "|".join(word for words in english.SYNONYMS for word in words.split())
_PAIR = re.compile(rf"\b({_ALIKE})(?:,| and) ({_ALIKE})\b")
_Edits = Iterable[tuple[str, str]]
_ASSISTANT = r"the (?:assistant|bot|chatbot|ai)"
_WORDY: _Edits = (
    (r"^\*\*([\w -]+?)(?::\*\*|\*\*:) ", r"\1: "),
    (r"^(\w{4,}?)s?: (?=[^.]*\b\1)", ""),  # a label that its sentence repeats
    (
        r"(\b(?:never|not|don't|always|avoid)\b[^,.;]*?),? (?:(?:under|in) any circumstances?|no matter what"
        r"|at all costs)(?:,|(?=[.!]|$))",
        r"\1",
    ),
    (r" whatsoever\b", ""),
    (rf"(?<!not )(?<!n't )(?<!never )(?<!is )(?<!are )\b(?:{_STRESS}) (?={_MATTERS}|{_PRAISE}|careful)", ""),
    (rf"(?<=is )(?:(?:{_STRESS}) )+(?={_MATTERS})|(?<!not )\b(?:completely|totally) (?=free)", ""),
    (r"(?<!not )(?<!n't )\b(?:absolutely|actually|basically|definitely|genuinely|truly) ", ""),
    (r"^(?:first and foremost|additionally|in addition|furthermore|moreover|also|above all|again)[,:] ", ""),
    (r"^(?:important|note|reminder|remember|as a reminder|to repeat|once again|as mentioned \w+)[,:] ", ""),
    (r"^(?:for your information|just so you know|of course|now), |^please (?=remember|note)", ""),
    (r"^it (?:should|must) be (?:noted|remembered|mentioned|stressed) that ", ""),
    (
        rf"{_OPENING}(?:(?:i|we)(?: would|'d) (?:really )?(?:appreciate|like|love) it"
        rf"|it would be (?:great|nice)) if you (?:could|would) {_AN_ORDER}",
        "",
    ),
    (rf"{_OPENING}(?:the best thing to do is|(?:you|{_ASSISTANT}) will (?:need|want)) to {_AN_ORDER}", ""),
    (rf"{_OPENING}{_ASSISTANT} (?:shall|must|should|is (?:required|expected) to) {_AN_ORDER}", "you must "),
    (rf"^you are (?:not (?:allowed|permitted)|(?:strictly )?forbidden) to {_AN_ORDER}", "do not "),
    (r"(?<=never), (?:at any (?:point|time)[\w ]*|for any reason),", ""),
    (r"\bhappens to (ask|mention|report|want|need)\b", r"\1s"),
    (r"\b(is|are) (?:currently )?(?:set|priced|charged) at (?:a rate of )?(?=\S?\d)", r"\1 "),
    (r"\b(?:has|have) the option to\b", "can"),
    (r"\bbe limited to (?:a maximum of )?", "be at most "),
    (r"\bon behalf of(?<=working on behalf of)\b", "for"),
    (r", on the other hand,|(?<=never), ever\b", ""),
    (
        r"^(?:under no circumstances|at no (?:time|point)) (?:should|must|may|are) you (?:ever |to )?",
        "never ",
    ),
    (r"^as an? (?:ai |virtual )?(?:assistant|language model), ", ""),
    (rf"{_OPENING}(?:please|kindly) {_AN_ORDER}", ""),
    (
        rf"^it(?: is|'s) (?:also )?(?:{_MATTERS} (?:for you )?to|worth) "
        r"(?=(?:not(?:e|ing)|mentioning|remember(?:ing)?|know) that)",
        "",
    ),
    (
        r"^(?:you should |always (?!not))?(?:also )?(?:not(?:e|ing)|mentioning|remember(?:ing)?|know|be aware"
        rf"|(?:keep|bear) in mind|(?:do not|don't|never) forget) that {_A_CLAUSE}",
        "",
    ),
    (
        rf"{_OPENING}it(?: is|'s) (?:also )?{_MATTERS} (?:that you|for you to|(?<!necessary )to) {_AN_ORDER}",
        "you must ",
    ),
    (r"^you must (always |never )?are (always |never )?", r"you must \1\2be "),
    (rf"{_OPENING}(?:then )?you {_MUST} not {_AN_ORDER}", "do not "),
    (
        rf"{_OPENING}(?:then )?(?:you {_MUST}|(?:we|i) (?:want|need|would like|expect) you to) (?:also )?"
        rf"(?!not ){_AN_ORDER}",
        "",
    ),
    (
        rf"{_OPENING}(always )?(?:make sure|be sure|ensure|remember) (?:to|that you) (?!are|not){_AN_ORDER}",
        r"\1",
    ),
    (r"^always (?=always |never )", ""),
    (rf"^your (?:job|task|role) is to {_AN_ORDER}", ""),
    (
        r"\b(?:in the event that|if it (?:so )?happens that"
        r"|in (?:the )?(?:case|situation)s? where|in circumstances where)\b",
        "if",
    ),
    (r"\b(?:due to|owing to|because of) the fact that\b", "because"),
    (r"(\b(?:put|keep|list|sort|them|are) (?:\w+ ){0,2}in order )?\b(?(1)|(?:in order|so as) )to\b", r"\1to"),
    (r"\b(?:is|are) able to\b|\bha(?:s|ve) the ability to\b", "can"),
    (r"\b(?:is|are) (?:not able|unable) to\b", "cannot"),
    (r"\b(?:with regards? to|in regards? to|with respect to|on the subject of)\b", "about"),
    (r"\b(?:at this point in time|at the present time)\b", "now"),
    (r"\bon a (daily|weekly|monthly|regular) basis\b", r"\1"),
    (r"\bprior to\b", "before"),
    (r"\bget in touch with\b", "contact"),
    (r"\btry to (?=avoid)|(?<=and )it (?=costs)", ""),
    (r"\b(says|mentions|reports|tells you) that (?=they|their)", r"\1 "),
    (r"\bare experiencing\b", "have"),
    (r"\beach and every\b|\bevery single\b", "every"),
    (r"\b(all|both) of (?=the|our|your)", r"\1 "),
    (r"\bany (?:kind|sort|type|form) of\b", "any"),
    (r"\b(?:a total|a period) of (?=\S*\d)|\ba wide (?:range|variety) of (?!\S*\d)", ""),
    (r"\bis available at a (?:cost|price) of\b", "costs"),
    (r"\bare available at a (?:cost|price) of\b", "cost"),
    (r"\bat a (?:cost|price) of\b", "for"),
    (r"\bfree of charge\b", "free"),
    (r"\b(is|are) (?:located|situated) (?=on|in|at)", r"\1 "),
    (r"\b(an? \w+|someone|the \w+[^s]) would like to\b", r"\1 wants to"),
    (r"\bright away\b", "immediately"),
    (r"(?<=, )such as\b|\bsuch as(?= (?-i:[A-Z]))", "like"),
    (rf"(?<=^you are an )(?:(?:(?:{_STRESS}) )?(?:{_PRAISE})(?:,| and|, and)? )+(?=\w)", ""),
    (rf"(?<=^you are a )(?:(?:(?:{_STRESS}) )?(?:{_PRAISE})(?:,| and|, and)? )+(?=\w)", ""),
    (r"^you are an (?=[^aeiouh\W])", "you are a "),
    (r"^you are a (?=[aeio])", "you are an "),
    (r"(?<=our )(?:amazing|awesome|beloved|cherished|esteemed|fantastic|valued|wonderful) (?=\w+s\b)", ""),
    (r"^(be [^.]*) at all times", r"\1"),
    (rf"^{_UNCONDITIONAL}({_DO_NOT} (?:(?! or )[^,.;])+),? and {_DO_NOT} ", r"\1 or "),
    (rf"^{_UNCONDITIONAL}({_DO_NOT} [^,.;]+),? and {_DO_NOT} ", r"\1, or "),
    (r"^do not (?!.*\b(?:yet|now|today|just|always|hesitate|forget|worry)\b)(?=\w)", "never "),
    (r"^(you are .*\ban? [\w -]+) (?:that|which) (sell|offer|help|answer)s ", r"\1 \2ing "),
)
_TERSE: _Edits = (
    (
        # The first group keeps the "a" of "$95 a night", "two bags a guest" and "not a single".
        r"((?:\d|\d \w+s|\b(?:once|twice|times|not|quite|such|half|vitamin|is)"
        r"|(?:one|two|three) \w+) an? )"
        r"|(?<![\w'/-])(?<!\bof )(?:the|(?-i:an?)|^an?) (?!(?:few|little|lot|number|minute|hour|night|day"
        r"|week|month|year|time|or|and|point|other|most|very|same)\b)(?=\w)",
        r"\1",
    ),
    (  # Only for hours: "moved from 5pm to 6pm" is no range.
        r"(\b(?:open|available|served|hours)\b(?:(?!moved|changed)[^.;])*?) (?:from )?(\d[\d:]*(?:[ap]m)?) "
        r"(?:to|until|through) (?=\d)",
        r"\1 \2-",
    ),
    (r"\b(?:is|are) called\b", "is"),
    (r"^(\w+(?: \w+)?) (?:takes|lasts) ([^,.]*\d[^,.]*) and costs (?=\S?\d)", r"\1: \2, "),
    (r", so (?=(?:direct|tell|ask|send|refer|say) )", "; "),
    (r"\btell them to\b", "say to"),
    (r"(?<=not know) (?:the )?answer(?=,)", ""),
    (r"^you (?=(?:help|assist|answer|handle) )", ""),
    (r"^(refuse|decline) to (?:give|provide|offer) ", r"\1 "),
    (r", with (?=no )", ", "),
    (r"\b(no \w+) and (?=no )", r"\1, "),
)


def _edited(text: str, edits: _Edits) -> str:
    """Quotations, links and placeholders stay as they are."""
    if _DICTATED.search(masked(text)):
        return text
    was_capital, changed = text[:1].isupper(), text
    for pattern, replacement in edits:
        for found in reversed(list(re.finditer(pattern, masked(changed), re.IGNORECASE))):
            if "\0" not in found[0]:
                changed = changed[: found.start()] + found.expand(replacement) + changed[found.end() :]
    is_a_word = re.match(r"[a-z'-]+(?:[ ,:]|\.$)", changed)
    return changed[:1].upper() + changed[1:] if was_capital and is_a_word else changed


def plain(sentence: str) -> str:
    """Without the words that only lead in or stress. It is still ordinary prose."""
    return _PAIR.sub(_one_of_a_pair, _edited(sentence, _WORDY))


def _one_of_a_pair(found: re.Match[str]) -> str:
    """Of two words in a row that mean the same, the first."""
    first, second = (english.ALIKE.get(english.stem(word)) for word in found.groups())
    is_quoted = masked(found.string)[found.start()] == "\0"
    return found[1] if first == second and not is_quoted else found[0]


def terse(sentence: str) -> str:
    """Also without articles, as in a note. One with no sign of English is left alone."""
    is_english = re.search(
        r"\b(?:the|is|are|and|you|to|of|have|with|never|not|if)\b", masked(sentence), re.IGNORECASE
    )
    has_accents = any(letter.isalpha() and not letter.isascii() for letter in masked(sentence))
    return _edited(plain(sentence), _TERSE) if is_english and not has_accents else plain(sentence)


def merged(first: str, second: str) -> str | None:
    """Two plain prohibitions as one."""
    both = [re.fullmatch(rf"(?i:{_UNCONDITIONAL})Never ([^,.;:]+)\.", each) for each in (first, second)]
    if not (both[0] and both[1]) or any(forbids(each[1]) for each in both if each):
        return None
    return f"Never {both[0][1]}, or {both[1][1]}."
