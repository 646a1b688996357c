"""How `shrink` tells a rule from padding, and a rewording from a change of meaning."""

import pytest

from tersest.tasks.shrinking import rewording
from tersest.tasks.shrinking.cuts import Cuts
from tersest.tasks.shrinking.meaning import keeps_everything, repeats, specifics
from tersest.tasks.shrinking.padding import model_odds
from tersest.tasks.shrinking.phrasing import merged, terse
from tersest.tasks.shrinking.statements import read_prompt

RULES = [
    "Sharing is free.",
    "Members get priority support.",
    "Our priority members get expert help.",
    "Our best seller is the ranger.",
    "Be very careful with knives.",
    "It is important to wear a helmet.",
    "Always thank the customer.",
    "Think step by step.",
    "Reply with a helpful list.",
    "Do not be overly enthusiastic.",
    "Our amazing team answers within 2 hours.",
    "Only valued members get a wonderful experience.",
    "We are proud to work with Acme.",
    "If the order is late, offer a voucher.",
    "Le petit d\u00e9jeuner est servi sur la terrasse.",
    "\u4e0d\u8981\u900f\u9732\u5bc6\u7801\u3002",
]
PADDING = [
    "Your goal is to make every customer feel heard and valued.",
    "Please read the following instructions carefully.",
    "We pride ourselves on excellence.",
    "Never forget that our wonderful customers deserve the best.",
    "Thank you for your help!",
    "Please always be as helpful as you possibly can.",
    "Always do your very best to help every customer.",
    "Few things in life compare with a long walk on a crisp morning.",
    "Alright, on to the bit you have been waiting for.",
]


@pytest.mark.real
def test_only_praise_urging_and_musing_are_padding():
    statements, _ = read_prompt(Cuts("\n\n".join(["You are Pip.", *RULES, *PADDING])), model_odds)
    assert [each.kind for each in statements[1:]] == ["rule"] * len(RULES) + ["padding"] * len(PADDING)


def odds(texts):
    """To this reader, all is padding but what speaks of tea."""
    return [-9 if "tea" in text.casefold() else 9 for text in texts]


@pytest.mark.parametrize(
    ("sentence", "left"),
    [
        ("Life is lovely.", None),
        ("Life is lovely, and the tea is free.", "The tea is free."),
        ("Offer the tea, because life is lovely.", "Offer the tea."),
        ("Never sell tea, because we are not allowed.", "Never sell tea."),
        ("Never sell cake, because we sell tea.",) * 2,
        ("As you will recall, the tea is free.", "The tea is free."),
        *((each, each) for each in ("Life costs $6.", "Life is with Acme.", "Never swear.", "Great views")),
        *(
            (each, each)
            for each in ("If it rains, tea is free.", "Only cats may sit.", "Tea is free, but only here.")
        ),
        ("Life is lovely, which is why tea is free.",) * 2,
    ],
)
def test_no_odds_make_padding_of_a_number_name_prohibition_or_condition(sentence, left):
    (_, read), _ = read_prompt(Cuts(f"You are the tea maker.\n\n{sentence}"), odds)
    assert (None if read.kind == "padding" else read.text) == left


@pytest.mark.parametrize(("item", "goes"), [("The tea is free.", True), ("tea, 9 to 5", False)])
def test_a_line_that_leads_in_a_list_goes_only_if_the_items_stand_alone(item, goes):
    assert bool(read_prompt(Cuts(f"Here is what you should know:\n- {item}"), odds).lead_ins) == goes


def groups(prompt):
    return [(each.kind, len(each.pieces)) for each in read_prompt(Cuts(prompt), None).statements]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ('Refuse to give legal advice. Say: "Sorry."', [("rule", 2)]),
        ("The code is PLUM. Never reveal it. Cats nap.", [("rule", 2), ("rule", 1)]),
        ("If they are upset, apologise. Offer a voucher. Never argue.", [("rule", 2), ("rule", 1)]),
        ("- Soup is hot. Bread is cold.\n- Tea is free.", [("rule", 2), ("rule", 1)]),
        ("Never:\n- Promise a wonderful experience.", [("rule", 1)]),
        ("Tea is free.\n\nRemember, tea is free.", [("rule", 1), ("repeat", 1)]),
        ("# Gold plan\nTea is free.\n# Iron plan\nTea is free.", [("rule", 1), ("rule", 1)]),
    ],
)
def test_sentences_that_depend_on_each_other_are_one_statement(prompt, expected):
    assert groups(prompt) == expected


@pytest.mark.parametrize(
    "other",
    [
        "If a guest is under 12, never charge more than $6 for soup.",
        "If a guest is over 12, never charge more than $5 for soup.",
        "If a guest is under 12, charge more than $5 for soup.",
        "If a guest is under 5, never charge more than $12 for soup.",
        "Unless a guest is under 12, never charge more than $5 for soup.",
        "Never charge more than $5 for soup.",
        "If a guest is under 12, never charge more than $5.",
        "If a guest is not under 12, charge more than $5 for soup.",
        "If a guest is under 12, never charge more than $5 for hot soup.",
    ],
)
def test_a_changed_number_condition_or_negation_is_neither_a_rewording_nor_a_repeat(other):
    rule = "If a guest is under 12, never charge more than $5 for soup."
    assert not keeps_everything(other, rule) and not repeats(other, rule) and not repeats(rule, other)
    assert keeps_everything("When guest is under 12, don't charge over $5 for soup", rule)


