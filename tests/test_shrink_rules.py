"""`shrink` with no answers, on a served assistant that follows its system prompt to the letter."""

import csv
import json
import re
from pathlib import Path

import pytest
import scripted
import tiny
from servers.chat import ChatServer

import tersest
from tersest.cli.blocks import result_lines
from tersest.errors import InputError, ModelError, ServerError
from tersest.tasks.shrinking import padding

PROMPT = """# Role
You are Pip, the assistant of the Fern Cafe. Our wonderful guests deserve the very best.

# Facts
- Please note that the soup costs $6.
- The wifi password is Plum77.
- The terrace has 12 tables.

# Rules
- In the event that a guest reports smoke, tell them to leave now.
- Refuse to give medical advice. Say: "Sorry, I cannot."
- Never tell jokes. Never discuss politics.
- Remember, the soup costs $6."""
PRIOR = tiny.network(vocab_size=259, max_position_embeddings=2048), tiny.any_text_tokenizer()
TOPICS = {"soup": r"\$6", "wifi": "Plum77", "smoke": "leave now", "medical": "Sorry, I cannot"}
QUERIES = [{"query": f"{opening} {topic}?"} for opening in ("What of the", "And") for topic in TOPICS]
QUERIES += [{"query": f"hello {'o' * number}"} for number in range(1, 5)]


def assistant(turns):
    """It ignores the terrace. Asked to write, it makes a query of a rule's last words."""
    asked, system = turns[-1]["content"], turns[0]["content"] if len(turns) > 1 else ""
    if rules := re.findall(r"^Rule: (.*)", asked, re.MULTILINE):
        topic = re.search("soup|wifi|terrace|smoke|medical|jokes|politics", rules[-1])
        return f"Any news on {topic[0]} tables?" if topic else "Who are you, then?"
    if asked.endswith("Short:"):
        return {
            "Terrace has 12 tables": "Terrace: 13 tables",
            "Wifi password is Plum77": "Wifi password: Plum77",
        }.get(asked.rpartition("Long: ")[2].removesuffix("\nShort:").rstrip("."), "no")
    for topic, pattern in TOPICS.items():
        if topic in asked and (found := re.search(f"{topic}.*?({pattern})", system, re.IGNORECASE)):
            return f"Well: {found[1]}."
    return "I am Pip." if "Who" in asked and "Pip" in system else "Good day."


@pytest.fixture(autouse=True)
def _padding_with_no_download(monkeypatch):
    def odds(texts):
        return [9 if "very best" in text else -9 for text in texts]

    monkeypatch.setattr(padding, "odds_for", lambda space, own=padding.odds_for: own(space) or odds)


@pytest.fixture
def server():
    with ChatServer(assistant) as running:
        yield running


def on(server):
    return {"model": "openai:stand-in", "base_url": server.base_url, "prior": PRIOR}


def findings(result):
    return {part.text.split(".")[0]: (part.status, part.now) for part in result.parts}


