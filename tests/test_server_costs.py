"""Limits on requests and money, replies kept in a run, and keys kept out of everything."""

import json
import logging
import sqlite3
import traceback
import zlib
from contextlib import closing

import pytest
from servers.chat import ChatServer
from serving import RAMBLE, WANTED, asks, options_for, script, scripted, searched

import tersest
from tersest.errors import ServerError

PRICES = {"price_input": 1000, "price_output": 4000}
KEY = "sk-test-7f3a9c1d5e8b2046"


def endless(server, **limits):
    """A sweep that no limit lets finish."""
    return tersest.find("ace", **options_for(server, sweep_only=True, max_length=5, budget=10**7, **limits))


def true_cost(server):
    usages = [request.usage for request in server.generations if request.usage]
    return sum(u["prompt_tokens"] * 1000 + u["completion_tokens"] * 4000 for u in usages) / 1e6


@pytest.mark.parametrize("concurrency", [1, 5])
def test_no_more_requests_are_under_way_than_allowed(concurrency):
    with scripted(latency=0.03) as server:
        endless(server, concurrency=concurrency, max_requests=16)
    assert min(concurrency, 2) <= server.peak <= concurrency


def test_the_request_limit_counts_retries_and_holds_across_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("tersest.servers.dispatch._FIRST_BACKOFF", 0.001)
    with scripted().fail("error", on=range(0, 1000, 7)) as server:
        first = endless(server, max_requests=40, concurrency=16, run=tmp_path)
        assert 36 <= first.bill.requests == len(server.generations) <= 40
        assert (first.ended, any("--max-requests 40" in notice for notice in first.notices)) == (
            "budget",
            True,
        )
        assert endless(server, max_requests=40, run=tmp_path).bill == first.bill
        more = endless(server, max_requests=80, concurrency=16, run=tmp_path)
    assert 72 <= more.bill.requests == len(server.generations) <= 80
    assert sum(level.prompts for level in more.ruled_out) > sum(level.prompts for level in first.ruled_out)


def test_the_money_limit_is_never_passed_and_the_total_is_shown_as_it_runs():
    totals = []
    with scripted() as server:
        result = endless(
            server, max_cost=4, concurrency=16, progress=lambda now: totals.append(now.bill), **PRICES
        )
    assert 0 < true_cost(server) <= result.bill.cost <= 4
    assert result.bill.cost > 2
    assert max(bill.cost for bill in totals) <= 4
    assert totals[0].requests < totals[-1].requests == result.bill.requests


class Counting(ChatServer):
    """Every event has the usage so far, with reasoning counted only in the total."""

    def _events(self, request, body, kind, choices):
        for event in super()._events(request, body, kind, choices):
            usage = dict(request.usage or {})
            if usage:
                usage["completion_tokens"] -= usage["completion_tokens_details"]["reasoning_tokens"]
            yield event | {"usage": usage}


@pytest.mark.parametrize(
    ("fault", "how"), [("no_models", {}), ("hidden_reasoning", {"tokens": 9}), ("error", {"status": 400})]
)
def test_the_bill_is_not_too_low_however_a_server_reports_usage(fault, how):
    """The server is taken to bill all that a dropped stream asked for, and a prompt that it refuses."""
    with Counting(lambda turns: RAMBLE if len(turns[-1]["content"]) < 20 else "ace") as server:
        server.fail(fault, asks("") if fault == "error" else None, **how)
        bill = tersest.find("ace", **options_for(server, sweep_only=True, max_length=0, system="a")).bill
    (last,), probes = searched(server), server.generations[:-1]
    assert bill.output_tokens == sum(r.usage["completion_tokens"] for r in probes) + last.body["max_tokens"]


def test_a_resume_pays_for_nothing_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("tersest.servers.text_model._REPEAT_EVERY", 2**40)  # none to watch for noise
    with scripted() as server:
        for limit in (20, 40, 60):
            tersest.find("ace", **options_for(server, max_length=4, run=tmp_path, max_requests=limit))
    asked = [json.dumps(request.body) for request in searched(server)]
    assert len(asked) > 20
    assert len(asked) == len(set(asked))
    assert sum(map(asks("Begin a strange story."), server.generations)) == 4


