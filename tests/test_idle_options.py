"""An option that does nothing in a command is accepted, with a warning."""

import warnings

import brute
import pytest

import tersest
from tersest.options.base import IdleOptionWarning
from tersest.options.commands import AuditOptions, BenchOptions, CheckOptions, SizeOptions
from tersest.options.study import StudyOptions
from tersest.options.tasks import CertifyOptions, DiagnoseOptions, FitOptions, ShrinkOptions

COUNTS = ("certify", "--correct", 9, "--total", 10, "--json")
pytestmark = pytest.mark.filterwarnings("error::tersest.options.base.IdleOptionWarning")


@pytest.mark.parametrize(
    ("options", "values", "words"),
    [
        (FitOptions, {"no_cache": True}, "--no-cache does nothing in this command"),
        (ShrinkOptions, {"no_sweep": True}, "--no-sweep does nothing in this command"),
        (DiagnoseOptions, {"rho": 0.9}, "--rho does nothing in this command"),
        (CheckOptions, {"engine": "plain"}, "--engine does nothing in this command"),
        (BenchOptions, {"retries": 1}, "--retries does nothing in this command"),
        (StudyOptions, {"replays": 3}, "--replays does nothing in this command"),
        (CertifyOptions, {"budget": 5}, "--budget does nothing without --data"),
        (SizeOptions, {"column": "a"}, "--column does nothing without --prompts"),
        (AuditOptions, {"false_alarm": 0.1}, "--false-alarm does nothing without --controls"),
    ],
)
def test_it_warns_once_when_set_and_never_at_its_default(options, values, words):
    with pytest.warns(IdleOptionWarning, match=words) as caught:
        options.parse(**values)
    assert len(caught) == 1
    options.parse(**{name: field.default for name, field in options.model_fields.items()})


def test_it_does_not_warn_beside_the_option_that_it_needs():
    CertifyOptions.parse(budget=5, data="pairs.csv")
    SizeOptions.parse(column="a", prompts="prompts.csv")
    AuditOptions.parse(false_alarm=0.1, controls="controls.csv")


def test_python_blames_the_callers_line_and_gives_the_same_result():
    with pytest.warns(IdleOptionWarning) as caught:
        result = tersest.certify(correct=9, total=10, rho=0.5)
    assert [warning.filename for warning in caught] == [__file__]
    assert result == tersest.certify(correct=9, total=10)


def test_options_that_a_command_passes_along_do_not_warn():
    tersest.distance("a", "b", budget=200, replays=3, no_cache=True, **brute.world().options)


def test_the_command_line_gives_a_note_whatever_the_filters_say(run):
    plain, noted = run(*COUNTS), run(*COUNTS, "--rho", 0.5)
    assert (noted.exit_code, noted.data) == (0, plain.data)
    assert noted.stderr == "Note: --rho does nothing in this command, and is ignored.\n" + plain.stderr
    assert "does nothing" not in plain.stderr


def test_the_command_line_leaves_other_warnings_alone(run, monkeypatch):
    monkeypatch.setattr(CertifyOptions, "_why_idle", lambda *_: warnings.warn("other", stacklevel=1))
    with pytest.warns(UserWarning, match="other"):
        assert "other" not in run(*COUNTS).stderr
