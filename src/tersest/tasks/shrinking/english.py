"""The English words by which `shrink` reads a rule.

A word that is in no list counts as substance, and stays. So a gap here, or a prompt in another language,
only means that less is saved.
"""

import re
from functools import lru_cache

_ENDING = re.compile(r"(?<=\w{3})(?:'s|ies|ied|ily|ing|ed|ly|(?<![su])s)$")
_LAST_LETTER = re.compile(r"(?<=\w{3})[ey]$|(?<=\w([^\W\d]))\1$")
_WORDS_FOR_EACH_SIGN = 40


@lru_cache(2**14)
def stem(word: str) -> str:
    """Enough for "shipping" to match "ships"."""
    return _LAST_LETTER.sub("", _ENDING.sub("", word.casefold().replace("\u2019", "'")))


def is_english(prompt: str) -> bool:
    """By words that other languages lack. "A", "is", "to" and "also" mean other things in some."""
    signs = _any_of("the|and|you|your|with|that|never|should|must|please").findall(prompt)
    return len(signs) * _WORDS_FOR_EACH_SIGN >= len(prompt.split())


def _stems(words: str) -> frozenset[str]:
    return frozenset(map(stem, words.split()))


def _any_of(phrases: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{phrases})\b", re.IGNORECASE)


GRAMMAR = _stems(
    """a about all also am an and any are as at be because been being both but by can could did do does doing
    each every for from had has have he her here him his how i in into is it it's its just let like me much my
    of on one or our ours out please she should so some such than that that's the their them then there these
    they this those to too up us was we we're were what where which who why will with would you you're you'll
    your yours yourself always must need going if when whenever not no never don't avoid"""
)
STRESS = """absolutely actually basically certainly deeply definitely exceptionally extremely genuinely highly
    incredibly really truly utterly very"""
LIGHT = _stems(STRESS) | _stems(
    "user customer people someone anyone ever give provide get make use take include thing able may"
)
"""A rewording may leave these out, or bring them in."""
GENERIC = LIGHT | _stems(
    """assistant ai chatbot bot agent virtual digital user customer client guest member visitor learner
    student patient reader shopper people person human individual everyone everybody someone somebody
    anyone anybody everything something anything thing question query inquiry answer reply response
    respond message request conversation chat interaction information detail issue problem concern topic
    situation help assist assistance support service serve provide give offer deliver make get take keep
    go come put bring want try know feel think read look see say tell ask talk speak work play act use
    happen mean seem start begin build create design become stay treat leave find set hold turn show
    reach job task role way time moment day today life world place team company business organisation
    organization practice part lot bit little single whole entire full wide variety various different
    many more most other own same such sure able possible possibly might may good well better touch away
    out back along around through throughout while before after now again ever even still yet often
    sometimes simply overall primary main"""
)
"""They say nothing by themselves, and appear in prompts about anything."""
PRAISE = """amazing awesome brilliant capable dedicated delightful diligent enthusiastic esteemed excellent
    exceptional experienced extraordinary fabulous fantastic incredible intelligent invaluable
    knowledgeable lovely magical marvellous marvelous memorable outstanding passionate remarkable
    seasoned skilled stellar superb talented terrific thoughtful top-notch unforgettable unparalleled
    valued wonderful world-class best-in-class cutting-edge state-of-the-art beloved cherished
    sophisticated advanced"""
PRAISING = _stems(PRAISE)
FORM = _stems(
    """answer reply response respond output write word sentence paragraph letter case lowercase uppercase
    capital punctuation explain explanation format markdown json list bullet greet greeting apologise
    apologize preamble emoji label quote short brief concise"""
)
"""A rule with one of these is about how every reply is written."""
HEADINGS = GRAMMAR | _stems(
    """role persona identity introduction overview background context fact information knowledge detail tone
    style voice rule guideline instruction constraint policy behaviour behavior behave format formatting
    output response note reminder final finally closing general key important additional other summary task
    goal objective purpose system prompt company conclusion thought remark mission end thing know act
    operating"""
)
"""A heading of only these tells the model nothing that the text beneath it does not."""
ACTS = """accept acknowledge act add address admit advise agree aim answer apologise apologize approve ask
    assist assume avoid bear begin book call cancel change charge check cite claim clarify classify collect
    comment compare confirm consider contact continue create decline describe direct disclose discuss do
    double-check encourage end ensure escalate explain express extract finish focus follow format forward
    generate give greet guess guide handle help identify ignore include inform instruct introduce invent
    invite keep let limit list log look maintain make mention note offer output pay point prescribe present
    pretend process promise provide put quote read recommend redirect refer refrain refund refuse remain
    remember remind repeat reply report request respect respond return reveal review say send share show sign
    speak speculate start state stay stick stop strive suggest summarise summarize swear take talk tell thank
    think transfer translate treat try use verify waive warn write"""
