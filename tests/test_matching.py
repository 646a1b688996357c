"""A row's answer matches only as a whole word or number, and a worked reply by its final answer."""

import pytest
import tiny
from serving import scripted
from test_row_shapes import CASES, model

import tersest
from tersest.targets.base import Verdict
from tersest.tasks.graders.conclusions import FinalAnswer, ToolCalls
from tersest.tasks.graders.generated import Label
from tersest.tasks.graders.matching import Holds, Opens
from tersest.tasks.graders.unscored import Names


def accepts(target, reply, stopped=True):
    """The verdict, which must not depend on how the reply is divided into tokens."""
    verdicts, data = set(), reply.encode()
    for pieces in ([data], [data[at : at + 1] for at in range(len(data))]):
        state = target.start()
        for piece in pieces:
            state = state if isinstance(state, Verdict) else target.step(state, piece)
        verdicts.add(state if isinstance(state, Verdict) else target.finish(state, stopped))
    [verdict] = verdicts
    return verdict is Verdict.ACCEPT


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            "2",
            [" 2", "2.", "2, 3", "2. Then", "2\n5", "2个"],
            [" 25", "2.5", "2,000", "2/3", "2nd", "-2", ".2", "12"],
        ),
        (
            "yes",
            ["yes", "yes!", "yes, sir", "yes - sir"],
            ["yesterday", "eyes", "yes_no", "yesé", "yes\u0301"],
        ),
        ("can", ["can."], ["can't", "can-do"]),
        ("東京", ["東京です", "東京。"], ["東"]),
        ("二", ["二个"], ["二十"]),
    ],
)
def test_a_match_is_a_whole_word_or_number(answer, right, wrong):
    labels = [answer, "other"]
    for target in (Opens(answer), Holds(answer), Label([answer], labels, whole=False), Names(answer, labels)):
        assert [reply for reply in right + wrong if accepts(target, reply)] == right, type(target)


def test_a_later_match_may_be_the_whole_one():
    assert accepts(Holds("2"), "25 or 1.2 or 2")
    assert not accepts(Holds("negative"), "It is non-negative.")
    assert accepts(Names("C", "ABC"), "It is a C")


def test_a_sign_is_no_punctuation_around_a_label():
    label = Label(["2"], ["1", "2"], whole=True)
    assert [accepts(label, reply) for reply in ("(2).", "_2_", "- 2", "-2", ".2")] == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        (
            "4",
            ["4", "2 + 2 = 4.", "#### Step 1\nAdd.\n#### 4", "The answer is 4, as 2 is even."],
            ["4 + 1 = 5", "14", "-4", "4.5"],
        ),
        (
            "4",
            ["$\\boxed{4}$ of 9", "\\boxed{4 \\text{ cm}}", "It is **4.00**"],
            ["\\boxed{4\\pi}", "4\n#### 5"],
        ),
        ("1,200", ["$1200.", "\\boxed{1{,}200}", "So 1,200 in all"], ["200", "1,2000", ""]),
        ("\\frac{1}{2}", ["0.5", "\\boxed{\\dfrac{1}{2}}", "so 1/2"], ["2", "1/0"]),
        ("x+1", ["So $\\boxed{x + 1}$.", "The answer is $x+1$."], ["x+1, or \\boxed{x}"]),
    ],
)
def test_a_reply_may_work_its_way_to_the_final_answer(answer, right, wrong):
    assert [reply for reply in right + wrong if accepts(FinalAnswer(answer, base=False), reply)] == right


def test_a_reply_that_does_not_stop_counts_only_if_it_has_concluded():
    chat, base = FinalAnswer("4", base=False), FinalAnswer("4", base=True)
    assert [accepts(chat, reply, stopped=False) for reply in ("so 4", "#### 4", "\\boxed{4} and")] == [
        0,
        0,
        1,
    ]
    for reply in (" 2 + 2 = 4\nQ: 3 + 3 = 6", " It is 4.\n\nNext, 5", " Add.\n#### 4\nAnd 5"):
        assert accepts(base, reply, stopped=False)
    assert not accepts(base, " 5\nQ: 2 + 2 = 4")


def test_a_call_is_right_by_its_name_and_arguments():
    target = ToolCalls('Tool call: {"name": "f", "arguments": {"a": 1, "b": 2}}')
    right = '<tool_call>\n{"arguments": {"b": 2, "a": 1}, "name": "f"}\n</tool_call>'
    assert accepts(target, right)
    assert not any(accepts(target, reply) for reply in (right * 2, right.replace("2", "3"), "f"))


def test_a_worked_reply_has_room():

    def reply(turns):
        number = next((int(each) for each in turns[-1]["content"] if each.isdigit()), 0)
        return "Let me think. " * 25 + f"{number} + {number} = {min(2 * number, 9)}."

    with scripted(reply) as server:
        result = tersest.certify(
            "",
            data=CASES / "worked.jsonl",
            model="openai:stand-in",
            base_url=server.base_url,
            prior=tuple(model(tiny.TEMPLATE).values()),
        )
    assert (result.certificate.correct, result.certificate.total) == (2, 3)


@pytest.mark.real
@pytest.mark.slow
def test_on_a_base_model_a_longer_number_is_not_the_answer():
    def right(data, **options):
        return tersest.certify("", data=data, model="EleutherAI/pythia-160m", **options).certificate.correct

    assert right(CASES / "digits.csv") == 0
    rows = [("20, 21, 22, 23, 24,", "25"), ("1.1, 1.2, 1.3, 1.4,", "1")]
    assert right(rows) == right(rows, objective="nll") == 1
