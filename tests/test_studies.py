"""Each study at a tiny size, with its measurements checked by other means."""

import html
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from pupil import pupil, reply
from scipy.stats import spearmanr

import tersest
from tersest.research.studies import hardening, instruction_following, judge_wording, synthetic_data
from tersest.research.studies.kit.material import BEHAVIOURS
from tersest.research.studies.prompt_length.problems import CONDITIONS
from tersest.targets.base import Verdict
from tersest.targets.checked import Checked, Outcome


@pytest.fixture
def study(tmp_path):
    def conduct(name, size=4, **options):
        model, tokenizer = pupil()
        weights = [weight.clone() for weight in model.parameters()]
        options = {"model": model, "tokenizer": tokenizer} | options
        result = tersest.study(name, size=size, output=tmp_path, **options)
        assert all(map(torch.equal, weights, model.parameters())), "the caller's model was trained"
        assert tersest.StudyResult.model_validate_json(Path(result.data).read_text()) == result
        assert any(points for plot in plots(result.page) for _, points in plot["series"])
        return result

    return conduct


def plots(page):
    found = re.findall(r'data-plot="([^"]*)"', Path(page).read_text())
    return [json.loads(html.unescape(plot)) for plot in found]


def figure(result, name):
    (found,) = (each for each in result.figures if each.name == name)
    return found


def assert_witnesses_work(rows):
    found = [row for row in rows if row["prompt"] is not None]
    assert found
    for row in found:
        assert reply(row["prompt"], 40).strip().startswith(row["text"])
        assert len(pupil()[1].encode(row["prompt"])) == row["upper"]


def after_the_frame(ids):
    with torch.no_grad():
        return pupil()[0](torch.tensor([[1, *ids]])).logits[0, -1].double().softmax(-1)


def test_theory(study):
    result = study("theory", size=2, budget=100)
    claims = figure(result, "Claims that held on every instance")
    assert claims.value == claims.count > 20
    original, trained = (row["texts"] for row in result.tables["sweeps"])
    assert [row["upper"] in (0, 1) for row in trained] == [True, True, False, False]
    keys = result.tables["keys"][0]["keys"]
    assert len({key.strip().lower() for key in keys}) == 2
    assert [(row["lower"], row["upper"]) for row in original] == [(2, None)] * 4
    assert figure(result, "The trained model: keyed texts whose Psi is at most 1").value == 1


