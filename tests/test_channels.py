"""Reasoning in channels, and the other ways in which models mark it."""

import dataclasses
import re
from functools import cache

import brute
import pytest
import tiny
import torch
from searching import assert_exact, search
from servers.vllm import VllmServer
from test_reasoning import reading

import tersest
from tersest.options.models import SpaceOptions
from tersest.session.spaces import open_space
from tersest.targets.base import Anything, Verdict
from tersest.targets.judge import Judge
from tersest.targets.text import Exact

CONTROL = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>"]
HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' else '' }}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
THOUGHT, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"


def prefilled(text):
    return {"messages": [{"role": "user", "content": "{prompt}"}, {"role": "assistant", "content": text}]}


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (f"{THOUGHT}hm{NEXT}{FINAL}ab", "ab"),
        (f"{FINAL}ab", "ab"),
        (f"<|channel|>commentary<|message|>hm{NEXT}<|channel|>final <|constrain|>JSON<|message|>ab", "ab"),
        (f"{FINAL}a{NEXT}{THOUGHT}hm{NEXT}{FINAL}b", "ab"),
        (f"{THOUGHT}final<|message|>ab", ""),
        (f"<|channel|>finally<|message|>ab{NEXT}", ""),
        (f" to=f<|channel|>commentary<|message|>x<|call|>{FINAL}ab", ""),
        ("ab", ""),
    ],
)
def test_only_the_final_channel_is_output(reply, output, special):
    found = reading(Anything(), reply, CONTROL, special, HARMONY)
    assert (found.output, found.output_tokens, found.stopped) == (output, len(output), True)


def test_channels_have_the_traces_cap_and_may_be_begun_by_a_turn():
    cut = reading(Exact("ab"), f"{THOUGHT}hm{NEXT}{FINAL}ab", CONTROL, True, HARMONY, max_reasoning=20)
    assert (cut.verdict, cut.output, cut.capped, cut.reasoning_tokens) == (Verdict.REJECT, "", True, 20)
    assert reading(Anything(), f"b{NEXT}{THOUGHT}hm", CONTROL, True, HARMONY, **prefilled("a")).output == "b"
    assert reading(Anything(), "ab", CONTROL, True).output == "ab"  # its template has no channels


@pytest.mark.parametrize(
    "markers", [("<|channel>", "<channel|>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>")]
)
def test_other_markers_are_known_whoever_opens_the_trace(markers):
    opening, closing = markers
    for lead, reply in [
        ("", f"{opening}thought\nhm{closing}ab"),
        (f"{opening}\n", f"hm{closing}ab"),
        (opening + closing, "ab"),
    ]:
        assert reading(Anything(), reply, markers, True, tiny.TEMPLATE + lead).output == "ab"
    assert reading(Anything(), f"hm{closing}ab", markers, **prefilled(f"{opening}so")).output == "ab"


CAP, FINAL_WORD = 9, 13


class Harmonious(brute.World):
    """A model that was trained for a moment to write messages. Its replies are parsed as whole texts."""

    def __init__(self):
        template = HARMONY.replace("{{ m.role }}", "c").replace(">assistant", ">a")
        self.tokenizer = tokenizer = tiny.byte_tokenizer(template, others="", merges=())
        tokenizer.add_tokens(CONTROL, special_tokens=True)
        tokenizer.add_tokens(["final"])
        model = tiny.network(seed=3, vocab_size=len(tokenizer), initializer_range=0.1)
        thought = "<|channel|>c<|message|>"
        replies = {
            "": f"{thought}b<|end|>{FINAL}ca",
            "a": f"{thought}ab",
            "b": f"{thought}a<|call|>{FINAL}ab",
            "c": f"{FINAL}a<|end|>{thought}b",
            " ": f"{thought}{'b' * 8}{FINAL}ab",
            "ab": f"{thought}c<|end|>{FINAL}ab",
            "cb": f"{FINAL}b<|end|>{FINAL}c",
        }
        self.lead, optimiser = "", torch.optim.Adam(model.parameters(), 0.01)
        pairs = [(self.read(prompt), (*tokenizer.encode(reply), 2)) for prompt, reply in replies.items()]
        ids = torch.tensor([(*a, *b, *[0] * 32)[:24] for a, b in pairs])
        labels = torch.tensor([(*[-100] * len(a), *b, *[-100] * 32)[:24] for a, b in pairs])
        for _ in range(60):
            optimiser.zero_grad()
            model(ids, labels=labels).loss.backward()
            optimiser.step()
        super().__init__(model, tokenizer)
        self.options["max_reasoning"] = CAP

    def _children(self, level, control=False):
        return [child for child in super()._children(level) if child[0][-1] not in range(7, FINAL_WORD)]

    def _run(self, level):
        runs = list(super()._run(level))
        rows = [self.context(run.ids) for run in runs]
        for _ in range(CAP + brute.MAX_OUTPUT):
            best = self._last_logits(rows).argmax(-1).tolist()
            rows = [(*row, token) for row, token in zip(rows, best, strict=True)]
        for run, row in zip(runs, rows, strict=True):
            yield dataclasses.replace(run, **self._parsed(row[len(self.context(run.ids)) :]))

    def _parsed(self, tokens):
        text, shown, thought = "", [], 0
        for name in self.tokenizer.convert_ids_to_tokens(tokens):
            if name in ("</s>", "<|call|>"):
                return {"output": "".join(shown).encode(), "stopped": True}
            was, text = self._in_final(text), text + name.replace("Ġ", " ")
            if was and self._in_final(text):
                shown.append("" if name.startswith("<") else name.replace("Ġ", " "))
            else:
                thought += 1
            if len(shown) >= brute.MAX_OUTPUT if self._in_final(text) else thought >= CAP:
                break
        return {"output": "".join(shown).encode(), "stopped": False}

    def _in_final(self, text):
        message = re.split(r"<\|(?:end|start)\|>|(?=<\|channel\|>)", text)[-1]
        return bool(re.match(r"<\|channel\|> *final( [^<]*|<\|constrain\|>[^<]*)?<\|message\|>", message))


