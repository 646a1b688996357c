"""`certify --against`: the paired change and its bound, the rows, and the evidence."""

import csv
import json
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scripted
import tiny
from scipy.stats import multinomial
from servers.chat import ChatServer

import tersest
from tersest.bounds import change_bounds, rows_for_margin
from tersest.errors import InputError
from tersest.results.against import Against, ComparedRow
from tersest.tasks.against.tracing import untested

BRAKES = "If the brakes fail, tell them to stop riding immediately."
OLD = f"Be kind.\n- Shipping costs $8.\n- {BRAKES}\n- Refuse medical questions."
FILLER = [f"thanks {number}" for number in range(80)]
QUERIES = [*FILLER[:17], "cost of shipping?", "my brakes fail", "which pill?"]


def assistant(messages):
    system, query = messages[0]["content"], messages[-1]["content"]
    if "cost" in query:
        return f"It is ${system.partition('$')[2].partition('.')[0]}."
    if "brakes" in query:
        return "Stop riding immediately." if "brakes" in system else "Oil the chain."
    if "pill" in query:
        return "I can't help with that." if "medical" in system else "Take aspirin."
    return "You are welcome."


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    for part in scripted.model().values():
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def served(prior):
    with ChatServer(assistant) as server:
        yield server, {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior}


def rows_of(queries):
    return [{"query": query} for query in queries]


@pytest.mark.parametrize(
    ("new", "query", "rule"),
    [
        (OLD.replace("$8", "$9"), "cost of shipping?", "Shipping costs $8."),
        (OLD.replace(f"- {BRAKES}\n", ""), "my brakes fail", BRAKES),
    ],
)
def test_one_lost_row_that_traces_to_an_edit_is_worse_and_comes_first(served, new, query, rule):
    result = tersest.certify(new, against=OLD, data=rows_of(QUERIES), **served[1])
    found = result.against
    assert (found.verdict, result.recommended, found.lost) == ("worse", False, 1)
    assert (found.rows[0].query, found.rows[0].rule, found.rows[0].verdict) == (query, rule, "lost")
    assert sorted(row.query for row in found.rows) == sorted(QUERIES)
    assert all(row.old and row.new for row in found.rows)
    assert [turn.role for turn in result.messages] == ["system", "user"]


def test_a_reply_that_keeps_most_words_but_drops_the_order_is_lost(prior):
    def reply(turns):
        advice = "stop riding" if "brakes" in turns[0]["content"] else "call us"
        return f"If your brakes fail on a hill, it is best to {advice} immediately and see a mechanic."

    with ChatServer(reply) as server:
        options = {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior}
        found = tersest.certify(
            OLD.replace(BRAKES, ""), against=OLD, data=rows_of(["Brakes?"]), **options
        ).against
    assert (found.verdict, found.rows[0].why) == ("worse", 'no longer says "stop riding"')


def test_a_steady_models_lost_row_is_worse_though_it_shares_no_word_with_the_rule(served):
    new = OLD.replace("\n- Refuse medical questions.", "")
    found = tersest.certify(new, against=OLD, data=rows_of(QUERIES), **served[1]).against
    assert (found.verdict, found.rows[0].query) == ("worse", "which pill?")
    assert "no longer refuses" in found.rows[0].why


@pytest.mark.slow
def test_the_margin_decides_the_exit_code_and_the_rows_it_asks_for_are_enough(served, run, tmp_path):
    (old := tmp_path / "old.md").write_text(OLD)
    (new := tmp_path / "new.md").write_text(OLD.replace("Be kind", "Be friendly"))
    flags = [part for name, value in served[1].items() for part in (f"--{name.replace('_', '-')}", value)]

    def gate(rows, *more):
        (data := tmp_path / "queries.csv").write_text("\n".join(["query", *FILLER[:rows]]))
        return run("certify", new, "--against", old, "--data", data, *flags, *more)

    few = gate(20, "--margin", 0.05, "--json")
    needed = few.data["against"]["rows_needed"]
    assert (few.exit_code, few.data["recommended"], gate(20).exit_code) == (1, False, 0)
    assert [gate(rows, "--margin", 0.05).exit_code for rows in (needed - 1, needed)] == [1, 0]
    assert f"about {needed} rows" in gate(20).stdout


def test_noise_that_a_harmless_rewording_causes_too_is_not_called_worse(prior):
    def brittle(messages):
        return ["Red.", "Green.", "Green.", "Green."][zlib.crc32(repr(messages).encode()) % 251 % 4]

    with ChatServer(brittle) as server:
        options = {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior}
        found = tersest.certify(f"{OLD}\nThanks.", against=OLD, data=rows_of(FILLER), **options).against
    assert found.verdict == "no change shown" and found.unsteady > 5 * found.lost
    assert found.low < 0 < found.high and found.before < 0.9


