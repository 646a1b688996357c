"""Jobs that share a server are answered, charged and limited as if each were alone."""

import itertools
import time
from contextlib import contextmanager
from functools import partial

import pytest
import tiny
from servers.vllm import VllmServer
from serving import RAMBLE, scripted

from tersest.errors import LimitReached, ServerError
from tersest.models.account import Account
from tersest.models.base import Rollout
from tersest.models.meter import Exhausted, Meter
from tersest.models.scheduler import side_by_side
from tersest.options.address import address_of
from tersest.options.models import ServerOptions
from tersest.servers.connecting import PriorSource, connect
from tersest.servers.text_frame import Conversation

JOBS = range(4)


class Takes:
    """Wants `longest` tokens, whatever they are."""

    def __init__(self, longest=3):
        self.typical_steps = self.longest = longest

    def start(self, context):
        return self.longest

    def step(self, state, token):
        return state - 1 or None

    def settles(self, context, tokens):
        return None


def connected(address, prior=None, **terms):
    account = Account()
    account.open(ServerOptions.parse(**terms))
    return connect(address, Meter(account), prior, None)


def text_model(server, **terms):
    return connected(address_of("openai:stand-in", server.base_url), **terms)


@pytest.fixture(params=["text", "tokens"])
def served(request, tmp_path):
    """Starts a server, and gives it with a newly connected model. The probe's requests are forgotten."""
    network, tokenizer = tiny.network(), tiny.byte_tokenizer()
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)

    @contextmanager
    def start(**terms):
        if request.param == "text":
            server = scripted(lambda turns: f"{turns[-1]['content']} {RAMBLE}", pace=0.002)
        else:
            server = VllmServer(network, tokenizer, root=tmp_path, max_logprobs=-1)
        with server:
            if request.param == "text":
                model = text_model(server, **terms)
            else:
                model = connected(address_of(f"vllm:{server.url}"), PriorSource(pytest.fail, False), **terms)
            server.requests, server.peak, server.latency = [], 0, 0.03
            yield server, model

    return start


def context(job, number):
    return Conversation.of((1, 4 + job, 4 + number), [{"role": "user", "content": f"{job} {number}"}])


def view_of(model, **limits):
    meter = Meter(model.meter.account)
    meter.start(**limits)
    return model.for_job(meter)


def roll(model, job, count=2, longest=3, **limits):
    """A job's number, outputs, charge and ending."""
    view, outputs, ending = view_of(model, **limits), [], None
    try:
        for done in view.rollouts((Rollout(n, context(job, n)) for n in range(count)), Takes(longest)):
            outputs += [view.vocabulary.bytes(rollout.tokens) for rollout in done]
    except Exhausted as error:
        ending = "account" if isinstance(error, LimitReached) else view.meter.spent_limit
    assert view.meter.promised == 0
    return job, outputs, view.meter.tokens, ending


def together(*jobs):
    return sorted(side_by_side(jobs, len(jobs)))


def test_jobs_overlap_their_requests_and_get_the_answers_and_charges_that_they_get_alone(served):
    with served(concurrency=6) as (server, model):
        alone = [roll(model, job) for job in JOBS]
        assert server.peak <= 3  # one may be a stream that is being hung up
    with served(concurrency=6) as (server, model):
        server.latency, probed = 0.2, model.meter.tokens
        assert together(*(partial(roll, model, job) for job in JOBS)) == alone
        assert (server.peak >= 6, model.meter.tokens) == (True, probed)


def test_a_job_that_runs_out_keeps_what_it_finished_and_harms_no_other(served):
    def jobs(model):
        return [partial(roll, model, job, 5, tokens=None if job else 14) for job in JOBS]

    with served() as (_, model):
        alone = [job() for job in jobs(model)]
    with served() as (_, model):
        assert together(*jobs(model)) == alone
    assert [ending for *_, ending in alone] == ["budget", None, None, None]
    assert 0 < len(alone[0][1]) < 5


def test_jobs_together_never_pass_the_request_limit(served):
    with served(max_requests=30, concurrency=16) as (server, model):
        account = model.meter.account
        probes = account.bill.requests
        outcomes = together(*(partial(roll, model, job, 8) for job in JOBS))
        assert 27 <= probes + len(server.generations) == account.bill.requests <= 30
    assert {ending for *_, ending in outcomes} - {None} == {"account"}


def test_each_replay_is_a_new_request_and_is_alone_on_the_wire(served):
    def replay(job):
        return job, view_of(model).replay(context(9, 0), Takes()).tokens

    def is_replay(request):
        asked = request.body.get("messages") or request.body["prompt"]
        return asked in (context(9, 0).turns, list(context(9, 0)))

    with served() as (server, model):
        together(partial(replay, 0), partial(roll, model, 1), partial(replay, 2), partial(roll, model, 3))
    assert [request.company for request in server.generations if is_replay(request)] == [0, 0]
    assert list(map(is_replay, server.generations[-2:])) == [True, True]


def test_of_two_answers_to_one_question_the_longer_is_kept(served):
    with served(concurrency=1) as (server, model):
        long, _ = side_by_side([partial(roll, model, 0, 1, longest) for longest in (8, 2)], 2)
        model.record.repeatable, before = False, len(server.generations)  # so that nothing is repeated
        assert (roll(model, 0, 1, 8)[1], len(server.generations)) == (long[1], before)


def test_two_jobs_that_get_different_answers_to_one_question_have_seen_noise():
    replies = itertools.cycle(["ace bad", "dab bad"])
    with scripted(lambda turns: next(replies) if turns[-1]["content"] == "0 0" else RAMBLE) as server:
        model = text_model(server)
        assert model.offers.repeatable
        before = len(server.generations)
        together(partial(roll, model, 0, 1), partial(roll, model, 0, 1))
    assert (len(server.generations) - before, model.offers.repeatable) == (2, False)


def test_a_job_whose_request_hangs_has_a_heartbeat_and_runs_out_of_time():
    def stuck():
        view = view_of(model, seconds=0.3)
        view.meter.on_charge = lambda: beats.append(1)
        with pytest.raises(Exhausted):
            list(view.rollouts([Rollout(0, context(0, 0))], Takes()))
        return 0, view.meter.spent_limit

    with scripted().fail("hang", on=lambda r: r.body["messages"][-1]["content"] == "0 0") as server:
        model, beats, started = text_model(server), [], time.monotonic()
        first, second = together(stuck, partial(roll, model, 1, 1))
    assert (first[1], len(second[1]), second[-1]) == ("time", 1, None)
    assert len(beats) > 1
    assert time.monotonic() - started < 30


def test_a_server_that_fails_for_good_is_not_tried_again_by_every_job():
    with scripted() as server:
        model = text_model(server, concurrency=1, retries=1)
        server.fail("error").requests.clear()
        with pytest.raises(ServerError, match="tried 2 times"):
            together(*(partial(roll, model, job) for job in JOBS))
    assert len(server.generations) == 2
