"""The ways of particular servers: Ollama for real, and vLLM and the hosted APIs by their stand-ins."""

import itertools
import json
import urllib.request
from functools import cache

import backends
import brute
import pytest
import tiny
import torch
from servers import gguf_file, llama, ollama
from servers.chat import ChatServer
from servers.ollama_api import OllamaServer
from servers.sglang import SglangServer
from servers.vllm import VllmServer
from serving import RAMBLE, WANTED, asks, options_for, script, scripted, searched

import tersest
from tersest.errors import ServerError
from tersest.options.address import address_of

ROWS = list(zip(map("".join, itertools.product("ace", repeat=2)), itertools.cycle("abd")))


def pair():
    return backends.world().model, backends.world().tokenizer


def sweep(server, **more):
    return tersest.find(WANTED, **options_for(server, sweep_only=True, **more))


def undecided(result):
    return sum(level.undecided for level in result.ruled_out)


def noticed(result, words):
    return any(words in notice for notice in result.notices)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return backends.saved(backends.world(), tmp_path_factory.mktemp("weights"))


# Ollama


@pytest.fixture(scope="module")
def ollama_url():
    with backends.ollama_server(backends.world()) as url:
        yield url


@pytest.fixture(params=["ollama:tiny", "openai:tiny"])
def on_ollama(request, ollama_url):
    return {"model": request.param, "base_url": f"{ollama_url}/v1", "prior": pair(), "max_output": 5}


def posted(url, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, json.dumps(body).encode(), timeout=120) as reply:
        return json.load(reply)


def openai_route(url, prompt):
    body = {
        "model": "tiny",
        "messages": [{"role": "user", "content": prompt}],
        "temperature": 0,
        "max_tokens": 5,
    }
    return posted(f"{url}/v1/chat/completions", body)


def test_ollamas_repeat_penalty_is_turned_off(on_ollama, ollama_url):
    assert openai_route(ollama_url, "d")["choices"][0]["message"]["content"] != "dd  a"
    checked = tersest.check("d", **on_ollama)
    assert (checked.output, checked.space.model) == ("dd  a", on_ollama["model"])
    assert (checked.space.server.kind, checked.space.server.logprobs > 1) == ("ollama", True)
    assert not checked.space.server.streams  # dropping one can stall Ollama for good


def test_a_prompt_that_ollama_would_cut_is_undecided(on_ollama, ollama_url):
    assert openai_route(ollama_url, "ab " * 50)["usage"]["prompt_tokens"] <= 96
    roomy = (tiny.network(seed=11, vocab_size=10, max_position_embeddings=512), pair()[1])
    options = on_ollama | {"prior": roomy, "max_length": 0, "sweep_only": True}
    # It would cut the first, and drop the second's early turns.
    turns = [{"role": "user", "content": "ab " * 50}, {"role": "assistant", "content": "a"}]
    for frame in ({"system": "ab " * 50}, {"messages": [*turns, {"role": "user", "content": "{prompt}"}]}):
        result = tersest.find("bcd", **options, **frame)
        assert (result.lower, undecided(result), noticed(result, "context length")) == (0, 1, True)


def test_a_resume_notices_another_model_behind_ollamas_name(ollama_url, tmp_path):
    def name(world):
        ollama.create(
            ollama_url, gguf_file.write(tmp_path / "m.gguf", world.model, world.tokenizer), "changing"
        )

    def attempt():
        options = {"base_url": f"{ollama_url}/v1", "prior": pair(), "max_length": 0, "run": tmp_path / "run"}
        return tersest.find("bcd", model="openai:changing", sweep_only=True, max_output=5, **options)

    name(backends.world())
    assert attempt().bill == attempt().bill
    name(tuned())
    with pytest.raises(tersest.InputError, match="--model"):
        attempt()
    with pytest.raises(ServerError, match=r"no model absent.*tiny:latest"):
        tersest.check("d", model="ollama:absent", base_url=ollama_url)


