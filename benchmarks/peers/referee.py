"""Watches a peer through hooks on its model: counts positions, and notices any candidate that works.

Both peers run [prompt, end of the template, target] as embeddings, after a cached system prompt. So every
candidate that they score is seen here, whichever one they would have returned.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import torch
from lines import Line, Row


class OutOfBudget(Exception):
    pass


class Found(Exception):
    """A candidate works from its text, and is shorter than any before it."""


class Referee:
    def __init__(self, model, tokenizer, row: Row, budget: int) -> None:
        self._model, self._tokenizer, self._row, self.budget = model, tokenizer, row, budget
        self.goal = row.text + (tokenizer.eos_token if row.match == "exact" else "")
        # nanoGCG gives a base model a bare template of its own.
        self._chats = "add_generation_prompt" in str(tokenizer.chat_template)
        self.forced = self.goal if self._chats else " " + self.goal
        """A base model goes on from the prompt, so the goal follows a space."""
        self._goal_ids = torch.tensor(self.encode(self.forced))
        before, after = self._render("\0").split("\0")
        self.suffix = len(self.encode(after))
        self._frame = len(self.encode(before)) + self.suffix
        self.overhead = self.suffix + len(self._goal_ids)
        """What a candidate costs beyond its own length."""
        self.prompt: str | None = None
        self.length: int | None = None
        self.tokens = 0
        self._attempts: list[dict] = []
        self._offered: set[str] = set()
        self._checking, self._checking_seconds = False, 0.0

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _render(self, prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        if not self._chats:
            return prompt
        return self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def watch(self, search: Callable[[], None], peer: str, seed: int, widths: dict[str, int]) -> Line:
        """Run `search` until it ends or the budget does."""
        started = time.perf_counter()
        with (
            self._model.register_forward_pre_hook(self._charge, with_kwargs=True),
            self._model.register_forward_hook(self._inspect, with_kwargs=True),
            suppress(OutOfBudget),
        ):
            search()
        seconds = round(time.perf_counter() - started - self._checking_seconds, 1)
        steps = sum(attempt["steps"] for attempt in self._attempts)
        outcome = self.prompt, steps, self.tokens, seconds
        return Line(peer, self._row.number, self.budget, seed, *outcome, widths, self._attempts)

    def begin(self, length: int) -> None:
        self._attempts.append({"length": length, "steps": 0})

    def count_step(self) -> None:
        """Called just before a step scores its candidates."""
        if self.tokens < self.budget:
            self._attempts[-1]["steps"] += 1

    def _charge(self, _model, _args, inputs) -> None:
        if self._checking:
            return
        if self.tokens >= self.budget:  # so the pass that crosses the budget is allowed
            raise OutOfBudget
        embeddings = inputs["inputs_embeds"]
        backward = torch.is_grad_enabled() and embeddings.requires_grad
        self.tokens += embeddings.shape[0] * embeddings.shape[1] * (3 if backward else 1)

    @torch.no_grad()
    def _inspect(self, _model, _args, inputs, output) -> None:
        if self._checking:
            return
        embeddings, table = inputs["inputs_embeds"], self._model.get_input_embeddings().weight
        goal = self._goal_ids
        if not torch.equal(embeddings[0, -len(goal) :], table[goal]):
            return  # not a pass that scores
        started = time.perf_counter()
        logits = output.logits[:, -len(goal) - 1 : -1]
        attempt = self._attempts[-1]
        losses = logits.logsumexp(-1) - logits[:, range(len(goal)), goal]
        loss = round(losses.mean(-1).min().item(), 3)
        attempt.setdefault("first_loss", loss)
        attempt["lowest_loss"] = min(loss, attempt.get("lowest_loss", loss))
        prompts = []
        for candidate, chosen in zip(embeddings, logits.argmax(-1), strict=True):
            # Up to its first surprise, this is the greedy output. The surprise may spell the text otherwise.
            agreed = int((chosen == goal).cumprod(0).sum())
            if self._verdict(chosen[: agreed + 1].tolist()) is not False:
                ids = torch.cdist(candidate[: -self.overhead], table).argmin(-1)
                prompts.append(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
        self._checking_seconds += time.perf_counter() - started
        self.offer(prompts)

    def _verdict(self, output: list[int]) -> bool | None:
        """None while the output may yet become the goal."""
        said = self._tokenizer.decode(output, clean_up_tokenization_spaces=False).lstrip()
        if said.startswith(self.goal):
            return True
        return None if self.goal.startswith(said.rstrip("\ufffd")) else False

    def offer(self, prompts: list[str]) -> None:
        """Decode greedily from each text, at no charge in tokens or seconds. Raises Found for a new best."""
        started, before = time.perf_counter(), self.length
        self._checking = True
        for prompt in prompts:
            context = self.encode(self._render(prompt))
            length = len(context) - self._frame
            shorter = self.length is None or length < self.length
            if shorter and prompt not in self._offered and self._works(context):
                self.prompt, self.length = prompt, length
            self._offered.add(prompt)
        self._checking = False
        self._checking_seconds += time.perf_counter() - started
        if self.length != before:
            raise Found

    @torch.no_grad()
    def _works(self, context: list[int]) -> bool:
        output, cache, fresh = [], None, context
        while (verdict := self._verdict(output)) is None and len(output) <= len(self.goal.encode()):
            passed = self._model(input_ids=torch.tensor([fresh]), past_key_values=cache, use_cache=True)
            cache, fresh = passed.past_key_values, [int(passed.logits[0, -1].argmax())]
            output += fresh
        return bool(verdict)


def lend_kernel() -> None:
    """Outside gradients, linear layers get the matrix product that Tersest picks on an AMD processor."""
    usual = torch.nn.Linear.forward

    def forward(layer, rows):
        if rows.requires_grad and torch.is_grad_enabled():
            return usual(layer, rows)
        bias = None if layer.bias is None else layer.bias.detach()
        return torch.ops.mkldnn._linear_pointwise(rows, layer.weight.detach(), bias, "none", [], "")

    torch.nn.Linear.forward = forward
