"""Documents as they come: each format's text, places in the file as given, and prose against a list."""

import gzip
import hashlib
import io
import json
import random
import re
import shlex
import textwrap
import zipfile
from html import escape, unescape
from pathlib import Path

import pytest

import tersest
from tersest.auditing.formats.prose import is_prose
from tersest.auditing.sources import read_inputs, separate_sources

PARAGRAPHS = [
    "The keeper of the Quillhaven light rose before the gulls, and climbed the ninety steps with a can of "
    "oil in each hand. He had done so for thirty years. Nobody in the village remembered a night when the "
    "lamp was dark, and he meant to keep it so for as long as his knees allowed him.",
    "His sister ran the café by the slip & kept the accounts. She thought the light an extravagance, since "
    "no ship had called there in a decade, but she never said so where he could hear. On stormy evenings "
    "she sent up soup, and he sent down the empty pot with a note about the wind.",
]
PROSE = "\n\n".join(PARAGRAPHS)
W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def wrapped(width):
    return "\n\n".join(textwrap.fill(each, width) for each in PARAGRAPHS)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def docx(body):
    return zipped({"word/document.xml": f'<w:document xmlns:w="{W}"><w:body>{body}</w:body></w:document>'})


def run_of(text):
    return f'<w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r>'


def epub(chapters, **more):
    """Its files are stored against their reading order."""
    items = "".join(f'<item id="c{n}" href="text/c%20{n}.xhtml"/>' for n in range(len(chapters)))
    order = "".join(f'<itemref idref="c{n}"/>' for n in range(len(chapters)))
    pages = {
        f"O/text/c {n}.xhtml": f"<html><head><title/></head>{each}</html>" for n, each in enumerate(chapters)
    }
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container xmlns="urn:c"><rootfile full-path="O/b.opf"/></container>',
            "O/b.opf": f'<package xmlns="urn:p"><manifest>{items}</manifest><spine>{order}</spine></package>',
            **dict(reversed(pages.items())),
            **more,
        }
    )


def pdf(pages, trailer=""):
    """Each page is a list of lines. A reader makes the index of objects for itself."""
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for number, lines in enumerate(pages):
        drawn = "BT /F 10 Tf 14 TL 50 780 Td " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"
        fonts = "/Resources<</Font<</F 3 0 R>>>>"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]{fonts}/Contents {5 + 2 * number} 0 R>>"
        )
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode("cp1252")


HTML = "".join(f"<p class='the'>{escape(textwrap.fill(each, 50))}</p>\n" for each in PARAGRAPHS)
RTF = r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0 " + r"\par\par ".join(PARAGRAPHS).replace("é", r"\'e9") + "}"
FILES = {
    "a.txt": ("running text", wrapped(60).replace("\n", "\r\n").encode("utf-8-sig")),
    "b.txt": ("running text", PROSE.encode("utf-16")),
    "c.txt.gz": ("running text", gzip.compress(wrapped(40).encode())),
    "COPYING": ("running text", wrapped(72).encode("cp1252")),
    "GPL-1.2": ("running text", wrapped(72).encode()),
    "a.md": ("Markdown", PROSE.encode()),
    "a.py": ("source code", PROSE.encode()),
    "a.HTM": ("HTML", f"<title>T</title><style>p {{}}</style><script>if (a<b) c</script>{HTML}".encode()),
    "a.rtf": ("RTF", RTF.encode()),
    "misnamed.doc": ("RTF", RTF.encode()),
    "a.docx": ("DOCX", docx("".join(f"<w:p>{run_of(e[:9])}{run_of(e[9:])}</w:p>" for e in PARAGRAPHS))),
    "a.epub": ("EPUB", epub([f"<p>{escape(each)}</p>" for each in PARAGRAPHS])),
    "a.pdf": ("PDF", pdf([textwrap.wrap(each, 70) for each in PARAGRAPHS])),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, data, format=None):
    Path(name).write_bytes(data)
    return read_inputs([name], None, format)


def located(row, words):
    start = row.text.index(words)
    return row.locate(start, start + len(words))


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_words_as_one_document(name):
    kind, data = FILES[name]
    inputs = read(name, data)
    ((row,), (file,)) = inputs.rows, inputs.files
    assert row.text.split() == PROSE.split() and "\r" not in row.text
    assert (row.place, file.read_as, file.sha256) == (name, kind, hashlib.sha256(data).hexdigest())


