"""Reading texts from tables, JSON, lines and folders."""

import csv
import datetime
import io
import json
import sys

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from tersest.errors import InputError
from tersest.tables import Column, Row, limits, read_rows

TEXT = [Column("text", None, ("text", "quote", "content"), "--column")]
BODY = [Column("text", "Body", ("text",), "--column")]
PAIR = [Column("query", None, ("query",), "--query"), Column("answer", None, ("answer",), "--answer")]
A, B = "To be, or not; that is it.", "Café society, at last."


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, columns=TEXT, format=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(tmp_path / name, columns, format)

    return write_and_read


def texts(rows):
    return [row.texts.get("text") for row in rows]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet_file(**columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    return file.getvalue()


CLEAN = f'id,text\n1,"{A}"\n2,"{B}"\n'
OBJECTS = [{"id": 1, "text": A}, {"id": 2, "Text ": B}]
JSONL = "\n".join(map(json.dumps, OBJECTS))
SAVED = [
    ("a.CSV", CLEAN),
    ("a.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
    ("a.csv", CLEAN.encode("utf-16")),
    ("a.csv", CLEAN.encode("cp1252")),
    ("a.csv", f'id;TEXT\n1;"{A}"\n;\n\n2;{B}'),
    ("a.csv", f"sep=|\nid|text\n1|{A}\n2|{B}\n"),
    ("a.csv", f'id, text\n1, "{A}"\n2, "{B}"\n'),
    ("a.csv", f'" id "," text "\n1,"{A}"\n2,"{B}"\n'),
    ("a.csv", f',text,\n,"{A}",\n,"{B}",\n'),
    ("a.csv", f"My quotes\n{CLEAN}"),
    ("a.csv", f"Quote\n{CLEAN}"),
    ("a.csv", f"Exported,today\n\n{CLEAN}"),
    ("a.csv", f'text\n{A}\n"{B}"\n'),
    ("a.csv", f"My quotes\n\ntext\n{A}\n{B}\n"),
    ("a.csv", f"{A}\n{B}\n"),
    ("a.csv", f"body\n{A}\n{B}\n"),
    ("a.tab", f"text\tid\n{A}\t1\n{B}\t2\n"),
    ("a.txt", f"My quotes\ntext\tid\n{A}\t1\n{B}\t2\n"),
    ("a.txt", f"{A}\n \n{B}"),
    ("a.ndjson", JSONL),
    ("a.json", JSONL),
    ("a.jsonl", json.dumps(OBJECTS, indent=1)),
    ("a.jsonl", f'"{A}"\n{{}}\n"{B}"\n'),
    ("a.json", json.dumps({"name": "mine", "rows": [A, B]})),
    ("a.json", json.dumps([{"body": A}, {"body": B}])),
    ("a.dat", CLEAN),
    ("a.dat", JSONL),
    ("a.dat", f"{A}\n{B}\n"),
    (
        "a.xlsx",
        workbook(
            notes=[["Read me"]], data=[["Title"], [], [None, "id", "Text"], [None, 1, A], [], [7, 2, B]]
        ),
    ),
    ("a.parquet", parquet_file(body=[A, None, B])),
]


@pytest.mark.parametrize(("name", "content"), SAVED, ids=[name for name, _ in SAVED])
def test_every_way_of_saving_gives_the_same_texts(read, name, content):
    assert texts(read(name, content)) == [A, B]


REFUSED = [
    ("a.csv", "id,body\n1,Go.\n", "'id', 'body'. Name one with --column"),
    ("a.csv", "Quotes of the year.\nid;body\n1;Go.\n2;Stay.\n", "'id', 'body'"),
    ("a.csv", "1,To be or not.\n2,All is well.\n", "If it has no header, add one"),
    ("a.csv", "text,Text\na,b\n", "more than one column"),
    ("a.csv", "text,quote\na,b\n", "more than one column"),
    ("a.csv", f"Hello\n{A}\n", "line 1 .* 'Hello', is a header or a text.* --column"),
    ("a.csv", f"What did you think?\n{A}\n", "is a header or a text"),
    ("a.csv", "apple\npear\n", "is a header or a text"),
    ("a.csv", "apple\nquote\npear\n", "line 2 looks like the header"),
    ("a.csv", "body,kind\nHello,text\nBye,text\n", "line 2 looks like the header"),
    ("a.csv", "apple\n\nquote\n\npear\n", "line 3 looks like the header"),
    ("a.csv", "All is well.\nYes, quote, unquote.\nGo on.\n", "line 2 looks like the header"),
    ("a.csv", "id,text\n", "no usable rows"),
    ("a.csv", "", "no usable rows"),
    ("a.csv", "id,text\n" + 'x","y\n' * 200, "too many unclosed quotes"),
    ("a.txt", f"text\n{A}\n", "Pass --format"),
    ("a.dat", "id,body\n1,Go.\n", "Pass --format"),
    ("a.json", '[\n"a",\n"b"\n"c"\n]', "line 4 of .* not valid JSON"),
    ("a.json", '{"a": ["x"], "b": ["y"]}', "several lists: 'a', 'b'"),
    ("a.json", "[" * 100_000, "nested deeper"),
    ("a.jsonl", '{"body": "x", "tags": ["y"]}', "'body', 'tags'"),
    ("a.jsonl", '{"text": null}\n', "At line 1, the text is missing"),
    ("a.xlsx", workbook(a=[["text"], [A]], b=[["text"], [B]]), "several sheets .* 'a', 'b'"),
    ("a.xlsx", workbook(a=[["x"]], b=[["y"]]), "'a' starts with 'x'; 'b' starts with 'y'"),
    ("a.xlsx", workbook(a=[["text"], *[[]] * 2000, {"XFD": "stray"}]), "stray cells"),
    ("a.xlsx", CLEAN, "as a workbook"),
    ("a.parquet", CLEAN, "as Parquet"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_an_unclear_or_broken_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_bad_csv_rows_keep_their_lines_and_swallow_nothing(read):
    rows = read(
        "a.csv", 'id,text\n1,"two\nlines"\n2,a, b\n\n3,\n4,"open\n5,007\n6,"x ""y"""\n7,"open\n8, z\n'
    )
    assert [(row.place, row.texts.get("text") or row.fault[:17]) for row in rows] == [
        ("line 2", "two\nlines"),
        ("line 4", "it has more cells"),
        ("line 6", "the text is missi"),
        ("line 7", "a quoted cell is "),
        ("line 8", "007"),
        ("line 9", 'x "y"'),
        ("line 10", "a quoted cell is "),
        ("line 11", " z"),
    ]
    assert rows[2].others == {"id": "3"}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_quoted_speech_keeps_its_quotes(read, name):
    assert texts(read(name, 'text\n"Go," she said.\n')) == ['"Go," she said.']


def test_other_columns_keep_their_spelling_and_none_is_lost(read):
    rows = read("a.csv", ",Note,BODY ,Note,text\n0,a,b,c,d\n", BODY)
    others = {"column 1": "0", "Note": "a", "Note (column 4)": "c", "text": "d"}
    assert rows == [Row("line 2", {"text": "b"}, others)]


def test_a_long_cell_is_read_and_the_csv_module_is_left_as_it_was(read):
    before = csv.field_size_limit()
    assert texts(read("a.csv", "id,text\n1," + "a" * 200_000)) == ["a" * 200_000]
    assert csv.field_size_limit() == before


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text('ab ,;|\t"\n').filter(str.strip), min_size=1), st.sampled_from(",;|\t"), st.booleans()
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, written, separator, alone):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [t] if alone else [t, "n"] for t in ["text", *written]
        )
    assert texts(read_rows(path, TEXT)) == written


def test_bad_json_lines_are_faults_and_numbers_keep_their_spelling(read):
    values = ["1.50", "true", '["a"]', '"\\ud800"', '"a", "text": "b"', "12"]
    deep = '{"text": "a", "x": ' + "[" * 200 + "]" * 200 + "}"
    rows = read("a.jsonl", "\n".join(['{"text": ', "", *(f'{{"text": {value}}}' for value in values), deep]))
    assert [row.place for row in rows] == [f"line {number}" for number in (1, *range(3, 10))]
    assert texts(rows) == [None, "1.50", None, None, None, None, "12", None]
    causes = ["not valid JSON", "bool", "list", "broken Unicode", "key twice", "nested deeper"]
    assert all(
        cause in fault for cause, fault in zip(causes, [r.fault for r in rows if r.fault], strict=True)
    )


def test_python_values_become_safe_for_json():
    given = {"n": float("nan"), "on": datetime.date(2024, 1, 2), "raw": (b"ok", b"\xff"), 3: "\ud800"}
    safe = {"n": None, "on": "2024-01-02", "raw": ["ok", "ff"], "3": "\ufffd"}
    assert read_rows(iter([A, {"text": B, **given}]), TEXT) == [
        Row("item 1", {"text": A}, {}),
        Row("item 2", {"text": B}, safe),
    ]
    with pytest.raises(InputError, match="not a dict"):
        read_rows({"text": [A]}, TEXT)


def test_pairs_need_both_columns(read):
    assert read("a.csv", "Answer;Query\n4;2+2\n", PAIR)[0].texts == {"query": "2+2", "answer": "4"}
    with pytest.raises(InputError, match=r"no column for the answer.* --answer"):
        read("a.csv", "query,reply\n2+2,4\n", PAIR)
    with pytest.raises(InputError, match="plain lines"):
        read("a.txt", "2+2\n", PAIR)


def test_standard_input_and_a_named_format(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert texts(read_rows("-", TEXT)) == [A, B]
    assert texts(read("a.csv", "text\n1,2\n", format="lines")) == ["text", "1,2"]


def test_a_folder_gives_one_row_for_each_visible_file(tmp_path):
    for name, content in {
        "b/c.md": b"two\nlines\n",
        "a.txt": b"one",
        "d.bin": b"a\0b",
        ".git/x": b"x",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "loop").symlink_to(tmp_path)
    rows = read_rows(tmp_path, TEXT)
    assert [row.others["file"] for row in rows] == ["a.txt", "b/c.md", "d.bin", "loop"]
    assert texts(rows) == ["one", "two\nlines", None, None]


def test_typed_cells(read):
    day = datetime.datetime(2024, 1, 2, 3, 4)
    assert read("a.xlsx", workbook(a=[[], ["text", "id", "on"], [1984, 7, day], [0.1 + 0.2, 0.5, "x"]])) == [
        Row("row 3", {"text": "1984"}, {"id": 7, "on": "2024-01-02T03:04:00"}),
        Row("row 4", {"text": "0.3"}, {"id": 0.5, "on": "x"}),
    ]
    assert read(
        "a.parquet", parquet_file(text=[b"raw", None], score=[float("inf"), 1.0], on=[day, None])
    ) == [
        Row("row 1", {"text": "raw"}, {"score": None, "on": "2024-01-02T03:04:00"}),
        Row("row 2", {}, {"score": 1.0, "on": None}, "the text is missing or empty"),
    ]


@pytest.mark.parametrize(("name", "module"), [("a.xlsx", "python_calamine"), ("a.parquet", "pyarrow")])
def test_a_missing_extra_says_how_to_install_it(read, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install ".\[tables\]"'):
        read(name, "")


def test_limits_hold_for_endless_and_compressed_input(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 500)
    monkeypatch.setattr(limits, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 500 rows"):
        read_rows(iter(lambda: "again", None), TEXT)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read("a.parquet", parquet_file(text=["a" * 30_000] * 50))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read("a.xlsx", workbook(a=[[f"{n}" + "a" * 30_000] for n in range(50)]))


def test_a_markdown_fence_around_a_file_is_no_row(tmp_path):
    (tmp_path / "t.tsv").write_text("```tsv\ntext\tid\nOne.\t1\n```\n")
    rows = read_rows(tmp_path / "t.tsv", [Column("text", None, ("text",), "--column")])
    assert [(row.place, row.texts["text"]) for row in rows] == [("line 3", "One.")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "text,n\nOne day.,1\nTwo days.,2\n"),
        ("a.csv", '\ufeff"Text","n"\r\nOne day.,1\r\nTwo days.,2\r\n'),
        ("a.csv", "sep=;\nExport\n\n;text;n\n0;One day.;1\n1;Two days.;2\n"),
        ("a.csv", "text\nOne day.\nTwo days.\n"),
        ("a.csv", "saying\nOne day.\nTwo days.\n"),
        ("a.tsv", "text\tn\nOne day.\t1\nTwo days.\t2\n"),
        ("a.jsonl", '\ufeff{"text": "One day."}\n{"text": "Two days."}\n'),
    ],
)
def test_a_file_pasted_in_twice_has_its_header_once(tmp_path, name, text):
    (tmp_path / name).write_bytes((2 * text).encode())
    rows = read_rows(tmp_path / name, [Column("text", None, ("text",), "--column")])
    assert [row.texts for row in rows] == [{"text": "One day."}, {"text": "Two days."}] * 2


def test_a_header_that_python_took_for_a_row_is_left_out_but_not_a_text_like_it(tmp_path):
    import pandas as pd

    def texts(source):
        return [row.texts["text"] for row in read_rows(source, [Column("text", None, ("text",), "--column")])]

    (path := tmp_path / "a.csv").write_text(2 * "text,n\na,1\n")
    assert texts(pd.read_csv(path)) == texts(pd.read_csv(path).to_dict("records")) == ["a", "a"]
    path.write_text("text\na\ntext\nb\n")
    assert texts(path) == ["a", "text", "b"]
