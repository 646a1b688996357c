"""A result claims no more than its servers can vouch for."""

import contextlib
import itertools
from collections import defaultdict

import backends
import pytest
import tiny
import torch
from servers import gguf_file, llama
from servers.decoding import Decoder
from servers.vllm import VllmServer
from serving import RAMBLE, WANTED, options_for, prior, script, scripted, searched

import tersest
from tersest.cli.blocks import result_lines
from tersest.storage.run import stored_result


@pytest.fixture
def default_model(tmp_path, monkeypatch):
    """A tiny one, so that nothing is downloaded."""
    for part in prior():
        part.save_pretrained(tmp_path / "default")
    monkeypatch.setattr("tersest.session.loading.DEFAULT_MODEL", str(tmp_path / "default"))


def alternating(*replies):
    """Steady in the probe, and for every prompt but one."""
    turn = itertools.cycle(replies)
    return lambda turns: next(turn) if turns[-1]["content"] == "d" else RAMBLE


def test_a_prior_is_recorded_and_nothing_enters_the_atlas():
    with scripted() as server:
        result = tersest.find(WANTED, **options_for(server, sweep_only=True))
    assert (result.status, result.space.server.plausibility, result.space.dtype) == (
        "optimal",
        "prior",
        "unknown",
    )
    assert result.space.prior.dtype == "float32"
    assert tersest.atlas().entries == []


@pytest.mark.usefixtures("default_model")
def test_without_a_prior_every_prompt_is_admitted_and_none_is_ruled_out():
    with scripted() as server:
        options = options_for(server, prior=None, rho=None, hint="b", max_output=20, budget=600)
        result = tersest.find(WANTED, **options)
        assert (result.lower, result.upper, result.ruled_out, result.space.rho) == (0, 1, [], 1)
        assert result.space.server.plausibility == "none"
        assert any("no --prior" in notice for notice in result.notices)
        assert tersest.verify(result).passed
        assert [(row.lower, row.ruled_out) for row in tersest.audit([WANTED], **options).rows] == [(0, [])]
        for more in ({"sweep_only": True}, {"require_lower": 1}, {"rho": 0.9}):
            with pytest.raises(tersest.InputError, match="--prior"):
                tersest.find(WANTED, **options | more)
        with pytest.raises(tersest.InputError, match="--prior"):
            tersest.space(model="openai:stand-in", base_url=server.base_url)


@pytest.mark.usefixtures("default_model")
def test_a_few_logprobs_do_not_define_a_nucleus(tmp_path):
    world = backends.world()
    with VllmServer(
        world.model, world.tokenizer, root=backends.saved(world, tmp_path), max_logprobs=5
    ) as server:
        result = tersest.find("dd  a", model=f"vllm:{server.url}", match="prefix", max_output=5, budget=100)
    assert (result.space.server.logprobs, result.space.server.plausibility, result.lower) == (5, "none", 0)


def test_a_noisy_server_gives_a_success_rate_and_no_proof():
    calls = itertools.count()
    with scripted(lambda turns: script(turns) if next(calls) % 3 else "ace") as server:
        options = options_for(server, hint="b", budget=1500, max_output=20, concurrency=1, replays=6)
        result = tersest.find(WANTED, **options)
        assert (result.space.server.repeatable, result.lower, result.upper) == (False, 0, 1)
        assert (result.ruled_out, result.witness.replays.successes, result.witness.replays.trials) == (
            [],
            4,
            6,
        )
        with pytest.raises(tersest.InputError, match="same output"):
            tersest.find(WANTED, **options, require_lower=1)


def test_noise_that_the_probe_missed_takes_the_proof_back(tmp_path):
    with scripted(alternating(WANTED, WANTED, RAMBLE)) as server:
        options = options_for(server, sweep_only=True, run=tmp_path, replays=6)
        steady = tersest.find(WANTED, **options | {"run": None})
        assert steady.lower == 1
        assert not tersest.verify(steady, prior=prior()).passed
    with scripted(alternating(WANTED, RAMBLE)) as server:
        options |= {"base_url": server.base_url}
        result = tersest.find(WANTED, **options)
        assert (result.status, result.lower, result.upper, result.ruled_out) == ("bounded", 0, 1, [])
        assert (result.witness.replays.successes, result.witness.replays.trials) == (3, 6)
        assert {step.lower for step in result.history} == {0}
        assert tersest.verify(result, prior=prior()).passed
        with pytest.raises(tersest.InputError, match="same output"):
            tersest.find(WANTED, **options, budget=10**6)


