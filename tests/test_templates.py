"""Every turn reaches the model, and a template's options are part of the claim."""

from types import SimpleNamespace

import backends
import brute
import pytest
import tiny
from searching import assert_exact, search
from servers.chat import ChatServer
from servers.vllm import VllmServer

import tersest
from tersest.options.models import SpaceOptions
from tersest.session.spaces import open_space
from tersest.session.workers import WarmUp

NO_SYSTEM = tiny.TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
OPTIONAL = tiny.TEMPLATE + "{% if enable_thinking is false %}dd{% endif %}"


def showing(content):
    return tiny.TEMPLATE.replace("m.content", content)


def model_with(template):
    tokenizer = tiny.any_text_tokenizer(template)
    return {"model": (tiny.network(vocab_size=len(tokenizer), max_position_embeddings=2048), tokenizer)}


def chat(**contents):
    turns = [{"role": role.rstrip("_"), "content": content} for role, content in contents.items()]
    return {"messages": [*turns, {"role": "user", "content": "{prompt}"}]}


AFTER_THINKING = showing("m.content.split('</think>')[-1]")
MERGED = "{% for m in messages %}{{ m.content | trim }}\n{% endfor %}</s>"
RAISING = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + tiny.TEMPLATE


@pytest.mark.parametrize(
    ("template", "options", "words"),
    [
        (NO_SYSTEM, {"system": "The word is fig."}, r"drops the system turn \(turn 1 of 2\)"),
        (NO_SYSTEM, {"system": "b"}, "drops the system turn"),  # the frame has a b of its own
        (NO_SYSTEM, chat(user="fig", system="fig"), r"drops the system turn \(turn 2 of 3\)"),
        ("<s>{{ messages[-1].content }}</s>", chat(user="a", assistant="b"), "drops the user turn"),
        ("<s>{{ messages[0].content }}</s>", {"system": "a"}, "drops .* which holds the prompt"),
        (showing("m.content[:400]"), {"system": "fig " * 101}, "cuts or changes the system turn"),
        (showing("m.content[:400]"), {"given": "fig " * 99}, "cuts .* which holds the prompt"),
        (showing("m.content[:3]"), {}, "drops .* which holds the prompt"),
        (showing("m.content.split('\\n')[-1]"), {"given": "fig"}, "cuts .* which holds the prompt"),
        (showing("m.content if messages[-1].content else ''"), {"system": "fig"}, "changes the system"),
        (AFTER_THINKING, {"system": "fig</think>a"}, "cuts or changes the system turn"),
        (AFTER_THINKING, chat(user="a", assistant="<think>fig</think>"), "changes the assistant turn"),
        (RAISING, {"system": "a"}, "refuses .* without the system turn"),
    ],
)
def test_a_turn_that_the_model_would_not_see_is_refused_by_name(template, options, words):
    with pytest.raises(tersest.InputError, match=words):
        open_space(SpaceOptions.parse(**model_with(template), **options))


@pytest.mark.parametrize(
    "template",
    [
        showing("m.content | trim"),
        showing("m.content | tojson"),
        showing("m.content | tojson(ensure_ascii=true)"),
        showing("m.content | replace('\\n\\n', '\\n') | replace('/no_think', '')"),
        MERGED,
    ],
)
def test_a_turn_may_be_trimmed_escaped_or_merged(template):
    options = {"system": ' Say "fig",\n\ncafé. /no_think\n', "given": "x\ty", "max_output": 1}
    assert tersest.check("a", **model_with(template), **options).notices == []


def test_an_earlier_turns_reasoning_may_be_left_out_with_a_notice():
    options = chat(user="a", assistant="<think>fig</think>\nplum") | {"max_output": 1, "reasoning": "none"}
    found = tersest.find("a", **model_with(AFTER_THINKING), **options, budget=1)
    assert any("reasoning out of the assistant turn (turn 2 of 3)" in notice for notice in found.notices)
    with pytest.raises(tersest.InputError, match="A gate needs every turn whole"):
        tersest.find("a", **model_with(AFTER_THINKING), **options, fail_if_found=True)


ROWS = [("a", "b"), ("c", "b")]


@pytest.mark.parametrize(
    "command",
    [
        lambda **options: tersest.find("a", fail_if_found=True, **options),
        lambda **options: tersest.audit(["a b"], **options),
        lambda **options: tersest.fit(ROWS, **options),
        lambda **options: tersest.certify("a", data=ROWS, **options),
        tersest.space,
    ],
)
def test_every_kind_of_command_refuses_a_dropped_turn(command):
    with pytest.raises(tersest.InputError, match="drops the system turn"):
        command(**model_with(NO_SYSTEM), system="fig")


def test_a_prompt_or_a_query_that_is_cut_is_refused():
    options = model_with(showing("m.content[:400] | replace('#', '')")) | {"max_output": 1}
    with pytest.raises(tersest.InputError, match="cuts or changes the prompt"):
        tersest.check("fig " * 101, **options)
    rows = [(f"query {number}", "b") for number in range(40)]
    with pytest.raises(tersest.InputError, match=r"cuts or changes .* the query at .*41"):
        tersest.certify("a", data=[*rows, ("#", "b")], **options)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (
            ["a=False", "b=low", "c=3", 'd="3"', "e=x=y"],
            {"a": False, "b": "low", "c": 3, "d": "3", "e": "x=y"},
        ),
        ("a=[1]", {"a": [1]}),
        ({"a": None}, {"a": None}),
    ],
)
def test_an_options_value_is_json_or_else_text(given, read):
    assert SpaceOptions.parse(template_option=given).template_option == read


