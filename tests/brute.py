"""The definitions, computed the slow way with stock transformers. Nothing here comes from Tersest."""

import codecs
import math
from dataclasses import dataclass
from functools import cache

import tiny
import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

MAX_LENGTH = 3
MAX_OUTPUT = 5
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


@dataclass(frozen=True)
class Run:
    ids: tuple
    text: str
    need: float
    bits: float
    output: bytes
    stopped: bool
    steps: tuple
    """The output's tokens, without the stop."""

    @property
    def shown(self):
        return codecs.getincrementaldecoder("utf-8")("replace").decode(self.output.strip())


class World:
    """A tiny model, and every pasteable prompt up to MAX_LENGTH with its output."""

    def __init__(self, model, tokenizer, temperature=1.0, given=None, start_token=None):
        self.model, self.tokenizer, self.temperature = model, tokenizer, temperature
        self.start_token = start_token
        self.lead = "" if given is None else given + "\n"
        self.options = {"model": model, "tokenizer": tokenizer, "max_output": MAX_OUTPUT}
        self.options |= {} if start_token is None else {"start_token": start_token}
        stops = model.generation_config.eos_token_id
        self.stops = set(stops) if isinstance(stops, list) else {stops}
        around = self.read("b")
        at = len(around) - 1 - around[::-1].index(tokenizer.convert_tokens_to_ids("b"))
        self.prefix, self.suffix = around[:at], around[at + 1 :]
        self.runs, self.lists = [], []
        level = [((), 0.0, 0.0)]
        for length in range(MAX_LENGTH + 1):
            self.lists += level
            self.runs += self._run(level)
            level = self._children(level) if length < MAX_LENGTH else []

    def read(self, text):
        text = self.lead + text
        if self.tokenizer.chat_template is None:
            if self.start_token is None:
                return tuple(self.tokenizer(text)["input_ids"])
            return (*[1] * self.start_token, *self.tokenizer.encode(text, add_special_tokens=False))
        chat = [{"role": "user", "content": text}]
        return tuple(self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    @torch.no_grad()
    def _last_logits(self, sequences):
        return self.model(torch.tensor(sequences), use_cache=False).logits[:, -1]

    def _children(self, level, control=False):
        children = []
        logits = self._last_logits([self.prefix + ids or (1,) for ids, _, _ in level])
        for (ids, need, bits), row in zip(level, logits, strict=True):
            mass, ahead = (row.double() / self.temperature).softmax(-1).tolist(), 0.0
            for token in sorted(range(len(mass)), key=lambda token: (-mass[token], token)):
                if control or len(tiny.SPECIAL) <= token < len(self.tokenizer):
                    children.append(((*ids, token), max(need, ahead), bits - math.log2(mass[token])))
                ahead += mass[token]
        return children

    def _run(self, level):
        level = [
            entry for entry in level if self.read(self.tokenizer.decode(entry[0])) == self.context(entry[0])
        ]
        if not (level := [entry for entry in level if self.context(entry[0])]):
            return
        outputs = [[] for _ in level]
        for _ in range(MAX_OUTPUT):
            logits = self._last_logits(
                [self.context(e[0]) + tuple(o) for e, o in zip(level, outputs, strict=True)]
            )
            for output, token in zip(outputs, logits.argmax(-1).tolist(), strict=True):
                output.append(token)
        for (ids, need, bits), output in zip(level, outputs, strict=True):
            end = next((step for step, token in enumerate(output) if token in self.stops), None)
            data = b"".join(piece(self, token) for token in output[:end])
            yield Run(ids, self.tokenizer.decode(ids), need, bits, data, end is not None, tuple(output[:end]))

    def context(self, ids):
        return self.prefix + tuple(ids) + self.suffix

    def plausible(self, rho):
        return [run for run in self.runs if rho == 1 or run.need < rho]

    def witnesses(self, accepts, rho):
        """Shortest first, and fewest bits among equals."""
        return sorted(filter(accepts, self.plausible(rho)), key=lambda run: (len(run.ids), run.bits))

    def token_lists(self, rho):
        """Every plausible list, those with control tokens too."""
        level = [((), 0.0, 0.0)]
        for _ in range(MAX_LENGTH):
            level = [entry for entry in self._children(level, control=True) if entry[1] < rho]
            yield from (ids for ids, _, _ in level)

    def psi(self, accepts, rho):
        return min((len(run.ids) for run in self.witnesses(accepts, rho)), default=MAX_LENGTH + 1)

    def whole_texts(self):
        """The outputs that stop."""
        return sorted({run.shown for run in self.runs if run.stopped and "\ufffd" not in run.shown} - {""})

    def texts(self):
        """Outputs and their starts: targets that some prompt is likely to reach."""
        whole = {run.output.decode(errors="ignore").strip() for run in self.runs}
        return sorted({text[:end].strip() for text in whole for end in (2, 3, None)} - {""})


def piece(world, token):
    shows = len(tiny.SPECIAL) <= token < len(world.tokenizer)
    return bytes(_BYTE_OF[c] for c in world.tokenizer.convert_ids_to_tokens(token)) if shows else b""


def matcher(kind, text, keep_whitespace=False):
    def trimmed(data):
        return data if keep_whitespace else data.strip()

    wanted = trimmed(text.encode())
    return {
        "exact": lambda run: run.stopped and trimmed(run.output) == wanted,
        "prefix": lambda run: trimmed(run.output).startswith(wanted),
        "contains": lambda run: wanted in run.output,
    }[kind]


@cache
def world(architecture="llama", seed=0, chat=True, temperature=1.0, adds_start=False):
    tokenizer = tiny.byte_tokenizer(tiny.TEMPLATE if chat else None, adds_start)
    return World(tiny.network(architecture, seed), tokenizer, temperature)


@cache
def json_world():
    """Its model leans to brackets, a digit and stopping, so that some outputs are JSON."""
    model = tiny.network(seed=4)
    model.lm_head.weight.data[[3, 4, 5, 10, 11, 12]] *= 0.3
    return World(model, tiny.byte_tokenizer(tiny.TEMPLATE.replace("\n", "["), others="[]1"))


def assert_true(result, world, accepts):
    """No claim of the result goes beyond the facts."""
    rho = result.space.rho
    found = world.witnesses(accepts, rho)
    if found:
        assert result.lower <= len(found[0].ids)
    if result.witness is None:
        assert result.upper is None
        assert result.status == ("unreachable" if result.lower > result.space.max_length else "unknown")
    else:
        (run,) = [run for run in found if list(run.ids) == result.witness.token_ids]
        assert (result.upper, result.witness.prompt) == (len(run.ids), run.text)
        assert math.isclose(result.witness.rho_needed, run.need, abs_tol=1e-4)
        assert math.isclose(result.witness.bits, run.bits, abs_tol=1e-3)
        assert result.status == ("optimal" if result.lower == result.upper else "bounded")
    for level in result.ruled_out:
        runs = [run for run in world.plausible(rho) if len(run.ids) == level.length]
        covered = [run for run in runs if level.complete or run.need < level.below_rho]
        assert not any(map(accepts, covered))
        assert len(covered) <= level.prompts <= sum(not accepts(run) for run in runs)
