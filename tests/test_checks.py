"""The user's checks: bad ones are refused before the model loads, and failing ones refute nothing."""

import json
import shlex
import sys
from types import SimpleNamespace

import brute
import psutil
import pytest
import tiny
from searching import search
from test_verify_fields import agreeable_judge

import tersest
from tersest.targets.base import Verdict
from tersest.targets.isolated import CheckTimeout
from tersest.targets.near import Semantic
from tersest.targets.pattern import Pattern
from tersest.targets.programs import Command, Function


def python(code):
    return shlex.join([sys.executable, "-S", "-c", f"import os, sys, time; text = sys.stdin.read(); {code}"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--regex", "(a"], "not a valid pattern"),
        (["--regex", "(" * 2000 + ")" * 2000], "not a valid pattern"),
        (["--json-schema", '{"type": "thing"}'], "not a valid schema"),
        (["--json-schema", '{"type": '], "not one JSON value"),
        (["--json-schema", '{"$ref": "other.json"}'], "does not hold"),
        (["--json-schema", '{"pattern": "(a"}'], "not a valid schema"),
        (["--json-schema", '{"$ref": "#/enum/x", "enum": [1]}'], "cannot be followed"),
        (["--json-schema", "missing.json"], "Cannot read"),
        (["--function", "no_such_module:f"], "No module named"),
        (["--function", "os.path:no_such_name"], "no_such_name"),
        (["--function", "os:sep"], "not a callable"),
        (["--function", "os.path:samefile"], "missing a required argument"),
        (["--function", "os.path"], "MODULE:NAME"),
        (["--command", "no-such-command"], "not on the PATH"),
        (["--command", f"{sys.executable} missing.py"], "does not exist"),
        (["--command", "echo 'a"], "Cannot split"),
        (["--judge", " "], "empty"),
        (["a", "--regex", "a"], "Give one target"),
        (["--regex", "a", "--judge", "b"], "conflict"),
        (["a", "--within", "edit:-1"], "--within takes"),
        (["a", "--within", "semantic:80"], "--within takes"),
        (["a", "--within", "edit:1", "--match", "prefix"], "conflicts"),
        (["a", "--require-lower", 2, "--no-sweep"], "needs the sweep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_check_exits_2_before_the_model_loads(run, tmp_path, flags, cause):
    outcome = run("find", *flags, "-m", tmp_path)  # loading this empty folder would exit 3
    assert outcome.exit_code == 2
    assert cause in outcome.stderr


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("sys.stderr.write('a warning')", Verdict.ACCEPT),
        ("print('no'); sys.exit(1)", Verdict.REJECT),
        ("assert False", Verdict.UNDECIDED),
        ("sys.exit(2)", Verdict.UNDECIDED),
        ("os.abort()", Verdict.UNDECIDED),
        ("time.sleep(60)", Verdict.UNDECIDED),
    ],
)
def test_a_commands_exit_is_its_verdict(code, verdict):
    assert Command(python(code), CheckTimeout(2)).finish(b"text", True) is verdict


def test_the_output_reaches_a_command_on_stdin_and_no_shell_runs(tmp_path):
    hostile = f"$(touch {tmp_path}/a); touch {tmp_path}/b"
    check = python(f"sys.exit(not (text == {hostile!r} and sys.argv[1:] == ['$HOME', ';']))") + " $HOME ;"
    assert Command(check, CheckTimeout()).finish(hostile.encode(), True) is Verdict.ACCEPT
    assert not list(tmp_path.iterdir())


def test_a_score_guides_without_deciding():
    assert Command(python("print(0.75); sys.exit(1)"), CheckTimeout()).miss("a") == 0.25
    assert Function(lambda text: (False, 0.75), CheckTimeout()).miss("a") == 0.25


@pytest.mark.parametrize(
    ("misdeed", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("exit()", "SystemExit"),
        ("os._exit(0)", "died"),
        ("9 ** 9**9**9", "stopped after"),
    ],
)
def test_a_function_that_fails_or_hangs_is_undecided_and_the_run_goes_on(
    run, folder, tmp_path, misdeed, reason
):
    world = brute.world()
    stuck, wanted = world.runs[0].shown, world.plausible(0.9)[-1].shown
    verdict = f"{misdeed} if text == {stuck!r} else text == {wanted!r}"
    source = f"import os\ndef check(text):\n    print('noise')\n    return {verdict}"
    (tmp_path / "checks.py").write_text(source)
    flags = ["--rho", 0.9, "--max-output", brute.MAX_OUTPUT, "--check-timeout", 1, "--sweep-only", "--json"]
    before = set(psutil.Process().children())
    data = run("find", "--function", f"{tmp_path}/checks.py:check", "-m", folder, *flags).data
    assert (data["lower"], data["upper"]) == (0, world.psi(lambda run: run.shown == wanted, 0.9))
    assert data["undecided"] >= data["ruled_out"][0]["undecided"] == 1
    assert reason in data["notices"][0]
    assert set(psutil.Process().children()) <= before


def test_a_pattern_that_backtracks_for_ever_is_stopped():
    target = Pattern("(a+)+(?=b)", CheckTimeout(0.5))
    assert [target.finish(text, True) for text in (b"a" * 60, b"ab")] == [Verdict.UNDECIDED, Verdict.ACCEPT]


def test_a_judge_with_no_verdict_refutes_nothing():
    tokenizer = tiny.any_text_tokenizer()
    judge = tiny.network(vocab_size=len(tokenizer), max_position_embeddings=256)
    result = search(brute.world(), judge="It is fine.", judge_model=(judge, tokenizer), rho=0.5, max_length=1)
    assert (result.status, result.lower) == ("unknown", 0)
    assert "no verdict" in result.notices[0]


def test_a_model_that_gets_easy_questions_wrong_is_not_made_the_judge():
    options = {"judge": "It is fine.", "model": agreeable_judge(), "max_length": 0, "max_output": 2}
    with pytest.raises(tersest.InputError, match="cannot judge, since it gets easy questions wrong"):
        tersest.find(**options)
    assert tersest.find(**options, judge_model=agreeable_judge()).upper == 0


@pytest.mark.real
def test_the_default_model_does_not_judge_itself():
    with pytest.raises(tersest.InputError, match="Name a --judge-model"):
        tersest.find(judge="The text is about food.", budget=100)


def test_an_output_is_not_accepted_by_the_start_that_an_embedding_model_reads():
    reads_four = SimpleNamespace(
        distance=lambda first, second: float(first[:4] != second[:4]), reads_whole=lambda text: len(text) <= 4
    )
    target = Semantic("calm", 0.5, reads_four)
    verdicts = [target.finish(output, True) for output in (b"calm", b"calm, and then a storm", b"a storm")]
    assert verdicts == [Verdict.ACCEPT, Verdict.UNDECIDED, Verdict.REJECT]


def test_verify_runs_a_results_command_only_when_allowed(run, folder, tmp_path):
    command = python(f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = tersest.find(command=command, model=folder, max_output=3)
    (tmp_path / "ran").unlink()
    refused = run("verify", "-", stdin=result.to_json())
    assert (refused.exit_code, (tmp_path / "ran").exists()) == (2, False)
    assert "--allow-code" in refused.stderr
    assert run("verify", "-", "--allow-code", stdin=result.to_json()).exit_code == 0


def test_a_schema_reads_the_same_from_a_file(run, folder, tmp_path):
    (tmp_path / "s.json").write_text('{"type": "array"}', encoding="utf-16")
    data = run("find", "--json-schema", tmp_path / "s.json", "-m", folder, "--budget", 1, "--json").data
    assert json.loads(data["target"]["text"]) == {"type": "array"}