@pytest.mark.parametrize("given", [["a"], ["a=1", "a=2"], ["=1"], ["messages=1"], ["a=NaN"], {"a": {1}}, 3])
def test_a_bad_option_is_refused(given):
    with pytest.raises(tersest.InputError, match=r"template.option"):
        SpaceOptions.parse(template_option=given)


def letters(template):
    return tiny.byte_tokenizer(template, others="Ċde", merges=())


@pytest.fixture(scope="module")
def unthinking():
    """The world of the option, with a text that it alone reaches in one token."""
    world = brute.World(backends.world().model, letters(tiny.TEMPLATE + "dd"))
    matchers = {text: brute.matcher("prefix", text) for text in world.texts()}
    text = next(t for t, m in matchers.items() if world.psi(m, 0.9) == 1 < backends.world().psi(m, 0.9))
    return world, text


@pytest.fixture(scope="module")
def optional(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optional")
    backends.world().model.save_pretrained(folder)
    letters(OPTIONAL).save_pretrained(folder)
    return folder


OFF = {"template_option": {"enable_thinking": False}}
SMALL = {"match": "prefix", "rho": 0.9, "max_length": 1, "max_output": brute.MAX_OUTPUT, "sweep_only": True}


def test_an_option_makes_the_frame_and_is_kept_by_runs_workers_and_verify(
    unthinking, optional, run, tmp_path
):
    world, text = unthinking
    result = search(world, text, model=optional, tokenizer=None, **SMALL, **OFF)
    assert_exact(result, world, brute.matcher("prefix", text))
    assert result.space.template_options == {"enable_thinking": False}
    assert tersest.verify(result, full=True).passed
    memory = {}
    WarmUp(SpaceOptions(model=optional), result.space, None, "cpu")(memory)
    assert memory["prepared"].space.frame.suffix == world.suffix
    result.space.template_options = None
    assert not tersest.verify(result).passed
    command = "find", text, "-m", optional, "--run", tmp_path, "--budget", 30, "--json"
    assert run(*command, "--template-option", "enable_thinking=false").data["space"]["suffix_ids"][-1] == 8
    assert "--template-option was" in run(*command).stderr


def test_an_option_that_does_nothing_is_named_or_refused(optional):
    usual = tersest.check("a", model=optional, max_output=1, template_option="enable_thinking=true")
    assert usual.notices == ["The chat template renders the same with enable_thinking as without it."]
    with pytest.raises(tersest.InputError, match="enable_thinking takes true or false"):
        tersest.check("a", model=optional, template_option="enable_thinking=no")
    with pytest.raises(tersest.InputError, match="has no option enable_think\\."):
        tersest.check("a", model=optional, template_option="enable_think=false")
    with pytest.raises(tersest.InputError, match="no chat template"):
        tersest.check("a", **brute.world(chat=False).options, **OFF)


@pytest.mark.parametrize("token_ids", [True, False])
def test_vllm_is_held_to_its_turns_and_given_the_options(unthinking, optional, token_ids):
    (world, text), template = unthinking, OPTIONAL.replace(tiny.TEMPLATE, NO_SYSTEM)
    tokenizer = letters(template)
    prior = (world.model, tokenizer if token_ids else backends.world().tokenizer)
    with VllmServer(world.model, tokenizer) as server:
        options = {"model": f"vllm:{server.url}", "prior": prior}
        result = tersest.find(text, **options, **SMALL, **OFF)
        assert result.space.server.token_ids == token_ids
        assert_exact(result, world, brute.matcher("prefix", text))
        assert tersest.verify(result, **options).passed
        with pytest.raises(tersest.InputError, match="drops the system turn"):
            tersest.check("a", **options, system="cab")


def test_llama_server_is_held_to_its_turns_and_given_the_options(unthinking, tmp_path):
    (world, text), template = (
        unthinking,
        OPTIONAL.replace(tiny.TEMPLATE, showing("m.content | replace('ee', '')")),
    )
    served = SimpleNamespace(model=world.model, tokenizer=letters(template))
    with backends.llama_server(served, tmp_path) as url:
        result = tersest.find(text, model=f"llamacpp:{url}", **SMALL, **OFF)
        assert_exact(result, world, brute.matcher("prefix", text))
        with pytest.raises(tersest.InputError, match="changes the system turn"):
            tersest.check("a", model=f"llamacpp:{url}", system="bee")


def test_a_server_that_hides_its_template_is_given_no_option():
    world = backends.world()
    with (
        ChatServer(world.model, world.tokenizer) as server,
        pytest.raises(tersest.InputError, match="might do"),
    ):
        served = {"model": "openai:stand-in", "base_url": server.base_url}
        tersest.check("a", **served, prior=(world.model, world.tokenizer), **OFF)