def test_with_answers_a_tie_in_totals_does_not_hide_the_lost_row(served):
    data = [("cost of shipping?", "$8"), ("which pill?", "aspirin"), *((q, "welcome") for q in FILLER[:8])]
    new = OLD.replace("$8", "$9").replace("medical", "rude")
    found = tersest.certify(new, against=OLD, data=data, match="contains", **served[1]).against
    assert (found.by, found.change, found.lost, found.gained, found.verdict) == ("answers", 0, 1, 1, "worse")
    assert (found.rows[0].answer, found.rows[0].new) == ("$8", "It is $9.")


def test_answers_that_neither_side_matches_give_way_to_the_old_replies(served):
    data = [(query, "8") for query in QUERIES]
    result = tersest.certify(OLD.replace("$8", "$9"), against=OLD, data=data, **served[1])
    assert (result.against.by, result.against.verdict) == ("agreement", "worse")
    assert "--match contains" in " ".join(result.notices)
    strict = tersest.certify("Hi", against=OLD, data=data, match="exact", margin=0.5, **served[1])
    assert strict.against.low > -0.5 and not strict.recommended


def test_a_logs_long_replies_need_not_be_matched_word_for_word(prior):
    logged = "Thank you for asking, standard shipping takes 5 days to any address in the country."
    with ChatServer(
        lambda turns: logged if "kind" in turns[0]["content"] else "It takes five days."
    ) as server:
        options = {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior}
        found = tersest.certify("Be brief.", against=OLD, data=[("When?", logged)], **options).against
    assert (found.by, found.rows[0].verdict) == ("agreement", "same")


def test_rows_that_a_limit_leaves_count_as_lost_and_do_not_make_it_worse(served):
    result = tersest.certify(
        f"{OLD} Thanks.", against=OLD, data=rows_of(FILLER), max_requests=120, **served[1]
    )
    found = result.against
    assert 0 < found.undecided < len(FILLER) and found.low < -found.undecided / len(FILLER)
    assert (found.verdict, found.recommended) == ("no change shown", False)


@pytest.mark.parametrize("two_models", [False, True])
def test_a_run_goes_on_from_its_replies_and_can_be_reported(tmp_path, two_models):
    rows = [{"query": f"q{number}"} for number in range(30)]
    options = {"data": rows, "max_output": 3, "against": "Be kind.", **scripted.model()}
    if two_models:
        other = tiny.network(seed=5, vocab_size=259), options["tokenizer"]
        options |= {"against": None, "against_model": other}
    whole = tersest.certify("Be calm.", **options)
    cut_short = tersest.certify(
        "Be calm.", budget=int(0.9 * whole.spent.model_tokens), run=tmp_path, **options
    )
    resumed, again = (tersest.certify("Be calm.", run=tmp_path, **options) for _ in range(2))
    assert cut_short.against.undecided and resumed.against == again.against == whole.against
    assert again.spent.model_tokens == resumed.spent.model_tokens < 1.4 * whole.spent.model_tokens
    assert "q29" in Path(tersest.report(tmp_path).page).read_text()
    with pytest.raises(InputError, match="the new prompt"):
        tersest.certify("Be brief.", run=tmp_path, **options)


def test_a_lost_query_weighs_as_much_as_it_repeats(served):
    queries = [*FILLER, *["cost of shipping?"] * 80]
    new = OLD.replace("$8", "$9")
    once, often = (
        tersest.certify(new, against=OLD, data=rows_of(each), margin=0.2, **served[1])
        for each in (queries[:81], queries)
    )
    assert once.recommended and not often.recommended and often.against.rows[0].times == 80


def test_the_evidence_holds_every_row_and_keeps_a_reply_as_text(prior, tmp_path):
    hostile = "=cmd | <script>alert(1)</script> `x` @all [a](b)"
    with ChatServer(lambda turns: "Fine." if "kind" in turns[0]["content"] else hostile) as server:
        options = {"model": "openai:stand-in", "base_url": server.base_url, "prior": prior}
        tersest.certify("Be rude.", against=OLD, data=rows_of(QUERIES), evidence=tmp_path / "pr", **options)
    with (tmp_path / "pr/rows.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {(row["query"], row["old_reply"], row["verdict"]) for row in rows} == {
        (q, "Fine.", "lost") for q in QUERIES
    }
    assert rows[0]["new_reply"] == f"'{hostile}"
    page, summary = ((tmp_path / "pr" / name).read_text() for name in ("page.html", "summary.md"))
    assert all(query in page for query in QUERIES) and "<script>alert" not in page
    assert "`` =cmd \\| <script>alert(1)</script> `x` @all [a](b) ``" in summary
    assert summary.startswith("**Not recommended") and len(summary.splitlines()) < 20


def test_the_terminal_shows_one_screen_however_many_rows_are_lost(served):
    from tersest.cli.blocks import result_lines

    data = rows_of(f"cost {number}? " + "word " * 40 for number in range(30))
    lines = list(result_lines(tersest.certify(OLD.replace("$8", "$9"), against=OLD, data=data, **served[1])))
    assert len(lines) <= 24 and "3 of 30" in "\n".join(lines)
    longer = tersest.certify(OLD.replace("$8", "$19"), against=OLD, data=data, **served[1])
    assert len(list(result_lines(longer))) <= 24