def test_an_output_that_ollama_drops_for_repeating_is_undecided(ollama_url, tmp_path):
    network = tiny.network(vocab_size=10)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            weight.fill_("norm" in name or "embed" in name)
        network.lm_head.weight[3] = 1
    ollama.create(ollama_url, gguf_file.write(tmp_path / "m.gguf", network, pair()[1]), "stuck")
    options = {"base_url": ollama_url, "prior": pair(), "max_length": 0, "max_output": 50, "retries": 0}
    result = tersest.find("a" * 45, match="prefix", model="ollama:stuck", sweep_only=True, **options)
    assert (result.lower, undecided(result), noticed(result, "cut the reply short")) == (0, 1, True)


def test_ollamas_template_must_show_every_turn_and_takes_the_option_to_think(ollama_url, tmp_path):
    template = '{{ range .Messages }}{{ if eq .Role "user" }}<s>b\n{{ .Content }}</s>{{ end }}{{ end }}<s>a\n'
    template += "{{ if and .IsThinkSet (not .Think) }}cab{{ end }}"
    ollama.create(ollama_url, gguf_file.write(tmp_path / "m.gguf", *pair()), "deaf", template)
    options = {"model": "ollama:deaf", "base_url": ollama_url, "prior": pair(), "max_output": 5}
    with pytest.raises(tersest.InputError, match="drops the system turn"):
        tersest.check("d", system="cab", **options)
    assert tersest.check("d", **options).output == "dd  a"
    assert tersest.check("d", template_option={"enable_thinking": False}, **options).output != "dd  a"
    with pytest.raises(tersest.InputError, match="enable_thinking or reasoning_effort"):
        tersest.check("d", template_option={"date": 1}, **options)


def test_a_modelfiles_typical_p_does_not_bend_greedy_decoding(ollama_url, tmp_path):
    ollama.create(ollama_url, gguf_file.write(tmp_path / "m.gguf", *pair()), "atypical", typical_p=0.01)
    options = {"model": "ollama:atypical", "base_url": ollama_url, "prior": pair(), "max_output": 5}
    assert [tersest.check(prompt, **options).output for prompt in "abcde"] == [
        tersest.check(prompt, model=pair(), max_output=5).output for prompt in "abcde"
    ]


def on_stand_in(server, **more):
    return sweep(server, **{"model": "ollama:stand-in", "base_url": server.url} | more)


@pytest.mark.parametrize(("dropped", "refused"), [(["typical_p"], []), (["typical_p", "min_p"], ["min_p"])])
def test_ollama_is_sent_no_option_that_it_has_dropped(dropped, refused):
    with OllamaServer(script, dropped=dropped) as server:
        result = on_stand_in(server)
    assert (result.status, result.upper, result.space.server.refused) == ("optimal", 1, refused)
    assert [request.status for request in server.generations].count(400) == len(refused)
    assert server.generations[-1].body["options"]["repeat_penalty"] == 1


def test_the_probe_is_sent_with_the_templates_options_and_so_is_verifys():
    with OllamaServer(script, thinks=True) as server:
        result = on_stand_in(server, template_option="enable_thinking=false")
        assert tersest.verify(result, full=True, prior=options_for(server)["prior"]).passed
    found = result.space.server
    assert (result.status, found.reasons, found.repeatable, found.logprobs) == ("optimal", False, True, 2)
    assert {request.body.get("think") for request in server.generations} == {False}
    assert all(request.body["logprobs"] for request in server.generations)


def test_a_probe_with_other_options_is_not_taken_up_by_a_resume_or_a_judge(tmp_path):
    with OllamaServer(script, thinks=True) as server:
        with pytest.raises(tersest.InputError, match="past the model's context"):
            on_stand_in(server, run=tmp_path, max_length=10**6)
        plain = {"template_option": "enable_thinking=false"}
        assert on_stand_in(server, run=tmp_path, **plain).status == "optimal"
        options = options_for(server, model="ollama:stand-in", base_url=server.url, max_length=0, budget=2000)
        judged = tersest.find(judge="It is odd.", judge_model="ollama:stand-in", **options, **plain)
    assert (judged.space.server.reasons, judged.target.server.reasons) == (False, True)