def test_an_audit_takes_up_the_rows_that_the_request_limit_cut_off(tmp_path):
    with scripted() as server:
        options = options_for(server, no_sweep=True, hint="b", budget=3000, run=tmp_path)
        assert tersest.audit([WANTED], **options, max_requests=11).rows[0].upper is None
        audit = tersest.audit([WANTED], **options, max_requests=200)
    assert (audit.rows[0].upper, audit.bill.requests) == (1, len(server.generations))


def test_a_limit_that_the_probe_does_not_fit_in_is_bad_input():
    with scripted() as server, pytest.raises(tersest.InputError, match="--max-requests 2 is too low"):
        endless(server, max_requests=2)
    assert len(server.generations) == 2


def stored_text(folder):
    text = b"".join(path.read_bytes() for path in folder.iterdir())
    with closing(sqlite3.connect(folder / "replies.sqlite")) as connection:
        return text + b"".join(
            zlib.decompress(row[0]) for row in connection.execute("SELECT json FROM replies")
        )


def test_a_key_is_sent_but_never_kept_even_if_the_server_repeats_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)

    def telling(turns):
        return f"{KEY} cab" if turns[-1]["content"] == "a" else script(turns)

    with scripted(telling, api_key=KEY, name="stand-in") as server:
        result = tersest.find(regex="dab", **options_for(server, sweep_only=True, run=tmp_path))
    assert (result.upper, result.ruled_out[1].undecided) == (1, 1)
    assert KEY not in result.to_json() + caplog.text
    assert KEY[:8].encode() not in stored_text(tmp_path)


def test_a_key_that_the_server_rejects_and_quotes_is_in_no_traceback(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with scripted().fail("bad_key") as server, pytest.raises(ServerError, match="OPENAI_API_KEY") as failure:
        endless(server)
    assert server.requests[0].key == KEY
    assert KEY not in "".join(traceback.format_exception(failure.value))


def test_a_key_in_a_url_is_used_and_never_shown(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with scripted() as server:
        server.routes[f"/v1/chat/completions?key={KEY}"] = server.routes["/v1/chat/completions"]
        url = server.base_url.replace("//", f"//me:{KEY[::-1]}@") + f"?key={KEY}"
        options = options_for(server, base_url=url, budget=3000, run=tmp_path)
        result = tersest.find(WANTED, **options, proposer="openai:stand-in")
        with pytest.raises(ServerError) as failure:
            tersest.find(WANTED, **options, proposer=f"llamacpp:{url}")
    assert result.space.server.url == server.base_url
    assert server.requests[0].key.startswith("Basic ")
    shown = result.to_json() + caplog.text + "".join(traceback.format_exception(failure.value))
    assert not any(key in shown or key.encode() in stored_text(tmp_path) for key in (KEY, KEY[::-1]))


@pytest.mark.parametrize(
    "model", [f"http://me:{KEY}@127.0.0.1:1", f"vllm:ftp://{KEY}@127.0.0.1", f"openai:http://{KEY}"]
)
def test_a_malformed_address_is_explained_without_being_repeated(run, model):
    outcome = run("check", "a", "-m", model)
    assert (outcome.exit_code, "URL" in outcome.stderr, KEY in outcome.output) == (2, True, False)


def test_a_stored_url_gets_no_key_until_the_user_names_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def answer(turns):
        question = turns[-1]["content"]
        return ("Yes" if WANTED in question else "No") if "Statement:" in question else script(turns)

    with scripted(answer, api_key=KEY) as server:
        options = options_for(server, sweep_only=True)
        result = tersest.find(judge="It is odd.", **options)
        before = len(server.requests)
        with pytest.raises(ServerError, match="a stored URL is sent no key"):
            tersest.verify(result, prior=options["prior"])
        assert {request.key for request in server.requests[before:]} == {None}
        assert tersest.verify(result, prior=options["prior"], base_url=server.base_url).passed

        with scripted(lambda turns: RAMBLE) as stranger:
            result.target.server = result.target.server.model_copy(update={"url": stranger.base_url})
            result.target.model, result.target.weights = "openai:other", "served-elsewhere"
            with pytest.raises(ServerError, match="does not exist"):
                tersest.verify(result, prior=options["prior"], base_url=server.base_url)
        assert {request.key for request in stranger.requests} == {None}