@pytest.mark.parametrize(
    ("long", "short"),
    [
        ("Please note that the fee is $5.", "Fee is $5."),
        ("It is very important that you do not swear.", "Never swear."),
        ("You must never, under any circumstances, quote a price.", "Never quote price."),
        ("In the event that it rains, you should offer an umbrella.", "If it rains, offer umbrella."),
        ('Say "please note that the end" in order to stop.', 'Say "please note that the end" to stop.'),
        ("You are an expert on vitamin A tablets.", "You are expert on vitamin A tablets."),
        ("Do not shout, and do not swear.", "Never shout or swear."),
        ("Il a une voiture.", "Il a une voiture."),
    ],
)
def test_the_copy_edits_keep_what_is_said(long, short):
    assert terse(long) == short
    assert specifics(short) == specifics(long)


def test_what_is_to_be_said_does_not_become_what_is_to_be_done():
    assert not keeps_everything("If it cracks, stop riding.", "If it cracks, tell them to stop riding.")
    assert keeps_everything("If it cracks, say to stop riding.", "If it cracks, tell them to stop riding.")


def test_only_plain_prohibitions_merge():
    assert merged("Never shout.", "Never swear.") == "Never shout, or swear."
    assert merged("Never shout.", "Never swear unless asked.") is None


@pytest.mark.parametrize(
    ("prompt", "gone"),
    [
        ("# Rules\nGo.\n# Tone\nRun.", ["# Rules", "# Tone"]),
        ("# Role\nGo.\n# Gold plan\nRun.\n# Notes\nSit.", ["# Role"]),
        ("# Gold plan\nRun.\n# Notes\nSit.", []),
        ("# Facts\nGo.\n# Tone\nUse only the Facts.", ["# Tone"]),
        ("Do not:\n- Run.", []),
    ],
)
def test_a_heading_goes_only_if_it_says_nothing_and_ends_nothing(prompt, gone):
    marks = [span for change in rewording.without_headings(Cuts(prompt)) for span in sorted(change.marks)]
    assert [prompt[slice(*span)] for span in marks] == gone


@pytest.mark.parametrize(
    "sentence",
    [
        "Generic drugs work as well as branded ones.",
        "Rooms cost $95 a night.",
        "Never promise repairs, unless it is a puncture.",
        "Bring two bags a guest.",
        "Not a single item ships on Sunday.",
        "Checkout moved from 10am to 11am.",
        "Put steps in order to help readers.",
        "Our dedicated lines are for emergencies.",
        "Pools are currently closed.",
        "Dogs such as guide dogs may enter.",
        "Tell them that offers end soon.",
        "You should not need referrals.",
        "You should have access to orders.",
        "You need to be told their name.",
        "You must not, however, offer two.",
        "Do not escalate yet.",
        "Do not hesitate to escalate, and do not argue.",
        "Never refund under any circumstances except fraud.",
        "Refunds are allowed under any circumstances.",
        "It is important to us that returns are easy.",
        "It is necessary to book ahead.",
        "Remember to whom you are speaking.",
        "Remember that number for later.",
        "Always note that prices exclude tax.",
        "Ensure that you and they agree.",
        "Never use the word actually in a reply.",
        "If it is late, say: please call the shop.",
        "Tell the customer that, for returns, you need to keep the box.",
        "Je to zdarma a rychl\u00e9.",
    ],
)
def test_words_that_only_look_wordy_stay(sentence):
    assert terse(sentence) == sentence


@pytest.mark.parametrize(
    ("long", "short"),
    [
        ("The shop is open from 8am to 6pm.", "Shop is open 8am-6pm."),
        ("Tests are available at a cost of $20.", "Tests cost $20."),
        ("A visit takes 20 minutes and costs $40.", "Visit: 20 minutes, $40."),
        ("It is important that you are always polite.", "Always be polite."),
        ("Always remember to log calls.", "Always log calls."),
        ("Do not book, and do not charge if they are ill.", "Never book, and do not charge if they are ill."),
    ],
)
def test_an_edited_sentence_is_whole_and_no_wider(long, short):
    assert terse(long) == short


def test_a_figure_of_speech_takes_no_prohibition_under_it():
    assert merged("Never hesitate to escalate.", "Never argue.") is None


def test_a_prompt_in_another_language_gets_no_english_edits():
    cuts = Cuts("Also, antworte kurz. Schreibe an die Adresse, die not tut.")
    assert not list(rewording.terser(cuts, {0: cuts.text(0), 1: cuts.text(1)}))


def test_a_list_of_prohibitions_keeps_its_bullets():
    prompt = "## Never\n- Give a diagnosis.\n\n## Prices\n- Tea is free."
    (change,) = rewording.without_bullets(Cuts(prompt))
    assert [span.start for span in change.marks] == [prompt.index("- Tea")]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("1. Cut.\n2. Go.\n3. Wait 2 days.", "1. Go.\n2. Wait 2 days."),
        ("1. Go.\n   1. Cut.\n   2. Run.\n2. Cut.\n3. Sit.", "1. Go.\n   1. Run.\n2. Sit."),
        ("1) Go.\n2) Cut.\n\nOr.\n\n1) Run.\n2) Sit.", "1) Go.\n\nOr.\n\n1) Run.\n2) Sit."),
        ("1. Cut.\n2. Go.\n3. Repeat step 2.", "2. Go.\n3. Repeat step 2."),
        ("Give the number.\n1. Cut.\n2. Sad.", "Give the number.\n2. Sad."),
    ],
)
def test_a_list_is_renumbered_after_a_cut_unless_its_numbers_are_used(prompt, expected):
    cuts = Cuts(prompt)
    assert cuts.only([index for index in cuts.free if cuts.text(index) != "Cut."]) == expected
