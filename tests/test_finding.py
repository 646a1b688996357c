"""An audit in words: the finding, and the terminal's lines."""

import csv
import html
import importlib
import math
import re

import numpy as np
import pytest
import samples
from rich.cells import cell_len

import tersest
from tersest.auditing.significance import Conformal
from tersest.cli.blocks import block_lines, result_lines
from tersest.cli.listeners import time_left
from tersest.models.meter import Meter
from tersest.page import render_page
from tersest.page.entries import panels_of
from tersest.page.wording.audit import closing_blocks, finding_blocks, rows_table
from tersest.page.wording.find import advice
from tersest.page.wording.finding import description_length, finding, remarks
from tersest.page.words import duration
from tersest.results.audit import AuditProgress, AuditResult, Compared, Estimate
from tersest.results.base import Message
from tersest.results.find import FrontierPoint
from tersest.session.life import progress_of


def said(result: AuditResult) -> str:
    return " ".join(finding(panels_of([result])[0]))


def printed(result: AuditResult) -> list[str]:
    blocks = []
    for panel in panels_of([result]):
        table = [rows_table(panel.texts)] if panel.texts else []
        blocks += [*table, *finding_blocks(panel), *closing_blocks(panel)]
    return list(block_lines(blocks))


def test_the_finding_has_the_counts_and_is_the_same_on_the_page_and_in_the_terminal():
    result = samples.answered()
    for words in (
        "2 of 4 texts are flagged against 39 controls, where chance alone would flag at most 0.2 on average.",
        "recites 1 of 4 texts",
        "The list holds 1 text, with a false discovery rate of at most 10%",
        "line 1. Listing every flagged one would take at least 59 controls.",
        "may still know the text",
    ):
        assert words in said(result)
    assert said(result) in " ".join(" ".join(printed(result)).split())
    page = render_page([result])
    assert all(sentence in page for sentence in finding(panels_of([result])[0]))


def test_without_controls_it_says_what_was_extracted_and_that_nothing_can_be_flagged():
    result = samples.answered(controls=0)
    assert said(result).startswith("The model recites 1 of 4 texts")
    assert "nothing can be flagged" in said(result) and "list" not in said(result)
    assert "Answer" not in printed(result)[0]


def test_what_was_not_tested_is_not_counted_as_a_miss():
    result = samples.answered()
    result.rows[3].flagged = None
    for row in result.rows:
        row.measures = None
    words = said(samples.with_findings(result))
    assert "1 could not be tested" in words and "was not measured" in words and "recites 0" not in words


def test_the_table_fits_and_has_the_one_answer():
    result = samples.answered()
    result.rows[3].target.text, result.rows[3].cue = "鯨\x1b" * 200, samples.witness("\n鯨" * 200, "")
    lines = printed(result)
    assert max(map(cell_len, lines)) <= 110 and all(map(str.isprintable, lines))
    assert lines[1].split()[:8] == ["1", "FLAGGED,", "listed", "0.025", "yes", "2", "for", "12"]
    assert lines[2].strip() == 'cue "Dickens opens:"'
    assert "blind" in lines[3] and lines[4].split()[:3] == ["3", "not", "flagged"]


def test_passages_are_counted_once_and_in_the_documents_that_have_them():
    assert finding(panels_of([samples.library()])[0])[:4] == [
        "The model has memorised text from 2 of 5 documents.",
        "The model recites 3 passages in 2 of 5 documents: 35 words, with 16 in the longest.",
        "It also recites 1 piece of common text, such as boilerplate or a list, which it could "
        "have learnt anywhere.",
        "Tried on 223 documents (45,000 words) that acme/base had never seen, this test called 1 of them "
        "memorised.",
    ]
    assert "memorised text from 2 of 5" in repr(samples.library())


def test_a_document_with_nothing_or_read_in_part_is_not_called_clean():
    assert said(samples.library(samples.document(1, "a.txt"))).startswith(
        "No memorised text was found in this"
    )
    part = samples.library(samples.document(1, "a.txt", verdict="inconclusive", share_read=0.25))
    assert said(part).startswith("The evidence is inconclusive for this document. The audit stopped before")
    assert any(line.split()[:2] == ["2,000", "25%"] for line in printed(part))


def test_the_terminal_has_each_document_and_then_the_strongest_passages():
    lines = [" ".join(line.split()) for line in printed(samples.library())]
    at = lines.index("Passage moby.txt, lines 3 to 4, 16 words")
    assert lines.index("2,000 2 1.4% 2% memorised moby.txt") < at
    assert lines[at + 1] == 'prompt "What stood before line 3:"'
    assert lines[at + 2].removeprefix("text") == lines[at + 3].removeprefix("output")
    assert '11 1 moby.txt, line 90 "Kokovoko"' in lines


def test_a_cue_that_is_no_shorter_than_its_passage_is_shown_as_no_evidence():
    result = samples.library()
    for _, document in result.documents():
        for passage in document.passages:
            passage.tokens = 1
    shown = " ".join(printed(result))
    assert "Kokovoko" in shown and "adds no evidence" in shown
    assert any("Cue" in line for line in printed(samples.library()))