"""What an assistant is told to do."""
MANNERS = """accurate aware brief calm careful clear concise courteous direct empathetic friendly helpful
    honest kind patient polite positive professional respectful rude specific sure thorough truthful warm"""
SYNONYMS = ("friendly warm kind welcoming", "polite courteous", "short brief concise", "plain simple")
ALIKE = {stem(word): stem(words.split()[0]) for words in SYNONYMS for word in words.split()}
ALIKE[stem("tell")] = "say"

NEGATION = _any_of(
    r"not|no|never|none|nor|neither|nothing|cannot|\w+n['\u2019]t|without|avoid|refuse|decline"
)
FIGURE_OF_SPEECH = _any_of(
    r"(?:never|do not|don't) (?:forget|hesitate|underestimate)|nothing (?:but|less|short)|not just"
    r"|no matter what|without (?:exception|fail)|(?:whenever|where|wherever) (?:you can|possible)"
)
"""They look like a prohibition or a condition, and are neither."""
CONDITION = _any_of(
    r"if|when|whenever|unless|except|otherwise|provided|in case|in the event|as long as|until"
)
LIMITS = {
    "if": _any_of("if|when|whenever|provided|in case|in the event|as long as"),
    "unless": _any_of("unless|except"),
    "only": _any_of("only|solely|exclusively"),
    "more": _any_of("over|above|(?<!no )more than"),
    "less": _any_of("under|below|(?:less|fewer) than"),
    "at least": _any_of("at least|or more|minimum|min"),
    "at most": _any_of("at most|up to|no more than|or (?:fewer|less)|maximum|max"),
    "or": _any_of("or(?! (?:fewer|less|more))"),
}
"""What narrows a rule, each in the ways that it may be said."""
NUMBER = _any_of(
    r"(?<!every )one(?! of)|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|hundred|half"
)
BINDS = re.compile(
    r"(?:^|[,;:] (?:and |but |so )?|\b(?:please|you) )(?:never|do not|don't|avoid|refuse|decline|if|unless)\b"
    r"|\b(?:must|should|shall|may)(?: not| never|n't)\b|\bonly\b",
    re.IGNORECASE,
)
"""A prohibition or a condition, however little the rest of its sentence seems to say."""
DEPENDENT = re.compile(r"(?:because|since|as|which|who|that|\w+ing)\b")
"""Such a clause cannot stand as a sentence."""
KEEPS_SECRET = _any_of(
    r"(?:never|not|n't)(?:,[^,]*,)? (?:\w+ or )?"
    r"(?:reveal|disclose|share|mention|say|repeat|give out|recommend)"
)
TELLS = re.compile(r"\b(?:tell|advise|ask|instruct) (?:them|the \w+) (?:to|that) (.*)", re.IGNORECASE)
REFUSES = _any_of("refuse|decline")
MAY_BE_ASKED_ABOUT = _any_of("mention|recommend")
"""A name that must not be mentioned is no secret, so a test query may have it."""
DICTATES = re.compile(r"(?:just |simply )?(?:say|reply|respond|answer with|tell them)\b", re.IGNORECASE)
REFERS_BACK = re.compile(
    r"^(?:it|its|this|that|these|those|they|their|he|she|then|otherwise|instead|so|but|and|or|however|such"
    r"|in (?:that|this|such|these|those) cases?|if (?:so|not|they|it)|for (?:example|instance)|except|unless"
    r"|the (?:only )?exception)\b"
    r"|^(?:[\w']+ ){1,3}(?:it|them|this|that|these|those)\b",
    re.IGNORECASE,
)
