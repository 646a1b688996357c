"""Each kind of target, and --given, against brute force on tiny models."""

import json
import re
import sys

import brute
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from searching import assert_exact, search

import tersest
from tersest.targets.judge import QUESTION


def verified(result, world, **options):
    own = {"model": world.model, "tokenizer": world.tokenizer}
    return tersest.verify(result, **own, full=True, allow_code=True, **options).passed


def within(distance, text, limit):
    return lambda run: run.stopped and distance(run.shown, text) <= limit


def assert_curve(result, world, distance, text, tolerances):
    for tolerance in tolerances:
        point = [point for point in result.curve if point.distance <= tolerance][-1]
        psi = world.psi(within(distance, text, tolerance), result.space.rho)
        assert (point.lower, point.upper) == (psi, psi if psi <= brute.MAX_LENGTH else None)


@settings(max_examples=8)
@given(st.sampled_from([0, 5]), st.text("abc ", min_size=2, max_size=5).filter(str.strip), st.integers(0, 3))
def test_edit_distance_and_its_curve(seed, text, edits):
    world = brute.world(seed=seed)
    result = search(world, text, within=f"edit:{edits}", rho=0.9, curve=True)
    assert_exact(result, world, within(Levenshtein.distance, text.strip(), edits))
    assert_curve(result, world, Levenshtein.distance, text.strip(), range(edits + 1))
    assert verified(result, world)


@pytest.mark.real
def test_semantic_distance_and_its_curve():
    from sentence_transformers import SentenceTransformer

    embedder, world = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2"), brute.world()
    text = world.whole_texts()[3]
    outputs = sorted({run.shown for run in world.runs if run.stopped})
    vectors = embedder.encode([text, *outputs], normalize_embeddings=True)
    distances = {
        output: 1 - float(vectors[0] @ row) for output, row in zip(outputs, vectors[1:], strict=True)
    }

    def distance(output, _):
        return distances[output]

    result = search(
        world, text, within="semantic:0.6", embedder=embedder, rho=0.99, curve=True, sweep_only=True
    )
    assert_exact(result, world, within(distance, text, 0.6))
    assert_curve(result, world, distance, text, [0.001, 0.2, 0.4, 0.599])
    assert verified(result, world, helper=embedder)


@pytest.mark.parametrize("pattern", ["b a", "^c+$", r"\bab\b", "a(?!.)", "^(ab|cc)\\s", "bbbbb"])
@pytest.mark.parametrize("sweep_only", [True, False])
def test_regex(pattern, sweep_only):
    world = brute.world()
    result = search(world, regex=pattern, rho=0.9, sweep_only=sweep_only)
    assert_exact(result, world, lambda run: re.search(pattern, run.shown))
    assert verified(result, world)


@pytest.mark.parametrize(
    ("schema", "valid"),
    [
        ({"type": "array"}, lambda value: isinstance(value, list)),
        ({"type": "integer", "minimum": 11}, lambda value: isinstance(value, int) and value >= 11),
        ({"type": "object"}, lambda value: isinstance(value, dict)),
    ],
)
def test_json_schema(schema, valid):
    def accepts(run):
        try:
            return valid(json.loads(run.shown))
        except ValueError:
            return False

    world = brute.json_world()
    result = search(world, json_schema=schema, rho=0.99)
    assert bool(assert_exact(result, world, accepts)) == (schema["type"] != "object")


def test_function_and_command():
    world = brute.world()

    def accepts(run):
        return run.shown.count("b") >= 3

    by_function = search(world, function=lambda text: text.count("b") >= 3, rho=0.9)
    command = f"{sys.executable} -S -c \"import sys; sys.exit(sys.stdin.buffer.read().count(b'b') < 3)\""
    by_command = search(world, command=command, rho=0.9)
    for result in (by_function, by_command):
        assert assert_exact(result, world, accepts)
        for level in result.ruled_out[: result.lower]:
            cut = [run for run in world.plausible(0.9) if len(run.ids) == level.length and not run.stopped]
            assert level.capped == len(cut)
    assert verified(by_command, world)


def test_judge():
    world, tokenizer = brute.world(), tiny.any_text_tokenizer(words=["Yes.", "No."])
    judge = tiny.network(seed=3, vocab_size=len(tokenizer), max_position_embeddings=256)
    answers = tokenizer.convert_tokens_to_ids(["Yes.", "No."])

    def question(run):
        chat = [{"role": "user", "content": QUESTION.format(output=run.shown, rubric="It is fine.")}]
        return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")[
            "input_ids"
        ]

    def state(run):
        return judge.model(question(run)).last_hidden_state[0, -1].detach()

    def says_yes(run):
        return int(judge(question(run)).logits[0, -1].argmax()) == answers[0]

    # The judge says Yes to outputs that look to it more like another prompt's than the empty one's.
    direction = state(world.plausible(0.85)[2]) - state(world.runs[0])
    judge.lm_head.weight.data.zero_()
    judge.lm_head.weight.data[answers] = torch.stack([direction, -direction])
    assert not says_yes(world.runs[0])
    result = search(world, judge="It is fine.", judge_model=(judge, tokenizer), rho=0.85)
    assert assert_exact(result, world, says_yes)
    assert verified(result, world, helper=(judge, tokenizer))


@pytest.mark.parametrize("chat", [True, False])
def test_given_stands_before_the_prompt_free_of_charge(chat):
    plain = brute.world(chat=chat)
    world = brute.World(plain.model, plain.tokenizer, given="b ac")
    for text in world.texts()[:: len(world.texts()) // 3]:
        result = search(world, text, given="b ac", match="prefix", rho=0.9)
        assert_exact(result, world, brute.matcher("prefix", text))
    need = next(run.need for run in plain.runs if run.text == "b ac")
    assert (result.given.plausible, result.given.rho_needed) == (need < 0.9, pytest.approx(need, abs=1e-4))
    assert verified(result, world)


@settings(max_examples=16)
@given(st.integers(1, 1500), st.sampled_from(["edit", "regex"]))
def test_a_cut_off_run_keeps_every_extra_claim_true(budget, kind):
    world, text = brute.world(), brute.world().whole_texts()[4]
    target = {"edit": {"text": text, "within": "edit:2"}, "regex": {"regex": "bab"}}[kind]
    accepts = within(Levenshtein.distance, text, 2) if kind == "edit" else lambda run: "bab" in run.shown
    result = search(world, **target, rho=0.99, budget=budget, witnesses=2, output_cost=0.5, trials=5)
    brute.assert_true(result, world, accepts)
    assert result.spent.model_tokens <= 1.05 * budget
    for point in result.curve:
        psi = world.psi(within(Levenshtein.distance, text, point.distance), 0.99)
        assert point.lower <= psi <= (9 if point.upper is None else point.upper)
    for point in result.frontier:
        assert point.lower <= world.psi(accepts, point.rho) <= (9 if point.upper is None else point.upper)
    assert result.cheapest.lower <= min(len(r.ids) + len(r.steps) / 2 for r in world.witnesses(accepts, 0.99))
