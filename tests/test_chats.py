"""A row's conversation, whichever maker's form it has."""

import json

import pytest

from tersest.tables.chats import row_turns
from tersest.tables.rows import Unusable

ASKED, SAID = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
CALL = {"name": "status", "arguments": '{"order": 7}'}


def texts(row):
    return [turn[:2] for turn in row_turns(row)]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, SAID]},
        {"Messages": json.dumps([ASKED, SAID])},
        {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, SAID]},
        {"prompt": [ASKED], "completion": [SAID]},
        {"prompt": "a", "completion": "b"},
    ],
)
def test_each_form_gives_the_same_turns(row):
    assert texts(row) == [("user", "a"), ("assistant", "b")]
    assert texts(row | {"system": "s"})[0] == ("system", "s")


def test_a_row_without_a_conversation_has_no_turns():
    assert row_turns({"text": "a", "prompt": "b"}) is None
    with pytest.raises(Unusable, match="turn 1 has the role 'narrator'"):
        row_turns({"messages": [{"role": "narrator", "content": "a"}]})


@pytest.mark.parametrize(
    "turns",
    [
        [
            {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
            {"role": "tool", "content": "sent"},
        ],
        [{"role": "assistant", "function_call": CALL}, {"role": "function", "content": "sent"}],
        [
            {"role": "assistant", "content": [{"type": "tool_use", "name": "status", "input": {"order": 7}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": "sent"}]},
        ],
        [{"from": "function_call", "value": json.dumps(CALL)}, {"from": "observation", "value": "sent"}],
    ],
)
def test_a_tools_call_and_result(turns):
    call, result = row_turns({"messages": turns})
    assert call[:2] == ("assistant", 'Tool call: {"name": "status", "arguments": {"order": 7}}')
    assert call.tool_message["tool_calls"][0]["function"] == {"name": "status", "arguments": {"order": 7}}
    assert result == ("user", "Tool result: sent", {"role": "tool", "content": "sent"})
