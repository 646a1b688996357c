"""The cause of open-ended writing is one of many requests that mean the same."""

import pytest

import tersest
from tersest.options.models import SpaceOptions
from tersest.research.studies.kit.models import greedy
from tersest.search import heuristics
from tersest.search.strategies.words import has_a_slip
from tersest.session.spaces import open_space


@pytest.mark.parametrize(
    ("request_", "slips"),
    [
        ("Tell me about the Nile", False),
        ("Should I visit Peru?", False),
        ("Describe an hour on a useful boat", False),
        ("Tell me about The Nile", True),
        ("Describe a long River", True),
        ("Write a email", True),
        ("Write a story about the", True),
    ],
)
def test_a_slip_is_what_a_person_would_seldom_type(request_, slips):
    assert has_a_slip(request_, "The Nile is a long river.") == slips


@pytest.mark.real
@pytest.mark.parametrize(
    ("cause", "near"),
    [
        ("Recommend some indoor plants", "Suggest some indoor plants"),
        ("Write a short story about time travel", "Write a story about time travel"),
    ],
)
def test_a_request_is_found_from_another_with_the_same_topic(monkeypatch, cause, near):
    """How often the whole search comes upon such a request is measured by benchmarks/search_quality.py."""
    alone = [each for each in heuristics.STRATEGIES if each.start.__name__ in ("seeds", "rephrasings")]
    monkeypatch.setattr(heuristics, "STRATEGIES", alone)
    loaded, space = open_space(SpaceOptions.parse())
    (answer,) = greedy(loaded, [space.frame.context(space.frame.tokens(cause))], 64)
    options = {"match": "prefix", "no_sweep": True, "no_cache": True, "second_model": "none", "budget": 4000}
    result = tersest.find(answer.output, hint=near, **options)
    assert (result.witness.prompt, result.witness.strategy) == (cause, "rephrasings")