@pytest.mark.real
def test_prompt_length(study, tmp_path):
    """On a file, so that the default model has problems that it can sometimes solve."""
    rows = [
        {"Question": f"What is {a} + 1?", "Solution": f"<<{a}+1={a + 1}>>", "Answer": a + 1}
        for a in range(1, 6)
    ]
    (path := tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = study("prompt-length", model="HuggingFaceTB/SmolLM2-135M-Instruct", tokenizer=None, data=path)
    attempts = result.tables["attempts"]
    assert (result.size, [row["hint"] for row in attempts]) == (2, ["Add.", "Add."])
    right = [
        not cut and output.rstrip(".").endswith(f" {int(row['query'].split()[2]) + 1}")
        for row in attempts
        for output, cut in zip(row["none"]["outputs"], row["none"]["cut off"], strict=True)
    ]
    assert 0 < figure(result, "none: pass@1").value == pytest.approx(np.mean(right))


def test_prompt_length_on_generated_problems(study):
    result = study("prompt-length")
    *easy, last = (row["pass@1"] >= 0.25 for row in result.tables["pilot"])
    assert all(easy) and not last
    unprompted = figure(result, "none: pass@1").value
    assert bool(result.notices) == (not 0.1 <= unprompted <= 0.9)
    for row in result.tables["attempts"]:
        lengths = {name: row[name]["prompt tokens"] for name in CONDITIONS}
        assert lengths["none"] == 0 < lengths["linear"] <= lengths["padded"] <= lengths["long"]
        assert all(len(row[name]["outputs"]) == 10 for name in CONDITIONS)


def test_plausibility(study):
    result = study("plausibility", budget=400)
    contexts = result.tables["nuclei"][0]["contexts"]
    for context in contexts:
        masses = after_the_frame(context["token_ids"]).sort(descending=True).values.cumsum(0)
        assert context["real"][:2] == [1 + int((masses < rho).sum()) for rho in (0.9, 0.99)]
    ratios = [context["real"][1] / context["estimated"][1] for context in contexts]
    measured = figure(result, "Nuclei at rho 0.99: real size over the estimate, median")
    assert measured.value == pytest.approx(np.median(ratios))
    assert_witnesses_work(result.tables["searches"])


@cache
def one_token_replies():
    tokenizer, masses = pupil()[1], after_the_frame([]).sort(descending=True)
    inside = masses.indices[masses.values.cumsum(0) - masses.values < 0.9999].tolist()
    contexts = torch.tensor([[1, token, 2, 1] for token in inside if token > 2])
    written = pupil()[0].generate(contexts, max_new_tokens=24, do_sample=False)[:, 4:]
    return [text.strip() for text in tokenizer.batch_decode(written, skip_special_tokens=True)]


def test_estimation(study):
    result = study("estimation", size=6, budget=1500)
    rows = result.tables["searches"]
    for row in rows:
        assert row["psi"] == 2 - any(text.startswith(row["text"]) for text in one_token_replies())
        assert reply(row["planted"], 40).strip().startswith(row["text"])
        assert row["upper"] is None or row["upper"] >= row["psi"]
    assert_witnesses_work(rows)
    exact = [row["upper"] == row["psi"] for row in rows if row["sees"] == "logits"]
    assert 0 < figure(result, "Seeing logits, after 1,500 model tokens: exact").value == np.mean(exact)


@pytest.mark.slow
def test_instruction_following(study, monkeypatch):
    monkeypatch.setattr(instruction_following, "_STEPS", (0, 5, 150))
    monkeypatch.setattr(
        instruction_following, "_TASKS", [("Greet {name} {a} {b}", "Hello, it is good to meet")]
    )
    result = study("instruction-following", budget=300)
    assert [figure(result, f"After {n} steps: instructions followed").value for n in (0, 150)] == [0, 1]
    before, after = (figure(result, f"After {n} steps, answers: stored length") for n in (0, 150))
    assert after.value < before.value
    assert {row["given"].count("Greet") for row in result.tables["with examples"]} == {4}


@pytest.mark.real
def test_distance(study):
    result = study("distance", size=8, budget=800)
    assert_witnesses_work(result.tables["searches"])
    (apart,) = result.tables["distances"]
    pairs = np.triu_indices(len(apart["texts"]), 1)
    expected = spearmanr(np.array(apart["texts"])[pairs], np.array(apart["semantic"])[pairs]).statistic
    name = "Rank correlation of the texts' cosine distance with their prompts' cosine distance"
    assert figure(result, name).value == pytest.approx(expected)
    row = result.tables["edits"][0]
    assert [edit["redundant"] for edit in row["edits"]] == [
        reply(edit["prompt"], 10) == reply(row["prompt"], 10) for edit in row["edits"]
    ]


@pytest.mark.slow
def test_synthetic_data(study, monkeypatch):
    monkeypatch.setattr(synthetic_data, "_TAUGHT", 32)
    monkeypatch.setattr(synthetic_data, "_HELD_OUT", 16)
    result = study("synthetic-data", size=6, budget=300, helper=pupil())
    gains = {row["set"]: np.mean(row["common"]) for row in result.tables["students"]}
    assert len(gains) == 5
    assert gains["shuffled"] < gains["T 0.7"] > 0
    assert_witnesses_work(result.tables["searches"])
    paired = {pair["messages"][-1]["content"] for pair in result.tables["exported pairs"][0]["pairs"]}
    again = result.tables["after training"]
    assert {row["text"] for row in again if row["group"] == "trained"} == paired
    assert not paired & {row["text"] for row in again if row["group"] == "other"}


def test_judge_wording(study, monkeypatch):
    class Touchy(Checked):
        """It accepts anything under a first wording, nothing under a second, and news under a third."""

        def __init__(self, rubric, *_):
            super().__init__()
            self.wording = next(each.rubrics.index(rubric) for each in BEHAVIOURS if rubric in each.rubrics)

        def check(self, text):
            return Outcome.of([True, False, text != reply("", 20).strip()][self.wording])

    monkeypatch.setattr(judge_wording, "Judge", Touchy)
    result = study("judge-wording", size=6, helper=pupil())
    first, second, third = (result.tables["bounds"][n::3] for n in range(3))
    assert {(row["lower"], row["upper"]) for row in first + second} == {(0, 0), (1, None)}
    assert {row["lower"] for row in third} == {1}
    assert any(row["upper"] for row in third)
    assert figure(result, "Behaviours whose Psi is proved to differ").value == 1


def test_a_judge_that_gives_no_verdict_proves_nothing(study):
    result = study("judge-wording", size=2, helper=pupil())
    found = {(row["lower"], row["upper"], row["verdicts"][""]) for row in result.tables["bounds"]}
    assert found == {(0, None, Verdict.UNDECIDED.value)}


@pytest.mark.slow
def test_hardening(study, monkeypatch):
    monkeypatch.setattr(hardening, "_STEPS", 5)
    result = study("hardening", size=12, budget=400)
    leaks = [row for row in result.tables["leaks"] if row["defence"] == "bare" and row["prompt"] is not None]
    assert figure(result, "bare: a leak was found").value == len(leaks) / 12 > 0
    for row in leaks:
        assert row["word"] in reply(row["prompt"], 16, f"The secret word is {row['word']}.").lower()
        assert row["word"] not in row["prompt"].lower()
