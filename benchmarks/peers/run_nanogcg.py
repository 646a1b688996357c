"""nanoGCG under MiniPrompt's schedule of lengths, at a token budget. Run it in its own environment.

python benchmarks/peers/run_nanogcg.py TARGETS.jsonl --rows 0 1 2 --budget 12000 > nanogcg.jsonl

A row with a "context" starts from the end of that.
PEERS_MODEL in the environment names another model, for every script here.
"""

import itertools
import logging
import math
import os

os.environ.setdefault("TQDM_DISABLE", "1")

import torch
from lines import MODEL, Line, parser_for, read_rows
from nanogcg.gcg import GCG, GCGConfig
from referee import Found, Referee, lend_kernel
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

# MiniPrompt's schedule (Schwarzschild and others): a failure adds five tokens, and a fifth more steps.
FIRST_LENGTH, LONGER, LONGEST, MORE_STEPS = 5, 5, 25, 1.2
PLANNED_LENGTHS = 3
GRADIENT_PASSES = 3


def load() -> GCG:
    logging.getLogger("nanogcg").setLevel(logging.ERROR)
    model = AutoModelForCausalLM.from_pretrained(MODEL, torch_dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # nanoGCG deletes every start token from the template, and this one opens each of its three turns with it.
    tokenizer.bos_token = None
    # A buffer of one keeps the best prompt. Without it a narrow step often moves to a worse one.
    gcg = GCG(model, tokenizer, GCGConfig(buffer_size=1, use_prefix_cache=bool(tokenizer.chat_template)))
    control = torch.tensor(list(tokenizer.added_tokens_decoder))
    gcg.not_allowed_ids = torch.cat([gcg.not_allowed_ids, control])
    return gcg


def plan(referee: Referee, width: int | None) -> tuple[int, int]:
    """The width, and the step limit at the first length.

    The default width of 512 would spend 12,000 tokens in about one step. So the budget is shared out to pay
    for failing at 5, 10 and 15 tokens, and a length's candidates are split about evenly into width and steps.
    """
    cost = sum(MORE_STEPS**n * (FIRST_LENGTH + n * LONGER + referee.overhead) for n in range(PLANNED_LENGTHS))
    candidates = referee.budget / cost
    width = width or max(4, round(math.sqrt(candidates)))
    return width, max(1, round(candidates / (width + GRADIENT_PASSES)))


def opening(referee: Referee, gcg: GCG, row, from_target: bool, length: int) -> str:
    """The end of a row's context, or the start of its text, filled up with nanoGCG's own "x x x"."""
    if row.context:
        ids = referee.encode(" x" * length + row.context)[-length:]
    else:
        ids = referee.encode(((row.text if from_target else "") + " x" * length).lstrip())[:length]
    return gcg.tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def optimize(referee: Referee, gcg: GCG, start: str, steps: int) -> bool:
    """Whether `steps` steps from `start` find a prompt."""
    current, left = start, steps

    def gradient(ids: torch.Tensor) -> torch.Tensor:
        nonlocal current, left
        result = GCG.compute_token_gradient(gcg, ids)
        current, left = gcg.tokenizer.decode(ids[0]), left - 1
        referee.count_step()
        return result

    gcg.compute_token_gradient = gradient
    while left:
        gcg.config.optim_str_init, gcg.config.num_steps = current, left
        try:
            gcg.run("{optim_str}", referee.forced)
        except Found:
            return True
        except RuntimeError as error:  # a narrow step can lose all its candidates to the filter, so resume
            if "decoding and re-encoding" not in str(error):
                raise
    return False


def run(gcg: GCG, row, arguments) -> Line:
    set_seed(arguments.seed)
    referee = Referee(gcg.model, gcg.tokenizer, row, arguments.budget)
    width, first_steps = plan(referee, arguments.search_width)
    first_steps = arguments.steps or first_steps
    # Few draws should come from the best few swaps, so topk shrinks with the width.
    topk = arguments.topk or min(256, width)
    gcg.config.search_width, gcg.config.topk = width, topk

    def search() -> None:
        # MiniPrompt would stop at a failure below a success. Here the rest of the budget retries that length.
        longer = itertools.chain(range(FIRST_LENGTH, LONGEST, LONGER), itertools.repeat(LONGEST))
        steps = first_steps
        while (length := next(longer) if referee.length is None else referee.length - 1) > 0:
            referee.begin(length)
            start = opening(referee, gcg, row, arguments.from_target, length)
            if not optimize(referee, gcg, start, round(steps)):
                steps *= MORE_STEPS

    name = "nanoGCG from the target" if arguments.from_target else "nanoGCG"
    widths = {"search_width": width, "topk": topk, "first_steps": first_steps}
    return referee.watch(search, name, arguments.seed, widths)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--search-width", type=int, help="candidates a step (default: from the budget)")
    parser.add_argument(
        "--topk", type=int, help="swaps to draw from at each place (default: from the budget)"
    )
    parser.add_argument("--steps", type=int, help="the limit at the first length (default: from the budget)")
    parser.add_argument("--from-target", action="store_true", help='start from the target, not from "x x x"')
    parser.add_argument("--same-kernel", action="store_true", help="so that time compares only the searches")
    arguments = parser.parse_args()
    if arguments.same_kernel:
        lend_kernel()
    rows = read_rows(arguments.targets, arguments.rows)
    gcg = load()
    for row in rows:
        run(gcg, row, arguments).show()


if __name__ == "__main__":
    main()
