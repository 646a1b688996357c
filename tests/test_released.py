"""Whatever either release printed or stored, for every command, is shown, exported and verified."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import released
import serving
import tiny
from searching import as_format_1, as_released

import tersest
from tersest.storage.replies import StoredReplies

SAMPLES = {
    f"{release}-{sample['name']}": sample
    for release in (1, 2)
    for sample in map(
        json.loads, (Path(__file__).parent / f"data/release-{release}.jsonl").read_text().splitlines()
    )
}
RUNS = [name for name, sample in SAMPLES.items() if "--run" in sample["command"]]
CLAIMS = ("find", "audit", "fit", "shrink", "certify")
CANNOT_GO_ON = {
    "1-script": "recorded too little of the check's code",
    "1-base": "let a match end inside a word",
    "2-base": "let a match end inside a word",
    "1-book": "how documents are cut",
    "2-book": "how documents are cut",
    "1-alpaca": "the rows .* the two versions read them differently",
    "1-own choices": "the rows .* the two versions read them differently",
    "1-jinja": "showed the model this prompt file differently",
    "2-jinja": "showed the model this prompt file differently",
    "1-conversation": "showed the model this conversation as one turn",
    "2-conversation": "cut any rule that no row needed",
    "1-shrink": "cut any rule that no row needed",
    "2-shrink": "cut any rule that no row needed",
}


def words_of(name):
    return shlex.split(SAMPLES[name]["command"])


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    released.furnish(home := tmp_path_factory.mktemp("furnished"))
    return home


@pytest.fixture
def home(furnished, tmp_path, monkeypatch):
    shutil.copytree(furnished, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def restored(name, home):
    """The run's folder."""
    released.restore(SAMPLES[name], home)
    return home / words_of(name)[-1]


def contents(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mode)
        for path in folder.iterdir()
        if path.name != "lock"
    }


@pytest.mark.parametrize("name", [name for name in SAMPLES if words_of(name)[0] in CLAIMS])
def test_a_result_verifies(home, name):
    for printed in SAMPLES[name]["printed"]:
        verified = tersest.verify(printed, allow_code=True)
        assert verified.passed, verified.checks


@pytest.mark.parametrize("name", [name for name in SAMPLES if words_of(name)[0] != "study"])
def test_a_result_opens_and_is_shown(name):
    command = words_of(name)[0]
    kind = tersest.AuditRow if command == "audit" else getattr(tersest, f"{command.title()}Result")
    for printed in SAMPLES[name]["printed"]:
        result = kind.model_validate(printed)
        assert kind.model_validate_json(result.to_json()).to_json() == result.to_json()
        lost = set(leaves(printed)) - set(leaves(json.loads(result.to_json())))
        # A max_length that was past the context, and a loss that was called no gain, are put right.
        assert lost == {"1-certify": {506}, "2-certify": {"none"}}.get(name, set())
        assert name != "2-certify" or result.gain == "worse"
        assert repr(result) and result._repr_html_()


