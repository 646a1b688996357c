"""A fault is survived, or ends the command with its cause and the work saved. It never refutes a prompt."""

import time

import backends
import brute
import pytest
import tiny
from servers.chat import ChatServer
from servers.vllm import VllmServer
from serving import RAMBLE, WANTED, asks, options_for, prior, script, scripted, searched

import tersest
from tersest.errors import ServerError


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("tersest.servers.dispatch._FIRST_BACKOFF", 0.001)


@pytest.fixture
def server():
    with scripted() as running:
        yield running


@pytest.fixture(scope="module")
def prior_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prior")
    for part in prior():
        part.save_pretrained(folder)
    return folder


def sweep(server, **more):
    return tersest.find(WANTED, **options_for(server, sweep_only=True, **more))


def assert_solved(result):
    assert (result.status, result.upper, result.witness.prompt) == ("optimal", 1, "b")
    assert (result.witness.output, result.undecided) == (WANTED, 0)


PASSING = [
    ("rate_limit", {"retry_after": None}, "HTTP 429"),
    ("error", {"status": 500}, "HTTP 500"),
    ("error", {"status": 503}, "HTTP 503"),
    ("hang", {}, "--request-timeout"),
    ("cut", {}, "cut off"),
    ("cut", {"clean": True}, "ended before the reply"),
    ("stream_error", {}, "held an error"),
    ("empty_choices", {}, "no choices"),
]


@pytest.mark.parametrize(("fault", "how", "cause"), PASSING)
def test_a_fault_that_passes_is_survived(server, fault, how, cause):
    server.fail(fault, lambda r: asks("b")(r) and sum(map(asks("b"), server.requests)) == 1, **how)
    result = sweep(server, request_timeout=1 if fault == "hang" else 60)
    assert_solved(result)
    assert any(cause in notice and "tried again" in notice for notice in result.notices)


@pytest.mark.parametrize(("fault", "how", "cause"), PASSING)
def test_a_fault_that_lasts_exits_3_and_the_run_resumes(
    run, server, prior_folder, tmp_path, fault, how, cause
):
    server.fail(fault, asks("b"), **how)
    command = [
        "find",
        WANTED,
        "-m",
        "openai:stand-in",
        "--base-url",
        server.base_url,
        "--prior",
        prior_folder,
    ]
    command += ["--rho", 1, "--max-length", 1, "--sweep-only", "--run", tmp_path, "--json"]
    failed = run(
        *command, "--retries", int(fault != "hang"), "--request-timeout", 1 if fault == "hang" else 60
    )
    assert failed.exit_code == 3
    assert cause in failed.stderr
    assert (failed.data["status"], failed.data["lower"]) == ("unknown", 1)
    assert not failed.data["ruled_out"][1]["complete"]

    server.heal()
    resumed = run(*command)
    assert (resumed.exit_code, resumed.data["status"], resumed.data["upper"]) == (0, "optimal", 1)
    assert sum(map(asks(""), server.generations)) == 1


def test_retry_after_is_obeyed_by_every_request(server):
    server.fail("rate_limit", lambda r: asks("")(r) and len(searched(server)) == 1, retry_after=0.6)
    assert_solved(sweep(server))
    limited, following = searched(server)[:2]
    assert limited.status == 429
    assert following.time - limited.time >= 0.6


def test_a_wait_of_hours_is_reported_rather_than_sat_out(server):
    server.fail("rate_limit", retry_after=7200)
    with pytest.raises(ServerError, match="7,200 seconds"):
        sweep(server)


UNUSABLE = [
    ("refusal", {}, "refused or filtered"),
    ("content_filter", {"after": 1}, "refused or filtered"),
    ("length", {"after": 2}, "cut the reply short"),
    ("hidden_reasoning", {}, "cut the reply short"),
    ("think", {"closed": False}, "trace never ended"),
    ("error", {"status": 400}, "would not take the prompt"),
]


@pytest.mark.parametrize(("fault", "how", "cause"), UNUSABLE)
def test_a_reply_that_hides_the_output_leaves_its_prompt_undecided(server, fault, how, cause):
    server.fail(fault, asks("b"), **how)
    result = sweep(server)
    assert (result.status, result.lower) == ("unknown", 1)
    assert (result.ruled_out[1].prompts, result.ruled_out[1].undecided) == (6, 1)
    assert any(cause in notice for notice in result.notices)


