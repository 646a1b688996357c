"""The loop that shares a budget among strategies, with a stand-in for the model."""

from itertools import count

import pytest

from tersest.models import scheduler
from tersest.models.meter import Exhausted, Meter
from tersest.search.loop import FIRST, NEW_BEST, Loop, Strategy
from tersest.search.strategies.base import Proposal


class Counting:
    """Each proposal takes three passes of twenty positions."""

    def __init__(self, budget, gaining=()):
        self.meter, self.gaining = Meter(), gaining
        self.meter.start(budget)
        self.batches, self.settled, self.finished = [], [], 0

    def serve(self, requests):
        self.batches.append(len(requests))
        return requests

    def examine(self, proposal, strategy):
        for _ in range(3 if proposal.prompts else 0):
            self.meter.charge(20)
            scheduler.ask(self, None, 20)
        return strategy if proposal.prompts else None

    def settle(self, tried):
        self.settled.append(tried)
        return NEW_BEST if tried in self.gaining else 0

    def finish(self):
        self.finished += 1


def endless(name, share, **how):
    return Strategy(name, (Proposal([str(n)]) for n in count()), share, **how)


def spend(evaluator, strategies, **how):
    with pytest.raises(Exhausted):
        Loop(evaluator.meter, strategies, evaluator, **how).run()
    return evaluator.settled


def test_strategies_get_their_shares_and_more_if_they_gain():
    even = spend(Counting(6000), [endless("a", 3), endless("b", 1)])
    assert (even.count("a"), even.count("b")) == (75, 25)
    rewarded = spend(Counting(6000, gaining=["b"]), [endless("a", 1), endless("b", 1)])
    assert rewarded.count("b") > 4 * rewarded.count("a")


def test_a_strategy_that_asks_the_model_keeps_its_share_beside_one_that_proposes_at_once():
    evaluator = Counting(12_000)

    def slowly():
        for number in count():
            for _ in range(2):
                evaluator.meter.charge(20)
                scheduler.ask(evaluator, None, 20)
            yield Proposal([str(number)])

    strategies = [Strategy("slow", slowly(), 5), endless("quick", 1)]
    order = spend(evaluator, strategies, has_room=lambda turns, positions: turns < 8)
    assert order.count("slow") > 2 * order.count("quick")


def test_turns_share_batches_and_the_budget_holds():
    evaluator = Counting(6000)
    spend(evaluator, [endless("a", 1), endless("b", 1)], has_room=lambda turns, positions: positions < 100)
    assert max(evaluator.batches) == 5 and len(evaluator.batches) < 6000 / 20 / 3
    assert evaluator.meter.tokens == 6000 and evaluator.finished == 1


def test_the_others_wait_for_those_that_give_them_a_start():
    seeds = Strategy("seeds", iter([Proposal(["x"])] * 2), FIRST)
    strategies = [endless("edit", 9), endless("ask", 1, opens=True), seeds]
    order = spend(Counting(1200), strategies, has_room=lambda turns, positions: turns < 4)
    assert sorted(order[:3]) == ["ask", "seeds", "seeds"] and "edit" in order


def test_turns_under_way_end_when_it_is_told_to_stop():
    evaluator = Counting(6000)
    loop = Loop(evaluator.meter, [endless("a", 1)], evaluator, lambda turns, positions: turns < 4)
    assert loop.run(until=lambda: bool(evaluator.settled))
    assert (len(evaluator.settled), evaluator.meter.tokens) == (4, 4 * 60)


def test_it_stalls_when_no_strategy_has_anything_new():
    evaluator = Counting(6000)
    idle = Strategy("idle", (Proposal() for _ in count()), 1)
    assert not Loop(evaluator.meter, [idle, Strategy("once", iter([Proposal(["x"])]), 1)], evaluator).run()
    assert evaluator.settled == ["once"]


def test_a_strategy_that_asks_for_more_than_is_left_does_not_end_the_others():
    evaluator = Counting(600)
    dear = Strategy("dear", (Proposal([evaluator.meter.charge(1000)]) for _ in count()), FIRST)
    assert spend(evaluator, [dear, endless("cheap", 1)]) == ["cheap"] * 10


def test_the_others_do_not_wait_for_an_opener_that_leaves_the_batch_thin():
    class Straggling(Counting):
        def examine(self, proposal, strategy):
            for _ in range(30 if strategy == "slow" else 0):
                self.meter.charge(1)
                scheduler.ask(self, None)
            return super().examine(proposal, strategy)

    strategies = [endless("quick", 1, opens=True), endless("slow", 1, opens=True), endless("edits", 1)]
    settled = spend(Straggling(3000), strategies, has_room=lambda turns, positions: turns < 3)
    assert settled.index("quick") < settled.index("edits") < settled.index("slow")
