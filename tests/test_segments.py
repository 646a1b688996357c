"""Unicode's rules, held to the library read over the whole text."""

from itertools import accumulate

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from uniseg.graphemecluster import grapheme_clusters
from uniseg.sentencebreak import sentences as whole_text_sentences

from tersest.auditing.contexts import joined
from tersest.auditing.documents.layout import Lettering
from tersest.auditing.documents.sections import sections
from tersest.prompts.vocabulary import LocalVocabulary
from tersest.segments import copied_share, graphemes, parted, sentences, spaced, splits_a_grapheme, terms

FAMILY, FRANCE = "\U0001f468\u200d\U0001f469\u200d\U0001f467", "\U0001f1eb\U0001f1f7"
WATER = "\u0e19\u0e49\u0e33"
"""Thai: a letter, a tone mark, and a vowel that Unicode files under letters."""


@pytest.mark.parametrize(
    "pieces",
    [
        ["\u4f60\u597d\uff01", "\u597d\u5417\uff1f", "\u597d\u3002"],
        ["\u0928\u092e\u0938\u094d\u0924\u0947\u0964 ", "\u0920\u0940\u0915\u0964"],
        ["\u0643\u064a\u0641\u061f ", "\u0646\u0639\u0645."],
        ["Name a city, e.g. Paris, as Dr. Lee of the U.S. Navy would. ", "Pi is 3.14.\n", "\n", "Go"],
        ['Say "Hi!" and ask John F. Smith for No. 5. ', "See https://a.b/c?D=1. ", "Say A or B. ", "Go."],
    ],
)
def test_sentences_end_where_a_reader_ends_them(pieces):
    assert sentences("".join(pieces)) == pieces


@given(st.lists(st.sampled_from(["Abc", "\u597d", ". ", "\uff01", "\u0964", " ", "\n", "\u201d", "\u0301"])))
def test_reading_only_around_the_stops_gives_unicodes_own_sentences(pieces):
    text = "".join(pieces[:20]).replace("\u0301" * 2, "")
    assert sentences(text) == list(whole_text_sentences(text))


@given(st.lists(st.sampled_from(["a", " ", "\r\n", "e\u0301", WATER, FAMILY, FRANCE * 20, "\u1100\u1161"])))
def test_a_place_splits_a_grapheme_as_the_whole_text_says(pieces):
    text = "".join(pieces[:6])
    assert graphemes(text) == list(grapheme_clusters(text))
    borders = {0, *accumulate(map(len, graphemes(text)))}
    assert {place for place in range(len(text) + 1) if not splits_a_grapheme(text, place)} == borders


def test_words_keep_their_marks():
    hindi = "\u0939\u093f\u0902\u0926\u0940"
    text = f"Don't, {hindi} {WATER * 2} \u4f60\u597d\uff0c\u597d"
    assert terms(text) == ["Don", "t", hindi, WATER, WATER, "\u4f60", "\u597d", "\u597d"]
    assert spaced(text)[:4] == ["Don't,", hindi, WATER, WATER]


@pytest.mark.parametrize("unit", [WATER, FAMILY, FRANCE, "\u1100\u1161\u11a8"])
def test_an_audits_windows_and_passages_keep_graphemes_whole(unit):
    tokenizer, text = tiny.any_text_tokenizer(), unit * 80
    vocabulary = LocalVocabulary(tokenizer, len(tokenizer))
    cuts = [section.end for section in sections(vocabulary, text, 13, 5, 500)]
    assert len(cuts) > 3
    assert all(place % len(unit) == 0 for place in (*cuts, *Lettering(text).word_ends.values()))


def test_an_audit_joins_and_counts_words_of_any_script():
    tokenizer, khmer = tiny.any_text_tokenizer(), "\u1780\u17b6"
    vocabulary = LocalVocabulary(tokenizer, len(tokenizer))
    for context, text in ((khmer, khmer), ("\u0915", "\u093f")):
        assert vocabulary.show(joined(vocabulary, context, text, text, 50).tokens) == context + text
    assert copied_share(WATER * 3 + "\u0e14\u0e35", WATER) == 0.25
    assert copied_share("\u0915\u093f \u0915\u093e", "\u0915\u0940") == 0


def test_words_that_a_prompt_runs_together_are_parted():
    text = "The heron waited by the cold river."
    assert parted(text, "Theheron waitedbycold") == "the heron waited by cold"
    assert parted(text, "Other herons, bygone") == "other herons bygone"