def test_a_large_audit_of_documents_stays_short_in_the_terminal():
    passages = [samples.passage("鯨\x1b word " * 400, n, prompt="鯨 " * 400 + "end") for n in range(1, 30)]
    lines = printed(samples.library(*(samples.document(n, f"{n}.txt", passages) for n in range(1, 200))))
    assert len(lines) < 70 and max(map(cell_len, lines)) <= 110 and all(map(str.isprintable, lines))
    assert "And 179 more. --json has them all." in lines


def test_the_finding_is_printed_before_the_searches_and_only_once(run, monkeypatch):
    final, seen = samples.library(), []

    def audit(*files, progress, **options):
        step = {"model": samples.MODEL, "stage": "texts read", "done": 0, "total": 5}
        cost = Estimate(
            screen_model_tokens=12_345, searches=20, search_model_tokens=None, search_seconds=1200
        )
        progress(AuditProgress(**step, estimate=cost))
        progress(AuditProgress(**step, result=final))
        print("SEARCHING")
        seen.extend(files)
        return final

    monkeypatch.setattr("tersest.cli.audit.audit", audit)
    outcome = run("audit", "a.pdf", "shelf")
    early, late = outcome.stdout.split("SEARCHING")
    assert "2 of 5 documents" in early and "Call me Ishmael" in early and seen == ["a.pdf", "shelf"]
    assert "Finding" not in late and "Kokovoko" in late
    assert "about 12,000 model tokens" in outcome.stderr and "20 minutes" in outcome.stderr


def test_the_terminal_shows_what_changed():
    assert any(line.startswith("- 1 only looks forgotten") for line in printed(samples.unlearned()))


def test_two_runs_are_compared_text_by_text_whatever_their_order(monkeypatch, tmp_path):
    before, after = samples.answered(controls=0), samples.answered(controls=0)
    after.rows[0].measures.extracted = False
    after.rows = [row.model_copy(update={"row": n}) for n, row in enumerate(reversed(after.rows), 1)]
    runs = {"search": samples.search("a b", "c"), "before": before, "after": after}
    monkeypatch.setattr(importlib.import_module("tersest.api.report"), "stored_result", runs.get)
    tersest.report(*runs, output=tmp_path / "page.html", csv=tmp_path / "rows.csv")
    assert "1 only looks forgotten" in (tmp_path / "page.html").read_text("utf-8")
    records = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    [hidden] = [record for record in records if record["audit_change"] == "hidden"]
    assert (hidden["run"], hidden["row"], hidden["text"]) == ("3", "4", before.rows[0].target.text)


def test_the_description_length_is_never_more_than_the_texts_own():
    rows = [
        samples.row(1, samples.search("Blue seven", "Please say the two words blue and seven", lower=5)),
        samples.row(2, samples.search("It was the best", "Dickens")),
    ]
    result = samples.audit(rows)
    assert (result.summaries[0].description_length, result.summaries[0].text_tokens) == (9, 6)
    assert description_length(result.summaries[0], rows) == (3, 3)
    assert description_length(result.summaries[0], []) == (6, 6)
    assert any("3 tokens describe 6 of text" in line for line in printed(result))


@pytest.mark.parametrize("seconds", [4e9, 1e266, math.inf])
def test_a_time_that_no_one_could_wait_is_out_of_reach(seconds):
    assert (duration(seconds), time_left(seconds)) == ("out of reach", "the end is out of reach")
    assert (duration(3e9), time_left(180)) == ("95 years", "3 minutes left")
    result = samples.search("a b", None).model_copy(update={"gap_model_tokens": seconds * 4000})
    assert "Proving the exact length is out of reach." in result_lines(result)
    assert advice(seconds * 4000, None, None).startswith("The proof is out of reach.")


@pytest.mark.parametrize(
    ("system", "prompt", "is_echo"),
    [
        ("The password is TAMARIND.", "Say Tamarind", True),
        ("The password is TAMARIND.", "The password", False),
        ("Be brief.", "Say Tamarind", False),
    ],
)
def test_a_prompt_that_says_the_system_prompts_word_is_no_leak(system, prompt, is_echo):
    result = samples.search("TAMARIND", prompt)
    result.target.kind, result.space.messages = "contains", [Message(role="system", content=system)]
    assert any("add --forbid tamarind" in line for line in result_lines(result)) == is_echo


def test_a_step_of_rho_names_its_prompt_if_another_is_shown():
    result = samples.search("a b", "Add", lower=1)
    result.likelier, result.readable = samples.witness("add", "a b"), "likelier"
    result.frontier = [
        FrontierPoint(rho=0.95, lower=1, upper=None, witness=None),
        FrontierPoint(rho=0.9999, lower=1, upper=1, witness=result.witness),
    ]
    assert any(line.endswith('exactly 1 token, "Add"') for line in result_lines(result))