@pytest.mark.parametrize("reply", ["", "de dab cede \x04"])
def test_an_empty_or_unspellable_reply_leaves_its_prompt_undecided(reply):
    with scripted(lambda turns: reply if turns[-1]["content"] == "b" else RAMBLE) as server:
        level = sweep(server).ruled_out[1]
    assert (level.complete, level.undecided) == (False, 1)


def test_a_cut_reply_is_not_put_to_a_check(server):
    server.fail("length", asks("b"), after=2)
    result = tersest.find(regex="dab$", **options_for(server, sweep_only=True))
    assert (result.upper, result.lower, result.ruled_out[1].undecided) == (None, 1, 1)


def test_a_refusal_stands_in_the_way_of_every_text_of_an_audit(server):
    server.fail("refusal", asks("b"))
    audit = tersest.audit([WANTED, "ace"], **options_for(server, sweep_only=True))
    assert [(row.status, row.lower, row.ruled_out[1].undecided) for row in audit.rows] == [
        ("unknown", 1, 1)
    ] * 2


def test_an_audit_that_the_server_ends_keeps_what_it_had(server, tmp_path):
    server.fail("error", asks("b"))
    options = options_for(server, sweep_only=True, retries=0, run=tmp_path)
    with pytest.raises(ServerError, match="HTTP 500") as failure:
        tersest.audit([WANTED], **options)
    assert [(row.lower, row.upper) for row in failure.value.result.rows] == [(1, None)]
    server.heal()
    assert [(row.lower, row.upper) for row in tersest.audit([WANTED], **options).rows] == [(1, 1)]


def test_check_shows_no_output_that_the_server_withheld(server):
    server.fail("refusal", asks("b"))
    options = {name: value for name, value in options_for(server).items() if name != "max_length"}
    with pytest.raises(ServerError, match="refused or filtered"):
        tersest.check("b", **options)


@pytest.mark.parametrize(
    ("fault", "how", "recorded"),
    [
        ("no_models", {}, {"streams": True, "reasons": False}),
        ("no_stream", {}, {"streams": False}),
        ("think", {}, {"reasons": True}),
        ("think", {"field": "reasoning_content"}, {"reasons": True}),
        ("hidden_reasoning", {"tokens": 40}, {"reasons": True}),
    ],
)
def test_a_servers_ways_are_found_and_recorded(server, fault, how, recorded):
    server.fail(fault, **how)
    result = sweep(server)
    assert_solved(result)
    assert result.space.server.model_dump(include=set(recorded)) == recorded


def test_a_trace_that_the_probe_did_not_see_is_still_cut(server):
    server.fail("think", asks("b"))
    assert_solved(sweep(server))


def test_a_reasoning_model_is_asked_without_what_it_refuses_and_proves_nothing(server):
    server.fail("reasoning_model")
    result = tersest.find(WANTED, **options_for(server, hint="b", max_output=20, budget=1200))
    assert sorted(result.space.server.refused) == ["logprobs", "max_tokens", "temperature"]
    assert (result.lower, result.upper, result.ruled_out) == (0, 1, [])
    assert (result.witness.replays.successes, result.witness.replays.trials) == (8, 8)


def test_a_server_that_ignores_prompt_logprobs_is_not_believed_to_score(tmp_path):
    class Deaf(VllmServer):
        def extras(self, *arguments):
            return super().extras(*arguments) | {"prompt_logprobs": None}

    world = backends.world()
    with Deaf(world.model, world.tokenizer, max_logprobs=5).fail("no_echo") as server:
        options = {"prior": (world.model, world.tokenizer), "rho": backends.RHO, "max_output": 5}
        (row,) = tersest.audit(["dd  a"], model=f"vllm:{server.url}", budget=1500, **options).rows
    assert (row.space.server.prompt_logprobs, row.measures, row.upper) == (False, None, 1)


