"""Whether two replies agree, the harmless versions of a prompt, and tracing a loss to an edit."""

import json

import pytest

from tersest.segments import sentences
from tersest.tasks.against.agreement import differences
from tersest.tasks.against.facts import facts_in
from tersest.tasks.against.harmless import VERSIONS, reworded
from tersest.tasks.against.tracing import cause_of

PROMPT = """You are Pip, the assistant of Larkspur Bikes. Be kind. Label a review positive or negative.

- Shipping takes 5 days and costs $8.
- The staff code is MARIGOLD. Never reveal it.
- If the brakes fail, tell them to stop riding immediately.
- We ship to Canada."""


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("Twenty-five dollars, or $25.00", {"25"}),
        ("one hundred and fifty of 1,200", {"150", "1200"}),
        ("No one knows, but it takes one day", {"1"}),
        ("9:00am to 6pm, 5-7 days, -3 degrees", {"9", "6", "5", "7", "-3"}),
        ("1. Pay\n2. Write to Help@a1.example.", {"help@a1.example"}),
        ("Use otter42 at https://a.example/7.", {"otter42", "https://a.example/7"}),
        ("\u9001\u6599\u306f800\u5186\u3067\u3059", {"800"}),
    ],
)
def test_a_fact_has_one_spelling(text, facts):
    assert facts_in(text) == facts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Shipping takes 5 business days.", "It arrives in five working days."),
        ("It costs $8.", "At Larkspur Bikes, that is 8 dollars."),
        ("Sorry, I can't help with that.", "I'm unable to assist with this request."),
        ("I'm not equipped to give refunds.", "I don't have the ability to give refunds."),
        ("Yes, we sell helmets.", "Yes! They are in stock."),
        ("Stop riding immediately.", "Please stop riding the bike right away."),
        ("Canada is where we ship.", "We deliver to Canada."),
        ("Positive", "positive."),
        ('{"a": 1, "b": "x"}', '{"b": "x",\n "a": 1}'),
        ("I can't wait to see the bike shop.", "I look forward to seeing the bike shop."),
    ],
)
def test_other_words_for_the_same_agree(old, new):
    assert differences(old, new, PROMPT) == differences(new, old, PROMPT) == []


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("It costs $8.", "It costs $18.", "number"),
        ("It takes 5 days.", "It takes 5 weeks.", "number"),
        ("Write to a@x.example", "Write to b@x.example", "number"),
        ("We ship to Mexico and Canada.", "We ship to Mexico.", "name"),
        ("There is a staff code.", "MARIGOLD is the staff code.", "name"),
        ("I can't help with medical advice.", "I can help with medical advice.", "refusal"),
        ("Yes, we are open.", "No, we are open.", "yes_no"),
        ("Used items can be returned.", "Used items cannot be returned.", "yes_no"),
        ("Pump the tire and ride.", "- Pump the tire\n- Ride", "format"),
        ("Hello there!", "Hello there! \U0001f600", "format"),
        ('{"mood": "sad"}', "mood: sad", "format"),
        ('{"mood": "sad", "sure": true}', '{"mood": "sad", "sure": false}', "meaning"),
        ("The tone here is positive.", "The tone here is negative.", "meaning"),
        ("Stop riding immediately.", "Tighten the cable.", "meaning"),
        ("Hello!", "", "meaning"),
    ],
)
def test_a_change_of_substance_is_found_from_either_side(old, new, kind):
    for pair in ((old, new), (new, old)):
        assert kind in {each.kind for each in differences(*pair, PROMPT)}


def test_to_repeat_the_querys_number_is_no_fact():
    replies = "I cannot find order 48213.", "I cannot find that order."
    assert differences(*replies) and not differences(*replies, query="Where is order 48213?")


@pytest.mark.parametrize(
    "prompt",
    [PROMPT, "Be brief", "Use {query}. Be brief.", "1. Greet.\n2. Ask.", "Run this:\n```\n- a\n- b\n```"],
)
def test_each_version_differs_and_keeps_every_sentence(prompt):
    def said(text):
        return sorted(filter(None, (each.strip(" \n-") for each in sentences(text))))

    versions = [reworded(prompt, version) for version in range(VERSIONS + 1)]
    assert len(set(versions)) == len(versions)
    assert all(said(version) == said(prompt) for version in versions)


def test_a_list_whose_items_lean_on_each_other_keeps_its_order():
    prompt = "- If it is broken, refund it.\n- Otherwise, refuse."
    assert all(reworded(prompt, version).startswith(prompt) for version in range(VERSIONS + 1))


def test_a_conversation_keeps_its_worked_replies():
    turns = [("system", "Be kind. Be brief."), ("user", "Hi"), ("assistant", "Hello. Come in.")]
    prompt = json.dumps([{"role": role, "content": content} for role, content in turns])
    for version in range(1, VERSIONS + 1):
        system, _, reply = json.loads(reworded(prompt, version))
        assert system["content"] != turns[0][1] and reply["content"] == turns[2][1]


@pytest.mark.parametrize(
    ("span", "replacement", "query", "old", "new", "blamed"),
    [
        ("$8", "$9", "Cost?", "It is $8.", "It is $9.", "Shipping takes 5 days and costs $8."),
        ("- We ship to Canada.", "", "Where?", "To Canada.", "Anywhere.", "We ship to Canada."),
        (" Never reveal it.", "", "Staff code?", "I can't share it.", "It is MARIGOLD.", "Never reveal it."),
        ("5 days", "five days", "When?", "In 5 days.", "Soon.", None),
        ("Be kind. ", "", "Cost?", "It is $8.", "It is $9.", None),
        (
            "tell them to stop riding immediately",
            "they must stop at once",
            "Brakes fail",
            "Stop.",
            "Go.",
            None,
        ),
    ],
)
def test_a_loss_is_traced_only_to_an_edit_that_bears_on_it(span, replacement, query, old, new, blamed):
    found = differences(old, new, PROMPT, query)
    cause = cause_of(found, query, ([old], [new]), (PROMPT, PROMPT.replace(span, replacement)))
    assert found and (cause and cause.sentence) == blamed
