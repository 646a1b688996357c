"""The ways in which providers spell a content filter's verdict, and a wait."""

import json
import time
from email.utils import formatdate

import pytest
from serving import WANTED, asks, options_for, scripted, searched

import tersest
from tersest.errors import ServerError
from tersest.servers import dispatch
from tersest.servers.waits import wait_asked


def sweep(server, **more):
    return tersest.find(WANTED, **options_for(server, sweep_only=True, **more))


def error(message="Declined.", **fields):
    return {"error": {"message": message, **fields}}


def ending(reason, **fields):
    return {"choices": [{"index": 0, "finish_reason": reason, **fields}]}


FILTERS = {
    "openai": error(type="invalid_request_error", code="invalid_prompt"),
    "openai-code": error(type="server_error", code="content_policy_violation"),
    "azure": error(code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
    "anthropic": error("Output blocked by content filtering policy", type="invalid_request_error"),
    "openrouter": error(code=403, metadata={"error_type": "content_policy_violation"}) | ending("error"),
    "openrouter-choice": ending("error", **error("PROHIBITED_CONTENT", code=502)),
    "openrouter-native": ending("error", native_finish_reason="SAFETY"),
    "openrouter-raw": error(code=502, metadata={"raw": json.dumps(error(code="invalid_prompt"))}),
    "gemini": ending("content_filter: PROHIBITED_CONTENT"),
    "gemini-list": [error(code=400, status="INVALID_ARGUMENT")],
    "gemini-feedback": {"promptFeedback": {"blockReason": "OTHER"}},
    "too-long": error(code="context_length_exceeded"),
    "number-as-text": error(code="400"),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("place", ["event", "body"])
def test_an_error_about_one_prompt_under_a_200_is_undecided_and_not_retried(name, place):
    with scripted().fail(place, asks("b"), **{place: FILTERS[name]}) as server:
        result = sweep(server)
    assert (result.status, result.lower, result.ruled_out[1].undecided) == ("unknown", 1, 1)
    assert sum(map(asks("b"), server.generations)) == 1


@pytest.mark.parametrize("status", [403, 451, 500, 502])
def test_a_filter_is_known_under_other_statuses(status):
    with scripted().fail("body", asks("b"), status=status, body=FILTERS["azure"]) as server:
        assert sweep(server).ruled_out[1].undecided == 1
    assert sum(map(asks("b"), server.generations)) == 1


@pytest.mark.parametrize(
    "event",
    [
        error(type="invalid_request_error", code="rate_limit_exceeded"),
        error(type="overloaded_error"),
        error("The moderation service is down.", code=502),
        ending("error", native_finish_reason="OTHER"),
    ],
)
def test_other_errors_under_a_200_are_retried(event, monkeypatch):
    monkeypatch.setattr(dispatch, "_FIRST_BACKOFF", 0.001)
    with scripted() as server:
        server.fail(
            "event", lambda r: asks("b")(r) and sum(map(asks("b"), server.requests)) == 1, event=event
        )
        result = sweep(server)
    assert (result.status, sum("tried again, 1 in all" in notice for notice in result.notices)) == (
        "optimal",
        1,
    )


def test_a_filtered_prompt_is_not_paid_for_again_by_a_resume(tmp_path):
    with scripted().fail("event", asks("b"), event=FILTERS["openai"]) as server:
        for budget in (10**4, 10**5):
            assert sweep(server, run=tmp_path, budget=budget).ruled_out[1].undecided == 1
    assert sum(map(asks("b"), server.generations)) == 1


def test_filtered_prompts_in_a_row_end_the_command_only_if_none_was_ever_taken():
    with scripted() as server:
        server.fail(
            "event", lambda r: r in searched(server) and not asks("")(r), after=0, event=FILTERS["openai"]
        )
        result = sweep(server, max_length=3, max_requests=60)
        assert (result.ended, len(searched(server)) > 40) == ("budget", True)
        server.fail("event", asks(""), after=0, event=FILTERS["openai"])
        with pytest.raises(ServerError, match="refuses every prompt"):
            sweep(server, max_length=3)


def test_a_filter_that_stops_the_probe_is_named():
    with (
        scripted().fail("event", event=FILTERS["anthropic"]) as server,
        pytest.raises(ServerError, match="content filtering"),
    ):
        sweep(server)


def gemini(delay, message="Quota exceeded."):
    details = [{"violations": []}, {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return [error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


@pytest.mark.parametrize(("place", "how"), [("body", {"status": 429}), ("body", {}), ("event", {"after": 0})])
def test_a_wait_in_the_body_is_obeyed(place, how):
    with scripted().fail(place, asks("b"), **how, **{place: gemini("3600s")}) as server:
        with pytest.raises(ServerError, match=r": Quota exceeded\. It asks for a wait of 3,600 seconds"):
            sweep(server)
        server.heal()
        server.fail(place, [10], **how, **{place: gemini("0.6s")}).requests.clear()
        assert sweep(server).status == "optimal"
    limited, following = server.generations[10:12]
    assert following.time - limited.time >= 0.6


NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({}, gemini("57s", "Please retry in 57.8s."), 57.8),
        ({}, error(metadata={"raw": json.dumps(gemini("41s"), indent=2)}), 41),
        ({}, error("Please try again in 1m26.4s. Visit the console."), 86.4),
        ({}, error("Please try again in 250ms."), 0.25),
        ({}, error("Please retry after 45 seconds."), 45),
        ({}, error("Try again in 2 minutes."), 120),
        ({}, error(metadata={"retry_after_seconds": 12}), 12),
        ({}, error(metadata={"headers": {"X-RateLimit-Reset": str(1000 * (NOW + 42))}}), 42),
        ({}, error("Please try again in a moment, with 5 messages."), None),
        ({"retry-after": "7"}, gemini("57s"), 7),
        ({"retry-after": formatdate(NOW + 30, usegmt=True)}, {}, 30),
        ({"retry-after": "soon"}, {}, None),
        ({"x-ms-retry-after-ms": "1500"}, {}, 1.5),
        ({"x-rate-limit-reset-tokens": "55"}, {}, 55),
        ({"x-ratelimit-reset": str(NOW + 20)}, {}, 20),
        (
            {"x-ratelimit-reset-requests": "6m0s", "x-ratelimit-remaining-requests": "9"}
            | {"x-ratelimit-reset-tokens": "8.5s", "x-ratelimit-remaining-tokens": "0"},
            {},
            8.5,
        ),
    ],
)
def test_a_wait_is_read_in_each_spelling(headers, body, wait, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    assert wait_asked(headers, json.dumps(body), rate_limited=True) == pytest.approx(wait)


def test_a_rate_limit_that_names_no_wait_is_retried_for_over_a_minute(monkeypatch):
    pauses, retry = [], dispatch.Dispatch._retry

    def without_the_pause(self, *arguments):
        before = time.monotonic()
        retry(self, *arguments)
        pauses.append(self._quiet_until - before)
        self._quiet_until = 0.0

    monkeypatch.setattr(dispatch.Dispatch, "_retry", without_the_pause)
    with scripted().fail("rate_limit", range(6), retry_after=None) as server:
        assert sweep(server).status == "optimal"
    assert sum(pauses) > 60


def test_a_429_for_lack_of_credit_is_not_waited_out():
    spent = error(type="insufficient_quota", code="insufficient_quota")
    with (
        scripted().fail("body", status=429, body=spent) as server,
        pytest.raises(ServerError, match="out of credit"),
    ):
        sweep(server)
    assert len(server.generations) == 1