def test_an_ollama_that_cannot_be_made_plain_is_refused():
    class Proxied(ChatServer):
        def _whole(self, *arguments):
            return super()._whole(*arguments) | {"system_fingerprint": "fp_ollama"}

    with Proxied(lambda turns: RAMBLE) as server:
        with pytest.raises(ServerError, match=r"repeat penalty.*/api/version"):
            sweep(server)
        server.routes["/api/version"] = lambda *_: {"version": "0.9.6"}
        with pytest.raises(ServerError, match=r"version 0\.9\.6.*Update"):
            sweep(server)


@pytest.mark.parametrize(
    ("host", "url"), [("", "127.0.0.1:11434"), ("localhost", "localhost:11434"), (":7", "127.0.0.1:7")]
)
def test_ollamas_address_is_read_as_ollama_reads_it(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert address_of("ollama:a:b").url == f"http://{url}"


# vLLM


@cache
def tuned():
    network = tiny.network(seed=3, vocab_size=10)
    network.lm_head.weight.data[:2] = 0
    return brute.World(network, pair()[1])


def test_the_named_one_of_vllms_models_runs_and_a_lora_is_recorded_with_its_base(weights):
    space = {"rho": 1, "max_output": 5}
    own = [tersest.check("d", model=(each, pair()[1]), **space).output for each in (pair()[0], tuned().model)]
    with VllmServer(*pair(), root=weights, max_logprobs=-1, loras={"tuned": tuned().model}) as server:
        for name, cause in (("", "several models"), ("#other", "no model of that name")):
            with pytest.raises(tersest.InputError, match=f"{cause}.*#NAME.*stand-in, tuned"):
                tersest.check("d", model=f"vllm:{server.url}{name}")
        base, lora = (
            tersest.check("d", model=f"vllm:{server.url}#{n}", **space) for n in ("stand-in", "tuned")
        )
        chat = tersest.check("d", model="openai:tuned", base_url=server.base_url, prior=weights, **space)
        found = tersest.find(
            own[1], match="prefix", model=lora.space.model, max_length=1, sweep_only=True, **space
        )
        assert (found.upper, tersest.verify(found).passed) == (1, True)
    assert [base.output, lora.output] == own != own[::-1]
    assert (base.space.adapter, lora.space.adapter.name, lora.space.adapter.base) == (
        None,
        "loras/tuned",
        weights,
    )
    assert (chat.output, chat.space.adapter) == (lora.output, lora.space.adapter)
    assert base.space.weights != lora.space.weights


@pytest.mark.skipif(not llama.program(), reason=llama.ABSENT)
def test_llama_servers_lora_is_recorded_with_its_base(tmp_path):
    base, lora = (
        gguf_file.write(tmp_path / "m.gguf", *pair()),
        gguf_file.write_lora(tmp_path / "l.gguf", pair()[0]),
    )
    with llama.serve(base, context=96, flags=["--lora", lora]) as url:
        checked = tersest.check("d", model=f"llamacpp:{url}", max_output=5)
    assert (checked.space.adapter.name, checked.space.adapter.base) == (str(lora), "m.gguf")
    assert checked.output != "dd  a"


@pytest.mark.skipif(not llama.program(), reason=llama.ABSENT)
def test_llama_server_with_a_draft_model_gives_the_same_answer(tmp_path):
    gguf = gguf_file.write(tmp_path / "m.gguf", *pair())
    flags = ["--model-draft", gguf, "--spec-type", "draft-simple", "--draft-p-min", 0]
    options = {"match": "prefix", "rho": backends.RHO, "max_length": 1, "max_output": 5, "sweep_only": True}
    with llama.serve(gguf, context=96, flags=flags) as url:
        body = {"prompt": [1, 4, 8], "n_predict": 5, "n_probs": 2, "temperature": 0, "ignore_eos": True}
        steps = posted(f"{url}/completion", body)["completion_probabilities"]
        assert [] in [step["top_logprobs"] for step in steps]
        served = tersest.find("dd  a", model=f"llamacpp:{url}", retries=0, **options)
    assert (served.status, served.witness.prompt, served.space.server.repeatable) == ("optimal", "d", True)


def test_a_fall_back_from_vllms_own_distribution_or_from_token_ids_says_why(weights, monkeypatch):
    monkeypatch.setattr("tersest.session.loading.DEFAULT_MODEL", weights)
    with VllmServer(*pair(), root=weights, max_logprobs=1) as server:
        checked = tersest.check("d", model=f"vllm:{server.url}", max_output=5)
        assert [("--max-logprobs -1" in notice) for notice in checked.notices] == [True, True]
        assert noticed(checked, "sent text and not token ids")
        server.root, server.max_logprobs = f"{weights}/elsewhere", 10
        assert noticed(tersest.check("d", model=f"vllm:{server.url}", max_output=5), "cannot be loaded here")
        assert tersest.check("d", model=f"vllm:{server.url}", prior=weights, max_output=5).notices == []


@pytest.mark.parametrize(("shift", "logprobs"), [(0, -1), (0, 5), (-30, -1), (-30, 5)])
def test_raw_logits_are_not_taken_for_logprobs(shift, logprobs):
    network = tiny.network(seed=backends.SEED, vocab_size=10)
    network.lm_head.register_forward_hook(lambda module, inputs, logits: logits + shift)
    with (
        VllmServer(network, pair()[1], max_logprobs=logprobs, logprobs_mode="raw_logits") as server,
        pytest.raises(ServerError, match="--logprobs-mode raw_logprobs"),
    ):
        tersest.check("d", model=f"vllm:{server.url}", prior=pair())


def test_a_penalty_that_the_logprobs_show_is_named():
    network = tiny.network(seed=backends.SEED, vocab_size=10)
    network.lm_head.weight.data[:2] = 0
    options = {
        "model": "openai:stand-in",
        "prior": pair(),
        "max_length": 1,
        "max_output": 5,
        "sweep_only": True,
    }
    for penalty in (1.0, 5.0):
        network.generation_config.repetition_penalty = penalty
        with VllmServer(network, pair()[1]) as server:
            result = tersest.find(
                regex="cbc", rho=backends.RHO, concurrency=1, base_url=server.base_url, **options
            )
        assert noticed(result, "may apply a penalty") == (penalty > 1)


def with_template(template):
    return pair()[0], tiny.byte_tokenizer(template, others="Ċde", merges=())


def test_ids_are_exchanged_if_the_templates_agree_under_the_given_options():
    thinking = "{% if enable_thinking | default(DEFAULT) %}cab{% endif %}"
    theirs, ours = (with_template(tiny.TEMPLATE + thinking.replace("DEFAULT", d)) for d in ("false", "true"))
    with VllmServer(*theirs) as server:
        options = {"model": f"vllm:{server.url}", "prior": ours, "max_output": 5}
        assert not tersest.check("d", **options).space.server.token_ids
        checked = tersest.check("d", template_option={"enable_thinking": False}, **options)
    assert (checked.space.server.token_ids, checked.output) == (True, "dd  a")


def test_a_trace_that_the_servers_template_opens_is_not_taken_for_output(tmp_path):
    tokenizer = tiny.any_text_tokenizer()
    tokenizer.chat_template = tiny.TEMPLATE + "<think>\n"
    with VllmServer(tiny.network(vocab_size=259), tokenizer) as server:
        talker = scripted(lambda turns: f"{RAMBLE}</think>{script(turns)}")
        server.routes["/v1/chat/completions"] = talker.routes["/v1/chat/completions"]
        for _ in ("begun", "resumed"):
            result = sweep(server, model=f"vllm:{server.url}", base_url=None, run=tmp_path)
            assert (result.status, result.witness.prompt) == ("optimal", "b")
        assert tersest.verify(result, prior=options_for(server)["prior"]).passed


@pytest.mark.parametrize(
    "trace", ["[THINK]ace[/THINK]", "<seed:think>ace</seed:think>", "ace</think>", f"{RAMBLE}</think>"]
)
def test_a_trace_with_other_markers_is_not_taken_for_output(trace):
    with scripted(lambda turns: trace + script(turns)) as server:
        result = sweep(server)
    assert (result.status, result.witness.prompt, result.space.server.reasons) == ("optimal", "b", True)


# SGLang


@pytest.mark.parametrize("tokenizes_turns", [True, False])
def test_sglang_is_sent_text_and_gives_the_local_answer(tokenizes_turns):
    options = {"match": "prefix", "rho": backends.RHO, "max_length": 1, "max_output": 5, "sweep_only": True}
    with SglangServer(*pair(), tokenizes_turns=tokenizes_turns) as server:
        model = {"model": f"vllm:{server.url}", "prior": pair(), "retries": 0}
        result = tersest.find("dd  a", **model, **options)
    assert (result.status, result.witness.prompt) == ("optimal", "d")
    assert noticed(result, "by text, and not by id" if tokenizes_turns else "is not shown")
    in_ids = [request.body["logprobs"] for request in server.generations if "prompt" in request.body]
    assert in_ids == ([2] if tokenizes_turns else [])


@pytest.mark.parametrize("tokenizes_turns", [True, False])
def test_sglang_takes_a_system_prompt(tokenizes_turns):
    model = tiny.network(vocab_size=259, max_position_embeddings=512), tiny.any_text_tokenizer()
    with SglangServer(*model, tokenizes_turns=tokenizes_turns) as server:
        server.routes["/v1/chat/completions"] = scripted().routes["/v1/chat/completions"]
        assert (
            tersest.check("b", system="Be brief.", model=f"vllm:{server.url}", prior=model).output == WANTED
        )
    assert server.generations[-1].body["messages"][0] == {"role": "system", "content": "Be brief."}


def test_sglangs_lora_is_named_so_that_it_runs():
    options = {"prior": pair(), "max_output": 5}
    with SglangServer(*pair(), loras={"tuned": tuned().model}) as server:
        with pytest.raises(tersest.InputError, match="stand-in, stand-in:tuned"):
            tersest.check("d", model=f"vllm:{server.url}#tuned", **options)
        checked = tersest.check("d", model=f"vllm:{server.url}#stand-in:tuned", **options)
    own = tersest.check("d", model=(tuned().model, pair()[1]), max_output=5)
    assert (checked.output, checked.space.adapter.name) == (own.output, "loras/tuned")


# Hosted APIs


def test_a_cap_that_is_too_small_for_a_reasoning_model_is_raised():
    with scripted().fail("reasoning_model").fail("small_cap").fail("hidden_reasoning", tokens=40) as server:
        result = tersest.find(
            WANTED, **options_for(server, hint="b", max_output=20, no_sweep=True, replays=2, budget=300)
        )
        assert sum(request.status != 200 for request in server.generations) == 5
    assert sorted(result.space.server.refused) == ["logprobs", "max_tokens", "temperature"]
    assert (result.upper, result.space.server.reasons, undecided(result)) == (1, True, 0)


def test_a_reply_that_no_allowed_cap_finishes_is_undecided():
    with scripted().fail("small_cap", asks("b"), least=10**6) as server:
        result = sweep(server, max_reasoning=50)
    assert (result.lower, result.upper, undecided(result)) == (1, None, 1)
    assert max(request.body["max_tokens"] for request in server.generations) <= 308 + 50


def certified(server):
    options = {"model": "openai:stand-in", "base_url": server.base_url, "prior": pair()}
    return tersest.certify("c", data=ROWS, choices="a,b,d", cost="none", **options)


def test_a_server_that_allows_5_logprobs_and_no_cap_of_1_still_gives_them():
    with ChatServer(*pair(), max_logprobs=5).fail("small_cap", least=16) as server:
        result = certified(server)
    assert (result.space.server.logprobs, result.space.server.refused) == (5, [])
    # Of the rows whose answer is among the five likeliest tokens, there is only "ec". No reply is a label.
    assert (result.certificate.correct, result.certificate.total) == (1, 9)
    (notice,) = result.notices
    assert "right on 0 of 9 rows" in notice
    assert "top 5 first tokens" in result.grading.rule


@pytest.mark.parametrize(("in_the_probe", "listed"), [("a", "a"), ("abd", "a"), ("abd", "ce"), ("abd", "")])
def test_labels_are_read_from_the_text_where_the_logprobs_compare_none(in_the_probe, listed):
    class Sparing(ChatServer):
        def _whole(self, request, kind, choices):
            tokens = listed if request.body["messages"][-1]["content"].startswith("c\n") else in_the_probe
            top = [{"token": token, "logprob": -1.0 - rank} for rank, token in enumerate(tokens)]
            rated = [choice | {"logprobs": {"content": [{"top_logprobs": top}]}} for choice in choices]
            return super()._whole(request, kind, rated)

    answers = dict(ROWS[1:])
    with Sparing(lambda turns: answers.get(turns[-1]["content"][2:], "b")) as server:
        assert certified(server).certificate.correct == len(answers)


def test_no_credit_ends_the_command_at_once_and_is_not_billed():
    with scripted().fail("no_credit", asks("b")) as server:
        with pytest.raises(ServerError, match=r"Insufficient credits.*out of credit") as failure:
            sweep(server, concurrency=1)
        assert (sum(map(asks("b"), server.requests)), failure.value.result.lower) == (1, 1)
        server.heal()
        assert sweep(server.fail("no_credit", on=[10], retry_after=0)).upper == 1


@pytest.mark.parametrize(("fault", "how"), [("flagged", {}), ("stream_error", {"code": 400})])
def test_a_prompt_that_moderation_stops_is_undecided(fault, how):
    with scripted().fail(fault, asks("b"), **how) as server:
        result = sweep(server)
    assert (result.lower, undecided(result), noticed(result, "would not take the prompt")) == (1, 1, True)
    assert not noticed(result, "tried again")


def test_any_other_403_is_about_the_key():
    with (
        scripted().fail("error", asks("b"), status=403) as server,
        pytest.raises(ServerError, match="API_KEY"),
    ):
        sweep(server)


def test_a_blank_prompt_has_no_output_on_a_server_that_takes_none():
    with scripted().fail("no_blank") as server:
        result, options = sweep(server), options_for(server, sweep_only=True)
        assert (result.status, result.upper, noticed(result, "takes no blank message")) == (
            "optimal",
            1,
            True,
        )
        assert tersest.verify(result, full=True, prior=options["prior"]).passed
        assert [(row.lower, row.upper) for row in tersest.audit([WANTED], **options).rows] == [(1, 1)]
        assert tersest.find(regex="^$", **options).upper is None
        with pytest.raises(ServerError, match="no blank message"):
            tersest.check("", model=options["model"], base_url=server.base_url, prior=options["prior"])
        # Here it is another turn that the server minds, so the letters were never tried.
        assert sweep(server, system=" ").ruled_out[1].undecided == 5


@pytest.mark.parametrize("empty", [[], None, ""])
def test_content_may_be_a_list_of_parts_and_an_empty_one_decides_nothing(empty):
    class InParts(ChatServer):
        def _whole(self, request, kind, choices):
            for delta in (choice["delta"] for choice in choices):
                parts = [{"type": "text", "text": delta.get("content", "")}]
                delta["content"] = empty if asks("a")(request) else parts
            return super()._whole(request, kind, choices)

    with InParts(lambda turns: WANTED if turns[-1]["content"] == "b" else RAMBLE[:7]) as server:
        result = sweep(server)
    assert (result.witness.output, undecided(result), len(searched(server)) > 6) == (WANTED, 1, True)
