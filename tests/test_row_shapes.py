"""The model sees all that a file means, and never the answer."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import tiny

import tersest
from tersest import InputError
from tersest.options.tasks import TaskOptions
from tersest.tasks.pairs import Pair
from tersest.tasks.placement import placeholders
from tersest.tasks.reading import read_pairs

CASES = Path(__file__).parent / "data" / "cases" / "rows"
METAL = "Which of these is a metal?\nA. wood\nB. copper\nC. glass\nD. wool"
CALL = 'Tool call: {"name": "status", "arguments": {"order": 7}}'
WITH_TOOLS = (
    "{% if tools %}<s>t\n{{ tools | tojson }}</s>{% endif %}{% for m in messages %}<s>{{ m.role }}\n"
    "{{ m.content }}{% for c in m.tool_calls or [] %}[{{ c.function.name }} "
    "{{ c.function.arguments | tojson }}]{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a\n{% endif %}"
)


@cache
def model(template):
    tokenizer = tiny.any_text_tokenizer(template)
    network = tiny.network(vocab_size=len(tokenizer), max_position_embeddings=400)
    return {"model": network, "tokenizer": tokenizer}


def certified(data, template=tiny.TEMPLATE):
    return tersest.certify("Go.", data=data, max_output=2, **model(template))


def read(source, prompt="", **options):
    return read_pairs(source, TaskOptions(**options), placeholders(prompt))


@pytest.mark.parametrize(
    ("name", "query", "answers"),
    [
        ("lettered.csv", METAL, ["B", "D", "A"]),
        ("headerless.csv", METAL, ["B", "D", "A"]),
        (
            "endings.jsonl",
            "A man fills a kettle. He\n- puts it on the stove.\n- throws it at the moon.\n"
            "- reads it aloud.\n- plants it.",
            ["puts it on the stove.", "starts to play."],
        ),
        (
            "passage.jsonl",
            "The shop opens Monday to Friday only.\n\nis the shop open on sunday",
            ["false", "true"],
        ),
        ("context.jsonl", "Mira keeps three goats and a mule.\n\nHow many goats?", ["three", "noon"]),
        ("worked.jsonl", "What is 2 + 2?", ["4", "6", "10"]),
        ("stem.jsonl", "Which is a metal?\nA. wood\nB. copper", ["B", "A"]),
        ("trl.jsonl", "Name a metal.", ["Copper.", "Wren."]),
        ("tools.jsonl", f"Is order 7 sent?</s><s>a\n{CALL}</s><s>b\nTool result: sent", ["Yes.", "Wren."]),
        ("tickets.csv", "My card was charged twice.", ["billing", "technical"] * 2),
        ("digits.csv", "10, 11, 12, 13, 14,", ["1", "2", "3", "4"]),
    ],
)
def test_each_sample_is_shown_whole_with_no_options(name, query, answers):
    result = certified(CASES / name)
    assert result.first_row == f"<s>b\nGo.\n{query}</s><s>a\n"
    assert [pair.answer for pair in read(CASES / name)] == answers
    assert result.data.unshown == (["id"] if name == "stem.jsonl" else None)


@pytest.mark.parametrize(
    ("columns", "answer", "right"),
    [
        (("a", "b"), {"answer": "b"}, "B"),
        (("(A)", "(B)"), {"Answer": "B. blue"}, "B"),
        (("Option A", "Option B"), {"correct_answer": "(b)"}, "B"),
        (("option_a", "option_b"), {"answer": "Blue"}, "blue"),
        (("opa", "opb"), {"cop": 1}, "blue"),
        (("choice1", "choice2"), {"label": 1}, "blue"),
        (("sol1", "sol2"), {"label": "1"}, "blue"),
        (("option1", "option2"), {"answer": "1"}, "red"),
        (("ending0", "ending1"), {"label": "1"}, "blue"),
        (("answerA", "answerB"), {"label": "2"}, "blue"),
    ],
)
def test_choices_in_columns(columns, answer, right):
    [pair] = read([{"question": "q", **dict(zip(columns, ("red", "blue"), strict=True)), **answer}])
    assert (pair.listed, pair.answer) == (("red", "blue"), right)
    assert pair.query == ("q\nA. red\nB. blue" if right == "B" else "q\n- red\n- blue")


def test_other_ways_to_write_choices():
    due = [Pair("q\nA. red\nB. blue", "B", choices=("A", "B"))]
    for own in (
        {"options": ["A)red", "B)blue"]},
        {"choices": "red|blue"},
        {"A": "red", "B": "blue", "C": ""},
    ):
        assert read([{"question": "q", "answer": "B", **own}]) == due
    assert read([("q", "red", "blue", "B")]) == due
    assert (
        read([{"question": "q", "one": "red", "two": "blue", "answer": "B"}], choice_columns="one,two") == due
    )
    assert read(CASES / "lettered.csv", "{question} {A} {B} {C} {D}")[0] == Pair(
        "Which of these is a metal?", "B"
    )


def test_a_table_with_unknown_names_is_not_taken_for_one_without_a_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("ask,one,two,key\nq,red,blue,B\nr,red,blue,A\nr,tan,blue,A\n")
    with pytest.raises(InputError, match="no column for the query"):
        read(path)


def test_answers_that_could_be_read_two_ways_are_refused_until_told():
    rows = [{"question": "q", "choices": ["2", "3", "1"], "answer": "1"}]
    with pytest.raises(InputError, match="--answers-are text or index0 or index1"):
        read(rows)
    assert [read(rows, answers_are=way)[0].answer for way in ("text", "index0", "index1")] == ["1", "3", "2"]


@pytest.mark.parametrize(
    ("rows", "flag"),
    [
        ([{"question": "q", "one": "red", "two": "blue", "answer": "B"}], "--choice-columns 'one,two'"),
        ([{"question": "q", "picks": ["red", "blue"], "answer": 1}], "--choice-columns 'picks'"),
        (
            [{"query": "Good?", "review": r, "answer": a} for r, a in ("xy", "zn")],
            "--context-columns 'review'",
        ),
        ([{"query": "Who?", "blurb": "It was Ann who ran.", "answer": "Ann"}], "--context-columns 'blurb'"),
        ([{"sentence": "a", "hypothesis": "b", "label": "yes"}], "--context-columns 'hypothesis'"),
    ],
)
def test_a_row_that_needs_an_unshown_column_is_refused_with_the_flag(rows, flag):
    with pytest.raises(InputError, match=flag):
        read(rows)
    option, columns = flag[2:].replace("-", "_").split()
    assert read(rows, **{option: columns.strip("'")}).unshown == []
    assert read(rows, context_columns="none").unshown == columns.strip("'").split(",")


def test_a_column_that_gives_the_answer_away_is_named_and_never_shown():
    row = {
        "question": "Who?",
        "answer": "Ann",
        "explanation": "It was Ann who ran.",
        "context": "Ann",
        "no": "",
    }
    pairs = read([row])
    assert (pairs, pairs.unshown) == ([Pair("Who?", "Ann")], ["explanation", "context"])
    assert "never shown 'explanation', 'context'" in pairs.notices[0]
    with pytest.raises(InputError, match="which is the query or the answer"):
        read([row], context_columns="answer")
    turns = [{"role": "user", "name": "al", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert read([{"messages": turns}]).unshown == ["messages.name"]
    assert read([{"question": {"stem": "a", "hint": "b"}, "answer": "c"}]).unshown == ["question.hint"]


def test_passages_and_other_columns_before_the_query():
    def query(prompt="", options=(), **row):
        return read([{"answer": "a", **row}], prompt, **dict(options))[0].query

    assert query(question="q", contexts=["one", "two"]) == "one\n\ntwo\n\nq"
    assert query(premise="p", hypothesis="h") == "p\n\nh"
    assert query(question={"text": "q", "context": "c"}) == "c\n\nq"
    assert query(input={"a": 1, "answer": "x", "b": 2}) == '{"a": 1, "b": 2}'
    with pytest.raises(InputError, match="shows its column 'passage' before each query"):
        read_pairs([("q", "true")], TaskOptions(), like=read(CASES / "passage.jsonl"))
    assert query(instruction="i", input="q", context="c") == "i\nc\n\nq"
    assert query("{context}", question="q", context="c") == "q"
    assert query("", {"context_columns": "Tier,n"}, question="q", tier="gold", n=2) == "tier: gold\nn: 2\n\nq"


@pytest.mark.parametrize(
    ("solution", "final"),
    [
        ("Add.\n#### 1,200", "1,200"),
        ("Add.\r\n#### -3\r\n", "-3"),
        ("Add.\n#### 7\nThe answer is: 7", "7"),
        ("So it is $\\boxed{\\frac{1}{2}}$.", "\\frac{1}{2}"),
        ("Two and two make four. So the answer is 4.", "4"),
        ("Add 2 and 5.\nAnswer: 7", "7"),
        ("Add 2 and 5.\n\n**Final answer:** 7.", "7"),
        ("Answer: 7", None),
        ("#### A heading", None),
        ("Some text.\n\n#### A heading", None),
    ],
)
def test_a_worked_solution_gives_its_final_answer(solution, final):
    assert read([("q", solution)])[0].answer == (final or solution)
    for whole in ({"answers_are": "text"}, {"objective": "nll"}):
        assert read([("q", solution)], **whole)[0].answer == solution.strip()


def test_a_solution_beside_the_answer_lets_a_reply_work_too():
    pairs = read([{"problem": "q", "source": "book", "solution": "2 + 2 = 4", "answer": "4"}])
    assert (pairs, pairs.unshown) == ([Pair("q", "4", solution="2 + 2 = 4")], ["source", "solution"])


@pytest.mark.parametrize("name", ["trl.jsonl", "stem.jsonl", "tools.jsonl", "endings.jsonl"])
def test_objects_come_back_from_a_csv(tmp_path, name):
    pd.read_json(CASES / name, lines=True).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv") == read(CASES / name)


def test_a_completion_as_turns_after_a_text_or_as_the_whole_chat():
    asked, said = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
    assert read([{"prompt": "a", "completion": [said]}]) == [Pair("a", "b")]
    assert read([{"prompt": "a", "chosen": [asked, said], "rejected": [asked]}]) == [Pair("a", "b")]


def test_tools_go_through_a_template_that_knows_them_and_are_text_in_any_other():
    row = json.loads((CASES / "tools.jsonl").read_text().splitlines()[0]) | {"tools": [{"name": "status"}]}
    assert certified([row], WITH_TOOLS).first_row == (
        '<s>t\n[{"name": "status"}]</s><s>user\nGo.\nIs order 7 sent?</s>'
        '<s>assistant\n[status {"order": 7}]</s><s>tool\nsent</s><s>a\n'
    )
    for template in (tiny.TEMPLATE, None):
        shown = certified([row], template).first_row
        places = [shown.index(text) for text in ('[{"name": "status"}]', "Is order", CALL, "result: sent")]
        assert places == sorted(places)
    [pair] = read([{"messages": row["messages"][:2]}])
    assert (pair.query, pair.answer, pair.calls) == ("Is order 7 sent?", CALL, True)


def test_files_as_people_save_them(tmp_path):
    def saved(text, name="a.csv"):
        (tmp_path / name).write_text(text)
        return read(tmp_path / name)

    bare, digits = (CASES / "headerless.csv").read_text(), (CASES / "digits.csv").read_text()
    for text in (bare.replace("\n", ",\n"), bare.replace(",", ";"), f"A quiz\n\n{bare}"):
        assert saved(text) == read(CASES / "lettered.csv")
    assert saved(f"{digits}Total,10\n") == read(CASES / "digits.csv")
    assert saved(f"{digits}Total,11\n")[-1] == Pair("Total", "11")
    stray = saved((CASES / "tickets.csv").read_text().replace("refund.,billing", "refund.,Billing."))
    assert "line 4 of" in stray.notices[0]
    with pytest.raises(InputError, match=r"line 2 .* 'context' is empty"):
        saved((CASES / "context.jsonl").read_text().replace("The ferry leaves at noon.", ""), "a.jsonl")
    with pytest.raises(InputError, match="the query is missing"):
        read([{"passage": "p", "question": "", "answer": "a"}])


COLOURS = ["red", "blue", "tan"]


@pytest.mark.parametrize(
    "key",
    [
        {"correct_answer": "blue"},
        {"Correct Answer": "Blue"},
        {"correctAnswer": "blue"},
        {"correct": 1},
        {"correct_index": "1"},
        {"correct": [False, True, False]},
        {"label": 1},
    ],
)
def test_answers_are_choices_if_another_column_picks_one(key):
    pairs = read([{"question": "q", "answers": COLOURS, **key}])
    assert pairs == [Pair("q\n- red\n- blue\n- tan", "blue", choices=tuple(COLOURS))]
    assert pairs.unshown == []


@pytest.mark.parametrize("listing", ["answers", "answer"])
@pytest.mark.parametrize("pick", ["blue", [0, 1, 0]])
def test_a_column_of_another_name_that_picks_an_answer_is_refused_with_advice_that_works(listing, pick):
    rows = [{"question": "q", listing: COLOURS, "winner": pick}]
    with pytest.raises(InputError, match=f"--answer-column 'winner' --choice-columns {listing}"):
        read(rows)
    assert read(rows, answer_column="winner", choice_columns=listing)[0].answers == ("blue",)
    assert read(rows, answer_column=listing)[0].answers == tuple(COLOURS)


def test_listed_answers_are_all_right_beside_columns_that_pick_none():
    row = {"id": 0, "question": "q", "answers": ["4", "four"], "aliases": ["4", "four"], "correct": True}
    assert read([row]) == [Pair("q", "4", also=("four",))]


def test_a_log_is_not_refused_for_a_few_slips_nor_for_a_column_that_gives_the_label_away():
    def log(slips, agent):
        labels = ["ship"] * 20 + ["bill"] * slips
        rows = [
            {"text": "Where?", "label": label, "agent": agent(n, label)} for n, label in enumerate(labels)
        ]
        return [*rows, {"text": "Card?", "label": "bill", "agent": agent(99, "bill")}]

    for rows in (
        log(2, lambda n, label: f"a{n}"),
        log(15, lambda n, label: "Ann" if label == "ship" else "Bob"),
        log(15, lambda n, label: f"sent to {label} as {n}"),
    ):
        assert read(rows).notices == ["The model is never shown 'agent'."]
    with pytest.raises(InputError, match="--context-columns 'agent'"):
        read(log(15, lambda n, label: f"a{n}"))


@pytest.mark.parametrize(
    "wrong",
    [
        {"distractor1": "blue", "distractor2": "tan", "distractor3": ""},
        {"Incorrect Answer 1": "tan", "Incorrect Answer 2": "blue"},
        {"incorrect_answers": ["blue", "tan"]},
        {"distractors": "blue|tan"},
    ],
)
def test_wrong_choices_are_shown_with_the_answer_in_an_order_of_the_rows_own(wrong):
    rows = [{"question": f"q{n}", "correct_answer": "red", **wrong} for n in range(20)]
    pairs = read(rows)
    assert {(pair.answer, frozenset(pair.choices)) for pair in pairs} == {("red", frozenset(COLOURS))}
    assert {pair.listed.index("red") for pair in pairs} == {0, 1, 2}
    assert read(rows[::-1]) == pairs[::-1]
    assert [p.answer for p in read(rows, choices="A,B,C")] == ["ABC"[p.listed.index("red")] for p in pairs]


@pytest.mark.parametrize(
    ("row", "query", "taken"),
    [
        (
            {"agent": "Al", "text": "q", "category": "a"},
            "q",
            "'text' for the query; 'category' for the answer",
        ),
        ({"Message": "q", "Intent": "a"}, "q", "'message' for the query; 'intent' for the answer"),
        ({"subject": "s", "body": "q", "label": "a"}, "subject: s\n\nq", "'subject', 'body' for the query"),
        ({"text": "p", "question": "q?", "answer": "a"}, "p\n\nq?", "'text', 'question' for the query"),
        ({"Body": "p", "Question": "q?", "Answer": "a"}, "p\n\nq?", "'body', 'question' for the query"),
        ({"question": "q", "answer1": "b", "answer2": "a", "correct": 2}, "q\n- b\n- a", "'correct' for the"),
    ],
)
def test_ordinary_names_are_read_and_the_columns_taken_are_named(row, query, taken):
    pairs = read([row])
    assert (pairs[0].query, pairs[0].answer) == (query, "a")
    assert taken in pairs.notices[0]


def test_ordinary_names_settle_nothing_that_is_in_doubt():
    with pytest.raises(InputError, match="more than one column that could be the answer"):
        read([{"text": "q", "category": "a", "sentiment": "b"}])
    with pytest.raises(InputError, match="more than one column that could be the query"):
        read([{"message": "q", "comment": "r", "label": "b"}])
    assert read([{"question": "q?", "answer": "a", "text": "Q: q? A: a"}]) == [Pair("q?", "a")]
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    assert read([{"messages": chat, "category": "c"}]) == [Pair("q", "a")]


@pytest.mark.parametrize("options", ["A) red, B) blue, tan", "(A) red (B) blue, tan", "A. red; B. blue, tan"])
def test_lettered_choices_in_one_line(options):
    [pair] = read([{"question": "q", "options": options, "answer": "B"}])
    assert (pair.query, pair.answer) == ("q\nA. red\nB. blue, tan", "B")


def test_choices_that_cannot_be_split_get_advice_on_how_to_write_them():
    with pytest.raises(InputError, match=r"'options', write them as A\) red"):
        read([{"question": "q", "options": "red, blue", "answer": "B"}])


def test_a_log_of_requests_and_responses(tmp_path):
    system, asked = {"role": "system", "content": "Be."}, {"role": "user", "content": "q"}
    said = {"role": "assistant", "content": "a"}
    due = [Pair("q", "a", turns=(("system", "Be."),))]
    openai = {"request": {"messages": [system, asked]}, "response": {"choices": [{"message": said}]}}
    assert read([openai]) == due
    assert read([{"request": {"system": "Be.", "messages": [asked]}, "response": said}]) == due
    assert read([{"messages": [system, asked], "response": openai["response"]}]) == due
    pd.DataFrame([openai]).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv") == due
