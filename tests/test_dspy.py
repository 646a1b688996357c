"""The DSPy optimiser, on the real package, with an LM whose needs are known."""

import json
import random
import re
import signal
from functools import partial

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
        ({"metric": lambda gold, pred: None}, rows(0, 3), "must give a number"),
        ({"metric": lambda gold, pred: float("nan")}, rows(0, 3), "must give a number"),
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


NEEDED = f"{RULES['cat']}\n\n2. {RULES['dog']}"


def failing(when):
    """A zoo whose run number n, counted from 0, raises on `animal` if `when(n, animal)`. And its runs."""
    runs = []

    class Failing(Zoo):
        def forward(self, animal):
            runs.append(animal)
            if when(len(runs) - 1, animal):
                raise TimeoutError
            return super().forward(animal)

    return Failing(OVERGROWN), runs


def pets(start, stop):
    return rows(start, stop, ["cat", "dog"])


@pytest.mark.parametrize("threads", [1, 4])
def test_it_stops_at_max_errors_as_evaluate_does(threads):
    student, runs = failing(lambda n, animal: int(animal.split()[1]) % 4)
    with pytest.raises(Exception, match="cancelled due to errors"):
        dspy.Evaluate(devset=pets(0, 40), metric=right)(student)
    runs.clear()
    optimiser = Shrink(right, num_threads=threads)
    with pytest.raises(tersest.ModelError, match=r"TimeoutError on too many rows.*max_errors=10"):
        optimiser.compile(student, trainset=pets(0, 40))
    assert (optimiser.report, len(runs) < 10 + 10 + threads) == (None, True)
    with dspy.context(max_errors=2), pytest.raises(tersest.ModelError, match="max_errors=2"):
        optimiser.compile(student, trainset=pets(0, 40))


def test_rows_that_fail_only_at_first_are_no_gain_and_hide_no_loss():
    student, _ = failing(lambda n, animal: n < 12 and "dog" in animal)
    optimiser = Shrink(right)
    short = optimiser.compile(student, trainset=pets(0, 12))
    report = optimiser.report
    assert (short.listen.signature.instructions, report.original_score, report.score) == (NEEDED, 1, 1)
    assert "raised TimeoutError in 6 of" in str(report)


def test_a_row_on_which_the_original_has_no_score_must_be_perfect():
    student, runs = failing(lambda n, animal: "dog" in animal and runs.count(animal) <= 2)
    optimiser = Shrink(right)
    short = optimiser.compile(student, trainset=[*rows(0, 7, ["cat"]), *rows(7, 8, ["dog"])])
    report = optimiser.report
    assert (short.listen.signature.instructions, report.original_score, report.score) == (NEEDED, 1, 1)


@pytest.mark.parametrize(("failed", "left"), [("dog", OVERGROWN), ("dog 1", NEEDED)])
def test_rows_that_always_fail_stop_all_cuts_if_they_are_many(failed, left):
    student, _ = failing(lambda n, animal: animal.startswith(failed))
    optimiser = Shrink(right)
    short = optimiser.compile(student, trainset=pets(0, 8))
    assert (short.listen.signature.instructions, optimiser.report.finished) == (left, left == NEEDED)


def test_an_outage_in_the_search_stops_it_with_the_cuts_that_were_judged():
    student, runs = failing(lambda n, animal: n >= 40)
    with pytest.raises(tersest.ModelError, match="too many rows") as failure:
        Shrink(right).compile(student, trainset=pets(0, 8))
    kept = failure.value.result.listen.signature.instructions
    assert (len(runs) <= 60, len(kept) < len(OVERGROWN)) == (True, True)
    assert score(Zoo(kept), pets(0, 8)) == 8


def test_cuts_that_make_the_program_raise_are_not_made_and_stop_nothing():
    class Strict(Zoo):
        def forward(self, animal):
            heard = super().forward(animal)
            assert heard.answer in SOUNDS.values()
            return heard

    optimiser = Shrink(right)
    short = optimiser.compile(Strict(OVERGROWN), trainset=pets(0, 8))
    assert (short.listen.signature.instructions, optimiser.report.finished) == (NEEDED, True)


@pytest.mark.parametrize("budget", [24, 45, 90])
def test_retries_stay_within_the_budget(budget):
    student, runs = failing(lambda n, animal: n % 5 in (1, 2))
    optimiser = Shrink(right, max_metric_calls=budget, max_errors=99)
    short = optimiser.compile(student, trainset=pets(0, 6), valset=pets(50, 54))
    assert len(runs) == optimiser.report.metric_calls <= budget
    assert all(rule in short.listen.signature.instructions for rule in RULES.values())


def test_failures_on_held_out_rows_are_no_gain_and_count_against_the_certificate():
    student, runs = failing(
        lambda n, animal: animal == "cat 50" or (animal == "dog 51" and runs.count(animal) <= 2)
    )
    optimiser = Shrink(right)
    optimiser.compile(student, trainset=pets(0, 4), valset=pets(50, 56))
    change, certificate = optimiser.report.change, optimiser.report.certificate
    assert (change.rows, change.gained, change.lost, certificate.correct, certificate.total) == (
        4,
        0,
        0,
        5,
        6,
    )
    student, _ = failing(lambda n, animal: int(animal.split()[1]) >= 50)
    with pytest.raises(tersest.ModelError, match="too many rows"):
        optimiser.compile(student, trainset=pets(0, 4), valset=pets(50, 62))


def test_a_metric_that_raises_now_and_then_is_a_failed_call():
    calls = []

    def flaky(gold, pred):
        calls.append(gold)
        if len(calls) <= 3:
            raise TimeoutError
        return right(gold, pred)

    optimiser = Shrink(flaky)
    short = optimiser.compile(Zoo(OVERGROWN), trainset=pets(0, 6))
    assert (short.listen.signature.instructions, optimiser.report.original_score) == (NEEDED, 1)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_gives_the_cuts_that_were_judged(threads, request):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    student, _ = failing(lambda n, animal: n == 40 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(tersest.Interrupted) as stop:
        Shrink(right, num_threads=threads).compile(student, trainset=pets(0, 8))
    kept = stop.value.result.listen.signature.instructions
    assert (len(kept) < len(OVERGROWN), student.listen.signature.instructions) == (True, OVERGROWN)
    assert score(Zoo(kept), pets(0, 8)) == 8


def test_a_program_that_is_clearly_worse_on_held_out_rows_is_not_returned():
    optimiser = Shrink(right)
    short = optimiser.compile(Zoo(OVERGROWN), trainset=rows(0, 4, ["cat"]), valset=rows(50, 60, ["dog"]))
    report = optimiser.report
    assert (short.listen.signature.instructions, report.size) == (OVERGROWN, report.original_size)
    assert (report.change.lost, report.certificate) == (10, None)


@pytest.mark.parametrize("also_searched", [False, True])
def test_the_certificate_holds_whether_repeats_are_traffic_or_accidents(also_searched):
    optimiser, common = Shrink(right), rows(99, 100, ["cow"])
    train = pets(0, 4) + (common if also_searched else [])
    optimiser.compile(Zoo(OVERGROWN), trainset=train, valset=pets(50, 60) + 15 * common)
    assert 0 < optimiser.report.certificate.lower < 10 / 25
    optimiser.compile(Zoo(OVERGROWN), trainset=train, valset=2 * pets(50, 60))
    assert optimiser.report.certificate.lower == lower_bound("binomial", 10, 10, 0.05, Price())
