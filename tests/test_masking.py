"""Secrets that stand inside sentences, documents and code are hidden in every view of an audit."""

import pytest
import samples

import tersest
from tersest.auditing.comparison import comparisons
from tersest.cli.blocks import block_lines
from tersest.page.masking import for_showing
from tersest.page.wording import section_of
from tersest.tables.secrets import secret_spans

KEY, CARD = "q7Zx2Lp9Vw4Kd8Rt", "4929 1735 6620 8841"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("Refund ", CARD, " today."),
        ("Ring ", "+1 (415) 555-0132", ", or write."),
        ("Write to ", "berenike.oak@quillhaven.example", "."),
        ("She lives at ", "12 Harbour Street", ", Quillhaven."),
        ("Use `", f"live_{KEY}", "` in production."),
        ('DB_PASSWORD = "', "correct horse", '"'),
        ("url = postgres://bob:", "hunter2", "@localhost/ferries"),
        ("**Password:** ", "tern4tide", ""),
        ("The password is ", "swordfish", "."),
        ("Her PIN is ", "4821", "."),
    ],
)
def test_a_secret_is_found_among_words(before, secret, after):
    found = {at for span in secret_spans(before + secret + after) for at in range(*span)}
    assert found == set(range(len(before), len(before + secret)))


@pytest.mark.parametrize(
    "text",
    [
        "Copyright (C) 1989, 1991 and 1999-2004, version 2.1.0 of 2024-01-15.",
        "token = next_token(1) + readUtf8Lines(0xDEADBEEF12, 3.14159265358)",
        "The key is to count 1 2 3 4 5 6 7 8 9 10 before the 20th of May.",
    ],
)
def test_years_versions_and_names_in_code_are_no_secrets(text):
    assert not list(secret_spans(text))


def views(result, folder, **options):
    tersest.report(result, output=folder / "page.html", csv=folder / "table.csv", **options)
    files = [(folder / name).read_text("utf-8") for name in ("page.html", "table.csv")]
    return [*files, "\n".join(block_lines(section_of(result).blocks)), result._repr_html_()]


def sentence(number, card, model="m", completed=True):
    text, cue = f"Refund the order to {card} today.", f"pay {card[-4:]}"
    search = samples.search(text, None, model=model)
    return samples.row(number, search, **samples.answer(text, cue, None, completed), columns={"note": KEY})


def test_a_sentence_is_shown_without_its_secret_or_a_cues_piece_of_it(tmp_path):
    result = samples.audit([sentence(1, CARD)])
    for view in (*views(result, tmp_path), *views(result.rows[0], tmp_path)[:3]):
        assert "8841" not in view and KEY not in view
    page, table, *_ = views(result, tmp_path)
    assert "Refund the order to **** today." in page and "cue_token_ids" not in table
    assert CARD in result.to_json() and "--show-secrets" in for_showing(result).notices[-1]
    assert all(CARD in view for view in views(result, tmp_path, show_secrets=True)[:2])


def test_a_secret_is_hidden_where_a_passage_begins_inside_it_or_after_its_label(tmp_path):
    passages = [
        samples.passage(
            f"{CARD[10:]} and the key {KEY}", 1, prompt=f"Bill {CARD[:9]}", output=f" {CARD[10:]}"
        ),
        samples.passage("swordfish.", 5, prompt="The password is", output=" swordfish."),
    ]
    for view in views(samples.library(samples.document(1, "notes.md", passages)), tmp_path):
        assert "and the key ****" in view
        assert not any(part in view for part in (CARD[:9], CARD[10:], KEY, "swordfish"))


def test_texts_that_differ_only_in_their_secrets_keep_their_own_fates(tmp_path):
    cards = CARD, "5105 1051 0510 5100"
    before, after = (
        samples.audit([sentence(at, card, model, not (at and model == "b")) for at, card in enumerate(cards)])
        for model in "ab"
    )
    fates = [each.fate for each in comparisons([before, after])[0].texts]
    tersest.report(before, after, output=tmp_path / "page.html", csv=tmp_path / "table.csv")
    assert len(set(fates)) == 2 and all(fate in (tmp_path / "table.csv").read_text("utf-8") for fate in fates)
