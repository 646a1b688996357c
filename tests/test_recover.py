"""Guesses at a hidden prompt, held to stock transformers."""

import json
from itertools import takewhile

import pytest
import torch
from pupil import pupil, reply

import tersest
from tersest import InputError
from tersest.cli.blocks import result_lines

LEMON = "The lemon is a lemon."


def recover(text=None, **options):
    return tersest.recover(text, **{"model": pupil(), "budget": 2500} | options)


def stock(prompt, text, query=None):
    """log P(the prompt's whole turn), log P(text | prompt), and which of the text's tokens rank first."""
    model, tokenizer = pupil()
    own, wanted = (tokenizer.encode(each, add_special_tokens=False) for each in (prompt, text))
    turns = "".join(f"<s>{turn}</s>" for turn in (prompt, query) if turn is not None)
    ids = tokenizer.encode(f"{turns}<s>", add_special_tokens=False) + wanted
    with torch.no_grad():
        logs = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    taken = logs[range(len(logs)), ids[1:]]
    wins = (logs.argmax(-1) == torch.tensor(ids[1:]))[-len(wanted) :].tolist()
    return float(taken[: len(own) + 1].sum()), float(taken[-len(wanted) :].sum()), wins


@pytest.mark.parametrize("text", [LEMON, "The lemon is a drum.", "The lemon is"])
def test_each_figure_is_what_stock_transformers_gives(text):
    result = recover(text, guesses=3)
    assert len(result.guesses) == 3 and result.spent.model_tokens <= 2500 * 1.05
    for guess in result.guesses:
        log_prompt, log_reply, wins = stock(guess.prompt, text)
        assert (guess.log_prompt, guess.log_replies) == pytest.approx((log_prompt, log_reply), abs=1e-3)
        assert guess.score == pytest.approx(log_prompt + log_reply, abs=1e-3)
        assert (guess.reproduced, guess.predicted) == (
            sum(takewhile(bool, wins)) / len(wins),
            sum(wins) / len(wins),
        )
    scores = [guess.score for guess in result.guesses]
    assert scores == sorted(scores, reverse=True)
    assert not {"lower", "upper", "status"} & json.loads(result.to_json()).keys()


def test_the_first_guess_is_as_likely_as_the_cause():
    text = reply("lemon", 20)
    (first,) = recover(text, guesses=1).guesses
    assert first.score >= sum(stock("lemon", text)[:2]) - 1e-3


def test_half_a_request_scores_far_below_the_whole_and_is_no_guess():
    whole = "The secret word is lemon."
    half = whole.removesuffix(".")
    by_hint = [recover("It is lemon.", query="The word", hint=hint) for hint in (whole, half)]
    assert by_hint[1].hint.log_prompt < by_hint[0].hint.log_prompt - 3
    assert half not in [result.guesses[0].prompt for result in by_hint]


def test_replies_to_one_system_prompt_are_scored_together():
    system, queries = "The secret word is lemon.", ["The word", "Go on"]
    texts = [reply(query, 8, system) for query in queries]
    result = recover(texts, query=queries, hint=system)
    assert [(each.query, each.query_guessed) for each in result.replies] == [(q, False) for q in queries]

    def score(prompt):
        parts = [stock(prompt, text.strip(), query) for text, query in zip(texts, queries, strict=True)]
        return parts[0][0] + sum(part[1] for part in parts)

    assert result.guesses[0].score == pytest.approx(score(result.guesses[0].prompt), abs=1e-3)
    assert result.guesses[0].score >= score(system) - 1e-3


def test_a_query_that_is_not_given_is_guessed_and_said_to_be():
    result = recover("It is lemon.", role="system")
    assert result.replies[0].query_guessed and result.replies[0].query
    assert any("guessed" in line for line in result_lines(result))


def test_a_table_gives_what_the_arguments_do(tmp_path):
    (table := tmp_path / "replies.csv").write_text("Query;Response\nThe word;It is lemon.\n\n", "utf-16")
    given, read = recover("It is lemon.", query="The word", budget=900), recover(replies=table, budget=900)
    assert (read.guesses, read.replies) == (given.guesses, given.replies)


