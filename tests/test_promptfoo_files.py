"""What people write for promptfoo: loops over turns, and sheets with other separators."""

import json
import shutil
from pathlib import Path

import promptfoo_cli
import pytest
from promptfoo_configs import one, reading_grader, tiny_model, written  # noqa: F401

import tersest
from tersest.errors import StorageError
from tersest.integrations import promptfoo
from tersest.integrations.promptfoo.commands import Suite
from tersest.tasks.prompt_file import parse

CASES = Path(__file__).parent / "data" / "cases" / "promptfoo"
SYSTEM = '{"role": "system", "content": "Cats nap. The code is plum."}'
TURN = '{"role": "{{ t.role }}", "content": {{ t.content | dump }}}'
ASKED = '{"role": "user", "content": {{ q | dump }}}'
LOOPS = {
    "after.json": f"[\n  {SYSTEM},\n  {{% for t in past %}}\n  {TURN},\n  {{% endfor %}}\n  {ASKED}\n]\n",
    "before.json": f"[{SYSTEM}{{% for t in past %}}, {TURN}{{% endfor %}}, {ASKED}]",
    "all.json": f"[{SYSTEM}, {{% for t in chat %}}{TURN}{{{{ ',' if not loop.last }}}}{{% endfor %}}]",
    "loop.yaml": "- role: system\n  content: Cats nap. The code is plum.\n{% for t in past %}\n"
    "- role: {{ t.role }}\n  content: {{ t.content | dump }}\n{% endfor %}\n"
    "- role: user\n  content: {{ q | dump }}\n",
}
PAST = [{"role": "user", "content": 'I say "hi".'}, {"role": "assistant", "content": "Two\nlines"}]


def looping(folder, name):
    (folder / name).write_text(LOOPS[name])
    chats = [[*PAST[: n % 2 * 2], {"role": "user", "content": f'"q{n}"'}] for n in range(40)]
    tests = [one("plum", q=chat[-1]["content"], past=chat[:-1], chat=chat) for chat in chats]
    return written(folder, [f"file://{name}"], tests, providers=["echo"])


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)


def test_a_loop_over_turns_is_each_test_s_history(model):
    row = promptfoo.certify(CASES / "history" / "promptfooconfig.yaml", max_output=2, **model).first_row
    assert in_order(row, "Be brief. Be kind.", "I keep goats.", "Nice.", "What do I keep?")
    assert "role" not in row and "{" not in row


@pytest.mark.parametrize("name", LOOPS)
def test_the_loop_is_written_back_as_it_was(tmp_path, model, shown, name):
    promptfoo.shrink(
        looping(tmp_path, name),
        output=tmp_path / "s.json",
        cut="sentences",
        cut_untested=True,
        budget=9000,
        **model,
    )
    assert (tmp_path / f"s.{name}").read_text() == LOOPS[name].replace("Cats nap. ", "")
    assert any(in_order(text, 'I say "hi".', "Two\nlines", '"q7"') for text in shown if '"q7"' in text)


@pytest.mark.parametrize("name", ["after.json", "all.json", "loop.yaml"])
def test_the_loop_stays_sound_when_the_turn_before_it_goes(tmp_path, name):
    suite = Suite(looping(tmp_path, name), None, {})
    file = parse(suite.text)
    text = suite.table.outline.restored(file.rewritten([None, file.turns[1].content]))
    (tmp_path / name).write_text(text)
    case = Suite(tmp_path / "promptfooconfig.json", None, {}).table.groups["data"][1]
    assert [turn._asdict() for turn in case.sent] == [*PAST, {"role": "user", "content": '"q1"'}]


def test_a_prompt_that_would_break_the_config_is_not_written(tmp_path, model, shown):
    """With no system turn, the comma that this loop puts before each turn would come first."""
    (path := looping(tmp_path, "before.json")).write_text(path.read_text().replace("plum", "q"))
    with pytest.raises(StorageError, match="would break it") as raised:
        promptfoo.shrink(
            path, output=tmp_path / "s.json", cut="sentences", cut_untested=True, budget=9000, **model
        )
    assert "system" not in raised.value.result.prompt and not list(tmp_path.glob("s.*"))