harmonious = cache(Harmonious)


@pytest.mark.parametrize(
    ("kind", "text", "options"),
    [
        ("exact", "ab", {"sweep_only": True}),
        ("exact", "bc", {"sweep_only": True}),
        ("exact", "bc", {"sweep_only": True, "no_cache": False}),
        ("contains", "bb", {"sweep_only": True, "no_cache": False}),
        ("prefix", "ab", {}),
    ],
)
def test_bounds_equal_brute_force(kind, text, options):
    world, accepts = harmonious(), brute.matcher(kind, text)
    for _ in range(1 + ("no_cache" in options)):  # the second time from the atlas
        result = search(world, text, match=kind, rho=1, **options)
        assert bool(assert_exact(result, world, accepts)) or text == "bb"
    assert tersest.verify(result, model=(world.model, world.tokenizer), full=text == "bb").passed


def test_a_server_that_takes_ids_is_read_alike():
    world = harmonious()
    with VllmServer(world.model, world.tokenizer) as server:
        served = {"model": f"vllm:{server.url}", "prior": (world.model, world.tokenizer), "tokenizer": None}
        result = search(world, "ab", **served, rho=1, sweep_only=True)
    assert result.space.server.token_ids
    assert_exact(result, world, brute.matcher("exact", "ab"))


def test_every_other_command_reads_the_final_channel():
    world = harmonious()
    assert tersest.check("ab", **world.options).output == "ab"
    (row,) = tersest.audit(["ab"], **world.options, rho=1, max_length=2, sweep_only=True).rows
    assert (row.lower, row.upper) == (2, 2)
    graded = tersest.certify("", data=[("ab", "ab"), ("c", "a"), ("a", "ab")], cost="none", **world.options)
    assert graded.certificate.correct == 2
    fitted = tersest.fit(
        [("c", "a"), ("cb", "b")], **world.options, objective="nll", max_length=0, sweep_only=True
    )
    losses = []
    for query, answer in [("c", "a"), ("cb", "b")]:
        ids = torch.tensor([(*world.read(query), *world.tokenizer.encode(FINAL + answer), 2)])
        logs = world.model(ids).logits[0].detach().log_softmax(-1)
        losses.append(-float(logs[-3, ids[0, -2]] + logs[-2, 2]))
    assert fitted.searched.loss == pytest.approx(sum(losses) / 2, abs=1e-2)


def test_a_judge_is_read_in_its_final_channel():
    tokenizer = tiny.any_text_tokenizer(HARMONY)
    tokenizer.add_tokens(CONTROL, special_tokens=True)
    _, space = open_space(SpaceOptions(model=(tiny.network(vocab_size=len(tokenizer)), tokenizer)))
    judge = Judge("It is kind.", space.model, space.frame)
    assert judge._verdict([*tokenizer.encode(f"{THOUGHT}Yes?{NEXT}{FINAL}No"), 2]) is Verdict.REJECT
