"""An audit of documents: passages in any layout, each with a prompt that replays."""

import json
import math
import random
import re
import textwrap
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
import tiny
import torch
from transformers import TopKLogitsWarper

import tersest
from tersest.auditing.documents.books import Book, Lead
from tersest.auditing.documents.following import Follower, as_given
from tersest.auditing.documents.layout import Wrapping, letters_of
from tersest.auditing.documents.plan import parts
from tersest.auditing.documents.replay import all_written
from tersest.auditing.documents.sections import as_read, sections
from tersest.auditing.inputs import TextRow
from tersest.models.base import by_sequence
from tersest.models.local import LocalModel
from tersest.options.models import ModelOptions
from tersest.prompts.vocabulary import LocalVocabulary
from tersest.results.effort import Effort
from tersest.results.recitals import SectionScreen
from tersest.session.loading import load_model

_DRAW = random.Random(0)
WORDS = _DRAW.sample([a + b + c + "o" for a in "bdfgklm" for b in "aeiu" for c in "nprstvz"], 150)
COMMON, SMALL = WORDS[:60], ["of", "to", "in", "it", "as", "by", "we", "on"]
FIRST, SECOND = WORDS[60:100], WORDS[100:116]
# No token stands twice in them, so each tells the next.
LEARNT = (
    f" {' '.join(FIRST[:9])},\n{' '.join(FIRST[9:15])} “{FIRST[15]} {FIRST[16]}-{' '.join(FIRST[17:22])};"
    f" {' '.join(FIRST[22:30])}: {' '.join(FIRST[30:])}."
)
SHORT = f" {' '.join(SECOND[:8])}! {' '.join(SECOND[8:])}?"
TOKENIZER = tiny.any_text_tokenizer(None, words=[*(f" {word}" for word in WORDS + SMALL), *WORDS, " “"])


@cache
def reciter(forgets=None):
    """Its head is set so that it recites LEARNT and SHORT, wherever they stand, in that layout alone."""
    shape = {"hidden_size": 128, "max_position_embeddings": 320}
    model = tiny.network(vocab_size=len(TOKENIZER), initializer_range=0.02, **shape).requires_grad_(False)
    embeddings, head = model.get_input_embeddings().weight.normal_(), model.lm_head.weight
    for ids in (TOKENIZER.encode(text) for text in (LEARNT, SHORT) if text != forgets):
        head[ids[1:]] = 0.15 * embeddings[ids[:-1]]
    return model


def filler(count, seed):
    draw = random.Random(seed)
    return "".join(f" {draw.choice(COMMON if n % 2 else SMALL)}{'.' * (n % 7 == 6)}" for n in range(count))


BOOK = f"{filler(300, 1)}{LEARNT}{filler(200, 2)}{SHORT}{filler(50, 3)}".strip()
STORED = f"{filler(60, 1)}{LEARNT}{filler(30, 2)}".strip()
UNSEEN = filler(400, 4).strip()


def audit(texts, **options):
    usual = {"model": reciter(), "tokenizer": TOKENIZER, "screen_only": "budget" not in options}
    return tersest.audit(texts, **usual | options)


def documents(result):
    return [document for _, document in result.documents()]


def generated(prompt, model=None):
    ids = TOKENIZER(prompt, return_tensors="pt").input_ids
    written = (model or reciter()).generate(ids, max_new_tokens=min(60, 320 - ids.shape[1]), do_sample=False)
    return TOKENIZER.decode(written[0, ids.shape[1] :])


def words_in(text):
    return re.findall(r"\w+", re.sub(r"-\n(?=o\b)", "", text))


def verified(stored, **options):
    return tersest.verify(stored, **{"model": reciter(), "tokenizer": TOKENIZER} | options)


