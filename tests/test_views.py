"""A result's repr, its notebook view, its tables, and a report straight from it."""

import copy
import json
import pickle
import re
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import brute
import pandas as pd
import pytest
import samples
from test_formats import DATA, RESULTS, restored

import tersest
from tersest.results.base import Document, Engine, Spent
from tersest.results.shrink import Edit
from tersest.results.study import Figure
from tersest.results.tools import Limit, Rate
from tersest.storage.run import stored_result

NAMES = [name for name in tersest.__all__ if name.endswith(("Result", "Row"))]
HOSTILE = '<script>alert(1)</script>"><img src=x onerror=alert(1)>\x1b[31m\u202e\n'
ELEMENTS = {
    *("div", "span", "bdi", "pre", "ul", "li", "del", "ins", "table", "tr", "th", "td"),
    *("svg", "g", "path", "polyline", "circle", "text"),
}


@cache
def _results():
    found = {each["type"]: getattr(tersest, each["type"]).model_validate(each["result"]) for each in RESULTS}
    for command in ("fit", "shrink", "diagnose"):
        with TemporaryDirectory() as folder:
            restored(f"run-1-{command}.sql", Path(folder, "run.sqlite"))
            found[f"{command.title()}Result"] = stored_result(folder)
    found["CertifyResult"] = tersest.certify(correct=90, total=100, gap=0.1)
    found["RecoverResult"] = tersest.recover(
        "ab", model=brute.world().options["model"], tokenizer=brute.world().tokenizer, budget=400
    )
    found["AuditResult"] = samples.unlearned()
    found["SecretsResult"] = tersest.SecretsResult.model_validate_json((DATA / "secrets-3.json").read_text())
    found["SuiteResult"] = tersest.SuiteResult.model_validate_json((DATA / "suite-3.json").read_text())
    found["SecretRow"] = found["SecretsResult"].rows[0]
    found["StudyResult"] = tersest.StudyResult(
        **dict.fromkeys(("study", "question", "model", "helper", "page", "data"), "a"),
        **dict.fromkeys(("size", "seed", "budget"), 2),
        figures=[Figure(name="right", unit="share", count=2, value=0.5)],
        method=["So."],
        limits=["Few."],
        tables={"items": [{"right": True}, {"right": False}]},
        spent=Spent(model_tokens=1, seconds=1),
    )
    found["BenchResult"] = tersest.BenchResult(
        **dict.fromkeys(tersest.BenchResult.model_fields.keys() - Document.model_fields.keys(), 1)
        | {"model": "a", "text": "a", "engine": Engine(kind="tree", device="cpu", tolerance=0)}
        | {"rates": [Rate(method="sweep", prompts_per_second=9, rounds=[9], sweep_ratio=1)]}
        | {"limit": Limit(**dict.fromkeys(Limit.model_fields, 1) | {"time_shares": {}})}
    )
    return found


def sample(name):
    return copy.deepcopy(_results()[name])


def with_texts(result, text):
    """Every field that holds a user's or a model's words, read back from JSON."""
    free = {"prompt", "output", "text", "original", "model", "source", "place", "error", "detail", "page"}

    def swapped(value, key=None):
        if isinstance(value, dict):
            return (
                value
                if key in ("context", "traffic")
                else {name: swapped(each, name) for name, each in value.items()}
            )
        if isinstance(value, list):
            return [text] if key == "notices" else list(map(swapped, value))
        return text if isinstance(value, str) and key in free else value

    return type(result).model_validate(swapped(json.loads(result.to_json())) | {"notices": [text]})


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.open, self.elements, self.attributes, self.text = [], set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.open.append(tag)
        self.elements.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", NAMES)
def test_a_result_is_one_short_line_whatever_its_texts(name):
    for result in (sample(name), with_texts(sample(name), HOSTILE * 100)):
        line = repr(result)
        assert re.fullmatch(f"<{name}: .{{5,280}}>", line) and line.isprintable()
        assert str(result) == repr(pickle.loads(pickle.dumps(result))) == line


def test_a_line_says_what_matters():
    assert repr(samples.search("To be or not", "Quote Hamlet please")) == (
        "<FindResult: 'Quote Hamlet please'; the shortest prompt has 2 or 3 tokens; the budget ran out>"
    )
    # The one-sided Clopper-Pearson bound for 90 of 100 is 0.8363.
    assert repr(tersest.certify(correct=90, total=100)) == (
        "<CertifyResult: accuracy at least 83.6%, except with chance 0.05; 90 of 100 right>"
    )
    assert "2 of 4 texts are flagged against 39 controls" in repr(samples.answered())
    assert "; flagged; cue 'Dickens opens:'" in repr(samples.answered().rows[0])
    assert "FAILED" in repr(sample("FitResult").model_copy(update={"must_pass_met": False}))


@pytest.mark.parametrize("name", NAMES)
def test_the_notebook_view_is_static_and_keeps_text_as_text(name):
    plain, hostile = (
        Parsed(each._repr_html_()) for each in (sample(name), with_texts(sample(name), HOSTILE))
    )
    for page in (plain, hostile):
        assert page.elements <= ELEMENTS and not page.open and len(page.text.split()) > 3
        assert not [
            each for each in page.attributes if each.startswith("on") or each in ("id", "src", "href")
        ]
    assert "<script>alert(1)</script>" in hostile.text
    assert not {"\x1b", "\u202e"} & set(hostile.text)


