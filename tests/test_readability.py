"""Which prompts a person might have typed, and how a result shows the shortest of them."""

import json

import pytest
from pupil import pupil, reply

import tersest
from tersest.cli.blocks import result_lines
from tersest.options.find import FindOptions
from tersest.search.readability import LENIENCE, Readability
from tersest.search.strategies.words import is_typed
from tersest.session.proofreading import open_readability
from tersest.session.spaces import open_space

QUESTION, ANSWER = "What is the capital of France?", "It is Paris."


def judge(target="", **options):
    space = open_space(settings := FindOptions.parse(**options))[1]
    return open_readability(space, target, settings, []), space


@pytest.mark.parametrize(
    "text",
    [
        "What is it?",
        "Who's there",
        'Say "hi"',
        "¿Qué es eso?",
        "Ça va ?",
        "什么是火山\uff1f",
        "Add 2+2",
        "Translate to German:",
        "Use JavaScript",
    ],
)
def test_ordinary_words_and_marks_are_typed(text):
    assert is_typed(text, "in JavaScript")


@pytest.mark.parametrize(
    "text",
    [
        "Water boilsAt7",
        " Hello",
        "a , b",
        "Do do it",
        "Java ```",
        "Why??",
        'Say "hi',
        "one,two",
        "List of:",
        "C 'Hi",
        "Based on the",
    ],
)
def test_slips_are_not(text):
    assert not is_typed(text, "")


def test_only_english_has_a_wrong_article():
    assert not is_typed("Describe an volcano", "A volcano is a mountain.")
    assert is_typed("Voy a estudiar", "Buena suerte con tus estudios.")


def pretend(monkeypatch, reads):
    def bits(self, prompts):
        return [-1 if reads(self._frame.loose_text(prompt)) else LENIENCE + 1 for prompt in prompts]

    monkeypatch.setattr(Readability, "strangeness", bits)
    monkeypatch.setattr(Readability, "objections", bits)


@pytest.fixture
def only_questions_read(monkeypatch):
    pretend(monkeypatch, lambda text: text.startswith("What is the ") and text.endswith("?"))


def find(text, **options):
    return tersest.find(text, model=pupil(), no_cache=True, no_sweep=True, rho=1, **options)


@pytest.mark.usefixtures("only_questions_read")
def test_the_shortest_that_reads_leads_is_verified_and_outlives_a_resume(tmp_path):
    result = find(ANSWER, budget=2500, hint=QUESTION, run=tmp_path)
    assert result.readable == "likelier" and result.likelier.prompt.startswith("What is the ")
    assert result.upper == len(result.witness.token_ids) <= len(result.likelier.token_ids)
    assert reply(result.likelier.prompt, 20) == ANSWER
    first, second = list(result_lines(result))[:2]
    assert result.likelier.prompt in first
    assert second.startswith("Shortest") == (result.upper < len(result.likelier.token_ids))
    resumed = find(ANSWER, budget=2600, hint=QUESTION, run=tmp_path)
    assert len(resumed.likelier.token_ids) <= len(result.likelier.token_ids)
    assert tersest.verify(result, model=pupil()).passed
    for change in (
        {"likelier": result.likelier.model_copy(update={"prompt": "Hello"})},
        {"readable": "witness"},
    ):
        assert not tersest.verify(result.model_copy(update=change), model=pupil()).passed


@pytest.mark.parametrize(("verdict", "said"), [(True, "witness"), (False, "none-found")])
def test_a_result_says_why_it_has_no_likelier_prompt(monkeypatch, verdict, said):
    pretend(monkeypatch, lambda text: verdict)
    result = find(ANSWER, budget=600, hint=QUESTION)
    assert (result.readable, result.likelier) == (said, None)
    assert any("might have typed" in line for line in result_lines(result)) != verdict


@pytest.mark.usefixtures("only_questions_read")
def test_exported_pairs_have_the_prompt_that_reads(tmp_path):
    options = {"budget": 2500, "hint": QUESTION, "rho": 1, "no_sweep": True, "thorough": True}
    (row,) = tersest.audit([ANSWER], model=pupil(), export_pairs=tmp_path / "pairs", **options).rows
    assert row.likelier.prompt != row.witness.prompt
    assert json.loads((tmp_path / "pairs").read_text())["messages"][0]["content"] == row.likelier.prompt


def test_a_second_model_that_was_named_must_load(monkeypatch, tmp_path):
    monkeypatch.setattr(Readability, "strangeness", lambda self, prompts: [0] * len(prompts))
    with pytest.raises(tersest.TersestError, match="nowhere"):
        find(ANSWER, budget=600, hint=QUESTION, second_model=tmp_path / "nowhere")


@pytest.mark.real
def test_two_real_models_tell_requests_from_jumbles():
    readability, space = judge("Rome was not built in a day.")
    typed = [
        "What is a mouse",
        "Capital of France",
        "Was ist ein Hund?",
        "什么是火山\uff1f",
        "Correct: Rome was not built in a day",
    ]
    jumbles = ["Whichiffel Where", "Anapple suggests", "Describe Sahara is", "How Moon far", "Listdays"]
    jumbles += ["How many bones does an adult?", "When was the telephone", "Can I", "What are black"]
    jumbles += ["How many bones doesn an adult have", "Write a story about for kitten", "Based on"]
    prompts = list(map(space.vocabulary.spell, typed + jumbles))
    verdicts = [bits <= 0 for bits in readability.objections(prompts)]
    assert verdicts == [True] * len(typed) + [False] * len(jumbles)