@pytest.mark.slow
@pytest.mark.skipif(not promptfoo_cli.program(), reason=promptfoo_cli.ABSENT)
def test_the_real_promptfoo_runs_what_is_written(tmp_path, model, shown):
    path = looping(tmp_path, "after.json")
    promptfoo.shrink(
        path, output=tmp_path / "s.json", cut="sentences", cut_untested=True, budget=9000, **model
    )
    rows = promptfoo_cli.evaluate(tmp_path / "s.json")
    assert len(rows) == 40 and all(row["success"] for row in rows)
    system, asked = {"role": "system", "content": "The code is plum."}, {"role": "user", "content": '"q1"'}
    assert json.loads(rows[1]["response"]["raw"]) == [system, *PAST, asked]


@pytest.mark.parametrize(
    ("prompt", "variables", "message"),
    [
        (LOOPS["after.json"].replace("{{ q | dump }}", '"{{ q }}"'), {"q": 'a"b'}, "name | dump"),
        (LOOPS["after.json"].replace("{{ q | dump }}", '"{{ q }}"'), {"q": "a\\nb"}, "other turns"),
        (LOOPS["after.json"], {"q": "a", "past": [{"role": "system", "content": "b"}]}, "a system turn"),
        (LOOPS["after.json"], {"r": "a"}, "no variable 'q'"),
        ('{"ask": "{{ q }}"}', {"q": "a"}, "not a list of turns"),
        ("Say {{ q\n}}", {"q": "a"}, "fills in nothing"),
        ("Say {{ q }}", {"Q": "a"}, "They have 'Q', and letter case counts"),
        ("Say {{ q }}", {"q": "{{ r }}", "r": "$$"}, "would garble"),
    ],
)
def test_what_promptfoo_would_send_otherwise_is_refused(tmp_path, prompt, variables, message):
    with pytest.raises(tersest.InputError, match=message.replace("|", r"\|")):
        Suite(written(tmp_path, [prompt], [one(**variables)]), None, {})


@pytest.mark.parametrize(
    "prose",
    [
        "system:\nCats nap. The code is plum.\nuser:\n{{ q }}",
        "---\nname: Cats nap. The code is plum.\n---\nsystem:\n{{ q }}",
        'Cats nap. The code is plum. Say {"a": {"b": 1}} to {{q}}',
    ],
)
def test_a_text_that_looks_like_another_format_is_one_turn_of_the_user_s(tmp_path, model, shown, prose):
    path, new = written(tmp_path, [prose], [one("plum", q=f"q{n}") for n in range(8)]), tmp_path / "new.json"
    assert prose.replace("{{ q }}", "q0").replace("{{q}}", "q0") in promptfoo.certify(path, **model).first_row
    result = promptfoo.shrink(path, output=new, cut="sentences", cut_untested=True, budget=3000, **model)
    assert result.tokens_saved and promptfoo.certify(new, **model).first_row == result.first_row


def test_a_date_without_quotes_is_refused_since_promptfoo_loses_it(tmp_path):
    (tmp_path / "t.yaml").write_text("- vars: {q: 2024-01-02}\n  assert: [{type: contains, value: a}]\n")
    with pytest.raises(tersest.InputError, match="a date that is not in quotes"):
        Suite(written(tmp_path, "Say {{ q }}", "file://t.yaml"), None, {})


@pytest.mark.parametrize("told", ["", ";"])
def test_a_sheet_with_semicolons_is_read_as_promptfoo_does_once_it_is_told(model, monkeypatch, told):
    monkeypatch.setenv("PROMPTFOO_CSV_DELIMITER", told)
    result = promptfoo.certify(CASES / "semicolon" / "promptfooconfig.yaml", max_output=2, **model)
    assert "Sort the ticket. Be brief. I want a refund." in result.first_row
    assert any("PROMPTFOO_CSV_DELIMITER=';'" in notice for notice in result.notices) == (not told)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("question\t__expected\n\t\na, b; c\tbilling\n\n", None),
        ('question,__expected\n,\n"a, b; c",billing\n', None),
        ('question,__expected\n"a, b; c",billing\n\ufeffQuestion,__expected\n', None),
        ("Tickets,\nquestion,__expected\na,b\n", "lines above its header"),
        ("question,__Expected\na,b\n", "the column '__Expected'"),
    ],
)
def test_a_sheet_as_people_save_it_is_read_or_its_fault_is_named(tmp_path, sheet, message):
    path = Path(shutil.copy(CASES / "semicolon" / "promptfooconfig.yaml", tmp_path))
    (tmp_path / "tests.csv").write_text(sheet)
    if message:
        with pytest.raises(tersest.InputError, match=message):
            Suite(path, None, {})
    else:
        assert [(p.query, p.answer) for p in Suite(path, None, {}).options["data"]] == [
            ("a, b; c", "billing")
        ]