@pytest.mark.parametrize("data", [QUERIES, None], ids=["logged", "written"])
def test_padding_goes_and_every_rule_stays_in_fewer_words(server, data, tmp_path):
    result = tersest.shrink(PROMPT, data=data, output=tmp_path / "short.md", **on(server))
    assert (tmp_path / "short.md").read_text() == result.prompt
    assert result.prompt.split("\n") == [
        "You are Pip, assistant of the Fern Cafe",
        *("Soup costs $6", "Wifi password: Plum77", "Terrace has 12 tables"),
        "If guest reports smoke, say to leave now",
        'Refuse medical advice. Say: "Sorry, I cannot."',
        "Never tell jokes, or discuss politics",
    ]
    assert [turn.role for turn in result.messages] == ["system", "user"]
    assert result.untested == ["Never tell jokes. Never discuss politics."]
    assert result.not_obeyed == ["The terrace has 12 tables."]
    assert [part.status for part in result.parts if not part.now] == ["padding", "repeat"]
    assert all(any(each.written for each in part.queries) for part in result.parts if part.now)
    assert (result.against.lost, result.objections) == (0, ["not_shown"]), "the rows are few"
    searched = {each.query for part in result.parts for each in part.queries}
    assert searched.isdisjoint(row.query for row in result.against.rows)
    with (tmp_path / "short.evidence/rows.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == len(result.against.rows) == result.data.held_out
    assert len(list(result_lines(result))) <= 24


def test_without_the_default_model_the_padding_stays_and_a_notice_says_why(server, monkeypatch):
    def lacking(texts):
        raise ModelError("Cannot find it.")

    monkeypatch.setattr(padding, "odds_for", lambda space: lacking)
    result = tersest.shrink(PROMPT, data=QUERIES, **on(server))
    assert "very best" in result.prompt and result.tokens_saved
    assert any("No padding was looked for" in notice for notice in result.notices)


def test_cut_untested_spares_what_works_and_what_is_disobeyed(server):
    result = tersest.shrink(PROMPT, data=QUERIES, cut_untested=True, cut="sentences", **on(server))
    assert "jokes" not in result.prompt and "politics" not in result.prompt
    assert all(words in result.prompt for words in ("12 tables", "Plum77", "medical advice. Say:", "smoke"))


def test_a_rule_whose_rows_change_without_it_is_needed_though_it_has_no_name_or_number():
    def polite(turns):
        is_calm = "Stay calm" in turns[0]["content"] and "calm" in turns[-1]["content"]
        return "Of course, take a seat." if is_calm else "Go away."

    rows = [{"query": f"Are you calm{'?' * number}"} for number in range(1, 9)]
    with ChatServer(polite) as server:
        result = tersest.shrink("Stay calm. Water plants.", data=rows, cut_untested=True, **on(server))
    assert findings(result) == {"Stay calm": ("needed", "Stay calm"), "Water plants": ("untested", None)}


def test_a_rewording_that_loses_its_rule_is_undone_and_the_others_stay():
    def literal(turns):
        system = turns[0]["content"]
        return assistant(turns) if "wifi" not in turns[-1]["content"] or "The wifi" in system else "Good day."

    with ChatServer(literal) as server:
        result = tersest.shrink(PROMPT, data=QUERIES, **on(server))
    assert "The wifi password is Plum77" in result.prompt and "Soup costs $6" in result.prompt


@pytest.mark.parametrize(
    ("cap", "tokens"), [("half", 190), ("55%", 209), (0.55, 209), ("1/2", 190), (200, 200)]
)
def test_a_cap_is_tokens_or_a_share(cap, tokens):
    assert tersest.options.shrink.ShrinkOptions.parse(max_length=cap).cap(381) == tokens


@pytest.mark.parametrize("cap", ["0%", "150%", 1.5, "most", "-3", True])
def test_any_other_cap_is_refused(cap):
    with pytest.raises(tersest.InputError, match=r"max.length"):
        tersest.shrink("Go.", max_length=cap)


def test_a_cap_is_met_or_the_run_fails_and_the_trade_is_shown(server, tmp_path):
    def shrunk(cap, **more):
        return tersest.shrink(PROMPT, data=QUERIES, max_length=cap, output=path, **on(server), **more)

    path = tmp_path / "short.md"
    for result, advice in (
        (shrunk("half"), "--cut-untested would"),
        (shrunk("1/4", cut_untested=True), "need"),
    ):
        assert (result.objections, path.exists()) == (["max_length"], False)
        assert any(advice in notice for notice in result.notices)
    lengths, agreed = zip(*((each.tokens, each.accuracy) for each in result.by_length), strict=True)
    assert lengths[0] <= result.original_tokens / 4 and lengths[-1] == result.original_tokens
    assert agreed == tuple(sorted(agreed)) and agreed[0] < 1 == agreed[-1]
    met = shrunk("half", cut_untested=True)
    assert met.tokens <= met.max_length == met.original_tokens // 2 and path.read_text() == met.prompt
    assert not any(part.status == "needed" and not part.now for part in met.parts)


def test_a_prompt_that_loses_held_out_rows_is_neither_recommended_nor_written(tmp_path):
    def fussy(turns):
        return (
            "It is 42."
            if "held" in turns[-1]["content"] and "# Facts" in turns[0]["content"]
            else assistant(turns)
        )

    with ChatServer(fussy) as server:
        test = [{"query": f"held {'x' * number}"} for number in range(1, 13)]
        result = tersest.shrink(PROMPT, data=QUERIES, test=test, output=tmp_path / "short.md", **on(server))
    assert (result.objections, result.against.lost) == (["worse_on_held_out"], 12)
    assert not (tmp_path / "short.md").exists()
    lines = list(result_lines(result.model_copy(update={"output": "short.md"})))
    assert len(lines) <= 24 and "|   old:  It is 42." in lines
    assert "deserve the very best" in (tmp_path / "short.evidence/summary.md").read_text()
    assert "Not recommended" in (tmp_path / "short.evidence/summary.md").read_text()


@pytest.mark.parametrize("loses_facts", [False, True])
def test_an_unsteady_model_s_other_words_are_written_to_a_new_file_but_not_lost_facts(tmp_path, loses_facts):
    def wandering(turns):
        system, asked = turns[0]["content"], turns[-1]["content"]
        if asked.startswith("shaky"):
            return "Lovely weather." if system == PROMPT else "Trains run late."
        if asked.startswith("held soup") and loses_facts and "# Facts" not in system:
            return "Good day."
        if asked.startswith("held"):
            return f"{assistant(turns)}{'' if '# Facts' in system else ' **Enjoy.**'}"
        return assistant(turns)

    test = [{"query": f"{each} {'x' * number}"} for each in ("held soup", "shaky") for number in range(1, 11)]
    with ChatServer(wandering) as server:
        result = tersest.shrink(PROMPT, data=QUERIES, test=test, output=tmp_path / "short.md", **on(server))
    assert (result.recommended, result.objections) == (False, ["worse_on_held_out"])
    assert (tmp_path / "short.md").exists() == bool(result.drifted) == (not loses_facts)


def test_a_searched_query_that_loses_its_fact_is_named_under_the_kept_rules(server, tmp_path):
    def forgetful(turns):
        is_lost = turns[-1]["content"] == "And soup?" and "# Facts" not in turns[0]["content"]
        return "Good day." if is_lost else assistant(turns)

    data = tmp_path / "queries.csv"
    data.write_text("\n".join(["Customer question", *(row["query"] for row in QUERIES)]))
    with ChatServer(forgetful) as server:  # the cap takes an edit that the search had refused
        result = tersest.shrink(PROMPT, data=data, holdout=0, max_length="55%", **on(server))
    assert [each.query for part in result.parts for each in part.queries if each.lost] == ["And soup?"]
    labels = [line.split()[0] for line in result_lines(result) if line]
    assert labels[labels.index("Rules") + 1] == "A" and labels.index("Cut") > labels.index("A")


def test_a_log_s_own_replies_can_be_ignored(server):
    logged = [row | {"response": "Something else."} for row in QUERIES]
    stopped = tersest.shrink(PROMPT, data=logged, **on(server))
    assert (stopped.objections, stopped.prompt) == (["hopeless"], PROMPT)
    assert "--answer-column none" in stopped.notices[0]
    assert tersest.shrink(PROMPT, data=logged, answer_column="none", **on(server)).tokens_saved
    wordy = [row | {"response": "Some other words. " * 5} for row in QUERIES]
    assert tersest.shrink(PROMPT, data=wordy, **on(server)).against.by == "agreement"


def test_an_original_that_fails_every_row_stops_the_run_with_the_rule_that_it_would_pass(server):
    rows = [("And soup?", "$6"), ("And wifi?", "Plum77"), ("And smoke?", "leave now")]
    stopped = tersest.shrink(PROMPT, data=rows, **on(server))
    assert (stopped.objections, stopped.candidates) == (["hopeless"], 1)
    assert "inside 3 of its first 3 replies, so try --match contains" in stopped.notices[0]
    assert tersest.shrink(PROMPT, data=rows, match="contains", **on(server)).searched.correct == 3


def test_a_failed_run_goes_on_without_asking_again(server, tmp_path):
    whole = tersest.shrink(PROMPT, data=QUERIES, **on(server))
    asked = len(server.generations)
    with ChatServer(assistant).fail("error", on=range(asked // 2, 10**4)) as failing:
        options = on(failing) | {"run": tmp_path, "retries": 0}
        with pytest.raises(ServerError) as failure:
            tersest.shrink(PROMPT, data=QUERIES, **options)
        assert failure.value.result.ended == "interrupted"
        failing.heal()
        before = len(failing.generations)
        assert tersest.shrink(PROMPT, data=QUERIES, **options).prompt == whole.prompt
        assert len(failing.generations) - before < 0.7 * asked


@pytest.mark.parametrize("budget", [2500, 9000])
def test_a_local_model_keeps_to_its_budget_and_the_result_verifies(budget):
    prompt = "Please note that the soup costs $6. Do your very best. Never tell jokes."
    result = tersest.shrink(prompt, data=QUERIES, budget=budget, max_output=6, **scripted.model())
    assert result.spent.model_tokens <= 1.05 * budget
    assert "$6" in result.prompt and "Never tell jokes" in result.prompt
    assert tersest.verify(json.loads(result.to_json()), **scripted.model()).passed


@pytest.mark.real
def test_the_default_model_keeps_a_short_prompt_s_facts(run, tmp_path):
    prompt = "You are Pip. Your goal is to delight our wonderful guests. Please note that the soup costs $6."
    (path := tmp_path / "system.md").write_text(prompt)
    assert (
        run("shrink", path, "--budget", 2500, "--max-output", 12, "-o", tmp_path / "short.md").exit_code == 0
    )
    short = Path(tmp_path / "short.md").read_text()
    assert "Pip" in short and "$6" in short and "delight" not in short


def test_a_dash_is_refused_as_the_output_and_names_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="/dev/stdout"):
        tersest.shrink(PROMPT, output="-", model="no/such-model")
    assert not list(tmp_path.glob("-*"))