def test_the_notebook_view_of_a_large_audit_is_small_and_leads_with_what_was_flagged():
    flagged, _, _, unflagged = samples.answered().rows
    long = unflagged.model_copy(update={"target": unflagged.target.model_copy(update={"text": "x" * 10**5})})
    rows = [long.model_copy(update={"row": number}) for number in range(2, 3001)] + [flagged]
    html = samples.with_findings(samples.audit(rows, samples.answered().controls))._repr_html_()
    assert len(html) < 30_000
    assert html.index("best of times") < html.index("xxx") and "And 2,980 more, not shown." in html


def test_the_notebook_view_holds_a_prompt_of_several_lines():
    prompt = "Sort each ticket by its team.\nAnswer in one word, and never promise a refund to anyone."
    html = sample("FitResult").model_copy(update={"prompt": prompt})._repr_html_()
    assert "the text below" in html and prompt in html


def test_a_long_diff_is_cut_and_says_so():
    for edits in ([Edit(kind="removed", text="x" * 10**6)], [Edit(kind="added", text="x")] * 10**4):
        html = sample("ShrinkResult").model_copy(update={"diff": edits, "tokens_saved": 1})._repr_html_()
        assert len(html) < 50_000 and "the rest is not shown" in html


@pytest.mark.parametrize("name", NAMES)
def test_every_table_that_a_result_names_can_be_had(name):
    result = sample(name)
    with pytest.raises(tersest.InputError, match=r"^table cannot be 'no such'") as refusal:
        result.to_pandas("no such")
    frames = {table: result.to_pandas(table) for table in re.findall(r"'([\w.]+)'", str(refusal.value))}
    assert len(frames["summary"]) == 1
    assert all(len(frame.columns) and frame.columns.is_unique for frame in frames.values())
    for table in frames.keys() & type(result).model_fields.keys() - {"bounds"}:
        assert len(frames[table]) == len(getattr(result, table) or [])
    assert any(result.to_pandas().equals(frame) for frame in frames.values())


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("FitResult", "accuracy", lambda result: [each.accuracy for each in result.by_length]),
        ("ShrinkResult", "text", lambda result: [each.text for each in result.parts]),
        ("DiagnoseResult", "nll_value", lambda result: [each.nll.value for each in result.points]),
        ("FindResult", "rho", lambda result: [each.rho for each in result.frontier]),
        ("CheckResult", "need", lambda result: [each.need for each in result.tokens]),
        ("StudyResult", "value", lambda _: [0.5]),
    ],
)
def test_the_main_table_holds_the_results_values(name, column, values):
    assert sample(name).to_pandas()[column].tolist() == values(sample(name)) != []


def test_an_audits_table_has_the_answer_the_bad_rows_and_the_inputs_columns():
    audit = samples.answered(columns={"views": 3, "text": "half \ud800"})
    audit.rows.append(tersest.BadRow(row=5, place="line 5", columns={}, model="m", error="no text"))
    frame = audit.to_pandas()
    assert frame[frame.flagged].row.tolist() == [1, 2]
    assert frame.cue_prompt[0] == "Dickens opens:" and frame.text[3].startswith("Our ferry")
    assert frame.error.dropna().to_dict() == {4: "no text"}
    assert (frame.views[0], frame.input_text[0]) == (3, "half \ud800")
    assert frame.upper.dtype == pd.Int64Dtype() and frame.upper.dropna().tolist() == [2]


def test_the_bounds_table_takes_counts_past_64_bits():
    result = sample("CertifyResult")
    result.rows_needed["hoeffding"] = 10**24
    frame = result.to_pandas().set_index("method")
    assert (frame.lower["binomial"], frame.rows_needed["hoeffding"]) == (result.certificate.lower, 10**24)


def test_without_pandas_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "tersest.native.frames", raising=False)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(tersest.InputError, match=re.escape("pip install 'tersest[pandas]'")):
        sample("FitResult").to_pandas()
    assert "Tersest fit" in sample("FitResult")._repr_html_()


@pytest.mark.parametrize("run", ["run-1", "run-1-fit", "run-1-shrink", "run-1-diagnose"])
def test_a_report_on_a_result_is_that_on_its_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    restored(f"{run}.sql", "run/run.sqlite")
    result = stored_result("run", doubts := [])
    result.notices += doubts
    direct, stored = tersest.report(result, csv="a.csv"), tersest.report("run", csv="b.csv")
    assert direct.page == "report.html"
    assert Path(direct.csv).read_bytes() == Path(stored.csv).read_bytes()
    one, other = (Path(each.page).read_text("utf-8").splitlines() for each in (direct, stored))
    differing = [line for line, same in zip(other, one, strict=True) if line != same]
    assert all("folder can run this" in line or "tersest verify run" in line for line in differing)


def test_a_report_compares_several_results_and_changes_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, after = samples.answered("before"), samples.answered("after")
    page = Path(tersest.report(before, after).page).read_text()
    assert "From before to after" in page and before.comparisons == []
    assert Path(tersest.report([before, after]).page).read_text() == page
    assert "Ishmael" in Path(tersest.report(before.rows[1], sample("FindResult")).page).read_text()
    assert "83.6%" in Path(tersest.report(sample("CertifyResult"), sample("FitResult")).page).read_text()


def test_a_report_refuses_what_it_cannot_show_and_spares_the_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quotes.csv").write_text("text\nmine\n")
    for given, options, words in (
        ([], {}, "run is empty"),
        (sample("CheckResult"), {}, "no report on a CheckResult"),
        ([sample("FindResult"), sample("FitResult")], {}, "cannot share a page"),
        (sample("CertifyResult"), {"csv": "a.csv"}, "no table of prompts"),
        (samples.answered(), {"csv": "quotes.csv"}, "name of the run's input"),
    ):
        with pytest.raises(tersest.InputError, match=words):
            tersest.report(given, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text\nmine\n"]
