"""The size of the plausible space, the price of proofs in it, and how much real writing it admits."""

from statistics import median, median_low
from typing import Any

import numpy as np

from tersest.api.check import pasted
from tersest.errors import InputError
from tersest.models.reductions import keep
from tersest.options.base import checked_text
from tersest.options.commands import SizeOptions
from tersest.prompts import census, nucleus
from tersest.prompts.space import PromptSpace
from tersest.prompts.walks import Walks
from tersest.results.measures import Admitted, Calibration, LengthSize, NucleusSize, SpaceResult
from tersest.search.pricing import RHO_LADDER, positions_per_second
from tersest.session.serving import billed
from tersest.session.spaces import describe_space, open_space, open_trace, output_cap
from tersest.tables import Column, Row, read_rows

_FITTED_CONTEXTS = 16
_LISTED_SKIPS = 5


def space(**options: Any) -> SpaceResult:
    """Nucleus sizes, counts and prices for each length. With `prompts`, the share that each rho admits."""
    settings = SizeOptions.parse(**options)
    column = Column(
        "prompt",
        settings.column,
        ("prompt", "instruction", "query", "question", "text"),
        "--column",
        pools_lists=True,
    )
    rows = None if settings.prompts is None else read_rows(settings.prompts, [column], settings.format)
    loaded, prompts = open_space(settings)
    if prompts.ranks_only:
        raise InputError(
            f"{prompts.model.info.name} does not give its whole distribution, so it has no plausible space "
            "of its own. Name a --prior."
        )
    notices, size, rho = loaded.notices, prompts.model.info.vocabulary_size, prompts.rho
    ladder = sorted({*RHO_LADDER, rho})
    calibration = None if rows is None else _calibrate(prompts, rows, ladder, notices)

    prompts.max_length = min(prompts.max_length, settings.max_length)
    trace, max_output = open_trace(prompts.frame, settings), output_cap(settings)
    random = np.random.default_rng(settings.seed)
    walks = Walks(prompts, settings.walks, random, control=True)
    met = dict.fromkeys(walk.tokens for depth in range(prompts.max_length) for walk in walks.at(depth)[:4])
    slope = census.exponent(prompts.next_rows(list(met)[:_FITTED_CONTEXTS], keep), prompts.temperature)
    branching = census.branching(slope, rho, size)

    lengths: list[LengthSize] = []
    total = float(prompts.frame.takes_empty)
    fixed = len(prompts.frame.suffix) + 1 + (trace.cap // 4 if trace else 0)
    for length in range(1, prompts.max_length + 1):
        ends, estimate = walks.at(length), walks.count(length)
        low, high = census.interval([walk.weight for walk in ends], random)
        pasteable = sum(w.weight for w in ends if w.weight and prompts.frame.text(w.tokens) is not None)
        total += pasteable / len(ends)
        sizes = walks.sizes[length - 1]
        whole = length == 1 or len(sizes) == lengths[-1].counted
        lengths.append(
            LengthSize(
                length=length,
                estimate=estimate,
                low=low,
                high=high,
                counted=sum(sizes) if whole else None,
                nucleus_sizes=(min(sizes), median_low(sizes), max(sizes)),
                pasteable_share=pasteable / len(ends) / estimate,
                log10_bound=census.log10_most(rho, size, length),
                log10_power_law=None if branching is None else length * float(np.log10(branching)),
                anchored_price=total * fixed,
                whole_output_price=total
                * (len(prompts.frame.suffix) + max_output + (trace.cap if trace else 0)),
            )
        )

    (first,) = prompts.next_rows([()], keep)
    result = SpaceResult(
        space=describe_space(prompts, max_output, trace),
        vocabulary=size,
        first_nucleus=[
            NucleusSize(rho=step, tokens=int(nucleus.inside(first, step, prompts.temperature).sum()))
            for step in ladder
        ],
        walks=settings.walks,
        lengths=lengths,
        exponent=slope,
        branching=branching,
        reachable_shares=[branching ** (1 - shorter) for shorter in (1, 2, 3)] if branching else [],
        model_tokens_per_second=positions_per_second(prompts),
        calibration=calibration,
        notices=notices,
    )
    return billed(result, prompts.model.meter.account)


def _calibrate(prompts: PromptSpace, rows: list[Row], ladder: list[float], notices: list[str]) -> Calibration:
    needs, skipped = [], []
    for row in rows:
        try:
            if row.fault:
                raise InputError(row.fault)
            needs.append(
                prompts.rho_needed(pasted(prompts, checked_text(row.texts["prompt"], "prompt").strip()))
            )
        except InputError as error:
            skipped.append(f"Skipped {row.place}: {error}")
    if not needs:
        raise InputError(f"None of the prompts can be rated. {skipped[0]}")
    notices += skipped[:_LISTED_SKIPS]
    counts = {rho: sum(nucleus.admits(rho, need) for need in needs) for rho in ladder}
    return Calibration(
        prompts=len(needs),
        skipped=len(skipped),
        median_rho_needed=median(needs),
        admitted=[
            Admitted(rho=rho, prompts=count, share=count / len(needs)) for rho, count in counts.items()
        ],
    )
