"""The DSPy optimiser, on the real package, with an LM whose needs are known."""

import json
import random
import re

import dspy
import pytest
from dspy.utils import DummyLM

import tersest
from tersest.bounds import Price, lower_bound
from tersest.integrations.dspy import Shrink

RULES = {"cat": "A cat says meow.", "dog": "A dog says woof."}
OVERGROWN = (
    f"You are a kind expert. {RULES['cat']} Think with care.\n\n"
    f"1. Never be rude.\n2. {RULES['dog']}\n\n```\nOne. Two.\n```\nThank you."
)
SOUNDS = {"cat": "meow", "dog": "woof", "cow": "moo"}


class Scripted(DummyLM):
    """It knows a sound only from a rule or a demo, and repeats a word only when it is told to."""

    def __init__(self, noise=0.0, adapter=None):
        super().__init__([], follow_examples=True, adapter=adapter)
        self.noise = noise

    def _use_example(self, messages):
        shown, asked = " ".join(turn["content"] for turn in messages[:-1]), messages[-1]["content"]
        if word := re.search(r"(?:<word>|## word ## \]\])\n(\w+)", asked):
            return self._format_answer_fields({"answer": word[1] if "Repeat the word." in shown else "no"})
        sound = SOUNDS[re.search("cat|dog|cow", asked)[0]]
        knows = (sound in shown) != (random.Random(shown + asked).random() < self.noise)
        return self._format_answer_fields({"sound": sound if knows else "silence"})


class Zoo(dspy.Module):
    def __init__(self, instructions="Name the sound."):
        self.listen = dspy.Predict(dspy.Signature("animal -> sound", instructions))
        self.say = dspy.Predict(dspy.Signature("word -> answer", "Be calm. Repeat the word. Be quick."))

    def forward(self, animal):
        return self.say(word=self.listen(animal=animal).sound)


def rows(start, stop, animals=tuple(SOUNDS)):
    kinds = ((number, animals[number % len(animals)]) for number in range(start, stop))
    return [
        dspy.Example(animal=f"{kind} {n}", answer=SOUNDS[kind]).with_inputs("animal") for n, kind in kinds
    ]


def with_feedback(gold, pred, trace=None, pred_name=None, pred_trace=None):
    return dspy.Prediction(score=float(gold.answer == pred.answer), feedback=f"It is {gold.answer}.")


def right(gold, pred):
    return gold.answer == pred.answer


def score(program, examples):
    return sum(right(row, program(**row.inputs())) for row in examples)


def with_demos(program):
    sounds = {"hen 1": "cluck", "cow 900": "moo", "owl 2": "hoot"}
    program.listen.demos = [dspy.Example(animal=animal, sound=sound) for animal, sound in sounds.items()]
    return program


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or DSPy may fetch a list of prices
    with dspy.context(lm=Scripted(), num_threads=1, disable_history=True):
        yield


def test_after_gepa_only_what_is_needed_is_left_and_it_saves_and_loads(tmp_path):
    reflecting = DummyLM([{"new_instruction": OVERGROWN}] * 5, adapter=dspy.JSONAdapter())
    gepa = dspy.GEPA(with_feedback, max_metric_calls=20, reflection_lm=reflecting, num_threads=1)
    compiled = gepa.compile(with_demos(Zoo()), trainset=rows(0, 6), valset=rows(6, 9))
    assert compiled.listen.signature.instructions == OVERGROWN
    state, optimiser = compiled.dump_state(), Shrink(with_feedback, num_threads=2)
    held_out = [*rows(100, 112), *rows(0, 1), *rows(900, 901, ["cow"])]
    short = optimiser.compile(compiled, trainset=rows(0, 9), valset=held_out)

    assert isinstance(optimiser, dspy.teleprompt.Teleprompter) and compiled.dump_state() == state
    assert short.listen.signature.instructions == f"{RULES['cat']}\n\n2. {RULES['dog']}"
    assert [demo.sound for demo in short.listen.demos] == ["moo"]
    assert short.say.signature.instructions == "Repeat the word."
    report = optimiser.report
    assert report.finished and report.score == report.original_score == 1
    assert report.predictors["listen"].demos == (3, 1) and report.size < report.original_size
    assert report.certificate.lower == lower_bound("binomial", 12, 12, 0.05, Price())
    assert "Left out of valset: 2 rows" in str(report)

    short.save(tmp_path / "short.json")
    short.save(tmp_path / "whole", save_program=True)
    (fresh := Zoo()).load(tmp_path / "short.json")
    for loaded in (fresh, dspy.load(str(tmp_path / "whole"), allow_pickle=True)):
        assert json.dumps(loaded.dump_state()) == json.dumps(short.dump_state())
        assert score(loaded, rows(200, 203)) == 3


@pytest.mark.parametrize("budget", [30, 70, 200])
def test_under_noise_it_keeps_its_budget_and_is_never_worse(budget):
    calls, train, student = [], rows(0, 8), with_demos(Zoo(OVERGROWN))
    optimiser = Shrink(lambda gold, pred: calls.append(1) or right(gold, pred), max_metric_calls=budget)
    with dspy.context(lm=Scripted(noise=0.25)):
        short = optimiser.compile(student, trainset=train, valset=rows(50, 54))
        report = optimiser.report
        assert score(short, train) == 8 * report.score >= 8 * report.original_score == score(student, train)
        assert score(short, rows(50, 54)) == report.certificate.correct
    assert len(calls) == report.metric_calls <= budget


def test_the_programs_own_lm_and_adapter_judge_and_kept_text_stays():
    student, adapter = Zoo(OVERGROWN), dspy.JSONAdapter()
    student.set_lm(Scripted(adapter=adapter))
    optimiser = Shrink(right, keep="rude.\n2", count=lambda text: text.count("JSON"))
    with dspy.context(lm=None, adapter=adapter):
        short = optimiser.compile(student, trainset=rows(0, 3, ["cat"]))
    assert short.listen.signature.instructions == f"{RULES['cat']}\n\n1. Never be rude.\n2. {RULES['dog']}"
    assert optimiser.report.size > 0 and optimiser.report.certificate is None


def test_a_program_that_scores_nothing_is_left_whole():
    optimiser = Shrink(lambda gold, pred, trace, pred_name, pred_trace: {"score": right(gold, pred)})
    short = optimiser.compile(Zoo("Be kind. Be calm."), trainset=rows(0, 3))
    assert short.listen.signature.instructions == "Be kind. Be calm." and "nothing" in str(optimiser.report)


@pytest.mark.parametrize(
    ("settings", "trainset", "message"),
    [
        ({"metric": lambda gold: 1}, rows(0, 3), "metric must be"),
        ({"metric": lambda gold, pred: "yes"}, rows(0, 3), "must give a number"),
        ({"metric": lambda gold, pred: gold.absent}, rows(0, 3), "metric raised AttributeError"),
        ({"max_metric_calls": 5}, rows(0, 3), "too few"),
        ({"delta": 2}, rows(0, 3), "delta cannot be 2"),
        ({"keep": "absent"}, rows(0, 3), "in no predictor"),
        ({}, [], "trainset is empty"),
        ({}, [dspy.Example(animal="cat")], "with_inputs"),
    ],
)
def test_a_wrong_argument_is_named(settings, trainset, message):
    with pytest.raises(tersest.InputError, match=message):
        Shrink(**{"metric": right} | settings).compile(Zoo(), trainset=trainset)


def test_a_program_that_cannot_run_is_an_error():
    with dspy.context(lm=None), pytest.raises(tersest.ModelError, match="on every row"):
        Shrink(right).compile(Zoo(), trainset=rows(0, 3))