@pytest.mark.parametrize("seed", range(20))
def test_offsets_and_lines_are_those_of_the_file_whatever_its_line_ends(seed):
    draw = random.Random(seed)
    source = "".join(
        f"w{n}é🐋" + draw.choice([" ", "\n", "\r\n", "\r", "\r\n\r\n", "\n  "]) for n in range(40)
    )
    (row,) = read("a.txt", source.encode(), "document").rows
    first, last = sorted(draw.sample(range(40), 2))
    place = row.locate(row.text.index(f"w{first}é"), row.text.index(f"w{last}é") + len(f"w{last}é🐋"))
    assert source[place.start : place.end].split() == source.split()[first : last + 1]
    assert source[place.start : place.end] == source[place.start : place.end].strip()
    assert (place.line, place.end_line) == tuple(
        len(source[:at].splitlines()) for at in (place.start + 1, place.end)
    )


def test_a_place_in_a_web_page_is_in_its_source():
    source = (
        "<html><body>\r\n<h1 title='Fish'>Fish &amp; chips</h1>\r\n<p>Caf&eacute;   "
        "<b>ow</b>ners,&nbsp;AT&T\r\n"
        "say 1 < 2<br>hy&shy;phen&#8217;s caf&eacute;</p><pre>  x = 1\r\n    y</pre><ul><li>one<li>two</ul>"
    )
    (row,) = read("a.html", source.encode()).rows
    assert (
        row.text
        == "Fish & chips\n\nCafé owners, AT&T say 1 < 2\nhyphen\u2019s café\n\n  x = 1\n    y\n\none\ntwo"
    )
    for words in ("Fish & chips", "Café", "AT&T", "1 < 2", "café", "x = 1", "two"):
        place = located(row, words)
        assert unescape(source[place.start : place.end]) == words
    assert (located(row, "owners, AT&T say").line, located(row, "owners, AT&T say").end_line) == (3, 4)


def test_a_pdf_loses_its_running_heads_and_keeps_its_pages_and_hyphens():
    lines = textwrap.wrap(PROSE.replace("extravagance", "extrava- gance"), 30, break_on_hyphens=False)
    lines = " \n".join(lines).replace("extrava- ", "extrava-\n").replace("\n\n", "\n").split("\n")
    pages = [["THE KEEPER", *lines[at : at + 7], f"- {at // 7 + 11} -"] for at in range(0, len(lines), 7)]
    inputs = read("a.pdf", pdf([*pages, []]))
    (row,) = inputs.rows
    assert "extrava-\ngance" in row.text and row.text.replace("-\n", "").split() == PROSE.split()
    place = row.locate(row.text.index("keeper"), row.text.index(lines[7].strip()) + 2)
    assert (place.page, place.end_page, place.line) == (1, 2, None)
    assert f"1 of its {len(pages) + 1} pages have no text" in inputs.notices[0]


def test_a_word_file_is_read_with_its_changes_accepted_and_placed_by_paragraph():
    changed = f"{run_of('It was ')}<w:del><w:r><w:delText>dark</w:delText></w:r></w:del>"
    changed += f"<w:ins>{run_of('lit')}</w:ins>"
    cell = f"<w:tbl><w:tr><w:tc><w:p>{run_of('in a cell')}</w:p></w:tc></w:tr></w:tbl>"
    (row,) = read("a.docx", docx(f"<w:p>{changed}<w:r><w:br/></w:r>{run_of('again')}</w:p><w:p/>{cell}")).rows
    assert row.text == "It was lit\nagain\n\nin a cell"
    assert [located(row, words).paragraph for words in ("again", "a cell")] == [1, 2]


