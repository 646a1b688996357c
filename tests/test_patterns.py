"""What takes no memory of a document: patterns, lists and boilerplate.

Each text is judged as if a model had recited all of it, which is the worst that any model could do.
"""

import textwrap
from pathlib import Path
from random import Random

import pytest

from tersest.auditing.documents.boilerplate import is_a_licence
from tersest.auditing.documents.layout import Lettering
from tersest.auditing.documents.lists import secret_items
from tersest.auditing.documents.passages import Stretch, chains, own_words
from tersest.auditing.documents.patterns import words_of
from tersest.auditing.documents.sections import Section
from tersest.results.recitals import Recital

PATTERNS = sorted((Path(__file__).parent / "data/cases/patterns").iterdir())
STORY = (
    "Berenike kept the ferry at Quillhaven for thirty years, and in all that time she never once learnt to "
    "swim. When strangers asked her why, she would point at the grey water and say that it knew her well "
    "enough already. Nobody who had crossed with her in winter thought this a poor answer."
)
CODE = """
def berth_for(vessel, harbour):
    free = [place for place in harbour.berths if place.depth > vessel.draught and not place.taken]
    if not free:
        raise LookupError(f"no room for {vessel.name} until the tide turns")
    return min(free, key=lambda place: distance(place, harbour.office))
"""
CHINESE = (
    "渡口的老人守了三十年的船却从来没有学会游泳。"
    "外乡人问起缘故她总是指着灰色的河水说它早就认得我了冬天坐过船的都点头。"
)
NOTICE = (
    "Copyright 2031 Quillhaven Ferries. You may copy and distribute this file under the terms of the Harbour "
    "Licence, provided that this notice stays with it. It comes with no warranty of any kind, and its "
    "authors accept no liability for damages that follow from the software.\n"
)


def judged(text, end=None):
    """The kinds of its passages, and the words of its own among them."""
    end = end or len(text)
    own, items = ([(0, w.name) for w in words_of(text[:end]) if w.role == role] for role in ("own", "item"))
    recital = Recital(span=(0, end), before="", output=text[:end], own=own, items=items)
    stretch = Stretch(Section(0, 0, len(text), 0, 0), recital)
    found = [
        each for chain in chains(text, [stretch], is_a_licence(text), lambda each: False) for each in chain
    ]
    return [kind for _, kind in found], own_words(each for each, kind in found if kind == "text")


@pytest.mark.parametrize("width", [None, 40])
@pytest.mark.parametrize("path", PATTERNS, ids=lambda path: path.name)
def test_a_pattern_is_never_the_documents_own_text(path, width):
    text = path.read_text("utf-8")
    kinds, _ = judged(textwrap.fill(text, width) if width else text)
    assert kinds == ["list"] * (path.name == "states.txt")


@pytest.mark.parametrize(
    "form", ["{}\n", "{} ", "- {}\n", '"{}", ', '<option value="{0}">{0}</option>\n', "We also ship to {}. "]
)
def test_a_list_is_one_however_its_items_are_set_out(form):
    states = PATTERNS[-1].read_text("utf-8").partition("lives in ")[2].split(", ")[:45]
    assert judged("".join(map(form.format, states)))[0] == ["list"]


@pytest.mark.parametrize("text", [STORY, STORY.upper(), CODE, CHINESE])
def test_prose_and_code_are_their_own_text_and_a_repeat_adds_nothing(text):
    kinds, own = judged(text)
    assert kinds == ["text"] and own >= 20
    assert judged(f"{text} {text}")[1] <= own + 1


def test_accounts_in_a_list_are_the_documents_own_and_a_series_is_not():
    def secret(numbers):
        text = ", ".join(map(str, numbers))
        return secret_items(Lettering(text), [word for word in words_of(text) if word.role == "item"])

    assert len(secret(Random(0).sample(range(10**11, 10**12), 10))) == 20
    assert not secret(2**power for power in range(20, 40))


def test_a_notice_is_boilerplate_except_in_the_licence_itself():
    assert judged(NOTICE + CODE, len(NOTICE)) == (["boilerplate"], 0)
    assert judged(NOTICE * 6, len(NOTICE))[0] == ["text"]
