"""`verify --full` shares no shortcut with the search, and redoes the proofs of `fit` too."""

import json

import brute
import brute_tasks as truth
import pytest
import tiny
from searching import search, text_with_psi

import tersest

SHORTCUTS = [
    "models.engine.tree_engine.TreeEngine.serve",
    "models.engine.state_engine.StateEngine.serve",
    "models.engine.state_engine.StateEngine.advance",
    "models.engine.rollouts.Rollouts.run",
    "models.engine.linear.accelerate",
    "models.engine.linear.halve",
    "models.adapters._merged",
    "prompts.enumeration.Enumeration.pop",
    "prompts.nucleus.members",
    "prompts.splice.Splice.read",
    "search.sweep.Sweep.steps",
    "search.target_problem.TargetProblem.decide",
    "storage.atlas.Page.output",
    "targets.reader.Reader.survivors",
    "tasks.goal.GoalProblem.decide",
    "tasks.graders.greedy.Guided.grade",
]


@pytest.fixture
def verify(monkeypatch):
    """With every shortcut out of order."""

    def verify(result, network=None, **options):
        with monkeypatch.context() as patch:
            for name in SHORTCUTS:
                patch.setattr(f"tersest.{name}", lambda *_, name=name: pytest.fail(f"{name} was used"))
            pair = network or brute.world().model, tiny.byte_tokenizer()
            return tersest.verify(result, model=pair, full=True, **options)

    return verify


def failures(verified):
    return [check.detail for check in verified.checks if not check.passed]


def without_its_witness(result, prompts):
    """It claims that every prompt of the witness's length fails."""
    stored, length = json.loads(result.to_json()), result.upper
    stored |= {"lower": length + 1, "upper": None, "witness": None}
    stored["status"] = "unreachable" if length == result.space.max_length else "unknown"
    level = {"length": length, "prompts": prompts, "below_rho": result.space.rho, "complete": True}
    stored["ruled_out"][length:] = [level]
    if "frontier" in stored:
        stored |= {"witnesses": [], "frontier": [], **dict.fromkeys(["canonical", "copied", "uncopied"])}
    return stored


@pytest.mark.parametrize("name", ["llama", "gemma2", "mamba", "openai-gpt"])
def test_a_true_proof_passes_with_its_counts_and_a_forged_one_fails(name, verify, monkeypatch):
    monkeypatch.setattr(brute, "MAX_LENGTH", 2)
    world = brute.World(tiny.network(name), tiny.byte_tokenizer())
    text = max(world.texts(), key=lambda text: world.psi(brute.matcher("contains", text), 0.99) % 3)
    result = search(world, text, match="contains", rho=0.99, max_length=2, sweep_only=True, canonical=True)
    verified, lengths = verify(result, world.model), [len(run.ids) for run in world.plausible(0.99)]
    assert failures(verified) == []
    assert verified.prompts_run > sum(length < result.lower for length in lengths)
    assert not any(path.startswith("ruled_out[0].prompts") for path in verified.unchecked)
    forged = without_its_witness(result, lengths.count(result.upper))
    assert failures(verify(forged, world.model))[0].endswith("works")


def test_prompts_share_batches_of_whole_sequences(verify):
    network, shapes = tiny.network(), []
    network.register_forward_pre_hook(
        lambda _, __, named: shapes.append(named["input_ids"].shape), with_kwargs=True
    )
    result = search(brute.world(), text_with_psi(3), model=network, match="prefix", rho=0.99, sweep_only=True)
    shapes.clear()
    assert verify(result, network).passed
    assert (32, len(brute.world().context((3, 3)))) in shapes


def goal_of_a_prompt(objective, pairs):
    """The best that any prompt does, which the empty prompt does not."""
    scores = [truth.score(objective, run.text, pairs) for run in truth.prompts()]
    if objective == "nll":
        return f"loss:{min(loss for _, loss in scores) + 1e-3:.6f}"
    return f"accuracy:{max(accuracy for accuracy, _ in scores)}"


def fitted(objective, source=None, **options):
    pairs = truth.pairs_for(objective)
    options = truth.options(objective, goal=goal_of_a_prompt(objective, pairs), sweep_only=True, **options)
    result = tersest.fit(source or pairs, **options)
    assert (result.status, result.lower > 0) == ("optimal", True)
    return pairs, result


@pytest.mark.parametrize("objective", ["choices", "prefix", "nll"])
def test_a_goals_proof_is_redone_and_a_forged_one_fails(objective, verify):
    pairs, result = fitted(objective)
    verified = verify(result, data=pairs)
    assert (failures(verified), verified.checks[-1].name) == ([], "proof")
    assert verified.prompts_run >= sum(len(run.ids) < result.lower for run in truth.prompts())
    forged = without_its_witness(result, sum(len(run.ids) == result.upper for run in truth.prompts()))
    assert failures(verify(forged, data=pairs))[0].endswith("works")


def test_a_goals_rows_are_read_from_the_file_that_it_names_and_others_are_refused(verify, tmp_path):
    rows = [{"asked": query, "due": answer} for query, answer in truth.pairs_for("choices")]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, result = fitted("choices", path, query_column="asked", answer_column="due")
    verified = verify(result.to_json())
    assert (verified.passed, verified.checks[-1].name) == (True, "proof")
    with pytest.raises(tersest.InputError, match="not the rows"):
        verify(result, data=rows[1:])
    path.unlink()
    verified = verify(result)
    assert "ruled_out" in " ".join(verified.unchecked) and "--data" in verified.notices[-1]


def test_a_goals_check_runs_only_when_allowed_and_its_recipe_sets_no_other_option(verify, tmp_path):
    rows, options = [{"query": "a"}, {"query": "b"}], truth.options(max_length=1, sweep_only=True)
    stored = tersest.fit(rows, command="grep -q ccccc", goal="accuracy:1", **options).model_dump(mode="json")
    stored["recipe"]["options"]["command"] = f"touch {tmp_path / 'ran'}"
    with pytest.raises(tersest.InputError, match="--allow-code"):
        verify(stored, data=rows)
    verified = verify(stored, data=rows, allow_code=True)
    assert (verified.passed, verified.checks[-1].name, (tmp_path / "ran").exists()) == (True, "proof", False)


def test_a_runs_folder_is_verified(verify, tmp_path):
    search(brute.world(), text_with_psi(2), match="prefix", rho=0.99, sweep_only=True, run=tmp_path)
    assert verify(tmp_path).passed