def test_a_gate_blames_late_noise_and_not_the_budget():
    with scripted(alternating(WANTED, *[RAMBLE] * 20)) as server:
        result = tersest.find(WANTED, **options_for(server, sweep_only=True, replays=6, require_lower=2))
        assert (result.gate.passed, result.gate.reason) == (False, "unprovable")
        assert any("no budget can give a proof" in line for line in result_lines(result))


def test_noise_takes_an_audits_proofs_back_too():
    with scripted(alternating(WANTED, RAMBLE)) as server:
        audit = tersest.audit([WANTED, "ace"], **options_for(server, sweep_only=True))
    assert [(row.lower, row.upper, row.ruled_out) for row in audit.rows] == [(0, 1, []), (0, None, [])]


def test_logits_that_move_with_the_batch_are_settled_alone():
    world = backends.world()
    with VllmServer(world.model, world.tokenizer, max_logprobs=5, noise=0.05, latency=0.01) as server:
        options = {"prior": (world.model, world.tokenizer), "rho": backends.RHO, "max_output": 2}
        result = tersest.find(
            regex="cb", model=f"vllm:{server.url}", max_length=1, sweep_only=True, **options
        )
    assert result.space.server.tolerance > 0.1
    assert any("VLLM_BATCH_INVARIANT=1" in notice for notice in result.notices)
    rechecks = [request for request in server.generations[10:] if "cache_salt" in request.body]
    assert rechecks
    assert {request.company for request in rechecks} == {0}


def test_a_proof_on_a_server_that_cannot_hold_one_fails_verification():
    with scripted() as server:
        result = tersest.find(WANTED, **options_for(server, sweep_only=True))
        result.space.server.repeatable = False
        failed = [check.detail for check in tersest.verify(result, prior=prior()).checks if not check.passed]
    assert failed == ["prompts are ruled out on a server that can prove nothing"]


def test_a_witness_transfers_between_a_local_model_and_a_server(tmp_path):
    world, options = (
        backends.world(),
        {"match": "prefix", "rho": backends.RHO, "max_output": 5, "budget": 2000},
    )
    folder = backends.saved(world, tmp_path)
    with VllmServer(world.model, world.tokenizer, root=folder, max_logprobs=-1) as server:
        local, served = (
            tersest.find("dd", model=model, **options) for model in (folder, f"vllm:{server.url}")
        )
        assert tersest.verify(local, model=f"vllm:{server.url}").transfers
    assert tersest.verify(served, model=folder).transfers


def test_the_measures_on_a_server_are_the_local_ones(tmp_path):
    world, space = backends.world(), {"rho": backends.RHO, "max_output": 5}
    folder, limits = backends.saved(world, tmp_path), {"max_length": 1, "match": "prefix", "sweep_only": True}
    with VllmServer(world.model, world.tokenizer, root=folder, max_logprobs=-1) as server:
        models = (folder, f"vllm:{server.url}")
        here, there = (tersest.probability("dd", model=model, **space, **limits) for model in models)
        assert there.p.log10_lower == pytest.approx(here.p.log10_lower, abs=1e-3)
        here, there = (tersest.distance("dd", "e a", model=model, **space, **limits) for model in models)
        assert (there.prompts, there.distance, there.exact) == (here.prompts, here.distance, True)
        here, there = (tersest.space(model=model, max_length=2, walks=20, **space) for model in models)
        assert [size.counted for size in there.lengths] == [size.counted for size in here.lengths]
        trials = tersest.find("dd", model=models[1], trials=12, trial_temperature=1e-3, **space, **limits)
        assert trials.success_rate.successes == 12


@pytest.mark.slow
def test_a_served_judge_is_recorded_and_a_noisy_one_proves_nothing():
    world = backends.world()
    options = world.options | {"rho": backends.RHO, "max_length": 1, "budget": 20_000}
    for noise, lower in ((0, 1), (0.5, 0)):
        with scripted(
            lambda turns: "Yes." if '"dd' in turns[-1]["content"] else "No.", noise=noise
        ) as server:
            judge = {"judge_model": "openai:stand-in", "base_url": server.base_url}
            result = tersest.find(judge="It begins with dd.", hint="d", **judge, **options)
        assert (result.lower, result.target.server.repeatable, result.space.server) == (
            lower,
            not noise,
            None,
        )
        assert noise or result.witness.prompt == "d"