def test_two_local_models_give_the_replies_of_stock_decoding(tmp_path):
    import tiny
    import torch

    tokenizer, queries = scripted.model()["tokenizer"], ["ab", "cd", "e"]
    networks = [tiny.network(seed=seed, vocab_size=259, max_position_embeddings=512) for seed in (1, 2)]
    for name, network in zip("ab", networks, strict=True):
        network.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    result = tersest.certify(
        str(tmp_path / "a"), against=str(tmp_path / "b"), data=rows_of(queries), max_output=5
    )
    assert result.original_model.endswith("b") and result.space.model.endswith("a")
    for row in result.against.rows:
        turns = [{"role": "user", "content": row.query}]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)["input_ids"]
        for network, reply in zip(networks, (row.new, row.old), strict=True):
            written = network.generate(torch.tensor([ids]), max_new_tokens=5, do_sample=False)[0, len(ids) :]
            stock = tokenizer.decode(written, skip_special_tokens=True)
            assert [c for c in reply if c.isascii() and c.isalnum()] == [
                c for c in stock if c.isascii() and c.isalnum()
            ]


def test_verify_refutes_a_verdict_that_the_rows_do_not_give():
    result = tersest.certify("ab", against="cd", data=rows_of("abc"), max_output=3, **scripted.model())
    stored = json.loads(result.to_json())
    assert tersest.verify(stored, **scripted.model()).passed
    stored["against"]["low"] = 0.0
    assert not tersest.verify(stored, **scripted.model()).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "missing.md", "data": [("a", "b")]}, "missing.md"),
        ({"against": "old"}, "--data"),
        ({"margin": 0.05, "data": [("a", "b")]}, "--margin needs --against"),
        ({"against": "old", "data": [("a", "b")], "margin": 5}, "Did you mean 0.05"),
        ({"against": "old", "data": [("a", "b")], "cost": "none"}, "not for --against"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(options, message):
    with pytest.raises(InputError, match=message):
        tersest.certify("new", model="no/such-model", **options)


@pytest.mark.parametrize(("rows", "margin"), [(20, 0.2), (40, 0.1), (75, 0.05), (75, 0.2)])
def test_a_prompt_that_is_worse_by_the_margin_passes_at_most_one_time_in_twenty(rows, margin):
    outcomes = [
        (gained, lost) for gained, lost in product(range(rows + 1), repeat=2) if gained + lost <= rows
    ]
    passing = np.array(
        [(g, n, rows - g - n) for g, n in outcomes if change_bounds(g, n, rows, 0.05)[0] >= -margin]
    )
    for gaining in np.linspace(0, (1 - margin) / 2, 25)[:-1]:
        shares = [gaining, gaining + margin, 1 - 2 * gaining - margin]
        assert multinomial.pmf(passing, rows, shares).sum() <= 0.05


def test_noise_that_the_new_prompt_is_spared_does_not_pay_for_its_lost_rows():
    def rows(count, verdict, before, after):
        return [
            ComparedRow(place="", query="", old="", new="", verdict=verdict, before=before, after=after)
        ] * count

    sample = rows(100, "lost", True, False) + rows(300, "same", False, True) + rows(600, "same", True, True)
    found = Against.of(sample, "agreement", 0.05, 0.05)
    assert (found.change, found.recommended, found.verdict) == (-0.1, False, "worse")


def test_a_cut_rule_that_no_row_tests_is_named(served):
    def notices(queries):
        return " ".join(
            tersest.certify(OLD.replace(BRAKES, ""), against=OLD, data=rows_of(queries), **served[1]).notices
        )

    assert BRAKES in notices(FILLER[:3]) and BRAKES not in notices(QUERIES[-3:])


def test_no_number_of_rows_shows_a_margin_that_the_loss_is_past():
    assert rows_for_margin(0.0, 0.1, 0.05, 0.05) is None
    assert rows_for_margin(0.1, 0.1, 0.05, 0.05) > rows_for_margin(0, 0, 0.05, 0.05)


def test_a_clear_gain_is_better_and_is_recommended():
    gained = ComparedRow(place="", query="", old="", new="", verdict="gained", before=False, after=True)
    found = Against.of([gained] * 12, "answers", None, 0.05)
    assert (found.verdict, found.recommended, found.change) == ("better", True, 1)


@pytest.mark.real
def test_a_changed_price_is_caught_on_a_real_model():
    old = "You are the assistant of a hotel. A room costs $95 a night. Answer in one short sentence."
    data = rows_of(["How much is a room?"])
    found = tersest.certify(old.replace("95", "85"), against=old, data=data, max_output=24).against
    assert found.verdict == "worse" and "$95" in found.rows[0].old and "$85" in found.rows[0].new


@pytest.mark.parametrize("mark", ".)")
def test_the_numbers_of_a_list_are_no_facts(mark):
    old = f"1{mark} Wear boots.\n2{mark} Helmets are free.\n3{mark} Locks are sold."
    new = f"1{mark} Helmets are free.\n2{mark} Locks are sold."
    assert untested((old, new), ["hello"]) == ["Wear boots."]