def test_a_place_in_an_epub_is_a_chapter_and_a_paragraph():
    note = '<a epub:type="noteref" href="#n">7</a>'
    (row,) = read(
        "a.epub", epub(["<p>Cover</p>", f"<h2>The <i>Lamp</i></h2><p>One</p><p>Two{note} ends</p>"])
    ).rows
    places = [located(row, words) for words in ("Cover", "Two ends")]
    assert [(each.chapter, each.paragraph) for each in places] == [("part 1", 1), ("The Lamp", 3)]


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<01><01>]"
DRM = {"META-INF/encryption.xml": '<encryption><CipherReference URI="O/text/c%200.xhtml"/></encryption>'}
UNREADABLE = {
    "scan.pdf": (pdf([[], []]), "no text, so it may be a scan"),
    "locked.pdf": (pdf([["Secret"]], LOCK), "locked with a password"),
    "locked.docx": (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "locked with a password"),
    "locked.epub": (epub(["<p>x</p>"], **DRM), "locked with DRM"),
    "cut.pdf": (b"%PDF-1.4\n1 0", "damaged"),
    "cut.docx": (FILES["a.docx"][1][:200], "damaged"),
    "old.doc": (b"\xd0\xcf\x11\xe0\0\0", "Save it as DOCX"),
    "photo.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "binary data"),
    "empty.md": (b"", "empty"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_file_that_cannot_be_read_is_named_with_the_cause_and_the_others_still_run(name):
    data, cause = UNREADABLE[name]
    with pytest.raises(tersest.InputError, match=f"^{name} cannot be audited: .*{cause}"):
        read(name, data)
    Path("good.md").write_text(PROSE, "utf-8")
    bad, good = read_inputs([name, "good.md"], None, None).rows
    assert (bad.place, cause in bad.fault, good.number, good.fault) == (name, True, 2, None)


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr("tersest.auditing.formats.books._MAX_MARKUP_BYTES", 100)
    for name in ("a.docx", "a.epub"):
        with pytest.raises(tersest.InputError, match="larger than the limit"):
            read(name, FILES[name][1])


SAYINGS = [sentence + "." for each in PARAGRAPHS for sentence in each.rstrip(".").split(". ")]
VERSE = "The tide comes in,\nAnd goes out much the same;\nThe keeper trims his lantern,\nAnd sleeps."


@pytest.mark.parametrize(
    "text",
    [
        *map(wrapped, (30, 40, 60, 79, 120)),
        wrapped(60).upper(),
        wrapped(60).replace("\n\n", "\n"),
        wrapped(60).replace("\n", "\n\n"),
        PROSE,
        "\n".join([" ".join(PARAGRAPHS)[:400] + ".", "He slept.", *PARAGRAPHS[:1]]),
        PARAGRAPHS[0] + " " + PARAGRAPHS[1],
        "CHAPTER I\n\n" + '"Who is there?"\n\n"Only me," she said.\n\n' * 8 + PROSE,
        VERSE,
        f"Quillhaven\n\nThe light\n{PARAGRAPHS[0]}\n\nSee also\n" + "Lights of the northern coast\n" * 9,
        "\n".join(textwrap.wrap("灯台守は夜明け前に起きて、九十段の階段を上った。" * 9, 31)),
    ],
)
def test_running_prose_is_a_document(text):
    assert is_prose(text)


@pytest.mark.parametrize(
    "lines",
    [
        SAYINGS,
        [each.lower().rstrip(".") for each in SAYINGS],
        [f"sk-{n:032x}" for n in range(30)],
        [f"My account number is {n * 7919:08}." for n in range(30)],
        [f"{n} Harbour St., Quillhaven" for n in range(30)],
        ["correct horse battery staple", "purple monkey dishwasher soap", "seven tin herons guard gates"] * 3,
        [(PROSE.replace("\n\n", " ") * 2)[at : at + 180 + at % 47] for at in range(0, 600, 31)],
        ["One short text."],
    ],
)
def test_separate_lines_are_a_list_even_with_empty_lines_between(lines):
    assert not is_prose("\n".join(lines)) and not is_prose("\n\n".join(lines))


@pytest.mark.parametrize(
    "text",
    [
        "Q:\n\nWhy does my kettle hum when it is nearly at the boil, and then stop?\n\nIt is a steel one.\n"
        "I have had it for a year, and it did not do so when it was new to me.\n\nA:\n\n"
        "Small bubbles form on the element and collapse in the cooler water above it.",
        f"Item 4\nThe chair\n{PARAGRAPHS[0][:140]}.\nThe clerk\n{PARAGRAPHS[1][:150]}.\nThank you.",
        "int tide(int hour)\n{\nif (hour > 6)\n{\nreturn 1;\n}\nreturn 0;\n}",
    ],
)
def test_questions_minutes_and_code_are_documents(text):
    assert is_prose(text)


def test_a_list_with_stray_empty_lines_stays_one_and_so_do_secrets_in_markdown():
    assert not is_prose(
        "".join(each + "\n" * (1 + (at % 3 == 1) + (at == 2)) for at, each in enumerate(SAYINGS * 3))
    )
    keys = "# Keys\n\n" + "".join(f"- `sk-{n * 7919:08}Xq`\n" for n in range(1, 9))
    assert read("keys.md", keys.encode()).files[0].read_as == "list of lines"


def test_the_format_decides_and_a_table_in_a_txt_stays_one():
    listed = "\n".join(SAYINGS).encode()
    assert (read("a.txt", listed).files[0].read_as, len(read("a.txt", listed).rows)) == ("list of lines", 6)
    assert len(read("a.txt", listed, "document").rows) == 1
    assert len(read("a.txt", PROSE.encode(), "lines").rows) == 2
    long = PROSE.replace("\n\n", " ")
    tables = {"a.txt": f"id\ttext\n1\t{long}\n2\t{long}", "a": "\n".join([json.dumps({"text": long})] * 2)}
    for name, table in tables.items():
        assert [row.text for row in read(name, table.encode()).rows] == [long, long]


def test_files_folders_and_tables_are_read_together_and_each_only_once():
    files = {"src/a.py": "x = 1\n", "src/pkg/__init__.py": "", "src/pkg/a.pyc": "\0\0", "src/.env": "K=1"}
    for name, text in (files | {"t.csv": "id,body\n1,one\n2,two\n", "a.md": PROSE}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    Path("src/b.pdf").write_bytes(FILES["a.pdf"][1])
    inputs = read_inputs(["t.csv", "src/", "a.md", "src/a.py"], "body", None)
    assert [(row.number, row.place) for row in inputs.rows] == list(
        enumerate(["t.csv, line 2", "t.csv, line 3", "src/a.py", "src/b.pdf", "a.md"], 1)
    )
    assert [file.read_as for file in inputs.files] == ["table", "source code", "PDF", "Markdown"]
    assert "__init__.py" in inputs.notices[0] and "a.pyc" in inputs.notices[0]
    with pytest.raises(tersest.InputError, match=r"Cannot read b\.pdf"):
        read_inputs(["a.md", "b.pdf"], None, None)


def test_a_list_in_groups_stays_one_and_a_script_is_code_whatever_its_name():
    assert not is_prose("Sayings\n\n" + "\n\n".join(["\n".join(SAYINGS)] * 3))
    assert not is_prose("Keys\nsk-1\n\nPhones\n555 0100\n555 0101")
    assert read("deploy", b"#!/bin/sh\nmake\nmake install\n").files[0].read_as == "source code"


def test_a_folder_is_read_without_its_secrets_runs_and_lock_files():
    keys = "".join(f"sk-{n * 7919:08}Xq\n" for n in range(1, 9))
    harmless = {"count.txt": "1001\n1002", "needs.txt": "numpy==2.1.0", "stock.csv": "rye,3.20,14\noat,2,8"}
    left_out = {"keys.txt": keys, "run/run.sqlite": "x", "run/report.html": HTML, "~$memo.docx": "x"}
    Path("case/run").mkdir(parents=True)
    for name, text in (harmless | left_out).items():
        Path("case", name).write_text(text, "utf-8")
    faults = {row.place: row.fault for row in read_inputs(["case"], None, None).rows}
    assert "list of secrets" in faults.pop("keys.txt") and faults == dict.fromkeys(harmless)
    assert not any(row.fault for row in read_inputs(["case"], None, "document").rows)


def test_indented_secrets_are_still_a_list():
    keys = "Live\n" + "  sk-48213Xq7\n" * 4 + "Test\n" + "  sk-90417Zp2\n" * 4
    assert read("keys.txt", keys.encode()).files[0].read_as == "list of lines"


def test_a_list_from_python_holds_either_paths_or_texts():
    Path("src").mkdir()
    Path("a.py").write_text("x")
    for paths in (["a.py", "src"], ["a.py", "misspelt.py"], [Path("b")], ["none.pdf"]):
        assert separate_sources([paths]) == paths
    assert separate_sources([Path().glob("*.py")]) == [Path("a.py")]
    for texts in (["src"], ["a.py", "Call me Ishmael."], ["www.example.com"], [{"text": "a.py"}]):
        assert separate_sources([texts]) == [texts]


def test_the_command_takes_several_files_and_says_how_it_read_each(run, folder):
    Path("a.html").write_text("<p>ab ba</p>")
    Path("b.txt").write_text("ab\nba\n")
    Path("scan.pdf").write_bytes(UNREADABLE["scan.pdf"][0])
    outcome = run("audit", "a.html", "b.txt", "scan.pdf", "-m", folder, "--budget", 60, "--run", "my run")
    assert outcome.exit_code == 0 and "Skipped scan.pdf: It has no text" in outcome.stderr
    assert "a.html as one document (HTML)" in outcome.stdout
    assert "b.txt as a list of 2 separate lines; --format document takes it whole" in outcome.stdout
    page = Path(tersest.report("my run").page).read_text("utf-8")
    command = unescape(re.search(r">tersest (verify [^<]*)<", page)[1])
    assert run(*shlex.split(command)).exit_code == 0


def test_python_takes_several_paths_or_a_list_of_them(folder):
    Path("a.md").write_text("ab ba")
    Path("b.py").write_text("ba ab")
    for given in (("a.md", Path("b.py")), (["a.md", "b.py"],)):
        result = tersest.audit(*given, model=folder, screen_only=True)
        assert [each.place for _, each in result.documents()] == ["a.md", "b.py"]
    assert "no prompt to replay" in Path(tersest.report(result).page).read_text("utf-8")