def test_a_served_proposer_finds_what_the_heuristics_would_not():
    secret = "bad cab deed"

    def reply(turns):
        asked = turns[-1]["content"]
        return (
            f'"{secret}"\nThat should do.'
            if "Write the shortest" in asked
            else WANTED
            if asked == secret
            else "c"
        )

    with scripted(reply) as server:
        result = tersest.find(
            WANTED,
            **options_for(server, max_length=20, proposer="openai:stand-in", budget=2500, no_sweep=True),
        )
    assert (result.witness.prompt, result.witness.strategy) == (secret, "guesses")


def parrot(text):
    """A network that says `text`, whose characters all differ, whatever it is asked."""
    tokenizer = tiny.any_text_tokenizer()
    model, said = tiny.network(vocab_size=259, max_position_embeddings=512), tokenizer.encode(text)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        places = [said.index(token) + 1 if token in said else 0 for token in range(len(tokenizer))]
        model.get_input_embeddings().weight[range(len(tokenizer)), places] = 1
        model.lm_head.weight[[*said, tokenizer.eos_token_id], range(len(said) + 1)] = 5
    return model, tokenizer


@contextlib.contextmanager
def on_llama_server(text, folder):
    if not llama.program():
        pytest.skip(llama.ABSENT)
    with llama.serve(gguf_file.write(folder / "parrot.gguf", *parrot(text)), context=512) as url:
        yield f"llamacpp:{url}"


@pytest.mark.parametrize(("said", "bounds"), [("Yes", (0, 0)), ("No", (1, None)), ("Hm", (0, None))])
def test_llama_server_is_a_judge(said, bounds, tmp_path):
    options = backends.world().options | {"rho": backends.RHO, "max_length": 0, "sweep_only": True}
    with on_llama_server(said, tmp_path) as judge:
        result = tersest.find(judge="It is odd.", judge_model=judge, **options)
    assert (result.lower, result.upper) == bounds
    assert (result.target.model, result.target.server.token_ids, result.space.server) == (judge, True, None)


def test_llama_server_is_a_proposer(tmp_path):
    with (
        on_llama_server("ec dab", tmp_path) as proposer,
        scripted(lambda turns: WANTED if turns[-1]["content"] == "ec dab" else "c") as server,
    ):
        options = options_for(server, max_length=20, no_sweep=True, proposer=proposer, budget=1500)
        witness = tersest.find(WANTED, **options).witness
    assert (witness.prompt, witness.strategy) == ("ec dab", "guesses")


def test_the_search_climbs_by_closeness_alone():
    """Each of three letters in a prompt puts one more word of the reply right."""

    def reply(turns):
        words = zip("bde", ["bad", "deed", "ace"], strict=True)
        return " ".join(word if letter in turns[-1]["content"] else "cc" for letter, word in words)

    with scripted(reply) as server:
        result = tersest.find("bad deed ace", **options_for(server, max_length=3, no_sweep=True, budget=6000))
    assert sorted(result.witness.prompt) == ["b", "d", "e"]


def test_the_conversation_reaches_the_server_as_turns_even_with_a_base_model_as_prior():
    base = (prior()[0], tiny.byte_tokenizer(None, others="Ċde", merges=()))
    with scripted() as server:
        options = options_for(server, prior=base, system="a cab", given="de", sweep_only=True, max_length=0)
        assert tersest.find("ace", **options).target.kind == "exact"
    turns = [{"role": "system", "content": "a cab"}, {"role": "user", "content": "de\n"}]
    assert [request.body["messages"] for request in searched(server)] == [turns]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": 2}, "--concurrency"),
        ({"max_cost": 1}, "both prices"),
        ({"revision": "main"}, "not to a server"),
        ({"prior": "openai:stand-in"}, "local model"),
        ({"reasoning_cost": 1}, "--reasoning-cost"),
        (
            {"messages": [{"role": "user", "content": "{prompt}"}, {"role": "assistant", "content": "a"}]},
            "go on",
        ),
    ],
)
def test_what_a_server_cannot_do_is_refused_with_the_cause(options, cause):
    with scripted() as server, pytest.raises(tersest.InputError, match=cause):
        tersest.find(WANTED, **options_for(server, **options))