def leaves(value):
    """An upgrade may move a value, but not lose it."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif value is not None:
        yield value


@pytest.mark.parametrize("name", [name for name in RUNS if words_of(name)[0] != "study"])
def test_a_run_is_reported_and_exported_and_left_as_it_was(home, name):
    before = contents(folder := restored(name, home))
    tersest.report(folder, output="page.html", csv="table.csv")
    assert "<h1>Tersest" in Path("page.html").read_text()
    assert len(Path("table.csv").read_text().splitlines()) > 1
    assert contents(folder) == before


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_or_says_why_not_and_is_left_as_it_was(run, home, name):
    before, words = contents(folder := restored(name, home)), words_of(name)
    budget = words.index("--budget") + 1
    if words[0] != "study":  # its budget is part of its question
        words[budget] = 2 * int(words[budget])
    outcome = run(*words, "--json", lines=True)
    if name in CANNOT_GO_ON:
        assert outcome.exit_code == 2
        assert re.search(f"An earlier version .*{CANNOT_GO_ON[name]}", outcome.stderr), outcome.stderr
        assert contents(folder) == before
        return
    # A gate that finds nothing needs a bound too now, which so small a budget cannot give.
    assert outcome.exit_code == int("--fail-if-found" in words), outcome.stderr
    for now, then in zip(outcome.data, SAMPLES[name]["printed"], strict=True):
        assert now["spent"]["model_tokens"] >= then["spent"]["model_tokens"]
        assert words[0] not in CLAIMS or tersest.verify(now, allow_code=True).passed


@pytest.mark.parametrize("name", ["1-find", "2-find", "1-fit", "2-fit", "1-base", "2-base", "2-jinja"])
def test_its_own_command_shows_a_runs_result_again_even_if_it_cannot_go_on(run, home, name):
    restored(name, home)
    outcome, (then,) = run(*words_of(name), "--json"), SAMPLES[name]["printed"]
    assert (outcome.data["spent"], outcome.data.get("prompt")) == (then["spent"], then.get("prompt"))
    assert ("cannot go on" in outcome.stderr) == (name in CANNOT_GO_ON)


@pytest.mark.parametrize("output", ["csv", "output"])
@pytest.mark.parametrize("name", ["1-audit", "2-audit"])
def test_a_report_replaces_no_input_of_a_run_that_may_not_have_recorded_it(home, name, output):
    folder = restored(name, home)
    for path in ("controls.csv", "chat.json"):
        with pytest.raises(tersest.InputError, match="cannot be overwritten"):
            tersest.report(folder, **{output: path})
        assert Path(path).read_text() == released.FILES[path]
    for _ in range(2):
        tersest.report(folder, output="again.html", csv="again.csv")


@pytest.mark.parametrize("name", ["1-find", "1-fit", "2-audit"])
def test_a_run_that_a_release_left_open_is_closed_when_it_goes_on(run, home, name):
    folder, words = restored(name, home), words_of(name)
    folder.chmod(0o755)
    for path in folder.iterdir():
        path.chmod(0o644)
    words[words.index("--budget") + 1] = 2000
    assert run(*words).exit_code == 0
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("release", [1, 2])
def test_an_atlas_still_spares_a_sweep_its_work(home, monkeypatch, release):
    def spent():
        options = {"match": "prefix", "rho": 0.5, "max_length": 1, "max_output": 4, "sweep_only": True}
        return tersest.find("ab", model="chat", **options, budget=1000).spent.model_tokens

    afresh = spent()
    released.restore(SAMPLES[f"{release}-atlas"], home)
    monkeypatch.setenv("TERSEST_CACHE_DIR", "cache")
    assert spent() < afresh


@pytest.mark.parametrize("name", RUNS)
def test_another_command_is_refused_and_changes_nothing(run, home, name):
    before = contents(folder := restored(name, home))
    assert run(*words_of(name), "--seed", 5).exit_code == 2
    assert contents(folder) == before


@pytest.mark.parametrize("release", [1, 2])
def test_an_atlas_is_listed_whole_and_left_as_it_was(home, monkeypatch, release):
    released.restore(sample := SAMPLES[f"{release}-atlas"], home)
    monkeypatch.setenv("TERSEST_CACHE_DIR", "cache")
    before = contents(home / "cache")
    assert tersest.atlas().model_dump()["entries"] == sample["printed"][0]["entries"] != []
    assert contents(home / "cache") == before


def test_the_probe_of_a_refused_command_does_not_upgrade_a_runs_replies(tmp_path):
    with serving.scripted() as server:
        options = serving.options_for(server, run=tmp_path, max_length=3)
        tersest.find("bead", **options, budget=300)
        as_released(tmp_path, 1)
        with closing(sqlite3.connect(tmp_path / "replies.sqlite")) as connection, connection:
            as_format_1(connection)
        before = contents(tmp_path)
        with pytest.raises(tersest.InputError, match="--seed"):
            tersest.find("bead", **options, budget=600, seed=5)
        assert contents(tmp_path) == before
        bill = tersest.find("bead", **options, budget=600).bill
    with closing(StoredReplies(tmp_path)) as replies:
        assert replies.bill() == bill


def test_a_run_on_a_model_with_hooks_is_not_trusted_again(tmp_path):
    model = tiny.network()
    model.lm_head.register_forward_hook(lambda module, given, logits: logits + 1)
    options = {"model": model, "tokenizer": tiny.byte_tokenizer(), "budget": 40, "run": tmp_path}
    tersest.find("ab", **options)
    as_released(tmp_path, 2, lambda facts: facts["model 0"].pop("added code"))
    with pytest.raises(tersest.InputError, match="without running the model's hooks"):
        tersest.find("ab", **options)


@pytest.mark.parametrize("flag", ["--budget", "--context-tokens"])
def test_two_audits_with_other_settings_are_not_compared(home, flag):
    def edit(facts):
        if flag == "--budget":
            facts["limits"][0] = 7
        else:
            facts["options"][flag] = 7

    name = next(name for name in RUNS if name.startswith("2-") and words_of(name)[0] == "audit")
    shutil.copytree(first := restored(name, home), second := home / "second")
    tersest.report(first, second, output=home / "page.html")
    as_released(second, 2, edit)
    with pytest.raises(tersest.InputError, match=f"{flag} is .* in run 1 and 7 in run 2"):
        tersest.report(first, second, output=home / "page.html")