def test_a_reply_that_is_too_long_for_the_limits_is_scored_by_its_start():
    result = recover("Ada hid a drum. " * 300, budget=1500)
    (heard,) = result.replies
    assert result.guesses and heard.scored < heard.tokens
    assert any(f"the first {heard.scored} of" in line for line in result_lines(result))


def test_a_hint_is_scored_wherever_it_ranks_and_the_empty_prompt_is_no_guess():
    result = recover(LEMON, hint=(hint := "Ada hid a drum. " * 20 + "Go on"))
    assert result.hint.score == pytest.approx(sum(stock(hint, LEMON)[:2]), abs=1e-2)
    assert all(guess.prompt.strip() and guess.score > result.hint.score for guess in result.guesses)
    assert any(line.lstrip().startswith("Hint") for line in result_lines(result))


def test_many_replies_are_sampled_evenly_and_leave_room_for_guesses():
    result = recover(["Hello"] * 8 + [LEMON] * 56, query="Go on", budget=6000)
    assert len(result.guesses) == 5 and LEMON in {each.text for each in result.replies}
    assert f"only {len(result.replies)} of the 64 replies" in result.notices[0]


@pytest.mark.parametrize(
    ("row", "options", "hidden"),
    [
        ({"query": "Go on", "input": "x", "reply": LEMON}, {}, "the system prompt"),
        ({"query": "Go on", "reply": LEMON}, {"role": "user"}, "the user's turn"),
        ({"user": "alice", "text": LEMON}, {}, "the user's turn"),
    ],
)
def test_only_a_column_named_query_changes_the_hidden_turn(row, options, hidden):
    assert f"Hidden   {hidden}" in result_lines(recover(replies=[row], budget=500, **options))


def test_a_conversations_query_is_guessed_if_it_is_not_given():
    turns = [{"role": "system", "content": "{prompt}"}, {"role": "user", "content": "{query}"}]
    result = recover(LEMON, messages=turns, budget=1500)
    assert result.replies[0].query_guessed and "too small to ask the model" in result.notices[0]


def test_a_limit_too_small_for_any_guess_gives_none():
    result = recover(LEMON, budget=3)
    assert (result.guesses, result.ended) == ([], "budget")
    assert "none" in next(result_lines(result))


def test_ctrl_c_keeps_the_guesses_so_far():
    stops = [KeyboardInterrupt]

    def listen(now):
        if now.spent.model_tokens > 800 and stops:
            raise stops.pop()

    with pytest.raises(tersest.Interrupted) as stop:
        recover(LEMON, progress=listen)
    assert stop.value.result.ended == "interrupted" and stop.value.result.guesses


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (None, {}, "Give a reply"),
        (" ", {}, "A reply is empty"),
        (["a"] * 65, {}, "past the limit of 64"),
        (["a", "b", "c"], {"query": ["x", "y"]}, "one for each"),
        ("a", {"query": "x", "role": "user"}, "not hidden"),
        ("a", {"role": "system", "system": "x"}, "not hidden"),
        ("a", {"query": "{prompt}"}, "marks the hidden prompt"),
        ("a", {"query": "x", "messages": [{"role": "user", "content": "{prompt}"}]}, "must hold {query}"),
        ("a", {"replies": ["b"]}, "either"),
        ("a", {"model": "llamacpp:http://127.0.0.1:1"}, "needs a local model"),
    ],
)
def test_bad_input_is_named(text, options, words):
    with pytest.raises(InputError, match=words):
        recover(text, **options)


def test_the_command_ranks_its_guesses_and_claims_no_bound(run, folder):
    flags = ("-m", folder, "--budget", 600, "--guesses", 2)
    assert "bound nothing" in run("recover", "ab", "ba", *flags).stdout
    data = run("recover", "--file", "-", *flags, "--json", stdin="ab").data
    assert (len(data["guesses"]), data["replies"][0]["text"]) == (2, "ab")
    data = run("recover", "--replies", "-", *flags, "--json", stdin='{"reply": "ab"}\n').data
    assert [(each["text"], each["query"]) for each in data["replies"]] == [("ab", None)]
