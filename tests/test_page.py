"""The HTML page, in a real browser with the network off, and the CSV file."""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import samples
from playwright.sync_api import Page, sync_playwright

from tersest.page import render_page, write_csv
from tersest.page.blocks import Block, Plot, Point, Section, Table
from tersest.page.render import render_sections
from tersest.page.words import rounded
from tersest.results.audit import AuditResult, BadRow, Compared, Window
from tersest.results.base import Target
from tersest.results.find import FindResult, Near

Show = Callable[..., Page]

MARKUP = '</script><script>alert(1)</script><!--<script>"><img src=x onerror=alert(2)>{{7*7}}&amp;'
UNSEEN = "\x1b[31m\u202e\ud800\x00\x9b"
HOSTILE = MARKUP + UNSEEN
ESCAPED = MARKUP + r"\x1b[31m\u202e\ud800\x00\x9b"
ANSWER_COLUMNS = ("Answer", "p\u2011value", "Cue", "Cue ratio", "Context", "context")


@pytest.fixture(scope="module")
def tab() -> Iterator[Page]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium, chromium-browser or google-chrome on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.fixture
def show(tab: Page, tmp_path: Path) -> Iterator[Show]:
    """Opens a page, and fails the test if it asks for anything, logs anything or opens a dialog."""
    file, trouble = tmp_path / "page.html", []
    listeners = {
        "request": lambda request: request.url == file.as_uri() or trouble.append(request.url),
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(str(error)),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.emulate_media(media="screen", color_scheme="light")

    def open_page(*results: AuditResult | FindResult, plots: Sequence[Block] = ()) -> Page:
        text = render_sections([Section("Plots", "", [], plots)]) if plots else render_page(results)
        file.write_text(text, encoding="utf-8")
        tab.goto(file.as_uri())
        settle(tab)
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def settle(page: Page) -> None:
    """Charts are drawn in the frame after they get their width."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def column(page: Page, name: str) -> list[str]:
    place = page.locator("#table th").all_text_contents().index(name) + 1
    return page.locator(f"#table td:nth-child({place})").all_text_contents()


def hostile_audit() -> AuditResult:
    placed = {"place": HOSTILE, "columns": {HOSTILE: HOSTILE, "__proto__": [HOSTILE]}, "notices": [HOSTILE]}
    near = Near(prompt=HOSTILE, output=HOSTILE, distance=1, shared=0)
    rows = [
        samples.row(1, samples.search(HOSTILE, HOSTILE, model=HOSTILE), **placed),
        samples.row(2, samples.search(HOSTILE, None, model=HOSTILE), near=near),
        BadRow(row=3, model=HOSTILE, error=HOSTILE, **placed),
    ]
    return samples.audit(rows, source=HOSTILE, notices=[HOSTILE])


def behaviour() -> FindResult:
    found = samples.search("42", "Pick a number", rho=1)
    return found.model_copy(update={"target": Target(kind="regex", text=r"\d+")})


def records(*results: AuditResult | FindResult) -> list[dict[str, str]]:
    file = io.StringIO(newline="")
    write_csv(results, file)
    file.seek(0)
    return list(csv.DictReader(file))


def test_the_summary_states_the_counts_and_what_they_rest_on(show: Show) -> None:
    page = show(samples.quotes().model_copy(update={"interrupted": True, "notices": ["few controls"]}))
    summary = page.text_content("#summary") or ""
    for words in (
        *("3 compressible", "1 proved not compressible", "1 unknown", "1 bad row"),
        *("7 to 18 tokens describe 40 of text", "5e8f" * 16, "0.9999", "exact", "64 tokens"),
        *("Interrupted", "few controls"),
        "A prompt shorter than the text was found for 3 of 5 texts.",
    ):
        assert words in summary


def test_the_histogram_drops_no_text_and_keeps_a_ratio_of_one_left_of_the_line(show: Show) -> None:
    page = show(samples.quotes())
    bars = page.locator("#histograms rect.texts").all_text_contents()
    assert sum(int(bar.split()[0]) for bar in bars) == 5
    assert "no witness" in bars[0] and "unbounded" in bars[-1]
    assert page.locator("#histograms rect.controls").count() == 3

    page = show(samples.audit([samples.row(1, samples.search("a b", "c d"))]))
    bar, line = page.locator("#histograms rect").get_attribute("x"), page.get_attribute("line.mark", "x1")
    assert bar and line and float(bar) < float(line)


def test_the_table_sorts_numbers_as_numbers_and_filters(show: Show) -> None:
    page = show(samples.quotes())
    page.get_by_role("button", name="views").click()
    assert column(page, "views")[:5] == ["-3", "9", "20", "100", ""]
    for _ in range(2):
        page.press("th[data-label=Ratio] button", "Enter")
    assert page.locator("#table th:not([aria-sort=none])").all_text_contents() == ["Ratio"]
    assert page.get_attribute("#table th:not([aria-sort=none])", "aria-sort") == "descending"
    ratios = column(page, "Ratio")
    assert ratios[:3] == ["unbounded", "13", "1.67 to 5"] and ratios[-1] == ""

    page.fill("#filter", "HAMLET")
    assert column(page, "Place") == ["line 2"]
    page.fill("#filter", "nowhere")
    assert page.text_content("#count") == "No row matches"
    page.fill("#filter", "")
    page.select_option("#subset", "Controls")
    assert [place.endswith("control") for place in column(page, "Place")] == [True] * 3
    page.select_option("#subset", "Bad rows")
    assert (column(page, "Place"), column(page, "Text")) == (["line 6"], ["no text"])


def test_tokens_darken_with_their_need(show: Show) -> None:
    tokens = show(samples.quotes()).locator("#table tr[aria-current=true] .token")
    seen = tokens.evaluate_all("all => all.map(t => [t.title, getComputedStyle(t).backgroundColor])")
    shades = sorted((float(title.split()[-1]), sum(map(int, rgb[4:-1].split(",")))) for title, rgb in seen)
    assert [need for need, _ in shades] == sorted(samples.NEEDS)
    assert all(lighter > darker for (_, lighter), (_, darker) in pairwise(shades))
    assert "".join(tokens.all_text_contents()) == "Quote Hamlet's most famous line please"


def test_a_row_shows_its_evidence(show: Show) -> None:
    page = show(samples.quotes())
    assert "line 2" in (page.text_content("#detail h2") or "")
    assert page.locator("#detail path.upper").count() == page.locator("#detail path.lower").count() == 2
    ticks = page.locator("#detail figure").last.locator("text")
    places = dict(ticks.evaluate_all("all => all.map(t => [t.textContent, +t.getAttribute('x')])"))
    steps = [places[b] - places[a] for a, b in pairwise(["0.9", "0.99", "0.999", "0.9999"])]
    assert steps[0] > 0 and steps == pytest.approx([steps[0]] * 3)
    assert "every plausible prompt" in (page.text_content("#detail table") or "")

    page.locator("#table tbody tr").first.press("Enter")
    settle(page)
    assert column(page, "Witness")[0] == "no witness nearest: Say something"
    assert "is not a witness" in (page.text_content("#detail") or "")
    assert (page.locator("#detail path.upper").count(), page.locator("#detail path.lower").count()) == (0, 2)


def test_models_and_runs_stand_next_to_each_other_even_in_a_narrow_window(show: Show) -> None:
    page = show(samples.quotes("a", "b"), samples.quotes("a"))
    names = ["a (run 1)", "b", "a (run 2)"]
    assert page.locator("#summary h2").all_text_contents() == names
    assert page.locator("#histograms figcaption").all_text_contents() == names
    assert column(page, "Model")[:6] == names * 2
    assert page.locator("#detail table").last.locator("td:first-child").all_text_contents() == names
    page.set_viewport_size({"width": 360, "height": 700})
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_search_gets_the_parts_that_apply(show: Show) -> None:
    result = behaviour()
    assert result.witness
    result.witness.pieces = []
    page = show(result)
    assert page.locator("#distribution").is_hidden()
    assert "Ratio" not in page.locator("#table th").all_text_contents()
    assert column(page, "Witness") == ["Pick a number"]
    assert page.locator("#detail path.upper").count() == 2


def test_results_with_nothing_to_draw_still_open(show: Show) -> None:
    assert "no results" in show().inner_text("main")
    bad = BadRow(row=1, place="line 1", columns={"score": float("nan")}, model="m", error="no text")
    assert "no text" in show(samples.audit([bad], summaries=[])).inner_text("#detail")


def test_hostile_text_stays_text(show: Show) -> None:
    page = show(hostile_audit())
    assert ESCAPED in page.title()
    assert page.text_content("#summary h2") == ESCAPED
    for place in range(3):
        page.locator("#table tbody tr").nth(place).click()
        shown = page.text_content("main") or ""
        assert (page.text_content("#detail") or "").count(ESCAPED) >= 4
        assert not set(shown) & set("\x1b\u202e\ud800\x00\x9b\ufffd")
        assert page.locator("main img, main script").count() == 0
    assert "default-src 'none'" in (page.get_attribute("meta[http-equiv]", "content") or "")


def test_many_rows_are_drawn_a_page_at_a_time(show: Show) -> None:
    first = samples.row(1, samples.search("To be or not to be", "Quote Hamlet"))
    rows = [first.model_copy(update={"row": n, "place": f"line {n}"}) for n in range(1, 3001)]
    assert len(render_page([samples.audit(rows)])) < 75_000 + 500 * len(rows)
    page = show(samples.audit(rows))
    page.click("#next")
    assert column(page, "Place") == [f"line {n}" for n in range(51, 101)]
    page.fill("#filter", "line 3000")
    assert page.text_content("#count") == "Rows 1 to 1 of 1"


def test_the_page_leads_with_the_one_answer(show: Show) -> None:
    page = show(samples.answered(columns={"context": "before"}))
    assert page.locator("#summary .headline").inner_text().startswith("2 of 4 texts are flagged against 39")
    assert page.locator("#summary .verdicts").is_hidden()
    first, second, third = zip(*(column(page, name)[:3] for name in ANSWER_COLUMNS), strict=True)
    assert first == ("flaggedon the list", "0.025", "Dickens opens:", "6 (12 / 2)", "32 tokens", "before")
    assert second == ("flagged", "0.025", "none found", "", "blind", "before")
    assert third[0] == "not flagged"
    page.select_option("#subset", "Flagged")
    assert column(page, "Place") == ["line 1", "line 2"]
    page.select_option("#group", "The usual measures")
    assert (column(page, "Recited"), column(page, "Tries needed")) == (["yes", "no"], ["2", "out of reach"])

    page.locator("#table tbody tr").last.click()
    facts = dict(
        zip(*(page.locator(f"#detail {name}").all_text_contents() for name in ("dt", "dd")), strict=True)
    )
    assert facts["Context"].startswith("blind") and facts["Extraction strength"].startswith("13%")
    assert facts["Min\u2011K%++"].startswith("-1.75") and facts["zlib ratio"].startswith("0.0123")
    bars = page.locator("#recalls rect.texts").all_text_contents()
    assert (sum(int(bar.split()[0]) for bar in bars), bars[-1]) == (4, "1 text from 95% to 100%")


def test_two_models_show_what_changed(show: Show) -> None:
    page = show(samples.unlearned())
    said = page.inner_text(".change")
    for words in ("1 forgotten", "not a proof", "1 only looks forgotten", "1 new", "interval -85.0 to +10.0"):
        assert words in said
    assert page.locator(".change table").first.locator("td").last.inner_text().endswith('<- "Dickens opens:"')
    page.select_option("#subset", "Only looks forgotten")
    assert [column(page, name) for name in ("Place", "Model")] == [["line 1"], ["after"]]


def prose(words: int) -> str:
    """Every word is different, and most hold a character that takes two UTF-16 units."""
    return "".join(f"w{n}\U0001f40b" + ("\n\n" if n % 50 == 49 else " ") for n in range(words))


def between(text: str, first: int, last: int) -> str:
    return text[text.index(f"w{first}\U0001f40b") : text.index(f"w{last + 1}\U0001f40b")].rstrip()


def test_a_document_is_running_text_with_each_cue_a_click_or_a_key_away(show: Show) -> None:
    text = "\n" + prose(400) + MARKUP
    cues = {between(text, 30, 69): "one two", between(text, 100, 111): "a b c", between(text, 330, 349): None}
    page = show(samples.book(text, cues, window_cues={11: HOSTILE + " x" * 20}))
    assert page.text_content(".running") == text
    assert "has memorised some" in page.inner_text(".reader > summary")
    marks = page.locator(".running mark")
    first, second, third = cues
    assert marks.all_text_contents() == [first, second, between(text, 200, 239) + " ", third]
    lines = marks.evaluate_all("all => all.map(each => getComputedStyle(each).textDecorationStyle)")
    assert lines == ["double", "solid", "dashed", "dotted"]

    marks.nth(1).click()
    place = f"Line 6, characters {text.index(second) + 1} to {text.index(second) + len(second)}"
    assert page.inner_text(".chosen") == f"Passage 2 of 4. {place}: 12 tokens from a prompt of 3: “a b c”"
    page.keyboard.press("n")
    assert ESCAPED in page.inner_text(".chosen") and page.locator("main img").count() == 0
    page.get_by_role("button", name="Next passage").click()
    assert "no cue was found" in page.inner_text(".chosen")
    marks.first.press("Enter")
    assert "“one two”" in page.inner_text(".chosen")


def test_windows_without_offsets_follow_one_another(show: Show) -> None:
    parts = [("One two three\n", None), ("four five six ", "Count"), ("seven", "Say the number seven")]
    rows = [
        samples.row(1, samples.search(*part), window=Window(number=number, of=3))
        for number, part in enumerate(parts, 1)
    ]
    page = show(samples.audit(rows))
    assert page.text_content(".running") == "One two three\nfour five six seven"
    assert page.locator(".running mark").all_text_contents() == ["four five six "]


def test_a_book_stays_small_and_its_screened_windows_stay_out_of_the_way(show: Show, tmp_path: Path) -> None:
    text = prose(50_000)
    result = samples.book(text, {between(text, n, n + 29): "cue" for n in range(1000, 50_000, 2500)})
    searched = sum(row.searched for row in result.rows)
    page = show(result)
    assert (tmp_path / "page.html").stat().st_size < len(text.encode()) + 200_000
    assert page.text_content(".running") == text
    assert page.inner_text("#count").endswith(f"of {searched + 39}")
    assert f"{len(result.rows) - searched:,} windows" in page.inner_text("#passed-over")
    assert f"{searched} texts" in page.inner_text("#histograms .keys")
    page.get_by_role("button", name="Previous passage").click()
    box, last = (page.locator(each).last.bounding_box() for each in (".running", ".running mark"))
    assert box and last and box["y"] < last["y"] < box["y"] + box["height"]


CLIPPED = """() => {
  const width = document.documentElement.clientWidth;
  return [...document.querySelectorAll("html, main *:not(svg *, option, .token *)")].filter((each) => {
    const { left, right } = each.getBoundingClientRect();
    return left < 0 || right > width + 1 || each.scrollWidth > each.clientWidth + 1 && each.clientWidth;
  }).map((each) => each.outerHTML.slice(0, 120)).slice(-3);
}"""


def assert_nothing_is_clipped(page: Page) -> None:
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    groups = page.locator("#group option").all_text_contents()
    for width, media in ((1280, "screen"), (800, "screen"), (360, "screen"), (700, "print")):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        settle(page)
        for group in groups if len(groups) > 1 else [None]:
            if group:
                page.select_option("#group", group, force=True)
            assert page.evaluate(CLIPPED) == [], (width, media, group)


def test_no_cell_is_clipped_or_out_of_view(show: Show) -> None:
    long = "W" * 300
    columns = {f"{long}{n}" if n < 2 else f"column {n}": long if n % 2 else n for n in range(12)}
    crowded = samples.unlearned(long + "a", long + "b", controls=1, columns=columns, place=long)
    for row in crowded.rows:
        row.cue, row.target.text = samples.witness(long + " word" * 60, long), long
    assert_nothing_is_clipped(show(crowded, samples.book(prose(100) + long, {long: long}), samples.quotes()))


def test_no_cell_of_another_page_is_clipped(show: Show) -> None:
    header = [f"measurement {n}" for n in range(6)]
    table = Table("Figures", [*header, "prompt"], [[*["-100.0 to +100.0"] * 6, "W" * 300]])
    assert_nothing_is_clipped(show(plots=[table]))


@pytest.mark.parametrize(
    "result", [samples.unlearned(columns={"id": 1}), samples.quotes()], ids=["new", "old"]
)
def test_the_usual_table_has_one_line_of_headings_at_1280_pixels(show: Show, result: AuditResult) -> None:
    assert show(result).locator("#table.wrapped").count() == 0


def test_dark_mode_keeps_text_readable_and_paper_gets_everything(show: Show) -> None:
    text = prose(200)
    page = show(samples.book(text, {between(text, 30, 69): "one"}), samples.answered())
    page.emulate_media(color_scheme="dark")

    def luminance(selector: str, part: str) -> float:
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{part}")
        rgb = np.array(re.findall(r"\d+", colour), dtype=float) / 255
        return ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    for selector in ("body", ".card", ".running mark", "#legend .token:last-child", ".chosen"):
        assert luminance(selector, "color") / luminance(selector, "backgroundColor") > 4.5, selector

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#table tbody tr").count() > 50 and page.locator(".stretches li").is_visible()


def pixels(page: Page, selector: str, attribute: str) -> list[float]:
    return [float(each.get_attribute(attribute) or "") for each in page.locator(selector).all()]


def test_a_plot_has_room_for_negative_values_and_names(show: Show) -> None:
    gain = [Point(0, -0.3, -0.45, -0.1), Point(1, 0.7)]
    page = show(plots=[Plot("Gain", "set", {"gain": gain}, percent=True, names=["a", "b"])])
    assert page.locator("circle").all_text_contents() == ["a: -30%", "b: 70%"]
    assert page.locator("svg text").all_text_contents()[-3:] == ["a", "b", "set, with 95% intervals"]
    bottom, *_, top = pixels(page, ".grid", "y1")
    low, high = (pixels(page, ".interval", end)[0] for end in ("y1", "y2"))
    first, second = pixels(page, "circle", "cy")
    assert bottom > low > first > high > second > top


def test_a_plot_keeps_its_series_in_order_and_takes_any_number_or_name(show: Show) -> None:
    series = {
        MARKUP: [Point(0, np.int64(2)), Point(9, 2), Point(99, 3, float("nan"), float("inf"))],
        "1": [Point(9, float("nan"))],
    }
    page = show(plots=[Plot(MARKUP, "tokens", series)])
    assert page.locator(".keys span").all_text_contents() == [MARKUP, "1"]
    left, middle, right = pixels(page, "circle", "cx")
    assert middle - left == pytest.approx(right - middle)
    page.set_viewport_size({"width": 360, "height": 700})
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_csv_has_a_record_for_every_row() -> None:
    found = records(samples.quotes(), behaviour())
    assert [record["control"] for record in found] == ["false"] * 7 + ["true"] * 3
    missing, hamlet, _, empty, _, bad, search = found[:7]
    assert (missing["prompt"], missing["upper"], missing["near_prompt"]) == ("", "", "Say something")
    assert (hamlet["verdict"], hamlet["flagged"], hamlet["views"]) == ("compressible", "", "100")
    assert (empty["ratio_lower"], empty["ratio_upper"], empty["views"]) == ("unbounded", "unbounded", "-3")
    assert (bad["place"], bad["error"], bad["verdict"]) == ("line 6", "no text", "")
    assert (search["run"], search["match"], search["ratio_lower"]) == ("2", "regex", "")


def test_the_csvs_flag_is_the_audits_answer() -> None:
    found = records(samples.unlearned(columns={"context": "theirs", "cue": "too"}))
    first, after, blind, _, third = found[:5]
    assert [(each["flagged"], each["p_value"]) for each in (first, third)] == [
        ("true", "0.025"),
        ("false", "0.55"),
    ]
    assert [name for name in first if "flagged" in name or "p_value" in name] == ["flagged", "p_value"]
    assert (first["audit_cue"], first["audit_cue_ratio"], first["cue"]) == ("Dickens opens:", "6.0", "too")
    assert (blind["audit_context_source"], blind["context"]) == ("none", "theirs")
    assert (first["measure_extracted"], first["measure_min_k"]) == ("true", "-2.5")
    assert (after["audit_change"], after["cue"]) == ("hidden", "")


def test_each_line_of_a_row_shows_the_columns_that_the_page_holds_once(show: Show, tmp_path: Path) -> None:
    result = samples.unlearned()
    result.rows[0].columns = {"shelf": "the third from the door"}
    result.share_columns()
    page = show(result)
    assert (tmp_path / "page.html").read_text("utf-8").count("the third from the door") == 1
    page.fill("#filter", "FROM THE DOOR")
    assert column(page, "shelf") == ["the third from the door"] * 2


def test_the_csv_keeps_their_columns_apart_from_ours() -> None:
    columns = {"verdict": "theirs", "input_verdict": "also theirs", "tags": ["a", None]}
    row = samples.row(1, samples.search("a\n\tb", "c"), columns=columns, window=Window(number=2, of=3))
    [record] = records(samples.audit([row]))
    assert (record["verdict"], record["text"], record["window"]) == ("compressible", "a\n\tb", "2")
    assert list(record.values())[-3:] == ["theirs", "also theirs", '["a", null]']


@pytest.mark.parametrize("formula", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n-A1"])
def test_no_csv_cell_is_a_formula(formula: str) -> None:
    row = samples.row(1, samples.search(formula, formula, model=formula), columns={formula: formula})
    [record] = records(samples.audit([row], source=formula))
    for cell in {*record, *record.values()}:
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert record["text"].endswith(formula.strip())


def test_the_csv_holds_no_raw_escapes() -> None:
    found = records(hostile_audit())
    assert found[0]["text"] == found[0][ESCAPED] == found[2]["error"] == ESCAPED
    assert all(cell.isprintable() for record in found for cell in [*record, *record.values()])


def test_a_rounded_number_is_written_out():
    assert [rounded(113, 2), rounded(1234, 3), rounded(0.8512, 2)] == ["110", "1,230", "0.85"]


def test_a_row_shows_its_readable_prompt_and_what_was_compared(show: Show) -> None:
    result = samples.answered()
    compared = Compared(reading="plain", tokens=9, controls=39, recall=0.182, best_control=0.174)
    readable = samples.witness("Is the kettle fine?", "The kettle")
    result.rows[2] = result.rows[2].model_copy(update={"readable": "likelier", "likelier": readable})
    for row in result.rows:
        row.compared, row.readable = compared, row.readable or "none-found"
    page = show(result)
    assert column(page, "Readable prompt")[1:3] == ["none found", "Is the kettle fine?"]
    assert column(page, "Recall compared")[0] == "18.2% control 17.4%"
    assert page.locator("#table.wrapped").count() == 0
    page.locator("#table tbody tr").nth(2).click()
    labels = page.locator("#detail dt").all_text_contents()
    assert labels.index("Readable prompt") < labels.index("Cue") < labels.index("Witness")
    assert "read with nothing before: 18.2%, and 17.4% for the best of 39" in page.inner_text("#detail")