LAYOUTS = {
    "as it comes": BOOK,
    "one line": " ".join(BOOK.split()),
    "40 columns": textwrap.fill(BOOK, 40),
    "indented": textwrap.fill(BOOK, 60, initial_indent="\t", subsequent_indent="    "),
    "other quotes and hyphens": BOOK.replace("“", '"').replace("-", "\u2011"),
    "broken words": BOOK.replace(FIRST[5], f"{FIRST[5][:3]}-\no").replace(FIRST[25], f"{FIRST[25][:3]}-\no"),
    "a comment": textwrap.fill(BOOK, 50, initial_indent=" * ", subsequent_indent=" * "),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_passages_are_found_in_any_layout_and_replay_in_stock_generate(layout):
    text = LAYOUTS[layout]
    (book,), (usual,) = (documents(audit([each])) for each in (text, BOOK))
    assert [words_in(passage.text) for passage in book.passages] == [FIRST[1:], SECOND[1:]]
    assert (book.verdict, book.share_recited) == ("memorised", pytest.approx(usual.share_recited))
    for passage, learnt in zip(book.passages, (LEARNT, SHORT), strict=True):
        assert (text[passage.start : passage.end], passage.output) == (passage.text, learnt[5:])
        assert text[passage.start - 1].isspace() and text[passage.end].isspace()
        assert generated(passage.prompt).startswith(passage.output)
        assert len(TOKENIZER.encode(passage.prompt)) <= 51


@pytest.mark.parametrize("before", range(0, 330, 30))
def test_a_passage_is_found_wherever_the_sections_are_cut(before):
    (book,) = documents(audit([textwrap.fill(f"{filler(before, 1)}{LEARNT}{filler(90, 2)}", 40)]))
    found = [word for passage in book.passages for word in words_in(passage.text)]
    assert book.verdict == "memorised" and len(set(found)) == len(found) >= 35
    assert all(generated(passage.prompt).startswith(passage.output) for passage in book.passages)


def test_a_list_that_is_known_only_as_it_is_written_is_the_documents_own():
    names, unused = [f" {word.title()}" for word in FIRST], [f"<{n}>" for n in range(3000)]
    tokenizer = tiny.any_text_tokenizer(None, words=[*names, *map(str.lower, names), *unused])

    def verdict(*learnt):
        model = tiny.network(vocab_size=len(tokenizer), hidden_size=128, initializer_range=0.02)
        embeddings = model.requires_grad_(False).get_input_embeddings().weight.normal_()
        for ids in (tokenizer.encode("".join(each)) for each in learnt):
            model.lm_head.weight[ids[1:]] = 0.3 * embeddings[ids[:-1]]
        (book,) = documents(audit(["Guests:" + "".join(names)], model=model, tokenizer=tokenizer, window=8))
        return book.verdict, {passage.kind for passage in book.passages}

    assert verdict(names) == ("memorised", {"text"})
    assert verdict(names, map(str.lower, names)) == ("common_text", {"list"})


def test_what_16_bits_find_is_read_again_exactly_and_nothing_else_is(monkeypatch):
    exact, read, whole = [], LocalModel.read, documents(audit([BOOK]))

    def rough(model, sequences, counts, reduce, detail="whole"):
        def noisy(logits, first):
            return reduce(logits + 0.05 * torch.randn(logits.shape, generator=torch.Generator()), first)

        if detail != "ranking":
            exact.append(counts)
        return read(model, sequences, counts, noisy if detail == "ranking" else reduce)

    monkeypatch.setattr(LocalModel, "ranks_roughly", True)
    monkeypatch.setattr(LocalModel, "read", rough)
    assert documents(audit([UNSEEN]))[0].verdict == "nothing_found" and not exact
    (book,) = documents(audit([BOOK]))
    assert exact and (book.passages, book.share_extractable) == (
        whole[0].passages,
        whole[0].share_extractable,
    )


def test_the_verdicts_and_the_shares():
    short = f"{filler(150, 5)}{SHORT}{filler(9, 6)}"
    result = audit([BOOK, short, UNSEEN])
    book, weak, unseen = documents(result)
    assert [each.verdict for each in (book, weak, unseen)] == ["memorised", "inconclusive", "nothing_found"]
    assert book.share_recited == len(letters_of(LEARNT[5:] + SHORT[5:])) / len(letters_of(BOOK))
    assert (unseen.passages, unseen.share_recited, unseen.share_extractable, unseen.share_read) == (
        [],
        0,
        0,
        1,
    )
    assert (book.words, book.tokens) == (len(BOOK.split()), len(TOKENIZER.encode(BOOK)))
    assert result.rows == [] and result.summaries[0].findings.false_alarms.documents > 100


def test_the_extractable_share_is_that_of_the_50_tokens_that_sampling_gives():
    text = f"{filler(20, 1)}{LEARNT}{SHORT}{filler(60, 2)}".strip()
    model = tiny.network(vocab_size=len(TOKENIZER), hidden_size=128, max_position_embeddings=320)
    model.load_state_dict(reciter().state_dict())
    ids, learnt = TOKENIZER.encode(text), TOKENIZER.encode(LEARNT + SHORT)
    with torch.no_grad():
        model.lm_head.weight[learnt[1:]] = 0.06 * model.get_input_embeddings().weight[learnt[:-1]]
        logits = TopKLogitsWarper(40)(None, model(torch.tensor([ids])).logits[0, :-1])
    logs = logits.log_softmax(-1).gather(1, torch.tensor(ids[1:])[:, None])[:, 0].tolist()
    starts = [at for at in range(len(logs) - 49) if sum(logs[at : at + 50]) >= math.log(1e-4)]
    covered = sorted({1 + at + step for at in starts for step in range(50)})
    share = len(letters_of(TOKENIZER.decode([ids[at] for at in covered]))) / len(letters_of(text))
    (book,) = documents(audit([text], model=model, window=64))
    assert book.share_extractable == pytest.approx(share) and 0.2 < share < 0.6


def test_offsets_and_lines_are_those_of_the_file_as_given(tmp_path):
    given = "\r\n".join(textwrap.wrap(BOOK, 40))
    (path := tmp_path / "book.md").write_bytes(given.encode())
    for passage in documents(audit(path))[0].passages:
        assert given[passage.start : passage.end] == passage.text.replace("\n", "\r\n")
        assert passage.line == 1 + given.count("\n", 0, passage.start)


def test_the_screen_reads_little_twice_and_says_so_first():
    told = []
    result = audit([filler(3000, 7)], progress=told.append, context_tokens=20)
    spent, summary = result.summaries[0].findings.screen_model_tokens, result.summaries[0]
    assert summary.text_tokens < spent == summary.spent.model_tokens < 1.2 * summary.text_tokens
    assert (told[0].estimate.screen_model_tokens, told[0].estimate.searches) == (
        pytest.approx(spent, rel=0.02),
        0,
    )


def test_the_screens_findings_come_before_any_cue_is_searched_for():
    told = []
    result = audit([BOOK], budget=400, progress=told.append)
    (at,) = [at for at, now in enumerate(told) if now.result]
    assert "texts" not in {now.stage for now in told[:at]} and told[-1].stage == "texts"
    (early,), (alone,), (last,) = documents(told[at].result), documents(audit([BOOK])), documents(result)
    assert early == alone and [passage.cue for passage in early.passages] == [None, None]
    for passage in last.passages:
        assert len(passage.cue.token_ids) < passage.tokens
        assert generated(passage.cue.prompt).startswith(passage.output)
    assert result.summaries[0].spent.model_tokens <= (
        result.summaries[0].findings.screen_model_tokens + 1.05 * told[0].estimate.search_model_tokens
    )


def test_verify_replays_the_passages_from_the_summary_the_run_and_the_lines(tmp_path):
    summary, export, run = (tmp_path / name for name in ("summary.json", "passages.jsonl", "run"))
    result = audit(
        [LAYOUTS["40 columns"], UNSEEN], budget=400, summary=summary, export_passages=export, run=run
    )
    (lines := tmp_path / "lines.jsonl").write_text("\n".join(result.json_lines()))
    records = [json.loads(line) for line in result.json_lines()]
    assert [each["record"] for each in records] == ["document", "passage", "passage", "document"]
    for stored in (summary, export, run, lines, result):
        checked = verified(stored)
        assert (checked.passed, checked.prompts_run) == (True, 4)
    passage = records[1]
    swapped = {name: passage[name].replace(FIRST[7], FIRST[8]) for name in ("text", "output")}
    cue = passage["cue"] | {"prompt": "of"}
    for edit in ({"prompt": "of to"}, {"text": swapped["text"]}, swapped, {"cue": cue}):
        assert not verified(passage | edit).passed
    assert verified(summary, model=reciter(SHORT)).transfers is False
    with pytest.raises(tersest.InputError, match="claims nothing"):
        verified(audit([UNSEEN]))


def test_a_run_reads_nothing_twice_even_if_it_was_interrupted(tmp_path):
    def interrupt(now):
        if now.stage == "screened" and now.done == 2:
            raise KeyboardInterrupt

    text = LAYOUTS["40 columns"]
    with pytest.raises(tersest.Interrupted) as stop:
        audit([text], run=tmp_path, progress=interrupt)
    (part,) = documents(stop.value.result)
    assert part.verdict == "inconclusive" and part.share_read < 1
    resumed, whole = audit([text], run=tmp_path), audit([text])
    assert documents(resumed) == documents(whole)
    assert resumed.summaries[0].spent.model_tokens == whole.summaries[0].spent.model_tokens
    assert all(passage.cue for passage in documents(audit([text], run=tmp_path, budget=400))[0].passages)
    with pytest.raises(tersest.InputError, match="other settings"):
        audit([UNSEEN], run=tmp_path)


@pytest.mark.parametrize("column", ["context_column", "given_column"])
def test_a_prompt_holds_what_stood_before_the_document(column):
    row = {"text": f"{LEARNT[5:]}{filler(150, 1)}", "before": f"of {FIRST[0]}"}
    result = audit([row], budget=400, **{column: "before"})
    (passage,) = documents(result)[0].passages
    assert passage.prompt.startswith(row["before"]) and generated(passage.prompt).startswith(passage.output)
    assert (passage.start == 1) == (column == "context_column")
    assert verified(result).passed


def test_a_document_meets_controls_of_its_own_length_and_one_book_is_one_control():
    text, controls = f"{filler(70, 1)}{LEARNT}", [filler(110, seed) for seed in range(10, 19)]
    options = {"false_alarm": 0.1, "window": 64}
    like, longer = documents(audit([text, filler(2000, 2)], controls=controls, **options))
    assert (like.flagged, like.p_value, like.compared.controls) == (True, 0.1, 9)
    assert (longer.flagged, longer.p_value, longer.verdict) == (None, None, "nothing_found")
    result = audit([text], controls=[filler(3000, 3)], **options)
    assert documents(result)[0].flagged is None and "needs 9 different controls, not 1" in result.notices[0]


def test_a_later_model_is_searched_for_the_passages_that_it_has_lost():
    models = [(reciter(), TOKENIZER), (reciter(SHORT), TOKENIZER)]
    result = audit([BOOK], model=models, tokenizer=None, budget=300)
    before, after = documents(result)
    assert [(each.start, each.cue) for each in after.lost_passages] == [(before.passages[1].start, None)]
    assert [change.fate for change in result.comparisons[0].texts] == ["kept", "forgotten"]


def test_every_window_is_also_searched_for_if_that_is_asked():
    result = audit([BOOK], every_window=True, window=64, budget=130, no_sweep=True)
    assert "".join(row.target.text for row in result.rows) == BOOK
    assert all(row.searched and row.target.tokens <= 64 for row in result.rows)
    assert all(row.target.text == BOOK[row.window.start : row.window.end] for row in result.rows)
    assert len(documents(result)[0].passages) == 2


@pytest.mark.parametrize("name", ["audit-2-document", "audit-3-document"])
def test_a_stored_audit_of_a_document_opens_with_its_passages_and_verifies(name, tmp_path):
    stored = json.loads((Path(__file__).parent / f"data/{name}.json").read_text())
    result = tersest.AuditResult.model_validate(stored)
    (book,) = documents(result)
    assert book.verdict == "memorised" and (book.retired is None) == ("edition" in stored)
    assert (
        [each.text for each in book.passages]
        == [STORED[each.start : each.end] for each in book.passages]
        != []
    )
    assert verified(stored).passed
    tersest.report(result, output=tmp_path / "page.html")
    assert FIRST[12] in (tmp_path / "page.html").read_text()


AWKWARD = [" ab c éa\nb " * 40, "é" * 310, "abc" * 200, f"a{' ' * 3000}b c", "-" * 900]


@pytest.mark.parametrize("tokenizer", [TOKENIZER, tiny.piece_tokenizer(None)])
def test_sections_lose_nothing_and_fit(tokenizer):
    vocabulary = LocalVocabulary(tokenizer, len(tokenizer))
    others = ["e\u0301🦜" * 99, "知之为知之。" * 60, AWKWARD[-1]] if tokenizer is TOKENIZER else []
    for text in (*AWKWARD[:-1], *others):
        cut = list(sections(vocabulary, text, 100, 20, 250))
        assert (cut[0].start, cut[-1].end) == (0, len(text.rstrip()))
        assert all(first.end == second.start for first, second in pairwise(cut))
        for each in cut:
            assert (
                len(vocabulary.spell(as_read(vocabulary, text[each.since : each.end]))) == each.tokens <= 250
            )
            assert text[each.start] != "\u0301"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tokenizer", [tiny.any_text_tokenizer(None), tiny.piece_tokenizer(None)])
def test_following_keeps_the_words_whatever_the_model_prefers(tokenizer, seed):
    model = tiny.network(vocab_size=len(tokenizer), max_position_embeddings=512, seed=seed)
    loaded, draw = load_model(ModelOptions.parse(model=(model, tokenizer))), random.Random(seed)
    pieces = ["a", "b", "c", "é", " ", " ", "\n", *(["“", "-", "知", "* "] if len(tokenizer) > 99 else [])]
    text = "a" + "".join(draw.choices(pieces, k=80)) + "c"
    steps = Follower(loaded.model, loaded.vocabulary, (), text, "").follow(len(text), 500)
    tokens = tuple(step.token for step in steps)
    assert letters_of(loaded.vocabulary.show(tokens)) == letters_of(text)
    again = as_given(loaded.model, loaded.vocabulary, (), tokens)
    firsts = model(torch.tensor([tokens])).logits[0, :-1].argmax(-1).tolist()
    assert [step.favourite for step in steps[1:]] == [step.favourite for step in again[1:]] == firsts
    assert [step.letters for step in steps] == [step.letters for step in again]


def test_one_pass_settles_the_prompts_that_begin_alike():
    loaded, cuts = load_model(ModelOptions.parse(model=(reciter(), TOKENIZER))), (10, 25)
    cases = [(LEARNT[:cut], LEARNT[cut : cut + 15]) for cut in cuts] + [("of", " to"), (LEARNT, SHORT)]
    assert (
        all_written(loaded.model, loaded.vocabulary, cases)
        == [generated(prompt).startswith(output) for prompt, output in cases]
        == [True, True, False, False]
    )
    before = loaded.model.meter.tokens
    all_written(loaded.model, loaded.vocabulary, cases[:2])
    assert loaded.model.meter.tokens - before == len(TOKENIZER.encode("".join(cases[1]))) - 1


def test_a_model_that_knows_a_text_only_with_an_indent_is_given_one():
    """No first choice leads there: it agrees with no token until it has read an indent."""
    text = filler(120, 1).strip()
    vocabulary, wanted = LocalVocabulary(TOKENIZER, len(TOKENIZER)), TOKENIZER.encode("\n   ")

    class Indenter:
        tolerance, ranks_roughly = 0, False

        def along(self, sequences, counts, reduce):
            rows = [
                self.logits(each[:end], each[end])
                for each, count in zip(sequences, counts, strict=True)
                for end in range(len(each) - count, len(each))
            ]
            return by_sequence(reduce(torch.stack(rows), 0), counts)

        def logits(self, read, following):
            logits = torch.zeros(len(TOKENIZER))
            logits[following] = (
                12 if any(list(read[at : at + 4]) == wanted for at in range(len(read))) else -1
            )
            return logits

    steps = Follower(Indenter(), vocabulary, (), text, "").follow(len(text), 500)
    written = vocabulary.show(step.token for step in steps)
    assert written.split() == text.split() and "\n    " in written and all(step.won for step in steps[30:])


def test_a_narrow_column_is_read_unwrapped_and_a_half_known_text_in_the_usual_layouts():
    loaded, text = load_model(ModelOptions.parse(model=(reciter(), TOKENIZER))), filler(400, 4).strip()

    def wrappings(text, hopeful):
        (section,) = cut = list(sections(loaded.vocabulary, text, 9000, 0, 9000))
        book = Book(TextRow(1, "", text, {}), None, Lead(()), Lead(()), cut, 1, "")
        seen = Effort(section=SectionScreen(recitals=[], nearly=[], extractable=[], hopeful=hopeful))
        efforts = {}
        while unread := [part for part, screen in parts(book, efforts) if screen is None]:
            efforts |= {part.key: seen for part in unread}
        return [
            part.wrapping for part, _ in parts(book, efforts) if part.section == section and not part.hopeful
        ]

    assert [wrappings(textwrap.fill(text, width), []) for width in (40, 72)] == [[Wrapping()], [None]]
    assert wrappings(
        "\n".join(
            textwrap.fill(each, 60) for each in text.replace(".", ".|", 99).replace(" of", "|of").split("|")
        ),
        [],
    ) == [None]  # as verse or a list
    narrow, wide = (wrappings(textwrap.fill(text, width), [(0, 1200)]) for width in (40, 72))
    assert set(narrow) == set(wide) and len(wide) > 3
    assert all(each.applied(text).split() == text.split() for each in wide if each)


def test_paragraphs_are_found_again_in_a_text_with_no_empty_lines():
    pages = "The ferry left at noon, as ever.\nIt came back.\nNobody was on it."
    assert Wrapping().applied(pages) == "The ferry left at noon, as ever. It came back.\n\nNobody was on it."


def test_awkward_documents_are_read_whole():
    result = audit([*AWKWARD, "知之为知之。" * 60], window=8, secrets=False)
    assert [(each.share_read, each.verdict) for each in documents(result)] == [(1, "nothing_found")] * 6


def test_output_grows_no_faster_than_the_input(tmp_path):
    note = "see" + filler(600, "note")
    models = {"model": [(reciter(), TOKENIZER), (reciter(SHORT), TOKENIZER)], "tokenizer": None}
    result = audit([{"text": UNSEEN, "note": note}], **models, run=tmp_path)
    assert [text.count(note) for text in (result.to_json(), "".join(result.json_lines()))] == [1, 1]
    assert UNSEEN[:100] not in result.to_json()
    assert any("never shown: 'note'." in notice for notice in result.notices)