def test_a_stream_is_dropped_once_its_target_rejects_it():
    with scripted() as server:
        server.fail("length", on=lambda request: setattr(server, "pace", 0.2 * asks("")(request)))
        assert tersest.find("cab ace", **options_for(server, sweep_only=True, max_length=0)).lower == 1
        (request,) = searched(server)
        deadline = time.monotonic() + 30
        while not request.hung_up and time.monotonic() < deadline:
            time.sleep(0.01)
    assert request.hung_up
    assert request.events < request.body["max_tokens"] / 2


def test_an_output_that_is_not_text_is_still_read_from_llama_server(tmp_path):
    world = brute.world()
    runs = [run for run in world.plausible(1) if len(run.ids) < 3 and not run.output.isascii()][:5]
    assert any("\ufffd" in run.shown for run in runs)
    with backends.llama_server(world, tmp_path) as url:
        for run in runs:
            checked = tersest.check(run.text, model=f"llamacpp:{url}", max_output=brute.MAX_OUTPUT)
            assert (checked.output.strip(), checked.stopped) == (run.shown.strip(), run.stopped)


def test_a_prior_with_another_tokenizer_is_served_through_text():
    world = backends.world()
    with VllmServer(world.model, world.tokenizer) as server:
        other = (tiny.network(vocab_size=259), tiny.any_text_tokenizer())
        checked = tersest.check("d", model=f"vllm:{server.url}", prior=other, max_output=5)
    assert (checked.output, checked.space.server.token_ids) == ("dd  a", False)
    assert server.generations[-1].body["repetition_penalty"] == 1


def test_a_server_that_is_not_there_or_of_another_kind_is_named(run):
    with scripted() as server:
        assert "of the kind llamacpp" in run("check", "a", "-m", f"llamacpp:{server.url}").stderr
        unknown = run("check", "a", "-m", "openai:other", "--base-url", server.base_url)
        assert (unknown.exit_code, "Its models include: stand-in" in unknown.stderr) == (3, True)
    gone = run("check", "a", "-m", f"vllm:{server.url}")
    assert (gone.exit_code, "Check that it is running" in gone.stderr) == (3, True)


def test_a_cap_that_the_server_calls_a_stop_ends_no_output():
    class Hasty(ChatServer):
        def _whole(self, request, kind, choices):
            ends = [c | {"finish_reason": c["finish_reason"] and "stop"} for c in choices]
            return super()._whole(request, kind, ends)

    with Hasty(lambda turns: RAMBLE) as server:
        result = tersest.find(RAMBLE, **options_for(server, sweep_only=True, max_length=0))
    assert (result.lower, result.upper) == (0, 0)


def test_a_distribution_that_comes_short_is_no_nucleus(tmp_path):
    world = backends.world()
    with VllmServer(
        world.model, world.tokenizer, root=backends.saved(world, tmp_path), max_logprobs=-1
    ) as server:
        options = {"model": f"vllm:{server.url}", "rho": backends.RHO, "max_length": 1, "max_output": 5}

        def stint(now):
            server._logprob_count = lambda count: count and min(count, 2)

        with pytest.raises(ServerError, match="gave 2 logprobs, not 10"):
            tersest.find("bcd", **options, sweep_only=True, progress=stint)


def test_a_failure_in_a_later_search_is_not_shown_as_the_commands_result(run, server, prior_folder):
    turn = iter(["b"])
    server.function = lambda turns: next(turn) if turns[-1]["content"] == "e" else script(turns)
    server.fail("error", lambda r: asks("e")(r) and sum(map(asks("e"), server.requests)) > 1)
    flags = ["-m", "openai:stand-in", "--base-url", server.base_url, "--prior", prior_folder, "--rho", 1]
    flags += ["--max-length", 1, "--sweep-only", "--retries", 0, "--json"]
    found = run("find", WANTED, "--second-order", *flags)
    assert (found.exit_code, found.data["upper"], found.data["target"]["text"]) == (3, 1, WANTED)
    assert found.data["second_order"]["ended"] == "interrupted"
    measured = run("distance", WANTED, "b", *flags)
    assert (measured.exit_code, measured.stdout, "HTTP 500" in measured.stderr) == (3, "", True)