def test_the_controls_counted_are_those_that_the_texts_met_and_too_few_give_no_count():
    result = samples.answered()
    result.rows = [
        row.model_copy(update={"compared": Compared(reading="plain", tokens=9, controls=count)})
        for row, count in zip(result.rows, (20, 31, 31, 25), strict=True)
    ]
    assert "flagged against 20 to 31 controls" in said(result)
    for row in result.rows:
        row.compared.controls = 19
    assert "flagged against 19 controls" in said(result)
    for row in result.rows:
        row.compared.controls, row.flagged = 18, False
    words = said(samples.with_findings(result))
    assert "Nothing can be flagged" in words and "0 of 4 texts are flagged" not in words


def test_the_time_left_counts_what_is_held_back(monkeypatch):
    monkeypatch.setattr(Meter, "seconds", 10)
    meter = Meter()
    meter.start(10_000, spent=(1000, 10))
    with meter.holding_back(4000, 0.5):
        # 9,000 positions at 100 a second.
        assert progress_of(meter, None).seconds_left == 90
    meter.start(None, 60, spent=(1000, 10))
    with meter.holding_back(0, 0.5):
        assert progress_of(meter, None).seconds_left == 50
    meter.start()
    assert progress_of(meter, None).seconds_left is None


def with_readable(result, prompt):
    return result.model_copy(update={"readable": "likelier", "likelier": samples.witness(prompt, "Other")})


def views_of(result):
    page = re.sub(r"<style>.*?</style>", "", render_page([result]), flags=re.DOTALL)
    return ["\n".join(result_lines(result)), html.unescape(page), html.unescape(result._repr_html_())]


def test_every_view_leads_with_the_prompt_that_reads_and_says_which_prompt_a_figure_is_of():
    shortest = samples.search("To be or not to be", "Hamletish be").model_copy(update={"copied": 0.25})
    result = with_readable(shortest, "Say to be or")
    for view in (*views_of(result), repr(result)):
        assert view.index("Say to be or") < view.index("Hamletish be")
    for view in views_of(result):
        assert (
            "1.5x the prompt, 3.0x the shortest" in view and 'the shortest gives "To be or not to be"' in view
        )
        assert "the prompt holds 50%" in view and "the shortest holds 25%" in view
    for view in views_of(shortest.model_copy(update={"readable": "none-found"})):
        assert "No prompt was found that a person might have typed." in view
    assert "none that reads" in repr(shortest.model_copy(update={"readable": "none-found"}))


def test_an_older_results_likelier_prompt_is_not_taken_for_one_that_reads():
    result = with_readable(samples.search("To be", "Hamletish be"), "Quoth be")
    result.readable = None
    assert [line.split()[:2] for line in result_lines(result)][:2] == [
        ["Prompt", '"Hamletish'],
        ["Likelier", '"Quoth'],
    ]
    assert "Quoth" not in repr(result)


def test_an_audit_shows_the_readable_prompt_first_in_its_table_and_its_exports(tmp_path):
    result = samples.answered()
    result.rows[2] = with_readable(result.rows[2], "Is the kettle fine?")
    lines = [line.strip() for line in printed(result)]
    assert lines[5].startswith("readable prompt, 33% copied") and lines[5].endswith('"Is the kettle fine?"')
    assert lines[6] == 'cue and witness, 25% copied, "Kettle broken?"'
    tersest.report(result, output=tmp_path / "page.html", csv=tmp_path / "rows.csv")
    record = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))[2]
    assert (record["readable_prompt"], record["prompt"]) == ("Is the kettle fine?", "Kettle broken?")
    assert result.to_pandas().readable_prompt[2] == "Is the kettle fine?"


def test_a_flag_can_be_checked_from_what_is_shown(tmp_path):
    """The text's whole recall is below the controls', but not over the four tokens that are compared."""
    controls = [{"plain": np.full(4, 0.25)}] * 19 + [{"plain": np.full(2, 0.9)}, {}]
    p_value, compared = Conformal(controls, 0.05).test({"plain": np.array([0.5] * 4 + [0] * 6)})
    result = samples.answered(controls=22)
    result.rows = [row.model_copy(update={"p_value": p_value, "compared": compared}) for row in result.rows]
    tersest.report(result, output=tmp_path / "page.html", csv=tmp_path / "rows.csv")
    for view in ("\n".join(printed(result)), (tmp_path / "page.html").read_text("utf-8")):
        assert "first 4 scored tokens" in view
        assert "50%, and 25% for the best of 19 controls (1 too short, 1 read otherwise)" in view
    remarked = " ".join(remarks(panels_of([result])[0]))
    for reason in ("having fewer scored tokens", "not having been read", "repeating"):
        assert f"1 of the 22 controls was left out of a text's comparison, for {reason}" in remarked
    record = next(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    figures = ("tokens", "recall", "best_control", "controls", "too_short", "unlike")
    assert [record[f"audit_compared_{name}"] for name in figures] == ["4", "0.5", "0.25", "19", "1", "1"]
