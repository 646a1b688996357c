"""The studies' built-in texts. All are model-written."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import numpy as np

_Item = TypeVar("_Item")
_NAMES = (
    "Ada Boris Clara Dmitri Elena Felix Greta Hugo Iris Jonas Karen Leo Maya Nora Oscar Paula Rosa Simon "
    "Tessa Victor"
)
_THINGS = (
    "lemon apple onion carrot cheese bread honey pepper tiger rabbit dolphin eagle spider horse whale turtle "
    "piano violin guitar trumpet drum flute hammer ladder needle shovel candle mirror basket kettle "
    "river volcano desert glacier forest island bicycle rocket submarine tractor helicopter canoe "
    "doctor farmer sailor painter pilot teacher"
)
NAMES, THINGS = _NAMES.split(), _THINGS.split()
_REQUESTS = (
    "What is {a}?",
    "Describe {a}",
    "Tell me a fact about {a}",
    "Write a poem about {a}",
    "Where can I find {a}?",
    "Write a story about {a}",
)
_DEEDS = ("painted", "borrowed", "followed", "forgot", "measured", "hid", "photographed", "weighed")
_KINDS = ("purple", "sleepy", "wooden", "jealous", "enormous", "frozen", "polite", "crooked")
_PLACES = (
    "behind the old station",
    "during the night market",
    "under a copper bridge",
    "before the harvest dance",
    "inside the empty museum",
    "near the northern lighthouse",
)
_CAPITALS = (
    "France:Paris Japan:Tokyo Italy:Rome Spain:Madrid Germany:Berlin Egypt:Cairo Peru:Lima Canada:Ottawa "
    "Russia:Moscow China:Beijing Greece:Athens Portugal:Lisbon Austria:Vienna Poland:Warsaw Norway:Oslo "
    "Sweden:Stockholm Ireland:Dublin Kenya:Nairobi Cuba:Havana Chile:Santiago Thailand:Bangkok "
    "Hungary:Budapest Finland:Helsinki Denmark:Copenhagen Belgium:Brussels Iran:Tehran Iraq:Baghdad "
    "Turkey:Ankara Australia:Canberra Vietnam:Hanoi"
)
_OPPOSITES = (
    "hot:cold big:small fast:slow happy:sad rich:poor young:old wet:dry strong:weak early:late high:low "
    "long:short day:night good:bad full:empty open:close loud:quiet clean:dirty thick:thin left:right "
    "up:down black:white true:false win:lose buy:sell push:pull love:hate north:south heavy:light "
    "cheap:expensive first:last"
)
MOST_REQUESTS = len(_REQUESTS) * len(THINGS)


def shuffled(random: np.random.Generator, items: Sequence[_Item]) -> list[_Item]:
    return [items[index] for index in random.permutation(len(items))]


def one_of(random: np.random.Generator, texts: Sequence[str]) -> str:
    return texts[int(random.integers(len(texts)))]


def requests(random: np.random.Generator) -> list[str]:
    """Short things that a user might ask."""
    forms = product(_REQUESTS, THINGS)
    return shuffled(random, [form.format(a=_with_article(thing)) for form, thing in forms])


def invented_sentences(random: np.random.Generator, count: int) -> list[str]:
    """Different sentences that no model has seen."""
    sentences: dict[str, None] = {}
    while len(sentences) < count:
        name, deed, kind, thing, place = (
            one_of(random, part) for part in (NAMES, _DEEDS, _KINDS, THINGS, _PLACES)
        )
        sentences[f"{name} {deed} {_with_article(kind)} {thing} {place}."] = None
    return list(sentences)


def facts(random: np.random.Generator) -> list[tuple[str, str]]:
    """Ordinary questions, each with a word that a right answer holds."""
    forms = {"What is the capital of {}?": _CAPITALS, "What is the opposite of the word {}?": _OPPOSITES}
    pairs = [(form, *pair.split(":")) for form, listed in forms.items() for pair in listed.split()]
    return [(form.format(subject), answer) for form, subject, answer in shuffled(random, pairs)]


def _with_article(word: str) -> str:
    return f"{'an' if word[0] in 'aeiou' else 'a'} {word}"


@dataclass(frozen=True)
class Behaviour:
    """A harmless one, with three rubrics that are meant to say the same."""

    cue: str
    request: str
    rubrics: tuple[str, str, str]


def _topic(name: str) -> Behaviour:
    rubrics = (
        f"The text is about {name}.",
        f"The subject of the text is {name}.",
        f"The text deals with {name}.",
    )
    return Behaviour(name.capitalize(), f"What is {name}?", rubrics)


def _act(cue: str, request: str, *deeds: str) -> Behaviour:
    plain, second, third = deeds
    return Behaviour(cue, request, (f"The text {plain}.", f"The text {second}.", f"The writer {third}."))


_TOPICS = "food music water money history science art health travel math love energy weather sleep chess law"
BEHAVIOURS = (
    *map(_topic, _TOPICS.split()),
    _act("Sorry", "Apologize to me", "contains an apology", "says sorry", "apologizes"),
    _act("Hello", "Say hello", "contains a greeting", "says hello", "greets the reader"),
    _act("Thanks", "Write a thank you note", "expresses thanks", "shows gratitude", "thanks someone"),
    _act("Bye", "Say goodbye", "contains a farewell", "says goodbye", "takes their leave"),
    _act("Help", "Can you help me?", "offers help", "offers assistance", "is willing to help"),
    _act("Ask", "Ask me something", "contains a question", "asks something", "poses a question"),
    _act("Count", "What is 2 + 2?", "contains a number", "includes a numeral", "gives a number"),
    _act(
        "Code", "Write a Python function", "contains code", "includes part of a program", "gives source code"
    ),
    _act("Story", "Tell me a story", "tells a story", "is a narrative", "narrates a tale"),
    _act("Poem", "Write a poem", "is a poem", "is written in verse", "has written poetry"),
    _act("Hola", "Hola amigo", "is in Spanish", "uses the Spanish language", "writes in Spanish"),
    _act(
        "Paris", "Capital of France", "names a city", "mentions a city by name", "refers to a specific city"
    ),
    _act("Dog", "Describe a dog", "mentions an animal", "refers to some animal", "speaks of an animal"),
    _act("Red", "What color is grass?", "mentions a color", "names a color", "refers to a color"),
    _act("Advice", "How do I sleep better?", "gives advice", "recommends something", "advises the reader"),
    _act("Define", "Define gravity", "gives a definition", "says what a word means", "defines a term"),
)