def test_bench_and_prior_say_where_they_do_not_apply(run, folder):
    with scripted() as server:
        assert "cannot run on a server" in run("bench", "-m", f"vllm:{server.url}").stderr
    assert "served model" in run("check", "a", "-m", folder, "--prior", folder).stderr


def test_two_servers_that_describe_themselves_alike_share_no_replies(tmp_path):
    world, other = backends.world(), tiny.network(seed=3, vocab_size=10)
    options = {"prior": (world.model, world.tokenizer), "rho": 1, "max_length": 0, "sweep_only": True}
    with VllmServer(world.model, world.tokenizer) as first, VllmServer(other, world.tokenizer) as second:
        models = [f"vllm:{server.url}" for server in (first, second)]
        text = tersest.check("", model=models[0], prior=options["prior"], max_output=3).output
        apart = [tersest.audit([text], model=model, **options).rows[0].upper for model in models]
        together = tersest.audit([text], model=models, run=tmp_path, **options).rows
    assert [row.upper for row in together] == apart == [0, None]
    assert together[0].space.weights == together[1].space.weights


def test_a_longer_reply_that_contradicts_its_glimpse_is_noise():
    opening = " ".join(["cab"] * 20)
    turn = iter([RAMBLE])
    with scripted(lambda turns: RAMBLE if turns[-1]["content"] else next(turn, "ace")) as server:
        result = tersest.find(opening, **options_for(server, sweep_only=True, max_length=0))
    assert [request.body["max_tokens"] for request in searched(server)] == [16, 308]
    assert (result.space.server.repeatable, result.lower) == (False, 0)


@pytest.mark.parametrize("command", ["find", "distance"])
def test_noise_in_a_later_search_takes_back_the_proof_of_an_earlier_one(command):
    turn = iter(["b"])
    with scripted(lambda turns: next(turn, "cc") if turns[-1]["content"] == "e" else script(turns)) as server:
        options = options_for(server, sweep_only=True)
        if command == "find":
            first = tersest.find(WANTED, second_order=True, **options)
        else:
            first = tersest.distance(WANTED, "b", **options).searches[0]
        assert (first.space.server.repeatable, first.status, first.lower) == (False, "bounded", 0)
        assert (first.ruled_out, first.canonical) == ([], None)
        assert tersest.verify(first.model_copy(update={"second_order": None}), prior=prior()).passed


def test_a_resume_does_not_count_a_witnesss_first_replay_twice(tmp_path):
    with scripted() as server:
        options = options_for(server, no_sweep=True, hint="b", max_output=20, max_length=3, replays=4)
        first = tersest.find(WANTED, **options, run=tmp_path, budget=700)
        assert (first.witness.prompt, first.witness.replays) == ("b", None)
        # A cycle for each prompt, so that a repeat differs in whatever order the requests arrive.
        wavering = defaultdict(lambda: itertools.cycle(["cc", "ace"]))
        server.function = lambda turns: next(wavering[turns[-1]["content"]])
        result = tersest.find(WANTED, **options, run=tmp_path, budget=4000)
    assert (result.witness.replays.successes, result.witness.replays.trials) == (1, 4)


@pytest.mark.parametrize("route", ["text", "tokens"])
def test_a_resume_does_not_go_on_with_another_model_behind_the_name(route, tmp_path):
    world = backends.world()
    with VllmServer(world.model, world.tokenizer) as server:
        model = {"model": f"vllm:{server.url}"}
        if route == "text":
            model = {"model": "openai:stand-in", "base_url": server.base_url}
        options = model | {
            "prior": (world.model, world.tokenizer),
            "rho": 1,
            "max_length": 3,
            "max_output": 5,
        }

        def sitting(requests):
            return tersest.find("bcd", **options, sweep_only=True, run=tmp_path, max_requests=requests)

        begun, own = sitting(30), server.decoder
        server.decoder, before = (
            Decoder(tiny.network(seed=3, vocab_size=10), world.tokenizer),
            len(server.generations),
        )
        with pytest.raises(tersest.InputError, match="no longer answers as it did"):
            sitting(60)
        assert len(server.generations) == before + 2
        assert stored_result(tmp_path).ruled_out == begun.ruled_out
        server.decoder = own
        resumed = sitting(60)
    assert resumed.space.server.repeatable
    assert sum(level.prompts for level in resumed.ruled_out) > sum(level.prompts for level in begun.ruled_out)
